"""Finding the axes that pack several things, and the ways to split the nodes that take them apart or join them.

A packed projection's result is cut into its sections by slices, or by a reshape that gives them their own axis. If
each rank holds its share of every section, those nodes need no other rank, and attention can be split by heads.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sporo._core.extension import (
    Concat,
    Convert,
    Elementwise,
    Graph,
    Identity,
    MatMul,
    Node,
    Reduce,
    Reshape,
    Slice,
    Transpose,
    Var,
    attention,
    shape,
)
from sporo.parallel._planning.axes import Axis, AxisClasses
from sporo.parallel._planning.moves import WHOLE
from sporo.parallel._planning.rules import Option, options_of
from sporo.parallel._sections import PLAIN, Sections, runs_of

Packing = Mapping[Axis, Sections]  # only of the axes that are packed
# To these, it makes no difference which positions of an axis a rank holds.
_INDIFFERENT = Elementwise, Convert, Identity, MatMul, Reduce, Reshape, Transpose, Slice, shape.UpdateSlice, Concat


def packing_in(graph: Graph, weights: Collection[Var], batch: Collection[Var], ranks: int) -> Packing:
    """Only an axis of a weight is worth it, and each section must divide among all the ranks."""
    classes, slices, unpacked = AxisClasses(), defaultdict[Axis, set[range]](set), set[Axis]()
    for node in graph.nodes:
        for option in options_of(node):
            axes = option.axes(node)
            if not isinstance(node.primitive, Reshape) or len({var.spec.shape[at] for var, at in axes}) == 1:
                classes.join(axes)
    for node in graph.nodes:
        if isinstance(node.primitive, Slice):
            for axis, taken in _cuts_of(node).items():
                slices[classes.of((node.inputs[0], axis))].add(taken)
        elif isinstance(node.primitive, attention.PackedAttention):
            unpacked.add(classes.of((node.inputs[0], 0)))
    found = {leader: _tiling(runs, leader[0].spec.shape[leader[1]]) for leader, runs in slices.items()}
    for node in graph.nodes:
        for option in options_of(node) if isinstance(node.primitive, Reshape) else ():
            (whole, axis), (parted, first) = option.axes(node)
            leader, count = classes.of((parted, first)), parted.spec.shape[first]
            if count < whole.spec.shape[axis] and (leader in unpacked or len(found.get(leader, ())) == count):
                found[classes.of((whole, axis))] = (1,) * count
    wanted = {classes.of((var, axis)) for var in weights for axis in range(var.spec.ndim)}
    barred = [
        *batch,
        *[var for node in graph.nodes if not isinstance(node.primitive, _INDIFFERENT) for var in _all(node)],
    ]
    wanted -= {classes.of((var, axis)) for var in barred for axis in range(var.spec.ndim)}
    every = [*graph.inputs, *graph.constants, *[var for node in graph.nodes for var in node.outputs]]
    return {
        (var, axis): sections
        for var in every
        for axis, size in enumerate(var.spec.shape)
        if (leader := classes.of((var, axis))) in wanted
        and (sections := found.get(leader, PLAIN)) != PLAIN
        and size % (sum(sections) * ranks) == 0
    }


def _all(node: Node) -> tuple[Var, ...]:
    return (*node.inputs, *node.outputs)


def _cuts_of(node: Node) -> dict[int, range]:
    """The axes of which a slice takes, or writes, only a part."""
    sizes = node.inputs[0].spec.shape
    ranges = shape.whole_ranges(sizes, node.primitive.ranges)  # type: ignore[attr-defined]
    return {axis: taken for axis, taken in enumerate(ranges) if taken != range(sizes[axis])}


def _tiling(runs: Collection[range], length: int) -> Sections:
    ordered = sorted(runs, key=lambda run: run.start)
    sections = _proportion([len(run) for run in ordered]) if all(ordered) else PLAIN
    return sections if length % sum(sections) == 0 and runs_of(length, sections) == ordered else PLAIN


def _proportion(lengths: Sequence[int]) -> Sections:
    return tuple([length // (math.gcd(*lengths) or 1) for length in lengths])


def fitting_options(node: Node, packing: Packing) -> list[Option]:
    """The splits under which the ranks hold matching positions of every tensor."""
    plain = [each for each in options_of(node) if len({packing.get(axis, PLAIN) for axis in each.axes(node)}) == 1]
    packed = [(var, axis) for var in _all(node) for axis in range(var.spec.ndim) if (var, axis) in packing]
    crossing = dict.fromkeys(_across_sections(node, *each, packing[each]) for each in packed)
    return plain + [
        option
        for option in crossing
        if option is not None and {*option.axes(node)} & {*packed} == {*_packed_side(node, option)}
    ]


def _packed_side(node: Node, option: Option) -> list[Axis]:
    """Of the axes that an option ties, those that hold all the sections."""
    longest = max(var.spec.shape[axis] for var, axis in option.axes(node))
    return [(var, axis) for var, axis in option.axes(node) if var.spec.shape[axis] == longest]


def _across_sections(node: Node, var: Var, axis: int, sections: Sections) -> Option | None:
    """The split of a node that takes a packed axis apart, or makes one."""
    primitive, length = node.primitive, var.spec.shape[axis]
    if isinstance(primitive, Concat) and (var, axis) == (node.outputs[0], primitive.axis):
        is_each_a_section = _proportion([spec.shape[axis] for spec in node.specs]) == sections
        return Option((axis,) * len(node.inputs), (axis,)) if is_each_a_section else None
    if isinstance(primitive, Slice | shape.UpdateSlice) and var is node.inputs[0]:
        if _cuts_of(node).get(axis) not in runs_of(length, sections):
            return None
        places = [axis - var.spec.ndim + spec.ndim for spec in node.specs]  # an update broadcasts
        pairs = zip(places, node.specs, strict=True)
        return Option(tuple([at if at >= 0 and spec.shape[at] > 1 else WHOLE for at, spec in pairs]), (axis,))
    if isinstance(primitive, Reshape) and set(sections) == {1}:
        (other,) = (each.spec.shape for each in _all(node) if each is not var)
        starts = {math.prod(other[:at]): at for at, size in enumerate(other) if size > 1}
        before = math.prod(var.spec.shape[:axis])
        if (inner := starts.get(before * len(sections))) is not None and length // len(sections) % other[inner] == 0:
            return Option((axis,), (inner,)) if var is node.inputs[0] else Option((inner,), (axis,))
    return None
