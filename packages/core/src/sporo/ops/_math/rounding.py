"""Rounding, signs and bounds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, bind
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.shape import stop_gradient
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Numeric, Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.limits import limits_of
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.complex_numbers import from_parts
from sporo.ops._math.logic import isinf, isnan, isneginf, isposinf
from sporo.ops._math.precision import converted, promoted, real_type

__all__ = [
    "Abs", "Ceil", "ComplexAbs", "Eps", "Floor", "Fmax", "Fmin", "Heaviside", "Maximum", "Minimum", "NanToNum",
    "NextAfter", "Rint", "Round", "Sign", "Trunc", "abs", "absolute", "ceil", "clamp", "clip", "copysign", "eps",
    "floor", "fmax", "fmin", "frac", "heaviside", "maximum", "minimum", "nan_to_num", "nextafter", "round", "sign",
    "signbit", "trunc",
]  # fmt: skip

# The bits of the mantissa, and the largest exponent.
FLOAT_FORMATS = {
    dtypes.float16: (10, 15),
    dtypes.bfloat16: (7, 127),
    dtypes.float32: (23, 127),
    dtypes.float64: (52, 1023),
}


def _rounded(primitive: E.Elementwise, x: Any) -> Tensor:
    x = as_tensor(x)
    return x * 1 if dtypes.is_integer(x.dtype) else primitive(x)


def floor(input: Numeric) -> Tensor:
    """Round each element down to a whole number. The dtype stays the same.

    >>> ops.floor(Tensor([1.5, -1.5])).tolist()
    [1.0, -2.0]
    """
    return _rounded(E.floor, input)


class Floor(Primitive):
    __call__ = staticmethod(floor)


def ceil(input: Numeric) -> Tensor:
    """Round each element up to a whole number. The dtype stays the same.

    >>> ops.ceil(Tensor([1.5, -1.5])).tolist()
    [2.0, -1.0]
    """
    return _rounded(E.ceil, input)


class Ceil(Primitive):
    __call__ = staticmethod(ceil)


def trunc(input: Numeric) -> Tensor:
    """Round towards zero."""
    return _rounded(E.trunc, input)


class Trunc(Primitive):
    __call__ = staticmethod(trunc)


@fused
def frac(x: Tensor) -> Tensor:
    """What is left after rounding towards zero."""
    return E.sub(x, trunc(x))


def round(input: Numeric, *, decimals: int = 0) -> Tensor:
    """Round each element to `decimals` decimal places. A half goes to the even neighbour.

    Negative `decimals` round to tens, hundreds and so on. The dtype stays the same.

    >>> ops.round(Tensor([0.5, 1.5, 2.6])).tolist()
    [0.0, 2.0, 3.0]
    >>> ops.round(Tensor([1234]), decimals=-2).tolist()
    [1200]
    """
    x, decimals = as_tensor(input), check.integer("decimals", decimals)
    if decimals == 0 or (decimals > 0 and dtypes.is_integer(x.dtype)):
        return _rounded(E.round_even, x)
    return _to_places(x, decimals)


@fused
def _to_places(x: Tensor, decimals: int) -> Tensor:
    wide, scale = E.cast(x, dtypes.float64), 10.0 ** max(decimals, -decimals)
    return E.cast(E.round_even(wide * scale) / scale if decimals > 0 else E.round_even(wide / scale) * scale, x.dtype)


class Rint(Primitive):
    __call__ = staticmethod(round)


class Round(Primitive):
    """Round to a number of decimal places, and halves to even."""

    def __call__(self, input: Tensor, decimals: int = 0) -> Tensor:
        return round(input, decimals=decimals)


def abs(input: Numeric) -> Tensor:
    """The absolute value of each element, or the magnitude of a complex one. The gradient at 0 is 0.

    >>> ops.abs(Tensor([-2, 3])).tolist()
    [2, 3]
    """
    return bind(E.absolute, input)


class Abs(Primitive):
    __call__ = staticmethod(abs)


class ComplexAbs(Primitive):
    __call__ = staticmethod(abs)


absolute = abs


def sign(input: Numeric) -> Tensor:
    """-1 for each negative element, 0 for zero and 1 for each positive one, in the input's dtype. NaN stays NaN.

    >>> ops.sign(Tensor([-5, 0, 2])).tolist()
    [-1, 0, 1]
    """
    return bind(E.sign, input)


class Sign(Primitive):
    __call__ = staticmethod(sign)


@fused
def signbit(input: Tensor) -> Tensor:
    """Whether each value is negative or -0.0. It is False for NaN."""
    x = as_tensor(input)
    return E.lt(E.copysign(1, x), 0) if x.dtype.is_floating_point else E.lt(x, 0)


def copysign(x: Numeric, other: Numeric) -> Tensor:
    """The magnitude of `x` with the sign of `other`."""
    return bind(E.copysign, x, other)


@fused
def heaviside(input: Numeric, values: Numeric) -> Tensor:
    """0 below zero, `values` at zero, and 1 above."""
    x, at_zero = promoted(input, values)
    return E.where(E.eq(x, 0), at_zero, E.where(isnan(x), stop_gradient(x), E.cast(E.lt(0, x), x.dtype)))


class Heaviside(Primitive):
    __call__ = staticmethod(heaviside)


def maximum(input: Numeric, other: Numeric) -> Tensor:
    """The larger of each pair of elements. Either operand may be a number, and the shapes broadcast.

    If either element is NaN, so is the result. Equal elements share the gradient.

    >>> ops.maximum(Tensor([1, 5]), Tensor([3, 2])).tolist()
    [3, 5]
    """
    return bind(E.maximum, input, other)


class Maximum(Primitive):
    __call__ = staticmethod(maximum)


def minimum(input: Numeric, other: Numeric) -> Tensor:
    """The smaller of each pair of elements. Either operand may be a number, and the shapes broadcast.

    If either element is NaN, so is the result. Equal elements share the gradient.

    >>> ops.minimum(Tensor([1, 5]), Tensor([3, 2])).tolist()
    [1, 2]
    """
    return bind(E.minimum, input, other)


class Minimum(Primitive):
    __call__ = staticmethod(minimum)


@fused
def fmax(input: Numeric, other: Numeric) -> Tensor:
    """The larger of each pair; of a number and NaN, the number."""
    a, b = promoted(input, other)
    return E.where(isnan(b) | E.le(b, a), a, b) if a.dtype.is_floating_point else E.maximum(a, b)


class Fmax(Primitive):
    __call__ = staticmethod(fmax)


def _within_type(x: Any, bound: Any, side: int) -> Any:
    """A bound beyond x's type, on the side where it limits no finite value, as one that the type can take."""
    bound = bound.item() if isinstance(bound, np.generic) else bound
    limits = limits_of(x.dtype) if isinstance(x, Box) else None  # type: ignore[attr-defined]
    if limits is None or type(bound) not in (int, float) or limits.below < bound < limits.above or not side * bound > 0:
        return bound
    if dtypes.is_integer(limits.dtype):
        end = limits.above - 1 if side > 0 else limits.below + 1
        return end if type(bound) is int else bound  # a float makes the result one
    return side * math.inf


