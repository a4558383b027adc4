"""Primitives that follow indices. An index tensor is int64, and a negative index counts from the end."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import constant
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Patched, Primitive, letters
from sporo._core.primitives.elementwise import cast, eq, full, where
from sporo._core.primitives.shape import Transpose, reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array


class WrapIndex(Primitive):
    """Indices in [-size, size) as indices in [0, size). Any other is an IndexError."""

    size: int

    dims = "*->*"
    is_differentiable = False

    def infer(self, index: Spec) -> Spec:
        return index

    def reference(self, xp: ArrayModule, index: Array) -> Array:
        return _wrapped(index, self.size)


class CheckLabels(Primitive):
    """Passes on indices in [0, size). Any other, a negative one too, is an IndexError."""

    size: int

    dims = "*->*"
    is_differentiable = False

    def infer(self, labels: Spec) -> Spec:
        return labels

    def reference(self, xp: ArrayModule, labels: Array) -> Array:
        bad = labels[(labels < 0) | (labels >= self.size)]
        if bad.size:
            raise IndexError(f"index {bad[0]} is outside [0, {self.size})")
        return labels


class Take(Primitive):
    """The entries of one axis that a one-dimensional index names."""

    axis: int

    reads = "1"
    is_cheap = picks = True

    def infer(self, x: Spec, index: Spec) -> Spec:
        return Spec((*x.shape[: self.axis], index.size, *x.shape[self.axis + 1 :]), x.dtype)

    def reference(self, xp: ArrayModule, x: Array, index: Array) -> Array:
        return xp.take(x, _wrapped(index, x.shape[self.axis]), self.axis)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, index: Tensor) -> Gradients:
        return Put(self.axis, True)(full(x.shape, 0, grad.dtype), index, grad), None

    def split_dims(self, *specs: Spec) -> str:
        table = letters(specs[0].ndim, [self.axis])
        return f"{table},Z->{table.replace('_', 'Z')}"


class Put(Primitive):
    """x, with updates set or added where `Take` would read. Of updates that set one entry, the last wins."""

    axis: int
    add: bool

    reads = "1"
    stored_as = "Put", "axis", "add"
    writes_over = addend = 0

    def infer(self, x: Spec, index: Spec, updates: Spec) -> Spec:
        wanted = Take(self.axis).infer(x, index)
        if updates.in_c_order() is not wanted:
            raise check.error(ValueError, f"the updates must be {wanted}, but are {updates}.")
        return x.in_c_order()

    def reference(self, xp: ArrayModule, x: Array, index: Array, updates: Array) -> Array:
        places: Any = (*[slice(None)] * self.axis, _wrapped(index, x.shape[self.axis]))
        x = x.copy()
        if self.add:
            xp.add.at(x, places, updates)
        else:
            x[places] = updates
        return x

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, index: Tensor, updates: Tensor) -> Gradients:
        if self.add:
            return grad, None, lambda: Take(self.axis)(grad, index)

        def of_winners() -> Tensor:
            turns = arange(index.size)
            winners = Take(0)(Put(0, False)(full((x.shape[self.axis],), 0, dtypes.int64), index, turns), index)
            won = reshape(eq(winners, turns), (index.size, *[1] * (x.ndim - self.axis - 1)))
            return where(won, Take(self.axis)(grad, index), 0)

        return Patched(self, (index, full(updates.shape, 0, grad.dtype))), None, of_winners

    def suits(self, *specs: Spec) -> bool:
        return self.axis < specs[0].ndim and specs[1].ndim == 1 and specs[1].dtype is dtypes.int64

    def split_dims(self, *specs: Spec) -> str:
        table = letters(specs[0].ndim, [self.axis])
        return f"{table},Z,{table.replace('_', 'Z')}->{table}" if self.add else f"{table},_,{table}->{table}"


def _wrapped(index: Array, size: int) -> Array:
    bad = index[(index < -size) | (index >= size)]
    if bad.size:
        raise IndexError(f"index {bad[0]} is outside [{-size}, {size})")
    return index + size * (index < 0)


def arange(count: int) -> Tensor:
    return constant(np.arange(count, dtype=np.int64))


def as_index(index: Tensor) -> Tensor:
    """A tensor of any integer type as int64."""
    if not dtypes.is_integer(index.dtype):
        raise check.error(TypeError, f"indices must be integers, not {index.dtype}.")
    return cast(index, dtypes.int64)


def take_keeping_layout(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """`Take`, with x's own order of axes in memory: an image that is stored channels last moves whole pixels."""
    order = spec_of(x).order
    to_memory = Transpose(order)
    return to_memory.restore(x, Take(order.index(axis))(to_memory(x), index))


def positions_along(shape: tuple[int, ...], axis: int, index: Tensor) -> Tensor:
    """For each entry of `index`, the flat position in `shape` with its coordinates, but its value along `axis`."""
    strides = Spec(shape, dtypes.int64).strides
    positions = WrapIndex(shape[axis])(as_index(index)) * strides[axis]
    for other, size in enumerate(index.shape):
        if other != axis and size != 1:
            positions = positions + reshape(arange(size) * strides[other], (size, *[1] * (len(shape) - other - 1)))
    return reshape(positions, (index.size,))


def take_along(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """NumPy's take_along_axis. `index` has x's rank, and is no larger than x along the other axes."""
    return reshape(Take(0)(reshape(x, (x.size,)), positions_along(x.shape, axis, index)), index.shape)


def put_along(x: Tensor, axis: int, index: Tensor, updates: Tensor, add: bool = False) -> Tensor:
    """x, with `updates`, shaped like `index`, set or added where `take_along` would read."""
    positions = positions_along(x.shape, axis, index)
    return reshape(Put(0, add)(reshape(x, (x.size,)), positions, reshape(updates, (index.size,))), x.shape)
