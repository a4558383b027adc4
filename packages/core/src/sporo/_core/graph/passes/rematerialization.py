"""Computing a cheap value again for the backward pass, in place of keeping it."""

import itertools
from collections import defaultdict
from collections.abc import Callable

from sporo._core.base.symbolic.shortcuts import below, when_large
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.primitives.elementwise import Convert, Elementwise
from sporo._core.primitives.gated import gelu, gelu_tanh, silu
from sporo._core.tensor.dtypes import HALVES, float32

MIN_GAP = 4  # nodes
MAX_CHAIN = 16  # nodes that one value may take to recompute
SMALLER = 16  # times, for an operand that is kept so that a value can be remade


def recompute_cheap_values(graph: Graph) -> Graph:
    """Cut a value's longest idle time, if element-wise nodes can remake it from what is small or kept anyway.

    Memory level O1 turns it on.
    """
    return _recomputing(graph, lambda var: True, lambda var: False)


def keep_halves_only(graph: Graph) -> Graph:
    """Kernels and formulas widen a half to work on it. Keep the half, and remake the float32 values that came of it."""
    from_halves: set[Var] = set()
    for node in graph.nodes:
        if isinstance(node.primitive, Elementwise | Convert) and any(
            _is_half(v) or v in from_halves for v in node.inputs
        ):
            from_halves.update(var for var in node.outputs if var.spec.dtype is float32)
    return _recomputing(graph, from_halves.__contains__, _is_half) if from_halves else graph


def recompute_gates(graph: Graph) -> Graph:
    """A gated MLP keeps its activation's input anyway, and its backward loop can apply the activation again."""
    users, is_loop = graph.users(), [*[isinstance(node.primitive, Elementwise) for node in graph.nodes], False]
    activated = [node.outputs[0] for node in graph.nodes if node.primitive in (silu, gelu, gelu_tanh)]
    gates = {var for var in activated if len(users[var]) > 1 and all(is_loop[at] for at in users[var])}
    return _recomputing(graph, gates.__contains__, lambda var: False) if gates else graph


def _is_half(var: Var) -> bool:
    return var.spec.dtype in HALVES


def _recomputing(graph: Graph, may_drop: Callable[[Var], bool], is_worth_keeping: Callable[[Var], bool]) -> Graph:
    users = graph.users()
    producers = {var: node for node in graph.nodes for var in node.outputs}
    is_cheap = {var: isinstance(node.primitive, Elementwise | Convert) for var, node in producers.items()}
    dropped: set[Var] = set()
    copies: defaultdict[int, list[Node]] = defaultdict(list)
    names: defaultdict[int, dict[Var, Var]] = defaultdict(dict)

    def remade(var: Var, position: int, chain: list[Node], depth: int) -> Var | None:
        is_kept = var not in producers or (users[var][-1] >= position and var not in dropped) or below(var.spec.size, 2)
        if depth and (is_kept or is_worth_keeping(var)):
            return var
        if not is_cheap[var] or depth + len(chain) >= MAX_CHAIN:
            return None
        node, inputs = producers[var], []
        for operand in node.inputs:
            is_small = SMALLER * when_large(operand.spec.size) <= when_large(var.spec.size)  # a mean for each channel
            if (copy := operand if is_small else remade(operand, position, chain, depth + 1)) is None:
                return None
            inputs.append(copy)
        chain.append(Node(node.primitive, tuple(inputs), (Var(var.spec),), node.origin))
        return chain[-1].outputs[0]

    for position, node in enumerate(graph.nodes):
        var = node.outputs[0] if node.outputs else None
        if (
            var is None
            or not (is_cheap[var] and may_drop(var))
            or below(var.spec.size, 2)
            or users[var][-1] == len(graph.nodes)
        ):
            continue
        gap, resumes = max((later - earlier, later) for earlier, later in itertools.pairwise([position, *users[var]]))
        chain: list[Node] = []
        if gap >= MIN_GAP and (copy := remade(var, resumes, chain, 0)) is not None:
            dropped.add(var)
            copies[resumes] += chain
            for user in users[var]:
                if user >= resumes:
                    names[user][var] = copy
    nodes = [[*copies[position], node.renamed(names[position])] for position, node in enumerate(graph.nodes)]
    return drop_dead_code(graph.with_nodes(itertools.chain.from_iterable(nodes)))
