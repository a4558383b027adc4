"""Ranges whose ends may be open sizes, which `range` itself would pin."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from sporo._core.base.symbolic.numbers import SymbolicInt, Symbols, index, larger, smaller


@dataclasses.dataclass(frozen=True)
class Span:
    start: Any
    stop: Any
    step: Any

    def __len__(self) -> Any:
        return larger(-((self.start - self.stop) // self.step), 0)

    def __bool__(self) -> bool:
        return bool(self.__len__())

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))


def span(start: Any, stop: Any = None, step: Any = 1) -> range:
    """`range`, or a Span, which has its ends, its step and its length."""
    if stop is None:
        start, stop = 0, start
    if Symbols.with_sizes and SymbolicInt in (type(start), type(stop), type(step)):
        return Span(start, stop, step)  # type: ignore[return-value]
    return range(start, stop, step)


def sliced(size: int, part: slice) -> range:
    """`range(size)[part]`"""
    if not Symbols.with_sizes:
        return range(size)[part]
    step = range(0, 0, 1 if part.step is None else part.step).step  # which refuses 0
    first, last = (0, size) if step > 0 else (size - 1, -1)
    start = first if part.start is None else place_of(index(part.start), size, step > 0)
    return span(start, last if part.stop is None else place_of(index(part.stop), size, step > 0), step)


def place_of(end: Any, size: Any, is_forward: bool) -> Any:
    """Where an end of a slice falls on an axis."""
    first, last = (0, size) if is_forward else (-1, size - 1)
    return larger(end + size, first) if end < 0 else smaller(end, last)
