"""Putting values at given positions. The public functions here return a copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import below, quoted, same
from sporo._core.base.symbolic.spans import sliced, span
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.dispatch.picking import SMALL
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.bins import Locate
from sporo._core.primitives.combining import MultiplyAlong, joining
from sporo._core.primitives.elementwise import cast, full
from sporo._core.primitives.gather import Put, PutAlong, Take, WrapIndex, as_index
from sporo._core.primitives.host import require
from sporo._core.primitives.scans import CumSum
from sporo._core.primitives.shape import Slice, UpdateSlice, ranges_along, reshape
from sporo._core.primitives.writes import adopt, update, update_reshaped
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, spec_of
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec
from sporo.ops._arrays.gather import addressed_rows, axis_of
from sporo.ops._arrays.indexing import replaced
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.shape import with_axes
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.arithmetic import div
from sporo.ops._math.precision import converted

__all__ = [
    "IndexFill", "IndexPut", "InplaceAdd", "InplaceSub", "InplaceUpdate", "InplaceUpdateV2", "MaskedScatter",
    "ScatterAddWithAxis", "ScatterNd", "ScatterNonAliasingAdd", "SparseToDense", "TensorScatterAdd", "TensorScatterDiv",
    "TensorScatterElements", "TensorScatterMax", "TensorScatterMin", "TensorScatterMul", "TensorScatterSub",
    "TensorScatterUpdate", "index_fill", "inplace_add", "inplace_sub", "inplace_update", "scatter", "scatter_nd",
    "select_scatter", "slice_scatter", "tensor_scatter_add", "tensor_scatter_div", "tensor_scatter_elements",
    "tensor_scatter_max", "tensor_scatter_min", "tensor_scatter_mul", "tensor_scatter_sub", "tensor_scatter_update",
]  # fmt: skip

Unit = Literal["rows", "points", "elements"]  # an index names a row, is a vector of coordinates, or is a flat position


@fused
def tensor_scatter_elements(
    input_x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """A copy of the input with `updates` written at the places that `gather_elements` would read.

    For matrices and `axis=1`, `out[i][indices[i][j]] = updates[i][j]`. `updates` is a number, or a tensor at least as
    large as `indices`. With `reduction="add"`, they are added to what is there, once for each time that a place is
    named.

    >>> ops.tensor_scatter_elements(Tensor([1, 1, 1]), Tensor([2, 2]), Tensor([10, 20]), reduction="add").tolist()
    [1, 1, 31]
    """
    x, adds = as_tensor(input_x), check.choice("reduction", reduction, ("none", "add")) == "add"
    return PutAlong(axis_of(x, axis), adds)(x, *_elements(x, indices, updates))


def _elements(x: Tensor, indices: Any, updates: Any) -> tuple[Tensor, Tensor]:
    """The other operands of a `PutAlong`."""
    index = as_index(as_tensor(indices))
    if isinstance(updates, int | float):
        return index, full((1,) * index.ndim, updates, x.dtype)
    updates = as_tensor(updates, x.dtype)
    if updates.ndim != index.ndim or any(have < need for have, need in zip(updates.shape, index.shape, strict=True)):
        raise check.error(
            ValueError, f"updates of shape {updates.shape} do not cover the index of shape {index.shape}."
        )
    if not same(updates.shape, index.shape):
        updates = Slice(tuple(map(span, index.shape)))(updates)
    return index, cast(updates, x.dtype)


def write_elements(x: Tensor, axis: int, indices: Any, updates: Any, reduction: str) -> None:
    """`tensor_scatter_elements`, in place. The reduction may also be "multiply"."""
    is_large = below(SMALL, x._value.spec.nbytes)
    if reduction == "multiply" and is_large:
        update(x, MultiplyAlong(axis_of(x, axis)), *_factors(x, indices, updates))
    elif reduction == "multiply":
        adopt(x, _multiplied(x, axis, indices, updates))
    elif is_large:
        update(x, PutAlong(axis_of(x, axis), reduction == "add"), *_elements(x, indices, updates))
    else:
        adopt(x, tensor_scatter_elements(x, indices, updates, axis, reduction))


def _factors(x: Tensor, indices: Any, updates: Any) -> tuple[Tensor, Tensor]:
    """`_elements`, but a tensor with no axes also serves for all."""
    is_one = not isinstance(updates, int | float) and not np.ndim(updates)
    return _elements(x, indices, E.broadcast(as_tensor(updates), np.shape(indices)) if is_one else updates)


@fused
def _multiplied(x: Tensor, axis: int, indices: Any, updates: Any) -> Tensor:
    return MultiplyAlong(axis_of(x, axis))(x, *_factors(x, indices, updates))


def scatter(input: Tensor, axis: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy of the input with `src` written at the places that `gather_elements` would read.

    For matrices and `axis=1`, `out[i][index[i][j]] = src[i][j]`. `src` is a number, or a tensor at least as large as
    `index`. If a place is named twice, the last value wins.

    >>> ops.scatter(Tensor([[0, 0], [0, 0]]), 1, Tensor([[1], [0]]), Tensor([[5], [6]])).tolist()
    [[0, 5], [6, 0]]
    """
    return tensor_scatter_elements(input, index, src, axis)


