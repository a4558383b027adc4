"""Naming the file that cannot be read."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from sporo._core.extension import FileName


class FormatError(Exception):
    """The bytes are not what the format allows. `reading` adds the file's name."""


@contextmanager
def reading(path: FileName, kind: str, *library_errors: type[Exception]) -> Iterator[None]:
    """Turn a complaint about the bytes into a ValueError that names the file."""
    complaints: tuple[type[Exception], ...] = (FormatError, UnicodeDecodeError, *library_errors)
    article = "an" if kind == "ONNX" else "a"
    try:
        yield
    except complaints as error:
        raise ValueError(f"Cannot load '{os.fspath(path)}' as {article} {kind} file: {error}.") from None


def report_wrong_checksum(path: FileName, salvages: bool) -> None:
    if not salvages:
        raise FormatError("its CRC does not match, so it is corrupt. To salvage its values, load with crc_check=False")
    warnings.warn(f"'{os.fspath(path)}' is corrupt: its CRC does not match, so some values are wrong.", stacklevel=4)


class MissingFile(FileNotFoundError, ValueError):
    """Python's error for a missing file, and also the one that MindSpore raises."""
