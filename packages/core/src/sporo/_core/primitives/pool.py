"""Pooling and its gradients. An average is a sum pool times a weight for each position."""

from __future__ import annotations

import math

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import below
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive
from sporo._core.primitives.elementwise import broadcast, full, minimum
from sporo._core.primitives.gather import Take, arange, put_along, take_along
from sporo._core.primitives.reduce import ArgReduce
from sporo._core.primitives.shape import reshape, slice_axis
from sporo._core.primitives.window import Window, image_spec
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape, Spec
from sporo._core.tensor.value import Array

MOST_TAPS = 2**16  # of a window that is far larger than its input, and so covers little but padding


def _steps_over(size: int, before: int, last: int, stride: int, dilation: int) -> bool:
    """Whether the taps of a window that starts in the padding lie on both sides of the input, but none on it."""
    if dilation == 1 or below(dilation - 1, size):
        return size < 1
    return any(start <= last and start % dilation >= size for start in range(-before, 0, stride)[:dilation])


class MaxPool(Primitive):
    """Each window's first maximum, and its int32 position in the flattened map. NaN wins; padding never does."""

    window: Window

    dims = "nc.->nc.,nc."
    reads = "l"
    stored_as = "MaxPool", "window"

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        out = SumPool(self.window).infer(x)
        for size, count, kernel, stride, dilation, before, _ in zip(
            x.shape[2:], out.shape[2:], *self.window, strict=True
        ):
            last = (count - 1) * stride - before  # where the last window starts
            if before > (kernel - 1) * dilation or last >= size or _steps_over(size, before, last, stride, dilation):
                raise check.error(ValueError, f"a window would cover only padding of shape {x.shape}; pad less.")
        return out, out.as_type(dtypes.int32)

    def reference(self, xp: ArrayModule, x: Array) -> tuple[Array, Array]:
        size = self.window.output_size(x.shape)
        places = self.window.padded(xp, xp.arange(math.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:]), -1)
        x = self.window.padded(xp, x)
        best, position = xp.zeros((*x.shape[:2], *size), x.dtype), xp.full((*x.shape[:2], *size), -1)
        for _, pixels in self.window.taps(size):
            seen = x[pixels]
            wins = (places[pixels] >= 0) & ((position < 0) | (seen > best) | ((seen != seen) & (best == best)))
            best, position = xp.where(wins, seen, best), xp.where(wins, places[pixels], position)
        return best, position

    def vjp(self, grad: tuple[Tensor | None, ...], out: tuple[Tensor, Tensor], x: Tensor) -> Gradients:
        return (None if grad[0] is None else MaxPoolGrad(self.window, x.shape[2:])(grad[0], out[1]),)

    def flops(self, out: Spec, *specs: Spec) -> int:
        return out.size * math.prod(self.window.kernel)


class MaxPoolGrad(Primitive):
    """Add each value of y into a map of spatial size `size`, at its position, which lies in its window."""

    window: Window
    size: Shape

    dims = "nc.,nc.->nc."

    def infer(self, y: Spec, positions: Spec) -> Spec:
        return image_spec(y, y.shape[1], self.size)

    def decompose(self, y: Tensor, positions: Tensor) -> Tensor:
        flat = (*y.shape[:2], math.prod(y.shape[2:]))
        empty = full((*y.shape[:2], math.prod(self.size)), 0, y.dtype)
        return reshape(
            put_along(empty, 2, reshape(positions, flat), reshape(y, flat), add=True), y.shape[:2] + self.size
        )


