"""Pooling over windows of one size, and undoing it."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import pool
from sporo._core.primitives.elementwise import cast
from sporo._core.primitives.gather import CheckLabels, arange, as_index, put_along
from sporo._core.primitives.norms import safe_root
from sporo._core.primitives.pool import SumPool
from sporo._core.primitives.shape import reshape
from sporo._core.primitives.window import Window
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Shape
from sporo.ops._arrays.shape import movedim
from sporo.ops._functional.primitive import Primitive
from sporo.ops._networks.activations import in_full_precision
from sporo.ops._networks.windows import (
    Sizes,
    check_image,
    checked_format,
    in_format,
    only_format,
    per_axis,
    rounded_up,
    window_for,
)

__all__ = [
    "AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", "MaxPool3DWithArgmax", "MaxPoolWithArgmax", "MaxPoolWithArgmaxV2",
    "MaxUnpool2D", "MaxUnpool3D", "avg_pool1d", "avg_pool2d", "avg_pool3d", "lp_pool1d", "lp_pool2d", "max_pool2d",
    "max_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip

OutputSize = int | Sequence[int | None]


def with_batch(x: Tensor, rank: int) -> Tensor:
    """Pools also take one image without a batch axis."""
    x = reshape(x, (1, *x.shape)) if x.ndim == rank + 1 else x
    check_image(x.shape, rank)
    return x


def batched_like(x: Tensor, pooled: Tensor) -> Tensor:
    return reshape(pooled, pooled.shape[pooled.ndim - x.ndim :])


def maxima_like(x: Tensor, values: Tensor, positions: Tensor, position_type: Type | None) -> Any:
    """What a max pool of x returns: the values, or with a type for the positions, both."""
    values = batched_like(x, values)
    return values if position_type is None else (values, batched_like(x, cast(positions, position_type)))


@fused
def max_pool(
    rank: int,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    pad_mode: str,
    padding: Sizes,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    position_type: Type | None = None,
) -> Any:
    """The maxima and, if a type is given for them, their positions in the flattened map."""
    x = as_tensor(x)
    images = with_batch(x, rank)
    window = window_for(images.shape[2:], kernel, stride, pad_mode, padding, dilation)
    values, positions = pool.MaxPool(rounded_up(window, images.shape[2:]) if ceil_mode else window)(images)
    return maxima_like(x, values, positions, position_type)


def max_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
) -> Any:
    """The largest value in each window of images (batch, channels, height, width).

    Each setting is one number or (height, width), and the stride defaults to the kernel size. Padding is never the
    largest value. `ceil_mode` keeps a last window that hangs over the edge. With `return_indices`, the result is a
    pair, whose second tensor holds each value's int64 position in its flattened channel.

    >>> ops.max_pool2d(Tensor([[[[1.0, 2.0, 8.0, 3.0], [4.0, 0.0, 5.0, 6.0]]]]), 2).tolist()
    [[[[4.0, 8.0]]]]
    """
    stride = kernel_size if stride is None else stride
    position_type = dtypes.int64 if return_indices else None
    return max_pool(2, x, kernel_size, stride, "pad", padding, dilation, ceil_mode, position_type)


def window_counts(window: Window, size: Shape, counted_padding: Window | None) -> Any:
    """How many pixels each window averages: those of the input, and of the padding that counts."""
    if counted_padding:
        size = tuple(map(sum, zip(size, counted_padding.before, counted_padding.after, strict=True)))
        left = [tuple(map(operator.sub, *pair)) for pair in zip(window[3:], counted_padding[3:], strict=True)]
        window = window._replace(before=left[0], after=left[1])
    if all(same(amount, 0) for amount in window.before + window.after):
        return math.prod(window.kernel)
    return E.maximum(SumPool(window)(E.full((1, 1, *size), 1, dtypes.float32)), 1)


@fused
def avg_pool(
    rank: int,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    pad_mode: str,
    padding: Sizes,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Tensor:
    """Window means. The padding of "same" is never counted."""
    images = with_batch(as_tensor(x), rank)
    size = images.shape[2:]
    given = window_for(size, kernel, stride, pad_mode, padding)
    window = rounded_up(given, size) if ceil_mode else given
    counted = given if count_include_pad and pad_mode.lower() == "pad" else None
    return batched_like(
        x, in_full_precision(images, lambda x: SumPool(window)(x) / (divisor or window_counts(window, size, counted)))
    )


@fused
def avg_pool1d(
    input_x: Tensor,
    kernel_size: int = 1,
    stride: int = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of (batch, channels, length). Note that the stride defaults to 1.

    `padding` adds zeros at both ends, which count towards the mean unless `count_include_pad` is False. `ceil_mode`
    keeps a last window that hangs over the edge.

    >>> ops.avg_pool1d(Tensor([[[1.0, 3.0, 7.0]]]), 2).tolist()
    [[[2.0, 5.0]]]
    """
    return avg_pool(1, as_tensor(input_x), kernel_size, stride, "pad", padding, ceil_mode, count_include_pad)


