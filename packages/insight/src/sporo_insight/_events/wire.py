"""Protobuf's wire format, for MindSpore's messages, whose classes come only with MindSpore."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            return (value + 2**63) % 2**64 - 2**63, at + place + 1
    raise ValueError("a number is cut short")


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        value: Any
        if key & 7 == 0:
            value, at = _varint(data, at)
        elif key & 7 == 2:
            size, at = _varint(data, at)
            if not 0 <= size <= len(data) - at:
                raise ValueError("a field is cut short")
            value, at = data[at : at + size], at + size
        else:
            form = struct.Struct({1: "<d", 5: "<f"}[key & 7])
            (value,), at = form.unpack_from(data, at), at + form.size
        yield key >> 3, value


class Message:
    """A message's fields by number."""

    def __init__(self, data: bytes) -> None:
        self.fields: defaultdict[int, list[Any]] = defaultdict(list)
        for number, value in _fields(data):
            self.fields[number].append(value)

    def __contains__(self, number: int) -> bool:
        return bool(self.fields[number])

    def get(self, number: int, default: Any = 0) -> Any:
        return self.fields[number][-1] if number in self else default

    def text(self, number: int) -> str:
        return self.get(number, b"").decode(errors="replace")

    def child(self, number: int) -> "Message":
        return Message(self.get(number, b""))

    def children(self, number: int) -> list["Message"]:
        return [Message(each) for each in self.fields[number]]

    def integers(self, number: int) -> list[int]:
        """A repeated field, packed or not."""
        found = []
        for each in self.fields[number]:
            if isinstance(each, int):
                found.append(each)
                continue
            at = 0
            while at < len(each):
                value, at = _varint(each, at)
                found.append(value)
        return found
