"""The Writer for MindIR. A rule gives MindSpore's operators, or None, and then the primitive is stored as it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from sporo import Type
from sporo._core.extension import (
    Cond,
    For,
    Primitive,
    Spec,
    While,
    WhileGradient,
    dtypes,
    gather,
    normalize,
    reduce,
    scans,
    shape,
)
from sporo._core.extension import elementwise as E
from sporo._io.exchange import writer
from sporo._io.exchange.exploring import Block, Operation, Symbol
from sporo._io.exchange.lowering import FORMULAS, decomposed, in_weights_dtype, promoted, with_statistics
from sporo._io.exchange.model import Body, Port
from sporo._io.exchange.sizes import Dim, Inexpressible, Polynomial, is_static
from sporo._io.exchange.windows import pooled_for_average
from sporo._io.exchange.writer import Operand, Rule, Writer, bounds, cut_axes, padding_of, summed_for_mean
from sporo._io.mindir import network_rules, stored
from sporo._io.mindir.network_rules import item
from sporo._io.mindir.schema import TYPE_IDS
from sporo._io.mindir.writing import CALL, PARTIAL

_CAPITALIZED = """
    add sub mul div pow atan2 maximum minimum neg abs sign floor ceil trunc sqrt exp expm1 log log1p sin cos tan asin
    atan sinh cosh tanh asinh acosh atanh sigmoid erf erfc real imag
"""
_OF_BOOLS = {"bit_and": "LogicalAnd", "bit_or": "LogicalOr", "bit_xor": "LogicalXor"}
_OF_SIZES = {"add": "Add", "sub": "Sub", "mul": "Mul", "floor_divide": "FloorDiv", "remainder": "Mod", "maximum": "Max"}


def lowering(primitive: Primitive, specs: tuple[Spec, ...]) -> Callable[..., Any] | None:
    match primitive:
        case For():  # MindSpore has no loop that gathers its results
            return primitive.in_steps
        case E.Elementwise() if primitive.operation in FORMULAS and primitive.operation != "flush":
            return promoted(primitive, specs, FORMULAS[primitive.operation])
        case normalize.LayerNorm() | normalize.GroupNorm():
            return with_statistics(primitive)
        case normalize.FixedBatchNorm():
            return in_weights_dtype(primitive)
    return None if primitive.stored_as else decomposed(primitive, specs)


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
        return rule if operation.blocks else lambda *arguments: rule(*arguments) or _stored(*arguments)

    def value(self, value: Any) -> str:
        if isinstance(value, Polynomial):
            return self.size(value)
        if is_static(value):
            return self.constant(value)
        return self.once(value, lambda: self.op("MakeTuple", *map(self.value, value)))

    def axis_size(self, symbol: Symbol, axis: int) -> str:
        return item(self, self.once(("shape", symbol), lambda: self.op("Shape", symbol)), axis)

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

    def as_shape(self, vector: str) -> str:
        return self.op("TensorToTuple", vector)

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

    def after(self, check: str, result: str) -> str:
        return self.op("Depend", result, check)

    def packed(self, operands: Sequence[Operand]) -> list[Port]:
        """A function's one output."""
        name = self.op("MakeTuple", *operands) if len(operands) > 1 else self.name(next(iter(operands), None))
        return [Port(name, None, None)]

    def called(self, operation: Operation, function: str) -> list[str]:
        step, count = self.step(CALL, [function], {}), len(operation.outputs)
        step.has_effect = operation.has_effect
        return step.outputs if count == 1 else [item(self, step.outputs[0], position) for position in range(count)]

    def closure(self, body: Body) -> str:
        """A function that takes no arguments. Those that it has are what it reads from around it."""
        names = body.free_names()
        body.inputs = [self.port(name, self.symbols[name]) for name in names]
        return self.op(PARTIAL, *names, function=body)

    def branch(self, operation: Operation, truth: str, if_true: Block, if_false: Block) -> list[str]:
        bodies = [self.inner_body(each, lambda block: self.packed(block.results)) for each in (if_true, if_false)]
        return self.called(operation, self.op("Switch", truth, *map(self.closure, bodies)))


def _while(w: MindIRWriter, operation: Operation, *starts: Symbol) -> list[str]:
    """As MindSpore writes it: a function that chooses between giving its arguments and a turn, which calls it again."""
    (block,), head = operation.blocks, Body([], [], [])
    names = [w.unique("carried") for _ in starts]
    turn = w.inner_body(block, lambda _: [Port(w.name(each), None, None) for each in block.results], lambda: names)
    outer = [name for name in turn.free_names() if name not in names]
    turn.inputs = head.inputs = [w.port(name, w.symbols[name]) for name in names + outer]
    first = w.step(PARTIAL, [*starts, *outer], {"function": head})
    with w.inside(turn.steps):
        again = w.op(PARTIAL, *[port.name for port in turn.outputs], *outer, function=first.name)
        turn.outputs = [Port(w.op(CALL, again), None, None)]
    with w.inside([]):
        end = Body([], w.scope.steps, w.packed(names))
    with w.inside(head.steps):
        choice = w.op("Switch", names[0], w.op(PARTIAL, *names, *outer, function=turn), w.closure(end))
        head.outputs = [Port(w.op(CALL, choice), None, None)]
    return w.called(operation, first.outputs[0])


