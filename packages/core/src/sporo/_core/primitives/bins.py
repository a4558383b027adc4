"""Finding the bin of each value, and counting what falls in each bin."""

from __future__ import annotations

import math

import numpy as np

from sporo._core.dispatch.bind import constant, peek
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive, letters
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.gather import CheckLabels, Put, Take, take_along
from sporo._core.primitives.shape import Reshape, reshape, slice_axis
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array


class Locate(Primitive):
    """How many items of a sorted row are below each value, or with `right` at most that value. NaN is the largest.

    The rows lie along the last axis. The values have their dtype, and a shape that starts with their other axes.
    """

    right: bool

    is_differentiable = False

    def infer(self, rows: Spec, values: Spec) -> Spec:
        return Spec(values.shape, dtypes.int64)

    def decompose(self, rows: Tensor, values: Tensor) -> Tensor:
        *batch, size = rows.shape
        wanted = reshape(values, (*batch, math.prod(values.shape[len(batch) :])))
        found = E.full(wanted.shape, 0, dtypes.int64)
        for bit in reversed(range(size.bit_length())):
            further = found + 2**bit
            there = take_along(rows, len(batch), E.minimum(further, size) - 1)
            passes = (there <= wanted) | E.ne(wanted, wanted) if self.right else ~(wanted <= there) & E.eq(there, there)
            found = E.where(passes & (further <= size), further, found)
        return reshape(found, values.shape)

    def shifted(self) -> Primitive:
        return self

    def split_dims(self, *specs: Spec) -> str:
        return "{0}_,{1}->{1}".format(letters(specs[0].ndim - 1), letters(specs[1].ndim))


class SearchSorted(Primitive):
    """`Locate` to the right in a matrix of rows, as the files of earlier releases hold it."""

    is_differentiable = False
    splits_decomposed = True
    stored_as = ("SearchSorted",)

    def infer(self, rows: Spec, values: Spec) -> Spec:
        return Spec(values.shape, dtypes.int64)

    def decompose(self, rows: Tensor, values: Tensor) -> Tensor:
        return Locate(True)(rows, values)

    def suits(self, *specs: Spec) -> bool:
        rows, values = specs
        return rows.ndim == values.ndim == 2 and rows.shape[0] == values.shape[0] and rows.dtype is values.dtype


class Coordinates(Primitive):
    """A row for each true item of a Bool tensor, of which there are `count`."""

    count: int

    is_differentiable = False

    def infer(self, mask: Spec) -> Spec:
        return Spec((self.count, mask.ndim), dtypes.int64)

    def reference(self, xp: ArrayModule, mask: Array) -> Array:
        return xp.argwhere(mask)

    def decompose(self, mask: Tensor) -> Tensor:
        flat = slice_axis(ArgSort(0, True)(reshape(mask, (mask.size,))), 0, range(self.count))
        sizes = [max(size, 1) for size in mask.shape]
        steps = [math.prod(sizes[axis + 1 :]) for axis in range(mask.ndim)]
        return reshape(flat, (self.count, 1)) // constant(steps, dtypes.int64) % constant(sizes, dtypes.int64)


def count_true(mask: Tensor) -> int:
    """It reads the data, so in a trace it may leave the graph."""
    return int(np.count_nonzero(peek(mask)))


def true_positions(mask: Tensor, count: int) -> Tensor:
    """Those of the `count` true items in the flattened mask."""
    flat = mask if len(mask._value.spec.shape) == 1 else reshape(mask, (mask.size,))
    return Reshape((count,))(Coordinates(count)(flat))


class Compress(Primitive):
    """A vector of the items of x where a Bool tensor of its shape is true, of which there are `count`."""

    count: int

    reads = "1"
    splits_decomposed = True

    def infer(self, x: Spec, mask: Spec) -> Spec:
        return Spec((self.count,), x.dtype)

    def decompose(self, x: Tensor, mask: Tensor) -> Tensor:
        return Take(0)(reshape(x, (x.size,)), true_positions(mask, self.count))

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, mask: Tensor) -> Gradients:
        flat = Put(0, False)(E.full((x.size,), 0, grad.dtype), true_positions(mask, self.count), grad)
        return reshape(flat, x.shape), None


class Tally(Primitive):
    """How often each number below `count` is in an int64 tensor, or else the total of its weights.

    Larger numbers are left out, and a negative one is an IndexError. float32, which stops counting at 2**24, is added
    up as float64.
    """

    count: int

    splits_decomposed = True

    def infer(self, numbers: Spec, *weights: Spec) -> Spec:
        return Spec((self.count,), weights[0].dtype if weights else dtypes.int64)

    def decompose(self, numbers: Tensor, *weights: Tensor) -> Tensor:
        flat = (numbers.size,)
        bins = CheckLabels(self.count + 1)(E.minimum(reshape(numbers, flat), self.count))
        added = reshape(weights[0], flat) if weights else E.full(flat, 1, dtypes.int64)
        wide = E.cast(added, dtypes.float64) if added.dtype is dtypes.float32 else added
        totals = Put(0, True)(E.full((self.count + 1,), 0, wide.dtype), bins, wide)
        return E.cast(slice_axis(totals, 0, range(self.count)), added.dtype)


class Histogram(Primitive):
    """How many values are in each of `count` equal bins between two float64 ends. The last bin includes its end."""

    count: int

    is_differentiable = False
    splits_decomposed = True

    def infer(self, x: Spec, low: Spec, high: Spec) -> Spec:
        return Spec((self.count,), dtypes.int64)

    def decompose(self, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        x = E.cast(x, dtypes.float64)
        places = E.minimum(E.floor((x - low) * self.count / (high - low)), self.count - 1)
        return Tally(self.count)(E.cast(E.where((x >= low) & (x <= high), places, self.count), dtypes.int64))
