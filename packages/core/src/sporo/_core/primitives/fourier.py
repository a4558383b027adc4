"""The discrete Fourier transform, and the parts of its complex results."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from sporo._core.dispatch.bind import constant
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive
from sporo._core.primitives.elementwise import absolute, add, cast, full, imag, lt, ne, real, where
from sporo._core.primitives.shape import Concat, slice_axis, stack
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array

_LONG = 64  # points, from which a transform in single precision is worth its rounding


def _unscaled(transform: Callable[..., Array], x: Array, length: int, is_inverse: bool) -> Array:
    """NumPy takes single precision through double, at a third of the speed, unless it also scales the result."""
    scaled, plain = ("backward", "forward") if is_inverse else ("forward", "backward")
    if length < _LONG or x.real.itemsize == 8:
        return transform(x, length, norm=plain)
    result = transform(x, length, norm=scaled)
    result *= length
    return result


class Fourier(Primitive):
    """Of complex values, along the last axis. Neither direction is scaled."""

    is_inverse: bool

    dims = "*.->*."
    reads = ""
    stored_as = "Fourier", "is_inverse"

    def infer(self, x: Spec) -> Spec:
        return x

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return _unscaled(xp.fft.ifft if self.is_inverse else xp.fft.fft, x, x.shape[-1], self.is_inverse)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (self(grad),)  # its matrix is symmetric


class RealFourier(Primitive):
    """The transform of real numbers, without the frequencies that only mirror others. It does half the work."""

    is_inverse: bool

    dims = "*.->*."
    reads = ""

    def infer(self, x: Spec) -> Spec:
        return Spec((*x.shape[:-1], x.shape[-1] // 2 + 1), dtypes.promote(x.dtype, dtypes.complex64), x.order)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        half = _unscaled(xp.fft.rfft, x, x.shape[-1], False)
        return xp.conj(half, out=half) if self.is_inverse else half

    def decompose(self, x: Tensor) -> Tensor:
        whole = Fourier(self.is_inverse)(cast(x, dtypes.promote(x.dtype, dtypes.complex64)))
        return slice_axis(whole, x.ndim - 1, range(x.shape[-1] // 2 + 1))

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        length = x.shape[-1]
        return (HermitianFourier(self.is_inverse, length)(grad * constant(1 / _counts(length), x.dtype)),)


class HermitianFourier(Primitive):
    """The real transform of `length` frequencies, of which it is given those that `RealFourier` keeps."""

    is_inverse: bool
    length: int

    dims = "*.->*."
    reads = ""

    def infer(self, x: Spec) -> Spec:
        return Spec((*x.shape[:-1], self.length), real.infer(x).dtype, x.order)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return _unscaled(xp.fft.irfft, x if self.is_inverse else x.conj(), self.length, True)

    def decompose(self, x: Tensor) -> Tensor:
        zeros = full((*x.shape[:-1], self.length - x.shape[-1]), 0, x.dtype)
        return real(Fourier(self.is_inverse)(Concat(x.ndim - 1)(x * constant(_counts(self.length), x.dtype), zeros)))

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (RealFourier(self.is_inverse)(grad) * constant(_counts(self.length), grad.dtype),)


class Pair(Primitive):
    """Complex numbers from their real and imaginary parts, which are both float32 or both float64, and broadcast."""

    dims = "*->*"
    reads = ""
    is_cheap = True

    def infer(self, x: Spec, y: Spec) -> Spec:
        return add.infer(x, y).as_type(dtypes.promote(x.dtype, dtypes.complex64))

    def reference(self, xp: ArrayModule, x: Array, y: Array) -> Array:
        out = xp.empty(np.broadcast_shapes(x.shape, y.shape), np.promote_types(x.dtype, np.complex64))
        out.real[...], out.imag[...] = x, y
        return out

    def decompose(self, x: Tensor, y: Tensor) -> Tensor:
        """1j times an infinity would have a real part of NaN."""
        dtype = dtypes.promote(x.dtype, dtypes.complex64)
        odd = where(ne(y, y), complex(0, math.nan), where(lt(0, y), complex(0, math.inf), complex(0, -math.inf)))
        return cast(x, dtype) + where(lt(absolute(y), math.inf), cast(y, dtype) * 1j, odd)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, y: Tensor) -> Gradients:
        return lambda: real(grad), lambda: -imag(grad)


class SideBySide(Primitive):
    """The real and the imaginary parts along a new last axis. That is how they lie in memory."""

    splits_decomposed = True

    def infer(self, x: Spec) -> Spec:
        return Spec((*x.shape, 2), real.infer(x).dtype, (*x.order, x.ndim))

    def decompose(self, x: Tensor) -> Tensor:
        return stack([real(x), imag(x)], x.ndim)


def _counts(length: int) -> Array:
    """How many frequencies each kept one stands for: itself and its mirror image, but for 0 and the highest."""
    return np.where(2 * np.arange(length // 2 + 1) % length, 2, 1)
