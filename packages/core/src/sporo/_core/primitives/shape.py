"""Primitives that move elements without changing them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from sporo import _native
from sporo._core.base import check
from sporo._core.base.symbolic.numbers import larger
from sporo._core.base.symbolic.shortcuts import among, is_open, same, when_large
from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Patched, Primitive, all_but, letters
from sporo._core.dispatch.strides import Axes, reshaped_axes, scattered_axes, stored_axes
from sporo._core.dispatch.views import ViewPrimitive
from sporo._core.primitives.elementwise import Convert
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import Shape, Spec
from sporo._core.tensor.value import Array

T = TypeVar("T")
Ranges = tuple[range, ...]  # the positions taken along each axis; the step may be negative


class Identity(ViewPrimitive):
    """The same data as a new Value."""

    dims = "*->*"
    reads = ""
    is_alias = True
    is_linear = True

    def infer(self, x: Spec) -> Spec:
        return x

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return x

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (grad,)


class StopGradient(Identity):
    is_differentiable = False
    is_cheap = True  # unlike an Identity, where a tape starts: steps run again from before one would pass it by


identity, stop_gradient = Identity(), StopGradient()


class Reshape(ViewPrimitive):
    shape: Shape

    reads = ""
    is_alias = True
    is_cheap = is_linear = True

    def infer(self, x: Spec) -> Spec:
        if math.prod(self.shape) != x.size:
            raise check.error(ValueError, f"shape {x.shape} has {x.size} elements, which cannot fill {self.shape}.")
        return Spec(self.shape, x.dtype, self.order_without_copy(x))

    def order_without_copy(self, x: Spec) -> list[int] | None:
        """The result's axis order over x's own buffer, if axes that merge lie together in memory."""
        if x.is_c_order:
            return list(range(len(self.shape)))
        axes = reshaped_axes(stored_axes(x, True), self.shape)
        return None if axes is None else sorted(range(len(axes)), key=lambda axis: -when_large(axes[axis][1]))

    def axes_after(self, axes: Axes) -> Axes:
        found = reshaped_axes(axes, self.shape)
        return scattered_axes(self.shape) if found is None else found  # on the way to a diagonal or an index array

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return x.reshape(self.shape)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (reshape(grad, x.shape),)

    def restore(self, parent: Tensor, changed: Tensor) -> Tensor:
        return reshape(changed, parent.shape)

    def split_dims(self, *specs: Spec) -> str:
        """Two axes correspond if as many entries come before each."""
        old, new = specs[0].shape, self.shape
        starts = {math.prod(old[:axis]): axis for axis, size in enumerate(old) if size > 1}
        sources = [starts.get(math.prod(new[:axis])) if size > 1 else None for axis, size in enumerate(new)]
        term = letters(len(old), [axis for axis in range(len(old)) if axis not in sources])
        return f"{term}->" + "".join("_" if source is None else term[source] for source in sources)

    def for_part(self, part: Spec, axis: int, *specs: Spec) -> Primitive:
        return Reshape(part.shape)


class Transpose(ViewPrimitive):
    axes: tuple[int, ...]

    reads = ""
    is_alias = True
    is_cheap = is_linear = True

    def infer(self, x: Spec) -> Spec:
        return Spec(tuple([x.shape[axis] for axis in self.axes]), x.dtype, [self.axes.index(axis) for axis in x.order])

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return x.transpose(self.axes)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (self.restore(x, grad),)

    def restore(self, parent: Tensor, changed: Tensor) -> Tensor:
        return Transpose(tuple([self.axes.index(axis) for axis in range(len(self.axes))]))(changed)

    def axes_after(self, axes: Axes) -> Axes:
        return tuple([axes[axis] for axis in self.axes])

    def shifted(self) -> Primitive:
        return Transpose((0, *[axis + 1 for axis in self.axes]))

    def split_dims(self, *specs: Spec) -> str:
        term = letters(len(self.axes))
        return f"{term}->" + "".join(term[axis] for axis in self.axes)


class _Ranged(Primitive):
    """Works on a range of each trailing axis of its first operand."""

    ranges: Ranges

    reads = ""

    def split_dims(self, *specs: Spec) -> str:
        x, *updates = specs
        ranges = whole_ranges(x.shape, self.ranges)
        term = letters(x.ndim, [axis for axis, taken in enumerate(ranges) if taken != range(x.shape[axis])])
        return ",".join([term, *[term[x.ndim - update.ndim :] for update in updates]]) + f"->{term}"


class Slice(_Ranged, ViewPrimitive):
    """Take the ranges. The tape gathers the gradients of a tensor's slices itself."""

    dims = "*.->*."
    is_cheap = is_linear = picks = True

    def infer(self, x: Spec) -> Spec:
        return _cut_to(x, tuple(map(len, self.ranges)))

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return x[_as_index(self.ranges)]

    def restore(self, parent: Tensor, changed: Tensor) -> Tensor:
        return UpdateSlice(self.ranges)(parent, changed)

    def axes_after(self, axes: Axes) -> Axes:
        ranges = whole_ranges(tuple([size for size, _ in axes]), self.ranges)
        return tuple([(len(taken), taken.step * stride) for taken, (_, stride) in zip(ranges, axes, strict=True)])

    def after(self, earlier: ViewPrimitive, shape: Shape) -> ViewPrimitive | None:
        if not isinstance(earlier, Slice) or is_open((shape, self.ranges, earlier.ranges)):
            return None
        taken = list(whole_ranges(shape, earlier.ranges))
        for axis, part in enumerate(_as_index(self.ranges)[1:], len(shape) - len(self.ranges)):
            taken[axis] = taken[axis][part]
        return Slice(tuple(taken))


