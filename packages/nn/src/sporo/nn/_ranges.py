"""Checks of the settings of optimizers, schedules, callbacks and their kin."""

import numbers
from collections.abc import Iterable
from typing import Any, TypeVar

T = TypeVar("T")

FRACTION, POSITIVE, NOT_NEGATIVE = "[0, 1)", "(0, inf)", "[0, inf)"


def name_of(owner: object) -> str:
    return owner if isinstance(owner, str) else type(owner).__name__


def number(owner: object, name: str, value: Any, interval: str = NOT_NEGATIVE) -> float:
    """`value` as a float, if it lies in an interval that is written as in "[0, 1)"."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name_of(owner)}: {name} must be a number, not {type(value).__name__}.")
    real, (low, high) = float(value), map(float, interval[1:-1].split(","))
    if not (low < real < high or (real == low and interval[0] == "[") or (real == high and interval[-1] == "]")):
        raise ValueError(f"{name_of(owner)}: {name} must be in {interval}, but is {value}.")
    return real


def count(owner: object, name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name_of(owner)}: {name} must be an int, not {type(value).__name__}.")
    if int(value) < minimum:
        raise ValueError(f"{name_of(owner)}: {name} must be at least {minimum}, but is {value}.")
    return int(value)


def flag(owner: object, name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name_of(owner)}: {name} must be True or False, not {value!r}.")
    return value


def choice(owner: object, name: str, value: T, options: Iterable[T]) -> T:
    options = tuple(options)
    if value not in options:
        raise ValueError(f"{name_of(owner)}: {name} must be one of {', '.join(map(repr, options))}, but is {value!r}.")
    return value
