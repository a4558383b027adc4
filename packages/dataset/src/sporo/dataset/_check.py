"""Argument checks. Each returns the value in its normal form, or raises an error that names the call."""

from __future__ import annotations

import enum
import math
import numbers
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

Member = TypeVar("Member", bound=enum.Enum)
PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
Names = str | Sequence[str]


class DataError(RuntimeError, ValueError):
    """Bad data, or a failure while processing it. MindSpore programs catch this as a RuntimeError."""


def integer(call: str, name: str, value: Any, low: float = 0, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{call}: {name} must be an int, not {value!r}.")
    number(call, name, value, low, high)
    return int(value)


def number(call: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{call}: {name} must be a number, not {value!r}.")
    if not low <= float(value) <= high:
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{call}: {name} must be {bounds}, not {value}.")
    return float(value)


def positive(call: str, name: str, value: Any) -> float:
    if number(call, name, value) <= 0:
        raise ValueError(f"{call}: {name} must be above 0, not {value}.")
    return float(value)


def optional(call: str, name: str, value: Any, low: int = 1) -> int | None:
    return None if value is None else integer(call, name, value, low)


def flag(call: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{call}: {name} must be True or False, not {value!r}.")
    return bool(value)


def interval(call: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise TypeError(f"{call}: {name} must be a pair (min, max), not {value!r}.")
    first, second = (number(call, name, end, low, high) for end in value)
    if first > second:
        raise ValueError(f"{call}: {name} must be (min, max) with min <= max, not {value}.")
    return first, second


def pair(call: str, name: str, value: Any, low: int = 1) -> tuple[int, int]:
    """One int for both, or two."""
    values = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(values) != 2:
        raise ValueError(f"{call}: {name} must be an int or a pair of ints, not {value!r}.")
    return integer(call, name, values[0], low), integer(call, name, values[1], low)


def member(call: str, name: str, value: Any, kind: type[Member]) -> Member:
    if not isinstance(value, kind):
        choices = ", ".join(f"{kind.__name__}.{choice.name}" for choice in kind)
        raise TypeError(f"{call}: {name} must be one of {choices}, not {value!r}.")
    return value


def function(call: str, name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{call}: {name} must be callable, not {value!r}.")
    return value


def names(call: str, name: str, value: Any) -> tuple[str, ...]:
    """One column name or several, all different."""
    found = (value,) if isinstance(value, str) else value
    if not isinstance(found, list | tuple) or not all(isinstance(item, str) for item in found):
        raise TypeError(f"{call}: {name} must be a column name or a list of them, not {value!r}.")
    if not found or len(set(found)) != len(found):
        raise ValueError(f"{call}: {name} must be one or more different column names, not {list(found)}.")
    return tuple(found)


def positions(call: str, wanted: Any, columns: Sequence[str]) -> list[int]:
    """Where each wanted column is."""
    wanted = names(call, "the columns", wanted)
    for name in wanted:
        if name not in columns:
            raise DataError(f"{call}: there is no column {name!r}; the columns are {list(columns)}.")
    return [columns.index(name) for name in wanted]


def dtype(call: str, value: Any) -> np.dtype[Any]:
    """A sporo or NumPy type, as a NumPy one."""
    import sporo

    if isinstance(value, sporo.Type):
        return np.dtype(str if value == sporo.string else sporo.dtype_to_nptype(value))
    try:
        if value is not None and np.dtype(value).kind != "O":
            return np.dtype(value)
    except TypeError:
        pass
    raise TypeError(f"{call}: {value!r} is not a data type; pass one such as sporo.float32 or numpy.float32.")


def path(call: str, name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{call}: {name} must be a path, not {value!r}.")
    return os.fsdecode(value)


def choice(call: str, name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{call}: {name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def text(call: str, name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{call}: {name} must be a str, not {value!r}.")
    return value


def folder(call: str, value: PathLike) -> str:
    if not os.path.isdir(path := os.fspath(value)):
        raise ValueError(f"{call}: the folder {path} does not exist or is not a folder.")
    return path


def paths(call: str, value: Any) -> list[str]:
    found = [os.fspath(path) for path in (value if isinstance(value, list | tuple) else [value])]
    if not found:
        raise ValueError(f"{call}: the list of files is empty.")
    return found


def hints(call: str, options: dict[str, Any]) -> None:
    """Check the keywords that only tune MindSpore's engine, and refuse any other."""
    for name, value in options.items():
        if name in ("cache", "callbacks", "offload", "schema"):
            if value:
                raise NotImplementedError(f"{call}: {name} is not supported; leave it out.")
        elif name == "prefetch_size":
            optional(call, name, value)
        elif name != "max_rowsize":
            raise TypeError(f"{call}: unexpected keyword argument {name!r}.")
