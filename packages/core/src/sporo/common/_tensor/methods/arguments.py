"""Reading the arguments of methods that have more than one form."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from sporo._core.base import check

UNSET: Any = object()
Method = TypeVar("Method", bound=Callable[..., Any])


def shares_text(function: Callable[..., Any]) -> Callable[[Method], Method]:
    """For a method that is a function of `ops` but for its signature: that function's text follows the method's."""

    def documented(method: Method) -> Method:
        method.__doc__ = f"{method.__doc__}\n\nIt calls `ops.{function.__name__}`:\n\n{inspect.getdoc(function)}"
        return method

    return documented


def sizes_of(arguments: tuple[Any, ...]) -> Any:
    """Sizes or axes, given one by one or as one sequence."""
    if len(arguments) != 1 or type(arguments[0]) is int:
        return arguments
    return arguments[0] if isinstance(arguments[0], tuple | list) or np.ndim(arguments[0]) else arguments


def either(name: str, value: Any, synonym: Any, default: Any = UNSET) -> Any:
    """The value of an argument that has two names."""
    given = [each for each in (value, synonym) if each is not UNSET]
    if len(given) == 2 or (not given and default is UNSET):
        raise check.error(TypeError, f"give the argument {name!r} once, by one of its names.")
    return given[0] if given else default
