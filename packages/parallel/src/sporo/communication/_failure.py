"""Ending the whole job when one rank fails. Left alone, the others would wait for it in their next collective."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, NamedTuple, NoReturn

_GRACE = 3.0  # seconds in which a failed rank may finish its files


class _Exit(NamedTuple):
    """A call of `sys.exit`. It has ended the program if the outermost frame has not moved on since."""

    status: Any
    stack: str
    outermost: FrameType
    position: int


class ExitGuard:
    """Has this process call `leave` at a clean exit, and `abort` with its status at any other."""

    def __init__(self, rank: int, leave: Callable[[], None], abort: Callable[[int], None]) -> None:
        self.rank, self.leave, self.abort, self.process = rank, leave, abort, os.getpid()
        self.has_failed = False
        self.last_exit: _Exit | None = None
        self.show, self.plain_exit = sys.excepthook, sys.exit
        vars(sys).update(excepthook=self.on_uncaught, exit=self.exit)
        atexit.register(self.on_exit)

    def exit(self, status: Any = None, /) -> NoReturn:
        """Python tells no exit handler the status, so it is noted here."""
        self.last_exit = None
        if status not in (None, 0) and threading.current_thread() is threading.main_thread():
            *_, (frame, _) = traceback.walk_stack(sys._getframe())
            self.last_exit = _Exit(status, "".join(traceback.format_stack()[:-1]), frame, frame.f_lasti)
        self.plain_exit(status)

    def on_uncaught(self, kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        self.show(kind, error, frames)
        if os.getpid() == self.process:  # and not a forked worker
            self._fail(error.code if isinstance(error, SystemExit) else 1)

    def on_exit(self) -> None:
        if os.getpid() != self.process or self.has_failed:
            return
        if (last := self.last_exit) is not None and last.outermost.f_lasti == last.position:
            print(f"Traceback (most recent call last):\n{last.stack}SystemExit: {last.status}", file=sys.stderr)
            self._fail(last.status, is_exiting=True)
        else:
            self.leave()

    def _fail(self, code: Any, is_exiting: bool = False) -> None:
        self.has_failed, status = True, code if isinstance(code, int) and 0 < code < 256 else 1
        print(f"Rank {self.rank} has failed, which ends the job.", file=sys.stderr, flush=True)
        sys.stdout.flush()
        if not is_exiting:
            timer = threading.Timer(_GRACE, os._exit, [status])  # a thread that never ends would hold up the exit
            timer.daemon = True
            timer.start()
        self.abort(status)
