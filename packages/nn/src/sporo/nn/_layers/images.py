"""Measures and crops of batches of images, (batch, channels, height, width)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sporo import ops
from sporo._core.extension import check, dtypes
from sporo.common import Tensor
from sporo.nn._cell import Cell

__all__ = ["MSSSIM", "PSNR", "SSIM", "CentralCrop", "ImageGradients"]


def _positive(name: str, value: float) -> float:
    if not check.number(name, value, low=0):
        raise check.error(ValueError, f"{name} must be positive, but is {value}.")
    return value


def _as_fractions(first: Tensor, second: Tensor, max_val: float) -> tuple[Tensor, Tensor]:
    check.rank(first, 4)
    if first.shape != second.shape:
        raise check.error(ValueError, f"the images must have one shape, not {first.shape} and {second.shape}.")
    dtype = dtypes.widened(dtypes.floating(first.dtype))
    return ops.cast(first, dtype) / max_val, ops.cast(second, dtype) / max_val


class PSNR(Cell):
    """The peak signal-to-noise ratio of each pair of images, in decibels. `max_val` is the range of a pixel.

    >>> nn.PSNR()(ops.zeros((1, 1, 2, 2)), ops.ones((1, 1, 2, 2)) / 10).round().tolist()
    [20.0]
    """

    def __init__(self, max_val: float = 1.0) -> None:
        super().__init__()
        self.max_val = _positive("max_val", max_val)

    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        first, second = _as_fractions(img1, img2, self.max_val)
        return -10 * ops.log10(ops.square(first - second).mean((1, 2, 3)))


class SSIM(Cell):
    """The structural similarity of each pair of images, under a Gaussian window. It is 1 for equal images."""

    def __init__(
        self, max_val: float = 1.0, filter_size: int = 11, filter_sigma: float = 1.5, k1: float = 0.01, k2: float = 0.03
    ) -> None:
        super().__init__()
        self.max_val, self.k1, self.k2 = _positive("max_val", max_val), check.number("k1", k1), check.number("k2", k2)
        self.filter_size = check.integer("filter_size", filter_size, minimum=1)
        self.filter_sigma = _positive("filter_sigma", filter_sigma)

    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        brightness, structure = self._likeness(*_as_fractions(img1, img2, self.max_val))
        return (brightness * structure).mean((1, 2, 3))

    def _likeness(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """In brightness and in structure, for each window of each channel."""
        x, y = (each.reshape(-1, 1, *each.shape[2:]) for each in (first, second))
        bell = np.exp(-0.5 * ((np.arange(self.filter_size) - (self.filter_size - 1) / 2) / self.filter_sigma) ** 2)
        row = Tensor(bell / bell.sum(), x.dtype).reshape(1, 1, 1, -1)

        def local_mean(image: Tensor) -> Tensor:
            return ops.conv2d(ops.conv2d(image, row), row.swapaxes(2, 3))

        mean_x, mean_y = local_mean(x), local_mean(y)
        product, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        brightness = (2 * product + self.k1**2) / (squares + self.k1**2)
        structure = (2 * (local_mean(x * y) - product) + self.k2**2) / (
            local_mean(x * x + y * y) - squares + self.k2**2
        )
        shape = first.shape[:2] + structure.shape[2:]
        return brightness.reshape(shape), structure.reshape(shape)


class MSSSIM(SSIM):
    """`SSIM` at several scales, each half the size of the one before. `power_factors` has an exponent for each.

    Brightness counts only at the last scale, at which the images must still hold a window.

    >>> x = ops.rand(1, 3, 8, 8)
    >>> round(nn.MSSSIM(power_factors=(0.5, 0.5), filter_size=3)(x, x).item(), 3)
    1.0
    """

    def __init__(
        self,
        max_val: float = 1.0,
        power_factors: Sequence[float] = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
        filter_size: int = 11,
        filter_sigma: float = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
    ) -> None:
        super().__init__(max_val, filter_size, filter_sigma, k1, k2)
        self.power_factors = tuple([check.number("power_factors", each) for each in power_factors])
        check.integer("the number of power_factors", len(self.power_factors), minimum=1)

    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        x, y = _as_fractions(img1, img2, self.max_val)
        least = self.filter_size * 2 ** (len(self.power_factors) - 1)
        if min(x.shape[2:]) < least:
            raise check.error(ValueError, f"images of shape {x.shape} need a height and a width of {least} or more.")
        product = ops.ones(x.shape[:2], x.dtype)
        for power in self.power_factors[:-1]:
            product = product * ops.relu(self._likeness(x, y)[1].mean((2, 3))) ** power
            x, y = ops.avg_pool2d(x, 2, 2), ops.avg_pool2d(y, 2, 2)
        brightness, structure = self._likeness(x, y)
        return (product * ops.relu((brightness * structure).mean((2, 3))) ** self.power_factors[-1]).mean(1)


class ImageGradients(Cell):
    """The change to the next pixel down, and that to the next pixel right. It is 0 where there is none.

    >>> [each[0, 0].tolist() for each in nn.ImageGradients()(Tensor([[[[1, 2], [3, 5]]]]))]
    [[[2, 3], [0, 0]], [[1, 0], [2, 0]]]
    """

    def construct(self, images: Tensor) -> tuple[Tensor, Tensor]:
        check.rank(images, 4)
        return ops.pad(ops.diff(images, axis=2), (0, 0, 0, 1)), ops.pad(ops.diff(images, axis=3), (0, 1))


class CentralCrop(Cell):
    """Keep the middle `central_fraction` of the height and the width, of one image or of a batch."""

    def __init__(self, central_fraction: float) -> None:
        super().__init__()
        self.central_fraction = _positive("central_fraction", check.number("central_fraction", central_fraction, 0, 1))

    def construct(self, image: Tensor) -> Tensor:
        check.rank(image, 3, 4)
        top, left = (int((size - size * self.central_fraction) / 2) for size in image.shape[-2:])
        return image[..., top : image.shape[-2] - top, left : image.shape[-1] - left]
