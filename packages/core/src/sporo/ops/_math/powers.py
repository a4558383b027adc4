"""Powers, roots, exponentials and logarithms."""

from __future__ import annotations

import math

from sporo._core.dispatch.bind import bind
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Numeric, Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.logic import isinf
from sporo.ops._math.precision import common_type, converted, in_double, in_single
from sporo.ops._math.rounding import clamp

__all__ = [
    "Exp", "Expm1", "Hypot", "Inv", "Log", "Log1p", "Logit", "Pow", "Reciprocal", "Rsqrt", "Sqrt", "Square",
    "SquaredDifference", "Xlogy", "exp", "exp2", "expm1", "float_power", "hypot", "inv", "ldexp", "log", "log1p",
    "log2", "log10", "logaddexp", "logaddexp2", "logit", "pow", "pows", "reciprocal", "rsqrt", "sqrt", "square",
    "tensor_exp", "tensor_expm1", "tensor_pow", "xlogy",
]  # fmt: skip

# A product is quicker than a power for these. Halves stay powers, which mixed precision widens.
_SQUARED = {dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.complex64, dtypes.complex128}


def pow(input: Numeric, exponent: Numeric) -> Tensor:
    """Raise each element to a power: `input ** exponent`. Either may be a number, and the shapes broadcast.

    >>> ops.pow(Tensor([2.0, 3.0]), 2).tolist()
    [4.0, 9.0]
    >>> ops.pow(2, Tensor([0, 3])).tolist()
    [1, 8]
    """
    if type(exponent) is int and exponent == 2 and getattr(input, "dtype", None) in _SQUARED:
        return square(input)
    return bind(E.power, input, exponent)


class Pow(Primitive):
    __call__ = staticmethod(pow)


tensor_pow = pows = pow


def float_power(input: Numeric, exponent: Numeric) -> Tensor:
    """input ** exponent, in float64 or complex128."""
    dtype = dtypes.complex128 if common_type(input, exponent).is_complex else dtypes.float64
    return E.power(converted(input, dtype), converted(exponent, dtype))


@fused  # the loop then reads its operand once
def square(input: Numeric) -> Tensor:
    """Multiply each element by itself.

    >>> ops.square(Tensor([-3, 2])).tolist()
    [9, 4]
    """
    return bind(E.mul, input, input)


class Square(Primitive):
    __call__ = staticmethod(square)


class SquaredDifference(Primitive):
    """(x - y) ** 2."""

    @staticmethod
    @fused
    def __call__(x: Tensor, y: Tensor) -> Tensor:
        return square(E.sub(x, y))


def reciprocal(input: Numeric) -> Tensor:
    """One divided by each element. Integers give float32, and zero gives infinity.

    >>> ops.reciprocal(Tensor([2, -4])).tolist()
    [0.5, -0.25]
    """
    return bind(E.div, 1, input)


class Reciprocal(Primitive):
    __call__ = staticmethod(reciprocal)


class Inv(Primitive):
    __call__ = staticmethod(reciprocal)


def rsqrt(input: Numeric) -> Tensor:
    """One divided by the square root of each element. Zero gives infinity, and a negative number NaN.

    >>> ops.rsqrt(Tensor([4.0, 0.25])).tolist()
    [0.5, 2.0]
    """
    return bind(E.rsqrt, input)


class Rsqrt(Primitive):
    __call__ = staticmethod(rsqrt)


def inv(x: Tensor) -> Tensor:
    """1 / x. The inverse of a matrix is `inverse`."""
    return reciprocal(x)


def sqrt(x: Numeric) -> Tensor:
    """The square root of each element. Integers give float32, and a negative number gives NaN.

    >>> ops.sqrt(Tensor([9, 16])).tolist()
    [3.0, 4.0]
    """
    return bind(E.sqrt, x)


class Sqrt(Primitive):
    __call__ = staticmethod(sqrt)


def hypot(input: Numeric, other: Numeric) -> Tensor:
    """sqrt(input ** 2 + other ** 2), without overflow. Its gradient at the origin is 0."""
    return bind(E.hypot, input, other)


class Hypot(Primitive):
    __call__ = staticmethod(hypot)


def exp(input: Numeric) -> Tensor:
    """The number e raised to the power of each element. Integers give float32.

    >>> round(ops.exp(Tensor(1.0)).item(), 4)
    2.7183
    """
    return bind(E.exp, input)


