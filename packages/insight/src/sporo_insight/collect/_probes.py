"""Looking inside a training step: its gradients, and the layer in which a NaN begins."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo import Parameter, Tensor, int32, nn, ops
from sporo._core.extension import (
    Arguments,
    Compiled,
    Graph,
    Node,
    PythonStep,
    Value,
    Var,
    box,
    dtypes,
    evaluate,
    peek,
    read,
    settings,
)
from sporo_insight._events.items import Array
from sporo_insight.collect._graphs import Trace, layer_namer, needed_for, source_of
from sporo_insight.collect._values import copied


class GradientTap:
    """A hook for an optimizer, which keeps the gradients that it is called with. It stays inside the Program.

    A trace is guarded by `is_on`, so the step has two Programs, and the usual one copies nothing.
    """

    is_on = False

    def __init__(self, optimizer: nn.Cell, wanted: Sequence[Parameter]) -> None:
        ids = set(map(id, wanted))
        chosen = [(position, each) for position, each in enumerate(optimizer.parameters) if id(each) in ids]
        self.names = [each.name for _, each in chosen]
        self.positions = [position for position, _ in chosen]
        self.kept = [ops.zeros(each.shape, dtypes.widened(each.dtype)) for _, each in chosen]
        self.calls = Tensor(0, int32)  # a step may skip its update, and leave older gradients here
        self.count, self.scale = len(optimizer.parameters), float(getattr(optimizer, "loss_scale", 1))

    def __call__(self, optimizer: nn.Cell, inputs: tuple[Any, ...]) -> None:
        if not self.is_on:
            return
        if len(inputs) != 1 or not isinstance(inputs[0], tuple | list) or len(inputs[0]) != self.count:
            return  # the optimizer has its own words for that
        for position, kept in zip(self.positions, self.kept, strict=True):
            ops.assign(kept, ops.stop_gradient(inputs[0][position]).astype(kept.dtype))
        ops.assign_add(self.calls, 1)

    def spare_second_trace(self, step: nn.Cell, batch: Sequence[Any]) -> None:
        """Make the usual Program of `step` from the trace that has just run with the tap on, less the tap's writes."""
        cache = step._compiled.cache
        arguments = cache.arguments((step, *batch), {})
        if not self.is_on or settings.check_graphs or (tapped := cache.find(arguments)) is None:
            return
        holders = (id(self), id(vars(self)))
        is_switch = [id(holder) in holders and key == "is_on" for _, holder, key, _ in tapped.guards.places]
        if any(is_switch):
            usual = _without_writes(tapped, arguments, [*self.kept, self.calls])
            usual.guards = copy.copy(tapped.guards)
            usual.guards.expected = [
                False if flips else old for flips, old in zip(is_switch, tapped.guards.expected, strict=True)
            ]
            usual.guards.seal()
            cache.keep(arguments, usual)

    def gradients(self) -> dict[str, Array]:
        arrays = dict(zip(self.names, map(copied, self.kept), strict=True))
        return arrays if self.scale == 1 else {name: each / np.float32(self.scale) for name, each in arrays.items()}


def _without_writes(compiled: Compiled, arguments: Arguments, tensors: Sequence[Tensor]) -> Compiled:
    ids, graph, result = set(map(id, tensors)), compiled.graph, copy.copy(compiled)
    dropped = {position for position, each in enumerate(arguments.tensors + compiled.captured) if id(each) in ids}
    targets = {graph.inputs[position] for position in dropped}
    result.graph = dataclasses.replace(
        graph, writes={old: new for old, new in graph.writes.items() if old not in targets}
    )
    result.written = [position for position in compiled.written if position not in dropped]
    for name, member in vars(Compiled).items():
        if isinstance(member, functools.cached_property):  # made from the old graph, as the Program is
            vars(result).pop(name, None)
    return result


def _is_finite(value: Value) -> bool:
    array = peek(box(value)) if not value.spec.weak else np.asarray(value.buffer)
    return array.dtype.kind in "biu" or bool(np.isfinite(array).all())


def find_origin(trace: Trace, batch: Sequence[Any], saved: dict[int, Value], tap: GradientTap | None) -> dict[str, str]:
    """Where a loss or a gradient stops being finite, when the step runs on `batch` with the `saved` weights.

    The trace is evaluated one primitive at a time and nothing is written back. The answer is empty if all stays finite.
    """
    graph = trace.graph
    given = [var for var in graph.inputs if var not in trace.captured]
    if [var.spec for var in given] != [read(each).spec if isinstance(each, Tensor) else None for each in batch]:
        return {}
    values = {var: saved.get(id(each)) or read(each) for var, each in trace.captured.items()}
    values |= dict(zip(given, map(read, batch), strict=True))
    for column, var in enumerate(given):
        if not _is_finite(values[var]):
            return {"layer": "the input", "op": f"column {column} of the batch"}
    values |= graph.constants
    kept = set(map(id, tap.kept if tap else ()))
    results = graph.outputs[:1] + [new for old, new in graph.writes.items() if id(trace.captured.get(old)) in kept]
    nodes = needed_for(graph, results)
    last_readers = {var: node for node in nodes for var in node.inputs}
    blamed: dict[Var, Node] = {}  # an infinity that later vanishes, as a mask's does, is never blamed for a result
    for node in nodes:
        if isinstance(node.primitive, PythonStep):
            return {}  # the user's Python must not run again
        if hasattr(node.primitive, "group"):
            break  # a collective, to which the other ranks would not come
        one_step = Graph(list(node.inputs), {}, [node], list(node.outputs), {})
        for var, value in zip(node.outputs, evaluate(one_step, [values[var] for var in node.inputs]), strict=True):
            values[var] = value
            if not _is_finite(value):
                blamed[var] = next((blamed[each] for each in node.inputs if each in blamed), node)
        for var in {var for var in node.inputs if last_readers[var] is node}:
            del values[var]
    origin = next((blamed[var] for var in results if var in blamed), None)
    if origin is None:
        return {}
    layer = layer_namer(needed_for(graph, graph.outputs[:1]))(origin) or "the network"
    op = f"the gradient ({origin.primitive.name})" if "(gradient)" in origin.origin.scope else origin.primitive.name
    return {"layer": layer, "op": op, "source": source_of(origin)}
