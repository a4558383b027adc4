"""Starting the ranks through mpiexec, and watching them."""

from __future__ import annotations

import argparse
import json
import os
import re
import selectors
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

from sporo._cli.run import aliased_environment
from sporo.parallel._launch import rank
from sporo.parallel._launch.options import parse

_ENDING = re.compile(re.escape(rank.MARK) + rb"(\d+) (\d+) (.*)")
_LAST_WORDS = 0.3  # seconds for ranks that fail together to say why
_AFTER_INTERRUPT = 8.0  # seconds for the ranks to finish a step and a checkpoint
_AFTER_TERMINATE = 2.0

Command = tuple[list[str], dict[str, str]]  # with what it adds to the environment


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    folder = Path(options.log_dir).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        commands = _commands(options, folder)
        if not options.join and _detach(folder / "scheduler.log"):
            return 0
        count = options.local_worker_num if options.is_one_node_of_several else options.worker_num
        return _Watch(commands, count).status()
    except OSError as error:
        print(f"sporo launch: {error}", file=sys.stderr)
        return 2


def _commands(options: argparse.Namespace, folder: Path) -> list[Command]:
    settings = rank.Settings(
        str(folder), options.worker_log_name or "worker", options.tail_worker_log, options.bind_core
    )
    each_rank = [sys.executable, rank.__file__, json.dumps(settings), *options.program]
    shared = {"MS_TOPO_TIMEOUT": str(options.cluster_time_out), "MS_WORKER_NUM": str(options.worker_num)}
    if not options.is_one_node_of_several:
        # UCX and libfabric would listen on every interface.
        private = {} if options.hosts else {"MPI_LOCALNRANKS": str(options.worker_num)}
        return [([*_mpiexec(options), "-n", str(options.worker_num), *each_rank], shared | private)]
    count = options.local_worker_num
    shared |= {"MS_SCHED_HOST": options.master_addr, "MS_SCHED_PORT": str(options.master_port)}
    places = [{"RANK_ID": options.node_rank * count + local, "DEVICE_ID": local} for local in range(count)]
    shared["LOCAL_WORLD_SIZE"] = str(count)
    return [(each_rank, shared | {name: str(value) for name, value in place.items()}) for place in places]


def _mpiexec(options: argparse.Namespace) -> list[str]:
    """On one host, MPICH's gforker: its usual mpiexec listens on every interface."""
    command = shlex.split(options.mpiexec or "")
    names = command[:1] or [*["mpiexec.gforker"] * (not options.hosts), "mpiexec"]
    folders = (sysconfig.get_path("scripts"), None)
    found = [path for folder in folders for name in names if (path := shutil.which(name, path=folder))]
    if not found:
        raise FileNotFoundError(f"there is no {names[-1]}. Install the mpich wheel, or name one with --mpiexec.")
    hosts = ",".join(f"{host}:{count}" for host, count in options.hosts or ())
    return [found[0], *command[1:], *["-host", hosts] * bool(hosts)]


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
    """Each rank's relay reports its end on stderr, which is more than every mpiexec's status tells."""

    def __init__(self, commands: Sequence[Command], rank_count: int) -> None:
        self.unfinished, self.failure = rank_count, 0
        self.signals: list[tuple[float, int]] = []  # to send, and when
        self.processes: list[subprocess.Popen[bytes]] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        self.processes += [_started(*command) for command in commands]

    def _on_signal(self, number: int, frame: Any) -> None:
        is_first_interrupt = number == signal.SIGINT and not self.failure
        self.signals += [(0.0, signal.SIGINT)] * is_first_interrupt
        self._fail(128 + number, _AFTER_INTERRUPT if is_first_interrupt else 0.0)

    def _fail(self, status: int, delay: float) -> None:
        self.failure, due = self.failure or status, time.monotonic() + delay
        self.signals += [(due, signal.SIGTERM), (due + _AFTER_TERMINATE, signal.SIGKILL)]

    def _take(self, line: bytes) -> None:
        ending = _ENDING.search(line)
        if ending is None:
            if not self.failure or line.startswith(b"[") and not re.match(rb"\[\d+\]\d|\[\D", line):  # noqa: RUF021
                rank.write_all(2, line)  # after a failure, what mpiexec adds is only noise
        elif not int(ending[2]):
            self.unfinished -= 1
        elif not self.failure:
            rank.write_all(2, b"sporo launch: rank %s %s\n" % (ending[1], ending[3]))
            self._fail(int(ending[2]), _LAST_WORDS)

    def status(self) -> int:
        with selectors.DefaultSelector() as selector:
            for process in self.processes:
                selector.register(process.stderr, selectors.EVENT_READ, rank.Lines())  # type: ignore[arg-type]
            while selector.get_map():
                events = selector.select(0.05)
                for key, _ in events:
                    data = os.read(key.fd, 1 << 16)
                    for line in key.data.completed_by(data):
                        self._take(line)
                    if not data:
                        selector.unregister(key.fileobj)
                self._send_due_signals()
                if not events and all(process.poll() is not None for process in self.processes):
                    break
        statuses = [abs(process.wait()) for process in self.processes]
        if self.unfinished and not self.failure:
            rank.write_all(2, b"sporo launch: %d of the ranks did not run to their end.\n" % self.unfinished)
        return self.failure or max(*statuses, bool(self.unfinished))

    def _send_due_signals(self) -> None:
        for due, number in sorted(self.signals):
            if due <= time.monotonic():
                self.signals.remove((due, number))
                for process in self.processes:
                    process.send_signal(number)


def _started(command: list[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
    environment = {"PYTHONUNBUFFERED": "1", **aliased_environment(), **variables}
    return subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: rank.die_with_parent(signal.SIGTERM),  # noqa: PLW1509  # this process has no other thread
    )
