"""Comparisons, logic, bits and selection, element by element."""

from __future__ import annotations

import math

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, bind
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Numeric, Tensor

__all__ = [
    "bitwise_and", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "eq", "equal", "ge",
    "greater", "greater_equal", "gt", "isclose", "isfinite", "isinf", "isnan", "le", "less", "less_equal",
    "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "masked_fill", "ne", "not_equal", "select",
    "where",
]  # fmt: skip


def eq(input: Numeric, other: Numeric) -> Tensor:
    """input == other."""
    return bind(E.eq, input, other)


def ne(input: Numeric, other: Numeric) -> Tensor:
    """input != other."""
    return bind(E.ne, input, other)


def lt(input: Numeric, other: Numeric) -> Tensor:
    """input < other."""
    return bind(E.lt, input, other)


def le(input: Numeric, other: Numeric) -> Tensor:
    """input <= other."""
    return bind(E.le, input, other)


def gt(input: Numeric, other: Numeric) -> Tensor:
    """input > other."""
    return bind(E.lt, other, input)


def ge(input: Numeric, other: Numeric) -> Tensor:
    """input >= other."""
    return bind(E.le, other, input)


equal, not_equal, less, less_equal, greater, greater_equal = eq, ne, lt, le, gt, ge


def isnan(input: Tensor) -> Tensor:
    """Whether each value is NaN."""
    return E.ne(input, input)


def isinf(input: Tensor) -> Tensor:
    """Whether each value is infinite, of either sign."""
    return E.eq(E.absolute(input), math.inf)


def isfinite(input: Tensor) -> Tensor:
    """Whether each value is neither infinite nor NaN."""
    return E.lt(E.absolute(input), math.inf)


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether |input - other| <= atol + rtol * |other|. An infinity is close only to itself."""
    if rtol < 0 or atol < 0:
        raise check.error(ValueError, f"rtol and atol must not be negative, but are {rtol} and {atol}.")
    a, b = as_tensor(input), as_tensor(other)
    wide = dtypes.complex128 if a.dtype.is_complex or b.dtype.is_complex else dtypes.float64
    gap = E.absolute(E.cast(a, wide) - E.cast(b, wide))
    close = E.eq(a, b) | (isfinite(gap) & E.le(gap, atol + rtol * E.absolute(E.cast(b, wide))))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def _truth(x: Numeric) -> Tensor:
    return E.cast(as_tensor(x), dtypes.bool_)


def logical_not(input: Numeric) -> Tensor:
    """Whether each value is zero or False."""
    return E.eq(input, False)


def logical_and(input: Numeric, other: Numeric) -> Tensor:
    """Whether both values are non-zero."""
    return E.bit_and(_truth(input), _truth(other))


def logical_or(input: Numeric, other: Numeric) -> Tensor:
    """Whether either value is non-zero."""
    return E.bit_or(_truth(input), _truth(other))


def logical_xor(input: Numeric, other: Numeric) -> Tensor:
    """Whether exactly one of the values is non-zero."""
    return E.bit_xor(_truth(input), _truth(other))


def bitwise_and(input: Numeric, other: Numeric) -> Tensor:
    """input & other, for integers and bools."""
    return bind(E.bit_and, input, other)


def bitwise_or(input: Numeric, other: Numeric) -> Tensor:
    """input | other, for integers and bools."""
    return bind(E.bit_or, input, other)


def bitwise_xor(input: Numeric, other: Numeric) -> Tensor:
    """input ^ other, for integers and bools."""
    return bind(E.bit_xor, input, other)


def bitwise_left_shift(input: Numeric, other: Numeric) -> Tensor:
    """input << other."""
    return bind(E.shift_left, input, other)


def bitwise_right_shift(input: Numeric, other: Numeric) -> Tensor:
    """input >> other, keeping the sign."""
    return bind(E.shift_right, input, other)


def where(condition: Tensor, input: Numeric, other: Numeric) -> Tensor:
    """`input` where the Bool condition holds, and `other` elsewhere.

    >>> ops.where(Tensor([True, False]), Tensor([1, 2]), 0).tolist()
    [1, 0]
    """
    return bind(E.where, condition, input, other)


select = where


def masked_fill(input_x: Tensor, mask: Tensor, value: Numeric) -> Tensor:
    """`value`, in the input's dtype, where the Bool mask holds."""
    x = as_tensor(input_x)
    return E.where(mask, E.full(getattr(value, "shape", ()), value, x.dtype), x)