@fused
def clamp(input: Tensor, min: Numeric | None = None, max: Numeric | None = None) -> Tensor:
    """Limit values to [min, max]. A value on a limit keeps its gradient.

    >>> ops.clamp(Tensor([-3, 2, 9]), 0, 5).tolist()
    [0, 2, 5]
    """
    if min is None and max is None:
        raise check.error(ValueError, "give min, max or both.")
    if min is not None:
        input = E.at_least(input, _within_type(input, min, -1))
    return input if max is None else E.at_most(input, _within_type(input, max, 1))


clip = clamp


def largest_finite(dtype: Type) -> float:
    bits, exponent = FLOAT_FORMATS[dtype]
    return math.ldexp(2 - 2.0**-bits, exponent)


@fused
def nextafter(input: Tensor, other: Numeric) -> Tensor:
    """The next number of the dtype after the input, in the direction of `other`."""
    dtype = real_type(input, other)
    x, goal = (E.cast(converted(each, dtype), dtypes.widened(dtype)) for each in (input, other))
    (bits, exponent), top, fixed = FLOAT_FORMATS[dtype], largest_finite(dtype), stop_gradient(x)
    # A step of just over half a unit in the last place rounds to the neighbour. Tiny values are scaled up for it.
    scale = E.where(E.absolute(fixed) < 2.0**-64, E.full((), 2.0**64, x.dtype), 1)
    share, least = 2.0 ** (-bits - 1) * (1 + 2.0**-bits), math.ldexp(1, 1 - exponent - bits)
    step = E.maximum(E.absolute(fixed) * scale * share, scale * least)
    moved = E.where(isinf(x), E.copysign(top, fixed), (x * scale + E.where(goal > x, step, -step)) / scale)
    return E.cast(E.where(E.eq(x, goal), x, E.where(isnan(goal), math.nan, moved)), dtype)


class NextAfter(Primitive):
    __call__ = staticmethod(nextafter)


def eps(x: Tensor) -> Tensor:
    """The gap between 1 and the next number of x's floating dtype, in x's shape."""
    x = as_tensor(x)
    if x.dtype not in FLOAT_FORMATS:
        raise check.error(TypeError, f"the dtype must be floating, not {x.dtype}.")
    return E.full(x.shape, 2.0 ** -FLOAT_FORMATS[x.dtype][0], x.dtype)


@fused
def nan_to_num(
    input: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN, by default with 0, and the infinities, by default with the ends of the dtype's range."""
    x = as_tensor(input)
    if x.dtype.is_complex:
        return from_parts(nan_to_num(E.real(x), nan, posinf, neginf), nan_to_num(E.imag(x), nan, posinf, neginf))
    if not x.dtype.is_floating_point:
        return E.full(x.shape, x, x.dtype)
    top = largest_finite(x.dtype)
    if posinf is None and neginf is None:
        finite = clamp(x, -top, top)
    else:
        high, low = top if posinf is None else posinf, -top if neginf is None else neginf
        finite = E.where(isposinf(x), high, E.where(isneginf(x), low, x))
    return E.where(isnan(x), nan or 0.0, finite)


class NanToNum(Primitive, calls=nan_to_num):
    def __init__(self, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> None:
        self.nan, self.posinf, self.neginf = nan, posinf, neginf

    def __call__(self, input: Tensor) -> Tensor:
        return nan_to_num(input, self.nan, self.posinf, self.neginf)


class Eps(Primitive):
    __call__ = staticmethod(eps)


@fused
def fmin(input: Numeric, other: Numeric) -> Tensor:
    """The smaller of two, or the one that is not NaN.

    >>> ops.fmin(Tensor([1.0, float("nan")]), Tensor([2.0, 3.0])).tolist()
    [1.0, 3.0]
    """
    a, b = promoted(input, other)
    return E.where(isnan(b) | E.le(a, b), a, b) if a.dtype.is_floating_point else E.minimum(a, b)


class Fmin(Primitive):
    __call__ = staticmethod(fmin)
