"""Plans for reductions, products, pooling, softmax and random numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from sporo import _native
from sporo._core.backend.cpu.movement import ACCUMULATORS, accumulator, around, in_c_order
from sporo._core.backend.plans import plans, widened
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.conv import Conv, ConvInputGrad, ConvWeightGrad
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.pool import MaxPool, MaxPoolGrad, SumPool, SumPoolGrad
from sporo._core.primitives.random import RandomUniform
from sporo._core.primitives.reduce import ArgReduce, Reduce
from sporo._core.primitives.softmax import CrossEntropy, CrossEntropyGrad, Softmax
from sporo._core.primitives.window import Window
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Shape, Spec
from sporo._native import Kernel


def _float32_only(planner: Callable[..., Kernel]) -> Callable[..., Kernel | None]:
    @functools.wraps(planner)
    def plan(primitive: Primitive, first: Spec, *others: Spec) -> Kernel | None:
        return planner(primitive, first, *others) if first.dtype is dtypes.float32 else None

    return plan


def _images(count: int) -> Callable[..., Sequence[Spec]]:
    """The first operands channels-last, and the rest in C order."""

    def operands(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
        specs = tuple(widened(primitive, *specs))
        return [*[spec.channels_last() for spec in specs[:count]], *in_c_order(primitive, *specs[count:])]

    return operands


_rows = _images(0)


def _geometry(window: Window, input_size: Shape, output_size: Shape) -> Any:
    return input_size, output_size, window.kernel, window.stride, window.dilation, window.before


def _reduced_as(reduce: Reduce, x: Spec) -> Sequence[Spec]:
    return [x if x.dtype is dtypes.bool_ and reduce.operation in ("max", "min") else accumulator(x)]


@plans(Reduce, _reduced_as)
def plan_reduce(reduce: Reduce, x: Spec) -> Kernel | None:
    if x.dtype not in (*ACCUMULATORS, dtypes.bool_):
        return None
    axes = sorted(map(x.order.index, reduce.axes))
    return _native.reduce(reduce.operation, x.dtype._name, x.in_memory_order(x.shape), axes)


@plans(ArgReduce, lambda primitive, x: [accumulator(x)])
def plan_arg_reduce(reduce: ArgReduce, x: Spec) -> Kernel | None:
    if x.dtype not in ACCUMULATORS:
        return None
    sizes = around(x.in_memory_order(x.shape), x.order.index(reduce.axis))
    return _native.arg_reduce(reduce.operation, x.dtype._name, *sizes)


@plans(MatMul)
@_float32_only
def plan_matmul(matmul: MatMul, a: Spec, b: Spec, *bias: Spec) -> Kernel:
    *batch, m, n = matmul.infer(a, b, *bias).shape
    a_strides, b_strides = a.strides_within(len(batch) + 2), b.strides_within(len(batch) + 2)
    return _native.matmul(batch, m, a.shape[-1], n, a_strides, b_strides, bool(bias), matmul.relu)


def _conv_sizes(conv: Any, x: Spec, y: Spec) -> tuple[int, int, int, int, Any]:
    return x.shape[0], x.shape[1], y.shape[1], conv.groups, _geometry(conv.window, x.shape[2:], y.shape[2:])


@plans(Conv, _images(1))
@_float32_only
def plan_conv(conv: Conv, x: Spec, weight: Spec, *bias: Spec) -> Kernel:
    return _native.conv(*_conv_sizes(conv, x, conv.infer(x, weight, *bias)), bool(bias), conv.relu)


@plans(ConvInputGrad, _images(1))
@_float32_only
def plan_conv_input_grad(conv: ConvInputGrad, y: Spec, weight: Spec) -> Kernel:
    return _native.conv_input_grad(*_conv_sizes(conv, conv.infer(y, weight), y))


@plans(ConvWeightGrad, _images(2))
@_float32_only
def plan_conv_weight_grad(conv: ConvWeightGrad, y: Spec, x: Spec) -> Kernel:
    return _native.conv_weight_grad(*_conv_sizes(conv, x, y))


@plans(MaxPool, _images(1))
@_float32_only
def plan_max_pool(pool: MaxPool, x: Spec) -> Kernel:
    return _native.max_pool(
        x.shape[0], x.shape[1], _geometry(pool.window, x.shape[2:], pool.window.output_size(x.shape))
    )


@plans(MaxPoolGrad, _images(2))
@_float32_only
def plan_max_pool_grad(pool: MaxPoolGrad, y: Spec, positions: Spec) -> Kernel:
    return _native.max_pool_grad(y.shape[0], y.shape[1], prod(pool.size), prod(y.shape[2:]))


@plans(SumPool, _images(1))
@_float32_only
def plan_sum_pool(pool: SumPool, x: Spec) -> Kernel:
    return _native.sum_pool(
        x.shape[0], x.shape[1], _geometry(pool.window, x.shape[2:], pool.window.output_size(x.shape))
    )


@plans(SumPoolGrad, _images(1))
@_float32_only
def plan_sum_pool_grad(pool: SumPoolGrad, y: Spec) -> Kernel:
    return _native.sum_pool_grad(y.shape[0], y.shape[1], _geometry(pool.window, pool.size, y.shape[2:]))


@plans(Softmax, _rows)
@_float32_only
def plan_softmax(softmax: Softmax, x: Spec) -> Kernel:
    return _native.softmax(prod(x.shape[:-1]), x.shape[-1], softmax.log)


@plans(CrossEntropy, _rows)
@_float32_only
def plan_cross_entropy(loss: CrossEntropy, logits: Spec, labels: Spec) -> Kernel:
    return _native.cross_entropy(logits.shape[0], logits.shape[1], loss.ignore_index)


@plans(CrossEntropyGrad, _rows)
@_float32_only
def plan_cross_entropy_grad(loss: CrossEntropyGrad, grad: Spec, logits: Spec, labels: Spec) -> Kernel:
    return _native.cross_entropy_grad(logits.shape[0], logits.shape[1], loss.ignore_index)


@plans(RandomUniform)
def plan_random_uniform(random: RandomUniform, state: Spec) -> Kernel:
    return _native.random_uniform(prod(random.shape))
