"""One step of an optimizer for the rows that `indices` names. The gradients of a repeated row are added first."""

from __future__ import annotations

from collections.abc import Callable

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives.gather import CheckLabels, as_index
from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.gather import gather
from sporo.ops._arrays.scatter_in_place import scatter_update
from sporo.ops._arrays.searching import searchsorted
from sporo.ops._arrays.segments import unsorted_segment_sum
from sporo.ops._arrays.sorting import sort
from sporo.ops._functional.primitive import Primitive
from sporo.ops._updates import formulas
from sporo.ops._updates.formulas import Number, Results
from sporo.ops._updates.operators import Adam

__all__ = [
    "FusedSparseAdam", "FusedSparseFtrl", "FusedSparseLazyAdam", "FusedSparseProximalAdagrad", "SparseApplyAdadelta",
    "SparseApplyAdagrad", "SparseApplyAdagradV2", "SparseApplyFtrl", "SparseApplyFtrlV2", "SparseApplyProximalAdagrad",
    "SparseApplyRMSProp",
]  # fmt: skip


def _checked_rows(var: Tensor, grad: Tensor, indices: Tensor) -> Tensor:
    rows = as_index(as_tensor(indices))
    if not var.ndim or rows.ndim != 1 or grad.shape != rows.shape + var.shape[1:]:
        shapes = f"a gradient {grad.shape} and indices {rows.shape}"
        raise check.error(ValueError, f"{shapes} must be alike in length, and name rows of {var.shape}.")
    return CheckLabels(len(var))(rows)


def _on_rows(formula: Callable[..., Results], targets: Results, grad: Tensor, indices: Tensor) -> Results:
    """Apply `formula(weight, gradient, state)` to the named rows, at a cost that ignores the size of the tables."""
    rows = _checked_rows(targets[0], grad, indices)
    if not len(rows):
        return targets
    slots = searchsorted(sort(rows)[0], rows)  # equal for the repeats of a row
    total = gather(unsorted_segment_sum(grad, slots, len(rows)), slots, 0)
    weight, *state = (gather(target, rows, 0) for target in targets)
    results = formula(weight, total, tuple(state))
    return tuple([scatter_update(target, rows, result) for target, result in zip(targets, results, strict=True)])


class SparseApplyAdagradV2(Primitive):
    """`ApplyAdagradV2` for some rows.

    >>> var, state = Parameter(ops.ones(2)), Parameter(ops.zeros(2))
    >>> ops.SparseApplyAdagradV2(1.0, 2.0)(var, state, Tensor([2.0]), Tensor([1]))[0].tolist()
    [1.0, 0.5]
    """

    def __init__(self, lr: float, epsilon: float, use_locking: bool = False, update_slots: bool = True) -> None:
        self.lr, self.epsilon, self.update_slots = lr, epsilon, update_slots

    def __call__(self, var: Tensor, accum: Tensor, grad: Tensor, indices: Tensor) -> Results:
        def formula(weight: Tensor, grad: Tensor, state: Results) -> Results:
            return formulas.adagrad(weight, grad, self.lr, state[0], self.epsilon, self.update_slots)

        return _on_rows(formula, (var, accum), grad, indices)


class SparseApplyAdagrad(SparseApplyAdagradV2):
    """`ApplyAdagrad` for some rows.

    >>> var, state = Parameter(ops.ones(2)), Parameter(ops.zeros(2))
    >>> ops.SparseApplyAdagrad(0.5)(var, state, Tensor([2.0]), Tensor([1]))[0].tolist()
    [1.0, 0.5]
    """

    def __init__(self, lr: float, update_slots: bool = True, use_locking: bool = False) -> None:
        super().__init__(lr, 0.0, use_locking, update_slots)


class SparseApplyProximalAdagrad(Primitive):
    """`ApplyProximalAdagrad` for some rows.

    >>> var, state = Parameter(ops.ones(2)), Parameter(ops.zeros(2))
    >>> ops.SparseApplyProximalAdagrad()(var, state, 0.5, 1.0, 0.0, Tensor([2.0]), Tensor([1]))[0].tolist()
    [1.0, 0.25]
    """

    def __init__(self, use_locking: bool = False) -> None:
        self.use_locking = use_locking

    def __call__(
        self, var: Tensor, accum: Tensor, lr: Number, l1: Number, l2: Number, grad: Tensor, indices: Tensor
    ) -> Results:
        def formula(weight: Tensor, grad: Tensor, state: Results) -> Results:
            return formulas.proximal_adagrad(weight, grad, lr, state[0], l1, l2)

        return _on_rows(formula, (var, accum), grad, indices)


class FusedSparseProximalAdagrad(SparseApplyProximalAdagrad):
    """The same as `SparseApplyProximalAdagrad`."""


class SparseApplyAdadelta(Primitive):
    """`ApplyAdadelta` for some rows.

    >>> var, first, second = Parameter(ops.ones(2)), Parameter(ops.zeros(2)), Parameter(ops.zeros(2))
    >>> ops.SparseApplyAdadelta(1.0)(var, first, second, 0.5, 0.25, Tensor([2.0]), Tensor([1]))[0].tolist()
    [1.0, 0.5]
    """

    def __init__(self, epsilon: float, use_locking: bool = False) -> None:
        self.epsilon = epsilon

    def __call__(
        self, var: Tensor, accum: Tensor, accum_update: Tensor, lr: Number, rho: Number, grad: Tensor, indices: Tensor
    ) -> Results:
        def formula(weight: Tensor, grad: Tensor, state: Results) -> Results:
            return formulas.adadelta(weight, grad, lr, state, rho, self.epsilon)

        return _on_rows(formula, (var, accum, accum_update), grad, indices)


