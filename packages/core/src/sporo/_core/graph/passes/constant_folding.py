"""Computing at compile time what depends on constants alone."""

from sporo._core.base.symbolic.numbers import Symbols
from sporo._core.dispatch.layers import outside_layers
from sporo._core.dispatch.resizing import symbols_in
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.recorder import run_nodes
from sporo._core.tensor.value import Value

SMALL = 1024  # elements. A larger fill or broadcast stays a node: fused, it needs no memory at all.


def _is_worth_folding(node: Node, constants: dict[Var, Value]) -> bool:
    if Symbols.with_sizes and symbols_in([node.primitive, *[constants[var].buffer for var in node.inputs]]):
        return False
    limit = max(SMALL, sum(var.spec.size for var in node.inputs))
    return not node.primitive.has_effect and all(var.spec.size <= limit for var in node.outputs)


def fold_constants(graph: Graph) -> Graph:
    constants, nodes = dict(graph.constants), []
    with outside_layers():
        for node in graph.nodes:
            if all(var in constants for var in node.inputs) and _is_worth_folding(node, constants):
                values = {var: constants[var] for var in node.inputs}
                run_nodes([node], values, node.outputs)
                constants.update(values)
            else:
                nodes.append(node)
    graph = graph.with_nodes(nodes)
    graph.constants = constants
    return graph
