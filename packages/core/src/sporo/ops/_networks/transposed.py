"""Transposed convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives.conv import ConvInputGrad
from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.padding import pad
from sporo.ops._math.products import bias_add
from sporo.ops._networks.convolution import Conv2D, Conv3D
from sporo.ops._networks.pooling import batched_like, with_batch
from sporo.ops._networks.windows import Sizes, channels_first, check_image, in_format, per_axis, window_for

__all__ = ["Conv2DBackpropInput", "Conv2DTranspose", "Conv3DTranspose", "conv3d_transpose", "conv_transpose2d"]


@fused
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


class Conv2DTranspose(Conv2D):
    """A transposed convolution: the gradient of a `Conv2D` with the same settings, for its input.

    A call takes `dout`, which is shaped like that convolution's result, its `weight`, and `input_size`, the shape of
    its input and so of this result. `pad_list` (top, bottom, left, right) overrides `pad_mode` and `pad`.

    >>> spread = ops.Conv2DTranspose(1, 2, stride=2)
    >>> spread(Tensor([[[[1.0, 2.0]]]]), ops.ones((1, 1, 2, 2)), (1, 1, 2, 4)).tolist()
    [[[[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0]]]]
    """

    def __init__(
        self,
        out_channel: int,
        kernel_size: Sizes,
        pad_mode: str = "valid",
        pad: Sizes = 0,
        pad_list: Sequence[int] | None = None,
        mode: int = 1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        group: int = 1,
        data_format: str = "NCHW",
    ) -> None:
        pad_mode, pad = ("pad", tuple(pad_list)) if pad_list else (pad_mode, pad)
        super().__init__(out_channel, kernel_size, mode, pad_mode, pad, stride, dilation, group, data_format)

    def __call__(self, dout: Tensor, weight: Tensor, input_size: Sequence[int]) -> Tensor:  # type: ignore[override]
        shape = check.shape(input_size, "input_size")
        check_image(shape, 2)
        size = shape[1:3] if self.data_format == "NHWC" else shape[2:]
        window = window_for(size, self.kernel_size, self.stride, self.pad_mode, self.pad, self.dilation)
        transposed, weight = ConvInputGrad(window, self.group, size), channels_first(weight, self.data_format)
        result = in_format(self.data_format, dout, lambda image: transposed(image, weight))
        if result.shape != shape:
            raise check.error(ValueError, f"input_size is {shape}, but these operands give shape {result.shape}.")
        return result


class Conv3DTranspose(Conv3D, calls=conv3d_transpose):
    def __init__(
        self,
        in_channel: int,
        out_channel: int,
        kernel_size: Sizes,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Sizes = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        group: int = 1,
        output_padding: Sizes = 0,
        data_format: str = "NCDHW",
    ) -> None:
        super().__init__(out_channel, kernel_size, mode, pad_mode, pad, stride, dilation, group, data_format)
        self.in_channel, self.output_padding = in_channel, output_padding

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        weight = self._checked(weight, self.in_channel, self.out_channel // self.group)
        window = self.stride, self.pad_mode, self.pad, self.output_padding, self.dilation
        return convolve_transposed(3, x, weight, bias, *window, self.group)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight (in, out / groups, *kernel). The batch axis is optional.

    `padding` is cut from both sides of the result, and `output_padding` computes more outputs at its ends.

    >>> ops.conv_transpose2d(Tensor([[[1.0, 2.0]]]), ops.ones((1, 1, 1, 2)), stride=2).tolist()
    [[[1.0, 1.0, 2.0, 2.0]]]
    """
    x, window = as_tensor(input), (stride, "pad", padding, output_padding, dilation)
    return batched_like(x, convolve_transposed(2, with_batch(x, 2), weight, bias, *window, groups))


class Conv2DBackpropInput(Conv2DTranspose):
    """The gradient of `Conv2D` for an input of shape `input_size`. It is `Conv2DTranspose` under its older name."""
