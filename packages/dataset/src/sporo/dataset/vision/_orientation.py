"""The EXIF orientation of an image file: how its stored pixels must be turned to stand upright.

The tag is found here and not by Pillow, since a JPEG is decoded without Pillow, and since it must also be cleared.
"""

from __future__ import annotations

import contextlib
import struct
import zlib
from typing import NamedTuple

import numpy as np

from .._engine.block import Array
from .._engine.libraries import opencv
from ._geometry import Box

TAG, UPRIGHT = 274, 1
SIDEWAYS = (5, 6, 7, 8)  # height and width change places
FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's code for the mirroring that follows that
VALUE_FORMS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # by TIFF's number for the type
PNG, EXIF = b"\x89PNG", b"Exif\0\0"


class Tag(NamedTuple):
    value: int
    place: int
    form: str  # as `struct` takes it
    block: slice  # all of the EXIF data


def exif_block(file: memoryview) -> slice | None:
    """Each format is a chain of parts with their lengths, and one part holds a small TIFF file."""
    head = file[:12].tobytes()
    if head.startswith(b"\xff\xd8"):
        at = 2
        while file[at] == 0xFF and (marker := file[at + 1]) != 0xDA:  # the pixels start there
            end = at + 1 if marker == 0xFF else at + 2 + struct.unpack_from(">H", file, at + 2)[0]
            if marker == 0xE1 and file[at + 4 : at + 10] == EXIF:
                return slice(at + 4, end)
            at = end
    elif head.startswith(PNG):
        at = 8
        while (chunk := struct.unpack_from(">I4s", file, at))[1] != b"IEND":
            if chunk[1] == b"eXIf":
                return slice(at + 8, at + 8 + chunk[0])
            at += 12 + chunk[0]
    elif head.endswith(b"WEBP"):
        at = 12
        while at < len(file):
            name, size = struct.unpack_from("<4sI", file, at)
            if name == b"EXIF":
                return slice(at + 8, at + 8 + size)
            at += 8 + size + size % 2
    elif head.startswith((b"II", b"MM")):
        return slice(0, len(file))
    return None


def find_tag(data: Array) -> Tag | None:
    """None also where the metadata is damaged; whether the pixels are is for the decoder to say."""
    file = data.data
    with contextlib.suppress(struct.error, LookupError, OverflowError):
        if (block := exif_block(file)) is None:
            return None
        start = block.start + len(EXIF) * (file[block][: len(EXIF)] == EXIF)
        tiff = file[start : block.stop]
        order = {b"II": "<", b"MM": ">"}[tiff[:2].tobytes()]
        is_big = struct.unpack_from(order + "H", tiff, 2)[0] == 43  # BigTIFF has wider offsets and counts
        offset, count, width = (order + "Q", order + "Q", 8) if is_big else (order + "I", order + "H", 4)
        (table,) = struct.unpack_from(offset, tiff, width)
        first, step = table + struct.calcsize(count), 4 + 2 * width
        for entry in range(first, first + step * struct.unpack_from(count, tiff, table)[0], step):
            tag, kind = struct.unpack_from(order + "HH", tiff, entry)
            if tag == TAG:
                form, place = order + VALUE_FORMS[kind], entry + 4 + width
                return Tag(struct.unpack_from(form, tiff, place)[0], start + place, form, block)
    return None


def take_orientation(data: Array) -> tuple[int, Array]:
    """The file's orientation, and the file with that set to upright, so that every decoder gives the stored pixels."""
    tag = find_tag(data)
    if tag is None or not UPRIGHT < tag.value <= 8:
        return UPRIGHT, data
    file = bytearray(data.tobytes())
    struct.pack_into(tag.form, file, tag.place, UPRIGHT)
    if file.startswith(PNG):  # a chunk ends with a checksum of its name and content
        checksum = zlib.crc32(file[tag.block.start - 4 : tag.block.stop])
        file[tag.block.stop : tag.block.stop + 4] = checksum.to_bytes(4, "big")
    return tag.value, np.frombuffer(file, np.uint8)


def stored_box(box: Box, size: tuple[int, int], orientation: int) -> Box:
    """Where a box in the upright image of this size lies among the stored pixels."""
    (top, left, height, width), flip = box, FLIPS.get(orientation)
    top = size[0] - top - height if flip in (0, -1) else top
    left = size[1] - left - width if flip in (1, -1) else left
    return (left, top, width, height) if orientation in SIDEWAYS else (top, left, height, width)


def turned(image: Array, orientation: int) -> Array:
    """Stored pixels of shape (H, W, C), upright."""
    if orientation == UPRIGHT:
        return image
    pixels = image.view(np.uint8)  # OpenCV only moves them, and takes bytes of any number of channels
    pixels = opencv().transpose(pixels) if orientation in SIDEWAYS else pixels
    pixels = opencv().flip(pixels, FLIPS[orientation]) if orientation in FLIPS else pixels
    return pixels.reshape(*pixels.shape[:2], -1).view(image.dtype)
