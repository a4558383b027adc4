"""TensorFlow's record files, whose records are `Example` messages."""

from __future__ import annotations

import functools
import itertools
import os
import struct
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Array, Block, Row
from .._engine.libraries import from_extra
from .._engine.plan import Place
from .._engine.reading import Table
from .._samplers import RangeShardSampler, Shuffle, choose_sampler
from .file_dataset import FileDataset
from .files import find_files, version_of
from .synthetic import Schema

CALL = "TFRecordDataset"
_HEADER = struct.Struct("<QI")  # a record's length, and the checksum of that
_SPAN = np.dtype((np.int64, 2))
_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}
_PIECE = 1 << 18
_LISTS = {"bytes_list": "BYTES", "float_list": "FLOAT", "int64_list": "INT64"}


@functools.cache
def _library(name: str) -> Any:
    return from_extra(CALL, name, "tfrecord")


@functools.cache
def _example_class() -> Any:
    file = _library("google.protobuf.descriptor_pb2").FileDescriptorProto(name="example.proto")

    def message(name: str, *fields: tuple[str, str], repeats: bool = False) -> None:
        added = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields, 1):
            typed = {"type": f"TYPE_{kind}"} if kind in _LISTS.values() else {"type_name": kind}
            added.field.add(name=field, number=number, label="LABEL_REPEATED" if repeats else "LABEL_OPTIONAL", **typed)

    for name, kind in _LISTS.items():
        message(name.title(), ("value", kind), repeats=True)
    message("Feature", *[(name, name.title()) for name in _LISTS])
    message("Entry", ("key", "BYTES"), ("value", "Feature"))
    message("Features", ("feature", "Entry"), repeats=True)
    message("Example", ("features", "Features"))
    return _library("google.protobuf.message_factory").GetMessages([file])["Example"]


