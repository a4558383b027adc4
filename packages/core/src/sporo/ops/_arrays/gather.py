"""Picking entries by their positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.elementwise import broadcast, cast, eq, full, where
from sporo._core.primitives.gather import Take, WrapIndex, arange, as_index, take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.shape import move_axis, reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import check_room
from sporo.ops._arrays.shape import movedim, with_axes
from sporo.ops._functional.primitive import Primitive

__all__ = [
    "EmbeddingLookup", "Gather", "GatherD", "GatherNd", "GatherV2", "OneHot", "ReverseSequence", "gather", "gather_d",
    "gather_elements", "gather_nd", "index_select", "one_hot", "repeat_elements", "repeat_interleave",
]  # fmt: skip


def axis_of(x: Tensor, axis: Any) -> int:
    if not x.ndim:
        raise check.error(ValueError, "a 0-d tensor has no axis to index.")
    return check.axis(axis, x.ndim)


def gather(input_params: Tensor, input_indices: Tensor, axis: int, batch_dims: int = 0) -> Tensor:
    """NumPy's `take`: the indices' shape replaces the axis. The first `batch_dims` axes of both go in step.

    >>> ops.gather(Tensor([[1, 2], [3, 4]]), Tensor([1, 1, 0]), 1).tolist()
    [[2, 2, 1], [4, 4, 3]]
    """
    x, index = as_tensor(input_params), as_index(as_tensor(input_indices))
    axis, shared = axis_of(x, axis), check.integer("batch_dims", batch_dims)
    shared += index.ndim * (shared < 0)
    if not 0 <= shared <= min(axis, index.ndim) or x.shape[:shared] != index.shape[:shared]:
        shapes = f"shapes {x.shape} and {index.shape}"
        raise check.error(ValueError, f"{shapes} must share their first {batch_dims} axes, all before axis {axis}.")
    shape, count = (*x.shape[:axis], *index.shape[shared:], *x.shape[axis + 1 :]), math.prod(index.shape[shared:])
    if not shared:
        return reshape(Take(axis)(x, reshape(index, (count,))), shape)
    index = reshape(index, (*x.shape[:shared], *[1] * (axis - shared), count, *[1] * (x.ndim - axis - 1)))
    return reshape(take_along(x, axis, broadcast(index, (*x.shape[:axis], count, *x.shape[axis + 1 :]))), shape)


class Gather(Primitive):
    """The entries of an axis that the indices name, as `ops.gather` takes them."""

    def __init__(self, batch_dims: int = 0) -> None:
        self.batch_dims = batch_dims

    def __call__(self, input_params: Tensor, input_indices: Tensor, axis: int) -> Tensor:
        return gather(input_params, input_indices, axis, self.batch_dims)


class GatherV2(Primitive):
    """Calls `ops.gather`."""

    __call__ = staticmethod(gather)


class EmbeddingLookup(Primitive):
    """The rows of a table whose first row has the number `offset`. An index outside the table gives zeros."""

    def __call__(self, input_params: Tensor, input_indices: Tensor, offset: int) -> Tensor:
        table, index = with_axes(input_params, 1), as_index(as_tensor(input_indices)) - offset
        is_inside = (index >= 0) & (index < len(table))
        rows = gather(table, E.where(is_inside, index, 0), 0)
        return E.where(is_inside.reshape(index.shape + (1,) * (table.ndim - 1)), rows, False)


def index_select(input: Tensor, axis: int, index: Tensor) -> Tensor:
    """The entries of an axis that a vector of indices names."""
    index = as_tensor(index)
    if index.ndim > 1:
        raise check.error(ValueError, f"the index must be a vector, not shape {index.shape}; gather takes any shape.")
    return gather(input, reshape(index, (index.size,)), axis)


def check_within(x: Tensor, axis: int, index: Tensor) -> None:
    if index.ndim != x.ndim or any(index.shape[each] > x.shape[each] for each in range(x.ndim) if each != axis):
        wanted = f"as many axes as shape {x.shape}, and be no larger except along axis {axis}"
        raise check.error(ValueError, f"the index has shape {index.shape}, but must have {wanted}.")


def gather_elements(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For each index, the input at the same place but for axis `dim`: `out[i][j] = input[i][index[i][j]]`."""
    x, index = as_tensor(input), as_tensor(index)
    axis = axis_of(x, dim)
    check_within(x, axis, index)
    return take_along(x, axis, index)


def gather_d(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """The same as `gather_elements`."""
    return gather_elements(x, dim, index)


class GatherD(Primitive):
    """Calls `ops.gather_d`."""

    __call__ = staticmethod(gather_d)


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


class GatherNd(Primitive):
    """Calls `ops.gather_nd`."""

    __call__ = staticmethod(gather_nd)


def addressed_rows(x: Tensor, indices: Tensor, updates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The operands of a `Put` along axis 0, for updates that lie where `gather_nd` would read."""
    (rows, positions, shape), updates = _rows_and_positions(x, indices), as_tensor(updates, x.dtype)
    if updates.shape != shape:
        raise check.error(ValueError, f"the updates have shape {updates.shape}, but the indices address {shape}.")
    return rows, positions, reshape(cast(updates, x.dtype), (positions.size, *rows.shape[1:]))


def one_hot(indices: Tensor, depth: int, on_value: Any = 1, off_value: Any = 0, axis: int = -1) -> Tensor:
    """A new axis of size `depth` with `on_value` at each index. An index outside [0, depth) marks nothing."""
    index, depth = as_index(as_tensor(indices)), check.integer("depth", depth, minimum=0)
    check_room((*index.shape, depth), dtypes.float32)
    marks = where(eq(reshape(index, (*index.shape, 1)), arange(depth)), on_value, off_value)
    return move_axis(marks, index.ndim, check.axis(axis, index.ndim + 1))


class OneHot(Primitive):
    """A new axis with `on_value` at each index."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, indices: Tensor, depth: int, on_value: Any, off_value: Any) -> Tensor:
        return one_hot(indices, depth, on_value, off_value, self.axis)


def repeat_interleave(input: Tensor, repeats: int | Sequence[int] | Tensor, axis: int | None = None) -> Tensor:
    """Repeat each entry of an axis in place, all alike or each by its own count. No axis means the flat input."""
    x, counts = as_tensor(input), check.shape(repeats, "repeats")
    x, axis = (reshape(x, (x.size,)), 0) if axis is None else (x, axis_of(x, axis))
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


class ReverseSequence(Primitive):
    """For each entry of `batch_dim`, reverse as many of the first entries of `seq_dim` as its length says."""

    def __init__(self, seq_dim: int, batch_dim: int = 0) -> None:
        self.seq_dim, self.batch_dim = seq_dim, batch_dim

    def __call__(self, x: Tensor, seq_lengths: Tensor) -> Tensor:
        axes, lengths = (self.batch_dim, self.seq_dim), as_index(as_tensor(seq_lengths))
        rows = movedim(with_axes(x, 2), axes, (-2, -1))
        if lengths.shape != rows.shape[-2:-1]:
            raise check.error(ValueError, f"lengths of shape {lengths.shape} do not match axis {axes[0]} of {x.shape}.")
        require((lengths >= 0) & (lengths <= rows.shape[-1]), f"each length must be in [0, {rows.shape[-1]}].")
        steps = arange(rows.shape[-1])
        places = E.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
        return movedim(take_along(rows, rows.ndim - 1, E.broadcast(places, rows.shape)), (-2, -1), axes)