def _stored(w: MindIRWriter, operation: Operation, *inputs: Symbol) -> str | list[str]:
    primitive = operation.primitive
    if isinstance(primitive, E.Elementwise):
        return w.op(stored.PREFIX + primitive.operation, (), *w.operands(operation)[0])
    if not primitive.stored_as:
        raise Inexpressible("it runs code from outside the network, or needs other processes")
    name, *fields = primitive.stored_as
    step = w.step(stored.PREFIX + name, [tuple(map(operation.field, fields)), *inputs], {})
    step.has_effect = primitive.has_effect
    count = len(operation.outputs)
    return step.outputs if count == 1 else [item(w, step.outputs[0], position) for position in range(count)]


def _elementwise(w: MindIRWriter, operation: Operation, *inputs: Symbol) -> str | None:
    name = operation.primitive.operation
    if name == "div" and (total := summed_for_mean(operation)):
        return w.op("ReduceMean", total.inputs[0], total.primitive.axes, total.primitive.keep_dims)
    if (
        name == "div"
        and (pooled := pooled_for_average(operation))
        and (average := network_rules.average_pool(w, *pooled))
    ):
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
    starts, stops = zip(
        *[bounds(operation, spans[n], x.shape[n]) if n in spans else (0, None) for n in axes], strict=True
    )
    steps, open_ends = (
        tuple([spans[n].step if n in spans else 1 for n in axes]),
        sum(1 << n for n in axes if stops[n] is None),
    )
    return w.op("StridedSlice", x, starts, tuple([stop or 0 for stop in stops]), steps, 0, open_ends, 0, 0, 0)


def _update_slice(w: MindIRWriter, operation: Operation, x: Symbol, update: Symbol) -> str | None:
    padding = padding_of(operation)
    return network_rules.padded(w, update, padding[1], padding[0], x.dtype) if padding else None


def _gathered(w: MindIRWriter, x: Operand, axis: int, size: Dim, index: Symbol) -> str:
    """MindSpore refuses every negative index, and sporo only those that CheckLabels sees."""
    checked = index.made_by(gather.CheckLabels)
    if checked and checked.field("size") == size:
        return w.op("Gather", x, checked.inputs[0], axis, 0, sporo_non_negative=True)
    if index.data is not None and (index.data >= 0).all():
        return w.op("Gather", x, index, axis, 0)
    wrapped = w.select(w.op("Less", index, w.scalar(0)), w.op("Add", index, w.scalar(size)), index)
    return w.op("Gather", x, wrapped, axis, 0, sporo_non_negative=True)


def _checked_index(w: MindIRWriter, operation: Operation, index: Symbol) -> str:
    """Looking an index up among all that are allowed also checks it."""
    size = operation.field("size")
    return _gathered(w, w.arange(size), 0, size, operation.out if operation.out.made_by(gather.CheckLabels) else index)


def _reduce(w: MindIRWriter, operation: Operation, x: Symbol) -> str:
    kind, axes = operation.primitive.operation, operation.primitive.axes
    name = kind.capitalize() if x.dtype is not dtypes.bool_ else "Any" if kind in ("max", "sum") else "All"
    return (
        w.op(f"Reduce{name}", x, axes, operation.primitive.keep_dims, *[False] * (name == "Sum")) if axes else w.name(x)
    )


def _position(w: MindIRWriter, operation: Operation, x: Symbol) -> str:
    axis = operation.primitive.axis
    positions = w.op(f"Arg{operation.primitive.operation}", x, axis, TYPE_IDS[dtypes.int64])
    return w.op("ExpandDims", positions, axis) if operation.primitive.keep_dims else positions


RULES: dict[type, Rule] = {
    Cond: writer.cond,
    While: _while,
    WhileGradient: writer.while_gradient,
    E.Convert: writer.convert,
    E.Elementwise: _elementwise,
    shape.Reshape: writer.reshape,
    shape.Concat: writer.concat,
    shape.Transpose: lambda w, op, x: w.op("Transpose", x, op.primitive.axes) if x.ndim else w.name(x),
    shape.Slice: _slice,
    shape.UpdateSlice: _update_slice,
    gather.Take: lambda w, op, x, index: _gathered(w, x, op.primitive.axis, x.shape[op.primitive.axis], index),
    gather.Arange: writer.arange,
    gather.WrapIndex: _checked_index,
    gather.CheckLabels: _checked_index,
    reduce.Reduce: _reduce,
    reduce.ArgReduce: _position,
    scans.CumSum: lambda w, op, x: w.op("CumSum", x, op.primitive.axis, False, False),
    **network_rules.RULES,
}
