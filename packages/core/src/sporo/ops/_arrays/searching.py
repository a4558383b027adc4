"""Finding and counting values. Where the result's shape depends on them, they are read, which leaves a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant, peek
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.elementwise import broadcast, cast
from sporo._core.primitives.gather import CheckLabels, Put, Take, arange, as_index, take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.shape import reshape, stop_gradient
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.joining import stack
from sporo.ops._arrays.shape import ravel, with_axes
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.logic import isfinite, isnan
from sporo.ops._math.precision import converted, promoted, real_type
from sporo.ops._math.reductions import amax, amin

__all__ = [
    "Bincount", "Bucketize", "Histogram", "InvertPermutation", "MaskedSelect", "NonZero", "SearchSorted", "Unique",
    "UniqueConsecutive", "UnravelIndex", "argwhere", "bincount", "bucketize", "histc", "masked_select", "nonzero",
    "searchsorted", "sequence_mask", "unique", "unique_consecutive",
]  # fmt: skip


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where the Bool `mask` is True, as a vector. The two shapes broadcast.

    Its length depends on the data, so under `jit` it leaves the graph.

    >>> ops.masked_select(Tensor([[1, 2], [3, 4]]), Tensor([True, False])).tolist()
    [1, 3]
    """
    x, mask = as_tensor(input), as_tensor(mask)
    if mask.dtype is not dtypes.bool_:
        raise check.error(TypeError, f"the mask must be Bool, not {mask.dtype}; compare it with 0.")
    shape = check.broadcast(x.shape, mask.shape)
    return broadcast(x, shape)[broadcast(mask, shape)]


class MaskedSelect(Primitive):
    __call__ = staticmethod(masked_select)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The int64 coordinates of the non-zero elements, as a matrix with one row for each.

    `as_tuple` gives one vector for each axis instead, which can be used as an index. The count depends on the data, so
    under `jit` it leaves the graph.

    >>> ops.nonzero(Tensor([[0, 7], [5, 0]])).tolist()
    [[0, 1], [1, 0]]
    """
    array = peek(as_tensor(input))
    return tuple(map(constant, np.atleast_1d(array).nonzero())) if as_tuple else constant(np.argwhere(array))


class NonZero(Primitive):
    __call__ = staticmethod(nonzero)


def unique(input: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct values, in order of first appearance, and each element's position among them.

    The positions have the input's shape. The number of values depends on the data, so under `jit` it leaves the graph.

    >>> values, positions = ops.unique(Tensor([5, 2, 5, 7]))
    >>> values.tolist(), positions.tolist()
    ([5, 2, 7], [0, 1, 0, 2])
    """
    x = as_tensor(input)
    _, firsts, inverse = np.unique(peek(x).ravel(), return_index=True, return_inverse=True, equal_nan=False)
    positions = constant(firsts.argsort().argsort()[inverse].reshape(x.shape))
    values = Take(0)(reshape(x, (x.size,)), constant(np.sort(firsts)))
    return values, positions if x.dtype is dtypes.int64 else cast(positions, dtypes.int32)


class Unique(Primitive):
    __call__ = staticmethod(unique)


def argwhere(input: Tensor) -> Tensor:
    """The int64 coordinates of the non-zero elements, as rows."""
    return nonzero(input)


