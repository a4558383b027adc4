"""Reading MindRecord files.

A file is a JSON header followed by pages of equal size. The SQLite file beside it says where each record lies.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sporo._core.extension import check
from sporo.dataset import _arguments as arguments
from sporo.dataset._arguments import DataError
from sporo.dataset._sources.files import version_of

from ._schema import Schema

MAX_HEADER_BYTES = 2**27
SPAN_COLUMNS = "PAGE_ID_RAW, PAGE_OFFSET_RAW, PAGE_OFFSET_RAW_END, PAGE_ID_BLOB, PAGE_OFFSET_BLOB, PAGE_OFFSET_BLOB_END"
SET_KEY = "sporo_set"  # in the header and the index: which files were written together
DAMAGE = (ValueError, TypeError, LookupError, OverflowError, RecursionError, sqlite3.Error)


class Shard:
    """One file. Its whole index is checked against its size when it is opened."""

    def __init__(self, path: str) -> None:
        self.path = path
        for needed in (path, path + ".db"):
            if not os.path.isfile(needed):
                raise DataError(
                    f"{needed} does not exist. A MindRecord file needs its .db file beside it, and the other files of "
                    "its set. If their save or copy was interrupted, do it again."
                )
        self.version = version_of(path)
        try:
            header = self.read_header()
            described = header["schema"][0]
            self.schema = Schema(described["schema"], described["blob_fields"], str(header.get("version")) >= "3")
            self.siblings = [os.path.basename(name) for name in header["shard_addresses"]]
            self.set_id = header.get(SET_KEY)
            self.spans = self.read_index(header)
        except DAMAGE as error:
            raise DataError(f"{path} (or its .db) is damaged, cut short or not MindRecord: {error}") from None

    def read_header(self) -> Any:
        with open(self.path, "rb") as file:
            size = int.from_bytes(file.read(8), "little")
            if size > min(MAX_HEADER_BYTES, os.path.getsize(self.path)):
                raise ValueError(f"the header claims {size} bytes")
            return json.loads(file.read(size))

    def read_index(self, header: Any) -> Any:
        """For each record, the start and end in the file of its raw part and of its blob part."""
        count = sum(page["end_row_id"] - page["start_row_id"] for page in header["page"] if "BLOB" in page["page_type"])
        address = Path(self.path + ".db").resolve().as_uri() + "?immutable=1"  # works in a read-only folder
        with contextlib.closing(sqlite3.connect(address, uri=True)) as index:
            tables = {name for (name,) in index.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            if "INDEXES" not in tables:
                raise ValueError("the index has no table of records")
            named = index.execute("SELECT * FROM SHARD_NAME").fetchone() if "SHARD_NAME" in tables else None
            if (named[1] if named and len(named) > 1 else None) != self.set_id:
                raise ValueError("the index and the file come from different saves")
            rows = index.execute(f"SELECT {SPAN_COLUMNS} FROM INDEXES ORDER BY ROW_ID")
            parts = np.fromiter(itertools.chain.from_iterable(rows), np.int64).reshape(-1, 2, 3)
        if len(parts) != count:
            raise ValueError(f"the header lists {count} records, but the index {len(parts)}")
        spans = int(header["header_size"]) + parts[..., :1] * int(header["page_size"]) + parts[..., 1:]
        if (spans < 0).any() or (spans > os.path.getsize(self.path)).any() or (np.diff(spans) < 8).any():
            raise ValueError("the index points outside the file")
        return spans

    def __getitem__(self, row: int) -> dict[str, Any]:
        with open(self.path, "rb") as file:
            if version_of(file.fileno()) != self.version:
                raise DataError(f"{self.path} has changed since it was opened; open it again.")
            try:
                return self.schema.decode(*(read_part(file, *span) for span in self.spans[row].tolist()))
            except DAMAGE as error:
                raise DataError(f"{self.path} is damaged at record {row}: {error}") from None


def read_part(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    size, data = int.from_bytes(file.read(8), "little"), file.read(end - start - 8)
    if not size == len(data) == end - start - 8:
        raise ValueError("its length differs from that in the index")
    return data


def refuse_mixed_sets(shards: Sequence[Shard]) -> None:
    """Files that name each other must come from one save. Those of unrelated sets may be read together."""
    named_by: dict[tuple[str, str], Shard] = {}
    for shard in shards:
        folder, name = os.path.split(os.path.abspath(shard.path))
        if name not in shard.siblings:  # it was renamed, which takes it out of its set
            continue
        other = named_by.setdefault((folder, shard.siblings[0]), shard)
        if (other.set_id, other.siblings) != (shard.set_id, shard.siblings):
            raise DataError(
                f"{other.path} and {shard.path} come from different saves of one set of MindRecord files. "
                "Remove what an earlier save left, or write the set again."
            )


class Records:
    """The records of several files, by number."""

    def __init__(self, files: arguments.Paths) -> None:
        self.shards = [Shard(path) for path in arguments.paths("MindRecord", files)]
        first = self.shards[0]
        if not isinstance(files, list | tuple) and len(first.siblings) > 1:
            self.shards = [Shard(os.path.join(os.path.dirname(first.path), name)) for name in first.siblings]
        refuse_mixed_sets(self.shards)
        self.schema, self.sizes = first.schema, [len(shard.spans) for shard in self.shards]
        self.starts = [0, *itertools.accumulate(self.sizes)]
        for shard in self.shards:
            if shard.schema.fields != self.schema.fields:
                raise DataError(f"{shard.path} and {first.path} have different schemas.")

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, row: int) -> dict[str, Any]:
        number = bisect.bisect_right(self.starts, row) - 1
        return self.shards[number][row - self.starts[number]]


class FileReader:
    """Reads MindRecord records in order, as dicts. `num_consumer` is only a hint."""

    def __init__(
        self,
        file_name: arguments.Paths,
        num_consumer: int = 4,
        columns: Sequence[str] | None = None,
        operator: None = None,
    ) -> None:
        check.integer("num_consumer", num_consumer, 1)
        if operator is not None:
            raise NotImplementedError("FileReader: operator is not supported; leave it out.")
        self._records = Records(file_name)
        self._columns = self._records.schema.select("FileReader", columns)

    def get_next(self) -> Iterator[dict[str, Any]]:
        """Iterate over the records."""
        for row in range(len(self._records)):
            record = self._records[row]
            yield {name: record[name] for name in self._columns}

    def schema(self) -> dict[str, Any]:
        """The type and shape of each field."""
        return {name: dict(field) for name, field in self._records.schema.fields.items()}

    def len(self) -> int:
        """The number of records."""
        return len(self._records)

    def close(self) -> None:
        """Nothing needs closing: a file is open only while a record is read."""
