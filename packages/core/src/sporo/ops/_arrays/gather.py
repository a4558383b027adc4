"""Picking entries by their positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import below, quoted
from sporo._core.dispatch.bind import as_tensor, constant, peek
from sporo._core.dispatch.fusing import fused
from sporo._core.dispatch.picking import picking
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.elementwise import broadcast, cast, eq, full, where
from sporo._core.primitives.gather import Take, WrapIndex, arange, as_index, counting, take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.shape import move_axis, reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import check_room
from sporo._core.tensor.value import Array
from sporo.ops._arrays.shape import movedim, ravel, with_axes
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import common_type

__all__ = [
    "EmbeddingLookup", "Gather", "GatherD", "GatherNd", "GatherV2", "OneHot", "ReverseSequence", "SparseGatherV2",
    "gather", "gather_d", "gather_elements", "gather_nd", "index_select", "one_hot", "repeat_elements",
    "repeat_interleave", "reverse_sequence", "take",
]  # fmt: skip


def axis_of(x: Tensor, axis: Any) -> int:
    if not x.ndim:
        raise check.error(ValueError, "a 0-d tensor has no axis to index or to cut.")
    return check.axis(axis, x.ndim)


@picking
def gather(input_params: Tensor, input_indices: Tensor, axis: int, batch_dims: int = 0) -> Tensor:
    """Pick the entries of an axis that the indices name, as NumPy's `take` does.

    In the result, the shape of the indices replaces that axis. The first `batch_dims` axes of both tensors are paired,
    so that each example has indices of its own.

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


class Gather(Primitive, calls=gather):
    def __init__(self, batch_dims: int = 0) -> None:
        self.batch_dims = batch_dims

    def __call__(self, input_params: Tensor, input_indices: Tensor, axis: int) -> Tensor:
        return gather(input_params, input_indices, axis, self.batch_dims)


class GatherV2(Primitive):
    __call__ = staticmethod(gather)


class EmbeddingLookup(Primitive):
    """The rows of a table whose first row has the number `offset`. An index outside the table gives zeros."""

    def __call__(self, input_params: Tensor, input_indices: Tensor, offset: int) -> Tensor:
        table, index = with_axes(input_params, 1), as_index(as_tensor(input_indices)) - offset
        is_inside = (index >= 0) & (index < len(table))
        rows = gather(table, E.where(is_inside, index, 0), 0)
        return E.where(is_inside.reshape(index.shape + (1,) * (table.ndim - 1)), rows, False)


@picking
def index_select(input: Tensor, axis: int, index: Tensor) -> Tensor:
    """Pick the entries of an axis that the vector `index` names. That axis gets the length of `index`.

    >>> ops.index_select(Tensor([[1, 2, 3], [4, 5, 6]]), 1, Tensor([2, 0])).tolist()
    [[3, 1], [6, 4]]
    """
    index = as_tensor(index)
    if index.ndim > 1:
        raise check.error(ValueError, f"the index must be a vector, not shape {index.shape}; gather takes any shape.")
    return gather(input, reshape(index, (index.size,)), axis)