def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in a sorted last axis: before its equals, or with `right` after them.

    The sequence is a vector, or has the values' leading axes. `sorter` holds the positions that sort it.
    """
    rows, wanted = map(stop_gradient, promoted(with_axes(sorted_sequence, 1), values))
    if check.choice("side", side, (None, "left", "right")) == "left" and right:
        raise check.error(ValueError, "side='left' contradicts right=True.")
    if (rows.ndim > 1 and rows.shape[:-1] != wanted.shape[:-1]) or getattr(sorter, "shape", rows.shape) != rows.shape:
        raise check.error(ValueError, f"a sequence {rows.shape} does not suit values {wanted.shape}, or its sorter.")
    last, size, shape = rows.ndim - 1, rows.shape[-1], wanted.shape
    rows, wanted = rows if sorter is None else take_along(rows, last, sorter), wanted if last else ravel(wanted)
    found = E.full(wanted.shape, 0, dtypes.int64)
    for bit in reversed(range(size.bit_length())):  # a binary search, in which NaN is the largest
        further = found + 2**bit
        there = take_along(rows, last, E.minimum(further, size) - 1)
        passes = (there <= wanted) | isnan(wanted) if right or side == "right" else ~(wanted <= there) & ~isnan(there)
        found = E.where(passes & (further <= size), further, found)
    return E.cast(reshape(found, shape), dtypes.int32 if out_int32 else dtypes.int64)


class SearchSorted(Primitive, calls=searchsorted):
    def __init__(self, dtype: Type = dtypes.int64, right: bool = False) -> None:
        self.dtype, self.right = check.choice("dtype", dtype, (dtypes.int32, dtypes.int64)), right

    def __call__(self, sorted_sequence: Tensor, values: Tensor, sorter: Tensor | None = None) -> Tensor:
        return E.cast(searchsorted(sorted_sequence, values, right=self.right, sorter=sorter), self.dtype)


def bucketize(input: Tensor, boundaries: Sequence[float], *, right: bool = False) -> Tensor:
    """The int32 number of sorted boundaries below each value, or with `right` at or below it."""
    x = as_tensor(input)
    edges = converted(boundaries, x.dtype) if x.dtype.is_floating_point and x.dtype.itemsize < 8 else None
    edges = constant(np.asarray(boundaries, np.float64)) if edges is None else edges
    if edges.ndim != 1:
        raise check.error(ValueError, f"boundaries must be a vector, not shape {edges.shape}.")
    return searchsorted(edges, x, out_int32=True, right=right)


class Bucketize(Primitive):
    """The int32 number of boundaries at or below each value."""

    def __init__(self, boundaries: Sequence[float]) -> None:
        self.boundaries = boundaries

    def __call__(self, input: Tensor) -> Tensor:
        return bucketize(input, self.boundaries, right=True)


def tally(bins: Tensor, weights: Any, count: int, dtype: Type) -> Tensor:
    """The total weight in each of `count` bins. Bin `count` itself takes what is left out."""
    wide = dtypes.float64 if dtype.is_floating_point else dtype  # float32 stops counting at 2 ** 24
    totals = Put(0, True)(E.full((count + 1,), 0, wide), ravel(bins), ravel(E.full(bins.shape, weights, wide)))
    return E.full((count,), totals[:count], dtype)


def bins_below(numbers: Tensor, count: int) -> Tensor:
    """Integers as bins for `tally`. Those from `count` on are left out, and a negative one is an IndexError."""
    return CheckLabels(count + 1)(E.minimum(as_index(as_tensor(numbers)), count))


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 to the largest occurs in a vector, as float32; or the total of its weights."""
    x, least = as_index(as_tensor(input)), check.integer("minlength", minlength, minimum=0)
    if x.ndim != 1 or getattr(weights, "shape", x.shape) != x.shape:
        raise check.error(ValueError, f"needs a vector and as many weights, not {x.shape} and {np.shape(weights)}.")  # type: ignore[arg-type]
    count = max(int(peek(x).max(initial=-1)) + 1, least)
    dtype = dtypes.float32 if weights is None else dtypes.floating(weights.dtype)
    return tally(bins_below(x, count), 1 if weights is None else weights, count, dtype)


def histc(input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0) -> Tensor:
    """How many values fall in each of equal bins from `min` to `max`, or if these are equal over the values' range."""
    x, count = as_tensor(input), check.integer("bins", bins, minimum=1)
    if not (min <= max and math.isfinite(max - min)):
        raise check.error(ValueError, f"min {min} and max {max} must be a finite range.")
    real_type(x)
    wide, (low, high) = E.cast(stop_gradient(x), dtypes.float64), (converted(end, dtypes.float64) for end in (min, max))
    if min == max and x.size:
        low, high = amin(wide), amax(wide)
        require(isfinite(high - low), "the values' range is not finite; give min and max.")
    low, high = E.where(E.eq(low, high), low - 1, low), E.where(E.eq(low, high), high + 1, high)
    places = E.minimum(E.floor((wide - low) * count / (high - low)), count - 1)
    return tally(E.cast(E.where((wide >= low) & (wide <= high), places, count), dtypes.int64), 1, count, x.dtype)


