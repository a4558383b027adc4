"""The less common element-wise functions. Operands broadcast and promote, and may be Python numbers."""

from __future__ import annotations

import math
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.shape import stack, stop_gradient
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Numeric, Tensor
from sporo._core.tensor.dtypes import Kind, Type
from sporo.ops._activations import log_one_plus_exp
from sporo.ops._logic import isfinite, isinf, isnan
from sporo.ops._math import clamp, trunc
from sporo.ops._precision import common_type, converted, either, in_double, in_single, polynomial, promoted, real_type

__all__ = [
    "addcdiv", "addcmul", "angle", "conj", "copysign", "deg2rad", "eps", "exp2", "float_power", "fmax", "frac", "gcd",
    "heaviside", "hypot", "is_complex", "is_floating_point", "is_nonzero", "is_tensor", "isneginf", "isposinf",
    "isreal", "lcm", "ldexp", "logaddexp", "logaddexp2", "logit", "nan_to_num", "nextafter", "polar", "positive",
    "rad2deg", "sgn", "signbit", "sinc", "subtract", "true_divide", "truncate_mod", "view_as_real", "xlogy",
]  # fmt: skip

# The bits of the mantissa, and the largest exponent.
FLOAT_FORMATS = {
    dtypes.float16: (10, 15),
    dtypes.bfloat16: (7, 127),
    dtypes.float32: (23, 127),
    dtypes.float64: (52, 1023),
}


def largest_finite(dtype: Type) -> float:
    bits, exponent = FLOAT_FORMATS[dtype]
    return math.ldexp(2 - 2.0**-bits, exponent)


def is_tensor(obj: Any) -> bool:
    """Whether `obj` is a Tensor or a Parameter."""
    return isinstance(obj, Box)


def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex."""
    return as_tensor(input).dtype.is_complex


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating one."""
    return as_tensor(input).dtype.is_floating_point


