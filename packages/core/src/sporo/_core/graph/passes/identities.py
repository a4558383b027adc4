"""Dropping nodes that give back their operands."""

from sporo._core.autodiff.custom import CustomGradient
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.shape import Concat, Identity, Reshape, StopGradient


def _is_identity(node: Node) -> bool:
    kind = type(node.primitive)
    if kind in (Convert, Reshape) or (kind is Concat and len(node.inputs) == 1):
        return node.inputs[0].spec is node.outputs[0].spec
    return kind in (Identity, StopGradient, CustomGradient)  # they only matter to a tape


def drop_identities(graph: Graph) -> Graph:
    names: dict[Var, Var] = {}
    nodes = []
    for original in graph.nodes:
        node = original.renamed(names)
        if _is_identity(node):
            names.update(zip(node.outputs, node.inputs, strict=False))
        else:
            nodes.append(node)
    graph = graph.with_nodes(nodes, names)
    graph.writes = {target: var for target, var in graph.writes.items() if var is not target}
    return graph