@picking
def gather_elements(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Pick one element for each index: the one at the index's own place, but for axis `dim`.

    For matrices and `dim=1`, `out[i][j] = input[i][index[i][j]]`. `index` has as many axes as the input, and the result
    has its shape.

    >>> ops.gather_elements(Tensor([[1, 2], [3, 4]]), 1, Tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    x = as_tensor(input)
    return take_along(x, axis_of(x, dim), as_tensor(index))


def gather_d(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Pick one element for each index: the one at the index's own place, but for axis `dim`.

    It is `gather_elements`, with another name for the first argument. The result has the shape of `index`.

    >>> ops.gather_d(Tensor([[1, 2], [3, 4]]), 1, Tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    return gather_elements(x, dim, index)


class GatherD(Primitive):
    __call__ = staticmethod(gather_d)


@fused
def flat_positions(sizes: Sequence[int], coordinates: Sequence[Tensor]) -> Tensor:
    """Where coordinates, which broadcast, lie once their axes are merged. What follows the positions checks them."""
    positions, *others = coordinates
    if others:
        positions = WrapIndex(sizes[0])(positions)
    for size, each in zip(sizes[1:], others, strict=True):
        positions = positions * size + WrapIndex(size)(each)
    return positions


def rows_and_positions(x: Tensor, indices: Tensor) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """x with its addressed axes merged, the flat positions of the index vectors, and the shape of what they address."""
    index = as_index(as_tensor(indices))
    if not index.ndim or index.shape[-1] > x.ndim:
        raise check.error(ValueError, f"the last axis of indices of shape {index.shape} must address shape {x.shape}.")
    depth, count = index.shape[-1], math.prod(index.shape[:-1])
    columns = reshape(index, (count, depth))
    coordinates = [columns[:, axis] for axis in range(depth)]
    positions = flat_positions(x.shape[:depth], coordinates) if depth else full((count,), 0, dtypes.int64)
    return reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:])), positions, index.shape[:-1] + x.shape[depth:]


@picking
def gather_nd(input_x: Tensor, indices: Tensor) -> Tensor:
    """Pick elements or blocks by their coordinates, which lie along the last axis of `indices`.

    With n coordinates each, the result's shape is `indices.shape[:-1] + input_x.shape[n:]`.

    >>> ops.gather_nd(Tensor([[1, 2], [3, 4]]), Tensor([[0, 1], [1, 0]])).tolist()
    [2, 3]
    """
    rows, positions, shape = rows_and_positions(as_tensor(input_x), indices)
    return reshape(Take(0)(rows, positions), shape)


class GatherNd(Primitive):
    __call__ = staticmethod(gather_nd)


def addressed_rows(x: Tensor, indices: Tensor, updates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The operands of a `Put` along axis 0, for updates that lie where `gather_nd` would read."""
    (rows, positions, shape), updates = rows_and_positions(x, indices), as_tensor(updates, x.dtype)
    if updates.shape != shape:
        raise check.error(ValueError, f"the updates have shape {updates.shape}, but the indices address {shape}.")
    return rows, positions, reshape(cast(updates, x.dtype), (positions.size, *rows.shape[1:]))


@fused
def one_hot(indices: Tensor, depth: int, on_value: Any = 1, off_value: Any = 0, axis: int = -1) -> Tensor:
    """Turn each index into a vector of `depth` entries, with `on_value` at the index and `off_value` elsewhere.

    The vectors lie along a new axis, at position `axis`. An index outside [0, depth) marks nothing.

    >>> ops.one_hot(Tensor([2, 0, -1]), 3).tolist()
    [[0, 0, 1], [1, 0, 0], [0, 0, 0]]
    """
    index, depth = as_index(as_tensor(indices)), check.integer("depth", depth, minimum=0)
    check_room((*index.shape, depth), dtypes.float32)
    classes, dtype = counting(depth), common_type(on_value, off_value)
    if dtype in (dtypes.int64, dtypes.float32) and below(depth, 2**24):
        classes = cast(classes, dtype)  # to compare and to choose in one type is one step of a loop
    index = cast(E.minimum(E.maximum(index, -1), depth), classes.dtype)
    marks = where(eq(reshape(index, (*index.shape, 1)), classes), on_value, off_value)
    return move_axis(marks, index.ndim, check.axis(axis, index.ndim + 1))


class OneHot(Primitive, calls=one_hot):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, indices: Tensor, depth: int, on_value: Any, off_value: Any) -> Tensor:
        return one_hot(indices, depth, on_value, off_value, self.axis)


def _counts(repeats: Any) -> Array:
    if isinstance(repeats, Box) and repeats.ndim == 1 and dtypes.is_integer(repeats.dtype):  # type: ignore[attr-defined]
        counts = peek(repeats).astype(np.int64)
        if not counts.size or counts.min() >= 0:
            return counts
    return np.array(check.shape(repeats, "repeats"), np.int64)


@fused
def repeat_interleave(input: Tensor, repeats: int | Sequence[int] | Tensor, axis: int | None = None) -> Tensor:
    """Repeat each entry of an axis, with its copies side by side. With no axis, the input is flattened first.

    `repeats` is one count for all entries, or one for each. To repeat the whole tensor, use `tile`.

    >>> ops.repeat_interleave(Tensor([1, 2, 3]), [2, 0, 1]).tolist()
    [1, 1, 3]
    """
    x, counts = as_tensor(input), _counts(repeats)
    x, axis = (reshape(x, (x.size,)), 0) if axis is None else (x, axis_of(x, axis))
    if len(counts) not in (1, x.shape[axis]):
        raise check.error(ValueError, f"{len(counts)} repeats do not match axis {axis} of shape {x.shape}.")
    if len(counts) != 1:
        check_room((*x.shape[:axis], sum(counts.tolist()), *x.shape[axis + 1 :]), x.dtype)
        return Take(axis)(x, constant(np.repeat(np.arange(len(counts)), counts)))
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    repeated = full((*before, int(counts[0]), *after), reshape(x, (*before, 1, *after)), x.dtype)
    return reshape(repeated, (*before[:-1], before[-1] * int(counts[0]), *after))


def repeat_elements(x: Tensor, rep: int, axis: int = 0) -> Tensor:
    """Repeat each entry of an axis `rep` times, with its copies side by side.

    >>> ops.repeat_elements(Tensor([[1, 2]]), 2, axis=1).tolist()
    [[1, 1, 2, 2]]
    """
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
        most = rows.shape[-1]
        require(
            (lengths >= 0) & (lengths <= most), f"each length must be in [0, {quoted(most, 'the size of its axis')}]."
        )
        steps = arange(rows.shape[-1])
        places = E.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
        return movedim(take_along(rows, rows.ndim - 1, E.broadcast(places, rows.shape)), (-2, -1), axes)


def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at these positions of the flat input, in the shape of `index`. A negative one counts from the end.

    >>> ops.take(Tensor([[1, 2], [3, 4]]), Tensor([2, -1])).tolist()
    [3, 4]
    """
    return gather(ravel(input), index, 0)


def reverse_sequence(x: Tensor, seq_lengths: Tensor, seq_dim: int, batch_dim: int = 0) -> Tensor:
    """For each entry of `batch_dim`, reverse as many of the first entries of `seq_dim` as its length says.

    >>> ops.reverse_sequence(Tensor([[1, 2, 3], [4, 5, 6]]), Tensor([2, 3]), 1).tolist()
    [[2, 1, 3], [6, 5, 4]]
    """
    return ReverseSequence(seq_dim, batch_dim)(x, seq_lengths)


class SparseGatherV2(Primitive, calls=gather):
    """Its gradient is dense, as that of every op is."""

    __call__ = staticmethod(gather)
