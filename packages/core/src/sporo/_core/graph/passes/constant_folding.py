"""Computing at compile time what depends on constants alone."""

from sporo._core.dispatch.layers import outside_layers
from sporo._core.graph.ir import Graph
from sporo._core.graph.recorder import run_nodes

SMALL = 1024  # elements. A larger fill or broadcast stays a node: fused, it needs no memory at all.


def fold_constants(graph: Graph) -> Graph:
    constants, nodes = dict(graph.constants), []
    with outside_layers():
        for node in graph.nodes:
            limit = max(SMALL, sum(var.spec.size for var in node.inputs))
            is_cheap = not node.primitive.has_effect and all(var.spec.size <= limit for var in node.outputs)
            if is_cheap and all(var in constants for var in node.inputs):
                values = {var: constants[var] for var in node.inputs}
                run_nodes([node], values, node.outputs)
                constants.update(values)
            else:
                nodes.append(node)
    graph = graph.with_nodes(nodes)
    graph.constants = constants
    return graph
