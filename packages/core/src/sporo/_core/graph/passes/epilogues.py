"""Letting a matmul or a convolution add its bias and apply its ReLU while the result is still in registers."""

from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.primitives.conv import Conv
from sporo._core.primitives.elementwise import add, relu
from sporo._core.primitives.matmul import MatMul


def _absorbing(producer: Node, node: Node) -> Node | None:
    """The producer doing the node's work too, if it can."""
    heavy, result = producer.primitive, producer.outputs[0]
    if not isinstance(heavy, MatMul | Conv) or heavy.relu or result.spec is not node.outputs[0].spec:
        return None
    if node.primitive is relu:
        with_relu = MatMul(True) if isinstance(heavy, MatMul) else Conv(heavy.window, heavy.groups, True)
        return Node(with_relu, producer.inputs, node.outputs, producer.origin)
    if node.primitive is add and isinstance(heavy, MatMul) and len(producer.inputs) == 2:
        bias = node.inputs[node.inputs[0] is result]
        if bias.spec.shape == result.spec.shape[-1:] and bias.spec.dtype is result.spec.dtype:
            return Node(heavy, (*producer.inputs, bias), node.outputs, producer.origin)
    return None


def fuse_epilogues(graph: Graph) -> Graph:
    users = graph.users()
    nodes: dict[int, Node] = {}
    producers: dict[Var, int] = {}
    for position, node in enumerate(graph.nodes):
        nodes[position] = node
        for var in node.inputs:
            merged = _absorbing(nodes[producers[var]], node) if var in producers and len(users[var]) == 1 else None
            if merged is not None:
                del nodes[producers[var]]
                nodes[position] = merged
                break
        producers.update(dict.fromkeys(node.outputs, position))
    return graph.with_nodes(nodes.values())
