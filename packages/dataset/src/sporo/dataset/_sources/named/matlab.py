"""Arrays of real numbers in MATLAB's files of version 5 to 7. SciPy's reader crashes the process on damaged ones."""

from __future__ import annotations

import itertools
import struct
import zlib
from collections.abc import Iterator

import numpy as np

from ..._arguments import DataError
from ..._engine.block import Array
from ...vision._files import read_file

MATRIX, COMPRESSED = 14, 15
NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
NUMBER_CLASSES, IS_COMPLEX = range(6, 16), 0x800
VERSION_5 = b"\0\1IM"  # and little-endian


def elements(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type and the content of each element."""
    while data:
        kind, size = struct.unpack_from("<II", data)
        kind, size, start = (kind & 0xFFFF, kind >> 16, 4) if kind >> 16 else (kind, size, 8)  # a small one is packed
        if start + size > len(data):
            raise ValueError("it is cut")
        yield kind, data[start : start + size]
        data = data[start + size + (0 if kind == COMPRESSED else -(start + size) % 8) :]


def unpacked(content: memoryview) -> tuple[int, memoryview]:
    stream = zlib.decompressobj()
    kind, size = struct.unpack("<II", stream.decompress(content, 8))
    data = stream.decompress(stream.unconsumed_tail, size + 1)
    if len(data) != size or not stream.eof:
        raise ValueError("a compressed array has another size than it says")
    return kind, memoryview(data)


def arrays(data: memoryview) -> Iterator[tuple[str, Array]]:
    if data[124:128] != VERSION_5:
        raise ValueError("its header is not that of version 5, 6 or 7")
    for element in elements(data[128:]):
        kind, content = unpacked(element[1]) if element[0] == COMPRESSED else element
        flags = struct.unpack_from("<I", content, 8)[0] if kind == MATRIX and content else 0
        if flags & 0xFF in NUMBER_CLASSES and not flags & IS_COMPLEX:
            _, (_, shape), (_, name), (stored, values) = itertools.islice(elements(content), 4)
            if stored not in NUMBERS:
                raise ValueError(f"{stored} is no type of number")
            array = np.frombuffer(values, NUMBERS[stored]).reshape(np.frombuffer(shape, "u4").tolist(), order="F")
            yield bytes(name).decode(), array


def read_matlab(path: str, *names: str) -> list[Array]:
    data = read_file(path).data
    try:
        found = dict(arrays(data))
    except (ValueError, struct.error, zlib.error) as error:
        raise DataError(f"{path} is damaged, or is not a MATLAB file: {error}.") from None
    if missing := [name for name in names if name not in found]:
        raise DataError(f"{path} has no array of numbers named {missing[0]!r}.")
    return [found[name] for name in names]
