"""What the planners of both back ends work out alike: regions to copy, and the layouts that kernels ask for."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.padding import Pad
from sporo._core.primitives.shape import (
    Concat,
    Diagonal,
    Ranges,
    Reshape,
    Roll,
    Slice,
    Stack,
    UpdateSlice,
    whole_ranges,
)
from sporo._core.tensor.spec import Spec

Placement = tuple[int, Sequence[int]]  # an offset and strides
# An input's position, a shape, and the offset and strides in that input and then in the output. They count items.
Region = tuple[int, Sequence[int], int, Sequence[int], int, Sequence[int]]


def _region(buffer: int, part: Spec, source: Placement, target: Placement) -> Region:
    ordered = part.in_memory_order
    return buffer, ordered(part.shape), source[0], ordered(source[1]), target[0], ordered(target[1])


def whole_copy(buffer: int, x: Spec, out: Spec) -> Region:
    """The region that broadcasts x over all of `out`."""
    return _region(buffer, out, (0, x.strides_within(out.ndim)), (0, out.strides))


def _placement(x: Spec, ranges: Ranges) -> Placement:
    ranges = whole_ranges(x.shape, ranges)
    offset = sum(r.start * stride for r, stride in zip(ranges, x.strides, strict=True) if r)
    return offset, [r.step * stride if len(r) > 1 else 0 for r, stride in zip(ranges, x.strides, strict=True)]


def slice_region(primitive: Slice, x: Spec) -> Region:
    out = primitive.infer(x)
    return _region(0, out, _placement(x, primitive.ranges), (0, out.strides))


def update_regions(primitive: UpdateSlice, x: Spec, update: Spec | Placement) -> list[Region]:
    """The update fills its buffer, or lies in it as a Placement says."""
    source = (0, update.strides_within(x.ndim)) if isinstance(update, Spec) else update
    return [whole_copy(0, x, x), _region(1, Slice(primitive.ranges).infer(x), source, _placement(x, primitive.ranges))]


def concat_regions(concat: Concat, parts: Sequence[Spec]) -> list[Region]:
    out, regions, start = concat.infer(*parts), [], 0
    for position, part in enumerate(parts):
        regions.append(_region(position, part, (0, part.strides), (start * out.strides[concat.axis], out.strides)))
        start += part.shape[concat.axis]
    return regions


def stack_regions(stack: Stack, parts: Sequence[Spec]) -> list[Region]:
    out, axis = stack.infer(*parts), stack.axis
    strides = out.strides[:axis] + out.strides[axis + 1 :]
    return [_region(at, part, (0, part.strides), (at * out.strides[axis], strides)) for at, part in enumerate(parts)]


def roll_regions(roll: Roll, x: Spec) -> list[Region]:
    """Each axis that moves cuts every block in two."""
    blocks = [(x.shape, 0, 0)]
    for axis, cut in roll.cuts(x.shape):
        rest, stride = x.shape[axis] - cut, x.strides[axis]
        blocks = [
            ((*shape[:axis], length, *shape[axis + 1 :]), source + start * stride, target + place * stride)
            for shape, source, target in blocks
            for length, start, place in ((rest, cut, 0), (cut, 0, rest))
            if length
        ]
    strides = x.in_memory_order(x.strides)
    return [(0, x.in_memory_order(shape), source, strides, target, strides) for shape, source, target in blocks]


def diagonal_region(diagonal: Diagonal, x: Spec) -> Region:
    out, (*strides, down, across) = diagonal.infer(x), x.strides
    start = diagonal.offset * (across if diagonal.offset > 0 else -down) if out.size else 0
    return _region(0, out, (start, [*strides, down + across]), (0, out.strides))


def pad_regions(pad: Pad, x: Spec) -> list[Region]:
    """The number for a constant border is the second input."""
    out = pad.infer(x)
    regions = [_region(0, x, (0, x.strides), _placement(out, pad.middle(x.shape)))]
    for places, sources in pad.borders(x.shape):
        part, target = Slice(places).infer(out), _placement(out, places)
        is_filled = pad.mode == "constant"
        regions.append(
            _region(int(is_filled), part, (0, [0] * x.ndim) if is_filled else _placement(x, sources), target)
        )
    return regions


def with_typed_number(pad: Pad, x: Spec, *number: Spec) -> Sequence[Spec]:
    return [x, *[Spec((), x.dtype) for _ in number]]


def reshapable(reshape: Reshape, x: Spec) -> Sequence[Spec]:
    return [x if reshape.order_without_copy(x) is not None else x.in_c_order()]


def around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


def in_c_order(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    return [spec.in_c_order() for spec in specs]
