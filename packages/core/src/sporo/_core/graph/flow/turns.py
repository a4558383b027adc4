"""A Python number that differs between the turns of a loop, such as its index, while one trace stands for them all."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sporo._core.base.symbolic.numbers import Symbolic, Symbols, at_hand, plain
from sporo._core.base.symbolic.polynomials import Variable
from sporo._core.dispatch.bind import constant
from sporo._core.dispatch.strides import Axes
from sporo._core.dispatch.views import ViewPrimitive
from sporo._core.primitives.elementwise import full
from sporo._core.primitives.gather import Put, Take, arange, ramp
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec

_LARGEST = 2**62


class Steps(NamedTuple):
    """Evenly spaced integers. Their count may be an open size."""

    start: int
    step: int
    length: int

    @property
    def last(self) -> int:
        return self.start + self.step * (self.length - 1)


Numbers = Steps | list[Any]


def _listed(numbers: Numbers) -> Sequence[Any]:
    return [numbers.start + numbers.step * at for at in range(numbers.length)] if type(numbers) is Steps else numbers


def fits_a_tensor(numbers: Numbers) -> bool:
    if type(numbers) is Steps:
        return max(abs(numbers.start), abs(at_hand(numbers.last))) < _LARGEST
    kinds = set(map(type, numbers))
    return kinds == {float} or (kinds == {int} and max(map(abs, numbers)) < _LARGEST)


def _results(operation: Callable[[Any, Any], Any], a: Any, b: Any) -> Numbers:
    """Each operand is the Numbers of a Turn, or one number."""
    if {type(a), type(b)} <= {Steps, int}:
        length = (a if type(a) is Steps else b).length
        x, y = (each if type(each) is Steps else Steps(each, 0, length) for each in (a, b))
        if operation in (operator.add, operator.sub):
            return Steps(operation(x.start, y.start), operation(x.step, y.step), length)
        if operation is operator.mul and not (x.step and y.step):
            return Steps(x.start * y.start, x.start * y.step + x.step * y.start, length)
    columns = [_listed(each) if isinstance(each, Steps | list) else None for each in (a, b)]
    count = len(columns[0] or columns[1] or ())
    return list(map(operation, columns[0] or [a] * count, columns[1] or [b] * count))


def _lifted(operation: Callable[[Any, Any], Any], order: int = 1) -> Any:
    def method(self: Turn, other: Any) -> Any:
        if hasattr(type(other), "asnumpy"):  # a Tensor, which takes the Turn as an operand
            return NotImplemented
        is_twin = type(other) is Turn and other._symbols is self._symbols
        if self._symbols.is_open and not self._symbols.pinned and (is_twin or type(other) in (int, float, bool)):
            try:
                results = _results(operation, *[self.numbers, other.numbers if is_twin else other][::order])
            except (ArithmeticError, TypeError, ValueError):  # which must be raised in its own turn
                results = []
            if results and type(results) is list and set(map(repr, results)) == {repr(results[0])}:
                return results[0]
            if results and fits_a_tensor(results):
                return Turn(self._symbols, results)
        return operation(*[plain(self), plain(other)][::order])

    return method


def _both_ways(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _lifted(operation), _lifted(operation, -1)


def _pinning(operation: Any) -> Any:
    return lambda self, *others: operation(plain(self), *others)


class Turn(Symbolic):
    """Python's arithmetic is done on all its `numbers`. Code that needs one number pins it, and gets the first."""

    __slots__ = ("numbers",)

    def __init__(self, symbols: Symbols, numbers: Numbers) -> None:
        symbols.values.append(numbers[0])
        super().__init__(symbols, Variable(len(symbols.values) - 1))
        self.numbers = numbers

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(at_hand(self))

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __eq__, __ne__, __lt__, __le__ = map(_lifted, (operator.eq, operator.ne, operator.lt, operator.le))
    __gt__, __ge__ = map(_lifted, (operator.gt, operator.ge))
    __index__, __invert__, __abs__, __round__ = map(_pinning, (operator.index, operator.invert, abs, round))
    __hash__, __str__, __repr__, __format__, __trunc__ = map(_pinning, (hash, str, repr, format, int))


def table_of(turn: Turn) -> Tensor:
    """Its number in each turn."""
    numbers = turn.numbers
    return ramp(*numbers, dtypes.int64) if type(numbers) is Steps else constant(np.array(numbers))


class AtTurn(ViewPrimitive):
    """A view of some neighbouring entries of an axis, from a place that differs between turns."""

    axis: int
    start: Turn
    length: int

    is_shared = False

    def infer(self, x: Spec) -> Spec:
        return Take(self.axis).infer(x, Spec((self.length,), dtypes.int64))

    def _positions(self) -> Tensor:
        return full((1,), self.start, dtypes.int64) if self.length == 1 else arange(self.length) + self.start

    def decompose(self, x: Tensor) -> Tensor:
        return Take(self.axis)(x, self._positions())

    def restore(self, parent: Tensor, changed: Tensor) -> Tensor:
        return Put(self.axis, False)(parent, self._positions(), changed)

    def axes_after(self, axes: Axes) -> Axes:
        return (*axes[: self.axis], (self.length, axes[self.axis][1]), *axes[self.axis + 1 :])


def at_turn(entry: Any, axis: int, size: int) -> AtTurn | None:
    """For an index or a slice that holds a Turn, if it takes as many entries in every turn."""
    ends = (entry.start, entry.stop) if type(entry) is slice and entry.step is None else (entry,)
    turns = [end for end in ends if type(end) is Turn]
    if not turns or not all(isinstance(each, int) and each._symbols.is_open for each in turns):
        return None
    if type(entry) is Turn:
        numbers = entry.numbers
        extremes = (numbers.start, numbers.last) if type(numbers) is Steps else (min(numbers), max(numbers))
        return AtTurn(axis, entry, 1) if all(-size <= each < size for each in extremes) else None
    if len(turns) < 2 or turns[0]._symbols is not turns[1]._symbols:
        return None
    places = range(size)
    parts = [places[start:stop] for start, stop in zip(*[_listed(each.numbers) for each in turns], strict=True)]
    if set(map(len, parts)) != {len(parts[0])}:
        return None
    return AtTurn(axis, Turn(turns[0]._symbols, [part.start for part in parts]), len(parts[0]))
