"""Finding and counting values. Where the result's shape depends on them, they are read, which leaves a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant, peek
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import bins as binning
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.bins import Compress, Coordinates, Locate, Tally, count_true, true_positions
from sporo._core.primitives.elementwise import broadcast, cast
from sporo._core.primitives.gather import CheckLabels, PutAlong, Take, arange, as_index, take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.ordering import Sorted
from sporo._core.primitives.padding import Pad
from sporo._core.primitives.scans import CumSum
from sporo._core.primitives.shape import reshape, slice_axis, stop_gradient
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.joining import stack
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.segments import unsorted_segment_sum
from sporo.ops._arrays.shape import with_axes
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.logic import isfinite
from sporo.ops._math.precision import converted, promoted, real_type
from sporo.ops._math.reductions import amax, amin
from sporo.ops._math.reductions import any as any_of
from sporo.ops._math.rounding import clamp

__all__ = [
    "Bincount", "Bucketize", "ConfusionMatrix", "Histogram", "HistogramFixedWidth", "InvertPermutation", "ListDiff",
    "LowerBound", "MaskedSelect", "NonZero", "SearchSorted", "Unique", "UniqueConsecutive", "UniqueWithPad",
    "UnravelIndex", "UpperBound", "argwhere", "bincount", "bucketize", "histc", "masked_select", "nonzero",
    "searchsorted", "sequence_mask", "unique", "unique_consecutive", "unique_with_pad",
]  # fmt: skip


def _coordinates(mask: Tensor) -> Tensor:
    return Coordinates(count_true(mask))(mask)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where the Bool `mask` is True, as a vector. The two shapes broadcast.

    Its length depends on the data, so under `jit` it leaves the graph.

    >>> ops.masked_select(Tensor([[1, 2], [3, 4]]), Tensor([True, False])).tolist()
    [1, 3]
    """
    x, mask = as_tensor(input), as_tensor(mask)
    if mask.dtype is not dtypes.bool_:
        raise check.error(TypeError, f"the mask must be Bool, not {mask.dtype}; compare it with 0.")
    if x.shape != mask.shape:
        shape = check.broadcast(x.shape, mask.shape)
        x, mask = broadcast(x, shape), broadcast(mask, shape)
    return Compress(count_true(mask))(x, mask)


