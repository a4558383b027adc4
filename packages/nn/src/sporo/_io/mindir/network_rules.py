"""How products, convolutions, pools and norms are written with MindSpore's operators. None means in no way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo import Type
from sporo._core.extension import conv, dtypes, matmul, normalize, pool, softmax
from sporo._io.exchange.exploring import Operation, Symbol
from sporo._io.exchange.sizes import Dim, fixed, is_static
from sporo._io.exchange.windows import pads_same, rounds_up
from sporo._io.exchange.writer import Operand, Rule, Writer, untransposed

_CHANNELS_FIRST, _SAME, _VALID = 0, 1, 2  # MindSpore's numbers for a layout and for two ways to pad


def item(w: Writer, items: str, position: int) -> str:
    return w.op("TupleGetItem", items, position)


def padded(w: Writer, x: Operand, margins: Sequence[tuple[Dim, Dim]], number: Any, dtype: Type) -> str:
    while margins and margins[0] == (0, 0):
        margins = margins[1:]
    amounts = tuple([amount for pair in reversed(margins) for amount in pair])
    settings = {"mode": "constant", "paddings_contiguous": True}
    return w.op("PadV3", x, amounts, w.literal(number, dtype), **settings) if amounts else w.name(x)


def _matmul(w: Writer, operation: Operation, a: Symbol, b: Symbol, *bias: Symbol) -> str:
    if a.ndim == b.ndim == 2:
        (a, a_is_turned), (b, b_is_turned) = untransposed(a), untransposed(b)
        product = w.op("MatMul", a, b, a_is_turned, b_is_turned)
        return w.op("BiasAdd", product, *bias, _CHANNELS_FIRST) if bias else product
    product = w.op("MatMulExt", a, b)
    return w.op("Add", product, *bias) if bias else product


class _Sliding:
    """A convolution or a pool as MindSpore has it. One over a line becomes one over an image of height 1."""

    def __init__(self, w: Writer, operation: Operation, image: Symbol) -> None:
        window = operation.field("window")
        self.w, self.is_line, self.rank = w, image.ndim == 3, max(image.ndim - 2, 2)
        self.kernel, self.stride, self.dilation = ((1,) * self.is_line + each for each in window[:3])
        self.before, self.after = ((0,) * self.is_line + each for each in window[3:])
        self.is_padded = any(self.before + self.after)
        self.is_same = self.is_padded and pads_same(operation, image)
        self.is_static = is_static(window)
        self.has_fixed_kernel = is_static(window[:3])

    def raised(self, x: Operand) -> str:
        return self.w.op("ExpandDims", x, 2) if self.is_line else self.w.name(x)

    def lowered(self, name: str) -> str:
        return self.w.op("Squeeze", name, (2,)) if self.is_line else name

    def margins(self) -> list[tuple[Dim, Dim]]:
        return list(zip(self.before, self.after, strict=True))

    def convolution(self, channels: int, groups: int) -> dict[str, Any]:
        amounts = tuple(fixed([n for pair in self.margins() for n in pair])) if self.is_static else (0, 0) * self.rank
        settings = {"kernel_size": self.kernel, "mode": 1, "out_channel": channels, "group": groups, "groups": groups}
        settings |= {"pad": amounts, "pad_list": amounts, "pad_mode": "pad" if self.is_static else "same"}
        steps, spread = (1, 1, *self.stride), (1, 1, *self.dilation)
        if self.rank == 2:
            return settings | {"format": "NCHW", "stride": steps, "dilation": spread}
        return settings | {"format": "NCDHW", "strides": steps, "dilations": spread, "offset_x": 0}


def _conv(w: Writer, operation: Operation, x: Symbol, weight: Symbol, *bias: Symbol) -> str | None:
    sliding, groups = _Sliding(w, operation, x), operation.field("groups")
    if not (is_static(weight.shape) and (sliding.is_static or sliding.is_same)) or (sliding.rank == 3 and groups > 1):
        return None
    settings = sliding.convolution(weight.shape[0], groups)  # type: ignore[arg-type]
    y = w.op(f"Conv{sliding.rank}D", sliding.raised(x), sliding.raised(weight), **settings)
    return sliding.lowered(w.op("BiasAdd", y, *bias, _CHANNELS_FIRST) if bias else y)


def _conv_transpose(w: Writer, operation: Operation, y: Symbol, weight: Symbol) -> str | None:
    sliding, wanted = _Sliding(w, operation, operation.out), operation.out.shape
    if sliding.rank == 3 or not (is_static(weight.shape) and sliding.is_static):
        return None
    settings = sliding.convolution(weight.shape[0], operation.primitive.groups)  # type: ignore[arg-type]
    wanted = (*wanted[:2], *[1] * sliding.is_line, *wanted[2:])
    return sliding.lowered(w.op("Conv2DTranspose", sliding.raised(y), sliding.raised(weight), wanted, **settings))


def _max_pool(w: Writer, operation: Operation, x: Symbol) -> list[str] | None:
    sliding, wants_places = _Sliding(w, operation, x), operation.outputs[1] in w.needed
    if not (x.dtype.is_floating_point and sliding.has_fixed_kernel):
        return None
    is_plain = sliding.rank == 2 and not wants_places and set(sliding.dilation) == {1}
    settings = {"kernel_size": (1, 1, *sliding.kernel), "strides": (1, 1, *sliding.stride), "format": "NCHW"}
    if is_plain and (sliding.is_same or not sliding.is_padded):
        pad_mode = "SAME" if sliding.is_same else "VALID"
        return [sliding.lowered(w.op("MaxPool", sliding.raised(x), pad_mode=pad_mode, **settings))]
    rounds = sliding.before != sliding.after and rounds_up(operation, x)
    is_even = rounds or (sliding.is_static and sliding.before == sliding.after)
    if is_even and all(2 * amount <= size for amount, size in zip(sliding.before, sliding.kernel, strict=True)):
        flat = 3 - sliding.rank  # MindSpore's own layer also pools an image as a volume of depth 1
        settings = {"ksize": (1,) * flat + sliding.kernel, "strides": (1,) * flat + sliding.stride, "format": "NCDHW"}
        settings |= {"pads": (0,) * flat + sliding.before, "dilation": (1,) * flat + sliding.dilation}
        volume = w.op("ExpandDims", sliding.raised(x), 2) if flat else x
        both = w.op("MaxPool3DWithArgmax", volume, ceil_mode=rounds, argmax_type="int64", **settings)
        parts = [item(w, both, 0), w.converted(item(w, both, 1), dtypes.int32)]
        return [sliding.lowered(w.op("Squeeze", part, (2,)) if flat else part) for part in parts]
    if not is_plain:
        return None
    image = padded(w, sliding.raised(x), sliding.margins(), -math.inf, x.dtype)
    return [sliding.lowered(w.op("MaxPool", image, pad_mode="VALID", **settings))]


def average_pool(w: Writer, operation: Operation, counts_padding: bool) -> str | None:
    (x,) = operation.inputs
    sliding = _Sliding(w, operation, x)
    if (
        sliding.rank == 3
        or set(sliding.dilation) != {1}
        or not (x.dtype.is_floating_point and sliding.has_fixed_kernel)
    ):
        return None
    if counts_padding:
        image, pad_mode = padded(w, sliding.raised(x), sliding.margins(), 0, x.dtype), _VALID
    elif sliding.is_same:
        image, pad_mode = sliding.raised(x), _SAME
    else:
        return None
    return sliding.lowered(w.op("AvgPool", image, sliding.kernel, sliding.stride, pad_mode, _CHANNELS_FIRST))


def _sum_pool(w: Writer, operation: Operation, x: Symbol) -> str | None:
    average = average_pool(w, operation, True)
    return average and w.op("Mul", average, w.literal(math.prod(operation.primitive.window.kernel), x.dtype))


def _batch_norm(w: Writer, operation: Operation, x: Symbol, mean: Symbol, variance: Symbol, *affine: Symbol) -> str:
    """MindSpore's takes 2 or 4 axes."""
    image = x if x.ndim in (2, 4) else w.reshape(x, (*x.shape[:2], math.prod(x.shape[2:]), 1))
    settings = False, np.float32(operation.primitive.eps), np.float32(0.1), _CHANNELS_FIRST
    y = item(w, w.op("BatchNorm", image, *affine, mean, variance, *settings), 0)
    return y if image is x else w.reshape(y, x.shape)


def _layer_norm(w: Writer, operation: Operation, *inputs: Symbol) -> str:
    return item(w, w.op("LayerNorm", *inputs, -1, -1, np.float32(operation.primitive.eps)), 0)


def _group_norm(w: Writer, operation: Operation, x: Symbol, *affine: Symbol) -> str:
    return item(w, w.op("GroupNorm", x, operation.field("groups"), *affine, np.float32(operation.primitive.eps)), 0)


RULES: dict[type, Rule] = {
    matmul.MatMul: _matmul,
    conv.Conv: _conv,
    conv.ConvInputGrad: _conv_transpose,
    pool.MaxPool: _max_pool,
    pool.SumPool: _sum_pool,
    normalize.FixedBatchNorm: _batch_norm,
    normalize.LayerNorm: _layer_norm,
    normalize.GroupNorm: _group_norm,
    softmax.Softmax: lambda w, op, x: w.op("LogSoftmax", x, -1) if op.primitive.log else w.op("Softmax", x, (-1,)),
}
