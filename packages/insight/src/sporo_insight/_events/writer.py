"""Appending to an event file from a thread of its own."""

import atexit
import contextlib
import errno
import functools
import itertools
import os
import platform
import struct
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from sporo_insight._events.framing import framed
from sporo_insight._events.items import Item

WRITE_SECONDS = 0.5
BACKLOG_BYTES = 256 << 20  # beyond this, the caller waits for the disk
_numbers = itertools.count()
_importing = threading.RLock()
if hasattr(os, "register_at_fork"):  # a data worker must not inherit half of an import
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


def first_payload(time: float) -> bytes:
    """The event that opens a file, with its wall_time and file_version. Spelled out, so that it needs no import."""
    return b"\x09" + struct.pack("<d", time) + b"\x1a\x0dbrain.Event:2"


@functools.cache
def _encoder() -> Callable[[float, int, Item], list[bytes]]:
    """Protobuf and tensorboardX are slow to import, so the thread does that while training runs."""
    with _importing:
        from sporo_insight._events.encoding import payloads
    return payloads


class EventWriter:
    """Encodes and writes what it is given every half second, and keeps the file's time fresh while it is open.

    A failure costs only the items that it hit. It reaches the caller at its next call: as one warning, or with
    `is_strict` as a RuntimeError. `also` is called on the thread with each step and item.
    """

    def __init__(
        self,
        folder: Path,
        prefix: str = "events",
        suffix: str = "",
        max_size: int | None = None,
        is_strict: bool = False,
        also: Callable[[int, Item], None] | None = None,
    ) -> None:
        name = f"{prefix}.out.tfevents.{int(time.time())}.{platform.node()}.{os.getpid()}.{next(_numbers)}{suffix}"
        self.path, self._max_size, self._is_strict, self._also = folder / name, max_size, is_strict, also
        self._waiting: deque[tuple[float, int, Item]] = deque()
        self._backlog = self._size = 0
        self._failure: Exception | None = None
        self._has_warned, self._process, self._began = False, os.getpid(), time.time()
        self._lock, self._closing = threading.Lock(), threading.Event()
        try:
            self._append(b"")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            self._failure = error
        self._thread = threading.Thread(target=self._work, name="summary writer", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def add(self, step: int, items: Iterable[Item]) -> None:
        """Arrays must not change afterwards. A value may be a function, which the thread calls."""
        now = time.time()
        for item in items:
            self._waiting.append((now, step, item))
            parts = item.value if isinstance(item.value, tuple) else (item.value,)
            self._backlog += sum(getattr(each, "nbytes", 0) for each in parts)
        if self._backlog > BACKLOG_BYTES:
            self._write()
        self._report()

    def flush(self) -> None:
        self._write()
        self._report()

    def close(self) -> None:
        if self._closing.is_set() or os.getpid() != self._process:  # a forked child has no thread to stop
            return
        self._closing.set()
        self._thread.join()
        atexit.unregister(self.close)
        self._waiting.append((time.time(), 0, Item("stop", "", None)))
        self.flush()

    def _report(self) -> None:
        if self._failure is None:
            return
        failure, self._failure = self._failure, None
        message = f"Some summaries were not written to {self.path}: {failure}."
        if self._is_strict:
            raise RuntimeError(message) from failure
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{message} Training goes on.", RuntimeWarning, stacklevel=4)

    def _work(self) -> None:
        while not self._closing.wait(WRITE_SECONDS):
            self._write()
            with contextlib.suppress(OSError):
                os.utime(self.path)  # tells a slow run from a killed one

    def _write(self) -> None:
        with self._lock:
            self._backlog, records = 0, list[bytes]()
            for _ in range(len(self._waiting)):
                moment, step, item = self._waiting.popleft()
                try:
                    item = item._replace(value=item.value()) if callable(item.value) else item
                    records += map(framed, _encoder()(moment, step, item))
                    if self._also:
                        self._also(step, item)
                except Exception as error:
                    self._failure = error
                if item.kind != "scalar" and threading.current_thread() is self._thread:
                    time.sleep(0)  # or a step that has ended would wait 5 ms for the interpreter
            if self._max_size is not None:
                room = self._max_size - self._size
                fitting = [size for size in itertools.accumulate(map(len, records)) if size <= room]
                if len(fitting) < len(records):
                    self._failure = OSError(f"the file has reached max_file_size={self._max_size}")
                del records[len(fitting) :]
            try:
                if records:
                    self._append(b"".join(records))
            except OSError as error:
                self._failure = error

    def _append(self, records: bytes) -> None:
        """Write all of it or none, so that the file stays whole if space comes back. A deleted file is begun again."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "ab", buffering=0) as file:
            size = file.tell()
            left = memoryview(records if size else framed(first_payload(self._began)) + records)
            try:
                while left:
                    left = left[file.write(left) :]
            except OSError:
                file.truncate(size)
                raise
            self._size = file.tell()
