"""The Writer for MindIR. A rule gives MindSpore's operators, or None, and then the primitive is stored as it is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives import conv, gather, matmul, normalize, pool, reduce, shape, softmax
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec
from sporo._exchange import writer
from sporo._exchange.exploring import Block, Operation, Symbol
from sporo._exchange.lowering import FORMULAS, decomposed, in_weights_dtype, promoted, with_statistics
from sporo._exchange.mindir import stored
from sporo._exchange.mindir.schema import TYPE_IDS
from sporo._exchange.mindir.writing import CALL, PARTIAL
from sporo._exchange.model import Body, Port
from sporo._exchange.sizes import Dim, Inexpressible, Size, fixed, is_static
from sporo._exchange.windows import pads_same, pooled_for_average, rounds_up
from sporo._exchange.writer import Operand, Rule, Writer, bounds, cut_axes, padding_of, summed_for_mean, untransposed

_CAPITALIZED = """
    add sub mul div pow atan2 maximum minimum neg abs sign floor ceil trunc sqrt exp expm1 log log1p sin cos tan asin atan
    sinh cosh tanh asinh acosh atanh sigmoid erf erfc real imag
"""
_OF_BOOLS = {"bit_and": "LogicalAnd", "bit_or": "LogicalOr", "bit_xor": "LogicalXor"}
_OF_SIZES = {"add": "Add", "sub": "Sub", "mul": "Mul", "floor_divide": "FloorDiv", "minimum": "Min"}
_CHANNELS_FIRST, _SAME, _VALID = 0, 1, 2  # MindSpore's numbers for a layout and for two ways to pad


def lowering(primitive: Primitive, specs: tuple[Spec, ...]) -> Callable[..., Any] | None:
    match primitive:
        case E.Elementwise() if primitive.operation in FORMULAS and primitive.operation != "flush":
            return promoted(primitive, specs, FORMULAS[primitive.operation])
        case normalize.LayerNorm() | normalize.GroupNorm():
            return with_statistics(primitive)
        case normalize.FixedBatchNorm():
            return in_weights_dtype(primitive)
    return None if type(primitive) in stored.NAMES else decomposed(primitive, specs)


class MindIRWriter(Writer):
    format = "MindIR"
    keeps_effects = True
    operators: ClassVar[dict[str, str]] = {name: name.capitalize() for name in _CAPITALIZED.split()} | {
        "acos": "ACos", "bit_and": "BitwiseAnd", "bit_or": "BitwiseOr", "bit_xor": "BitwiseXor", "eq": "Equal",
        "floor_divide": "FloorDiv", "fmod": "Mod", "gelu_tanh": "GeLU", "hardswish": "HSwish", "le": "LessEqual",
        "lt": "Less", "ne": "NotEqual", "relu": "ReLU", "relu6": "ReLU6", "remainder": "FloorMod", "round": "Rint",
        "silu": "SiLU", "where": "Select",
    }  # fmt: skip

    def rule_for(self, operation: Operation) -> Rule:
        rule = RULES.get(type(operation.primitive), lambda *_: None)
        return lambda *arguments: rule(*arguments) or _stored(*arguments)

    def value(self, value: Any) -> str:
        if isinstance(value, Size):
            return self.size(value)
        if is_static(value):
            return self.constant(value)
        return self.once(value, lambda: self.op("MakeTuple", *map(self.value, value)))

    def item(self, items: str, position: int) -> str:
        return self.op("TupleGetItem", items, position)

    def axis_size(self, symbol: Symbol, axis: int) -> str:
        return self.item(self.once(("shape", symbol), lambda: self.op("Shape", symbol)), axis)

    def size_op(self, operation: str, left: str, right: str) -> str:
        return self.op(f"Scalar{_OF_SIZES[operation]}", left, right)

    def scalar(self, size: Dim) -> str:
        if isinstance(size, int):
            return self.literal(size, dtypes.int64)
        return self.once(("scalar", size), lambda: self.op("ScalarToTensor", size, TYPE_IDS[dtypes.int64]))

    def arange(self, count: Dim) -> str:
        return self.once(("arange", count), lambda: self.op("Range", 0, count, 1, 2**24))

    def converted(self, name: str, dtype: Type) -> str:
        return self.op("Cast", name, TYPE_IDS[dtype])

    def reshaped(self, x: Operand, shape: tuple[Dim, ...]) -> str:
        return self.op("Reshape", x, shape)

    def broadcast(self, x: Operand, shape: tuple[Dim, ...]) -> str:
        return self.op("BroadcastTo", x, shape)

    def concat(self, parts: Sequence[Operand], axis: int) -> str:
        return self.name(parts[0]) if len(parts) == 1 else self.op("Concat", self.op("MakeTuple", *parts), axis)

    def finish(self, block: Block) -> list[Port]:
        structure, is_none = self.explorer.layout
        results = iter(block.results)
        name = self._nested(structure, (None if absent else next(results) for absent in is_none))
        if block.writes:
            pairs = [self.op("MakeTuple", *each) for each in (block.writes, block.writes.values())]
            name = self.op(stored.WRITE, name, *pairs)
        return [self.port(name, block.results[0]) if structure is None and block.results else Port(name, None, None)]

    def _nested(self, structure: Any, leaves: Iterator[Symbol | None]) -> str:
        if structure is None:
            return self.name(next(leaves))
        kind, keys, parts = structure
        items = self.op("make_list" if kind is list else "MakeTuple", *[self._nested(part, leaves) for part in parts])
        if not all(isinstance(key, str | int) for key in keys or ()):
            raise Inexpressible(f"it returns a dict with the keys {keys}, which must be strings or integers")
        return items if keys is None else self.op("make_dict", keys, items)

    def branch(self, condition: Symbol, if_true: Body, if_false: Body) -> list[Port]:
        choices = []
        for body in (if_true, if_false):
            names = body.free_names()
            body.inputs = [self.port(name, self.symbols[name]) for name in names]
            choices.append(self.op(PARTIAL, *names, function=body))
        truth = self.typed(condition, dtypes.bool_)
        chosen = self.op("Switch", self.reshaped(truth, ()) if condition.ndim else truth, *choices)
        return [Port(self.op(CALL, chosen), None, None)]


def _stored(w: MindIRWriter, operation: Operation, *inputs: Symbol) -> str | list[str]:
    primitive = operation.primitive
    if isinstance(primitive, E.Elementwise):
        return w.op(stored.PREFIX + primitive.operation, (), *w.operands(operation)[0])
    if type(primitive) not in stored.NAMES:
        raise Inexpressible("it runs code from outside the network, or needs other processes")
    name = stored.NAMES[type(primitive)]
    step = w.step(stored.PREFIX + name, [tuple(map(operation.field, stored.STORED[name].fields)), *inputs], {})
    step.has_effect = primitive.has_effect
    count = len(operation.outputs)
    return step.outputs if count == 1 else [w.item(step.outputs[0], position) for position in range(count)]


def _elementwise(w: MindIRWriter, operation: Operation, *inputs: Symbol) -> str | None:
    name = operation.primitive.operation
    if name == "div" and (total := summed_for_mean(operation)):
        return w.op("ReduceMean", total.inputs[0], total.primitive.axes, total.primitive.keep_dims)
    if name == "div" and (pooled := pooled_for_average(operation)) and (average := _average_pool(w, *pooled)):
        return average
    operands, dtype = w.operands(operation)
    if dtype is dtypes.bool_ and name == "eq" and inputs[1].weak and inputs[1].number is False:
        return w.op("LogicalNot", operands[0])
    if dtype is dtypes.bool_ and name not in ("eq", "ne", "where"):
        return w.op(_OF_BOOLS[name], *operands) if name in _OF_BOOLS else None
    return w.op(w.operators[name], *operands) if name in w.operators else None


def _slice(w: MindIRWriter, operation: Operation, x: Symbol) -> str:
    spans = cut_axes(operation, x.shape)
    if not spans:
        return w.name(x)
    axes = range(max(spans) + 1)
    starts, stops = zip(*[bounds(spans[n], x.shape[n]) if n in spans else (0, None) for n in axes], strict=True)
    steps, open_ends = (
        tuple([spans[n].step if n in spans else 1 for n in axes]),
        sum(1 << n for n in axes if stops[n] is None),
    )
    return w.op("StridedSlice", x, starts, tuple([stop or 0 for stop in stops]), steps, 0, open_ends, 0, 0, 0)


def _padded(w: Writer, x: Operand, margins: Sequence[tuple[Dim, Dim]], number: Any, dtype: Type) -> str:
    while margins and margins[0] == (0, 0):
        margins = margins[1:]
    amounts = tuple([amount for pair in reversed(margins) for amount in pair])
    settings = {"mode": "constant", "paddings_contiguous": True}
    return w.op("PadV3", x, amounts, w.literal(number, dtype), **settings) if amounts else w.name(x)


def _update_slice(w: MindIRWriter, operation: Operation, x: Symbol, update: Symbol) -> str | None:
    padding = padding_of(operation)
    return _padded(w, update, padding[1], padding[0], x.dtype) if padding else None


def _take(w: MindIRWriter, operation: Operation, x: Symbol, index: Symbol) -> str:
    """MindSpore refuses every negative index, and sporo only those of an embedding."""
    axis = operation.primitive.axis
    checked = index.made_by(gather.CheckLabels)
    if checked and checked.field("size") == x.shape[axis]:
        return w.op("Gather", x, checked.inputs[0], axis, 0, sporo_non_negative=True)
    is_safe = index.data is not None and all((each >= 0).all() for each in index.data)
    wrapped = w.select(w.op("Less", index, w.scalar(0)), w.op("Add", index, w.scalar(x.shape[axis])), index)
    if is_safe:
        return w.op("Gather", x, index, axis, 0)
    return w.op("Gather", x, wrapped, axis, 0, sporo_non_negative=True)


def _reduce(w: MindIRWriter, operation: Operation, x: Symbol) -> str:
    kind, axes = operation.primitive.operation, operation.primitive.axes
    name = kind.capitalize() if x.dtype is not dtypes.bool_ else "Any" if kind in ("max", "sum") else "All"
    return (
        w.op(f"Reduce{name}", x, axes, operation.primitive.keep_dims, *[False] * (name == "Sum")) if axes else w.name(x)
    )


def _position(w: MindIRWriter, operation: Operation, x: Symbol) -> str:
    axis = operation.primitive.axis
    return w.op("ExpandDims", w.op(f"Arg{operation.primitive.operation}", x, axis, TYPE_IDS[dtypes.int64]), axis)


def _matmul(w: MindIRWriter, operation: Operation, a: Symbol, b: Symbol, *bias: Symbol) -> str:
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


def _conv(w: MindIRWriter, operation: Operation, x: Symbol, weight: Symbol, *bias: Symbol) -> str | None:
    sliding, groups = _Sliding(w, operation, x), operation.field("groups")
    if not (is_static(weight.shape) and (sliding.is_static or sliding.is_same)) or (sliding.rank == 3 and groups > 1):
        return None
    settings = sliding.convolution(weight.shape[0], groups)  # type: ignore[arg-type]
    y = w.op(f"Conv{sliding.rank}D", sliding.raised(x), sliding.raised(weight), **settings)
    return sliding.lowered(w.op("BiasAdd", y, *bias, _CHANNELS_FIRST) if bias else y)


def _conv_transpose(w: MindIRWriter, operation: Operation, y: Symbol, weight: Symbol) -> str | None:
    sliding, wanted = _Sliding(w, operation, operation.out), operation.out.shape
    if sliding.rank == 3 or not (is_static(weight.shape) and sliding.is_static):
        return None
    settings = sliding.convolution(weight.shape[0], operation.primitive.groups)  # type: ignore[arg-type]
    wanted = (*wanted[:2], *[1] * sliding.is_line, *wanted[2:])
    return sliding.lowered(w.op("Conv2DTranspose", sliding.raised(y), sliding.raised(weight), wanted, **settings))


def _max_pool(w: MindIRWriter, operation: Operation, x: Symbol) -> list[str] | None:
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
        parts = [w.item(both, 0), w.converted(w.item(both, 1), dtypes.int32)]
        return [sliding.lowered(w.op("Squeeze", part, (2,)) if flat else part) for part in parts]
    if not is_plain:
        return None
    image = _padded(w, sliding.raised(x), sliding.margins(), -math.inf, x.dtype)
    return [sliding.lowered(w.op("MaxPool", image, pad_mode="VALID", **settings))]


def _average_pool(w: MindIRWriter, operation: Operation, counts_padding: bool) -> str | None:
    (x,) = operation.inputs
    sliding = _Sliding(w, operation, x)
    if (
        sliding.rank == 3
        or set(sliding.dilation) != {1}
        or not (x.dtype.is_floating_point and sliding.has_fixed_kernel)
    ):
        return None
    if counts_padding:
        image, pad_mode = _padded(w, sliding.raised(x), sliding.margins(), 0, x.dtype), _VALID
    elif sliding.is_same:
        image, pad_mode = sliding.raised(x), _SAME
    else:
        return None
    return sliding.lowered(w.op("AvgPool", image, sliding.kernel, sliding.stride, pad_mode, _CHANNELS_FIRST))


def _sum_pool(w: MindIRWriter, operation: Operation, x: Symbol) -> str | None:
    average = _average_pool(w, operation, True)
    return average and w.op("Mul", average, w.literal(math.prod(operation.primitive.window.kernel), x.dtype))


def _batch_norm(
    w: MindIRWriter, operation: Operation, x: Symbol, mean: Symbol, variance: Symbol, *affine: Symbol
) -> str:
    """MindSpore's takes 2 or 4 axes."""
    image = x if x.ndim in (2, 4) else w.reshape(x, (*x.shape[:2], math.prod(x.shape[2:]), 1))  # type: ignore[type-var]
    settings = False, np.float32(operation.primitive.eps), np.float32(0.1), _CHANNELS_FIRST
    y = w.item(w.op("BatchNorm", image, *affine, mean, variance, *settings), 0)
    return y if image is x else w.reshape(y, x.shape)


def _layer_norm(w: MindIRWriter, operation: Operation, *inputs: Symbol) -> str:
    return w.item(w.op("LayerNorm", *inputs, -1, -1, np.float32(operation.primitive.eps)), 0)


def _group_norm(w: MindIRWriter, operation: Operation, x: Symbol, *affine: Symbol) -> str:
    return w.item(w.op("GroupNorm", x, operation.field("groups"), *affine, np.float32(operation.primitive.eps)), 0)


RULES: dict[type, Rule] = {
    E.Convert: writer.convert,
    E.Elementwise: _elementwise,
    shape.Reshape: writer.reshape,
    shape.Concat: writer.concat,
    shape.Transpose: lambda w, op, x: w.op("Transpose", x, op.primitive.axes) if x.ndim else w.name(x),
    shape.Slice: _slice,
    shape.UpdateSlice: _update_slice,
    gather.Take: _take,
    reduce.Reduce: _reduce,
    reduce.ArgReduce: _position,
    reduce.CumSum: lambda w, op, x: w.op("CumSum", x, op.primitive.axis, False, False),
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
