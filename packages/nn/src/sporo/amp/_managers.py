"""Loss scaling for Model, and putting a training step together."""

from __future__ import annotations

from sporo import nn
from sporo._core.base import check
from sporo._core.tensor.dtypes import HALVES, Type, float16, float32
from sporo.amp._levels import LEVELS, auto_mixed_precision
from sporo.common import Parameter, Tensor
from sporo.nn._optim.stepping import scalar_state
from sporo.nn._training.wrappers import LossFunction


class LossScaleManager:
    """The base of the descriptions of loss scaling that `Model` takes."""

    def get_loss_scale(self) -> float:
        """The scale."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_loss_scale.")

    def get_update_cell(self) -> nn.Cell | None:
        """The cell that moves the scale and says when to skip a step. With None, no step is skipped."""
        return None

    def update_loss_scale(self, overflow: bool) -> None:
        """Move the scale, in a loop that is written by hand."""


class FixedLossScaleManager(LossScaleManager):
    """A scale that never moves.

    It is divided out once, whatever the optimizer's `loss_scale`. Without `drop_overflow_update`, no step is skipped.
    """

    def __init__(self, loss_scale: float = 128.0, drop_overflow_update: bool = True) -> None:
        self._loss_scale = check.real("loss_scale", loss_scale, 1, ends="[)")
        self._drops = check.flag("drop_overflow_update", drop_overflow_update)

    def get_loss_scale(self) -> float:
        return self._loss_scale

    def get_drop_overflow_update(self) -> bool:
        """Whether a step that overflows is skipped."""
        return self._drops

    def get_update_cell(self) -> nn.Cell | None:
        return nn.FixedLossScaleUpdateCell(self._loss_scale) if self._drops else None


class DynamicLossScaleManager(LossScaleManager):
    """Divides the scale by `scale_factor` on overflow, and multiplies it after `scale_window` steps without one."""

    def __init__(self, init_loss_scale: float = 2**24, scale_factor: float = 2, scale_window: int = 2000) -> None:
        first = check.real("init_loss_scale", init_loss_scale, 1, ends="[)")
        self.scale_factor = check.real("scale_factor", scale_factor, 1, ends="[)")
        self.scale_window = check.integer("scale_window", scale_window, 1)
        self._scale: Parameter = scalar_state("scale_sense", first)  # a training step puts its own here
        self._update = self.get_update_cell()

    def get_loss_scale(self) -> float:
        return float(self._scale)

    def get_drop_overflow_update(self) -> bool:
        """True: a step that overflows is skipped."""
        return True

    def get_update_cell(self) -> nn.Cell:
        return nn.DynamicLossScaleUpdateCell(self.get_loss_scale(), self.scale_factor, self.scale_window)

    def update_loss_scale(self, overflow: bool) -> None:
        self._update(self._scale, Tensor(bool(overflow)))


def apply_level(
    network: nn.Cell,
    level: str,
    boost_level: str = "O0",
    cast_model_type: Type | None = None,
    keep_batchnorm_fp32: bool = True,
) -> None:
    """Unlike `auto_mixed_precision`, at "O0" this leaves the network as it is."""
    check.choice("the level of mixed precision", level, LEVELS)
    check.choice("boost_level", boost_level, ("O0",))
    check.choice("cast_model_type", cast_model_type, (None, float32, *HALVES))
    check.flag("keep_batchnorm_fp32", keep_batchnorm_fp32)
    if cast_model_type is not float32 and (level != "O0" or cast_model_type is not None):
        auto_mixed_precision(network, "O3" if level == "O0" else level, cast_model_type or float16)


def step_cell(network: nn.Cell, optimizer: nn.Cell, manager: LossScaleManager | None) -> nn.TrainOneStepCell:
    if manager is None:
        return nn.TrainOneStepCell(network, optimizer)
    if not isinstance(manager, LossScaleManager):
        raise TypeError(f"loss_scale_manager must be a LossScaleManager, not {type(manager).__name__}.")
    if (update := manager.get_update_cell()) is None:
        plain = nn.TrainOneStepCell(network, optimizer, manager.get_loss_scale())
        plain._sens_is_loss_scale = True
        return plain
    step = nn.TrainOneStepWithLossScaleCell(network, optimizer, update)
    if isinstance(manager, DynamicLossScaleManager):
        manager._scale = step.scale_sense
    return step


def build_train_network(
    network: nn.Cell,
    optimizer: nn.Cell,
    loss_fn: LossFunction | None = None,
    level: str = "O0",
    boost_level: str = "O0",
    *,
    loss_scale_manager: LossScaleManager | None = None,
    cast_model_type: Type | None = None,
    keep_batchnorm_fp32: bool = True,
) -> nn.Cell:
    """A cell, in training mode, that takes one step at a level of `auto_mixed_precision`.

    `cast_model_type` picks float16 or bfloat16. The loss is scaled by the `loss_scale_manager`, or else by the
    optimizer's `loss_scale`. `keep_batchnorm_fp32` is a hint with no effect, since statistics are always float32.
    """
    apply_level(network, level, boost_level, cast_model_type, keep_batchnorm_fp32)
    with_loss = network if loss_fn is None else nn.WithLossCell(network, loss_fn)
    return step_cell(with_loss, optimizer, loss_scale_manager).set_train()
