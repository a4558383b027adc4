"""All that differs between operating systems, which is mostly how a worker process starts and how it ends."""

from __future__ import annotations

import contextlib
import mmap
import os
import signal
import stat
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NoReturn

START_METHODS = ("fork", "spawn") if hasattr(os, "fork") else ("spawn",)  # the first is the default
POLL_SECONDS = 0.25


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hold_during_forks(lock: Any) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def wait_for_end_of(parent: int) -> None:
    if sys.platform == "win32":
        import _winapi

        with contextlib.suppress(OSError):  # it has ended already
            _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)


def spawn(command: list[str], environment: dict[str, str], connection: Any, size: int) -> tuple[Any, mmap.mmap]:
    """Start a process that Ctrl-C does not reach, and share `size` bytes with it.

    The command gets two more arguments, which the process passes to `inherited`.
    """
    import subprocess

    link = connection.fileno()
    with contextlib.ExitStack() as stack:
        options: dict[str, Any]
        if sys.platform == "win32":
            name = f"sporo-{os.urandom(16).hex()}"
            memory = mmap.mmap(-1, size, name)
            os.set_handle_inheritable(link, True)
            startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [link]})
            options = {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        else:
            file = stack.enter_context(_nameless_file())
            file.truncate(size)
            name, memory = str(file.fileno()), mmap.mmap(file.fileno(), size)
            options = {"pass_fds": [link, file.fileno()], "start_new_session": True}
        arguments = [*command, str(link), f"{name}:{size}"]
        return subprocess.Popen(arguments, stdin=subprocess.DEVNULL, env=environment, **options), memory


def _nameless_file() -> IO[bytes]:
    import tempfile

    return open(os.memfd_create("sporo"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def inherited(link: str, shared: str) -> tuple[Any, mmap.mmap]:
    """In a spawned process: its connection and its shared memory."""
    from multiprocessing import connection

    name, size = shared.split(":")
    if sys.platform == "win32":
        return connection.PipeConnection(int(link)), mmap.mmap(-1, int(size), name)
    return connection.Connection(int(link)), mmap.mmap(int(name), int(size))


class Fork:
    """A forked child, with the methods of `subprocess.Popen` that a pool needs.

    It runs `life`, which gets a function that gives the child its own position in each open file.
    """

    def __init__(self, life: Callable[[Callable[[], None]], NoReturn]) -> None:
        self.lock = threading.Lock()
        self.code: int | None = None
        positions = _positions_of_open_files()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns about any fork beside threads
            self.pid = os.fork()
        if self.pid == 0:
            life(lambda: _reopen(positions))

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def _reap(self, options: int) -> int | None:
        with self.lock:
            if self.code is None:
                try:
                    pid, status = os.waitpid(self.pid, options)
                    self.code = os.waitstatus_to_exitcode(status) if pid else None
                except ChildProcessError:  # other code has taken its status; Popen also says 0 then
                    self.code = 0
            return self.code

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.code is None:
                os.kill(self.pid, signal.SIGKILL)


def _positions_of_open_files() -> dict[int, int]:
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


def _reopen(positions: dict[int, int]) -> None:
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
