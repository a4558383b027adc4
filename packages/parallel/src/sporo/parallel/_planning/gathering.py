"""Weights that are stored in parts but used whole are gathered for each use, so a rank holds few of them at a time."""

from __future__ import annotations

from collections.abc import Collection

from sporo._core.extension import Convert, Graph, Node, Origin, Var
from sporo.parallel._planning.moves import PARTIAL, WHOLE, Replace

_SMALL = 1 << 16  # bytes of a whole tensor that is cheaper to keep than to gather again
_NEARBY = 16  # nodes between two uses that share one gathering


def _gathers(node: Node) -> bool:
    move = node.primitive
    return isinstance(move, Replace) and move.source >= 0 and move.target == WHOLE


def _rearranges(node: Node) -> bool:
    move = node.primitive
    is_move = isinstance(move, Replace) and move.source != PARTIAL
    return len(node.inputs) == len(node.outputs) == 1 and (is_move or move.is_alias or isinstance(move, Convert))


def with_gathers_at_each_use(graph: Graph, batch: Collection[Var]) -> Graph:
    """Without this, the backward pass would read what the forward pass gathered."""
    stored = {*graph.inputs, *graph.constants} - {*batch}  # and all that is computed from these alone
    recipes: dict[Var, Node] = {}  # of the gathered Vars, and of their aliases and casts
    latest: dict[Var, tuple[Var, int]] = {}  # a copy of each, and the position of its last use
    nodes: list[Node] = []

    def made(var: Var, origin: Origin) -> Var:
        if var not in recipes:
            return var
        copy, position = latest.get(var, (None, 0))
        if copy is None or len(nodes) - position > _NEARBY:
            source, copy = made(recipes[var].inputs[0], origin), Var(var.spec)
            nodes.append(Node(recipes[var].primitive, (source,), (copy,), origin))
        latest[var] = copy, len(nodes)
        return copy

    for node in graph.nodes:
        is_large_gather = _gathers(node) and node.inputs[0] in stored and node.outputs[0].spec.nbytes > _SMALL
        if is_large_gather or (_rearranges(node) and node.inputs[0] in recipes):
            recipes[node.outputs[0]] = node
            continue
        if stored.issuperset(node.inputs):
            stored.update(node.outputs)
        nodes.append(node.renamed({var: made(var, node.origin) for var in node.inputs}))
    names = {var: made(var, recipes[var].origin) for var in graph.results() if var in recipes}
    return graph.with_nodes(nodes, names)
