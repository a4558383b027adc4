"""Convolutions, pools, resizing and the embedding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from sporo import nn
from sporo._core.extension import check
from sporo.common import Tensor, Type, float32
from sporo.common.initializer import Normal
from sporo.mint.nn import functional as F
from sporo.mint.nn._window_functions import Padding, conv, padding_arguments
from sporo.nn._layers.convolution import checked_channels
from sporo.nn._layers.embedding import checked_row
from sporo.nn._layers.weights import new_parameter, new_weight
from sporo.ops._extension import Sizes, per_axis, window_for

__all__ = [
    "AdaptiveMaxPool1d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose2d",
    "Embedding", "Fold", "MaxPool2d", "Unfold", "Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d", "ZeroPad1d",
    "ZeroPad3d", "upsample_bilinear2d_op", "upsample_nearest2d_op",
]  # fmt: skip


class _Conv(nn.Cell):
    rank: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: Type | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups = checked_channels(in_channels, out_channels, groups)
        self.kernel_size = per_axis("kernel_size", kernel_size, self.rank)
        self.stride, self.dilation = per_axis("stride", stride, self.rank), per_axis("dilation", dilation, self.rank)
        mode, amounts = padding_arguments(self.rank, padding, stride)
        self.padding: Any = amounts if mode == "pad" else mode
        self.padding_mode = check.choice("padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        rows, columns = (self.in_channels, self.out_channels)[:: 1 if self.transposed else -1]
        shape, dtype = (rows, columns // self.groups, *self.kernel_size), dtype or float32
        self.weight = new_weight("weight", None, shape, math.prod(shape[1:]), dtype)
        has_bias = check.flag("bias", bias)
        self.bias = new_weight("bias", None, (self.out_channels,), math.prod(shape[1:]), dtype) if has_bias else None

    def construct(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            mode, amounts = padding_arguments(self.rank, padding, self.stride)
            window = window_for(input.shape[-self.rank :], self.kernel_size, self.stride, mode, amounts, self.dilation)
            pairs = [amount for pair in zip(window.before[::-1], window.after[::-1], strict=True) for amount in pair]
            input, padding = F.pad(input, pairs, self.padding_mode), 0
        return conv(self.rank, input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extend_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "groups")
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        channels = f"input_channels={self.in_channels}, output_channels={self.out_channels}"
        return f"{channels}, {settings}, bias={self.bias is not None}"


class Conv1d(_Conv):
    """`Conv2d` for (batch, channels, length). The weight is (out, in / groups, kernel)."""

    rank = 1


class Conv2d(_Conv):
    """A convolution layer from (batch, in_channels, H, W) to (batch, out_channels, H', W'). The batch axis is optional.

    `kernel_size`, `stride`, `dilation` and `padding` are one int or (height, width), and H' = (H + 2 * padding -
    dilation * (kernel_size - 1) - 1) // stride + 1. `padding` may also be "valid" for none, or with a stride of 1
    "same" to keep the size. `padding_mode` fills it with "zeros", or by "reflect", "replicate" or "circular". `groups`
    splits the channels into that many independent convolutions.

    `weight` has shape (out_channels, in_channels / groups, *kernel_size). Unlike `nn.Conv2d`, this layer by default has
    a bias and no padding.

    >>> layer = ms.mint.nn.Conv2d(3, 8, kernel_size=3, stride=2, padding=1)
    >>> layer(ms.mint.zeros((1, 3, 32, 32))).shape, layer.weight.shape
    ((1, 8, 16, 16), (8, 3, 3, 3))
    """

    rank = 2


class Conv3d(_Conv):
    """`Conv2d` for (batch, channels, depth, height, width)."""

    rank = 3


class ConvTranspose2d(_Conv):
    """The transpose of `Conv2d`. `output_padding`, or `output_size` in the call, settles a rounded size."""

    rank, transposed = 2, True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        dtype: Type | None = None,
    ) -> None:
        padding, mode = (
            per_axis("padding", padding, 2, minimum=0),
            check.choice("padding_mode", padding_mode, ["zeros"]),
        )
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, mode, dtype)
        self.output_padding = per_axis("output_padding", output_padding, 2, minimum=0)

    def construct(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            axes = zip(input.shape[-2:], self.kernel_size, self.stride, self.dilation, self.padding, strict=True)
            least = [(n - 1) * s + (k - 1) * d + 1 - 2 * p for n, k, s, d, p in axes]
            extra = tuple([size - each for size, each in zip(output_size[-2:], least, strict=True)])
            if not all(0 <= each < step for each, step in zip(extra, self.stride, strict=True)):
                raise check.error(
                    ValueError, f"output_size {output_size} must be {least}, or more by less than a stride."
                )
        return F.conv_transpose2d(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class MaxPool2d(nn.MaxPool2d):
    """The maximum of each window. The stride defaults to the kernel size."""

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(kernel_size, stride, "pad", padding, dilation, return_indices, ceil_mode)


class AvgPool1d(nn.AvgPool1d):
    """The mean of each window. The stride defaults to the kernel size."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(kernel_size, stride, "pad", padding, ceil_mode, count_include_pad)