@fused
def avg_pool2d(
    input_x: Tensor,
    kernel_size: Sizes = 1,
    stride: Sizes = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
) -> Tensor:
    """The mean of each window of images (batch, channels, height, width). Note that the stride defaults to 1.

    `padding` adds zeros, which count towards the mean unless `count_include_pad` is False. `ceil_mode` keeps a last
    window that hangs over the edge. A `divisor_override` other than 0 divides each window's sum in place of its size.

    >>> ops.avg_pool2d(Tensor([[[[1.0, 2.0, 8.0, 3.0], [5.0, 0.0, 5.0, 4.0]]]]), 2, 2).tolist()
    [[[[2.0, 5.0]]]]
    """
    x = as_tensor(input_x)
    return avg_pool(2, x, kernel_size, stride, "pad", padding, ceil_mode, count_include_pad, divisor_override)


def max_pool3d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for (batch, channels, depth, height, width)."""
    stride = kernel_size if stride is None else stride
    position_type = dtypes.int64 if return_indices else None
    return max_pool(3, x, kernel_size, stride, "pad", padding, dilation, ceil_mode, position_type)


@fused
def avg_pool3d(
    input_x: Tensor,
    kernel_size: Sizes = 1,
    stride: Sizes = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
) -> Tensor:
    """`avg_pool2d` for (batch, channels, depth, height, width)."""
    x = as_tensor(input_x)
    return avg_pool(3, x, kernel_size, stride, "pad", padding, ceil_mode, count_include_pad, divisor_override)


@fused
def _lp_pool(rank: int, x: Tensor, order: float, kernel: Sizes, stride: Sizes | None, ceil_mode: bool) -> Tensor:
    if not order or not math.isfinite(order):
        raise check.error(ValueError, f"norm_type must be finite and not 0, but is {order}.")
    area, stride = math.prod(per_axis("kernel_size", kernel, rank)), kernel if stride is None else stride
    return in_full_precision(
        x, lambda wide: safe_root(avg_pool(rank, wide**order, kernel, stride, "pad", 0, ceil_mode) * area, order)
    )


def lp_pool1d(
    x: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """sum(x ** p) ** (1 / p) over each window, for p = `norm_type`. The stride defaults to the kernel size."""
    return _lp_pool(1, x, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    x: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`lp_pool1d` for (batch, channels, height, width)."""
    return _lp_pool(2, x, norm_type, kernel_size, stride, ceil_mode)


def maps_of(x: Tensor, rank: int) -> tuple[int, ...]:
    if x.ndim - rank not in (1, 2):
        raise check.error(ValueError, f"shape {x.shape} must be an optional batch, channels and {rank} spatial axes.")
    return x.shape[:-rank]


