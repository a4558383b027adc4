"""Giving each result storage that nothing else has, so that it can be a new tensor or go into a Parameter's buffer."""

from sporo._core.graph.ir import Graph, Node, Origin, Var
from sporo._core.primitives.elementwise import Convert


def storage_of(graph: Graph) -> dict[Var, Var]:
    """For each output of an alias, the Var whose buffer it shows."""
    storage: dict[Var, Var] = {}
    for node in graph.nodes:
        if node.primitive.is_alias:
            storage.update((out, storage.get(var, var)) for out, var in zip(node.outputs, node.inputs, strict=False))
    return storage


def give_results_own_storage(graph: Graph) -> Graph:
    storage, taken = storage_of(graph), {*graph.inputs, *graph.constants}
    nodes = list(graph.nodes)

    def own(var: Var) -> Var:
        if storage.get(var, var) not in taken:
            taken.add(storage.get(var, var))
            return var
        copy = Var(var.spec.as_type(var.spec.dtype))
        nodes.append(Node(Convert(copy.spec), (var,), (copy,), Origin()))
        return copy

    writes = {target: own(var) for target, var in graph.writes.items()}
    outputs = [own(var) for var in graph.outputs]
    return Graph(graph.inputs, graph.constants, nodes, outputs, writes)
