"""Training with a scaled loss, so that small gradients survive half precision."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import check, current_job, scaling_loss, tree
from sporo.common import Parameter, Tensor, float32, int32
from sporo.nn._cell import Cell
from sporo.nn._optim.stepping import scalar_state, step_unless
from sporo.nn._training.statistics import Statistics
from sporo.nn._training.steps import TrainOneStepCell, divisor_of, step_tape

__all__ = ["DynamicLossScaleUpdateCell", "FixedLossScaleUpdateCell", "TrainOneStepWithLossScaleCell"]

_LARGEST_SCALE = float(np.finfo(np.float32).max)


def all_finite(inputs: Iterable[Tensor]) -> Tensor:
    """Return a 0-d Bool tensor that is True if none of the tensors, most often gradients, holds a NaN or an infinity.

    >>> ms.amp.all_finite((Tensor([1.0]), Tensor([2.0, np.inf]))).item()
    False
    """
    tensors = tree.leaves(inputs if isinstance(inputs, Tensor | dict) else tuple(inputs))
    return functools.reduce(ops.logical_and, [ops.isfinite(each).all() for each in tensors], Tensor(True))


def next_scale(scale: Tensor, factor: float, overflow: Tensor, is_due: Tensor) -> Tensor:
    """Down after an overflow, but not below 1. Up when that is due, but not to infinity, from which is no way down."""
    grown = ops.where(is_due & (scale * factor <= _LARGEST_SCALE), scale * factor, scale)
    return ops.where(overflow, ops.maximum(scale / factor, 1.0), grown)


class DynamicLossScaleUpdateCell(Cell):
    """A rule that adapts the loss scale, for the `scale_sense` of `TrainOneStepWithLossScaleCell`.

    The scale starts at `loss_scale_value`. It is divided by `scale_factor` when a step overflows, down to 1 at the
    least, and multiplied by it after `scale_window` steps that do not. The cell is called with the scale's Parameter,
    which it writes, and with the overflow flag, which it returns.

    >>> update = nn.DynamicLossScaleUpdateCell(1024, scale_factor=2, scale_window=100)
    >>> scale = Parameter(Tensor(1024.0))
    >>> update(scale, Tensor(True)).item(), scale.item()
    (True, 512.0)
    """

    def __init__(self, loss_scale_value: float, scale_factor: float, scale_window: int) -> None:
        super().__init__()
        self.loss_scale_value = check.positive("loss_scale_value", loss_scale_value)
        self.scale_factor = check.real("scale_factor", scale_factor, 1, ends="[)")
        self.scale_window = check.integer("scale_window", scale_window, 1)
        self.cur_iter = scalar_state("current_iterator_step", 1, int32)
        self.last_overflow_iter = scalar_state("last_overflow_iterator_step", 0, int32)

    def get_loss_scale(self) -> float:
        """The first scale."""
        return self.loss_scale_value

    def construct(self, loss_scale: Parameter, overflow: Tensor) -> Tensor:
        overflowed = Tensor(overflow).reshape(())
        is_due = self.cur_iter - self.last_overflow_iter >= self.scale_window
        ops.assign(loss_scale, next_scale(loss_scale, self.scale_factor, overflowed, is_due))
        ops.assign(self.last_overflow_iter, ops.where(overflowed | is_due, self.cur_iter, self.last_overflow_iter))
        ops.assign_add(self.cur_iter, 1)
        return overflow


class FixedLossScaleUpdateCell(Cell):
    """A rule that keeps the loss scale at `loss_scale_value`, for the `scale_sense` of `TrainOneStepWithLossScaleCell`.

    It is called with the scale and the overflow flag. It returns the flag, so a step that overflows is still skipped.

    >>> update = nn.FixedLossScaleUpdateCell(1024)
    >>> update.get_loss_scale(), update(Tensor(1024.0), Tensor(True)).item()
    (1024.0, True)
    """

    def __init__(self, loss_scale_value: float) -> None:
        super().__init__()
        self.loss_scale_value = check.positive("loss_scale_value", loss_scale_value)

    def get_loss_scale(self) -> float:
        """The scale."""
        return self.loss_scale_value

    def construct(self, _: Any, overflow: Tensor) -> Tensor:
        return overflow


class TrainOneStepWithLossScaleCell(TrainOneStepCell):
    """A training step that multiplies the loss by a scale, so that small gradients survive float16.

    `network` must return its loss. `scale_sense` is the scale as a Tensor of one element, or a cell such as
    `DynamicLossScaleUpdateCell` that adapts it. A call returns (the loss, whether it overflowed, the scale that it
    used).

    The gradients are divided by the scale before the optimizer gets them. If one of them is not finite, the step is
    skipped: it changes no weight and no running statistic. In graph mode all of that is compiled together. The
    optimizer's own `loss_scale` makes no difference, and is refused in a subclass that computes the gradients itself.

    >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
    >>> with_loss, optimizer = nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params(), 0.25)
    >>> step = nn.TrainOneStepWithLossScaleCell(with_loss, optimizer, Tensor(1024.0))
    >>> [each.item() for each in step(Tensor([[1.0]]), Tensor([[2.0]]))], net.weight.item()
    ([4.0, False, 1024.0], 1.0)
    """

    _may_skip = True

    def __init__(self, network: Cell, optimizer: Cell, scale_sense: Cell | Tensor) -> None:
        super().__init__(network, optimizer, sens=1.0)
        if not isinstance(scale_sense, Cell | Tensor):
            raise TypeError(f"{self.cls_name}: scale_sense must be a Tensor or an update cell, not {scale_sense!r}.")
        if isinstance(scale_sense, Tensor) and scale_sense.shape not in ((), (1,)):
            raise ValueError(f"{self.cls_name}: scale_sense must be one number, but has shape {scale_sense.shape}.")
        self.loss_scaling_manager = scale_sense if isinstance(scale_sense, Cell) else None
        first = scale_sense.get_loss_scale() if isinstance(scale_sense, Cell) else scale_sense
        self.scale_sense = scalar_state("scale_sense", first, float32)

    def construct(self, *inputs: Any) -> tuple[Any, Tensor, Tensor]:
        scale, statistics = self.scale_sense.value(), Statistics(self.network)
        loss, grads = self._value_and_gradients(inputs, scale.reshape(()), is_loss_scale=True)
        if (tape := step_tape()) is not None:
            tape.knows_scale = True
        overflow = self.get_overflow_status(None, grads)
        is_skipped = self.process_loss_scale(overflow)
        statistics.restore_if(is_skipped)
        step_unless(is_skipped, self.optimizer, grads)
        return loss, overflow, scale

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        with scaling_loss():
            return super()._run(*args, **kwargs)

    def set_sense_scale(self, sens: Tensor) -> None:
        """Replace the scale."""
        self.scale_sense.set_data(sens)

    def start_overflow_check(self, pre_cond: Any, compute_input: Any) -> tuple[None, Any]:
        """Return a status for `get_overflow_status`, and `compute_input`. There is no register to clear here."""
        return None, compute_input

    def get_overflow_status(self, status: Any, compute_output: Any) -> Tensor:
        """Whether any of these tensors holds a NaN or an infinity, on any rank.

        If so, in the `construct` of a subclass, the network's running statistics go back to what they were before it.
        """
        overflow, job, tape = ~all_finite(compute_output), current_job(), step_tape()
        if tape is not None and not tape.knows_scale and (scale := divisor_of(self.optimizer)) != 1:
            raise ValueError(
                f"{self.cls_name}: the optimizer divides by loss_scale={scale:g}, so a construct that unscales the "
                "gradients would divide twice. Leave loss_scale out, and divide by self.scale_sense in construct."
            )
        overflow = job.on_any_rank(overflow) if job is not None and job.sums_gradients else overflow
        if tape is not None and tape.statistics is not None:
            tape.statistics.restore_if(overflow)
        return overflow

    def process_loss_scale(self, overflow: Tensor) -> Tensor:
        """Let the update cell move the scale, and return whether to skip the step."""
        return overflow if self.loss_scaling_manager is None else self.loss_scaling_manager(self.scale_sense, overflow)
