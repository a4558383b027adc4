"""Pooling layers. The stride of the max and average pools defaults to 1."""

from __future__ import annotations

from typing import Any, ClassVar

from sporo import ops
from sporo._core.extension import check
from sporo.common import Tensor, int64
from sporo.nn._cell import Cell
from sporo.nn._layers.convolution import checked_pad_mode
from sporo.ops._extension import (
    OutputSize,
    Ratios,
    Sizes,
    adaptive_avg_pool,
    avg_pool,
    fractional_max_pool,
    max_pool,
    max_unpool,
    per_axis,
    window_for,
)

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "FractionalMaxPool2d", "FractionalMaxPool3d",
    "LPPool1d", "LPPool2d", "MaxPool1d", "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d",
]  # fmt: skip


class _Pool(Cell):
    rank: ClassVar[int]
    format = "NCHW"

    def __init__(self, kernel_size: Sizes, stride: Sizes, pad_mode: str, padding: Sizes, ceil_mode: bool) -> None:
        super().__init__()
        per_axis("kernel_size", kernel_size, self.rank)
        per_axis("stride", stride, self.rank)
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.pad_mode = checked_pad_mode(pad_mode, padding, self.rank).upper()
        self.ceil_mode = check.flag("ceil_mode", ceil_mode)

    def construct(self, x: Tensor) -> Any:
        if self.format == "NCHW":
            return self._pool(x)
        check.rank(x, 3, 4)
        pooled = self._pool(ops.movedim(x, -1, -3))
        if isinstance(pooled, tuple):
            return tuple([ops.movedim(each, -3, -1) for each in pooled])
        return ops.movedim(pooled, -3, -1)

    def _pool(self, x: Tensor) -> Any:
        raise NotImplementedError

    def extend_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}"


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode)
        self.dilation = per_axis("dilation", dilation, self.rank)
        self.return_indices = check.flag("return_indices", return_indices)

    def _pool(self, x: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.pad_mode, self.padding, self.dilation, self.ceil_mode
        return max_pool(self.rank, x, *window, int64 if self.return_indices else None)


class MaxPool1d(_MaxPool):
    """Take the maximum of each window along the last axis of (batch, channels, length).

    `stride` is 1 by default, and not the kernel size. `MaxPool2d` explains the other arguments.

    >>> nn.MaxPool1d(2, 2)(Tensor([[[1.0, 4.0, 3.0, 2.0]]])).tolist()
    [[[4.0, 3.0]]]
    """

    rank = 1


class MaxPool2d(_MaxPool):
    """Take the maximum of each window of (batch, channels, height, width).

    `kernel_size`, `stride` and `dilation` are each one int or one for each axis. `stride` is 1 by default, and not the
    kernel size. `pad_mode` "valid" takes the windows that fit, "same" gives ceil(size / stride) of them, and "pad"
    first pads by `padding`. `ceil_mode` also takes a last window that runs over the end.

    With `return_indices`, a call also returns the position of each maximum in its flattened map, for `MaxUnpool2d`.
    With `data_format="NHWC"` the channels come last.

    >>> nn.MaxPool2d(2, 2)(ops.arange(8.0).reshape(1, 1, 2, 4)).tolist()
    [[[[5.0, 7.0]]]]
    """

    rank = 2

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, dilation, return_indices, ceil_mode)
        self.format = check.choice("data_format", data_format, ("NCHW", "NHWC"))


class MaxPool3d(_MaxPool):
    """Take the maximum of each window of (batch, channels, depth, height, width).

    `stride` is 1 by default, and not the kernel size. `MaxPool2d` explains the other arguments.

    >>> nn.MaxPool3d(2, 2)(ops.arange(16.0).reshape(1, 1, 2, 2, 4)).tolist()
    [[[[[13.0, 15.0]]]]]
    """

    rank = 3


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode)
        self.count_include_pad = check.flag("count_include_pad", count_include_pad)
        self.divisor_override = divisor_override and check.integer("divisor_override", divisor_override, minimum=1)

    def _pool(self, x: Tensor) -> Tensor:
        counting = (self.ceil_mode, self.count_include_pad, self.divisor_override)
        pad_mode, padding = self._padding_for(x)
        return avg_pool(self.rank, x, self.kernel_size, self.stride, pad_mode, padding, *counting)

    def _padding_for(self, x: Tensor) -> tuple[str, Sizes]:
        return self.pad_mode, self.padding


class AvgPool1d(_AvgPool):
    """Take the mean of each window along the last axis of (batch, channels, length).

    `stride` is 1 by default, and not the kernel size. `AvgPool2d` explains the other arguments.

    >>> nn.AvgPool1d(2)(Tensor([[[1.0, 3.0, 7.0]]])).tolist()
    [[[2.0, 5.0]]]
    """

    rank = 1

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, count_include_pad)


