"""Changes of colour, tone and sharpness."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.libraries import opencv
from .._engine.transform import Transform
from ._base import ImageTransform, Sometimes
from ._geometry import opencv_array, restore_type
from ._modes import in_plain_colours, is_deep

__all__ = [
    "AutoContrast", "Equalize", "GaussianBlur", "Grayscale", "HsvToRgb", "Invert", "RandomColor", "RandomColorAdjust",
    "RandomGrayscale", "RandomPosterize", "RandomSharpness", "RandomSolarize", "RgbToHsv",
]  # fmt: skip

SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
Range = float | Sequence[float]


def eight_bit(image: Array) -> Array:
    if image.dtype != np.uint8:
        raise ValueError(f"this transform needs a uint8 image, not {image.dtype}; put it before Rescale and Normalize.")
    return image


def up_to_255(image: Array) -> Array:
    """For a transform whose white is 255, and which would clip a deeper image."""
    if image.dtype != np.uint8 and image.dtype.kind != "f" and (image.dtype == np.uint16 or image.max() > 255):
        raise ValueError(f"this transform takes 255 for white, but the image is {image.dtype} up to {image.max()}.")
    return image


def grey(image: Array) -> Array:
    if image.shape[2] == 1:
        return image
    if image.shape[2] != 3:
        raise ValueError(f"this transform needs an RGB or grey image with its channels last, not shape {image.shape}.")
    source = image if image.dtype in (np.uint8, np.float32) else image.astype(np.float32)
    return restore_type(opencv().cvtColor(source, opencv().COLOR_RGB2GRAY), image)[..., None]


def blend(image: Array, other: Array, factor: float, offset: float = 0) -> Array:
    """`factor` of the image and the rest of `other`. Integer types saturate."""
    mixed = opencv().addWeighted(opencv_array(image), factor, opencv_array(other), 1 - factor, offset)
    return restore_type(mixed, image).reshape(image.shape)


def adjust_brightness(image: Array, factor: float) -> Array:
    return blend(image, np.zeros_like(image), factor)


def adjust_contrast(image: Array, factor: float) -> Array:
    return blend(image, np.zeros_like(image), factor, float(grey(image).mean()) * (1 - factor))


def adjust_saturation(image: Array, factor: float) -> Array:
    return blend(image, grey(image).repeat(image.shape[2], 2), factor)


def adjust_hue(image: Array, turn: float) -> Array:
    if grey(image) is image:
        return image
    cv = opencv()
    if image.dtype == np.uint8:
        hsv = cv.cvtColor(image, cv.COLOR_RGB2HSV_FULL)
        hsv[..., 0] += np.uint8(int(turn * 255) % 256)
    else:
        hsv = cv.cvtColor(image.astype(np.float32), cv.COLOR_RGB2HSV_FULL)
        hsv[..., 0] = (hsv[..., 0] + turn * 360) % 360
    return restore_type(cv.cvtColor(hsv, cv.COLOR_HSV2RGB_FULL), image)


def adjust_sharpness(image: Array, factor: float) -> Array:
    smooth = image.copy()  # the outermost pixels stay as they are
    filtered = opencv().filter2D(opencv_array(image), -1, SMOOTHING).reshape(image.shape)
    smooth[1:-1, 1:-1] = restore_type(filtered, image)[1:-1, 1:-1]
    return blend(image, smooth, factor)


def posterize(image: Array, bits: int) -> Array:
    return eight_bit(image) & np.uint8(0xFF00 >> bits & 0xFF)


def solarize(image: Array, low: float, high: float = 255) -> Array:
    high = 255 if high == low else high  # a single threshold has no upper end
    return np.where((up_to_255(image) >= low) & (image <= high), 255 - image, image)


def each_channel(image: Array, function: Callable[[Array], Array]) -> Array:
    return np.stack([function(plane) for plane in opencv().split(eight_bit(image))], axis=-1)


class Invert(ImageTransform):
    """Make the negative of a uint8 image: each value becomes 255 minus itself.

    >>> vision.Invert()(np.array([[0, 55]], np.uint8)).tolist()
    [[255, 200]]
    """

    def _images(self, images: Array, draws: Draws) -> Array:
        return 255 - eight_bit(images)


class Equalize(ImageTransform):
    """Spread the values of a uint8 image over 0 to 255, so that each level is about equally common.

    This is histogram equalization, of each channel by itself. The image has shape (H, W) or (H, W, C), or is PIL's.

    >>> vision.Equalize()(np.array([[10, 11, 12, 90]], np.uint8)).tolist()
    [[0, 85, 170, 255]]
    """

    def _image(self, image: Array, draws: Draws) -> Array:
        return each_channel(image, opencv().equalizeHist)


class AutoContrast(ImageTransform):
    """Stretch each channel of a uint8 image so that its darkest value becomes 0 and its lightest 255.

    In finding those two, it leaves out the values in `ignore`, such as that of a background, and then the darkest and
    the lightest `cutoff` percent of the pixels. The image has shape (H, W) or (H, W, C), or is PIL's.

    >>> vision.AutoContrast()(np.array([[100, 110, 150]], np.uint8)).tolist()
    [[0, 51, 255]]
    """

    def __init__(self, cutoff: float = 0.0, ignore: int | Sequence[int] | None = None) -> None:
        self.cutoff = check.real("cutoff", cutoff, 0)
        if cutoff >= 50:
            raise ValueError(f"AutoContrast: cutoff must be below 50, not {cutoff}.")
        values = [] if ignore is None else ignore if isinstance(ignore, list | tuple) else [ignore]
        self.ignore = [check.integer("ignore", value, 0, 255) for value in values]

    def _image(self, image: Array, draws: Draws) -> Array:
        return each_channel(image, self._stretch)

    def _stretch(self, plane: Array) -> Array:
        counts = np.bincount(plane.ravel(), minlength=256)
        counts[self.ignore] = 0
        cut = int(counts.sum() * self.cutoff / 100)
        low, high = np.searchsorted(counts.cumsum(), [cut + 1, counts.sum() - cut])
        if high <= low:
            return plane
        table = ((np.arange(256) - low) * 255 // (high - low)).clip(0, 255).astype(np.uint8)
        return opencv().LUT(plane, table)


class Grayscale(ImageTransform):
    """Keep only the brightness of an RGB image: 0.299 red + 0.587 green + 0.114 blue.

    An array of shape (H, W, 3) becomes (H, W, 1), or with `num_output_channels=3` has three equal channels. A PIL image
    comes back in mode "L" or "RGB".

    >>> vision.Grayscale()(np.array([[[100, 0, 0], [0, 100, 0]]], np.uint8)).tolist()
    [[[30], [59]]]
    """

    def __init__(self, num_output_channels: int = 1) -> None:
        if num_output_channels not in (1, 3):
            raise ValueError(f"Grayscale: num_output_channels must be 1 or 3, not {num_output_channels!r}.")
        self.num_output_channels = num_output_channels

    def _pil(self, image: Any, draws: Draws) -> Any:
        if is_deep(image):
            if self.num_output_channels == 3:
                raise ValueError(f"Grayscale: a PIL image in three channels has 8 bits, too few for mode {image.mode}.")
            return image
        return image.convert("L").convert("L" if self.num_output_channels == 1 else "RGB")

    def _image(self, image: Array, draws: Draws) -> Array:
        return grey(image).repeat(self.num_output_channels, 2)


class RandomGrayscale(Sometimes):
    """Turn the image grey with probability `prob`. It keeps its number of channels."""

    def __init__(self, prob: float = 0.1) -> None:
        super().__init__(RandomColor((0, 0)), prob)


class GaussianBlur(ImageTransform):
    """Blur an image by replacing each pixel with an average of its neighbours, weighted by a Gaussian.

    `kernel_size` is the odd size of the neighbourhood, and `sigma` the Gaussian's standard deviation in pixels. Each is
    one number or (along x, along y). `sigma` defaults to 0.15 * kernel_size + 0.35. The image keeps its shape and type.

    >>> dot = np.array([[0, 0, 1, 0, 0]], np.float64)
    >>> vision.GaussianBlur(3, sigma=1.0)(dot).round(2).tolist()
    [[0.0, 0.27, 0.45, 0.27, 0.0]]
    """

    def __init__(self, kernel_size: int | Sequence[int], sigma: Range | None = None) -> None:
        self.kernel_size = check.pair("kernel_size", kernel_size)
        sigmas = sigma if isinstance(sigma, list | tuple) else [sigma or 0] * 2
        if len(sigmas) != 2 or not all(size % 2 for size in self.kernel_size):
            raise ValueError(f"GaussianBlur: needs odd sizes and one or two sigmas, not {kernel_size} and {sigma}.")
        given = zip(sigmas, self.kernel_size, strict=True)
        self.sigma = [check.real("sigma", value, 0) or size * 0.15 + 0.35 for value, size in given]

    def _image(self, image: Array, draws: Draws) -> Array:
        x, y = self.sigma
        return restore_type(opencv().GaussianBlur(opencv_array(image), self.kernel_size, x, sigmaY=y), image)


class RgbToHsv(Transform):
    """Turn RGB from 0 to 1 into float64 HSV from 0 to 1. The channels come first, unless `is_hwc`."""

    def __init__(self, is_hwc: bool = False) -> None:
        self.is_hwc = check.flag("is_hwc", is_hwc)

    def _accept(self, value: Any) -> Any:
        return super()._accept(in_plain_colours(value))

    def _one(self, value: Any, draws: Draws) -> Any:
        axis = -1 if self.is_hwc else -3
        if value.ndim < 3 or value.shape[axis] != 3:
            raise ValueError(f"{self._name}: expected 3 channels on axis {axis}, not shape {value.shape}; see is_hwc.")
        return np.stack(self._convert(*np.moveaxis(value.astype(np.float64), axis, 0)), axis)

    def _convert(self, red: Array, green: Array, blue: Array, /) -> list[Array]:
        top = np.maximum.reduce([red, green, blue])
        spread = top - np.minimum.reduce([red, green, blue])
        turn = np.select([top == red, top == green], [green - blue, blue - red + 2 * spread], red - green + 4 * spread)
        return [turn / np.where(spread, 6 * spread, 1) % 1, spread / np.where(top, top, 1), top]


class HsvToRgb(RgbToHsv):
    """Turn HSV from 0 to 1 into float64 RGB from 0 to 1. The channels come first, unless `is_hwc`."""

    def _convert(self, hue: Array, saturation: Array, value: Array, /) -> list[Array]:
        sectors = [(offset + hue * 6) % 6 for offset in (5, 3, 1)]
        return [value * (1 - saturation * np.minimum(sector, 4 - sector).clip(0, 1)) for sector in sectors]


class RandomColorAdjust(ImageTransform):
    """Change the brightness, contrast, saturation and hue of an RGB image by random amounts, in a random order.

    `brightness`, `contrast` and `saturation` are ranges (min, max) from which a factor is drawn, where 1 is no change;
    one number x means (1 - x, 1 + x). `hue` is a range within (-0.5, 0.5), in whole turns of the colour wheel; one
    number x means (-x, x). The image keeps its shape and type, so uint8 values stop at 255.

    >>> pixel = np.array([[[10, 20, 200]]], np.uint8)
    >>> vision.RandomColorAdjust(brightness=(2, 2))(pixel).tolist()
    [[[20, 40, 255]]]
    """

    def __init__(
        self, brightness: Range = (1, 1), contrast: Range = (1, 1), saturation: Range = (1, 1), hue: Range = (0, 0)
    ) -> None:
        changes = [
            (adjust_brightness, self._range("brightness", brightness, 1, 0, np.inf), 1),
            (adjust_contrast, self._range("contrast", contrast, 1, 0, np.inf), 1),
            (adjust_saturation, self._range("saturation", saturation, 1, 0, np.inf), 1),
            (adjust_hue, self._range("hue", hue, 0, -0.5, 0.5), 0),
        ]
        self._changes = [(change, ends) for change, ends, neutral in changes if ends != (neutral, neutral)]

    def _range(self, name: str, value: Any, neutral: float, low: float, high: float) -> tuple[float, float]:
        if isinstance(value, list | tuple):
            return check.interval(name, value, low, high)
        spread = check.real(name, value, 0, high)
        return max(low, neutral - spread), neutral + spread

    def _image(self, image: Array, draws: Draws) -> Array:
        for change, ends in sorted(self._changes, key=lambda _: draws.uniform()):
            image = change(image, draws.uniform(*ends))
        return image


class RandomColor(ImageTransform):
    """Scale the saturation of an RGB image by a factor that is drawn from the range `degrees`.

    A factor of 0 gives grey, 1 changes nothing, and more makes the colours stronger. The shape and type stay.

    >>> vision.RandomColor(degrees=(0, 0))(np.array([[[100, 0, 0]]], np.uint8)).tolist()
    [[[30, 30, 30]]]
    """

    _change = staticmethod(adjust_saturation)

    def __init__(self, degrees: Sequence[float] = (0.1, 1.9)) -> None:
        self.degrees = check.interval("degrees", degrees, 0)

    def _image(self, image: Array, draws: Draws) -> Array:
        return self._change(image, draws.uniform(*self.degrees))


class RandomSharpness(RandomColor):
    """Blur or sharpen an image by a factor that is drawn from the range `degrees`.

    A factor of 0 gives a smoothed image, 1 changes nothing, and more sharpens. The outermost pixels stay as they are.

    >>> dot = np.array([[0, 0, 0], [0, 130, 0], [0, 0, 0]], np.uint8)
    >>> vision.RandomSharpness(degrees=(0, 0))(dot).tolist()
    [[0, 0, 0], [0, 50, 0], [0, 0, 0]]
    """

    _change = staticmethod(adjust_sharpness)


class RandomPosterize(ImageTransform):
    """Give a uint8 image fewer levels, by keeping only the highest bits of each value.

    `bits` is how many to keep, from 1 to 8, or a range (min, max) from which that is drawn. The default keeps them all.

    >>> vision.RandomPosterize(bits=2)(np.array([[63, 100, 255]], np.uint8)).tolist()
    [[0, 64, 192]]
    """

    def __init__(self, bits: int | Sequence[int] = (8, 8)) -> None:
        self.bits = check.pair("bits", bits)
        check.interval("bits", self.bits, 1, 8)

    def _image(self, image: Array, draws: Draws) -> Array:
        return posterize(image, self.bits[0] + draws.below(self.bits[1] - self.bits[0] + 1))


class RandomSolarize(ImageTransform):
    """Replace some values of an image by 255 minus themselves, like an overexposed film.

    Two levels are drawn from the range `threshold`, and the values between them are inverted. If the two are equal, all
    values from that level up are inverted.

    >>> vision.RandomSolarize(threshold=(128, 128))(np.array([[100, 200]], np.uint8)).tolist()
    [[100, 55]]
    """

    def __init__(self, threshold: Sequence[int] = (0, 255)) -> None:
        self.threshold = check.interval("threshold", threshold, 0, 255)

    def _image(self, image: Array, draws: Draws) -> Array:
        low, high = map(int, self.threshold)
        return solarize(image, *sorted(low + draws.below(high - low + 1) for _ in range(2)))
