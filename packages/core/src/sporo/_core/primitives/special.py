"""Real functions that a formula approximates: the gamma function and its kin."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sporo._core.dispatch.bind import constant
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.shape import reshape, stop_gradient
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
        return E.cast(self.formula(x), x.dtype)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (E.mul(grad, self.derivative(x, out)),)

    def __repr__(self) -> str:
        return self.label


def along_nodes(x: Tensor) -> Tensor:
    """With a new last axis, for the terms of a sum."""
    return reshape(x, (*x.shape, 1))


def integral(exponent: Callable[[Tensor], Tensor], scale: Tensor) -> Tensor:
    """Of exp(exponent(w)) over w > 0, which falls off at about `scale`, by a double exponential rule."""
    t = np.arange(-3.2, 4.0, 0.1)
    nodes, scale = np.exp(t - np.exp(-t)), stop_gradient(scale)
    weights = constant(0.1 * nodes * (1 + np.exp(-t)))
    return (E.exp(exponent(along_nodes(scale) * constant(nodes))) * weights).sum(-1) * scale


class GammaTail(Primitive):
    """The incomplete gamma function over x**a * exp(-x) / gamma(a + 1): the lower below x = a + 1, and else the upper.

    Its operands are finite, positive, float64 and alike in shape.
    """

    dims = "*->*"

    def infer(self, a: Spec, x: Spec) -> Spec:
        return a

    def decompose(self, a: Tensor, x: Tensor) -> Tensor:
        """An integral over log(t). The lower tail of a is that of a + 1 and one more term, which decays sooner."""
        is_low = x < a + 1
        shape, way = E.where(is_low, a + 1, a), along_nodes(E.where(is_low, -1.0, 1.0))
        scale = 1 / (E.absolute(shape - x) + E.sqrt(E.maximum(shape, x)))
        area = integral(lambda w: along_nodes(shape) * way * w - along_nodes(x) * E.expm1(way * w), scale)
        return E.where(is_low, 1 + x * area, a * area)
