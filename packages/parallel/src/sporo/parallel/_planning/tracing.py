"""Tracing a step as if one device ran it on the whole batch, and replaying this rank's share of it."""

from __future__ import annotations

import functools
import math
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sporo import get_auto_parallel_context as option
from sporo import get_context
from sporo._core.extension import (
    Arguments,
    Box,
    Compiled,
    Graph,
    JitFunction,
    Node,
    Opened,
    Origin,
    Outcome,
    Parts,
    Place,
    Slot,
    Spec,
    Strategy,
    Trace,
    Tracing,
    Var,
    View,
    box,
    identity,
    parts_among,
    read,
    settings,
    short_line,
    spec_of,
    state,
    tree,
)
from sporo.common import Tensor
from sporo.communication._communicator import CommunicationError, by_value
from sporo.communication._groups import World
from sporo.communication._primitives import Collective
from sporo.nn import TrainOneStepCell
from sporo.parallel._mesh import Layout, Mesh, arranged, ranks_per_host
from sporo.parallel._optimizer import is_worth_splitting, splits_weights, state_of
from sporo.parallel._planning.moves import Hint
from sporo.parallel._planning.planner import Input, Partition, Step, best_partition
from sporo.parallel._planning.rewrite import prepared
from sporo.parallel._replicas import check_same_batch, check_same_model, made_equal
from sporo.parallel._split import at_once, link_of, place

NOT_ONE_PROGRAM = (
    "in the automatic modes, a training step must be one Program: the forward pass, the gradients and the optimizer. "
    "Use Model or TrainOneStepCell, or put all three in one function under ms.jit."
)
_TRIES = 3  # a first trace may fill a cache
_kept_whole: weakref.WeakValueDictionary[int, Box] = weakref.WeakValueDictionary()  # by the plan of a training step


class _IsAStep(BaseException):
    """Ends the trace of a function that turns out to call an optimizer, and so needs the whole batch."""


class DeferringTrace(Trace):
    """A trace that makes no weight, since a plan may yet ask for only a part of it."""

    defers_data = True
    mesh: Mesh | None = None  # set if the trace is for a plan

    def _slot(self, tensor: Box, writing: bool) -> Slot | None:
        if not self.exit and id(tensor) not in self.slots and tensor._link and not isinstance(tensor._link, View):
            value = self.new_input(spec_of(tensor))
            self._add_slot(tensor, Slot(tensor, value.buffer, value))
        return super()._slot(tensor, writing)

    def leave(self, why: str) -> None:
        self.defers_data = False
        super().leave(why)

    def note_optimizer(self, optimizer: Any) -> None:
        raise _IsAStep


class PlanningTrace(DeferringTrace):
    mesh: Mesh

    def __init__(self, mesh: Mesh) -> None:
        super().__init__(may_run=False)
        self.mesh, self.batch_layouts = mesh, list[Layout]()
        self.optimizers: list[Any] = []
        self.stored_parts: dict[int, tuple[int, ...]] = {}  # what `parameter_plan` asks for, by the Parameter's id

    def argument(self, tensor: Box, spec: Spec | None = None) -> Tensor:
        spec = spec or spec_of(tensor)
        layout = Layout(self.mesh, _batch_cuts(spec, len(self.batch_layouts), self.mesh))
        self.batch_layouts.append(layout)
        shape = tuple([size * parts for size, parts in zip(spec.shape, layout.parts(spec.ndim), strict=True)])
        value = self.new_input(Spec(shape, spec.dtype, spec.order))
        stand_in = box(value)
        self._add_slot(stand_in, Slot(tensor, value.buffer, value, weakref.ref(stand_in)))
        return stand_in

    def note_optimizer(self, optimizer: Any) -> None:
        self.optimizers.append(optimizer)

    def hinted(self, owner: str, nested: Any, strategy: Strategy | None) -> Any:
        """The tensors in `nested`, each marked with its entry of the strategy. A number may have an empty entry."""
        if strategy is None:
            return nested
        leaves, structure = tree.flatten(nested)
        tensors = [at for at, leaf in enumerate(leaves) if isinstance(leaf, Box)]
        positions = range(len(leaves)) if len(leaves) == len(strategy) else tensors
        if len(positions) != len(strategy):
            raise ValueError(
                f"{owner}.shard: the strategy {strategy} needs an entry for each of {len(tensors)} tensors."
            )
        for at, parts in zip(positions, strategy, strict=True):
            if at in tensors:
                leaves[at] = Hint(self._checked(owner, leaves[at], parts))(leaves[at])
        return tree.unflatten(structure, iter(leaves))

    def store_as(self, owner: str, plan: Iterable[tuple[Box, Parts]]) -> None:
        self.stored_parts.update({id(weight): self._checked(owner, weight, parts) for weight, parts in plan})

    def _checked(self, owner: str, tensor: Box, entry: Parts) -> tuple[int, ...]:
        shape, ranks = spec_of(tensor).shape, self.mesh.stage_size
        parts = parts_among(owner, entry, ranks)
        if len(parts) != len(shape) or any(size % count for size, count in zip(shape, parts, strict=True)):
            raise ValueError(f"{owner}.shard: a tensor of shape {shape} cannot be cut into {parts} equal parts.")
        if ranks % math.prod(parts):
            raise ValueError(f"{owner}.shard: the {math.prod(parts)} parts of {parts} do not divide {ranks} ranks.")
        return parts


