"""The passes of the planner: each is a function from a Graph to a new Graph with the same list of inputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from sporo._core.extension import (
    Graph,
    Node,
    Origin,
    Primitive,
    Recorder,
    Spec,
    Var,
    box,
    conform,
    drop_dead_code,
    drop_identities,
    infer,
    merge_common_subexpressions,
    operand_of,
    outside_layers,
    read,
    recognise_idioms,
)
from sporo.communication._primitives import AllReduce, FinishSum, StartSum, specs_of
from sporo.parallel._mesh import Mesh
from sporo.parallel._planning.moves import PARTIAL, WHOLE, Hint, Replace, resized, share_sent
from sporo.parallel._planning.roles import Role
from sporo.parallel._planning.rules import on_one_side
from sporo.parallel._planning.search import Choices, Problem
from sporo.parallel._planning.vocabulary import OnRows, by_rows
from sporo.parallel._sections import PLAIN


def _replayed(graph: Graph, apply: Callable[..., Any]) -> Graph:
    """Record `apply(primitive, *operands)` for each node. Layouts are inferred anew, and those of writes restored."""
    with outside_layers(), Recorder() as recorder:
        recorder.constants.update(graph.constants)
        values = {var: recorder.abstract(var) for var in (*graph.inputs, *graph.constants)}
        for node in graph.nodes:
            start, out = len(recorder.nodes), apply(node.primitive, *[operand_of(values[var]) for var in node.inputs])
            values.update(zip(node.outputs, map(read, out if type(out) is tuple else (out,)), strict=True))
            for new in recorder.nodes[start:]:
                new.origin = node.origin
        written = {target: read(conform(box(values[var]), target.spec)) for target, var in graph.writes.items()}
        writes = {target: recorder.var_of(value) for target, value in written.items()}
        result = recorder.graph([values[var] for var in graph.outputs], writes)
    result.inputs = graph.inputs
    return result


def prepared(graph: Graph, ranks: int) -> Graph:
    """With only the nodes that matter, in a form that has rules."""

    def apply(primitive: Primitive, *operands: Any) -> Any:
        return primitive.decompose(*operands) if primitive.splits_decomposed else primitive(*operands)

    graph = recognise_idioms(drop_dead_code(drop_identities(graph)))
    while any(node.primitive.splits_decomposed for node in graph.nodes):
        graph = _replayed(graph, apply)
    graph = _replayed(graph, by_rows(graph, ranks))
    return drop_dead_code(merge_common_subexpressions(drop_identities(graph)))


class Shrinking:
    """Makes the graph of one side of a mesh axis, and the roles and the packing of its Vars."""

    def __init__(self, problem: Problem, axis: int) -> None:
        self.problem, self.axis, self.sides = problem, axis, problem.sides
        self.roles: dict[Var, list[Role]] = {var: problem.roles[var] for var in problem.graph.constants}
        self.packing = dict(problem.packing)
        self.forms: dict[Var, dict[int, Var]] = {var: {WHOLE: var} for var in problem.graph.constants}  # by placement
        self.blocks: list[list[Node]] = []
        self.homes: dict[Var, list[Node]] = {}  # the block that makes each

    def graph(self, choices: Choices) -> Graph:
        old = self.problem.graph
        inputs = [
            Var(resized(var.spec, at, 1 / self.sides)) for var, at in zip(old.inputs, choices.inputs, strict=True)
        ]
        for var, placement, new in zip(old.inputs, choices.inputs, inputs, strict=True):
            self._name(var, placement, new)
        for node, option in zip(old.nodes, choices.nodes, strict=True):
            self.blocks.append([])
            operands = [self._form(var, at, node.origin) for var, at in zip(node.inputs, option.inputs, strict=True)]
            results = tuple([var.spec for var in node.outputs])
            primitive = on_one_side(node.primitive, option, node.specs, results, self.sides)
            made = _add_node(self.blocks[-1], primitive, operands, node.origin)
            for var, placement, new in zip(node.outputs, option.outputs, made, strict=True):
                self._name(var, placement, new)
                self.homes[var] = self.blocks[-1]
        self.blocks.append([])
        outputs = [self._form(var, WHOLE, None) for var in old.outputs]
        rows = zip(old.inputs, choices.inputs, inputs, strict=True)
        writes = {new: self._form(old.writes[var], at, None) for var, at, new in rows if var in old.writes}
        return Graph(inputs, old.constants, list(itertools.chain(*self.blocks)), outputs, writes)

    def _name(self, var: Var, placement: int, new: Var) -> None:
        self.forms.setdefault(var, {})[placement] = new
        self.roles[new] = self.problem.roles[var]
        packed = [axis for axis in range(var.spec.ndim) if (var, axis) in self.packing]
        self.packing.update({(new, axis): self.packing[var, axis] for axis in packed})

    def _form(self, var: Var, placement: int, user: Origin | None) -> Var:
        """A sum is taken as soon as its terms exist, and so is the share of a gradient. Other changes come late."""
        forms = self.forms[var]
        if placement not in forms:
            source = min(forms, key=lambda each: share_sent(each, placement, self.sides))
            frees = source == PARTIAL or (source == WHOLE and Role.BATCH not in self.problem.roles[var])
            is_early = var in self.homes and (user is None or frees) and source == next(iter(forms))
            block = self.homes[var] if is_early else self.blocks[-1]
            origin = block[-1].origin if is_early else user or Origin()
            sections = [self.packing.get((var, axis), PLAIN) for axis in (source, placement)]
            move = Replace(source, placement, (self.axis,), self.sides, *sections)
            self._name(var, placement, *_add_node(block, move, [forms[source]], origin))
        return forms[placement]


def _add_node(nodes: list[Node], primitive: Primitive, inputs: list[Var], origin: Origin) -> tuple[Var, ...]:
    results: tuple[Spec, ...] = specs_of(infer(primitive, tuple([var.spec for var in inputs])))
    nodes.append(Node(primitive, tuple(inputs), tuple(map(Var, results)), origin))
    return nodes[-1].outputs


def with_joined_moves(graph: Graph) -> Graph:
    """Equal moves over one mesh axis after another become one move over all their ranks."""
    users, moves, nodes = graph.users(), dict[Var, Node](), dict[Node, None]()
    for node in graph.nodes:
        if isinstance(node.primitive, Replace):
            earlier: Any = moves.get(node.inputs[0]) if len(users[node.inputs[0]]) == 1 else None
            if earlier is not None and (joined := earlier.primitive.followed_by(node.primitive)) is not None:
                del nodes[earlier]
                node = Node(joined, earlier.inputs, node.outputs, node.origin)
            moves[node.outputs[0]] = node
        nodes[node] = None
    return graph.with_nodes(nodes)


def with_collectives(graph: Graph, mesh: Mesh) -> Graph:
    """The graph of one rank."""

    def apply(primitive: Primitive, *operands: Any) -> Any:
        if isinstance(primitive, Replace):
            return primitive.carried_out(operands[0], mesh)
        if isinstance(primitive, OnRows):
            return primitive.decompose(*operands)
        return operands[0] if isinstance(primitive, Hint) else primitive(*operands)

    return _replayed(graph, apply)


def with_sums_in_background(graph: Graph) -> Graph:
    """A sum that is not needed at once, as a weight's gradient is not, travels until its first real use."""
    nodes: list[Node] = []
    waiting: dict[Var, list[Node]] = {}  # what a Var still needs: its AllReduce, and then aliases of that one's result
    starts: dict[Node, Node] = {}

    def finish(held: list[Node]) -> None:
        if held and nodes[-1] is starts[held[0]]:  # nothing has come between
            nodes[-1:] = held
        elif held:
            start: Any = starts[held[0]]
            end = FinishSum(start.primitive.group, "", start.primitive.slot)
            nodes.extend([Node(end, start.outputs, held[0].outputs, start.origin), *held[1:]])
        held.clear()

    for slot, node in enumerate(graph.nodes):
        primitive = node.primitive
        if primitive.is_alias and len(node.inputs) == 1 and (held := waiting.get(node.inputs[0])):
            waiting[node.outputs[0]] = held
            held.append(node)
            continue
        for var in node.inputs:
            finish(waiting.get(var, []))
        if type(primitive) is AllReduce and primitive.operation == "sum":
            _add_node(nodes, StartSum(primitive.group, primitive.purpose, slot), list(node.inputs), node.origin)
            waiting[node.outputs[0]], starts[node] = [node], nodes[-1]
        else:
            nodes.append(node)
    for held in waiting.values():
        finish(held)
    return graph.with_nodes(nodes)
