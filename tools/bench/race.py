"""Runs workers in interleaved rounds. All but the one being timed are stopped, so no spinning thread steals a core."""

import contextlib
import json
import os
import select
import signal
import statistics
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from frameworks import Unavailable, failure

WORKER = str(Path(__file__).with_name("worker.py"))
PATIENCE = 900  # seconds for one reply; compiling is slow


@dataclass
class Entry:
    """One variant of one row of a table, and what was measured."""

    framework: str
    row: str
    variant: str
    command: list[str]
    version: str = ""
    losses: list[float] = field(default_factory=list)
    first_step: float = 0.0  # seconds
    memory: int = 0  # the peak, in bytes above the level after import
    traces: int = 0  # of sporo's jit
    weights: int = 0  # bytes
    divergence: float | None = None  # of a language model's predictions from those in float32
    times: list[float] = field(default_factory=list)
    error: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.times)


class Worker(contextlib.ExitStack):
    """The process of an Entry. A failure is noted in the Entry, and ends its turns."""

    def __init__(self, entry: Entry) -> None:
        super().__init__()
        self.entry = entry
        self.log = self.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        folder = self.enter_context(tempfile.TemporaryDirectory())  # for what frameworks drop where they run
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.process = self.enter_context(subprocess.Popen(entry.command, 0, cwd=folder, process_group=0, **pipes))
        self.callback(self.send_signal, signal.SIGKILL)

    def send_signal(self, number: int) -> None:
        if self.process.returncode is None:
            os.killpg(self.process.pid, number)

    def wait_until_ready(self) -> None:
        if reply := self.ask(""):
            vars(self.entry).update(reply)

    def take_turn(self, seconds: float) -> None:
        if not self.entry.error and (reply := self.ask(f"{seconds}\n")):
            self.entry.times.append(reply)

    def ask(self, request: str):
        self.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # reading tells why
            self.process.stdin.write(request.encode())
        try:
            return self.read_reply()
        except Unavailable as error:
            self.entry.error = str(error)
        finally:
            self.send_signal(signal.SIGSTOP)

    def read_reply(self):
        if not select.select([self.process.stdout], [], [], PATIENCE)[0]:
            raise Unavailable(f"no reply in {PATIENCE} s")
        if line := self.process.stdout.readline():
            return json.loads(line)
        status = self.process.wait()
        self.log.seek(0)
        raise Unavailable(failure(self.log.read(), status))


def race(entries: list[Entry], rounds: int, seconds: float) -> None:
    """Fill in the times of each entry. The order rotates, so that drift in the machine's speed hits all alike."""
    with contextlib.ExitStack() as stack:
        workers = []
        for entry in entries:
            if not entry.error:
                workers.append(stack.enter_context(Worker(entry)))
                workers[-1].wait_until_ready()
        for _ in range(rounds):
            for worker in workers:
                worker.take_turn(seconds)
            workers = workers[1:] + workers[:1]
