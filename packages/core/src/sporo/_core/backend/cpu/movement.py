"""Plans for the primitives that only move data, whatever its dtype."""

from __future__ import annotations

from collections.abc import Sequence

from sporo import _native
from sporo._core.backend.cpu.native import deferring, kernels
from sporo._core.backend.layouts import (
    Region,
    around,
    concat_regions,
    diagonal_region,
    in_c_order,
    pad_regions,
    reshapable,
    roll_regions,
    slice_region,
    stack_regions,
    update_regions,
    with_typed_number,
)
from sporo._core.backend.plans import Plan, expansion_plan, plans, unchanged
from sporo._core.base.symbolic.shortcuts import when_large
from sporo._core.primitives.combining import Combine, KeepExtreme, MultiplyAlong
from sporo._core.primitives.fused import Parts
from sporo._core.primitives.gather import (
    Arange,
    CheckLabels,
    Put,
    PutAlong,
    Take,
    TakeAlong,
    TrustingPut,
    TrustingPutAlong,
    WrapIndex,
    take_keeping_layout,
)
from sporo._core.primitives.padding import Pad
from sporo._core.primitives.shape import Concat, Diagonal, Reshape, Roll, Slice, Stack, UpdateSlice
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec
from sporo._native import Buffer, Kernel

_JOININGS = {"mul": "mul", "maximum": "max", "minimum": "min"}


@plans(Reshape, reshapable)
def plan_reshape(reshape: Reshape, x: Spec) -> None:
    """An alias needs no kernel, only an operand that it can describe."""


@plans(Slice, unchanged)
def plan_slice(primitive: Slice, x: Spec) -> Kernel:
    return kernels.copy(x.dtype.itemsize, 1, primitive.infer(x).size, [slice_region(primitive, x)])


@plans(UpdateSlice, unchanged)
def plan_update_slice(primitive: UpdateSlice, x: Spec, update: Spec) -> Kernel:
    return kernels.copy(x.dtype.itemsize, 2, x.size, update_regions(primitive, x, update))


def _join(out: Spec, regions: list[Region], parts: Parts) -> Kernel:
    """There is a region for each operand."""
    for at, part in enumerate(parts):
        if part:
            regions[at] = *regions[at][:2], part.offset, part.spec.in_memory_order(part.strides), *regions[at][4:]
    return kernels.copy(out.dtype.itemsize, len(regions), out.size, regions)


@plans(Concat, unchanged)
def plan_concat(concat: Concat, *operands: Spec, parts: Parts = ()) -> Kernel | Plan:
    out = concat.infer(*operands)
    kernel = _join(out, concat_regions(concat, operands), parts)
    if out.is_open or any(parts[:1]) or not concat.appends(*operands):
        return kernel

    def append(first: Buffer, *others: Buffer) -> Buffer:
        kernel.into(first, *others, result := first.longer(out.nbytes))  # it skips a part that is in its place
        return result

    return Plan(out, append, kernel)


@plans(Stack, unchanged)
def plan_stack(stack: Stack, *operands: Spec, parts: Parts = ()) -> Kernel:
    return _join(stack.infer(*operands), stack_regions(stack, operands), parts)


@plans(Roll, unchanged)
def plan_roll(roll: Roll, x: Spec) -> Kernel:
    return kernels.copy(x.dtype.itemsize, 1, x.size, roll_regions(roll, x))


@plans(Diagonal, unchanged)
def plan_diagonal(diagonal: Diagonal, x: Spec) -> Kernel:
    return kernels.copy(x.dtype.itemsize, 1, diagonal.infer(x).size, [diagonal_region(diagonal, x)])


@plans(Pad, with_typed_number)
def plan_pad(pad: Pad, x: Spec, *number: Spec) -> Kernel:
    return kernels.copy(x.dtype.itemsize, 1 + len(number), pad.infer(x).size, pad_regions(pad, x))


@plans(Arange)
def plan_arange(arange: Arange, count: Spec) -> Kernel:
    return _counting(arange.count)


@deferring
def _counting(count: int) -> Kernel:
    """A ramp whose start and step are the constants 0 and 1. The buffers are the count, those two, and the result."""
    program = _native.Program([_native.ramp("int64", count)], [0, 1, 0, 2, 0, 3, 0], [0])
    return program.as_kernel(1, [0, 1], [8 * count])


@plans(WrapIndex)
def plan_wrap_index(wrap: WrapIndex, index: Spec) -> Kernel:
    return kernels.wrap_index(index.size, wrap.size)


def _taken_from(take: Take, x: Spec, index: Spec) -> Sequence[Spec]:
    """The layout changes on the smaller side: x, or the result."""
    return [x if when_large(index.size) < when_large(x.shape[take.axis]) else x.in_c_order(), index]


