"""The less common operator classes for arithmetic and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops import _bessel, _logic, _math, _rare_math, _rare_products, _searching, _special
from sporo.ops import _reductions as R
from sporo.ops import _statistics as S
from sporo.ops._precision import in_single
from sporo.ops._primitive import Primitive
from sporo.ops._reductions import Axes

__all__ = [
    "BesselK0", "BesselK0e", "BesselK1", "BesselK1e", "Betainc", "Bincount", "Bucketize", "Cdist", "Complex",
    "CountNonZero", "Cross", "CumProd", "Cummax", "Cummin", "CumulativeLogsumexp", "DivNoNan", "EqualCount",
    "Histogram", "Invert", "IsClose", "L2Loss", "Logit", "Median", "MulNoNan", "Mvlgamma", "NanToNum", "Pdist",
    "PopulationCount", "ReduceStd", "Renorm", "Round", "SearchSorted", "SquareSumAll", "SquaredDifference",
    "TruncateDiv", "Xdivy",
]  # fmt: skip


class Round(Primitive):
    """Round to a number of decimal places, and halves to even."""

    def __call__(self, input: Tensor, decimals: int = 0) -> Tensor:
        return _math.round(input, decimals=decimals)


class TruncateDiv(Primitive):
    """x / y, rounded towards zero."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return _math.div(x, y, rounding_mode="trunc")


class DivNoNan(Primitive):
    """x1 / x2, and 0 where x2 is 0."""

    def __call__(self, x1: Tensor, x2: Tensor) -> Tensor:
        return E.where(E.eq(x2, 0), 0, E.div(x1, E.where(E.eq(x2, 0), 1, x2)))


class Xdivy(Primitive):
    """x / y, and 0 where x is 0."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return E.div(x, E.where(E.eq(x, 0) & (E.eq(y, 0) | E.ne(y, y)), 1, y))


class MulNoNan(Primitive):
    """x * y, and 0 where y is 0, whatever x is."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return E.mul(E.where(E.eq(y, 0) & ~_logic.isfinite(x), 0, x), y)


class SquaredDifference(Primitive):
    """(x - y) ** 2."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return _math.square(E.sub(x, y))


class Invert(Primitive):
    """Flip every bit of integers or bools."""

    def __call__(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        return E.bit_xor(x, E.cast(E.full((), -1, dtypes.int64), x.dtype))


class PopulationCount(Primitive):
    """The uint8 number of set bits in each integer."""

    def __call__(self, input_x: Tensor) -> Tensor:
        x = as_tensor(input_x)
        bits = [E.shift_right(x, place) & 1 for place in range(8 * x.dtype.itemsize)]
        return E.cast(sum(bits[1:], bits[0]), dtypes.uint8)


class Complex(Primitive):
    """Complex numbers from their real and imaginary parts."""

    __call__ = staticmethod(_rare_math.from_parts)


class Betainc(Primitive):
    """The regularised incomplete beta function of (a, b, x)."""

    __call__ = staticmethod(_special.betainc)


class BesselK0(Primitive):
    """The modified Bessel function of the second kind and order 0."""

    _order, _is_scaled = 0, False

    def __call__(self, x: Tensor) -> Tensor:
        return _bessel.modified_second_kind(self._order, x, self._is_scaled)


class BesselK0e(BesselK0):
    """exp(x) times `BesselK0`."""

    _is_scaled = True


class BesselK1(BesselK0):
    """The modified Bessel function of the second kind and order 1."""

    _order = 1


class BesselK1e(BesselK1):
    """exp(x) times `BesselK1`."""

    _is_scaled = True


class Mvlgamma(Primitive):
    """Calls `ops.mvlgamma`."""

    def __init__(self, p: int) -> None:
        self.p = p

    def __call__(self, x: Tensor) -> Tensor:
        return _special.mvlgamma(x, self.p)


class Logit(Primitive):
    """Calls `ops.logit`. A negative `eps` sets no limit."""

    def __init__(self, eps: float = -1.0) -> None:
        self.eps = eps

    def __call__(self, input: Tensor) -> Tensor:
        return _rare_math.logit(input, self.eps)


class NanToNum(Primitive):
    """Calls `ops.nan_to_num`."""

    def __init__(self, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> None:
        self.nan, self.posinf, self.neginf = nan, posinf, neginf

    def __call__(self, input: Tensor) -> Tensor:
        return _rare_math.nan_to_num(input, self.nan, self.posinf, self.neginf)


class IsClose(Primitive):
    """Calls `ops.isclose`."""

    def __init__(self, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> None:
        self.rtol, self.atol, self.equal_nan = rtol, atol, equal_nan

    def __call__(self, input: Tensor, other: Tensor) -> Tensor:
        return _logic.isclose(input, other, self.rtol, self.atol, self.equal_nan)


class EqualCount(Primitive):
    """The number of equal elements, as a vector of one value in x's dtype."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return E.full((1,), R.sum(E.eq(x, y)), as_tensor(x).dtype)


