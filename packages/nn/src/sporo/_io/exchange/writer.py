"""Turning explored Blocks into the Steps of a format. Each format has a subclass, and a rule for each primitive."""

from __future__ import annotations

import abc
import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from sporo import Type
from sporo._core.extension import Origin, Reduce, Reshape, Transpose, dtypes
from sporo._core.extension import elementwise as E
from sporo._io.exchange.constants import computed
from sporo._io.exchange.exploring import Block, Explorer, Operation, Symbol
from sporo._io.exchange.model import CONSTANT, Body, Model, Port, Step
from sporo._io.exchange.sizes import Dim, Formula, Inexpressible, Size, Span, Term, formula_for, is_static
from sporo._io.exchange.tracing import ExportError

Rule = Callable[..., Any]  # (writer, operation, *its inputs) -> the name of each result, or None for one it cannot give
Operand = Symbol | str


@dataclasses.dataclass
class Scope:
    """What the Body that is being written can see."""

    steps: list[Step]
    names: dict[Symbol, str]
    holders: dict[Size, tuple[Symbol, int]]  # for each size that varies, the first tensor and axis that have it
    shared: dict[Any, Any]  # constants, sizes and casts, so that each is written once


class Writer(abc.ABC):
    format: ClassVar[str]
    operators: ClassVar[dict[str, str]]  # by the name of an element-wise primitive
    keeps_effects: ClassVar[bool]

    def __init__(self, explorer: Explorer, input_names: Sequence[str]) -> None:
        self.explorer, self.origin = explorer, Origin()
        self.scope = Scope([], {}, {}, {})
        self.taken = {"", *explorer.stored}
        self.counts: Counter[str] = Counter()
        self.failures: dict[Symbol, ExportError] = {}
        self.labels: dict[Size, str] = {}
        self.symbols: dict[str, Symbol] = dict(explorer.weights)
        for symbol, name in zip(explorer.inputs, input_names, strict=True):
            self._define(symbol, name := self.unique(name))
            for axis, size in enumerate(symbol.shape):
                if isinstance(size, Size):
                    self.labels.setdefault(size, f"{name}_dim{axis}")

    def model(self, block: Block) -> Model:
        self.needed = block.pruned(self.keeps_effects)
        body = self._body(block)
        body.inputs = [self.port(self.name(symbol), symbol) for symbol in self.explorer.inputs]
        used = set(body.free_names())
        stored = {name: tensor for name, tensor in self.explorer.stored.items() if name in used}
        frozen = {name for name, tensor in stored.items() if not (tensor._is_parameter and tensor.requires_grad)}
        return Model(body, {name: tensor.asnumpy() for name, tensor in stored.items()}, frozen)

    def _body(self, block: Block) -> Body:
        for operation in block.operations:
            self.origin = operation.origin
            try:
                self._write(operation)
            except (Inexpressible, ExportError) as problem:
                message = f"{operation.primitive.name} cannot be exported to {self.format}: {problem}."
                error = problem if isinstance(problem, ExportError) else ExportError(message, operation.origin)
                if operation.primitive.has_effect:
                    raise error from None
                # It is raised when a result is used. An average pool, for one, does without its sum.
                self.failures.update(dict.fromkeys(operation.outputs, error))
        self.origin = self.origin._replace(scope="")
        try:
            if block.condition is None:
                outputs = self.finish(block)
            else:
                outputs = self.branch(block.condition, *map(self._inner_body, block.branches))
        except Inexpressible as problem:
            raise ExportError(f"the network cannot be exported to {self.format}: {problem}.") from None
        body = Body([], self.scope.steps, outputs)
        body.drop_dead_steps()
        return body

    def _inner_body(self, block: Block) -> Body:
        outer = self.scope
        self.scope = Scope([], copy.copy(outer.names), copy.copy(outer.holders), {})
        try:
            return self._body(block)
        finally:
            self.scope = outer

    def _write(self, operation: Operation) -> None:
        names = self.rule_for(operation)(self, operation, *operation.inputs)
        for position, symbol in enumerate(operation.outputs):
            name = names if isinstance(names, str) and not position else None
            name = names[position] if isinstance(names, list | tuple) and position < len(names) else name
            if name is not None:
                self._define(symbol, name)
            elif symbol in self.needed:
                raise Inexpressible(f"its result {position}, which a gradient needs, has no counterpart there")

    def _define(self, symbol: Symbol, name: str) -> None:
        self.scope.names[symbol] = name
        self.symbols.setdefault(name, symbol)
        for axis, size in enumerate(symbol.shape):
            if isinstance(size, Size):
                self.scope.holders.setdefault(size, (symbol, axis))

    def port(self, name: str, symbol: Symbol) -> Port:
        return Port(name, symbol.dtype, tuple([self.labels.get(n) if isinstance(n, Size) else n for n in symbol.shape]))

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self.counts[wanted] += 1
            name = f"{wanted}_{self.counts[wanted]}"
        self.taken.add(name)
        return name

    def once(self, key: Any, make: Callable[[], str]) -> str:
        if key not in self.scope.shared:
            self.scope.shared[key] = make()
        return self.scope.shared[key]

    def step(self, operator: str, inputs: Sequence[Any], attributes: dict[str, Any], count: int = 1) -> Step:
        """Inputs are Symbols, names, or values, which become constants."""
        names = [self.name(each) for each in inputs]
        name = self.unique("/".join([*self.origin.scope.split("/")[1:], operator]))
        outputs = [name if count == 1 else self.unique(f"{name}_output{position}") for position in range(count)]
        self.scope.steps.append(Step(operator, names, outputs, attributes, name))
        return self.scope.steps[-1]

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.step(operator, inputs, attributes).outputs[0]

    def name(self, operand: Any) -> str:
        if isinstance(operand, Symbol):
            if operand in self.failures:
                raise self.failures[operand] from None
            return self.scope.names.get(operand) or operand.weight or self.typed(operand, operand.dtype)
        if isinstance(operand, str):
            return operand
        return self.constant(operand) if isinstance(operand, np.ndarray) else self.value(operand)

    def constant(self, value: Any) -> str:
        key = (value.shape, value.dtype, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)
        return self.once(key, lambda: self.op(CONSTANT, value=value))

    def literal(self, value: Any, dtype: Type) -> str:
        with np.errstate(all="ignore"):
            return self.constant(np.asarray(value).astype(dtypes.numpy_type(dtype)))

    def typed(self, symbol: Symbol, dtype: Type) -> str:
        """The name of a Symbol's value in a dtype."""
        if symbol.data is None:
            return self.cast(self.name(symbol), symbol.dtype, dtype)
        if len(symbol.data) == 1:
            return self.literal(symbol.data[0], dtype)
        return self.once((symbol, dtype), lambda: computed(self, symbol, dtype))

    def cast(self, name: str, source: Type, target: Type) -> str:
        return name if source is target else self.once((name, target), lambda: self.converted(name, target))

    def known_sizes(self) -> list[Size]:
        return list(self.scope.holders)

    def size(self, size: Dim | Term) -> str:
        """The name of an integer, in the form that the format computes shapes in."""
        if isinstance(size, int):
            return self.value(size)
        if isinstance(size, Formula):
            return self.once(size, lambda: self.size_op(size.operation, self.size(size.left), self.size(size.right)))
        if size in self.scope.holders:
            return self.once(size, lambda: self.axis_size(*self.scope.holders[size]))
        return self.once(size, lambda: self.size(formula_for(size, self.known_sizes())))

    def binary(self, operation: str, left: Operand, right: Operand) -> str:
        return self.op(self.operators[operation], left, right)

    def select(self, condition: Operand, chosen: Operand, other: Operand) -> str:
        return self.op(self.operators["where"], condition, chosen, other)

    def reshape(self, x: Operand, shape: Sequence[Dim]) -> str:
        """One size that varies is left for the operator to work out."""
        is_implied = sum(isinstance(size, Size) for size in shape) == 1 and 0 not in shape
        return self.reshaped(x, tuple([-1 if is_implied and isinstance(size, Size) else size for size in shape]))

    def operands(self, operation: Operation) -> tuple[list[str], Type]:
        """The operands of an element-wise Operation in their promoted dtype, and that dtype."""
        primitive, inputs = operation.primitive, operation.inputs
        dtype = primitive.operand_dtype(*[symbol.spec for symbol in inputs])
        conditions = [self.name(inputs[0])] if primitive.typing is E.SELECT else []
        return conditions + [self.typed(symbol, dtype) for symbol in inputs[len(conditions) :]], dtype

    @abc.abstractmethod
    def rule_for(self, operation: Operation) -> Rule: ...

    @abc.abstractmethod
    def value(self, value: Any) -> str:
        """The name of None, a number, a Size, or a tuple of them."""

    @abc.abstractmethod
    def axis_size(self, symbol: Symbol, axis: int) -> str: ...

    @abc.abstractmethod
    def size_op(self, operation: str, left: str, right: str) -> str: ...

    @abc.abstractmethod
    def scalar(self, size: Dim) -> str:
        """The name of an integer as a 0-d int64 tensor."""

    @abc.abstractmethod
    def arange(self, count: Dim) -> str: ...

    @abc.abstractmethod
    def converted(self, name: str, dtype: Type) -> str: ...

    @abc.abstractmethod
    def reshaped(self, x: Operand, shape: tuple[Dim, ...]) -> str: ...

    @abc.abstractmethod
    def broadcast(self, x: Operand, shape: tuple[Dim, ...]) -> str: ...

    @abc.abstractmethod
    def concat(self, parts: Sequence[Operand], axis: int) -> str: ...

    @abc.abstractmethod
    def take(self, vector: Operand, places: Operand) -> str: ...

    @abc.abstractmethod
    def finish(self, block: Block) -> list[Port]:
        """The outputs of a Block that has results."""

    @abc.abstractmethod
    def branch(self, condition: Symbol, if_true: Body, if_false: Body) -> list[Port]: ...