class MaskedSelect(Primitive):
    __call__ = staticmethod(masked_select)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The int64 coordinates of the non-zero elements, as a matrix with one row for each.

    `as_tuple` gives one vector for each axis instead, which can be used as an index. The count depends on the data, so
    under `jit` it leaves the graph.

    >>> ops.nonzero(Tensor([[0, 7], [5, 0]])).tolist()
    [[0, 1], [1, 0]]
    """
    mask = cast(as_tensor(input), dtypes.bool_)
    if not as_tuple:
        return _coordinates(mask)
    rows = _coordinates(reshape(mask, mask.shape or (1,)))
    return tuple([reshape(slice_axis(rows, 1, range(axis, axis + 1)), rows.shape[:1]) for axis in range(rows.shape[1])])


class NonZero(Primitive):
    __call__ = staticmethod(nonzero)


def _entries(x: Tensor, dim: int | None) -> tuple[Tensor, int]:
    """What is compared, and the axis along which it lies."""
    return (reshape(x, (x.size,)), 0) if dim is None else (with_axes(x, 1), check.axis(dim, x.ndim))


@fused
def _run_starts(x: Tensor, dim: int | None) -> Tensor:
    """Whether each entry is the first, or differs from the one before it."""
    entries, axis = _entries(x, dim)
    size, others = entries.shape[axis], [each for each in range(entries.ndim) if each != axis]
    differs = E.ne(slice_axis(entries, axis, range(1, size)), slice_axis(entries, axis, range(size - 1)))
    return Pad(((min(size, 1), 0),), "constant")(any_of(differs, others) if others else differs, True)


@fused
def _sorted_runs(x: Tensor, dim: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """The entries in a stable order, where each was before, and the starts of their runs."""
    entries, axis = _entries(x, dim)
    if entries.ndim == 1 and not x.dtype.is_complex:
        entries, order = Sorted(0, False, entries.size, dtypes.int64)(entries)
    else:
        rows = np.moveaxis(peek(cast(entries, dtypes.widened(x.dtype))), axis, 0)
        order = constant(np.lexsort(rows.reshape(len(rows), -1).T[::-1])) if rows.size else arange(len(rows))
        entries = Take(axis)(entries, order)
    return entries, order, _run_starts(entries, axis)


def _run_numbers(starts: Tensor) -> Tensor:
    return CumSum(0)(cast(starts, dtypes.int64)) - 1


def _unsorted(items: Tensor, order: Tensor) -> Tensor:
    return PutAlong(0, False)(E.full_like(items, 0), order, items)


@fused
def _by_appearance(x: Tensor, order: Tensor, starts: Tensor, count: int) -> tuple[Tensor, Tensor]:
    is_first = _unsorted(starts, order)
    ranks = Take(0)(_run_numbers(is_first), Compress(count)(order, starts))  # of each run
    positions = reshape(_unsorted(Take(0)(ranks, _run_numbers(starts)), order), x.shape)
    values = Compress(count)(reshape(x, (x.size,)), is_first)
    return values, positions if x.dtype is dtypes.int64 else cast(positions, dtypes.int32)


def unique(input: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct values, in order of first appearance, and each element's position among them.

    The positions have the input's shape. The number of values depends on the data, so under `jit` it leaves the graph.

    >>> values, positions = ops.unique(Tensor([5, 2, 5, 7]))
    >>> values.tolist(), positions.tolist()
    ([5, 2, 7], [0, 1, 0, 2])
    """
    x = as_tensor(input)
    _, order, starts = _sorted_runs(x, None)
    return _by_appearance(x, order, starts, count_true(starts))


class Unique(Primitive):
    __call__ = staticmethod(unique)


def argwhere(input: Tensor) -> Tensor:
    """The int64 coordinates of the non-zero elements, as rows."""
    return nonzero(input)


@fused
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
    rows, wanted = promoted(with_axes(sorted_sequence, 1), values)
    if check.choice("side", side, (None, "left", "right")) == "left" and right:
        raise check.error(ValueError, "side='left' contradicts right=True.")
    if (rows.ndim > 1 and rows.shape[:-1] != wanted.shape[:-1]) or getattr(sorter, "shape", rows.shape) != rows.shape:
        raise check.error(ValueError, f"a sequence {rows.shape} does not suit values {wanted.shape}, or its sorter.")
    if rows.dtype.is_complex:
        raise check.error(TypeError, f"{rows.dtype} values have no order; compare their abs.")
    rows = rows if sorter is None else take_along(rows, rows.ndim - 1, sorter)
    return E.cast(Locate(bool(right) or side == "right")(rows, wanted), dtypes.int32 if out_int32 else dtypes.int64)


class SearchSorted(Primitive, calls=searchsorted):
    def __init__(self, dtype: Type = dtypes.int64, right: bool = False) -> None:
        self.dtype, self.right = check.choice("dtype", dtype, (dtypes.int32, dtypes.int64)), right

    def __call__(self, sorted_sequence: Tensor, values: Tensor, sorter: Tensor | None = None) -> Tensor:
        return E.cast(searchsorted(sorted_sequence, values, right=self.right, sorter=sorter), self.dtype)


@fused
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


