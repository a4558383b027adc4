"""Turning explored Blocks into the Steps of a format. Each format has a subclass, and a rule for each primitive."""

from __future__ import annotations

import abc
import contextlib
import copy
import dataclasses
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from sporo import Type
from sporo._core.extension import Condition, Origin, Real, Reduce, Reshape, Transpose, dtypes, place_of, polynomials
from sporo._core.extension import elementwise as E
from sporo._io.exchange.exploring import Block, Explorer, Operation, Symbol
from sporo._io.exchange.model import CONSTANT, Body, Model, Port, Step
from sporo._io.exchange.sizes import Dim, Inexpressible, Part, Polynomial, is_static, written
from sporo._io.exchange.tracing import ExportError

Rule = Callable[..., Any]  # (writer, operation, *its inputs) -> the name of each result, or None for one it cannot give
Operand = Symbol | str
_OF_REALS = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
    operator.pow: "pow",
}


@dataclasses.dataclass
class Scope:
    """What the Body that is being written can see."""

    steps: list[Step]
    names: dict[Symbol, str]
    shared: dict[Any, Any]  # constants, sizes and casts, so that each is written once


class Writer(abc.ABC):
    format: ClassVar[str]
    operators: ClassVar[dict[str, str]]  # by the name of an element-wise primitive
    keeps_effects: ClassVar[bool]

    def __init__(self, explorer: Explorer, input_names: Sequence[str]) -> None:
        self.explorer, self.origin = explorer, Origin()
        self.scope = Scope([], {}, {})
        self.taken = {"", *explorer.stored}
        self.counts: Counter[str] = Counter()
        self.failures: dict[Symbol, ExportError] = {}
        self.symbols: dict[str, Symbol] = dict(explorer.weights)
        for symbol, name in zip(explorer.inputs, input_names, strict=True):
            self._define(symbol, self.unique(name))
        self.axis_names = [f"{self.name(explorer.inputs[at])}_dim{axis}" for at, axis in explorer.open_axes]
        self.labels: dict[Dim, str] = {}
        for (at, axis), name in zip(explorer.open_axes, self.axis_names, strict=True):
            self.labels.setdefault(explorer.inputs[at].shape[axis], name)

    def model(self, block: Block) -> Model:
        self.needed = block.needs([*block.results, *block.writes.values()], self.keeps_effects)
        block.prune(self.needed, self.keeps_effects)
        inputs = [self.port(self.name(symbol), symbol) for symbol in self.explorer.inputs]
        body = self._body(block, self.finish, is_outermost=True)
        body.inputs = inputs
        for path in self.explorer.search.paths:
            if not path.error:
                path.trace.check_unpinned()  # a rule has taken a setting for a fixed one
        used = set(body.free_names())
        stored = {name: tensor for name, tensor in self.explorer.stored.items() if name in used}
        frozen = {name for name, tensor in stored.items() if not (tensor._is_parameter and tensor.requires_grad)}
        return Model(body, {name: tensor.asnumpy() for name, tensor in stored.items()}, frozen)

    def _body(self, block: Block, finish: Callable[[Block], list[Port]], is_outermost: bool = False) -> Body:
        checked = self._check(block.checks) if block.checks else None
        for symbol in self.explorer.inputs if checked and is_outermost else ():  # so that its error comes first
            self._define(symbol, checked(self.name(symbol)))  # type: ignore[misc]
        for operation in block.operations:
            self.origin = operation.origin
            try:
                self._write(operation)
            except (Inexpressible, ExportError) as problem:
                message = f"{operation.primitive.name} cannot be exported to {self.format}: {problem}."
                error = problem if isinstance(problem, ExportError) else ExportError(message, operation.origin)
                if operation.has_effect:
                    raise error from None
                # It is raised when a result is used. An average pool, for one, does without its sum.
                self.failures.update(dict.fromkeys(operation.outputs, error))
        self.origin = self.origin._replace(scope="")
        try:
            outputs = finish(block)
        except Inexpressible as problem:
            raise ExportError(f"the network cannot be exported to {self.format}: {problem}.") from None
        if checked:  # a result may depend on no input
            outputs[0], self.origin = outputs[0]._replace(name=checked(outputs[0].name)), Origin()
        body = Body([], self.scope.steps, outputs)
        body.drop_dead_steps()
        return body

    def truth(self, condition: Symbol | Condition) -> tuple[str, bool]:
        """The name of a 0-d Bool tensor, and whether that says the opposite."""
        if isinstance(condition, Symbol) and isinstance(condition.expression, Condition):
            condition = condition.expression
        if isinstance(condition, Symbol):
            truth = self.typed(condition, dtypes.bool_)
            return self.reshaped(truth, ()) if condition.ndim else truth, False
        operation = "le" if condition.relation == ">=" else "eq"
        return self.binary(operation, self.scalar(0), self.scalar(condition.expression)), condition.relation == "!="

    def _check(self, conditions: Sequence[Condition]) -> Callable[[str], str]:
        """What makes a value wait for a check of the conditions.

        Neither format can assert, so the check reshapes one element to two. The nodes' names say why.
        """
        text = " and ".join(each.spelled(self.axis_names) for each in conditions)
        self.origin = origin = Origin(scope=f"/needs {text.replace('//', 'div')}")
        one = shape = self.literal([1], dtypes.int64)
        for truth, is_opposite in map(self.truth, conditions):
            shape = self.select(truth, *[shape, self.literal([2], dtypes.int64)][:: -1 if is_opposite else 1])
        check = self.op("Reshape", one, self.as_shape(shape))

        def checked(name: str) -> str:
            self.origin = origin
            return self.after(check, name)

        return checked

    @contextlib.contextmanager
    def inside(self, steps: list[Step]) -> Iterator[None]:
        """Write the steps of an inner Body for a while."""
        outer, origin = self.scope, self.origin
        self.scope = Scope(steps, copy.copy(outer.names), {})
        try:
            yield
        finally:
            self.scope, self.origin = outer, origin

    def inner_body(
        self, block: Block, finish: Callable[[Block], list[Port]], start: Callable[[], Iterable[str]] = tuple
    ) -> Body:
        """`start` gives the names of the Block's inputs."""
        with self.inside([]):
            for symbol, name in zip(block.inputs, start(), strict=True):
                self._define(symbol, name)
            return self._body(block, finish)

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

    def port(self, name: str, symbol: Symbol) -> Port:
        if symbol.shape is None:
            return Port(name, None, None)
        return Port(name, symbol.dtype, tuple([n if isinstance(n, int) else self.labels.get(n) for n in symbol.shape]))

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
        if symbol.expression is not None:
            return self._number(symbol.expression, dtype)
        if symbol.data is not None:
            return self.literal(symbol.data, dtype)
        return self.cast(self.name(symbol), symbol.dtype, dtype)

    def _number(self, expression: Any, dtype: Type) -> str:
        """A float is computed in float64, as Python computes it."""
        if isinstance(expression, Polynomial):
            return self.cast(self.scalar(expression), dtypes.int64, dtype)
        if not isinstance(expression, Real):
            return self.literal(expression, dtype)
        operands = [self._number(each, dtypes.float64) for each in (expression.left, expression.right)]
        name = self.once(expression, lambda: self.binary(_OF_REALS[expression.operation], *operands))
        return self.cast(name, dtypes.float64, dtype)

    def cast(self, name: str, source: Type, target: Type) -> str:
        return name if source is target else self.once((name, target), lambda: self.converted(name, target))

    def size(self, size: Dim) -> str:
        """The name of an integer, in the form that the format computes shapes in."""
        return self.value(size) if isinstance(size, int) else self.once(size, lambda: self._sum(size))

    def _sum(self, size: Polynomial) -> str:
        total = None
        for factors, coefficient in sorted(size.terms, key=lambda term: term[1] < 0):
            scale = abs(coefficient) if total else coefficient
            term, *others = [*map(self._atom, factors), *[self.size(scale) for _ in range(scale != 1 or not factors)]]
            for factor in others:
                term = self.size_op("mul", term, factor)
            total = self.size_op("add" if coefficient > 0 else "sub", total, term) if total else term
        assert total is not None
        return total

    def _atom(self, atom: polynomials.Atom) -> str:
        def made() -> str:
            if isinstance(atom, polynomials.Variable):
                at, axis = self.explorer.open_axes[atom.index]
                return self.axis_size(self.explorer.inputs[at], axis)
            if isinstance(atom, polynomials.Positive):
                return self.size_op("maximum", self.size(atom.inner), self.size(0))
            # A check refuses a divisor of 0, but a runtime may divide first. ONNX's division rounds towards 0.
            numerator, divisor = self.size(atom.numerator), self.size(polynomials.positive(atom.divisor - 1) + 1)
            if polynomials.lowest(atom.numerator) < 0:
                numerator = self.size_op("sub", numerator, self.size_op("remainder", numerator, divisor))
            return self.size_op("floor_divide", numerator, divisor)

        return self.once(atom, made)

    def binary(self, operation: str, left: Operand, right: Operand) -> str:
        return self.op(self.operators[operation], left, right)

    def select(self, condition: Operand, chosen: Operand, other: Operand) -> str:
        return self.op(self.operators["where"], condition, chosen, other)

    def reshape(self, x: Operand, shape: Sequence[Dim]) -> str:
        """One size that varies is left for the operator to work out."""
        is_implied = sum(not is_static(size) for size in shape) == 1 and 0 not in shape
        return self.reshaped(x, tuple([-1 if is_implied and not is_static(size) else size for size in shape]))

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
        """The name of None, a number, a Polynomial, or a tuple of them."""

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
    def as_shape(self, vector: str) -> str:
        """A tensor of sizes, in the form that Reshape takes."""

    @abc.abstractmethod
    def finish(self, block: Block) -> list[Port]:
        """The outputs of the whole network."""

    @abc.abstractmethod
    def branch(self, operation: Operation, truth: str, if_true: Block, if_false: Block) -> list[str]: ...

    @abc.abstractmethod
    def after(self, check: str, result: str) -> str:
        """The result, in a way that needs the check to have run. A check's value is 1."""


