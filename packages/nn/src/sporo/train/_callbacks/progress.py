"""A progress bar."""

from __future__ import annotations

import numbers
import shutil
import sys
import time
from typing import Any, TextIO

from sporo._core.extension import check
from sporo.train._callbacks.base import Callback, RunContext, loss_of

_BAR_WIDTH = 20
_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 30.0


def _can_redraw(stream: TextIO) -> bool:
    """A notebook's output is no terminal, but it honours a carriage return."""
    return type(stream).__module__.startswith(("ipykernel", "google.colab")) or stream.isatty()


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


class ProgressBar(Callback):
    """Shows the step, the loss, the steps a second and the time left of the whole run, on `file` or standard output.

    A terminal or a notebook gets one line an epoch, redrawn in place. A log file gets a whole line at the end of each
    epoch and every 30 seconds, with no control characters. `interval` sets the seconds between updates.
    """

    def __init__(self, file: TextIO | None = None, interval: float | None = None) -> None:
        self._file = file
        self._interval = None if interval is None else check.non_negative("interval", interval)
        self._drawn = 0  # the width of the unfinished line

    def on_train_begin(self, run_context: RunContext) -> None:
        self._stream = self._file or sys.stdout
        self._redraws = _can_redraw(self._stream)
        usual = _REDRAW_SECONDS if self._redraws else _LOG_SECONDS
        self._pause = usual if self._interval is None else self._interval

    def on_train_epoch_begin(self, run_context: RunContext) -> None:
        self._started = self._shown = self._stepped = time.perf_counter()
        self._steps = 0

    def on_train_step_end(self, run_context: RunContext) -> None:
        self._steps += 1
        self._stepped = time.perf_counter()
        if self._stepped - self._shown >= self._pause:
            self._show(run_context.original_args(), is_last=False)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        self._show(run_context.original_args(), is_last=True)

    def __exit__(self, *exception: object) -> None:
        if self._drawn:  # a traceback must start on a line of its own
            self._write("\n")
            self._drawn = 0

    def _describe(self, state: Any) -> list[str]:
        done, total, loss = state.cur_step_in_epoch, state.batch_num, loss_of(state.net_outputs)
        rate = self._steps / max(self._stepped - self._started, 1e-9)
        parts = [f"epoch {state.cur_epoch_num}/{state.epoch_num}", f"{done}/{total}" if total else f"step {done}"]
        parts += [] if loss is None else [f"loss {loss:.4g}"]
        parts.append(f"{rate:.1f} steps/s" if rate >= 1 or not rate else f"{1 / rate:.1f} s/step")
        if total and rate:
            parts.append(f"{_clock(max(total * (state.epoch_num - state.cur_epoch_num + 1) - done, 0) / rate)} left")
        scores = (state.get("metrics") or {}).items()
        return parts + [f"{name} {value:.4g}" for name, value in scores if isinstance(value, numbers.Real)]

    def _show(self, state: Any, is_last: bool) -> None:
        self._shown, parts = time.perf_counter(), self._describe(state)
        if not self._redraws:
            self._write("  ".join(parts) + "\n")
            return
        width = shutil.get_terminal_size().columns - 1  # a line that wraps cannot be redrawn
        room = min(_BAR_WIDTH, width - len("  ".join(parts)) - 4)
        if state.batch_num and room >= 5:
            parts.insert(1, f"[{('#' * (room * state.cur_step_in_epoch // state.batch_num))[:room]:-<{room}}]")
        line = "  ".join(parts)
        self._write("\r" + (line.ljust(self._drawn) + "\n" if is_last else line[:width].ljust(self._drawn)))
        self._drawn = 0 if is_last else max(len(line[:width]), self._drawn)

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
