"""Convolutions, and adding their bias."""

from __future__ import annotations

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives.conv import Conv
from sporo._core.tensor.box import Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.products import bias_add
from sporo.ops._networks.windows import (
    Sizes,
    channels_first,
    check_image,
    checked_format,
    in_format,
    only_format,
    per_axis,
    window_for,
)

__all__ = ["BiasAdd", "Conv2D", "Conv3D", "conv1d", "conv2d", "conv3d"]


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


class Conv2D(Primitive):
    """Correlate an image with a weight (out, in / group, *kernel), which for "NHWC" has its input channels last."""

    def __init__(
        self,
        out_channel: int,
        kernel_size: Sizes,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Sizes = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        group: int = 1,
        data_format: str = "NCHW",
    ) -> None:
        self.out_channel, self.kernel_size = out_channel, per_axis("kernel_size", kernel_size, 2)
        self.mode, self.pad_mode, self.pad = check.choice("mode", mode, [1]), pad_mode, pad
        self.stride, self.dilation, self.group = stride, dilation, check.integer("group", group, minimum=1)
        self.data_format = checked_format(data_format)

    def _checked(self, weight: Tensor) -> Tensor:
        weight = channels_first(weight, self.data_format)
        if weight.shape[:1] + weight.shape[2:] != (self.out_channel, *self.kernel_size):
            wanted = f"{self.out_channel} output channels and a kernel of {self.kernel_size}"
            raise check.error(ValueError, f"the weight of shape {weight.shape} does not have {wanted}.")
        return weight

    def __call__(self, x: Tensor, weight: Tensor) -> Tensor:
        arguments = self._checked(weight), None, self.stride, self.pad_mode, self.pad, self.dilation, self.group
        return in_format(self.data_format, x, lambda image: conv2d(image, *arguments))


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


class Conv3D(Primitive):
    """Calls `ops.conv3d`."""

    def __init__(
        self,
        out_channel: int,
        kernel_size: Sizes,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Sizes = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        group: int = 1,
        data_format: str = "NCDHW",
    ) -> None:
        self.out_channel, self.kernel_size = out_channel, per_axis("kernel_size", kernel_size, 3)
        self.mode, self.pad_mode, self.pad = check.choice("mode", mode, [1]), pad_mode, pad
        self.stride, self.dilation, self.group = stride, dilation, group
        self.data_format = only_format(data_format, "NCDHW")

    def _checked(self, weight: Tensor, *channels: int) -> Tensor:
        if weight.shape[: len(channels)] + weight.shape[2:] != channels + self.kernel_size:
            wanted = f"start with {channels} and end in {self.kernel_size}"
            raise check.error(ValueError, f"the weight of shape {weight.shape} must {wanted}.")
        return weight

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        window = self.stride, self.pad_mode, self.pad, self.dilation
        return conv3d(x, self._checked(weight, self.out_channel), bias, *window, self.group)


class BiasAdd(Primitive):
    """Add one value to each channel."""

    def __init__(self, data_format: str = "NCHW") -> None:
        self.data_format = checked_format(data_format, "NCDHW")

    def __call__(self, input_x: Tensor, bias: Tensor) -> Tensor:
        return in_format(self.data_format, input_x, lambda x: bias_add(x, bias))
