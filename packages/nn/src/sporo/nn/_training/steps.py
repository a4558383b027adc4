"""Cells that differentiate a network, and that take one step of training."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sporo import get_auto_parallel_context, ops
from sporo._core.extension import (
    Pullback,
    Tape,
    active_layers,
    check,
    current_job,
    full_like,
    is_built_in,
    or_zeros,
    read,
    tensors_in,
)
from sporo.common import Parameter, ParameterTuple, Tensor
from sporo.nn._cell import Cell
from sporo.nn._cell.casting import Casting, paused
from sporo.nn._cell.shared_forward import last_forwards
from sporo.nn._optim.base import explain_exhausted_rates
from sporo.nn._training.statistics import Statistics
from sporo.nn._training.wrappers import LossFunction, WithLossCell
from sporo.ops._extension import widened

__all__ = ["ForwardValueAndGrad", "TrainOneStepCell", "WithGradCell"]


class _StepTape(Tape):
    """Records the `construct` of a subclass of TrainOneStepCell, for `gradients`."""

    statistics: Statistics | None = None  # as they were before it, if the step may be skipped
    knows_scale = False  # whether the gradients are the base class's, which allow for the optimizer's `loss_scale`


def step_tape() -> _StepTape | None:
    return next((layer for layer in active_layers() if isinstance(layer, _StepTape)), None)


class _SumOverRanks:
    """The `grad_reducer` of a step. Outside data parallelism it passes the gradients on."""

    def __init__(self, weights: Sequence[Parameter]) -> None:
        self.weights = weights

    def __call__(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        job = current_job()
        return job.reduced(self.weights, gradients) if job is not None and job.sums_gradients else gradients


class TrainOneStepCell(Cell):
    """One step of training: calls a `network` that returns its loss, and gives the gradients to the optimizer.

    It returns the loss, and with `return_grad` also a dict of the gradients by name. `sens` multiplies the gradients.
    It defaults to the optimizer's `loss_scale`, which divides them again.
    In graph mode the whole step is one Program. It leaves the network's mode alone, so call `set_train()`.

    >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
    >>> step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params(), 0.25))
    >>> [step(Tensor([[1.0]]), Tensor([[2.0]])).item() for _ in range(3)]
    [4.0, 1.0, 0.25]
    """

    _may_skip = False  # whether an overflow can end the step with no update

    def __init__(self, network: Cell, optimizer: Cell, sens: float | None = None, return_grad: bool = False) -> None:
        super().__init__(auto_prefix=False)
        check_optimizer(network, optimizer)
        self.network, self.optimizer = network, optimizer
        self.weights: ParameterTuple = optimizer.parameters
        self.sens = self._default_sens() if sens is None else sens
        self._sens_is_loss_scale = False  # a manager's, which this cell makes sure is divided out
        self.return_grad = check.flag("return_grad", return_grad)
        self.grad = ops.GradOperation(get_by_list=True, sens_param=True)
        self.grad_no_sens = ops.GradOperation(get_by_list=True)
        self.hyper_map = ops.HyperMap()
        self.grad_reducer: Callable[..., Any] = _SumOverRanks(self.weights)
        self.parallel_mode = get_auto_parallel_context("parallel_mode")
        self.reducer_flag = self.parallel_mode in ("data_parallel", "hybrid_parallel")
        if self._has_own_construct() and isinstance(network, Cell):
            network.set_grad()

    def _default_sens(self) -> float:
        scale = divisor_of(self.optimizer)
        loss_fn = self.network._loss_fn if type(self.network) is WithLossCell else None
        if scale == 1 or is_built_in(loss_fn):
            return scale
        if self._has_own_construct():  # which does its own scaling
            return 1.0
        raise ValueError(
            f"{self.cls_name}: the optimizer divides by loss_scale={scale:g}, but nothing says what multiplies by it. "
            f"Give sens={scale:g}, or to Model a loss_scale_manager. If the loss is scaled already, give "
            "TrainOneStepCell sens=1.0."
        )

    def _has_own_construct(self) -> bool:
        return not is_built_in(type(self).construct)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        job = current_job()
        return super().__call__(*args, **kwargs) if job is None else job.take_step(self, super().__call__, args, kwargs)

    def _value_and_gradients(self, inputs: Any, sens: Any, is_loss_scale: bool) -> Any:
        """`sens` is the gradient of every element of every output. The gradients have passed `grad_reducer`.

        A loss scale is taken out of them, and in its place comes the one that the optimizer is going to divide by.
        """

        def unscaled(gradients: Sequence[Tensor]) -> Sequence[Tensor]:
            factor = divisor_of(self.optimizer) / sens if is_loss_scale else 1
            is_needed = isinstance(factor, Tensor) or factor != 1
            return tuple([widened(each) * factor for each in gradients]) if is_needed else gradients

        with paused(Casting):  # the network's cells do their own casting, above the tape
            trained = [weight for weight in self.weights if weight.requires_grad]
            pullback, job = Pullback(self.network, inputs, (), self.weights, trained), current_job()
            seeds = [full_like(output, sens) for output in pullback.outputs]
            if job is not None and job.sums_gradients and type(self.grad_reducer) is _SumOverRanks:
                return pullback.result, unscaled(job.reduced_on_the_way(pullback, seeds, self.network))
            gradients = pullback(seeds)[1]
        return pullback.result, self.grad_reducer(unscaled(gradients))

    def construct(self, *inputs: Any) -> Any:
        loss, grads = self._value_and_gradients(inputs, self.sens, self._sens_is_loss_scale)
        self.optimizer(grads)
        if self.return_grad:
            return loss, {weight.name: grad for weight, grad in zip(self.weights, grads, strict=True)}
        return loss

    def gradients(self, loss: Tensor, weights: Iterable[Parameter]) -> tuple[Tensor, ...]:
        """In the `construct` of a subclass, the gradients of a loss that it has computed."""
        if (tape := step_tape()) is None:
            raise RuntimeError(f"{self.cls_name}: gradients works only inside construct. Call the cell itself.")
        weights = list(weights)
        if strangers := [each.name for each in weights if each.requires_grad and id(each) not in tape.sources]:
            raise ValueError(f"{self.cls_name}: gradients knows only this cell's Parameters, not {strangers}.")
        seeds = [(read(output), full_like(output, 1)) for output in tensors_in(loss)]
        return tuple(or_zeros(tape.gradients(seeds, weights, keep=True), weights))

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._has_own_construct():
            return super()._run(*args, **kwargs)
        with _StepTape() as tape:
            tape.statistics = Statistics(self.network) if self._may_skip else None
            for weight in self.trainable_params():
                tape.watch(weight)
            try:
                return super()._run(*args, **kwargs)
            finally:
                last_forwards().pop(self.network, None)

    def _explain_error(self, error: Exception) -> None:
        super()._explain_error(error)
        explain_exhausted_rates(self.optimizer, error)


def divisor_of(optimizer: Any) -> float:
    """What an optimizer divides its gradients by."""
    return getattr(optimizer, "loss_scale", 1.0)


def check_optimizer(network: Any, optimizer: Any) -> None:
    if not isinstance(optimizer, Cell) or not hasattr(optimizer, "parameters"):
        raise check.error(TypeError, f"optimizer must be an Optimizer, not {type(optimizer).__name__}.")
    own = set(map(id, network.get_parameters())) if isinstance(network, Cell) else set()
    if own and own.isdisjoint(map(id, optimizer.parameters)):
        raise check.error(
            ValueError,
            "the optimizer holds none of the network's Parameters, so nothing would be "
            "trained. Make it from this network's trainable_params().",
        )


class WithGradCell(Cell):
    """Returns the gradients of the network's trainable Parameters. `sens` is that of the loss, and defaults to 1."""

    def __init__(self, network: Cell, loss_fn: LossFunction | None = None, sens: Any = None) -> None:
        super().__init__(auto_prefix=False)
        self.network_with_loss = network if loss_fn is None else WithLossCell(network, loss_fn)
        self.network_with_loss.set_train()
        self.weights, self.sens = ParameterTuple(network.trainable_params()), sens
        self.grad = ops.GradOperation(get_by_list=True, sens_param=sens is not None)

    def construct(self, *inputs: Any) -> Any:
        return self.grad(self.network_with_loss, self.weights)(*inputs, *[self.sens] * (self.sens is not None))


class ForwardValueAndGrad(Cell):
    """Returns the network's value and its gradients, which the other arguments choose as in `ops.GradOperation`."""

    def __init__(
        self,
        network: Any,
        weights: ParameterTuple | None = None,
        get_all: bool = False,
        get_by_list: bool = False,
        sens_param: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        if get_by_list and weights is None:
            raise TypeError("ForwardValueAndGrad: get_by_list=True needs weights.")
        self.network, self.weights = network, ParameterTuple(weights or ())
        self.grad = ops.GradOperation(get_all, get_by_list, sens_param)

    def construct(self, *inputs: Any) -> tuple[Any, Any]:
        values = []

        def forward(*args: Any) -> Any:
            values.append(self.network(*args))
            return values[0]

        grads = self.grad(forward, self.weights)(*inputs)
        return values.pop(), grads
