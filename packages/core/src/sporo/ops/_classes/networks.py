"""Operator classes for layers of networks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives.conv import ConvInputGrad
from sporo._core.primitives.streams import stream_for
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import check_room
from sporo.ops import _activations, _losses, _pooling, _products, _random
from sporo.ops._classes.arrays import combined_seed
from sporo.ops._convolution import conv2d
from sporo.ops._math import cast
from sporo.ops._primitive import Primitive
from sporo.ops._resampling import blend_along, nearest_along, source_positions
from sporo.ops._shape import movedim
from sporo.ops._state import assign
from sporo.ops._windows import Sizes, check_image, per_axis, window_for

__all__ = [
    "ApplyMomentum", "AvgPool", "BiasAdd", "Conv2D", "Conv2DTranspose", "Dropout", "KLDivLoss", "LogSoftmax", "MaxPool",
    "ResizeBilinearV2", "ResizeNearestNeighbor", "Softmax",
]  # fmt: skip


def channels_first(x: Tensor, data_format: str) -> Tensor:
    return movedim(x, -1, 1) if data_format == "NHWC" else as_tensor(x)


def in_format(data_format: str, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    result = function(channels_first(x, data_format))
    return movedim(result, 1, -1) if data_format == "NHWC" else result


def checked_format(data_format: str, *others: str) -> str:
    return check.choice("data_format", data_format, ("NCHW", "NHWC", *others))


class ApplyMomentum(Primitive):
    """One step of momentum descent, written into `variable` and `accumulation`. `use_locking` has no effect."""

    def __init__(self, use_nesterov: bool = False, use_locking: bool = False, gradient_scale: float = 1.0) -> None:
        self.use_nesterov, self.gradient_scale = use_nesterov, gradient_scale

    def __call__(
        self, variable: Tensor, accumulation: Tensor, learning_rate: Tensor, gradient: Tensor, momentum: Tensor | float
    ) -> Tensor:
        gradient = gradient * self.gradient_scale
        assign(accumulation, accumulation * momentum + gradient)
        step = gradient + accumulation * momentum if self.use_nesterov else accumulation
        return assign(variable, variable - learning_rate * step)


class Softmax(Primitive):
    """Softmax along an axis."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, input: Tensor) -> Tensor:
        return _activations.softmax(input, self.axis)


class LogSoftmax(Primitive):
    """The logarithm of softmax along an axis."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, logits: Tensor) -> Tensor:
        return _activations.log_softmax(logits, self.axis)


class KLDivLoss(Primitive):
    """The Kullback-Leibler divergence, as `ops.kl_div` gives it."""

    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = reduction

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _losses.kl_div(logits, labels, self.reduction)


class Dropout(Primitive):
    """Keep each value with probability `keep_prob`, scaled up. Gives the result and the mask of kept values."""

    def __init__(self, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0) -> None:
        if not 0 < keep_prob <= 1:
            raise check.error(ValueError, f"keep_prob must be in (0, 1], but is {keep_prob}.")
        self.keep_prob, self.Seed0, self.Seed1 = keep_prob, Seed0, Seed1

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = as_tensor(x)
        kept = _random.draw_kept(stream_for(combined_seed(self.Seed0, self.Seed1)), x.shape, self.keep_prob)
        return _random.drop(x, kept, 1 - self.keep_prob), cast(kept, x.dtype)


class BiasAdd(Primitive):
    """Add one value to each channel."""

    def __init__(self, data_format: str = "NCHW") -> None:
        self.data_format = checked_format(data_format, "NCDHW")

    def __call__(self, input_x: Tensor, bias: Tensor) -> Tensor:
        return in_format(self.data_format, input_x, lambda x: _products.bias_add(x, bias))


class MaxPool(Primitive):
    """The largest value in each window of an image."""

    def __init__(
        self, kernel_size: Sizes = 1, strides: Sizes = 1, pad_mode: str = "valid", data_format: str = "NCHW"
    ) -> None:
        self.kernel_size, self.strides = per_axis("kernel_size", kernel_size, 2), per_axis("strides", strides, 2)
        self.pad_mode = check.choice("pad_mode", pad_mode.lower(), ("valid", "same"))
        self.data_format = checked_format(data_format)

    def __call__(self, x: Tensor) -> Tensor:
        return in_format(self.data_format, x, self._pooled)

    def _pooled(self, x: Tensor) -> Tensor:
        return _pooling.max_pool(2, x, self.kernel_size, self.strides, self.pad_mode, 0, 1, False)[0]


class AvgPool(MaxPool):
    """The mean of each window of an image. Padding is not counted."""

    def _pooled(self, x: Tensor) -> Tensor:
        return _pooling.avg_pool(2, x, self.kernel_size, self.strides, self.pad_mode, 0)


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


class Conv2DTranspose(Conv2D):
    """The gradient of `Conv2D` for its input, whose shape is `input_size`. `pad_list` overrides the padding."""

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


class ResizeBilinearV2(Primitive):
    """Resize an image by linear interpolation. With neither flag, the top left corners of pixels line up."""

    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        if align_corners and half_pixel_centers:
            raise check.error(ValueError, "align_corners and half_pixel_centers cannot both be True.")
        self.align_corners, self.half_pixel_centers = align_corners, half_pixel_centers

    def _resized(self, x: Tensor, size: Sequence[int], along: Callable[..., Tensor], shift: float = 0.0) -> Tensor:
        check_image(x.shape, 2)
        counts = per_axis("size", check.shape(size, "size"), 2)
        check_room((*x.shape[:2], *counts), x.dtype)
        for axis, count in enumerate(counts, 2):
            positions = source_positions(x.shape[axis], count, self.align_corners, self.half_pixel_centers)
            x = along(x, axis, positions + shift)
        return x

    def __call__(self, image: Tensor, size: Sequence[int]) -> Tensor:
        return _activations.in_full_precision(image, lambda x: self._resized(x, size, blend_along))


class ResizeNearestNeighbor(ResizeBilinearV2):
    """Resize an image by taking the nearest pixel."""

    def __init__(self, size: Sequence[int], align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        super().__init__(align_corners, half_pixel_centers)
        self.size = size

    def __call__(self, input_x: Tensor) -> Tensor:  # type: ignore[override]
        rounds = self.align_corners or self.half_pixel_centers
        return self._resized(as_tensor(input_x), self.size, nearest_along, 0.5 * rounds)
