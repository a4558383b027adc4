"""The less common operator classes that convolve, pool and resize images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops import _convolution, _pooling, _rare_creation, _rare_pooling, _resampling, _transposed
from sporo.ops._activations import in_full_precision
from sporo.ops._classes.networks import ResizeBilinearV2, ResizeNearestNeighbor
from sporo.ops._pooling import OutputSize
from sporo.ops._primitive import Primitive
from sporo.ops._shape import movedim
from sporo.ops._windows import Sizes, check_image, per_axis, window_for

__all__ = [
    "AdaptiveAvgPool2D", "AdaptiveAvgPool3D", "AdaptiveMaxPool2D", "AdaptiveMaxPool3D", "AffineGrid", "AvgPool3D",
    "Conv3D", "Conv3DTranspose", "FractionalMaxPool3DWithFixedKsize", "FractionalMaxPoolWithFixedKsize",
    "GridSampler2D", "GridSampler3D", "MaxPool3D", "MaxPool3DWithArgmax", "MaxPoolWithArgmaxV2", "MaxUnpool2D",
    "MaxUnpool3D", "ResizeBicubic", "ResizeLinear1D", "ResizeNearestNeighborV2", "UpsampleNearest3D",
    "UpsampleTrilinear3D",
]  # fmt: skip


def _only(data_format: str, known: str) -> str:
    return check.choice("data_format", data_format, [known])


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
        self.data_format = _only(data_format, "NCDHW")

    def _checked(self, weight: Tensor, *channels: int) -> Tensor:
        if weight.shape[: len(channels)] + weight.shape[2:] != channels + self.kernel_size:
            wanted = f"start with {channels} and end in {self.kernel_size}"
            raise check.error(ValueError, f"the weight of shape {weight.shape} must {wanted}.")
        return weight

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        window = self.stride, self.pad_mode, self.pad, self.dilation
        return _convolution.conv3d(x, self._checked(weight, self.out_channel), bias, *window, self.group)


class Conv3DTranspose(Conv3D):
    """Calls `ops.conv3d_transpose`."""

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
        return _transposed.convolve_transposed(3, x, weight, bias, *window, self.group)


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
        self.ceil_mode, self.data_format = bool(ceil_mode), _only(data_format, "NCDHW")

    def __call__(self, x: Tensor) -> Tensor:
        return _pooling.max_pool(3, x, self.kernel_size, self.strides, self.pad_mode, self.pad_list, 1, self.ceil_mode)[
            0
        ]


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
        self.data_format = _only(data_format, "NCDHW")

    def __call__(self, x: Tensor) -> Tensor:
        check_image(x.shape, 3)
        given = window_for(x.shape[2:], self.kernel_size, self.strides, self.pad_mode, self.pad)
        sides = [amount for pair in zip(given.before, given.after, strict=True) for amount in pair]
        window = given.kernel, given.stride, "pad", sides, self.ceil_mode
        return _pooling.avg_pool(3, x, *window, self.count_include_pad, self.divisor_override)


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
        values, positions = _pooling.max_pool(self._rank, x, *window)
        return values, E.cast(positions, self.argmax_type)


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
        self.data_format = _only(data_format, "NCDHW")


class MaxUnpool2D(Primitive):
    """Calls `ops.max_unpool2d`. A stride of 0 is the kernel's size."""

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
        result = _rare_pooling.max_unpool(
            len(self.data_format) - 2, images, positions, self.ksize, self.strides, self.pads, size
        )
        return movedim(result, 1, axis)


class MaxUnpool3D(MaxUnpool2D):
    """Calls `ops.max_unpool3d`. A stride of 0 is the kernel's size."""

    _formats = ("NCDHW", "NDHWC")


class AdaptiveAvgPool2D(Primitive):
    """Calls `ops.adaptive_avg_pool2d`."""

    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size

    def __call__(self, input_x: Tensor) -> Any:
        return _pooling.adaptive_avg_pool2d(input_x, self.output_size)


