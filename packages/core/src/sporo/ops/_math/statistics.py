"""Medians, quantiles, covariances and other statistics, and scans along an axis."""

from __future__ import annotations

import math
from typing import Any

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import ordering
from sporo._core.primitives.gather import take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.norms import SumOf
from sporo._core.primitives.ordering import RunningExtreme
from sporo._core.primitives.scans import LogCumSumExp
from sporo._core.primitives.shape import move_axis, reshape, slice_axis, swap_last_axes
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.joining import cat
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.shape import with_axes
from sporo.ops._arrays.sorting import sort
from sporo.ops._arrays.splitting import narrow
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math import reductions
from sporo.ops._math.complex_numbers import conj
from sporo.ops._math.logic import isnan
from sporo.ops._math.precision import converted, in_single, promoted
from sporo.ops._math.reductions import (
    Axes,
    along,
    amax,
    amin,
    axes_of,
    cumprod,
    cumsum,
    mean_in,
    pick_one,
    reduce_sum,
    scanned,
    std,
    var,
    widened,
)
from sporo.ops._math.rounding import clamp

__all__ = [
    "CountNonZero", "CumProd", "CumSum", "Cummax", "Cummin", "CumulativeLogsumexp", "EqualCount", "Median", "Quantile",
    "ReduceStd", "aminmax", "count_nonzero", "cov", "cummax", "cummin", "diff", "logcumsumexp", "median", "msort",
    "nanmean", "nanmedian", "nanquantile", "nansum", "quantile", "std_mean", "trapz", "var_mean",
]  # fmt: skip


