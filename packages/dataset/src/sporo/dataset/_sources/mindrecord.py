"""MindRecord files as a source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._engine.block import Block, Row, as_cell
from .._engine.plan import Place
from .._engine.reading import Table
from .._samplers import Shuffle, choose_sampler
from .file_dataset import FileDataset

CALL = "MindDataset"


class MindTable(Table):
    def __init__(
        self, files: arguments.Paths, columns: Any, padded_sample: Mapping[str, Any] | None, num_padded: int
    ) -> None:
        from sporo.mindrecord._reader import Records  # it needs sqlite3, which is slow to import

        self.records = Records(files)
        self.columns = tuple(self.records.schema.select(CALL, columns))
        if bool(num_padded) != (padded_sample is not None):
            raise ValueError(f"{CALL}: padded_sample and num_padded go together.")
        if padded_sample is not None and (missing := [name for name in self.columns if name not in padded_sample]):
            raise ValueError(f"{CALL}: padded_sample has no value for the columns {missing}.")
        self.padded_sample, self.file_sizes = padded_sample or {}, [*self.records.sizes, num_padded]

    def __len__(self) -> int:
        return sum(self.file_sizes or ())

    def read(self, indices: Block, place: Place) -> Block:
        def read_row(_: int, row: Row) -> Row:
            record = self.records[int(row[0])] if row[0] < len(self.records) else self.padded_sample
            return tuple(self.cell(name, record[name]) for name in self.columns)

        return indices.map_rows(read_row, len(self.columns), CALL)

    def cell(self, name: str, value: Any) -> Any:
        kind = self.records.schema.fields[name]["type"]
        if kind in ("bytes", "string"):
            return as_cell([value] if kind == "bytes" else value)
        return np.array(value, kind)


class MindDataset(FileDataset):
    """The records of MindRecord files. One path stands for all the files written with it; a list only for those named.

    Shuffled by default. `num_padded` copies of `padded_sample` follow the records, to make shards equal.
    """

    def __init__(
        self,
        dataset_files: arguments.Paths,
        columns_list: Sequence[str] | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        sampler: Any = None,
        padded_sample: Mapping[str, Any] | None = None,
        num_padded: int | None = None,
        num_samples: int | None = None,
        cache: None = None,
        **kwargs: Any,
    ) -> None:
        sampler = choose_sampler(CALL, sampler, num_samples, shuffle, num_shards, shard_id)
        table = MindTable(dataset_files, columns_list, padded_sample, check.integer("num_padded", num_padded or 0, 0))
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})
