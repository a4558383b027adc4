"""Putting values at given positions. Those named `scatter_*` and `index_add` write their first argument."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import below, quoted, same
from sporo._core.base.symbolic.spans import sliced, span
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.dispatch.picking import SMALL
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.combining import MultiplyAlong, joining
from sporo._core.primitives.elementwise import cast, full
from sporo._core.primitives.gather import Put, PutAlong, Take, as_index
from sporo._core.primitives.host import require
from sporo._core.primitives.scans import CumSum
from sporo._core.primitives.shape import Slice, UpdateSlice, ranges_along, reshape
from sporo._core.primitives.writes import adopt, update
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo.ops._arrays.gather import addressed_rows, axis_of
from sporo.ops._arrays.indexing import replaced
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.shape import with_axes
from sporo.ops._functional.primitive import Primitive
from sporo.ops._functional.state import assign
from sporo.ops._math.arithmetic import div
from sporo.ops._math.precision import converted

__all__ = [
    "IndexAdd", "IndexFill", "IndexPut", "InplaceAdd", "InplaceIndexAdd", "InplaceSub", "InplaceUpdate",
    "InplaceUpdateV2", "MaskedScatter", "ScatterAdd", "ScatterAddWithAxis", "ScatterDiv", "ScatterMax", "ScatterMin",
    "ScatterMul", "ScatterNd", "ScatterNdAdd", "ScatterNdDiv", "ScatterNdMax", "ScatterNdMin", "ScatterNdMul",
    "ScatterNdSub", "ScatterNdUpdate", "ScatterNonAliasingAdd", "ScatterSub", "ScatterUpdate", "SparseToDense",
    "TensorScatterAdd", "TensorScatterDiv", "TensorScatterElements", "TensorScatterMax", "TensorScatterMin",
    "TensorScatterMul", "TensorScatterSub", "TensorScatterUpdate", "index_add", "index_fill", "inplace_add",
    "inplace_index_add", "inplace_sub", "inplace_update", "scatter", "scatter_add", "scatter_div", "scatter_max",
    "scatter_min", "scatter_mul", "scatter_nd", "scatter_nd_add", "scatter_nd_div", "scatter_nd_max", "scatter_nd_min",
    "scatter_nd_mul", "scatter_nd_sub", "scatter_update", "select_scatter", "slice_scatter", "tensor_scatter_add",
    "tensor_scatter_div", "tensor_scatter_elements", "tensor_scatter_max", "tensor_scatter_min", "tensor_scatter_mul",
    "tensor_scatter_sub", "tensor_scatter_update",
]  # fmt: skip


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


@fused
def _scatter_nd(input_x: Tensor, indices: Tensor, updates: Tensor, operation: str | None) -> Tensor:
    x = as_tensor(input_x)
    put = Put(0, False) if operation is None else joining(E.OPERATIONS[operation])
    return reshape(put(*addressed_rows(x, indices, updates)), x.shape)


def tensor_scatter_update(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy of the input with `updates` written at the coordinates that lie along the last axis of `indices`.

    `updates` has the shape that `gather_nd(input_x, indices)` would have.

    >>> ops.tensor_scatter_update(Tensor([[1, 2], [3, 4]]), Tensor([[0, 1]]), Tensor([9])).tolist()
    [[1, 9], [3, 4]]
    """
    return _scatter_nd(input_x, indices, updates, None)


class TensorScatterUpdate(Primitive):
    __call__ = staticmethod(tensor_scatter_update)


