"""A model as both formats have it: named values, and steps that apply the format's operators to them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from sporo import Type
from sporo._core.extension import Array

CONSTANT = "Constant"  # the operator whose result is its attribute `value`


class Port(NamedTuple):
    """An input or an output. A size that varies is None or a name, and an unknown shape or dtype is None."""

    name: str
    dtype: Type | None
    shape: tuple[int | str | None, ...] | None


@dataclasses.dataclass(eq=False)
class Step:
    """An input or output named "" is an optional one that is left out."""

    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    name: str = ""
    has_effect: bool = False

    def bodies(self) -> list[Body]:
        return [value for value in self.attributes.values() if isinstance(value, Body)]

    def needs(self) -> list[str]:
        """The names that it reads, itself or in its bodies, which must not be recursive."""
        return [*filter(None, self.inputs), *[name for body in self.bodies() for name in body.free_names()]]


@dataclasses.dataclass(eq=False)
class Body:
    """A graph, a branch or a function. It may read the names of the bodies around it."""

    inputs: list[Port]
    steps: list[Step]
    outputs: list[Port]

    def own_names(self) -> set[str]:
        return {port.name for port in self.inputs} | {name for step in self.steps for name in step.outputs}

    def free_names(self) -> list[str]:
        own = self.own_names()
        read = [*[name for step in self.steps for name in step.needs()], *[port.name for port in self.outputs]]
        return list(dict.fromkeys(name for name in read if name not in own))

    def nested(self) -> Iterator[Body]:
        """This body and all that it leads to, each once."""
        seen, pending = {self}, [self]
        while pending:
            yield (body := pending.pop())
            inner = [each for step in body.steps for each in step.bodies() if each not in seen]
            pending += dict.fromkeys(inner)
            seen.update(inner)

    def all_steps(self) -> Iterator[Step]:
        return (step for body in self.nested() for step in body.steps)

    def drop_dead_steps(self) -> None:
        needed, kept = {port.name for port in self.outputs}, []
        for step in reversed(self.steps):
            if step.has_effect or not needed.isdisjoint(step.outputs):
                needed.update(step.needs())
                kept.append(step)
        self.steps = kept[::-1]


@dataclasses.dataclass(eq=False)
class Model:
    body: Body
    weights: dict[str, Array]
    frozen: set[str]  # the weights that are state, and not trained
