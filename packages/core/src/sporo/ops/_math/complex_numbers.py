"""Making complex numbers, and taking them apart."""

from __future__ import annotations

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, bind
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.fourier import Pair, SideBySide
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.logic import everywhere
from sporo.ops._math.precision import converted, real_type

__all__ = [
    "Angle", "Complex", "Conj", "Imag", "Polar", "Real", "angle", "conj", "imag", "isreal", "polar", "real", "sgn",
    "view_as_real",
]  # fmt: skip


def real(input: Tensor) -> Tensor:
    """The real part."""
    return bind(E.real, input) if as_tensor(input).dtype.is_complex else input


class Real(Primitive):
    __call__ = staticmethod(real)


def imag(input: Tensor) -> Tensor:
    """The imaginary part."""
    return bind(E.imag, input)


class Imag(Primitive):
    __call__ = staticmethod(imag)


@fused
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    dtype = dtypes.float64 if real_type(real, imag) is dtypes.float64 else dtypes.float32
    return Pair()(converted(real, dtype), converted(imag, dtype))


class Complex(Primitive):
    """Complex numbers from their real and imaginary parts."""

    __call__ = staticmethod(from_parts)


@fused
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex number of a magnitude and an angle."""
    return from_parts(E.mul(abs, E.cos(angle)), E.mul(abs, E.sin(angle)))


class Polar(Primitive):
    __call__ = staticmethod(polar)


def conj(input: Tensor) -> Tensor:
    """The complex conjugate. A real tensor is returned as it is."""
    x = as_tensor(input)
    return _conjugate(x) if x.dtype.is_complex else x


@fused
def _conjugate(x: Tensor) -> Tensor:
    return from_parts(E.real(x), -E.imag(x))


class Conj(Primitive):
    __call__ = staticmethod(conj)


@fused
def angle(input: Tensor) -> Tensor:
    """The angle of each complex number, in [-pi, pi]. Its gradient at 0 is 0."""
    x = as_tensor(input)
    return E.atan2(E.where(E.eq(x, 0), 0, E.imag(x)), E.where(E.eq(x, 0), 1, E.real(x)))


class Angle(Primitive):
    __call__ = staticmethod(angle)


@fused
def isreal(input: Tensor) -> Tensor:
    """Whether each imaginary part is zero."""
    x = as_tensor(input)
    return E.eq(E.imag(x), 0) if x.dtype.is_complex else everywhere(True, x)


@fused
def sgn(input: Tensor) -> Tensor:
    """x / |x|, and 0 at 0. Unlike that of `sign`, its gradient follows a complex number's angle."""
    x = as_tensor(input)
    return x / E.where(E.eq(x, 0), 1, E.absolute(x)) if x.dtype.is_complex else E.sign(x)


def view_as_real(input: Tensor) -> Tensor:
    """A copy with the real and the imaginary parts along a new last axis."""
    x = as_tensor(input)
    if not x.dtype.is_complex:
        raise check.error(TypeError, f"the input must be complex, not {x.dtype}.")
    return SideBySide()(x)
