"""Layers that rearrange, resize or cut a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from sporo import ops
from sporo._core.extension import check, dtypes
from sporo.common import Tensor
from sporo.nn._cell import Cell
from sporo.ops._extension import window_for

__all__ = [
    "ChannelShuffle", "Flatten", "Identity", "PixelShuffle", "PixelUnshuffle", "Range", "Roll", "TimeDistributed",
    "Tril", "Triu", "Unflatten", "Unfold", "Upsample",
]  # fmt: skip


class Identity(Cell):
    """Return the input unchanged. It can be made with any arguments, so that it can stand in for another layer.

    >>> nn.Identity(64, eps=1e-5)(Tensor([1.0, 2.0])).tolist()
    [1.0, 2.0]
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def construct(self, input: Any) -> Any:
        return input


class Flatten(Cell):
    """Merge the axes from `start_dim` to `end_dim`, both included, into one. By default that is all but the batch axis.

    >>> nn.Flatten()(ops.ones((2, 3, 4))).shape
    (2, 12)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = check.integer("start_dim", start_dim), check.integer("end_dim", end_dim)

    def construct(self, x: Tensor) -> Tensor:
        check.axis(self.start_dim, len(x.shape))
        return ops.flatten(x, start_dim=self.start_dim, end_dim=self.end_dim)


class Unflatten(Cell):
    """Split `axis` into several axes of the sizes in `unflattened_size`. One of them may be -1, for what is left.

    >>> nn.Unflatten(1, (3, -1))(ops.ones((2, 12))).shape
    (2, 3, 4)
    """

    def __init__(self, axis: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.axis = check.integer("axis", axis)
        self.unflattened_size = check.integers("unflattened_size", unflattened_size, minimum=-1)

    def construct(self, input_x: Tensor) -> Tensor:
        shape, axis = input_x.shape, check.axis(self.axis, input_x.ndim)
        known = math.prod([size for size in self.unflattened_size if size != -1])
        sizes = tuple([shape[axis] // max(known, 1) if size == -1 else size for size in self.unflattened_size])
        if self.unflattened_size.count(-1) > 1 or math.prod(sizes) != shape[axis]:
            raise check.error(ValueError, f"axis {axis} of shape {shape} does not split into {self.unflattened_size}.")
        return ops.reshape(input_x, shape[:axis] + sizes + shape[axis + 1 :])


class ChannelShuffle(Cell):
    """Split the channels of (batch, channels, ...) into `groups` equal runs and interleave them, as ShuffleNet does.

    >>> nn.ChannelShuffle(2)(ops.arange(6).reshape(1, 6, 1, 1)).flatten().tolist()
    [0, 3, 1, 4, 2, 5]
    """

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = check.integer("groups", groups, minimum=1)

    def construct(self, x: Tensor) -> Tensor:
        return ops.channel_shuffle(x, self.groups)


class PixelShuffle(Cell):
    """Enlarge images: turn (..., channels * r * r, height, width) into (..., channels, height * r, width * r).

    r is `upscale_factor`. Each r * r values of one pixel become a square of pixels, row by row.

    >>> nn.PixelShuffle(2)(ops.arange(4).reshape(4, 1, 1)).tolist()
    [[[0, 1], [2, 3]]]
    """

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = check.integer("upscale_factor", upscale_factor, minimum=1)

    def construct(self, input: Tensor) -> Tensor:
        return ops.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Cell):
    """Undo `PixelShuffle`: turn (..., channels, height * r, width * r) into (..., channels * r * r, height, width).

    r is `downscale_factor`. Each square of r by r pixels becomes the channels of one pixel, row by row.

    >>> nn.PixelUnshuffle(2)(Tensor([[[0, 1], [2, 3]]])).tolist()
    [[[0]], [[1]], [[2]], [[3]]]
    """

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = check.integer("downscale_factor", downscale_factor, minimum=1)

    def construct(self, input: Tensor) -> Tensor:
        return ops.pixel_unshuffle(input, self.downscale_factor)


class Upsample(Cell):
    """Resize the axes after the first two of (batch, channels, ...), either to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear". With `align_corners`,
    the centres of the corner pixels stay in place. With `recompute_scale_factor`, positions follow the rounded new size
    and not the factor.

    >>> nn.Upsample(size=3, mode="linear", align_corners=True)(Tensor([[[0.0, 4.0]]])).tolist()
    [[[0.0, 2.0, 4.0]]]
    """

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        if (size is None) == (scale_factor is None):
            raise check.error(ValueError, "give either size or scale_factor.")
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def construct(self, x: Tensor) -> Tensor:
        return ops.interpolate(
            x, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class Unfold(Cell):
    """Gather every patch of (batch, channels, height, width) into the channels of one output pixel.

    The output is (batch, kernel rows * kernel columns * channels, rows, columns). `ksizes`, `strides` and the dilation
    `rates` are each (1, rows, columns, 1). `padding` "valid" takes the patches that fit, and "same" pads with zeros to
    give ceil(size / stride) of them.

    >>> unfold = nn.Unfold((1, 2, 2, 1), strides=(1, 1, 1, 1), rates=(1, 1, 1, 1))
    >>> unfold(Tensor([[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]]]))[0, :, 0, 1].tolist()  # the second patch
    [2.0, 3.0, 5.0, 6.0]
    """

    def __init__(
        self, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str = "valid"
    ) -> None:
        super().__init__()
        self.ksizes, self.strides = _inner_pair("ksizes", ksizes), _inner_pair("strides", strides)
        self.rates = _inner_pair("rates", rates)
        self.padding = check.choice("padding", str(padding).lower(), ("valid", "same"))

    def construct(self, input_x: Tensor) -> Tensor:
        check.rank(input_x, 4)
        window = window_for(input_x.shape[2:], self.ksizes, self.strides, self.padding, 0, self.rates)
        (top, left), (bottom, right), size = window.before, window.after, window.output_size(input_x.shape)
        columns = ops.unfold(input_x, self.ksizes, self.rates, (top, bottom, left, right), self.strides)
        batch, channels, area = *input_x.shape[:2], self.ksizes[0] * self.ksizes[1]
        return columns.reshape(batch, channels, area, *size).swapaxes(1, 2).reshape(batch, area * channels, *size)


def _inner_pair(name: str, value: Sequence[int]) -> tuple[int, ...]:
    sizes = check.integers(name, value, minimum=1)
    if len(sizes) != 4 or sizes[::3] != (1, 1):
        raise check.error(ValueError, f"{name} must be (1, rows, columns, 1), but is {value}.")
    return sizes[1:3]


class Tril(Cell):
    """Zero what lies above the diagonal `k`, counted upwards from the main one."""

    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return ops.tril(x, k)


class Triu(Cell):
    """Zero what lies below the diagonal `k`, counted upwards from the main one."""

    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return ops.triu(x, k)


class Roll(Cell):
    """Move the entries of each axis on by its shift. Those that leave at the end come back at the start.

    >>> nn.Roll(1, 0)(Tensor([1, 2, 3])).tolist()
    [3, 1, 2]
    """

    def __init__(self, shift: int | Sequence[int], axis: int | Sequence[int]) -> None:
        super().__init__()
        self.shift, self.axis = check.integers("shift", shift), check.integers("axis", axis)

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.roll(input_x, self.shift, self.axis)


class Range(Cell):
    """A layer with no input that counts from `start` up to `limit`, or with no limit from 0 up to `start`.

    The numbers are int32, or float32 if any argument is a float.

    >>> nn.Range(1, 8, 3)().tolist()
    [1, 4, 7]
    """

    def __init__(self, start: float, limit: float | None = None, delta: float = 1) -> None:
        super().__init__()
        self.bounds = (0, start, delta) if limit is None else (start, limit, delta)

    def construct(self) -> Tensor:
        is_whole = all(isinstance(each, int) for each in self.bounds)
        return ops.arange(*self.bounds, dtype=dtypes.int32 if is_whole else dtypes.float32)


class TimeDistributed(Cell):
    """Apply a layer to each step along `time_axis`, and stack the results there.

    With `reshape_with_axis`, the steps are merged into that axis and the layer is called once. That is faster, and the
    same unless the layer mixes that axis, as batch normalization does.

    >>> nn.TimeDistributed(nn.Dense(3, 6), time_axis=1, reshape_with_axis=0)(ops.ones((2, 5, 3))).shape
    (2, 5, 6)
    """

    def __init__(self, layer: Callable[[Tensor], Tensor], time_axis: int, reshape_with_axis: int | None = None) -> None:
        super().__init__()
        self.layer, self.time_axis = check.function("layer", layer), check.integer("time_axis", time_axis)
        self.reshape_with_axis = reshape_with_axis

    def construct(self, inputs: Tensor) -> Tensor:
        time = check.axis(self.time_axis, inputs.ndim)
        if self.reshape_with_axis is None:
            return ops.stack([self.layer(step) for step in ops.unbind(inputs, time)], time)
        other = check.axis(self.reshape_with_axis, inputs.ndim)
        if other == time:
            raise check.error(ValueError, f"reshape_with_axis must differ from time_axis, {self.time_axis}.")
        merged = other - (other > time)  # its place in one step
        steps = ops.movedim(inputs, time, merged + 1)
        y = self.layer(steps.flatten(merged, merged + 1))
        y = y.reshape(*y.shape[:merged], *steps.shape[merged : merged + 2], *y.shape[merged + 1 :])
        return ops.movedim(y, merged + 1, time)