class AvgPool2d(_AvgPool):
    """Take the mean of each window of (batch, channels, height, width).

    `stride` is 1 by default, and not the kernel size. The windows are placed as in `MaxPool2d`. `count_include_pad`
    says whether the zeros of `pad_mode="pad"` count in a mean; those of "same" never do. `divisor_override` is a number
    to divide each sum by, in place of the count.

    >>> nn.AvgPool2d(2, 2)(ops.arange(8.0).reshape(1, 1, 2, 4)).tolist()
    [[[[2.5, 4.5]]]]
    """

    rank = 2

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, count_include_pad, divisor_override)
        self.format = check.choice("data_format", data_format, ("NCHW", "NHWC"))


class AvgPool3d(_AvgPool):
    """Take the mean of each window of (batch, channels, depth, height, width).

    `stride` is 1 by default, and not the kernel size. The arguments are those of `AvgPool2d`, except that
    `count_include_pad` applies to the padding of "same" too.

    >>> nn.AvgPool3d(2)(ops.arange(8.0).reshape(1, 1, 2, 2, 2)).tolist()
    [[[[[3.5]]]]]
    """

    rank = 3

    def _padding_for(self, x: Tensor) -> tuple[str, Sizes]:
        check.rank(x, 4, 5)
        window = window_for(x.shape[-3:], self.kernel_size, self.stride, self.pad_mode, self.padding)
        return "pad", [amount for pair in zip(window.before, window.after, strict=True) for amount in pair]


class _AdaptivePool(Cell):
    rank: ClassVar[int]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        sizes: Any = output_size if isinstance(output_size, tuple | list) else [output_size]
        per_axis("output_size", [1 if size is None else size for size in sizes], self.rank)
        self.output_size = output_size


