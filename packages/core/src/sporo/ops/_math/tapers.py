"""Window functions. A periodic one is the symmetric one of length + 1 without its last value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import constant
from sporo._core.dispatch.fusing import fused
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.creation import dtype_or
from sporo.ops._functional.primitive import Primitive

__all__ = [
    "BartlettWindow", "BlackmanWindow", "HammingWindow", "bartlett_window", "blackman_window", "hamming_window",
    "hann_window", "kaiser_window",
]  # fmt: skip


def _window(length: int, periodic: bool, dtype: Type | None, shape: Callable[[Any], Any]) -> Tensor:
    """`shape` is a function on [-1, 1]."""
    length, dtype = check.integer("window_length", length, minimum=0), dtype_or(dtype, dtypes.float32)
    if not dtype.is_floating_point:
        raise check.error(TypeError, f"the dtype must be floating, not {dtype}.")
    return constant(np.ones(1) if length == 1 else shape(np.linspace(-1, 1, length, endpoint=not periodic)), dtype)


@fused
def bartlett_window(window_length: int, periodic: bool = True, *, dtype: Type | None = None) -> Tensor:
    """A triangle."""
    return _window(window_length, periodic, dtype, lambda t: 1 - abs(t))


class BartlettWindow(Primitive, calls=bartlett_window):
    _function = staticmethod(bartlett_window)

    def __init__(self, periodic: bool = True, dtype: Type = dtypes.float32) -> None:
        self.periodic, self.dtype = periodic, dtype

    def __call__(self, window_length: Any) -> Tensor:
        return self._function(window_length, self.periodic, dtype=self.dtype)


@fused
def blackman_window(window_length: int, periodic: bool = True, *, dtype: Type | None = None) -> Tensor:
    """Blackman's sum of three cosines."""
    return _window(
        window_length, periodic, dtype, lambda t: 0.42 + 0.5 * np.cos(np.pi * t) + 0.08 * np.cos(2 * np.pi * t)
    )


class BlackmanWindow(BartlettWindow, calls=blackman_window):
    _function = staticmethod(blackman_window)


@fused
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, *, dtype: Type | None = None
) -> Tensor:
    """A cosine of height `beta`, raised by `alpha`."""
    return _window(window_length, periodic, dtype, lambda t: alpha + beta * np.cos(np.pi * t))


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
    return _window(window_length, periodic, dtype, lambda t: np.i0(beta * np.sqrt(1 - t * t)) / np.i0(beta))
