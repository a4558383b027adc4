"""Moving the pixels of images into channels or columns, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives.elementwise import full
from sporo._core.primitives.gather import Put
from sporo._core.primitives.pool import SumPool
from sporo._core.primitives.shape import Concat, Slice, Transpose, move_axis, reshape, stack
from sporo._core.primitives.window import Window
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import check_room
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.shape import flatten, movedim, with_axes
from sporo.ops._functional.primitive import Primitive
from sporo.ops._networks.windows import Sizes, check_image, per_axis, window_for

__all__ = [
    "BatchToSpace", "BatchToSpaceND", "BatchToSpaceNDV2", "ChannelShuffle", "Col2Im", "DepthToSpace",
    "ExtractImagePatches", "ExtractVolumePatches", "Im2Col", "SpaceToBatch", "SpaceToBatchND", "SpaceToDepth",
    "batch_to_space_nd", "channel_shuffle", "col2im", "fold", "pixel_shuffle", "pixel_unshuffle", "space_to_batch_nd",
    "unfold",
]  # fmt: skip


@fused
def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Copy every patch of images (batch, channels, height, width) into a column of its own.

    The result is (batch, channels * kernel area, patches). The patches are the windows of a convolution with these
    settings, each of which is one number or (height, width). `Tensor.unfold` of images is this function too.

    >>> ops.unfold(Tensor([[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]]]), 2).tolist()
    [[[1.0, 2.0], [2.0, 3.0], [4.0, 5.0], [5.0, 6.0]]]
    """
    x = as_tensor(input)
    check_image(x.shape, 2)
    window = window_for(x.shape[2:], kernel_size, stride, "pad", padding, dilation)
    taps = _taps(x, window)
    return reshape(stack(taps, 2), (x.shape[0], x.shape[1] * len(taps), math.prod(taps[0].shape[2:])))


class Im2Col(Primitive):
    """`ops.unfold`, as (batch, channels, kernel area, patches)."""

    def __init__(self, ksizes: Sizes, strides: Sizes = 1, dilations: Sizes = 1, pads: Sizes = 0) -> None:
        self.ksizes, self.strides, self.dilations, self.pads = per_axis("ksizes", ksizes, 2), strides, dilations, pads

    def __call__(self, x: Tensor) -> Tensor:
        columns = unfold(x, self.ksizes, self.dilations, self.pads, self.strides)
        return columns.reshape(*x.shape[:2], math.prod(self.ksizes), columns.shape[-1])


