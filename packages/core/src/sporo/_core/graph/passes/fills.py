"""Moving the items of a tensor that holds one number everywhere, as the gradient of a sum does."""

from sporo._core.base.symbolic.shortcuts import same
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.shape import Roll, Slice


def fill_directly(graph: Graph) -> Graph:
    """A slice or a roll of such a tensor is filled from the number itself. Dead code goes in a later pass."""
    numbers: dict[Var, tuple[Var, ...]] = {}
    nodes = []
    for original in graph.nodes:
        node = original
        if type(node.primitive) in (Slice, Roll) and node.inputs[0] in numbers:
            node = Node(Convert(node.outputs[0].spec), numbers[node.inputs[0]], node.outputs, node.origin)
        if type(node.primitive) is Convert and same(node.inputs[0].spec.size, 1):
            numbers[node.outputs[0]] = node.inputs
        nodes.append(node)
    return graph.with_nodes(nodes, {})
