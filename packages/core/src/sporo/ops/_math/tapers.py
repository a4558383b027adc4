"""Window functions. A periodic one is the symmetric one of length + 1 without its last value."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import constant, peek
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import ramp
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.creation import dtype_or
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import polynomial

__all__ = [
    "BartlettWindow", "BlackmanWindow", "HammingWindow", "bartlett_window", "blackman_window", "hamming_window",
    "hann_window", "kaiser_window",
]  # fmt: skip


def _window(
    length: int, periodic: bool, dtype: Type | None, formula: Callable[..., Tensor], *parameters: Any
) -> Tensor:
    """`formula` takes float64 places from -span to span, the span, the dtype and the parameters.

    It is fused apart, so that it is one loop even where the places are too many to keep as a constant.
    """
    length, dtype = check.integer("window_length", length, minimum=0), dtype_or(dtype, dtypes.float32)
    if not dtype.is_floating_point:
        raise check.error(TypeError, f"the dtype must be floating, not {dtype}.")
    if length < 2:
        return E.full((length,), 1, dtype)
    span = length if periodic else length - 1
    return formula(ramp(-span, 2, length, dtypes.float64), span, dtype, *parameters)


@fused
def _triangle(places: Tensor, span: int, dtype: Type) -> Tensor:
    return E.cast(1 - abs(places / span), dtype)


@fused
def _cosines(places: Tensor, span: int, dtype: Type, *coefficients: float) -> Tensor:
    return E.cast(polynomial(coefficients, E.cos(places * (math.pi / span))), dtype)


def _kaiser(places: Tensor, span: int, dtype: Type, beta: float) -> Tensor:
    return constant(np.i0(beta * np.sqrt(1 - (peek(places) / span) ** 2)) / np.i0(beta), dtype)


@fused
def bartlett_window(window_length: int, periodic: bool = True, *, dtype: Type | None = None) -> Tensor:
    """A triangle."""
    return _window(window_length, periodic, dtype, _triangle)


class BartlettWindow(Primitive, calls=bartlett_window):
    _function = staticmethod(bartlett_window)

    def __init__(self, periodic: bool = True, dtype: Type = dtypes.float32) -> None:
        self.periodic, self.dtype = periodic, dtype

    def __call__(self, window_length: Any) -> Tensor:
        return self._function(window_length, self.periodic, dtype=self.dtype)


@fused
def blackman_window(window_length: int, periodic: bool = True, *, dtype: Type | None = None) -> Tensor:
    """Blackman's sum of three cosines."""
    return _window(window_length, periodic, dtype, _cosines, 0.34, 0.5, 0.16)  # cos(2 t) is 2 cos(t)**2 - 1


class BlackmanWindow(BartlettWindow, calls=blackman_window):
    _function = staticmethod(blackman_window)


@fused
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, *, dtype: Type | None = None
) -> Tensor:
    """A cosine of height `beta`, raised by `alpha`."""
    return _window(window_length, periodic, dtype, _cosines, alpha, beta)


class HammingWindow(Primitive, calls=hamming_window):
    def __init__(
        self, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, dtype: Type = dtypes.float32
    ) -> None:
        self.periodic, self.alpha, self.beta, self.dtype = periodic, alpha, beta, dtype

    def __call__(self, length: Any) -> Tensor:
        return hamming_window(length, self.periodic, self.alpha, self.beta, dtype=self.dtype)


def hann_window(window_length: int, periodic: bool = True, *, dtype: Type | None = None) -> Tensor:
    """A cosine that runs from 0 to 1 and back. Unlike the windows above, it is float64 by default."""
    return hamming_window(window_length, periodic, 0.5, 0.5, dtype=dtype or dtypes.float64)


@fused
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, *, dtype: Type | None = None
) -> Tensor:
    """Kaiser's window, which is narrower for a larger `beta`. It is float64 by default."""
    dtype = dtype or dtypes.float64
    return _window(window_length, periodic, dtype, _kaiser, beta)
