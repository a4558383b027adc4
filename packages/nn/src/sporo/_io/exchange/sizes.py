"""Integers that vary with the sizes of the inputs, and formulas that give them.

A network with a dynamic input is traced at several sizes. An integer that differs between the traces is a `Size`.
"""

from __future__ import annotations

import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

_RECENT = 12  # how many sizes are tried in products and sums
_LARGEST_DIVISOR = 64


class Inexpressible(Exception):
    """The format cannot hold something. The writer adds the op and the user's line."""


def _arithmetic(function: Callable[[int, int], int]) -> Callable[[Size, Dim], Dim]:
    def method(self: Size, other: Dim) -> Dim:
        return size_of([function(value, at(other, sample)) for sample, value in enumerate(self.values)])

    return method


class Size:
    """An integer's value in each trace. They are not all equal."""

    def __init__(self, values: Sequence[int]) -> None:
        self.values = tuple(values)

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(lambda mine, other: other - mine)
    __floordiv__ = _arithmetic(operator.floordiv)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.values == other.values

    def __hash__(self) -> int:
        return hash(self.values)

    def __index__(self) -> int:
        raise Inexpressible("one of its settings depends on a dynamic size, and the format needs a fixed one")

    def __repr__(self) -> str:
        return f"Size{self.values}"


Dim = int | Size


def size_of(values: Sequence[int]) -> Dim:
    return int(values[0]) if len(set(values)) == 1 else Size([int(value) for value in values])


def at(value: Any, sample: int) -> Any:
    """A size, or a tuple of them, as one trace had it."""
    if isinstance(value, tuple):
        return tuple([at(each, sample) for each in value])
    return value.values[sample] if isinstance(value, Size) else value


def is_static(value: Any) -> bool:
    return all(map(is_static, value)) if isinstance(value, tuple) else not isinstance(value, Size)


def fixed(values: Sequence[Dim]) -> list[int]:
    return [operator.index(value) for value in values]


class Span(NamedTuple):
    """A range whose ends may vary. `stop` is just past the last position."""

    start: Dim
    stop: Dim
    step: Dim


def merged(samples: Sequence[Any]) -> Any:
    """One value for what each trace had in the same place, with Sizes where integers differ and Spans for ranges."""
    first = samples[0]
    if isinstance(first, range):
        ends = [
            (each[0], each[-1] + (1 if each.step > 0 else -1), each.step) if each else (0, 0, 1) for each in samples
        ]
        return Span(*merged(ends))
    if isinstance(first, tuple) and all(len(each) == len(first) for each in samples):
        items = [merged(each) for each in zip(*samples, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else tuple(items)
    if type(first) is int:
        return size_of(samples)
    if type(first) is str and len(set(samples)) > 1:  # an error's message that quotes a size
        return re.sub(r"\d+", "N", first)
    if any(each != first for each in samples):
        raise Inexpressible("a setting that is no integer, or a number of axes, depends on a dynamic size")
    return first


class Formula(NamedTuple):
    """Its operands are ints, Formulas, or Sizes that some tensor has along an axis. None of them divides a negative."""

    operation: str  # add, sub, mul, floor_divide or minimum
    left: Term
    right: Term


Term = int | Size | Formula


def products(known: Sequence[Size]) -> Iterator[tuple[Size, Term]]:
    """Each known size, and then products of the first and the last few, each with its formula."""
    yield from zip(known, known, strict=True)
    few = _few(known)
    for count in (2, 3, 4):
        for factors in itertools.combinations_with_replacement(few, count):
            term: Term = factors[0]
            for factor in factors[1:]:
                term = Formula("mul", term, factor)
            if isinstance(product := math.prod(factors), Size):
                yield product, term


def _few(known: Sequence[Size]) -> list[Size]:
    return list(dict.fromkeys([*known[: _RECENT // 2], *known[-_RECENT // 2 :]]))


def _shifted(term: Term, offset: int) -> Term:
    return Formula("add" if offset > 0 else "sub", term, abs(offset)) if offset else term


def _linear(size: Size, basis: Size, term: Term) -> Term | None:
    """a * basis + b. Two traces settle a and b, and the others check them."""
    other = next(sample for sample, value in enumerate(basis.values) if value != basis.values[0])
    scale = (size.values[other] - size.values[0]) // (basis.values[other] - basis.values[0])
    offset = size - basis * scale
    return _shifted(term if scale == 1 else Formula("mul", term, scale), offset) if isinstance(offset, int) else None


def _divided(size: Size, basis: Size, term: Term) -> Term | None:
    """(basis + b) // d, if the traces leave only one b possible or every division is exact."""
    for divisor in range(2, _LARGEST_DIVISOR + 1):
        lowest = [value * divisor - each for value, each in zip(size.values, basis.values, strict=True)]
        if max(lowest) - min(lowest) == divisor - 1 or not any(lowest):
            return Formula("floor_divide", _shifted(term, max(lowest)), divisor)
    return None


def _clipped(size: Size, basis: Size, term: Term) -> Term | None:
    """min(basis, c), or what that leaves of the basis."""
    for part in (size, basis - size):
        if isinstance(part, Size) and part.values == tuple([min(each, max(part.values)) for each in basis.values]):
            clipped = Formula("minimum", term, max(part.values))
            return clipped if part is size else Formula("sub", term, clipped)
    return None


def formula_for(size: Size, known: Sequence[Size]) -> Term:
    """`size` in terms of the known ones. The inputs' come first in `known`, so they are preferred."""
    if size in known:
        return size
    bases = list(products(known))
    for form, candidates in ((_linear, bases), (_clipped, bases[: len(known)]), (_divided, bases)):
        for basis, term in candidates:
            if (found := form(size, basis, term)) is not None:
                return found
    for other, sign in itertools.product(_few(known), (1, -1)):
        rest = size - other * sign
        for basis, term in bases if isinstance(rest, Size) else ():
            if (found := _linear(rest, basis, term)) is not None:  # type: ignore[arg-type]
                return Formula("add" if sign > 0 else "sub", found, other)
    raise Inexpressible(
        f"it needs a number that follows the dynamic sizes by no simple rule: {size.values} in the traces"
    )
