"""Element-wise arithmetic. Operands broadcast and promote, and may be Python numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, bind
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Numeric, Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.limits import limits_of

__all__ = [
    "abs", "acos", "acosh", "add", "addn", "asin", "asinh", "atan", "atan2", "atanh", "cast", "ceil", "clamp", "clip",
    "cos", "cosh", "div", "divide", "erf", "erfc", "exp", "expm1", "floor", "floor_div", "floor_divide", "floor_mod",
    "fmod", "imag", "lerp", "log", "log1p", "log2", "log10", "maximum", "minimum", "mul", "multiply", "neg", "negative",
    "pow", "real", "reciprocal", "remainder", "round", "rsqrt", "sign", "sin", "sinh", "sqrt", "square", "sub",
    "tan", "tanh", "trunc",
]  # fmt: skip


def cast(input: Numeric, dtype: Type) -> Tensor:
    """Convert to another dtype. Floats become integers by dropping the fraction."""
    dtype = dtypes.as_dtype(dtype)
    return E.full((), input, dtype) if isinstance(input, int | float) else E.cast(as_tensor(input), dtype)


def add(input: Numeric, other: Numeric) -> Tensor:
    """input + other.

    >>> ops.add(Tensor([1, 2]), 0.5).tolist()
    [1.5, 2.5]
    """
    return bind(E.add, input, other)


def sub(input: Numeric, other: Numeric) -> Tensor:
    """input - other."""
    return bind(E.sub, input, other)


def mul(input: Numeric, other: Numeric) -> Tensor:
    """input * other."""
    return bind(E.mul, input, other)


def div(input: Numeric, other: Numeric, *, rounding_mode: str | None = None) -> Tensor:
    """input / other, rounded down ("floor") or towards zero ("trunc") if asked. Rounded integers stay integers."""
    if check.choice("rounding_mode", rounding_mode, (None, "floor", "trunc")) is None:
        return bind(E.div, input, other)
    if rounding_mode == "floor":
        return floor_div(input, other)
    left_over = fmod(input, other)
    return E.trunc(E.div(input, other)) if left_over.dtype.is_floating_point else floor_div(input - left_over, other)


def floor_div(x: Numeric, y: Numeric) -> Tensor:
    """x // y, rounded down. An integer divisor of zero is a ZeroDivisionError."""
    return bind(E.floor_divide, x, y)


def floor_divide(input: Numeric, other: Numeric) -> Tensor:
    """input // other, rounded down."""
    return floor_div(input, other)


def remainder(input: Numeric, other: Numeric) -> Tensor:
    """input % other, which has the sign of `other`."""
    return bind(E.remainder, input, other)


def floor_mod(x: Numeric, y: Numeric) -> Tensor:
    """x % y, which has the sign of `y`."""
    return remainder(x, y)


def fmod(input: Numeric, other: Numeric) -> Tensor:
    """The remainder that has the sign of `input`."""
    return bind(E.fmod, input, other)


def pow(input: Numeric, exponent: Numeric) -> Tensor:
    """input ** exponent."""
    is_floating = getattr(input, "dtype", None) in (dtypes.float32, dtypes.float64)
    if is_floating and type(exponent) in (int, float) and exponent in (2, 3):  # far faster, and as exact
        return E.mul(input, input) if exponent == 2 else E.mul(E.mul(input, input), input)
    return bind(E.power, input, exponent)


def neg(input: Numeric) -> Tensor:
    """-input."""
    return bind(E.neg, input)


multiply, divide, negative = mul, div, neg


def addn(x: Sequence[Tensor]) -> Tensor:
    """The sum of tensors of one shape."""
    shapes = {as_tensor(each).shape for each in x}
    if len(shapes) != 1:
        raise check.error(ValueError, f"needs one or more tensors of one shape, not shapes {sorted(shapes)}.")
    return sum(x[1:], x[0] * 1)


def abs(input: Numeric) -> Tensor:
    """The absolute value. Its gradient at 0 is 0."""
    return bind(E.absolute, input)


def sign(input: Numeric) -> Tensor:
    """-1, 0 or 1. NaN stays NaN."""
    return bind(E.sign, input)


def real(input: Tensor) -> Tensor:
    """The real part."""
    return bind(E.real, input) if as_tensor(input).dtype.is_complex else input


def imag(input: Tensor) -> Tensor:
    """The imaginary part."""
    return bind(E.imag, input)


def square(input: Numeric) -> Tensor:
    """input * input."""
    return bind(E.mul, input, input)


def reciprocal(input: Numeric) -> Tensor:
    """1 / input."""
    return bind(E.div, 1, input)


def sqrt(x: Numeric) -> Tensor:
    """The square root."""
    return bind(E.sqrt, x)


def rsqrt(input: Numeric) -> Tensor:
    """1 / sqrt(input)."""
    return reciprocal(sqrt(input))


def exp(input: Numeric) -> Tensor:
    """e ** input."""
    return bind(E.exp, input)


def expm1(input: Numeric) -> Tensor:
    """exp(input) - 1, accurate near 0."""
    return bind(E.expm1, input)


