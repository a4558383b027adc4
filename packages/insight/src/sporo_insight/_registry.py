"""This user's live servers.

Each holds a lock on a file of its own, and ends when that file is removed. So stopping one sends no signal, and a
file that a killed server left behind, which nobody locks, can harm no process.
"""

import contextlib
import dataclasses
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@dataclasses.dataclass
class Entry:
    address: str
    port: int
    base: str
    process: int

    @property
    def path(self) -> Path:
        return state_folder() / f"{self.port}-{self.process}.json"


def state_folder() -> Path:
    folder = Path(
        os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "sporo-insight", os.uname().nodename
    )
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


@contextlib.contextmanager
def listed(entry: Entry) -> Iterator[Path]:
    """List this process as a server, and give the file to watch. Its lock is held until it exits."""
    path = entry.path
    descriptor = os.open(path.with_suffix(".new"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.write(descriptor, json.dumps(dataclasses.asdict(entry)).encode())
    path.with_suffix(".new").replace(path)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def _is_locked(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def live_entries() -> list[Entry]:
    entries = []
    for path in state_folder().glob("*.json"):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            if _is_locked(file):
                entries.append(Entry(**json.load(file)))
            else:
                path.unlink()
    return sorted(entries, key=lambda entry: entry.port)


def stop(entry: Entry, seconds: float = 30) -> bool:
    """Ask a server to end, and wait for that."""
    deadline = time.monotonic() + seconds
    with contextlib.suppress(FileNotFoundError), entry.path.open("rb") as file:
        entry.path.unlink()
        while _is_locked(file):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
    return True
