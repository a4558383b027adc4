"""Plain text files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _arguments as arguments
from .._engine.block import Row
from .._samplers import RangeShardSampler, Shuffle, choose_sampler
from .file_dataset import FileDataset
from .files import find_files
from .lines import Lines, RecordTable, Span, TextFile

ENDINGS = "\r\n\x1a"  # \x1a ends a DOS file


class LineTable(RecordTable[TextFile]):
    call, columns = "TextFileDataset", ("text",)
    keeps_empty = False

    def scan(self, file: TextFile) -> Iterator[Span]:
        lines = Lines(file)
        start = lines.offset
        for line in lines:
            if self.keeps_empty or line.rstrip(ENDINGS):
                yield start, lines.offset, lines.number
            start = lines.offset

    def parse(self, text: str, file: TextFile, line: int) -> Row:
        return (np.array(text.rstrip(ENDINGS)),)


class TextFileDataset(FileDataset):
    """The lines of text files, one for each row, in the column `text`. Empty lines are left out.

    `dataset_files` is a path, a glob pattern or a list of them, read in the order of their paths. A file is decoded by
    its byte order mark, or else by `encoding`, or else as UTF-8. A line keeps its spaces, but not its line break.

    The rows are shuffled unless `shuffle=False`, and `num_samples` limits their number. `num_shards` and `shard_id`
    give each process of a job its own share.

    >>> from pathlib import Path
    >>> _ = Path("lines.txt").write_text("good day\\n\\ngood night\\n")
    >>> data = ds.TextFileDataset("lines.txt", shuffle=False)
    >>> [text.item() for (text,) in data.create_tuple_iterator(output_numpy=True)]
    ['good day', 'good night']
    """

    def __init__(
        self,
        dataset_files: arguments.Paths,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        *,
        encoding: str | None = None,
        **kwargs: Any,
    ) -> None:
        sampler = choose_sampler(LineTable.call, None, num_samples, shuffle, num_shards, shard_id, RangeShardSampler)
        table = LineTable([TextFile(path, encoding) for path in sorted(find_files(LineTable.call, dataset_files))])
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})
