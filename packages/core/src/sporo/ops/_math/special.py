"""The gamma function and its kin, and the inverse error function.

Each is composed from a fit, or in float64 from a series or a quadrature of fixed length, and runs as one fused loop.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import bind
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.shape import stop_gradient
from sporo._core.primitives.special import GammaTail, Special, along_nodes, integral
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Numeric, Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.logic import isinf
from sporo.ops._math.precision import in_double, in_single, polynomial

__all__ = [
    "Betainc", "Digamma", "Erf", "Erfc", "Erfinv", "Igamma", "Igammac", "Lgamma", "Mvlgamma", "Polygamma", "Zeta",
    "digamma", "erf", "erfc", "erfinv", "igamma", "igammac", "lgamma", "mvlgamma", "polygamma", "zeta",
]  # fmt: skip

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_SHIFT = 10  # the asymptotic series are exact to double precision from here on
# A recurrence takes the x + k in pairs: (x + k) * (x + _SHIFT - 1 - k) exceeds the first pair's product by these.
_PAIRED = [k * (_SHIFT - 1 - k) for k in range(_SHIFT // 2)]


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


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & E.eq(x, E.floor(x))


def _from_whole(x: Tensor) -> Tensor:
    """pi times the signed distance to the nearest integer, which keeps a sine or a tangent accurate."""
    return math.pi * (x - E.round_even(x))


def _log_gamma(x: Tensor) -> Tensor:
    """Stirling's series at x + _SHIFT, and the reflection formula below zero."""
    wide = E.cast(x, dtypes.float64)
    right = E.where(wide < 0, 1 - wide, wide)
    z = E.where(right < _SHIFT, right + _SHIFT, right)
    inverse = 1 / z
    series = polynomial([b / (n * (n - 1)) for n, b in _BERNOULLI.items()], inverse * inverse)
    stirling = (z - 0.5) * (E.log(z) - 1) + (series * inverse + (math.log(2 * math.pi) - 1) / 2)
    first = right * (right + (_SHIFT - 1))
    rising = E.where(right < _SHIFT, polynomial(np.poly(np.negative(_PAIRED[1:]))[::-1].tolist(), first) * first, 1)
    factor = E.log(E.where(wide < 0, rising * math.pi / E.absolute(E.sin(_from_whole(wide))), rising))
    value = E.cast(E.where(wide < 0, factor - stirling, stirling - factor), x.dtype)
    return E.where(isinf(x), math.inf, E.where(E.eq(x, 1), 0, E.where(E.eq(x, 2), 0, value)))


_lgamma = Special("lgamma", _log_gamma, lambda x, _: digamma(x))


