"""Saving checkpoints as training goes on."""

from __future__ import annotations

import os
import re
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sporo._core.extension import check, current_job
from sporo._io.checkpoints.naming import FORMATS, named_tensors, refuse_encryption
from sporo._io.checkpoints.saving import ASYNC_MODES, background, prepared_save
from sporo.nn import Cell
from sporo.train._callbacks.base import Callback, RunContext, is_evaluating, step_in_epoch

_COUNTERS = {"epoch_num": "cur_epoch_num", "step_num": "cur_step_num"}


class CheckpointConfig:
    """The settings of a `ModelCheckpoint`: when it saves, what it saves, and which files it keeps.

    - When: every `save_checkpoint_steps` steps, which by default is every step. To go by time, give
      `save_checkpoint_seconds` and leave the steps at 1. With `exception_save`, an error that ends the run also writes
      a file, whose name ends in _breakpoint.
    - What: the whole training cell, which holds the optimizer too, or else `saved_network`. `append_info` is a list
      that may hold "epoch_num", "step_num" and a dict of further values.
    - Which: the last `keep_checkpoint_max` files. To keep one for every `keep_checkpoint_per_n_minutes`, give those and
      leave the count at 5.

    The other arguments are those of `save_checkpoint`.

    >>> config = train.CheckpointConfig(save_checkpoint_steps=2, append_info=["step_num"])
    >>> saver, net = train.ModelCheckpoint("net", "counted", config), nn.Dense(1, 1)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()))
    >>> model.train(1, [(Tensor([[1.0]]), Tensor([[2.0]]))] * 4, callbacks=saver)
    >>> ms.load_checkpoint(saver.latest_ckpt_file_name)["step_num"].item()
    4
    """

    def __init__(
        self,
        save_checkpoint_steps: int | None = 1,
        save_checkpoint_seconds: float | None = 0,
        keep_checkpoint_max: int | None = 5,
        keep_checkpoint_per_n_minutes: float | None = 0,
        integrated_save: bool = True,
        async_save: bool | str = False,
        saved_network: Cell | None = None,
        append_info: Sequence[str | dict[str, Any]] | None = None,
        enc_key: bytes | None = None,
        enc_mode: str = "AES-GCM",
        exception_save: bool = False,
        crc_check: bool = True,
        remove_redundancy: bool = False,
        format: str = "ckpt",
    ) -> None:
        refuse_encryption("CheckpointConfig", enc_key)
        check.choice("remove_redundancy", remove_redundancy, (False,))
        steps = check.integer("save_checkpoint_steps", save_checkpoint_steps or 0, 0)
        count = check.integer("keep_checkpoint_max", keep_checkpoint_max or 0, 0)
        check.non_negative("save_checkpoint_seconds", save_checkpoint_seconds or 0)
        check.non_negative("keep_checkpoint_per_n_minutes", keep_checkpoint_per_n_minutes or 0)
        if not (steps or save_checkpoint_seconds):
            raise ValueError("CheckpointConfig: give save_checkpoint_steps or save_checkpoint_seconds.")
        check.instance("saved_network", saved_network, Cell | None)
        by_time, thins = save_checkpoint_seconds and steps <= 1, keep_checkpoint_per_n_minutes and count in (0, 5)
        if (save_checkpoint_seconds and not by_time) or (keep_checkpoint_per_n_minutes and not thins):
            warnings.warn("CheckpointConfig: given both a count and a time, it goes by the count.", stacklevel=2)
        self.save_checkpoint_steps = None if by_time else steps
        self.save_checkpoint_seconds = save_checkpoint_seconds if by_time else None
        self.keep_checkpoint_max = None if thins else count or 1
        self.keep_checkpoint_per_n_minutes = keep_checkpoint_per_n_minutes if thins else None
        self.async_save = check.choice("async_save", async_save, ASYNC_MODES)
        self.format = check.choice("format", format, FORMATS)
        self.integrated_save, self.saved_network, self.exception_save = integrated_save, saved_network, exception_save
        self.enc_key, self.enc_mode, self.crc_check = enc_key, enc_mode, crc_check
        self.append_dict: dict[str, Any] = {}
        for item in append_info or ():
            self.append_dict |= item if isinstance(item, dict) else {check.choice("append_info", item, _COUNTERS): 0}

    def get_checkpoint_policy(self) -> dict[str, Any]:
        """The settings that say when to save, what to save and what to keep."""
        return {name: value for name, value in vars(self).items() if name.startswith(("save", "keep"))}