# What follows is the same for every format.


def cond(w: Writer, operation: Operation, condition: Symbol) -> list[str]:
    truth, is_opposite = w.truth(condition)
    return w.branch(operation, truth, *operation.blocks[:: -1 if is_opposite else 1])


def while_gradient(w: Writer, operation: Operation) -> str:
    raise Inexpressible("it is the gradient of a loop on a condition, which keeps values for any number of turns")


def convert(w: Writer, operation: Operation, x: Symbol) -> str:
    name = w.typed(x, operation.out.dtype)
    return name if x.shape == operation.out.shape else w.broadcast(name, operation.out.shape)


def reshape(w: Writer, operation: Operation, x: Symbol) -> str:
    while earlier := x.made_by(Reshape):
        x = earlier.inputs[0]
    return w.name(x) if x.shape == operation.out.shape else w.reshape(x, operation.out.shape)


def concat(w: Writer, operation: Operation, *parts: Symbol) -> str:
    return w.concat(parts, operation.primitive.axis)


def arange(w: Writer, operation: Operation, count: Symbol) -> str:
    return w.arange(operation.field("count"))


def untransposed(matrix: Symbol) -> tuple[Symbol, bool]:
    """What a matrix is the transpose of, if it is one."""
    source = matrix.made_by(Transpose)
    axes = (*range(matrix.ndim - 2), matrix.ndim - 1, matrix.ndim - 2)
    return (source.inputs[0], True) if source and source.primitive.axes == axes else (matrix, False)


