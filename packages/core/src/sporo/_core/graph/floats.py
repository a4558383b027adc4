"""Floats that change from call to call, such as a learning rate, as inputs of a Program.

Once a float has been seen to change, the next trace gets a `VaryingFloat` in its place. Arithmetic on it is remembered,
and a primitive takes it as an input. Any other use pins it: the trace depends on its value, and is thrown away.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sporo._core.dispatch.bind import Operand, read
from sporo._core.dispatch.layers import state
from sporo._core.graph.guards import FORWARDERS, Place
from sporo._core.graph.trace import Trace
from sporo._core.tensor.box import Box
from sporo._core.tensor.value import Value

Recipe = Callable[[Sequence[float]], float]  # from the sources' values in some call


class FloatInputs:
    """The varying floats of one trace."""

    def __init__(self, trace: Trace) -> None:
        self.trace: Trace | None = trace
        self.sources: list[int | Place] = []  # a position among the call's leaves, or a place in Python state
        self.recipes: list[Recipe] = []  # one for each of the trace's number inputs
        self.divisors: list[Recipe] = []  # in the order of their divisions, so that none is computed from a zero
        self.pinned: set[int] = set()
        self.would_be_noticed = False  # the function may test `type(x) is float`, which no stand-in can pass
        self._swapped: set[tuple[int, Any]] = set()

    def stand_in(self, source: int | Place, value: float) -> VaryingFloat:
        self.sources.append(source)
        index = len(self.sources) - 1
        return VaryingFloat(self, value, operator.itemgetter(index), frozenset([index]))

    @contextlib.contextmanager
    def standing_in(self, places: Iterable[Place]) -> Iterator[None]:
        """Put a stand-in at each place that holds a float, and the float back afterwards."""
        swapped = [(p, self.stand_in(p, value)) for p in places if type(value := p.current()) is float]
        for place, stand_in in swapped:
            _put(place, stand_in)
        self._swapped = {place.identity() for place, _ in swapped}
        try:
            yield
        finally:
            self.trace = None
            for place, stand_in in swapped:
                value = place.current()
                if value is not stand_in:  # the function wrote there
                    self.pinned |= stand_in._sources
                if type(value) is VaryingFloat:
                    _put(place, value._value)

    def is_source(self, place: Place, value: Any) -> bool:
        """Whether the place holds one of this trace's stand-ins, and so needs no guard on its value."""
        return type(value) is VaryingFloat and value._inputs is self and place.identity() in self._swapped


def _arithmetic(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: VaryingFloat, other: Any) -> Any:
        if isinstance(other, Box):
            return NotImplemented
        is_varying = type(other) is VaryingFloat and other._inputs is self._inputs
        if not (self._is_traced() and (is_varying or type(other) in (int, float))):
            return operation(other, float(self)) if reflected else operation(float(self), other)
        parts = [(self._value, self._recipe), (other._value, other._recipe) if is_varying else (other, lambda _: other)]
        (a, first), (b, second) = parts[::-1] if reflected else parts
        sources = self._sources | other._sources if is_varying else self._sources
        if operation is operator.truediv and not b:
            self._inputs.pinned |= sources  # what follows the error is for these values alone
        elif operation is operator.truediv and (reflected or is_varying):
            self._inputs.divisors.append(second)
        return VaryingFloat(self._inputs, operation(a, b), lambda now: operation(first(now), second(now)), sources)

    return method


def _pinning(operation: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: VaryingFloat, *others: Any) -> Any:
        if others and isinstance(others[0], Box):
            return NotImplemented
        return operation(*others, float(self)) if reflected else operation(float(self), *others)

    return method


class VaryingFloat(Operand):
    """Acts as its float. It is no subclass, because C code would then read the value unseen."""

    __slots__ = ("_inputs", "_recipe", "_sources", "_value")

    def __init__(self, inputs: FloatInputs, value: float, recipe: Recipe, sources: frozenset[int]) -> None:
        self._inputs, self._value, self._recipe, self._sources = inputs, value, recipe, sources

    def _is_traced(self) -> bool:
        trace = self._inputs.trace
        return trace is not None and state.layer.reader is trace and not trace.exit

    def as_value(self) -> Value:
        if self._inputs.trace is None or not self._is_traced():
            return read(float(self))
        self._inputs.recipes.append(self._recipe)
        return self._inputs.trace.number(read(self._value))

    def __float__(self) -> float:
        self._inputs.pinned |= self._sources
        return self._value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __getattr__(self, name: str) -> Any:
        return getattr(float(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(float(self), dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return float, (float(self),)

    def __neg__(self) -> Any:
        return self * -1.0

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __pow__, __rpow__ = _pinning(pow), _pinning(pow, True)
    __floordiv__, __rfloordiv__ = _pinning(operator.floordiv), _pinning(operator.floordiv, True)
    __mod__, __rmod__ = _pinning(operator.mod), _pinning(operator.mod, True)
    __divmod__, __rdivmod__ = _pinning(divmod), _pinning(divmod, True)
    __eq__, __ne__, __lt__, __le__ = map(_pinning, (operator.eq, operator.ne, operator.lt, operator.le))
    __gt__, __ge__, __pos__, __abs__ = map(_pinning, (operator.gt, operator.ge, operator.pos, abs))
    __bool__, __int__, __trunc__, __round__, __hash__ = map(_pinning, (bool, int, int, round, hash))
    __str__, __repr__, __format__ = map(_pinning, (str, repr, format))


def plain(value: Any) -> Any:
    """The float behind a stand-in, which this pins; anything else as it is."""
    return float(value) if type(value) is VaryingFloat else value


def _put(place: Place, value: Any) -> None:
    if place.get is getattr:
        object.__setattr__(place.holder, place.key, value)
    elif isinstance(place.holder, dict):
        dict.__setitem__(place.holder, place.key, value)
    else:
        place.holder[place.key] = value


def can_vary(place: Place) -> bool:
    if issubclass(type(place.holder), FORWARDERS):  # `_put` cannot get round their __setattr__
        return False
    return type(place.current()) is float and (place.get is getattr or isinstance(place.holder, dict | list))
