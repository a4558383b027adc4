"""Dropping what nothing needs."""

from collections.abc import Iterable, Sequence

from sporo._core.graph.ir import Graph, Node, Var


def nodes_for(nodes: Sequence[Node], wanted: Iterable[Var]) -> list[Node]:
    """The nodes that the wanted Vars, or an effect, depend on."""
    needed, kept = set(wanted), []
    for node in reversed(nodes):
        if node.primitive.has_effect or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def drop_dead_code(graph: Graph) -> Graph:
    graph = graph.with_nodes(nodes_for(graph.nodes, graph.results()))
    users = graph.users()
    graph.constants = {var: value for var, value in graph.constants.items() if var in users}
    return graph
