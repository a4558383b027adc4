"""All the runs under a folder."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from sporo_insight._runs.hparams import rejoined
from sporo_insight._runs.projector import CONFIG
from sporo_insight._runs.run import TRACE, Run, name_of
from sporo_insight._runs.tail import is_event_file

_NEVER_RUNS = ("__pycache__", "node_modules", "site-packages")


class Store:
    """`runs` is newest first. `revision` moves whenever anything in them does."""

    def __init__(self, base: Path) -> None:
        self.base = Path(os.path.realpath(base))
        self.runs: dict[str, Run] = {}
        self.notices: list[str] = []
        self.revision, self.has_looked = 0, False
        self.identity = os.urandom(8).hex()  # a page may outlive its server, and meet another at the same revision
        self._numbers: dict[str, int] = {}  # a run keeps its number, and so its colour, while the server lives

    def refresh(self) -> None:
        """Find the runs, and read what is new in each, the newest first."""
        runs, notices, before = [], list[str](), self._outline()
        for path, files in rejoined(self.base, dict(self._folders(notices))).items():
            run = self.runs.get(name_of(path))
            if run is None or not run.look(files):
                run = Run(self.base, path, 0)
                run.look(files)
            runs.append(run)
        runs.sort(key=lambda run: (run.began, run.name))
        for run in runs:
            run.number = self._numbers.setdefault(run.name, len(self._numbers))
        self.runs, self.notices, self.has_looked = {run.name: run for run in reversed(runs)}, notices, True
        self.revision += before != self._outline()
        for run in reversed(runs):
            self.revision += run.read_new()

    def _outline(self) -> object:
        return [(name, run.trace_time) for name, run in self.runs.items()], self.notices, self.has_looked

    def _folders(self, notices: list[str]) -> Iterator[tuple[str, list[str]]]:
        def note(error: OSError) -> None:
            if error.filename == str(self.base) or not isinstance(error, FileNotFoundError):
                notices.append(f"{error.filename} cannot be read: {error.strerror}.")

        for folder, inner, names in os.walk(self.base, onerror=note):
            files = sorted(filter(is_event_file, names))
            if files or CONFIG in names or (TRACE.parts[0] in inner and Path(folder, TRACE).is_file()):
                yield os.path.relpath(folder, self.base), files
            inner[:] = sorted(name for name in inner if not name.startswith(".") and name not in _NEVER_RUNS)
            for link in (Path(folder, name) for name in inner if Path(folder, name).is_symlink()):
                if not Path(os.path.realpath(link)).is_relative_to(self.base):
                    notices.append(f"{link.relative_to(self.base)} links outside the base folder, and is not read.")

    def follow(self, seconds: float) -> None:
        """Refresh now and then, on a thread that lasts as long as the process."""

        def work() -> None:
            while True:
                try:
                    self.refresh()
                except Exception:
                    logging.getLogger(__name__).exception("Could not read the runs.")
                time.sleep(seconds)

        threading.Thread(target=work, name="reader", daemon=True).start()
