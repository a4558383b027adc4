"""Plans for the primitives that only move data or check it, whatever its dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from sporo._core.backend.cuda.kernel import BLOCK, WIDEST, Function, Kernel, Site, collapsed, index_type, plans_on_gpu
from sporo._core.backend.cuda.launches import Address, Call, Work
from sporo._core.backend.layouts import (
    Region,
    around,
    concat_regions,
    diagonal_region,
    in_c_order,
    reshapable,
    roll_regions,
    slice_region,
    stack_regions,
    update_regions,
    whole_copy,
)
from sporo._core.base.settings import settings
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.gather import Arange, CheckLabels, Put, PutAlong, Take, TakeAlong, TrustingPut, WrapIndex
from sporo._core.primitives.host import Require
from sporo._core.primitives.padding import Pad
from sporo._core.primitives.shape import Concat, Diagonal, Reshape, Roll, Slice, Stack, UpdateSlice
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec

TILE = 32  # units along each side, as in `copy.cu`


def _region_copy(item_size: int, region: Region) -> Callable[[Address, Address], list[Work]]:
    """Neighbouring items move together, in the widest unit that every offset allows."""
    _, shape, source_offset, source_strides, target_offset, target_strides = region
    sizes, strides = collapsed(
        [*shape, item_size],
        *[[stride * item_size for stride in each] + [1] for each in (source_strides, target_strides)],
    )
    offsets, device = (source_offset * item_size, target_offset * item_size), settings.gpu
    if 0 in sizes:
        return lambda source, target: []
    if len(sizes) == 1 and (sizes == [1] or strides == [[1], [1]]):
        return lambda source, target: [Call(device.copy, (target + offsets[1], source + offsets[0], *sizes))]
    unit = 1
    if [each[-1] for each in strides] == [1, 1]:
        unit = math.gcd(WIDEST, sizes[-1], *offsets, *strides[0][:-1], *strides[1][:-1])
        sizes[-1], strides = sizes[-1] // unit, [[stride // unit for stride in each[:-1]] + [1] for each in strides]
    sizes, strides = collapsed(sizes, *strides)
    launches = _strided_copy(unit, list(zip(sizes, *strides, strict=True)))
    return lambda source, target: launches(source + offsets[0], target + offsets[1])


def _strided_copy(unit: int, axes: list[tuple[int, ...]]) -> Callable[[Address, Address], list[Work]]:
    """Each axis is its size, its stride in the source, and that in the target."""
    count = math.prod([size for size, _, _ in axes])
    rows, columns = ([axis for axis in axes if axis[side] == 1 and axis[0] >= TILE // 4][:1] for side in (2, 1))
    turns = bool(rows and columns) and rows != columns
    if turns:
        axes = [*[axis for axis in axes if axis is not rows[0] and axis is not columns[0]], *rows, *columns]
    macros, region = {"BYTES": unit, "RANK": len(axes), "Index": index_type(count)}, sum(zip(*axes, strict=True), ())
    if not turns:
        return functools.partial(Function.of_files("copy", "copy.cu", **macros).on_threads, count, count, region)
    tiles = math.prod([-(-size // (TILE if at >= len(axes) - 2 else 1)) for at, (size, _, _) in enumerate(axes)])
    return functools.partial(Function.of_files("transpose", "copy.cu", **macros).on_blocks, tiles, BLOCK, region)


def copy_kernel(out: Spec, regions: Sequence[Region]) -> Kernel:
    copies = [(region[0], _region_copy(out.dtype.itemsize, region)) for region in regions]
    return Kernel(lambda site, *given: [each for source, copy in copies for each in copy(given[source], given[-1])])


def broadcast_copy(x: Spec, out: Spec) -> Kernel:
    return copy_kernel(out, [whole_copy(0, x, out)])


@plans_on_gpu(Reshape, reshapable, takes_numbers=True)
def plan_reshape(reshape: Reshape, x: Spec) -> None:
    """An alias needs no kernel, only an operand that it can describe."""


@plans_on_gpu(Slice)
def plan_slice(primitive: Slice, x: Spec) -> Kernel:
    return copy_kernel(x, [slice_region(primitive, x)])


@plans_on_gpu(UpdateSlice)
def plan_update_slice(primitive: UpdateSlice, x: Spec, update: Spec) -> Kernel:
    return copy_kernel(x, update_regions(primitive, x, update))


@plans_on_gpu(Concat)
def plan_concat(concat: Concat, *parts: Spec) -> Kernel:
    return copy_kernel(parts[0], concat_regions(concat, parts))


@plans_on_gpu(Stack)
def plan_stack(stack: Stack, *parts: Spec) -> Kernel:
    return copy_kernel(parts[0], stack_regions(stack, parts))


@plans_on_gpu(Roll)
def plan_roll(roll: Roll, x: Spec) -> Kernel:
    return copy_kernel(x, roll_regions(roll, x))


@plans_on_gpu(Diagonal)
def plan_diagonal(diagonal: Diagonal, x: Spec) -> Kernel:
    return copy_kernel(x, [diagonal_region(diagonal, x)])


@plans_on_gpu(Pad, takes_numbers=True)
@plans_on_gpu(TakeAlong)
@plans_on_gpu(PutAlong)
def plan_decomposed(primitive: Primitive, *specs: Spec) -> None:
    """These decompose into kernels that take halves as they are."""


def _indexing(name: str, unit: int = WIDEST, **macros: object) -> Function:
    return Function.of_files(name, "indices.cu", BYTES=unit, **macros)


def outside(noun: str, lowest: int, size: int) -> Callable[[int], Exception]:
    return lambda value: IndexError(f"{noun} {value} is outside [{lowest}, {size})")


def _index_check(count: int, lowest: int, size: int, noun: str = "index") -> Kernel:
    """Its output's address may be 0."""
    check = _indexing("check_indices")
    return Kernel(
        lambda site, index, out: check.on_threads(count, count, lowest, size, index, out, site.failure, site.ticket),
        explain=outside(noun, lowest, size),
    )


