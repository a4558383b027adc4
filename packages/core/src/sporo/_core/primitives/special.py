"""Real functions that a formula computes, and whose derivative is a formula of its own."""

from __future__ import annotations

from collections.abc import Callable

from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives.elementwise import cast, mul
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec


class Special(Primitive):
    """An element-wise function of one floating tensor. Its formula approximates it, and is never differentiated."""

    label: str
    formula: Callable[[Tensor], Tensor]
    derivative: Callable[[Tensor, Tensor], Tensor]  # of the operand and the result

    dims = "*->*"

    @property
    def name(self) -> str:
        return self.label

    def infer(self, x: Spec) -> Spec:
        return x

    def decompose(self, x: Tensor) -> Tensor:
        return cast(self.formula(x), x.dtype)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (mul(grad, self.derivative(x, out)),)

    def __repr__(self) -> str:
        return self.label
