"""Transforms from one waveform to another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sporo._core.extension import check

from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.transform import Transform
from ._options import ResampleMethod, option, signal
from ._spectra import padded

__all__ = ["MuLawDecoding", "MuLawEncoding", "Resample"]

_GATHERED = 1 << 16  # numbers that are copied out at a time, few enough to stay in the cache


class Resample(Transform):
    """Change the sample rate of (..., time), through a windowed sinc filter. The rates are whole numbers.

    The filter spans `lowpass_filter_width` zero crossings on each side, and cuts off at `rolloff` times half the lower
    rate. `beta` is that of Kaiser's window.

    >>> ds.audio.Resample(48000, 16000)(np.ones(300)).shape
    (100,)
    """

    def __init__(
        self,
        orig_freq: float = 16000,
        new_freq: float = 16000,
        resample_method: ResampleMethod = ResampleMethod.SINC_INTERPOLATION,
        lowpass_filter_width: int = 6,
        rolloff: float = 0.99,
        beta: float | None = None,
    ) -> None:
        if check.positive("orig_freq", orig_freq) % 1 or check.positive("new_freq", new_freq) % 1:
            raise check.error(ValueError, f"the rates must be whole numbers, not {orig_freq} and {new_freq}.")
        common, crossings = (
            math.gcd(int(orig_freq), int(new_freq)),
            check.integer("lowpass_filter_width", lowpass_filter_width, 1),
        )
        self._old, self._new = int(orig_freq) // common, int(new_freq) // common
        cutoff = min(1, self._new / self._old) * check.number("rolloff", rolloff, 0, 1, "(]")
        self._reach = math.ceil(crossings / cutoff)
        # A row for each place that an output can have between two inputs.
        distances = np.arange(-self._reach, self._reach + 1) - np.arange(self._new)[:, None] / self._new
        share = np.clip(distances * cutoff / crossings, -1, 1)
        if option("resample_method", resample_method, ResampleMethod) == "kaiser_window":
            beta = 14.769656459379492 if beta is None else check.finite("beta", beta)
            window = np.i0(beta * np.sqrt(1 - share**2)) / np.i0(beta)
        else:
            window = np.cos(share * math.pi / 2) ** 2
        self._filters = np.sinc(share * crossings) * window * cutoff

    def _one(self, value: Any, draws: Draws) -> Array:
        x = signal(self._name, value, "time")
        if self._old == self._new:
            return x
        windows = sliding_window_view(padded(x, self._reach), 2 * self._reach + 1, -1)
        result = np.empty((*x.shape[:-1], -(-x.shape[-1] * self._new // self._old)), x.dtype)
        step = max(_GATHERED // windows[..., 0, :].size, 1)
        for first in range(0, result.shape[-1], step):
            starts, phases = np.divmod(np.arange(first, min(first + step, result.shape[-1])) * self._old, self._new)
            filters = self._filters[phases].astype(x.dtype, copy=False)
            result[..., first : first + step] = np.einsum("...ij,ij->...i", windows[..., starts, :], filters)
        return result


class MuLawEncoding(Transform):
    """Take samples in [-1, 1] to int32 levels in [0, quantization_channels), which are closest together near silence.

    >>> ds.audio.MuLawEncoding()(np.array([-1.0, 0.0, 1.0])).tolist()
    [0, 128, 255]
    """

    def __init__(self, quantization_channels: int = 256) -> None:
        self.quantization_channels = check.integer("quantization_channels", quantization_channels, 2)

    def _one(self, value: Any, draws: Draws) -> Array:
        x, mu = signal(self._name, value, "time"), self.quantization_channels - 1
        compressed = np.sign(x) * np.log1p(mu * np.abs(x)) / math.log1p(mu)
        return ((compressed + 1) / 2 * mu + 0.5).astype(np.int32)


class MuLawDecoding(MuLawEncoding):
    """Take the levels of `MuLawEncoding` back to samples.

    >>> ds.audio.MuLawDecoding()(np.array([0, 255])).round(3).tolist()
    [-1.0, 1.0]
    """

    def _one(self, value: Any, draws: Draws) -> Array:
        mu = self.quantization_channels - 1
        compressed = signal(self._name, value, "time") / mu * 2 - 1
        return np.sign(compressed) * np.expm1(np.abs(compressed) * math.log1p(mu)) / mu
