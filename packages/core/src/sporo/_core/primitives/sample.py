"""Reading images at given points. Images are (batch, channels, *spatial), and what lies outside them is zero."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import Put, Take, arange
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import Concat, move_axis, reshape, slice_axis
from sporo._core.primitives.window import image_spec
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape, Spec


class Neighbour(NamedTuple):
    """Along one axis, a pixel that each point draws on. Its coordinate is a whole float, shaped like the points."""

    pixel: Tensor
    share: Any


class _OfPoints(Primitive):
    """Its last operands are positions: for each spatial axis, where the points (batch, ...) lie, in pixels."""

    size: Shape  # of the image

    def _dims(self, before: int, results: int = 1) -> str:
        return ",".join(["n."] * (before + len(self.size))) + "->" + ",".join(["n."] * results)


class Sample(_OfPoints):
    """x, positions -> (batch, channels, ...), by linear interpolation."""

    dims = property(lambda self: self._dims(1))

    def infer(self, x: Spec, *positions: Spec) -> Spec:
        return image_spec(x, x.shape[1], positions[0].shape[1:])

    def decompose(self, x: Tensor, *positions: Tensor) -> Tensor:
        return sampled(x, [_two_nearest(each) for each in positions])

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, *positions: Tensor) -> Gradients:
        slopes = functools.cache(lambda: SampleSlopes(self.size)(grad, x, *positions))
        of_positions = [lambda axis=axis: slopes()[axis] for axis in range(len(positions))]
        return lambda: SampleGrad(self.size)(grad, *positions), *of_positions


class SampleGrad(_OfPoints):
    """The gradient of a Sample, positions -> the gradient of the image."""

    dims = property(lambda self: self._dims(1))

    def infer(self, grad: Spec, *positions: Spec) -> Spec:
        return image_spec(grad, grad.shape[1], self.size)

    def decompose(self, grad: Tensor, *positions: Tensor) -> Tensor:
        (batch, channels), grads = grad.shape[:2], _as_rows(grad)
        count = batch * math.prod(self.size)
        pixels = E.full((count + 1, channels), 0, grad.dtype)
        for row, share in _corners(self.size, [_two_nearest(each) for each in positions]):
            pixels = Put(0, True)(pixels, row, grads * share)
        return _as_images(slice_axis(pixels, 0, range(count)), (batch, *self.size))


class SampleSlopes(_OfPoints):
    """The gradient of a Sample, the image, positions -> the gradients of the positions."""

    dims = property(lambda self: self._dims(2, len(self.size)))

    def infer(self, grad: Spec, x: Spec, *positions: Spec) -> tuple[Spec, ...]:
        return tuple([each.in_c_order() for each in positions])

    def decompose(self, grad: Tensor, x: Tensor, *positions: Tensor) -> tuple[Tensor, ...]:
        axes, slopes = [_two_nearest(each) for each in positions], []
        for axis, (low, high) in enumerate(axes):
            difference = [Neighbour(low.pixel, -1.0), Neighbour(high.pixel, 1.0)]
            slopes.append(Reduce("sum", (1,), False)(grad * sampled(x, [*axes[:axis], difference, *axes[axis + 1 :]])))
        return tuple(slopes)


def sampled(x: Tensor, axes: Sequence[Sequence[Neighbour]]) -> Tensor:
    """For each point, the weighted sum of the pixels that its neighbours along each axis span."""
    pixels = Concat(0)(_as_rows(x), E.full((1, x.shape[1]), 0, x.dtype))
    parts = [Take(0)(pixels, row) * share for row, share in _corners(x.shape[2:], axes)]
    return _as_images(sum(parts[1:], parts[0]), axes[0][0].pixel.shape)


def _two_nearest(position: Tensor) -> list[Neighbour]:
    start = E.floor(position)
    fraction = position - start
    return [Neighbour(start, 1 - fraction), Neighbour(start + 1, fraction)]


def _corners(size: Shape, axes: Sequence[Sequence[Neighbour]]) -> Iterator[tuple[Tensor, Tensor]]:
    """For each choice of a neighbour on each axis: its row in `_as_rows`, and a column of its weights.

    One more row stands for all that is outside.
    """
    points = axes[0][0].pixel.shape
    images, column = reshape(arange(points[0]), (points[0], *[1] * (len(points) - 1))), (math.prod(points), 1)

    def checked(neighbour: Neighbour, length: int) -> tuple[Tensor, Tensor, Tensor]:
        pixel, share = neighbour
        is_inside = (pixel >= 0) & (pixel <= length - 1)
        return E.cast(E.where(is_inside, pixel, 0), dtypes.int64), is_inside, E.where(is_inside, share, 0.0)

    choices = [[checked(each, length) for each in axis] for axis, length in zip(axes, size, strict=True)]
    for corner in itertools.product(*choices):
        (indices, insides, shares), row = zip(*corner, strict=True), images
        for index, length in zip(indices, size, strict=True):
            row = row * length + index
        row = E.where(functools.reduce(E.bit_and, insides), row, points[0] * math.prod(size))
        yield reshape(row, column[:1]), reshape(functools.reduce(E.mul, shares), column)


def _as_rows(x: Tensor) -> Tensor:
    """(all pixels, channels)."""
    return reshape(move_axis(x, 1, x.ndim - 1), (x.shape[0] * math.prod(x.shape[2:]), x.shape[1]))


def _as_images(rows: Tensor, shape: Shape) -> Tensor:
    return move_axis(reshape(rows, (*shape, rows.shape[1])), len(shape), 1)
