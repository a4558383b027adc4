"""Conditions on Python state, under which a Program still computes what its function would."""

from __future__ import annotations

import enum
import operator
import threading
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from sporo._core.tensor.dtypes import Type

Getter = Callable[[Any, Any], Any]
SCALARS = (type(None), bool, int, float, complex, str, bytes, range, type(...), Type, enum.Enum, np.generic)
FORWARDERS: tuple[type, ...] = (threading.local, *weakref.ProxyTypes)  # whose attributes are another object's


def fingerprint(value: Any) -> Hashable:
    """Equal for objects that a trace cannot tell apart: scalars by type and bits, anything else by identity."""
    kind: Any = type(value)
    if kind is float or kind is complex:
        return kind, repr(value)  # which tells -0.0 from 0.0, and finds NaN equal to itself
    if isinstance(value, np.generic):
        return kind, value.tobytes()
    if isinstance(value, SCALARS):
        return kind, value
    if kind is types.MethodType:  # a bound method is made anew at every access
        return id(value.__self__), id(value.__func__)
    return id(value)


class Wrapper:
    """An object of the engine that holds a user's function. Guards look at nothing else in it."""

    __wrapped__: Callable[..., Any]


class Place(NamedTuple):
    """Somewhere that Python keeps a value: `get(holder, key)`."""

    get: Getter
    holder: Any
    key: Any
    label: str

    def identity(self) -> tuple[int, Any]:
        return id(self.holder), self.key

    def current(self) -> Any:
        try:
            return self.get(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return ABSENT

    def fingerprint(self) -> Hashable:
        return hash(repr(self.current())) if self.get is operator.call else fingerprint(self.current())


ABSENT = object()


class Guards:
    """Places that must hold the same object, and places that must give an equal summary, such as a length."""

    def __init__(self) -> None:
        self.places: list[Place] = []
        self.expected: list[Any] = []
        self.summary_places: list[Place] = []
        self.summaries: list[Any] = []
        self._columns: tuple[Any, ...] = ()

    def expect(self, place: Place, value: Any) -> None:
        self.places.append(place)
        self.expected.append(value)

    def expect_summary(self, summarise: Callable[[Any], Any], holder: Any, label: str) -> None:
        self.summary_places.append(Place(operator.call, summarise, holder, label))
        self.summaries.append(summarise(holder))

    def seal(self) -> None:
        """Lay the places out so that checking them runs no Python code."""
        self._columns = tuple(
            [place[field] for place in places] for places in (self.places, self.summary_places) for field in range(3)
        )

    def hold(self) -> bool:
        getters, holders, keys, _, summarisers, summarised = self._columns
        try:
            if all(map(operator.is_, map(operator.call, getters, holders, keys), self.expected)):
                return list(map(operator.call, summarisers, summarised)) == self.summaries
        except (LookupError, AttributeError, ValueError):
            return False
        return not self.broken()

    def broken(self) -> list[Place]:
        found = []
        for position, place in enumerate(self.places):
            value = place.current()
            if value is not self.expected[position]:
                if fingerprint(value) == fingerprint(self.expected[position]):
                    self.expected[position] = value  # an equal scalar: let the next check be quick
                else:
                    found.append(place)
        pairs = zip(self.summary_places, self.summaries, strict=True)
        return found + [place for place, summary in pairs if place.current() != summary]
