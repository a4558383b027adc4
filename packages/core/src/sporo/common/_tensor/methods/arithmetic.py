"""Tensor methods that compute element by element."""

from __future__ import annotations

from typing import Any

from sporo import ops
from sporo._core.tensor.box import Box, Tensor
from sporo.common._tensor.methods.arguments import UNSET, either
from sporo.ops._math import operators
from sporo.ops._math.arithmetic import scaled


class ArithmeticMethods(Box):
    __slots__ = ()

    absolute = ops.abs
    acos = arccos = ops.acos
    acosh = arccosh = ops.acosh
    addcdiv = ops.addcdiv
    addcmul = ops.addcmul
    angle = ops.angle
    asin = arcsin = ops.asin
    asinh = arcsinh = ops.asinh
    atan = arctan = ops.atan
    atan2 = arctan2 = ops.atan2
    atanh = arctanh = ops.atanh
    ceil = ops.ceil
    clamp = clip = ops.clamp
    conj = ops.conj
    copysign = ops.copysign
    cos = ops.cos
    cosh = ops.cosh
    deg2rad = ops.deg2rad
    digamma = ops.digamma
    div = ops.div
    divide = ops.div
    erf = ops.erf
    erfc = ops.erfc
    erfinv = ops.erfinv
    exp = ops.exp
    expm1 = ops.expm1
    floor = ops.floor
    floor_divide = ops.floor_divide
    fmax = ops.fmax
    fmod = ops.fmod
    frac = ops.frac
    gcd = ops.gcd
    hardshrink = ops.hardshrink
    heaviside = ops.heaviside
    hypot = ops.hypot
    i0 = ops.i0
    igamma = ops.igamma
    igammac = ops.igammac
    imag = ops.imag
    inv = ops.inv
    lcm = ops.lcm
    ldexp = ops.ldexp
    lerp = ops.lerp
    log = ops.log
    log10 = ops.log10
    log1p = ops.log1p
    log2 = ops.log2
    logaddexp = ops.logaddexp
    logaddexp2 = ops.logaddexp2
    logit = ops.logit
    maximum = ops.maximum
    minimum = ops.minimum
    mvlgamma = ops.mvlgamma
    nan_to_num = ops.nan_to_num
    negative = ops.neg
    nextafter = ops.nextafter
    positive = ops.positive
    rad2deg = ops.rad2deg
    real = ops.real
    reciprocal = ops.reciprocal
    rsqrt = ops.rsqrt
    sgn = ops.sgn
    sigmoid = ops.sigmoid
    sign = ops.sign
    sin = ops.sin
    sinc = ops.sinc
    sinh = ops.sinh
    soft_shrink = ops.softshrink
    sqrt = ops.sqrt
    square = ops.square
    subtract = ops.subtract
    tan = ops.tan
    tanh = ops.tanh
    true_divide = operators.divide
    trunc = ops.trunc
    xlogy = ops.xlogy

    def add(self: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
        """self + alpha * other."""
        return ops.add(self, scaled(other, alpha))

    def sub(self: Tensor, other: Any = UNSET, *, alpha: float = 1, y: Any = UNSET) -> Tensor:
        """self - alpha * other."""
        return ops.subtract(self, either("other", other, y), alpha=alpha)

    def multiply(self: Tensor, value: Any) -> Tensor:
        """self * value."""
        return ops.mul(self, value)

    def remainder(self: Tensor, other: Any = UNSET, *, divisor: Any = UNSET) -> Tensor:
        """self % other, which has the sign of `other`."""
        return ops.remainder(self, either("other", other, divisor))

    def float_power(self: Tensor, other: Any) -> Tensor:
        """self ** other, in float64 or complex128."""
        return ops.float_power(self, other)

    def round(self: Tensor, decimals: int | None = 0) -> Tensor:
        """Round to a number of decimal places, and halves to even."""
        return ops.round(self, decimals=decimals or 0)

    __round__ = round
