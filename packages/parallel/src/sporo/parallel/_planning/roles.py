"""What the axes of a step's tensors stand for. Axes that some primitive would split together have one role."""

from __future__ import annotations

import enum
from collections.abc import Collection, Mapping

from sporo._core.extension import Concat, Graph, Slice, Var
from sporo.parallel._planning.moves import Hint
from sporo.parallel._planning.rules import splitting_options


class Role(enum.IntEnum):
    """Where axes of several roles meet, the last of these counts."""

    DATA = enum.auto()  # such as time or height
    FEATURE = enum.auto()  # a weight has it
    HINTED = enum.auto()  # `shard` splits it somewhere
    BATCH = enum.auto()


def roles_in(
    graph: Graph, batch_axes: Mapping[Var, Collection[int]], weights: Collection[Var]
) -> dict[Var, list[Role]]:
    leaders: dict[tuple[Var, int], tuple[Var, int]] = {}

    def leader(axis: tuple[Var, int]) -> tuple[Var, int]:
        while (following := leaders.get(axis, axis)) != axis:
            leaders[axis] = leaders.get(following, following)
            axis = following
        return axis

    seeds = [(var, axis, Role.FEATURE) for var in weights for axis in range(var.spec.ndim)]
    seeds += [(var, axis, Role.BATCH) for var, axes in batch_axes.items() for axis in axes]
    for node in graph.nodes:
        tensors = (*node.inputs, *node.outputs)
        options = splitting_options(node.primitive, node.specs, tuple([var.spec for var in node.outputs]))
        together = [(*option.inputs, *option.outputs) for option in options]
        if isinstance(node.primitive, Slice | Concat):  # a micro-batch is still a batch
            together = [(axis,) * len(tensors) for axis in range(tensors[0].spec.ndim)]
        for placements in together:
            first, *others = [leader((var, axis)) for var, axis in zip(tensors, placements, strict=True) if axis >= 0]
            leaders.update({other: first for other in others if other != first})
        if isinstance(node.primitive, Hint):
            seeds += [(tensors[0], axis, Role.HINTED) for axis, parts in enumerate(node.primitive.parts) if parts > 1]
    found: dict[tuple[Var, int], Role] = {}
    for var, axis, role in sorted(seeds, key=lambda seed: seed[2]):
        found[leader((var, axis))] = role
    every = [*graph.inputs, *graph.constants, *[var for node in graph.nodes for var in node.outputs]]
    return {var: [found.get(leader((var, axis)), Role.DATA) for axis in range(var.spec.ndim)] for var in every}
