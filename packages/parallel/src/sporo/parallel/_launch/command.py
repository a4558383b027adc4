"""Starting the ranks through mpiexec, and watching them."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sporo._core.extension import aliased_environment
from sporo.parallel._launch import rank
from sporo.parallel._launch.options import parse

_ENDING = re.compile(re.escape(rank.MARK) + rb"(\d+) (\d+) (.*)")
_LAST_WORDS = 0.3  # seconds for ranks that fail together to say why
_AFTER_TERMINATE = 2.0
_GFORKER = "mpiexec.gforker"
_USAGE_ERROR = 2  # argparse's status


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    folder = Path(options.log_dir).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"the logs cannot be written in {folder}; choose a --log_dir.")
        mpiexec = [] if options.is_one_node_of_several else [*_mpiexec(options), "-n", str(options.worker_num)]
        if not options.join and _detach(folder / "scheduler.log"):
            return 0
        return _last_status(options, mpiexec, folder)
    except OSError as error:
        print(f"sporo launch: {error}", file=sys.stderr)
        return _USAGE_ERROR


def _last_status(options: argparse.Namespace, mpiexec: list[str], folder: Path) -> int:
    """Run the job, and again after a failure, unless the user has ended it or has called the program wrongly."""
    names, is_direct = (str(folder), options.worker_log_name or "worker"), not mpiexec or mpiexec[0].endswith(_GFORKER)
    restarts, received = 0, list[int]()
    while True:
        places = _places(options, restarts)
        with contextlib.closing(_Watch(options.worker_num if mpiexec else len(places), is_direct, received)) as watch:
            shown = options.tail_worker_log
            settings = rank.Settings(*names, shown, options.bind_core, options.program, watch.channels)
            status = watch.status([*mpiexec, sys.executable, rank.__file__, json.dumps(settings)], places)
        if received or status in (0, _USAGE_ERROR) or restarts == options.max_restarts:
            return status
        restarts += 1
        news = f"the job failed with status {status}. Restart {restarts} of {options.max_restarts}."
        rank.write_all(2, f"sporo launch: {news}\n".encode())


def _places(options: argparse.Namespace, restarts: int) -> list[dict[str, Any]]:
    """The variables of each process to start: one mpiexec, or else this machine's ranks."""
    shared = {"MS_TOPO_TIMEOUT": options.cluster_time_out, "MS_WORKER_NUM": options.worker_num, rank.RESTARTS: restarts}
    if not options.is_one_node_of_several:
        return [shared if options.hosts else shared | {"MPI_LOCALNRANKS": options.worker_num}]
    count = options.local_worker_num
    shared |= {"MS_SCHED_HOST": options.master_addr, "MS_SCHED_PORT": options.master_port, "LOCAL_WORLD_SIZE": count}
    return [shared | {"RANK_ID": options.node_rank * count + local, "DEVICE_ID": local} for local in range(count)]


def _mpiexec(options: argparse.Namespace) -> list[str]:
    """On one host, MPICH's gforker. Its usual mpiexec listens on every interface, so the user must ask for that."""
    command = shlex.split(options.mpiexec or "")
    name = command[0] if command else "mpiexec" if options.hosts else _GFORKER
    found = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    if not found:
        risk = ", and another mpiexec may listen on every network interface" * (name == _GFORKER)
        raise FileNotFoundError(f"there is no {name}{risk}. Install the mpich wheel, or name one with --mpiexec.")
    hosts = ",".join(f"{host}:{count}" for host, count in options.hosts or ())
    return [found, *command[1:], *["-host", hosts] * bool(hosts)]


def _detach(log: Path) -> bool:
    """Go on in a process of its own. True in the one that the user started."""
    with log.open("wb") as file:
        if process := os.fork():
            print(f"The job runs in the background, as process {process}. Its output goes to {log}.")
            return True
        os.setsid()
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    return False


