"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math

from sporo._core.dispatch.bind import bind
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.tensor.box import Numeric, Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import either, in_double, polynomial

__all__ = [
    "ACos", "Acosh", "Asin", "Asinh", "Atan", "Atan2", "Atanh", "Cos", "Cosh", "Sin", "Sinc", "Sinh", "Tan", "Tanh",
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "atan",
    "atan2", "atanh", "cos", "cosh", "deg2rad", "rad2deg", "sin", "sinc", "sinh", "tan", "tanh",
]  # fmt: skip


def sin(input: Numeric) -> Tensor:
    """The sine of each element, which is an angle in radians.

    >>> round(ops.sin(Tensor(np.pi / 6)).item(), 4)
    0.5
    """
    return bind(E.sin, input)


class Sin(Primitive):
    __call__ = staticmethod(sin)


def cos(input: Numeric) -> Tensor:
    """The cosine of each element, which is an angle in radians.

    >>> round(ops.cos(Tensor(np.pi / 3)).item(), 4)
    0.5
    """
    return bind(E.cos, input)


class Cos(Primitive):
    __call__ = staticmethod(cos)


def tan(input: Numeric) -> Tensor:
    """The tangent of each element, which is an angle in radians.

    >>> round(ops.tan(Tensor(np.pi / 4)).item(), 4)
    1.0
    """
    return bind(E.tan, input)


class Tan(Primitive):
    __call__ = staticmethod(tan)


def asin(input: Numeric) -> Tensor:
    """The inverse sine."""
    return bind(E.asin, input)


class Asin(Primitive):
    __call__ = staticmethod(asin)


def arcsin(x: Tensor) -> Tensor:
    """The inverse sine."""
    return asin(x)


def acos(input: Numeric) -> Tensor:
    """The inverse cosine."""
    return bind(E.acos, input)


class ACos(Primitive):
    __call__ = staticmethod(acos)


arccos = acos


def atan(input: Numeric) -> Tensor:
    """The inverse tangent."""
    return bind(E.atan, input)


class Atan(Primitive):
    __call__ = staticmethod(atan)


arctan = atan


def atan2(input: Numeric, other: Numeric) -> Tensor:
    """The angle of the point (other, input), in [-pi, pi]."""
    return bind(E.atan2, input, other)


class Atan2(Primitive):
    __call__ = staticmethod(atan2)


arctan2 = atan2


def sinh(input: Numeric) -> Tensor:
    """The hyperbolic sine."""
    return bind(E.sinh, input)


class Sinh(Primitive):
    __call__ = staticmethod(sinh)


def cosh(input: Numeric) -> Tensor:
    """The hyperbolic cosine."""
    return bind(E.cosh, input)


class Cosh(Primitive):
    __call__ = staticmethod(cosh)


def tanh(input: Numeric) -> Tensor:
    """The hyperbolic tangent of each element, which squashes it into the range from -1 to 1.

    >>> [round(y, 4) for y in ops.tanh(Tensor([0.0, 1.0, -20.0])).tolist()]
    [0.0, 0.7616, -1.0]
    """
    return bind(E.tanh, input)


class Tanh(Primitive):
    __call__ = staticmethod(tanh)


def asinh(input: Numeric) -> Tensor:
    """The inverse hyperbolic sine."""
    return bind(E.asinh, input)


class Asinh(Primitive):
    __call__ = staticmethod(asinh)


arcsinh = asinh


def acosh(input: Numeric) -> Tensor:
    """The inverse hyperbolic cosine."""
    return bind(E.acosh, input)


class Acosh(Primitive):
    __call__ = staticmethod(acosh)


arccosh = acosh


def atanh(input: Numeric) -> Tensor:
    """The inverse hyperbolic tangent."""
    return bind(E.atanh, input)


class Atanh(Primitive):
    __call__ = staticmethod(atanh)


arctanh = atanh


@fused
def sinc(input: Tensor) -> Tensor:
    """sin(pi * x) / (pi * x), and 1 at 0."""

    def near_zero(t: Tensor) -> Tensor:
        return polynomial([1, -1 / 6, 1 / 120, -1 / 5040], t * t)

    def formula(x: Tensor) -> Tensor:
        return either(E.absolute(x) < 0.01, x * math.pi, (near_zero, 0), (lambda t: E.sin(t) / t, 1))

    return in_double(formula, input)


class Sinc(Primitive):
    __call__ = staticmethod(sinc)


def deg2rad(x: Tensor) -> Tensor:
    """Degrees as radians."""
    return E.mul(x, math.pi / 180)


def rad2deg(x: Tensor) -> Tensor:
    """Radians as degrees."""
    return E.mul(x, 180 / math.pi)
