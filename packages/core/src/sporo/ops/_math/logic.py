"""Comparisons, logic, bits and selection, element by element."""

from __future__ import annotations

import math

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, bind, constant
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Numeric, Tensor, spec_of
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import promoted

__all__ = [
    "ApproximateEqual", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "CompareAndBitpack", "Equal", "Greater",
    "GreaterEqual", "Invert", "IsClose", "IsFinite", "IsInf", "IsNan", "LeftShift", "Less", "LessEqual", "LogicalAnd",
    "LogicalNot", "LogicalOr", "LogicalXor", "MaskedFill", "NotEqual", "PopulationCount", "RightShift", "Select",
    "approximate_equal", "bitwise_and", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "eq",
    "equal", "ge", "greater", "greater_equal", "gt", "invert", "isclose", "isfinite", "isinf", "isnan", "isneginf",
    "isposinf", "le", "less", "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor", "lt",
    "masked_fill", "ne", "not_equal", "population_count", "select", "tensor_ge", "tensor_gt", "tensor_le", "tensor_lt",
    "where",
]  # fmt: skip


def eq(input: Numeric, other: Numeric) -> Tensor:
    """Whether `input == other`, element by element. The shapes broadcast, and the result is Bool.

    NaN equals nothing, not even itself. To allow for rounding, use `isclose`.

    >>> ops.eq(Tensor([1, 2, 3]), 2).tolist()
    [False, True, False]
    """
    return bind(E.eq, input, other)


class Equal(Primitive):
    __call__ = staticmethod(eq)


def ne(input: Numeric, other: Numeric) -> Tensor:
    """Whether `input != other`, element by element. The shapes broadcast, and the result is Bool.

    >>> ops.ne(Tensor([1, 2, 3]), 2).tolist()
    [True, False, True]
    """
    return bind(E.ne, input, other)


class NotEqual(Primitive):
    __call__ = staticmethod(ne)


def lt(input: Numeric, other: Numeric) -> Tensor:
    """Whether `input < other`, element by element. The shapes broadcast, and the result is Bool.

    >>> ops.lt(Tensor([1, 2, 3]), 2).tolist()
    [True, False, False]
    """
    return bind(E.lt, input, other)


class Less(Primitive):
    __call__ = staticmethod(lt)


tensor_lt = lt


def le(input: Numeric, other: Numeric) -> Tensor:
    """Whether `input <= other`, element by element. The shapes broadcast, and the result is Bool.

    >>> ops.le(Tensor([1, 2, 3]), 2).tolist()
    [True, True, False]
    """
    return bind(E.le, input, other)


class LessEqual(Primitive):
    __call__ = staticmethod(le)


tensor_le = le


def gt(input: Numeric, other: Numeric) -> Tensor:
    """Whether `input > other`, element by element. The shapes broadcast, and the result is Bool.

    >>> ops.gt(Tensor([1, 2, 3]), 2).tolist()
    [False, False, True]
    """
    return bind(E.lt, other, input)


class Greater(Primitive):
    __call__ = staticmethod(gt)


tensor_gt = gt


def ge(input: Numeric, other: Numeric) -> Tensor:
    """Whether `input >= other`, element by element. The shapes broadcast, and the result is Bool.

    >>> ops.ge(Tensor([1, 2, 3]), 2).tolist()
    [False, True, True]
    """
    return bind(E.le, other, input)


class GreaterEqual(Primitive):
    __call__ = staticmethod(ge)


tensor_ge = ge


equal, not_equal, less, less_equal, greater, greater_equal = eq, ne, lt, le, gt, ge


def _is_whole(x: Numeric) -> bool:
    return isinstance(x, Box) and dtypes.kind_of(spec_of(x).dtype) <= dtypes.Kind.INTEGER


def everywhere(answer: bool, x: Tensor) -> Tensor:
    """An answer that the dtype of `x` settles."""
    return E.Convert(spec_of(x).as_type(dtypes.bool_))(answer)


def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN, as a Bool tensor of the same shape.

    >>> ops.isnan(Tensor([1.0, np.inf, np.nan])).tolist()
    [False, False, True]
    """
    return E.ne(input, input)


class IsNan(Primitive):
    __call__ = staticmethod(isnan)


@fused
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite, of either sign, as a Bool tensor of the same shape.

    >>> ops.isinf(Tensor([1.0, -np.inf, np.nan])).tolist()
    [False, True, False]
    """
    return everywhere(False, input) if _is_whole(input) else E.eq(E.absolute(input), math.inf)


