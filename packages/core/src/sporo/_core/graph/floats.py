"""Floats that change from call to call, such as a learning rate, as inputs of a Program.

Once a float has been seen to change, the next trace gets a symbol in its place, which a primitive takes as an input.
If the function pins that symbol, the trace depends on its value, and is thrown away.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from sporo._core.base.symbolic.numbers import SymbolicFloat, Symbols, at_hand, plain
from sporo._core.graph.guards import FORWARDERS, Place


class FloatInputs:
    """Where the varying floats of one trace come from."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.sources: list[int | Place] = []  # a position among the call's leaves, or a place in Python state
        self.would_be_noticed = False  # the function may test `type(x) is float`, which no symbol can pass
        self._swapped: set[tuple[int, Any]] = set()

    def stand_in(self, source: int | Place, value: float) -> SymbolicFloat:
        self.sources.append(source)
        return self.symbols.new_float(value)

    @contextlib.contextmanager
    def standing_in(self, places: Iterable[Place]) -> Iterator[None]:
        """Put a symbol at each place that holds a float, and the float back afterwards."""
        swapped = [(p, self.stand_in(p, value)) for p in places if type(value := p.current()) is float]
        for place, stand_in in swapped:
            _put(place, stand_in)
        self._swapped = {place.identity() for place, _ in swapped}
        try:
            yield
        finally:
            self.symbols.is_open = False
            for place, stand_in in swapped:
                value = place.current()
                if value is not stand_in:  # the function wrote there
                    plain(stand_in)
                if type(value) is SymbolicFloat:
                    _put(place, at_hand(value))

    def is_source(self, place: Place, value: Any) -> bool:
        """Whether the place holds one of this trace's symbols, and so needs no guard on its value."""
        return type(value) is SymbolicFloat and value._symbols is self.symbols and place.identity() in self._swapped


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
