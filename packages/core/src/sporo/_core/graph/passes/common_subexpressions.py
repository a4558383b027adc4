"""Computing each thing once."""

from typing import Any

from sporo._core.graph.ir import Graph, Node, Var


def merge_common_subexpressions(graph: Graph) -> Graph:
    names: dict[Var, Var] = {}
    firsts: dict[Any, Node] = {}
    for original in graph.nodes:
        node = original.renamed(names)
        first = firsts.setdefault(node if node.primitive.has_effect else (node.primitive, node.inputs), node)
        if first is not node:
            names.update(zip(node.outputs, first.outputs, strict=True))
    return graph.with_nodes(firsts.values(), names)