class CountNonZero(Primitive):
    """The int64 number of non-zero values along `dims`."""

    def __init__(self, dims: Axes = None) -> None:
        self.dims = dims

    def __call__(self, x: Tensor) -> Tensor:
        return S.count_nonzero(x, self.dims, dtype=dtypes.int64)


class L2Loss(Primitive):
    """Half the sum of squares."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return in_single(lambda x: R.sum(x * x) / 2, input_x)


class SquareSumAll(Primitive):
    """The sum of squares of each of two tensors."""

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        return tuple([in_single(lambda wide: R.sum(wide * wide), each) for each in (x, y)])


class ReduceStd(Primitive):
    """The standard deviation along the axes, and the mean."""

    def __init__(self, axis: Axes = (), unbiased: bool = True, keep_dims: bool = False) -> None:
        self.axis, self.unbiased, self.keep_dims = axis, unbiased, keep_dims

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return S.std_mean(x, self.axis, int(self.unbiased), self.keep_dims)


class Median(Primitive):
    """The median along an axis, or with `global_median` of the flat tensor, and its position."""

    def __init__(
        self, global_median: bool = False, axis: int = 0, keep_dims: bool = False, ignore_nan: bool = False
    ) -> None:
        self.global_median, self.axis, self.keep_dims, self.ignore_nan = global_median, axis, keep_dims, ignore_nan

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return S.middle(x, None if self.global_median else self.axis, self.keep_dims, self.ignore_nan)


class Cummax(Primitive):
    """Calls `ops.cummax`."""

    _function = staticmethod(S.cummax)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor]:
        return self._function(input, self.axis)


class Cummin(Cummax):
    """Calls `ops.cummin`."""

    _function = staticmethod(S.cummin)


class CumProd(Primitive):
    """The running product, with the options of `CumSum`."""

    def __init__(self, exclusive: bool = False, reverse: bool = False) -> None:
        self.exclusive, self.reverse = exclusive, reverse

    def __call__(self, x: Tensor, axis: int) -> Tensor:
        return S.exclusive_scan(x, axis, self.exclusive, self.reverse, 1, lambda x, axis: R.cumprod(x, axis, x.dtype))


class CumulativeLogsumexp(CumProd):
    """`ops.logcumsumexp`, with the options of `CumSum`."""

    def __call__(self, x: Tensor, axis: int) -> Tensor:
        return S.exclusive_scan(x, axis, self.exclusive, self.reverse, -math.inf, S.logcumsumexp)


class Histogram(Primitive):
    """Calls `ops.histc`."""

    def __init__(self, bins: int = 100, min: float = 0.0, max: float = 0.0) -> None:
        self.bins, self.min, self.max = bins, min, max

    def __call__(self, x: Tensor) -> Tensor:
        return _searching.histc(x, self.bins, self.min, self.max)


class Bincount(Primitive):
    """The total weight of each number below `size`. Larger numbers are left out."""

    def __call__(self, array: Tensor, size: Any, weights: Tensor) -> Tensor:
        count = check.integer("size", size, minimum=0)
        return _searching.tally(_searching.bins_below(array, count), weights, count, as_tensor(weights).dtype)


class Bucketize(Primitive):
    """The int32 number of boundaries at or below each value."""

    def __init__(self, boundaries: Sequence[float]) -> None:
        self.boundaries = boundaries

    def __call__(self, input: Tensor) -> Tensor:
        return _searching.bucketize(input, self.boundaries, right=True)


class SearchSorted(Primitive):
    """Calls `ops.searchsorted`."""

    def __init__(self, dtype: Type = dtypes.int64, right: bool = False) -> None:
        self.dtype, self.right = check.choice("dtype", dtype, (dtypes.int32, dtypes.int64)), right

    def __call__(self, sorted_sequence: Tensor, values: Tensor, sorter: Tensor | None = None) -> Tensor:
        return E.cast(_searching.searchsorted(sorted_sequence, values, right=self.right, sorter=sorter), self.dtype)


class Cross(Primitive):
    """Calls `ops.cross`. The default stands for the first axis of size 3."""

    def __init__(self, dim: int = -65530) -> None:
        self.dim = dim

    def __call__(self, input: Tensor, other: Tensor) -> Tensor:
        return _rare_products.cross(input, other, None if self.dim == -65530 else self.dim)


class Cdist(Primitive):
    """Calls `ops.cdist`."""

    def __init__(self, p: float = 2.0) -> None:
        self.p = p

    def __call__(self, x1: Tensor, x2: Tensor) -> Tensor:
        return _rare_products.cdist(x1, x2, self.p)


class Pdist(Cdist):
    """Calls `ops.pdist`."""

    def __call__(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return _rare_products.pdist(x, self.p)


class Renorm(Primitive):
    """Calls `ops.renorm`."""

    def __init__(self, p: float, dim: int, maxnorm: float) -> None:
        self.p, self.dim, self.maxnorm = p, dim, maxnorm

    def __call__(self, x: Tensor) -> Tensor:
        return _rare_products.renorm(x, self.p, self.dim, self.maxnorm)
