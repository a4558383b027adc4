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

__all__ = [
    "LFCC", "MFCC", "InverseMelScale", "MelScale", "MelSpectrogram", "SpectralCentroid", "create_dct", "linear_fbanks",
    "melscale_fbanks",
]  # fmt: skip

_SLANEY_STEP = math.log(6.4) / 27  # above 1 kHz, which is 15 mels


def _mels(hertz: float, scale: MelType) -> float:
    if scale == "htk":
        return 2595 * math.log10(1 + hertz / 700)
    return hertz * 0.015 if hertz < 1000 else 15 + math.log(hertz / 1000) / _SLANEY_STEP


def _hertz(mels: Array, scale: MelType) -> Array:
    if scale == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    return np.where(mels < 15, mels / 0.015, 1000 * np.exp(_SLANEY_STEP * (mels - 15)))


def _triangles(corners: Array, n_freqs: int, sample_rate: int) -> Array:
    bins = np.linspace(0, check.integer("sample_rate", sample_rate, 1) // 2, check.integer("n_freqs", n_freqs, 1))
    rising = (bins[:, None] - corners[:-2]) / np.diff(corners)[:-1]
    falling = (corners[2:] - bins[:, None]) / np.diff(corners)[1:]
    return np.maximum(np.minimum(rising, falling), 0)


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
    corners = _hertz(np.linspace(_mels(low, scale), _mels(high, scale), check.integer("n_mels", n_mels, 1) + 2), scale)
    peaks = 2 / (corners[2:] - corners[:-2]) if option("norm", norm, NormType) == "slaney" else 1
    return (_triangles(corners, n_freqs, sample_rate) * peaks).astype(np.float32)


def linear_fbanks(n_freqs: int, f_min: float, f_max: float, n_filter: int, sample_rate: int) -> Array:
    """Triangular filters, evenly spaced from `f_min` to `f_max` hertz, as a float32 (n_freqs, n_filter) matrix.

    >>> ds.audio.linear_fbanks(5, 0.0, 4000.0, 1, 8000).T.tolist()
    [[0.0, 0.5, 1.0, 0.5, 0.0]]
    """
    high = check.number("f_max", f_max, check.non_negative("f_min", f_min), math.inf, "()")
    corners = np.linspace(f_min, high, check.integer("n_filter", n_filter, 1) + 2)
    return _triangles(corners, n_freqs, sample_rate).astype(np.float32)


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


class InverseMelScale(Transform):
    """Find a spectrogram of `n_stft` frequencies, with no negative value, whose `MelScale` is nearest to the input.

    The search takes at most `max_iter` steps. It ends when a frame's squared error is on average below
    `tolerance_loss`, or changes by less than `tolerance_change` times itself. It chooses its own steps, so `sgdargs`
    is refused.

    >>> ds.audio.InverseMelScale(201, n_mels=8)(np.ones((8, 3))).shape
    (201, 3)
    """

    def __init__(
        self,
        n_stft: int,
        n_mels: int = 128,
        sample_rate: int = 16000,
        f_min: float = 0.0,
        f_max: float | None = None,
        max_iter: int = 100000,
        tolerance_loss: float = 1e-5,
        tolerance_change: float = 1e-8,
        sgdargs: None = None,
        norm: NormType = NormType.NONE,
        mel_type: MelType = MelType.HTK,
    ) -> None:
        check.choice("sgdargs", sgdargs or None, (None,))
        self._filters = MelScale(n_mels, sample_rate, f_min, f_max, n_stft, norm, mel_type)._filters.astype(np.float64)
        curvatures = self._filters.T @ self._filters.sum(1, keepdims=True)  # bounds, as no weight is negative
        self._inverse, self._step = np.linalg.pinv(self._filters, 1e-6), 1 / np.where(curvatures, curvatures, 1)
        self.max_iter = check.integer("max_iter", max_iter, 1)
        self.tolerance_loss = check.positive("tolerance_loss", tolerance_loss)
        self.tolerance_change = check.positive("tolerance_change", tolerance_change)

    def _one(self, value: Any, draws: Draws) -> Array:
        mels, filters = signal(self._name, value, "mels", "frames"), self._filters
        if mels.shape[-2] != len(filters):
            raise DataError(f"{self._name}: n_mels is {len(filters)}, but there are {mels.shape[-2]}.")
        found = ahead = np.maximum(self._inverse @ mels, 0)
        last_loss = math.inf
        for i in range(self.max_iter):  # projected gradient descent, with Nesterov's momentum
            error = filters @ ahead - mels
            previous, found = found, np.maximum(ahead - self._step * (filters.T @ error), 0)
            ahead, loss = found + i / (i + 3) * (found - previous), (error**2).sum(-2).mean()
            if not (loss >= self.tolerance_loss and abs(loss - last_loss) >= self.tolerance_change * loss):  # or is NaN
                break
            last_loss = loss
        return found.astype(mels.dtype)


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
        return self._cosines @ _logarithm(
            self._mels._one(signal(self._name, value, "time"), draws), self.log_mels, draws
        )


def _logarithm(bands: Array, natural: bool, draws: Draws) -> Array:
    return np.log(bands + 1e-6) if natural else AmplitudeToDB()._one(bands, draws)


class LFCC(Transform):
    """As `MFCC`, but through the `n_filter` filters of `linear_fbanks`: from (..., time) to (..., n_lfcc, frames).

    `speckwargs` are the arguments of the `Spectrogram`.

    >>> ds.audio.LFCC(n_lfcc=4)(np.ones(1000)).shape
    (4, 6)
    """

    def __init__(
        self,
        sample_rate: int = 16000,
        n_filter: int = 128,
        n_lfcc: int = 40,
        f_min: float = 0.0,
        f_max: float | None = None,
        dct_type: int = 2,
        norm: NormMode = NormMode.ORTHO,
        log_lf: bool = False,
        speckwargs: dict[str, Any] | None = None,
    ) -> None:
        self.dct_type, self.log_lf = check.choice("dct_type", dct_type, (2,)), check.flag("log_lf", log_lf)
        self._frames = frames = Spectrogram(**(speckwargs or {}))
        check.positive("power", frames.power)
        check.choice("onesided", frames.onesided, (True,))
        f_max = check.integer("sample_rate", sample_rate, 1) // 2 if f_max is None else f_max
        self._filters = linear_fbanks(frames.n_fft // 2 + 1, f_min, f_max, n_filter, sample_rate).T
        self._cosines = create_dct(check.integer("n_lfcc", n_lfcc, 1, n_filter), n_filter, norm).T

    def _one(self, value: Any, draws: Draws) -> Array:
        bands = self._filters @ self._frames._one(signal(self._name, value, "time"), draws)
        return self._cosines @ _logarithm(bands, self.log_lf, draws)


class SpectralCentroid(Transform):
    """The mean frequency of each frame of a `Spectrogram`, weighted by magnitude, as (..., 1, frames). Silence gives 0.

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
        total = magnitudes.sum(-2, keepdims=True)
        return self._hertz[None].astype(magnitudes.dtype) @ magnitudes / np.where(total, total, 1)
