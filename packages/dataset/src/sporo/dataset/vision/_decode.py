"""Decoding: simplejpeg for ordinary JPEGs, and Pillow for everything else."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _check as check
from .._check import DataError
from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.libraries import pillow, simplejpeg
from .._engine.transform import Transform
from ._base import MAX_PIXELS, to_pil
from ._geometry import RandomResizedCrop, resize

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # none of these makes Pillow run another program


def check_pixels(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(f"the image claims {width}x{height} pixels; the limit is {MAX_PIXELS:,}.")


def jpeg_size(data: Array) -> tuple[int, int] | None:
    """The height and width of a JPEG that simplejpeg can read; None for any other file."""
    if data[:2].tobytes() != b"\xff\xd8":
        return None
    try:
        height, width, colours, _ = simplejpeg().decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    check_pixels(height, width)
    return None if colours in ("CMYK", "YCCK") else (height, width)


def decode_jpeg(data: Array, height: int, width: int) -> Array | None:
    """Decode at the smallest scale that gives that size. None for a flawed file, which Pillow may yet read."""
    try:
        return simplejpeg().decode_jpeg(data, min_height=height, min_width=width)
    except ValueError:
        return None


@contextlib.contextmanager
def opened(data: Array) -> Iterator[Any]:
    """The file as a PIL image. Whatever goes wrong as it is read becomes a DataError."""
    try:
        with pillow().open(io.BytesIO(data.tobytes()), formats=FORMATS) as image:
            check_pixels(image.height, image.width)
            yield image
    except DataError:
        raise
    except pillow().UnidentifiedImageError:
        raise DataError(f"not an image, or its header is damaged: it starts with {data[:12].tobytes()!r}.") from None
    except Exception as error:  # Pillow's readers raise many types
        raise DataError(f"the image cannot be decoded: {error}") from None


def decode(data: Array) -> Array:
    """Any image file as uint8 RGB."""
    if (size := jpeg_size(data)) and (pixels := decode_jpeg(data, *size)) is not None:
        return pixels
    with opened(data) as image:
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
            return (np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8)[..., None].repeat(3, 2)
        return np.array((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))


def decode_unchanged(data: Array) -> Array:
    """As `decode`, but a grey file keeps its one channel, and its 16 bits if it has them."""
    with opened(data) as image:
        if image.mode.startswith("I"):
            return np.asarray(image).clip(0, 0xFFFF).astype(np.uint16)[..., None]
        if image.mode in ("1", "L", "LA"):
            return np.array(image.convert("L"))[..., None]
    return decode(data)


def encoded_bytes(call: str, value: Any) -> Array:
    data = np.frombuffer(value, np.uint8) if isinstance(value, bytes | bytearray | memoryview) else np.asarray(value)
    if data.dtype.kind == "S" and data.size == 1:
        return np.frombuffer(data.tobytes(), np.uint8)
    if data.ndim != 1 or data.dtype != np.uint8:
        raise ValueError(f"{call}: expected the bytes of an image file, not {data.dtype} {data.shape}.")
    return np.ascontiguousarray(data)


class Decode(Transform):
    """Turn the bytes of an image file into uint8 RGB of shape (H, W, 3), or into a PIL image."""

    def __init__(self, to_pil: bool = False) -> None:
        self.to_pil = check.flag("Decode", "to_pil", to_pil)

    def _accept(self, value: Any) -> Any:
        return encoded_bytes("Decode", value)

    def _one(self, value: Any, draws: Draws) -> Any:
        return to_pil(decode(value)) if self.to_pil else decode(value)

    def _merged(self, following: Transform) -> Transform | None:
        if type(following) is not RandomResizedCrop or self.to_pil:
            return None
        crop = following
        return RandomCropDecodeResize(crop.size, crop.scale, crop.ratio, crop.interpolation, crop.max_attempts)


class RandomCropDecodeResize(RandomResizedCrop):
    """`Decode`, then `RandomResizedCrop`. A JPEG is decoded at 1/2, 1/4 or 1/8 size if the crop still fills `size`."""

    def _accept(self, value: Any) -> Any:
        return encoded_bytes("Decode", value)

    def _one(self, value: Any, draws: Draws) -> Any:
        if size := jpeg_size(value):
            top, left, height, width = self._box(*size, draws.again())
            room = min(height // self.size[0], width // self.size[1])
            step = next(step for step in (8, 4, 2, 1) if step <= max(room, 1))
            if (image := decode_jpeg(value, -(-size[0] // step), -(-size[1] // step))) is not None:
                crop = image[top // step : (top + height) // step, left // step : (left + width) // step]
                return resize(crop, self.size, self.interpolation)
        return self._image(decode(value), draws)
