"""Callbacks that stop a run or change its learning rate."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo import ops
from sporo.common import Parameter, Tensor
from sporo.nn import _ranges as ranges
from sporo.train._callbacks.base import Callback, RunContext, loss_of
from sporo.train._checkpoints.naming import named_tensors

_HIGHER_IS_BETTER = ("acc", "f1", "fbeta", "precision", "recall", "auc", "dice", "iou", "bleu", "top")


def _rate_parameters(owner: Callback, state: Any) -> list[Parameter]:
    optimizer = state.get("optimizer")
    if optimizer is None:
        raise ValueError(f"{type(owner).__name__}: the Model has no optimizer whose learning rate could be changed.")
    groups = getattr(optimizer, "param_groups", None)
    rates = optimizer.learning_rate if groups is None else tuple([group["lr"] for group in groups])
    rates = rates if isinstance(rates, tuple) else (rates,)
    if not all(isinstance(rate, Parameter) for rate in rates):
        raise ValueError(f"{type(owner).__name__}: the learning rate must be a number, not a list or a schedule.")
    return list({id(rate): rate for rate in rates}.values())


class LearningRateScheduler(Callback):
    """After each step, sets each learning rate to `learning_rate_function(rate, cur_step_num)`."""

    def __init__(self, learning_rate_function: Callable[[float, int], float]) -> None:
        if not callable(learning_rate_function):
            raise TypeError("LearningRateScheduler: learning_rate_function must be a function of (rate, step).")
        self.learning_rate_function = learning_rate_function

    def on_train_step_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        for rate in _rate_parameters(self, state):
            ops.assign(rate, float(self.learning_rate_function(rate.item(), state["cur_step_num"])))


class _Watcher(Callback):
    """Follows one number from epoch to epoch, and counts in `wait` the epochs since it improved."""

    def __init__(self, monitor: str, min_delta: float, patience: int, verbose: bool, mode: str) -> None:
        self.monitor, self.verbose = monitor, ranges.flag(self, "verbose", verbose)
        self.min_delta = abs(ranges.number(self, "min_delta", min_delta, "(-inf, inf)"))
        self.patience = ranges.count(self, "patience", patience, 0)
        self.mode = ranges.choice(self, "mode", mode, ("auto", "min", "max"))
        is_score = "loss" not in monitor.lower() and any(word in monitor.lower() for word in _HIGHER_IS_BETTER)
        self._sign = -1 if mode == "max" or (mode == "auto" and is_score) else 1
        self.best, self.wait = self._sign * math.inf, 0

    def on_train_begin(self, run_context: RunContext) -> None:
        self.best, self.wait = self._sign * math.inf, 0

    def _beats(self, value: float, other: float) -> bool:
        return self._sign * value < self._sign * other - self.min_delta

    def _current(self, state: Any) -> float | None:
        if self.monitor == "loss":
            return loss_of(state.get("net_outputs"))
        results = state.get("eval_results") or {}
        if self.monitor in results:
            return float(np.mean(np.asarray(results[self.monitor])))
        if results or state.get("valid_dataset") is None:  # otherwise this epoch was not one to validate
            warnings.warn(
                f"{type(self).__name__} does nothing, because there is no {self.monitor!r} to monitor. There is "
                f"{', '.join(map(repr, ['loss', *results]))}; Model.fit with a valid_dataset gives the metrics.",
                stacklevel=2,
            )
        return None


class EarlyStopping(_Watcher):
    """Stops training when `monitor` has not improved by over `min_delta` for `patience` epochs.

    `monitor` is the name of a metric of `fit`, "eval_loss", or "loss" for the last training loss. An epoch that does
    not beat `baseline` counts as no improvement. With `restore_best_weights`, a stop goes back to the best epoch.
    """

    def __init__(
        self,
        monitor: str = "eval_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: bool = False,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
    ) -> None:
        super().__init__(monitor, min_delta, patience, verbose, mode)
        self.baseline = None if baseline is None else ranges.number(self, "baseline", baseline, "(-inf, inf)")
        self.restore_best_weights = ranges.flag(self, "restore_best_weights", restore_best_weights)
        self.stopped_epoch = 0
        self._best_weights: list[tuple[Tensor, Tensor]] = []

    def on_train_begin(self, run_context: RunContext) -> None:
        super().on_train_begin(run_context)
        self.stopped_epoch, self._best_weights = 0, []

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if (current := self._current(state)) is None:
            return
        self.wait += 1
        if self._beats(current, self.best):
            self.best = current
            if self.restore_best_weights:
                self._best_weights = [(each, ops.identity(each)) for each in named_tensors(state["network"]).values()]
            if self.baseline is None or self._beats(current, self.baseline):
                self.wait = 0
                return
        if self.wait >= self.patience:
            self.stopped_epoch = state["cur_epoch_num"]
            run_context.request_stop()
            for tensor, best in self._best_weights:
                ops.assign(tensor, best)
            if self.verbose:
                print(f"Epoch {self.stopped_epoch}: stopping early. The best {self.monitor} was {self.best:.6g}.")


class ReduceLROnPlateau(_Watcher):
    """Multiplies the learning rate by `factor`, down to `min_lr`, when `monitor` has stalled for `patience` epochs.

    `monitor` is as for `EarlyStopping`. After a change, `cooldown` epochs pass before it counts again.
    """

    def __init__(
        self,
        monitor: str = "eval_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        super().__init__(monitor, min_delta, patience, verbose, mode)
        self.factor, self.min_lr = (
            ranges.number(self, "factor", factor, "(0, 1)"),
            ranges.number(self, "min_lr", min_lr),
        )
        self.cooldown, self.cooldown_counter = ranges.count(self, "cooldown", cooldown, 0), 0

    def on_train_begin(self, run_context: RunContext) -> None:
        super().on_train_begin(run_context)
        self.cooldown_counter = 0
        _rate_parameters(self, run_context.original_args())  # a rate that cannot change is refused before any work

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if (current := self._current(state)) is None:
            return
        is_cooling, self.cooldown_counter = self.cooldown_counter > 0, max(self.cooldown_counter - 1, 0)
        if self._beats(current, self.best):
            self.best, self.wait = current, 0
        elif not is_cooling:
            self.wait += 1
            if self.wait >= self.patience:
                self.wait, self.cooldown_counter = 0, self.cooldown
                self._reduce(state)

    def _reduce(self, state: Any) -> None:
        for rate in _rate_parameters(self, state):
            if rate.item() > np.float32(self.min_lr):
                ops.assign(rate, max(rate.item() * self.factor, self.min_lr))
                if self.verbose:
                    print(f"Epoch {state['cur_epoch_num']}: reducing {rate.name} to {rate.item():.6g}.")
