"""Turning what holds open sizes into Python functions of the variables, which are quick to call for each new size."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.base.symbolic.facts import Condition
from sporo._core.base.symbolic.numbers import Real, Symbolic, expression_of
from sporo._core.base.symbolic.polynomials import Polynomial, spelled
from sporo._core.base.symbolic.spans import Span


@dataclasses.dataclass(frozen=True, eq=False)
class Deferred:
    """A call that waits for the values of the sizes in its arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def waits(thing: Any) -> bool:
    """Whether it is a symbol or a Deferred, or a tuple or a list that holds one."""
    if isinstance(thing, tuple | list):
        return any(map(waits, thing))
    return isinstance(thing, Symbolic | Span | Deferred)


class _Source:
    """The lines of a function. Each computes one thing, once."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = {}  # of its globals
        self.lines: dict[str, str] = {}  # each expression, and the name that it gets

    def name_of(self, thing: Any) -> str:
        thing = expression_of(thing)
        if isinstance(thing, Polynomial):
            text = spelled(thing)
        elif isinstance(thing, Real):
            text = self._call(thing.operation, [thing.left, thing.right])
        elif isinstance(thing, Deferred):
            text = self._call(thing.function, thing.arguments)
        elif isinstance(thing, Span):
            text = self._call(range, [thing.start, thing.stop, thing.step])
        elif waits(thing):
            text = f"({self._listed(thing)})"
        else:
            self.names[name := f"fixed{id(thing)}"] = thing
            return name
        return self.lines.setdefault(text, f"found{len(self.lines)}")

    def _call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> str:
        return f"{self.name_of(function)}({self._listed(arguments)})"

    def _listed(self, items: Sequence[Any]) -> str:
        return "".join([f"{self.name_of(item)}, " for item in items])


def _defined(count: int, body: list[str], names: dict[str, Any]) -> Callable[..., Any]:
    parameters = ", ".join([f"n{index}" for index in range(count)])
    made: dict[str, Any] = {}
    exec("\n    ".join([f"def formula({parameters}):", *body]), names, made)  # all of its text is written here
    return made["formula"]


def as_function(thing: Any, count: int) -> Callable[..., Any]:
    """From the values of `count` variables to `thing`, with its calls made. A list that holds a symbol is a tuple."""
    source = _Source()
    result = source.name_of(thing)
    return _defined(
        count, [*[f"{name} = {text}" for text, name in source.lines.items()], f"return {result}"], source.names
    )


def as_test(conditions: Sequence[Condition], count: int) -> Callable[..., bool]:
    """Whether they all hold. They are tried in order, since an earlier one may keep a later one from dividing by 0."""
    failures = [each.negated() for each in conditions]
    lines = [f"if {spelled(each.expression)} {each.relation} 0: return False" for each in failures]
    return _defined(count, [*lines, "return True"], {})
