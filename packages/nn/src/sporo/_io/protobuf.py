"""Protobuf's wire format, over a file. The library would hold a whole message in memory, twice, and stop at 2 GiB."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from sporo._io.files import FormatError

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


def varint(number: int) -> bytes:
    """Encode a number that is not negative."""
    low, high = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + varint(high) if high else bytes([low])


def int_field(number: int, value: int) -> bytes:
    return varint(number << 3 | _VARINT) + varint(value % 2**64)


def bytes_field(number: int, start: bytes, more: int = 0) -> bytes:
    """A field whose content is `start`, and then `more` bytes that the caller writes."""
    return varint(number << 3 | _BYTES) + varint(len(start) + more) + start


@dataclass(frozen=True)
class Span:
    """Bytes of a file that have not been read yet: a string, a packed list or a message."""

    file: BinaryIO
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def read(self) -> bytearray:
        content = bytearray(self.size)
        self.read_into(memoryview(content))
        return content

    def read_into(self, target: memoryview) -> None:
        self.file.seek(self.start)
        if self.file.readinto(target) != self.size:  # type: ignore[attr-defined]
            raise FormatError("it became shorter while it was being read")

    def varints(self) -> Iterator[int]:
        position = self.start
        while position < self.end:
            value, position = self._varint_at(position)
            yield value

    def fields(self) -> Iterator[tuple[int, "int | Span"]]:
        """Each field's number, with its value if that is a varint, or else where its content lies."""
        position = self.start
        while position < self.end:
            number, value, position = self.field_at(position)
            yield number, value

    def field_at(self, start: int) -> tuple[int, "int | Span", int]:
        """One field's number and value, and where the next starts."""
        key, position = self._varint_at(start)
        number, wire = key >> 3, key & 7
        if number == 0 or wire not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
            raise FormatError(f"byte {start} does not start a field, so the file is corrupt or of another kind")
        if wire == _VARINT:
            return number, *self._varint_at(position)
        size, position = self._varint_at(position) if wire == _BYTES else (8 if wire == _FIXED64 else 4, position)
        if size > self.end - position:
            left = self.end - position
            raise FormatError(
                f"the field at byte {start} claims {size} bytes but {left} are left, so it is cut or corrupt"
            )
        return number, Span(self.file, position, position + size), position + size

    def _varint_at(self, position: int) -> tuple[int, int]:
        self.file.seek(position)
        value = 0
        for count, byte in enumerate(self.file.read(min(10, self.end - position))):
            value |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                return value, position + count + 1
        raise FormatError(f"the number at byte {position} has no end, so the file is cut or corrupt")