@fused
def aminmax(input: Tensor, *, axis: int | None = 0, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The smallest and the largest values along an axis, by default the first."""
    return amin(input, axis, keepdims), amax(input, axis, keepdims)


@fused
def count_nonzero(x: Tensor, axis: Axes = (), keep_dims: bool = False, dtype: Type = dtypes.int32) -> Tensor:
    """The number of non-zero values."""
    return E.cast(reductions.sum(E.cast(as_tensor(x), dtypes.bool_), axis, keep_dims), dtypes.as_dtype(dtype))


class CountNonZero(Primitive):
    """The int64 number of non-zero values along `dims`."""

    def __init__(self, dims: Axes = None) -> None:
        self.dims = dims

    def __call__(self, x: Tensor) -> Tensor:
        return count_nonzero(x, self.dims, dtype=dtypes.int64)


@fused
def nansum(input: Tensor, axis: Axes = None, keepdims: bool = False, *, dtype: Type | None = None) -> Tensor:
    """The sum, leaving out NaN, by default in the input's dtype."""
    x = as_tensor(input)
    if x.dtype.is_floating_point and (dtype is None or dtype in (x.dtype, dtypes.widened(x.dtype))):
        return E.cast(SumOf("number", axes_of(x, axis), bool(keepdims))(x), dtype or x.dtype)
    x = E.where(isnan(x), False, x)
    return reduce_sum(x, axis, keepdims) if dtype is None else reductions.sum(x, axis, keepdims, dtype=dtype)


@fused
def nanmean(input: Tensor, axis: Axes = None, keepdims: bool = False, *, dtype: Type | None = None) -> Tensor:
    """The mean, leaving out NaN. With nothing left, it is NaN."""
    x = as_tensor(input) if dtype is None else E.cast(as_tensor(input), dtypes.as_dtype(dtype))
    total = nansum(x, axis, keepdims, dtype=dtypes.widened(dtypes.floating(x.dtype)))
    return E.cast(total / reductions.sum(~isnan(x), axis, keepdims), dtypes.floating(x.dtype))


def _mean(input: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(input)
    return mean_in(x, axis, keepdims, dtypes.floating(x.dtype))


@fused
def var_mean(input: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The variance, with the divisor N - ddof, and the mean."""
    return var(input, axis, ddof, keepdims), _mean(input, axis, keepdims)


@fused
def std_mean(input: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The standard deviation, with the divisor N - ddof, and the mean."""
    return std(input, axis, ddof, keepdims), _mean(input, axis, keepdims)


class ReduceStd(Primitive):
    """The standard deviation along the axes, and the mean."""

    def __init__(self, axis: Axes = (), unbiased: bool = True, keep_dims: bool = False) -> None:
        self.axis, self.unbiased, self.keep_dims = axis, unbiased, keep_dims

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return std_mean(x, self.axis, int(self.unbiased), self.keep_dims)


def msort(input: Tensor) -> Tensor:
    """The values sorted along axis 0."""
    return sort(input, 0)[0]


@fused
def middle(input: Tensor, axis: int | None, keep: bool, skips_nan: bool) -> tuple[Tensor, Tensor]:
    return pick_one(ordering.Median, bool(skips_nan), as_tensor(input), axis, keep)


def median(input: Tensor, axis: int = -1, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The middle value along an axis, or the lower of two, and its int64 position. With a NaN there, it is NaN."""
    return middle(input, axis, keepdims, skips_nan=False)


def nanmedian(input: Tensor, axis: int = -1, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """`median`, leaving out NaN."""
    return middle(input, axis, keepdims, skips_nan=True)


def quantile(input: Tensor, q: float | Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The values below which the shares `q` lie, by linear interpolation. A vector of shares adds a first axis."""
    return _quantile(input, q, axis, keepdims, False)


def nanquantile(input: Tensor, q: float | Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """`quantile`, leaving out NaN. With nothing left, it is NaN.

    >>> ops.nanquantile(Tensor([1.0, float("nan"), 3.0]), 0.25).item()
    1.5
    """
    return _quantile(input, q, axis, keepdims, True)


class Quantile(Primitive):
    """`ops.quantile`, or with `ignore_nan` `ops.nanquantile`.

    >>> ops.Quantile(dim=1)(Tensor([[1.0, 3.0]]), 0.5).tolist()
    [2.0]
    """

    def __init__(self, dim: int | None = None, keep_dims: bool = False, ignore_nan: bool = False) -> None:
        self.dim, self.keep_dims, self.ignore_nan = dim, keep_dims, check.flag("ignore_nan", ignore_nan)

    def __call__(self, input: Tensor, q: float | Tensor) -> Tensor:
        return _quantile(input, q, self.dim, self.keep_dims, self.ignore_nan)


@fused
def _quantile(input: Tensor, q: float | Tensor, axis: int | None, keepdims: bool, skips_nan: bool) -> Tensor:
    shares = converted(q, dtypes.float64)
    if shares.ndim > 1:
        raise check.error(ValueError, f"q must be a number or a vector, not shape {shares.shape}.")
    if not (q.__class__ in (int, float) and 0 <= q <= 1):
        require((shares >= 0) & (shares <= 1), "q must be in [0, 1].")

    def formula(x: Tensor) -> Tensor:
        given, (x, at, shape) = x.shape, along(x, axis, keepdims)
        if not (size := x.shape[at]):
            raise check.error(ValueError, f"shape {given} has no elements to rank along axis {at}.")
        ordered = move_axis(sort(x, at)[0], at, 0)
        last = clamp(reductions.sum(~isnan(ordered), 0, True) - 1, 0) if skips_nan else size - 1  # NaN sorts last
        places = reshape(clamp(shares, 0, 1), (shares.size, *[1] * (x.ndim - 1))) * last
        low, high = (
            take_along(ordered, 0, E.full((shares.size, *ordered.shape[1:]), rounded(places), dtypes.int64))
            for rounded in (E.floor, E.ceil)
        )
        values = low + (high - low) * (places - E.floor(places))
        if not skips_nan:
            values = E.where(isnan(slice_axis(ordered, 0, span(size - 1, size))), math.nan, values)
        return reshape(values, shares.shape + shape)

    return in_single(formula, input)


@fused
def running_extreme(input: Tensor, axis: int, largest: bool, dtype: Type = dtypes.int64) -> tuple[Tensor, Tensor]:
    x = as_tensor(input)
    scan = RunningExtreme(check.axis(axis, x.ndim), "max" if largest else "min")
    values, positions = scan(reshape(x, x.shape or (1,)))
    return reshape(values, x.shape), E.cast(reshape(positions, x.shape), dtype)


def cummax(input: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The largest value so far along an axis, and its last int64 position."""
    return running_extreme(input, axis, largest=True)


class Cummax(Primitive, calls=cummax):
    _function = staticmethod(cummax)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor]:
        return self._function(input, self.axis)


def cummin(input: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The smallest value so far along an axis, and its last int32 position."""
    return running_extreme(input, axis, largest=False, dtype=dtypes.int32)


class Cummin(Cummax, calls=cummin):
    _function = staticmethod(cummin)


@fused
def logcumsumexp(input: Tensor, axis: int) -> Tensor:
    """log(cumsum(exp(input))), without overflow."""
    return in_single(lambda x: scanned(LogCumSumExp, x, axis), input)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    count = max(x.shape[axis] - 1, 0)
    return narrow(x, axis, 0, count), narrow(x, axis, x.shape[axis] - count, count)


@fused
def diff(x: Tensor, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The differences of neighbours, taken `n` times, after joining values to both ends. Bools give their xor."""
    x = with_axes(x, 1)
    axis = check.axis(axis, x.ndim)
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = promoted(*[each for each in (prepend, x, append) if each is not None])
    x = cat([each if each.ndim else E.broadcast(each, edge) for each in parts], axis)
    for _ in range(check.integer("n", n, minimum=0)):
        if same(x.shape[axis], 0):
            break
        earlier, later = _neighbours(x, axis)
        x = E.ne(later, earlier) if x.dtype is dtypes.bool_ else later - earlier
    return x


@fused
def trapz(y: Tensor, x: Tensor | None = None, *, dx: float = 1.0, dim: int = -1) -> Tensor:
    """The integral along an axis by the trapezoid rule, over the points `x` or else points that lie `dx` apart."""
    y = with_axes(y, 1)
    axis, dtype, steps = check.axis(dim, y.ndim) - y.ndim, dtypes.floating(y.dtype), dx
    if x is not None:
        x = with_axes(x, 1)
        points = reshape(x, (x.size, *[1] * (-axis - 1))) if x.ndim == 1 else x
        if points.ndim < -axis or points.shape[axis] != y.shape[axis]:
            raise check.error(ValueError, f"points of shape {x.shape} do not match axis {dim} of shape {y.shape}.")
        dtype, steps = dtypes.floating(dtypes.promote(y.dtype, x.dtype)), diff(widened(points), 1, axis)  # type: ignore[assignment]
    earlier, later = _neighbours(widened(y), axis)
    return E.cast(reductions.sum((earlier + later) * steps, axis) / 2, dtype)


def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances of rows, whose columns are observations. `fweights` counts those, and `aweights` trusts them."""
    given = as_tensor(input)
    if given.ndim > 2:
        raise check.error(ValueError, f"needs a matrix or a vector, not shape {given.shape}.")
    x = widened(given if given.ndim == 2 else reshape(given, (1, given.size)))
    real = E.real.infer(x._value.spec).dtype
    counts, trust = (E.full(x.shape[1:], 1, real) if w is None else converted(w, real) for w in (fweights, aweights))
    if not counts.shape == trust.shape == x.shape[1:]:
        raise check.error(ValueError, f"the weights must have shape {x.shape[1:]}, not {counts.shape}, {trust.shape}.")
    if fweights is not None or aweights is not None:
        require((counts >= 0) & (trust >= 0), "the weights must not be negative.")
    weights = counts * trust
    total = reductions.sum(weights)
    spread = x - reductions.sum(x * weights, 1, True) / total
    result = (spread * weights) @ conj(swap_last_axes(spread))
    result = result / clamp(total - correction * reductions.sum(weights * trust) / total, 0)
    return E.cast(reshape(result, ()) if len(x) == 1 else result, dtypes.floating(given.dtype))


def exclusive_scan(x: Tensor, axis: int, exclusive: bool, reverse: bool, start: float, scan: Any) -> Tensor:
    """A running result that may leave out each entry's own value, and may run from the end."""
    x = as_tensor(x).flip([axis]) if reverse else as_tensor(x)
    if exclusive and not same(x.size, 0):
        x = pad(x, (0, 0) * (x.ndim - 1 - check.axis(axis, x.ndim)) + (1, -1), value=start)
    result = scan(x, axis)
    return result.flip([axis]) if reverse else result


class EqualCount(Primitive):
    """The number of equal elements, as a vector of one value in x's dtype."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return E.full((1,), reductions.sum(E.eq(x, y)), as_tensor(x).dtype)


class Median(Primitive):
    """The median along an axis, or with `global_median` of the flat tensor, and its position."""

    def __init__(
        self, global_median: bool = False, axis: int = 0, keep_dims: bool = False, ignore_nan: bool = False
    ) -> None:
        self.global_median, self.axis, self.keep_dims, self.ignore_nan = global_median, axis, keep_dims, ignore_nan

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return middle(x, None if self.global_median else self.axis, self.keep_dims, self.ignore_nan)


class CumSum(Primitive):
    """The running sum along an axis, in the input's shape and dtype. A call takes the tensor and the axis.

    With `exclusive`, each sum leaves out the entry's own value. With `reverse`, the sums run from the end.

    >>> ops.CumSum(exclusive=True)(Tensor([1, 2, 3]), 0).tolist()
    [0, 1, 3]
    >>> ops.CumSum(reverse=True)(Tensor([1, 2, 3]), 0).tolist()
    [6, 5, 3]
    """

    def __init__(self, exclusive: bool = False, reverse: bool = False) -> None:
        self.exclusive, self.reverse = exclusive, reverse

    def __call__(self, input: Tensor, axis: int) -> Tensor:
        return exclusive_scan(input, axis, self.exclusive, self.reverse, 0, lambda x, axis: cumsum(x, axis, x.dtype))


class CumProd(Primitive):
    """The running product, with the options of `CumSum`."""

    def __init__(self, exclusive: bool = False, reverse: bool = False) -> None:
        self.exclusive, self.reverse = exclusive, reverse

    def __call__(self, x: Tensor, axis: int) -> Tensor:
        return exclusive_scan(x, axis, self.exclusive, self.reverse, 1, lambda x, axis: cumprod(x, axis, x.dtype))


class CumulativeLogsumexp(CumProd):
    """`ops.logcumsumexp`, with the options of `CumSum`."""

    def __call__(self, x: Tensor, axis: int) -> Tensor:
        return exclusive_scan(x, axis, self.exclusive, self.reverse, -math.inf, logcumsumexp)