def tensor_scatter_add(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy with updates added where `gather_nd` would read."""
    return _scatter_nd(input_x, indices, updates, "add")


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
    return _scatter_nd(input_x, indices, updates, "maximum")


def tensor_scatter_min(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy with the smaller of each value and its updates, which lie where `gather_nd` would read."""
    return _scatter_nd(input_x, indices, updates, "minimum")


@fused
def tensor_scatter_sub(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy with updates subtracted where `gather_nd` would read."""
    return tensor_scatter_add(input_x, indices, E.neg(updates))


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


def scatter_add(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Add updates to the rows that the indices name, in place. Returns `input_x`."""
    return write_entries(input_x, 0, indices, updates, True)


def scatter_update(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Replace the rows that the indices name, in place. Of repeated indices, the last wins. Returns `input_x`."""
    return write_entries(input_x, 0, indices, updates, False)


def index_add(
    x: Tensor, indices: Tensor, y: Tensor, axis: int, use_lock: bool = True, check_index_bound: bool = True
) -> Tensor:
    """Add `y` to the entries of an axis that the indices name. `x` is written, and returned.

    Indices are always checked, and no lock is needed, so the two flags have no effect.
    """
    return write_entries(x, axis, indices, y, True)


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


class ScatterAdd(Primitive, calls=scatter_add):
    def __init__(self, use_locking: bool = False) -> None:
        self.use_locking = use_locking

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_add(input_x, indices, updates)


class ScatterUpdate(ScatterAdd, calls=scatter_update):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_update(input_x, indices, updates)


class ScatterNdUpdate(ScatterAdd):
    """`ops.tensor_scatter_update`, in place."""

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return assign(input_x, tensor_scatter_update(input_x, indices, updates))


class TensorScatterElements(Primitive, calls=tensor_scatter_elements):
    def __init__(self, axis: int = 0, reduction: str = "none") -> None:
        self.axis, self.reduction = axis, reduction

    def __call__(self, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return tensor_scatter_elements(data, indices, updates, self.axis, self.reduction)


class MaskedScatter(Primitive):
    """A copy with the first elements of `source`, in order, where a Bool mask holds."""

    __call__ = staticmethod(masked_scatter)


class IndexAdd(Primitive, calls=index_add):
    def __init__(self, axis: int, use_lock: bool = True, check_index_bound: bool = True) -> None:
        self.axis = axis

    def __call__(self, x: Tensor, indices: Tensor, y: Tensor) -> Tensor:
        return index_add(x, indices, y, self.axis)


class InplaceIndexAdd(IndexAdd):
    """The same as `IndexAdd`."""


class InplaceAdd(Primitive):
    """A copy, despite the name, with values added to the rows `indices`."""

    def __init__(self, indices: int | Sequence[int]) -> None:
        self.indices = check.integers("indices", indices)

    def __call__(self, x: Tensor, input_v: Tensor) -> Tensor:
        return put_entries(x, 0, self.indices, input_v, adds=True)


class InplaceSub(InplaceAdd):
    """A copy, despite the name, with values subtracted from the rows `indices`."""

    def __call__(self, x: Tensor, input_v: Tensor) -> Tensor:
        return super().__call__(x, E.neg(input_v))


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
    return _scatter_nd(input_x, indices, updates, "mul")


@fused
def tensor_scatter_div(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy, divided by the updates where `gather_nd` would read. Integers round towards zero.

    >>> ops.tensor_scatter_div(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 1.0]
    """
    x = as_tensor(input_x)
    is_whole = dtypes.is_integer(x.dtype)
    wide = dtypes.int64 if is_whole else dtypes.promote(x.dtype, dtypes.float64)  # a product may leave a narrow range
    divisors = tensor_scatter_mul(full(x.shape, 1, wide), indices, cast(as_tensor(updates, x.dtype), wide))
    return cast(div(cast(x, wide), divisors, rounding_mode="trunc" if is_whole else None), x.dtype)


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


def _join_rows(x: Tensor, indices: Tensor, updates: Tensor, operation: E.Elementwise) -> Tensor:
    update(x, joining(operation), *_entries(_writable(x), 0, indices, updates))
    return x


class ScatterSub(ScatterAdd):
    """Subtract the updates from the rows that the indices name, in place. Returns `input_x`.

    >>> ops.ScatterSub()(Tensor([8.0, 8.0]), Tensor([1, 1]), Tensor([2.0, 4.0])).tolist()
    [8.0, 2.0]
    """

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_add(input_x, indices, E.neg(updates))


def scatter_mul(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Multiply by the updates the rows that the indices name, in place. Returns `input_x`.

    >>> ops.scatter_mul(Tensor([8.0, 8.0]), Tensor([1, 1]), Tensor([2.0, 4.0])).tolist()
    [8.0, 64.0]
    """
    return _join_rows(input_x, indices, updates, E.mul)


class ScatterMul(ScatterAdd, calls=scatter_mul):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_mul(input_x, indices, updates)


def scatter_div(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Divide by the updates the rows that the indices name, in place. Returns `input_x`.

    >>> ops.scatter_div(Tensor([8.0, 8.0]), Tensor([1, 1]), Tensor([2.0, 4.0])).tolist()
    [8.0, 1.0]
    """
    return scatter_nd_div(input_x, as_tensor(indices)[..., None], updates)


class ScatterDiv(ScatterAdd, calls=scatter_div):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_div(input_x, indices, updates)


def scatter_max(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Raise to at least their updates the rows that the indices name, in place. Returns `input_x`.

    >>> ops.scatter_max(Tensor([8.0, 8.0]), Tensor([1, 1]), Tensor([2.0, 9.0])).tolist()
    [8.0, 9.0]
    """
    return _join_rows(input_x, indices, updates, E.maximum)


class ScatterMax(ScatterAdd, calls=scatter_max):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_max(input_x, indices, updates)


def scatter_min(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Lower to at most their updates the rows that the indices name, in place. Returns `input_x`.

    >>> ops.scatter_min(Tensor([8.0, 8.0]), Tensor([1, 1]), Tensor([2.0, 4.0])).tolist()
    [8.0, 2.0]
    """
    return _join_rows(input_x, indices, updates, E.minimum)


class ScatterMin(ScatterAdd, calls=scatter_min):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_min(input_x, indices, updates)


def scatter_nd_add(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_add`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_add(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 14.0]
    """
    return assign(input_x, tensor_scatter_add(input_x, indices, updates))


class ScatterNdAdd(ScatterAdd, calls=scatter_nd_add):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_add(input_x, indices, updates)


def scatter_nd_sub(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_sub`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_sub(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 2.0]
    """
    return assign(input_x, tensor_scatter_sub(input_x, indices, updates))


class ScatterNdSub(ScatterAdd, calls=scatter_nd_sub):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_sub(input_x, indices, updates)


def scatter_nd_mul(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_mul`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_mul(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 64.0]
    """
    return assign(input_x, tensor_scatter_mul(input_x, indices, updates))


class ScatterNdMul(ScatterAdd, calls=scatter_nd_mul):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_mul(input_x, indices, updates)


def scatter_nd_div(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_div`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_div(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 1.0]
    """
    return assign(input_x, tensor_scatter_div(input_x, indices, updates))


class ScatterNdDiv(ScatterAdd, calls=scatter_nd_div):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_div(input_x, indices, updates)


def scatter_nd_max(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_max`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_max(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 9.0])).tolist()
    [8.0, 9.0]
    """
    return assign(input_x, tensor_scatter_max(input_x, indices, updates))


class ScatterNdMax(ScatterAdd, calls=scatter_nd_max):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_max(input_x, indices, updates)


def scatter_nd_min(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_min`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_min(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 2.0]
    """
    return assign(input_x, tensor_scatter_min(input_x, indices, updates))


class ScatterNdMin(ScatterAdd, calls=scatter_nd_min):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_min(input_x, indices, updates)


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


def inplace_index_add(var: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Add updates to the entries of an axis that the indices name. `var` is written, and returned.

    >>> ops.inplace_index_add(Tensor([[1, 2]]), Tensor([1]), Tensor([[5]]), 1).tolist()
    [[1, 7]]
    """
    return index_add(var, indices, updates, axis)


class ScatterNonAliasingAdd(TensorScatterAdd):
    """The same as `TensorScatterAdd`: the input is not written."""


class ScatterAddWithAxis(TensorScatterElements):
    """`TensorScatterElements` that adds.

    >>> ops.ScatterAddWithAxis()(Tensor([1, 1]), Tensor([1, 1]), Tensor([2, 3])).tolist()
    [1, 6]
    """

    def __init__(self, axis: int = 0) -> None:
        super().__init__(axis, "add")
