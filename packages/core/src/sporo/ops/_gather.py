"""Reading and writing by index tensors. A negative index counts from the end; one outside the axis is an IndexError."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant, peek
from sporo._core.primitives.elementwise import broadcast, cast, eq, full, where
from sporo._core.primitives.gather import Put, Take, WrapIndex, arange, as_index, put_along, take_along
from sporo._core.primitives.shape import Slice, move_axis, reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import check_room

__all__ = [
    "gather", "gather_d", "gather_elements", "gather_nd", "index_select", "masked_select", "nonzero", "one_hot",
    "repeat_elements", "repeat_interleave", "scatter", "scatter_nd", "tensor_scatter_add", "tensor_scatter_elements",
    "tensor_scatter_update", "unique",
]  # fmt: skip


def _axis_of(x: Tensor, axis: Any) -> int:
    if not x.ndim:
        raise check.error(ValueError, "a 0-d tensor has no axis to index.")
    return check.axis(axis, x.ndim)


def gather(input_params: Tensor, input_indices: Tensor, axis: int, batch_dims: int = 0) -> Tensor:
    """NumPy's `take`: the indices' shape replaces the axis. The first `batch_dims` axes of both go in step.

    >>> ops.gather(Tensor([[1, 2], [3, 4]]), Tensor([1, 1, 0]), 1).tolist()
    [[2, 2, 1], [4, 4, 3]]
    """
    x, index = as_tensor(input_params), as_index(as_tensor(input_indices))
    axis, shared = _axis_of(x, axis), check.integer("batch_dims", batch_dims)
    shared += index.ndim * (shared < 0)
    if not 0 <= shared <= min(axis, index.ndim) or x.shape[:shared] != index.shape[:shared]:
        shapes = f"shapes {x.shape} and {index.shape}"
        raise check.error(ValueError, f"{shapes} must share their first {batch_dims} axes, all before axis {axis}.")
    shape, count = (*x.shape[:axis], *index.shape[shared:], *x.shape[axis + 1 :]), math.prod(index.shape[shared:])
    if not shared:
        return reshape(Take(axis)(x, reshape(index, (count,))), shape)
    index = reshape(index, (*x.shape[:shared], *[1] * (axis - shared), count, *[1] * (x.ndim - axis - 1)))
    return reshape(take_along(x, axis, broadcast(index, (*x.shape[:axis], count, *x.shape[axis + 1 :]))), shape)


def index_select(input: Tensor, axis: int, index: Tensor) -> Tensor:
    """The entries of an axis that a vector of indices names."""
    index = as_tensor(index)
    if index.ndim > 1:
        raise check.error(ValueError, f"the index must be a vector, not shape {index.shape}; gather takes any shape.")
    return gather(input, reshape(index, (index.size,)), axis)


def _check_within(x: Tensor, axis: int, index: Tensor) -> None:
    if index.ndim != x.ndim or any(index.shape[each] > x.shape[each] for each in range(x.ndim) if each != axis):
        wanted = f"as many axes as shape {x.shape}, and be no larger except along axis {axis}"
        raise check.error(ValueError, f"the index has shape {index.shape}, but must have {wanted}.")


def gather_elements(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For each index, the input at the same place but for axis `dim`: `out[i][j] = input[i][index[i][j]]`."""
    x, index = as_tensor(input), as_tensor(index)
    axis = _axis_of(x, dim)
    _check_within(x, axis, index)
    return take_along(x, axis, index)


