"""Tracing a network along every branch and at every sampled size, and merging the traces into one tree."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sporo import Type
from sporo._core.extension import (
    SMALL,
    Array,
    Box,
    Convert,
    CustomGradient,
    Identity,
    Node,
    Origin,
    Primitive,
    PythonStep,
    Reshape,
    Shape,
    Slice,
    Spec,
    Var,
    as_tensor,
    constant,
    default_stream,
    in_scope,
    operand_of,
    outside_layers,
    peek,
    read,
    spec_of,
    tree,
    user_line,
    whole_ranges,
)
from sporo._io.checkpoints.naming import named_tensors
from sporo._io.exchange.dynamic import FAR, far_shapes, sampled_shapes
from sporo._io.exchange.sizes import Dim, Inexpressible, merged
from sporo._io.exchange.tracing import ExportError, ExportTrace, Lowering
from sporo.common import Tensor
from sporo.nn import Cell

MAX_PATHS = 64


@dataclasses.dataclass(eq=False)
class Symbol:
    """A value in all traces at once. It is an input, a weight, a constant or the result of an Operation."""

    shape: tuple[Dim, ...]
    dtype: Type
    source: Operation | None = None
    weight: str | None = None
    data: list[Array] | None = None  # of a constant: one array, or one for each trace if they differ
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
        """What every element is, if that is known and the same in all traces. Otherwise None."""
        if self.data is None:
            filled = self.made_by(Convert)
            return filled.inputs[0].number if filled else None
        first = self.data[0].flat[0] if self.data[0].size else None
        return first.item() if first is not None and all((each == first).all() for each in self.data) else None

    def made_by(self, kind: Primitive | type[Primitive]) -> Operation | None:
        """Its source, if that is this primitive or one of this class."""
        source = self.source
        return source if source and kind in (source.primitive, type(source.primitive)) else None


@dataclasses.dataclass(eq=False)
class Operation:
    primitives: tuple[Primitive, ...]  # as each trace had it
    inputs: tuple[Symbol, ...]
    outputs: tuple[Symbol, ...]
    origin: Origin

    @property
    def primitive(self) -> Any:
        """For attributes that cannot vary."""
        return self.primitives[0]

    @property
    def out(self) -> Symbol:
        return self.outputs[0]

    def field(self, name: str) -> Any:
        return merged([getattr(primitive, name) for primitive in self.primitives])


@dataclasses.dataclass(eq=False)
class Block:
    """Operations, and then either results or a condition with the Blocks for true and false."""

    operations: list[Operation]
    results: list[Symbol] = dataclasses.field(default_factory=list)
    writes: dict[Symbol, Symbol] = dataclasses.field(default_factory=dict)
    condition: Symbol | None = None
    branches: tuple[Block, ...] = ()

    def pruned(self, keeps_effects: bool) -> set[Symbol]:
        """Drop what nothing needs, and return all that is needed."""
        needed = {*self.results, *self.writes.values(), *filter(None, [self.condition])}
        needed.update(*[branch.pruned(keeps_effects) for branch in self.branches])
        kept = []
        for operation in reversed(self.operations):
            if (keeps_effects and operation.primitive.has_effect) or not needed.isdisjoint(operation.outputs):
                needed.update(operation.inputs)
                kept.append(operation)
        self.operations = kept[::-1]
        return needed


class Path(NamedTuple):
    """One trace."""

    trace: ExportTrace
    arguments: list[Var]
    results: list[Var]
    layout: Any  # the structure of the result, and which of its leaves are None
    writes: dict[Var, Var]


class Explorer:
    """`call` takes the inputs' tensors. `net` is the Cell that it runs, if any, which names the weights."""

    def __init__(self, call: Callable[..., Any], net: Cell | None, lowering: Lowering) -> None:
        self.call, self.net, self.lowering = call, net, lowering
        self.stored = {"random_state": default_stream.state} | (named_tensors(net) if net is not None else {})
        self.names = {id(tensor): name for name, tensor in self.stored.items()}
        self.layout: Any = None

    def explored(self, inputs: Sequence[Tensor]) -> Block:
        self.dtypes = [each.dtype for each in inputs]
        self.shapes = sampled_shapes([each.shape for each in inputs], lambda shapes: self._traced(shapes, ()))
        block = self._merged()
        if cut := self._shapes_that_are_cut():
            self.shapes += cut
            block = self._merged()
        return block

    def _shapes_that_are_cut(self) -> list[list[Shape]]:
        """Long inputs, of which an index such as `x[:, -512:]` takes less than all, as it does of no other sample."""
        found = []
        for shapes in far_shapes(self.shapes):
            try:
                path = self._traced(shapes, ())
            except Exception:  # the network takes no such size
                continue
            try:
                _check_alike([self.usual[0], path])
            except ExportError:
                message = f"export: Python takes other steps for a size of {FAR}. The file has those for small sizes."
                warnings.warn_explicit(message, UserWarning, *user_line())
                continue
            if _cut_axes(path).difference(*map(_cut_axes, self.usual)):
                found.append(shapes)
        return found

    def _merged(self) -> Block:
        self.inputs = [
            Symbol(shape, dtype) for shape, dtype in zip(merged(_tuples(self.shapes)), self.dtypes, strict=True)
        ]
        while True:  # again if a plain tensor turns out to be written, since it was taken for a constant until then
            count, self.path_count = len(self.stored), 0
            self.weights: dict[str, Symbol] = {}
            block = self._block((), [], {})
            if len(self.stored) == count:
                return block

    def _traced(self, shapes: Sequence[Shape], decisions: Sequence[bool]) -> Path:
        trace = ExportTrace(self.lowering, list(self.names), decisions)
        with outside_layers(), _restoring(self.net), trace, in_scope(""):
            arguments = [trace.argument(Tensor(shape=s, dtype=t)) for s, t in zip(shapes, self.dtypes, strict=True)]
            leaves, structure = tree.flatten(self.call(*arguments))
            for leaf in leaves:
                if not isinstance(leaf, Box | int | float | np.ndarray | None):
                    raise ExportError(f"the network returns a {type(leaf).__name__}, but a file can give only tensors.")
            results = [trace.var_of(read(as_tensor(leaf))) for leaf in leaves if leaf is not None]
        captured = [slot for slot in trace.slots.values() if slot.stand_in is None]
        for slot in captured:
            if id(slot.tensor) not in self.names and (slot.is_written or slot.tensor._is_parameter):
                name = getattr(slot.tensor, "name", "state")
                name = name if name not in self.stored else f"{name}_{len(self.stored)}"
                self.stored[name], self.names[id(slot.tensor)] = slot.tensor, name  # type: ignore[assignment]
        writes = {slot.var: trace.var_of(slot.value) for slot in captured if slot.is_written}
        layout = structure, [leaf is None for leaf in leaves]
        return Path(trace, trace.inputs[: len(arguments)], results, layout, writes)

    def _block(self, decisions: tuple[bool, ...], made: list[tuple[Symbol, ...]], seen: dict[Any, Any]) -> Block:
        """`made` has the results of the nodes before the last decision, and `seen` what may be shared with them."""
        paths = [self._traced(shapes, decisions) for shapes in self.shapes]
        _check_alike(paths)
        if not decisions:
            self.usual = paths
        first, merger = paths[0], _Merger(self, paths, list(made), dict(seen))
        forks = [path.trace.forks[len(decisions) :] for path in paths]
        for position in range(len(made), forks[0][0][0] if forks[0] else len(first.trace.nodes)):
            merger.add([path.trace.nodes[position] for path in paths])
        block = Block(merger.operations)
        if forks[0]:
            block.condition = merger.symbol([each[0][1] for each in forks])
            block.branches = tuple([self._block((*decisions, way), merger.made, merger.seen) for way in (True, False)])
            return block
        self.path_count += 1
        if self.path_count > MAX_PATHS:
            raise ExportError(f"its conditions on tensors give more than {MAX_PATHS} paths; choose with ops.where.")
        if self.layout not in (None, first.layout):
            raise ExportError("the branches of an `if` on a tensor must return the same number and nesting of tensors.")
        self.layout = first.layout
        block.results = [merger.symbol(each) for each in zip(*[path.results for path in paths], strict=True)]
        for pairs in zip(*[path.writes.items() for path in paths], strict=True):
            targets, values = zip(*pairs, strict=True)
            block.writes[merger.symbol(targets)] = merger.symbol(values)
        return block


