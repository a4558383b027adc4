"""From spectrograms back to waveforms, and the changes of speed and pitch that go that way."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._arguments import DataError
from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.transform import Transform
from ._options import BorderType, WindowType, signal
from ._spectra import Spectrogram, as_parts, parts_of
from ._waveforms import Resample

__all__ = ["GriffinLim", "InverseSpectrogram", "PhaseVocoder", "PitchShift", "TimeStretch"]


def _fitted(x: Array, length: int) -> Array:
    """Cut, or padded with zeros at the end."""
    return np.pad(x[..., :length], [(0, 0)] * (x.ndim - 1) + [(0, max(length - x.shape[-1], 0))])


def _overlapped(frames: Array, hop: int) -> Array:
    """The sum of (..., frames, samples), each `hop` later than the last."""
    *leading, count, size = frames.shape
    hops = -(-size // hop)
    pieces, total = _fitted(frames, hops * hop), np.zeros((*leading, count + hops - 1, hop))
    for i in range(hops):
        total[..., i : i + count, :] += pieces[..., i * hop : (i + 1) * hop]
    return total.reshape(*leading, -1)[..., : (count - 1) * hop + size]


def _waveform(call: str, analysis: Spectrogram, spectrum: Array, length: int | None) -> Array:
    """The signal whose transform by `analysis` is nearest to the complex `spectrum`."""
    size, hop, taper = analysis.n_fft, analysis.hop_length, analysis._taper
    if spectrum.shape[-2] != (expected := size // 2 + 1 if analysis.onesided else size):
        raise DataError(f"{call}: an n_fft of {size} needs {expected} frequencies, not {spectrum.shape[-2]}.")
    frames = np.fft.irfft(spectrum.swapaxes(-1, -2)[..., : size // 2 + 1], size) * taper
    weights = _overlapped(np.broadcast_to(taper**2, frames.shape[-2:]), hop)
    start = analysis.pad + size // 2 * analysis.center
    kept = slice(start, len(weights) - start if length is None else start + length)
    if (weights[kept] < 1e-11 * weights.max())[: len(weights) - 2 * start].any():
        raise DataError(f"{call}: some samples are under no window. Use center=True, and a hop below win_length.")
    x = _overlapped(frames, hop)[..., kept] / np.maximum(weights[kept], 1e-11 * weights.max())
    return x if length is None else _fitted(x, length)


def _spectrum(call: str, value: Any) -> tuple[Array, np.dtype[Any]]:
    real, imaginary = parts_of(call, signal(call, value, "frequencies", "frames", "2"))
    return real + np.complex128(1j) * imaginary.astype(np.float64), real.dtype


class InverseSpectrogram(Transform):
    """Undo a `Spectrogram` with `power=0` and these arguments: from (..., frequencies, frames, 2) to (..., time).

    `length` is that of the waveform. Without it, the samples after the middle of the last frame are left out.

    >>> parts = ds.audio.Spectrogram(4, power=0)(np.array([1.0, 2.0, 3.0, 4.0, 5.0]))
    >>> ds.audio.InverseSpectrogram(5, n_fft=4)(parts).round(3).tolist()
    [1.0, 2.0, 3.0, 4.0, 5.0]
    """

    def __init__(
        self,
        length: int | None = None,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        pad: int = 0,
        window: WindowType = WindowType.HANN,
        normalized: bool = False,
        center: bool = True,
        pad_mode: BorderType = BorderType.REFLECT,
        onesided: bool = True,
    ) -> None:
        self.length = check.optional_integer("length", length, 0) or None
        self._analysis = Spectrogram(
            n_fft, win_length, hop_length, pad, window, 0, normalized, center, pad_mode, onesided
        )

    def _one(self, value: Any, draws: Draws) -> Array:
        spectrum, dtype = _spectrum(self._name, value)
        return _waveform(self._name, self._analysis, spectrum, self.length).astype(dtype)


class GriffinLim(Transform):
    """Find a waveform for a `Spectrogram` of magnitudes to the `power`, by refining its phases `n_iter` times.

    The phases start at random, or at 0 with `rand_init=False`. `momentum` speeds the search up.

    >>> ds.audio.GriffinLim(n_fft=16, length=40)(ds.audio.Spectrogram(16)(np.ones(40))).shape
    (40,)
    """

    def __init__(
        self,
        n_fft: int = 400,
        n_iter: int = 32,
        win_length: int | None = None,
        hop_length: int | None = None,
        window_type: WindowType = WindowType.HANN,
        power: float = 2.0,
        momentum: float = 0.99,
        length: int | None = None,
        rand_init: bool = True,
    ) -> None:
        self._analysis = Spectrogram(n_fft, win_length, hop_length, window=window_type)
        self.n_iter, self.power = check.integer("n_iter", n_iter, 1), check.positive("power", power)
        self.momentum, self.rand_init = check.non_negative("momentum", momentum), check.flag("rand_init", rand_init)
        self.length = check.optional_integer("length", length, 0) or None

    def _one(self, value: Any, draws: Draws) -> Array:
        x, analysis = signal(self._name, value, "frequencies", "frames"), self._analysis
        if x.min() < 0:
            raise DataError(f"{self._name}: magnitudes cannot be negative, but one is {x.min()}. Are they decibels?")
        magnitudes, previous = x.astype(np.float64) ** (1 / self.power), np.zeros(())
        phases = np.exp(2j * math.pi * self.rand_init * draws.generator().random(x.shape))
        for _ in range(self.n_iter):
            guess = _waveform(self._name, analysis, magnitudes * phases, None)
            rebuilt = analysis._complex(guess)
            phases = rebuilt - previous * (self.momentum / (1 + self.momentum))
            phases, previous = phases / (np.abs(phases) + 1e-16), rebuilt
        return _waveform(self._name, analysis, magnitudes * phases, self.length).astype(x.dtype)


def _stretched(spectrum: Array, rate: float, advance: Array) -> Array:
    """Read the frames at steps of `rate`: magnitudes are interpolated, and each phase keeps its speed of turning."""
    steps = np.arange(0, spectrum.shape[-1], rate)
    before, share = steps.astype(np.intp), steps % 1
    extended = _fitted(spectrum, spectrum.shape[-1] + 2)
    magnitudes, angles = np.abs(extended), np.angle(extended)
    surprise = angles[..., before + 1] - angles[..., before] - advance
    turns = advance + surprise - 2 * math.pi * np.round(surprise / (2 * math.pi))
    phases = np.concatenate([angles[..., :1], turns[..., :-1]], -1).cumsum(-1)
    return (share * magnitudes[..., before + 1] + (1 - share) * magnitudes[..., before]) * np.exp(1j * phases)


class PhaseVocoder(Transform):
    """Play a spectrogram of shape (..., frequencies, frames, 2) `rate` times as fast, at the same pitch.

    `phase_advance`, of shape (frequencies, 1), holds the radians that each frequency turns from a frame to the next.
    """

    def __init__(self, rate: float, phase_advance: Array) -> None:
        self.rate, self.phase_advance = check.positive("rate", rate), np.array(phase_advance, np.float64)

    def _one(self, value: Any, draws: Draws) -> Array:
        spectrum, dtype = _spectrum(self._name, value)
        if self.phase_advance.shape != (spectrum.shape[-2], 1):
            found = f"there are {spectrum.shape[-2]} frequencies, but the phase advance has the shape"
            raise DataError(f"{self._name}: {found} {self.phase_advance.shape}.")
        result = spectrum if self.rate == 1 else _stretched(spectrum, self.rate, self.phase_advance)
        return as_parts(result).astype(dtype)


class TimeStretch(PhaseVocoder):
    """A `PhaseVocoder` for `n_freq` frequencies and frames that are `hop_length` apart, by default `n_freq - 1`.

    >>> ds.audio.TimeStretch(n_freq=5, fixed_rate=2.0)(np.ones((5, 8, 2))).shape
    (5, 4, 2)
    """

    def __init__(self, hop_length: int | None = None, n_freq: int = 201, fixed_rate: float | None = None) -> None:
        hop = check.optional_integer("hop_length", hop_length) or check.integer("n_freq", n_freq, 1) - 1
        rate = 1.0 if fixed_rate is None else check.positive("fixed_rate", fixed_rate)
        super().__init__(rate, np.linspace(0, math.pi * hop, check.integer("n_freq", n_freq, 1))[:, None])


class PitchShift(Transform):
    """Raise the pitch of (..., time) by `n_steps`, of which `bins_per_octave` make an octave, and keep its length.

    The other arguments are those of a `Spectrogram`, but `hop_length` is by default a quarter of a window.

    >>> ds.audio.PitchShift(16000, 4)(np.ones(2000)).shape
    (2000,)
    """

    def __init__(
        self,
        sample_rate: int,
        n_steps: int,
        bins_per_octave: int = 12,
        n_fft: int = 512,
        win_length: int | None = None,
        hop_length: int | None = None,
        window: WindowType = WindowType.HANN,
    ) -> None:
        octaves = check.finite("n_steps", n_steps) / check.integer("bins_per_octave", bins_per_octave, 1)
        self._rate = 2 ** -check.number("n_steps / bins_per_octave", octaves, -8, 8)
        hop = hop_length or check.integer("win_length", win_length or n_fft, 4) // 4
        self._analysis = Spectrogram(n_fft, win_length, hop, window=window)
        self._advance = 2 * math.pi * hop * np.fft.rfftfreq(n_fft)[:, None]
        self._resample = Resample(int(check.integer("sample_rate", sample_rate, 1) / self._rate), sample_rate)

    def _one(self, value: Any, draws: Draws) -> Array:
        x = signal(self._name, value, "time")
        slowed = _stretched(self._analysis._complex(x), self._rate, self._advance)
        longer = _waveform(self._name, self._analysis, slowed, max(round(x.shape[-1] / self._rate), 1))
        return _fitted(self._resample._one(longer, draws), x.shape[-1]).astype(x.dtype)
