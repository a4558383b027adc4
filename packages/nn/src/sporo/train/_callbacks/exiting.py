"""Ending a run in good order when it is asked to end."""

from __future__ import annotations

import contextlib
import json
import os
import signal
from pathlib import Path
from typing import Any, Self

from sporo._core.extension import check, current_job, launched
from sporo._io.checkpoints import save_checkpoint
from sporo._io.models import export
from sporo.train._callbacks.base import Callback, RunContext


class OnRequestExit(Callback):
    """On the signal `sig`, or when the JSON file `config_file` says {"GracefulExit": 1}, finish the step and stop.

    It then saves `directory/rank_0/<file_name>_train.ckpt`, with the epoch and the step, and `..._train.mindir` of the
    network for the first input of the last batch. After an evaluation the names end in `_eval`.
    """

    def __init__(
        self,
        save_ckpt: bool = True,
        save_mindir: bool = True,
        file_name: str = "Net",
        directory: str | os.PathLike[str] = "./",
        config_file: str | os.PathLike[str] | None = None,
        sig: int = signal.SIGTERM,
    ) -> None:
        self.save_ckpt = check.flag("save_ckpt", save_ckpt)
        self.save_mindir = check.flag("save_mindir", save_mindir)
        if not isinstance(file_name, str) or not file_name or os.sep in file_name:
            raise ValueError(f"OnRequestExit: file_name must be a name without a folder, not {file_name!r}.")
        self.sig = check.choice("sig", sig, sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))
        self.file_name, self.directory = file_name, Path(directory).absolute()
        self.config_file = config_file and Path(config_file).absolute()
        self._is_asked = False
        self._earlier_handlers: list[Any] = []

    def __enter__(self) -> Self:
        self._is_asked = False
        self._earlier_handlers.append(signal.signal(self.sig, lambda *_: setattr(self, "_is_asked", True)))
        return self

    def __exit__(self, *exception: object) -> None:
        signal.signal(self.sig, self._earlier_handlers.pop())

    def on_train_step_end(self, run_context: RunContext) -> None:
        if self.config_file:
            with contextlib.suppress(OSError, ValueError, AttributeError):  # it may be missing, or half written
                self._is_asked |= json.loads(Path(self.config_file).read_bytes()).get("GracefulExit") in (1, "1")
        if self._is_asked:
            run_context.request_stop()

    def _on_stop(self, run_context: RunContext) -> None:
        """Tell the other callbacks that the run will go on later, so that they keep its backup and its weights."""
        run_context.original_args().is_interrupted = self._is_asked_anywhere()

    def _is_asked_anywhere(self) -> bool:
        job = current_job()
        return self._is_asked if job is None else job.anyone("OnRequestExit", self._is_asked)

    on_eval_step_end = on_train_step_end

    def on_train_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if self._is_asked_anywhere():
            position = {"epoch_num": state.cur_epoch_num, "step_num": state.cur_step_num}
            self._save("train", state.train_network, position, state.network, state.train_dataset_element)

    def on_eval_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if self._is_asked and not state.is_validation:
            self._save("eval", state.network, {}, state.network, state.eval_dataset_element)

    def _save(self, mode: str, owner: Any, position: dict[str, int], network: Any, batch: Any) -> None:
        path = self.directory / f"rank_{launched().rank}" / f"{self.file_name}_{mode}"
        if self.save_ckpt or self.save_mindir:
            path.parent.mkdir(parents=True, exist_ok=True)
        if self.save_ckpt:
            save_checkpoint(owner, f"{path}.ckpt", append_dict=position)
        if self.save_mindir:
            export(network.set_train(False), batch[0], file_name=f"{path}.mindir", file_format="MINDIR")
