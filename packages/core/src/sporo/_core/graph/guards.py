"""Conditions on Python state, under which a Program still computes what its function would."""

from __future__ import annotations

import array
import collections
import enum
import operator
import threading
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from sporo import _native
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


length = len  # the built-in one, which a trace replaces for a while


class _Dicts:
    """Gathers the guards on plain dicts for `_native.entries_hold`."""

    def __init__(self) -> None:
        self.holders: dict[int, dict[Any, Any]] = {}
        self.entries: dict[int, dict[Any, Any]] = collections.defaultdict(dict)
        self.lengths: dict[int, int] = {}

    def take_entry(self, place: Place, value: Any) -> bool:
        is_entry = type(place.holder) is dict and place.get in (operator.getitem, dict.__getitem__)
        if not is_entry or place.key not in place.holder:
            return False
        self.holders[id(place.holder)], self.entries[id(place.holder)][place.key] = place.holder, value
        return True

    def take_summary(self, summarise: Callable[[Any], Any], holder: Any, summary: Any) -> bool:
        """A length, or a list of keys that are all among the entries."""
        if type(holder) is not dict or summarise not in (length, list):
            return False
        if summarise is list and (summary != list(holder) or holder.keys() != self.entries[id(holder)].keys()):
            return False
        size = summary if summarise is length else len(summary)
        self.holders[id(holder)] = holder
        return self.lengths.setdefault(id(holder), size) == size

    def table(self) -> tuple[tuple[Any, ...], bytearray]:
        objects: list[Any] = []
        numbers = array.array("q")
        for identity, holder in self.holders.items():
            entries = self.entries[identity]
            # The keys are listed at once, and one that is gone still counts, since another thread may change the dict.
            keys = [key for key in dict.fromkeys([*holder, *entries]) if key in entries]
            objects += [holder, None, *[each for key in keys for each in (key, entries[key])]]
            numbers.extend([1, self.lengths.get(identity, -1), *[0, 0] * len(entries)])
        return tuple(objects), bytearray(numbers)


class Guards:
    """Places that must hold the same object, and places that must give an equal summary, such as a length."""

    def __init__(self) -> None:
        self.places: list[Place] = []
        self.expected: list[Any] = []
        self.summary_places: list[Place] = []
        self.summaries: list[Any] = []
        self._renewed: set[int] = set()  # the places that have got an equal value in place of theirs, and may again
        self._columns: tuple[Any, ...] = ()

    def expect(self, place: Place, value: Any) -> None:
        self.places.append(place)
        self.expected.append(value)

    def expect_summary(self, summarise: Callable[[Any], Any], holder: Any, label: str) -> None:
        self.summary_places.append(Place(operator.call, summarise, holder, label))
        self.summaries.append(summarise(holder))

    def seal(self) -> None:
        """Lay the places out so that checking them seldom runs Python. Most are in plain dicts, which C++ checks."""
        dicts, places = _Dicts(), []
        summaries: list[tuple[Any, ...]] = []
        for position, (place, value) in enumerate(zip(self.places, self.expected, strict=True)):
            if position in self._renewed:
                summaries.append((Place.fingerprint, place, fingerprint(value)))
            elif not dicts.take_entry(place, value):
                places.append((*place[:3], value))
        for (_, summarise, holder, _), summary in zip(self.summary_places, self.summaries, strict=True):
            if not dicts.take_summary(summarise, holder, summary):
                summaries.append((summarise, holder, summary))
        columns = [
            [row[field] for row in rows] for rows, width in ((places, 4), (summaries, 3)) for field in range(width)
        ]
        self._columns = (*dicts.table(), *columns)

    def hold(self) -> bool:
        objects, numbers, getters, holders, keys, expected, summarisers, summarised, summaries = self._columns
        try:
            values = map(operator.call, getters, holders, keys)
            if _native.entries_hold(objects, numbers) and all(map(operator.is_, values, expected)):
                return list(map(operator.call, summarisers, summarised)) == summaries
        except (LookupError, AttributeError, ValueError):
            return False
        if self.broken():
            return False
        self.seal()  # a scalar has given way to an equal one, or an entry has moved
        return True

    def broken(self) -> list[Place]:
        found = []
        for position, place in enumerate(self.places):
            value = place.current()
            if value is not self.expected[position]:
                if fingerprint(value) == fingerprint(self.expected[position]):
                    self._renewed.add(position)
                else:
                    found.append(place)
        pairs = zip(self.summary_places, self.summaries, strict=True)
        return found + [place for place, summary in pairs if place.current() != summary]
