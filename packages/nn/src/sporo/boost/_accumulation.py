"""One update from the gradients of several batches."""

from __future__ import annotations

from collections.abc import Sequence

from sporo import ops
from sporo._core.extension import check
from sporo.common import Parameter, ParameterTuple, Tensor, int32
from sporo.nn import Cell, Optimizer
from sporo.nn._optim.stepping import scalar_state, state_like, step_unless
from sporo.ops._extension import widened


def gradient_accumulation_op(accumulation_step: int, cumulative_grad: Parameter, grad: Tensor) -> Tensor:
    """Add a gradient's share to a running mean over `accumulation_step` batches."""
    return ops.assign_add(cumulative_grad, widened(grad) / accumulation_step)


def gradient_clear_op(cumulative_grad: Parameter) -> Tensor:
    """Set a running mean to zero."""
    return ops.assign(cumulative_grad, ops.zeros_like(cumulative_grad))


class GradientAccumulation(Cell):
    """Calls the optimizer with the mean of every `max_accumulation_step` gradients. It gives back the loss.

    The mean of half-precision gradients is kept in float32.

    >>> weight = Parameter(Tensor([1.0]))
    >>> accumulate = ms.boost.GradientAccumulation(2, nn.SGD([weight], 1.0))
    >>> [(accumulate(None, (Tensor([grad]),)), weight.item())[1] for grad in (1.0, 3.0, 5.0)]
    [1.0, -1.0, -1.0]
    """

    def __init__(self, max_accumulation_step: int, optimizer: Optimizer) -> None:
        super().__init__()
        self._max_accumulation_step = check.integer("max_accumulation_step", max_accumulation_step, 1)
        self.optimizer, self.weights, self.hyper_map = optimizer, optimizer.parameters, ops.HyperMap()
        self._grad_accumulation = ParameterTuple(state_like(self.weights, "grad_accumulation", 0.0))
        self._accumulation_step = scalar_state("accumulation_step", 0, int32)

    def construct(self, loss: Tensor, grads: Sequence[Tensor]) -> Tensor:
        for total, grad in zip(self._grad_accumulation, grads, strict=True):
            gradient_accumulation_op(self._max_accumulation_step, total, grad)
        is_waiting = ops.assign_add(self._accumulation_step, 1) < self._max_accumulation_step
        step_unless(is_waiting, self.optimizer, tuple(self._grad_accumulation))
        for total in (*self._grad_accumulation, self._accumulation_step):
            ops.assign(total, ops.where(is_waiting, total, 0))
        return loss