def _groups(rows: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The positions in order, and where each one first stands among those."""
    positions = WrapIndex(len(rows))(positions)
    ordered = Take(0)(positions, ArgSort(0, False)(positions))
    return ordered, Locate(False)(ordered, positions)


def _quotients(rows: Tensor, positions: Tensor, divisors: Tensor) -> Tensor:
    """For each position, its row divided by all the divisors that name it. No other row is read."""
    groups = _groups(rows, positions)[1]

    def products(dtype: Type) -> Tensor:
        return Take(0)(joining(E.mul)(full(divisors.shape, 1, dtype), groups, cast(divisors, dtype)), groups)

    found, product = Take(0)(rows, positions), products(dtypes.promote(rows.dtype, dtypes.float64))
    if not dtypes.is_integer(rows.dtype):
        return cast(found / product, rows.dtype)
    whole = products(dtypes.uint64 if rows.dtype is dtypes.uint64 else dtypes.int64)
    has_wrapped = abs(product - cast(whole, dtypes.float64)) > 2.0**62  # then it is beyond any dividend
    return cast(E.where(has_wrapped, 0, div(found, E.where(has_wrapped, 1, whole), rounding_mode="trunc")), rows.dtype)


def _joining_step(
    x: Tensor, unit: Unit, indices: Any, updates: Any, operation: str
) -> tuple[Spec, Any, Tensor, Tensor]:
    """The Spec of x as rows, and the primitive and operands that then join the updates to it."""
    if operation in ("mul", "div") and dtypes.is_integer(x.dtype) and as_tensor(updates).dtype.is_floating_point:
        raise check.error(TypeError, f"a tensor of {x.dtype} cannot take fractions; convert it or the updates.")
    if unit == "points":
        rows, positions, updates = addressed_rows(x, indices, updates)
    else:
        rows = reshape(x, (x.size,)) if unit == "elements" else with_axes(x, 1)
        positions, updates = _entries(rows, 0, indices, updates)
    if operation == "sub":  # only now, since the updates may have come unsigned
        operation, updates = "add", E.neg(updates)
    elif operation == "div":
        operation, updates = "put", _quotients(rows, positions, updates)
    elif operation not in ("put", "add") and x.itemsize < 4 and below(8 * positions.size, len(rows)):
        ordered, groups = _groups(rows, positions)  # the kernel widens all rows that it gets, so it gets only these
        joined = joining(E.OPERATIONS[operation])(Take(0)(rows, ordered), groups, updates)
        operation, updates = "put", Take(0)(joined, groups)
    return spec_of(rows), Put(0, False) if operation == "put" else joining(E.OPERATIONS[operation]), positions, updates


@fused
def _joined(input_x: Tensor, unit: Unit, indices: Any, updates: Any, operation: str) -> Tensor:
    x = as_tensor(input_x)
    rows, put, *operands = _joining_step(x, unit, indices, updates, operation)
    return reshape(put(reshape(x, rows.shape), *operands), x.shape)


def write_joined(x: Tensor, unit: Unit, indices: Any, updates: Any, operation: str) -> Tensor:
    """Join updates to x in place: by "put", "add", "sub", "mul", "div", "maximum" or "minimum"."""
    spec = _writable(x)._value.spec
    if below(SMALL, spec.nbytes) and spec.is_c_order:
        update_reshaped(x, *_joining_step(x, unit, indices, updates, operation))
    else:
        adopt(x, _joined(x, unit, indices, updates, operation))
    return x


def tensor_scatter_update(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy of the input with `updates` written at the coordinates that lie along the last axis of `indices`.

    `updates` has the shape that `gather_nd(input_x, indices)` would have.

    >>> ops.tensor_scatter_update(Tensor([[1, 2], [3, 4]]), Tensor([[0, 1]]), Tensor([9])).tolist()
    [[1, 9], [3, 4]]
    """
    return _joined(input_x, "points", indices, updates, "put")


class TensorScatterUpdate(Primitive):
    __call__ = staticmethod(tensor_scatter_update)


def tensor_scatter_add(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy with updates added where `gather_nd` would read."""
    return _joined(input_x, "points", indices, updates, "add")


class TensorScatterAdd(Primitive):
    __call__ = staticmethod(tensor_scatter_add)


@fused
def scatter_nd(indices: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    """A tensor of zeros of the given shape, with `updates` added at the coordinates in the last axis of `indices`.

    `updates` has the shape that `gather_nd` would give for these indices. Updates for the same place add up.

    >>> ops.scatter_nd(Tensor([[0], [2], [2]]), Tensor([1, 2, 3]), (4,)).tolist()
    [1, 0, 5, 0]
    """
    return tensor_scatter_add(full(check.shape(shape), 0, as_tensor(updates).dtype), indices, updates)


class ScatterNd(Primitive):
    __call__ = staticmethod(scatter_nd)


def tensor_scatter_max(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy with the larger of each value and its updates, which lie where `gather_nd` would read."""
    return _joined(input_x, "points", indices, updates, "maximum")


def tensor_scatter_min(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy with the smaller of each value and its updates, which lie where `gather_nd` would read."""
    return _joined(input_x, "points", indices, updates, "minimum")


def tensor_scatter_sub(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy with updates subtracted where `gather_nd` would read."""
    return _joined(input_x, "points", indices, updates, "sub")


def _entries(x: Tensor, axis: int, indices: Any, updates: Tensor) -> tuple[Tensor, Tensor]:
    """The other operands of a `Put`."""
    index, updates = as_index(as_tensor(indices)), as_tensor(updates, x.dtype)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    flat = (*before, index.size, *after)
    if updates.shape not in (before + index.shape + after, flat):
        wanted = before + index.shape + after
        raise check.error(ValueError, f"the updates have shape {updates.shape}, but the indices address {wanted}.")
    return reshape(index, (index.size,)), reshape(E.cast(updates, x.dtype), flat)


@fused
def put_entries(input: Tensor, axis: int, indices: Any, updates: Tensor, adds: bool) -> Tensor:
    """A copy with updates put or added where `gather` would read."""
    x = with_axes(input, 1)
    axis = check.axis(axis, x.ndim)
    return Put(axis, adds)(x, *_entries(x, axis, indices, updates))


def _writable(x: Tensor) -> Tensor:
    if not isinstance(x, Box):
        raise check.error(TypeError, f"only a Parameter or a Tensor can be written, not {type(x).__name__}.")
    return x


def write_entries(x: Tensor, axis: int, indices: Any, updates: Tensor, adds: bool) -> Tensor:
    if not below(SMALL, _writable(x)._value.spec.nbytes):
        adopt(x, put_entries(x, axis, indices, updates, adds))
    else:
        axis = check.axis(axis, x.ndim)
        update(x, Put(axis, adds), *_entries(x, axis, indices, updates))
    return x


@fused
def index_fill(x: Tensor, axis: int, index: Tensor, value: Any) -> Tensor:
    """A copy with one value in the entries of an axis that the index names."""
    return put_entries(x, axis, index, spread_over_entries(x, axis, index, value), adds=False)


def spread_over_entries(x: Tensor, axis: int, index: Tensor, value: Any) -> Tensor:
    """One value, in the shape of the entries that the index names."""
    x, index = with_axes(x, 1), as_tensor(index)
    axis, value = check.axis(axis, x.ndim), converted(value, x.dtype)
    if value.size != 1:
        raise check.error(ValueError, f"the value must be one number, not shape {value.shape}.")
    return E.broadcast(reshape(value, ()), (*x.shape[:axis], index.size, *x.shape[axis + 1 :]))


class IndexFill(Primitive):
    __call__ = staticmethod(index_fill)


@fused
def slice_scatter(
    input: Tensor, src: Tensor, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy with `src` in place of the slice start:end:step of an axis."""
    x = with_axes(input, 1)
    src = as_tensor(src, x.dtype)
    axis = check.axis(axis, x.ndim)
    places = sliced(x.shape[axis], slice(start, end, check.integer("step", step, minimum=1)))
    if src.shape != (wanted := (*x.shape[:axis], len(places), *x.shape[axis + 1 :])):
        raise check.error(ValueError, f"src has shape {src.shape}, but the slice has shape {wanted}.")
    return UpdateSlice(ranges_along(x.shape, axis, places))(x, E.cast(src, x.dtype))


@fused
def select_scatter(input: Tensor, src: Tensor, axis: int, index: int) -> Tensor:
    """A copy with `src` in place of one entry of an axis."""
    return put_entries(input, axis, check.integer("index", index), src, adds=False)


@fused
def index_put(input: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with values, which broadcast, put or added at `input[tuple(indices)]`."""
    return replaced(as_tensor(input), tuple(indices), values, bool(accumulate))


@fused
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source`, in order, where a Bool mask holds."""
    x, mask = as_tensor(input), as_tensor(mask)
    source = as_tensor(source, x.dtype)
    if mask.dtype is not dtypes.bool_:
        raise check.error(TypeError, f"the mask must be Bool, not {mask.dtype}; compare it with 0.")
    shape = check.broadcast(x.shape, mask.shape)
    counts = CumSum(0)(reshape(E.full(shape, mask, dtypes.int64), (math.prod(shape),)))
    problem = f"the mask marks more places than the {quoted(source.size, 'number of')} elements of the source."
    require(counts <= source.size, problem)
    values = pad(reshape(E.cast(source, x.dtype), (source.size,)), (1, 0))
    return E.where(mask, reshape(Take(0)(values, E.minimum(counts, source.size)), shape), x)


class TensorScatterElements(Primitive, calls=tensor_scatter_elements):
    def __init__(self, axis: int = 0, reduction: str = "none") -> None:
        self.axis, self.reduction = axis, reduction

    def __call__(self, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return tensor_scatter_elements(data, indices, updates, self.axis, self.reduction)


class MaskedScatter(Primitive):
    """A copy with the first elements of `source`, in order, where a Bool mask holds."""

    __call__ = staticmethod(masked_scatter)


class InplaceAdd(Primitive):
    """A copy, despite the name, with values added to the rows `indices`."""

    def __init__(self, indices: int | Sequence[int]) -> None:
        self.indices = check.integers("indices", indices)

    def __call__(self, x: Tensor, input_v: Tensor) -> Tensor:
        return put_entries(x, 0, self.indices, input_v, adds=True)


class InplaceSub(InplaceAdd):
    """A copy, despite the name, with values subtracted from the rows `indices`."""

    def __call__(self, x: Tensor, input_v: Tensor) -> Tensor:
        return _joined(x, "rows", self.indices, input_v, "sub")


class InplaceUpdateV2(Primitive):
    """A copy, despite the name, with the rows `indices` replaced."""

    def __call__(self, x: Tensor, indices: Any, v: Tensor) -> Tensor:
        return put_entries(x, 0, indices, v, adds=False)


class IndexPut(Primitive):
    """A copy of x1 with x2 put, or with `accumulate` added, at `x1[tuple(indices)]`."""

    def __init__(self, accumulate: int = 0) -> None:
        self.accumulate = check.choice("accumulate", accumulate, (0, 1))

    def __call__(self, x1: Tensor, x2: Tensor, indices: Sequence[Tensor]) -> Tensor:
        return index_put(x1, indices, x2, bool(self.accumulate))


class SparseToDense(Primitive):
    """Zeros of a shape, with values at the coordinates that are the rows of `indices`."""

    def __call__(self, indices: Tensor, values: Tensor, sparse_shape: Sequence[int]) -> Tensor:
        zeros = E.full(check.shape(sparse_shape, "sparse_shape"), 0, as_tensor(values).dtype)
        return tensor_scatter_update(zeros, indices, values)


def tensor_scatter_mul(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy, multiplied by the updates where `gather_nd` would read.

    >>> ops.tensor_scatter_mul(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 64.0]
    """
    return _joined(input_x, "points", indices, updates, "mul")


def tensor_scatter_div(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy, divided by the updates where `gather_nd` would read. Integers round towards zero.

    >>> ops.tensor_scatter_div(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 1.0]
    """
    return _joined(input_x, "points", indices, updates, "div")


class TensorScatterSub(Primitive):
    __call__ = staticmethod(tensor_scatter_sub)


class TensorScatterMul(Primitive):
    __call__ = staticmethod(tensor_scatter_mul)


class TensorScatterDiv(Primitive):
    __call__ = staticmethod(tensor_scatter_div)


class TensorScatterMax(Primitive):
    __call__ = staticmethod(tensor_scatter_max)


class TensorScatterMin(Primitive):
    __call__ = staticmethod(tensor_scatter_min)


def inplace_add(x: Tensor, v: Tensor, indices: Any) -> Tensor:
    """A copy, despite the name, with `v` added to the rows `indices`.

    >>> ops.inplace_add(Tensor([1, 2]), Tensor([5]), (1,)).tolist()
    [1, 7]
    """
    return InplaceAdd(indices)(x, v)


def inplace_sub(x: Tensor, v: Tensor, indices: Any) -> Tensor:
    """A copy, despite the name, with `v` subtracted from the rows `indices`.

    >>> ops.inplace_sub(Tensor([1, 2]), Tensor([5]), (1,)).tolist()
    [1, -3]
    """
    return InplaceSub(indices)(x, v)


def inplace_update(x: Tensor, v: Tensor, indices: Any) -> Tensor:
    """A copy, despite the name, with `v` in place of the rows `indices`.

    >>> ops.inplace_update(Tensor([1, 2]), Tensor([5]), (1,)).tolist()
    [1, 5]
    """
    return put_entries(x, 0, indices, v, adds=False)


class InplaceUpdate(InplaceAdd, calls=inplace_update):
    def __call__(self, x: Tensor, v: Tensor) -> Tensor:
        return inplace_update(x, v, self.indices)


class ScatterNonAliasingAdd(TensorScatterAdd):
    """The same as `TensorScatterAdd`: the input is not written."""


class ScatterAddWithAxis(TensorScatterElements):
    """`TensorScatterElements` that adds.

    >>> ops.ScatterAddWithAxis()(Tensor([1, 1]), Tensor([1, 1]), Tensor([2, 3])).tolist()
    [1, 6]
    """

    def __init__(self, axis: int = 0) -> None:
        super().__init__(axis, "add")
