"""Checking indices before any state is written, so that a write into a large cache needs no copy of it."""

from sporo._core.backend.open_plans import plan_at_hand
from sporo._core.base.symbolic.shortcuts import when_large
from sporo._core.dispatch.picking import SMALL
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.dead_code import nodes_for
from sporo._core.primitives.gather import TRUSTING, Put, PutAlong, WrapIndex


def _writes_into_state(graph: Graph) -> set[Node]:
    """The steps that lead from a large state to its next value, each of which could use that state's buffer."""
    states = {var for var in graph.writes if when_large(var.spec.nbytes) > SMALL}
    found = set()
    for node in graph.nodes if states else ():
        is_step = node.primitive.is_alias or node.primitive.writes_over == 0
        if is_step and node.inputs and node.inputs[0] in states:
            states.add(node.outputs[0])
            found |= set() if node.primitive.is_alias else {node}
    return found


def _split(node: Node) -> list[Node]:
    """A check, and a write that cannot fail."""
    if type(put := node.primitive) not in TRUSTING:
        return [node]
    assert isinstance(put, Put | PutAlong)
    x, index, updates = node.inputs
    checked = Var(index.spec)
    return [
        Node(WrapIndex(x.spec.shape[put.axis]), (index,), (checked,), node.origin),
        Node(TRUSTING[type(put)](put.axis, put.add), (x, checked, updates), node.outputs, node.origin),
    ]


def check_before_writing(graph: Graph) -> Graph:
    """Every step that can fail moves ahead of those writes, unless one of them needs what is written."""
    if not (writes := _writes_into_state(graph)):
        return graph
    nodes = [each for node in graph.nodes for each in (_split(node) if node in writes else [node])]
    written = {node.outputs[0] for node in writes}
    steps = [node for node in nodes if node.outputs and not node.primitive.is_alias and not node.primitive.is_checked]
    failing = [node.outputs[0] for node in steps if plan_at_hand(node.primitive, node.specs).can_fail]
    early = dict.fromkeys(nodes_for(nodes, failing))
    if any(var in written for node in early for var in node.outputs):
        return graph
    return graph.with_nodes([*early, *[node for node in nodes if node not in early]])
