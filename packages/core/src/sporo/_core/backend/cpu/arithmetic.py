"""Plans for products and random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from sporo import _native
from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import as_factors, float32_or_int32
from sporo._core.backend.plans import Plan, expansion_plan, plans, widened
from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import when_large
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import cast, full
from sporo._core.primitives.finished import PLAIN, Epilogue
from sporo._core.primitives.matmul import MatMul, matmul
from sporo._core.primitives.random import RandomIntegers, RandomMask, RandomUniform
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import Concat, reshape, swap_last_axes
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import is_integer
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel

FEW_TERMS = 2**12  # of a product, which then takes less time to write out and add up than NumPy takes to start
FEWEST_FOR_PAIRS = 16  # rows, columns and terms. Dot products or the widening of a small operand are quicker below


class MatMulInPairs(Primitive):
    """The float32 product of bfloat16 rows (..., m, k / 2, 2) and columns (..., n, k / 2, 2), plus any float32 bias."""

    def infer(self, a: Spec, b: Spec, *bias: Spec) -> Spec:
        return Spec((*check.broadcast(a.shape[:-3], b.shape[:-3]), a.shape[-3], b.shape[-3]), dtypes.float32)

    def decompose(self, a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
        a, b = (reshape(cast(x, dtypes.float32), (*x.shape[:-2], 2 * x.shape[-2])) for x in (a, b))
        return matmul(a, swap_last_axes(b), *bias)


def _with_pairs_together(product: MatMulInPairs, *specs: Spec) -> Sequence[Spec]:
    return [Spec(x.shape, x.dtype, sorted(x.order, key=lambda axis: axis == x.ndim - 1)) for x in specs]


@plans(MatMulInPairs, _with_pairs_together)
def plan_matmul_in_pairs(product: MatMulInPairs, a: Spec, b: Spec, *bias: Spec) -> Kernel:
    *batch, m, n = product.infer(a, b).shape
    rows, columns = ([stride // 2 for stride in x.strides_within(len(batch) + 3)[:-1]] for x in (a, b))
    columns[-2:] = columns[-1], columns[-2]
    return kernels.matmul(batch, m, a.shape[-2], n, rows, columns, PLAIN._replace(bias=bool(bias)), "bfloat16 pairs")


def _suits_pairs(a: Spec, b: Spec) -> bool:
    """A Program with open sizes does not inline a planner's expansion, so it would pay for Python in each step."""
    if a.dtype is not dtypes.bfloat16 or a.is_open or b.is_open or not _native.multiplies_pairs():
        return False
    return min(a.shape[-2], *b.shape[-2:]) >= FEWEST_FOR_PAIRS


def _in_pairs(a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
    factors = [a, swap_last_axes(b)]
    if a.shape[-1] % 2:
        factors = [Concat(x.ndim - 1)(x, full((*x.shape[:-1], 1), 0, x.dtype)) for x in factors]
    factors = [reshape(x, (*x.shape[:-1], x.shape[-1] // 2, 2)) for x in factors]
    return MatMulInPairs()(*factors, *[cast(each, dtypes.float32) for each in bias])


def _term_by_term(a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
    terms = reshape(a, (*a.shape, 1)) * reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return sum(bias, Reduce("sum", (terms.ndim - 2,), False)(terms))


def _factors(product: MatMul, *specs: Spec) -> Sequence[Spec]:
    return specs if _suits_pairs(*specs[:2]) else widened(product, *specs)


@plans(MatMul, as_factors(_factors))
def plan_product(product: MatMul, a: Spec, b: Spec, *bias: Spec) -> Kernel | Plan | None:
    out = product.infer(a, b, *bias)
    if a.dtype is dtypes.bfloat16:
        return expansion_plan(_in_pairs, (a, b, *bias), out)
    if a.dtype is dtypes.int64 and when_large(out.size * a.shape[-1]) <= FEW_TERMS:
        return expansion_plan(_term_by_term, (a, b, *bias), out)
    return plan_matmul(product, a, b, *bias)


@float32_or_int32
def plan_matmul(matmul: MatMul, a: Spec, b: Spec, *bias: Spec, epilogue: Epilogue = PLAIN) -> Kernel | Plan:
    out = matmul.infer(a, b, *bias)
    if bias and is_integer(a.dtype):
        return expansion_plan(lambda a, b, bias: matmul(a, b) + bias, (a, b, *bias), out)
    *batch, m, n = out.shape
    a_strides, b_strides = a.strides_within(len(batch) + 2), b.strides_within(len(batch) + 2)
    epilogue = epilogue._replace(bias=True) if bias else epilogue
    return kernels.matmul(batch, m, a.shape[-1], n, a_strides, b_strides, epilogue, a.dtype._name)


@plans(RandomUniform)
def plan_random_uniform(random: RandomUniform, state: Spec) -> Kernel:
    return kernels.random_uniform(prod(random.shape))


@plans(RandomMask)
def plan_random_mask(random: RandomMask, state: Spec) -> Kernel:
    return kernels.random_mask(prod(random.shape), random.chance)


@plans(RandomIntegers)
def plan_random_integers(random: RandomIntegers, *states: Spec) -> Kernel:
    return kernels.random_integers(prod(random.shape), random.low, random.span)
