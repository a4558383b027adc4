"""Planning a step for a mesh: the search on each of its axes, under a cap on memory."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from sporo._core.extension import Graph, MemoryPlan, Var, optimize, plan_for
from sporo.parallel._mesh import Layout, Mesh
from sporo.parallel._planning import rewrite
from sporo.parallel._planning.gathering import with_gathers_at_each_use
from sporo.parallel._planning.moves import WHOLE
from sporo.parallel._planning.packing import Packing, packing_in
from sporo.parallel._planning.roles import roles_in
from sporo.parallel._planning.search import Aim, Choices, Problem, Search, seconds_of
from sporo.parallel._planning.stages import Timetable, owners_in

_PRICES = (0.0, 0.5, 2.0, 8.0, 64.0, 1024.0)
# From the simplest: as the batch and the hints say, tensor parallel, sharded data parallel, and any mixture.
_KINDS = (
    [Aim(is_free=False)],
    [Aim(True, price, only_sums=True) for price in _PRICES],
    [Aim(is_free=False, shards_storage=True)],
    [Aim(True, price) for price in _PRICES],
)
# The model of costs is rough, so a plan of a less simple kind must gain this much.
_SHARE_TO_GAIN, _SECONDS_TO_GAIN = 0.2, 2e-3


@dataclasses.dataclass
class Input:
    """What is known about one input of the step's graph."""

    name: str = ""
    layout: Layout | None = None  # unless the planner is to choose it
    is_batch: bool = False
    is_parameter: bool = False
    weight: int | None = None  # of an optimizer's state: the position of its weight
    must_split: bool = False


@dataclasses.dataclass
class Step:
    graph: Graph  # for the whole batch, on one device
    inputs: list[Input]
    mesh: Mesh
    searches: bool  # or only follows the batch and the hints
    memory_cap: float


class Partition:
    """A step as the ranks share it. Without `choices`, it searches for them."""

    def __init__(self, step: Step, aim: Aim, choices: Sequence[Choices] = ()) -> None:
        self.step, self.aim, self.choices = step, aim, list(choices)
        self.problems: list[Problem] = []
        graph, inputs, axes = step.graph, step.inputs, step.mesh.axes
        pairs = list(zip(graph.inputs, inputs, strict=True))
        weights = [var for var, each in pairs if each.is_parameter]
        batch = {var: _batch_axes(var, each) for var, each in pairs if each.is_batch}
        stored_packing = packing = packing_in(graph, weights, batch, step.mesh.stage_size)
        roles = roles_in(graph, batch, weights, packing)
        # A weight that an earlier plan stored in other sections is laid out anew.
        given = [each.layout if _still_suits(each.layout, var, packing) else None for var, each in pairs]
        for axis in range(len(axes)):
            cuts = {var: each.cuts[axis] for var, each in zip(graph.inputs, given, strict=True) if each is not None}
            fixed = {var: WHOLE if cut is None else cut for var, cut in cuts.items()}
            to_split = {var for var, each in zip(graph.inputs, inputs, strict=True) if _must_split(each, aim)}
            earlier = [zip(graph.inputs, on.inputs, strict=True) for on in self.choices[:axis]]
            cut_before = {var: cut for each in earlier for var, cut in each if cut >= 0}
            self.problems.append(Problem(graph, step.mesh, axis, roles, packing, fixed, to_split, cut_before))
            if axis == len(self.choices):
                self.choices.append(Search(self.problems[-1], aim).best())
            shrinking = rewrite.Shrinking(self.problems[-1], axis)
            graph, roles, packing = shrinking.graph(self.choices[axis]), shrinking.roles, shrinking.packing
        self.graph = rewrite.with_joined_moves(graph)
        if aim.price or any(_must_split(each, aim) and each.weight is None for each in inputs):
            rows = [var for var, each in zip(graph.inputs, inputs, strict=True) if each.is_batch]
            self.graph = with_gathers_at_each_use(self.graph, rows)
        self.layouts = []
        for at, (var, stage) in enumerate(zip(step.graph.inputs, self._stages(weights), strict=True)):
            chosen = tuple([None if on.inputs[at] < 0 else on.inputs[at] for on in self.choices])
            self.layouts.append(_packed(Layout(step.mesh, chosen, stage), var, stored_packing))
        self._peak: int | None = None

    def _stages(self, weights: list[Var]) -> list[int | None]:
        graph, inputs, count = self.step.graph, self.step.inputs, self.step.mesh.stages
        owners = owners_in(graph, weights, count) if count > 1 else {}
        pairs = zip(graph.inputs, inputs, strict=True)
        stages = [owners.get(var) if each.layout is None else each.layout.stage for var, each in pairs]
        return [
            stage if each.weight is None or each.layout is not None else stages[each.weight]
            for stage, each in zip(stages, inputs, strict=True)
        ]

    def timetable(self, graph: Graph) -> Timetable:
        rows = list(zip(graph.inputs, self.layouts, self.step.inputs, strict=True))
        owners = {var: layout.stage for var, layout, _ in rows if layout.stage is not None}
        return Timetable(graph, owners, {var for var, _, each in rows if each.is_batch}, self.step.mesh.stages)

    def graph_of(self, mesh: Mesh) -> Graph:
        """What the rank of this mesh runs."""
        graph = rewrite.with_collectives(self.graph, mesh)
        return rewrite.with_sums_in_background(self.timetable(graph).graph_of(mesh) if mesh.stages > 1 else graph)

    @property
    def seconds(self) -> float:
        return sum(seconds_of(node, self.step.mesh) for node in self.graph.nodes)

    @property
    def peak_bytes(self) -> int:
        """The most that a rank holds in a step: its inputs, its results and the arena of its Program."""
        if self._peak is None:
            mesh = self.step.mesh
            firsts = [Mesh(mesh.axes, mesh.stages, stage * mesh.stage_size) for stage in range(mesh.stages)]
            self._peak = max(_peak_bytes(self.graph_of(first)) for first in firsts)
        return self._peak

    @property
    def fits(self) -> bool:
        """The sum of all its tensors often settles this, and takes no compiling."""
        tensors = [*self.graph.inputs, *[var for node in self.graph.nodes for var in node.outputs]]
        cap = self.step.memory_cap
        return 4 * sum(var.spec.nbytes for var in tensors) <= cap or self.peak_bytes <= cap


