"""What a run was: its network, optimizer, data and versions."""

import functools
import inspect
import platform
from typing import Any

import numpy as np

import sporo
from sporo import Tensor, nn
from sporo._core.extension import is_built_in, peek
from sporo.train._extension import ListedRate
from sporo_insight.collect._graphs import pipeline_nodes
from sporo_insight.collect._weights import frozen_weights

UNKNOWN_EPOCH = 10_000  # steps in which to look for a schedule's peak, where the data has no length
_NOT_SETTINGS = ("self", "params", "learning_rate", "lr", "use_locking", "use_lazy", "use_offload")


def learning_rates(optimizer: Any) -> list[float]:
    """The rate of the next step: one number, or one for each group."""
    if not isinstance(optimizer, nn.Optimizer):
        return [float(group["lr"]) for group in getattr(optimizer, "param_groups", ())]
    try:
        if isinstance(optimizer.learning_rate, ListedRate):  # read from the list, which is ten times as quick
            return [float(peek(optimizer.learning_rate.learning_rate)[optimizer.global_step.item()])]
        rates = optimizer.get_lr()
    except IndexError:  # the list of rates has run out, which the step is about to explain
        return []
    distinct = {id(each): each for each in rates}.values() if isinstance(rates, tuple) else [rates]
    return [float(each) for each in distinct]


def chosen_rate(state: Any, goes_on: bool) -> float | None:
    """The first group's learning rate as the user set it: the number, or the peak of a list or a schedule.

    In a run that `goes_on` from an earlier one, a number may have been changed since.
    """
    optimizer = state.get("optimizer")
    if groups := getattr(optimizer, "param_groups", None):
        now = optimizer._given_rate if goes_on else groups[0].get("lr")
        rate = groups[0].get("initial_lr", now)
        return None if rate is None else float(rate)
    if not isinstance(optimizer, nn.Optimizer):
        return None
    rate = optimizer.learning_rate[0] if optimizer.is_group_lr else optimizer.learning_rate
    rate = rate.learning_rate if isinstance(rate, ListedRate) else rate
    if isinstance(rate, Tensor):
        return optimizer._given_rate if goes_on and not rate.ndim else float(peek(rate).max())
    if is_built_in(rate) and isinstance(rate, nn.LearningRateSchedule):
        return float(rate.max_lr if isinstance(rate, nn.CosineDecayLR) else rate.learning_rate)
    return _peak(rate, state.epoch_num * (state.batch_num or UNKNOWN_EPOCH))


def _peak(schedule: nn.Cell, steps: int) -> float | None:
    """It tries a few steps, and then narrows in on the best."""

    @functools.cache
    def rate_at(step: int) -> float:
        return float(schedule(Tensor(step, sporo.int32)))

    tried = np.append(np.geomspace(1, min(steps, 2**31), 16) - 1, np.linspace(0, min(steps, 2**31) - 1, 9))
    try:
        while True:
            grid = np.unique(tried.round().astype(int)).tolist()
            best = max(range(len(grid)), key=lambda at: rate_at(grid[at]))
            low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
            if high - low <= 2:
                return rate_at(grid[best])
            tried = np.append(np.linspace(low, high, 7), grid[best])
    except Exception:  # the user's code, at a step that the run may never come to
        return None


def batch_size_of(batch: Any) -> int:
    shape = getattr(batch[0], "shape", ()) if batch else ()
    return shape[0] if shape else 1


def _short(number: float) -> float:
    """A float32 as it was typed."""
    return float(str(np.float32(number)))


def _name(given: Any) -> str:
    return getattr(given, "__name__", type(given).__name__)


def _source(data: Any) -> str:
    return pipeline_nodes(data)[0].op


def _optimizer_settings(optimizer: Any) -> dict[str, Any]:
    """The constructor's arguments that the optimizer keeps under their own names."""
    settings: dict[str, Any] = {}
    for name in inspect.signature(type(optimizer).__init__).parameters:
        value = getattr(optimizer, "param_groups", [{}])[0].get(name, getattr(optimizer, name, None))
        if name in _NOT_SETTINGS:
            continue
        if isinstance(value, Tensor) and value.size == 1:
            settings[name] = _short(float(value))
        elif isinstance(value, int | float | str):
            settings[name] = value
        elif name == "betas":
            settings[name] = str(value)
    return settings


def training_facts(state: Any, rate: float | None) -> dict[str, Any]:
    network, optimizer, loss = state.network, state.get("optimizer"), state.get("loss_fn")
    facts = {
        "network": _name(network),
        "optimizer": None if optimizer is None else _name(optimizer),
        "learning_rate": None if rate is None else _short(rate),
        "batch_size": batch_size_of(state.train_dataset_element),
        "epochs": state.epoch_num,
        "loss_function": None if loss is None else _name(loss),
        "parameters": sum(each.size for each in network.trainable_params()),
        "frozen_parameters": sum(each.size for each in frozen_weights(network)) or None,
        **({} if optimizer is None else _optimizer_settings(optimizer)),
        "data": _source(state.train_dataset),
        "steps_per_epoch": state.batch_num,
        "seed": sporo.get_seed(),
        "mode": "graph" if sporo.get_context("mode") == sporo.GRAPH_MODE else "PyNative",
        "sporo": sporo.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
    }
    return {name: value for name, value in facts.items() if value is not None}


def evaluation_facts(state: Any) -> dict[str, Any]:
    return {"eval_data": _source(state.valid_dataset), "eval_steps": state.cur_step_num}
