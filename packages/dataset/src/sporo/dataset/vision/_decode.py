"""Decoding: simplejpeg for ordinary JPEGs, and Pillow for everything else."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._arguments import DataError
from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.libraries import pillow, simplejpeg
from .._engine.transform import Transform
from ._base import MAX_PIXELS
from ._geometry import RandomResizedCrop, resize
from ._modes import is_deep, to_pil
from ._orientation import SIDEWAYS, stored_box, take_orientation, turned

__all__ = ["Decode", "RandomCropDecodeResize"]

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # none of these makes Pillow run another program
BITS_TAG, POLARITY_TAG, SAMPLE_FORMAT_TAG = 258, 262, 339  # of a TIFF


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


def deep_grey(image: Any) -> Array:
    """The values of a grey image of more than 8 bits, in the type that its file gives them."""
    values, tags = np.array(image), getattr(image, "tag_v2", {})
    if image.mode == "F":
        return values
    if image.mode != "I" or image.format != "TIFF":
        return values.astype(np.uint16)
    is_signed = tags.get(SAMPLE_FORMAT_TAG) == (2,)
    return values.astype(f"{'int' if is_signed else 'uint'}{tags[BITS_TAG][0]}")


def eight_bit_grey(image: Any) -> Array:
    """Scale a deep grey image from black and white as its file defines them."""
    values, tags = deep_grey(image), getattr(image, "tag_v2", {})
    if values.dtype == np.uint16:
        scaled = values >> tags.get(BITS_TAG, [16])[0] - 8
    elif values.dtype == np.float32 and ((values >= 0) & (values <= 1)).all():
        scaled = np.rint(values * 255)
    else:
        raise DataError(
            f"the image has {values.dtype} values from {values.min()} to {values.max()}, and no white to scale to 8 "
            "bits by. Read it with vision.read_image, which keeps the values, and scale them yourself."
        )
    return (255 - scaled if tags.get(POLARITY_TAG) == 0 else scaled).astype(np.uint8)


def without_alpha(image: Any) -> Array:
    """RGB. Alpha is dropped, unless it is the whole picture: one ink on a clear ground is shown on white, or black."""
    if not image.has_transparency_data:
        return np.array(image.convert("RGB"))
    image = image.convert("RGBA")
    *colours, (faintest, strongest) = image.getextrema()
    if faintest < strongest and all(low == high for low, high in colours):
        ground = "black" if sum(low for low, _ in colours) > 3 * 127 else "white"
        image = pillow().alpha_composite(pillow().new("RGBA", image.size, ground), image)
    return np.array(image.convert("RGB"))


def decode(data: Array) -> Array:
    """Any image file as upright uint8 RGB."""
    orientation, data = take_orientation(data)
    if not (size := jpeg_size(data)) or (pixels := decode_jpeg(data, *size)) is None:
        with opened(data) as image:
            pixels = eight_bit_grey(image)[..., None].repeat(3, 2) if is_deep(image) else without_alpha(image)
    return turned(pixels, orientation)


def decode_unchanged(data: Array) -> Array:
    """As `decode`, but a grey file keeps its one channel, and its values if they have more than 8 bits."""
    orientation, stored = take_orientation(data)
    with opened(stored) as image:
        if is_deep(image):
            return turned(deep_grey(image)[..., None], orientation)
        if image.mode in ("1", "L"):
            return turned(np.array(image.convert("L"))[..., None], orientation)
        channels = 1 if image.mode == "LA" else 3
    return np.ascontiguousarray(decode(data)[..., :channels])


def stored_size(data: Array) -> tuple[int, int]:
    """The height and width of the pixels as the file stores them."""
    with opened(take_orientation(data)[1]) as image:
        return image.height, image.width


def encoded_bytes(call: str, value: Any) -> Array:
    data = np.frombuffer(value, np.uint8) if isinstance(value, bytes | bytearray | memoryview) else np.asarray(value)
    if data.dtype.kind == "S" and data.size == 1:
        return np.frombuffer(data.tobytes(), np.uint8)
    if data.ndim != 1 or data.dtype != np.uint8:
        raise ValueError(f"{call}: expected the bytes of a file, not {data.dtype} {data.shape}.")
    return np.ascontiguousarray(data)


class Decode(Transform):
    """Turn the bytes of an image file into uint8 RGB of shape (H, W, 3), or with `to_pil` into a PIL image.

    It reads JPEG, PNG, BMP, GIF, TIFF, WebP and PPM. A grey image gets three equal channels, transparency is dropped,
    and a photo is turned upright as its EXIF orientation says.

    >>> png = vision.encode_png(np.full((1, 2, 3), 7, np.uint8))
    >>> vision.Decode()(png).tolist()
    [[[7, 7, 7], [7, 7, 7]]]
    """

    _decodes = True

    def __init__(self, to_pil: bool = False) -> None:
        self.to_pil = check.flag("to_pil", to_pil)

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
    """Do `Decode` and then `RandomResizedCrop`, whose arguments it takes, in one step.

    The input is the bytes of an image file, and the result is uint8 RGB of shape (height, width, 3). To save time, a
    JPEG is decoded at 1/2, 1/4 or 1/8 of its size if the piece then still has as many pixels as `size`.

    >>> jpeg = vision.encode_jpeg(np.zeros((60, 80, 3), np.uint8))
    >>> vision.RandomCropDecodeResize(16)(jpeg).shape
    (16, 16, 3)
    """

    _decodes = True

    def _accept(self, value: Any) -> Any:
        return encoded_bytes("Decode", value)

    def _one(self, value: Any, draws: Draws) -> Any:
        if size := jpeg_size(value):
            orientation, _ = take_orientation(value)
            upright, target = (size[::-1], self.size[::-1]) if orientation in SIDEWAYS else (size, self.size)
            top, left, height, width = stored_box(self._box(*upright, draws.again()), upright, orientation)
            room = min(height // target[0], width // target[1])
            step = next(step for step in (8, 4, 2, 1) if step <= max(room, 1))
            if (image := decode_jpeg(value, -(-size[0] // step), -(-size[1] // step))) is not None:
                crop = image[top // step : (top + height) // step, left // step : (left + width) // step]
                return turned(resize(crop, target, self.interpolation), orientation)
        return self._image(decode(value), draws)