def equals(symbol: Symbol, size: Dim) -> bool:
    """Whether it is this integer everywhere."""
    if is_static(size):
        return bool(symbol.number == size)
    while filled := symbol.made_by(E.Convert):
        symbol = filled.inputs[0]
    return bool(symbol.expression == size)


def summed_for_mean(division: Operation) -> Operation | None:
    """The sum that a division turns into a mean, if it does."""
    total, count = division.inputs
    source = total.made_by(Reduce)
    if not source or source.primitive.operation != "sum" or not total.dtype.is_floating_point or count.ndim:
        return None
    size: Dim = 1
    for axis in source.primitive.axes:
        size = size * source.inputs[0].shape[axis]
    may_be_empty = polynomials.lowest(size, division.facts.ranges) < 1  # onnxruntime's mean is then 0, not NaN
    is_mean = source.primitive.axes and total.dtype is division.out.dtype and equals(count, size)
    return source if is_mean and not may_be_empty else None


def cut_axes(operation: Operation, shape: tuple[Dim, ...]) -> dict[int, Part]:
    """The axes of which a Slice or an UpdateSlice takes less than all, in order."""
    parts = operation.field("ranges")
    axes = enumerate(parts, len(shape) - len(parts))
    return {axis: part for axis, part in axes if part != (0, written(shape[axis], operation.facts), 1)}


def bounds(operation: Operation, part: Part, size: Dim) -> tuple[Dim, Dim | None]:
    """A Part's ends as those of a Python slice. They are fixed where they can be, as in `x[1:]`."""
    facts, is_forward = operation.facts, polynomials.lowest(part.step) > 0
    size, far = written(size, facts), [polynomials.LONGEST] * len(facts.ranges)

    def given(end: Dim) -> Dim:
        if isinstance(end, Polynomial):
            for number in (end.at(far), polynomials.value_of(end - size, far)):
                if written(place_of(number, size, is_forward), facts) == end and (is_forward or number >= -1):
                    return number
            if polynomials.lowest(end, facts.ranges) < 0:  # which a file would count from the end
                if not is_forward:
                    raise Inexpressible("it goes backwards from or to a place that may lie before the start of an axis")
                return polynomials.positive(end)
        return end

    start = -1 if not is_forward and part.start == size - 1 else given(part.start)
    return start, None if part.stop == (size if is_forward else -1) else given(part.stop)


def padding_of(operation: Operation) -> tuple[Any, list[tuple[Dim, Dim]]] | None:
    """If an UpdateSlice puts a tensor into a frame of one number: that number, and the margins of each axis."""
    frame, inner = operation.inputs
    spans = cut_axes(operation, frame.shape)
    margins = [(spans[a].start, n - spans[a].stop) if a in spans else (0, 0) for a, n in enumerate(frame.shape)]
    sizes = [n - before - after for n, (before, after) in zip(frame.shape, margins, strict=True)]
    fits = written(inner.shape, operation.facts) == written(tuple(sizes), operation.facts)
    is_plain = frame.number is not None and all(span.step == 1 for span in spans.values())
    return (frame.number, margins) if is_plain and fits and frame.ndim and 0 not in inner.shape else None