class Histogram(Primitive, calls=histc):
    def __init__(self, bins: int = 100, min: float = 0.0, max: float = 0.0) -> None:
        self.bins, self.min, self.max = bins, min, max

    def __call__(self, x: Tensor) -> Tensor:
        return histc(x, self.bins, self.min, self.max)


def sequence_mask(lengths: Tensor, maxlen: int | None = None) -> Tensor:
    """A new last axis that is True below each length. Without `maxlen`, it is as long as the longest."""
    x = as_index(as_tensor(lengths))
    count = int(peek(x).max(initial=0)) if maxlen is None else check.integer("maxlen", maxlen, minimum=0)
    return arange(count) < reshape(x, (*x.shape, 1))


def distinct(x: Tensor, dim: int | None, find: Any, return_inverse: bool, return_counts: bool) -> Any:
    """`find` takes the entries as rows. It gives where each result first is, and for each row its result's number."""
    entries, axis = (ravel(x), 0) if dim is None else (with_axes(x, 1), check.axis(dim, x.ndim))
    rows = np.moveaxis(peek(E.cast(entries, dtypes.widened(x.dtype))), axis, 0)
    firsts, inverse = find(rows.reshape(len(rows), math.prod(rows.shape[1:])))
    values = Take(axis)(entries, constant(firsts.astype(np.int64)))
    extras = [inverse.reshape(x.shape) if dim is None else inverse] * bool(return_inverse)
    extras += [np.bincount(inverse)] * bool(return_counts)
    return (values, *[constant(each.astype(np.int64)) for each in extras]) if extras else values


def _runs(rows: Any) -> tuple[Any, Any]:
    is_new = np.append(True, (rows[1:] != rows[:-1]).any(1))[: len(rows)]
    return np.flatnonzero(is_new), np.cumsum(is_new) - 1


def sorted_groups(rows: Any) -> tuple[Any, Any]:
    order = np.lexsort(rows.T[::-1]) if rows.size else np.arange(len(rows))
    firsts, numbers = _runs(rows[order])
    return order[firsts], numbers[np.argsort(order)]


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal elements, or entries of `dim`; if asked, each one's run and the runs' lengths."""
    return distinct(as_tensor(input), dim, _runs, return_inverse, return_counts)


class UniqueConsecutive(Primitive):
    """`ops.unique_consecutive`, with three results. Those that are not asked for are empty."""

    def __init__(self, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None) -> None:
        self.return_inverse, self.return_counts, self.dim = return_inverse, return_counts, dim

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (values, runs, counts), empty = unique_consecutive(input, True, True, self.dim), arange(0)
        return values, runs if self.return_inverse else empty, counts if self.return_counts else empty


class InvertPermutation(Primitive):
    """For a tuple that holds each number below its length once, the position of each."""

    def __call__(self, input_x: Sequence[int]) -> tuple[int, ...]:
        numbers = check.integers("input_x", input_x)
        if sorted(numbers) != list(range(len(numbers))):
            raise check.error(ValueError, f"{numbers} is no permutation.")
        return tuple(np.argsort(numbers).tolist())


class UnravelIndex(Primitive):
    """The coordinates of flat positions in the shape `dims`, with one row for each axis."""

    def __call__(self, indices: Tensor, dims: Any) -> Tensor:
        shape, given = check.integers("dims", dims, minimum=1), as_tensor(indices)
        flat = CheckLabels(math.prod(shape))(as_index(given))
        rows = [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
        return E.cast(stack(rows), given.dtype)


class Bincount(Primitive):
    """The total weight of each number below `size`. Larger numbers are left out."""

    def __call__(self, array: Tensor, size: Any, weights: Tensor) -> Tensor:
        count = check.integer("size", size, minimum=0)
        return tally(bins_below(array, count), weights, count, as_tensor(weights).dtype)
