"""A plan as a person reads it."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict
from typing import Any

from sporo import get_auto_parallel_context as option
from sporo._core.extension import GRADIENT, Arguments, Convert, Node, Origin, Var, check, current_job
from sporo.nn import Cell
from sporo.parallel._mesh import arranged, ranks_per_host
from sporo.parallel._planning.moves import PARTIAL, Replace
from sporo.parallel._planning.planner import Partition, Step, best_partition
from sporo.parallel._planning.search import splits_batch
from sporo.parallel._planning.tracing import memory_of_a_rank, traced_step
from sporo.train._extension import as_tensors

_UNNAMED = "(the batch)"


@dataclasses.dataclass(frozen=True)
class Plan:
    """How some devices would share a step. Print it to see each layer's placement and the bytes that it moves.

    `parts` gives each Parameter's number of parts along each axis, and `stages` its stage in a pipeline. `kind` is
    "data parallel" if no weight is split, and "sharded data parallel" if only their storage is. `bytes_sent` and
    `peak_bytes` are for one step, on the busiest device.
    """

    device_num: int
    kind: str
    parts: dict[str, tuple[int, ...]]
    stages: dict[str, int]
    bytes_sent: int
    peak_bytes: int
    _table: str

    def __str__(self) -> str:
        return (
            f"Plan for {self.device_num} devices: {self.kind}. In a step, a device holds {_size(self.peak_bytes)} "
            f"and sends {_size(self.bytes_sent)}.\n{self._table}"
        )

    __repr__ = __str__


def plan(
    step: Any,
    *batch: Any,
    device_num: int | None = None,
    memory_cap: float | None = None,
    stages: int | None = None,
    devices_per_host: int | None = None,
) -> Plan:
    """The plan that the automatic modes would follow for a Model, a cell or a function, on one rank's batch.

    Nothing runs and no weight is made, so it needs neither the devices nor the memory. The batch may be tensors that
    have only a shape and a dtype. The other arguments default to the job's size, to `max_device_memory` in bytes, to
    `pipeline_stages`, and to the job's hosts or else a single one. It searches as AUTO_PARALLEL does, unless the mode
    is SEMI_AUTO_PARALLEL.

    >>> net = nn.SequentialCell(nn.Dense(8192, 8192), nn.ReLU(), nn.Dense(8192, 8192))
    >>> model = ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params()))
    >>> rows = Tensor(shape=(4, 8192), dtype=ms.float32)
    >>> found = parallel.plan(model, rows, rows, device_num=8, memory_cap=2**29)
    >>> found.kind, found.peak_bytes <= 2**29
    ('tensor parallel', True)
    """
    count, stages = option("device_num") if device_num is None else device_num, stages or option("pipeline_stages")
    if type(count) is not int or type(stages) is not int or min(count, stages) < 1 or count % stages:
        raise ValueError(f"plan: device_num must be a positive multiple of the {stages!r} stages, not {count!r}.")
    if memory_cap is not None and (not isinstance(memory_cap, int | float) or not memory_cap > 0):
        raise ValueError(f"plan: memory_cap must be a positive number of bytes, not {memory_cap!r}.")
    job = current_job() if device_num is None else None
    if devices_per_host is None:
        devices_per_host = count if job is None else ranks_per_host(job.world)
    mesh = arranged(count, stages, check.integer("devices_per_host", devices_per_host, minimum=1))
    function = getattr(step, "train_network", step)
    if not callable(function):
        raise TypeError(f"plan: step must be a Model, a Cell or a function, not {type(step).__name__}.")
    modes = [(cell, cell.training) for _, cell in function.cells_and_names()] if function is not step else []
    try:
        for cell, _ in modes[:1]:
            cell.set_train()
        name = function.cls_name if isinstance(function, Cell) else getattr(function, "__name__", "the step")
        arguments = Arguments(tuple([_own_copy(each) for each in as_tensors(batch)]), {}, ())
        problem = traced_step(function, arguments, name, mesh)[1]
    finally:
        for cell, was_training in modes:
            cell.add_flags(training=was_training)
    if job is not None:
        problem.memory_cap = min(problem.memory_cap, memory_of_a_rank(job.world))
    problem.memory_cap = memory_cap or problem.memory_cap
    layers = _name_layers(problem)
    return _described(best_partition(problem), layers)


def _own_copy(column: Any) -> Any:
    """One tensor may stand for two columns."""
    return type(column)(shape=column.shape, dtype=column.dtype) if hasattr(column, "_link") else column


def _layer_of(parameter: str) -> str:
    return parameter.rpartition(".")[0] or parameter


def _name_layers(step: Step) -> dict[int, str]:
    """Give each node an Origin of its own, which its parts and moves will share, and map their ids to layers.

    A node belongs to the weight that it reads, to the one weight that it helps to update, or else to what feeds it.
    """
    graph = step.graph
    names = [each.name if each.weight is None else step.inputs[each.weight].name for each in step.inputs]
    rows = zip(graph.inputs, names, step.inputs, strict=True)
    weights = {var: _layer_of(name) for var, name, each in rows if each.is_parameter and var.spec.size > 1}
    serves: defaultdict[Var, set[str]] = defaultdict(set)
    for target, var in graph.writes.items():
        serves[var].update([weights[target]] if target in weights else [])
    for node in reversed(graph.nodes):
        served = set().union(*[serves[var] for var in node.outputs if var.spec.size > 1])
        for var in node.inputs:
            serves[var].update(list(served)[:2])
    layers, feeders = {}, dict[Var, str]()
    for node in graph.nodes:
        node.origin = Origin(*node.origin)
        read = [weights[var] for var in node.inputs if var in weights]
        served = set().union(*[serves[var] for var in node.outputs])
        fed = [feeders[var] for var in node.inputs if var in feeders]
        layers[id(node.origin)] = layer = [*read, *(served if len(served) == 1 and fed else ()), *fed, _UNNAMED][0]
        feeders.update(dict.fromkeys(node.outputs, layer) if read or fed else {})
        if read and (node.primitive.is_alias or isinstance(node.primitive, Convert)):
            weights.update(dict.fromkeys(node.outputs, layer))
    return layers


def _work_of_layers(partition: Partition, layers: dict[int, str]) -> dict[str, str]:
    """How the largest forward node of each layer is divided."""
    largest: dict[str, Node] = {}
    for node in partition.step.graph.nodes:
        if GRADIENT in node.origin.scope:
            break
        layer = layers[id(node.origin)]
        if layer not in largest or _extent(node) > _extent(largest[layer]):
            largest[layer] = node
    chosen = {id(node.origin): layer for layer, node in largest.items()}
    ways: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for problem, choices in zip(partition.problems, partition.choices, strict=True):
        for node, picked in zip(problem.graph.nodes, choices.nodes, strict=True):
            if id(node.origin) in chosen and picked.splits and not isinstance(node.primitive, Replace):
                way = "inputs" if PARTIAL in picked.outputs else "outputs"
                way = "batch" if splits_batch(node, picked, problem.roles) else way
                counts = ways[chosen[id(node.origin)]]
                counts[way] = max(counts[way], 1) * problem.sides
    return {layer: ", ".join(f"{way} / {n}" for way, n in ways[layer].items()) or "whole" for layer in largest}


def _extent(node: Node) -> tuple[bool, int]:
    return not node.primitive.is_alias and not isinstance(node.primitive, Convert), sum(s.size for s in node.specs)


def _bytes_sent(partition: Partition, layers: dict[int, str]) -> tuple[Counter[str], int]:
    """By layer, and by the busiest stage."""
    graph, by_layer, by_stage = partition.graph, Counter[str](), Counter[int]()
    table = partition.timetable(graph)
    makers = {var: layers.get(id(node.origin), _UNNAMED) for node in graph.nodes for var in node.outputs}
    for node in graph.nodes:
        if isinstance(node.primitive, Replace):
            sent = node.primitive.bytes_sent(*node.specs)
            by_layer[makers[node.outputs[0]]] += sent
            by_stage[table.places[node].stage if node in table.places else 0] += sent
    for var, source, _ in [each for transfers in table.transfers.values() for each in transfers]:
        by_layer[makers.get(var, _UNNAMED)] += var.spec.nbytes
        by_stage[source] += var.spec.nbytes
    return by_layer, max(by_stage.values(), default=0)


def _described(partition: Partition, layers: dict[int, str]) -> Plan:
    step, work = partition.step, _work_of_layers(partition, layers)
    sent, total = _bytes_sent(partition, layers)
    stored = [row for row in zip(step.inputs, step.graph.inputs, partition.layouts, strict=True) if row[0].is_parameter]
    users = step.graph.users()
    stored.sort(key=lambda row: users[row[1]][:1])
    parts = {each.name: layout.parts(var.spec.ndim) for each, var, layout in stored}
    weights = [(each.name, var.spec.shape, at.stage) for each, var, at in stored if each.weight is None]
    rows, listed = [("layer", "work", "sends", "Parameter", "shape", "a device holds")], set()
    order = {layer: at for at, layer in enumerate(dict.fromkeys(_layer_of(name) for name, _, _ in weights))}
    for name, shape, stage in sorted(weights, key=lambda row: order[_layer_of(row[0])]):
        if (layer := _layer_of(name)) in work:
            held = "all" if math.prod(parts[name]) == 1 else str(tuple(map(int.__floordiv__, shape, parts[name])))
            head = ("",) * 3 if layer in listed else (layer, work[layer], _size(sent[layer]))
            rows.append((*head, name, str(shape), held + f", on stage {stage}" * (stage is not None)))
            listed.add(layer)
    if rest := sum(count for layer, count in sent.items() if layer not in listed):
        rows.append(("(other)", "", _size(rest), "", "", ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    kinds = ["pipeline"] * (step.mesh.stages > 1)
    if step.mesh.axes or not kinds:
        is_split = any(math.prod(parts[name]) > 1 for name, _, _ in weights)
        splits_features = any("inputs" in each or "outputs" in each for each in work.values())
        kinds.append("data" if not is_split else "tensor" if splits_features else "sharded data")
    stages = {each.name: layout.stage for each, _, layout in stored if layout.stage is not None}
    count = step.mesh.stages * step.mesh.stage_size
    return Plan(count, f"{' and '.join(kinds)} parallel", parts, stages, total, partition.peak_bytes, table)


def _size(count: float) -> str:
    power = min(int(math.log2(max(count, 1))) // 10, 4)
    return f"{count / 1024**power:.{bool(power):d}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
