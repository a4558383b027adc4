"""A MindRecord schema, and how it turns a record into bytes and back.

A record has two parts. Numbers and strings form a MessagePack map, the raw part. Bytes and arrays follow one another
in the blob part, each after its length if there are several.
"""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from sporo.dataset import _arguments as arguments

NUMBER_TYPES = ("int32", "int64", "float32", "float64")
CODE_SHIFTS = np.array([6, 4, 2, 0], np.uint8)


def pack_integers(values: NDArray[Any]) -> bytes:
    """A count, then two bits for each value that give its width (1, 2, 4 or 8 bytes), then the values."""
    values = values.astype("<i8").ravel()
    codes = np.searchsorted([2**7, 2**15, 2**31], np.where(values < 0, ~values, values), "right")
    widths = (np.pad(codes, (0, -len(codes) % 4)).reshape(-1, 4) << CODE_SHIFTS).sum(1).astype(np.uint8)
    digits = values.view(np.uint8).reshape(-1, 8)[np.arange(8) < (1 << codes)[:, None]]
    return len(values).to_bytes(4, "big") + widths.tobytes() + digits.tobytes()


def unpack_integers(data: bytes) -> NDArray[np.int64]:
    count = int.from_bytes(data[:4], "big")
    if count > len(data):
        raise ValueError(f"{len(data)} bytes cannot hold {count} integers")
    body = np.frombuffer(data, np.uint8, offset=4)
    table, digits = np.split(body, [-(-count // 4)])
    widths = 1 << (table[:, None] >> CODE_SHIFTS & 3).ravel()[:count].astype(np.int64)
    wide = np.zeros((count, 8), np.uint8)
    if len(digits) != widths.sum():
        raise ValueError("the integers do not fill their field")
    wide[np.arange(8) >= 8 - widths[:, None]] = digits  # at the high end, so that the shift extends the sign
    return wide.view("<i8").ravel() >> 8 * (8 - widths)


class Schema:
    def __init__(self, fields: Any, blob_fields: Sequence[str] | None = None, packs_integers: bool = True) -> None:
        if not isinstance(fields, Mapping) or not fields:
            raise ValueError(f"a schema is a dict such as {{'label': {{'type': 'int32'}}}}, not {fields!r:.80}.")
        for name, field in fields.items():
            check_field(name, field)
        self.fields = {name: dict(fields[name]) for name in sorted(fields)}
        self.blob_fields = [name for name, field in self.fields.items() if "shape" in field or field["type"] == "bytes"]
        if blob_fields is not None:
            if sorted(blob_fields) != self.blob_fields:
                raise ValueError(f"the blob fields {blob_fields} do not match the schema")
            self.blob_fields = list(blob_fields)
        self.raw_fields = [name for name in self.fields if name not in self.blob_fields]
        self.packs_integers = packs_integers

    def select(self, call: str, columns: Any) -> list[str]:
        names = list(self.fields)
        return [names[i] for i in arguments.positions(call, columns or names, names)]

    def encode(self, record: Mapping[str, Any]) -> tuple[dict[str, Any], bytes, bytes]:
        """The checked numbers and strings, the raw part and the blob part."""
        values = {name: checked_value(name, field, record) for name, field in self.fields.items()}
        plain, parts = {name: values[name] for name in self.raw_fields}, []
        for name in self.blob_fields:
            value = values[name]
            if not isinstance(value, bytes):
                value = pack_integers(value) if value.dtype.kind == "i" else value.tobytes()
            parts += [len(value).to_bytes(8, "big"), value] if len(self.blob_fields) > 1 else [value]
        return plain, msgpack.packb(plain), b"".join(parts) if parts else bytes(4)

    def decode(self, raw: bytes, blob: bytes) -> dict[str, Any]:
        plain = msgpack.unpackb(raw) if self.raw_fields else {}
        record = {name: checked_value(name, self.fields[name], plain) for name in self.raw_fields}
        start = 0
        for name in self.blob_fields:
            size, field = len(blob), self.fields[name]
            if len(self.blob_fields) > 1:
                size, start = int.from_bytes(blob[start : start + 8], "big"), start + 8
            if start + size > len(blob):
                raise ValueError(f"field {name!r} runs past the end of the record")
            data, start = blob[start : start + size], start + size
            if field["type"] == "bytes":
                record[name] = data
            else:
                packed = self.packs_integers and field["type"].startswith("int")
                values = unpack_integers(data) if packed else np.frombuffer(data, field["type"])
                record[name] = values.astype(field["type"]).reshape(field["shape"])
        return record


def check_field(name: Any, field: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
        raise ValueError(f"a field name has only ASCII letters, digits and '_', not {name!r}.")
    if not isinstance(field, Mapping) or field.get("type") not in (*NUMBER_TYPES, "string", "bytes"):
        raise ValueError(f"field {name!r} needs a 'type' of string, bytes or {', '.join(NUMBER_TYPES)}: {field!r}.")
    if set(field) - {"type", "shape"} or ("shape" in field and field["type"] not in NUMBER_TYPES):
        raise ValueError(f"field {name!r} may have a 'type', and a 'shape' if it holds numbers, but is {field!r}.")
    shape = field.get("shape", [])
    if not isinstance(shape, list | tuple) or not all(isinstance(size, int) and size >= -1 for size in shape):
        raise ValueError(f"the shape of field {name!r} must be a list of sizes or -1, not {shape!r}.")


def checked_value(name: str, field: Mapping[str, Any], record: Any) -> Any:
    if not isinstance(record, Mapping) or name not in record:
        raise ValueError(f"field {name!r} is missing")
    value, kind = record[name], field["type"]
    if kind in NUMBER_TYPES and "shape" in field:
        array = np.asarray(value)
        if array.size and array.dtype.kind not in ("biu" if kind.startswith("int") else "biuf"):
            raise ValueError(f"field {name!r} holds {kind}, not {array.dtype}")
        if kind.startswith("int") and (array.astype(kind) != array).any():
            raise ValueError(f"field {name!r} has a value that does not fit {kind}")
        return array.astype(kind).reshape(field["shape"])
    if kind == "bytes" and isinstance(value, bytes | bytearray):
        return bytes(value)
    if kind == "string" and isinstance(value, str):
        return str(value)
    if kind.startswith("float") and isinstance(value, numbers.Real):
        return float(value)
    if kind.startswith("int") and isinstance(value, numbers.Integral):
        if not np.iinfo(kind).min <= int(value) <= np.iinfo(kind).max:
            raise ValueError(f"field {name!r} has the value {value}, which does not fit {kind}")
        return int(value)
    raise ValueError(f"field {name!r} holds {kind}, not {value!r:.60}")
