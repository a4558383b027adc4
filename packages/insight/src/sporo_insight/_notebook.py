"""The dashboard inside a notebook."""

import atexit
import html
import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sporo_insight._registry import Entry


class Dashboard:
    """What `show` returns. A notebook draws it as the dashboard, and `address` opens the same in a browser's tab."""

    def __init__(self, server: "Entry", height: int) -> None:
        self.address, self._server, self._height = server.address, server, height

    def stop(self) -> None:
        """End the server."""
        from sporo_insight._registry import stop

        stop(self._server)

    def __repr__(self) -> str:
        return f"Insight is showing {self._server.base} at {self.address}"

    def _repr_html_(self) -> str:
        size = f'width="100%" height="{self._height}"'
        return f'<iframe src="{html.escape(self.address)}" title="Insight" {size} style="border: 0"></iframe>'


def show(summary_base_dir: str | os.PathLike[str] = ".", *, port: int | None = None, height: int = 720) -> Dashboard:
    """Show the runs under a folder in a Jupyter cell, of which this must be the last line. `height` is in pixels.

    It uses a server that already shows the folder, or else starts one on 127.0.0.1 that ends when Python does. The
    browser has to reach that server, so with a kernel on another machine, name a `port` and forward it with `ssh -L`.

        sporo_insight.show("summary")
    """
    from sporo_insight._registry import live_entries  # it needs POSIX, which the collector does not

    if isinstance(height, bool) or not isinstance(height, int) or height < 1:
        raise ValueError(f"show: height must be a positive number of pixels, not {height!r}.")
    base = Path(summary_base_dir).expanduser().resolve()

    def found() -> list[Dashboard]:
        """A server with a token is of no use: a browser may refuse its cookie inside a frame."""
        showing = [each for each in live_entries() if each.base == str(base) and "?token=" not in each.address]
        return [Dashboard(each, height) for each in showing if not port or each.port == port]

    if running := found():
        return running[0]
    base.mkdir(parents=True, exist_ok=True)  # the cell often comes before the training
    command = [sys.executable, "-m", "sporo_insight", "start", "--summary-base-dir", str(base), f"--port={port or 0}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)  # apart, or it would slow the training
    if done.returncode:
        raise RuntimeError(f"show: {done.stderr.strip().partition(': ')[2]}")
    started, process = found()[0], os.getpid()
    atexit.register(lambda: started.stop() if os.getpid() == process else None)  # a forked child leaves it alone
    return started