def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero. It reads that, and so leaves a graph."""
    return bool(as_tensor(input))


def positive(input: Tensor) -> Tensor:
    """The input itself."""
    return as_tensor(input)


def subtract(input: Numeric, other: Numeric, *, alpha: float = 1) -> Tensor:
    """input - alpha * other."""
    return E.sub(input, other if type(alpha) is int and alpha == 1 else other * alpha)


def true_divide(dividend: Numeric, divisor: Numeric) -> Tensor:
    """dividend / divisor. Integers give float32."""
    return E.div(dividend, divisor)


def truncate_mod(x: Numeric, y: Numeric) -> Tensor:
    """The remainder that has the sign of `x`."""
    return E.fmod(x, y)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Numeric = 1) -> Tensor:
    """input + value * tensor1 * tensor2."""
    return E.add(input, E.mul(E.mul(tensor1, tensor2), value))


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Numeric = 1) -> Tensor:
    """input + value * tensor1 / tensor2."""
    return E.add(input, E.mul(E.div(tensor1, tensor2), value))


def deg2rad(x: Tensor) -> Tensor:
    """Degrees as radians."""
    return E.mul(x, math.pi / 180)


def rad2deg(x: Tensor) -> Tensor:
    """Radians as degrees."""
    return E.mul(x, 180 / math.pi)


def exp2(input: Tensor) -> Tensor:
    """2 ** input."""
    return E.power(2.0, input)


def float_power(input: Numeric, exponent: Numeric) -> Tensor:
    """input ** exponent, in float64 or complex128."""
    dtype = dtypes.complex128 if common_type(input, exponent).is_complex else dtypes.float64
    return E.power(converted(input, dtype), converted(exponent, dtype))


def ldexp(x: Tensor, other: Numeric) -> Tensor:
    """x * 2 ** other."""
    return in_double(lambda x, power: x * E.power(2.0, power), x, other)


def frac(x: Tensor) -> Tensor:
    """What is left after rounding towards zero."""
    return E.sub(x, trunc(x))


def eps(x: Tensor) -> Tensor:
    """The gap between 1 and the next number of x's floating dtype, in x's shape."""
    x = as_tensor(x)
    if x.dtype not in FLOAT_FORMATS:
        raise check.error(TypeError, f"the dtype must be floating, not {x.dtype}.")
    return E.full(x.shape, 2.0 ** -FLOAT_FORMATS[x.dtype][0], x.dtype)


def signbit(input: Tensor) -> Tensor:
    """Whether each value is negative or -0.0. It is False for NaN."""
    x = as_tensor(input)
    return E.lt(x, 0) | (E.eq(x, 0) & E.lt(E.div(1.0, x), 0)) if x.dtype.is_floating_point else E.lt(x, 0)


def copysign(x: Numeric, other: Numeric) -> Tensor:
    """The magnitude of `x` with the sign of `other`."""
    dtype = real_type(x, other)
    x = converted(x, dtype)
    return E.where(E.eq(signbit(x), signbit(converted(other, dtype))), x, -x)


def isposinf(input: Tensor) -> Tensor:
    """Whether each value is +inf."""
    return E.eq(input, math.inf)


def isneginf(input: Tensor) -> Tensor:
    """Whether each value is -inf."""
    return E.eq(input, -math.inf)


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
    high, low = top if posinf is None else posinf, -top if neginf is None else neginf
    return E.where(isnan(x), nan or 0.0, E.where(isposinf(x), high, E.where(isneginf(x), low, x)))


def fmax(input: Numeric, other: Numeric) -> Tensor:
    """The larger of each pair; of a number and NaN, the number."""
    a, b = promoted(input, other)
    return E.where(isnan(b) | E.le(b, a), a, b)


def heaviside(input: Numeric, values: Numeric) -> Tensor:
    """0 below zero, `values` at zero, and 1 above."""
    x, at_zero = promoted(input, values)
    return E.where(E.eq(x, 0), at_zero, E.where(isnan(x), stop_gradient(x), E.cast(E.lt(0, x), x.dtype)))


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    top = stop_gradient(E.maximum(E.absolute(a), E.absolute(b)))
    is_plain = (top > 0) & isfinite(top)
    scale = E.where(is_plain, top, 1)
    u, v = E.where(is_plain, a, 1) / scale, E.where(is_plain, b, 1) / scale
    return E.where(is_plain, scale * E.sqrt(u * u + v * v), E.where(isinf(a) | isinf(b), math.inf, top))


def hypot(input: Numeric, other: Numeric) -> Tensor:
    """sqrt(input ** 2 + other ** 2), without overflow. Its gradient at the origin is 0."""
    return in_single(_hypot, input, other)


def log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    is_same_infinity = E.eq(a, b) & isinf(a)
    gap, first_wins = E.where(is_same_infinity, 0, a - b), a >= b
    return E.where(first_wins, a, b) + log_one_plus_exp(E.where(first_wins, -gap, gap))


def logaddexp(input: Numeric, other: Numeric) -> Tensor:
    """log(exp(input) + exp(other)), without overflow."""
    return in_single(log_add_exp, input, other)


def logaddexp2(input: Numeric, other: Numeric) -> Tensor:
    """log2(2 ** input + 2 ** other), without overflow."""
    return in_double(lambda a, b: log_add_exp(a * math.log(2), b * math.log(2)) / math.log(2), input, other)


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """log(x / (1 - x)). With `eps`, x is first limited to [eps, 1 - eps]."""

    def formula(x: Tensor) -> Tensor:
        x = x if eps is None or eps < 0 else E.where(x < eps, eps, clamp(x, max=1 - eps))
        return E.log(x / (1 - x))

    return in_single(formula, input)


def xlogy(input: Numeric, other: Numeric) -> Tensor:
    """input * log(other), and 0 where the input is 0 and `other` is not NaN."""
    return in_single(lambda x, y: x * E.log(E.where(E.eq(x, 0) & ((y <= 0) | isinf(y)), 1, y)), input, other)


def sinc(input: Tensor) -> Tensor:
    """sin(pi * x) / (pi * x), and 1 at 0."""

    def near_zero(t: Tensor) -> Tensor:
        return polynomial([1, -1 / 6, 1 / 120, -1 / 5040], t * t)

    def formula(x: Tensor) -> Tensor:
        return either(E.absolute(x) < 0.01, x * math.pi, (near_zero, 0), (lambda t: E.sin(t) / t, 1))

    return in_double(formula, input)


def nextafter(input: Tensor, other: Numeric) -> Tensor:
    """The next number of the dtype after the input, in the direction of `other`."""
    dtype = real_type(input, other)
    x, goal = (E.cast(converted(each, dtype), dtypes.float64) for each in (input, other))
    (bits, exponent), top, fixed = FLOAT_FORMATS[dtype], largest_finite(dtype), stop_gradient(x)
    # A step of just over half a unit in the last place rounds to the neighbour. Tiny values are scaled up for it.
    scale = E.where(E.absolute(fixed) < 1e-200, E.full((), 2.0**200, x.dtype), 1)
    share, least = 2.0 ** (-bits - 1) * (1 + 2.0**-bits), math.ldexp(1, 1 - exponent - bits)
    step = E.maximum(E.absolute(fixed) * scale * share, scale * least)
    moved = E.where(isinf(x), E.sign(x) * top, (x * scale + E.where(goal > x, step, -step)) / scale)
    return E.cast(E.where(E.eq(x, goal), x, E.where(isnan(goal), math.nan, moved)), dtype)


def _whole(input: Numeric, other: Numeric) -> list[Tensor]:
    operands = promoted(input, other)
    if dtypes.kind_of(operands[0].dtype) is not Kind.INTEGER:
        raise check.error(TypeError, f"the operands must be integers, not {operands[0].dtype}.")
    return [E.absolute(each) for each in operands]


def gcd(input: Numeric, other: Numeric) -> Tensor:
    """The greatest common divisor of integers."""
    a, b = _whole(input, other)
    for _ in range(8 * a.dtype.itemsize + 1):  # Euclid's steps with the nearer remainder, which halves at least
        is_done = E.eq(b, 0)
        rest = a % E.where(is_done, 1, b)
        a, b = E.where(is_done, a, b), E.minimum(rest, b - rest)
    return a


def lcm(input: Numeric, other: Numeric) -> Tensor:
    """The least common multiple of integers."""
    a, b = _whole(input, other)
    return a // E.maximum(gcd(a, b), 1) * b


def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    dtype = dtypes.complex128 if real_type(real, imag) is dtypes.float64 else dtypes.complex64
    odd = E.where(
        isnan(imag), complex(0, math.nan), E.where(E.lt(0, imag), complex(0, math.inf), complex(0, -math.inf))
    )
    # 1j times an infinity would have a real part of NaN.
    return converted(real, dtype) + E.where(isfinite(imag), converted(imag, dtype) * 1j, odd)


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex number of a magnitude and an angle."""
    return from_parts(E.mul(abs, E.cos(angle)), E.mul(abs, E.sin(angle)))


