"""Reading, encoding and writing single image files."""

from __future__ import annotations

import enum
import io
import os
from typing import Any

import numpy as np

from sporo._core.extension import check, replacing

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Array, as_cell
from ._base import require_image
from ._colour import grey
from ._decode import decode, decode_unchanged
from ._modes import in_plain_colours, is_coded, to_pil

__all__ = [
    "ImageReadMode", "encode_jpeg", "encode_png", "read_file", "read_image", "write_file", "write_jpeg", "write_png",
]  # fmt: skip

JPEG_SIDE = 65500  # the most that libjpeg writes


class ImageReadMode(enum.IntEnum):
    """The channels that `read_image` gives: one for a grey file and else three, always one, or always three."""

    UNCHANGED = 0
    GRAYSCALE = 1
    COLOR = 2


def existing_file(path: str) -> str:
    if not os.path.isfile(path):
        raise DataError(f"{path} does not exist or is not a file.")
    return path


def read_file(filename: arguments.PathLike) -> Array:
    """The bytes of a file, as a uint8 array."""
    return np.fromfile(existing_file(check.path("filename", filename)), np.uint8)


def read_image(filename: arguments.PathLike, mode: ImageReadMode = ImageReadMode.UNCHANGED) -> Array:
    """An image file as upright uint8 (H, W, C), without alpha.

    With UNCHANGED, a grey file of more than 8 bits keeps its type and values.
    """
    check.member("mode", mode, ImageReadMode)
    data = read_file(filename)
    try:
        image = decode_unchanged(data) if mode == ImageReadMode.UNCHANGED else decode(data)
    except DataError as error:
        raise DataError(f"read_image: {os.fspath(filename)}: {error}") from None
    return grey(image) if mode == ImageReadMode.GRAYSCALE else image


def encode(call: str, image: Any, file_format: str, **options: int) -> Array:
    keeps_palette = file_format == "PNG" and is_coded(image) and image.mode == "P"
    pixels = np.asarray(as_cell(image if keeps_palette else in_plain_colours(image), copy=False))
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)):
        raise DataError(
            f"{call}: expected uint8 of shape (H, W), (H, W, 1) or (H, W, 3), not {pixels.dtype} {pixels.shape}."
        )
    require_image(call, pixels.shape, pixels.dtype)
    if file_format == "JPEG" and max(pixels.shape) > JPEG_SIDE:
        raise DataError(f"{call}: a side of a JPEG may have {JPEG_SIDE} pixels, but the shape is {pixels.shape}.")
    picture = image if keeps_palette else to_pil(pixels)
    picture.save(file := io.BytesIO(), file_format, **options)
    return np.frombuffer(file.getvalue(), np.uint8).copy()


def encode_jpeg(image: Any, quality: int = 75) -> Array:
    """The bytes of a JPEG file for a uint8 grey or RGB image. `quality` runs from 1 to 100."""
    return encode("encode_jpeg", image, "JPEG", quality=check.integer("quality", quality, 1, 100))


def encode_png(image: Any, compression_level: int = 6) -> Array:
    """The bytes of a PNG file for a uint8 grey or RGB image. `compression_level` runs from 0 to 9.

    >>> vision.Decode()(vision.encode_png(np.array([[7]], np.uint8))).tolist()
    [[[7, 7, 7]]]
    """
    level = check.integer("compression_level", compression_level, 0, 9)
    return encode("encode_png", image, "PNG", compress_level=level)


def write_file(filename: arguments.PathLike, data: Any) -> None:
    """Write a 1-d uint8 array or Tensor. The file is replaced whole or not at all."""
    path, content = check.path("filename", filename), np.asarray(as_cell(data, copy=False))
    if content.dtype != np.uint8 or content.ndim != 1:
        raise DataError(f"write_file: data must be 1-d uint8, not {content.dtype} {content.shape}.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise DataError(f"write_file: {path} is not a regular file.")
    with replacing(path) as draft:
        draft.write_bytes(content.tobytes())


def write_jpeg(filename: arguments.PathLike, image: Any, quality: int = 75) -> None:
    """Write `encode_jpeg(image, quality)` to a file."""
    write_file(filename, encode_jpeg(image, quality))


def write_png(filename: arguments.PathLike, image: Any, compression_level: int = 6) -> None:
    """Write `encode_png(image, compression_level)` to a file."""
    write_file(filename, encode_png(image, compression_level))