@fused
def max_unpool(
    rank: int, x: Tensor, indices: Tensor, kernel: Sizes, stride: Sizes | None, padding: Sizes, size: Sizes | None
) -> Tensor:
    """Zeros, with each value at its position in the flattened map."""
    x, indices = as_tensor(x), as_index(as_tensor(indices))
    maps, kernel = maps_of(x, rank), per_axis("kernel_size", kernel, rank)
    if indices.shape != x.shape:
        raise check.error(ValueError, f"the input has shape {x.shape}, but the indices have shape {indices.shape}.")
    stride, padding = per_axis("stride", stride or kernel, rank), per_axis("padding", padding, rank, minimum=0)
    usual = [(n - 1) * s + k - 2 * p for n, k, s, p in zip(x.shape[-rank:], kernel, stride, padding, strict=True)]
    size = check.shape(size or usual, "output_size")
    size = size[-rank:] if size[:-rank] == maps else size
    if len(size) != rank or any(abs(n - m) >= s for n, m, s in zip(size, usual, stride, strict=True)):
        raise check.error(ValueError, f"output_size {size} must be less than the stride {stride} from {tuple(usual)}.")
    rows = (math.prod(maps), math.prod(x.shape[-rank:]))
    positions = CheckLabels(math.prod(size))(reshape(indices, rows))
    return reshape(
        put_along(E.full((rows[0], math.prod(size)), 0, x.dtype), 1, positions, reshape(x, rows)), maps + size
    )


def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Tensor:
    """Put a max pool's values back at their positions, among zeros. `output_size` settles a size that it rounded."""
    return max_unpool(1, x, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Tensor:
    """`max_unpool1d` for (batch, channels, height, width)."""
    return max_unpool(2, x, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Tensor:
    """`max_unpool1d` for (batch, channels, depth, height, width)."""
    return max_unpool(3, x, indices, kernel_size, stride, padding, output_size)


class MaxPool(Primitive):
    """The largest value in each window of images. The constructor takes the settings, and a call takes the images.

    They are (batch, channels, height, width), or have their channels last with `data_format="NHWC"`. `pad_mode="valid"`
    pads nothing, and "same" pads so that each size becomes ceil(size / stride).

    >>> ops.MaxPool((1, 2), (1, 2), "same")(Tensor([[[[1.0, 3.0, -7.0]]]])).tolist()
    [[[[3.0, -7.0]]]]
    """

    def __init__(
        self, kernel_size: Sizes = 1, strides: Sizes = 1, pad_mode: str = "valid", data_format: str = "NCHW"
    ) -> None:
        self.kernel_size, self.strides = per_axis("kernel_size", kernel_size, 2), per_axis("strides", strides, 2)
        self.pad_mode = check.choice("pad_mode", pad_mode.lower(), ("valid", "same"))
        self.data_format = checked_format(data_format)

    def __call__(self, x: Tensor) -> Tensor:
        return in_format(self.data_format, x, self._pooled)

    def _pooled(self, x: Tensor) -> Tensor:
        return max_pool(2, x, self.kernel_size, self.strides, self.pad_mode, 0)


class AvgPool(MaxPool):
    """The mean of each window of images, with the settings of `MaxPool`. Padding does not count towards the mean.

    >>> ops.AvgPool((1, 2), (1, 2), "same")(Tensor([[[[1.0, 3.0, 7.0]]]])).tolist()
    [[[[2.0, 7.0]]]]
    """

    def _pooled(self, x: Tensor) -> Tensor:
        return avg_pool(2, x, self.kernel_size, self.strides, self.pad_mode, 0)


class MaxPool3D(Primitive):
    """The largest value in each window of (batch, channels, depth, height, width)."""

    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "VALID",
        pad_list: Sizes = 0,
        ceil_mode: bool | None = None,
        data_format: str = "NCDHW",
    ) -> None:
        self.kernel_size, self.strides, self.pad_mode, self.pad_list = kernel_size, strides, pad_mode, pad_list
        self.ceil_mode, self.data_format = bool(ceil_mode), only_format(data_format, "NCDHW")

    def __call__(self, x: Tensor) -> Tensor:
        return max_pool(3, x, self.kernel_size, self.strides, self.pad_mode, self.pad_list, 1, self.ceil_mode)


class AvgPool3D(Primitive):
    """The mean of each window of (batch, channels, depth, height, width). The padding of "same" may count too."""

    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "valid",
        pad: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int = 0,
        data_format: str = "NCDHW",
    ) -> None:
        self.kernel_size, self.strides, self.pad_mode, self.pad = kernel_size, strides, pad_mode, pad
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override
        self.data_format = only_format(data_format, "NCDHW")

    def __call__(self, x: Tensor) -> Tensor:
        check_image(x.shape, 3)
        given = window_for(x.shape[2:], self.kernel_size, self.strides, self.pad_mode, self.pad)
        sides = [amount for pair in zip(given.before, given.after, strict=True) for amount in pair]
        window = given.kernel, given.stride, "pad", sides, self.ceil_mode
        return avg_pool(3, x, *window, self.count_include_pad, self.divisor_override)


