"""Gathering element-wise nodes into loops, so that their intermediate values never reach memory."""

from sporo._core.backend.lowering import is_fusable
from sporo._core.base.symbolic.shortcuts import same, when_large
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.fused import Fused, Loop

MAX_LINES = 64  # beyond this, a loop's registers and streams no longer fit the first-level cache
# A loop keeps all that it reads alive at once, such as the gradients of a table from every turn of a decoder.
MAX_HELD, LARGE = 8, 2**16  # how many results of other kernels, among those of so many bytes


def _can_fuse(node: Node) -> bool:
    if not is_fusable(node.primitive, node.specs, node.outputs[0].spec):
        return False
    if isinstance(node.primitive, Convert):  # the copy kernel changes a layout faster than a loop can
        before, after = node.inputs[0].spec, node.outputs[0].spec
        return not same(before.shape, after.shape) or before.order == after.order
    return True


def fuse_elementwise(graph: Graph) -> Graph:
    """From the end, a node joins the loop that runs first among its users. A loop runs where its last node stood."""
    users, end = graph.users(), len(graph.nodes)
    runs_at = {end: end}
    loops: dict[int, list[Node]] = {}
    fusable = [bool(node.outputs) and _can_fuse(node) for node in graph.nodes]
    stored = {var for node, is_fused in zip(graph.nodes, fusable, strict=True) if not is_fused for var in node.outputs}
    held: dict[int, set[Var]] = {}
    for position in reversed(range(end)):
        node = graph.nodes[position]
        runs_at[position] = position
        if not fusable[position]:
            continue
        spec = node.outputs[0].spec
        first = min(runs_at[user] for user in users[node.outputs[0]])
        last = graph.nodes[first].outputs[0].spec if first in loops else None
        large = {var for var in node.inputs if var in stored and when_large(var.spec.nbytes) >= LARGE}
        has_room = first in loops and len(loops[first]) < MAX_LINES and len(held[first] | large) <= MAX_HELD
        if last and has_room and last.order == spec.order and same(last.shape, spec.shape):
            runs_at[position] = first
        held.setdefault(runs_at[position], set()).update(large)
        loops.setdefault(runs_at[position], []).append(node)

    nodes = []
    for position, node in enumerate(graph.nodes):
        if position in loops:
            members = loops[position][::-1]
            results = [n.outputs[0] for n in members if any(runs_at[user] != position for user in users[n.outputs[0]])]
            nodes.append(_as_loop(members, results))
        elif runs_at[position] == position:
            nodes.append(node)
    return graph.with_nodes(nodes)


def _as_loop(members: list[Node], results: list[Var]) -> Node:
    made = {node.outputs[0]: None for node in members}
    operands = tuple({var: None for node in members for var in node.inputs if var not in made})
    registers = {var: register for register, var in enumerate([*operands, *made])}
    lines = tuple([(node.primitive, tuple([registers[var] for var in node.inputs])) for node in members])
    loop = Loop(len(operands), lines, tuple([registers[var] for var in results]))
    return Node(Fused((loop,)), operands, tuple(results), members[-1].origin)