@plans_on_gpu(Arange, takes_numbers=True)
def plan_arange(arange: Arange, count: Spec) -> Kernel:
    function = _indexing("count_up")
    return Kernel(lambda site, _, out: function.on_threads(arange.count, arange.count, out))


@plans_on_gpu(WrapIndex)
def plan_wrap_index(wrap: WrapIndex, index: Spec) -> Kernel:
    return _index_check(index.size, -wrap.size, wrap.size)


@plans_on_gpu(CheckLabels)
def plan_check_labels(primitive: CheckLabels, labels: Spec) -> Kernel:
    return _index_check(labels.size, 0, primitive.size, primitive.noun)


@plans_on_gpu(Require)
def plan_require(primitive: Require, condition: Spec) -> Kernel:
    function, count = _indexing("require"), condition.size
    return Kernel(
        lambda site, *given: function.on_threads(count, count, *given, site.failure, site.ticket),
        explain=lambda _: ValueError(primitive.message),
    )


def _places(x: Spec, axis: int, count: int, unit: int | None = None) -> tuple[tuple[int, int, int, int], int]:
    """A `struct Places`, and the bytes in its unit."""
    outer, size, inner = around(x.shape, axis)
    unit = unit or math.gcd(WIDEST, inner * x.dtype.itemsize)
    inner = inner * x.dtype.itemsize // unit
    return (outer * count * inner, size, inner, count), unit


@plans_on_gpu(Take, in_c_order)
def plan_take(take: Take, x: Spec, index: Spec) -> Kernel:
    places, unit = _places(x, take.axis, index.size)
    check, function = _index_check(index.size, -places[1], places[1]), _indexing("take", unit)

    def bind(site: Site, x: Address, index: Address, out: Address) -> list[Work]:
        return [*check.bind(site, index, 0), *function.on_threads(places[0], places, x, index, out, site.failure)]

    return Kernel(bind, explain=check.explain)


def _summed_in_c_order(put: Put, *specs: Spec) -> Sequence[Spec]:
    return in_c_order(put, *[spec.as_type(dtypes.accumulator(spec.dtype)) if put.add else spec for spec in specs])


@plans_on_gpu(Put, _summed_in_c_order)
@plans_on_gpu(TrustingPut, _summed_in_c_order)
def plan_put(put: Put, x: Spec, index: Spec, updates: Spec) -> Kernel:
    size, start = x.shape[put.axis], broadcast_copy(x, x)
    check, change = _index_check(index.size, -size, size), (_adding if put.add else _setting)(x, put.axis, index.size)
    if isinstance(put, TrustingPut):
        check = Kernel(lambda *_: [])

    def bind(site: Site, x: Address, index: Address, updates: Address, out: Address) -> list[Work]:
        return [*check.bind(site, index, 0), *start.bind(site, x, out), *change.bind(site, index, updates, out)]

    return Kernel(bind, change.scratch, check.explain)


def _setting(x: Spec, axis: int, count: int) -> Kernel:
    places, unit = _places(x, axis, count)
    clear, find, put = (_indexing(name, unit) for name in ("clear_turns", "find_turns", "put"))

    def bind(site: Site, index: Address, updates: Address, out: Address) -> list[Work]:
        return [
            *clear.on_threads(count, places, index, site.scratch, site.failure),
            *find.on_threads(count, places, index, site.scratch, site.failure),
            *put.on_threads(places[0], places, index, site.scratch, updates, out, site.failure),
        ]

    return Kernel(bind, scratch=8 * x.shape[axis])


def _adding(x: Spec, axis: int, count: int) -> Kernel:
    """A complex number adds as its two parts, and an int64 as a uint64."""
    unit = x.dtype.itemsize // (1 + x.dtype.is_complex)
    kind = "uint64" if dtypes.is_integer(x.dtype) else "float" if unit == 4 else "double"
    places = _places(x, axis, count, unit)[0]
    function = _indexing("add_in_order" if settings.deterministic else "add", T=kind)
    threads = places[0] // max(count, 1) if settings.deterministic else places[0]
    return Kernel(lambda site, *given: function.on_threads(threads, places, *given, site.failure))