@fused
def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    """Interleave the groups of channels of (batch, channels, ...)."""
    x, groups = as_tensor(x), check.integer("groups", groups, minimum=1)
    if x.ndim < 3 or x.shape[1] % groups:
        raise check.error(ValueError, f"shape {x.shape} must be (batch, a multiple of {groups} channels, *spatial).")
    return reshape(move_axis(reshape(x, (len(x), groups, x.shape[1] // groups, *x.shape[2:])), 1, 2), x.shape)


class ChannelShuffle(Primitive, calls=channel_shuffle):
    def __init__(self, group: int) -> None:
        self.group = group

    def __call__(self, x: Tensor) -> Tensor:
        return channel_shuffle(x, self.group)


class ExtractImagePatches(Primitive):
    """Each patch of an image as channels: (batch, kernel area * channels, rows, columns)."""

    def __init__(self, ksizes: Sizes, strides: Sizes, rates: Sizes, padding: str = "VALID") -> None:
        self.ksizes, self.strides, self.rates = ksizes, strides, rates
        self.padding = check.choice("padding", padding.upper(), ("VALID", "SAME"))

    def __call__(self, input_x: Tensor) -> Tensor:
        check_image(input_x.shape, 2)
        window = window_for(input_x.shape[2:], self.ksizes, self.strides, self.padding, 0, self.rates)
        sides = window.before[0], window.after[0], window.before[1], window.after[1]
        columns = unfold(input_x, self.ksizes, self.rates, sides, self.strides)
        columns = channel_shuffle(columns, input_x.shape[1])
        return columns.reshape(*columns.shape[:2], *window.output_size(input_x.shape))


@fused
def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Add the columns of (batch, channels * kernel area, patches) into an image, where `unfold` would read them."""
    x, size = as_tensor(input), per_axis("output_size", output_size, 2)
    window = window_for(size, kernel_size, stride, "pad", padding, dilation)
    counts, area = window.output_size((1, 1, *size)), math.prod(window.kernel)
    if x.ndim not in (2, 3) or x.shape[-2] % area or x.shape[-1] != math.prod(counts):
        wanted = f"(batch, a multiple of {area}, {math.prod(counts)})"
        raise check.error(ValueError, f"the input has shape {x.shape}, but an image of size {size} needs {wanted}.")
    pixels = math.prod(size)
    places = window.padded(np, np.arange(pixels).reshape(1, 1, *size), pixels)  # the padding goes to one spare place
    places = np.concatenate([places[index].ravel() for _, index in window.taps(counts)])
    maps = (*x.shape[:-2], x.shape[-2] // area)
    image = Put(len(maps), True)(
        full((*maps, pixels + 1), 0, x.dtype), constant(places), reshape(x, (*maps, len(places)))
    )
    return reshape(image[..., :pixels], maps + size)


class Col2Im(Primitive):
    """`ops.fold`, for (batch, channels, kernel area, patches)."""

    def __init__(self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> None:
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def __call__(self, x: Tensor, output_size: Any) -> Tensor:
        columns = flatten(with_axes(x, 4), start_dim=1, end_dim=2)
        return fold(columns, output_size, self.kernel_size, self.dilation, self.padding, self.stride)


def _reordered_blocks(x: Tensor, split: tuple[int, ...], order: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    blocks = reshape(x, (math.prod(x.shape[:-3]), *split))
    return reshape(Transpose((0, *order))(blocks), x.shape[:-3] + shape)


@fused
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Trade channels for resolution: each r * r channels become one, with a block of r by r pixels for each old pixel.

    r is `upscale_factor`, so (..., channels * r * r, height, width) gives (..., channels, height * r, width * r).

    >>> ops.pixel_shuffle(Tensor([1, 2, 3, 4]).reshape(4, 1, 1), 2).tolist()
    [[[1, 2], [3, 4]]]
    """
    x, r = as_tensor(input), check.integer("upscale_factor", upscale_factor, minimum=1)
    if x.ndim < 3 or x.shape[-3] % (r * r):
        raise check.error(ValueError, f"shape {x.shape} must end in (a multiple of {r * r}, height, width).")
    c, h, w = x.shape[-3] // (r * r), *x.shape[-2:]
    return _reordered_blocks(x, (c, r, r, h, w), (1, 4, 2, 5, 3), (c, h * r, w * r))


class DepthToSpace(Primitive):
    """Like `ops.pixel_shuffle`, but the channels are grouped by their place in the block first."""

    def __init__(self, block_size: int) -> None:
        self.block_size = check.integer("block_size", block_size, minimum=2)

    def __call__(self, x: Tensor) -> Tensor:
        return pixel_shuffle(channel_shuffle(x, self.block_size**2), self.block_size)


@fused
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x, r = as_tensor(input), check.integer("downscale_factor", downscale_factor, minimum=1)
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise check.error(ValueError, f"shape {x.shape} must end in channels and two multiples of {r}.")
    c, h, w = x.shape[-3], x.shape[-2] // r, x.shape[-1] // r
    return _reordered_blocks(x, (c, h, r, w, r), (1, 3, 5, 2, 4), (c * r * r, h, w))


class SpaceToDepth(DepthToSpace):
    """The inverse of `DepthToSpace`."""

    def __call__(self, x: Tensor) -> Tensor:
        check_image(x.shape, 2)
        return channel_shuffle(pixel_unshuffle(x, self.block_size), x.shape[1])


class SpaceToBatchND(Primitive):
    """Pad the last axes with zeros, cut them into blocks, and make each place in a block a batch of its own."""

    def __init__(self, block_shape: Sizes, paddings: Sequence[Sequence[int]]) -> None:
        self.paddings = check.pairs("paddings", paddings, 0)
        self.block_shape = per_axis("block_shape", block_shape, len(paddings))

    def __call__(self, input_x: Tensor) -> Tensor:
        blocks, rank = self.block_shape, len(self.block_shape)
        x = pad(with_axes(input_x, rank + 1), [amount for pair in reversed(self.paddings) for amount in pair])
        if any(size % block for size, block in zip(x.shape[-rank:], blocks, strict=True)):
            raise check.error(ValueError, f"the padded shape {x.shape} does not end in multiples of {blocks}.")
        counts = [size // block for size, block in zip(x.shape[-rank:], blocks, strict=True)]
        cut = x.reshape(*x.shape[:-rank], *[size for pair in zip(counts, blocks, strict=True) for size in pair])
        cut = movedim(cut, range(1 - 2 * rank, 0, 2), range(rank))
        return cut.reshape(len(x) * math.prod(blocks), *x.shape[1:-rank], *counts)


Margins = Sequence[Sequence[int]]


def space_to_batch_nd(input_x: Tensor, block_size: Sizes, paddings: Margins) -> Tensor:
    """Pad the last axes with zeros, cut them into blocks, and make each place in a block a batch of its own.

    `paddings` has a (before, after) pair for each of those axes.

    >>> ops.space_to_batch_nd(Tensor([[1, 2, 3]]), [2], [[0, 1]]).tolist()
    [[1, 3], [2, 0]]
    """
    return SpaceToBatchND(block_size, paddings)(input_x)


class SpaceToBatch(SpaceToBatchND):
    """`SpaceToBatchND` with square blocks."""

    def __init__(self, block_size: int, paddings: Margins) -> None:
        super().__init__(check.integer("block_size", block_size, minimum=1), paddings)


def batch_to_space_nd(input_x: Tensor, block_shape: Sizes, crops: Any) -> Tensor:
    """The inverse of `space_to_batch_nd`. `crops` has a (before, after) pair to cut from each of the last axes.

    >>> ops.batch_to_space_nd(Tensor([[1, 3], [2, 0]]), [2], [[0, 1]]).tolist()
    [[1, 2, 3]]
    """
    cuts = check.pairs("crops", crops, 0)
    rank, blocks = len(cuts), per_axis("block_shape", block_shape, len(cuts))
    x = with_axes(input_x, rank + 1)
    sizes = [count * block for count, block in zip(x.shape[-rank:], blocks, strict=True)]
    if len(x) % math.prod(blocks) or any(sum(cut) > size for cut, size in zip(cuts, sizes, strict=True)):
        raise check.error(ValueError, f"shape {x.shape} does not make blocks of {blocks} from which to cut {cuts}.")
    kept = (len(x) // math.prod(blocks), *x.shape[1:-rank])
    woven = movedim(x.reshape(*blocks, *kept, *x.shape[-rank:]), range(rank), range(1 - 2 * rank, 0, 2))
    return pad(woven.reshape(*kept, *sizes), [-amount for cut in reversed(cuts) for amount in cut])


class BatchToSpaceND(Primitive, calls=batch_to_space_nd):
    def __init__(self, block_shape: Sizes, crops: Margins) -> None:
        self.block_shape, self.crops = block_shape, crops

    def __call__(self, input_x: Tensor) -> Tensor:
        return batch_to_space_nd(input_x, self.block_shape, self.crops)


class BatchToSpaceNDV2(Primitive):
    __call__ = staticmethod(batch_to_space_nd)


class BatchToSpace(BatchToSpaceND):
    """`BatchToSpaceND` with square blocks."""

    def __init__(self, block_size: int, crops: Margins) -> None:
        super().__init__(check.integer("block_size", block_size, minimum=1), crops)


def col2im(
    input_x: Tensor, output_size: Any, kernel_size: Sizes, dilation: Sizes, padding_value: Sizes, stride: Sizes
) -> Tensor:
    """`fold`, for (batch, channels, kernel area, patches). `padding_value` is the amount of padding.

    >>> ops.col2im(ops.ones((1, 1, 2, 2)), (1, 3), (1, 2), 1, 0, 1).tolist()
    [[[[1.0, 2.0, 1.0]]]]
    """
    return Col2Im(kernel_size, dilation, padding_value, stride)(input_x, output_size)


def _taps(x: Tensor, window: Window) -> list[Tensor]:
    """For each place in the kernel, what it reads in all windows."""
    size = SumPool(window).infer(spec_of(x)).shape[2:]
    check_room((*x.shape[:2], *window.kernel, *size), x.dtype)
    x = pad(x, [amount for pair in zip(window.before[::-1], window.after[::-1], strict=True) for amount in pair])
    return [Slice(tuple([span(s.start, s.stop, s.step) for s in pixels[1:]]))(x) for _, pixels in window.taps(size)]


class ExtractVolumePatches(Primitive):
    """`ExtractImagePatches` for (batch, channels, depth, height, width).

    >>> ops.ExtractVolumePatches(2, 1, "VALID")(ops.ones((1, 3, 2, 2, 5))).shape
    (1, 24, 1, 1, 4)
    """

    def __init__(self, kernel_size: Sizes, strides: Sizes, padding: str) -> None:
        self.kernel_size, self.strides = kernel_size, strides
        self.padding = check.choice("padding", padding.upper(), ("VALID", "SAME"))

    def __call__(self, input_x: Tensor) -> Tensor:
        check_image(input_x.shape, 3)
        window = window_for(input_x.shape[2:], self.kernel_size, self.strides, self.padding, 0)
        return Concat(1)(*_taps(input_x, window))
