"""The discrete Fourier transform. It has no kernel, so its reference runs."""

from __future__ import annotations

from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array


class Fourier(Primitive):
    """Of complex values, along the last axis. Neither direction is scaled."""

    is_inverse: bool

    dims = "*.->*."
    reads = ""
    stored_as = "Fourier", "is_inverse"

    def infer(self, x: Spec) -> Spec:
        return x.in_c_order()

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return xp.fft.ifft(x, norm="forward") if self.is_inverse else xp.fft.fft(x)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (self(grad),)  # its matrix is symmetric
