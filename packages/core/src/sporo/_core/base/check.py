"""Argument checks. Each returns the value in its normal form, and an error opens with the name of the user's call."""

import enum
import math
import numbers
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, get_args

import numpy as np

from sporo._core.base.callsite import user_call
from sporo._core.base.symbolic.numbers import index
from sporo._core.base.symbolic.shortcuts import same, stretches

T = TypeVar("T")
E = TypeVar("E", bound=Exception)
Member = TypeVar("Member", bound=enum.Enum)


def error(kind: type[E], message: str) -> E:
    """An exception to raise: `raise check.error(ValueError, "what is wrong; what would work.")`."""
    return kind(f"{user_call()}: {message}")


def named(failure: E) -> E:
    """A kernel's own error, which knows no call, with the user's call put before its message."""
    prefix = f"{user_call()}: "
    if len(failure.args) == 1 and not str(failure).startswith(prefix):
        failure.args = (f"{prefix}{failure}",)
    return failure


def integer(name: str, value: Any, minimum: int | None = None, maximum: int | None = None) -> int:
    """Accept an int, a NumPy integer or a one-element integer tensor, but no bool."""
    if type(value) is not int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise error(TypeError, f"{name} must be an int, not {type(value).__name__}.")
        value = index(value)
    if minimum is not None and value < minimum:
        raise error(ValueError, f"{name} must be at least {minimum}, but is {value}.")
    if maximum is not None and value > maximum:
        raise error(ValueError, f"{name} must be at most {maximum}, but is {value}.")
    return value


def optional_integer(name: str, value: Any, minimum: int = 1) -> int | None:
    return None if value is None else integer(name, value, minimum)


def pair(name: str, value: Any, minimum: int = 1) -> tuple[int, int]:
    """One int for both, or two."""
    values = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(values) != 2:
        raise error(ValueError, f"{name} must be an int or a pair of ints, not {value!r}.")
    return integer(name, values[0], minimum), integer(name, values[1], minimum)


def pairs(name: str, values: Any, minimum: int = 1) -> list[tuple[int, int]]:
    """A list or a tuple of pairs, or a matrix of two columns."""
    rows = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(rows, list | tuple) or not rows:
        raise error(TypeError, f"{name} must be a list of pairs of ints, not {values!r}.")
    return [pair(name, row, minimum) for row in rows]


def integers(name: str, values: Any, minimum: int | None = None) -> tuple[int, ...]:
    """Accept one integer, or a tuple, list, array or tensor of them."""
    if type(values) is tuple:
        for value in values:
            if type(value) is not int or (minimum is not None and value < minimum):
                break
        else:
            return values
    elif not isinstance(values, tuple | list | range):
        values = values.tolist() if getattr(values, "ndim", 0) else (values,)
    return tuple([integer(name, value, minimum) for value in values])


def shape(value: Any, name: str = "shape") -> tuple[int, ...]:
    return integers(name, value, minimum=0)


def axis(value: Any, ndim: int) -> int:
    """Normalise an axis to [0, ndim). A 0-d tensor takes 0 and -1."""
    if type(value) is int and -ndim <= value < ndim:
        return value % ndim
    value, count = int(integer("axis", value)), max(ndim, 1)
    if not -count <= value < count:
        raise error(ValueError, f"axis {value} is outside [{-count}, {count}) for a tensor of {ndim} dimensions.")
    return value % count


def axes(values: Any, ndim: int) -> tuple[int, ...]:
    """Normalise and sort the axes of a reduction. None and an empty sequence mean all."""
    found = [] if values is None else [axis(value, ndim) for value in integers("axis", values)]
    if len(set(found)) < len(found):
        raise error(ValueError, f"axes {values} name one axis twice.")
    return tuple(sorted(found) if found and ndim else range(ndim))


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "[]") -> float:
    """An int or a float from `low` to `high`. A round bracket in `ends` leaves that end out."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise error(TypeError, f"{name} must be a number, not {value!r}.")
    found = int(value) if isinstance(value, numbers.Integral) else float(value)
    if not (low < found < high or (found == low and ends[0] == "[") or (found == high and ends[1] == "]")):
        raise error(ValueError, f"{name} must be in {ends[0]}{low}, {high}{ends[1]}, but is {value}.")
    return found


def real(name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "[]") -> float:
    """`number`, as a float."""
    return float(number(name, value, low, high, ends))


def finite(name: str, value: Any) -> float:
    return real(name, value, ends="()")


def non_negative(name: str, value: Any) -> float:
    return real(name, value, 0, ends="[)")


def positive(name: str, value: Any) -> float:
    return real(name, value, 0, ends="()")


def fraction(name: str, value: Any) -> float:
    return real(name, value, 0, 1, "[)")


def interval(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise error(TypeError, f"{name} must be a pair (min, max), not {value!r}.")
    first, second = (real(name, end, low, high) for end in value)
    if first > second:
        raise error(ValueError, f"{name} must be (min, max) with min <= max, not {value}.")
    return first, second


def flag(name: str, value: Any) -> bool:
    """A bool and nothing else, since anything else is most often an argument in the wrong position."""
    if not isinstance(value, bool | np.bool_):
        raise error(TypeError, f"{name} must be True or False, not {value!r}.")
    return bool(value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise error(TypeError, f"{name} must be a str, not {value!r}.")
    return value


def path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise error(TypeError, f"{name} must be a path, not {value!r}.")
    return os.fsdecode(value)


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise error(TypeError, f"{name} must be callable, not {value!r}.")
    return value


def member(name: str, value: Any, kind: type[Member]) -> Member:
    if not isinstance(value, kind):
        choices = ", ".join(f"{kind.__name__}.{each.name}" for each in kind)
        raise error(TypeError, f"{name} must be one of {choices}, not {value!r}.")
    return value


def choice(name: str, value: T, options: Iterable[T]) -> T:
    options = tuple(options)
    if value not in options:
        raise error(ValueError, f"{name} must be one of {', '.join(map(repr, options))}, but is {value!r}.")
    return value


def instance(name: str, value: T, kind: Any) -> T:
    """`kind` is a class, or a union such as `Cell | None`."""
    if not isinstance(value, kind):
        options = ["None" if each is type(None) else f"a {each.__name__}" for each in get_args(kind) or [kind]]
        raise error(TypeError, f"{name} must be {' or '.join(options)}, not {type(value).__name__}.")
    return value


def optional_tensor(name: str, value: T) -> T:
    if value is not None and not hasattr(value, "asnumpy"):  # Tensor is in a layer above this one
        raise error(TypeError, f"{name} must be a Tensor or None, not {value!r}.")
    return value


def rank(x: Any, *ranks: int) -> None:
    """Accept as the input a Tensor with one of these numbers of axes."""
    if not hasattr(type(x), "asnumpy"):
        raise error(TypeError, f"the input must be a Tensor, not {type(x).__name__}.")
    if x.ndim not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise error(ValueError, f"the input has shape {x.shape}, but needs {wanted} dimensions.")


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that all of `shapes` broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for each in shapes:
        for position, size in enumerate(each, len(result) - len(each)):
            if same(result[position], 1):
                result[position] = size
            elif not same(size, 1) and size != result[position] and not stretches(size):
                if not stretches(result[position]):
                    listed = " and ".join(str(tuple(each)) for each in shapes)
                    raise error(ValueError, f"shapes {listed} do not broadcast: aligned sizes must be equal, or 1.")
                result[position] = size
    return tuple(result)
