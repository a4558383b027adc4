"""Argument checks. Every error opens with the name of the user's call."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from sporo._core.base.callsite import user_call

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def error(kind: type[E], message: str) -> E:
    """An exception to raise: `raise check.error(ValueError, "what is wrong; what would work.")`."""
    return kind(f"{user_call()}: {message}")


def named(failure: E) -> E:
    """A kernel's own error, which knows no call, with the user's call put before its message."""
    prefix = f"{user_call()}: "
    if len(failure.args) == 1 and not str(failure).startswith(prefix):
        failure.args = (f"{prefix}{failure}",)
    return failure


def integer(name: str, value: Any, minimum: int | None = None) -> int:
    """Accept an int, a NumPy integer or a one-element integer tensor, but no bool."""
    if type(value) is not int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise error(TypeError, f"{name} must be an int, not {type(value).__name__}.")
        value = operator.index(value)
    if minimum is not None and value < minimum:
        raise error(ValueError, f"{name} must be at least {minimum}, but is {value}.")
    return int(value)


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
    value, count = integer("axis", value), max(ndim, 1)
    if not -count <= value < count:
        raise error(ValueError, f"axis {value} is outside [{-count}, {count}) for a tensor of {ndim} dimensions.")
    return value % count


def axes(values: Any, ndim: int) -> tuple[int, ...]:
    """Normalise and sort the axes of a reduction. None and an empty sequence mean all."""
    found = [] if values is None else [axis(value, ndim) for value in integers("axis", values)]
    if len(set(found)) < len(found):
        raise error(ValueError, f"axes {values} name one axis twice.")
    return tuple(sorted(found) if found and ndim else range(ndim))


def choice(name: str, value: T, options: Iterable[T]) -> T:
    options = tuple(options)
    if value not in options:
        raise error(ValueError, f"{name} must be one of {', '.join(map(repr, options))}, but is {value!r}.")
    return value


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that all of `shapes` broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for each in shapes:
        for position, size in enumerate(each, len(result) - len(each)):
            if result[position] == 1:
                result[position] = size
            elif size not in (1, result[position]):
                listed = " and ".join(str(tuple(each)) for each in shapes)
                raise error(ValueError, f"shapes {listed} do not broadcast: aligned sizes must be equal, or 1.")
    return tuple(result)