# What follows is the same for every format.


def convert(w: Writer, operation: Operation, x: Symbol) -> str:
    name = w.typed(x, operation.out.dtype)
    return name if x.shape == operation.out.shape else w.broadcast(name, operation.out.shape)


def reshape(w: Writer, operation: Operation, x: Symbol) -> str:
    while earlier := x.made_by(Reshape):
        x = earlier.inputs[0]
    return w.name(x) if x.shape == operation.out.shape else w.reshape(x, operation.out.shape)


def concat(w: Writer, operation: Operation, *parts: Symbol) -> str:
    return w.concat(parts, operation.primitive.axis)


def untransposed(matrix: Symbol) -> tuple[Symbol, bool]:
    """What a matrix is the transpose of, if it is one."""
    source = matrix.made_by(Transpose)
    axes = (*range(matrix.ndim - 2), matrix.ndim - 1, matrix.ndim - 2)
    return (source.inputs[0], True) if source and source.primitive.axes == axes else (matrix, False)


def equals(symbol: Symbol, size: Dim) -> bool:
    """Whether a constant is this integer everywhere, in every trace."""
    if is_static(size):
        return bool(symbol.number == size)
    while symbol.data is None and (filled := symbol.made_by(E.Convert)):
        symbol = filled.inputs[0]
    values = size.values  # type: ignore[union-attr]
    return len(symbol.data or ()) == len(values) and all((a == b).all() for a, b in zip(symbol.data, values))  # type: ignore[arg-type]  # noqa: B905