class ModelCheckpoint(Callback):
    """A callback that saves checkpoints into `directory` as `config` says, and once more after the last step.

    With no `CheckpointConfig` it saves at every step, and keeps the last five files. A file is named
    `{prefix}-{epoch}_{step in the epoch}.ckpt`. If the folder has files of that prefix from another run, it leaves
    those alone, and uses `{prefix}_1` and so on. `prefix` and `directory` may also be functions of the run's state;
    such a `prefix` gives the whole name, but for the suffix.

    >>> import os
    >>> saver = train.ModelCheckpoint("net", "saved", train.CheckpointConfig(save_checkpoint_steps=2))
    >>> net = nn.Dense(1, 1)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()))
    >>> model.train(1, [(Tensor([[1.0]]), Tensor([[2.0]]))] * 3, callbacks=saver)
    >>> sorted(os.listdir("saved"))
    ['net-1_2.ckpt', 'net-1_3.ckpt']
    """

    def __init__(
        self,
        prefix: str | Callable[[Any], str] = "CKP",
        directory: str | os.PathLike[str] | Callable[[Any], str] | None = None,
        config: CheckpointConfig | None = None,
    ) -> None:
        if not callable(prefix) and (not isinstance(prefix, str) or "/" in prefix):
            raise ValueError(f"ModelCheckpoint: prefix must be a str with no '/', not {prefix!r}; use directory too.")
        check.instance("config", config, CheckpointConfig | None)
        self._prefix, self._config = prefix, config or CheckpointConfig()
        self._directory = directory if callable(directory) else Path(directory or ".").absolute()
        self._kept: list[tuple[Path, float]] = []  # the files that this callback wrote, and when
        self._state: Any = None
        self._saved_step, self._saved_at, self._stem = 0, time.monotonic(), ""

    @property
    def latest_ckpt_file_name(self) -> str:
        """The path of the last file written."""
        return str(self._kept[-1][0]) if self._kept else ""

    def _destination(self) -> Any:
        job = current_job()
        if callable(self._prefix) or callable(self._directory) or (job is not None and job.splits_state):
            return None  # each save finds its writer
        return "checkpoints", os.path.realpath(self._directory), self._prefix

    def on_train_begin(self, run_context: RunContext) -> None:
        self._state, self._saved_step, self._saved_at = run_context.original_args(), 0, time.monotonic()
        if isinstance(self._directory, Path):
            self._directory.mkdir(parents=True, exist_ok=True)  # a bad folder is found before any work
        super().on_train_begin(run_context)

    def step_end(self, run_context: RunContext) -> None:
        state, config = run_context.original_args(), self._config
        if config.save_checkpoint_steps:
            is_due = not state["cur_step_num"] % config.save_checkpoint_steps
        else:
            is_due = time.monotonic() >= self._saved_at + (config.save_checkpoint_seconds or 0)
            if (job := current_job()) is not None and job.splits_state:  # all ranks hand over their parts together
                is_due = job.anyone("ModelCheckpoint", is_due)
        if is_due and not is_evaluating(state):
            self._save(state)

    def end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if not is_evaluating(state):
            if state["cur_step_num"] > self._saved_step:
                self._save(state)
            background.wait()

    def __exit__(self, kind: Any = None, *details: object) -> None:
        state, self._state = self._state, None
        if state and self._config.exception_save and kind is not None and issubclass(kind, Exception):
            self._save(state, "_breakpoint")
            background.wait()

    def _path(self, state: Any, mark: str) -> Path:
        folder = Path(self._directory(state)) if callable(self._directory) else self._directory
        if callable(self._prefix):
            return folder / f"{self._prefix(state)}{mark}.{self._config.format}"
        self._stem = self._stem or _free_prefix(folder, self._prefix)
        return folder / f"{self._stem}-{state['cur_epoch_num']}_{step_in_epoch(state)}{mark}.{self._config.format}"

    def _save(self, state: Any, mark: str = "") -> None:
        if not mark and "check_weights" in state:  # a spoiled file would push a good one out
            state["check_weights"]()
        config, path = self._config, self._path(state, mark)
        values: dict[str, Any] = named_tensors(
            state["train_network"] if config.saved_network is None else config.saved_network
        )
        for name, value in config.append_dict.items():
            values[name] = value + state[_COUNTERS[name]] if name in _COUNTERS else value
        write = prepared_save(values, str(path), config.format, config.crc_check, bool(config.async_save))
        self._saved_step, self._saved_at = state["cur_step_num"], time.monotonic()
        self._kept = [*[each for each in self._kept if each[0] != path], (path, self._saved_at)]
        surplus = [] if mark else self._take_surplus()

        def write_then_prune() -> None:
            for old in surplus if write() else ():
                old.unlink(missing_ok=True)

        background.start(write_then_prune) if config.async_save else write_then_prune()

    def _take_surplus(self) -> list[Path]:
        config, kept = self._config, self._kept
        if config.keep_checkpoint_max:
            surplus = kept[: -config.keep_checkpoint_max]
        else:  # the newest file stays in any case; the one before it, only if it is far enough from the one before that
            period = 60 * (config.keep_checkpoint_per_n_minutes or 0)
            surplus = [kept[-2]] if len(kept) > 2 and kept[-2][1] - kept[-3][1] < period else []
        self._kept = [each for each in kept if each not in surplus]
        return [path for path, _ in surplus]


def _free_prefix(folder: Path, prefix: str) -> str:
    pattern = re.compile(re.escape(prefix) + r"(?:_(\d+))?-\d+_\d+(_breakpoint)?\.(ckpt|safetensors)")
    runs = [int(match[1] or 0) for path in folder.glob("*") if (match := pattern.fullmatch(path.name))]
    return f"{prefix}_{max(runs) + 1}" if runs else prefix
