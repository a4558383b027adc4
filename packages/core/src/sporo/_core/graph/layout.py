"""What an executor is given: the steps of a Program with their plans, and where their values live."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sporo._core.backend.plans import Plan
from sporo._core.backend.timing import timed
from sporo._core.dispatch.layers import nested_scope
from sporo._core.graph.ir import Graph, Node, Origin, Var
from sporo._core.tensor.spec import Spec

Address = tuple[int, int]  # a position in the list of buffers, and a byte offset


class Step(NamedTuple):
    node: Node
    plan: Plan
    addresses: list[Address]  # of its inputs, then its outputs

    def timed(self, run: Callable[..., None], *arguments: object) -> None:
        timed(self.node.primitive, self.node.specs, nested_scope(self.node.origin.scope), run, *arguments)


class Outline(NamedTuple):
    """All that is the same at every size. The list of buffers is the inputs, the constants, the outputs, the arena."""

    graph: Graph
    nodes: list[Node]  # the steps
    kinds: list[int]  # of each step. Steps of one kind share a plan
    code: memoryview  # for each step, its kind and then, for each input and output, a position in the list and a block
    starts: list[int]  # where each step begins in the code, and where the last one ends
    written: frozenset[int]  # the inputs that change in place
    appended: dict[int, int]  # the outputs that are an input and a little more, with that input's position
    memo: dict[type, Any]  # what an executor has worked out from all this


class Layout(NamedTuple):
    outline: Outline
    plans: Sequence[Plan]  # for each kind of step
    offsets: list[int]  # of each block, in bytes
    arena_size: int
    constants: Sequence[Any]
    outputs: Sequence[Spec]
    resize: Callable[[Any], Any] | None  # gives what is in the outline at these sizes, if it has open ones

    def code(self, first: int, stop: int) -> memoryview:
        return self.outline.code[self.outline.starts[first] : self.outline.starts[stop]]

    def step(self, number: int) -> Step:
        node, places = self.outline.nodes[number], self.code(number, number + 1)[1:]
        if (resize := self.resize) is not None:
            inputs, outputs = [tuple([Var(resize(var.spec)) for var in each]) for each in (node.inputs, node.outputs)]
            node = Node(resize(node.primitive), inputs, outputs, node.origin)
        addresses = [(position, self.offsets[block]) for position, block in zip(places[::2], places[1::2], strict=True)]
        return Step(node, self.plans[self.outline.kinds[number]], addresses)

    def steps(self) -> list[Step]:
        return list(map(self.step, range(len(self.outline.nodes))))


def locate(error: Exception, origin: Origin) -> None:
    """A replay has no frame of the user's to show, so the message gives the line that the step came from."""
    if origin.line[0] and len(error.args) == 1:
        error.args = (f"{origin.scope}: {error} (at {origin.line[0]}, line {origin.line[1]})",)
