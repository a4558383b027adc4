"""Tracing a network along every path, and joining the traces into one tree of Blocks."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sporo import Type
from sporo._core.extension import (
    SMALL,
    Array,
    Box,
    Cond,
    Condition,
    Convert,
    CustomGradient,
    Facts,
    Flow,
    Graph,
    Identity,
    Node,
    Origin,
    Primitive,
    PythonStep,
    Spec,
    Var,
    as_tensor,
    constant,
    default_stream,
    dtypes,
    in_scope,
    is_open,
    opening,
    operand_of,
    outside_layers,
    packed_form,
    peek,
    polynomials,
    read,
    spec_of,
    tree,
)
from sporo._io.checkpoints.naming import named_tensors
from sporo._io.exchange.paths import Path, Search, Stretch, needed
from sporo._io.exchange.sizes import Dim, written
from sporo._io.exchange.tracing import ExportError, ExportTrace, Lowering
from sporo.common import Tensor
from sporo.nn import Cell


@dataclasses.dataclass(eq=False)
class Symbol:
    """An input, a weight, a constant, a number that follows from open sizes, or the result of an Operation."""

    shape: tuple[Dim, ...]  # of a network's result, a size or the whole is None where it depends on a branch
    dtype: Type
    source: Operation | None = None
    weight: str | None = None
    data: Array | None = None  # of a constant
    expression: Any = None  # of such a number: a Polynomial, a Real or a Condition
    weak: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def spec(self) -> Spec:
        """For the rules of promotion, which look at no shape."""
        return Spec((), self.dtype, weak=self.weak)

    @property
    def number(self) -> Any:
        """What every element is, if that is one fixed number. Otherwise None."""
        if self.data is None:
            filled = self.made_by(Convert)
            return filled.inputs[0].number if filled else None
        return self.data.flat[0].item() if self.data.size and (self.data == self.data.flat[0]).all() else None

    def made_by(self, kind: Primitive | type[Primitive]) -> Operation | None:
        """Its source, if that is this primitive or one of this class."""
        source = self.source
        return source if source and kind in (source.primitive, type(source.primitive)) else None


@dataclasses.dataclass(eq=False)
class Operation:
    primitive: Any  # its fields that may hold a size are read with `field`
    inputs: tuple[Symbol, ...]
    outputs: tuple[Symbol, ...]
    origin: Origin
    facts: Facts
    blocks: tuple[Block, ...] = ()  # for the graphs of a branch or a loop. They read what those share from outside

    @property
    def has_effect(self) -> bool:
        if not self.blocks:
            return bool(self.primitive.has_effect)
        return any(block.checks or any(each.has_effect for each in block.operations) for block in self.blocks)

    @property
    def out(self) -> Symbol:
        return self.outputs[0]

    def field(self, name: str) -> Any:
        return written(getattr(self.primitive, name), self.facts)


@dataclasses.dataclass(eq=False)
class Block:
    """A network, a branch or the body of a loop."""

    checks: list[Condition]
    operations: list[Operation]
    results: list[Symbol]
    writes: dict[Symbol, Symbol] = dataclasses.field(default_factory=dict)
    inputs: list[Symbol] = dataclasses.field(default_factory=list)  # of a loop's body, which differ between turns

    def needs(self, wanted: Iterable[Symbol], keeps_effects: bool) -> set[Symbol]:
        needed = set(wanted)
        for operation in reversed(self.operations):
            if (keeps_effects and operation.has_effect) or not needed.isdisjoint(operation.outputs):
                needed.update(operation.inputs)
                for block in operation.blocks:
                    needed |= block.needs(_among(operation, block.results, needed), keeps_effects)
        return needed

    def prune(self, needed: set[Symbol], keeps_effects: bool) -> None:
        self.operations = [
            each
            for each in self.operations
            if (keeps_effects and each.has_effect) or not needed.isdisjoint(each.outputs)
        ]
        for operation in self.operations:
            for block in operation.blocks:
                block.results = _among(operation, block.results, needed)
                block.prune(needed, keeps_effects)
            operation.outputs = tuple(_among(operation, operation.outputs, needed))


def _among(operation: Operation, symbols: Sequence[Symbol], needed: set[Symbol]) -> list[Symbol]:
    """Those for the outputs that are needed. Only a Cond can leave some out."""
    if type(operation.primitive) is not Cond:
        return list(symbols)
    return [symbol for symbol, output in zip(symbols, operation.outputs, strict=True) if output in needed]


def _either(one: Symbol, other: Symbol) -> Symbol:
    shape: Any = None
    if None not in (one.shape, other.shape) and (one.dtype, one.ndim) == (other.dtype, other.ndim):
        shape = tuple([a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)])
    return Symbol(shape, one.dtype)


_FORK = Cond(*[Graph([], {}, [], [], {})] * 2)  # its branches come from two traces, so they exist only as Blocks


class Explorer:
    """`call` takes the inputs' tensors. `net` is the Cell that it runs, if any, which names the weights."""

    def __init__(self, call: Callable[..., Any], net: Cell | None, lowering: Lowering) -> None:
        self.call, self.net, self.lowering = call, net, lowering
        self.stored = {"random_state": default_stream.state} | (named_tensors(net) if net is not None else {})
        for name, tensor in list(self.stored.items()):
            if form := packed_form(tensor):  # a trace sees only its parts
                self.stored |= {f"{name}.words": form.words, f"{name}.scales": form.scales}
        self.names = {id(tensor): name for name, tensor in self.stored.items()}
        self.layout: Any = None

    def explored(self, inputs: Sequence[Tensor]) -> Block:
        """An axis of size -1 is open."""
        self.examples = inputs
        self.open_axes = [(at, axis) for at, x in enumerate(inputs) for axis, size in enumerate(x.shape) if size < 0]
        count = None
        while count != len(self.stored):  # a plain tensor was taken for a constant until it turned out to be written
            count, self.search = len(self.stored), Search(self._traced, len(self.open_axes))
            root = self.search.stretches()
        self.inputs = [Symbol(written(var.spec.shape, root.facts), var.spec.dtype) for var in root.path.arguments]
        self.weights: dict[str, Symbol] = {}
        return self._block(root, Facts.about(len(self.open_axes)), [], {})

    def _traced(self, sizes: Sequence[int], are_open: bool, decisions: Sequence[bool], most_work: float) -> Path:
        trace = ExportTrace(self.lowering, list(self.names), sizes, decisions, most_work)
        variables = [trace.symbols.number(polynomials.variable(index)) for index in range(len(sizes))]
        given = dict(zip(self.open_axes, variables if are_open else sizes, strict=True))
        try:
            with outside_layers(), _restoring(self.net), trace, in_scope(""), opening(trace.symbols):
                shapes = [
                    [given.get((at, axis), n) for axis, n in enumerate(x.shape)] for at, x in enumerate(self.examples)
                ]
                arguments = [
                    trace.argument(Tensor(shape=s, dtype=x.dtype)) for s, x in zip(shapes, self.examples, strict=True)
                ]
                leaves, structure = tree.flatten(self.call(*arguments))
                for leaf in leaves:
                    if not isinstance(leaf, Box | int | float | np.ndarray | None):
                        raise ExportError(
                            f"the network returns a {type(leaf).__name__}, but a file can give only tensors."
                        )
                results = [trace.var_of(read(as_tensor(leaf))) for leaf in leaves if leaf is not None]
        except ExportError:
            raise
        except Exception as error:
            return Path(trace, error)
        trace.check_unpinned()
        captured = [slot for slot in trace.slots.values() if slot.stand_in is None]
        for slot in captured:
            if id(slot.tensor) not in self.names and (slot.is_written or slot.tensor._is_parameter):
                name = getattr(slot.tensor, "name", "state")
                name = name if name not in self.stored else f"{name}_{len(self.stored)}"
                self.stored[name], self.names[id(slot.tensor)] = slot.tensor, name  # type: ignore[assignment]
        writes = {slot.var: trace.var_of(slot.value) for slot in captured if slot.is_written}
        layout = structure, [leaf is None for leaf in leaves]
        return Path(trace, None, trace.inputs[: len(arguments)], results, layout, writes)

    def _block(self, stretch: Stretch, known: Facts, made: list[tuple[Symbol, ...]], seen: dict[Any, Any]) -> Block:
        """`made` has the results of the nodes before the stretch, and `seen` what may be shared with them."""
        path, fork, builder = stretch.path, stretch.fork, _Builder(self, stretch, list(made), dict(seen))
        for node in path.trace.nodes[len(made) : fork.position if fork else None]:
            builder.add(node)
        block = Block(needed(stretch.checks, known), builder.operations, [])
        if fork:
            if isinstance(guard := fork.condition, Condition):
                condition = Symbol((), dtypes.bool_, expression=guard)
                sides = [fork.facts.given(guard), fork.facts.given(guard.negated())]
            else:
                condition, sides = builder.symbol(guard), [fork.facts] * 2
            pairs = zip(stretch.branches, sides, strict=True)
            one, other = (self._block(each, facts, builder.made, builder.seen) for each, facts in pairs)
            count, targets = len(one.results), list(one.writes | other.writes)
            for each in (one, other):
                each.results, each.writes = each.results + [each.writes.get(target, target) for target in targets], {}
            outputs = tuple(map(_either, one.results, other.results))
            block.operations.append(Operation(_FORK, (condition,), outputs, Origin(fork.line), known, (one, other)))
            block.results, block.writes = list(outputs[:count]), dict(zip(targets, outputs[count:], strict=True))
            return block
        if self.layout not in (None, path.layout):
            raise ExportError(
                "the branches of an `if` on a tensor or on an open size must return the same number and nesting of "
                "tensors.",
                Origin(path.trace.forks[-1].line),
            )
        self.layout = path.layout
        block.results = list(map(builder.symbol, path.results))
        block.writes = {builder.symbol(target): builder.symbol(value) for target, value in path.writes.items()}
        return block