@fused
def tally(bins: Tensor, weights: Any, count: int, dtype: Type) -> Tensor:
    """The total weight in each of `count` bins, by default 1 each. Later bins are left out; none may be negative."""
    numbers = as_index(as_tensor(bins))
    wide = dtypes.float64 if dtype.is_floating_point else dtypes.accumulator(dtype)
    wide = dtype if getattr(weights, "dtype", None) is dtype is dtypes.float32 else wide
    added = () if weights is None else (E.full(numbers.shape, weights, wide),)
    return E.cast(Tally(count)(numbers, *added), dtype)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 to the largest occurs in a vector, as float32; or the total of its weights."""
    x, least = as_index(as_tensor(input)), check.integer("minlength", minlength, minimum=0)
    if x.ndim != 1 or getattr(weights, "shape", x.shape) != x.shape:
        raise check.error(ValueError, f"needs a vector and as many weights, not {x.shape} and {np.shape(weights)}.")  # type: ignore[arg-type]
    numbers = peek(x)
    count = max(numbers.item(numbers.argmax()) + 1 if numbers.size else 0, least)  # `max` takes longer to start
    dtype = dtypes.float32 if weights is None else dtypes.floating(weights.dtype)
    return tally(x, weights, count, dtype)


@fused
def histc(input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0) -> Tensor:
    """How many values fall in each of equal bins from `min` to `max`, or if these are equal over the values' range."""
    x, count = as_tensor(input), check.integer("bins", bins, minimum=1)
    if not (min <= max and math.isfinite(max - min)):
        raise check.error(ValueError, f"min {min} and max {max} must be a finite range.")
    dtype = dtypes.widened(real_type(x))
    values = E.cast(x, dtype if x.dtype.is_floating_point else dtypes.float64)
    if min == max and x.size:
        low, high = (stop_gradient(E.cast(end(values), dtypes.float64)) for end in (amin, amax))
        require(isfinite(high - low), "the values' range is not finite; give min and max.")
        margin = E.cast(E.eq(low, high), dtypes.float64)
        low, high = low - margin, high + margin
    else:
        low, high = (converted(end, dtypes.float64) for end in (min - (min == max), max + (min == max)))
    return E.cast(binning.Histogram(count)(values, low, high), x.dtype)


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


