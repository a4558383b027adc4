"""Plans for the primitives that only move data, whatever its dtype."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from sporo import _native
from sporo._core.backend.plans import plans, unchanged
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.gather import CheckLabels, Put, Take, WrapIndex
from sporo._core.primitives.shape import Concat, Ranges, Reshape, Slice, UpdateSlice, whole_ranges
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel

Placement = tuple[int, Sequence[int]]  # an offset and strides


def _region(buffer: int, part: Spec, source: Placement, target: Placement) -> Any:
    ordered = part.in_memory_order
    return buffer, ordered(part.shape), source[0], ordered(source[1]), target[0], ordered(target[1])


def whole_copy(buffer: int, x: Spec, out: Spec) -> Any:
    """The region that broadcasts x over all of `out`."""
    return _region(buffer, out, (0, x.strides_within(out.ndim)), (0, out.strides))


def _placement(x: Spec, ranges: Ranges) -> Placement:
    ranges = whole_ranges(x.shape, ranges)
    offset = sum(r.start * stride for r, stride in zip(ranges, x.strides, strict=True) if r)
    return offset, [r.step * stride if len(r) > 1 else 0 for r, stride in zip(ranges, x.strides, strict=True)]


@plans(Reshape, lambda reshape, x: [x if reshape.order_without_copy(x) is not None else x.in_c_order()])
def plan_reshape(reshape: Reshape, x: Spec) -> None:
    """An alias needs no kernel, only an operand that it can describe."""


@plans(Slice, unchanged)
def plan_slice(primitive: Slice, x: Spec) -> Kernel:
    out = primitive.infer(x)
    region = _region(0, out, _placement(x, primitive.ranges), (0, out.strides))
    return _native.copy(x.dtype.itemsize, 1, out.size, [region])


@plans(UpdateSlice, unchanged)
def plan_update_slice(primitive: UpdateSlice, x: Spec, update: Spec) -> Kernel:
    part = Slice(primitive.ranges).infer(x)
    region = _region(1, part, (0, update.strides_within(x.ndim)), _placement(x, primitive.ranges))
    return _native.copy(x.dtype.itemsize, 2, x.size, [whole_copy(0, x, x), region])


@plans(Concat, unchanged)
def plan_concat(concat: Concat, *parts: Spec) -> Kernel:
    out, regions, start = concat.infer(*parts), [], 0
    for position, part in enumerate(parts):
        regions.append(_region(position, part, (0, part.strides), (start * out.strides[concat.axis], out.strides)))
        start += part.shape[concat.axis]
    return _native.copy(out.dtype.itemsize, len(parts), out.size, regions)


@plans(WrapIndex)
def plan_wrap_index(wrap: WrapIndex, index: Spec) -> Kernel:
    return _native.wrap_index(index.size, wrap.size)


def around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


def in_c_order(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    return [spec.in_c_order() for spec in specs]


def accumulator(spec: Spec) -> Spec:
    """The Spec in which kernels add and compare: float32 for halves, int64 for what fits in it."""
    is_small = spec.dtype is dtypes.bool_ or (dtypes.is_integer(spec.dtype) and spec.dtype is not dtypes.uint64)
    return spec.as_type(dtypes.int64 if is_small else dtypes.widened(spec.dtype))


ACCUMULATORS = (dtypes.float32, dtypes.float64, dtypes.int64)


@plans(Take, in_c_order)
def plan_take(take: Take, x: Spec, index: Spec) -> Kernel:
    return _native.take(x.dtype.itemsize, *around(x.shape, take.axis), index.size)


@plans(Put, lambda put, *specs: in_c_order(put, *(map(accumulator, specs) if put.add else specs)))
def plan_put(put: Put, x: Spec, index: Spec, updates: Spec) -> Kernel | None:
    if x.dtype.is_complex or (put.add and x.dtype not in ACCUMULATORS):
        return None
    return _native.put(x.dtype._name, put.add, *around(x.shape, put.axis), index.size)


@plans(CheckLabels)
def plan_check_labels(primitive: CheckLabels, labels: Spec) -> Kernel:
    return _native.check_index(labels.size, primitive.size)
