"""Transforms for arrays of any kind."""

from __future__ import annotations

import enum
import operator as operators
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._engine.batching import pad_end
from .._engine.block import Array, Row, as_cell
from .._engine.draws import Draws
from .._engine.transform import Transform
from ._pointwise import Stacked

__all__ = ["Concatenate", "Duplicate", "Fill", "Mask", "OneHot", "PadEnd", "Relational", "Slice", "Unique"]


class Relational(enum.IntEnum):
    """The comparisons of `Mask`."""

    EQ = 0
    NE = 1
    GT = 2
    GE = 3
    LT = 4
    LE = 5


class OneHot(Stacked):
    """Turn an integer label into a vector of `num_classes` zeros with a one at the label's place.

    A list of n labels gives shape (n, num_classes), and the result has the labels' type. With a `smoothing_rate`, that
    share of the one is spread evenly over all classes, and the result is float64. A label outside the classes is an
    error.

    >>> transforms.OneHot(3)(1).tolist()
    [0, 1, 0]
    >>> transforms.OneHot(2, smoothing_rate=0.5)(1).tolist()
    [0.25, 0.75]
    """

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
    """Bring an array to `pad_shape` by padding each axis at its end, or by cutting it there if it is too long.

    `pad_shape` has a size for each axis, where None leaves that axis as it is. `pad_value` defaults to 0, or to "" for
    text.

    >>> transforms.PadEnd([4], pad_value=-1)([1, 2]).tolist()
    [1, 2, -1, -1]
    >>> transforms.PadEnd([1])([1, 2]).tolist()
    [1]
    """

    def __init__(self, pad_shape: Sequence[int | None], pad_value: Any = None) -> None:
        if not isinstance(pad_shape, list | tuple):
            raise TypeError(f"PadEnd: pad_shape must be a list of sizes, not {pad_shape!r}.")
        self.pad_shape = [check.optional_integer("each size in pad_shape", size) for size in pad_shape]
        self.pad_value = pad_value

    def _one(self, value: Any, draws: Draws) -> Any:
        return pad_end(value, self.pad_shape, self.pad_value)


class Duplicate(Transform):
    """Make two equal columns of one, so that later steps can change them separately.

    Name both in the `output_columns` of `map`.

    >>> data = ds.NumpySlicesDataset([5], ["x"]).map(transforms.Duplicate(), "x", ["x", "copy"])
    >>> [(x.item(), copy.item()) for x, copy in data]
    [(5, 5)]
    """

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
