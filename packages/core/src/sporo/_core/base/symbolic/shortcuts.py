"""Comparisons for code that takes a shortcut at some sizes, and whose general way is right at those too.

Of an open size they say True only if that holds at every size, and so they record no guard.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sporo._core.base.symbolic.facts import comparison
from sporo._core.base.symbolic.numbers import SymbolicInt, Symbols
from sporo._core.base.symbolic.polynomials import exact_quotient
from sporo._core.base.symbolic.spans import Span


def _surely(difference: Any, relation: str) -> bool:
    if type(difference) is not SymbolicInt:
        return bool(difference == 0 if relation == "==" else difference >= 0)
    return difference._symbols.facts.decides(comparison(difference._expression, relation)) is True


def same(a: Any, b: Any) -> bool:
    """`a == b`, for sizes, ranges and tuples of them."""
    if not Symbols.with_sizes:
        return a == b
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


def exactly_divided(size: Any, divisor: Any) -> int | None:
    """`size // divisor` if that leaves no remainder, or else None."""
    symbols = next((each._symbols for each in (size, divisor) if type(each) is SymbolicInt), None)
    if symbols is None:
        return None if size % divisor else size // divisor
    found = exact_quotient(*[symbols.facts.simplified(getattr(each, "_expression", each)) for each in (size, divisor)])
    return None if found is None else symbols.number(found)


def when_large(size: Any) -> int:
    """Its value if every open axis is long, by which to put strides in one order for all sizes."""
    return size._expression.at([2**20] * len(size._symbols.values)) if type(size) is SymbolicInt else size


def is_open(value: Any) -> bool:
    """Whether it is an open size or a Span, or a tuple or list that holds one."""
    return any(map(is_open, value)) if isinstance(value, tuple | list) else type(value) in (SymbolicInt, Span)