def _batch_cuts(spec: Spec, column: int, mesh: Mesh) -> tuple[int | None, ...]:
    strategy = option("dataset_strategy")
    if isinstance(strategy, str):
        return (0 if strategy == "data_parallel" and spec.ndim else None,) * len(mesh.axes)
    if column >= len(strategy) or len(strategy[column]) != spec.ndim or mesh.stage_size % math.prod(strategy[column]):
        raise ValueError(
            f"dataset_strategy {strategy} does not fit input {column}, of shape {spec.shape}: that needs an entry with "
            f"a number of parts for each axis, whose product divides {mesh.stage_size} ranks."
        )
    left, cuts = list(strategy[column]), []
    for sides in mesh.axes:
        cuts.append(axis := next((axis for axis, parts in enumerate(left) if parts % sides == 0), None))
        if axis is not None:
            left[axis] //= sides
    return tuple(cuts)


def _with_new_results(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An argument that is returned must come back for the whole batch, like any other result."""
    return tree.map_leaves(lambda leaf: identity(leaf) if type(leaf) is Tensor else leaf, function(*args, **kwargs))


class _TracingOn(Tracing):
    def __init__(self, trace: Trace, function: Callable[..., Any], arguments: Arguments, name: str) -> None:
        super().__init__(function, arguments, name)
        trace.is_exact, self.trace = self.trace.is_exact, trace


def traced_step(
    function: Callable[..., Any],
    arguments: Arguments,
    name: str,
    mesh: Mesh,
    floats: Sequence[Any] = (),
) -> tuple[Compiled, Step, bool]:
    """The trace, the problem that it poses, and whether it trains."""
    for attempt in range(_TRIES):
        trace = PlanningTrace(mesh)
        tracing = _TracingOn(trace, functools.partial(_with_new_results, function), arguments, name)
        outcome = tracing.run(Opened((), [source for source in floats if not (attempt and isinstance(source, Place))]))
        if outcome.compiled is not None:
            graph = prepared(_with_stored_hints(outcome.compiled.graph, trace), mesh.stage_size)
            if any(isinstance(node.primitive, Collective) for node in graph.nodes):
                raise RuntimeError(f"{name}: in the automatic modes the plan places the collectives, so call none.")
            inputs = _inputs_of(graph, trace)
            searches = (
                option("parallel_mode") != "semi_auto_parallel" and option("search_mode") != "sharding_propagation"
            )
            step = Step(graph, inputs, mesh, searches, get_context("max_device_memory") * 2**30)
            return outcome.compiled, step, bool(trace.optimizers)
        obstacle = outcome.obstacle
        del outcome
    reason = f"{obstacle.what} (at {short_line(obstacle.line)})" if obstacle else "it looks at a float that changes"
    raise RuntimeError(f"{name} cannot be planned, because {reason}. The automatic modes need a step that compiles.")


def _with_stored_hints(graph: Graph, trace: PlanningTrace) -> Graph:
    planned = [(slot.var, trace.stored_parts[key]) for key, slot in trace.slots.items() if key in trace.stored_parts]
    names = {var: Var(var.spec) for var, _ in planned}
    hints = [Node(Hint(parts), (var,), (names[var],), Origin()) for var, parts in planned]
    return graph.with_nodes([*hints, *[node.renamed(names) for node in graph.nodes]])


def _inputs_of(graph: Graph, trace: PlanningTrace) -> list[Input]:
    mesh, slots = trace.mesh, list(trace.slots.values())
    whole = Layout(mesh, (None,) * len(mesh.axes))
    inputs = [Input(f"input {at}", layout, is_batch=True) for at, layout in enumerate(trace.batch_layouts)]
    if any(slot.is_written for slot in slots[: len(inputs)]):
        raise RuntimeError("In the automatic modes, a step cannot write into its arguments.")
    for tensor in [slot.tensor for slot in slots[len(inputs) :]]:
        link, is_open = link_of(tensor), tensor._is_parameter and (mesh.world is None or id(tensor) not in _kept_whole)
        layout = link.layout if link is not None and link.layout.mesh == mesh else None if is_open else whole
        inputs.append(Input(getattr(tensor, "name", ""), layout, is_parameter=tensor._is_parameter))
        inputs[-1].must_split = splits_weights() and tensor._is_parameter and is_worth_splitting(tensor, tensor)
    positions = {id(slot.tensor): at for at, slot in enumerate(slots)}
    for kept, weight in [pair for optimizer in trace.optimizers for pair in state_of(optimizer)]:
        if id(kept) in positions:
            own = inputs[positions[id(kept)]]
            own.weight = positions.get(id(weight))
            own.must_split = option("enable_parallel_optimizer") and is_worth_splitting(kept, weight)
    return inputs + [Input(layout=whole) for _ in graph.inputs[len(inputs) :]]


class PlannedCall(Compiled):
    """A kept trace whose graph is this rank's, and whose captured tensors are this rank's parts."""

    def __init__(self, traced: Compiled, graph: Graph) -> None:
        vars(self).update(vars(traced))
        self.graph, self.wholes, self.links = graph, traced.captured, list(map(link_of, traced.captured))
        self.captured = [link.part if link else whole for whole, link in zip(self.wholes, self.links, strict=True)]
        for tensor in self.captured:
            read(tensor)  # a replay would copy one that it had to make itself

    def holds(self) -> bool:
        return super().holds() and list(map(link_of, self.wholes)) == self.links

    def replay(self, arguments: Arguments) -> Any:
        if not state.layer.is_bottom:
            raise RuntimeError(f"A planned function cannot be differentiated from outside: {NOT_ONE_PROGRAM}")
        return super().replay(arguments)


def memory_of_a_rank(world: World) -> int:
    """Its GPU's, or its share of the machine's."""
    if settings.gpu is not None:
        return int(settings.gpu.cuda.runtime.memGetInfo()[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // world.hosts.count(world.hosts[world.rank])


def _agreed_partition(step: Step, world: World) -> Partition:
    """Rank 0 searches. The others follow its choices, or raise its error."""
    shapes = [var.spec for var in step.graph.inputs[: sum(each.is_batch for each in step.inputs)]]
    summaries = world.everyone.share("the planning of a step", f"{len(step.graph.nodes)} ops on a batch of {shapes}")
    if len(set(summaries)) > 1:
        found = "; ".join(f"{who}: {text}" for text, who in by_value(summaries, world.everyone.ranks).items())
        raise CommunicationError(f"The ranks have different models or batches of different shapes. {found}.")
    partition: Any = None
    step.memory_cap = min(step.memory_cap, memory_of_a_rank(world))
    try:
        partition = best_partition(step) if world.rank == 0 else None
        own: Any = partition and (partition.aim, partition.choices)
    except (MemoryError, ValueError) as error:
        own = error
    found = world.everyone.share("the planning of a step", own)[0]
    if isinstance(found, Exception):
        raise found
    return partition or Partition(step, *found)


class _JobTracing:
    """What `jit` traces with in the automatic modes. It plans steps, and leaves other functions to each rank."""

    def __init__(
        self, world: World, function: Callable[..., Any], arguments: Arguments, name: str, may_run: bool
    ) -> None:
        self.world, self.may_run, self.call = world, may_run, (function, arguments, name)

    def run(self, opened: Opened) -> Outcome:
        function, arguments, name = self.call
        owner = arguments.args[0] if arguments.args else None
        if function is not _whole_call and not isinstance(owner, TrainOneStepCell):
            try:
                return _TracingOn(DeferringTrace(self.may_run), *self.call).run(opened)
            except _IsAStep:
                if getattr(owner, "_is_optimizer", False):
                    raise RuntimeError(f"{name}: {NOT_ONE_PROGRAM}") from None
        world, stages = self.world, option("pipeline_stages")
        mesh = arranged(world.size, stages, ranks_per_host(world), world.rank, world)
        traced, step, trains = traced_step(*self.call, mesh, opened.floats)
        with at_once():
            check_same_model(world.everyone, traced.captured)
            if option("full_batch") and self.may_run:
                check_same_batch(world.everyone, arguments.tensors, mesh.stage_size)
            partition = _agreed_partition(step, world)
            layouts = partition.layouts[len(arguments.tensors) :]
            for tensor, layout in zip(made_equal(world.everyone, traced.captured), layouts, strict=False):
                place(tensor, layout)
                if trains and layout.is_whole:
                    _kept_whole[id(tensor)] = tensor
            return Outcome(PlannedCall(traced, partition.graph_of(mesh)))


def tracing_in(world: World) -> Callable[..., Any]:
    return functools.partial(_JobTracing, world)


def _whole_call(cell: Any, /, *args: Any, **kwargs: Any) -> Any:
    return cell(*args, **kwargs)


_planned = JitFunction(_whole_call, "plan")


def call_planned(cell: Any, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a cell as one planned Program, in either mode."""
    function = cell._compiled if isinstance(cell, TrainOneStepCell) else _planned.__get__(cell).__func__
    function.cache.misses = 0  # after many misses a function would run eagerly, which a plan cannot
    try:
        return function(cell, *args, **kwargs)
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        cell._explain_error(error)
        raise
