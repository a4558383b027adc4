"""Recursive filters, which SciPy runs. The named ones are those of SoX and of Bristow-Johnson's cookbook."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.libraries import from_extra
from .._engine.transform import Transform
from ._options import signal

__all__ = [
    "AllpassBiquad", "BandBiquad", "BandpassBiquad", "BandrejectBiquad", "BassBiquad", "Biquad", "DeemphBiquad",
    "EqualizerBiquad", "Filtfilt", "HighpassBiquad", "LFilter", "LowpassBiquad", "Overdrive", "RiaaBiquad",
    "TrebleBiquad",
]  # fmt: skip

_DEEMPHASIS = {44100: (5283, 0.4845, -9.477), 48000: (5356, 0.479, -9.62)}  # a shelf's frequency, slope and gain
_RIAA = {  # two zeros, and two poles
    44100: ((-0.2014898, 0.9233820), (0.7083149, 0.9924091)),
    48000: ((-0.1766069, 0.9321590), (0.7396325, 0.9931330)),
    88200: ((-0.1168735, 0.9648312), (0.8590646, 0.9964002)),
    96000: ((-0.1141486, 0.9676817), (0.8699137, 0.9966946)),
}


class LFilter(Transform):
    """Filter (..., time) so that the sum of `a_coeffs[k] * y[n - k]` equals that of `b_coeffs[k] * x[n - k]`.

    With `clamp`, the result is then cut to [-1, 1]. Like every filter, it needs the extra `scipy`.

    >>> ds.audio.LFilter([1.0, -0.5], [1.0, 0.0])(np.array([1.0, 0.0, 0.0])).tolist()
    [1.0, 0.5, 0.25]
    """

    def __init__(self, a_coeffs: Sequence[float], b_coeffs: Sequence[float], clamp: bool = True) -> None:
        self.a_coeffs = [check.finite("each of a_coeffs", each) for each in a_coeffs]
        self.b_coeffs = [check.finite("each of b_coeffs", each) for each in b_coeffs]
        if not (self.a_coeffs and self.b_coeffs and self.a_coeffs[0]):
            raise check.error(ValueError, "both lists need a coefficient, and the first of a must not be 0.")
        self.clamp = check.flag("clamp", clamp)
        self._lfilter = from_extra(self._name, "scipy.signal", "scipy").lfilter

    def _filtered(self, x: Array) -> Array:
        return self._lfilter(self.b_coeffs, self.a_coeffs, x)  # in float64, as a recursion adds up its rounding

    def _one(self, value: Any, draws: Draws) -> Array:
        y = self._filtered(x := signal(self._name, value, "time"))
        return (y.clip(-1, 1) if self.clamp else y).astype(x.dtype, order="C")


class Filtfilt(LFilter):
    """`LFilter` forwards and then backwards, which delays nothing. Both passes start from silence."""

    def _filtered(self, x: Array) -> Array:
        return super()._filtered(super()._filtered(x)[..., ::-1])[..., ::-1]


class Biquad(LFilter):
    """An `LFilter` of the second order. Its result is cut to [-1, 1], as is that of each named biquad."""

    def __init__(self, b0: float, b1: float, b2: float, a0: float, a1: float, a2: float) -> None:
        super().__init__([a0, a1, a2], [b0, b1, b2])


def _angle(sample_rate: int, name: str, hertz: float) -> float:
    """Radians for each sample. Past half the rate, the formulas give filters whose output grows without bound."""
    rate = check.integer("sample_rate", sample_rate, 1)
    return 2 * math.pi * check.number(name, hertz, 0, rate / 2) / rate


def _resonance(sample_rate: int, name: str, hertz: float, Q: float) -> tuple[float, float]:
    """The cookbook's cos(w0) and alpha."""
    angle = _angle(sample_rate, name, hertz)
    return math.cos(angle), math.sin(angle) / (2 * check.positive("Q", Q))


def _poles(cosine: float, alpha: float) -> tuple[float, float, float]:
    return 1 + alpha, -2 * cosine, 1 - alpha


def _root_of_gain(decibels: float) -> float:
    return 10 ** (check.finite("gain", decibels) / 40)


def _shelf(side: int, cosine: float, alpha: float, gain: float) -> tuple[float, ...]:
    """The six coefficients of a gain above the frequency for a `side` of 1, or below it for -1."""
    root = _root_of_gain(gain)
    width = 2 * math.sqrt(root) * alpha

    def terms(sign: int) -> tuple[float, ...]:
        middle = root + 1 + sign * (root - 1) * cosine
        return middle + width, -2 * (sign * (root - 1) + (root + 1) * cosine), middle - width

    return *(root * term for term in terms(side)), *terms(-side)


class LowpassBiquad(Biquad):
    """Keep what is below `cutoff_freq` hertz. `Q` is the gain at that frequency.

    >>> ds.audio.LowpassBiquad(8000, 1000)(np.full(50, 0.5))[-1].round(3).item()
    0.5
    """

    def __init__(self, sample_rate: int, cutoff_freq: float, Q: float = 0.707) -> None:
        cosine, alpha = _resonance(sample_rate, "cutoff_freq", cutoff_freq, Q)
        super().__init__((1 - cosine) / 2, 1 - cosine, (1 - cosine) / 2, *_poles(cosine, alpha))


