"""The less common element-wise operator classes that are simply a function of `ops`."""

from __future__ import annotations

from sporo.ops import _activations, _bessel, _logic, _math, _rare_activations, _rare_math, _special
from sporo.ops._primitive import Primitive

__all__ = [
    "ACos", "Acosh", "Addcdiv", "Addcmul", "Angle", "Asin", "Asinh", "Atan", "Atan2", "Atanh", "BesselI0", "BesselI0e",
    "BesselI1", "BesselI1e", "BesselJ0", "BesselJ1", "BesselY0", "BesselY1", "BitwiseAnd", "BitwiseOr", "BitwiseXor",
    "ComplexAbs", "Conj", "Cosh", "Digamma", "Erfc", "Erfinv", "Expm1", "FastGeLU", "FastGelu", "Fmax", "Gcd",
    "HSigmoid", "HSwish", "Heaviside", "Hypot", "Igamma", "Igammac", "Imag", "Inv", "IsFinite", "IsInf", "IsNan", "Lcm",
    "LeftShift", "Lerp", "LerpScalar", "Lgamma", "Log1p", "LogicalXor", "MaskedFill", "Mish", "Mod", "NextAfter",
    "PReLU", "Polar", "Polygamma", "Real", "RightShift", "Rint", "SeLU", "Sinc", "Sinh", "Softplus", "Softsign", "Tan",
    "TensorAdd", "Trunc", "TruncateMod", "Xlogy", "Zeta",
]  # fmt: skip


class ACos(Primitive):
    """Calls `ops.acos`."""

    __call__ = staticmethod(_math.acos)


class Acosh(Primitive):
    """Calls `ops.acosh`."""

    __call__ = staticmethod(_math.acosh)


class Addcdiv(Primitive):
    """Calls `ops.addcdiv`."""

    __call__ = staticmethod(_rare_math.addcdiv)


class Addcmul(Primitive):
    """Calls `ops.addcmul`."""

    __call__ = staticmethod(_rare_math.addcmul)


class Angle(Primitive):
    """Calls `ops.angle`."""

    __call__ = staticmethod(_rare_math.angle)


class Asin(Primitive):
    """Calls `ops.asin`."""

    __call__ = staticmethod(_math.asin)


class Asinh(Primitive):
    """Calls `ops.asinh`."""

    __call__ = staticmethod(_math.asinh)


class Atan(Primitive):
    """Calls `ops.atan`."""

    __call__ = staticmethod(_math.atan)


class Atan2(Primitive):
    """Calls `ops.atan2`."""

    __call__ = staticmethod(_math.atan2)


class Atanh(Primitive):
    """Calls `ops.atanh`."""

    __call__ = staticmethod(_math.atanh)


class BesselI0(Primitive):
    """Calls `ops.bessel_i0`."""

    __call__ = staticmethod(_bessel.bessel_i0)


class BesselI0e(Primitive):
    """Calls `ops.bessel_i0e`."""

    __call__ = staticmethod(_bessel.bessel_i0e)


class BesselI1(Primitive):
    """Calls `ops.bessel_i1`."""

    __call__ = staticmethod(_bessel.bessel_i1)


class BesselI1e(Primitive):
    """Calls `ops.bessel_i1e`."""

    __call__ = staticmethod(_bessel.bessel_i1e)


class BesselJ0(Primitive):
    """Calls `ops.bessel_j0`."""

    __call__ = staticmethod(_bessel.bessel_j0)


class BesselJ1(Primitive):
    """Calls `ops.bessel_j1`."""

    __call__ = staticmethod(_bessel.bessel_j1)


class BesselY0(Primitive):
    """Calls `ops.bessel_y0`."""

    __call__ = staticmethod(_bessel.bessel_y0)


class BesselY1(Primitive):
    """Calls `ops.bessel_y1`."""

    __call__ = staticmethod(_bessel.bessel_y1)


class BitwiseAnd(Primitive):
    """Calls `ops.bitwise_and`."""

    __call__ = staticmethod(_logic.bitwise_and)


class BitwiseOr(Primitive):
    """Calls `ops.bitwise_or`."""

    __call__ = staticmethod(_logic.bitwise_or)


class BitwiseXor(Primitive):
    """Calls `ops.bitwise_xor`."""

    __call__ = staticmethod(_logic.bitwise_xor)


class ComplexAbs(Primitive):
    """Calls `ops.abs`."""

    __call__ = staticmethod(_math.abs)


class Conj(Primitive):
    """Calls `ops.conj`."""

    __call__ = staticmethod(_rare_math.conj)


class Cosh(Primitive):
    """Calls `ops.cosh`."""

    __call__ = staticmethod(_math.cosh)


class Digamma(Primitive):
    """Calls `ops.digamma`."""

    __call__ = staticmethod(_special.digamma)


class Erfc(Primitive):
    """Calls `ops.erfc`."""

    __call__ = staticmethod(_math.erfc)


class Erfinv(Primitive):
    """Calls `ops.erfinv`."""

    __call__ = staticmethod(_special.erfinv)


class Expm1(Primitive):
    """Calls `ops.expm1`."""

    __call__ = staticmethod(_math.expm1)


class FastGeLU(Primitive):
    """Calls `ops.fast_gelu`."""

    __call__ = staticmethod(_rare_activations.fast_gelu)


