"""Spectrograms, and transforms of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sporo._core.extension import check

from .._arguments import DataError
from .._engine.block import Array, Row
from .._engine.draws import Draws
from .._engine.transform import Transform
from ._options import BorderType, ScaleType, WindowType, option, signal

__all__ = [
    "AmplitudeToDB", "Angle", "ComplexNorm", "ComputeDeltas", "DBToAmplitude", "FrequencyMasking", "Magphase",
    "MaskAlongAxis", "MaskAlongAxisIID", "SlidingWindowCmn", "Spectrogram", "TimeMasking",
]  # fmt: skip

_WINDOWS: dict[str, Callable[[int], Array]] = {
    "bartlett": np.bartlett,
    "blackman": np.blackman,
    "hamming": np.hamming,
    "hann": np.hanning,
    "kaiser": lambda size: np.kaiser(size, 12.0),
}


def padded(x: Array, size: int, mode: Any = "constant") -> Array:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(size, size)], mode)


class Spectrogram(Transform):
    """The short-time Fourier transform of (..., time), as (..., frequencies, frames) of magnitudes to the `power`.

    A frame has `n_fft` samples, with a `window` of `win_length` in its middle. Frames are `hop_length` apart, by
    default half a window. The signal first gets `pad` zeros at each end, and with `center` half a frame more, by
    `pad_mode`. `normalized` divides by the window's 2-norm. `onesided` leaves out the negative frequencies. With
    `power=0`, a last axis holds the real and imaginary parts.

    >>> ds.audio.Spectrogram(n_fft=4, center=False)(np.ones(4)).round(3).tolist()
    [[4.0], [1.0], [0.0]]
    """

    def __init__(
        self,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        pad: int = 0,
        window: WindowType = WindowType.HANN,
        power: float = 2.0,
        normalized: bool = False,
        center: bool = True,
        pad_mode: BorderType = BorderType.REFLECT,
        onesided: bool = True,
    ) -> None:
        self.n_fft, self.pad = check.integer("n_fft", n_fft, 1), check.integer("pad", pad, 0)
        self.win_length = check.integer("win_length", win_length or n_fft, 1, n_fft)
        self.hop_length = check.integer("hop_length", hop_length or self.win_length // 2, 1)
        self.window, self.pad_mode = option("window", window, WindowType), option("pad_mode", pad_mode, BorderType)
        self.power, self.normalized = check.non_negative("power", power), check.flag("normalized", normalized)
        self.center, self.onesided = check.flag("center", center), check.flag("onesided", onesided)
        taper = _WINDOWS[self.window](self.win_length + 1)[:-1] if self.win_length > 1 else np.ones(1)
        spare = self.n_fft - self.win_length
        self._taper = np.pad(taper / (np.linalg.norm(taper) if normalized else 1), (spare // 2, spare - spare // 2))

    def _complex(self, x: Array) -> Array:
        x = padded(x, self.pad)
        x = padded(x, self.n_fft // 2, self.pad_mode.value) if self.center else x
        if x.shape[-1] < self.n_fft:
            raise DataError(f"{self._name}: a frame needs {self.n_fft} samples, but there are {x.shape[-1]}.")
        frames = sliding_window_view(x, self.n_fft, -1)[..., :: self.hop_length, :] * self._taper
        return (np.fft.rfft if self.onesided else np.fft.fft)(frames).swapaxes(-1, -2)

    def _one(self, value: Any, draws: Draws) -> Array:
        spectrum = self._complex(x := signal(self._name, value, "time"))
        return (np.abs(spectrum) ** self.power if self.power else as_parts(spectrum)).astype(x.dtype, order="C")


class AmplitudeToDB(Transform):
    """A spectrogram of powers or of magnitudes, as `stype` says, in decibels above `ref_value`.

    Values below `amin` count as `amin`. None comes out more than `top_db` below the largest of its clip, which is the
    last three axes: (channels, frequencies, frames).

    >>> ds.audio.AmplitudeToDB(top_db=30.0)(np.array([[100.0, 1.0, 0.0]])).tolist()
    [[20.0, 0.0, -10.0]]
    """

    def __init__(
        self, stype: ScaleType = ScaleType.POWER, ref_value: float = 1.0, amin: float = 1e-10, top_db: float = 80.0
    ) -> None:
        self.stype, self.ref_value = option("stype", stype, ScaleType), check.positive("ref_value", ref_value)
        self.amin, self.top_db = check.positive("amin", amin), check.non_negative("top_db", top_db)

    def _one(self, value: Any, draws: Draws) -> Array:
        x, factor = signal(self._name, value, "frequencies", "frames"), 10 if self.stype == "power" else 20
        decibels = factor * (np.log10(np.maximum(x, self.amin)) - math.log10(max(self.amin, self.ref_value)))
        loudest = decibels.max(tuple(range(max(x.ndim - 3, 0), x.ndim)), keepdims=True)
        return np.maximum(decibels, loudest - self.top_db)


class DBToAmplitude(Transform):
    """Undo `AmplitudeToDB`, whose `ref_value` was `ref`: a `power` of 1 gives powers, and 0.5 magnitudes.

    >>> ds.audio.DBToAmplitude(1.0, 0.5)(np.array([20.0])).tolist()
    [10.0]
    """

    def __init__(self, ref: float, power: float) -> None:
        self.ref, self.power = check.finite("ref", ref), check.finite("power", power)

    def _one(self, value: Any, draws: Draws) -> Array:
        return self.ref * 10 ** (signal(self._name, value, "time") * (self.power / 10))


def as_parts(spectrum: Array) -> Array:
    return np.stack([spectrum.real, spectrum.imag], -1)


def parts_of(call: str, value: Any) -> tuple[Array, Array]:
    x = signal(call, value, "2")
    if x.shape[-1] != 2:
        raise DataError(f"{call}: the last axis must hold the real and imaginary parts, but the shape is {x.shape}.")
    return x[..., 0], x[..., 1]


class ComplexNorm(Transform):
    """The magnitudes, to the `power`, of complex numbers whose two parts are along the last axis.

    >>> ds.audio.ComplexNorm()(np.array([[3.0, 4.0]])).tolist()
    [5.0]
    """

    def __init__(self, power: float = 1.0) -> None:
        self.power = check.non_negative("power", power)

    def _one(self, value: Any, draws: Draws) -> Array:
        return np.asarray(np.hypot(*parts_of(self._name, value)) ** self.power)


class Angle(Transform):
    """The angles, in radians, of complex numbers whose two parts are along the last axis.

    >>> ds.audio.Angle()(np.array([[1.0, 1.0]])).round(3).tolist()
    [0.785]
    """

    def _one(self, value: Any, draws: Draws) -> Array:
        real, imaginary = parts_of(self._name, value)
        return np.asarray(np.arctan2(imaginary, real))


class Magphase(ComplexNorm):
    """Two columns from one: its `ComplexNorm` and its `Angle`.

    >>> [each.tolist() for each in ds.audio.Magphase()(np.array([[2.0, 0.0]]))]
    [[2.0], [0.0]]
    """

    def _row(self, row: Row, draws: Draws) -> Row:
        if len(row) != 1:
            raise DataError(f"{self._name}: takes one column, not {len(row)}.")
        return *super()._row(row, draws), *Angle()._row(row, draws)


class ComputeDeltas(Transform):
    """The slope over time of each feature: that of a line fitted to the `win_length` frames around each frame.

    >>> ds.audio.ComputeDeltas(3)(np.array([[0.0, 2.0, 4.0]])).tolist()
    [[1.0, 2.0, 1.0]]
    """

    def __init__(self, win_length: int = 5, pad_mode: BorderType = BorderType.EDGE) -> None:
        self.win_length = check.integer("win_length", win_length, 3)
        self.pad_mode = option("pad_mode", pad_mode, BorderType)

    def _one(self, value: Any, draws: Draws) -> Array:
        x, reach = signal(self._name, value, "features", "frames"), (self.win_length - 1) // 2
        offsets = np.arange(-reach, reach + 1, dtype=x.dtype)
        windows = sliding_window_view(padded(x, reach, self.pad_mode.value), offsets.size, -1)
        return windows @ offsets / (offsets @ offsets)


class SlidingWindowCmn(Transform):
    """Subtract from each frame of (..., frames, features) the mean of a window of frames, as Kaldi does.

    The window is the frame and the `cmn_window` before it, but at the start at least the first `min_cmn_window`. With
    `center`, it is the `cmn_window` frames around it. `norm_vars` also divides by the window's standard deviation.

    >>> ds.audio.SlidingWindowCmn(1, 1)(np.array([[1.0], [3.0], [9.0]])).round(3).tolist()
    [[0.0], [1.0], [3.0]]
    """

    def __init__(
        self, cmn_window: int = 600, min_cmn_window: int = 100, center: bool = False, norm_vars: bool = False
    ) -> None:
        self.center, self.norm_vars = check.flag("center", center), check.flag("norm_vars", norm_vars)
        self.cmn_window = check.integer("cmn_window", cmn_window, int(center))
        self.min_cmn_window = check.integer("min_cmn_window", min_cmn_window, 0)

    def _one(self, value: Any, draws: Draws) -> Array:
        x = signal(self._name, value, "frames", "features")
        if not np.isfinite(x).all():  # running sums would carry it to frames whose windows do not hold it
            raise DataError(f"{self._name}: the features hold NaN or infinity. Add a floor before a logarithm.")
        frames = np.arange(size := x.shape[-2])
        starts = np.maximum(frames - (self.cmn_window // 2 if self.center else self.cmn_window), 0)
        ends = starts + self.cmn_window if self.center else np.maximum(frames + 1, self.min_cmn_window)
        starts, ends = np.maximum(starts - np.maximum(ends - size, 0), 0), np.minimum(ends, size)

        def window_means(values: Array) -> Array:
            sums = np.insert(values.cumsum(-2), 0, 0, -2)
            return (sums[..., ends, :] - sums[..., starts, :]) / (ends - starts)[:, None]

        centred = x - x.mean(-2, np.float64, keepdims=True)  # keeps the running sums small
        mean = window_means(centred)
        variance = np.maximum(window_means(centred**2) - mean**2, 1e-10) if self.norm_vars else 1
        return ((centred - mean) / np.sqrt(variance)).astype(x.dtype)


class _Masking(Transform):
    _axis: int

    def __init__(self, iid_masks: bool, width: int, mask_start: int, mask_value: float) -> None:
        self.iid_masks, self._width = check.flag("iid_masks", iid_masks), width
        self.mask_start, self.mask_value = (
            check.integer("mask_start", mask_start, 0),
            check.real("mask_value", mask_value),
        )

    def _one(self, value: Any, draws: Draws) -> Array:
        x, start, width = signal(self._name, value, "frequencies", "frames").copy(), self.mask_start, self._width
        size = x.shape[self._axis]
        if width + (0 if self.iid_masks else start) > size:
            raise DataError(f"{self._name}: a mask of {width} from {start} does not fit in an axis of {size}.")
        if self.iid_masks:
            width = draws.below(width + 1)
            start = draws.below(size - width + 1)
        x.swapaxes(self._axis, -1)[..., start : start + width] = self.mask_value
        return x


class FrequencyMasking(_Masking):
    """Set `freq_mask_param` frequencies of a spectrogram, from `mask_start` on, to `mask_value`.

    With `iid_masks`, each row of the dataset gets a band of a random width up to that, at a random place.

    >>> ds.audio.FrequencyMasking(freq_mask_param=1, mask_start=1)(np.ones((3, 1))).tolist()
    [[1.0], [0.0], [1.0]]
    """

    _axis = -2

    def __init__(
        self, iid_masks: bool = False, freq_mask_param: int = 0, mask_start: int = 0, mask_value: float = 0.0
    ) -> None:
        super().__init__(iid_masks, check.integer("freq_mask_param", freq_mask_param, 0), mask_start, mask_value)


class TimeMasking(_Masking):
    """Set `time_mask_param` frames of a spectrogram, from `mask_start` on, to `mask_value`.

    With `iid_masks`, each row of the dataset gets a span of a random length up to that, at a random place.

    >>> ds.audio.TimeMasking(time_mask_param=2)(np.ones((1, 3))).tolist()
    [[0.0, 0.0, 1.0]]
    """

    _axis = -1

    def __init__(
        self, iid_masks: bool = False, time_mask_param: int = 0, mask_start: int = 0, mask_value: float = 0.0
    ) -> None:
        super().__init__(iid_masks, check.integer("time_mask_param", time_mask_param, 0), mask_start, mask_value)


class MaskAlongAxis(_Masking):
    """Set `mask_width` frequencies (`axis=1`) or frames (`axis=2`), from `mask_start` on, to `mask_value`."""

    def __init__(self, mask_start: int, mask_width: int, mask_value: float, axis: int) -> None:
        super().__init__(False, check.integer("mask_width", mask_width, 1), mask_start, mask_value)
        self._axis = check.integer("axis", axis, 1, 2) - 3


class MaskAlongAxisIID(_Masking):
    """Set up to `mask_param` frequencies (`axis=1`) or frames (`axis=2`), at a random place, to `mask_value`."""

    def __init__(self, mask_param: int, mask_value: float, axis: int) -> None:
        super().__init__(True, check.integer("mask_param", mask_param, 0), 0, mask_value)
        self._axis = check.integer("axis", axis, 1, 2) - 3