@fused
def _inverse(starts: Tensor, order: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    numbers = _run_numbers(starts)
    return reshape(numbers if order is None else _unsorted(numbers, order), shape)


@fused
def _run_lengths(starts: Tensor, count: int) -> Tensor:
    return Tally(count)(_run_numbers(starts))


def distinct(x: Tensor, dim: int | None, sorts: bool, return_inverse: bool, return_counts: bool) -> Any:
    """The first of each run of equal elements, or entries of `dim`, which it may sort first."""
    entries, order, starts = _sorted_runs(x, dim) if sorts else (_entries(x, dim)[0], None, _run_starts(x, dim))
    count = count_true(starts)
    if entries.ndim == 1:
        results = [Compress(count)(entries, starts)]
    else:
        results = [Take(check.axis(dim, x.ndim))(entries, true_positions(starts, count))]
    if return_inverse:
        results.append(_inverse(starts, order, x.shape if dim is None else starts.shape))
    if return_counts:
        results.append(_run_lengths(starts, count))
    return tuple(results) if len(results) > 1 else results[0]


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal elements, or entries of `dim`; if asked, each one's run and the runs' lengths."""
    return distinct(as_tensor(input), dim, False, return_inverse, return_counts)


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
        return tally(array, weights, count, as_tensor(weights).dtype)


class LowerBound(Primitive):
    """For each of `values`, the first place in its row of `sorted_x` at which it could go.

    >>> ops.LowerBound()(Tensor([[1, 3, 3]]), Tensor([[3]])).tolist()
    [[1]]
    """

    _side = "left"

    def __init__(self, out_type: Type = dtypes.int32) -> None:
        self.out_type = check.choice("out_type", out_type, (dtypes.int32, dtypes.int64))

    def __call__(self, sorted_x: Tensor, values: Tensor) -> Tensor:
        return searchsorted(sorted_x, values, out_int32=self.out_type is dtypes.int32, side=self._side)


class UpperBound(LowerBound):
    """For each of `values`, the last place in its row of `sorted_x` at which it could go.

    >>> ops.UpperBound()(Tensor([[1, 3, 3]]), Tensor([[3]])).tolist()
    [[3]]
    """

    _side = "right"


class ListDiff(Primitive):
    """The elements of the vector `x` that `y` lacks, in order, and their positions. It leaves a graph.

    >>> [part.tolist() for part in ops.ListDiff()(Tensor([4, 5, 6, 4]), Tensor([5]))]
    [[4, 6, 4], [0, 2, 3]]
    """

    def __init__(self, out_idx: Type = dtypes.int32) -> None:
        self.out_idx = check.choice("out_idx", out_idx, (dtypes.int32, dtypes.int64))

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        check.rank(x, 1)
        positions = constant(np.flatnonzero(~np.isin(peek(x), peek(as_tensor(y)))), self.out_idx)
        return x[positions], positions


def unique_with_pad(x: Tensor, pad_num: int) -> tuple[Tensor, Tensor]:
    """`unique` of a vector, with the distinct values filled up to its length by `pad_num`.

    >>> [part.tolist() for part in ops.unique_with_pad(Tensor([5, 3, 5]), -1)]
    [[5, 3, -1], [0, 1, 0]]
    """
    check.rank(x, 1)
    values, positions = unique(x)
    return pad(values, (0, len(x) - len(values)), value=pad_num), positions


class UniqueWithPad(Primitive):
    __call__ = staticmethod(unique_with_pad)


class HistogramFixedWidth(Primitive):
    """The int32 counts of `nbins` equal bins over a range. What lies outside counts for the nearer end.

    >>> ops.HistogramFixedWidth(2)(Tensor([-9.0, 1.0, 3.0]), Tensor([0.0, 4.0])).tolist()
    [2, 1]
    """

    def __init__(self, nbins: int, dtype: str = "int32") -> None:
        self.nbins, self.dtype = check.integer("nbins", nbins, minimum=1), check.choice("dtype", dtype, ["int32"])

    def __call__(self, x: Tensor, range: Tensor) -> Tensor:
        values, ends = converted(x, dtypes.float64).reshape(-1), converted(range, dtypes.float64)
        if ends.shape != (2,):
            raise check.error(ValueError, f"range must be a pair, not of shape {ends.shape}.")
        require(ends[0] < ends[1], "the range must rise.")
        require(E.eq(values, values), "NaN belongs in no bin.")
        bins = E.cast(clamp((values - ends[0]) * self.nbins / (ends[1] - ends[0]), 0, self.nbins - 1), dtypes.int64)
        return unsorted_segment_sum(E.full(bins.shape, 1, dtypes.int32), bins, self.nbins)


class ConfusionMatrix(Primitive):
    """The count, or the sum of the weights, of the examples with each label (rows) and each prediction (columns).

    >>> ops.ConfusionMatrix(2)(Tensor([0, 1, 1]), Tensor([0, 0, 0])).tolist()
    [[1, 0], [2, 0]]
    """

    def __init__(self, num_classes: int, dtype: str = "int32") -> None:
        self.num_classes, self.dtype = check.integer("num_classes", num_classes, minimum=1), dtypes.as_dtype(dtype)

    def __call__(self, labels: Tensor, predictions: Tensor, weights: Tensor | None = None) -> Tensor:
        if not labels.shape == predictions.shape == getattr(weights, "shape", labels.shape):
            raise check.error(ValueError, f"predictions and weights must have the shape of the labels, {labels.shape}.")
        if weights is not None and weights.dtype.is_floating_point and not self.dtype.is_floating_point:
            raise check.error(TypeError, f"{self.dtype} cannot hold sums of {weights.dtype} weights; set dtype.")
        count = self.num_classes
        rows, columns = (CheckLabels(count, "label")(as_index(each)) for each in (labels, predictions))
        amounts = E.full(labels.shape, 1, self.dtype) if weights is None else weights
        return E.cast(unsorted_segment_sum(amounts, rows * count + columns, count * count), self.dtype).reshape(
            count, -1
        )
