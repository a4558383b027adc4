"""One rank, as mpiexec starts it. It forks: the child runs the user's program, and the parent relays its output.

It is run by its path and imports only the standard library, so that the relay stays small.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import ctypes
import json
import os
import runpy
import select
import selectors
import signal
import socket
import sys
import time
from pathlib import Path
from typing import NamedTuple, NoReturn

MARK = b"\0rank ended "  # opens the line that tells the launcher a rank's number, its status and some words
AFTER_INTERRUPT = 8.0  # seconds for the ranks to finish a step and a checkpoint
RESTARTS = "SPORO_RESTART_COUNT"  # the variable that tells how many attempts have come before this one
_LONGEST_LINE = 1 << 16
_PR_SET_PDEATHSIG = 1


class Settings(NamedTuple):
    log_folder: str
    log_name: str
    shown_ranks: list[int] | None
    binds_cores: bool
    program: list[str]  # not on mpiexec's command line, where a colon has a meaning
    channels: list[int]  # for stdout, stderr and interrupts, if the launcher's own descriptors can be inherited


class Lines:
    """Cuts a stream after each line. A progress bar's carriage return ends one too."""

    def __init__(self) -> None:
        self.rest = b""

    def completed_by(self, data: bytes) -> list[bytes]:
        lines = (self.rest + data).splitlines(keepends=True)
        is_open = bool(lines) and not lines[-1].endswith((b"\n", b"\r"))
        self.rest = lines.pop() if is_open else b""
        if self.rest and (not data or len(self.rest) > _LONGEST_LINE):
            lines, self.rest = [*lines, self.rest + b"\n"], b""
        return lines


def write_all(descriptor: int, data: bytes) -> None:
    """A reader that has gone, as `head` does, must not end the training."""
    with contextlib.suppress(BrokenPipeError):
        while data:
            data = data[os.write(descriptor, data) :]


def die_with_parent(number: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))


def _first_of(*variables: str) -> int:
    return int(next(os.environ[name] for name in variables if name in os.environ))