def _cut_axes(path: Path) -> set[tuple[int, int]]:
    """Each Slice's position, with each axis that it shortens."""
    return {
        (position, axis)
        for position, node in enumerate(path.trace.nodes)
        if isinstance(node.primitive, Slice)
        for axis, size in enumerate(node.outputs[0].spec.shape)
        if size < node.specs[0].shape[axis]
    }


def _tuples(lists: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    return list(map(tuple, lists))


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


_VARIES = (
    "Python takes different steps for different sizes of a dynamic axis, as a loop over it or an `if` on its size "
    "does. Give that axis a size, or use ops that work on the whole of it."
)


def _check_alike(paths: Sequence[Path]) -> None:
    def outline(path: Path) -> list[Any]:
        kinds = ["Slice" if isinstance(node.primitive, Reshape) else node.primitive.name for node in path.trace.nodes]
        return [(kind, len(node.inputs), node.origin) for kind, node in zip(kinds, path.trace.nodes, strict=True)]

    first = paths[0]
    for path in paths[1:]:
        ours, theirs = outline(first), outline(path)
        if ours != theirs:
            differing = (a for a, b in zip(ours, theirs, strict=False) if a != b)
            raise ExportError(_VARIES, next(differing, max(ours, theirs, key=len)[-1])[2])
        forks = [[position for position, _ in each.trace.forks] for each in (first, path)]
        if (forks[0], first.layout, len(first.writes)) != (forks[1], path.layout, len(path.writes)):
            raise ExportError(_VARIES)


class _Merger:
    """Turns the nodes that the traces have in one position into an Operation. It also folds and shares."""

    def __init__(
        self, explorer: Explorer, paths: list[Path], made: list[tuple[Symbol, ...]], seen: dict[Any, Any]
    ) -> None:
        self.paths, self.made, self.seen = paths, made, seen
        self.operations: list[Operation] = []
        self.symbols: dict[Var, Symbol] = {}  # for the Vars of every trace
        for path in paths:
            self.symbols.update(zip(path.arguments, explorer.inputs, strict=True))
            for node, symbols in zip(path.trace.nodes, made, strict=False):
                self.symbols.update(zip(node.outputs, symbols, strict=True))
            for slot in path.trace.slots.values():
                if slot.stand_in is None and (name := explorer.names.get(id(slot.tensor))):
                    weight = Symbol(slot.var.spec.shape, slot.var.spec.dtype, weight=name)
                    self.symbols[slot.var] = explorer.weights.setdefault(name, weight)

    def symbol(self, vars: Sequence[Var], origin: Origin | None = None) -> Symbol:
        found = {self.symbols.get(var) for var in vars}
        if len(found) > 1:
            raise ExportError(_VARIES, origin)
        if (symbol := found.pop()) is not None:
            return symbol
        values = [path.trace.constants.get(var) for path, var in zip(self.paths, vars, strict=True)]
        if None in values:
            raise ExportError("the network uses a tensor that an earlier call stored outside its Cells.", origin)
        try:
            with outside_layers():
                return self._constant([_array(operand_of(value)) for value in values], vars[0].spec)  # type: ignore[arg-type]
        except Inexpressible as problem:
            raise ExportError(f"a constant cannot be exported: {problem}.", origin) from None

    def _constant(self, arrays: list[Array], spec: Spec) -> Symbol:
        contents = tuple([(array.shape, array.tobytes()) for array in arrays])
        is_fixed = len(set(contents)) == 1
        symbol = Symbol(merged([each.shape for each in arrays]), spec.dtype, data=arrays[:1] if is_fixed else arrays)
        symbol.weak = spec.weak
        return self.seen.setdefault((contents[0] if is_fixed else contents, symbol.spec), symbol)

    def add(self, nodes: Sequence[Node]) -> None:
        origin = nodes[0].origin
        inputs = tuple([self.symbol(vars, origin) for vars in zip(*[node.inputs for node in nodes], strict=True)])
        try:
            outputs = self._results(nodes, inputs)
        except Inexpressible as problem:
            raise ExportError(f"{nodes[0].primitive.name} cannot be exported: {problem}.", origin) from None
        self.made.append(outputs)
        for node in nodes:
            self.symbols.update(zip(node.outputs, outputs, strict=True))

    def _results(self, nodes: Sequence[Node], inputs: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
        node, primitives = nodes[0], tuple([each.primitive for each in nodes])
        if any(isinstance(each, Slice) for each in primitives):
            primitives = tuple(map(_as_slice, nodes))
        primitive = primitives[0]
        if isinstance(primitive, Identity | CustomGradient):
            return inputs[: len(node.outputs)]
        if isinstance(primitive, PythonStep) and not node.outputs:
            message = f"export: {primitive.name} runs Python, so the file leaves it out."
            warnings.warn_explicit(message, UserWarning, *node.origin.line)
            return ()
        is_fixed = len(set(primitives)) == 1 and all(each.data and len(each.data) == 1 for each in inputs)
        limit = max(SMALL, sum(spec.size for spec in node.specs))
        if is_fixed and not primitive.has_effect and all(var.spec.size <= limit for var in node.outputs):
            with outside_layers():
                out = primitive(*[each.data[0].item() if each.weak else constant(each.data[0]) for each in inputs])  # type: ignore[index]
                return tuple([self._constant([_array(each)], spec_of(each)) for each in tree.leaves(out)])
        if primitive.has_effect or (primitives, inputs) not in self.seen:
            operation = Operation(primitives, inputs, (), node.origin)
            operation.outputs = self.seen[primitives, inputs] = tuple(
                Symbol(merged([var.spec.shape for var in vars]), vars[0].spec.dtype, operation)
                for vars in zip(*[each.outputs for each in nodes], strict=True)
            )
            self.operations.append(operation)
        return self.seen[primitives, inputs]


def _as_slice(node: Node) -> Primitive:
    """At a size where an index takes everything, it is traced as a Reshape that does nothing."""
    shape = node.inputs[0].spec.shape
    if isinstance(node.primitive, Slice):
        return Slice(whole_ranges(shape, node.primitive.ranges))
    if node.outputs[0].spec.shape != shape:
        raise ExportError(_VARIES, node.origin)
    return Slice(whole_ranges(shape, ()))


def _array(operand: Any) -> Array:
    return np.array(peek(operand), order="C") if isinstance(operand, Box) else np.array(operand)
