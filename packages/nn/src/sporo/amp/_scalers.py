"""Loss scaling for a loop that is written by hand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from sporo import ops
from sporo._core.extension import check, scaling_loss, tree
from sporo.common import Tensor, int32
from sporo.nn._optim.stepping import scalar_state
from sporo.nn._training.loss_scaling import next_scale


class LossScaler(ABC):
    """The base class of the loss scalers, which keep small gradients from vanishing in float16 in a loop of your own.

    A step passes its loss through `scale` and its gradients through `unscale`. It runs the optimizer only if
    `all_finite` accepts those, and then calls `adjust`. The built-in kinds are `StaticLossScaler` and
    `DynamicLossScaler`.

    >>> scaler = ms.amp.StaticLossScaler(1024)
    >>> gradient = ms.grad(lambda x: scaler.scale(x * x))(Tensor(3.0))
    >>> gradient.item(), scaler.unscale(gradient).item()
    (6144.0, 6.0)
    """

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
    with scaling_loss():
        return tree.with_patterns(tree.map_leaves(lambda leaf: ops.cast(leaf * scale, leaf.dtype), inputs), inputs)


def unscaled(scale: Tensor, inputs: Any) -> Any:
    return tree.with_patterns(tree.map_leaves(lambda leaf: ops.cast(leaf / scale, leaf.dtype), inputs), inputs)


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
    """A loss scale that adapts, for a training loop of your own. `LossScaler` says how a step uses it.

    It starts at `scale_value`. `adjust` divides it by `scale_factor` if the gradients were not finite, down to 1 at the
    least, and multiplies it by `scale_factor` after `scale_window` finite steps in a row.

    >>> scaler = ms.amp.DynamicLossScaler(1024, scale_factor=2, scale_window=100)
    >>> gradients = scaler.unscale((Tensor([np.inf]),))
    >>> _ = scaler.adjust(ms.amp.all_finite(gradients))
    >>> scaler.scale_value.item()
    512.0
    """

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