class BinMaxima(Primitive):
    """x, and bounds for each spatial axis -> the int64 position in the flattened map of each bin's first maximum.

    Bounds are (bins, 2), or `per_map` (batch, channels, bins, 2): the first and the last place of each bin. Along each
    axis, a bin has at most its width of places, which are its step apart. NaN wins.
    """

    widths: Shape
    steps: Shape
    per_map: bool

    is_differentiable = False

    @property
    def dims(self) -> str:  # type: ignore[override]
        return "nc." + (",nc." if self.per_map else ",.") * len(self.widths) + "->nc."

    def infer(self, x: Spec, *bounds: Spec) -> Spec:
        return Spec((*x.shape[:2], *[each.shape[-2] for each in bounds]), dtypes.int64)

    def decompose(self, x: Tensor, *bounds: Tensor) -> Tensor:
        values, positions = x, broadcast(reshape(arange(math.prod(x.shape[2:])), x.shape[2:]), x.shape)
        for axis in reversed(range(2, x.ndim)):  # so that ties go to the first
            ends, width, step = bounds[axis - 2], self.widths[axis - 2], self.steps[axis - 2]
            first, last = (slice_axis(ends, ends.ndim - 1, range(end, end + 1)) for end in (0, 1))
            places = minimum(first + arange(width) * step, last)
            values, positions = self._binned(values, axis, places), self._binned(positions, axis, places)
            best, shape = ArgReduce("max", axis + 1)(values), (*values.shape[: axis + 1], *values.shape[axis + 2 :])
            values, positions = (reshape(take_along(each, axis + 1, best), shape) for each in (values, positions))
        return positions

    def _binned(self, x: Tensor, axis: int, places: Tensor) -> Tensor:
        """x with an axis split into (bins, width)."""
        before, count, after = x.shape[:axis], math.prod(places.shape[-2:]), x.shape[axis + 1 :]
        if self.per_map:
            index = reshape(places, (*x.shape[:2], *[1] * (axis - 2), count, *[1] * len(after)))
            taken = take_along(x, axis, broadcast(index, (*before, count, *after)))
        else:
            taken = Take(axis)(x, reshape(places, (count,)))
        return reshape(taken, (*before, *places.shape[-2:], *after))


def at_positions(x: Tensor, positions: Tensor) -> Tensor:
    """The pixels of each map at these positions in it."""
    maps, index = (reshape(each, (*each.shape[:2], math.prod(each.shape[2:]))) for each in (x, positions))
    return reshape(take_along(maps, 2, index), positions.shape)


class SumPool(Primitive):
    window: Window

    dims = "nc.->nc."
    reads = ""
    stored_as = "SumPool", "window"

    def infer(self, x: Spec) -> Spec:
        size, taps = self.window.output_size(x.shape), math.prod(self.window.kernel)
        if taps > max(MOST_TAPS, 64 * math.prod(x.shape[2:])):
            limit = f"at most {MOST_TAPS} places, or 64 times the input's"
            raise check.error(
                ValueError, f"the kernel {self.window.kernel} is absurd for shape {x.shape}; it may have {limit}."
            )
        return image_spec(x, x.shape[1], size)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        size, x = self.window.output_size(x.shape), self.window.padded(xp, x)
        return xp.asarray(sum(x[pixels] for _, pixels in self.window.taps(size)))

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (SumPoolGrad(self.window, x.shape[2:])(grad),)

    def flops(self, out: Spec, *specs: Spec) -> int:
        return out.size * math.prod(self.window.kernel)


class SumPoolGrad(Primitive):
    """Add each value of y to its whole window, in a map of spatial size `size`."""

    window: Window
    size: Shape

    dims = "nc.->nc."
    reads = ""
    stored_as = "SumPoolGrad", "window", "size"

    def infer(self, y: Spec) -> Spec:
        return image_spec(y, y.shape[1], self.size)

    def reference(self, xp: ArrayModule, y: Array) -> Array:
        x = self.window.padded(xp, xp.zeros((*y.shape[:2], *self.size), y.dtype))
        for _, pixels in self.window.taps(y.shape[2:]):
            x[pixels] += y
        return self.window.unpadded(x)

    def vjp(self, grad: Tensor, out: Tensor, y: Tensor) -> Gradients:
        return (SumPool(self.window)(grad),)

    def suits(self, *specs: Spec) -> bool:
        return self.window.output_size((1, 1, *self.size)) == specs[0].shape[2:]
