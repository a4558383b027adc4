"""Plans for products and random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import as_factors, floats_or_int32
from sporo._core.backend.layouts import in_c_order
from sporo._core.backend.plans import Plan, expansion_plan, plans, unchanged, widened
from sporo._core.base.symbolic.shortcuts import when_large
from sporo._core.primitives.finished import PLAIN, Epilogue
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.quantized import QuantizedMatMul
from sporo._core.primitives.random import RandomIntegers, RandomMask, RandomUniform
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import is_integer
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel

Ints = Sequence[int]
Sequel = tuple[str, bool, float]  # as `kernels.matmul` takes it
FEWEST_HALF_TERMS, THIN_SIDE = 16, 7
FEW_TERMS = 2**12  # of a product, which then takes less time to write out and add up than NumPy takes to start


def _term_by_term(a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
    terms = reshape(a, (*a.shape, 1)) * reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return sum(bias, Reduce("sum", (terms.ndim - 2,), False)(terms))


def _factors(product: MatMul, a: Spec, b: Spec, *bias: Spec) -> Sequence[Spec]:
    """Halves stay as they are, unless both the sums and a side of the result are too short to fill a vector."""
    rows, terms, columns = map(when_large, (*a.shape[-2:], b.shape[-1]))
    is_thin = terms < FEWEST_HALF_TERMS and min(rows, columns) <= THIN_SIDE
    return (widened if is_thin else unchanged)(product, a, b, *bias)


@plans(MatMul, as_factors(_factors))
def plan_product(product: MatMul, a: Spec, b: Spec, *bias: Spec) -> Kernel | Plan | None:
    out = product.infer(a, b, *bias)
    if a.dtype is dtypes.int64 and when_large(out.size * a.shape[-1]) <= FEW_TERMS:
        return expansion_plan(_term_by_term, (a, b, *bias), out)
    return plan_matmul(product, a, b, *bias)


def _sizes_and_strides(a: Spec, b: Spec, out: Spec) -> tuple[Ints, int, int, int, Ints, Ints]:
    *batch, m, n = out.shape
    return batch, m, a.shape[-1], n, a.strides_within(out.ndim), b.strides_within(out.ndim)


@floats_or_int32
def plan_matmul(
    matmul: MatMul,
    a: Spec,
    b: Spec,
    *bias: Spec,
    epilogue: Epilogue = PLAIN,
    sequel: Sequel | None = None,
    sums_rows: bool = False,
) -> Kernel | Plan:
    out = matmul.infer(a, b, *bias)
    if bias and is_integer(a.dtype):
        return expansion_plan(lambda a, b, bias: matmul(a, b) + bias, (a, b, *bias), out)
    epilogue = epilogue._replace(bias=True) if bias else epilogue
    return kernels.matmul(*_sizes_and_strides(a, b, out), epilogue, a.dtype._name, matmul.is_coarse, sequel, sums_rows)


@plans(QuantizedMatMul, in_c_order)
def plan_quantized_product(product: QuantizedMatMul, x: Spec, words: Spec, scales: Spec) -> Kernel:
    bits, outputs, inputs = product.packing
    return kernels.quantized_matmul(x.shape[0], inputs, outputs, bits, x.dtype._name)


@plans(RandomUniform)
def plan_random_uniform(random: RandomUniform, state: Spec) -> Kernel:
    return kernels.random_uniform(prod(random.shape))


@plans(RandomMask)
def plan_random_mask(random: RandomMask, state: Spec) -> Kernel:
    return kernels.random_mask(prod(random.shape), random.chance)


@plans(RandomIntegers)
def plan_random_integers(random: RandomIntegers, *states: Spec) -> Kernel:
    return kernels.random_integers(prod(random.shape), random.low, random.span)
