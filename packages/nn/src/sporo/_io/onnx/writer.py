"""The Writer for ONNX, and its rules for element-wise primitives and those that move data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from sporo import Type
from sporo._core.extension import (
    Cond,
    For,
    While,
    WhileGradient,
    dtypes,
    gather,
    ordering,
    random,
    reduce,
    scans,
    shape,
)
from sporo._core.extension import elementwise as E
from sporo._io.exchange import writer
from sporo._io.exchange.exploring import Block, Operation, Symbol
from sporo._io.exchange.model import CONSTANT, Port
from sporo._io.exchange.sizes import Dim, Inexpressible, is_static
from sporo._io.exchange.writer import Operand, Rule, Writer, bounds, cut_axes, padding_of, summed_for_mean
from sporo._io.onnx import network_rules
from sporo._io.onnx.types import CODES

_END = 2**63 - 1
_SAME_NAME = """
    add sub mul div pow neg abs sign floor ceil round relu sqrt exp log sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh sigmoid erf where
"""


class OnnxWriter(Writer):
    format = "ONNX"
    keeps_effects = False  # ONNX has no operator that raises an error
    operators: ClassVar[dict[str, str]] = {name: name.capitalize() for name in _SAME_NAME.split()} | {
        "maximum": "Max", "minimum": "Min", "eq": "Equal", "lt": "Less", "le": "LessOrEqual", "hardswish": "HardSwish",
        "bit_and": "BitwiseAnd", "bit_or": "BitwiseOr", "bit_xor": "BitwiseXor", "remainder": "Mod",
        "floor_divide": "Div",  # of sizes, where that rounds down
    }  # fmt: skip

    def rule_for(self, operation: Operation) -> Rule:
        if any(symbol.dtype.is_complex for symbol in (*operation.inputs, *operation.outputs)):
            raise Inexpressible("its operators take no complex numbers")
        if type(operation.primitive) not in RULES:
            raise Inexpressible("it has no such operator")
        return RULES[type(operation.primitive)]

    def value(self, value: Any) -> str:
        if value is None:
            return ""
        if not isinstance(value, tuple):
            return self.scalar(value)
        if is_static(value):
            return self.literal(value, dtypes.int64)
        return self.once(value, lambda: self.concat(list(map(self.size, value)), 0))

    def size(self, size: Any) -> str:
        """A vector of one element, ready to be joined into a shape."""
        return self.value((size,)) if isinstance(size, int) else super().size(size)

    def axis_size(self, symbol: Symbol, axis: int) -> str:
        return self.op("Shape", symbol, start=axis, end=axis + 1)

    def size_op(self, operation: str, left: str, right: str) -> str:
        return self.binary(operation, left, right)

    def scalar(self, size: Dim) -> str:
        if isinstance(size, int):
            return self.literal(size, dtypes.int64)
        return self.once(("scalar", size), lambda: self.op("Squeeze", self.size(size)))

    def arange(self, count: Dim) -> str:
        return self.once(("arange", count), lambda: self.op("Range", 0, count, 1))

    def converted(self, name: str, dtype: Type) -> str:
        return self.op("Cast", name, to=CODES[dtype])

    def reshaped(self, x: Operand, shape: tuple[Dim, ...]) -> str:
        return self.op("Reshape", x, shape, **({"allowzero": 1} if 0 in shape or not is_static(shape) else {}))

    def broadcast(self, x: Operand, shape: tuple[Dim, ...]) -> str:
        return self.op("Expand", x, shape)

    def concat(self, parts: Sequence[Operand], axis: int) -> str:
        return self.name(parts[0]) if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def as_shape(self, vector: str) -> str:
        return vector

    def finish(self, block: Block) -> list[Port]:
        if block.writes:
            names = ", ".join(str(target.weight) for target in block.writes)
            raise Inexpressible(f"a call changes {names}, and an ONNX model has no state. MindIR can hold that")
        if not block.results:
            raise Inexpressible("it returns no tensor")
        return self.outputs(block)

    def outputs(self, block: Block) -> list[Port]:
        ports: list[Port] = []
        for symbol in block.results:
            name = self.name(symbol)
            computed = {each for step in self.scope.steps if step.operator != CONSTANT for each in step.outputs}
            is_own = name in computed and name not in [port.name for port in ports]
            ports.append(self.port(name if is_own else self.op("Identity", name), symbol))
        return ports

    def after(self, check: str, result: str) -> str:
        return self.op("Reshape", result, self.op("Mul", self.op("Shape", result), check), allowzero=1)

    def branch(self, operation: Operation, truth: str, if_true: Block, if_false: Block) -> list[str]:
        bodies = self.inner_body(if_true, self.outputs), self.inner_body(if_false, self.outputs)
        for one, other in zip(bodies[0].outputs, bodies[1].outputs, strict=True):
            assert one.shape is not None and other.shape is not None
            if (one.dtype, len(one.shape)) != (other.dtype, len(other.shape)):
                kinds = f"{one.dtype} of shape {one.shape} and {other.dtype} of shape {other.shape}"
                raise Inexpressible(f"the branches of an `if` return {kinds}, but need one dtype and number of axes")
        attributes = {"then_branch": bodies[0], "else_branch": bodies[1]}
        return self.step("If", [truth], attributes, len(operation.outputs)).outputs


def _loop(w: OnnxWriter, operation: Operation, *operands: Symbol) -> list[str]:
    loop, (block,) = operation.primitive, operation.blocks
    carried, is_counted = loop.carried, type(loop) is For
    count = operation.field("count") if is_counted else None
    turn, goes_on = Port(w.unique("turn"), dtypes.int64, ()), Port(w.unique("goes_on"), dtypes.bool_, ())
    ports = [w.port(w.unique("carried"), symbol) for symbol in block.inputs[:carried]]
    stacks = list(map(w.name, operands[carried:]))

    def start() -> list[str]:
        row = w.op("Sub", count - 1, turn.name) if is_counted and loop.is_reversed else turn.name  # type: ignore[operator]
        return [port.name for port in ports] + [w.op("Gather", stack, row, axis=0) for stack in stacks]

    def finish(block: Block) -> list[Port]:
        flag = w.op("Identity", goes_on.name if is_counted else block.results[0])
        return [goes_on._replace(name=flag), *w.outputs(block)]

    body = w.inner_body(block, finish, start)
    body.inputs = [turn, goes_on, *ports]
    inputs = [count, None if is_counted else operands[0], *operands[:carried]]
    names = w.step("Loop", inputs, {"body": body}, len(operation.outputs)).outputs
    if is_counted and loop.is_reversed:
        names = names[:carried] + [w.op("Slice", name, (-1,), (-_END,), (0,), (-1,)) for name in names[carried:]]
    return names


# Activations that ops composes and ONNX has. In a pattern a string binds an operand, and a number must equal one.
_POSITIVE = (E.lt, 0, "x")
_PATTERNS: dict[str, tuple[Any, ...]] = {
    "HardSigmoid": (E.div, (E.relu6, (E.add, "x", 3)), 6),
    "Elu": (E.where, _POSITIVE, "x", (E.mul, "alpha", (E.expm1, (E.where, _POSITIVE, 0, "x")))),
    "Softplus": (E.add, (E.where, _POSITIVE, "x", 0), (E.log1p, (E.exp, (E.where, _POSITIVE, (E.neg, "x"), "x")))),
    "IsNaN": (E.ne, "x", "x"),
}


def _matches(symbol: Symbol, pattern: Any, bound: dict[str, Symbol]) -> bool:
    if isinstance(pattern, str):
        return bound.setdefault(pattern, symbol) is symbol
    if not isinstance(pattern, tuple):
        return symbol.weak and bool(symbol.number == pattern)
    source = symbol.made_by(pattern[0])
    return bool(source and all(_matches(x, part, bound) for x, part in zip(source.inputs, pattern[1:], strict=True)))


def _activation(w: Writer, out: Symbol) -> str | None:
    for operator, pattern in _PATTERNS.items():
        bound: dict[str, Symbol] = {}
        if _matches(out, pattern, bound) and (x := bound.pop("x")).dtype is dtypes.float32:
            settings: Any = {name: each.number if each.weak else None for name, each in bound.items()}
            if None not in settings.values():
                settings = {"alpha": 1 / 6, "beta": 0.5} if operator == "HardSigmoid" else settings
                return w.op(operator, x, **{name: float(value) for name, value in settings.items()})
    return None


def _log1p(w: Writer, dtype: Type, x: str) -> str:
    """Near zero, it takes off what rounding has added to 1 + x."""
    one = w.literal(1, dtype)
    total = w.op("Add", x, one)
    excess, log = w.op("Div", w.op("Sub", w.op("Sub", total, one), x), total), w.op("Log", total)
    return w.select(w.op("Less", w.op("Abs", x), w.literal(0.5, dtype)), w.op("Sub", log, excess), log)


def _expm1(w: Writer, dtype: Type, x: str) -> str:
    half = w.op("Tanh", w.op("Mul", x, w.literal(0.5, dtype)))
    return w.op("Mul", half, w.op("Add", w.op("Exp", x), w.literal(1, dtype)))


def _floor_divide(w: Writer, dtype: Type, x: str, y: str) -> str:
    """Div rounds integers to zero. That is one too high where what it leaves is not what Mod does."""
    quotient = w.op("Div", x, y)
    is_floor = w.op("Equal", w.op("Sub", x, w.op("Mul", quotient, y)), w.op("Mod", x, y))
    return w.op("Sub", quotient, w.converted(w.op("Not", is_floor), dtype))


_SEVERAL_STEPS: dict[str, Callable[..., str]] = {  # (writer, dtype, *operands)
    "expm1": _expm1,
    "floor_divide": _floor_divide,
    "fmod": lambda w, dtype, x, y: w.op("Mod", x, y, fmod=1),
    "gelu": lambda w, dtype, x: w.op("Gelu", x),
    "gelu_tanh": lambda w, dtype, x: w.op("Gelu", x, approximate="tanh"),
    "leak": lambda w, dtype, x, y, slope: w.select(w.op("Less", w.literal(0, dtype), y), x, w.op("Mul", x, slope)),
    "log1p": _log1p,
    "ne": lambda w, dtype, x, y: w.op("Not", w.op("Equal", x, y)),
    "shift_left": lambda w, dtype, x, places: w.op("BitShift", x, places, direction="LEFT"),
    "shift_right": lambda w, dtype, x, places: w.op("BitShift", x, places, direction="RIGHT"),
    "relu6": lambda w, dtype, x: w.op("Clip", x, w.literal(0, dtype), w.literal(6, dtype)),
}


def _elementwise(w: Writer, operation: Operation, *inputs: Symbol) -> str:
    name, out = operation.primitive.operation, operation.out
    if activation := _activation(w, out):
        return activation
    if name == "div" and (total := summed_for_mean(operation)):
        return _reduction(w, "ReduceMean", total)
    if name == "div" and (average := network_rules.average_pool(w, operation)):
        return average
    operands, dtype = w.operands(operation)
    if name == "leak" and inputs[0] is inputs[1] and inputs[0].shape == out.shape:
        if inputs[2].number is not None:
            return w.op("LeakyRelu", operands[0], alpha=float(inputs[2].number))
        return w.op("PRelu", operands[0], operands[2])
    if dtype is dtypes.bool_ and name.startswith("bit_"):
        return w.op(name.removeprefix("bit_").capitalize(), *operands)
    if dtype is dtypes.bool_ and name == "eq" and inputs[1].weak and inputs[1].number is False:
        return w.op("Not", operands[0])
    if name in _SEVERAL_STEPS:
        return _SEVERAL_STEPS[name](w, dtype, *operands)
    if name not in w.operators:
        raise Inexpressible("it has no such operator")
    return w.op(w.operators[name], *operands)


def _sliced(w: Writer, operation: Operation, x: Operand, sizes: tuple[Dim, ...]) -> str:
    spans = cut_axes(operation, sizes)
    if not spans:
        return w.name(x)
    starts, stops = zip(*[bounds(operation, span, sizes[axis]) for axis, span in spans.items()], strict=True)
    steps = [span.step for span in spans.values()]
    stops = tuple(
        [
            (-_END if isinstance(step, int) and step < 0 else _END) if stop is None else stop
            for stop, step in zip(stops, steps, strict=True)
        ]
    )
    return w.op("Slice", x, starts, stops, tuple(spans), tuple(steps))


def _update_slice(w: Writer, operation: Operation, x: Symbol, update: Symbol) -> str:
    if padding := padding_of(operation):
        number, margins = padding
        amounts = tuple([each[end] for end in (0, 1) for each in margins])
        carrier = dtypes.uint8 if x.dtype is dtypes.bool_ else x.dtype  # onnxruntime pads no bools
        return w.cast(w.op("Pad", w.typed(update, carrier), amounts, w.literal(number, carrier)), carrier, x.dtype)
    places = _sliced(w, operation, w.reshape(w.arange(math.prod(x.shape)), x.shape), x.shape)
    values = w.op("Expand", update, w.op("Shape", places))
    return w.reshape(w.op("ScatterElements", *[w.reshape(each, (-1,)) for each in (x, places, values)]), x.shape)


def _put(w: Writer, operation: Operation, x: Symbol, index: Symbol, updates: Symbol) -> str:
    axis, places = operation.primitive.axis, w.name(index)
    if x.ndim > 1:
        places = w.broadcast(w.reshape(index, (*index.shape, *[1] * (x.ndim - axis - 1))), updates.shape)
    return w.op(
        "ScatterElements", x, places, updates, axis=axis, reduction="add" if operation.primitive.add else "none"
    )


def _reduction(w: Writer, operator: str, operation: Operation) -> str:
    (x,), axes, keeps = operation.inputs, operation.primitive.axes, int(operation.primitive.keep_dims)
    if operator == "ReduceMean" and keeps and axes == tuple(range(2, x.ndim)) and x.dtype is dtypes.float32:
        return w.op("GlobalAveragePool", x)
    return w.op(operator, x, axes, keepdims=keeps) if axes else w.name(x)


def _position(w: Writer, operation: Operation, x: Symbol) -> str:
    search = operation.primitive
    return w.op(f"Arg{search.operation.capitalize()}", x, axis=search.axis, keepdims=int(search.keep_dims))


def _sort(w: Writer, operation: Operation, x: Symbol) -> str:
    settings = {"axis": operation.primitive.axis, "largest": int(operation.primitive.descending)}
    return w.step("TopK", [x, (x.shape[settings["axis"]],)], settings, 2).outputs[1]


def _uniform(w: Writer, operation: Operation, state: Symbol) -> str:
    return w.op("RandomUniformLike", w.broadcast(w.literal(0, dtypes.float32), operation.out.shape))


RULES: dict[type, Rule] = {
    Cond: writer.cond,
    While: _loop,
    For: _loop,
    WhileGradient: writer.while_gradient,
    E.Convert: writer.convert,
    E.Elementwise: _elementwise,
    shape.Reshape: writer.reshape,
    shape.Concat: writer.concat,
    shape.Transpose: lambda w, op, x: w.op("Transpose", x, perm=list(op.primitive.axes)) if x.ndim else w.name(x),
    shape.Slice: lambda w, op, x: _sliced(w, op, x, x.shape),
    shape.UpdateSlice: _update_slice,
    gather.Take: lambda w, op, x, index: w.op("Gather", x, index, axis=op.primitive.axis),
    gather.Put: _put,
    gather.Arange: writer.arange,
    reduce.Reduce: lambda w, op, x: _reduction(w, f"Reduce{op.primitive.operation.capitalize()}", op),
    reduce.ArgReduce: _position,
    scans.CumSum: lambda w, op, x: w.op("CumSum", x, op.primitive.axis),
    ordering.ArgSort: _sort,
    random.RandomUniform: _uniform,
    **network_rules.RULES,
}