def log(input: Numeric) -> Tensor:
    """The natural logarithm."""
    return bind(E.log, input)


def log1p(input: Numeric) -> Tensor:
    """log(1 + input), accurate near 0."""
    return bind(E.log1p, input)


def log2(input: Numeric) -> Tensor:
    """The logarithm to base 2."""
    return bind(E.log2, input)


def log10(input: Numeric) -> Tensor:
    """The logarithm to base 10."""
    return bind(E.log10, input)


def sin(input: Numeric) -> Tensor:
    """The sine."""
    return bind(E.sin, input)


def cos(input: Numeric) -> Tensor:
    """The cosine."""
    return bind(E.cos, input)


def tan(input: Numeric) -> Tensor:
    """The tangent."""
    return bind(E.tan, input)


def asin(input: Numeric) -> Tensor:
    """The inverse sine."""
    return bind(E.asin, input)


def acos(input: Numeric) -> Tensor:
    """The inverse cosine."""
    return bind(E.acos, input)


def atan(input: Numeric) -> Tensor:
    """The inverse tangent."""
    return bind(E.atan, input)


def atan2(input: Numeric, other: Numeric) -> Tensor:
    """The angle of the point (other, input), in [-pi, pi]."""
    return bind(E.atan2, input, other)


def sinh(input: Numeric) -> Tensor:
    """The hyperbolic sine."""
    return bind(E.sinh, input)


def cosh(input: Numeric) -> Tensor:
    """The hyperbolic cosine."""
    return bind(E.cosh, input)


def tanh(input: Numeric) -> Tensor:
    """The hyperbolic tangent."""
    return bind(E.tanh, input)


def asinh(input: Numeric) -> Tensor:
    """The inverse hyperbolic sine."""
    return bind(E.asinh, input)


def acosh(input: Numeric) -> Tensor:
    """The inverse hyperbolic cosine."""
    return bind(E.acosh, input)


def atanh(input: Numeric) -> Tensor:
    """The inverse hyperbolic tangent."""
    return bind(E.atanh, input)


def erf(input: Numeric) -> Tensor:
    """The error function."""
    return bind(E.erf, input)


def erfc(input: Numeric) -> Tensor:
    """1 - erf(input), accurate for large input."""
    return bind(E.erfc, input)


def _rounded(primitive: E.Elementwise, x: Any) -> Tensor:
    x = as_tensor(x)
    return x * 1 if dtypes.is_integer(x.dtype) else primitive(x)


def floor(input: Numeric) -> Tensor:
    """Round down."""
    return _rounded(E.floor, input)


def ceil(input: Numeric) -> Tensor:
    """Round up."""
    return _rounded(E.ceil, input)


def trunc(input: Numeric) -> Tensor:
    """Round towards zero."""
    return _rounded(E.trunc, input)


def round(input: Numeric, *, decimals: int = 0) -> Tensor:
    """Round to a number of decimal places, and halves to even."""
    x, decimals = as_tensor(input), check.integer("decimals", decimals)
    if decimals == 0 or (decimals > 0 and dtypes.is_integer(x.dtype)):
        return _rounded(E.round_even, x)
    wide, scale = E.cast(x, dtypes.float64), 10.0 ** max(decimals, -decimals)
    return E.cast(E.round_even(wide * scale) / scale if decimals > 0 else E.round_even(wide / scale) * scale, x.dtype)


def maximum(input: Numeric, other: Numeric) -> Tensor:
    """The larger of each pair; NaN if either is. A tie shares the gradient."""
    return bind(E.maximum, input, other)


def minimum(input: Numeric, other: Numeric) -> Tensor:
    """The smaller of each pair; NaN if either is. A tie shares the gradient."""
    return bind(E.minimum, input, other)


def clamp(input: Tensor, min: Numeric | None = None, max: Numeric | None = None) -> Tensor:
    """Limit values to [min, max]. A value on a limit keeps its gradient.

    >>> ops.clamp(Tensor([-3, 2, 9]), 0, 5).tolist()
    [0, 2, 5]
    """
    if min is None and max is None:
        raise check.error(ValueError, "give min, max or both.")
    if min is not None:
        input = E.where(E.lt(input, min), _within_type(input, min, -1), input)
    return input if max is None else E.where(E.lt(max, input), _within_type(input, max, 1), input)


def _within_type(x: Any, bound: Any, side: int) -> Any:
    """A bound beyond x's type, on the side where it limits no finite value, as one that the type can take."""
    bound = bound.item() if isinstance(bound, np.generic) else bound
    limits = limits_of(x.dtype) if isinstance(x, Box) else None  # type: ignore[attr-defined]
    if limits is None or type(bound) not in (int, float) or limits.below < bound < limits.above or not side * bound > 0:
        return bound
    if dtypes.is_integer(limits.dtype):
        return 0 if type(bound) is int else bound  # it is never chosen; a float makes the result one
    return side * math.inf


clip = clamp


def lerp(input: Tensor, end: Numeric, weight: Numeric) -> Tensor:
    """input + weight * (end - input)."""
    return input + E.mul(weight, E.sub(end, input))
