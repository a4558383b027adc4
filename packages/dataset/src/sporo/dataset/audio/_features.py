"""Mel filters, and the features that are made with them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._arguments import DataError
from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.transform import Transform
from ._options import BorderType, MelType, NormMode, NormType, WindowType, option, signal
from ._spectra import AmplitudeToDB, Spectrogram

__all__ = ["MFCC", "MelScale", "MelSpectrogram", "SpectralCentroid", "create_dct", "melscale_fbanks"]

_SLANEY_STEP = math.log(6.4) / 27  # above 1 kHz, which is 15 mels


def _mels(hertz: float, scale: MelType) -> float:
    if scale == "htk":
        return 2595 * math.log10(1 + hertz / 700)
    return hertz * 0.015 if hertz < 1000 else 15 + math.log(hertz / 1000) / _SLANEY_STEP


def _hertz(mels: Array, scale: MelType) -> Array:
    if scale == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    return np.where(mels < 15, mels / 0.015, 1000 * np.exp(_SLANEY_STEP * (mels - 15)))


def melscale_fbanks(
    n_freqs: int,
    f_min: float,
    f_max: float,
    n_mels: int,
    sample_rate: int,
    norm: NormType = NormType.NONE,
    mel_type: MelType = MelType.HTK,
) -> Array:
    """Triangular filters, evenly spaced in mels from `f_min` to `f_max` hertz, as a float32 (n_freqs, n_mels) matrix.

    >>> ds.audio.melscale_fbanks(201, 0.0, 8000.0, 40, 16000).shape
    (201, 40)
    """
    scale, low = option("mel_type", mel_type, MelType), check.non_negative("f_min", f_min)
    high = check.number("f_max", f_max, low, math.inf, "()")
    bins = np.linspace(0, check.integer("sample_rate", sample_rate, 1) // 2, check.integer("n_freqs", n_freqs, 1))
    corners = _hertz(np.linspace(_mels(low, scale), _mels(high, scale), check.integer("n_mels", n_mels, 1) + 2), scale)
    rising = (bins[:, None] - corners[:-2]) / np.diff(corners)[:-1]
    falling = (corners[2:] - bins[:, None]) / np.diff(corners)[1:]
    peaks = 2 / (corners[2:] - corners[:-2]) if option("norm", norm, NormType) == "slaney" else 1
    return (np.maximum(np.minimum(rising, falling), 0) * peaks).astype(np.float32)


def create_dct(n_mfcc: int, n_mels: int, norm: NormMode = NormMode.NONE) -> Array:
    """The float32 (n_mels, n_mfcc) matrix that takes a row to the first terms of its cosine transform of type II.

    >>> ds.audio.create_dct(1, 2).tolist()
    [[2.0], [2.0]]
    """
    terms, places = np.arange(check.integer("n_mfcc", n_mfcc, 1)), np.arange(check.integer("n_mels", n_mels, 1))
    scale = np.sqrt(np.where(terms, 2, 1) / n_mels) if option("norm", norm, NormMode) == "ortho" else 2
    return (np.cos(math.pi / n_mels * (places[:, None] + 0.5) * terms) * scale).astype(np.float32)


class MelScale(Transform):
    """Take a spectrogram of `n_stft` frequencies to one of `n_mels`, through the filters of `melscale_fbanks`.

    `f_max` is by default half the sample rate.

    >>> ds.audio.MelScale(n_mels=8)(np.ones((201, 3))).shape
    (8, 3)
    """

    def __init__(
        self,
        n_mels: int = 128,
        sample_rate: int = 16000,
        f_min: float = 0.0,
        f_max: float | None = None,
        n_stft: int = 201,
        norm: NormType = NormType.NONE,
        mel_type: MelType = MelType.HTK,
    ) -> None:
        f_max = check.integer("sample_rate", sample_rate, 1) // 2 if f_max is None else f_max
        self._filters = melscale_fbanks(n_stft, f_min, f_max, n_mels, sample_rate, norm, mel_type).T

    def _one(self, value: Any, draws: Draws) -> Array:
        x = signal(self._name, value, "frequencies", "frames")
        if x.shape[-2] != self._filters.shape[1]:
            raise DataError(
                f"{self._name}: n_stft is {self._filters.shape[1]}, but there are {x.shape[-2]} frequencies."
            )
        return self._filters @ x


class MelSpectrogram(Transform):
    """A `Spectrogram` and then a `MelScale`, with their arguments: from (..., time) to (..., n_mels, frames).

    >>> ds.audio.MelSpectrogram(n_mels=8)(np.ones(1000)).shape
    (8, 6)
    """

    def __init__(
        self,
        sample_rate: int = 16000,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        f_min: float = 0.0,
        f_max: float | None = None,
        pad: int = 0,
        n_mels: int = 128,
        window: WindowType = WindowType.HANN,
        power: float = 2.0,
        normalized: bool = False,
        center: bool = True,
        pad_mode: BorderType = BorderType.REFLECT,
        onesided: bool = True,
        norm: NormType = NormType.NONE,
        mel_scale: MelType = MelType.HTK,
    ) -> None:
        power, onesided = check.positive("power", power), check.choice("onesided", onesided, (True,))
        self._frames = Spectrogram(n_fft, win_length, hop_length, pad, window, power, normalized, center, pad_mode)
        self._scale = MelScale(n_mels, sample_rate, f_min, f_max, n_fft // 2 + 1, norm, mel_scale)
        self.n_mels = n_mels

    def _one(self, value: Any, draws: Draws) -> Array:
        return self._scale._one(self._frames._one(signal(self._name, value, "time"), draws), draws)


class MFCC(Transform):
    """Mel-frequency cepstral coefficients: from (..., time) to (..., n_mfcc, frames).

    They are the cosine transform of a `MelSpectrogram`, whose arguments are `melkwargs`. That is taken in decibels, or
    with `log_mels` as its natural logarithm. `dct_type` must be 2.

    >>> ds.audio.MFCC(n_mfcc=4, melkwargs={"n_mels": 8})(np.ones(1000)).shape
    (4, 6)
    """

    def __init__(
        self,
        sample_rate: int = 16000,
        n_mfcc: int = 40,
        dct_type: int = 2,
        norm: NormMode = NormMode.ORTHO,
        log_mels: bool = False,
        melkwargs: dict[str, Any] | None = None,
    ) -> None:
        self.dct_type, self.log_mels = check.choice("dct_type", dct_type, (2,)), check.flag("log_mels", log_mels)
        self._mels = MelSpectrogram(sample_rate, **(melkwargs or {}))
        self._cosines = create_dct(check.integer("n_mfcc", n_mfcc, 1, self._mels.n_mels), self._mels.n_mels, norm).T

    def _one(self, value: Any, draws: Draws) -> Array:
        mels = self._mels._one(signal(self._name, value, "time"), draws)
        return self._cosines @ (np.log(mels + 1e-6) if self.log_mels else AmplitudeToDB()._one(mels, draws))


class SpectralCentroid(Transform):
    """The mean frequency of each frame of a `Spectrogram`, weighted by magnitude, as (..., 1, frames).

    >>> tone = np.sin(np.arange(64) * np.pi / 2)
    >>> ds.audio.SpectralCentroid(8000, n_fft=16)(tone)[0, 4].round().item()
    2000.0
    """

    def __init__(
        self,
        sample_rate: int,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        pad: int = 0,
        window: WindowType = WindowType.HANN,
    ) -> None:
        self._frames = Spectrogram(n_fft, win_length, hop_length, pad, window, power=1.0)
        self._hertz = np.linspace(0, check.integer("sample_rate", sample_rate, 1) // 2, n_fft // 2 + 1)

    def _one(self, value: Any, draws: Draws) -> Array:
        magnitudes = self._frames._one(signal(self._name, value, "time"), draws)
        return self._hertz[None].astype(magnitudes.dtype) @ magnitudes / magnitudes.sum(-2, keepdims=True)
