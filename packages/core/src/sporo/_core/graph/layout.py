"""What an executor is given: the steps of a Program, and where their values live."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from sporo._core.backend.plans import Plan
from sporo._core.backend.timing import timed
from sporo._core.dispatch.layers import nested_scope
from sporo._core.graph.ir import Node, Origin
from sporo._core.graph.memory import Address


class Step(NamedTuple):
    node: Node
    plan: Plan
    addresses: list[Address]  # of its inputs, then its outputs

    def timed(self, run: Callable[..., None], *arguments: object) -> None:
        timed(self.node.primitive, self.node.specs, nested_scope(self.node.origin.scope), run, *arguments)


class Layout(NamedTuple):
    """An Address counts in the list of the inputs, the constants, the outputs and the arena."""

    steps: list[Step]
    constants: list[object]
    output_sizes: list[int]
    arena_size: int
    written: frozenset[int]  # the inputs that change in place


def locate(error: Exception, origin: Origin) -> None:
    """A replay has no frame of the user's to show, so the message gives the line that the step came from."""
    if origin.line[0] and len(error.args) == 1:
        error.args = (f"{origin.scope}: {error} (at {origin.line[0]}, line {origin.line[1]})",)
