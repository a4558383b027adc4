"""What the named data sets share: their usual arguments, and a table of listed items."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from sporo._core.extension import check

from ... import _arguments as arguments
from ..._arguments import DataError
from ..._engine.block import Array, Block, Row, ragged
from ..._engine.plan import Place
from ..._engine.reading import Table
from ..._samplers import DistributedSampler, RangeShardSampler, Shuffle, choose_sampler
from ..annotations import blaming, numbered_text
from ..file_dataset import FileDataset
from ..images import files_below

Usages = Mapping[str, Sequence[str]]


class NamedDataset(FileDataset):
    """A data set in a folder, whose `usage` picks among its parts."""

    _usages: ClassVar[Usages] = {"all": ()}  # the parts that each reads; the first is the default
    _sharder: type[DistributedSampler] = DistributedSampler

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        self._call = call = type(self).__name__
        usage = check.choice("usage", next(iter(self._usages)) if usage is None else usage, self._usages)
        sampler = choose_sampler(call, sampler, num_samples, shuffle, num_shards, shard_id, self._sharder)
        self._folder = arguments.folder(call, dataset_dir)
        if not len(table := self._table(self._usages[usage])):
            raise DataError(f"{call}: {self._folder} has no rows for the usage {usage!r}.")
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache})

    def _table(self, parts: Sequence[str]) -> Table:
        raise NotImplementedError

    def _path(self, *names: str) -> str:
        """The first of these files or folders that the data set has."""
        for name in names:
            if os.path.exists(path := os.path.join(self._folder, name)):
                if os.path.isfile(path) and not os.path.getsize(path):  # its rows would be missing from "all"
                    raise DataError(f"{self._call}: {path} is empty. Was it downloaded and unpacked in full?")
                return path
        raise DataError(f"{self._call}: {self._folder} has no {' or '.join(names)}. Check the folder, and the usage.")

    def _files(self, name: str, endings: str | tuple[str, ...]) -> list[str]:
        """The files of a kind at any depth in a folder of the data set, by name."""
        return [path for path in files_below(self._path(name), self._folder) if path.lower().endswith(endings)]


class LikeTextFiles(NamedDataset):
    """One that takes no sampler, and is shuffled and sharded as `TextFileDataset` is."""

    _sharder = RangeShardSampler

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        super().__init__(
            dataset_dir, usage, num_samples, num_parallel_workers, shuffle, None, num_shards, shard_id, cache
        )


class WholeDataset(NamedDataset):
    """One that has no parts."""

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        super().__init__(
            dataset_dir, None, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )


def usages(*parts: str, **renamed: str) -> dict[str, Sequence[str]]:
    """A usage for each part, and "all" for them all in this order."""
    named = {part: part for part in parts} | renamed
    return {"all": list(named.values()), **{usage: [part] for usage, part in named.items()}}


class ItemTable(Table):
    """A row for each item. With `load`, an item starts with a file's path, and that file gives the first cells."""

    def __init__(
        self,
        call: str,
        columns: str,
        items: Sequence[Row],
        load: Callable[..., Row] | None = None,
        labels: Array | None = None,
    ) -> None:
        self.call, self.columns, self.items, self.load, self.labels = call, tuple(columns.split()), items, load, labels

    def __len__(self) -> int:
        return len(self.items)

    def read(self, indices: Block, place: Place) -> Block:
        items = [self.items[i] for i in indices.columns[0].tolist()]

        def read_row(i: int, _: Row) -> Row:
            return tuple(map(np.array, self.load(*items[i]) if self.load else items[i]))

        origins = ragged([item[0] for item in items]) if self.load else None
        return replace(indices, origins=origins).map_rows(read_row, len(self.columns), self.call)


def fields_of(line: str, separator: str | None, count: int) -> list[str]:
    if len(fields := line.split(separator)) != count:
        between = "spaces" if separator is None else repr(separator)
        raise ValueError(f"expected {count} fields with {between} between them, but found {len(fields)}: {line!r:.80}")
    return fields


def parsed(path: str, parse: Callable[[str], Any], skip: int = 0) -> list[Any]:
    """What `parse` makes of each line that is not blank, after the first `skip`. Its errors get the line's number."""
    found = []
    for number, line in itertools.islice(numbered_text(path), skip, None):
        with blaming(f"{path}, line {number}"):
            found.append(parse(line))
    return found
