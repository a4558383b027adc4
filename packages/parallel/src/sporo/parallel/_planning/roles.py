"""What the axes of a step's tensors stand for. Axes that some primitive would split together have one role."""

from __future__ import annotations

import enum
from collections.abc import Collection, Mapping

from sporo._core.extension import Concat, Graph, Slice, Var
from sporo.parallel._planning.axes import Axis, AxisClasses
from sporo.parallel._planning.moves import Hint
from sporo.parallel._planning.packing import Packing, fitting_options


class Role(enum.IntEnum):
    """Where axes of several roles meet, the last of these counts."""

    DATA = enum.auto()  # such as time or height
    FEATURE = enum.auto()  # a weight has it
    HINTED = enum.auto()  # `shard` splits it somewhere
    BATCH = enum.auto()


def roles_in(
    graph: Graph, batch_axes: Mapping[Var, Collection[int]], weights: Collection[Var], packing: Packing
) -> dict[Var, list[Role]]:
    classes = AxisClasses()
    seeds = [(var, axis, Role.FEATURE) for var in weights for axis in range(var.spec.ndim)]
    seeds += [(var, axis, Role.BATCH) for var, axes in batch_axes.items() for axis in axes]
    for node in graph.nodes:
        tensors = (*node.inputs, *node.outputs)
        together = [option.axes(node) for option in fitting_options(node, packing)]
        if isinstance(node.primitive, Slice | Concat):  # a micro-batch is still a batch
            together = [[(var, axis) for var in tensors] for axis in range(tensors[0].spec.ndim)]
        for axes in together:
            classes.join(axes)
        if isinstance(node.primitive, Hint):
            seeds += [(tensors[0], axis, Role.HINTED) for axis, parts in enumerate(node.primitive.parts) if parts > 1]
    found: dict[Axis, Role] = {}
    for var, axis, role in sorted(seeds, key=lambda seed: seed[2]):
        found[classes.of((var, axis))] = role
    every = [*graph.inputs, *graph.constants, *[var for node in graph.nodes for var in node.outputs]]
    return {var: [found.get(classes.of((var, axis)), Role.DATA) for axis in range(var.spec.ndim)] for var in every}
