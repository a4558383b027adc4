"""The base of the sources that read files."""

from __future__ import annotations

from typing import Any

from .. import _arguments as arguments
from .._dataset import Dataset
from .._engine.plan import Placement
from .._engine.reading import Read, Table
from .._samplers import Sampler


class FileDataset(Dataset):
    """A source whose rows a Table reads from files."""

    def __init__(self, table: Table, sampler: Sampler, workers: int | None, hints: dict[str, Any]) -> None:
        call = type(self).__name__
        arguments.hints(call, hints)
        super().__init__(Read(table, sampler, call, Placement.choose(workers)))
