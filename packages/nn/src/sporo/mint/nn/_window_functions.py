"""Convolutions, pools and resampling with PyTorch's arguments. The batch axis is optional."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sporo import ops
from sporo._core.extension import check
from sporo.common import Tensor, int64
from sporo.ops import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool2d,
    conv_transpose2d,
    fold,
    grid_sample,
    pixel_shuffle,
    unfold,
)
from sporo.ops._extension import SHARP_CUBIC, Sizes, adaptive_max_pool, convolve, per_axis, resize

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "avg_pool1d", "avg_pool2d", "avg_pool3d", "conv1d", "conv2d", "conv3d", "conv_transpose2d", "fold", "grid_sample",
    "interpolate", "max_pool2d", "max_unpool2d", "pixel_shuffle", "unfold", "upsample",
]  # fmt: skip

Padding = Sizes | str


def _batched(rank: int, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    return function(x.unsqueeze(0)).squeeze(0) if x.ndim == rank + 1 else function(x)


def padding_arguments(rank: int, padding: Padding, stride: Sizes) -> tuple[str, Sizes]:
    """The `pad_mode` and `padding` of `ops`."""
    if not isinstance(padding, str):
        return "pad", per_axis("padding", padding, rank, minimum=0)
    if check.choice("padding", padding, ("same", "valid")) == "same" and max(per_axis("stride", stride, rank)) > 1:
        raise check.error(ValueError, f"padding='same' needs a stride of 1, not {stride}.")
    return padding, 0


def conv(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    mode, amounts = padding_arguments(rank, padding, stride)
    return _batched(rank, x, lambda x: convolve(rank, x, weight, bias, stride, mode, amounts, dilation, groups))


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` for (batch, in, length)."""
    return conv(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (batch, in, height, width) with a weight (out, in / groups, *kernel).

    `padding` is one amount, one for each axis, "valid" or "same".
    """
    return conv(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` for (batch, in, depth, height, width)."""
    return conv(3, input, weight, bias, stride, padding, dilation, groups)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Take the largest value in each window of an input of shape (batch, channels, H, W).

    `kernel_size`, `stride`, `padding` and `dilation` are one int or (height, width). The stride defaults to the kernel
    size, and H' = (H + 2 * padding - dilation * (kernel_size - 1) - 1) / stride + 1, rounded down, or up with
    `ceil_mode`. With `return_indices`, it also returns each value's int64 position in its flattened H by W map.

    >>> x = Tensor([[[[1.0, 2.0, 5.0, 0.0], [3.0, 4.0, 0.0, 0.0]]]])
    >>> ms.mint.nn.functional.max_pool2d(x, 2).tolist()
    [[[[4.0, 5.0]]]]
    """
    return ops.max_pool2d(input, kernel_size, stride, padding, dilation, return_indices, ceil_mode)


def avg_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window. The stride defaults to the kernel size."""
    stride = kernel_size if stride is None else stride
    return ops.avg_pool1d(input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window, or its sum over `divisor_override`. The stride defaults to the kernel size."""
    stride = kernel_size if stride is None else stride
    return ops.avg_pool2d(input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize an input of shape (batch, channels, *spatial) to the spatial `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact" or "area"; or "linear" for one spatial axis, "bilinear" or "bicubic" for two,
    and "trilinear" for three. In those four, `align_corners` keeps the centres of the corner pixels in place. With
    `recompute_scale_factor`, pixels are placed by the rounded size and not by `scale_factor`.

    It differs from `ops.interpolate` only in that "bicubic" always has PyTorch's sharper kernel.

    >>> x = Tensor([[[0.0, 4.0]]])
    >>> ms.mint.nn.functional.interpolate(x, scale_factor=2).tolist()
    [[[0.0, 0.0, 4.0, 4.0]]]
    >>> ms.mint.nn.functional.interpolate(x, size=4, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    return resize(input, size, scale_factor, mode, align_corners, recompute_scale_factor, SHARP_CUBIC)


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` for (batch, channels, depth, height, width).

    >>> ms.mint.nn.functional.avg_pool3d(ops.arange(8.0).reshape(1, 1, 2, 2, 2), 2).item()
    3.5
    """
    stride = kernel_size if stride is None else stride
    return ops.avg_pool3d(input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def adaptive_max_pool1d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Any:
    """Take maxima down to a given length, and with `return_indices` also their int64 positions.

    >>> ms.mint.nn.functional.adaptive_max_pool1d(Tensor([[1.0, 3.0, 4.0, 2.0]]), 2, True)[1].tolist()
    [[1, 2]]
    """
    return adaptive_max_pool(1, input, output_size, int64 if return_indices else None)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Tensor:
    """Maps of zeros, with each value of `max_pool2d` back at the position that it came from.

    >>> ms.mint.nn.functional.max_unpool2d(Tensor([[[5.0]]]), Tensor([[[2]]]), 2).tolist()
    [[[0.0, 0.0], [5.0, 0.0]]]
    """
    return ops.max_unpool2d(input, indices, kernel_size, stride, padding, output_size)


upsample = interpolate
