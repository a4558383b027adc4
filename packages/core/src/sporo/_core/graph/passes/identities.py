"""Dropping nodes that give back their operands."""

from sporo._core.autodiff.custom import CustomGradient
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.shape import Concat, Identity, Reshape, StopGradient, Transpose


def _is_identity(node: Node, keeps_gradients: bool) -> bool:
    kind = type(node.primitive)
    if kind in (Convert, Reshape) or (kind is Concat and len(node.inputs) == 1):
        return node.inputs[0].spec is node.outputs[0].spec
    if isinstance(node.primitive, Transpose):
        return node.primitive.axes == tuple(range(len(node.primitive.axes)))
    return kind is Identity or (kind in (StopGradient, CustomGradient) and not keeps_gradients)


def drop_identities(graph: Graph, keeps_gradients: bool = False) -> Graph:
    """Unless it `keeps_gradients`, also those that only matter to a tape."""
    names: dict[Var, Var] = {}
    nodes = []
    for original in graph.nodes:
        node = original.renamed(names)
        if _is_identity(node, keeps_gradients):
            names.update(zip(node.outputs, node.inputs, strict=False))
        else:
            nodes.append(node)
    graph = graph.with_nodes(nodes, names)
    graph.writes = {target: var for target, var in graph.writes.items() if var is not target}
    return graph
