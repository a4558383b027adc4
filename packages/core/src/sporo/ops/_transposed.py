"""The transposes of convolution and of `unfold`: each input pixel spreads over a window of the output."""

from __future__ import annotations

import math

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.primitives.conv import ConvInputGrad
from sporo._core.primitives.elementwise import full
from sporo._core.primitives.gather import Put
from sporo._core.primitives.shape import reshape
from sporo._core.tensor.box import Tensor
from sporo.ops._joining import pad
from sporo.ops._products import bias_add
from sporo.ops._windows import Sizes, check_image, per_axis, window_for

__all__ = ["conv3d_transpose", "fold"]


def convolve_transposed(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    pad_mode: str,
    padding: Sizes,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    """Over `rank` spatial axes, with a weight (in, out / groups, *kernel). "same" gives size * stride."""
    x, weight = as_tensor(x), as_tensor(weight)
    check_image(x.shape, rank)
    if weight.ndim != rank + 2:
        raise check.error(ValueError, f"the weight has shape {weight.shape}, but needs (in, out) and {rank} more axes.")
    size = tuple([n * step for n, step in zip(x.shape[2:], per_axis("stride", stride, rank), strict=True)])
    window = window_for(size, weight.shape[2:], stride, pad_mode, padding, dilation)
    extras, pad_mode = per_axis("output_padding", output_padding, rank, minimum=0), pad_mode.lower()
    if any(extras) and pad_mode != "pad":
        raise check.error(ValueError, f"output_padding {output_padding} needs pad_mode='pad', not {pad_mode!r}.")
    if any(extra >= max(s, d) for extra, s, d in zip(extras, window.stride, window.dilation, strict=True)):
        raise check.error(ValueError, f"output_padding {output_padding} must be below the stride or the dilation.")
    overlaps = [(k - 1) * d + 1 - s - before - after for k, s, d, before, after in zip(*window, strict=True)]
    if pad_mode != "same":
        overlaps = [max(each, 0) for each in overlaps] if pad_mode == "valid" else overlaps
        size = tuple([n + overlap + extra for n, overlap, extra in zip(size, overlaps, extras, strict=True)])
    if min(size) < 1:
        raise check.error(ValueError, f"padding {padding} leaves nothing of the output for an input {x.shape}.")
    # A whole stride of extra output is room for more windows, which the input lacks: they count as zeros.
    lacking = [extra // step for extra, step in zip(extras, window.stride, strict=True)]
    x = pad(x, [amount for count in reversed(lacking) for amount in (0, count)]) if any(lacking) else x
    y = ConvInputGrad(window, check.integer("groups", groups, minimum=1), size)(x, weight)
    return y if bias is None else bias_add(y, bias)


def conv3d_transpose(
    inputs: Tensor,
    weight: Tensor,
    pad_mode: str = "valid",
    padding: Sizes = 0,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    group: int = 1,
    output_padding: Sizes = 0,
) -> Tensor:
    """The transpose of `conv3d`, with a weight (in, out / group, *kernel)."""
    return convolve_transposed(3, inputs, weight, None, stride, pad_mode, padding, output_padding, dilation, group)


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
