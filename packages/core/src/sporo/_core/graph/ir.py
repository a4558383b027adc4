"""The graph: pure, typed and in execution order."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value


class Var:
    __slots__ = ("spec",)

    def __init__(self, spec: Spec) -> None:
        self.spec = spec


class Origin(NamedTuple):
    """Where a node came from: the user's line, and the path of the Cell that was running."""

    line: tuple[str, int] = ("", 0)
    scope: str = ""


@dataclasses.dataclass(slots=True, eq=False)
class Node:
    primitive: Primitive
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    origin: Origin

    @property
    def specs(self) -> tuple[Spec, ...]:
        return tuple([var.spec for var in self.inputs])

    def renamed(self, names: Mapping[Var, Var]) -> Node:
        return Node(self.primitive, tuple([names.get(var, var) for var in self.inputs]), self.outputs, self.origin)


@dataclasses.dataclass(slots=True, eq=False)
class Graph:
    inputs: list[Var]
    constants: dict[Var, Value]
    nodes: list[Node]
    outputs: list[Var]
    writes: dict[Var, Var]  # an input, and what its tensor holds after the call

    def results(self) -> list[Var]:
        return [*self.outputs, *self.writes.values()]

    def with_nodes(self, nodes: Iterable[Node], names: Mapping[Var, Var] | None = None) -> Graph:
        """The same inputs with other nodes. `names` gives the new names of results that have one."""
        names = names or {}
        outputs = [names.get(var, var) for var in self.outputs]
        writes = {target: names.get(var, var) for target, var in self.writes.items()}
        return Graph(self.inputs, self.constants, list(nodes), outputs, writes)

    def users(self) -> defaultdict[Var, list[int]]:
        """The positions of the nodes that read each Var, in order. A result is read at `len(nodes)`."""
        found = defaultdict(list)
        for position, node in enumerate(self.nodes):
            for var in node.inputs:
                found[var].append(position)
        for var in self.results():
            found[var].append(len(self.nodes))
        return found
