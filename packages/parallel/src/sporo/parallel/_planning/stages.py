"""Pipelines: giving each node a stage and a turn, and keeping the nodes of one stage.

A cell's `pipeline_stage` and the number of a micro-batch are in the scopes of their nodes. Stage s takes the forward
pass of micro-batch i at turn 2i + s and the backward pass at 2i + 2p - 1 - s, which for p stages is the order
one-forward-one-backward. Tensors cross between turns. All ranks follow this one timetable, so none can deadlock.
What depends only on the batch and on state that no stage owns is *common*: each stage that needs it computes it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sporo._core.extension import GRADIENT, Graph, Node, Origin, Spec, Var, add
from sporo.communication._primitives import Collective, Exchange
from sporo.parallel._mesh import Mesh

_BEFORE_THE_STEP = -1


def _number_in(node: Node, word: str) -> int | None:
    found = re.findall(rf"/{word} (\d+)", node.origin.scope)
    return int(found[-1]) if found else None


def _is_backward(node: Node) -> bool:
    return GRADIENT in node.origin.scope


def _stage_of(node: Node, homes: Mapping[Var, int]) -> int | None:
    """By its cell, or else by its operands. None if they are all common."""
    anchors = [var for var in node.inputs if var in homes]
    given = _number_in(node, "stage")
    if not anchors:
        return (given or 0) if node.primitive.has_effect and not isinstance(node.primitive, Collective) else None
    if given is not None and not (node.primitive is add and _is_backward(node)):
        return given
    stages = [homes[var] for var in anchors if var.spec.size > 1] or [homes[var] for var in anchors]
    return min(stages) if _is_backward(node) else max(stages)


def owners_in(graph: Graph, weights: Collection[Var], stages: int) -> dict[Var, int]:
    """Each Parameter of the forward pass belongs to the stage that first uses it."""
    owners: dict[Var, int] = {}
    homes: dict[Var, int] = {}
    unplaced: dict[Var, set[Var]] = {var: {var} for var in weights}  # the weights that a common Var comes from
    named = set()
    for node in graph.nodes:
        if _is_backward(node):
            break
        given = _number_in(node, "stage")
        named.add(given)
        sources = set().union(*[unplaced.get(var, ()) for var in node.inputs])
        stage = given if given is not None and sources else _stage_of(node, homes)
        if stage is None:
            unplaced.update(dict.fromkeys(node.outputs, sources))
        else:
            homes.update(dict.fromkeys(node.outputs, stage))
            owners = dict.fromkeys(sources, stage) | owners
    if (found := sorted(named - {None})) != list(range(stages)):  # type: ignore[type-var]
        raise ValueError(
            f"pipeline_stages is {stages}, so the cells need each pipeline_stage from 0 to {stages - 1}, "
            f"but they have {found or 'none'}."
        )
    return owners


class _Place(NamedTuple):
    turn: int
    stage: int


class Timetable:
    """`owners` gives the stages of the stored inputs. The `batch` comes from stage 0."""

    def __init__(self, graph: Graph, owners: Mapping[Var, int], batch: Collection[Var], stages: int) -> None:
        self.graph, self.owners, self.batch, self.stages = graph, owners, batch, stages
        self.homes, self.turns = dict(owners), dict.fromkeys(owners, _BEFORE_THE_STEP)
        self.places: dict[Node, _Place] = {}
        self.makers: dict[Var, Node] = {}  # of the common Vars
        backward = [position for position, node in enumerate(graph.nodes) if _is_backward(node)]
        latest = 0
        for position, node in enumerate(graph.nodes):
            stage = _stage_of(node, self.homes)
            if stage is None:
                self.makers.update(dict.fromkeys(node.outputs, node))
                continue
            is_update = bool(backward) and position > backward[-1]
            ready = [self.turns[var] + (self.homes[var] != stage) for var in node.inputs if var in self.homes]
            turn = max([latest if is_update else self._slot(node, stage), *ready])
            latest = latest if is_update else max(latest, turn)
            self.places[node] = _Place(turn, stage)
            self.homes.update(dict.fromkeys(node.outputs, stage))
            self.turns.update(dict.fromkeys(node.outputs, turn))
        self.end = max([0, *self.turns.values()]) + 1
        self.transfers = self._transfers()

    def _slot(self, node: Node, stage: int) -> int:
        number = _number_in(node, "micro-batch")
        if number is None:
            return 0
        return 2 * number + (2 * self.stages - 1 - stage if _is_backward(node) else stage)

    def _results(self, stage: int) -> list[Var]:
        written = [var for target, var in self.graph.writes.items() if self.owners.get(target, stage) == stage]
        return [*self.graph.outputs, *written]

    def _common_nodes(self, wanted: Iterable[Var], done: set[Node]) -> list[Node]:
        """Those that the wanted Vars need and that are not done yet, each after its operands."""
        found, pending = [], [self.makers[var] for var in wanted if var in self.makers][::-1]
        while pending:
            missing = [self.makers[v] for v in pending[-1].inputs if v in self.makers and self.makers[v] not in done]
            if missing:
                pending += missing[::-1]
            elif (node := pending.pop()) not in done:
                done.add(node)
                found.append(node)
        return found

    def _transfers(self) -> dict[int, list[tuple[Var, int, int]]]:
        """After each turn: a Var, the stage that has it, and one that is about to need it."""
        due: dict[tuple[Var, int], int] = {}
        for stage in range(self.stages):
            needs = [(var, at.turn) for node, at in self.places.items() if at.stage == stage for var in node.inputs]
            needs += [(var, self.end) for var in self._results(stage)]
            needs += [(var, 0) for node in self._common_nodes([v for v, _ in needs], set()) for var in node.inputs]
            for var, turn in needs:
                if var in self.batch and stage:
                    due[var, stage] = _BEFORE_THE_STEP
                elif self.homes.get(var, stage) != stage:
                    due[var, stage] = min(turn - 1, due.get((var, stage), turn))
        transfers = defaultdict(list)
        for (var, stage), turn in due.items():
            transfers[turn].append((var, self.homes.get(var, 0), stage))
        return transfers

    def graph_of(self, mesh: Mesh) -> Graph:
        """Inputs that other stages own are empty in it."""
        stage, graph, turns = mesh.stage, self.graph, defaultdict(list)
        for node, place in self.places.items():
            if place.stage == stage:
                turns[place.turn].append(node)
        nodes: list[Node] = []
        done: set[Node] = set()
        names: dict[Var, Var] = {}  # of what has arrived
        for turn in range(_BEFORE_THE_STEP, self.end):
            for node in turns[turn]:
                nodes += [each.renamed(names) for each in (*self._common_nodes(node.inputs, done), node)]
            sent = [(var, target) for var, source, target in self.transfers[turn] if source == stage]
            received = [(var, source) for var, source, target in self.transfers[turn] if target == stage]
            if sent or received:
                names.update({var: Var(var.spec) for var, _ in received})
                sources = tuple([(source, var.spec) for var, source in received])
                exchange = Exchange(mesh.group_along(-1), "a pipeline", tuple([to for _, to in sent]), sources)
                arrived = tuple([names[var] for var, _ in received])
                nodes.append(Node(exchange, tuple([var for var, _ in sent]), arrived, Origin()))
        nodes += [node.renamed(names) for node in self._common_nodes(self._results(stage), done)]
        own = graph.with_nodes(nodes, names)
        absent = {var for var in graph.inputs if self.owners.get(var, stage) != stage}
        own.inputs = [Var(Spec((0,), var.spec.dtype)) if var in absent else var for var in graph.inputs]
        own.writes = {target: var for target, var in own.writes.items() if target not in absent}
        return own
