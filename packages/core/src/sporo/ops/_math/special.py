"""The gamma function and its kin, and the inverse error function.

Each is composed in float64 from a series or a quadrature of fixed length, so its derivatives need no rules.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import bind, constant
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.shape import reshape, stop_gradient
from sporo._core.tensor.box import Numeric, Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.logic import isinf
from sporo.ops._math.precision import either, in_double, polynomial
from sporo.ops._math.rounding import clamp

__all__ = [
    "Betainc", "Digamma", "Erf", "Erfc", "Erfinv", "Igamma", "Igammac", "Lgamma", "Mvlgamma", "Polygamma", "Zeta",
    "digamma", "erf", "erfc", "erfinv", "igamma", "igammac", "lgamma", "mvlgamma", "polygamma", "zeta",
]  # fmt: skip

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_SHIFT = 10  # the asymptotic series are exact to double precision from here on


def erf(input: Numeric) -> Tensor:
    """The error function of each element: 2 / sqrt(pi) times the integral of exp(-t ** 2) from 0 to it.

    >>> round(ops.erf(Tensor(1.0)).item(), 4)
    0.8427
    """
    return bind(E.erf, input)


class Erf(Primitive):
    __call__ = staticmethod(erf)


def erfc(input: Numeric) -> Tensor:
    """1 - erf(input), accurate for large input."""
    return bind(E.erfc, input)


class Erfc(Primitive):
    __call__ = staticmethod(erfc)


def along_nodes(x: Tensor) -> Tensor:
    """With a new last axis, for the terms of a sum."""
    return reshape(x, (*x.shape, 1))


def _shifts(x: Tensor) -> Tensor:
    return along_nodes(x) + constant(np.arange(_SHIFT, dtype=np.float64))


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & E.eq(x, E.floor(x))


def _from_whole(x: Tensor) -> Tensor:
    """pi times the signed distance to the nearest integer, which keeps a sine or a tangent accurate."""
    return math.pi * (x - E.round_even(x))


def _lgamma(x: Tensor) -> Tensor:
    is_left = x < 0
    right = E.where(is_left, 1 - x, x)
    z = right + _SHIFT
    series = polynomial([b / (n * (n - 1)) for n, b in _BERNOULLI.items()], 1 / (z * z)) / z
    value = (z - 0.5) * E.log(z) - z + 0.5 * math.log(2 * math.pi) + series - E.log(_shifts(right)).sum(-1)
    value = value - E.where(E.eq(right, 1) | E.eq(right, 2), stop_gradient(value), 0)  # exact zeros
    sine = E.absolute(E.sin(_from_whole(E.where(is_left, x, 0.5))))
    return E.where(isinf(x), math.inf, E.where(is_left, E.log(math.pi / sine) - value, value))


def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the absolute value of the gamma function."""
    return in_double(_lgamma, input)


class Lgamma(Primitive):
    __call__ = staticmethod(lgamma)


def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    halves = constant(np.arange(check.integer("p", p, minimum=1)) / 2)
    return in_double(lambda x: _lgamma(along_nodes(x) - halves).sum(-1) + p * (p - 1) / 4 * math.log(math.pi), input)


class Mvlgamma(Primitive, calls=mvlgamma):
    def __init__(self, p: int) -> None:
        self.p = p

    def __call__(self, x: Tensor) -> Tensor:
        return mvlgamma(x, self.p)


def _digamma(x: Tensor) -> Tensor:
    is_left = x < 0
    right = E.where(is_left, 1 - x, x)
    z = right + _SHIFT
    series = polynomial([0, *[b / n for n, b in _BERNOULLI.items()]], 1 / (z * z))
    value = E.log(z) - 0.5 / z - series - (1 / _shifts(right)).sum(-1)
    turn = _from_whole(E.where(is_left, x, 0.5))
    return E.where(is_left, E.where(_is_pole(x), math.nan, value - math.pi * E.cos(turn) / E.sin(turn)), value)


def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return in_double(_digamma, input)


class Digamma(Primitive):
    __call__ = staticmethod(digamma)


def _positive_zeta(s: Tensor, q: Tensor) -> Tensor:
    """By the Euler-Maclaurin formula."""
    z = q + _SHIFT
    tail, rising = z / (s - 1) + 0.5, s / z
    for n, b in _BERNOULLI.items():
        tail, rising = tail + rising * (b / math.factorial(n)), rising * (s + n - 1) * (s + n) / (z * z)
    return E.power(_shifts(q), -along_nodes(s)).sum(-1) + tail * E.power(z, -s)


def _zeta(s: Tensor, q: Tensor) -> Tensor:
    is_left = q < 0
    s, part = E.broadcast(s, check.broadcast(s.shape, q.shape)), E.where(is_left, q - E.floor(q), 0.5)
    starts = [E.where(is_left, part, q), 1 - part, E.where(is_left, 1 - q, 1)]
    right, near, far = (_positive_zeta(s, each) for each in starts)
    # Below zero, the negative terms are the difference of two sums over their magnitudes.
    value = right + E.where(is_left, (near - far) * (1 - 2 * (E.floor(s) % 2)), 0)
    value = E.where((s < 1) | (is_left & E.ne(s, E.floor(s))), math.nan, E.where(E.eq(q, math.inf), 0, value))
    return E.where(E.eq(s, 1) | (_is_pole(q) & (s > 1)), math.inf, value)


def zeta(input: Numeric, other: Numeric) -> Tensor:
    """Hurwitz's zeta function: the sum of (other + k) ** -input over k from 0."""
    return in_double(_zeta, input, other)


