"""Transforms for arrays of any kind."""

from __future__ import annotations

import enum
import operator as operators
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check

from .. import _arguments as arguments
from .._engine.batching import pad_end
from .._engine.block import Array, Row, as_cell
from .._engine.draws import Draws
from .._engine.transform import Transform
from ._pointwise import Stacked


class Relational(enum.IntEnum):
    """The comparisons of `Mask`."""

    EQ = 0
    NE = 1
    GT = 2
    GE = 3
    LT = 4
    LE = 5


class OneHot(Stacked):
    """Turn a label, or a list of labels, into one-hot rows of its type; float64 ones with a `smoothing_rate`."""

    def __init__(self, num_classes: int, smoothing_rate: float = 0.0) -> None:
        self.num_classes = check.integer("num_classes", num_classes, 1)
        self.smoothing_rate = check.real("smoothing_rate", smoothing_rate, 0, 1)

    def _many(self, stacked: Array, draws: Draws) -> Array:
        shape = [size for size in stacked.shape[1:] if size != 1]
        if stacked.dtype.kind not in "iu" or len(shape) > 1:
            raise ValueError(f"OneHot: expected an integer or a list of them, not {stacked.dtype}{stacked.shape[1:]}.")
        if (wrong := stacked[(stacked < 0) | (stacked >= self.num_classes)]).size:
            raise ValueError(f"OneHot: label {wrong[0]} is outside the {self.num_classes} classes.")
        hot = stacked.reshape(len(stacked), *shape, 1) == np.arange(self.num_classes)
        if self.smoothing_rate:
            return hot * (1 - self.smoothing_rate) + self.smoothing_rate / self.num_classes
        return hot.astype(stacked.dtype)


class PadEnd(Transform):
    """Pad or cut each axis at its end to `pad_shape`, where None keeps an axis. The default value is 0 or ""."""

    def __init__(self, pad_shape: Sequence[int | None], pad_value: Any = None) -> None:
        if not isinstance(pad_shape, list | tuple):
            raise TypeError(f"PadEnd: pad_shape must be a list of sizes, not {pad_shape!r}.")
        self.pad_shape = [check.optional_integer("each size in pad_shape", size) for size in pad_shape]
        self.pad_value = pad_value

    def _one(self, value: Any, draws: Draws) -> Any:
        return pad_end(value, self.pad_shape, self.pad_value)


class Duplicate(Transform):
    """Make two columns of one."""

    def _row(self, row: Row, draws: Draws) -> Row:
        if len(row) != 1:
            raise ValueError(f"Duplicate: takes one column, not {len(row)}.")
        return self._accept(row[0]), as_cell(row[0])


class Unique(Transform):
    """Make three columns of one: its values in order of first use, each element's place among them, and their counts.

    >>> [part.tolist() for part in transforms.Unique()([7, 2, 7])]
    [[7, 2], [0, 1, 0], [2, 1]]
    """

    def _row(self, row: Row, draws: Draws) -> Row:
        if len(row) != 1:
            raise ValueError(f"Unique: takes one column, not {len(row)}.")
        values, first, places, counts = np.unique(self._accept(row[0]).ravel(), True, True, True)
        order = first.argsort()
        return values[order], order.argsort()[places].astype(np.int32), counts[order].astype(np.int32)


class Fill(Transform):
    """Replace every element by `fill_value`."""

    def __init__(self, fill_value: Any) -> None:
        self.fill_value = fill_value

    def _one(self, value: Any, draws: Draws) -> Any:
        if (value.dtype.kind in "US") != isinstance(self.fill_value, str | bytes):
            raise ValueError(f"Fill: cannot fill an array of type {value.dtype} with {self.fill_value!r}.")
        return np.full(value.shape, self.fill_value, None if value.dtype.kind in "US" else value.dtype)


class Mask(Transform):
    """Compare every element with `constant`."""

    def __init__(self, operator: Relational, constant: Any, dtype: Any = bool) -> None:
        self.operator = getattr(operators, check.member("operator", operator, Relational).name.lower())
        self.constant, self.dtype = constant, arguments.dtype("Mask", dtype)

    def _one(self, value: Any, draws: Draws) -> Any:
        return np.asarray(self.operator(value, self.constant), self.dtype)


class Concatenate(Transform):
    """Join 1-d columns into one, between `prepend` and `append`."""

    def __init__(self, axis: int = 0, prepend: Array | None = None, append: Array | None = None) -> None:
        check.integer("axis", axis, -1, 0)
        self.prepend, self.append = prepend, append

    def _row(self, row: Row, draws: Draws) -> Row:
        parts = [self._accept(part) for part in (self.prepend, *row, self.append) if part is not None]
        if any(part.ndim != 1 for part in parts):
            raise ValueError(f"Concatenate: takes 1-d arrays, not shapes {[part.shape for part in parts]}.")
        return (np.concatenate(parts),)


class Slice(Transform):
    """Index each axis by a slice, a list of ints, an int (which keeps the axis) or None (for all of it)."""

    def __init__(self, *slices: Any) -> None:
        self.slices = [slice(None) if s is None or s is ... else [s] if isinstance(s, int) else s for s in slices]

    def _one(self, value: Any, draws: Draws) -> Any:
        for axis, index in enumerate(self.slices):
            value = value[(slice(None),) * axis + (index,)]
        return value
