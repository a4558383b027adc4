"""Plans for the primitives that only move data, whatever its dtype."""

from __future__ import annotations

from sporo import _native
from sporo._core.backend.layouts import (
    around,
    concat_regions,
    in_c_order,
    reshapable,
    slice_region,
    summed_in_c_order,
    update_regions,
)
from sporo._core.backend.plans import plans, unchanged
from sporo._core.primitives.gather import CheckLabels, Put, Take, WrapIndex
from sporo._core.primitives.shape import Concat, Reshape, Slice, UpdateSlice
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel

ACCUMULATORS = (dtypes.float32, dtypes.float64, dtypes.int64)


@plans(Reshape, reshapable)
def plan_reshape(reshape: Reshape, x: Spec) -> None:
    """An alias needs no kernel, only an operand that it can describe."""


@plans(Slice, unchanged)
def plan_slice(primitive: Slice, x: Spec) -> Kernel:
    return _native.copy(x.dtype.itemsize, 1, primitive.infer(x).size, [slice_region(primitive, x)])


@plans(UpdateSlice, unchanged)
def plan_update_slice(primitive: UpdateSlice, x: Spec, update: Spec) -> Kernel:
    return _native.copy(x.dtype.itemsize, 2, x.size, update_regions(primitive, x, update))


@plans(Concat, unchanged)
def plan_concat(concat: Concat, *parts: Spec) -> Kernel:
    out = concat.infer(*parts)
    return _native.copy(out.dtype.itemsize, len(parts), out.size, concat_regions(concat, parts))


@plans(WrapIndex)
def plan_wrap_index(wrap: WrapIndex, index: Spec) -> Kernel:
    return _native.wrap_index(index.size, wrap.size)


@plans(Take, in_c_order)
def plan_take(take: Take, x: Spec, index: Spec) -> Kernel:
    return _native.take(x.dtype.itemsize, *around(x.shape, take.axis), index.size)


@plans(Put, summed_in_c_order)
def plan_put(put: Put, x: Spec, index: Spec, updates: Spec) -> Kernel | None:
    if x.dtype.is_complex or (put.add and x.dtype not in ACCUMULATORS):
        return None
    return _native.put(x.dtype._name, put.add, *around(x.shape, put.axis), index.size)


@plans(CheckLabels)
def plan_check_labels(primitive: CheckLabels, labels: Spec) -> Kernel:
    return _native.check_index(labels.size, primitive.size)
