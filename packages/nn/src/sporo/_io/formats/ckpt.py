"""MindSpore's `.ckpt` format."""

import math
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from sporo._core.extension import FileName, as_dtype, numpy_type, replacing
from sporo._io.files import FormatError, reading, report_wrong_checksum
from sporo._io.formats.checkpoint import Allocator, Checkpoint, Content, Filter, bytes_of, dense, known_version
from sporo._io.formats.deferring import OpenFile
from sporo._io.protobuf import Span, bytes_field, int_field

PIECE_SIZE = 512 * 2**20  # a larger tensor is written as several entries
MAX_AXES = 64  # NumPy's limit

# The fields of the file's one message. MindSpore knows the first, and skips the others.
_ENTRY, _HEADER, _EXTRA_ENTRY = 1, 1000, 1001
_CRC_MARK, _CRC_DIGITS = b"crc_num", 10
_TRAILER_SIZE = len(_CRC_MARK) + _CRC_DIGITS

_TYPES = "Bool Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 Float16 BFloat16 Float32 Float64 Complex64 Complex128"
_TYPE_NAMES = {name.lower(): name for name in _TYPES.split()}  # by NumPy's name


def write_ckpt(path: FileName, checkpoint: Checkpoint) -> None:
    """Write a file that MindSpore loads too. If that fails, `path` is as it was."""
    with replacing(path) as temporary, open(temporary, "r+b") as file:
        file.write(_header(0, checkpoint))
        for name, value in checkpoint.values.items():
            file.writelines(_encode(name, value))
        size = file.tell()
        file.seek(0)
        file.write(_header(size + _TRAILER_SIZE * checkpoint.crc, checkpoint))
        if checkpoint.crc:
            trailer = _trailer(Span(file, 0, size))
            file.seek(size)
            file.write(trailer)


def _header(file_size: int, checkpoint: Checkpoint) -> bytes:
    """Its own size does not depend on `file_size`, so it can be filled in last."""
    state = b"" if checkpoint.random_state is None else bytes_field(3, struct.pack("<2q", *checkpoint.random_state))
    state += bytes_field(4, checkpoint.other_streams.encode()) if checkpoint.other_streams else b""
    return bytes_field(_HEADER, int_field(1, checkpoint.version) + bytes_field(2, struct.pack("<Q", file_size)) + state)


def _encode(name: str, value: Content) -> Iterator[bytes | memoryview]:
    """The entries of one value: for each, its framing and then its content, which is not copied."""
    if isinstance(value, str):  # MindSpore reads a NumPy string, which holds at least one character
        dims, type_name, content = (0,), "str", memoryview((value or "\0").encode("utf-32-le"))
    else:
        array = dense(value)
        if array.dtype.name not in _TYPE_NAMES:
            raise TypeError(f"Cannot save '{name}': a checkpoint holds numbers and strings, not {array.dtype}.")
        dims, type_name, content = array.shape, _TYPE_NAMES[array.dtype.name], bytes_of(array)
    # MindSpore would load the shape (0,) as a scalar, and refuse the whole file for a complex tensor.
    field = _EXTRA_ENTRY if (dims == (0,) and not content.nbytes) or type_name.startswith("Complex") else _ENTRY
    description = b"".join(int_field(1, size) for size in dims) + bytes_field(2, type_name.encode())
    for start in range(0, content.nbytes or 1, PIECE_SIZE):
        piece = content[start : start + PIECE_SIZE]
        tensor = bytes_field(2, description + bytes_field(3, b"", piece.nbytes), piece.nbytes)
        yield bytes_field(field, bytes_field(1, name.encode()) + tensor, piece.nbytes)
        yield piece


def _trailer(covered: Span) -> bytes:
    checksum, step = 0, 2**18
    for start in range(covered.start, covered.end, step):
        checksum = zlib.crc32(Span(covered.file, start, min(start + step, covered.end)).read(), checksum)
    return _CRC_MARK + checksum.to_bytes(_CRC_DIGITS, "big")


@dataclass
class _Entry:
    """A value whose content is still in the file."""

    name: str
    dims: list[int]
    type_name: str
    pieces: list[Span]


