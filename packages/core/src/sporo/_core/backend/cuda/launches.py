"""Work for a stream, described once and then launched for any addresses."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from sporo import _native
from sporo._core.backend.cuda import libraries


@dataclasses.dataclass(frozen=True, slots=True)
class Slot:
    """Stands for one of the values that each launch is given: an address plus an offset, or a number."""

    position: int
    offset: int = 0
    is_float: bool = False

    def __add__(self, offset: int) -> Slot:
        return Slot(self.position, self.offset + offset)


Address = int | Slot


class Launch(NamedTuple):
    """A kernel. An int is passed as an int64 or a pointer, a float as a double, and a sequence as a struct of those."""

    function: Any  # CuPy's. Its handle lasts, since the Device keeps every module loaded
    blocks: int
    threads: int
    arguments: Sequence[Any]


class Call(NamedTuple):
    """A function of ints, and then of a stream's handle. It may only put work on that stream."""

    function: Callable[..., None]
    arguments: Sequence[Address]


Work = Launch | Call


class Launches:
    """Some work in the form that the native module launches."""

    def __init__(self, work: Iterable[Work]) -> None:
        self._steps, self._launch_kernel = tuple(map(_packed, work)), _driver()[1]
        self._mappings = (b"",) * len(self._steps)

    @classmethod
    def joined(cls, parts: Sequence[tuple[Launches, bytes]]) -> Launches:
        """Each part comes with words that say where its own values are among those of the whole, or with none."""
        whole = cls(())
        whole._steps = tuple([step for part, _ in parts for step in part._steps])
        whole._mappings = tuple([mapping for part, mapping in parts for _ in part._steps])
        return whole

    def __len__(self) -> int:
        return len(self._steps)

    def __call__(self, values: Sequence[Any], stream: int = 0) -> None:
        if status := _native.launch(self._launch_kernel, self._steps, self._mappings, values, stream):
            text = ctypes.c_char_p(b"an unknown error")
            _driver()[0].cuGetErrorString(status, ctypes.byref(text))
            raise libraries.LibraryError(f"GPU: a kernel's launch failed with: {(text.value or b'').decode()}.", status)


@functools.cache
def _driver() -> tuple[Any, int]:
    driver = libraries.open_library("driver")
    return driver, ctypes.cast(driver.cuLaunchKernel, ctypes.c_void_p).value or 0


def words(values: Sequence[Any]) -> bytes:
    """Ints and floats as 8 bytes each."""
    return struct.pack("".join(["d" if isinstance(value, float) else "q" for value in values]), *values)


def _packed(work: Work) -> tuple[Any, ...]:
    values: list[Any] = []
    starts = []
    for argument in work.arguments:
        starts.append(len(values))
        values += argument if isinstance(argument, tuple | list) else (argument,)
    patches = [
        each for at, value in enumerate(values) if type(value) is Slot for each in (at, value.position, value.is_float)
    ]
    given = words([value.offset if type(value) is Slot else value for value in values]), words(patches)
    if isinstance(work, Call):
        return work.function, *given
    return work.function.ptr, *given, words(starts), work.blocks, work.threads