class _Watch:
    """Each rank's relay reports its end among its errors, which is more than every mpiexec's status tells."""

    def __init__(self, rank_count: int, is_direct: bool, received: list[int]) -> None:
        self.running, self.failure = rank_count, 0
        self.received = received  # the signals that the launcher has had, in this attempt or since the last
        self.signals: list[tuple[float, int]] = []  # to send, and when
        self.processes: list[subprocess.Popen[bytes]] = []
        self.errors, self.interrupts, self.complaints = os.pipe(), os.pipe(), os.pipe()  # the last is mpiexec's own
        self.channels = [os.dup(1), self.errors[1], self.interrupts[0]] if is_direct else []

    def close(self) -> None:
        own_output, self.channels = self.channels[:1], []
        for descriptor in (*own_output, self.errors[0], self.complaints[0], *self.interrupts):
            os.close(descriptor)

    def _on_signal(self, number: int, frame: Any) -> None:
        self.received.append(number)
        is_first_interrupt = number == signal.SIGINT and not self.failure
        if is_first_interrupt and self.channels:
            os.write(self.interrupts[1], bytes(self.running))  # gforker would allow the ranks only a second
        elif is_first_interrupt:
            self.signals.append((0.0, signal.SIGINT))
        self._fail(128 + number, rank.AFTER_INTERRUPT if is_first_interrupt else 0.0)

    def _fail(self, status: int, delay: float) -> None:
        self.failure, due = self.failure or status, time.monotonic() + delay
        patience = 0.2 if self.channels and sys.platform == "linux" else _AFTER_TERMINATE  # relays notice its death
        self.signals += [(due, signal.SIGTERM), (due + patience, signal.SIGKILL)]

    def _take(self, line: bytes) -> None:
        ending = _ENDING.search(line)
        if ending is None:
            if not self.failure or re.match(rb"\[\d+\] ", line):  # after a failure, what mpiexec adds is only noise
                rank.write_all(2, line)
            return
        self.running -= 1
        if int(ending[2]) and not self.failure:
            rank.write_all(2, b"sporo launch: rank %s %s\n" % (ending[1], ending[3]))
            self._fail(int(ending[2]), _LAST_WORDS)
        elif self.failure and not self.running:
            self._fail(self.failure, 0.0)

    def status(self, command: list[str], places: Sequence[dict[str, Any]]) -> int:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        if self.received:
            return 128 + self.received[0]
        self.processes += [self._started(command, variables) for variables in places]
        streams = {reading: rank.Lines() for reading, _ in (self.errors, self.complaints)}
        for _, writing in (self.errors, self.complaints):
            os.close(writing)
        while True:  # the pipe of errors closes with the last relay, which has ended its rank by then
            has_ended = all(process.poll() is not None for process in self.processes)
            ready = select.select(list(streams), [], [], 0.02)[0]
            for pipe in ready:
                data = os.read(pipe, 1 << 16)
                for line in (streams[pipe] if data else streams.pop(pipe)).completed_by(data):
                    self._take(line)
            self._send_due_signals()
            if has_ended and not ready and self.errors[0] not in streams:
                break
        if self.running and not self.failure:
            rank.write_all(2, b"sporo launch: %d of the ranks did not run to their end.\n" % self.running)
        return self.failure or max(int(self.running > 0), *[abs(process.returncode) for process in self.processes])

    def _send_due_signals(self) -> None:
        for due, number in sorted(self.signals):
            if due <= time.monotonic():
                self.signals.remove((due, number))
                for process in self.processes:
                    process.send_signal(number)

    def _started(self, command: list[str], variables: dict[str, Any]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            env={"PYTHONUNBUFFERED": "1"} | aliased_environment() | {name: str(v) for name, v in variables.items()},
            stdin=subprocess.DEVNULL,
            stderr=self.complaints[1],
            pass_fds=self.channels,
            start_new_session=True,
            preexec_fn=lambda: rank.die_with_parent(signal.SIGTERM),  # noqa: PLW1509  # it takes no lock
        )