class IsInf(Primitive):
    __call__ = staticmethod(isinf)


@fused
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN, as a Bool tensor of the same shape.

    >>> ops.isfinite(Tensor([1.0, np.inf, np.nan])).tolist()
    [True, False, False]
    """
    return everywhere(True, input) if _is_whole(input) else E.lt(E.absolute(input), math.inf)


class IsFinite(Primitive):
    __call__ = staticmethod(isfinite)


@fused
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `|input - other| <= atol + rtol * |other|`, element by element. The shapes broadcast.

    An infinity is close only to itself. NaN is close to nothing, unless `equal_nan` lets it match another NaN.

    >>> ops.isclose(Tensor([1.0, 1.0]), Tensor([1.05, 1.5]), rtol=0.1).tolist()
    [True, False]
    """
    if rtol < 0 or atol < 0:
        raise check.error(ValueError, f"rtol and atol must not be negative, but are {rtol} and {atol}.")
    a, b = as_tensor(input), as_tensor(other)
    wide = dtypes.complex128 if a.dtype.is_complex or b.dtype.is_complex else dtypes.float64
    gap = E.absolute(E.cast(a, wide) - E.cast(b, wide))
    close = E.eq(a, b) | (isfinite(gap) & E.le(gap, atol + rtol * E.absolute(E.cast(b, wide))))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


