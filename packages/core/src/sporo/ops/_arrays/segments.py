"""Reducing the entries that share an id."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant, peek
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.combining import joining
from sporo._core.primitives.gather import CheckLabels, as_index
from sporo._core.primitives.shape import reshape, slice_axis
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.shape import with_axes
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.arithmetic import div
from sporo.ops._math.rounding import largest_finite

__all__ = [
    "SegmentMax", "SegmentMean", "SegmentMin", "SegmentProd", "SegmentSum", "UnsortedSegmentMax", "UnsortedSegmentMin",
    "UnsortedSegmentProd", "UnsortedSegmentSum", "unsorted_segment_max", "unsorted_segment_min",
    "unsorted_segment_prod", "unsorted_segment_sum",
]  # fmt: skip


def reduce_segments(input_x: Tensor, segment_ids: Tensor, num_segments: int, start: Any, combine: Any) -> Tensor:
    """Entries with a negative id go to a spare segment, which is dropped."""
    x, ids = as_tensor(input_x), as_index(as_tensor(segment_ids))
    count = check.integer("num_segments", num_segments, minimum=1)
    if ids.shape != x.shape[: ids.ndim]:
        raise check.error(ValueError, f"segment_ids of shape {ids.shape} must be the start of shape {x.shape}.")
    updates, ids = reshape(x, (ids.size, *x.shape[ids.ndim :])), reshape(ids, (ids.size,))
    ids = E.where(ids < 0, count, CheckLabels(count)(E.maximum(ids, 0)))
    rows = E.full((count + 1, *updates.shape[1:]), start, x.dtype)
    return slice_axis(joining(combine)(rows, ids, updates), 0, range(count))


@fused
def unsorted_segment_sum(input_x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
    """For each id below `num_segments`, the sum of the entries that have it. Those with a negative id are left out."""
    return reduce_segments(input_x, segment_ids, num_segments, 0, E.add)


class UnsortedSegmentSum(Primitive):
    __call__ = staticmethod(unsorted_segment_sum)


def _finite_range(dtype: Type) -> tuple[Any, Any]:
    if dtype.is_floating_point:
        return -largest_finite(dtype), largest_finite(dtype)
    if not dtypes.is_integer(dtype):
        raise check.error(TypeError, f"the values must be real numbers, not {dtype}.")
    limits = np.iinfo(dtypes.numpy_type(dtype))
    return limits.min, limits.max


def _members(ids: Tensor, count: int, ndim: int) -> Tensor:
    """How many entries each segment has, along the first of `ndim` axes."""
    return unsorted_segment_sum(E.full((*as_tensor(ids).shape, *[1] * (ndim - 1)), 1, dtypes.int64), ids, count)


@fused
def _segment_extreme(x: Tensor, ids: Tensor, count: int, largest: bool) -> Tensor:
    x = as_tensor(x)
    end = _finite_range(x.dtype)[not largest]
    start = math.copysign(math.inf, end) if x.dtype.is_floating_point else end
    extremes = reduce_segments(x, ids, count, start, E.maximum if largest else E.minimum)
    return E.where(_members(ids, count, extremes.ndim) > 0, extremes, end)


def unsorted_segment_max(x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
    """For each id below `num_segments`, the largest entry that has it, or with none the dtype's lowest number.

    >>> ops.unsorted_segment_max(Tensor([2, 5, 3]), Tensor([1, 0, 1]), 2).tolist()
    [5, 3]
    """
    return _segment_extreme(x, segment_ids, num_segments, largest=True)


class UnsortedSegmentMax(Primitive, calls=unsorted_segment_max):
    def __call__(self, input_x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
        return unsorted_segment_max(input_x, segment_ids, num_segments)


def unsorted_segment_min(x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
    """For each id below `num_segments`, the smallest entry that has it, or with none the dtype's highest number.

    >>> ops.unsorted_segment_min(Tensor([2, 5, 3]), Tensor([1, 0, 1]), 2).tolist()
    [5, 2]
    """
    return _segment_extreme(x, segment_ids, num_segments, largest=False)


class UnsortedSegmentMin(Primitive, calls=unsorted_segment_min):
    def __call__(self, input_x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
        return unsorted_segment_min(input_x, segment_ids, num_segments)


@fused
def unsorted_segment_prod(x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
    """For each id below `num_segments`, the product of the entries that have it.

    >>> ops.unsorted_segment_prod(Tensor([2, 5, 3]), Tensor([1, 0, 1]), 2).tolist()
    [5, 6]
    """
    return reduce_segments(x, segment_ids, num_segments, 1, E.mul)


class UnsortedSegmentProd(Primitive, calls=unsorted_segment_prod):
    def __call__(self, input_x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
        return unsorted_segment_prod(input_x, segment_ids, num_segments)


def _of_sorted(reduce: Callable[..., Tensor], x: Tensor, segment_ids: Tensor, empty: int = 0) -> Tensor:
    """One of the unsorted reductions, for rising ids."""
    x, ids = with_axes(x, 1), peek(as_index(as_tensor(segment_ids)))
    if ids.shape != x.shape[:1] or (np.diff(ids, prepend=0) < 0).any():
        raise check.error(ValueError, f"segment_ids must be {len(x)} ids, none negative or below the one before.")
    if not ids.size:
        return x
    is_used = np.bincount(ids).astype(bool).reshape(-1, *[1] * (x.ndim - 1))
    return E.where(constant(is_used), reduce(x, segment_ids, len(is_used)), empty)


def _segment_mean(x: Tensor, ids: Tensor, count: int) -> Tensor:
    members = E.maximum(_members(ids, count, x.ndim), 1)
    if dtypes.is_integer(x.dtype):
        sums = unsorted_segment_sum(x if x.itemsize == 8 else E.cast(x, dtypes.int64), ids, count)
        return E.cast(div(sums, E.cast(members, sums.dtype), rounding_mode="trunc"), x.dtype)
    return E.cast(unsorted_segment_sum(E.cast(x, dtypes.widened(x.dtype)), ids, count) / members, x.dtype)


class SegmentSum(Primitive):
    """The sum of the rows of each segment. Its ids must rise. The last gives the length, so it leaves a graph.

    >>> ops.SegmentSum()(Tensor([2.0, 5.0, 3.0]), Tensor([0, 0, 2])).tolist()
    [7.0, 0.0, 3.0]
    """

    def __call__(self, input_x: Tensor, segment_ids: Tensor) -> Tensor:
        return _of_sorted(unsorted_segment_sum, input_x, segment_ids)


class SegmentMean(Primitive):
    """The mean row of each segment, or 0. Its ids must rise. The last gives the length, so it leaves a graph.

    >>> ops.SegmentMean()(Tensor([2.0, 5.0, 3.0]), Tensor([0, 0, 2])).tolist()
    [3.5, 0.0, 3.0]
    """

    def __call__(self, input_x: Tensor, segment_ids: Tensor) -> Tensor:
        return _of_sorted(_segment_mean, input_x, segment_ids)


class SegmentMax(Primitive):
    """The maxima of each segment, or 0. Its ids must rise. The last gives the length, so it leaves a graph.

    >>> ops.SegmentMax()(Tensor([2.0, 5.0, 3.0]), Tensor([0, 0, 2])).tolist()
    [5.0, 0.0, 3.0]
    """

    def __call__(self, input_x: Tensor, segment_ids: Tensor) -> Tensor:
        return _of_sorted(unsorted_segment_max, input_x, segment_ids)


class SegmentMin(Primitive):
    """The minima of each segment, or 0. Its ids must rise. The last gives the length, so it leaves a graph.

    >>> ops.SegmentMin()(Tensor([2.0, 5.0, 3.0]), Tensor([0, 0, 2])).tolist()
    [2.0, 0.0, 3.0]
    """

    def __call__(self, input_x: Tensor, segment_ids: Tensor) -> Tensor:
        return _of_sorted(unsorted_segment_min, input_x, segment_ids)


class SegmentProd(Primitive):
    """The product of the rows of each segment. Its ids must rise. The last gives the length, so it leaves a graph.

    >>> ops.SegmentProd()(Tensor([2.0, 5.0, 3.0]), Tensor([0, 0, 2])).tolist()
    [10.0, 1.0, 3.0]
    """

    def __call__(self, input_x: Tensor, segment_ids: Tensor) -> Tensor:
        return _of_sorted(unsorted_segment_prod, input_x, segment_ids, 1)
