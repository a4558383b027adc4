"""Plans for products and random numbers."""

from __future__ import annotations

from math import prod

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import as_factors, float32_or_int32
from sporo._core.backend.plans import Plan, expansion_plan, plans, widened
from sporo._core.primitives.finished import PLAIN, Epilogue
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.random import RandomIntegers, RandomMask, RandomUniform
from sporo._core.tensor.dtypes import is_integer
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


@plans(MatMul, as_factors(widened))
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