class SparseApplyRMSProp(Primitive):
    """`ApplyRMSProp` for some rows.

    >>> var, first, second = Parameter(ops.ones(2)), Parameter(ops.zeros(2)), Parameter(ops.zeros(2))
    >>> ops.SparseApplyRMSProp(0.75, 0.0, 0.0)(var, first, second, 0.25, Tensor([2.0]), Tensor([1]))[0].tolist()
    [1.0, 0.5]
    """

    def __init__(self, rho: float, momentum: float, epsilon: float, use_locking: bool = False) -> None:
        self.rho, self.momentum, self.epsilon = rho, momentum, epsilon

    def __call__(self, var: Tensor, ms: Tensor, mom: Tensor, lr: Number, grad: Tensor, indices: Tensor) -> Results:
        def formula(weight: Tensor, grad: Tensor, state: Results) -> Results:
            return formulas.rmsprop(weight, grad, lr, state, self.rho, self.momentum, self.epsilon)

        return _on_rows(formula, (var, ms, mom), grad, indices)


class SparseApplyFtrlV2(Primitive):
    """`ApplyFtrl` for some rows, with `l2_shrinkage` as a further penalty that the step sizes do not see.

    >>> var, first, second = Parameter(ops.ones(2)), Parameter(ops.zeros(2)), Parameter(ops.zeros(2))
    >>> ops.SparseApplyFtrlV2(0.5, 0.0, 0.0, 0.5, -0.5)(var, first, second, Tensor([2.0]), Tensor([1]))[0].tolist()
    [1.0, 0.25]
    """

    def __init__(
        self, lr: float, l1: float, l2: float, l2_shrinkage: float, lr_power: float, use_locking: bool = False
    ) -> None:
        self.lr, self.l1, self.l2 = check.positive("lr", lr), check.non_negative("l1", l1), check.non_negative("l2", l2)
        self.l2_shrinkage = check.non_negative("l2_shrinkage", l2_shrinkage)
        self.lr_power = check.real("lr_power", lr_power, high=0, ends="(]")

    def __call__(self, var: Tensor, accum: Tensor, linear: Tensor, grad: Tensor, indices: Tensor) -> Results:
        def formula(weight: Tensor, grad: Tensor, state: Results) -> Results:
            return formulas.ftrl(weight, grad, self.lr, state, self.lr_power, self.l1, self.l2, self.l2_shrinkage)

        return _on_rows(formula, (var, accum, linear), grad, indices)


class SparseApplyFtrl(SparseApplyFtrlV2):
    """`ApplyFtrl` for some rows.

    >>> var, first, second = Parameter(ops.ones(2)), Parameter(ops.zeros(2)), Parameter(ops.zeros(2))
    >>> ops.SparseApplyFtrl(0.5, 0.0, 0.0, -0.5)(var, first, second, Tensor([2.0]), Tensor([1]))[0].tolist()
    [1.0, 0.5]
    """

    def __init__(self, lr: float, l1: float, l2: float, lr_power: float, use_locking: bool = False) -> None:
        super().__init__(lr, l1, l2, 0.0, lr_power)


class FusedSparseFtrl(SparseApplyFtrl):
    """The same as `SparseApplyFtrl`."""


class FusedSparseAdam(Primitive):
    """`Adam` for a gradient that is zero outside some rows. The other rows still move by their moments.

    >>> var, first, second = Parameter(ops.ones(2)), Parameter(ops.zeros(2)), Parameter(ops.zeros(2))
    >>> grad, rows = Tensor([2.0]), Tensor([1])
    >>> ops.FusedSparseAdam()(var, first, second, 0.5, 0.75, 0.5, 0.5, 0.75, 1.0, grad, rows)[0].tolist()
    [1.0, 0.75]
    """

    def __init__(self, use_locking: bool = False, use_nesterov: bool = False) -> None:
        self.use_locking, self.use_nesterov = use_locking, use_nesterov

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, beta1_power: Number, beta2_power: Number, lr: Number, beta1: Number,
        beta2: Number, epsilon: Number, gradient: Tensor, indices: Tensor,
    ) -> Results:  # fmt: skip
        dense = unsorted_segment_sum(gradient, _checked_rows(var, gradient, indices), len(var))
        step = Adam(use_nesterov=self.use_nesterov)
        return step(var, m, v, beta1_power, beta2_power, lr, beta1, beta2, epsilon, dense)


class FusedSparseLazyAdam(FusedSparseAdam):
    """`Adam` for some rows. The other rows, and their moments, stay as they are.

    >>> var, first, second = Parameter(ops.ones(2)), Parameter(ops.zeros(2)), Parameter(ops.zeros(2))
    >>> grad, rows = Tensor([2.0]), Tensor([1])
    >>> ops.FusedSparseLazyAdam()(var, first, second, 0.5, 0.75, 0.5, 0.5, 0.75, 1.0, grad, rows)[0].tolist()
    [1.0, 0.75]
    """

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, beta1_power: Number, beta2_power: Number, lr: Number, beta1: Number,
        beta2: Number, epsilon: Number, gradient: Tensor, indices: Tensor,
    ) -> Results:  # fmt: skip
        rate = formulas.adam_rate(lr, beta1_power, beta2_power)

        def formula(weight: Tensor, grad: Tensor, state: Results) -> Results:
            return formulas.adam(weight, grad, rate, state, (beta1, beta2), epsilon, self.use_nesterov)

        return _on_rows(formula, (var, m, v), gradient, indices)
