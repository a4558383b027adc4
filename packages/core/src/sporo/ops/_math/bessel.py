"""Bessel functions of orders 0 and 1: a power series near zero, and Hankel's expansion beyond, in float64."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.special import Special
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import either, in_double, in_single, polynomial

__all__ = [
    "BesselI0", "BesselI0e", "BesselI1", "BesselI1e", "BesselJ0", "BesselJ1", "BesselK0", "BesselK0e", "BesselK1",
    "BesselK1e", "BesselY0", "BesselY1", "bessel_i0", "bessel_i0e", "bessel_i1", "bessel_i1e", "bessel_j0", "bessel_j1",
    "bessel_k0", "bessel_k0e", "bessel_k1", "bessel_k1e", "bessel_y0", "bessel_y1", "i0",
]  # fmt: skip

_FAR = 13.0  # where the series has lost as much to rounding as the expansion lacks: 1e-12
_TERMS = 30
_BEND = 5.0  # about where I turns from a power into an exponential


def _terms(order: int) -> list[float]:
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_TERMS)]


def _series(order: int, sign: int, x: Tensor) -> Tensor:
    """I for a sign of 1, and J for -1."""
    total = polynomial(_terms(order), x * x * (sign / 4))
    return total * E.power(x / 2, order) if order else total


def _logarithmic_series(order: int, sign: int, x: Tensor) -> Tensor:
    """(-1) ** (order + 1) * K for a sign of 1, and pi / 2 * Y for -1."""
    digammas = np.cumsum([-np.euler_gamma, *(1 / np.arange(1, _TERMS + 1))])
    weights = (_terms(order) * (digammas[:_TERMS] + digammas[order : _TERMS + order]) / 2).tolist()
    total, logarithm = polynomial(weights, x * x * (sign / 4)), E.log(x / 2) * _series(order, sign, x)
    if not order:
        return logarithm - total
    return E.where(E.eq(x, 0), 0, logarithm) - total * x / 2 + sign / x


def _hankel_terms(order: int) -> list[float]:
    return np.cumprod([1, *[(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 24)]]).tolist()


def _wave(order: int, x: Tensor, lag: float) -> Tensor:
    """J for no lag, and Y for a quarter turn."""
    terms, square = _hankel_terms(order), -1 / (x * x)
    phase = E.where(E.eq(x, math.inf), 0, x) - (order / 2 + 0.25) * math.pi - lag
    even, odd = polynomial(terms[::2], square), polynomial(terms[1::2], square) / x
    return E.sqrt(2 / math.pi / x) * (even * E.cos(phase) - odd * E.sin(phase))


def _mirrored(order: int, x: Tensor, values: Tensor) -> Tensor:
    return E.where(x < 0, -values, values) if order % 2 else values


@fused
def first_kind(order: int, input: Tensor) -> Tensor:
    def far(x: Tensor) -> Tensor:
        return _mirrored(order, x, _wave(order, E.absolute(x), 0))

    return in_double(lambda x: either(abs(x) < _FAR, x, (lambda x: _series(order, -1, x), 1), (far, _FAR)), input)


@fused
def second_kind(order: int, input: Tensor) -> Tensor:
    near, far = (lambda x: _logarithmic_series(order, -1, x) * (2 / math.pi)), (lambda x: _wave(order, x, math.pi / 2))
    return in_double(lambda x: either(x < _FAR, x, (near, 1), (far, _FAR)), input)


@fused
def modified_first_kind(order: int, input: Tensor, scaled: bool) -> Tensor:
    return in_single(_modified(order, scaled), input)


@functools.cache
def _modified(order: int, scaled: bool) -> Special:
    """I of any small order, since its derivative is the mean of its two neighbours."""

    def derivative(x: Tensor, _: Tensor) -> Tensor:
        x = E.cast(x, dtypes.float64) if scaled else x  # the difference below cancels
        above = _modified(order + 1, scaled)(x)
        mean = (_modified(order - 1, scaled)(x) + above) * 0.5 if order else above
        return mean - E.sign(x) * _modified(order, scaled)(x) if scaled else mean

    def fitted(x: Tensor) -> Tensor:
        size = E.absolute(E.cast(x, dtypes.float64))
        inverse = 1 / (size + _BEND)
        value = polynomial(_fit(order), inverse * (2 * _BEND) - 1)
        value = value * E.power(size * inverse, order) if order else value
        value = value * E.sqrt(inverse) if scaled else value * E.sqrt(inverse) * E.exp(size)
        return _mirrored(order, x, E.where(E.eq(size, math.inf), 0 if scaled else math.inf, value))

    def near(x: Tensor) -> Tensor:
        return _series(order, 1, x) * E.exp(-abs(x)) if scaled else _series(order, 1, x)

    def far(x: Tensor) -> Tensor:
        size = abs(x)
        value = polynomial(_hankel_terms(order), -1 / size) / (math.sqrt(2 * math.pi) * E.sqrt(size))
        return _mirrored(order, x, value if scaled else E.where(E.eq(size, math.inf), math.inf, value * E.exp(size)))

    def formula(x: Tensor) -> Tensor:
        return E.where(abs(x) < _FAR, near(x), far(x)) if x.dtype is dtypes.float64 else fitted(x)

    return Special("bessel_i", formula, derivative)


@functools.cache
def _fit(order: int) -> list[float]:
    """To float32's precision, P such that exp(-x) * I(x) = P(2 * _BEND / s - 1) * (x / s)**order / sqrt(s), where s is
    x + _BEND. It interpolates Poisson's integral for I at Chebyshev's nodes."""
    angles = (np.arange(1000) + 0.5) * (math.pi / 1000)

    def wanted(t: Any) -> Any:
        s = 2 * _BEND / (t + 1)
        mean = (np.exp(np.outer(s - _BEND, np.cos(angles) - 1)) * np.sin(angles) ** (2 * order)).mean(1)
        return mean * (s / 2) ** order * np.sqrt(math.pi * s) / math.gamma(order + 0.5)

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(wanted, 20)).tolist()


@fused
def modified_second_kind(order: int, input: Tensor, scaled: bool) -> Tensor:
    def near(x: Tensor) -> Tensor:
        value = _logarithmic_series(order, 1, x) * (2 * order - 1)
        return value * E.exp(x) if scaled else value

    def far(x: Tensor) -> Tensor:  # the series cancels early, so this integrates a Gaussian by the trapezoid rule
        inverse, total = 1 / x, E.full((), 0, x.dtype)
        for node in (np.arange(18) * 0.35).tolist():
            weight = (0.7 if node else 0.35) * math.exp(-(node**2))
            total += (inverse * (order * node**2 * weight) + weight) / E.sqrt(inverse * (node**2 / 2) + 1)
        value = total / (math.sqrt(2) * E.sqrt(x))
        return value if scaled else value * E.exp(-x)

    return in_double(lambda x: either(x < 2, x, (near, 1), (far, 2)), input)


def bessel_i0(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return modified_first_kind(0, x, scaled=False)


class BesselI0(Primitive):
    __call__ = staticmethod(bessel_i0)


def i0(input: Tensor) -> Tensor:
    """The same as `bessel_i0`."""
    return bessel_i0(input)


def bessel_i0e(x: Tensor) -> Tensor:
    """exp(-|x|) * bessel_i0(x), without overflow."""
    return modified_first_kind(0, x, scaled=True)


class BesselI0e(Primitive):
    __call__ = staticmethod(bessel_i0e)


def bessel_i1(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return modified_first_kind(1, x, scaled=False)


class BesselI1(Primitive):
    __call__ = staticmethod(bessel_i1)


def bessel_i1e(x: Tensor) -> Tensor:
    """exp(-|x|) * bessel_i1(x), without overflow."""
    return modified_first_kind(1, x, scaled=True)


class BesselI1e(Primitive):
    __call__ = staticmethod(bessel_i1e)


def bessel_j0(x: Tensor) -> Tensor:
    """The Bessel function of the first kind and order 0."""
    return first_kind(0, x)


class BesselJ0(Primitive):
    __call__ = staticmethod(bessel_j0)


def bessel_j1(x: Tensor) -> Tensor:
    """The Bessel function of the first kind and order 1."""
    return first_kind(1, x)


class BesselJ1(Primitive):
    __call__ = staticmethod(bessel_j1)


def bessel_y0(x: Tensor) -> Tensor:
    """The Bessel function of the second kind and order 0."""
    return second_kind(0, x)


class BesselY0(Primitive):
    __call__ = staticmethod(bessel_y0)


def bessel_y1(x: Tensor) -> Tensor:
    """The Bessel function of the second kind and order 1."""
    return second_kind(1, x)


class BesselY1(Primitive):
    __call__ = staticmethod(bessel_y1)


def bessel_k0(x: Tensor) -> Tensor:
    """The modified Bessel function of the second kind and order 0.

    >>> round(ops.bessel_k0(Tensor(1.0)).item(), 3)
    0.421
    """
    return modified_second_kind(0, x, scaled=False)


class BesselK0(Primitive):
    __call__ = staticmethod(bessel_k0)


def bessel_k0e(x: Tensor) -> Tensor:
    """exp(x) * bessel_k0(x), without underflow.

    >>> round(ops.bessel_k0e(Tensor(1.0)).item(), 3)
    1.144
    """
    return modified_second_kind(0, x, scaled=True)


class BesselK0e(Primitive):
    __call__ = staticmethod(bessel_k0e)


def bessel_k1(x: Tensor) -> Tensor:
    """The modified Bessel function of the second kind and order 1.

    >>> round(ops.bessel_k1(Tensor(1.0)).item(), 3)
    0.602
    """
    return modified_second_kind(1, x, scaled=False)


class BesselK1(Primitive):
    __call__ = staticmethod(bessel_k1)


def bessel_k1e(x: Tensor) -> Tensor:
    """exp(x) * bessel_k1(x), without underflow.

    >>> round(ops.bessel_k1e(Tensor(1.0)).item(), 3)
    1.636
    """
    return modified_second_kind(1, x, scaled=True)


class BesselK1e(Primitive):
    __call__ = staticmethod(bessel_k1e)
