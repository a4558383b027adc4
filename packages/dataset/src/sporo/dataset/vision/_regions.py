"""Transforms that cut out, fill or add given regions of an image."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array, Row
from .._engine.draws import Draws
from ._base import MAX_PIXELS, Border, Colour, ImageTransform, Inter, Size, check_size, get_image_size
from ._geometry import OPENCV_MODES, CenterCrop, Crop, HorizontalFlip, Pad, Resize, VerticalFlip, pad
from ._modes import in_plain_colours, is_indexed

__all__ = ["Erase", "FiveCrop", "PadToSize", "RandomResize", "ResizedCrop", "SliceMode", "SlicePatches", "TenCrop"]


def check_region(top: int, left: int, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
    corner = check.integer("top", top, 0), check.integer("left", left, 0)
    return corner, (check.integer("height", height, 1), check.integer("width", width, 1))


class Erase(ImageTransform):
    """Fill a box, as far as it lies in the image, with `value`: one number, or one for each channel.

    In a palette image, one number is a class. The input is never changed, so `inplace` is only a hint.
    """

    _only_moves = True

    def __init__(
        self, top: int, left: int, height: int, width: int, value: float | Sequence[float] = 0.0, inplace: bool = False
    ) -> None:
        self.corner, self.size = check_region(top, left, height, width)
        values = value if isinstance(value, list | tuple) else [value]
        self.value = np.array([check.real("value", each, 0, 255) for each in values])
        check.flag("inplace", inplace)

    def _pil(self, image: Any, draws: Draws) -> Any:
        return super()._pil(image if image.mode == "P" and len(self.value) == 1 else in_plain_colours(image), draws)

    def _images(self, images: Array, draws: Draws) -> Array:
        (top, left), (height, width) = self.corner, self.size
        if top >= images.shape[1] or left >= images.shape[2]:
            raise ValueError(f"Erase: the corner {self.corner} is outside an image of {images.shape[1:3]}.")
        if len(self.value) not in (1, images.shape[3]):
            raise ValueError(f"Erase: value has {len(self.value)} numbers for an image of shape {images.shape[1:]}.")
        result = images.copy()
        result[:, top : top + height, left : left + width] = (
            self.value if images.dtype.kind == "f" else self.value.round()
        )
        return result


class PadToSize(Pad):
    """Pad to `size` with the image in the middle, or with its corner at `offset`, (top, left)."""

    def __init__(
        self,
        size: Size,
        offset: int | Sequence[int] | None = None,
        fill_value: Colour = 0,
        padding_mode: Border = Border.CONSTANT,
    ) -> None:
        super().__init__(0, fill_value, padding_mode)
        self.size = check_size("PadToSize", size)
        self.offset = None if offset is None else check.pair("offset", offset, 0)

    def _images(self, images: Array, draws: Draws) -> Array:
        y, x = self.size[0] - images.shape[1], self.size[1] - images.shape[2]
        top, left = self.offset or (y // 2, x // 2)
        if not (0 <= top <= y and 0 <= left <= x):
            where = f" at offset {self.offset}" if self.offset else ""
            raise ValueError(f"PadToSize: an image of {images.shape[1:3]}{where} does not fit in {self.size}.")
        return pad(images, (left, top, x - left, y - top), self.fill_value, self.padding_mode)


class ResizedCrop(ImageTransform):
    """Cut out a box, then resize it to `size`: (height, width), or one number for a square."""

    _only_moves = True

    def __init__(
        self, top: int, left: int, height: int, width: int, size: Size, interpolation: Inter = Inter.BILINEAR
    ) -> None:
        self._crop = Crop(*check_region(top, left, height, width))
        self._resize = Resize(check_size("ResizedCrop", size), interpolation)

    def _images(self, images: Array, draws: Draws) -> Array:
        return self._resize._images(self._crop._images(images, draws), draws)

    def _for_coded(self, image: Any) -> ImageTransform:
        return (
            ResizedCrop(*self._crop.coordinates, *self._crop.size, self._resize.size, Inter.NEAREST)
            if is_indexed(image)
            else self
        )


class RandomResize(ImageTransform):
    """`Resize(size)` with an interpolation drawn from NEAREST, BILINEAR, BICUBIC and AREA."""

    def __init__(self, size: Size) -> None:
        self._choices = [Resize(size, mode) for mode in OPENCV_MODES]

    def _one(self, value: Any, draws: Draws) -> Any:
        return self._choices[draws.below(len(self._choices))]._one(value, draws)


class Pieces(ImageTransform):
    """Makes several columns of one image."""

    def _row(self, row: Row, draws: Draws) -> Row:
        if len(row) != 1:
            raise ValueError(f"{self._name}: takes one image, not {len(row)} columns.")
        image = self._accept(row[0])
        height, width = get_image_size(image)
        return tuple(self._pieces(image, height, width, draws))

    def _pieces(self, image: Any, height: int, width: int, draws: Draws) -> list[Any]:
        raise NotImplementedError


class FiveCrop(Pieces):
    """Cut `size` from the top left, top right, bottom left, bottom right and middle, which gives five images."""

    def __init__(self, size: Size) -> None:
        self.size = check_size(self._name, size)

    def _pieces(self, image: Any, height: int, width: int, draws: Draws) -> list[Any]:
        y, x = height - self.size[0], width - self.size[1]
        if min(y, x) < 0:
            raise ValueError(f"{self._name}: cannot cut {self.size} from an image of {(height, width)}.")
        corners = [Crop((top, left), self.size) for top in (0, y) for left in (0, x)]
        return [crop._one(image, draws) for crop in (*corners, CenterCrop(self.size))]


class TenCrop(FiveCrop):
    """The `FiveCrop` of the image, then that of its mirror image."""

    def __init__(self, size: Size, use_vertical_flip: bool = False) -> None:
        super().__init__(size)
        vertical = check.flag("use_vertical_flip", use_vertical_flip)
        self._flip = VerticalFlip() if vertical else HorizontalFlip()

    def _pieces(self, image: Any, height: int, width: int, draws: Draws) -> list[Any]:
        five = super()._pieces
        return five(image, height, width, draws) + five(self._flip._one(image, draws), height, width, draws)


class SliceMode(enum.IntEnum):
    """What `SlicePatches` does at the bottom and right of an image that does not divide evenly."""

    PAD = 0
    DROP = 1


class SlicePatches(Pieces):
    """Cut the image into a grid of equal patches, and give them row by row.

    >>> [patch.tolist() for patch in vision.SlicePatches(1, 2)(np.array([[1, 2, 3]], np.uint8))]
    [[[1, 2]], [[3, 0]]]
    """

    def __init__(
        self, num_height: int = 1, num_width: int = 1, slice_mode: SliceMode = SliceMode.PAD, fill_value: int = 0
    ) -> None:
        self.num_height = check.integer("num_height", num_height, 1, MAX_PIXELS)
        self.num_width = check.integer("num_width", num_width, 1, MAX_PIXELS)
        self.slice_mode = check.member("slice_mode", slice_mode, SliceMode)
        self.fill_value = check.integer("fill_value", fill_value, 0, 255)

    def _pieces(self, image: Any, height: int, width: int, draws: Draws) -> list[Any]:
        down, across = self.num_height, self.num_width
        if down > height or across > width:
            raise ValueError(f"SlicePatches: cannot cut {down} by {across} patches from an image of {(height, width)}.")
        if self.slice_mode == SliceMode.PAD:
            height, width = height + -height % down, width + -width % across
            image = PadToSize((height, width), 0, self.fill_value)._one(image, draws)
        h, w = height // down, width // across
        return [Crop((y * h, x * w), (h, w))._one(image, draws) for y in range(down) for x in range(across)]
