"""Callbacks that report."""

from __future__ import annotations

import math
import time
from typing import Any

from sporo._core.extension import check
from sporo.nn import TrainOneStepWithLossScaleCell
from sporo.train._callbacks.base import (
    Callback,
    NotFiniteError,
    RunContext,
    goes_on_after,
    is_evaluating,
    loss_of,
    step_in_epoch,
)


class LossMonitor(Callback):
    """A callback that prints the loss every `per_print_times` steps, or never if that is 0.

    In `Model.fit` it prints the metrics of each evaluation too. A loss that is NaN or infinite is a ValueError, unless
    loss scaling has skipped its step.

    >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25))
    >>> model.train(1, [(Tensor([[1.0]]), Tensor([[2.0]]))] * 4, callbacks=train.LossMonitor(2))
    epoch: 1 step: 2, loss is 1.0
    epoch: 1 step: 4, loss is 0.0625
    """

    def __init__(self, per_print_times: int = 1) -> None:
        self._per_print_times = check.integer("per_print_times", per_print_times, 0)

    def step_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if state.get("is_validation"):
            return
        loss, is_due = loss_of(state["net_outputs"]), not state["cur_step_num"] % (self._per_print_times or math.inf)
        if loss is not None and not math.isfinite(loss) and not _was_skipped(state):
            raise NotFiniteError(f"LossMonitor: the loss is {loss} in {_position(state)}, so training stops.")
        if is_due:
            print(f"{_position(state)}, loss is {loss}", flush=True)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if state.get("metrics"):
            print(f"Eval result: epoch {state['cur_epoch_num']}, metrics: {state['metrics']}", flush=True)
        super().on_train_epoch_end(run_context)


def _was_skipped(state: Any) -> bool:
    outputs = state["net_outputs"]
    is_scaled = isinstance(state.get("train_network"), TrainOneStepWithLossScaleCell) and not is_evaluating(state)
    return is_scaled and isinstance(outputs, tuple) and len(outputs) == 3 and bool(outputs[1])


def _position(state: Any) -> str:
    return f"epoch: {state.get('cur_epoch_num', 1)} step: {step_in_epoch(state)}"


class TimeMonitor(Callback):
    """A callback that prints how long each epoch took, and how long its steps took on average.

    With `data_time` it adds how long a step waited for its batch, on average. `data_size` is the number of steps in an
    epoch, and is needed only in a loop of your own that does not report that.

    >>> net = nn.Dense(1, 1)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()))
    >>> model.train(1, [(Tensor([[1.0]]), Tensor([[2.0]]))], callbacks=train.TimeMonitor())
    Train epoch time: ... ms, per step time: ... ms
    """

    def __init__(self, data_size: int | None = None, data_time: bool = False) -> None:
        self.data_size, self.data_time = data_size, check.flag("data_time", data_time)
        self._starts: dict[bool, float] = {}  # an evaluation may run within an epoch of training
        self._waits = {False: 0.0, True: 0.0}
        self._idle_since = 0.0

    def epoch_begin(self, run_context: RunContext) -> None:
        kind = is_evaluating(run_context.original_args())
        self._starts[kind] = self._idle_since = time.perf_counter()
        self._waits[kind] = 0.0

    def step_begin(self, run_context: RunContext) -> None:
        if self.data_time:
            self._waits[is_evaluating(run_context.original_args())] += time.perf_counter() - self._idle_since

    def step_end(self, run_context: RunContext) -> None:
        self._idle_since = time.perf_counter()

    def epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        kind, steps = is_evaluating(state), state.get("cur_step_in_epoch") or state.get("batch_num") or self.data_size
        total, steps = (time.perf_counter() - self._starts[kind]) * 1000, steps or 1
        waited = f" (data time: {self._waits[kind] * 1000 / steps:.3f} ms)" if self.data_time else ""
        name = "Eval" if kind else "Train"
        print(f"{name} epoch time: {total:.3f} ms, per step time: {total / steps:.3f} ms{waited}", flush=True)


class History(Callback):
    """A callback that keeps the results of each epoch, as for a plot.

    `epoch["epoch"]` lists the numbers of the epochs. `history["net_output"]` lists the loss of each one's last step,
    and in `Model.fit` each metric has such a list too, under its name.

    >>> net, history = nn.Dense(1, 1, "zeros", has_bias=False), train.History()
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25))
    >>> model.train(3, [(Tensor([[1.0]]), Tensor([[2.0]]))], callbacks=history)
    >>> history.epoch, history.history
    ({'epoch': [1, 2, 3]}, {'net_output': [4.0, 1.0, 0.25]})
    """

    def __init__(self) -> None:
        self.epoch: dict[str, list[int]] = {"epoch": []}
        self.history: dict[str, list[Any]] = {}

    def begin(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if not state.get("is_validation") and not goes_on_after(max(self.epoch["epoch"], default=0), state):
            self.epoch, self.history = {"epoch": []}, {}

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "history": self.history}

    def epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if not state.get("is_validation"):
            self.epoch["epoch"].append(state.get("cur_epoch_num", 1))
            for name, value in {
                "net_output": loss_of(state.get("net_outputs")),
                **(state.get("metrics") or {}),
            }.items():
                self.history.setdefault(name, []).append(value)