class Zeta(Primitive):
    __call__ = staticmethod(zeta)


def polygamma(n: Any, input: Tensor) -> Tensor:
    """The n-th derivative of `digamma`. An `n` that is a tensor is read."""
    order = check.integer("n", n, minimum=0)
    if not order:
        return digamma(input)
    factor = (-1) ** (order + 1) * (float(math.factorial(order)) if order < 171 else math.inf)
    return in_double(lambda x: factor * _zeta(E.full((), order + 1, x.dtype), x), input)


class Polygamma(Primitive):
    __call__ = staticmethod(polygamma)


def _integral(exponent: Callable[[Tensor], Tensor], scale: Tensor) -> Tensor:
    """Of exp(exponent(w)) over w > 0, which falls off at about `scale`, by a double exponential rule."""
    t = np.arange(-3.2, 4.0, 0.1)
    nodes, scale = np.exp(t - np.exp(-t)), stop_gradient(scale)
    weights = constant(0.1 * nodes * (1 + np.exp(-t)))
    return (E.exp(exponent(along_nodes(scale) * constant(nodes))) * weights).sum(-1) * scale


def _incomplete_gamma(a: Tensor, x: Tensor, lower: bool) -> Tensor:
    """The smaller of the two tails is integrated over log(t), and the other is what is left of 1."""
    is_inside = (a > 0) & (x > 0) & ~isinf(x) & ~isinf(a)
    limit = E.where(isinf(a) | E.eq(x, 0), 0.0, 1.0)
    is_defined = (a >= 0) & (x >= 0) & ~(E.eq(a, x) & ~is_inside)
    a, x = E.where(is_inside, a, 1), E.where(is_inside, x, 1)
    is_low = x < a + 1
    # The lower tail of a is that of a + 1 and one more term, which spares the rule a slow decay.
    shape, way = E.where(is_low, a + 1, a), along_nodes(E.where(is_low, -1.0, 1.0))
    scale = 1 / (E.absolute(shape - x) + E.sqrt(E.maximum(shape, x)))
    area = _integral(lambda w: along_nodes(shape) * way * w - along_nodes(x) * E.expm1(way * w), scale)
    tail = E.exp(a * E.log(x) - x - _lgamma(a + 1)) * E.where(is_low, 1 + x * area, a * area)
    value = E.where(is_inside, E.where(E.eq(is_low, lower), tail, 1 - tail), limit if lower else 1 - limit)
    return E.where(is_defined, value, math.nan)


def igamma(input: Numeric, other: Numeric) -> Tensor:
    """The regularised lower incomplete gamma function P(input, other)."""
    return in_double(lambda a, x: _incomplete_gamma(a, x, True), input, other)


class Igamma(Primitive):
    __call__ = staticmethod(igamma)


def igammac(input: Numeric, other: Numeric) -> Tensor:
    """1 - igamma(input, other), accurate where it is small."""
    return in_double(lambda a, x: _incomplete_gamma(a, x, False), input, other)


class Igammac(Primitive):
    __call__ = staticmethod(igammac)


def _incomplete_beta(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """As for the gamma function, but over logit(t)."""
    is_defined, is_inside, end = (a > 0) & (b > 0) & (x >= 0) & (x <= 1), (x > 0) & (x < 1), stop_gradient(x)
    x = E.where(is_inside, x, 0.5)
    is_low = x < (a + 1) / (a + b + 2)
    a, b, x = E.where(is_low, a, b), E.where(is_low, b, a), E.where(is_low, x, 1 - x)
    total = a + b + 1
    scale = 1 / (E.absolute(a + 1 - total * x) + E.sqrt((a + 1) * (1 - x)))
    area = _integral(
        lambda w: -along_nodes(a + 1) * w - along_nodes(total) * E.log1p(along_nodes(x) * E.expm1(-w)), scale
    )
    front = E.exp(a * E.log(x) + b * E.log1p(-x) + _lgamma(a + b) - _lgamma(a + 1) - _lgamma(b))
    tail = front * (1 + x * (a + b) * area)
    return E.where(is_defined, E.where(is_inside, E.where(is_low, tail, 1 - tail), end), math.nan)


def betainc(a: Numeric, b: Numeric, x: Numeric) -> Tensor:
    """The regularised incomplete beta function."""
    return in_double(_incomplete_beta, a, b, x)


def _erfinv(x: Tensor) -> Tensor:
    side = E.where(x < 0, -1.0, 1.0)
    size = x * side

    def solved(size: Tensor) -> Tensor:
        fixed = stop_gradient(size)
        log = E.log1p(-fixed * fixed)  # Winitzki's estimate, good to 0.2%
        middle = 2 / (math.pi * 0.147) + log / 2
        y = E.sqrt(clamp(E.sqrt(middle * middle - log / 0.147) - middle, 0))
        for _ in range(3):  # Halley's method, which also brings the derivatives
            miss = E.where(fixed < 0.5, E.erf(y) - size, 1 - size - E.erfc(y))
            y = y - miss / (2 / math.sqrt(math.pi) * E.exp(-y * y) + y * miss)
        return y

    return side * either(size < 1, size, (solved, 0.5), (lambda size: E.where(E.eq(size, 1), math.inf, math.nan), 1))


def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`, on [-1, 1]."""
    return in_double(_erfinv, input)


class Erfinv(Primitive):
    __call__ = staticmethod(erfinv)


class Betainc(Primitive):
    """The regularised incomplete beta function of (a, b, x)."""

    __call__ = staticmethod(betainc)