class AdaptiveAvgPool3D(AdaptiveAvgPool2D):
    """Calls `ops.adaptive_avg_pool3d`."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return _rare_pooling.adaptive_avg_pool3d(input_x, self.output_size)


class AdaptiveMaxPool2D(AdaptiveAvgPool2D):
    """`ops.adaptive_max_pool2d`, with the positions."""

    def __call__(self, input_x: Tensor) -> tuple[Tensor, Tensor]:
        return _pooling.adaptive_max_pool2d(input_x, self.output_size, True)


class AdaptiveMaxPool3D(Primitive):
    """`ops.adaptive_max_pool3d`, with the positions."""

    def __call__(self, x: Tensor, output_size: Any) -> tuple[Tensor, Tensor]:
        return _rare_pooling.adaptive_max_pool3d(x, per_axis("output_size", output_size, 3), True)


class FractionalMaxPoolWithFixedKsize(Primitive):
    """`ops.fractional_max_pool2d` with given samples, and the positions."""

    _format = "NCHW"

    def __init__(self, ksize: Sizes, output_shape: Sizes, data_format: str | None = None) -> None:
        self.ksize, self.output_shape = ksize, output_shape
        self.data_format = _only(data_format or self._format, self._format)

    def __call__(self, input_x: Tensor, random_samples: Tensor) -> tuple[Tensor, Tensor]:
        rank = len(self._format) - 2
        return _rare_pooling.fractional_max_pool(rank, input_x, self.ksize, self.output_shape, None, random_samples)


class FractionalMaxPool3DWithFixedKsize(FractionalMaxPoolWithFixedKsize):
    """`FractionalMaxPoolWithFixedKsize` for (batch, channels, depth, height, width)."""

    _format = "NCDHW"


class ResizeBicubic(ResizeBilinearV2):
    """Resize an image by cubic interpolation, with the flags of `ResizeBilinearV2`."""

    def __call__(self, image: Tensor, size: Sequence[int]) -> Tensor:
        cubic = _resampling.SOFT_CUBIC if self.half_pixel_centers else _resampling.SHARP_CUBIC

        def along(x: Tensor, axis: int, positions: Any) -> Tensor:
            return _resampling.blend_along(x, axis, positions, cubic)

        return in_full_precision(image, lambda x: self._resized(x, size, along))


class ResizeNearestNeighborV2(ResizeBilinearV2):
    """`ResizeNearestNeighbor`, with the size as an input."""

    def __call__(self, image: Tensor, size: Sequence[int]) -> Tensor:
        return ResizeNearestNeighbor(size, self.align_corners, self.half_pixel_centers)(image)


class ResizeLinear1D(Primitive):
    """Resize (batch, channels, length) by linear interpolation, with "align_corners" or "half_pixel"."""

    def __init__(self, coordinate_transformation_mode: str = "align_corners") -> None:
        modes = ("align_corners", "half_pixel")
        self.coordinate_transformation_mode = check.choice("the mode", coordinate_transformation_mode, modes)

    def __call__(self, x: Tensor, size: Any) -> Tensor:
        aligns = self.coordinate_transformation_mode == "align_corners"
        return _resampling.interpolate(x, check.shape(size, "size"), None, "linear", aligns)


class UpsampleNearest3D(Primitive):
    """Resize (batch, channels, depth, height, width) to a size, or by scales, by taking the nearest value."""

    def __call__(self, x: Tensor, output_size: Any = None, scales: Any = None) -> Tensor:
        check_image(x.shape, 3)
        return _resampling.interpolate(x, output_size, scales)


class UpsampleTrilinear3D(Primitive):
    """Resize (batch, channels, depth, height, width) to a size, or by scales, by linear interpolation."""

    def __init__(self, align_corners: bool = False) -> None:
        self.align_corners = align_corners

    def __call__(self, x: Tensor, output_size: Any = None, scales: Any = None) -> Tensor:
        return _resampling.interpolate(x, output_size, scales, "trilinear", self.align_corners)


class AffineGrid(UpsampleTrilinear3D):
    """Calls `ops.affine_grid`."""

    def __call__(self, theta: Tensor, output_size: Sequence[int]) -> Tensor:  # type: ignore[override]
        return _rare_creation.affine_grid(theta, output_size, self.align_corners)


class GridSampler2D(Primitive):
    """Calls `ops.grid_sample`."""

    _rank = 2

    def __init__(
        self, interpolation_mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = False
    ) -> None:
        self.interpolation_mode, self.padding_mode, self.align_corners = interpolation_mode, padding_mode, align_corners

    def __call__(self, input_x: Tensor, grid: Tensor) -> Tensor:
        check_image(as_tensor(input_x).shape, self._rank)
        return _resampling.grid_sample(input_x, grid, self.interpolation_mode, self.padding_mode, self.align_corners)


class GridSampler3D(GridSampler2D):
    """`GridSampler2D` for (batch, channels, depth, height, width)."""

    _rank = 3
