"""Primitives that follow indices. An index tensor is int64, and a negative index counts from the end."""

from __future__ import annotations

from typing import Any

from sporo import _native
from sporo._core.base import check
from sporo._core.base.symbolic.numbers import Symbolic, Symbols
from sporo._core.base.symbolic.shortcuts import below, is_open, same, when_large
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Patched, Primitive, letters
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.elementwise import broadcast, cast, eq, full, ne, where
from sporo._core.primitives.shape import Concat, Moving, Transpose, reshape, slice_axis
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, box, spec_of
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array, Value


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
    noun: str = "index"  # what the error calls one

    dims = "*->*"
    is_differentiable = False

    def infer(self, labels: Spec) -> Spec:
        return labels

    def reference(self, xp: ArrayModule, labels: Array) -> Array:
        bad = labels[(labels < 0) | (labels >= self.size)]
        if bad.size:
            raise IndexError(f"{self.noun} {bad[0]} is outside [0, {self.size})")
        return labels


class Take(Primitive):
    """The entries of one axis that a one-dimensional index names. The tape gathers its gradients as pieces."""

    axis: int

    reads = "1"
    is_cheap = picks = True

    def infer(self, x: Spec, index: Spec) -> Spec:
        return Spec((*x.shape[: self.axis], index.size, *x.shape[self.axis + 1 :]), x.dtype)

    def reference(self, xp: ArrayModule, x: Array, index: Array) -> Array:
        return xp.take(x, _wrapped(index, x.shape[self.axis]), self.axis)

    def adding(self) -> Put:
        """What adds its gradient to x's."""
        return Put(self.axis, True)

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
        if updates.dtype is not wanted.dtype or updates.shape != wanted.shape:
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
            if same(index.size, 1):
                return Take(self.axis)(grad, index)
            won = reshape(_is_last(index, x.shape[self.axis]), (index.size, *[1] * (x.ndim - self.axis - 1)))
            return where(won, Take(self.axis)(grad, index), 0)

        return Patched(self, (index, full(updates.shape, 0, grad.dtype))), None, of_winners

    def suits(self, *specs: Spec) -> bool:
        return self.axis < specs[0].ndim and specs[1].ndim == 1 and specs[1].dtype is dtypes.int64

    def split_dims(self, *specs: Spec) -> str:
        table = letters(specs[0].ndim, [self.axis])
        return f"{table},Z,{table.replace('_', 'Z')}->{table}" if self.add else f"{table},_,{table}->{table}"


def _is_last(index: Tensor, size: int) -> Tensor:
    """Whether each index into an axis is the last of those that name its place."""
    if not (256 * when_large(index.size) < when_large(size) and index.size):
        turns = arange(index.size)
        return eq(Take(0)(Put(0, False)(full((size,), 0, dtypes.int64), index, turns), index), turns)
    # A table of the whole axis would make a loop of small writes quadratic.
    index = WrapIndex(size)(index)
    order = ArgSort(0, False)(index)
    places = Take(0)(index, order)
    ends = ne(places, Concat(0)(slice_axis(places, 0, range(1, index.size)), full((1,), -1, dtypes.int64)))
    return Put(0, False)(ends, order, ends)


class TakeAlong(Moving):
    """NumPy's take_along_axis. The index has x's rank, and is no larger than x along the other axes."""

    axis: int

    reads = "1"
    picks = True

    def infer(self, x: Spec, index: Spec) -> Spec:
        if index.ndim != x.ndim or any(index.shape[at] > x.shape[at] for at in range(x.ndim) if at != self.axis):
            wanted = f"as many axes as shape {x.shape}, and be no larger except along axis {self.axis}"
            raise check.error(ValueError, f"the index has shape {index.shape}, but must have {wanted}.")
        return Spec(index.shape, x.dtype)

    def decompose(self, x: Tensor, index: Tensor) -> Tensor:
        return reshape(Take(0)(reshape(x, (x.size,)), positions_along(x.shape, self.axis, index)), index.shape)

    def adding(self) -> PutAlong:
        return PutAlong(self.axis, True)

    def shifted(self) -> Primitive:
        return TakeAlong(self.axis + 1)

    def split_dims(self, *specs: Spec) -> str:
        shared = _shared_letters(self.axis, *specs)
        picked = f"{shared[: self.axis]}Z{shared[self.axis + 1 :]}"
        return f"{shared},{picked}->{picked}"


