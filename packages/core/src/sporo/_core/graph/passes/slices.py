"""Letting loops read slices where they lie, so that those are never copied."""

from collections import Counter

from sporo._core.base.symbolic.shortcuts import when_large
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.primitives.fused import PLACING, Fused, Part
from sporo._core.primitives.shape import Slice


def _rearranges(node: Node) -> bool:
    return node.primitive.is_alias and isinstance(node.primitive, PLACING)


def read_slices_in_place(graph: Graph) -> Graph:
    """A loop then keeps all of the sliced value alive, so that must be an input, or have half of it read."""
    paths: dict[Var, tuple[Var, list[Node]]] = {}  # the sliced value, and the nodes that lead from it
    taken: Counter[Var] = Counter()
    for node in graph.nodes:
        if isinstance(node.primitive, Slice):
            paths[node.outputs[0]] = node.inputs[0], [node]
            taken[node.inputs[0]] += when_large(node.outputs[0].spec.size)
        elif _rearranges(node) and node.inputs[0] in paths:
            root, steps = paths[node.inputs[0]]
            paths[node.outputs[0]] = root, [*steps, node]
    if not paths:
        return graph

    others = [node for node in graph.nodes if not (isinstance(node.primitive, Fused) or _rearranges(node))]
    copied = {paths[var][1][0] for var in (*graph.results(), *[v for n in others for v in n.inputs]) if var in paths}
    lasting = {*graph.inputs, *graph.constants} - graph.writes.keys()
    parts = {
        var: Part.of(root.spec, [step.primitive for step in steps])
        for var, (root, steps) in paths.items()
        if steps[0] not in copied and (root in lasting or 2 * taken[root] >= when_large(root.spec.size))
    }

    def rewritten(node: Node) -> Node:
        if not isinstance(node.primitive, Fused) or not any(read := tuple(map(parts.get, node.inputs))):
            return node
        inputs = tuple([paths[var][0] if part else var for var, part in zip(node.inputs, read, strict=True)])
        return Node(Fused(node.primitive.loops, read), inputs, node.outputs, node.origin)

    return drop_dead_code(graph.with_nodes(map(rewritten, graph.nodes)))