def _take_place(binds_cores: bool) -> int:
    """Set the variables that msrun's programs read, and take a share of this machine's cores."""
    rank = _first_of("PMI_RANK", "OMPI_COMM_WORLD_RANK", "RANK_ID")
    local = _first_of("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "PMI_RANK", "DEVICE_ID")
    neighbours = _first_of("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "LOCAL_WORLD_SIZE", "MS_WORKER_NUM")
    os.environ.update(RANK_ID=str(rank), MS_NODE_ID=str(rank), DEVICE_ID=str(local), MS_ROLE="MS_WORKER")
    os.environ["RANK_SIZE"] = os.environ["MS_WORKER_NUM"]
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else range(os.cpu_count() or 1)
    share = len(cores) // neighbours
    if binds_cores and share and sys.platform == "linux":
        os.sched_setaffinity(0, cores[local * share : (local + 1) * share])
    os.environ.setdefault("OMP_NUM_THREADS", str(max(share, 1)))  # for NumPy's BLAS
    return rank


def _run(program: list[str]) -> None:
    """Run it as Python would, but let an exit with a failing status reach `sys.excepthook` as an error does."""
    status, process = 0, os.getpid()
    atexit.register(lambda: os._exit(status) if status and os.getpid() == process else None)  # it runs last
    try:
        if program[0] == "-m":
            sys.path[0], sys.argv = os.getcwd(), program[1:]
            runpy.run_module(program[1], run_name="__main__", alter_sys=True)
        elif _is_python(program[0]):
            sys.path[0], sys.argv = str(Path(program[0]).resolve().parent), program
            runpy.run_path(program[0], run_name="__main__")
        else:
            os.execvp(program[0], program)
    except BaseException as error:
        code = error.code if isinstance(error, SystemExit) else 130 if isinstance(error, KeyboardInterrupt) else 1
        if code in (None, 0):
            return
        status = code if isinstance(code, int) and 0 < code < 256 else 1
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals["__name__"] in ("runpy", "__main__"):
            if frames.tb_frame.f_globals["__name__"] == "__main__" and frames.tb_frame.f_globals is not globals():
                break
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)


def _is_python(path: str) -> bool:
    return path.endswith(".py") or (os.path.isfile(path) and not os.access(path, os.X_OK))


class Relay:
    """Writes the rank's output to its log, and passes it on with the rank's number before each line."""

    def __init__(self, rank: int, settings: Settings) -> None:
        name = settings.log_name.replace("{hostname}", socket.gethostname())
        self.rank, self.path = rank, Path(settings.log_folder, f"{name}_{rank}.log")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        restarts = int(os.environ.get(RESTARTS, "0"))
        self.log = self.path.open("ab" if restarts else "wb", buffering=0)
        if restarts:
            self._pass_on(2, b"\n--- restart %d ---\n" % restarts, [])
        self.interrupts = settings.channels[2:]
        self.is_shown = settings.shown_ranks is None or rank in settings.shown_ranks
        self.hidden_errors: collections.deque[bytes] = collections.deque(maxlen=60)

    def follow(self, child: int, pipes: dict[int, int]) -> NoReturn:
        signal.signal(signal.SIGINT, lambda *_: os.kill(child, signal.SIGINT))
        for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._end(child, 128 + number))
        die_with_parent(signal.SIGTERM)
        status = self._copy_output(child, pipes)
        words = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        status = 128 - status if status < 0 else status
        if status:
            write_all(2, b"".join(self.hidden_errors))
        write_all(2, MARK + f"{self.rank} {status} {words}. Its log is {self.path}.\n".encode())
        if status:  # the launcher ends the job. mpiexec would, with much noise, and before the others' time is up
            time.sleep(AFTER_INTERRUPT + 3)
        self._end(child, status)

    def _copy_output(self, child: int, pipes: dict[int, int]) -> int:
        """Until the child has ended and its pipes are drained. Something that it started may hold them open."""
        status, deadline = None, float("inf")
        with selectors.DefaultSelector() as selector:
            for pipe, stream in pipes.items():
                selector.register(pipe, selectors.EVENT_READ, (stream, Lines()))
            while time.monotonic() < deadline and (selector.get_map() or status is None):
                for key, _ in selector.select(0.2 if selector.get_map() else 0.005):
                    data = os.read(key.fd, 1 << 16)
                    self._pass_on(key.data[0], data, key.data[1].completed_by(data))
                    if not data:
                        selector.unregister(key.fd)
                if status is None and self.interrupts and select.select(self.interrupts, [], [], 0)[0]:
                    self._interrupt(child)
                if status is None and (ended := os.waitpid(child, os.WNOHANG))[0]:
                    status, deadline = os.waitstatus_to_exitcode(ended[1]), time.monotonic() + 1
        return status or 0

    def _interrupt(self, child: int) -> None:
        """The launcher writes a byte for each rank. If it has died, there is none, and a signal is on its way."""
        if os.read(self.interrupts.pop(), 1):
            os.kill(child, signal.SIGINT)

    def _pass_on(self, stream: int, data: bytes, lines: list[bytes]) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the log, not the run
            self.log.write(data)
        for line in [b"[%d] %s" % (self.rank, line) for line in lines]:
            if self.is_shown:
                write_all(stream, line)
            elif stream == 2:
                self.hidden_errors.append(line)

    def _end(self, child: int, status: int) -> NoReturn:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)  # with whatever it has started
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)
        os._exit(status)


def main() -> None:
    settings = Settings(*json.loads(sys.argv[1]))
    for stream, channel in zip((1, 2), settings.channels, strict=False):
        os.dup2(channel, stream)  # mpiexec would cut the ranks' lines into each other
        os.close(channel)
    relay = Relay(_take_place(settings.binds_cores), settings)
    pipes = {stream: os.pipe() for stream in (1, 2)}
    if child := os.fork():
        for _, writing in pipes.values():
            os.close(writing)
        relay.follow(child, {reading: stream for stream, (reading, _) in pipes.items()})
    os.setpgid(0, 0)
    die_with_parent(signal.SIGKILL)
    relay.log.close()
    for stream, ends in pipes.items():
        os.dup2(ends[1], stream)
        for end in ends:
            os.close(end)
    _run(settings.program)


if __name__ == "__main__":
    main()
