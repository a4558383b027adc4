"""Loss scaling for a loop that is written by hand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from sporo import ops
from sporo._core.base import check, tree
from sporo.common import Tensor, int32
from sporo.nn._optim.stepping import scalar_state
from sporo.nn._training.loss_scaling import next_scale


class LossScaler(ABC):
    """The base of the scalers. A step scales its loss, unscales its gradients, and then adjusts the scale."""

    @abstractmethod
    def scale(self, inputs: Any) -> Any:
        """Multiply a tensor, or each in nested containers, by the scale."""

    @abstractmethod
    def unscale(self, inputs: Any) -> Any:
        """Divide a tensor, or each in nested containers, by the scale."""

    @abstractmethod
    def adjust(self, grads_finite: Tensor) -> Any:
        """Move the scale, given whether this step's gradients were finite."""


def scaled(scale: Tensor, inputs: Any) -> Any:
    return tree.map_leaves(lambda leaf: ops.cast(leaf * scale, leaf.dtype), inputs)


def unscaled(scale: Tensor, inputs: Any) -> Any:
    return tree.map_leaves(lambda leaf: ops.cast(leaf / scale, leaf.dtype), inputs)


class StaticLossScaler(LossScaler):
    """A scale that never moves.

    >>> scaler = ms.amp.StaticLossScaler(8)
    >>> scaler.scale(Tensor(0.5)).item(), scaler.unscale(Tensor(4.0)).item()
    (4.0, 0.5)
    """

    def __init__(self, scale_value: float) -> None:
        self.scale_value = scalar_state("scale_value", check.real("scale_value", scale_value, 1, ends="[)"))

    def scale(self, inputs: Any) -> Any:
        return scaled(self.scale_value, inputs)

    def unscale(self, inputs: Any) -> Any:
        return unscaled(self.scale_value, inputs)

    def adjust(self, grads_finite: Tensor) -> bool:
        return False


class DynamicLossScaler(StaticLossScaler):
    """Divides the scale by `scale_factor` on overflow, and multiplies it after `scale_window` steps without one."""

    def __init__(self, scale_value: float, scale_factor: float, scale_window: int) -> None:
        super().__init__(scale_value)
        self.scale_factor = check.real("scale_factor", scale_factor, 1, ends="[)")
        self.scale_window = check.integer("scale_window", scale_window, 1)
        self.counter = scalar_state("counter", 0, int32)

    def adjust(self, grads_finite: Tensor) -> bool:
        overflow, is_due = ops.logical_not(Tensor(grads_finite)), self.counter + 1 >= self.scale_window
        ops.assign(self.scale_value, next_scale(self.scale_value, self.scale_factor, overflow, is_due))
        ops.assign(self.counter, ops.where(overflow | is_due, 0, self.counter + 1))
        return True
