"""The geometry that convolution and pooling share. Images are (batch, channels, *spatial), with 1 to 3 spatial axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import below
from sporo._core.dispatch.primitive import ArrayModule
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Shape, Spec, check_room
from sporo._core.tensor.value import Array

MOST_PLACES = 2**20  # of a kernel, a stride, a dilation or padding along an axis, unless the input is as long


class Window(NamedTuple):
    """A sliding window. Each field has one entry for each spatial axis."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape  # padding
    after: Shape

    def output_size(self, shape: Shape) -> Shape:
        """The spatial size of the result, for an image of this shape."""
        if len(shape) != len(self.kernel) + 2:
            wanted = f"{len(self.kernel) + 2} dimensions (batch, channels and {len(self.kernel)} spatial)"
            raise check.error(ValueError, f"the input has shape {shape}, but needs {wanted}.")
        for name, amounts in zip(("kernel", "stride", "dilation", "padding", "padding"), self, strict=True):
            if any(below(max(MOST_PLACES, 16 * size), amount) for amount, size in zip(amounts, shape[2:], strict=True)):
                limit = f"at most {MOST_PLACES}, or 16 times the input's size"
                raise check.error(ValueError, f"the {name} {amounts} is absurd for shape {shape}; it may be {limit}.")
        sizes = tuple(
            (size + before + after - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, dilation, before, after in zip(shape[2:], *self, strict=True)
        )
        if any(size < 1 for size in sizes):
            window = f"a window of {self.kernel} with dilation {self.dilation}"
            raise check.error(ValueError, f"{window} does not fit an input of shape {shape}; pad it or shrink it.")
        if below(math.prod(shape[2:]), math.prod(sizes)):
            check_room((*shape[:2], *sizes), dtypes.float32)
        return sizes

    def padded(self, xp: ArrayModule, x: Array, fill: Any = 0) -> Array:
        return xp.pad(x, [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)], constant_values=fill)

    def unpadded(self, x: Array) -> Array:
        inner = [slice(b, n - a) for b, a, n in zip(self.before, self.after, x.shape[2:], strict=True)]
        return x[:, :, *inner]

    def taps(self, output_size: Shape) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
        """For each kernel position: its index in a weight, and the index of the padded pixels that it meets."""
        for tap in itertools.product(*map(range, self.kernel)):
            axes = zip(tap, self.dilation, self.stride, output_size, strict=True)
            yield (..., *tap), (..., *[slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes])


def image_spec(x: Spec, channels: int, size: Shape) -> Spec:
    return Spec((x.shape[0], channels, *size), x.dtype).channels_last()