class UpdateSlice(_Ranged):
    """x, with the ranges replaced by an update of the same dtype, which broadcasts."""

    stored_as = "UpdateSlice", "ranges"
    writes_over = 0

    def infer(self, x: Spec, update: Spec) -> Spec:
        shape = Slice(self.ranges).infer(x).shape
        if update.dtype is not x.dtype or check.broadcast(shape, update.shape) != shape:
            raise check.error(ValueError, f"cannot write {update} into a part of shape {shape} of {x}.")
        return x

    def reference(self, xp: ArrayModule, x: Array, update: Array) -> Array:
        x = x.copy()
        x[_as_index(self.ranges)] = update
        return x

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, update: Tensor) -> Gradients:
        zero = Convert(Spec((), x.dtype, device=spec_of(x).device))(0)
        return Patched(self, (zero,)), lambda: Slice(self.ranges)(grad)

    def suits(self, *specs: Spec) -> bool:
        pairs = zip(self.ranges, specs[0].shape[specs[0].ndim - len(self.ranges) :], strict=True)
        return all(not each or (0 <= each[0] < size and 0 <= each[-1] < size) for each, size in pairs)


class Concat(Primitive):
    axis: int

    reads = ""
    is_cheap = is_linear = True

    def infer(self, *parts: Spec) -> Spec:
        first, axis = parts[0], self.axis
        others = first.shape[:axis] + first.shape[axis + 1 :]
        for part in parts:
            if part.ndim != first.ndim or not part.ndim or part.shape[:axis] + part.shape[axis + 1 :] != others:
                raise check.error(ValueError, f"shapes {first.shape} and {part.shape} cannot join along axis {axis}.")
            if part.dtype is not first.dtype:
                raise check.error(TypeError, f"cannot join {first.dtype} and {part.dtype}; convert one with astype.")
        shape = (*others[:axis], sum(part.shape[axis] for part in parts), *others[axis:])
        return Spec(shape, first.dtype, next((part.order for part in parts if not part.is_c_order), None))

    def appends(self, first: Spec, *others: Spec) -> bool:
        """Whether the result is a large first part as it lies, and a little more. A cache of keys grows that way."""
        out = self.infer(first, *others)
        if when_large(first.nbytes) < max(2**12, 4 * when_large(out.nbytes - first.nbytes)):
            return False
        outer = out.order[: out.order.index(self.axis)]
        return first.order == out.order and all(same(out.shape[axis], 1) for axis in outer)

    def reference(self, xp: ArrayModule, *parts: Array) -> Array:
        return xp.concatenate(parts, self.axis)

    def vjp(self, grad: Tensor, out: Tensor, *parts: Tensor) -> Gradients:
        rules, start = [], 0
        for part in parts:
            stop = start + part.shape[self.axis]
            rules.append(functools.partial(slice_axis, grad, self.axis, span(start, stop)))
            start = stop
        return tuple(rules)

    def shifted(self) -> Primitive:
        return Concat(self.axis + 1)

    def split_dims(self, *specs: Spec) -> str:
        return all_but(specs[0].ndim, self.axis)


class Moving(Primitive):
    """One copy that decomposes into several. It computes nothing, so halves need no widening for that."""

    reads = ""
    is_cheap = True


class Stack(Moving):
    """Join parts of one shape along a new axis, with no step for each part."""

    axis: int

    is_linear = splits_decomposed = True

    def infer(self, *parts: Spec) -> Spec:
        first = parts[0]
        for part in parts:
            if part.shape != first.shape:
                raise check.error(
                    ValueError, f"all shapes must be equal, but there are {first.shape} and {part.shape}."
                )
        out = Concat(self.axis).infer(*map(self._widening(first.shape).infer, dict.fromkeys(parts)))
        return Spec((*first.shape[: self.axis], len(parts), *first.shape[self.axis :]), out.dtype, out.order)

    def _widening(self, shape: Shape) -> Reshape:
        return Reshape((*shape[: self.axis], 1, *shape[self.axis :]))

    def decompose(self, *parts: Tensor) -> Tensor:
        return Concat(self.axis)(*map(self._widening(parts[0].shape), parts))

    def vjp(self, grad: Tensor, out: Tensor, *parts: Tensor) -> Gradients:
        squeeze, whole = Reshape(parts[0].shape), tuple(map(span, grad.shape[self.axis + 1 :]))
        return tuple([lambda at=at: squeeze(Slice((range(at, at + 1), *whole))(grad)) for at in range(len(parts))])

    def shifted(self) -> Primitive:
        return Stack(self.axis + 1)


