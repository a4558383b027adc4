"""Pooling layers. The stride of the max and average pools defaults to 1."""

from __future__ import annotations

from typing import Any, ClassVar

from sporo import ops
from sporo._core.base import check
from sporo.common import Tensor, int64
from sporo.nn._cell import Cell
from sporo.nn._layers.convolution import checked_pad_mode
from sporo.ops._networks.adaptive_pooling import Ratios, adaptive_avg_pool, fractional_max_pool
from sporo.ops._networks.pooling import OutputSize, avg_pool, max_pool, max_unpool
from sporo.ops._networks.windows import Sizes, per_axis, window_for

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
        values, positions = max_pool(
            self.rank, x, self.kernel_size, self.stride, self.pad_mode, self.padding, self.dilation, self.ceil_mode
        )
        return (values, positions.astype(int64)) if self.return_indices else values


class MaxPool1d(_MaxPool):
    """The maximum of each window of (batch, channels, length). See `MaxPool2d`."""

    rank = 1


class MaxPool2d(_MaxPool):
    """The maximum of each window, and with `return_indices` its position in the flattened map.

    The stride defaults to 1. `pad_mode` is "valid", "same", or "pad" with `padding`.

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
    """The maximum of each window of (batch, channels, depth, height, width). See `MaxPool2d`."""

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
    """The mean of each window of (batch, channels, length). See `AvgPool2d`."""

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
    """The mean of each window, or its sum over `divisor_override`. The stride defaults to 1.

    `count_include_pad` is about the padding of `pad_mode="pad"`. That of "same" is never counted.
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
    """The mean of each window of a volume. Unlike in `AvgPool2d`, `count_include_pad` is about "same" too."""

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
    """Average down to a given length."""

    rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Average down to a given (height, width), in which None keeps the input's size."""

    rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Average down to a given (depth, height, width), in which None keeps the input's size."""

    rank = 3


class AdaptiveMaxPool1d(_AdaptivePool):
    """Take maxima down to a given length."""

    rank = 1

    def construct(self, x: Tensor) -> Tensor:
        return ops.adaptive_max_pool1d(x, self.output_size)


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = check.flag("return_indices", return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Take maxima down to a given (height, width), and with `return_indices` their positions in the flattened map."""

    rank = 2

    def construct(self, input: Tensor) -> Any:
        return ops.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Take maxima down to a given (depth, height, width), and with `return_indices` their int32 positions."""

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
    """sum(x ** p) ** (1 / p) over each window, for p = `norm_type`. The stride defaults to the kernel size."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.lp_pool1d(x, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool2d(_LPPool):
    """`LPPool1d` for (batch, channels, height, width)."""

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
    """`FractionalMaxPool2d` for volumes. `_random_samples` is for the depth, the height and the width."""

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
    """Put the values of `MaxPool1d` back at their positions, among zeros. The stride defaults to the kernel size."""

    rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Put the values of `MaxPool2d` back at their positions, among zeros. The stride defaults to the kernel size."""

    rank = 2


class MaxUnpool3d(_MaxUnpool):
    """Put the values of `MaxPool3d` back at their positions, among zeros. The stride defaults to the kernel size."""

    rank = 3
