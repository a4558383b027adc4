"""Callbacks that stop a run or change its learning rate."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import check, is_built_in, packed_form
from sporo._io.checkpoints.naming import named_tensors
from sporo.common import Parameter, Tensor
from sporo.train._callbacks.base import Callback, RunContext, goes_on_after, loss_of

# The words by which the name of a metric of the user's tells its direction.
_SCORES = "acc accuracy f1 fbeta precision recall auc auroc dice iou miou map ap bleu rouge psnr ssim r2 ndcg mrr mcc"
_ERRORS = "loss err error mae mse rmse mape nll perplexity ppl distance wer cer fid"
_IS_HIGHER_BETTER = dict.fromkeys(_SCORES.split(), True) | dict.fromkeys(_ERRORS.split(), False)
_TURNING_WORDS = {"neg", "negative", "minus", "inv", "inverse", "gap", "drop", "reduction"}


def _is_higher_better(name: str, metric: Any) -> bool | None:
    """None where neither the metric's class nor its name tells. In "dice_loss", the last word that tells decides."""
    if is_built_in(type(metric)) and metric._higher_is_better is not None:
        return bool(metric._higher_is_better)
    words = re.findall(r"[a-z]+[0-9]*", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower())  # valLoss, but mIoU
    found = [_IS_HIGHER_BETTER.get(word, _IS_HIGHER_BETTER.get(word.rstrip("0123456789"))) for word in words]
    told = [each for each in found if each is not None]
    return told[-1] if told and _TURNING_WORDS.isdisjoint(words) else None


def sign_of(owner: Callback, monitor: str, mode: str, state: Any) -> int:
    """The factor that makes the better of two monitored values the lower."""
    metric = None if monitor == "loss" else state.get("metric_fns", {}).get(monitor)
    rises = _is_higher_better(monitor, metric) if mode == "auto" else mode == "max"
    if rises is None:
        raise ValueError(
            f"{type(owner).__name__}: sporo cannot tell whether a higher {monitor!r} is better. "
            'Give mode="max" if it is, or mode="min".'
        )
    return -1 if rises else 1


def monitored(owner: Callback, monitor: str, state: Any) -> float | None:
    """The value at the end of an epoch, or None after one that was not to be validated."""
    if monitor == "loss":
        return loss_of(state.get("loss", state.get("net_outputs")))
    results = state.get("eval_results") or {}
    if monitor in results:
        return float(np.mean(np.asarray(results[monitor])))
    if results or state.get("valid_dataset") is None:
        raise ValueError(
            f"{type(owner).__name__}: there is no {monitor!r} to monitor. There is "
            f"{', '.join(map(repr, ['loss', *results]))}; Model.fit with a valid_dataset gives the metrics."
        )
    return None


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
    """A callback that, after each step, sets each learning rate to `learning_rate_function(rate, step)`.

    The step counts from 1 over the whole run, the epochs before `initial_epoch` included. The optimizer's learning rate
    must be a number, and not a list or a schedule.

    >>> net = nn.Dense(1, 1)
    >>> optimizer = nn.SGD(net.trainable_params(), 0.5)
    >>> halving = train.LearningRateScheduler(lambda rate, step: rate / 2 if step % 2 == 0 else rate)
    >>> ms.Model(net, nn.MSELoss(), optimizer).train(4, [(Tensor([[1.0]]), Tensor([[2.0]]))], callbacks=halving)
    >>> optimizer.get_lr().item()
    0.125
    """

    _turn = -2  # a checkpoint of this step must hold the new rate

    def __init__(self, learning_rate_function: Callable[[float, int], float]) -> None:
        self.learning_rate_function = check.function("learning_rate_function", learning_rate_function)

    def on_train_step_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        step = state["cur_step_num"] + state.get("steps_before", 0)
        for rate in _rate_parameters(self, state):
            ops.assign(rate, float(self.learning_rate_function(rate.item(), step)))


