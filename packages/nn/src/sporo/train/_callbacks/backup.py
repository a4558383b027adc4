"""Going on with a run that was cut short."""

from __future__ import annotations

import hashlib
import json
import os
import random
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from sporo._core.extension import check, current_job
from sporo._io.checkpoints import load_checkpoint, load_param_into_net, save_checkpoint
from sporo._io.checkpoints.matching import match_keys
from sporo._io.checkpoints.streams import restore_streams, saved_streams
from sporo.common import Tensor
from sporo.train._callbacks.base import Callback, RunContext, loss_of

_POSITION = ("backup.epochs_done", "backup.steps_in_epoch", "backup.steps_done")
_RANKS, _ARRAY = "backup.ranks", "backup.array."


class BackupAndRestore(Callback):
    """Saves the run after each epoch, or every `save_freq` steps. The same script, run again, goes on from there.

    A backup holds the training cell, the order of the data, each rank's random generators, and the `state_dict` of
    every callback and scheduler. It is deleted when training finishes, unless `delete_checkpoint` is False.
    """

    _turn = 1  # it saves what all the others have done, and restores what they have just reset

    def __init__(
        self, backup_dir: str | os.PathLike[str], save_freq: str | int = "epoch", delete_checkpoint: bool = True
    ) -> None:
        self.backup_file = Path(backup_dir).absolute() / "backup.ckpt"
        self.save_freq = (
            save_freq if save_freq == "epoch" else check.integer('save_freq, unless "epoch",', save_freq, 1)
        )
        self.delete_checkpoint = check.flag("delete_checkpoint", delete_checkpoint)

    def on_train_begin(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        self.backup_file.parent.mkdir(parents=True, exist_ok=True)
        self._saved = load_checkpoint(self.backup_file) if self.backup_file.exists() else {}
        self._own: dict[str, Any] = {}  # what the backup holds of this rank
        self._has_stopped = False
        position = [int(self._saved[name]) for name in _POSITION if name in self._saved]
        job = current_job()
        if job is not None and any(each != position for each in job.everyones("BackupAndRestore", position)):
            raise ValueError(
                f"BackupAndRestore: the ranks find different backups at '{self.backup_file}', or only some find one. "
                "Give them a folder that all hosts see."
            )
        if self._saved:
            match = match_keys(state.train_network, self._saved, looks_past_prefix=False)
            if match.missing or not position or not all(name.startswith("backup.") for name in match.unused):
                raise ValueError(f"BackupAndRestore: '{self.backup_file}' is of another network or optimizer.")
            state.initial_epoch, state.initial_step, state.cur_step_num = position
            self._own = self._own_notes(state)
            self._restore(state)
            if self._own.get("has_ended") and state.epoch_num == self._own["epoch_num"]:
                run_context.request_stop()
        if not state.initial_step:
            self._saved, self._own = {}, {}

    def _own_notes(self, state: Any) -> dict[str, Any]:
        """Nothing for a backup of format 1."""
        if _RANKS not in self._saved:
            return {}
        job, ranks = current_job(), json.loads(self._saved[_RANKS])
        rank, size = (0, 1) if job is None else (job.rank, job.size)
        own: dict[str, Any] = json.loads(ranks[rank if size == len(ranks) else 0], object_hook=self._decoded)
        has_other_length = None not in (own["batch_num"], state.batch_num) and own["batch_num"] != state.batch_num
        if state.initial_step and (has_other_length or size != len(ranks)):
            raise ValueError(
                f"BackupAndRestore: '{self.backup_file}' stops inside an epoch of {own['batch_num']} batches on "
                f"{len(ranks)} rank(s), but this run has {state.batch_num} on {size}. Finish that epoch as it began."
            )
        return own if size == len(ranks) else own | {"random": None}

    def _restore(self, state: Any) -> None:
        load_param_into_net(state.train_network, self._saved, strict_load=True)
        if own := self._own:
            state.data_keys, state.loss, state.net_outputs = own["data_keys"], own["loss"], own["loss"]
            for name, holder in _holders_of_state(state).items():
                if name in own["states"]:
                    holder.load_state_dict(own["states"][name])
            _set_random_state(own["random"])

    def on_train_epoch_begin(self, run_context: RunContext) -> None:
        if self._own:  # the batches that are passed over must be drawn as they were
            _set_random_state(self._own["random_at_epoch"])
        is_dataset = run_context.original_args().data_keys is not None
        self._random_at_epoch = None if is_dataset else _random_state()

    def _on_resume(self, run_context: RunContext) -> None:
        if self._saved:  # again, since the callbacks of the epoch's beginning have now run twice
            self._restore(run_context.original_args())
            self._saved, self._own = {}, {}

    def on_train_step_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if isinstance(self.save_freq, int) and not state.cur_step_num % self.save_freq:
            self._save(state, state.cur_epoch_num - 1, state.cur_step_in_epoch)

    def _on_stop(self, run_context: RunContext) -> None:
        state, self._has_stopped = run_context.original_args(), True
        self._save(state, state.cur_epoch_num - 1, state.cur_step_in_epoch)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if self.save_freq == "epoch" and not self._has_stopped:
            has_ended = any(getattr(each, "stopped_epoch", 0) for each in state.list_callback)
            self._save(state, state.cur_epoch_num, 0, has_ended)

    def on_train_end(self, run_context: RunContext) -> None:
        if self.delete_checkpoint and not run_context.original_args().is_interrupted:
            self.backup_file.unlink(missing_ok=True)

    def _save(self, state: Any, epochs: int, steps: int, has_ended: bool = False) -> None:
        state.check_weights()
        notes = {
            "states": {name: holder.state_dict() for name, holder in _holders_of_state(state).items()},
            "random": _random_state(),
            "random_at_epoch": self._random_at_epoch if steps else None,
            "loss": loss_of(state.loss),
            "has_ended": has_ended,
            **{name: state[name] for name in ("data_keys", "batch_num", "epoch_num")},
        }
        arrays: dict[str, np.ndarray] = {}
        ranks, job = [json.dumps(notes, default=lambda value: _encoded(value, arrays))], current_job()
        if job is not None:  # an array that all ranks have, such as a best weight, does not travel
            common = set.intersection(*job.everyones("BackupAndRestore", set(arrays)))
            own = ranks[0], {name: array for name, array in arrays.items() if name not in common}
            ranks, extras = map(list, zip(*job.everyones("BackupAndRestore", own), strict=True))
            arrays |= {name: array for each in extras for name, array in each.items()}
        position = dict(zip(_POSITION, (epochs, steps, state.cur_step_num), strict=True))
        save_checkpoint(
            state.train_network, self.backup_file, append_dict=position | arrays | {_RANKS: json.dumps(ranks)}
        )

    def _decoded(self, found: dict[str, Any]) -> Any:
        if _ARRAY not in found:
            return found
        stored = self._saved[found[_ARRAY]]
        return Tensor.copy(stored) if found["is_tensor"] else stored.asnumpy().copy()


def _encoded(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """For what JSON lacks. An array becomes an entry of the checkpoint, named by its contents."""
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, Tensor | np.ndarray):
        raise TypeError(
            f"BackupAndRestore: a state_dict holds a {type(value).__name__}. It may hold numbers, strings, tensors, "
            "arrays, and lists and dicts of them."
        )
    array = np.asarray(value.asnumpy() if isinstance(value, Tensor) else value, order="C")
    digest = hashlib.blake2s(f"{array.dtype} {array.shape}".encode(), digest_size=16)
    digest.update(array.reshape(-1).view(np.uint8).data)
    arrays[_ARRAY + digest.hexdigest()] = array
    return {_ARRAY: _ARRAY + digest.hexdigest(), "is_tensor": isinstance(value, Tensor)}


def _holders_of_state(state: Any) -> dict[str, Any]:
    """The callbacks and the optimizer's schedulers, each by its class and its place among those of that class."""
    from sporo.experimental.optim._scheduling import schedulers_of  # which few runs need otherwise

    named, counts = {}, Counter[str]()
    for holder in (*state.list_callback, *schedulers_of(state.optimizer)):
        kind = type(holder).__name__
        named[f"{kind} {counts[kind]}"] = holder
        counts[kind] += 1
    return named


def _random_state() -> list[Any]:
    numpy_state: Any = np.random.get_state(legacy=False)
    return [saved_streams(), random.getstate(), json.loads(json.dumps(numpy_state, default=np.ndarray.tolist))]


def _set_random_state(saved: list[Any] | None) -> None:
    if saved is not None:
        streams, (version, words, gauss), numpy_state = saved
        restore_streams(*streams)
        random.setstate((version, tuple(words), gauss))
        np.random.set_state(numpy_state)
