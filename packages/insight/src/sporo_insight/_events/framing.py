"""Records: a length, its checksum, a payload and its checksum. Short ones are found and checked as arrays."""

import dataclasses
import functools
import struct
from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sporo_insight._events.items import Array

HEADER, FOOTER = 12, 4
_SHORT = 256  # a payload below this size, as a scalar's is
_MANY = 64  # with fewer records of one size, a loop is quicker than arrays
_POLYNOMIAL = 0x82F63B78  # Castagnoli's, reflected


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", _masked(google_crc32c.value(data)))


def framed(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return b"".join([length, _checksum(length), payload, _checksum(payload)])


def declared_size(data: bytes, at: int = 0) -> int | None:
    """The size of the payload whose header is at `at`, or None if no valid header is there."""
    length = data[at : at + 8]
    return int.from_bytes(length, "little") if data[at + 8 : at + HEADER] == _checksum(length) else None


def payload_at(data: bytes, at: int, size: int) -> bytes | None:
    """The payload of the record at `at`, or None if it is damaged."""
    end = at + HEADER + size
    payload = data[at + HEADER : end]
    return payload if data[end : end + FOOTER] == _checksum(payload) else None


@dataclasses.dataclass
class Scan:
    """The sound records in some bytes."""

    singles: list[tuple[int, bytes]] = dataclasses.field(default_factory=list)  # a position and a payload
    blocks: list[tuple[Array, Array]] = dataclasses.field(default_factory=list)  # positions, and a payload a row
    damaged: list[int] = dataclasses.field(default_factory=list)  # where something was skipped
    end: int = 0  # what lies beyond is not a whole record yet


def scan(data: bytes) -> Scan:
    """Find every whole record. After damage, reading goes on at the next valid header."""
    result, at = Scan(), 0
    starts, sizes = _short_records(data)
    ends = starts + sizes + (HEADER + FOOTER)
    chain_ends = np.append(np.flatnonzero(ends[:-1] != starts[1:]), len(starts) - 1)
    is_taken = np.zeros(len(starts), bool)
    while at + HEADER <= len(data):
        first = starts.searchsorted(at)
        if first < len(starts) and starts[first] == at:
            last = chain_ends[chain_ends.searchsorted(first)]
            is_taken[first:last] = True  # each is followed by a valid header, so the last one is the next to judge
            at = int(starts[last])
        size = declared_size(data, at)
        if size is not None and at + HEADER + size + FOOTER > len(data):
            break
        if size is not None and (payload := payload_at(data, at, size)) is not None:
            result.singles.append((at, payload))
            at += HEADER + size + FOOTER
        else:
            result.damaged.append(at)
            at = next_header(data, at + 1) or max(at + 1, len(data) - HEADER + 1)
    result.end = at
    _check_short(data, starts[is_taken], sizes[is_taken], result)
    return result


def next_header(data: bytes, at: int) -> int | None:
    """The first valid header from `at` on. The upper half of a length is zero, which leaves few places to try."""
    for start in range(at, len(data) - HEADER + 1, 4096):
        window = data[start : start + 4096 + HEADER - 1]
        lengths = _at_every_byte(window, "<u8")[: len(window) - HEADER + 1]
        for offset in np.flatnonzero((lengths > 0) & (lengths < 2**32)).tolist():
            if declared_size(window, offset) is not None:
                return start + offset
    return None


def _at_every_byte(data: bytes, dtype: str) -> Array:
    return np.ndarray(max(len(data) - np.dtype(dtype).itemsize + 1, 0), dtype, data, strides=(1,))


def _short_records(data: bytes) -> tuple[Array, Array]:
    """Where valid headers of short records lie, and the sizes. Some may be inside another record's payload."""
    lengths = _at_every_byte(data, "<u8")[: max(len(data) - HEADER + 1, 0)]
    starts = np.flatnonzero(lengths < _SHORT)
    sizes = lengths[starts].astype(np.intp)
    is_valid = _at_every_byte(data, "<u4")[starts + 8] == _header_checksums()[sizes]
    return starts[is_valid], sizes[is_valid]


def _check_short(data: bytes, starts: Array, sizes: Array, result: Scan) -> None:
    for size, positions in _by_size(starts, sizes):
        if len(positions) < _MANY:
            payloads = [(at, payload_at(data, at, size)) for at in positions.tolist()]
            result.singles += [(at, payload) for at, payload in payloads if payload is not None]
            result.damaged += [at for at, payload in payloads if payload is None]
        else:
            rows = sliding_window_view(np.frombuffer(data, np.uint8), size)[positions + HEADER]
            is_sound = _masked(_crc_of_rows(rows)) == _at_every_byte(data, "<u4")[positions + HEADER + size]
            result.blocks.append((positions, rows) if is_sound.all() else (positions[is_sound], rows[is_sound]))
            result.damaged += positions[~is_sound].tolist()


def _by_size(starts: Array, sizes: Array) -> Iterator[tuple[int, Array]]:
    return ((size, starts[sizes == size]) for size in np.flatnonzero(np.bincount(sizes)).tolist())


def _crc_of_rows(rows: Array) -> Array:
    crc, even = np.full(len(rows), 0xFFFFFFFF, np.uint32), rows.shape[1] & ~1
    for column in rows[:, :even].view("<u2").T:
        crc = _crc_table(16).take(crc.astype(np.uint16) ^ column) ^ (crc >> 16)
    for column in rows[:, even:].T:
        crc = _crc_table(8).take(crc.astype(np.uint8) ^ column) ^ (crc >> 8)
    return ~crc


@functools.cache
def _crc_table(bits: int) -> Array:
    table = np.arange(1 << bits, dtype=np.uint32)
    for _ in range(bits):
        table = (table >> 1) ^ ((table & 1) * np.uint32(_POLYNOMIAL))
    return table


@functools.cache
def _header_checksums() -> Array:
    return np.frombuffer(b"".join(_checksum(struct.pack("<Q", size)) for size in range(_SHORT)), "<u4")
