"""Plans for products, pooling, softmax and random numbers."""

from __future__ import annotations

from math import prod

from sporo import _native
from sporo._core.backend.cpu.operands import float32_only, geometry, images, rows
from sporo._core.backend.plans import plans
from sporo._core.primitives.finished import PLAIN, Epilogue
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.pool import MaxPool, MaxPoolGrad, SumPool, SumPoolGrad
from sporo._core.primitives.random import RandomIntegers, RandomMask, RandomUniform
from sporo._core.primitives.softmax import CrossEntropy, CrossEntropyGrad, Softmax, SoftmaxGrad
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


@plans(MaxPool, images(1))
@float32_only
def plan_max_pool(pool: MaxPool, x: Spec) -> Kernel:
    return _native.max_pool(
        x.shape[0], x.shape[1], geometry(pool.window, x.shape[2:], pool.window.output_size(x.shape))
    )


@plans(MaxPoolGrad, images(2))
@float32_only
def plan_max_pool_grad(pool: MaxPoolGrad, y: Spec, positions: Spec) -> Kernel:
    return _native.max_pool_grad(y.shape[0], y.shape[1], prod(pool.size), prod(y.shape[2:]))


@plans(SumPool, images(1))
@float32_only
def plan_sum_pool(pool: SumPool, x: Spec) -> Kernel:
    return _native.sum_pool(
        x.shape[0], x.shape[1], geometry(pool.window, x.shape[2:], pool.window.output_size(x.shape))
    )


@plans(SumPoolGrad, images(1))
@float32_only
def plan_sum_pool_grad(pool: SumPoolGrad, y: Spec) -> Kernel:
    return _native.sum_pool_grad(y.shape[0], y.shape[1], geometry(pool.window, pool.size, y.shape[2:]))


@plans(Softmax, rows)
@float32_only
def plan_softmax(softmax: Softmax, x: Spec) -> Kernel:
    return _native.softmax(prod(x.shape[:-1]), x.shape[-1], softmax.log)


@plans(SoftmaxGrad, rows)
@float32_only
def plan_softmax_grad(backward: SoftmaxGrad, grad: Spec, out: Spec) -> Kernel | None:
    return _native.softmax_grad(prod(out.shape[:-1]), out.shape[-1], backward.log) if grad is out else None


@plans(CrossEntropy, rows)
@float32_only
def plan_cross_entropy(loss: CrossEntropy, logits: Spec, labels: Spec) -> Kernel:
    return _native.cross_entropy(logits.shape[0], logits.shape[1], loss.ignore_index)


@plans(CrossEntropyGrad, rows)
@float32_only
def plan_cross_entropy_grad(loss: CrossEntropyGrad, grad: Spec, logits: Spec, labels: Spec) -> Kernel:
    return _native.cross_entropy_grad(logits.shape[0], logits.shape[1], loss.ignore_index)


@plans(RandomUniform)
def plan_random_uniform(random: RandomUniform, state: Spec) -> Kernel:
    return _native.random_uniform(prod(random.shape))


@plans(RandomMask)
def plan_random_mask(random: RandomMask, state: Spec) -> Kernel:
    return _native.random_mask(prod(random.shape), random.chance)


@plans(RandomIntegers)
def plan_random_integers(random: RandomIntegers, *states: Spec) -> Kernel:
    return _native.random_integers(prod(random.shape), random.low, random.span)
