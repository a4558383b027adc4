"""Widening a half only where it is read, so that the cast can join the reader's loop."""

from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.shape import Transpose
from sporo._core.tensor.dtypes import HALVES, float32


def _widens(node: Node) -> bool:
    if type(node.primitive) is not Convert:
        return False
    half = node.inputs[0].spec
    return half.dtype in HALVES and node.outputs[0].spec is half.as_type(float32)


def widen_after_transposing(graph: Graph) -> Graph:
    """A dense layer casts its weight's transpose, so the gradient is transposed between its cast and the update."""
    users = graph.users()
    casts: dict[Var, Node] = {}
    nodes: dict[Node, None] = {}
    for node in graph.nodes:
        if isinstance(node.primitive, Transpose) and (cast := casts.get(node.inputs[0])):
            del nodes[cast]
            turned = Var(node.primitive.infer(cast.inputs[0].spec))
            nodes[Node(node.primitive, cast.inputs, (turned,), node.origin)] = None
            node = Node(Convert(node.outputs[0].spec), (turned,), node.outputs, cast.origin)
        nodes[node] = None
        if _widens(node) and len(users[node.outputs[0]]) == 1:
            casts[node.outputs[0]] = node
    return graph.with_nodes(nodes)
