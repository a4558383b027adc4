"""Sizes as the writers have them: an int, or a polynomial in the open axes of the inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from sporo._core.extension import Facts, Span, SymbolicInt, polynomials

Polynomial = polynomials.Polynomial
Dim = int | Polynomial


class Inexpressible(Exception):
    """The format cannot hold something. The writer adds the op and the user's line."""


class Part(NamedTuple):
    """The positions that a slice takes along one axis, as those of a `range`."""

    start: Dim
    stop: Dim
    step: Dim


def written(value: Any, facts: Facts) -> Any:
    """A shape or a primitive's field, with Polynomials for its open sizes and Parts for its ranges."""
    if type(value) is range:
        return Part(value[0], value[-1] + (1 if value.step > 0 else -1), value.step) if value else Part(0, 0, 1)
    if type(value) is Span:
        return Part(*written((value.start, value.stop, value.step), facts))
    if isinstance(value, tuple):
        items = [written(each, facts) for each in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    value = value._expression if type(value) is SymbolicInt else value
    return facts.simplified(value) if isinstance(value, Polynomial) else value


def is_static(value: Any) -> bool:
    return all(map(is_static, value)) if isinstance(value, tuple) else not isinstance(value, Polynomial)


def fixed(values: Sequence[Any]) -> list[int]:
    if not is_static(tuple(values)):
        raise Inexpressible("one of its settings depends on an open size, and the format needs a fixed one")
    return list(values)