class FastGelu(Primitive):
    """Calls `ops.fast_gelu`."""

    __call__ = staticmethod(_rare_activations.fast_gelu)


class Fmax(Primitive):
    """Calls `ops.fmax`."""

    __call__ = staticmethod(_rare_math.fmax)


class Gcd(Primitive):
    """Calls `ops.gcd`."""

    __call__ = staticmethod(_rare_math.gcd)


class HSigmoid(Primitive):
    """Calls `ops.hardsigmoid`."""

    __call__ = staticmethod(_activations.hardsigmoid)


class HSwish(Primitive):
    """Calls `ops.hardswish`."""

    __call__ = staticmethod(_activations.hardswish)


class Heaviside(Primitive):
    """Calls `ops.heaviside`."""

    __call__ = staticmethod(_rare_math.heaviside)


class Hypot(Primitive):
    """Calls `ops.hypot`."""

    __call__ = staticmethod(_rare_math.hypot)


class Igamma(Primitive):
    """Calls `ops.igamma`."""

    __call__ = staticmethod(_special.igamma)


class Igammac(Primitive):
    """Calls `ops.igammac`."""

    __call__ = staticmethod(_special.igammac)


class Imag(Primitive):
    """Calls `ops.imag`."""

    __call__ = staticmethod(_math.imag)


class Inv(Primitive):
    """Calls `ops.reciprocal`."""

    __call__ = staticmethod(_math.reciprocal)


class IsFinite(Primitive):
    """Calls `ops.isfinite`."""

    __call__ = staticmethod(_logic.isfinite)


class IsInf(Primitive):
    """Calls `ops.isinf`."""

    __call__ = staticmethod(_logic.isinf)


class IsNan(Primitive):
    """Calls `ops.isnan`."""

    __call__ = staticmethod(_logic.isnan)


class Lcm(Primitive):
    """Calls `ops.lcm`."""

    __call__ = staticmethod(_rare_math.lcm)


class LeftShift(Primitive):
    """Calls `ops.bitwise_left_shift`."""

    __call__ = staticmethod(_logic.bitwise_left_shift)


class Lerp(Primitive):
    """Calls `ops.lerp`."""

    __call__ = staticmethod(_math.lerp)


class LerpScalar(Primitive):
    """Calls `ops.lerp`."""

    __call__ = staticmethod(_math.lerp)


class Lgamma(Primitive):
    """Calls `ops.lgamma`."""

    __call__ = staticmethod(_special.lgamma)


class Log1p(Primitive):
    """Calls `ops.log1p`."""

    __call__ = staticmethod(_math.log1p)


class LogicalXor(Primitive):
    """Calls `ops.logical_xor`."""

    __call__ = staticmethod(_logic.logical_xor)


class MaskedFill(Primitive):
    """Calls `ops.masked_fill`."""

    __call__ = staticmethod(_logic.masked_fill)


class Mish(Primitive):
    """Calls `ops.mish`."""

    __call__ = staticmethod(_activations.mish)


class Mod(Primitive):
    """Calls `ops.fmod`."""

    __call__ = staticmethod(_math.fmod)


class NextAfter(Primitive):
    """Calls `ops.nextafter`."""

    __call__ = staticmethod(_rare_math.nextafter)


class PReLU(Primitive):
    """Calls `ops.prelu`."""

    __call__ = staticmethod(_activations.prelu)


class Polar(Primitive):
    """Calls `ops.polar`."""

    __call__ = staticmethod(_rare_math.polar)


class Polygamma(Primitive):
    """Calls `ops.polygamma`."""

    __call__ = staticmethod(_special.polygamma)


class Real(Primitive):
    """Calls `ops.real`."""

    __call__ = staticmethod(_math.real)


class RightShift(Primitive):
    """Calls `ops.bitwise_right_shift`."""

    __call__ = staticmethod(_logic.bitwise_right_shift)


class Rint(Primitive):
    """Calls `ops.round`."""

    __call__ = staticmethod(_math.round)


class SeLU(Primitive):
    """Calls `ops.selu`."""

    __call__ = staticmethod(_activations.selu)


class Sinc(Primitive):
    """Calls `ops.sinc`."""

    __call__ = staticmethod(_rare_math.sinc)


class Sinh(Primitive):
    """Calls `ops.sinh`."""

    __call__ = staticmethod(_math.sinh)


class Softplus(Primitive):
    """Calls `ops.softplus`."""

    __call__ = staticmethod(_activations.softplus)


class Softsign(Primitive):
    """Calls `ops.softsign`."""

    __call__ = staticmethod(_rare_activations.softsign)


class Tan(Primitive):
    """Calls `ops.tan`."""

    __call__ = staticmethod(_math.tan)


class TensorAdd(Primitive):
    """Calls `ops.add`."""

    __call__ = staticmethod(_math.add)


class Trunc(Primitive):
    """Calls `ops.trunc`."""

    __call__ = staticmethod(_math.trunc)


class TruncateMod(Primitive):
    """Calls `ops.fmod`."""

    __call__ = staticmethod(_math.fmod)


class Xlogy(Primitive):
    """Calls `ops.xlogy`."""

    __call__ = staticmethod(_rare_math.xlogy)


class Zeta(Primitive):
    """Calls `ops.zeta`."""

    __call__ = staticmethod(_special.zeta)
