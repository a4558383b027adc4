"""The enums, argument checks and base class that the image transforms share."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.libraries import is_pil
from .._engine.transform import Transform
from ..transforms import _compose
from ..transforms._compose import Function
from ._modes import in_mode_of, in_plain_colours, is_coded

__all__ = ["Border", "Inter", "get_image_num_channels", "get_image_size", "not_random"]

MAX_PIXELS = 2**28  # about 16,000 by 16,000
Size = int | tuple[int, int] | list[int]
Colour = int | tuple[int, int, int]


class Inter(enum.IntEnum):
    """How a transform that resizes or warps an image finds the value between its pixels.

    - `NEAREST` takes the nearest pixel. Use it for masks, whose classes must not be mixed.
    - `BILINEAR` (or `LINEAR`) blends 2 by 2 pixels, and `BICUBIC` (or `CUBIC`) 4 by 4.
    - `AREA` averages the pixels that the new one covers.
    - `ANTIALIAS` and `PILCUBIC` are Pillow's Lanczos and bicubic filters. They resize uint8 images only.

    On arrays, only the last three smooth an image as they shrink it.

    >>> vision.Resize((1, 4), vision.Inter.NEAREST)(np.array([[0, 100]], np.uint8)).tolist()
    [[0, 0, 100, 100]]
    """

    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = 2
    LINEAR = 2
    BICUBIC = 3
    CUBIC = 3
    AREA = 4
    PILCUBIC = 5


class Border(enum.StrEnum):
    """What `Pad` and `RandomCrop` fill their padding with.

    - `CONSTANT` uses `fill_value`.
    - `EDGE` repeats the outermost pixel.
    - `REFLECT` mirrors the image about its outermost pixel, which is not repeated.
    - `SYMMETRIC` mirrors the image about its edge, so the outermost pixel comes twice.

    >>> row = np.array([[1, 2, 3]], np.uint8)
    >>> vision.Pad((2, 0), padding_mode=vision.Border.REFLECT)(row).tolist()
    [[3, 2, 1, 2, 3, 2, 1]]
    >>> vision.Pad((2, 0), padding_mode=vision.Border.SYMMETRIC)(row).tolist()
    [[2, 1, 1, 2, 3, 3, 2]]
    """

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


def check_size(call: str, size: Any) -> tuple[int, int]:
    height, width = check.pair("size", size)
    if height * width > MAX_PIXELS:
        raise ValueError(f"{call}: size {size} is over the limit of {MAX_PIXELS} pixels.")
    return height, width


def check_colour(call: str, colour: Any) -> tuple[int, ...]:
    """One number, or three for red, green and blue."""
    values = colour if isinstance(colour, tuple | list) else [colour]
    if isinstance(colour, tuple | list) and len(values) != 3:
        raise ValueError(f"{call}: fill_value must be an int or three of them, not {colour!r}.")
    return tuple(check.integer("fill_value", value, 0, 255) for value in values)


def colour_for(colour: tuple[int, ...], channels: int) -> list[int]:
    return [colour[min(channel, len(colour) - 1)] for channel in range(channels)]


def require_image(call: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) < 2 or 0 in shape or dtype.kind not in "biuf":
        hint = " Decode it first." if len(shape) == 1 and dtype == np.uint8 else ""
        raise ValueError(f"{call}: expected an image of shape (H, W) or (H, W, C), not {dtype} {shape}.{hint}")


def image_shape(call: str, image: Any) -> tuple[int, ...]:
    if is_pil(image):
        return image.height, image.width, len(image.getbands())
    if not isinstance(image, np.ndarray):
        raise TypeError(f"{call}: expected a NumPy array or a PIL image, not {type(image).__name__}.")
    require_image(call, image.shape, image.dtype)
    return np.atleast_3d(image).shape[-3:]


def get_image_size(image: Any) -> list[int]:
    """[height, width] of a PIL image, or of an array of shape (H, W) or (..., H, W, C)."""
    return list(image_shape("get_image_size", image)[:2])


def get_image_num_channels(image: Any) -> int:
    """The number of channels of a PIL image, or of an array of shape (H, W) or (..., H, W, C)."""
    return image_shape("get_image_num_channels", image)[2]


def not_random(func: Function) -> Function:
    """The same as `transforms.not_random`."""
    return _compose.not_random(func)


class ImageTransform(Transform):
    """Takes (H, W), (..., H, W, C) or a PIL image and returns the same kind. Subclasses see (H, W, C) only."""

    _only_moves = False  # it moves pixels whatever they mean, so a palette or CMYK image can stay one

    def _image(self, image: Array, draws: Draws) -> Array:
        """One image. Override this or `_images`."""
        return self._images(image[None], draws)[0]

    def _images(self, images: Array, draws: Draws) -> Array:
        """A stack of images, where each draw is a number or an array with one for each image."""
        raise NotImplementedError

    def _pil(self, image: Any, draws: Draws) -> Any:
        """A PIL image. Unless the transform only moves pixels, it is grey, RGB or RGBA."""
        step = self
        if is_coded(image):
            step = self._for_coded(image := image.copy())  # its palette may grow
        return in_mode_of(image, step._one(np.asarray(image), draws))

    def _for_coded(self, image: Any) -> ImageTransform:
        """This transform, with its fill and interpolation made fit for the numbers of a palette or CMYK image."""
        return self

    def _accept(self, value: Any) -> Any:
        return value if is_pil(value) else super()._accept(value)

    def _one(self, value: Any, draws: Draws) -> Any:
        if is_pil(value):
            return self._pil(value if self._only_moves else in_plain_colours(value), draws)
        require_image(self._name, value.shape, value.dtype)
        if value.ndim > 3:  # the frames of a clip change alike
            return np.stack([self._one(frame, draws.again()) for frame in value])
        result = self._image(value.reshape(*value.shape[:2], -1), draws)
        result = result.reshape(*result.shape[:2], -1)  # OpenCV drops a single channel's axis
        return result[..., 0] if value.ndim == 2 and result.shape[2] == 1 else result

    def _many(self, stacked: Array, draws: Draws) -> Array | None:
        if type(self)._images is ImageTransform._images or stacked.ndim not in (3, 4):
            return None
        require_image(self._name, stacked.shape[1:], stacked.dtype)
        return self._images(stacked, draws) if stacked.ndim == 4 else self._images(stacked[..., None], draws)[..., 0]


class Sometimes(ImageTransform):
    """Applies another transform with probability `prob`."""

    def __init__(self, transform: ImageTransform, prob: float) -> None:
        self._transform, self.prob = transform, check.real("prob", prob, 0, 1)

    def _image(self, image: Array, draws: Draws) -> Array:
        return self._transform._image(image, draws) if draws.uniform() < self.prob else image

    def _pil(self, image: Any, draws: Draws) -> Any:
        return self._transform._pil(image, draws) if draws.uniform() < self.prob else image
