"""Transforms of each value by itself. On 8-bit images, a run of them becomes one table look-up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _arguments as arguments
from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.libraries import opencv
from .._engine.transform import Transform

OPENCV_TABLE_TYPES = ("uint8", "int32", "float32", "float64")


class Stacked(Transform):
    """A transform that is written once, for many rows."""

    _pointwise = False  # each result depends only on one value and its place along the last axis
    _channels_first = False  # it is pointwise too, but then turns HWC into CHW

    def _many(self, stacked: Array, draws: Draws) -> Array:
        raise NotImplementedError

    def _one(self, value: Any, draws: Draws) -> Any:
        return self._many(value[None], draws)[0, ...]

    def _merged(self, following: Transform) -> Transform | None:
        if self._pointwise and isinstance(following, Stacked) and (following._pointwise or following._channels_first):
            return Tabulated([self, following])
        if self._channels_first and isinstance(following, TypeCast):
            return Tabulated([self, following])
        return None


class Tabulated(Stacked):
    """Pointwise steps, evaluated once for the 256 values that a channel can take."""

    def __init__(self, steps: Sequence[Stacked]) -> None:
        self.steps = steps
        self._channels_first = any(step._channels_first for step in steps)
        self._pointwise = not self._channels_first
        self.tables: dict[int, Array | None] = {}

    def _compute(self, stacked: Array, draws: Draws) -> Array:
        for step in self.steps:
            stacked = step._compute(stacked, draws) if isinstance(step, Tabulated) else step._many(stacked, draws)
        return stacked

    def _table(self, channels: int, draws: Draws) -> Array | None:
        if channels not in self.tables:
            ramp = np.arange(256, dtype=np.uint8).repeat(channels).reshape(1, 1, 256, channels)
            try:
                values = self._compute(ramp, draws)
            except ValueError:  # a step refuses some of the 256 values, which the images may not have
                return self.tables.setdefault(channels, None)
            by_channel = values.reshape(channels, 256) if self._channels_first else values.reshape(256, channels).T
            self.tables[channels] = np.ascontiguousarray(by_channel)
        return self.tables[channels]

    def _many(self, stacked: Array, draws: Draws) -> Array:
        if stacked.dtype != np.uint8 or stacked.ndim != 4 or not stacked.size or stacked.shape[-1] > 4:
            return self._compute(stacked, draws)
        count, height, width, channels = stacked.shape
        cv, table = opencv(), self._table(channels, draws)
        if table is None or table.dtype.name not in OPENCV_TABLE_TYPES:
            return self._compute(stacked, draws)
        pixels = np.ascontiguousarray(stacked).reshape(count, height * width, channels)
        if not self._channels_first:
            return cv.LUT(pixels, table.T.reshape(1, 256, channels)).reshape(stacked.shape)
        result = np.empty((count, channels, height * width), table.dtype)
        for channel, plane in enumerate(cv.split(pixels) if channels > 1 else [pixels[..., 0]]):
            cv.LUT(plane, table[channel], result[:, channel])
        return result.reshape(count, channels, height, width)


def numeric(call: str, stacked: Array) -> Array:
    if stacked.dtype.kind not in "biuf":
        raise ValueError(f"{call}: expected numbers, but got {stacked.dtype}.")
    return stacked


class TypeCast(Stacked):
    """Convert an array to `data_type`, which is a sporo or a NumPy type.

    Floats lose their fractions when they become integers. A value that the new type cannot hold, such as 300 as uint8
    or NaN as an integer, is an error. To read text as numbers, use `text.ToNumber`.

    >>> transforms.TypeCast(ms.int32)(np.array([1.9, -1.9]))
    array([ 1, -1], dtype=int32)
    """

    _pointwise = True

    def __init__(self, data_type: Any) -> None:
        self.data_type = arguments.dtype(self._name, data_type)
        self._pointwise = self.data_type.kind not in "US"

    def _many(self, stacked: Array, draws: Draws) -> Array:
        if (stacked.dtype.kind in "US") != (self.data_type.kind in "US"):
            raise ValueError(f"{self._name}: cannot cast {stacked.dtype} to {self.data_type}; see text.ToNumber.")
        old, new = stacked.dtype, self.data_type
        if new.kind in "iu" and old.kind in "iuf" and stacked.size and not np.can_cast(old, new):
            for value in (stacked.min().item(), stacked.max().item()):
                if not np.iinfo(new).min - 1 < value < np.iinfo(new).max + 1:
                    raise self._cannot_hold(value)
        try:
            with np.errstate(over="raise"):
                return stacked.astype(new, copy=False)
        except FloatingPointError:
            raise self._cannot_hold(max(stacked[np.isfinite(stacked)].tolist(), key=abs)) from None

    def _cannot_hold(self, value: float) -> ValueError:
        return ValueError(
            f"{self._name}: {self.data_type} cannot hold the value {value}. Use a wider type, or scale or clip first."
        )