def summed_for_mean(division: Operation) -> Operation | None:
    """The sum that a division turns into a mean, if it does."""
    total, count = division.inputs
    source = total.made_by(Reduce)
    if not source or source.primitive.operation != "sum" or not total.dtype.is_floating_point or count.ndim:
        return None
    size: Dim = 1
    for axis in source.primitive.axes:
        size = size * source.inputs[0].shape[axis]
    return source if source.primitive.axes and total.dtype is division.out.dtype and equals(count, size) else None


def cut_axes(operation: Operation, shape: tuple[Dim, ...]) -> dict[int, Span]:
    """The axes of which a Slice or an UpdateSlice takes less than all, in order."""
    spans = operation.field("ranges")
    axes = enumerate(spans, len(shape) - len(spans))
    return {axis: _with_even_stop(span, shape[axis]) for axis, span in axes if span != (0, shape[axis], 1)}


def _with_even_stop(span: Span, size: Dim) -> Span:
    """With a step, the last position follows a size unevenly. The stop that was asked for is at most a step on."""
    for end in (size, -1):
        gap = end - span.stop if isinstance(span.stop, Size) else 0
        if isinstance(gap, Size) and isinstance(span.step, int):
            gaps = [value if span.step > 0 else -value for value in gap.values]
            if max(gaps) - min(gaps) == abs(span.step) - 1 or 0 <= min(gaps) <= max(gaps) < abs(span.step):
                spare = min(gaps) if max(gaps) >= abs(span.step) else 0
                return span._replace(stop=end - (spare if span.step > 0 else -spare))
    return span


def bounds(span: Span, size: Dim) -> tuple[Dim | None, Dim | None]:
    """A Span's ends as those of a Python slice. One that keeps its distance from a varying end counts from there."""

    def relative(end: Dim) -> Dim:
        distance = end - size
        return distance if isinstance(end, Size) and isinstance(distance, int) and distance < 0 else end

    return relative(span.start), None if span.stop in (size, -1) else relative(span.stop)


def padding_of(operation: Operation) -> tuple[Any, list[tuple[Dim, Dim]]] | None:
    """If an UpdateSlice puts a tensor into a frame of one number: that number, and the margins of each axis."""
    frame, inner = operation.inputs
    spans = cut_axes(operation, frame.shape)
    margins = [(spans[a].start, n - spans[a].stop) if a in spans else (0, 0) for a, n in enumerate(frame.shape)]
    fits = inner.shape == tuple([n - before - after for n, (before, after) in zip(frame.shape, margins, strict=True)])
    is_plain = frame.number is not None and all(span.step == 1 for span in spans.values())
    return (frame.number, margins) if is_plain and fits and frame.ndim and 0 not in inner.shape else None