class PutAlong(Primitive):
    """x, with updates set or added where `TakeAlong` would read. They have the index's rank, and broadcast to it."""

    axis: int
    add: bool

    reads = "1"
    writes_over = 0

    def infer(self, x: Spec, index: Spec, updates: Spec) -> Spec:
        wanted = TakeAlong(self.axis).infer(x, index)
        fits = updates.ndim == index.ndim and check.broadcast(index.shape, updates.shape) == index.shape
        if updates.dtype is not x.dtype or not fits:
            raise check.error(ValueError, f"the updates must be {wanted}, but are {updates}.")
        return x

    def decompose(self, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
        positions, flat = positions_along(x.shape, self.axis, index), reshape(x, (x.size,))
        return reshape(
            Put(0, self.add)(flat, positions, reshape(broadcast(updates, index.shape), (index.size,))), x.shape
        )

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, index: Tensor, updates: Tensor) -> Gradients:
        take = TakeAlong(self.axis)
        if self.add:
            return grad, None, lambda: take(grad, index)

        def of_winners() -> Tensor:
            count = index.shape[self.axis]
            turns = cast(arange(count), dtypes.int16) if below(count, 2**15) else counting(count)  # for a small table
            turns = laid_along(turns, self.axis, x.ndim)
            reached = (*index.shape[: self.axis], x.shape[self.axis], *index.shape[self.axis + 1 :])
            winners = take(self(full(reached, 0, turns.dtype), index, turns), index)
            return where(eq(winners, turns), take(grad, index), 0)

        return Patched(self, (index, full((1,) * x.ndim, 0, grad.dtype))), None, of_winners

    def shifted(self) -> Primitive:
        return PutAlong(self.axis + 1, self.add)

    def split_dims(self, *specs: Spec) -> str:
        shared = _shared_letters(self.axis, *specs)
        return f"{shared},{shared},{shared}->{shared}"


class TrustingPut(Put):
    is_checked = True


class TrustingPutAlong(PutAlong):
    is_checked = True


TRUSTING: dict[type, type[Put | PutAlong]] = {Put: TrustingPut, PutAlong: TrustingPutAlong}  # only passes make these


def _shared_letters(axis: int, x: Spec, index: Spec, *_: Spec) -> str:
    return letters(x.ndim, [at for at in range(x.ndim) if at == axis or x.shape[at] != index.shape[at]])


def _wrapped(index: Array, size: int) -> Array:
    bad = index[(index < -size) | (index >= size)]
    if bad.size:
        raise IndexError(f"index {bad[0]} is outside [{-size}, {size})")
    return index + size * (index < 0)


class Arange(Primitive):
    """0, 1 and so on, up to an open size, which is also its operand. A fixed count gives a constant instead."""

    count: int

    is_differentiable = False

    def infer(self, count: Spec) -> Spec:
        return Spec((self.count,), dtypes.int64)

    def reference(self, xp: ArrayModule, count: Array) -> Array:
        return xp.arange(self.count)


def ramp(start: float, step: float, count: int, dtype: dtypes.Type) -> Tensor:
    """The constant start + i * step, worked out in int64 for a dtype that is int64, and else in float64."""
    if Symbols.with_sizes and any(isinstance(each, Symbolic) for each in (start, step, count)):
        steps = Arange(count)(count) if is_open(count) else arange(count)
        steps = cast(steps, dtype if dtype is dtypes.int64 else dtypes.float64)
        steps = steps if type(step) is int and step == 1 else steps * step
        return cast(steps if type(start) is int and start == 0 else steps + start, dtype)
    number = int if dtype is dtypes.int64 else float
    buffer = _native.ramp(dtype._name, count)(number(start), number(step))
    return box(state.layer.constant(Value(Spec((count,), dtype), buffer)))


def arange(count: int) -> Tensor:
    return ramp(0, 1, count, dtypes.int64)


def counting(count: int) -> Tensor:
    """`arange`, as int32 where that leaves room to spare. Loops compare those twice as fast."""
    return cast(arange(count), dtypes.int32 if below(count, 2**30) else dtypes.int64)


def laid_along(vector: Tensor, axis: int, ndim: int) -> Tensor:
    return reshape(vector, (*[1] * axis, vector.size, *[1] * (ndim - axis - 1)))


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
        if other != axis and not same(size, 1):
            positions = positions + reshape(arange(size) * strides[other], (size, *[1] * (len(shape) - other - 1)))
    return reshape(positions, (index.size,))


def take_along(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return TakeAlong(axis)(x, as_index(index))


def put_along(x: Tensor, axis: int, index: Tensor, updates: Tensor, add: bool = False) -> Tensor:
    """`updates` has as many elements as `index`."""
    return PutAlong(axis, add)(x, as_index(index), reshape(updates, index.shape))