class _Watcher(Callback):
    """Follows one number from epoch to epoch, and counts in `wait` the epochs since it improved."""

    def __init__(self, monitor: str, min_delta: float, patience: int, verbose: bool, mode: str) -> None:
        self.monitor, self.verbose = monitor, check.flag("verbose", verbose)
        self.min_delta = abs(check.finite("min_delta", min_delta))
        self.patience = check.integer("patience", patience, 0)
        self.mode = check.choice("mode", mode, ("auto", "min", "max"))
        self._sign, self._epoch = 1, 0
        self._reset()

    def _reset(self) -> None:
        self.best, self.wait = self._sign * math.inf, 0

    def on_train_begin(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        self._sign = sign_of(self, self.monitor, self.mode, state)
        if not goes_on_after(self._epoch, state):
            self._reset()

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "wait": self.wait}

    def _beats(self, value: float, other: float) -> bool:
        return self._sign * value < self._sign * other - self.min_delta

    def _current(self, state: Any) -> float | None:
        self._epoch = state.get("cur_epoch_num", 0)
        return monitored(self, self.monitor, state)


class EarlyStopping(_Watcher):
    """A callback that stops training when `monitor` has not improved by more than `min_delta` for `patience` epochs.

    `monitor` is the name of a metric of `Model.fit`, "eval_loss" for the loss on the validation data, or "loss" for the
    last training loss. `mode` says whether its "min" or its "max" is best. "auto" tells that from the metric's class or
    name, and is an error if it cannot.

    An epoch that does not beat `baseline` counts as no improvement. With `restore_best_weights`, the run ends with the
    weights of its best epoch. `verbose` prints a line on stopping.

    >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25))
    >>> train_data, valid_data = [(Tensor([[1.0]]), Tensor([[2.0]]))], [(Tensor([[1.0]]), Tensor([[1.5]]))]
    >>> stopper = train.EarlyStopping(patience=2, restore_best_weights=True)
    >>> model.fit(10, train_data, valid_data, callbacks=stopper)  # the weight goes 1, 1.5, 1.75, 1.875
    >>> stopper.stopped_epoch, net.weight.item()
    (4, 1.5)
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
        self.baseline = None if baseline is None else check.finite("baseline", baseline)
        self.restore_best_weights = check.flag("restore_best_weights", restore_best_weights)

    def _reset(self) -> None:
        super()._reset()
        self.stopped_epoch, self.best_weights = 0, dict[str, Tensor]()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"stopped_epoch": self.stopped_epoch, "best_weights": self.best_weights}

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if (current := self._current(state)) is None:
            return
        self.wait += 1
        if self._beats(current, self.best):
            self.best = current
            if self.restore_best_weights:
                self.best_weights = {name: ops.identity(each) for name, each in _changing(state).items()}
            if self.baseline is None or self._beats(current, self.baseline):
                self.wait = 0
                return
        if self.wait >= self.patience:
            self.stopped_epoch = state["cur_epoch_num"]
            run_context.request_stop()
            self._restore(state)
            if self.verbose:
                print(f"Epoch {self.stopped_epoch}: stopping early. The best {self.monitor} was {self.best:.6g}.")

    def on_train_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if not state.get("is_interrupted"):  # such a run goes on later, from its last weights
            self._restore(state)

    def _restore(self, state: Any) -> None:
        for name, tensor in _changing(state).items() if self.best_weights else ():
            ops.assign(tensor, self.best_weights[name])


def _changing(state: Any) -> dict[str, Any]:
    """The network's tensors, but for the quantized ones, which training cannot change."""
    return {name: each for name, each in named_tensors(state["network"]).items() if not packed_form(each)}


class ReduceLROnPlateau(_Watcher):
    """A callback that multiplies the learning rate by `factor` when `monitor` has not improved for `patience` epochs.

    `monitor`, `mode` and `min_delta` are as for `EarlyStopping`. The rate never goes below `min_lr`, and after each
    change `cooldown` epochs pass before the count starts again. `verbose` prints each change. The optimizer's learning
    rate must be a number, and not a list or a schedule.

    >>> net = nn.Dense(1, 1, has_bias=False)
    >>> optimizer, stalled = nn.SGD(net.trainable_params(), 0.5), [(Tensor([[0.0]]), Tensor([[1.0]]))]
    >>> reducer = train.ReduceLROnPlateau("loss", factor=0.5, patience=2)
    >>> ms.Model(net, nn.MSELoss(), optimizer).train(3, stalled, callbacks=reducer)
    >>> optimizer.get_lr().item()
    0.25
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
            check.real("factor", factor, 0, 1, "()"),
            check.non_negative("min_lr", min_lr),
        )
        self.cooldown = check.integer("cooldown", cooldown, 0)

    def _reset(self) -> None:
        super()._reset()
        self.cooldown_counter = 0

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"cooldown_counter": self.cooldown_counter}

    def on_train_begin(self, run_context: RunContext) -> None:
        super().on_train_begin(run_context)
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
