"""Reductions, scans and counts, with NumPy's signatures. Counts and positions are int32, unless a docstring differs."""

from __future__ import annotations

import builtins
import math
from typing import Any

from sporo import ops
from sporo._core.base import check
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives.host import require
from sporo._core.primitives.norms import safe_root
from sporo._core.tensor import dtypes
from sporo.common._tensor.tensor import Tensor
from sporo.numpy._arrays import as_dtype, asarray, finished, promoted_arrays
from sporo.ops._arrays.searching import tally
from sporo.ops._math.reductions import Axes, dtype_of_running_totals, widened

__all__ = [
    "amax", "amin", "argmax", "argmin", "argwhere", "average", "bincount", "corrcoef", "count_nonzero", "cov",
    "cumprod", "cumsum", "digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd", "in1d",
    "intersect1d", "isin", "max", "mean", "min", "nancumsum", "nanmax", "nanmean", "nanmin", "nanstd", "nansum",
    "nanvar", "ptp", "searchsorted", "setdiff1d", "sometrue", "std", "sum", "unique", "var",
]  # fmt: skip


def _floating(a: Any) -> Tensor:
    x = asarray(a)
    return x.astype(dtypes.floating(x.dtype), copy=False)


@fused
def sum(a: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    """The sum. That of integers or bools is int64."""
    return asarray(a).sum(axis, as_dtype(dtype), keepdims, initial)


@fused
def mean(a: Any, axis: Axes = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The mean, in `dtype` or else the array's: that of integers is cut towards zero."""
    return asarray(a).mean(axis, keepdims, dtype=as_dtype(dtype))


@fused
def var(x: Any, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance, with the divisor N - ddof."""
    return ops.var(asarray(x), axis, ddof, keepdims)


@fused
def std(x: Any, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The standard deviation, with the divisor N - ddof."""
    return ops.std(asarray(x), axis, ddof, keepdims)


@fused
def amax(a: Any, axis: Axes = None, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    """The largest of `initial` and the values where `where` holds."""
    return ops.amax(asarray(a), axis, keepdims, initial=initial, where=where)


@fused
def amin(a: Any, axis: Axes = None, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    """The smallest of `initial` and the values where `where` holds."""
    return ops.amin(asarray(a), axis, keepdims, initial=initial, where=where)


max, min = amax, amin


@fused
def ptp(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest value minus the smallest."""
    return amax(x, axis, keepdims) - amin(x, axis, keepdims)


@fused
def argmax(a: Any, axis: int | None = None) -> Tensor:
    """The int64 position of the first largest value."""
    return ops.argmax(asarray(a), axis)


@fused
def argmin(a: Any, axis: int | None = None) -> Tensor:
    """The position of the first smallest value."""
    return ops.argmin(asarray(a), axis)


def argwhere(a: Any) -> Tensor:
    """The int64 coordinates of the non-zero elements, as rows. It leaves a graph."""
    return ops.nonzero(asarray(a))


def sometrue(a: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some value is non-zero."""
    return ops.any(asarray(a), axis, keepdims)


def count_nonzero(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The number of non-zero values."""
    return ops.count_nonzero(asarray(x), axis, keepdims)


@fused
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sum along an axis, or over the flat array."""
    return asarray(a, dtype).cumsum(axis, as_dtype(dtype))


@fused
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running product along an axis, or over the flat array."""
    x = asarray(a, dtype)
    return ops.cumprod(x.ravel() if axis is None else x, axis or 0, dtype_of_running_totals(x, as_dtype(dtype)))


def _without_nan(a: Any, value: Any) -> Tensor:
    x = asarray(a)
    return ops.where(ops.isnan(x), value, x) if dtypes.floating(x.dtype) is x.dtype else x


@fused
def nansum(a: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum, leaving out NaN."""
    return ops.nansum(asarray(a), axis, keepdims, dtype=as_dtype(dtype))


@fused
def nancumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sum, leaving out NaN."""
    return cumsum(_without_nan(a, 0), axis, dtype)


@fused
def nanmean(a: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The mean, leaving out NaN."""
    return finished(ops.nanmean(asarray(a), axis, keepdims), dtype)


def _nan_variance(x: Tensor, axis: Axes, ddof: int, keepdims: bool) -> Tensor:
    spread = ops.where(ops.isnan(x), 0, widened(x) - ops.nanmean(widened(x), axis, True))
    count = ops.sum(~ops.isnan(x), axis, keepdims) - ddof
    return ops.where(count > 0, ops.sum(spread * spread, axis, keepdims) / ops.maximum(count, 1), math.nan)


@fused
def nanvar(a: Any, axis: Axes = None, dtype: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance, leaving out NaN."""
    x = _floating(a)
    return finished(_nan_variance(x, axis, ddof, keepdims), dtype or x.dtype)


@fused
def nanstd(a: Any, axis: Axes = None, dtype: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The standard deviation, leaving out NaN."""
    x = _floating(a)
    return finished(safe_root(_nan_variance(x, axis, ddof, keepdims)), dtype or x.dtype)


def _nan_extreme(a: Any, axis: Axes, keepdims: bool, largest: bool) -> Tensor:
    x = asarray(a)
    found = (
        amax(_without_nan(x, -math.inf), axis, keepdims) if largest else amin(_without_nan(x, math.inf), axis, keepdims)
    )
    return ops.where(ops.all(ops.isnan(x), axis, keepdims), math.nan, found) if x.dtype.is_floating_point else found


@fused
def nanmax(a: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The largest value, leaving out NaN."""
    return finished(_nan_extreme(a, axis, keepdims, largest=True), dtype)


@fused
def nanmin(a: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The smallest value, leaving out NaN."""
    return finished(_nan_extreme(a, axis, keepdims, largest=False), dtype)


def average(x: Any, axis: Axes = None, weights: Any = None, returned: bool = False) -> Any:
    """The weighted mean, and with `returned` the total weight. The weights have x's shape, or run along one axis."""
    x, w = promoted_arrays([_floating(x), ops.ones_like(asarray(x)) if weights is None else weights])
    if w.shape != x.shape:
        axes = check.axes(axis, x.ndim)
        if len(axes) != 1 or w.shape != (x.shape[axes[0]],):
            raise check.error(ValueError, f"weights of shape {w.shape} do not suit axis {axis} of shape {x.shape}.")
        w = w.reshape(-1, *[1] * (x.ndim - 1 - axes[0])).broadcast_to(x.shape)
    total = ops.sum(widened(w), axis)
    result = finished(ops.sum(widened(x) * w, axis) / total, x.dtype)
    return (result, finished(total, x.dtype)) if returned else result


@fused
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    dtype: Any = None,
) -> Tensor:
    """The covariances of the rows, or else the columns, of `m` and `y`. The divisor is N - 1, or with `bias` N."""
    parts = [asarray(each) for each in (m, y) if each is not None]
    rows = ops.vstack([x if rowvar else x.T for x in parts])
    counts, trust = (None if each is None else asarray(each) for each in (fweights, aweights))
    return finished(
        ops.cov(rows, correction=int(not bias) if ddof is None else ddof, fweights=counts, aweights=trust), dtype
    )


@fused
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, dtype: Any = None) -> Tensor:
    """Pearson's correlations of the rows, or else the columns."""
    covariances = cov(x, y, rowvar)
    spreads = ops.sqrt(ops.diagonal(ops.atleast_2d(covariances)))
    return finished(ops.clamp(covariances / ops.outer(spreads, spreads).reshape(covariances.shape), -1, 1), dtype)


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each value would go in a sorted vector."""
    order = None if sorter is None else asarray(sorter)
    return ops.searchsorted(asarray(a), asarray(v), out_int32=True, side=side, sorter=order)


def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    """The bin of each value, among edges that rise or fall. With `right`, a bin holds its higher edge."""
    edges, side = asarray(bins), "left" if right else "right"
    rising = searchsorted(edges, x, side)
    return ops.where(ops.any(edges[-1:] < edges[:1]), len(edges) - searchsorted(edges.flip([0]), x, side), rising)


def bincount(x: Any, weights: Any = None, minlength: int = 0, length: int | None = None) -> Tensor:
    """How often each number occurs, as float32, or its total weight. With `length`, it stays in a graph."""
    x, w = asarray(x), None if weights is None else _floating(weights)
    if length is None:
        return ops.bincount(x, w, minlength)
    return ops.Bincount()(x, builtins.max(length, minlength), ops.ones(x.shape) if w is None else w)


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Tensor:
    """`bins` itself if it is a vector; or else the edges of so many equal bins, by default over the values' range."""
    if isinstance(bins, str):
        raise check.error(ValueError, f"bins must be a count or a vector of edges, not the rule {bins!r}.")
    x, edges = _floating(a), asarray(bins)
    if edges.ndim:
        require(ops.diff(edges) >= 0, "the edges must not fall.")
        return edges
    low, high = (asarray(each, dtypes.float64) for each in range or ((amin(x), amax(x)) if x.size else (0, 1)))
    require(ops.isfinite(high - low) & (low <= high), "the range must be finite, and must not fall.")
    margin, count = ops.where(low == high, 0.5, 0.0), check.integer("bins", bins, minimum=1)
    return finished(ops.linspace(low - margin, high + margin, count + 1), dtypes.widened(x.dtype))


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """The float32 counts of points in a grid of bins, and its edges. `sample` is rows, or a list of coordinates."""
    columns = (
        [asarray(x) for x in sample] if isinstance(sample, tuple | list) else list(ops.atleast_2d(asarray(sample).T))
    )
    counts = bins if isinstance(bins, tuple | list) else [bins] * len(columns)
    if len(counts) != len(columns) or len(range or columns) != len(columns):
        raise check.error(ValueError, f"bins and range need one entry for each of {len(columns)} coordinates.")
    edges = [histogram_bin_edges(*each) for each in zip(columns, counts, range or [None] * len(columns), strict=True)]
    shape, flat, is_inside = [len(each) - 1 for each in edges], asarray(0, dtypes.int64), asarray(True)
    for x, each in zip(columns, edges, strict=True):
        flat = flat * (len(each) - 1) + searchsorted(each[1:-1], x, "right")
        is_inside = is_inside & (x >= each[0]) & (x <= each[-1])
    total, weights = math.prod(shape), None if weights is None else asarray(weights)
    result = tally(ops.where(is_inside, flat, total), weights, total, dtypes.float32).reshape(shape)
    if density:
        result = result / (result.sum() * math.prod(ops.meshgrid(*map(ops.diff, edges), indexing="ij")))
    return result, edges


def histogram(a: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool = False) -> Any:
    """The float32 counts of values in bins, and their edges. The last bin holds its higher edge too."""
    weights = None if weights is None else asarray(weights).ravel()
    counts, edges = histogramdd([asarray(a).ravel()], [bins], [range], weights, density)
    return counts, edges[0]


def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool = False) -> Any:
    """`histogramdd` for two coordinates, with the edges of each as results of their own."""
    is_pair = isinstance(bins, tuple | list) and len(bins) == 2
    counts, edges = histogramdd([x, y], bins if is_pair else [bins, bins], range, weights, density)
    return counts, *edges


def unique(x: Any, return_inverse: bool = False) -> Any:
    """The distinct values in order of first appearance, and if asked each element's position among them.

    It leaves a graph.
    """
    values, inverse = ops.unique(asarray(x).ravel())
    return (values, inverse) if return_inverse else values


@fused
def isin(element: Any, test_elements: Any, invert: bool = False) -> Tensor:
    """Whether each element is among the test elements, or with `invert` is not."""
    x, known = promoted_arrays([element, test_elements])
    known = ops.sort(known.ravel())[0]
    nearest = ops.minimum(ops.searchsorted(known, x), known.size - 1)
    is_there = ops.gather(known, nearest, 0) == x if known.size else ops.zeros(x.shape, dtypes.bool_)
    return ~is_there if invert else is_there


def in1d(ar1: Any, ar2: Any, invert: bool = False) -> Tensor:
    """`isin`, as a vector."""
    return isin(ar1, ar2, invert).ravel()


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Tensor:
    """The distinct values of ar1 that ar2 lacks: sorted, or with `assume_unique` in their order. It leaves a graph."""
    values = asarray(ar1).ravel() if assume_unique else asarray(ar1).unique()
    return values[isin(values, ar2, invert=True)]


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The sorted values that both hold, and if asked where each first is in both. It leaves a graph."""
    both = [x.ravel() for x in promoted_arrays([ar1, ar2])]
    values = both[0].unique()
    values = values[isin(values, both[1])]
    if not return_indices:
        return values
    orders = [ops.argsort(x) for x in both]
    return values, *[order[searchsorted(x, values, sorter=order)] for x, order in zip(both, orders, strict=True)]