@plans(Take, _taken_from)
def plan_take(take: Take, x: Spec, index: Spec) -> Kernel | Plan:
    if not x.is_c_order:
        return expansion_plan(
            lambda x, index: take_keeping_layout(x, take.axis, index), (x, index), take.infer(x, index)
        )
    outer, size, inner = around(x.shape, take.axis)
    if outer == inner == 1:  # no index is used twice, so a checked copy of them would not pay
        return kernels.take_along(x.dtype.itemsize, [size], [1], 0, [index.size])
    return kernels.take(x.dtype.itemsize, outer, size, inner, index.size)


def _summable(spec: Spec) -> Spec:
    """Halves are added as float32, and bools as integers."""
    return spec.as_type(dtypes.int64 if spec.dtype is dtypes.bool_ else dtypes.widened(spec.dtype))


def _adds_halves(put: Put, x: Spec, index: Spec, updates: Spec) -> bool:
    """Whether to widen all of x would take longer than to sort the indices and widen the entries that they name."""
    visits = updates.size // 2 + 128 * (around(x.shape, put.axis)[0] + 2) * index.size
    return put.add and x.dtype in dtypes.HALVES and when_large(visits) < when_large(x.size + updates.size)


def _put_operands(put: Put, *specs: Spec) -> Sequence[Spec]:
    return in_c_order(put, *(map(_summable, specs) if put.add and not _adds_halves(put, *specs) else specs))


@plans(Put, _put_operands)
@plans(TrustingPut, _put_operands)
def plan_put(put: Put, x: Spec, index: Spec, updates: Spec) -> Kernel | None:
    if put.add and x.dtype.is_complex:
        return None
    (outer, size, inner), operation = around(x.shape, put.axis), "add" if put.add else "set"
    if outer == inner == 1 and not (put.add and x.dtype in dtypes.HALVES):
        return kernels.put_along(x.dtype._name, operation, [size], [1], 0, [index.size], False)
    return kernels.put(x.dtype._name, operation, outer, size, inner, index.size)


def _combinable(spec: Spec) -> Spec:
    """Halves are combined as float32, and bools and narrow integers as int64."""
    is_narrow = spec.dtype not in (dtypes.int32, dtypes.uint64) and dtypes.kind_of(spec.dtype) <= dtypes.Kind.INTEGER
    return spec.as_type(dtypes.int64 if is_narrow else dtypes.widened(spec.dtype))


def _combined_operands(combine: Combine, x: Spec, index: Spec, updates: Spec) -> Sequence[Spec]:
    return [_combinable(x).in_c_order(), index, _combinable(updates).in_c_order()]


@plans(Combine, _combined_operands)
@plans(KeepExtreme, _combined_operands)
def plan_combine(combine: Combine, x: Spec, index: Spec, updates: Spec) -> Kernel | None:
    if x.dtype.is_complex or x.dtype is dtypes.uint64:
        return None
    return kernels.put(x.dtype._name, _JOININGS[combine.operation.name], *around(x.shape, 0), index.size)


@plans(TakeAlong, lambda take, x, index: [x, index.in_c_order()])
def plan_take_along(take: TakeAlong, x: Spec, index: Spec) -> Kernel:
    return kernels.take_along(x.dtype.itemsize, x.shape, x.strides, take.axis, index.shape)


def _put_along_operands(put: PutAlong | MultiplyAlong, x: Spec, index: Spec, updates: Spec) -> Sequence[Spec]:
    specs = x, index.in_c_order(), updates if updates.size == 1 else Spec(index.shape, updates.dtype)
    if isinstance(put, MultiplyAlong):
        return list(map(_combinable, specs))
    return [_summable(spec) if put.add else spec for spec in specs]


@plans(PutAlong, _put_along_operands)
@plans(TrustingPutAlong, _put_along_operands)
def plan_put_along(put: PutAlong, x: Spec, index: Spec, updates: Spec) -> Kernel | None:
    if put.add and x.dtype.is_complex:
        return None
    operation = "add" if put.add else "set"
    return kernels.put_along(x.dtype._name, operation, x.shape, x.strides, put.axis, index.shape, updates.size == 1)


@plans(MultiplyAlong, _put_along_operands)
def plan_multiply_along(put: MultiplyAlong, x: Spec, index: Spec, updates: Spec) -> Kernel | None:
    if x.dtype.is_complex or x.dtype is dtypes.uint64:
        return None
    return kernels.put_along(x.dtype._name, "mul", x.shape, x.strides, put.axis, index.shape, updates.size == 1)


@plans(CheckLabels)
def plan_check_labels(primitive: CheckLabels, labels: Spec) -> Kernel:
    return kernels.check_index(labels.size, primitive.size, primitive.noun)
