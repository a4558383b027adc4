"""Tensor methods that compute element by element."""

from __future__ import annotations

from typing import Any

from sporo import ops
from sporo._core.tensor.box import Box, Tensor
from sporo.common._tensor.methods.arguments import UNSET, either, shares_text
from sporo.ops._math import operators
from sporo.ops._math.arithmetic import combined


class ArithmeticMethods(Box):
    abs = absolute = ops.abs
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
    div = divide = ops.div
    erf = ops.erf
    erfc = ops.erfc
    erfinv = ops.erfinv
    exp = ops.exp
    expm1 = ops.expm1
    floor = ops.floor
    floor_divide = ops.floor_divide
    fmax = ops.fmax
    fmin = ops.fmin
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
    lgamma = ops.lgamma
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
    neg = negative = ops.neg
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
    xdivy = ops.xdivy
    xlogy = ops.xlogy

    def add(self: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
        """`self + alpha * other`, element by element. `other` is a tensor or a number, and the shapes broadcast.

        >>> Tensor([1, 2]).add(Tensor([1, 3]), alpha=10).tolist()
        [11, 32]
        """
        return combined("add", self, other, alpha)

    def sub(self: Tensor, other: Any = UNSET, *, alpha: float = 1, y: Any = UNSET) -> Tensor:
        """`self - alpha * other`, element by element. The shapes broadcast, and `y` is another name for `other`.

        >>> Tensor([10, 20]).sub(Tensor([1, 3]), alpha=2).tolist()
        [8, 14]
        """
        return combined("sub", self, either("other", other, y), alpha)

    @shares_text(ops.mul)
    def multiply(self: Tensor, value: Any) -> Tensor:
        """self * value."""
        return ops.mul(self, value)

    @shares_text(ops.remainder)
    def remainder(self: Tensor, other: Any = UNSET, *, divisor: Any = UNSET) -> Tensor:
        """self % other, which has the sign of `other`."""
        return ops.remainder(self, either("other", other, divisor))

    @shares_text(ops.float_power)
    def float_power(self: Tensor, other: Any) -> Tensor:
        """self ** other, in float64 or complex128."""
        return ops.float_power(self, other)

    def round(self: Tensor, decimals: int | None = 0) -> Tensor:
        """Round each element to `decimals` decimal places. A half goes to the even neighbour, and the dtype stays.

        >>> Tensor([0.5, 1.5, 2.6]).round().tolist()
        [0.0, 2.0, 3.0]
        """
        return ops.round(self, decimals=decimals or 0)

    __round__ = round
