"""Compiling the functions that are marked as `fused`, and the expansions that run often."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.autodiff.entries import as_tuple
from sporo._core.autodiff.tape import Tape
from sporo._core.base import tree
from sporo._core.dispatch.bind import bind, read
from sporo._core.dispatch.broadcasts import WORTH_WAITING, lazy_broadcast
from sporo._core.dispatch.fusing import Compiled, Fusing, is_tracked
from sporo._core.dispatch.layers import in_scope, outside_layers
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.views import root_of
from sporo._core.graph.call import Call, Subgraph
from sporo._core.graph.ir import Graph
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.graph.program import Program
from sporo._core.graph.recorder import Recorder, evaluate
from sporo._core.graph.trace import Abandoned, Trace
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.shape import Slice, identity, stop_gradient
from sporo._core.tensor.box import Box, Tensor, box
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel

MAX_NODES, MAX_CONSTANT_BYTES = 512, 2**18  # a larger graph would take long to compile, or much memory to keep


def compiled(function: Callable[..., Any], arguments: Any, tensors: Sequence[Box]) -> Compiled | None:
    wanted = list(map(is_tracked, tensors))
    try:
        graph, structure, draws = _traced(function, arguments, wanted)
    except Abandoned:
        return None
    if _is_too_large(graph):
        return None
    label = function.__name__.strip("_<>")
    if len(draws) == 1 and graph.users().keys().isdisjoint(graph.inputs[:-1]):  # the tensors give only their Specs
        graph.inputs = graph.inputs[-1:]
        of_state, draw = _runner(graph, structure, label, [False]), draws[0]
        return lambda *_: of_state(draw())
    run = _runner(graph, structure, label, wanted + [False] * len(draws))
    if len(draws) == 1:
        return lambda *tensors: run(*tensors, draws[0]())
    return (lambda *tensors: run(*tensors, *map(operator.call, draws))) if draws else run


def _runner(graph: Graph, structure: tree.Structure, label: str, wanted: list[bool]) -> Compiled:
    count = len(graph.inputs)
    users = graph.users()
    used = [at for at, var in enumerate(graph.inputs) if var in users]  # a gradient rule's others may have no data
    graph.inputs = [graph.inputs[at] for at in used]
    wanted = [wanted[at] for at in used]
    if structure is None and used == [0] and count == 1 and not wanted[0] and (conversion := _as_broadcast(graph)):
        return functools.partial(lazy_broadcast, conversion, spec=conversion.spec)
    formula = Call(graph, label, tuple(wanted)) if any(wanted) else Subgraph(graph, label)
    # A result with no gradient, such as the positions of a maximum, must keep no history alive.
    flows = formula.flows if isinstance(formula, Call) and formula.is_differentiable else []
    fixed = [at for at, does_flow in enumerate(flows) if not does_flow]
    if structure is None and len(used) == count:
        return formula if len(formula.graph.outputs) == 1 else lambda *tensors: formula(*tensors)[0]
    is_flat = structure == (tuple, None, (None,) * len(formula.graph.outputs)) and len(formula.graph.outputs) > 1
    if is_flat and len(used) == count and not fixed:
        return formula
    if structure is None and len(used) == len(formula.graph.outputs) == 1 and not fixed:
        return lambda *tensors: formula(tensors[used[0]])

    def run(*tensors: Box) -> Any:
        results = list(as_tuple(formula(*map(tensors.__getitem__, used))))
        for at in fixed:
            results[at] = stop_gradient(results[at])
        return tree.unflatten(structure, iter(results))

    return run


def _as_broadcast(graph: Graph) -> Convert | None:
    """The only step of a graph that just repeats its input to a size that is worth not writing out."""
    step = graph.nodes[0].primitive if len(graph.nodes) == 1 else None
    is_repeat = type(step) is Convert and step.spec.dtype is graph.inputs[0].spec.dtype and not step.spec.device
    return step if is_repeat and step.spec.size >= WORTH_WAITING else None  # type: ignore[return-value, union-attr]


def _traced(
    function: Callable[..., Any], arguments: Any, wanted: Sequence[bool]
) -> tuple[Graph, tree.Structure, list[Callable[[], Tensor]]]:
    with outside_layers(), in_scope(""), Trace(may_run=False) as trace, Tape() as tape:
        trace.draws = {}
        args, kwargs = tree.map_leaves(lambda leaf: trace.argument(leaf) if isinstance(leaf, Box) else leaf, arguments)
        stand_ins = [leaf for leaf in tree.leaves((args, kwargs)) if isinstance(leaf, Box)]
        for tensor, is_wanted in zip(stand_ins, wanted, strict=True):
            if is_wanted:
                tape.watch(tensor)
        results, structure = tree.flatten(function(*args, **kwargs))
        if not all(isinstance(each, Box) and id(root_of(each)) not in trace.slots for each in results):
            raise Abandoned
        outputs = list(map(read, results))
        graph = trace.finished([*outputs, *trace.unused_checks(outputs)])
    if graph.writes or trace.effect or len(graph.inputs) > len(stand_ins) + len(trace.draws):
        raise Abandoned
    return drop_dead_code(graph), structure, list(trace.draws)


def as_kernel(function: Callable[..., Any], specs: Sequence[Spec]) -> Kernel | None:
    """An expansion as one kernel. One that can fail stays as it is, so that its error names the step."""
    if any(spec.weak or spec.device for spec in specs):
        return None
    with outside_layers(), in_scope(""):
        with Recorder() as recorder:
            results = function(*[box(recorder.new_input(spec)) for spec in specs])
            graph = recorder.graph(list(map(read, as_tuple(results))))
        is_lone_tuple = type(results) is tuple and len(results) == 1
        kernel = None if is_lone_tuple or _is_too_large(graph) else Program(graph).as_kernel()
    return kernel if kernel and not kernel.can_fail else None


def is_formula(primitive: Primitive) -> bool:
    return type(primitive) is Subgraph and bool(primitive.label)


def on_views(formula: Subgraph, paths: Sequence[tuple[Spec, Sequence[Primitive]]]) -> Subgraph | None:
    """The formula as a function of the roots of its operands, if it can read every slice where it lies."""
    with outside_layers(), in_scope(""), Recorder() as recorder:
        operands = [
            functools.reduce(lambda x, step: bind(step, x), steps, box(recorder.new_input(root)))
            for root, steps in paths
        ]
        reader = Subgraph(recorder.graph(evaluate(formula.graph, list(map(read, operands)))), formula.label)
    graph = reader.program.graph
    is_copied = any(type(node.primitive) is Slice and node.inputs[0] in graph.inputs for node in graph.nodes)
    return None if is_copied else reader


def _is_too_large(graph: Graph) -> bool:
    return len(graph.nodes) > MAX_NODES or sum(var.spec.nbytes for var in graph.constants) > MAX_CONSTANT_BYTES


Fusing.compile, Fusing.as_kernel, Fusing.identity = compiled, as_kernel, identity
Fusing.is_formula, Fusing.on_views = is_formula, on_views