class Roll(Moving):
    """Move the entries of each trailing axis on by its shift. Those that pass the end come round."""

    shifts: tuple[int, ...]

    is_linear = splits_decomposed = True

    def infer(self, x: Spec) -> Spec:
        return x

    def cuts(self, shape: Shape) -> list[tuple[int, int]]:
        """Each axis that moves, and the position of the entry that comes first."""
        pairs = enumerate(self.shifts, len(shape) - len(self.shifts))
        return [(axis, -shift % larger(shape[axis], 1)) for axis, shift in pairs if not among(0, (shift, shape[axis]))]

    def decompose(self, x: Tensor) -> Tensor:
        for axis, cut in self.cuts(x.shape):
            x = Concat(axis)(slice_axis(x, axis, span(cut, x.shape[axis])), slice_axis(x, axis, span(cut)))
        return x

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (Roll(tuple([-shift for shift in self.shifts]))(grad),)

    def shifted(self) -> Primitive:
        return self


class Diagonal(Moving, ViewPrimitive):
    """The diagonal of the last two axes that starts `offset` above the main one, in any layout."""

    offset: int

    is_linear = picks = splits_decomposed = True

    def length(self, shape: Shape) -> int:
        return max(min(shape[-2] - max(-self.offset, 0), shape[-1] - max(self.offset, 0)), 0)

    def places(self, shape: Shape) -> range:
        """Where it lies in a matrix that is read row by row."""
        columns, count = shape[-1], self.length(shape)
        start = max(-self.offset, 0) * columns + max(self.offset, 0)
        return range(0) if same(count, 0) else span(start, start + (count - 1) * (columns + 1) + 1, columns + 1)

    def infer(self, x: Spec) -> Spec:
        return Spec((*x.shape[:-2], self.length(x.shape)), x.dtype)

    def decompose(self, x: Tensor) -> Tensor:
        return Slice((self.places(x.shape),))(merging_matrices(x.shape)(x))

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (self.among_zeros(grad, x.shape),)

    def among_zeros(self, values: Tensor, shape: Shape) -> Tensor:
        """Matrices that hold these values on the diagonal, and zeros elsewhere."""
        flat = Convert(Spec(merging_matrices(shape).shape, values.dtype))(0)
        _native.update(flat, UpdateSlice((self.places(shape),)), values)  # in place, where that is allowed
        return reshape(flat, shape)

    def restore(self, parent: Tensor, changed: Tensor) -> Tensor:
        flat = merging_matrices(parent.shape)(parent)
        return reshape(UpdateSlice((self.places(parent.shape),))(flat, changed), parent.shape)

    def axes_after(self, axes: Axes) -> Axes:
        (rows, down), (columns, across) = axes[-2:]
        return (*axes[:-2], (self.length((rows, columns)), down + across))

    def shifted(self) -> Primitive:
        return self


def few_at_a_time(amounts: Sequence[T], nothing: T) -> Iterator[tuple[T, ...]]:
    """An amount for each axis, in turns that change at most three axes, since each multiplies the blocks to copy."""
    changed = [axis for axis, amount in enumerate(amounts) if not same(amount, nothing)]
    for start in range(0, len(changed) or 1, 3):
        yield tuple([amount if axis in changed[start : start + 3] else nothing for axis, amount in enumerate(amounts)])


def merging_matrices(shape: Shape) -> Reshape:
    return Reshape((*shape[:-2], shape[-2] * shape[-1]))


@functools.lru_cache(maxsize=1024)  # the slices of a loop differ only in where they start
def _cut_to(x: Spec, sizes: Shape) -> Spec:
    return Spec(x.shape[: x.ndim - len(sizes)] + sizes, x.dtype, x.order)


def _as_index(ranges: Ranges) -> tuple[Any, ...]:
    return (..., *[slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges])


def whole_ranges(shape: Shape, ranges: Ranges) -> Ranges:
    """One range for every axis."""
    return (*map(span, shape[: len(shape) - len(ranges)]), *ranges)


def ranges_along(shape: Shape, axis: int, positions: range) -> Ranges:
    """The Ranges that take `positions` of one axis and all of the others."""
    return (positions, *map(span, shape[axis + 1 :]))


def slice_axis(x: Tensor, axis: int, positions: range) -> Tensor:
    return Slice(ranges_along(x.shape, axis, positions))(x)


def reshape(x: Tensor, shape: Shape) -> Tensor:
    """`x` itself when it already has the shape. Unlike `ops.reshape`, the result is no view."""
    return x if same(x.shape, shape) else Reshape(shape)(x)


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    """Both axes are in [0, ndim)."""
    axes = [axis for axis in range(x.ndim) if axis != source]
    return x if source == target else Transpose((*axes[:target], source, *axes[target:]))(x)


def swap_last_axes(x: Tensor) -> Tensor:
    return Transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))(x)


def stack(parts: list[Tensor], axis: int = 0) -> Tensor:
    return Stack(axis)(*parts)