def read_ckpt(
    path: FileName,
    wanted: Filter = lambda name: True,
    empty: Allocator = np.empty,
    salvages: bool = False,
    defers: bool = False,
) -> Checkpoint:
    """Read the `wanted` values straight into arrays from `empty`. A cut or corrupt file is a ValueError that names it.

    With `salvages`, a wrong checksum is only a warning. With `defers`, arrays are checked and then left in the file.
    """
    with open(path, "rb") as file, reading(path, ".ckpt"):
        whole = Span(file, 0, file.seek(0, os.SEEK_END))
        entries: list[_Entry] = []
        position, has_header, version, random_state, crc, streams = 0, False, 1, None, False, ""
        while position < whole.end:
            rest = Span(file, position, whole.end)
            if crc := rest.size == _TRAILER_SIZE and rest.read().startswith(_CRC_MARK):
                if rest.read() != _trailer(Span(file, 0, position)):
                    report_wrong_checksum(path, salvages)
                break
            number, value, position = whole.field_at(position)
            if number == _HEADER:
                has_header, (version, random_state, streams) = True, _read_header(_span(value), whole.size)
            elif number in (_ENTRY, _EXTRA_ENTRY):
                entries.append(_read_entry(_span(value)))
            elif has_header:  # skipping it would turn one damaged byte into a missing tensor
                raise FormatError(f"it has an unknown field before byte {position}, so it is corrupt")
        if not entries and not has_header:
            raise FormatError("it holds no checkpoint entry" if whole.size else "it is empty")
        kept = OpenFile(file, path) if defers else None
        values = {entry.name: _load(entry, empty, kept) for entry in _join_pieces(entries) if wanted(entry.name)}
        return Checkpoint(values, random_state, crc, streams, version)


def _span(value: int | Span | None) -> Span:
    if not isinstance(value, Span):
        raise FormatError("a field is missing or of the wrong kind, so it is corrupt")
    return value


def _read_header(header: Span, file_size: int) -> tuple[int, Any, str]:
    """Check the file against its header, and return the version, the random state and the other streams."""

    def unpack(layout: str, number: int) -> tuple[int, ...]:
        content = _span(fields.get(number))
        if content.size != struct.calcsize(layout):
            raise FormatError("its header is corrupt")
        return struct.unpack(layout, content.read())

    fields = dict(header.fields())
    if not isinstance(fields.get(1), int):
        raise FormatError("its header is corrupt")
    version = known_version(fields[1])
    (written_size,) = unpack("<Q", 2)
    if written_size != file_size:
        raise FormatError(f"it was written with {written_size} bytes but has {file_size}, so it is cut or corrupt")
    streams = _span(fields[4]).read().decode() if 4 in fields else ""
    return version, unpack("<2q", 3) if 3 in fields else None, streams


def _read_entry(message: Span) -> _Entry:
    fields = dict(message.fields())
    name = _span(fields.get(1)).read().decode()
    if 3 in fields:
        raise FormatError(f"'{name}' is a MapParameter, which sporo does not provide")
    dims: list[int] = []
    parts = {}
    for number, value in _span(fields.get(2)).fields():
        if number == 1:
            dims += islice(value.varints(), MAX_AXES + 1) if isinstance(value, Span) else [value]
            if len(dims) > MAX_AXES:
                raise FormatError(f"'{name}' has more than {MAX_AXES} axes")
        else:
            parts[number] = value
    return _Entry(name, dims, _span(parts.get(2)).read().decode(), [_span(parts.get(3))])


def _join_pieces(entries: list[_Entry]) -> list[_Entry]:
    joined: dict[str, _Entry] = {}
    for entry in entries:
        first = joined.setdefault(entry.name, entry)
        if first is not entry:
            if (first.dims, first.type_name) != (entry.dims, entry.type_name):
                raise FormatError(f"it holds two different values named '{entry.name}'")
            first.pieces += entry.pieces
    return list(joined.values())


def _load(entry: _Entry, empty: Allocator, kept: OpenFile | None) -> Content:
    if entry.type_name == "str":
        return b"".join(piece.read() for piece in entry.pieces).decode("utf-32-le").rstrip("\0")
    if entry.type_name not in _TYPE_NAMES.values():
        raise FormatError(f"'{entry.name}' has the type {entry.type_name[:40]!r}, which sporo does not provide")
    dtype, size = numpy_type(as_dtype(entry.type_name.lower())), sum(piece.size for piece in entry.pieces)
    shape = () if entry.dims == [0] and size else tuple(entry.dims)  # MindSpore 1.x wrote a scalar so
    if math.prod(shape) * dtype.itemsize != size or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise FormatError(f"'{entry.name}' claims to be {dtype} of shape {shape} but has {size} bytes")
    array = empty(shape, dtype)
    unfilled = bytes_of(array)
    for piece in entry.pieces:
        piece.read_into(unfilled[: piece.size])
        unfilled = unfilled[piece.size :]
    if dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
        raise FormatError(f"'{entry.name}' holds a truth value that is neither 0 nor 1")
    return array if kept is None else kept.left(array, entry.pieces)