class IsClose(Primitive, calls=isclose):
    def __init__(self, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> None:
        self.rtol, self.atol, self.equal_nan = rtol, atol, equal_nan

    def __call__(self, input: Tensor, other: Tensor) -> Tensor:
        return isclose(input, other, self.rtol, self.atol, self.equal_nan)


def _truth(x: Numeric) -> Tensor:
    return E.cast(as_tensor(x), dtypes.bool_)


def logical_not(input: Numeric) -> Tensor:
    """Whether each element is zero or False. The result is Bool, whatever the input's dtype.

    >>> ops.logical_not(Tensor([0, 3])).tolist()
    [True, False]
    """
    return E.eq(input, False)


class LogicalNot(Primitive):
    __call__ = staticmethod(logical_not)


@fused
def logical_and(input: Numeric, other: Numeric) -> Tensor:
    """Whether both elements of each pair are true, which for a number means non-zero. The shapes broadcast.

    >>> ops.logical_and(Tensor([True, True, False]), Tensor([1, 0, 0])).tolist()
    [True, False, False]
    """
    return E.bit_and(_truth(input), _truth(other))


class LogicalAnd(Primitive, calls=logical_and):
    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return logical_and(x, y)


@fused
def logical_or(input: Numeric, other: Numeric) -> Tensor:
    """Whether either element of each pair is true, which for a number means non-zero. The shapes broadcast.

    >>> ops.logical_or(Tensor([True, False, False]), Tensor([0, 5, 0])).tolist()
    [True, True, False]
    """
    return E.bit_or(_truth(input), _truth(other))


class LogicalOr(Primitive, calls=logical_or):
    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return logical_or(x, y)


@fused
def logical_xor(input: Numeric, other: Numeric) -> Tensor:
    """Whether exactly one of the values is non-zero."""
    return E.bit_xor(_truth(input), _truth(other))


class LogicalXor(Primitive):
    __call__ = staticmethod(logical_xor)


def bitwise_and(input: Numeric, other: Numeric) -> Tensor:
    """input & other, for integers and bools."""
    return bind(E.bit_and, input, other)


class BitwiseAnd(Primitive):
    __call__ = staticmethod(bitwise_and)


def bitwise_or(input: Numeric, other: Numeric) -> Tensor:
    """input | other, for integers and bools."""
    return bind(E.bit_or, input, other)


class BitwiseOr(Primitive):
    __call__ = staticmethod(bitwise_or)


def bitwise_xor(input: Numeric, other: Numeric) -> Tensor:
    """input ^ other, for integers and bools."""
    return bind(E.bit_xor, input, other)


class BitwiseXor(Primitive):
    __call__ = staticmethod(bitwise_xor)


def bitwise_left_shift(input: Numeric, other: Numeric) -> Tensor:
    """input << other."""
    return bind(E.shift_left, input, other)


class LeftShift(Primitive):
    __call__ = staticmethod(bitwise_left_shift)


def bitwise_right_shift(input: Numeric, other: Numeric) -> Tensor:
    """input >> other, keeping the sign."""
    return bind(E.shift_right, input, other)


class RightShift(Primitive):
    __call__ = staticmethod(bitwise_right_shift)


def where(condition: Tensor, input: Numeric, other: Numeric) -> Tensor:
    """`input` where the Bool condition holds, and `other` elsewhere.

    >>> ops.where(Tensor([True, False]), Tensor([1, 2]), 0).tolist()
    [1, 0]
    """
    return bind(E.where, condition, input, other)


class Select(Primitive):
    __call__ = staticmethod(where)


select = where


@fused
def masked_fill(input_x: Tensor, mask: Tensor, value: Numeric) -> Tensor:
    """A copy of the input with `value` wherever the Bool `mask` is True.

    The mask broadcasts with the input. `value` is a number or a tensor, and takes the input's dtype.

    >>> ops.masked_fill(Tensor([[1, 2], [3, 4]]), Tensor([True, False]), 0).tolist()
    [[0, 2], [0, 4]]
    """
    x = as_tensor(input_x)
    takes_dtype = value.__class__ in (int, float) and x.dtype.is_floating_point  # by promotion
    return E.where(mask, value if takes_dtype else E.full(getattr(value, "shape", ()), value, x.dtype), x)


class MaskedFill(Primitive):
    __call__ = staticmethod(masked_fill)


@fused
def isposinf(input: Tensor) -> Tensor:
    """Whether each value is +inf."""
    return everywhere(False, input) if _is_whole(input) else E.eq(input, math.inf)


@fused
def isneginf(input: Tensor) -> Tensor:
    """Whether each value is -inf."""
    return everywhere(False, input) if _is_whole(input) else E.eq(input, -math.inf)


class Invert(Primitive):
    """Flip every bit of integers or bools."""

    def __call__(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        return E.bit_xor(x, E.cast(E.full((), -1, dtypes.int64), x.dtype))


class PopulationCount(Primitive):
    """The uint8 number of set bits in each integer."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return _count_bits(as_tensor(input_x))


@fused
def _count_bits(x: Tensor) -> Tensor:
    bits = [E.shift_right(x, place) & 1 for place in range(8 * x.dtype.itemsize)]
    return E.cast(sum(bits[1:], bits[0]), dtypes.uint8)


def invert(x: Tensor) -> Tensor:
    """Flip every bit of integers, or negate Bools.

    >>> ops.invert(Tensor([0, 5])).tolist()
    [-1, -6]
    """
    return Invert()(x)


def population_count(input_x: Tensor) -> Tensor:
    """The number of bits that are set in each integer, as uint8.

    >>> ops.population_count(Tensor([7, -1], ms.int16)).tolist()
    [3, 16]
    """
    return PopulationCount()(input_x)


@fused
def approximate_equal(x: Tensor, y: Tensor, tolerance: float = 1e-5) -> Tensor:
    """Whether |x - y| < tolerance.

    >>> ops.approximate_equal(Tensor([1.0, 2.0]), Tensor([1.25, 2.5]), 0.5).tolist()
    [True, False]
    """
    a, b = promoted(x, y)
    wide = a.dtype if a.dtype.is_floating_point else dtypes.promote(a.dtype, dtypes.float64)  # integers would wrap
    return abs(E.cast(a, wide) - E.cast(b, wide)) < check.real("tolerance", tolerance)


class ApproximateEqual(Primitive, calls=approximate_equal):
    def __init__(self, tolerance: float = 1e-5) -> None:
        self.tolerance = tolerance

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return approximate_equal(x, y, self.tolerance)


class CompareAndBitpack(Primitive):
    """Whether each element is above a threshold, with each eight of the last axis as one uint8, highest bit first.

    >>> ops.CompareAndBitpack()(ops.arange(8.0), Tensor(5.0)).tolist()
    [3]
    """

    def __call__(self, x: Tensor, threshold: Tensor) -> Tensor:
        if not x.ndim or x.shape[-1] % 8 or np.ndim(threshold):
            raise check.error(ValueError, f"shape {x.shape} must end in a multiple of 8, and the threshold be 0-d.")
        bits = (x > threshold).reshape(*x.shape[:-1], x.shape[-1] // 8, 8)
        return E.cast((bits * constant([128, 64, 32, 16, 8, 4, 2, 1])).sum(-1), dtypes.uint8)
