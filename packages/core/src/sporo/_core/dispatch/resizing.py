"""Making Specs, primitives and graphs again, with other numbers in place of their open sizes."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.base.symbolic.numbers import Symbolic, SymbolicInt, Symbols, at_hand
from sporo._core.base.symbolic.polynomials import value_of
from sporo._core.base.symbolic.spans import Span, span
from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor.spec import Spec


class Resizing:
    """Calling it gives a thing with `number(symbol)` for each symbol in it. What holds none stays the same object."""

    def __init__(self, number: Callable[[Symbolic], Any]) -> None:
        self._number = number
        self._done: dict[int, tuple[Any, Any]] = {}  # the original too, so that its id stays its own

    def __call__(self, thing: Any) -> Any:
        if type(thing) is int:
            return thing
        if isinstance(thing, Symbolic):
            return self._number(thing)
        if id(thing) not in self._done:
            self._done[id(thing)] = thing, resized(thing, self)
        return self._done[id(thing)][1]

    @staticmethod
    def to_values(source: Symbols, sizes: Sequence[int]) -> Resizing:
        return Resizing(lambda n: value_of(n._expression, sizes) if n._symbols is source else at_hand(n))

    @staticmethod
    def to_symbols(source: Symbols, target: Symbols) -> Resizing:
        """To other Symbols for the same variables, written as simply as the facts allow."""

        def number(symbol: Symbolic) -> Any:
            if symbol._symbols is not source:
                return at_hand(symbol)
            is_size = type(symbol) is SymbolicInt
            return target.number(target.facts.simplified(symbol._expression) if is_size else symbol._expression)

        return Resizing(number)


@functools.singledispatch
def resized(thing: Any, resize: Resizing) -> Any:
    """The rule for each kind of thing that can hold a size. A closure cannot be seen into, so it must hold none."""
    return thing


def _changed(parts: Sequence[Any], resize: Resizing) -> list[Any] | None:
    new = list(map(resize, parts))
    return None if all(map(operator.is_, new, parts)) else new


@resized.register(list)
@resized.register(tuple)
def _resized_items(items: Any, resize: Resizing) -> Any:
    new = _changed(items, resize)
    return items if new is None else getattr(items, "_make", type(items))(new)


@resized.register
def _resized_span(ends: Span, resize: Resizing) -> range:
    return span(*map(resize, (ends.start, ends.stop, ends.step)))


@resized.register
def _resized_spec(spec: Spec, resize: Resizing) -> Spec:
    return Spec(resize(spec.shape), spec.dtype, spec.order, spec.weak, spec.device) if spec.is_open else spec


@resized.register
def _resized_primitive(primitive: Primitive, resize: Resizing) -> Primitive:
    new = _changed([getattr(primitive, field.name) for field in dataclasses.fields(primitive)], resize)
    return primitive if new is None else type(primitive)(*new)


def symbols_in(thing: Any) -> list[Symbolic]:
    found: list[Symbolic] = []

    def noted(symbol: Symbolic) -> Any:
        found.append(symbol)
        return at_hand(symbol)

    Resizing(noted)(thing)
    return found
