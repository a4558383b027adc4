"""Giving a forked worker its own position in each file that its parent has open."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator


def positions_of_open_files() -> dict[int, int]:
    """Where each file that this process can read stands, by its descriptor. Standard output and error are left out."""
    import fcntl

    outputs, positions = list(_identities([1, 2])), {}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # another thread may have closed it
            status = os.fstat(descriptor)
            is_read = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
            if stat.S_ISREG(status.st_mode) and is_read and (status.st_dev, status.st_ino) not in outputs:
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions


def _identities(descriptors: Iterable[int]) -> Iterator[tuple[int, int]]:
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            yield os.fstat(descriptor).st_dev, os.fstat(descriptor).st_ino


def reopen(positions: dict[int, int]) -> None:
    """In a forked child: open each file again, since a position is otherwise shared with the parent and its workers."""
    import fcntl

    for descriptor, position in positions.items():
        try:
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
        except OSError:  # it was closed before the fork
            continue
        if sys.platform == "darwin":
            path = os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        else:
            path = f"/proc/self/fd/{descriptor}"  # which also opens a file that has been deleted
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            own = os.open(path, flags)
            os.lseek(own, position, os.SEEK_SET)
            os.dup2(own, descriptor, os.get_inheritable(descriptor))
            os.close(own)
