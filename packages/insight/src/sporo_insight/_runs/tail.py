"""Following one event file as it grows."""

import dataclasses
import os
import stat
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from sporo_insight._events import framing
from sporo_insight._events.bulk import Points, split_scalars
from sporo_insight._events.items import Event, Item
from sporo_insight._events.mindspore import MindSporeDecoder
from sporo_insight._events.tensorboard import TensorBoardDecoder

CHUNK = 2 << 20
_IDENTITY = framing.HEADER + 9  # the opening bytes, which hold the time of the first event
_OPENING = 192  # bytes, which reach the tag of the event after the version
_MALFORMED = (DecodeError, ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


def is_event_file(name: str) -> bool:
    return ("tfevents" in name or ".events.summary." in name) and not name.endswith((".profile-empty", ".tmp"))


def open_inside(base: Path, path: Path) -> IO[bytes]:
    """Open a plain file, unless links lead it out of `base`."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(base):
        raise PermissionError(0, "it links to a place outside the base folder")
    if not stat.S_ISREG(real.stat().st_mode):
        raise PermissionError(0, "it is not a plain file")
    return real.open("rb")


class Placed(NamedTuple):
    """An item other than a scalar, and where its record begins."""

    position: int
    step: int
    time: float
    item: Item


@dataclasses.dataclass
class Batch:
    points: defaultdict[str, list[Points]] = dataclasses.field(default_factory=lambda: defaultdict(list))
    others: list[Placed] = dataclasses.field(default_factory=list)


class Tail:
    def __init__(self, base: Path, path: Path) -> None:
        self.base, self.path = base, path
        self.offset = self.size = self.damaged = 0
        self.modified, self.is_closed, self.problem = 0.0, False, ""
        self.is_stuck = False  # its size is as it was a look ago, so a part of a record is not just being written
        self._opening, self._damage_end = b"", -1
        self._unfinished = self._searched = -1  # where a record waits for its end, and how far it has been searched
        self._decoder: MindSporeDecoder | TensorBoardDecoder = TensorBoardDecoder()

    @property
    def began(self) -> float:
        has_time = self._opening[framing.HEADER : framing.HEADER + 1] == b"\x09" and len(self._opening) >= _IDENTITY
        return struct.unpack_from("<d", self._opening, framing.HEADER + 1)[0] if has_time else self.modified

    @property
    def opens_with_hparams(self) -> bool:
        return b"_hparams_/" in self._opening

    def look(self) -> bool:
        """Note the file's size and time. False if it is no longer the file that has been read."""
        try:
            with open_inside(self.base, self.path) as file:
                status, opening = os.fstat(file.fileno()), file.read(_OPENING)
        except OSError as error:
            self.problem = f"cannot be read: {error.strerror}"
            return not self.offset
        is_same = status.st_size >= self.offset and opening.startswith(self._opening)
        if not self.offset:
            version = opening[:64]
            is_theirs = b"MindSpore.Event" in version or (
                ".events.summary." in self.path.name and b"brain" not in version
            )
            self._decoder = MindSporeDecoder() if is_theirs else TensorBoardDecoder()
        self.is_stuck = status.st_size == self.size
        self._opening, self.size, self.modified, self.problem = opening, status.st_size, status.st_mtime, ""
        return is_same

    def read_new(self) -> Iterator[Batch]:
        """What has been added, up to the size that `look` saw. A record that is not whole yet waits."""
        if self.problem or self.size - self.offset < framing.HEADER:
            return
        try:
            with open_inside(self.base, self.path) as file:
                while self.size - self.offset >= framing.HEADER and (data := self._next_chunk(file)):
                    scan = framing.scan(data)
                    batch = self._decoded(scan)
                    self._count(scan, data)
                    self.offset += scan.end
                    yield batch
                    if not scan.end:
                        return
        except OSError as error:
            self.problem = f"cannot be read: {error.strerror}"

    def _next_chunk(self, file: IO[bytes]) -> bytes:
        while True:
            left = self.size - self.offset
            size = framing.declared_size(os.pread(file.fileno(), framing.HEADER, self.offset)) or 0
            whole = framing.HEADER + size + framing.FOOTER
            if not size or whole <= left:
                return os.pread(file.fileno(), min(max(CHUNK, whole), left), self.offset)
            if not self._skip_unfinished(file):
                return b""

    def _skip_unfinished(self, file: IO[bytes]) -> bool:
        """A record that is still not whole at a second look, and has another after it, has lost bytes for good."""
        if self._unfinished != self.offset and not self.is_stuck:
            self._unfinished = self.offset
            return False
        for start in range(max(self._searched, self.offset + 1), self.size - framing.HEADER + 1, CHUNK):
            data = os.pread(file.fileno(), min(CHUNK + framing.HEADER - 1, self.size - start), start)
            if (found := framing.next_header(data, 0)) is not None:
                self.offset, self.damaged = start + found, self.damaged + 1
                return True
        self._searched = self.size - framing.HEADER + 1
        return False

    def _count(self, scan: framing.Scan, data: bytes) -> None:
        """One stretch of rubbish counts once, however many chunks it spans."""
        self.damaged += sum(self.offset + at != self._damage_end for at in scan.damaged)
        if scan.damaged and framing.next_header(data, max(scan.damaged) + 1) is None:
            self._damage_end = self.offset + scan.end

    def _decoded(self, scan: framing.Scan) -> Batch:
        batch, singles = Batch(), scan.singles
        for positions, rows in scan.blocks:
            found, others = split_scalars(positions, rows, self._decoder.scalar_key)
            singles += others
            for tag, points in found:
                batch.points[tag].append(points)
        loose = defaultdict(list)
        for at, payload in sorted(singles):
            event = self._event(payload)
            if event is None:
                self.damaged += 1
                continue
            for item in event.items:
                if item.kind == "scalar":
                    loose[item.tag].append((at, event.step, event.time, item.value))
                else:
                    batch.others.append(Placed(at, event.step, event.time, item))
                self.is_closed = item.kind == "stop"
        for tag, listed in loose.items():
            batch.points[tag].append(Points(*map(np.array, zip(*listed, strict=True))))
        for parts in batch.points.values():
            parts[:] = [each._replace(positions=each.positions + self.offset) for each in parts]
        batch.others = [each._replace(position=each.position + self.offset) for each in batch.others]
        return batch

    def _event(self, payload: bytes) -> Event | None:
        try:
            return self._decoder.decode(payload)
        except (*_MALFORMED, struct.error):
            return None

    def value_at(self, position: int, kind: str, tag: str) -> Any:
        """Read one item again. None if the file has changed."""
        try:
            with open_inside(self.base, self.path) as file:
                size = framing.declared_size(os.pread(file.fileno(), framing.HEADER, position))
                if size is None or size > self.size:
                    return None
                record = os.pread(file.fileno(), framing.HEADER + size + framing.FOOTER, position)
        except OSError:
            return None
        event = self._event(framing.payload_at(record, 0, size) or b"")
        return next((item.value for item in (event.items if event else ()) if item[:2] == (kind, tag)), None)
