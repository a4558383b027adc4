"""Choosing every node's option on one axis of the mesh, by a model of the seconds that a step takes."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sporo._core.extension import (
    Array,
    Convert,
    Elementwise,
    Graph,
    Node,
    Primitive,
    Spec,
    Var,
    bytes_moved,
    flops,
    settings,
)
from sporo.parallel._mesh import Mesh
from sporo.parallel._planning.moves import PARTIAL, WHOLE, Hint, Replace, share_sent
from sporo.parallel._planning.packing import Packing, fitting_options
from sporo.parallel._planning.roles import Role
from sporo.parallel._planning.rules import Option, divides, linear_options
from sporo.parallel._planning.solver import cheapest_choices


class Speeds(NamedTuple):
    """Round figures for one rank. Only their ratios matter."""

    flops: float
    memory: float  # bytes a second
    link: float
    latency: float  # seconds for each collective


_CPU, _GPU = Speeds(1e11, 2e10, 3e9, 5e-5), Speeds(3e13, 1.5e12, 5e10, 3e-5)
_CPU_NETWORK, _GPU_NETWORK = _CPU._replace(link=5e8, latency=2e-4), _GPU._replace(link=5e9, latency=1e-4)
# What is not time is priced as if it were, each far above the next.
_AGAINST_A_HINT, _LEFT_FOR_A_LATER_AXIS, _NOT_A_SUM, _UNSHARED_BATCH, _TIE = 1e6, 1e4, 1e2, 1e-3, 1e-9


def speeds(between_hosts: bool = False) -> Speeds:
    if between_hosts:
        return _CPU_NETWORK if settings.gpu is None else _GPU_NETWORK
    return _CPU if settings.gpu is None else _GPU


@functools.lru_cache(maxsize=8192)
def _seconds(primitive: Primitive, specs: tuple[Spec, ...], machine: Speeds) -> float:
    if primitive.is_alias:
        return 0.0
    if isinstance(primitive, Replace):
        sent = primitive.bytes_sent(*specs)
        return sent / machine.link + machine.latency if sent else specs[0].nbytes / primitive.sides / machine.memory
    traffic = bytes_moved(primitive, specs) * (_FUSED if isinstance(primitive, Elementwise | Convert) else 1)
    return flops(primitive, specs) / machine.flops + traffic / machine.memory


_FUSED = 0.25  # the share of an element-wise node's operands and results that reach memory


def seconds_of(node: Node, mesh: Mesh) -> float:
    machine = speeds(isinstance(node.primitive, Replace) and node.primitive.axes[0] < mesh.wide_axes)
    return _seconds(node.primitive, node.specs, machine) if node.primitive.is_shared else 0.0


class Aim(NamedTuple):
    is_free: bool  # whether weights may be split where no hint says so
    price: float = 0.0  # of holding a byte, in bytes sent within a host
    only_sums: bool = False  # whether to avoid every collective but the all-reduce
    shards_storage: bool = False  # whether every Parameter is stored in parts


@dataclasses.dataclass
class Problem:
    """A graph that the earlier axes have shrunk, and what is given on this one."""

    graph: Graph
    mesh: Mesh
    axis: int
    roles: Mapping[Var, list[Role]]
    packing: Packing
    fixed: Mapping[Var, int]  # the inputs whose placement is not open
    to_split: Collection[Var]  # under enable_parallel_optimizer
    cut_before: Mapping[Var, int]  # the axis along which an earlier axis of the mesh has cut an input

    @property
    def sides(self) -> int:
        return self.mesh.axes[self.axis]

    @property
    def later_sides(self) -> int:
        """Of the remaining axes together."""
        return math.prod(self.mesh.axes[self.axis + 1 :])


class Choices(NamedTuple):
    inputs: list[int]
    nodes: list[Option]


class _Source(NamedTuple):
    """The variable that decides a Var's placement, and that placement for each of its values."""

    variable: int
    placements: tuple[int, ...]


