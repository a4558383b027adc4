"""Going on with a run that was cut short."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from sporo.nn import _ranges as ranges
from sporo.train._callbacks.base import Callback, RunContext
from sporo.train._checkpoints import load_checkpoint, load_param_into_net, save_checkpoint
from sporo.train._checkpoints.matching import match_keys

_POSITION = ("backup.epochs_done", "backup.steps_in_epoch", "backup.steps_done")


class BackupAndRestore(Callback):
    """Saves the run after each epoch, or every `save_freq` steps. The same script, run again, goes on from there.

    The backup is deleted when training finishes, unless `delete_checkpoint` is False.
    """

    def __init__(
        self, backup_dir: str | os.PathLike[str], save_freq: str | int = "epoch", delete_checkpoint: bool = True
    ) -> None:
        self.backup_file = Path(backup_dir).absolute() / "backup.ckpt"
        self.save_freq = (
            save_freq if save_freq == "epoch" else ranges.count(self, 'save_freq, unless "epoch",', save_freq)
        )
        self.delete_checkpoint = ranges.flag(self, "delete_checkpoint", delete_checkpoint)

    def on_train_begin(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        self.backup_file.parent.mkdir(parents=True, exist_ok=True)
        if self.backup_file.exists():
            saved = load_checkpoint(self.backup_file)
            match = match_keys(state.train_network, saved, looks_past_prefix=False)
            if match.missing or set(match.unused) != set(_POSITION):
                raise ValueError(f"BackupAndRestore: '{self.backup_file}' is of another network or optimizer.")
            load_param_into_net(state.train_network, saved, strict_load=True)
            state.initial_epoch, state.initial_step, state.cur_step_num = (int(saved[name]) for name in _POSITION)

    def on_train_step_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if isinstance(self.save_freq, int) and not state.cur_step_num % self.save_freq:
            self._save(state, state.cur_epoch_num - 1, state.cur_step_in_epoch)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if state.cur_step_in_epoch < (state.batch_num or 0):  # a callback has stopped the run
            self._save(state, state.cur_epoch_num - 1, state.cur_step_in_epoch)
        elif self.save_freq == "epoch":
            self._save(state, state.cur_epoch_num, 0)

    def on_train_end(self, run_context: RunContext) -> None:
        if self.delete_checkpoint and not run_context.original_args().is_interrupted:
            self.backup_file.unlink(missing_ok=True)

    def _save(self, state: Any, epochs: int, steps: int) -> None:
        position = dict(zip(_POSITION, (epochs, steps, state.cur_step_num), strict=True))
        save_checkpoint(state.train_network, self.backup_file, append_dict=position)
