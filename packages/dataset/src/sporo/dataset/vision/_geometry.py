"""Resizing, cropping, padding and flipping."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.libraries import opencv, pillow
from ._base import Border, Colour, ImageTransform, Inter, Size, check_colour, check_size, colour_for
from ._modes import coded_colour, is_coded, is_indexed, to_pil

__all__ = [
    "CenterCrop", "Crop", "HorizontalFlip", "Pad", "RandomCrop", "RandomHorizontalFlip", "RandomResizedCrop",
    "RandomVerticalFlip", "Resize", "VerticalFlip",
]  # fmt: skip

OPENCV_MODES = {Inter.NEAREST: 0, Inter.BILINEAR: 1, Inter.BICUBIC: 2, Inter.AREA: 3}
PILLOW_MODES = {
    Inter.NEAREST: "NEAREST",
    Inter.ANTIALIAS: "LANCZOS",
    Inter.BILINEAR: "BILINEAR",
    Inter.BICUBIC: "BICUBIC",
    Inter.AREA: "BOX",
    Inter.PILCUBIC: "BICUBIC",
}
OPENCV_TYPES = "BHhfd"  # uint8, uint16, int16, float32, float64
SMALL_SIDE = 96
FEWEST_CHANNELS, MOST_CHANNELS = 5, 128  # up to 4, OpenCV may take another path that rounds differently
Box = tuple[int, int, int, int]  # top, left, height, width


def opencv_array(image: Array) -> Array:
    """The image in a type that OpenCV computes in. float64 holds the values of a label mask exactly."""
    return image if image.dtype.char in OPENCV_TYPES else image.astype(np.float64)


def restore_type(result: Array, like: Array) -> Array:
    if result.dtype == like.dtype:
        return result
    return (result if like.dtype.kind == "f" else np.rint(result)).astype(like.dtype)


def resize_pil(image: Any, size: tuple[int, int], mode: Inter) -> Any:
    return image.resize(size[::-1], pillow().Resampling[PILLOW_MODES[Inter.NEAREST if is_indexed(image) else mode]])


def resize(image: Array, size: tuple[int, int], mode: Inter) -> Array:
    if mode in OPENCV_MODES:
        return restore_type(opencv().resize(opencv_array(image), size[::-1], interpolation=OPENCV_MODES[mode]), image)
    if image.dtype != np.uint8 or image.shape[2] > 4:
        raise ValueError(f"Inter.{mode.name} needs a uint8 image of up to 4 channels, not {image.dtype} {image.shape}.")
    return np.array(resize_pil(to_pil(image), size, mode))


def enlarge_together(images: Array, size: tuple[int, int]) -> Array:
    """Resize small grey images as the channels of one, since a call for each would cost more than its work."""
    cv, result = opencv(), np.empty((len(images), size[0] * size[1]), np.uint8)
    for start in range(0, len(images), MOST_CHANNELS):
        group = images[start : start + MOST_CHANNELS].reshape(-1, images[0].size)
        count = len(group)
        if count < FEWEST_CHANNELS:
            group = np.resize(group, (FEWEST_CHANNELS, group.shape[1]))
        resized = cv.resize(cv.transpose(group).reshape(*images.shape[1:3], -1), size[::-1])
        result[start : start + count] = cv.transpose(resized.reshape(-1, len(group)))[:count]
    return result.reshape(len(images), *size, 1)


class Resize(ImageTransform):
    """Resize an image of shape (H, W) or (H, W, C), or a PIL image.

    `size` is (height, width). One number does not give a square: it is the new length of the shorter side, and the
    image keeps its proportions. `interpolation` is a member of `Inter`; use `Inter.NEAREST` for a mask.

    >>> image = np.zeros((20, 40, 3), np.uint8)
    >>> vision.Resize((8, 8))(image).shape, vision.Resize(8)(image).shape
    ((8, 8, 3), (8, 16, 3))
    """

    _only_moves = True

    def __init__(self, size: Size, interpolation: Inter = Inter.BILINEAR) -> None:
        size = size[0] if isinstance(size, list | tuple) and len(size) == 1 else size
        self.size, self._keeps_ratio = check_size("Resize", size), not isinstance(size, list | tuple)
        self.interpolation = check.member("interpolation", interpolation, Inter)

    def _target(self, height: int, width: int) -> tuple[int, int]:
        if not self._keeps_ratio:
            return self.size
        short = min(height, width)
        return check_size("Resize", (self.size[0] * height // short, self.size[0] * width // short))

    def _pil(self, image: Any, draws: Draws) -> Any:
        return resize_pil(image, self._target(image.height, image.width), self.interpolation)

    def _images(self, images: Array, draws: Draws) -> Array:
        size = self._target(*images.shape[1:3])
        if size == images.shape[1:3]:
            return images
        is_small_grey = images.dtype == np.uint8 and images.shape[3] == 1 and max(size) <= SMALL_SIDE
        if is_small_grey and self.interpolation == Inter.BILINEAR and max(images.shape[1:3]) <= min(size):
            return enlarge_together(images, size)
        if images.dtype.char not in OPENCV_TYPES or self.interpolation not in OPENCV_MODES:
            resized = [resize(image, size, self.interpolation) for image in images]
            return np.array(resized).reshape(len(images), *size, -1)
        result = np.empty((len(images), *size, images.shape[3]), images.dtype)
        run, width_first, mode = opencv().resize, size[::-1], OPENCV_MODES[self.interpolation]
        for image, out in zip(images, result, strict=True):
            run(image, width_first, out, 0, 0, mode)
        return result


def pad(images: Array, padding: Sequence[int], colour: tuple[int, ...], mode: Border) -> Array:
    left, top, right, bottom = padding
    if not any(padding):
        return images
    if mode != Border.CONSTANT:
        return np.pad(images, [(0, 0), (top, bottom), (left, right), (0, 0)], mode.value)  # type: ignore[call-overload]
    count, height, width, channels = images.shape
    result = np.empty((count, top + height + bottom, left + width + right, channels), images.dtype)
    result[:] = np.tile(np.array(colour_for(colour, channels), images.dtype), (result.shape[2], 1))
    result[:, top : top + height, left : left + width] = images
    return result


class Pad(ImageTransform):
    """Add a border to an image of shape (H, W) or (H, W, C), or to a PIL image.

    `padding` is one number of pixels for every side, or (left and right, top and bottom), or (left, top, right,
    bottom). By default the border has the colour `fill_value`, which is one number or (red, green, blue).
    `padding_mode` can fill it from the image instead; see `Border`.

    >>> vision.Pad((1, 0, 2, 0), fill_value=9)(np.array([[1, 2]], np.uint8)).tolist()
    [[9, 1, 2, 9, 9]]
    """

    _only_moves = True

    def __init__(
        self, padding: int | Sequence[int], fill_value: Colour = 0, padding_mode: Border = Border.CONSTANT
    ) -> None:
        sides = list(padding) if isinstance(padding, list | tuple) else [padding] * 4
        if len(sides) not in (2, 4):
            raise ValueError(f"{self._name}: padding must be one, two or four ints, not {padding!r}.")
        self.padding = [check.integer("padding", side, 0, 2**15) for side in (sides * 2)[:4]]
        self.fill_value = check_colour(self._name, fill_value)
        self.padding_mode = check.member("padding_mode", padding_mode, Border)

    def _for_coded(self, image: Any) -> ImageTransform:
        step = copy.copy(self)
        step.fill_value = coded_colour(image, self.fill_value)
        return step

    def _images(self, images: Array, draws: Draws) -> Array:
        return pad(images, self.padding, self.fill_value, self.padding_mode)


class RandomCrop(Pad):
    """Cut a piece of `size` from a random place in an image. `size` is (height, width), or one number for a square.

    The image is padded first if `padding` is given; that, `fill_value` and `padding_mode` are as in `Pad`. An image
    that is still too small is an error, unless `pad_if_needed` allows more padding. In a `map` over several columns,
    such as an image and its mask, all are cut at the same place.

    >>> vision.RandomCrop(32, padding=4)(np.zeros((32, 32, 3), np.uint8)).shape
    (32, 32, 3)
    """

    def __init__(
        self,
        size: Size,
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill_value: Colour = 0,
        padding_mode: Border = Border.CONSTANT,
    ) -> None:
        super().__init__(padding or 0, fill_value, padding_mode)
        self.size = check_size("RandomCrop", size)
        self.pad_if_needed = check.flag("pad_if_needed", pad_if_needed)

    def _place(self, height: int, width: int, draws: Draws) -> tuple[int, int, Any, Any]:
        """The rows and columns to add on both sides of an image that is too small, and then the crop's corner."""
        spare_y, spare_x = height - self.size[0], width - self.size[1]
        if min(spare_y, spare_x) < 0 and not self.pad_if_needed:
            raise ValueError(
                f"{self._name}: cannot cut {self.size} from an image of {(height, width)}; pass pad_if_needed=True."
            )
        return max(-spare_y, 0), max(-spare_x, 0), draws.below(abs(spare_y) + 1), draws.below(abs(spare_x) + 1)

    def _images(self, images: Array, draws: Draws) -> Array:
        images, (height, width) = super()._images(images, draws), self.size
        short_y, short_x, top, left = self._place(images.shape[1], images.shape[2], draws)
        images = pad(images, (short_x, short_y) * 2, self.fill_value, self.padding_mode)
        if isinstance(top, int):
            return images[:, top : top + height, left : left + width]
        windows = np.lib.stride_tricks.sliding_window_view(images, (1, height, width, images.shape[3]))
        return windows[np.arange(len(images)), top, left, 0, 0]