def gather_d(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """The same as `gather_elements`."""
    return gather_elements(x, dim, index)


def tensor_scatter_elements(
    input_x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """A copy with updates put ("none") or added ("add") where `gather_elements` would read."""
    x, index = as_tensor(input_x), as_tensor(indices)
    axis, adds = _axis_of(x, axis), check.choice("reduction", reduction, ("none", "add")) == "add"
    _check_within(x, axis, index)
    updates = full(index.shape, updates, x.dtype) if isinstance(updates, int | float) else as_tensor(updates, x.dtype)
    if updates.ndim != index.ndim or any(have < need for have, need in zip(updates.shape, index.shape, strict=True)):
        raise check.error(
            ValueError, f"updates of shape {updates.shape} do not cover the index of shape {index.shape}."
        )
    if updates.shape != index.shape:
        updates = Slice(tuple(map(range, index.shape)))(updates)
    return put_along(x, axis, index, cast(updates, x.dtype), adds)


def scatter(input: Tensor, axis: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src` put where `gather_elements` would read. Of repeated indices, the last wins."""
    return tensor_scatter_elements(input, index, src, axis)


def _rows_and_positions(x: Tensor, indices: Tensor) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """x with its addressed axes merged, the flat positions of the index vectors, and the shape of what they address."""
    index = as_index(as_tensor(indices))
    if not index.ndim or index.shape[-1] > x.ndim:
        raise check.error(ValueError, f"the last axis of indices of shape {index.shape} must address shape {x.shape}.")
    depth, count = index.shape[-1], math.prod(index.shape[:-1])
    columns, positions = reshape(index, (count, depth)), full((count,), 0, dtypes.int64)
    for axis in range(depth):
        positions = positions * x.shape[axis] + WrapIndex(x.shape[axis])(columns[:, axis])
    return reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:])), positions, index.shape[:-1] + x.shape[depth:]


def gather_nd(input_x: Tensor, indices: Tensor) -> Tensor:
    """The elements or blocks whose coordinates lie along the last axis of `indices`."""
    rows, positions, shape = _rows_and_positions(as_tensor(input_x), indices)
    return reshape(Take(0)(rows, positions), shape)


def addressed_rows(x: Tensor, indices: Tensor, updates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The operands of a `Put` along axis 0, for updates that lie where `gather_nd` would read."""
    (rows, positions, shape), updates = _rows_and_positions(x, indices), as_tensor(updates, x.dtype)
    if updates.shape != shape:
        raise check.error(ValueError, f"the updates have shape {updates.shape}, but the indices address {shape}.")
    return rows, positions, reshape(cast(updates, x.dtype), (positions.size, *rows.shape[1:]))


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, adds: bool) -> Tensor:
    return reshape(Put(0, adds)(*addressed_rows(x, indices, updates)), x.shape)


def tensor_scatter_update(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy with updates put where `gather_nd` would read."""
    return _scatter_nd(as_tensor(input_x), indices, updates, adds=False)


def tensor_scatter_add(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy with updates added where `gather_nd` would read."""
    return _scatter_nd(as_tensor(input_x), indices, updates, adds=True)


def scatter_nd(indices: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    """Zeros of a shape, with updates added where `gather_nd` would read."""
    return tensor_scatter_add(full(check.shape(shape), 0, as_tensor(updates).dtype), indices, updates)


def one_hot(indices: Tensor, depth: int, on_value: Any = 1, off_value: Any = 0, axis: int = -1) -> Tensor:
    """A new axis of size `depth` with `on_value` at each index. An index outside [0, depth) marks nothing."""
    index, depth = as_index(as_tensor(indices)), check.integer("depth", depth, minimum=0)
    check_room((*index.shape, depth), dtypes.float32)
    marks = where(eq(reshape(index, (*index.shape, 1)), arange(depth)), on_value, off_value)
    return move_axis(marks, index.ndim, check.axis(axis, index.ndim + 1))


def repeat_interleave(input: Tensor, repeats: int | Sequence[int] | Tensor, axis: int | None = None) -> Tensor:
    """Repeat each entry of an axis in place, all alike or each by its own count. No axis means the flat input."""
    x, counts = as_tensor(input), check.shape(repeats, "repeats")
    x, axis = (reshape(x, (x.size,)), 0) if axis is None else (x, _axis_of(x, axis))
    if len(counts) not in (1, x.shape[axis]):
        raise check.error(ValueError, f"{len(counts)} repeats do not match axis {axis} of shape {x.shape}.")
    if len(counts) != 1:
        check_room((*x.shape[:axis], sum(counts), *x.shape[axis + 1 :]), x.dtype)
        return Take(axis)(x, constant(np.repeat(np.arange(len(counts)), counts)))
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    repeated = full((*before, counts[0], *after), reshape(x, (*before, 1, *after)), x.dtype)
    return reshape(repeated, (*before[:-1], before[-1] * counts[0], *after))


def repeat_elements(x: Tensor, rep: int, axis: int = 0) -> Tensor:
    """Repeat each entry of an axis `rep` times, in place."""
    return repeat_interleave(x, check.integer("rep", rep, minimum=1), axis)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where a Bool mask holds, as a vector. Its length depends on data, so it leaves a graph."""
    x, mask = as_tensor(input), as_tensor(mask)
    if mask.dtype is not dtypes.bool_:
        raise check.error(TypeError, f"the mask must be Bool, not {mask.dtype}; compare it with 0.")
    shape = check.broadcast(x.shape, mask.shape)
    return broadcast(x, shape)[broadcast(mask, shape)]


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The int64 coordinates of the non-zero elements, as rows or as one vector an axis. It leaves a graph."""
    array = peek(as_tensor(input))
    return tuple(map(constant, np.atleast_1d(array).nonzero())) if as_tuple else constant(np.argwhere(array))


def unique(input: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct values in order of first appearance, and each element's position among them. It leaves a graph."""
    x = as_tensor(input)
    _, firsts, inverse = np.unique(peek(x).ravel(), return_index=True, return_inverse=True, equal_nan=False)
    positions = constant(firsts.argsort().argsort()[inverse].reshape(x.shape))
    values = Take(0)(reshape(x, (x.size,)), constant(np.sort(firsts)))
    return values, positions if x.dtype is dtypes.int64 else cast(positions, dtypes.int32)
