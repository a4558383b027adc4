"""Ending the whole job when one rank fails. Left alone, the others would wait for it in their next collective."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from types import TracebackType

GRACE = 3.0  # seconds in which a failed rank may finish its files


def guard_exit(rank: int, leave: Callable[[], None], abort: Callable[[int], None]) -> None:
    """Have this process call `leave` at a clean exit, and `abort` with its status after an uncaught exception."""
    process, show, has_failed = os.getpid(), sys.excepthook, threading.Event()

    def on_uncaught(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if os.getpid() != process:  # a forked worker
            show(kind, error, traceback)
            return
        has_failed.set()
        print(f"Rank {rank} has failed, which ends the job.", file=sys.stderr)
        show(kind, error, traceback)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        status = exit_status(error)
        timer = threading.Timer(GRACE, os._exit, [status])  # a thread that never ends would hold up the exit
        timer.daemon = True
        timer.start()
        abort(status)

    def on_exit() -> None:
        if os.getpid() == process and not has_failed.is_set():
            leave()

    sys.excepthook = on_uncaught
    atexit.register(on_exit)


def exit_status(error: BaseException) -> int:
    code = error.code if isinstance(error, SystemExit) else None
    return code if isinstance(code, int) and 0 < code < 256 else 1