class AvgPool2d(nn.AvgPool2d):
    """The mean of each window, or its sum over `divisor_override`. The stride defaults to the kernel size."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(kernel_size, stride, "pad", padding, ceil_mode, count_include_pad, divisor_override)


class AvgPool3d(nn.AvgPool3d):
    """`AvgPool2d` for (batch, channels, depth, height, width).

    >>> ms.mint.nn.AvgPool3d(2)(ops.ones((1, 1, 4, 4, 6))).shape
    (1, 1, 2, 2, 3)
    """

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(kernel_size, stride, "pad", padding, ceil_mode, count_include_pad, divisor_override)


class Upsample(nn.Upsample):
    """Resize (batch, channels, *spatial) to `size`, or by `scale_factor`. See `functional.interpolate`."""

    def construct(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class UpsamplingNearest2d(Upsample):
    """Resize (batch, channels, height, width) by taking the nearest pixel."""

    def __init__(self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class Embedding(nn.Cell):
    """A layer that looks up a learned vector for each id: ids of any shape S give shape (*S, embedding_dim).

    The table is `weight`, of shape (num_embeddings, embedding_dim). It starts as standard normal numbers, or as
    `_weight`; `_freeze=True` keeps it from being trained. An id outside the table is an error.

    The row `padding_idx` gets no gradient, and in a random table starts at zero. With `max_norm`, each row that is
    looked up is first scaled down, in the table, until its `norm_type` norm is no larger. `scale_grad_by_freq` divides
    a row's gradient by how often its id occurs in the input. Gradients are dense, whatever `sparse` says.

    >>> layer = ms.mint.nn.Embedding(10, 2, padding_idx=0)
    >>> vectors = layer(Tensor([[4, 7, 0]]))
    >>> vectors.shape, vectors[0, 2].tolist()
    ((1, 3, 2), [0.0, 0.0])
    """

    _matrix_key = "weight"
    _writes_matrix = property(lambda self: self.max_norm is not None)

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        dtype: Type | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = check.integer("num_embeddings", num_embeddings, minimum=1)
        self.embedding_dim = check.integer("embedding_dim", embedding_dim, minimum=1)
        self.padding_idx = None if padding_idx is None else checked_row(padding_idx, self.num_embeddings)
        self.max_norm, self.norm_type, self.sparse = max_norm, norm_type, check.flag("sparse", sparse)
        self.scale_grad_by_freq = check.flag("scale_grad_by_freq", scale_grad_by_freq)
        init = Normal(1.0) if _weight is None else _weight.astype(dtype or _weight.dtype)
        shape = (self.num_embeddings, self.embedding_dim)
        self.weight = new_parameter(
            "weight", init, shape, dtype or float32, trainable=not check.flag("_freeze", _freeze)
        )
        if self.padding_idx is not None and _weight is None:
            self.weight[self.padding_idx] = 0

    def construct(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq)

    def extend_repr(self) -> str:
        names = ("num_embeddings", "embedding_dim", "padding_idx", "max_norm", "norm_type", "scale_grad_by_freq")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names) + f", dtype={self.weight.dtype}"


class Unfold(nn.Cell):
    """Each window of (batch, channels, height, width) as a column: (batch, channels * kernel area, windows).

    >>> ms.mint.nn.Unfold(2)(Tensor([[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]]]))[0, :, 1].tolist()
    [2.0, 3.0, 5.0, 6.0]
    """

    def __init__(self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def construct(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Unfold):
    """Add the columns that `Unfold` makes back into an image of `output_size`. Overlapping windows add up.

    >>> ms.mint.nn.Fold((1, 3), (1, 2))(ops.ones((1, 2, 2))).tolist()
    [[[[1.0, 2.0, 1.0]]]]
    """

    def __init__(
        self, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def construct(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


class UpsamplingBilinear2d(Upsample):
    """Resize (batch, channels, height, width) by linear interpolation, with the corner pixels kept in place.

    >>> ms.mint.nn.UpsamplingBilinear2d((1, 3))(Tensor([[[[1.0, 3.0]]]])).tolist()
    [[[[1.0, 2.0, 3.0]]]]
    """

    def __init__(self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class AdaptiveMaxPool1d(nn.Cell):
    """Take maxima down to a given length, and with `return_indices` also their int64 positions.

    >>> ms.mint.nn.AdaptiveMaxPool1d(2)(Tensor([[1.0, 3.0, 4.0, 2.0]])).tolist()
    [[3.0, 4.0]]
    """

    def __init__(self, output_size: Sizes, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = per_axis("output_size", output_size, 1)
        self.return_indices = check.flag("return_indices", return_indices)

    def construct(self, input: Tensor) -> Any:
        return F.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class ZeroPad1d(nn.ConstantPad1d):
    """Add zeros at both ends of the last axis: one amount for both, or (left, right).

    >>> ms.mint.nn.ZeroPad1d((1, 0))(Tensor([[5]])).tolist()
    [[0, 5]]
    """

    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0)


class ZeroPad3d(nn.ConstantPad3d):
    """Add zeros around the last three axes: one amount for all, or (left, right, top, bottom, front, back).

    >>> ms.mint.nn.ZeroPad3d(1)(ops.ones((1, 1, 2, 3))).shape
    (1, 3, 4, 5)
    """

    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0)


def upsample_nearest2d_op(x: Tensor, output_size: Sizes | None = None, scales: Sequence[float] | None = None) -> Tensor:
    """What `UpsamplingNearest2d` computes.

    >>> ms.mint.nn.upsample_nearest2d_op(Tensor([[[[1.0]]]]), (1, 2)).tolist()
    [[[[1.0, 1.0]]]]
    """
    check.rank(x, 4)
    return F.interpolate(x, output_size, scales)


def upsample_bilinear2d_op(
    x: Tensor, output_size: Sizes | None = None, scales: Sequence[float] | None = None, align_corners: bool = False
) -> Tensor:
    """`functional.interpolate` in the mode "bilinear".

    >>> ms.mint.nn.upsample_bilinear2d_op(Tensor([[[[0.0, 4.0]]]]), (1, 4)).tolist()
    [[[[0.0, 1.0, 3.0, 4.0]]]]
    """
    return F.interpolate(x, output_size, scales, "bilinear", align_corners)
