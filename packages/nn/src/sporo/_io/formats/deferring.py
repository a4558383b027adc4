"""Leaving arrays in a file that stays open, so that each is in memory only while it is used."""

import functools
import os
import weakref
import zlib
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from sporo._core.extension import Deferred, FileName
from sporo._io.formats.checkpoint import bytes_of
from sporo._io.protobuf import Span

_SMALL = 1024  # bytes. Counters and the like stay in memory


class OpenFile:
    """Keeps a file open for as long as some array is left in it, whatever happens to its name."""

    def __init__(self, file: BinaryIO, path: FileName) -> None:
        self.descriptor, self.path = os.dup(file.fileno()), os.fspath(path)
        weakref.finalize(self, os.close, self.descriptor).atexit = False  # a save in the background may outlast exit

    def left(self, array: np.ndarray, pieces: Sequence[Span]) -> np.ndarray | Deferred:
        """What stands for a dense array whose bytes lie in these pieces of the file."""
        if array.nbytes < _SMALL:
            return array
        checksum, places = zlib.crc32(bytes_of(array)), [(piece.start, piece.end) for piece in pieces]
        fetch = functools.partial(self._fetch, array.shape, array.dtype, places, checksum)
        return Deferred(array.shape, array.dtype, fetch, checksum)

    def appended(self, file: BinaryIO, array: np.ndarray) -> np.ndarray | Deferred:
        """Write a dense array at the file's position, and leave it there."""
        if array.nbytes < _SMALL:
            return array.copy()
        start = file.tell()
        file.write(bytes_of(array))
        file.flush()
        return self.left(array, [Span(file, start, file.tell())])

    def _fetch(
        self, shape: tuple[int, ...], dtype: np.dtype, places: list[tuple[int, int]], checksum: int
    ) -> np.ndarray:
        """By reading, since mapped pages would stay resident, and at given offsets, since forks share the position."""
        array = np.empty(shape, dtype)
        unfilled = bytes_of(array)
        for start, end in places:
            while start < end and (count := os.preadv(self.descriptor, [unfilled[: end - start]], start)):
                start, unfilled = start + count, unfilled[count:]
        if unfilled.nbytes or zlib.crc32(bytes_of(array)) != checksum:
            raise ValueError(
                f"'{self.path}' was overwritten in place after it was loaded, and before its values were used. "
                "Load it again. To replace such a file, write another and rename it, as save_checkpoint does."
            )
        return array
