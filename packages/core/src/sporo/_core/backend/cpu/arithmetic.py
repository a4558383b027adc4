"""Plans for products and random numbers."""

from __future__ import annotations

from math import prod

from sporo import _native
from sporo._core.backend.cpu.operands import float32_only
from sporo._core.backend.plans import plans
from sporo._core.primitives.finished import PLAIN, Epilogue
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.random import RandomIntegers, RandomMask, RandomUniform
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


@plans(MatMul)
@float32_only
def plan_matmul(matmul: MatMul, a: Spec, b: Spec, *bias: Spec, epilogue: Epilogue = PLAIN) -> Kernel:
    *batch, m, n = matmul.infer(a, b, *bias).shape
    a_strides, b_strides = a.strides_within(len(batch) + 2), b.strides_within(len(batch) + 2)
    return _native.matmul(
        batch, m, a.shape[-1], n, a_strides, b_strides, epilogue._replace(bias=True) if bias else epilogue
    )


@plans(RandomUniform)
def plan_random_uniform(random: RandomUniform, state: Spec) -> Kernel:
    return _native.random_uniform(prod(random.shape))


@plans(RandomMask)
def plan_random_mask(random: RandomMask, state: Spec) -> Kernel:
    return _native.random_mask(prod(random.shape), random.chance)


@plans(RandomIntegers)
def plan_random_integers(random: RandomIntegers, *states: Spec) -> Kernel:
    return _native.random_integers(prod(random.shape), random.low, random.span)
