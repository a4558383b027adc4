"""How products, convolutions, pools, norms, attention and recurrent layers are written in ONNX."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo._core.extension import attention, conv, dtypes, matmul, normalize, pool, recurrent, softmax
from sporo._io.exchange.exploring import Operation, Symbol
from sporo._io.exchange.sizes import Inexpressible, fixed, is_static
from sporo._io.exchange.windows import pads_same, pooled_for_average, rounds_up
from sporo._io.exchange.writer import Rule, Writer, equals, untransposed


def _matmul(w: Writer, operation: Operation, a: Symbol, b: Symbol, *bias: Symbol) -> str:
    if a.ndim == b.ndim == 2 and a.dtype.is_floating_point:
        (a, a_is_turned), (b, b_is_turned) = untransposed(a), untransposed(b)
        turned = {name: 1 for name, is_turned in (("transA", a_is_turned), ("transB", b_is_turned)) if is_turned}
        return w.op("Gemm", a, b, *bias, **turned)
    product = w.op("MatMul", a, b)
    return w.op("Add", product, *bias) if bias else product


def _window(operation: Operation, image: Symbol, may_round_up: bool = False) -> dict[str, Any]:
    window = operation.field("window")
    settings: dict[str, Any] = {"kernel_shape": fixed(window.kernel), "strides": fixed(window.stride)}
    if set(window.dilation) != {1}:
        settings["dilations"] = fixed(window.dilation)
    if not is_static(window) and pads_same(operation, image):
        return settings | {"auto_pad": "SAME_UPPER"}
    if may_round_up and window.before != window.after and rounds_up(operation, image):
        return settings | {"pads": fixed(window.before * 2), "ceil_mode": 1}
    return settings | {"pads": fixed(window.before + window.after)}


def _groups(operation: Operation) -> int:
    return fixed([operation.field("groups")])[0]


def _conv(w: Writer, operation: Operation, x: Symbol, *weights: Symbol) -> str:
    return w.op("Conv", x, *weights, group=_groups(operation), **_window(operation, x))


def _conv_transpose(w: Writer, operation: Operation, x: Symbol, weight: Symbol) -> str:
    extras = [
        size - ((n - 1) * stride + (kernel - 1) * dilation + 1 - before - after)
        for size, n, kernel, stride, dilation, before, after in zip(
            operation.out.shape[2:], x.shape[2:], *operation.field("window"), strict=True
        )
    ]
    settings = _window(operation, operation.out) | {"output_padding": fixed(extras)}
    return w.op("ConvTranspose", x, weight, group=_groups(operation), **settings)


def _max_pool(w: Writer, operation: Operation, x: Symbol) -> list[str]:
    settings, carrier = _window(operation, x, may_round_up=True), dtypes.floating(x.dtype)
    if operation.outputs[1] not in w.needed:
        return [w.cast(w.op("MaxPool", w.typed(x, carrier), **settings), carrier, x.dtype)]
    values, places = w.step("MaxPool", [w.typed(x, carrier)], settings, 2).outputs
    within_map = w.op("Mod", places, math.prod(x.shape[2:]))
    return [w.cast(values, carrier, x.dtype), w.converted(within_map, dtypes.int32)]


def _averaged(w: Writer, operation: Operation, counts_padding: bool) -> str:
    (x,) = operation.inputs
    settings = _window(operation, x, may_round_up=not counts_padding)
    if "dilations" in settings or not x.dtype.is_floating_point:
        raise Inexpressible("its average pool has no dilation, and takes no integers")
    return w.op("AveragePool", x, count_include_pad=int(counts_padding), **settings)


def average_pool(w: Writer, division: Operation) -> str | None:
    found = pooled_for_average(division)
    return _averaged(w, *found) if found else None


def _sum_pool(w: Writer, operation: Operation, x: Symbol) -> str:
    return w.op("Mul", _averaged(w, operation, True), w.literal(math.prod(operation.field("window").kernel), x.dtype))


def _group_norm(w: Writer, operation: Operation, *inputs: Symbol) -> str:
    return w.op("GroupNormalization", *inputs, epsilon=operation.primitive.eps, num_groups=_groups(operation))


def _batch_norm(w: Writer, operation: Operation, x: Symbol, mean: Symbol, variance: Symbol, *affine: Symbol) -> str:
    return w.op("BatchNormalization", x, *affine, mean, variance, epsilon=operation.primitive.eps)


def _cross_entropy(w: Writer, operation: Operation, logits: Symbol, labels: Symbol) -> str:
    ignored = operation.primitive.ignore_index
    settings = {} if ignored is None else {"ignore_index": ignored}
    return w.op("SoftmaxCrossEntropyLoss", logits, labels, reduction="none", **settings)


def _attention(w: Writer, operation: Operation, *inputs: Symbol) -> str:
    given = attention.Operands(*inputs)
    settings = {"scale": operation.primitive.scale, "is_causal": int(operation.primitive.is_causal)}
    return w.op("Attention", *given[:3], *[given.mask] * bool(given.mask.ndim), **settings)


# For each of ONNX's gates, its place among sporo's.
GATE_ORDERS = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "tanh": (0,), "relu": (0,)}
_CELLS: dict[str, tuple[str, dict[str, Any]]] = {
    "lstm": ("LSTM", {}),
    "gru": ("GRU", {"linear_before_reset": 1}),
    "tanh": ("RNN", {}),
    "relu": ("RNN", {"activations": ["Relu"]}),
}


def _recurrence(w: Writer, operation: Operation, *inputs: Symbol) -> list[str]:
    given, cell = recurrent.Operands(*inputs), operation.primitive.cell
    (operator, settings), width = _CELLS[cell], fixed(given.h.shape[1:])[0]
    rows = (np.array(GATE_ORDERS[cell])[:, None] * width + np.arange(width)).reshape(1, -1)
    input_weight, input_bias, hidden_weight, hidden_bias = (w.op("Gather", each, rows) for each in given[1:5])
    lengths = None if equals(given.lengths, given.x.shape[0]) else w.typed(given.lengths, dtypes.int32)
    states = [w.op("Unsqueeze", each, (0,)) for each in (given.h, given.c)[: 1 + (cell == "lstm")]]
    operands = [given.x, input_weight, hidden_weight, w.concat([input_bias, hidden_bias], 1), lengths, *states]
    settings = settings | {"hidden_size": width, "direction": "reverse" if operation.primitive.reverse else "forward"}
    output, *last = w.step(operator, operands, settings, 1 + len(states)).outputs
    last = [w.op("Squeeze", each, (0,)) for each in last]
    if lengths is not None:  # onnxruntime clears the state of an empty sequence
        has_steps = w.op("Less", 0, w.op("Unsqueeze", given.lengths, (1,)))
        last = [w.select(has_steps, new, old) for new, old in zip(last, given[-2:], strict=False)]
    return [w.op("Squeeze", output, (1,)), *last]


RULES: dict[type, Rule] = {
    matmul.MatMul: _matmul,
    conv.Conv: _conv,
    conv.ConvInputGrad: _conv_transpose,
    pool.MaxPool: _max_pool,
    pool.SumPool: _sum_pool,
    normalize.LayerNorm: lambda w, op, *inputs: w.op("LayerNormalization", *inputs, epsilon=op.primitive.eps),
    normalize.GroupNorm: _group_norm,
    normalize.FixedBatchNorm: _batch_norm,
    softmax.Softmax: lambda w, op, x: w.op("LogSoftmax" if op.primitive.log else "Softmax", x, axis=-1),
    softmax.CrossEntropy: _cross_entropy,
    attention.Attention: _attention,
    recurrent.Recurrence: _recurrence,
}