class MaxPoolWithArgmaxV2(Primitive):
    """The largest value in each window, and its position in the flattened map. The stride defaults to the kernel."""

    _rank = 2

    def __init__(
        self,
        kernel_size: Sizes,
        strides: Sizes | None = None,
        pads: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        argmax_type: Type = dtypes.int64,
    ) -> None:
        self.kernel_size, self.strides, self.pads = kernel_size, strides or kernel_size, pads
        self.dilation, self.ceil_mode, self.argmax_type = dilation, ceil_mode, argmax_type

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        window = self.kernel_size, self.strides, "pad", self.pads, self.dilation, self.ceil_mode
        return max_pool(self._rank, x, *window, self.argmax_type)


class MaxPool3DWithArgmax(MaxPoolWithArgmaxV2):
    """`MaxPoolWithArgmaxV2` for (batch, channels, depth, height, width)."""

    _rank = 3

    def __init__(
        self,
        ksize: Sizes,
        strides: Sizes,
        pads: Sizes,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        data_format: str = "NCDHW",
        argmax_type: Type = dtypes.int64,
    ) -> None:
        super().__init__(ksize, strides, pads, dilation, ceil_mode, argmax_type)
        self.data_format = only_format(data_format, "NCDHW")


class MaxUnpool2D(Primitive, calls=max_unpool2d):
    """A stride of 0 is the kernel's size."""

    _formats = ("NCHW", "NHWC")

    def __init__(
        self,
        ksize: Sizes,
        strides: Sizes = 0,
        pads: Sizes = 0,
        output_shape: Sizes = (),
        data_format: str | None = None,
    ) -> None:
        self.ksize, self.strides, self.pads, self.output_shape = ksize, strides, pads, output_shape
        self.data_format = check.choice("data_format", data_format or self._formats[0], self._formats)

    def __call__(self, x: Tensor, argmax: Tensor) -> Tensor:
        axis, shape = self.data_format.index("C"), list(check.shape(self.output_shape, "output_shape"))
        size = [each for at, each in enumerate(shape) if at not in (0, axis)]
        images, positions = movedim(x, axis, 1), movedim(argmax, axis, 1)
        result = max_unpool(len(self.data_format) - 2, images, positions, self.ksize, self.strides, self.pads, size)
        return movedim(result, 1, axis)


class MaxUnpool3D(MaxUnpool2D, calls=max_unpool3d):
    """A stride of 0 is the kernel's size."""

    _formats = ("NCDHW", "NDHWC")


class MaxPoolWithArgmax(MaxPool):
    """`MaxPool`, and each maximum's int32 position in its flattened example, with all of its channels.

    >>> ops.MaxPoolWithArgmax(2)(ops.arange(8.0).reshape(1, 2, 2, 2))[1].flatten().tolist()
    [3, 7]
    """

    def __init__(
        self, kernel_size: Sizes = 1, strides: Sizes = 1, pad_mode: str = "valid", data_format: str = "NCHW"
    ) -> None:
        super().__init__(kernel_size, strides, pad_mode, only_format(data_format, "NCHW"))

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        check_image(x.shape, 2)
        values, places = max_pool(2, x, self.kernel_size, self.strides, self.pad_mode, 0, position_type=dtypes.int64)
        return values, E.cast(places + arange(x.shape[1])[:, None, None] * math.prod(x.shape[2:]), dtypes.int32)
