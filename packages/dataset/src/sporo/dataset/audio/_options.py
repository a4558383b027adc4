"""The choices that audio transforms take. Each may also be given as its text, such as "hann"."""

from __future__ import annotations

import enum
from typing import Any, TypeVar

import numpy as np

from sporo._core.extension import check

from .._arguments import DataError
from .._engine.block import Array

__all__ = [
    "BorderType", "FadeShape", "GainType", "MelType", "NormMode", "NormType", "ResampleMethod", "ScaleType",
    "WindowType",
]  # fmt: skip

Option = TypeVar("Option", bound=enum.StrEnum)


class BorderType(enum.StrEnum):
    """How a signal goes on past its ends: as the mode of `numpy.pad` with the same name."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


class FadeShape(enum.StrEnum):
    """The curve along which a `Fade` rises, and backwards along which it falls."""

    QUARTER_SINE = "quarter_sine"
    HALF_SINE = "half_sine"
    LINEAR = "linear"
    LOGARITHMIC = "logarithmic"
    EXPONENTIAL = "exponential"


class GainType(enum.StrEnum):
    """What the gain of `Vol` is: a ratio of amplitudes or of powers, or a number of decibels."""

    AMPLITUDE = "amplitude"
    POWER = "power"
    DB = "db"


class MelType(enum.StrEnum):
    """The mel scale: HTK's is logarithmic throughout, and Slaney's is linear below 1 kHz."""

    HTK = "htk"
    SLANEY = "slaney"


class NormMode(enum.StrEnum):
    """Whether a cosine transform is orthonormal."""

    NONE = "none"
    ORTHO = "ortho"


class NormType(enum.StrEnum):
    """Whether each mel filter has a peak of 1, or for `SLANEY` an area of 1."""

    NONE = "none"
    SLANEY = "slaney"


class ResampleMethod(enum.StrEnum):
    """The window on `Resample`'s filter: Hann's or Kaiser's."""

    SINC_INTERPOLATION = "sinc_interpolation"
    KAISER_WINDOW = "kaiser_window"


class ScaleType(enum.StrEnum):
    """Whether a spectrogram holds powers or magnitudes."""

    POWER = "power"
    MAGNITUDE = "magnitude"


class WindowType(enum.StrEnum):
    """The taper of a spectrogram's frames. Each is periodic, and Kaiser's has a beta of 12."""

    BARTLETT = "bartlett"
    BLACKMAN = "blackman"
    HAMMING = "hamming"
    HANN = "hann"
    KAISER = "kaiser"


def option(name: str, value: Any, kind: type[Option]) -> Option:
    return kind(check.choice(name, value, [each.value for each in kind]))


def signal(call: str, value: Any, *axes: str) -> Array:
    """Real numbers with at least these last axes: float64 as it is, and any other type as float32."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
        raise DataError(f"{call}: needs an array of real numbers, not {getattr(value, 'dtype', type(value).__name__)}.")
    if value.ndim < len(axes) or not value.size:
        raise DataError(f"{call}: needs data of shape (..., {', '.join(axes)}), not {value.shape}.")
    return value if value.dtype == np.float64 else value.astype(np.float32, copy=False)