class Crop(ImageTransform):
    """Cut a piece of `size` from an image, with its top left corner at `coordinates`, which are (row, column).

    `size` is (height, width), or one number for a square. A piece that would reach outside the image is an error.

    >>> vision.Crop((1, 0), (1, 2))(np.array([[1, 2, 3], [4, 5, 6]], np.uint8)).tolist()
    [[4, 5]]
    """

    _only_moves = True

    def __init__(self, coordinates: Sequence[int], size: Size) -> None:
        self.coordinates, self.size = check.pair("coordinates", coordinates, 0), check_size("Crop", size)

    def _images(self, images: Array, draws: Draws) -> Array:
        (top, left), (height, width) = self.coordinates, self.size
        if top + height > images.shape[1] or left + width > images.shape[2]:
            raise ValueError(f"Crop: {self.size} at {self.coordinates} leaves an image of {images.shape[1:3]}.")
        return images[:, top : top + height, left : left + width]


class CenterCrop(ImageTransform):
    """Cut a piece of `size` from the middle of an image. `size` is (height, width), or one number for a square.

    The image has shape (H, W) or (H, W, C), or is PIL's. One that is too small is padded with zeros.

    >>> vision.CenterCrop((1, 2))(np.arange(12, dtype=np.uint8).reshape(3, 4)).tolist()
    [[5, 6]]
    """

    _only_moves = True

    def __init__(self, size: Size) -> None:
        self.size = check_size("CenterCrop", size)

    def _pil(self, image: Any, draws: Draws) -> Any:
        # MindSpore rounds the corner of a PIL image, and floors that of an array.
        top, left = round((image.height - self.size[0]) / 2), round((image.width - self.size[1]) / 2)
        if is_coded(image) and (margin := max(self.size[0] - image.height, self.size[1] - image.width)) > 0:
            image, top, left = Pad(margin)._one(image, draws), top + margin, left + margin  # CMYK's zero is white
        return image.crop((left, top, left + self.size[1], top + self.size[0]))

    def _images(self, images: Array, draws: Draws) -> Array:
        height, width = self.size
        y, x = max(height - images.shape[1], 0), max(width - images.shape[2], 0)
        images = pad(images, (x - x // 2, y - y // 2, x // 2, y // 2), (0, 0, 0), Border.CONSTANT)
        top, left = (images.shape[1] - height) // 2, (images.shape[2] - width) // 2
        return images[:, top : top + height, left : left + width]


class RandomResizedCrop(ImageTransform):
    """Cut a piece of random size and shape from an image, and resize it to `size`.

    `size` is (height, width), or one number for a square. The piece's share of the image's area is drawn from the range
    `scale`, and its width over its height from the range `ratio`. If none of `max_attempts` draws fits inside the
    image, the largest piece in the middle with an allowed ratio is used.

    >>> vision.RandomResizedCrop(16, scale=(0.5, 1.0))(np.zeros((30, 40, 3), np.uint8)).shape
    (16, 16, 3)
    """

    _only_moves = True

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: Inter = Inter.BILINEAR,
        max_attempts: int = 10,
    ) -> None:
        call = self._name
        self.size, self.scale = check_size(call, size), check.interval("scale", scale, 0)
        self.ratio = check.interval("ratio", ratio)
        check.positive("ratio", self.ratio[0])
        self.interpolation = check.member("interpolation", interpolation, Inter)
        self.max_attempts = check.integer("max_attempts", max_attempts, 1)

    def _box(self, height: int, width: int, draws: Draws) -> Box:
        for _ in range(self.max_attempts):
            area = height * width * draws.uniform(*self.scale)
            ratio = math.exp(draws.uniform(math.log(self.ratio[0]), math.log(self.ratio[1])))
            h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < h <= height and 0 < w <= width:
                return draws.below(height - h + 1), draws.below(width - w + 1), h, w
        h, w = max(1, min(height, round(width / self.ratio[0]))), max(1, min(width, round(height * self.ratio[1])))
        return (height - h) // 2, (width - w) // 2, h, w

    def _pil(self, image: Any, draws: Draws) -> Any:
        top, left, height, width = self._box(image.height, image.width, draws)
        return resize_pil(image.crop((left, top, left + width, top + height)), self.size, self.interpolation)

    def _image(self, image: Array, draws: Draws) -> Array:
        top, left, height, width = self._box(image.shape[0], image.shape[1], draws)
        return resize(image[top : top + height, left : left + width], self.size, self.interpolation)


class HorizontalFlip(ImageTransform):
    """Mirror left and right."""

    _only_moves = True

    def _images(self, images: Array, draws: Draws) -> Array:
        if images.dtype.char not in OPENCV_TYPES or images.shape[3] > 4:
            return images[:, :, ::-1]
        # NumPy would copy pixel by pixel.
        return opencv().flip(images.reshape(-1, *images.shape[2:]), 1).reshape(images.shape)


class VerticalFlip(ImageTransform):
    """Mirror top and bottom."""

    _only_moves = True

    def _images(self, images: Array, draws: Draws) -> Array:
        return images[:, ::-1]


class RandomHorizontalFlip(ImageTransform):
    """With probability `prob`, mirror an image so that left and right change places.

    The image has shape (H, W) or (H, W, C), or is PIL's, so use this before `HWC2CHW`. In a `map` over several columns,
    such as an image and its mask, all are flipped or none.

    >>> vision.RandomHorizontalFlip(prob=1.0)(np.array([[1, 2], [3, 4]], np.uint8)).tolist()
    [[2, 1], [4, 3]]
    """

    _only_moves = True
    _flip: ImageTransform = HorizontalFlip()

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = check.real("prob", prob, 0, 1)

    def _images(self, images: Array, draws: Draws) -> Array:
        chosen = draws.uniform() < self.prob
        if isinstance(chosen, bool):
            return self._flip._images(images, draws) if chosen else images
        result = images.copy()
        if chosen.any():
            result[chosen] = self._flip._images(images[chosen], draws)
        return result


class RandomVerticalFlip(RandomHorizontalFlip):
    """With probability `prob`, mirror an image so that top and bottom change places.

    The image has shape (H, W) or (H, W, C), or is PIL's, so use this before `HWC2CHW`. In a `map` over several columns,
    such as an image and its mask, all are flipped or none.

    >>> vision.RandomVerticalFlip(prob=1.0)(np.array([[1, 2], [3, 4]], np.uint8)).tolist()
    [[3, 4], [1, 2]]
    """

    _flip = VerticalFlip()
