"""Parking a tensor away from the device that ops run on, and bringing it back."""

from __future__ import annotations

from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import Spec


class Move(Primitive):
    """A copy on another device. None is the one that ops run on."""

    device: str | None

    dims = "*->*"
    reads = ""

    def infer(self, x: Spec) -> Spec:
        return x.on(self.device)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (moved(grad, spec_of(x).device),)


def moved(x: Tensor, device: str | None) -> Tensor:
    """`x` itself when it is there already."""
    return x if spec_of(x).device == device else Move(device)(x)
