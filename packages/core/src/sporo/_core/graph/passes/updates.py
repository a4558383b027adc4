"""One kernel for the update of all parameters."""

from sporo._core.backend.open_plans import plan_at_hand
from sporo._core.graph.ir import Graph, Node
from sporo._core.primitives.fused import Fused, Loop


def merge_updates(graph: Graph) -> Graph:
    """Loops that only make new state wait until the end, after everything that can fail, and run together there."""
    users, written = graph.users(), set(graph.writes.values())
    others: list[Node] = []
    updates: list[Node] = []
    loops: list[Loop] = []
    for node in graph.nodes:
        is_final = all(var in written and users[var] == [len(graph.nodes)] for var in node.outputs)
        if isinstance(node.primitive, Fused) and is_final and not plan_at_hand(node.primitive, node.specs).can_fail:
            updates.append(node)
            loops += node.primitive.loops
        else:
            others.append(node)
    if not updates:
        return graph
    inputs = tuple([var for node in updates for var in node.inputs])
    outputs = tuple([var for node in updates for var in node.outputs])
    return graph.with_nodes([*others, Node(Fused(tuple(loops)), inputs, outputs, updates[-1].origin)])
