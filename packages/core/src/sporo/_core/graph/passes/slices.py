"""Letting loops, reductions, stacks and attention read slices where they lie, so that those are never copied."""

from collections import Counter
from itertools import zip_longest
from typing import Any

from sporo._core.backend.cpu.parts import REDUCTIONS, readable_parts
from sporo._core.base.symbolic.shortcuts import is_open, when_large
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.primitives.attention import Attention, AttentionOnParts
from sporo._core.primitives.fused import PLACING, Fused, OnParts, Part
from sporo._core.primitives.shape import Slice, Stack


def _rearranges(node: Node) -> bool:
    return node.primitive.is_alias and isinstance(node.primitive, PLACING)


def _readable(node: Node, parts: dict[Var, Part | None]) -> tuple[Part | None, ...]:
    """For each of its first operands, the part that it can read in place of a copy, if any."""
    if isinstance(node.primitive, Fused):
        return tuple(map(parts.get, node.inputs))
    if type(node.primitive) is Attention and not is_open(node.specs[0].shape[-1]):
        return AttentionOnParts.readable(map(parts.get, node.inputs[:3]))
    if type(node.primitive) in (Stack, *REDUCTIONS):  # a Concat stays, since it may extend its first operand's buffer
        return readable_parts(node.primitive, node.specs, tuple(map(parts.get, node.inputs)))
    return ()


def read_slices_in_place(graph: Graph) -> Graph:
    """A reader then keeps all of the sliced value alive, so that must last anyway, or have half of it read."""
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

    lasting = ({*graph.inputs, *graph.constants} - graph.writes.keys()) | {*graph.results()}
    parts = {
        var: Part.of(root.spec, [step.primitive for step in steps])
        for var, (root, steps) in paths.items()
        if root in lasting or 2 * taken[root] >= when_large(root.spec.size)
    }
    needed = graph.results()
    for node in graph.nodes:
        if not _rearranges(node):
            needed += [var for var, part in zip_longest(node.inputs, _readable(node, parts)) if not part]
    copied = {paths[var][1][0] for var in needed if var in paths}
    parts = {var: part for var, part in parts.items() if paths[var][1][0] not in copied}

    def rewritten(node: Node) -> Node:
        if not any(read := _readable(node, parts)):
            return node
        inputs = tuple([paths[var][0] if part else var for var, part in zip_longest(node.inputs, read)])
        reader: Any = node.primitive
        if isinstance(reader, Fused):
            reader = Fused(reader.loops, read)
        else:
            reader = (AttentionOnParts if type(reader) is Attention else OnParts)(reader, read)
        return Node(reader, inputs, node.outputs, node.origin)

    return drop_dead_code(graph.with_nodes(map(rewritten, graph.nodes)))
