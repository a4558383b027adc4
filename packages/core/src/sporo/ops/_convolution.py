"""Convolutions, and the ops that cut an image into patches."""

from __future__ import annotations

import math

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives.conv import Conv
from sporo._core.primitives.pool import SumPool
from sporo._core.primitives.shape import Slice, Transpose, reshape, stack
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import check_room
from sporo.ops._joining import pad
from sporo.ops._windows import Sizes, check_image, window_for

__all__ = ["conv1d", "conv2d", "conv3d", "pixel_shuffle", "pixel_unshuffle", "unfold"]


def convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    pad_mode: str,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    """A convolution over `rank` spatial axes."""
    x, weight = as_tensor(x), as_tensor(weight)
    check_image(x.shape, rank)
    if weight.ndim != rank + 2:
        raise check.error(
            ValueError, f"the weight has shape {weight.shape}, but needs (out, in) and {rank} kernel axes."
        )
    window = window_for(x.shape[2:], weight.shape[2:], stride, pad_mode, padding, dilation)
    return Conv(window, check.integer("groups", groups, minimum=1))(x, weight, *([] if bias is None else [bias]))


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    pad_mode: str = "valid",
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (batch, in, length) with a weight (out, in / groups, kernel). See `conv2d`."""
    return convolve(1, input, weight, bias, stride, pad_mode, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    pad_mode: str = "valid",
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (batch, in, height, width) with a weight (out, in / groups, *kernel).

    `pad_mode` is "valid", "same", or "pad" with `padding`: one amount, one an axis, or (top, bottom, left, right).

    >>> ops.conv2d(ops.ones((1, 1, 2, 3)), ops.ones((1, 1, 2, 2))).tolist()
    [[[[4.0, 4.0]]]]
    """
    return convolve(2, input, weight, bias, stride, pad_mode, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    pad_mode: str = "valid",
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (batch, in, depth, height, width) with a weight (out, in / groups, *kernel). See `conv2d`."""
    return convolve(3, input, weight, bias, stride, pad_mode, padding, dilation, groups)


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Every patch of an image as a column: (batch, channels * kernel area, patches)."""
    x = as_tensor(input)
    check_image(x.shape, 2)
    window = window_for(x.shape[2:], kernel_size, stride, "pad", padding, dilation)
    size = SumPool(window).infer(spec_of(x)).shape[2:]
    check_room((*x.shape[:2], *window.kernel, *size), x.dtype)
    x = pad(x, (window.before[1], window.after[1], window.before[0], window.after[0]))
    taps = [Slice(tuple([range(s.start, s.stop, s.step) for s in pixels[1:]]))(x) for _, pixels in window.taps(size)]
    return reshape(stack(taps, 2), (x.shape[0], x.shape[1] * len(taps), math.prod(size)))


def _reordered_blocks(x: Tensor, split: tuple[int, ...], order: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    blocks = reshape(x, (math.prod(x.shape[:-3]), *split))
    return reshape(Transpose((0, *order))(blocks), x.shape[:-3] + shape)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turn (..., channels * r * r, height, width) into (..., channels, height * r, width * r)."""
    x, r = as_tensor(input), check.integer("upscale_factor", upscale_factor, minimum=1)
    if x.ndim < 3 or x.shape[-3] % (r * r):
        raise check.error(ValueError, f"shape {x.shape} must end in (a multiple of {r * r}, height, width).")
    c, h, w = x.shape[-3] // (r * r), *x.shape[-2:]
    return _reordered_blocks(x, (c, r, r, h, w), (1, 4, 2, 5, 3), (c, h * r, w * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x, r = as_tensor(input), check.integer("downscale_factor", downscale_factor, minimum=1)
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise check.error(ValueError, f"shape {x.shape} must end in channels and two multiples of {r}.")
    c, h, w = x.shape[-3], x.shape[-2] // r, x.shape[-1] // r
    return _reordered_blocks(x, (c, h, r, w, r), (1, 3, 5, 2, 4), (c * r * r, h, w))
