"""PIL images whose numbers are not plain grey or RGB values: palette, CMYK and other modes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._engine.block import Array
from .._engine.libraries import is_pil, pillow

PLAIN_FORMS = {"1": "L", "P": "RGB", "PA": "RGB", "CMYK": "RGB", "YCbCr": "RGB", "LAB": "RGB", "HSV": "RGB"}


def to_pil(image: Array) -> Any:
    return pillow().fromarray(image[..., 0] if image.ndim == 3 and image.shape[2] == 1 else image)


def is_coded(value: Any) -> bool:
    """Whether it is a PIL image whose array would be misread as grey, RGB or RGBA."""
    return is_pil(value) and value.mode in PLAIN_FORMS


def is_indexed(image: Any) -> bool:
    """Whether its numbers are classes, between which there is nothing to interpolate."""
    return image.mode in ("1", "P", "PA")


def is_deep(image: Any) -> bool:
    """Whether it is grey with more than 8 bits, which Pillow's conversions would clip."""
    return image.mode[0] in "IF"


def in_plain_colours(value: Any) -> Any:
    """A coded PIL image as a grey or RGB one; any other value as it is."""
    if not is_coded(value):
        return value
    return (value.convert("RGBA") if "transparency" in value.info else value).convert(PLAIN_FORMS[value.mode])


def in_mode_of(image: Any, pixels: Array) -> Any:
    """Numbers that were taken from a PIL image, as an image that gives them the same meaning."""
    if image.mode == "1" or not is_coded(image):
        return to_pil(pixels)
    result = pillow().frombytes(image.mode, pixels.shape[1::-1], pixels.tobytes())
    if image.palette:
        result.putpalette(image.getpalette(image.palette.mode), image.palette.mode)
    result.info = dict(image.info)  # which entry is transparent, for one
    return result


def coded_colour(image: Any, colour: tuple[int, ...]) -> tuple[int, ...]:
    """The numbers for an RGB colour in a coded image, whose palette gains the colour if it lacks it.

    In a palette image a single number is a class, and stays.
    """
    if image.mode in ("P", "PA"):
        return colour[0] if len(colour) == 1 else image.palette.getcolor(colour, image), 255
    rgb = pillow().new("RGB", (1, 1), colour * 3 if len(colour) == 1 else colour)
    return tuple(np.ravel(rgb.convert(image.mode)).tolist())