class Exp(Primitive):
    __call__ = staticmethod(exp)


tensor_exp = exp


def exp2(input: Tensor) -> Tensor:
    """2 ** input."""
    return E.power(2.0, input)


def expm1(input: Numeric) -> Tensor:
    """`exp(input) - 1` for each element, without the digits that the subtraction would lose near 0.

    >>> f"{ops.expm1(Tensor(1e-10)).item():.3g}"
    '1e-10'
    """
    return bind(E.expm1, input)


class Expm1(Primitive):
    __call__ = staticmethod(expm1)


tensor_expm1 = expm1


@fused
def ldexp(x: Tensor, other: Numeric) -> Tensor:
    """x * 2 ** other."""
    return in_double(lambda x, power: x * E.power(2.0, power), x, other)


def log(input: Numeric) -> Tensor:
    """The natural logarithm of each element. Zero gives minus infinity, and a negative number NaN.

    >>> round(ops.log(Tensor(2.0)).item(), 4)
    0.6931
    """
    return bind(E.log, input)


class Log(Primitive):
    __call__ = staticmethod(log)


def log1p(input: Numeric) -> Tensor:
    """`log(1 + input)` for each element, without the digits that the addition would lose near 0.

    >>> f"{ops.log1p(Tensor(1e-10)).item():.3g}"
    '1e-10'
    """
    return bind(E.log1p, input)


class Log1p(Primitive):
    __call__ = staticmethod(log1p)


def log2(input: Numeric) -> Tensor:
    """The logarithm to base 2 of each element. Zero gives minus infinity, and a negative number NaN.

    >>> ops.log2(Tensor([0.5, 8.0])).tolist()
    [-1.0, 3.0]
    """
    return bind(E.log2, input)


def log10(input: Numeric) -> Tensor:
    """The logarithm to base 10 of each element. Zero gives minus infinity, and a negative number NaN.

    >>> round(ops.log10(Tensor(1000.0)).item(), 4)
    3.0
    """
    return bind(E.log10, input)


def log_one_plus_exp(x: Tensor) -> Tensor:
    """Without overflow. One side is chosen at 0, so that derivatives of every order are right there."""
    is_positive = x > 0
    return E.where(is_positive, x, 0) + E.log1p(E.exp(E.where(is_positive, -x, x)))


def log_add_exp(a: Tensor, b: Tensor, base: float | None = None) -> Tensor:
    """To the base e, unless another is given. The first wins a tie, so that all derivatives are right there."""
    larger, smaller = E.where(a < b, b, a), E.where(a < b, a, b)
    gap = E.where(E.eq(a, b) & isinf(a), 0, smaller - larger)
    return larger + (E.log1p(E.exp(gap)) if base is None else E.log1p(E.power(base, gap)) * (1 / math.log(base)))


@fused
def logaddexp(input: Numeric, other: Numeric) -> Tensor:
    """log(exp(input) + exp(other)), without overflow."""
    return in_single(log_add_exp, input, other)


@fused
def logaddexp2(input: Numeric, other: Numeric) -> Tensor:
    """log2(2 ** input + 2 ** other), without overflow."""
    return in_single(lambda a, b: log_add_exp(a, b, base=2), input, other)


@fused
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """log(x / (1 - x)). With `eps`, x is first limited to [eps, 1 - eps]."""

    def formula(x: Tensor) -> Tensor:
        x = x if eps is None or eps < 0 else E.where(x < eps, eps, clamp(x, max=1 - eps))
        return E.log(x / (1 - x))

    return in_single(formula, input)


class Logit(Primitive, calls=logit):
    """A negative `eps` sets no limit."""

    def __init__(self, eps: float = -1.0) -> None:
        self.eps = eps

    def __call__(self, input: Tensor) -> Tensor:
        return logit(input, self.eps)


@fused
def xlogy(input: Numeric, other: Numeric) -> Tensor:
    """input * log(other), and 0 where the input is 0 and `other` is not NaN."""
    return in_single(lambda x, y: x * E.log(E.where(E.eq(x, 0) & ((y <= 0) | isinf(y)), 1, y)), input, other)


class Xlogy(Primitive):
    __call__ = staticmethod(xlogy)
