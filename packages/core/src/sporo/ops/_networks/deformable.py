"""Convolution and attention that read an image at learned places."""

from __future__ import annotations

import math
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import arange
from sporo._core.primitives.sample import Sample
from sporo._core.primitives.window import Window
from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.splitting import chunk
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import in_single
from sporo.ops._networks.convolution import convolve
from sporo.ops._networks.images import grid_sample
from sporo.ops._networks.windows import Sizes, check_image, only_format, window_for

__all__ = ["DeformableOffsets", "deformable_conv2d", "multi_scale_deformable_attn_function"]


def _deformed_patches(x: Tensor, offsets: Tensor, window: Window, groups: int) -> Tensor:
    """(batch, channels, *kernel, *output size): what each tap of each window reads, times its mask."""
    (batch, channels, *size), kernel, counts = x.shape, window.kernel, window.output_size(x.shape)
    wanted = (batch, 3 * groups * math.prod(kernel), *counts)
    if channels % groups or offsets.shape != wanted:
        needs = f"channels that divide into {groups} groups, and offsets of shape {wanted}"
        raise check.error(ValueError, f"shapes {x.shape} and {offsets.shape} do not fit: it needs {needs}.")
    points = (batch * groups, math.prod(kernel), math.prod(counts))
    across, down, mask = (part.reshape(batch * groups, *kernel, *counts) for part in chunk(offsets, 3, 1))
    rows, columns = (
        arange(kernel[axis])[:, None] * window.dilation[axis] + arange(counts[axis]) * window.stride[axis]
        - window.before[axis]
        for axis in (0, 1)
    )  # fmt: skip
    positions = (down + rows[:, None, :, None]).reshape(points), (across + columns[:, None]).reshape(points)
    samples = Sample(tuple(size))(x.reshape(batch * groups, channels // groups, *size), *positions)
    return (samples * mask.reshape(points).unsqueeze(1)).reshape(batch, channels, *kernel, *counts)


def _window(x: Tensor, kernel: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes, modulated: bool) -> Window:
    check.choice("modulated", modulated, (True,))
    check_image(x.shape, 2)
    return window_for(x.shape[2:], kernel, strides, "pad", padding, dilations)


@fused
def deformable_conv2d(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    kernel_size: Sizes,
    strides: Sizes,
    padding: Sizes,
    bias: Tensor | None = None,
    dilations: Sizes = (1, 1, 1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
    modulated: bool = True,
) -> Tensor:
    """A convolution in which each tap of each window reads at a shifted place, and is multiplied by a mask.

    `offsets` is (batch, 3 * deformable_groups * kernel area, *output size). Its channels hold all shifts along the
    width, then all along the height, then all masks; each third is ordered by group, kernel row and kernel column.
    Places between pixels are interpolated, and those outside read zeros. `padding` is (top, bottom, left, right).
    `modulated` must be True; for no masks, pass ones.

    >>> x, offsets = Tensor([[[[2.0, 4.0]]]]), Tensor([[[[0.5, 0.5]], [[0.0, 0.0]], [[1.0, 1.0]]]])
    >>> ops.deformable_conv2d(x, ops.ones((1, 1, 1, 1)), offsets, (1, 1), 1, 0).tolist()
    [[[[3.0, 2.0]]]]
    """
    window = _window(x, kernel_size, strides, padding, dilations, modulated)
    count = check.integer("deformable_groups", deformable_groups, minimum=1)
    if weight.shape[2:] != window.kernel:
        raise check.error(ValueError, f"the weight of shape {weight.shape} must have a kernel of {window.kernel}.")

    def formula(x: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
        patches = _deformed_patches(x, offsets, window, count).flatten(1, 3)
        taps = weight.reshape(len(weight), math.prod(weight.shape[1:]), 1, 1)
        return convolve(2, patches, taps, None if bias is None else E.cast(bias, x.dtype), 1, "valid", 0, 1, groups)

    return in_single(formula, x, weight, offsets)


class DeformableOffsets(Primitive):
    """What `ops.deformable_conv2d` reads, with the windows side by side: an image for a convolution to stride over.

    >>> ops.DeformableOffsets(1, 0, (2, 2))(ops.ones((1, 1, 3, 4)), ops.ones((1, 12, 2, 3))).shape
    (1, 1, 4, 6)
    """

    def __init__(
        self,
        strides: Sizes,
        pads: Sizes,
        ksize: Sizes,
        dilations: Sizes = (1, 1, 1, 1),
        data_format: str = "NCHW",
        deformable_groups: int = 1,
        modulated: bool = True,
    ) -> None:
        self.strides, self.pads, self.ksize, self.dilations = strides, pads, ksize, dilations
        self.data_format, self.modulated = only_format(data_format, "NCHW"), modulated
        self.deformable_groups = check.integer("deformable_groups", deformable_groups, minimum=1)

    def __call__(self, x: Tensor, offsets: Tensor) -> Tensor:
        window = _window(x, self.ksize, self.strides, self.pads, self.dilations, self.modulated)
        patches = in_single(lambda a, b: _deformed_patches(a, b, window, self.deformable_groups), x, offsets)
        return patches.permute(0, 1, 4, 2, 5, 3).flatten(4, 5).flatten(2, 3)


def multi_scale_deformable_attn_function(
    value: Tensor, shape: Any, offset: Any, locations: Tensor, weight: Tensor
) -> Tensor:
    """For each query and head, the weighted sum of samples from several feature maps, as in Deformable DETR.

    `value` is (batch, keys, heads, width), where the keys are the pixels of all maps. `shape` has each map's (height,
    width), and `offset` its first key; both are read. `locations` is (batch, queries, heads, maps, points, 2), with an
    (x, y) from 0 to 1 across the map, and `weight` lacks that last axis. The result is (batch, queries, heads * width).

    >>> value, centre = Tensor([2.0, 4.0]).reshape(1, 2, 1, 1), ops.full((1, 1, 1, 1, 1, 2), 0.5)
    >>> ops.multi_scale_deformable_attn_function(value, [[1, 2]], [0], centre, ops.ones((1, 1, 1, 1, 1))).tolist()
    [[[3.0]]]
    """
    check.rank(value, 4)
    (batch, keys, heads, width), starts = value.shape, check.shape(offset, "offset")
    sizes = check.pairs("shape", shape)
    fits = weight.ndim == 5 and locations.shape == (*weight.shape, 2) and len(starts) == len(sizes)
    if not fits or (len(weight), *weight.shape[2:4]) != (batch, heads, len(sizes)):
        shapes = f"value {value.shape}, locations {locations.shape} and weight {weight.shape}"
        raise check.error(ValueError, f"{shapes} do not suit {len(sizes)} maps with {len(starts)} offsets.")
    if any(start + math.prod(size) > keys for start, size in zip(starts, sizes, strict=True)):
        raise check.error(ValueError, f"maps of sizes {sizes} at the offsets {starts} reach past the {keys} keys.")

    def formula(value: Tensor, locations: Tensor, weight: Tensor) -> Tensor:
        pixels = value.permute(0, 2, 3, 1).flatten(0, 1)
        places, shares = (each.swapaxes(1, 2).flatten(0, 1) for each in (locations, weight))
        total = E.full((batch * heads, width, weight.shape[1]), 0, value.dtype)
        for level, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            image = pixels[..., start : start + math.prod(size)].reshape(batch * heads, width, *size)
            samples = grid_sample(image, 2 * places[:, :, level] - 1)
            total = total + (samples * shares[:, None, :, level]).sum(-1)
        return total.reshape(batch, heads * width, weight.shape[1]).swapaxes(1, 2)

    return in_single(formula, value, locations, weight)