@contextlib.contextmanager
def _restoring(net: Cell | None) -> Iterator[None]:
    """A cell that keeps what it computes would otherwise be left with a tensor that has no data."""
    saved = [(vars(cell), dict(vars(cell))) for _, cell in net.cells_and_names()] if net is not None else []
    try:
        yield
    finally:
        for attributes, before in saved:
            attributes.update(before)
            for name in attributes.keys() - before.keys():
                del attributes[name]


class _Builder:
    """Turns the nodes of a Stretch into Operations. It also folds and shares."""

    def __init__(
        self, explorer: Explorer, stretch: Stretch, made: list[tuple[Symbol, ...]], seen: dict[Any, Any]
    ) -> None:
        self.trace, self.facts, self.made, self.seen = stretch.path.trace, stretch.facts, made, seen
        self.operations: list[Operation] = []
        self.symbols = dict(zip(stretch.path.arguments, explorer.inputs, strict=True))
        for node, symbols in zip(self.trace.nodes, made, strict=False):
            self.symbols.update(zip(node.outputs, symbols, strict=True))
        for slot in self.trace.slots.values():
            if slot.stand_in is None and (name := explorer.names.get(id(slot.tensor))):
                weight = Symbol(slot.var.spec.shape, slot.var.spec.dtype, weight=name)
                self.symbols[slot.var] = explorer.weights.setdefault(name, weight)

    def symbol(self, var: Var, origin: Origin | None = None) -> Symbol:
        if var in self.symbols:
            return self.symbols[var]
        if var in self.trace.expressions:
            expression = written(self.trace.expressions[var], self.facts)
            if isinstance(expression, int):
                return self._constant(np.array(expression), var.spec)
            return self.seen.setdefault(expression, Symbol((), var.spec.dtype, expression=expression, weak=True))
        if var not in self.trace.constants:
            raise ExportError("the network uses a tensor that an earlier call stored outside its Cells.", origin)
        with outside_layers():
            return self._constant(_array(operand_of(self.trace.constants[var])), var.spec)

    def _constant(self, array: Array, spec: Spec) -> Symbol:
        symbol = Symbol(array.shape, spec.dtype, data=array, weak=spec.weak)
        return self.seen.setdefault((array.shape, array.tobytes(), symbol.spec), symbol)

    def add(self, node: Node) -> None:
        self.made.append(self._results(node, tuple([self.symbol(var, node.origin) for var in node.inputs])))
        self.symbols.update(zip(node.outputs, self.made[-1], strict=True))

    def _results(self, node: Node, inputs: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
        primitive, specs = node.primitive, [var.spec for var in node.outputs]
        if isinstance(primitive, Identity | CustomGradient):
            return inputs[: len(specs)]
        if isinstance(primitive, PythonStep) and not specs:
            message = f"export: {primitive.name} runs Python, so the file leaves it out."
            warnings.warn_explicit(message, UserWarning, *node.origin.line)
            return ()
        if isinstance(primitive, Flow):
            return self._flow(node, inputs)
        if not primitive.has_effect and _is_small_and_fixed(node, inputs):
            with outside_layers():
                out = primitive(*[each.data.item() if each.weak else constant(each.data) for each in inputs])  # type: ignore[union-attr]
                return tuple([self._constant(_array(each), spec_of(each)) for each in tree.leaves(out)])
        if primitive.has_effect or (primitive, inputs) not in self.seen:
            operation = Operation(primitive, inputs, (), node.origin, self.facts)
            operation.outputs = self.seen[primitive, inputs] = tuple(
                [Symbol(written(spec.shape, self.facts), spec.dtype, operation) for spec in specs]
            )
            self.operations.append(operation)
        return self.seen[primitive, inputs]

    def _flow(self, node: Node, inputs: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
        primitive: Any = node.primitive
        is_loop = type(primitive) is not Cond
        count = getattr(primitive, "carried", 0) + getattr(primitive, "scanned", 0) if is_loop else 1
        blocks = []
        for graph in self.trace.bodies[primitive]:
            own = [Symbol(written(x.spec.shape, self.facts), x.spec.dtype, weak=x.spec.weak) for x in graph.inputs]
            own, inner = own[: count * is_loop], copy.copy(self)
            inner.operations, inner.made, inner.seen = [], [], dict(self.seen)
            inner.symbols = self.symbols | dict(zip(graph.inputs, (*own, *inputs[count:]), strict=True))
            for each in graph.nodes:
                inner.add(each)
            blocks.append(Block([], inner.operations, list(map(inner.symbol, graph.outputs)), {}, own))
        outputs = tuple([Symbol(written(var.spec.shape, self.facts), var.spec.dtype) for var in node.outputs])
        self.operations.append(Operation(primitive, inputs[:count], outputs, node.origin, self.facts, tuple(blocks)))
        return outputs


def _is_small_and_fixed(node: Node, inputs: tuple[Symbol, ...]) -> bool:
    fields = [getattr(node.primitive, field.name) for field in dataclasses.fields(node.primitive)]
    if any(each.data is None for each in inputs) or is_open([*fields, *[var.spec.shape for var in node.outputs]]):
        return False
    limit = max(SMALL, sum(spec.size for spec in node.specs))
    return all(var.spec.size <= limit for var in node.outputs)


def _array(operand: Any) -> Array:
    return np.array(peek(operand), order="C") if isinstance(operand, Box) else np.array(operand)