@fused
def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the absolute value of the gamma function."""
    return in_single(_lgamma, input)


class Lgamma(Primitive):
    __call__ = staticmethod(lgamma)


@fused
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    halves = [k / 2 for k in range(check.integer("p", p, minimum=1))]
    return in_double(
        lambda x: E.add(sum(_lgamma(x - half) for half in halves), p * (p - 1) / 4 * math.log(math.pi)), input
    )


class Mvlgamma(Primitive, calls=mvlgamma):
    def __init__(self, p: int) -> None:
        self.p = p

    def __call__(self, x: Tensor) -> Tensor:
        return mvlgamma(x, self.p)


def _digamma(x: Tensor) -> Tensor:
    right = E.where(x < 0, 1 - x, x)
    z, finite = right + _SHIFT, E.minimum(right, 1e300)
    inverse = 1 / z
    series = polynomial([b / n for n, b in _BERNOULLI.items()], inverse * inverse)
    first = finite * (finite + (_SHIFT - 1))
    products = [first, *[first + excess for excess in _PAIRED[1:]]]  # to add 0 would lose the sign of -0.0
    recurrence = (2 * finite + (_SHIFT - 1)) * functools.reduce(E.add, [1 / each for each in products])
    value = E.log(z) - (series * inverse + 0.5) * inverse - recurrence
    turn = _from_whole(x)
    return E.where(x < 0, E.where(E.eq(turn, 0), math.nan, value - math.pi * E.cos(turn) / E.sin(turn)), value)


def _trigamma(x: Tensor) -> Tensor:
    right = E.where(x < 0, 1 - x, x)
    inverse = 1 / (right + _SHIFT)
    series = polynomial([1, *_BERNOULLI.values()], inverse * inverse)
    value = sum([E.power(right + k, -2) for k in range(_SHIFT)], (series + inverse * 0.5) * inverse)
    return E.where(x < 0, E.power(E.sin(_from_whole(x)) / math.pi, -2) - value, value)


@functools.cache
def _polygamma(order: int) -> Special:
    factor = (-1) ** (order + 1) * (float(math.factorial(order)) if order < 171 else math.inf)
    formula = {0: _digamma, 1: _trigamma}.get(order, lambda x: factor * _zeta(E.full((), order + 1, x.dtype), x))
    return Special("polygamma", lambda x: in_double(formula, x), lambda x, _: _polygamma(order + 1)(x))


def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return polygamma(0, input)


class Digamma(Primitive):
    __call__ = staticmethod(digamma)


def _positive_zeta(s: Tensor, q: Tensor) -> Tensor:
    """By the Euler-Maclaurin formula."""
    z = q + _SHIFT
    rising = itertools.accumulate([(s + (n - 1)) * (s + n) for n in list(_BERNOULLI)[:-1]], E.mul, initial=s)
    terms = [each * (b / math.factorial(n)) for each, (n, b) in zip(rising, _BERNOULLI.items(), strict=True)]
    tail = z / (s - 1) + 0.5 + polynomial(terms, 1 / (z * z)) / z
    return sum([E.power(q + k, -s) for k in range(_SHIFT)], tail * E.power(z, -s))


def _zeta(s: Tensor, q: Tensor) -> Tensor:
    is_left = q < 0
    part = E.where(is_left, q - E.floor(q), 0.5)
    starts = [E.where(is_left, part, q), 1 - part, E.where(is_left, 1 - q, 1)]
    right, near, far = (_positive_zeta(s, each) for each in starts)
    # Below zero, the negative terms are the difference of two sums over their magnitudes.
    value = right + E.where(is_left, (near - far) * (1 - 2 * (E.floor(s) % 2)), 0)
    value = E.where((s < 1) | (is_left & E.ne(s, E.floor(s))), math.nan, E.where(E.eq(q, math.inf), 0, value))
    return E.where(E.eq(s, 1) | (_is_pole(q) & (s > 1)), math.inf, value)


@fused
def zeta(input: Numeric, other: Numeric) -> Tensor:
    """Hurwitz's zeta function: the sum of (other + k) ** -input over k from 0."""
    return in_double(_zeta, input, other)


class Zeta(Primitive):
    __call__ = staticmethod(zeta)


def polygamma(n: Any, input: Tensor) -> Tensor:
    """The n-th derivative of `digamma`. An `n` that is a tensor is read."""
    return _polygamma_of_order(check.integer("n", n, minimum=0), input)


@fused
def _polygamma_of_order(order: int, input: Tensor) -> Tensor:
    return in_single(_polygamma(order), input)


class Polygamma(Primitive):
    __call__ = staticmethod(polygamma)


def _incomplete_gamma(a: Tensor, x: Tensor, lower: bool) -> Tensor:
    """The smaller of the two tails is computed, and the other is what is left of 1."""
    is_inside = (a > 0) & (x > 0) & ~isinf(x) & ~isinf(a)
    limit = E.where(isinf(a) | E.eq(x, 0), 0.0, 1.0)
    is_defined = (a >= 0) & (x >= 0) & ~(E.eq(a, x) & ~is_inside)
    a, x = E.where(is_inside, a, 1), E.where(is_inside, x, 1)
    is_low = x < a + 1
    tail = E.exp(a * E.log(x) - x - _lgamma(a + 1)) * GammaTail()(a, x)
    value = E.where(is_inside, E.where(E.eq(is_low, lower), tail, 1 - tail), limit if lower else 1 - limit)
    return E.where(is_defined, value, math.nan)