def conj(input: Tensor) -> Tensor:
    """The complex conjugate. A real tensor is returned as it is."""
    x = as_tensor(input)
    return from_parts(E.real(x), -E.imag(x)) if x.dtype.is_complex else x


def angle(input: Tensor) -> Tensor:
    """The angle of each complex number, in [-pi, pi]. Its gradient at 0 is 0."""
    x = as_tensor(input)
    return E.atan2(E.where(E.eq(x, 0), 0, E.imag(x)), E.where(E.eq(x, 0), 1, E.real(x)))


def isreal(input: Tensor) -> Tensor:
    """Whether each imaginary part is zero."""
    return E.eq(E.imag(input), 0)


def sgn(input: Tensor) -> Tensor:
    """x / |x|, and 0 at 0. Unlike that of `sign`, its gradient follows a complex number's angle."""
    x = as_tensor(input)
    return x / E.where(E.eq(x, 0), 1, E.absolute(x)) if x.dtype.is_complex else E.sign(x)


def view_as_real(input: Tensor) -> Tensor:
    """A copy with the real and the imaginary parts along a new last axis."""
    x = as_tensor(input)
    if not x.dtype.is_complex:
        raise check.error(TypeError, f"the input must be complex, not {x.dtype}.")
    return stack([E.real(x), E.imag(x)], x.ndim)