class _AdaptiveAvgPool(_AdaptivePool):
    def construct(self, input: Tensor) -> Tensor:
        return adaptive_avg_pool(self.rank, input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Average (batch, channels, length) down to the length `output_size`, over windows spread evenly along it.

    >>> nn.AdaptiveAvgPool1d(2)(Tensor([[[1.0, 3.0, 5.0, 9.0]]])).tolist()
    [[[2.0, 7.0]]]
    """

    rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Average (batch, channels, height, width) down to `output_size`, over windows spread evenly across each map.

    `output_size` is one int or (height, width), in which None keeps the input's size. 1 gives the mean of each map.

    >>> nn.AdaptiveAvgPool2d((1, None))(Tensor([[[[1.0, 2.0], [3.0, 6.0]]]])).tolist()
    [[[[2.0, 4.0]]]]
    """

    rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Average (batch, channels, depth, height, width) down to `output_size`, over windows spread evenly.

    `output_size` is one int or (depth, height, width), in which None keeps the input's size.

    >>> nn.AdaptiveAvgPool3d((None, 2, 2))(ops.ones((1, 3, 4, 7, 9))).shape
    (1, 3, 4, 2, 2)
    """

    rank = 3


class AdaptiveMaxPool1d(_AdaptivePool):
    """Reduce (batch, channels, length) to the length `output_size`, by the maxima of windows spread evenly along it.

    >>> nn.AdaptiveMaxPool1d(2)(Tensor([[[1.0, 3.0, 9.0, 5.0]]])).tolist()
    [[[3.0, 9.0]]]
    """

    rank = 1

    def construct(self, x: Tensor) -> Tensor:
        return ops.adaptive_max_pool1d(x, self.output_size)


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = check.flag("return_indices", return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Reduce (batch, channels, height, width) to `output_size`, by the maxima of windows spread evenly across each map.

    `output_size` is one int or (height, width), in which None keeps the input's size. With `return_indices`, a call
    also returns the position of each maximum in its flattened map.

    >>> values, positions = nn.AdaptiveMaxPool2d(1, return_indices=True)(Tensor([[[[1.0, 2.0], [7.0, 4.0]]]]))
    >>> values.item(), positions.item()
    (7.0, 2)
    """

    rank = 2

    def construct(self, input: Tensor) -> Any:
        return ops.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Reduce (batch, channels, depth, height, width) to `output_size`, by the maxima of windows spread evenly.

    `output_size` is one int or (depth, height, width), in which None keeps the input's size. With `return_indices`, a
    call also returns the position of each maximum in its flattened volume, as int32.

    >>> nn.AdaptiveMaxPool3d((2, 1, 1))(ops.arange(8.0).reshape(1, 1, 2, 2, 2)).flatten().tolist()
    [3.0, 7.0]
    """

    rank = 3

    def construct(self, input: Tensor) -> Any:
        return ops.adaptive_max_pool3d(input, self.output_size, self.return_indices)


class _LPPool(Cell):
    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.ceil_mode = check.number("norm_type", norm_type), check.flag("ceil_mode", ceil_mode)
        self.kernel_size, self.stride = kernel_size, stride


class LPPool1d(_LPPool):
    """Take sum(x ** p) ** (1 / p) over each window of (batch, channels, length), where p is `norm_type`.

    `stride` is the kernel size by default. `ceil_mode` also takes a last window that runs over the end.

    >>> nn.LPPool1d(2, 2)(Tensor([[[3.0, 4.0, 6.0, 8.0]]])).tolist()
    [[[5.0, 10.0]]]
    """

    def construct(self, x: Tensor) -> Tensor:
        return ops.lp_pool1d(x, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool2d(_LPPool):
    """Take sum(x ** p) ** (1 / p) over each window of (batch, channels, height, width), where p is `norm_type`.

    `stride` is the kernel size by default. `ceil_mode` also takes a last window that runs over the end.

    >>> nn.LPPool2d(2, 2)(Tensor([[[[1.0, 2.0], [2.0, 4.0]]]])).tolist()
    [[[[5.0]]]]
    """

    def construct(self, x: Tensor) -> Tensor:
        return ops.lp_pool2d(x, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class _FractionalMaxPool(Cell):
    rank: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: Ratios | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        if output_size is None and output_ratio is None:
            raise check.error(ValueError, "give output_size or output_ratio.")
        self.kernel_size = per_axis("kernel_size", kernel_size, self.rank)
        self.output_size, self.output_ratio = output_size, output_ratio
        self.return_indices = check.flag("return_indices", return_indices)
        self._random_samples = check.optional_tensor("_random_samples", _random_samples)

    def construct(self, input: Tensor) -> Any:
        wanted = (self.output_size, self.output_ratio)
        both = fractional_max_pool(self.rank, input, self.kernel_size, *wanted, self._random_samples)
        return both if self.return_indices else both[0]


class FractionalMaxPool2d(_FractionalMaxPool):
    """Take maxima down to `output_size`, or by `output_ratio`, over windows whose spacing is random in each call.

    `_random_samples` fixes the spacing: (batch, channels, 2) numbers in [0, 1), for the width and the height.
    """

    rank = 2


class FractionalMaxPool3d(_FractionalMaxPool):
    """Shrink (batch, channels, depth, height, width) by any ratio, with the maxima of randomly spaced windows.

    Give the new sizes as `output_size`, or as `output_ratio`, their share of the input's. Each call draws a new
    spacing, unless `_random_samples` fixes it: (batch, channels, 3) numbers in [0, 1), for the depth, the height and
    the width. With `return_indices`, a call also returns the position of each maximum in its flattened volume.

    >>> nn.FractionalMaxPool3d(2, output_size=(3, 4, 5))(ops.ones((1, 2, 7, 7, 7))).shape
    (1, 2, 3, 4, 5)
    """

    rank = 3


class _MaxUnpool(Cell):
    rank: ClassVar[int]

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self.kernel_size = per_axis("kernel_size", kernel_size, self.rank)
        self.stride = per_axis("stride", stride or kernel_size, self.rank)
        self.padding = per_axis("padding", padding, self.rank, minimum=0)

    def construct(self, x: Tensor, indices: Tensor, output_size: Sizes | None = None) -> Tensor:
        return max_unpool(self.rank, x, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool):
    """Put the maxima that `MaxPool1d` took back at their positions, with zeros everywhere else.

    Give it the pool's `kernel_size`, `stride` and `padding`; here `stride` is the kernel size by default. Call it with
    the values and indices that the pool returned and, if the pool's windows left some of its input over, with that
    input's `output_size`.

    >>> values, indices = nn.MaxPool1d(2, 2, return_indices=True)(Tensor([[[1.0, 4.0, 3.0, 2.0]]]))
    >>> nn.MaxUnpool1d(2)(values, indices).tolist()
    [[[0.0, 4.0, 3.0, 0.0]]]
    """

    rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Put the maxima that `MaxPool2d` took back at their positions, with zeros everywhere else.

    Give it the pool's `kernel_size`, `stride` and `padding`; here `stride` is the kernel size by default. Call it with
    the values and indices that the pool returned and, if the pool's windows left some of its input over, with that
    input's `output_size`.

    >>> values, indices = nn.MaxPool2d(2, 2, return_indices=True)(Tensor([[[[1.0, 2.0], [7.0, 4.0]]]]))
    >>> nn.MaxUnpool2d(2)(values, indices).tolist()
    [[[[0.0, 0.0], [7.0, 0.0]]]]
    """

    rank = 2


class MaxUnpool3d(_MaxUnpool):
    """Put the maxima that `MaxPool3d` took back at their positions, with zeros everywhere else.

    Give it the pool's `kernel_size`, `stride` and `padding`; here `stride` is the kernel size by default. Call it with
    the values and indices that the pool returned and, if the pool's windows left some of its input over, with that
    input's `output_size`.

    >>> values, indices = nn.MaxPool3d(2, 2, return_indices=True)(ops.arange(8.0).reshape(1, 1, 2, 2, 2))
    >>> nn.MaxUnpool3d(2)(values, indices).flatten().tolist()
    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 7.0]
    """

    rank = 3
