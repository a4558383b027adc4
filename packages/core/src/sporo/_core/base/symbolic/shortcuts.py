"""Comparisons for code that takes a shortcut at some sizes, and whose general way is right at those too.

Of an open size they say True only if that holds at every size, and so they record no guard.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from sporo._core.base.symbolic.facts import comparison
from sporo._core.base.symbolic.numbers import SymbolicInt, Symbols, at_hand
from sporo._core.base.symbolic.polynomials import exact_quotient
from sporo._core.base.symbolic.spans import Span

T = TypeVar("T")


def _surely(difference: Any, relation: str) -> bool:
    if type(difference) is not SymbolicInt:
        return bool(difference == 0 if relation == "==" else difference >= 0)
    return difference._symbols.facts.decides(comparison(difference._expression, relation)) is True


def same(a: Any, b: Any) -> bool:
    """`a == b`, for sizes, ranges and tuples of them."""
    if not Symbols.with_sizes or type(a) is int is type(b):
        return a == b
    if a is b:
        return True
    if isinstance(a, int) and isinstance(b, int):
        return _surely(a - b, "==")
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    if Span in (type(a), type(b)):
        return same((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    return a == b


def among(size: int, sizes: Iterable[int]) -> bool:
    """`size in sizes`"""
    return any(same(size, each) for each in sizes) if Symbols.with_sizes else size in sizes


def below(a: int, b: int) -> bool:
    """`a < b`"""
    return _surely(b - a - 1, ">=") if Symbols.with_sizes else a < b


def stretches(size: Any) -> bool:
    """Whether a size that differs from the one that it meets is 1. A file gets no branch for an open one."""
    return bool(size == 1) if type(size) is not SymbolicInt or not size._symbols.are_samples else same(size, 1)


def remembered(function: Callable[..., T], most: int = 1024) -> Callable[..., T]:
    """With a cache of its results. Outside the engine, a plain `lru_cache` would pin the sizes that it is given."""
    cached = functools.lru_cache(maxsize=most)(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        return cached(*arguments)

    return call


def exactly_divided(size: Any, divisor: Any) -> int | None:
    """`size // divisor` if that leaves no remainder, or else None."""
    symbols = next((each._symbols for each in (size, divisor) if type(each) is SymbolicInt), None)
    if symbols is None:
        return None if size % divisor else size // divisor
    found = exact_quotient(*[symbols.facts.simplified(getattr(each, "_expression", each)) for each in (size, divisor)])
    return None if found is None else symbols.number(found)


def when_large(size: Any) -> int:
    """Its value if every open axis is long, for a choice that is made once for all sizes and changes only speed."""
    if type(size) is not SymbolicInt:
        return size
    ranges = size._symbols.facts.ranges
    try:
        return size._expression.at([min(max(low, 2**20), high) for low, high in ranges])
    except ZeroDivisionError:
        return at_hand(size)


def quoted(size: Any, words: str) -> str:
    """For a message that a graph keeps: the number, or words for it if it is open."""
    return words if is_open(size) else str(size)


def is_open(value: Any) -> bool:
    """Whether it is an open size or a Span, or a tuple or list that holds one."""
    return any(map(is_open, value)) if isinstance(value, tuple | list) else type(value) in (SymbolicInt, Span)