class Search:
    def __init__(self, problem: Problem, aim: Aim) -> None:
        self.problem, self.sides, self.aim = problem, problem.sides, aim
        self.machine, self.price = speeds(problem.axis < problem.mesh.wide_axes), aim.price / speeds().link
        self.own_costs: list[Array] = []
        self.pair_costs: list[tuple[int, int, Array]] = []
        self.sources: dict[Var, _Source] = {}
        self.users = problem.graph.users()
        self.hinted: set[Var] = set()  # to be used as they are placed

    def best(self) -> Choices:
        graph = self.problem.graph
        stored = [self._add_input(var) for var in graph.inputs]
        computed = [self._add_node(node) for node in graph.nodes]
        for var in graph.outputs:
            self._want(var, _Source(self._variable([0.0]), (WHOLE,)))
        for target, source in zip(graph.inputs, stored, strict=True):
            if target in graph.writes:
                self._want(graph.writes[target], source)
        picks = cheapest_choices(self.own_costs, self.pair_costs)
        return Choices(
            [source.placements[picks[source.variable]] for source in stored],
            [options[picks[variable]] for variable, options in computed],
        )

    def _variable(self, costs: Sequence[float]) -> int:
        self.own_costs.append(np.array(costs))
        return len(self.own_costs) - 1

    def _held(self, var: Var, placement: int) -> float:
        return var.spec.nbytes / (self.sides if placement >= 0 else 1)

    def _may_split(self, var: Var, axis: int) -> bool:
        return self.aim.is_free or self.problem.roles[var][axis] is not Role.FEATURE

    def _is_like_a_weight(self, var: Var) -> bool:
        roles = [role for role, size in zip(self.problem.roles[var], var.spec.shape, strict=True) if size > 1]
        return {Role.FEATURE, Role.HINTED}.issuperset(roles)

    def _add_input(self, var: Var) -> _Source:
        if var in self.problem.fixed:
            placements = [self.problem.fixed[var]]
        else:
            axes = [axis for axis, size in enumerate(var.spec.shape) if size and size % self.sides == 0]
            # Tiles take two collectives where slabs take one, so only the freest search tries them.
            is_slab = var in self.problem.cut_before and (self.aim.only_sums or not self.aim.is_free)
            same = [axis for axis in axes if not is_slab or axis == self.problem.cut_before[var]]
            placements = [
                WHOLE,
                *[axis for axis in (same if self.aim.only_sums else axes) if self._may_split(var, axis)],
            ]
            if var in self.problem.to_split and axes:
                placements = same or axes
        costs = [self.price * self._held(var, each) + _TIE * (each + 1) for each in placements]
        source = _Source(self._variable(costs), tuple(placements))
        self._offer(var, source)
        return source

    def _add_node(self, node: Node) -> tuple[int, list[Option]]:
        if isinstance(node.primitive, Hint):
            options, costs = self._hint_options(node.primitive)
        else:
            options = self._options(node)
            costs = self._costs(node, options)
        variable = self._variable(costs)
        is_hint = isinstance(node.primitive, Hint)
        for position, var in enumerate(node.inputs):
            self._want(var, _Source(variable, tuple([option.inputs[position] for option in options])), is_hint)
        is_recast = node.primitive.is_alias or isinstance(node.primitive, Convert)
        if is_hint or (is_recast and node.inputs[0] in self.hinted):
            self.hinted.update(node.outputs)
        for position, var in enumerate(node.outputs):
            self._offer(var, _Source(variable, tuple([option.outputs[position] for option in options])))
        return variable, options

    def _hint_options(self, hint: Hint) -> tuple[list[Option], list[float]]:
        placements = [axis for axis, parts in enumerate(hint.parts) if parts % self.sides == 0]
        costs = [_TIE * axis for axis in placements]
        if self.problem.later_sides % hint.count == 0:
            placements, costs = [*placements, WHOLE], [*costs, _LEFT_FOR_A_LATER_AXIS * bool(placements)]
        return [Option((each,), (each,)) for each in placements], costs

    def _options(self, node: Node) -> list[Option]:
        results = tuple([var.spec for var in node.outputs])
        is_update = bool(self.problem.to_split) and all(map(self._is_like_a_weight, node.outputs))
        options = [Option((WHOLE,) * len(node.inputs), (WHOLE,) * len(results))]
        for option in fitting_options(node, self.problem.packing):
            axes = option.axes(node)
            is_given = any(self._placements(var) == (axis,) for var, axis in axes)  # as stored by an earlier plan
            is_allowed = is_update or is_given or all(self._may_split(var, axis) for var, axis in axes)
            if is_allowed and divides(option, node.specs + results, self.sides):
                options.append(option)
        for option in linear_options(node.primitive, node.specs, results):
            pairs = zip(node.inputs, option.inputs, strict=True)
            if all(placement == WHOLE or PARTIAL in self._placements(var) for var, placement in pairs):
                options.append(option)
        return options

    def _placements(self, var: Var) -> tuple[int, ...]:
        return self.sources[var].placements if var in self.sources else (WHOLE,)

    def _costs(self, node: Node, options: list[Option]) -> list[float]:
        seconds = seconds_of(node, self.problem.mesh)
        kept = 0 if node.primitive.is_alias else _FUSED if isinstance(node.primitive, Elementwise | Convert) else 1
        shares_batch = [splits_batch(node, option, self.problem.roles) for option in options]
        costs = []
        for option, is_batch in zip(options, shares_batch, strict=True):
            cost = seconds / (self.sides if option.splits else 1)
            cost += self.price * kept * sum(map(self._held, node.outputs, option.outputs))
            if not option.splits and any(shares_batch) and not self.aim.is_free:
                cost += _UNSHARED_BATCH
            costs.append(cost + _TIE * (not is_batch and (option.splits or PARTIAL in option.outputs)))
        return costs

    def _offer(self, var: Var, source: _Source) -> None:
        """Users of one Var share a change of its placement. A variable between it and them counts that once."""
        self.sources[var] = source
        if len(self.users[var]) > 1 and var not in self.hinted and source.placements != (WHOLE,):
            placements = tuple(dict.fromkeys([WHOLE, *source.placements]))
            if var.spec.size > 1 and PARTIAL in placements:
                axes = [axis for axis, size in enumerate(var.spec.shape) if size % self.sides == 0]
                placements = tuple(dict.fromkeys([*placements, *axes]))
            hub = _Source(self._variable([0.0] * len(placements)), placements)
            self._want(var, hub)
            self.sources[var] = hub

    def _want(self, var: Var, user: _Source, by_hint: bool = False) -> None:
        source = self.sources.get(var, _Source(-1, (WHOLE,)))
        penalty = _AGAINST_A_HINT if var in self.hinted and not by_hint else 0.0
        costs = _change_costs(
            source.placements, user.placements, var.spec.nbytes, self.sides, self.machine, self.price, penalty
        )
        if self.aim.only_sums and var not in self.problem.fixed:
            costs = costs + _NOT_A_SUM * _are_not_sums(source.placements, user.placements)
        if source.variable < 0:
            self.own_costs[user.variable] += costs[0]
        elif source.variable != user.variable:
            self.pair_costs.append((source.variable, user.variable, costs))


@functools.lru_cache(maxsize=8192)
def _change_costs(
    sources: tuple[int, ...], targets: tuple[int, ...], size: int, sides: int, on: Speeds, price: float, penalty: float
) -> Array:
    def cost(source: int, target: int) -> float:
        sent, made = size * share_sent(source, target, sides), size / (sides if target >= 0 else 1)
        is_in_place = (source, target) == (PARTIAL, WHOLE)
        seconds = sent / on.link + on.latency if sent else made / on.memory + _TIE
        return seconds + price * made * (not is_in_place) + penalty

    return np.array([[0.0 if source == target else cost(source, target) for target in targets] for source in sources])


@functools.cache
def _are_not_sums(sources: tuple[int, ...], targets: tuple[int, ...]) -> Array:
    """Which changes take a collective other than an all-reduce."""
    return np.array([[a not in (b, WHOLE) and (a, b) != (PARTIAL, WHOLE) for b in targets] for a in sources])


def splits_batch(node: Node, option: Option, roles: Mapping[Var, list[Role]]) -> bool:
    return any(roles[var][axis] is Role.BATCH for var, axis in option.axes(node))
