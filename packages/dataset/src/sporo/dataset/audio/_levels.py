"""Transforms that change the level of each sample of a waveform."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._arguments import DataError
from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.transform import Transform
from ._options import FadeShape, GainType, option, signal

__all__ = ["Contrast", "DCShift", "Fade", "Gain", "Vol"]

_RISES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda t: t,
    "exponential": lambda t: t * 2 ** (t - 1),
    "logarithmic": lambda t: np.minimum(np.log10(t + 0.1) + 1, 1),
    "quarter_sine": lambda t: np.sin(t * math.pi / 2),
    "half_sine": lambda t: (1 - np.cos(t * math.pi)) / 2,
}


class Gain(Transform):
    """Make a waveform `gain_db` decibels louder. The result may leave [-1, 1].

    >>> ds.audio.Gain(20)(np.array([0.5])).tolist()
    [5.0]
    """

    def __init__(self, gain_db: float = 1.0) -> None:
        self.gain_db = check.finite("gain_db", gain_db)

    def _one(self, value: Any, draws: Draws) -> Array:
        return signal(self._name, value, "time") * 10 ** (self.gain_db / 20)


class Vol(Transform):
    """Scale a waveform by `gain`, a ratio of amplitudes or of powers or a number of decibels, and cut it to [-1, 1].

    >>> ds.audio.Vol(4, ds.audio.GainType.POWER)(np.array([0.25, 0.75])).tolist()
    [0.5, 1.0]
    """

    def __init__(self, gain: float, gain_type: GainType = GainType.AMPLITUDE) -> None:
        self.gain, self.gain_type = check.finite("gain", gain), option("gain_type", gain_type, GainType)
        if self.gain_type == "db":
            self._factor = 10 ** (self.gain / 20)
        else:
            self._factor = check.non_negative("gain", gain) ** (0.5 if self.gain_type == "power" else 1)

    def _one(self, value: Any, draws: Draws) -> Array:
        return (signal(self._name, value, "time") * self._factor).clip(-1, 1)


class Fade(Transform):
    """Rise from silence over the first `fade_in_len` samples, and fall to it over the last `fade_out_len`.

    >>> ds.audio.Fade(3, 2)(np.ones(6)).tolist()
    [0.0, 0.5, 1.0, 1.0, 1.0, 0.0]
    """

    def __init__(self, fade_in_len: int = 0, fade_out_len: int = 0, fade_shape: FadeShape = FadeShape.LINEAR) -> None:
        self.fade_in_len = check.integer("fade_in_len", fade_in_len, 0)
        self.fade_out_len = check.integer("fade_out_len", fade_out_len, 0)
        self.fade_shape = option("fade_shape", fade_shape, FadeShape)

    def _one(self, value: Any, draws: Draws) -> Array:
        x, rise = signal(self._name, value, "time").copy(), _RISES[self.fade_shape]
        if (longer := max(self.fade_in_len, self.fade_out_len)) > (size := x.shape[-1]):
            raise DataError(f"{self._name}: a fade of {longer} samples does not fit in {size}.")
        x[..., : self.fade_in_len] *= rise(np.linspace(0, 1, self.fade_in_len))
        x[..., size - self.fade_out_len :] *= rise(np.linspace(1, 0, self.fade_out_len))
        return x


class Contrast(Transform):
    """Make samples in [-1, 1] sound louder and keep them in that range. `enhancement_amount` is from 0 to 100.

    >>> ds.audio.Contrast()(np.array([0.5, 1.0])).round(3).tolist()
    [0.707, 1.0]
    """

    def __init__(self, enhancement_amount: float = 75.0) -> None:
        self.enhancement_amount = check.number("enhancement_amount", enhancement_amount, 0, 100)

    def _one(self, value: Any, draws: Draws) -> Array:
        angle = signal(self._name, value, "time") * (math.pi / 2)
        return np.sin(angle + self.enhancement_amount / 750 * np.sin(4 * angle))


class DCShift(Transform):
    """Add `shift`, from -2 to 2, to each sample, and cut the result to [-1, 1].

    With a small `limiter_gain`, such as 0.05, the peaks that would pass `1 + limiter_gain` are squeezed, to no more
    than `1 - abs(shift) + limiter_gain`.

    >>> ds.audio.DCShift(0.5)(np.array([0.0, 0.75])).tolist()
    [0.5, 1.0]
    """

    def __init__(self, shift: float, limiter_gain: float | None = None) -> None:
        self.shift = check.number("shift", shift, -2, 2)
        self.limiter_gain = None if limiter_gain is None else check.finite("limiter_gain", limiter_gain)

    def _one(self, value: Any, draws: Draws) -> Array:
        x, gain = signal(self._name, value, "time"), self.limiter_gain
        shifted, size, side = (x + self.shift).clip(-1, 1), abs(self.shift), math.copysign(1, self.shift)
        if not gain or not size or gain == size:
            return shifted
        threshold = 1 - size + gain
        excess = side * x - threshold
        squeezed = np.minimum(threshold + size + excess * gain / (1 - threshold), threshold)
        return np.where(excess > 0, side * squeezed, shifted)
