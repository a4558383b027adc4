"""The backward pass of a branch, or of one turn of a loop, as a graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sporo._core.autodiff.entries import as_tuple
from sporo._core.autodiff.tape import InnerTape
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import in_scope
from sporo._core.graph.flow.body import Body
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.primitives.elementwise import Convert, conform
from sporo._core.primitives.shape import identity
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import box
from sporo._core.tensor.value import Value


class Backward(NamedTuple):
    """Its nodes also read the Vars of the forward graph. Each dict is by position in that graph."""

    nodes: list[Node]
    constants: dict[Var, Value]
    seeds: dict[int, Var]  # the gradients of outputs
    sums: dict[int, Var]  # what the gradients of some inputs are added to
    grads: dict[int, Var]  # of the inputs that have one
    zeros: dict[int, Var]  # for every input that is wanted
    captured: dict[Var, Value]  # numbers that follow from open sizes

    def graph(self, forward: Graph, remade: Sequence[Node], outputs: Sequence[Var]) -> Graph:
        """With no inputs yet. `remade` are the forward nodes that it may run again."""
        return drop_dead_code(Graph([], forward.constants | self.constants, [*remade, *self.nodes], [*outputs], {}))


def backward_of(
    graph: Graph, wanted: Collection[int], seeded: Collection[int], summed: Collection[int] = ()
) -> Backward:
    """For a graph with no effects. A gradient has its input's Spec, and a sum is in C order."""
    with Body() as body:
        values = {var: body.abstract(var) for var in (*graph.inputs, *graph.constants)}
        targets = {at: box(values[graph.inputs[at]]) for at in wanted}
        with InnerTape() as tape:
            tape.gets_mere_zeros = True
            for target in targets.values():
                tape.watch(target)
            for node in graph.nodes:
                if node.primitive is identity:  # the gradient of a few rows would be made whole there
                    values[node.outputs[0]] = values[node.inputs[0]]
                    continue
                with in_scope(node.origin.scope):
                    results = as_tuple(tape.apply(node.primitive, [values[var] for var in node.inputs]))
                for var, value in zip(node.outputs, results, strict=True):
                    value.buffer, values[var] = body.abstract(var).buffer, value
        body.nodes = []
        seeds = {at: body.new_input(graph.outputs[at].spec.as_type(graph.outputs[at].spec.dtype)) for at in seeded}
        sums = {at: body.new_input(graph.inputs[at].spec.in_c_order()) for at in summed}
        starts = [(values[graph.inputs[at]], box(value)) for at, value in sums.items()]
        starts += [(values[graph.outputs[at]], box(value)) for at, value in seeds.items()]
        found = dict(zip(targets, tape.gradients(starts, list(targets.values())), strict=True))
        aliased = {node.outputs[0]: node.inputs[0] for node in body.nodes if node.primitive.is_alias}
        grads, zeros = {}, {}
        for at, grad in found.items():
            spec = sums[at].spec if at in sums else graph.inputs[at].spec
            zeros[at] = read(Convert(spec)(0)).buffer
            if grad is not None and not (at in sums and aliased.get(read(grad).buffer) is sums[at].buffer):
                grads[at] = read(conform(grad, spec)).buffer
    seed_vars, sum_vars = ({at: value.buffer for at, value in each.items()} for each in (seeds, sums))
    return Backward(body.nodes, body.constants, seed_vars, sum_vars, grads, zeros, body.sources)


def _reached(graph: Graph, inputs: Collection[int]) -> set[int]:
    """The outputs that may have a gradient with respect to these inputs."""
    reached = {graph.inputs[at] for at in inputs}
    for node in graph.nodes:
        if node.primitive.is_differentiable and not reached.isdisjoint(node.inputs):
            reached.update(var for var in node.outputs if var.spec.dtype is not dtypes.bool_)
    return {at for at, var in enumerate(graph.outputs) if var in reached}


class TurnBack(NamedTuple):
    """One turn of a loop's backward pass.

    The graph's inputs are the gradients of `carried`, the sums for `shared`, the gradients of `stacked`, `saved`, and
    then `fixed`. Its outputs are the first two groups for the turn before, and the gradients of `scanned`.
    """

    graph: Graph
    carried: list[int]  # these, `shared` and `scanned` are positions among the forward graph's inputs
    shared: list[int]
    scanned: list[int]
    stacked: list[int]  # among its outputs
    saved: list[Var]  # of the forward graph, which differ between turns
    fixed: list[int | Value]  # an input's position, or a number
    reached: set[int]  # the inputs that a gradient gets to


def turn_back(body: Graph, carried: int, scanned: int, wanted: Collection[int], given: Collection[int]) -> TurnBack:
    """A body's inputs are so many carried and scanned ones, and then shared ones. Its first outputs are carried."""
    wanted = set(wanted)
    while more := {at for at in _reached(body, wanted) if at < carried} - wanted:
        wanted |= more
    flowing = _reached(body, wanted) | {at for at in wanted if at < carried}
    seeded, summed = flowing.intersection(given), [at for at in sorted(wanted) if at >= carried + scanned]
    while True:
        back = backward_of(body, sorted(wanted), sorted(seeded), summed)
        if not (more := {at for at in back.grads if at < carried} - seeded):
            break
        seeded |= more
    turning, stacked = [at for at in back.seeds if at < carried], [at for at in back.seeds if at >= carried]
    shared = [at for at in summed if at in back.grads]
    rows = [at for at in back.grads if carried <= at < carried + scanned]

    # To save an alias would copy it, and what is the same in every turn would be saved many times.
    varying, remade = set(body.inputs[: carried + scanned]), []
    for node in body.nodes:
        is_fixed = varying.isdisjoint(node.inputs)
        varying.update(() if is_fixed else node.outputs)
        remade += [node] * (is_fixed or node.primitive.is_alias or all(var.spec.weak for var in node.inputs))
    graph = back.graph(body, remade, [back.grads.get(at, back.zeros[at]) for at in (*turning, *shared, *rows)])
    users, made = graph.users(), {var for node in graph.nodes for var in node.outputs}
    saved = [var for var in users if var in varying and var not in made]
    offered = [*enumerate(body.inputs)][carried + scanned :], [(value, var) for var, value in back.captured.items()]
    fixed = {var: source for pairs in offered for source, var in pairs if var in users}
    graph.inputs = [back.seeds[at] for at in turning] + [back.sums[at] for at in shared]
    graph.inputs += [*[back.seeds[at] for at in stacked], *saved, *fixed]
    return TurnBack(graph, turning, shared, rows, stacked, saved, list(fixed.values()), set(back.grads))