@fused
def igamma(input: Numeric, other: Numeric) -> Tensor:
    """The regularised lower incomplete gamma function P(input, other)."""
    return in_double(lambda a, x: _incomplete_gamma(a, x, True), input, other)


class Igamma(Primitive):
    __call__ = staticmethod(igamma)


@fused
def igammac(input: Numeric, other: Numeric) -> Tensor:
    """1 - igamma(input, other), accurate where it is small."""
    return in_double(lambda a, x: _incomplete_gamma(a, x, False), input, other)


class Igammac(Primitive):
    __call__ = staticmethod(igammac)


def _incomplete_beta(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """The smaller tail is integrated over logit(t)."""
    is_defined, is_inside, end = (a > 0) & (b > 0) & (x >= 0) & (x <= 1), (x > 0) & (x < 1), stop_gradient(x)
    x = E.where(is_inside, x, 0.5)
    is_low = x < (a + 1) / (a + b + 2)
    a, b, x = E.where(is_low, a, b), E.where(is_low, b, a), E.where(is_low, x, 1 - x)
    total = a + b + 1
    scale = 1 / (E.absolute(a + 1 - total * x) + E.sqrt((a + 1) * (1 - x)))
    area = integral(
        lambda w: -along_nodes(a + 1) * w - along_nodes(total) * E.log1p(along_nodes(x) * E.expm1(-w)), scale
    )
    front = E.exp(a * E.log(x) + b * E.log1p(-x) + _lgamma(a + b) - _lgamma(a + 1) - _lgamma(b))
    tail = front * (1 + x * (a + b) * area)
    return E.where(is_defined, E.where(is_inside, E.where(is_low, tail, 1 - tail), end), math.nan)


@fused
def betainc(a: Numeric, b: Numeric, x: Numeric) -> Tensor:
    """The regularised incomplete beta function."""
    return in_double(_incomplete_beta, a, b, x)


# erfinv(x) / x in terms of w = -log(1 - x ** 2), from NumPy's Chebyshev.interpolate of SciPy's function, to 5e-8.
_ERFINV_MIDDLE = [  # in w - 2.5, for w up to 5
    1.50140936, 0.246640279, -0.00417739288, -0.00125272639, 0.000218349386, -4.97241969e-06, -3.46398527e-06,
    4.68131347e-07, 2.33359673e-08, -8.93192592e-09,
]  # fmt: skip
_ERFINV_ENDS = [  # in sqrt(w) - 3.25, for w from 5 to 37
    3.08388563, 1.00525793, 0.00537026621, -0.00374075577, 0.00249141657, -0.00171925345, 0.000966563979,
    -0.000319492513, -6.21486911e-06, 5.79972328e-05, -2.5211515e-05, 4.8373549e-06, -3.64345167e-07,
]  # fmt: skip


def _inverse_erf(x: Tensor) -> Tensor:
    w = -E.log((1 - x) * (1 + x))
    ratio = E.where(w < 5, polynomial(_ERFINV_MIDDLE, w - 2.5), polynomial(_ERFINV_ENDS, E.sqrt(w) - 3.25))
    if x.dtype is not dtypes.float64:
        return x * E.where(E.eq(w, math.inf), w, ratio)
    size = E.absolute(x)
    y = size * ratio
    miss = E.where(size < 0.5, E.erf(y) - size, 1 - size - E.erfc(y))
    y = y - miss / (2 / math.sqrt(math.pi) * E.exp(-y * y) + y * miss)  # a step of Halley's method triples the digits
    return E.copysign(E.where(E.eq(size, 1), math.inf, y), x)


_erfinv = Special("erfinv", _inverse_erf, lambda _, y: E.mul(E.exp(E.mul(y, y)), math.sqrt(math.pi) / 2))


@fused
def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`, on [-1, 1]."""
    return in_single(_erfinv, input)


class Erfinv(Primitive):
    __call__ = staticmethod(erfinv)


class Betainc(Primitive):
    """The regularised incomplete beta function of (a, b, x)."""

    __call__ = staticmethod(betainc)
