"""Writing MindRecord files. They are written beside their targets, and take their names in `commit`."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sporo._core.extension import DraftFolder, check, sync_folder
from sporo.dataset import _arguments as arguments

from ._reader import SET_KEY
from ._schema import Schema

Record = Mapping[str, Any]
Encoded = tuple[dict[str, Any], bytes, bytes]
INDEX_COLUMNS = (
    *("ROW_ID", "PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END"),
    *("ROW_GROUP_ID", "PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END"),
)
SQL_TYPES = {"string": "TEXT", "int32": "INTEGER", "int64": "INTEGER", "float32": "NUMERIC", "float64": "NUMERIC"}


class ShardWriter:
    """One file. The records of a blob page form a group, and a group's raw parts lie together in one raw page."""

    def __init__(self, path: str, number: int, drafts: Path) -> None:
        self.path, self.number, self.draft, self.checksum = path, number, str(drafts / str(number)), 0
        self.pages: list[dict[str, Any]] = []
        self.last: dict[str, dict[str, Any]] = {}  # the newest page of each type
        self.rows: list[list[Any]] = []  # of the index

    def new_page(self, kind: str) -> dict[str, Any]:
        first_row = len(self.rows) if kind == "BLOB_DATA" else 0
        self.last[kind] = {
            "page_id": len(self.pages),
            "shard_id": self.number,
            "page_type": kind,
            "page_type_id": self.last[kind]["page_type_id"] + 1 if kind in self.last else 0,
            "start_row_id": first_row,
            "end_row_id": first_row,
            "row_group_ids": [{"id": 0, "offset": 0}] if kind == "BLOB_DATA" else [],
            "page_size": 0,
        }
        self.pages.append(self.last[kind])
        return self.last[kind]

    def write(self, records: Sequence[Encoded], indexed: Sequence[str], header_size: int, page_size: int) -> None:
        def append(page: dict[str, Any], data: bytes) -> list[int]:
            start = page["page_size"]
            file.seek(header_size + page["page_id"] * page_size + start)
            file.write(len(data).to_bytes(8, "little") + data)
            self.checksum = zlib.crc32(data, self.checksum)
            page["page_size"] += 8 + len(data)
            return [page["page_id"], start, page["page_size"]]

        def fits(kind: str, data: bytes) -> bool:
            return kind in self.last and self.last[kind]["page_size"] + 8 + len(data) <= page_size

        with open(self.draft, "r+b" if self.pages else "wb") as file:
            for plain, raw, blob in records:
                if not fits("RAW_DATA", raw) or not fits("BLOB_DATA", blob):
                    group = self.new_page("BLOB_DATA")["page_type_id"]
                    page = self.last["RAW_DATA"] if fits("RAW_DATA", raw) else self.new_page("RAW_DATA")
                    page["row_group_ids"].append({"id": group, "offset": page["page_size"]})
                blobs, keys = self.last["BLOB_DATA"], [key for name in indexed for key in (0, plain[name])]
                spans = [*append(self.last["RAW_DATA"], raw), blobs["page_type_id"], *append(blobs, blob)]
                self.rows.append([len(self.rows), *spans, *keys])
                blobs["end_row_id"] = len(self.rows)

    def finish(self, header: dict[str, Any], indexed: Mapping[str, str]) -> None:
        text = json.dumps({**header, "page": self.pages, "shard_id": self.number}, separators=(",", ":")).encode()
        if 8 + len(text) > header["header_size"]:
            raise ValueError(f"FileWriter: the header of {self.path} needs {8 + len(text)} bytes; see set_header_size.")
        with open(self.draft, "r+b" if self.pages else "wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(max(file.seek(0, os.SEEK_END), header["header_size"]))
            os.fsync(file.fileno())
        columns = [f"{name} INT NOT NULL" for name in INDEX_COLUMNS]
        for i, (name, kind) in enumerate(indexed.items()):
            columns += [f"INC_{i} INT", f'"{name}_0" {SQL_TYPES[kind]}']
        with contextlib.closing(sqlite3.connect(self.draft + ".db")) as index, index:
            index.execute(f"CREATE TABLE INDEXES({', '.join(columns)}, PRIMARY KEY(ROW_ID))")
            index.executemany(f"INSERT INTO INDEXES VALUES({', '.join('?' * len(columns))})", self.rows)
            # When MindSpore appends, it writes this table and the header anew, so both lose the set's id together.
            index.execute(f"CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL, {SET_KEY} TEXT)")
            index.execute("INSERT INTO SHARD_NAME VALUES(?, ?)", [os.path.basename(self.path), header[SET_KEY]])


def publish(shards: Sequence[ShardWriter]) -> None:
    """Give the drafts their names. After an error the old files are back.

    No reader opens a file without its index. The old indexes leave first and the new ones come last, so a kill never
    leaves an old and a new shard that both open, even for MindSpore.
    """
    indexes = [(shard.draft + ".db", shard.path + ".db") for shard in shards]
    files = [(shard.draft, shard.path) for shard in shards]
    leaving = [(path, draft + ".old") for draft, path in indexes + files if os.path.isfile(path)]
    with contextlib.ExitStack() as undo:
        for moves in (leaving, files, indexes):
            for source, target in moves:
                undo.callback(move_back, source, target)
                os.replace(source, target)
            sync_folder(Path(shards[0].path).parent)  # the order must outlast a power cut
        undo.pop_all()


def move_back(source: str, target: str) -> None:
    if not os.path.lexists(source):  # or it never moved
        os.replace(target, source)


class FileWriter:
    """Writes records to `shard_num` MindRecord files: `add_schema`, then `write_raw_data`, then `commit`.

    Several files are named `file_name` plus a number. Nothing appears under those names before `commit`.
    """

    def __init__(self, file_name: arguments.PathLike, shard_num: int = 1, overwrite: bool = False) -> None:
        name, count = os.fspath(file_name), check.integer("shard_num", shard_num, 1, 1000)
        paths = [name] if count == 1 else [f"{name}{i:0{len(str(count - 1))}}" for i in range(count)]
        arguments.folder("FileWriter", os.path.dirname(name) or ".")
        if not check.flag("overwrite", overwrite) and (taken := next(filter(os.path.exists, paths), "")):
            raise arguments.DataError(f"FileWriter: {taken} exists; pass overwrite=True to replace it.")
        self._drafts = DraftFolder(Path(os.path.abspath(paths[0])))
        self._shards = [ShardWriter(os.path.abspath(path), i, self._drafts.path) for i, path in enumerate(paths)]
        self._discard = self._drafts.remove
        self._schema: Schema | None = None
        self._description, self._header_size, self._page_size, self._written = "", 2**24, 2**25, 0
        self._indexed: list[str] = []

    def _before_writing(self, call: str) -> None:
        if self._written:
            raise RuntimeError(f"FileWriter.{call}: call this before write_raw_data.")

    def _open_schema(self, call: str) -> Schema:
        if not self._discard.alive:
            raise RuntimeError(f"FileWriter.{call}: this writer has committed, or has failed.")
        if self._schema is None:
            raise RuntimeError(f"FileWriter.{call}: call add_schema first.")
        return self._schema

    def add_schema(self, content: Mapping[str, Mapping[str, Any]], desc: str | None = None) -> None:
        """Describe the fields, as in `{"label": {"type": "int32"}, "box": {"type": "float32", "shape": [-1, 4]}}`."""
        if self._schema is not None:
            raise RuntimeError("FileWriter.add_schema: a file has one schema, and it is set already.")
        self._schema, self._description = Schema(content), desc or ""
        self._indexed = self._schema.raw_fields

    def add_index(self, index_fields: Sequence[str]) -> None:
        """Copy only these number and string fields into the `.db` index, not all of them."""
        self._before_writing("add_index")
        plain = self._open_schema("add_index").raw_fields
        self._indexed = [plain[i] for i in arguments.positions("FileWriter.add_index", index_fields, plain)]

    def set_header_size(self, header_size: int) -> None:
        """Set the bytes kept for the header, 16 MiB by default."""
        self._before_writing("set_header_size")
        self._header_size = check.integer("header_size", header_size, 2**14, 2**27)

    def set_page_size(self, page_size: int) -> None:
        """Set the size of a page, 32 MiB by default. A record must fit in one."""
        self._before_writing("set_page_size")
        self._page_size = check.integer("page_size", page_size, 2**15, 2**28)

    def write_raw_data(self, raw_data: Sequence[Record], parallel_writer: bool = False) -> None:
        """Append records, in even runs to each file. If one is invalid, none is written."""
        check.flag("parallel_writer", parallel_writer)  # only a hint
        schema, records = self._open_schema("write_raw_data"), []
        for number, record in enumerate(raw_data):
            try:
                records.append(schema.encode(record))
                if (size := 8 + max(map(len, records[-1][1:]))) > self._page_size:
                    raise ValueError(f"it needs a page of {size} bytes; see set_page_size")
            except ValueError as error:
                raise ValueError(f"FileWriter.write_raw_data: record {number}: {error}.") from None
        # Start with the emptiest file, so that records written one at a time spread over all of them.
        shards = sorted(self._shards, key=lambda shard: len(shard.rows))
        try:
            for shard, run in zip(shards, np.array_split(np.arange(len(records)), len(shards)), strict=True):
                if run.size:
                    shard.write([records[i] for i in run], self._indexed, self._header_size, self._page_size)
        except BaseException:
            self._discard()
            raise
        self._written += len(records)

    def commit(self) -> None:
        """Finish the files and give them their names."""
        schema = self._open_schema("commit")
        header = {
            "version": "3.0",
            "header_size": self._header_size,
            "page_size": self._page_size,
            "compression_size": 0,
            "index_fields": [{"index_field": name, "schema_id": 0} for name in self._indexed] or None,
            "schema": [{"blob_fields": schema.blob_fields, "desc": self._description, "schema": schema.fields}],
            "shard_addresses": [os.path.basename(shard.path) for shard in self._shards],
            "statistics": None,
        }
        # The set's id comes from its content, so that the same records always give the same bytes.
        content = json.dumps([header, [(shard.checksum, shard.pages) for shard in self._shards]])
        header[SET_KEY] = hashlib.sha256(content.encode()).hexdigest()[:16]
        try:
            for shard in self._shards:
                shard.finish(header, {name: schema.fields[name]["type"] for name in self._indexed})
            publish(self._shards)
        finally:
            self._discard()


def field_for(name: str, cell: Any) -> dict[str, Any]:
    """The narrowest field that holds a dataset's column."""
    kind = cell.dtype.kind if isinstance(cell, np.ndarray) else "O"
    if kind == "U" and cell.ndim == 0:
        return {"type": "string"}
    if (kind == "S" and cell.size == 1) or (kind == "u" and cell.itemsize == cell.ndim == 1):  # such as an image file
        return {"type": "bytes"}
    if kind not in "biuf":
        raise ValueError(f"save: MindRecord cannot hold column {name!r}; it takes numbers, arrays and single strings.")
    narrow, wide = ("float32", "float64") if kind == "f" else ("int32", "int64")
    field: dict[str, Any] = {"type": narrow if np.can_cast(cell.dtype, narrow) else wide}
    return {**field, "shape": [-1, *cell.shape[1:]]} if cell.ndim else field


def save_rows(rows: Iterable[dict[str, Any]], file_name: arguments.PathLike, num_files: int) -> None:
    writer = FileWriter(file_name, num_files)
    fields: dict[str, Any] = {}
    try:
        for row in rows:
            if not fields:
                fields = {name: field_for(name, cell) for name, cell in row.items()}
                writer.add_schema(fields)
            record = {}
            for name, cell in row.items():
                field = fields[name]
                if "shape" in field and list(cell.shape[1:]) != field["shape"][1:]:
                    raise ValueError(f"save: column {name!r} may vary in its first axis only, but has {cell.shape}.")
                record[name] = cell if "shape" in field else cell.tobytes() if field["type"] == "bytes" else cell.item()
            writer.write_raw_data([record])
        if not fields:
            raise ValueError("save: the dataset has no rows.")
        writer.commit()
    finally:
        writer._discard()