class HighpassBiquad(Biquad):
    """Keep what is above `cutoff_freq` hertz. `Q` is the gain at that frequency."""

    def __init__(self, sample_rate: int, cutoff_freq: float, Q: float = 0.707) -> None:
        cosine, alpha = _resonance(sample_rate, "cutoff_freq", cutoff_freq, Q)
        super().__init__((1 + cosine) / 2, -1 - cosine, (1 + cosine) / 2, *_poles(cosine, alpha))


class AllpassBiquad(Biquad):
    """Keep every amplitude and shift the phases, by half a turn at `central_freq` hertz."""

    def __init__(self, sample_rate: int, central_freq: float, Q: float = 0.707) -> None:
        poles = _poles(*_resonance(sample_rate, "central_freq", central_freq, Q))
        super().__init__(*poles[::-1], *poles)


class BandpassBiquad(Biquad):
    """Keep a band around `central_freq` hertz, narrower as `Q` grows. Its peak is 1, or with `const_skirt_gain` Q."""

    def __init__(self, sample_rate: int, central_freq: float, Q: float = 0.707, const_skirt_gain: bool = False) -> None:
        cosine, alpha = _resonance(sample_rate, "central_freq", central_freq, Q)
        gain = alpha * Q if check.flag("const_skirt_gain", const_skirt_gain) else alpha
        super().__init__(gain, 0, -gain, *_poles(cosine, alpha))


class BandrejectBiquad(Biquad):
    """Remove a band around `central_freq` hertz, narrower as `Q` grows."""

    def __init__(self, sample_rate: int, central_freq: float, Q: float = 0.707) -> None:
        cosine, alpha = _resonance(sample_rate, "central_freq", central_freq, Q)
        super().__init__(1, -2 * cosine, 1, *_poles(cosine, alpha))


class BandBiquad(Biquad):
    """A resonator at `central_freq` hertz, with a peak of 1. With `noise`, it keeps the power of white noise."""

    def __init__(self, sample_rate: int, central_freq: float, Q: float = 0.707, noise: bool = False) -> None:
        angle = _angle(sample_rate, "central_freq", central_freq)
        a2 = math.exp(-angle / check.positive("Q", Q))
        a1 = -4 * a2 / (1 + a2) * math.cos(angle)
        if check.flag("noise", noise):
            gain = math.sqrt(((1 + a2) ** 2 - a1**2) * (1 - a2) / (1 + a2))
        else:
            gain = math.sqrt(1 - a1**2 / (4 * a2)) * (1 - a2)
        super().__init__(gain, 0, 0, 1, a1, a2)


class EqualizerBiquad(Biquad):
    """Add `gain` decibels to a band around `center_freq` hertz, narrower as `Q` grows."""

    def __init__(self, sample_rate: int, center_freq: float, gain: float, Q: float = 0.707) -> None:
        (cosine, alpha), root = _resonance(sample_rate, "center_freq", center_freq, Q), _root_of_gain(gain)
        super().__init__(*_poles(cosine, alpha * root), *_poles(cosine, alpha / root))


class BassBiquad(Biquad):
    """Add `gain` decibels below `central_freq` hertz."""

    def __init__(self, sample_rate: int, gain: float, central_freq: float = 100.0, Q: float = 0.707) -> None:
        super().__init__(*_shelf(-1, *_resonance(sample_rate, "central_freq", central_freq, Q), gain))


class TrebleBiquad(Biquad):
    """Add `gain` decibels above `central_freq` hertz."""

    def __init__(self, sample_rate: int, gain: float, central_freq: float = 3000, Q: float = 0.707) -> None:
        super().__init__(*_shelf(1, *_resonance(sample_rate, "central_freq", central_freq, Q), gain))


class DeemphBiquad(TrebleBiquad):
    """Undo the raised treble of a compact disc, at a `sample_rate` of 44100, or of a digital tape, at 48000."""

    def __init__(self, sample_rate: int) -> None:
        hertz, slope, gain = _DEEMPHASIS[check.choice("sample_rate", sample_rate, _DEEMPHASIS)]
        root = _root_of_gain(gain)
        super().__init__(sample_rate, gain, hertz, ((root + 1 / root) * (1 / slope - 1) + 2) ** -0.5)


class RiaaBiquad(Biquad):
    """The playback curve of a vinyl record, with a gain of 1 at 1 kHz. The rate is 44100, 48000, 88200 or 96000."""

    def __init__(self, sample_rate: int) -> None:
        b, a = map(np.poly, _RIAA[check.choice("sample_rate", sample_rate, _RIAA)])
        z = cmath.exp(2j * math.pi * 1000 / sample_rate)
        super().__init__(*b * abs(np.polyval(a, z) / np.polyval(b, z)), *a)


class Overdrive(LFilter):
    """Distort as an overloaded amplifier does: `gain` is in decibels, and `color` adds even harmonics."""

    def __init__(self, gain: float = 20.0, color: float = 20.0) -> None:
        self.gain, self.color = check.number("gain", gain, 0, 100), check.number("color", color, 0, 100)
        super().__init__([1, -0.995], [1, -1])  # removes the offset that `color` adds

    def _filtered(self, x: Array) -> Array:
        driven = (x * 10 ** (self.gain / 20) + self.color / 200).clip(-1, 1)
        return 0.5 * x + 0.75 * super()._filtered(driven - driven**3 / 3)
