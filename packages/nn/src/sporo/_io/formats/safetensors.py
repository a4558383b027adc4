"""The safetensors format. Strings and the random state travel in the metadata."""

import json
import math
import os
import re
import zlib
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from sporo._core.extension import Deferred, FileName, as_dtype, numpy_type, replacing
from sporo._io.files import FormatError, reading, report_wrong_checksum
from sporo._io.formats.checkpoint import Allocator, Checkpoint, Content, Filter, bytes_of, dense, known_version
from sporo._io.formats.deferring import OpenFile
from sporo._io.protobuf import Span

_CRC, _HEADER_CRC, _RANDOM_STATE, _TEXT = "crc_num", "sporo.header_crc", "sporo.random_state", "sporo.text."
_STREAMS, _VERSION = "sporo.other_streams", "sporo.format_version"
_LARGEST_COUNT = 2**26  # bounds the work that a few bytes of a file can ask for
_LARGEST_HEADER = 100_000_000  # bytes; the library reads no more
_TYPES = {  # in the order in which the library stores tensors, which keeps each aligned
    "U64": "uint64", "I64": "int64", "F64": "float64", "C64": "complex64", "F32": "float32", "U32": "uint32",
    "I32": "int32", "BF16": "bfloat16", "F16": "float16", "U16": "uint16", "I16": "int16", "I8": "int8", "U8": "uint8",
    "BOOL": "bool",
}  # fmt: skip


class _Checksums:
    """MindSpore's checksum of the tensors' names and bytes, and sporo's of all that it leaves out."""

    def __init__(self) -> None:
        self.crc = 0
        self.descriptions: list[tuple[object, ...]] = []

    def add(self, name: str, array: np.ndarray) -> None:
        """Tensors come in order of name. For MindSpore, an integer scalar n counts as n zero bytes."""
        is_count = array.ndim == 0 and array.dtype.kind in "iu" and 0 <= int(array) < _LARGEST_COUNT
        self.crc = zlib.crc32(bytes(int(array)) if is_count else bytes_of(array), zlib.crc32(name.encode(), self.crc))
        self.descriptions.append((name, array.dtype.name, array.shape))

    def entries(self, metadata: dict[str, str]) -> dict[str, str]:
        """What the metadata of a whole file holds."""
        ours = sorted(item for item in metadata.items() if item[0].startswith("sporo.") and item[0] != _HEADER_CRC)
        header = json.dumps([self.crc, self.descriptions, ours], separators=(",", ":"))
        return {_CRC: str(self.crc), _HEADER_CRC: str(zlib.crc32(header.encode()))}


def write_safetensors(path: FileName, checkpoint: Checkpoint) -> None:
    """Write a file that MindSpore and PyTorch load too. If that fails, `path` is as it was."""
    arrays, metadata = {}, {"format": "ms"}
    for name, value in checkpoint.values.items():
        if isinstance(value, str):
            metadata[_TEXT + name] = value
        elif name == "__metadata__":
            raise ValueError(f"Cannot save '{os.fspath(path)}': safetensors reserves the name '{name}'.")
        elif value.dtype.name in _TYPES.values():
            arrays[name] = value
        else:
            raise TypeError(f"Cannot save '{name}': safetensors cannot hold {value.dtype}.")
    if checkpoint.random_state is not None:
        metadata[_RANDOM_STATE] = "{} {}".format(*checkpoint.random_state)
    if checkpoint.other_streams:
        metadata[_STREAMS] = checkpoint.other_streams
    if checkpoint.version > 1:
        metadata[_VERSION] = str(checkpoint.version)
    if checkpoint.crc:  # last, since it covers the rest of the metadata
        checksums = _Checksums()
        for name in sorted(arrays):
            checksums.add(name, dense(arrays[name]))
        metadata |= checksums.entries(metadata)
    # The library's writer needs all the arrays at once.
    entries = _entries(arrays)
    header = json.dumps({"__metadata__": metadata} | entries, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > _LARGEST_HEADER:
        raise OSError(f"Cannot save '{os.fspath(path)}': its names and strings take over 100 MB; save a .ckpt.")
    with replacing(path) as temporary, open(temporary, "r+b") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for name in entries:
            file.write(bytes_of(dense(arrays[name])))


def _entries(arrays: dict[str, np.ndarray | Deferred]) -> dict[str, Any]:
    """The header's description of each array, in the order of their bytes."""
    entries, end, names = {}, 0, sorted(arrays)
    types = {name: arrays[name].dtype.name for name in names}
    for code, type_name in _TYPES.items():
        for name in [name for name in names if types[name] == type_name]:
            shape = arrays[name].shape
            start, end = end, end + math.prod(shape) * arrays[name].dtype.itemsize
            entries[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
    return entries


def read_safetensors(
    path: FileName,
    wanted: Filter = lambda name: True,
    empty: Allocator = np.empty,
    salvages: bool = False,
    defers: bool = False,
) -> Checkpoint:
    """Read the `wanted` values straight into arrays from `empty`. A cut or corrupt file is a ValueError that names it.

    With `salvages`, a wrong checksum is only a warning. With `defers`, arrays are checked and then left in the file.
    """
    with open(path, "rb") as file, reading(path, "safetensors", SafetensorError):
        # The library checks the header, but could only read into arrays of its own, which would need a second copy.
        with safe_open(path, "numpy", backend="pread"):
            start = 8 + int.from_bytes(file.read(8), "little")
            entries = json.loads(file.read(start - 8))
        metadata, checksums = entries.pop("__metadata__", None) or {}, _Checksums()
        stated = metadata.get(_VERSION, "1")
        version = known_version(int(stated) if re.fullmatch("[0-9]{1,9}", stated) else stated[:20])
        written = {key: metadata[key] for key in (_CRC, _HEADER_CRC) if key in metadata}
        values: dict[str, Content] = {}
        kept = OpenFile(file, path) if defers else None
        for name, entry in sorted(entries.items()):
            is_wanted = wanted(name)
            if is_wanted or written:
                array = _array_for(name, entry, empty)
                span = Span(file, *(start + offset for offset in entry["data_offsets"]))
                span.read_into(bytes_of(array))
                if written:
                    checksums.add(name, array)
                if is_wanted:
                    values[name] = array if kept is None else kept.left(array, [span])
        if not written.items() <= checksums.entries(metadata).items():
            report_wrong_checksum(path, salvages)
        texts = {key.removeprefix(_TEXT): text for key, text in sorted(metadata.items()) if key.startswith(_TEXT)}
        values.update((name, text) for name, text in texts.items() if wanted(name))
        random_state = _random_state(metadata[_RANDOM_STATE]) if _RANDOM_STATE in metadata else None
        return Checkpoint(values, random_state, bool(written), metadata.get(_STREAMS, ""), version)


def _array_for(name: str, entry: dict[str, Any], empty: Allocator) -> np.ndarray:
    if entry["dtype"] not in _TYPES:
        raise FormatError(f"'{name}' has the type {entry['dtype']}, which sporo does not provide")
    try:
        return empty(tuple(entry["shape"]), numpy_type(as_dtype(_TYPES[entry["dtype"]])))
    except (ValueError, OverflowError) as error:  # a shape that NumPy cannot have
        raise FormatError(f"'{name}': {error}") from None


def _random_state(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(-?\d{1,19}) (-?\d{1,19})", text)
    if not match or not all(-(2**63) <= int(number) < 2**63 for number in match.groups()):
        raise FormatError("its random state is corrupt")
    return int(match[1]), int(match[2])
