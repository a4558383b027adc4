"""The ways in which a primitive can be computed in parts. With none, every rank computes all of it.

They come from its `split_dims`, an index string such as "*mk,*kn->*mn". A letter, or one of the axes that `*` stands
for, can be split in every operand that has it. A result that lacks it is a partial sum. `_` is an axis that cannot be
split. So is `.`, which in a term without `*` stands for all the remaining axes.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import NamedTuple

from sporo._core.extension import Node, Primitive, Slice, Spec, shape
from sporo.parallel._planning.axes import Axis
from sporo.parallel._planning.moves import PARTIAL, WHOLE, resized

Specs = tuple[Spec, ...]


class Option(NamedTuple):
    """The placement of each operand and of each result."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def splits(self) -> bool:
        return max((*self.inputs, *self.outputs), default=WHOLE) >= 0

    def axes(self, node: Node) -> list[Axis]:
        """Those that it splits."""
        pairs = zip((*node.inputs, *node.outputs), (*self.inputs, *self.outputs), strict=True)
        return [(var, axis) for var, axis in pairs if axis >= 0]


def _labels(term: str, spec: Spec) -> list[Hashable]:
    """One for each axis. None marks an axis that cannot be split."""
    before, star, after = term.partition("*")
    labels: list[Hashable] = [*before, *"." * spec.ndim][: spec.ndim]
    if star:
        count = spec.ndim - len(before) - len(after)
        labels = [*before, *range(count, 0, -1), *after][max(-count, 0) :]
    return [None if label in (".", "_") or size < 2 else label for label, size in zip(labels, spec.shape, strict=True)]


def _all_labels(terms: str, specs: Specs) -> list[list[Hashable]]:
    """The last term stands for any further tensors."""
    listed = terms.split(",")
    return [_labels(listed[min(position, len(listed) - 1)], spec) for position, spec in enumerate(specs)]


@functools.lru_cache(maxsize=8192)
def _options_from(dims: str, addend: int | None, operands: Specs, results: Specs) -> tuple[Option, ...]:
    inputs, outputs = map(_all_labels, dims.split("->"), (operands, results))
    options = []
    for label in dict.fromkeys(label for labels in (*inputs, *outputs) for label in labels if label is not None):
        given = [labels.index(label) if label in labels else WHOLE for labels in inputs]
        made = [labels.index(label) if label in labels else PARTIAL for labels in outputs]
        if made[0] == PARTIAL and addend is not None and addend < len(given):
            given[addend] = PARTIAL
        options.append(Option(tuple(given), tuple(made)))
    return tuple(options)


def splitting_options(primitive: Primitive, operands: Specs, results: Specs) -> tuple[Option, ...]:
    dims = None if primitive.splits_decomposed else primitive.split_dims(*operands)
    return _options_from(dims, primitive.addend, operands, results) if dims and operands else ()


def options_of(node: Node) -> tuple[Option, ...]:
    return splitting_options(node.primitive, node.specs, tuple([var.spec for var in node.outputs]))


def linear_options(primitive: Primitive, operands: Specs, results: Specs) -> list[Option]:
    """Those that let partial sums through, so that several share one reduction."""
    if len(results) != 1 or not results[0].dtype.is_floating_point:
        return []
    return [
        Option(tuple([PARTIAL if position in group else WHOLE for position in range(len(operands))]), (PARTIAL,))
        for group in primitive.linear_groups(*operands)
        if all(operands[position].dtype.is_floating_point and not operands[position].weak for position in group)
    ]


def divides(option: Option, specs: Specs, sides: int) -> bool:
    """`specs` are those of the operands and then of the results."""
    pairs = zip((*option.inputs, *option.outputs), specs, strict=True)
    return all(placement < 0 or spec.shape[placement] % sides == 0 for placement, spec in pairs)


def on_one_side(primitive: Primitive, option: Option, operands: Specs, results: Specs, sides: int) -> Primitive:
    """The primitive that computes one side's part."""
    axis = option.outputs[0] if option.outputs else WHOLE
    if axis >= 0 and isinstance(primitive, Slice | shape.UpdateSlice):  # which may take one section of the axis
        ranges = list(shape.whole_ranges(operands[0].shape, primitive.ranges))
        ranges[axis] = range(ranges[axis].start // sides, ranges[axis].stop // sides)
        return type(primitive)(tuple(ranges))
    return primitive if axis < 0 else primitive.for_part(resized(results[0], axis, 1 / sides), axis, *operands)
