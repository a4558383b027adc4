"""What the sources that read files share."""

from __future__ import annotations

import glob
import os
from typing import Any

from .. import _check as check
from .._dataset import Dataset
from .._engine.plan import Placement
from .._engine.reading import Read, Table
from .._samplers import Sampler


class FileDataset(Dataset):
    """A source whose rows a Table reads from files."""

    def __init__(self, table: Table, sampler: Sampler, workers: int | None, hints: dict[str, Any]) -> None:
        call = type(self).__name__
        check.hints(call, hints)
        super().__init__(Read(table, sampler, call, Placement.choose(call, workers)))


def is_hidden(name: str) -> bool:
    """Names that systems and tools leave beside the data."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__")


def find_files(call: str, patterns: check.Paths) -> list[str]:
    """The files that paths or glob patterns name."""
    found = []
    for pattern in check.paths(call, patterns):
        matches = [pattern] if os.path.isfile(pattern) else sorted(filter(os.path.isfile, glob.glob(pattern)))
        if not matches:
            raise ValueError(f"{call}: no file matches {pattern}.")
        found += matches
    return found
