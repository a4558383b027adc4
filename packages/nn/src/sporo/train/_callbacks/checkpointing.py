"""Saving checkpoints as training goes on."""

from __future__ import annotations

import math
import os
import re
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sporo import Tensor, float64
from sporo._core.extension import check, current_job
from sporo._io.checkpoints import load_checkpoint
from sporo._io.checkpoints.naming import FORMATS, named_tensors, refuse_encryption
from sporo._io.checkpoints.saving import ASYNC_MODES, background, prepared_save
from sporo.nn import Cell
from sporo.train._callbacks.base import Callback, RunContext, is_evaluating, step_in_epoch
from sporo.train._callbacks.steering import monitored, sign_of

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

    With a `monitor`, it keeps the best epoch in `{prefix}-best.ckpt`, and saves no others unless there is a `config`.
    `monitor` and `mode` are as for `EarlyStopping`. The file holds its value as "best.{monitor}", and a run that
    resumes, by `initial_epoch` or `BackupAndRestore`, replaces it only with a better one.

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
        *,
        monitor: str | None = None,
        mode: str = "auto",
    ) -> None:
        if not callable(prefix) and (not isinstance(prefix, str) or "/" in prefix):
            raise ValueError(f"ModelCheckpoint: prefix must be a str with no '/', not {prefix!r}; use directory too.")
        check.instance("config", config, CheckpointConfig | None)
        self._prefix, self._config = prefix, config or CheckpointConfig()
        self._directory = directory if callable(directory) else Path(directory or ".").absolute()
        self._kept: list[tuple[Path, float]] = []  # the files that this callback wrote, and when
        self._state: Any = None
        self._saved_step, self._saved_at, self._stem = 0, time.monotonic(), ""
        self._monitor = check.instance("monitor", monitor, str | None)
        self._mode = check.choice("mode", mode, ("auto", "min", "max"))
        self._saves_regularly = monitor is None or config is not None
        self._best_name, self._is_restored, self._sign = "", False, 1
        self._best: float | None = None  # times the sign; None until it has been read from the file
        if monitor is None and mode != "auto":
            raise ValueError("ModelCheckpoint: mode says which value of a monitor is best, so give a monitor too.")
        if monitor is not None:
            if callable(prefix) or callable(directory):
                raise ValueError("ModelCheckpoint: with a monitor, prefix and directory cannot be functions.")
            self._turn = -1  # before EarlyStopping puts back weights that the value is not of

    @property
    def best_ckpt_file_name(self) -> str:
        """The path of the best epoch's file, or "" while there is none."""
        return os.path.join(str(self._directory), self._best_name) if self._best_name else ""

    def state_dict(self) -> dict[str, Any]:
        return {} if self._monitor is None else {"_best_name": self._best_name, "_is_restored": True}

    @property
    def latest_ckpt_file_name(self) -> str:
        """The path of the last regular file or, if there is none, of the best."""
        return str(self._kept[-1][0]) if self._kept else self.best_ckpt_file_name

    def _destination(self) -> Any:
        job = current_job()
        if callable(self._prefix) or callable(self._directory) or (job is not None and job.splits_state):
            return None  # each save finds its writer
        return "checkpoints", os.path.realpath(self._directory), self._prefix, self._monitor

    def on_train_begin(self, run_context: RunContext) -> None:
        self._state, self._saved_step, self._saved_at = run_context.original_args(), 0, time.monotonic()
        if isinstance(self._directory, Path):
            self._directory.mkdir(parents=True, exist_ok=True)  # a bad folder is found before any work
        if self._monitor is not None:
            self._sign, self._best = sign_of(self, self._monitor, self._mode, self._state), None
        super().on_train_begin(run_context)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if self._monitor is not None and (value := monitored(self, self._monitor, state)) is not None:
            self._save_if_best(state, value)
        super().on_train_epoch_end(run_context)

    def _save_if_best(self, state: Any, value: float) -> None:
        key, folder = f"best.{self._monitor}", Path(str(self._directory))
        if self._best is None:
            self._best = self._earlier_best(state, key, folder)
        is_best = self._sign * value < self._best
        if (job := current_job()) is not None and job.splits_state:  # the ranks' losses differ, and all save together
            value, is_best = job.everyones("ModelCheckpoint", (value, is_best))[0]
        if is_best:
            name = self._best_name or f"{self._stem_in(folder)}-best.{self._config.format}"
            self._write(state, folder / name, {key: Tensor(value, float64)})
            self._best_name, self._best = name, self._sign * value

    def _earlier_best(self, state: Any, key: str, folder: Path) -> float:
        """The file is asked, and not a backup, which may be older. A resumed run goes on with the newest run's file."""
        names = [self._best_name] if self._best_name else []
        if not names and state.get("initial_epoch") and not self._is_restored:
            names = [
                name for _, name in _runs(folder, str(self._prefix)) if name.endswith(f"-best.{self._config.format}")
            ]
        for name in reversed(names):
            if (folder / name).exists() and (saved := load_checkpoint(folder / name, choice_func=key.__eq__)):
                self._best_name = name
                return self._sign * float(saved[key])
        self._best_name = ""
        return math.inf

    def step_end(self, run_context: RunContext) -> None:
        state, config = run_context.original_args(), self._config
        if config.save_checkpoint_steps:
            is_due = not state["cur_step_num"] % config.save_checkpoint_steps
        else:
            is_due = time.monotonic() >= self._saved_at + (config.save_checkpoint_seconds or 0)
            if (job := current_job()) is not None and job.splits_state:  # all ranks hand over their parts together
                is_due = job.anyone("ModelCheckpoint", is_due)
        if is_due and self._saves_regularly and not is_evaluating(state):
            self._save(state)

    def end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if not is_evaluating(state):
            if self._saves_regularly and state["cur_step_num"] > self._saved_step:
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
        position = f"{state['cur_epoch_num']}_{step_in_epoch(state)}"
        return folder / f"{self._stem_in(folder)}-{position}{mark}.{self._config.format}"

    def _stem_in(self, folder: Path) -> str:
        if not self._stem:
            runs = _runs(folder, str(self._prefix))
            self._stem = f"{self._prefix}_{runs[-1][0] + 1}" if runs else str(self._prefix)
        return self._stem

    def _save(self, state: Any, mark: str = "") -> None:
        path = self._path(state, mark)

        def surplus() -> list[Path]:
            self._saved_step, self._saved_at = state["cur_step_num"], time.monotonic()
            self._kept = [*[each for each in self._kept if each[0] != path], (path, self._saved_at)]
            return [] if mark else self._take_surplus()

        self._write(state, path, {}, surplus, checks=not mark)

    def _write(
        self,
        state: Any,
        path: Path,
        more: dict[str, Any],
        surplus: Callable[[], list[Path]] = list,
        checks: bool = True,
    ) -> None:
        """`surplus` is asked, once the values are taken, for the files that go when this one is written."""
        if checks and "check_weights" in state:  # a spoiled file would push a good one out
            state["check_weights"]()
        config = self._config
        values: dict[str, Any] = named_tensors(
            state["train_network"] if config.saved_network is None else config.saved_network
        )
        for name, value in config.append_dict.items():
            values[name] = value + state[_COUNTERS[name]] if name in _COUNTERS else value
        write = prepared_save(values | more, str(path), config.format, config.crc_check, bool(config.async_save))
        olds = surplus()

        def write_then_prune() -> None:
            for old in olds if write() else ():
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


def _runs(folder: Path, prefix: str) -> list[tuple[int, str]]:
    """The files of this prefix, each after the number of its run, in that order."""
    pattern = re.compile(re.escape(prefix) + r"(?:_(\d+))?-(best|\d+_\d+(_breakpoint)?)\.(ckpt|safetensors)")
    return sorted(
        (int(match[1] or 0), path.name) for path in folder.glob("*") if (match := pattern.fullmatch(path.name))
    )