def _must_split(given: Input, aim: Aim) -> bool:
    return given.must_split or (aim.shards_storage and given.is_parameter)


def _packed(layout: Layout, var: Var, packing: Packing) -> Layout:
    axes = [axis for axis in range(var.spec.ndim) if axis in layout.cuts and (var, axis) in packing]
    return layout._replace(packing=tuple([(axis, packing[var, axis]) for axis in axes]))


def _still_suits(layout: Layout | None, var: Var, packing: Packing) -> bool:
    return layout is not None and layout == _packed(layout, var, packing)


def _batch_axes(var: Var, given: Input) -> list[int]:
    cuts = [cut for cut in (given.layout.cuts if given.layout else ()) if cut is not None]
    return cuts or [0][: var.spec.ndim]


def _peak_bytes(graph: Graph) -> int:
    graph = optimize(graph, is_exact=False)
    steps = [(node, plan_for(node.primitive, node.specs)) for node in graph.nodes if not node.primitive.is_alias]
    held = [*graph.inputs, *graph.constants, *graph.outputs]
    return MemoryPlan(graph, steps).arena_size + sum(var.spec.nbytes for var in held)


def best_partition(step: Step) -> Partition:
    tried: list[Partition] = []
    best = None
    for aims in _KINDS if step.searches and step.mesh.axes else _KINDS[:1]:
        worthwhile = min(best.seconds * (1 - _SHARE_TO_GAIN), best.seconds - _SECONDS_TO_GAIN) if best else math.inf
        for aim in aims if worthwhile > 0 else ():
            tried.append(Partition(step, aim))
            if tried[-1].seconds > worthwhile:  # a higher price would only make it slower
                break
            if tried[-1].fits:
                best = tried[-1]
                break
    if best is not None:
        return best
    advice = "Use more devices or a smaller batch" + ", shard more, or use AUTO_PARALLEL" * (not step.searches)
    raise MemoryError(
        f"No plan keeps a rank under {step.memory_cap / 2**20:.5g} MiB, its memory or max_device_memory. The smallest "
        f"that was found needs {min(each.peak_bytes for each in tried) / 2**20:.5g} MiB. {advice}."
    )
