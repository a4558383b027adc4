"""Plans for the factors of small real matrices. Other matrices are left to LAPACK."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from math import prod

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.plans import Plan, expansion_plan, plans, widened
from sporo._core.base import check
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives import linalg as L
from sporo._core.primitives.elementwise import full
from sporo._core.primitives.matmul import matmul
from sporo._core.primitives.shape import Concat, Slice
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel

LARGEST = 48 * 48  # items of a matrix. Beyond that, LAPACK's blocks gain more than a call of NumPy costs.
LARGEST_TO_ROTATE = 16 * 16  # the same for singular values, which take several passes

_OPERATIONS: dict[type[Primitive], str] = {
    L.Solve: "solve",
    L.Triangular: "upper",
    L.Determinant: "determinant",
    L.LogDeterminant: "log_determinant",
    L.Cofactors: "cofactors",
    L.Cholesky: "cholesky",
    L.Reflections: "reflections",
    L.Reflected: "reflected",
    L.Orthogonalize: "orthogonalize",
    L.SingularValues: "singular_values",
    L.Truncated: "truncated",
}


def _has_kernel(primitive: Primitive, x: Spec, *others: Spec) -> bool:
    is_real = x.dtype in (dtypes.float32, dtypes.float64) and all(each.dtype is x.dtype for each in others)
    largest = LARGEST_TO_ROTATE if isinstance(primitive, L.SingularValues | L.Truncated) else LARGEST
    return is_real and prod(x.shape[-2:]) <= largest


def _operands(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    wide = widened(primitive, *specs)
    if not _has_kernel(primitive, *wide):
        return wide
    batch = check.broadcast(*[spec.shape[:-2] for spec in wide])
    return [Spec(batch + spec.shape[-2:], spec.dtype) for spec in wide]


def plan_factors(primitive: Primitive, x: Spec, *others: Spec) -> Kernel | None:
    if not _has_kernel(primitive, x, *others):
        return None
    *batch, rows, columns = x.shape
    count = primitive.infer(x, *others).shape[-1] if others else 0
    operation = "lower" if isinstance(primitive, L.Triangular) and primitive.is_lower else _OPERATIONS[type(primitive)]
    return kernels.factors(operation, x.dtype._name, prod(batch), rows, columns, count)


for _kind in _OPERATIONS:
    plans(_kind, _operands)(plan_factors)


def _block(x: Tensor, down: range, across: range) -> Tensor:
    return Slice((down, across))(x)


def _solved_by_halves(solve: L.Triangular, a: Tensor, b: Tensor) -> Tensor:
    """Its reference, on the engine's own threads. Those of NumPy's products would compete with them."""
    if a.shape[-1] <= L.FEW:
        return matmul(solve(a, L.identity_like(a)), b)
    top, bottom = solve.in_halves(functools.partial(_solved_by_halves, solve), a, b)
    return Concat(top.ndim - 2)(top, bottom)


@plans(L.Triangular, _operands)
def plan_triangular(solve: L.Triangular, a: Spec, b: Spec) -> Kernel | Plan | None:
    if _has_kernel(solve, a, b) or not (a.dtype is b.dtype is dtypes.float32 and b.shape[-1] > L.FEW):
        return plan_factors(solve, a, b)
    return expansion_plan(functools.partial(_solved_by_halves, solve), (a, b), solve.infer(a, b))


def _inverse_by_halves(lower: Tensor) -> Tensor:
    size, rows, columns = lower.shape[-1], lower.ndim - 2, lower.ndim - 1
    if size <= L.FEW:
        return L.LowerInverse().decompose(lower)
    early, late = range(size // 2), range(size // 2, size)
    first, second = _inverse_by_halves(_block(lower, early, early)), _inverse_by_halves(_block(lower, late, late))
    corner = matmul(second, matmul(-_block(lower, late, early), first))
    zeros = full((*first.shape[:-1], len(late)), 0, lower.dtype)
    return Concat(rows)(Concat(columns)(first, zeros), Concat(columns)(corner, second))


@plans(L.LowerInverse, widened)
def plan_lower_inverse(inverse: L.LowerInverse, x: Spec) -> Plan:
    return expansion_plan(_inverse_by_halves, (x,), inverse.infer(x))
