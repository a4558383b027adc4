"""Convolutions, and adding their bias."""

from __future__ import annotations

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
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
    per_axis,
    window_for,
)

__all__ = ["BiasAdd", "Conv2D", "Conv3D", "DepthwiseConv2dNative", "conv1d", "conv2d", "conv3d"]


@fused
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
    """Slide the filters `weight` (out, in / groups, kernel) over `input` (batch, in, length), and add `bias` (out,).

    The result is (batch, out, new length). The other arguments are those of `conv2d`, for one axis.

    >>> ops.conv1d(Tensor([[[1.0, 2.0, 4.0]]]), Tensor([[[-1.0, 1.0]]])).tolist()
    [[[1.0, 2.0]]]
    """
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
    """Slide the filters `weight` (out, in / groups, *kernel) over `input` (batch, in, height, width).

    The result is (batch, out, new height, new width), plus `bias` (out,) if that is given. The filters are not flipped.
    `stride` is the step between windows and `dilation` that between a window's taps, each as one number or one for each
    axis. `groups` splits the channels into so many sets, each with filters of its own.

    `pad_mode="valid"` pads nothing, and "same" pads so that each size becomes ceil(size / stride). "pad" adds the zeros
    that `padding` names: one amount, one for each axis, or (top, bottom, left, right).

    >>> ops.conv2d(ops.ones((1, 1, 2, 3)), ops.ones((1, 1, 2, 2))).tolist()
    [[[[4.0, 4.0]]]]
    """
    return convolve(2, input, weight, bias, stride, pad_mode, padding, dilation, groups)


class Conv2D(Primitive):
    """A 2-D convolution with no bias. The constructor takes the settings, and a call takes the image and the weight.

    The image is (batch, in, height, width) and the weight is (out_channel, in / group, *kernel_size). With
    `data_format="NHWC"`, both have their input channels last, and the result has its channels last. `pad` and `group`
    are the `padding` and `groups` of `ops.conv2d`, which explains the settings. `mode` must be 1.

    >>> ops.Conv2D(4, 3, pad_mode="same", stride=2)(ops.ones((1, 2, 8, 8)), ops.ones((4, 2, 3, 3))).shape
    (1, 4, 4, 4)
    """

    _rank = 2
    _formats: tuple[str, ...] = ("NCHW", "NHWC")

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
        self.out_channel, self.kernel_size = out_channel, per_axis("kernel_size", kernel_size, self._rank)
        self.mode, self.pad_mode, self.pad = check.choice("mode", mode, [1]), pad_mode, pad
        self.stride, self.dilation, self.group = stride, dilation, check.integer("group", group, minimum=1)
        self.data_format = check.choice("data_format", data_format, self._formats)

    def _checked(self, weight: Tensor, *channels: int) -> Tensor:
        weight = channels_first(weight, self.data_format)
        if weight.shape[: len(channels)] + weight.shape[2:] != channels + self.kernel_size:
            wanted = f"the channels {channels} first, and a kernel of {self.kernel_size}"
            raise check.error(ValueError, f"the weight of shape {weight.shape} must have {wanted}.")
        return weight

    def _convolved(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        weight = self._checked(weight, self.out_channel)
        settings = self.stride, self.pad_mode, self.pad, self.dilation, self.group
        return in_format(self.data_format, x, lambda image: convolve(self._rank, image, weight, bias, *settings))

    def __call__(self, x: Tensor, weight: Tensor) -> Tensor:
        return self._convolved(x, weight, None)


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
    """Slide the filters `weight` (out, in / groups, *kernel) over `input` (batch, in, depth, height, width).

    The result is (batch, out, new depth, new height, new width). The other arguments are those of `conv2d`, for three
    axes.

    >>> ops.conv3d(ops.ones((1, 1, 2, 2, 3)), ops.ones((1, 1, 2, 2, 2))).tolist()
    [[[[[8.0, 8.0]]]]]
    """
    return convolve(3, input, weight, bias, stride, pad_mode, padding, dilation, groups)


class Conv3D(Conv2D, calls=conv3d):
    _rank, _formats = 3, ("NCDHW",)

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
        super().__init__(out_channel, kernel_size, mode, pad_mode, pad, stride, dilation, group, data_format)

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return self._convolved(x, weight, bias)


class BiasAdd(Primitive):
    """Add one value to each channel. A call takes the input and a bias of shape (channels,).

    The channels are axis 1 or, with `data_format="NHWC"`, the last axis.

    >>> ops.BiasAdd()(ops.zeros((2, 2)), Tensor([1.0, 5.0])).tolist()
    [[1.0, 5.0], [1.0, 5.0]]
    """

    def __init__(self, data_format: str = "NCHW") -> None:
        self.data_format = checked_format(data_format, "NCDHW")

    def __call__(self, input_x: Tensor, bias: Tensor) -> Tensor:
        return in_format(self.data_format, input_x, lambda x: bias_add(x, bias))


class DepthwiseConv2dNative(Primitive):
    """Convolve each channel with filters of its own. The weight is (channel_multiplier, channels, *kernel).

    >>> ops.DepthwiseConv2dNative(2, 1)(ops.ones((1, 2, 1, 1)), ops.arange(4.0).reshape(2, 2, 1, 1)).flatten().tolist()
    [0.0, 2.0, 1.0, 3.0]
    """

    def __init__(
        self, channel_multiplier: int, kernel_size: Sizes, mode: int = 3, pad_mode: str = "valid", pad: Sizes = 0,
        stride: Sizes = 1, dilation: Sizes = 1, group: int = 1,
    ) -> None:  # fmt: skip
        self.channel_multiplier, self.kernel_size = channel_multiplier, per_axis("kernel_size", kernel_size, 2)
        self.mode, self.group = check.choice("mode", mode, [3]), check.choice("group", group, [1])
        self.pad_mode, self.pad, self.stride, self.dilation = pad_mode, pad, stride, dilation

    def __call__(self, x: Tensor, weight: Tensor) -> Tensor:
        check_image(x.shape, 2)
        if weight.shape != (wanted := (self.channel_multiplier, x.shape[1], *self.kernel_size)):
            raise check.error(ValueError, f"the weight has shape {weight.shape}, but needs {wanted}.")
        filters = weight.swapaxes(0, 1).reshape(-1, 1, *self.kernel_size)
        return convolve(2, x, filters, None, self.stride, self.pad_mode, self.pad, self.dilation, x.shape[1])
