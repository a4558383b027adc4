"""What the sources that read files share."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from typing import Any

from .. import _check as check
from .._dataset import Dataset
from .._engine.plan import Placement
from .._engine.reading import Read, Table
from .._samplers import Sampler

Paths = check.PathLike | Sequence[check.PathLike]


class FileDataset(Dataset):
    """A source whose rows a Table reads from files."""

    def __init__(self, table: Table, sampler: Sampler, workers: int | None, hints: dict[str, Any]) -> None:
        call = type(self).__name__
        check.hints(call, hints)
        super().__init__(Read(table, sampler, call, Placement.choose(call, workers)))


def is_hidden(name: str) -> bool:
    """Names that systems and tools leave beside the data."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__")


def find_files(call: str, patterns: Paths) -> list[str]:
    """The files that paths or glob patterns name."""
    found = []
    for pattern in [os.fspath(item) for item in (patterns if isinstance(patterns, list | tuple) else [patterns])]:  # type: ignore[arg-type]
        matches = [pattern] if os.path.isfile(pattern) else sorted(filter(os.path.isfile, glob.glob(pattern)))
        if not matches:
            raise ValueError(f"{call}: no file matches {pattern}.")
        found += matches
    if not found:
        raise ValueError(f"{call}: the list of files is empty.")
    return found


def read_span(path: str, start: int, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        data = file.read(size)
    if len(data) != size:
        raise check.DataError(f"{path} is cut short: it ends before byte {start + size}.")
    return data
