"""Learning from the calls that miss which numbers vary: sizes, ints, and floats such as a learning rate.

Once a number has been seen to change, the next trace gets a symbol in its place.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sporo._core.base.settings import settings
from sporo._core.base.symbolic.polynomials import LONGEST
from sporo._core.graph.guards import FORWARDERS, Place
from sporo._core.graph.signature import Arguments
from sporo._core.tensor.spec import Spec

MOST_APART = 8  # declared axes that each get a variable of their own. Among more, those that are equal share one


class Axis(NamedTuple):
    position: int  # of the tensor among the call's leaves
    ndim: int
    axis: int


Source = Axis | int | Place  # where a number is read: an axis, a position among the leaves, or Python's state


def value_at(source: Source, leaves: Sequence[Any]) -> Any:
    if type(source) is Axis:
        return leaves[source.position]._value.spec.shape[source.axis]
    return source.current() if isinstance(source, Place) else leaves[source]  # type: ignore[index]


def identity_of(source: Source) -> Hashable:
    return source.identity() if isinstance(source, Place) else source


def is_size(value: Any) -> bool:
    return type(value) is int and 0 <= value <= LONGEST


class Opened(NamedTuple):
    """The variables of a trace."""

    sizes: Sequence[Sequence[Source]] = ()  # for each, the sources that all give it
    floats: Sequence[Source] = ()
    heeds_declarations: bool = False  # whether the trace may end, so that another opens what the function declares


class Varying:
    def __init__(self) -> None:
        self.floats: set[int] = set()  # positions among the leaves
        self.axes: dict[tuple[int, int], set[int]] = {}  # by the position and the ndim of a tensor
        self.ints: set[int] = set()
        self._places: dict[Hashable, Place] = {}
        self._pinned: set[Hashable] = set()  # floats whose values the function has looked at
        self.needs_real: set[type] = set()  # the function may test `type(x) is int`, which no symbol can pass
        self._last: dict[Hashable, Any] = {}
        # Equal for sources that have always been equal. They share a variable, so that layers stay alike.
        self._histories: dict[Hashable, int] = {}
        self._new_history = itertools.count().__next__

    def learn(self, arguments: Arguments, broken: Iterable[Place]) -> None:
        """From a call that found no Program, and the places whose guards it broke."""
        changed = [place for place in broken if _can_vary(place)]
        self._places |= {place.identity(): place for place in changed}
        histories: dict[Any, int] = {}
        for source in [*_numbers_in(arguments), *self._places.values()]:
            key, value = identity_of(source), value_at(source, arguments.leaves)
            if type(value) not in (int, float):
                continue
            if self._last.get(key, value) != value or key in arguments.mutable:
                self._open(source, type(value))
            self._last[key] = value
            self._histories[key] = histories.setdefault((self._histories.get(key), value), self._new_history())

    def _open(self, source: Source, kind: type) -> None:
        if kind in self.needs_real or isinstance(source, Place):
            return
        if isinstance(source, Axis):  # other threads go on reading the old ones
            self.axes = self.axes | {source[:2]: {*self.axes.get(source[:2], ()), source.axis}}
        elif kind is int:
            self.ints = self.ints | {source}
        elif source not in self._pinned:
            self.floats = self.floats | {source}

    def declare(self, axes: Collection[Axis]) -> None:
        for axis in axes:
            self._open(axis, int)
            if len(axes) <= MOST_APART:
                self._histories[axis] = self._new_history()

    def pin(self, floats: Iterable[Source]) -> None:
        self._pinned |= set(map(identity_of, floats))
        self.floats = self.floats - self._pinned

    def key_of(self, arguments: Arguments) -> Hashable:
        """The call's key, without the sizes and the ints that are open."""
        parts, leaves = list(arguments.key), arguments.leaves
        for (position, ndim), axes in self.axes.items():
            if position < len(leaves) and type(spec := parts[position]) is Spec and spec.ndim == ndim:
                shape: list[int | None] = list(spec.shape)
                for axis in axes:
                    if spec.shape[axis] <= LONGEST:
                        shape[axis] = None
                parts[position] = spec.dtype, spec.order, spec.device, *shape
        for position in self.ints:
            if position < len(leaves) and is_size(leaves[position]):
                parts[position] = int
        return tuple(parts)

    def opened(self, arguments: Arguments, with_sizes: bool) -> Opened:
        sizes: dict[Any, list[Source]] = {}
        floats: list[Source] = []
        with_sizes = with_sizes and int not in self.needs_real
        for source in [*_numbers_in(arguments), *self._places.values()]:
            value = value_at(source, arguments.leaves)
            if with_sizes and is_size(value) and self._is_open(source, int):
                sizes.setdefault((self._histories.get(identity_of(source)), value), []).append(source)
            elif type(value) is float and self._is_open(source, float):
                floats.append(source)
        return Opened(list(sizes.values()), floats, with_sizes)

    def _is_open(self, source: Source, kind: type) -> bool:
        if isinstance(source, Place):
            return kind is int or not (float in self.needs_real or source.identity() in self._pinned)
        if isinstance(source, Axis):
            return source.axis in self.axes.get(source[:2], ())
        return source in (self.ints if kind is int else self.floats)


def _numbers_in(arguments: Arguments) -> Iterator[Source]:
    for position, (leaf, part) in enumerate(zip(arguments.leaves, arguments.key, strict=False)):
        if type(part) is Spec:
            yield from [Axis(position, part.ndim, axis) for axis in range(part.ndim)]
        elif type(leaf) in (int, float):
            yield position


def _can_vary(place: Place) -> bool:
    if place.holder is settings or issubclass(type(place.holder), FORWARDERS):  # nothing can be put past __setattr__
        return False
    return type(place.current()) in (int, float) and (place.get is getattr or isinstance(place.holder, dict | list))
