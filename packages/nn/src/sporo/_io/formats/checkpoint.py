"""What a checkpoint holds, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from sporo._core.extension import Deferred
from sporo._io.files import FormatError

# What is stored under a name.
Content: TypeAlias = np.ndarray | Deferred | str
# Tells by its name whether to read a value.
Filter: TypeAlias = Callable[[str], bool]
# Makes the array that a value is read into.
Allocator: TypeAlias = Callable[[tuple[int, ...], np.dtype], np.ndarray]


@dataclass(frozen=True)
class Checkpoint:
    """Named values in order. Arrays that were read are writable, in C order, and share nothing with the file."""

    values: dict[str, Content]
    random_state: tuple[int, int] | None = None  # two int64
    crc: bool = True  # whether the file holds a checksum
    other_streams: str = ""  # JSON: the states of those that have a seed of their own
    version: int = 1  # of the format. It is 2 if some values are the parts of quantized weights


def known_version(version: object) -> int:
    if version not in (1, 2):
        raise FormatError(f"its format version is {version} and this sporo reads up to 2; upgrade sporo-nn")
    return version


def dense(value: np.ndarray | Deferred) -> np.ndarray:
    """The array as files store it, little-endian and in C order. It is copied only if it is not."""
    array = value.fetch() if isinstance(value, Deferred) else value
    return np.asarray(array, array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else None, order="C")


def bytes_of(array: np.ndarray) -> memoryview:
    """The memory of a dense array."""
    return array.reshape(-1).view(np.uint8).data