def _checksum(data: bytes) -> int:
    crc = _library("google_crc32c").value(data)
    return int(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _records(file: IO[bytes], path: str) -> Iterator[tuple[int, int]]:
    """Where each record's data starts, and its length, from here to the end of the file."""
    first, size = file.tell(), file.seek(0, os.SEEK_END)
    start = first
    while start < size:
        file.seek(start)
        header = file.read(_HEADER.size).ljust(_HEADER.size)
        length, checksum = _HEADER.unpack(header)
        if checksum != _checksum(header[:8]) or start + length + 16 > size:
            advice = " If it is compressed, pass compression_type='GZIP' or 'ZLIB'." * (start == 0)
            raise DataError(f"{CALL}: {path} is cut or corrupt at byte {start - first}.{advice}")
        yield start + _HEADER.size, length
        start += length + 16


def _unpacked(path: str, compression: str) -> Iterator[bytes]:
    """The bytes of a compressed file, a little at a time. Files that were joined are read one after another."""
    with open(path, "rb") as file:
        pending = file.read(_PIECE)
        while pending:
            stream = zlib.decompressobj(_WINDOW_BITS[compression])
            while not stream.eof:
                try:
                    piece = stream.decompress(pending, _PIECE)
                except zlib.error as error:
                    raise DataError(f"{CALL}: {path} is corrupt, or is not {compression}: {error}.") from None
                if not (piece or pending or stream.eof):
                    raise DataError(f"{CALL}: {path} is cut: its {compression} stream has no end.")
                yield piece
                pending = (stream.unused_data if stream.eof else stream.unconsumed_tail) or file.read(_PIECE)


def _cell(feature: Any, column: dict[str, Any]) -> Array:
    kind, shape = column.get("type"), column.get("shape")
    if kind == "string" and (feature.HasField("float_list") or feature.HasField("int64_list")):
        raise ValueError("it holds numbers, but the schema says string")
    if kind != "string" and not feature.HasField("bytes_list"):
        is_float = feature.HasField("float_list")
        stored = np.array((feature.float_list if is_float else feature.int64_list).value, "f4" if is_float else "i8")
        cell = stored.astype(kind or stored.dtype)
        if not is_float and cell.dtype.kind in "iub" and (cell != stored).any():
            raise ValueError(f"a value does not fit in {kind}")
        if is_float and cell.dtype.kind != "f":
            raise ValueError(f"it holds floats, but the schema says {kind}")
    elif kind == "string":
        cell = np.array([each.decode() for each in feature.bytes_list.value], str)
    elif kind not in (None, "uint8", "int8"):
        raise ValueError(f"it holds bytes, but the schema says {kind}")
    else:
        parts = [np.frombuffer(each, kind or "uint8") for each in feature.bytes_list.value]
        cell = np.array(parts[0] if len(parts) == 1 else parts, kind or "uint8")
    return cell if shape is None else cell.reshape(shape)


class ExampleTable(Table):
    def __init__(
        self, paths: list[str], schema: Schema | None, wanted: arguments.Names | None, compression: str | None
    ) -> None:
        self.paths, self.versions = paths, list(map(version_of, paths))
        self.plain: Array | None = None
        found = self._unpack(compression) if compression else list(map(self._index, paths))
        self.spans, self.file_sizes = np.concatenate(found), list(map(len, found))
        self.files = np.repeat(np.arange(len(paths)), self.file_sizes)
        if not len(self):
            raise DataError(f"{CALL}: there is no record in {', '.join(paths)}.")
        self.described = {each["name"]: each for each in schema.columns} if schema else {}
        names = list(self.described) or sorted(self._features(0))
        self.columns = tuple(names if wanted is None else [names[i] for i in arguments.positions(CALL, wanted, names)])

    @staticmethod
    def _index(path: str) -> Array:
        with open(path, "rb") as file:
            return np.fromiter(_records(file, path), _SPAN)

    def _unpack(self, compression: str) -> list[Array]:
        """A compressed file can only be read in order, so all are unpacked into one temporary file with no name."""
        found = []
        with tempfile.TemporaryFile() as file:
            for path in self.paths:
                start = file.seek(0, os.SEEK_END)
                pieces = filter(None, _unpacked(path, compression))
                head = next(pieces, b"")
                if len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] != _checksum(head[:8]):
                    raise DataError(f"{CALL}: {path} is compressed, but what it holds is no TFRecord file.")
                file.writelines(itertools.chain([head], pieces))
                file.seek(start)
                found.append(np.fromiter(_records(file, path), _SPAN))
            self.plain = np.memmap(file, mode="r") if any(map(len, found)) else None
        return found

    def __len__(self) -> int:
        return len(self.spans)

    def _bytes(self, number: int, start: int, length: int) -> bytes:
        if self.plain is not None:
            return self.plain[start : start + length].tobytes()
        with open(self.paths[number], "rb") as file:
            if version_of(file.fileno()) != self.versions[number]:
                raise DataError(f"{self.paths[number]} has changed since the dataset was made; make it again.")
            file.seek(start)
            return file.read(length)

    def _where(self, index: int) -> str:
        first = np.searchsorted(self.files, self.files[index])
        return f"{CALL}: in {self.paths[self.files[index]]}, record {index - first + 1}"

    def _features(self, index: int) -> dict[str, Any]:
        start, length = self.spans[index].tolist()
        record = self._bytes(self.files[index], start, length + 4)
        data, checksum = record[:length], int.from_bytes(record[length:], "little")
        if checksum != _checksum(data):
            raise DataError(f"{self._where(index)} is corrupt: its checksum is wrong.")
        try:
            return {each.key.decode(): each.value for each in _example_class().FromString(data).features.feature}
        except (_library("google.protobuf.message").DecodeError, UnicodeDecodeError):
            raise DataError(f"{self._where(index)} is not an Example.") from None

    def _row(self, index: int) -> Row:
        features, cells = self._features(index), []
        for name in self.columns:
            try:
                cells.append(_cell(features[name], self.described.get(name, {})))
            except (KeyError, ValueError) as error:
                problem = "it is missing" if isinstance(error, KeyError) else error
                raise DataError(f"{self._where(index)}, column {name!r}: {problem}.") from None
        return tuple(cells)

    def read(self, indices: Block, place: Place) -> Block:
        return indices.map_rows(lambda _, row: self._row(int(row[0])), len(self.columns), CALL)


class TFRecordDataset(FileDataset):
    """The `Example` records of TFRecord files. It needs the packages protobuf and google-crc32c.

    `dataset_files` is a path, a glob pattern or a list of them. The columns are those of `columns_list`, or else those
    of `schema`, or else the first record's features, sorted by name. A feature is a vector of int64, of float32, or
    for bytes of uint8. `schema`, a `Schema` or its file, gives other types and shapes, and its "numRows" is the default
    of `num_samples`. A type of "string" reads bytes as UTF-8.

    The rows are shuffled unless `shuffle=False`. `num_shards` and `shard_id` give each process of a job an equal share
    of the rows, whatever `shard_equal_rows` is. Every checksum is checked.

    With a `compression_type` of "GZIP" or "ZLIB", the files are first unpacked into the temporary folder.
    """

    def __init__(
        self,
        dataset_files: arguments.Paths,
        schema: Schema | arguments.PathLike | None = None,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        shard_equal_rows: bool = False,
        cache: None = None,
        compression_type: str | None = None,
    ) -> None:
        check.choice("compression_type", compression_type, (None, "", *_WINDOW_BITS))
        schema = schema if isinstance(schema, Schema | None) else Schema(schema)
        num_samples = num_samples or (schema.num_rows if schema else None)
        sampler = choose_sampler(CALL, None, num_samples, shuffle, num_shards, shard_id, RangeShardSampler)
        table = ExampleTable(sorted(find_files(CALL, dataset_files)), schema, columns_list, compression_type)
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache})
