"""What all schedulers share: an optimizer's rates, and a state that fits into a checkpoint."""

from __future__ import annotations

import inspect
import itertools
import json
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from sporo import ops
from sporo._core.extension import check
from sporo.common import Parameter, Tensor, float32
from sporo.experimental.optim._base import Optimizer
from sporo.nn import Cell


def checked_optimizer(optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise check.error(
            TypeError,
            "needs an optimizer of experimental.optim or mint.optim, not "
            f"{type(optimizer).__module__}.{type(optimizer).__name__}. "
            "One of nn takes a schedule as its learning_rate.",
        )
    return optimizer


def rates_of(optimizer: Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def set_rates(optimizer: Optimizer, rates: Sequence[Any]) -> None:
    for group, holder, rate in zip(optimizer.param_groups, optimizer.lrs, rates, strict=True):
        group["lr"] = ops.assign(holder, rate)


def for_each_group(name: str, optimizer: Optimizer, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, list | tuple) else [given] * len(optimizer.param_groups)
    if len(values) != len(optimizer.param_groups):
        raise check.error(ValueError, f"{name} has {len(values)} items for {len(optimizer.lrs)} groups.")
    return values


class Scheduler:
    """Moves the rates of its `optimizer`."""

    optimizer: Optimizer
    last_epoch: Any

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        _living[next(_numbers)] = scheduler = super().__new__(cls)
        return scheduler

    def get_last_lr(self) -> list[Tensor]:
        """The rate that each group has now."""
        return [Tensor(rate, float32) for rate in rates_of(self.optimizer)]

    def state_dict(self) -> dict[str, Any]:
        """All that a restart needs, as a dict that `save_checkpoint` takes for its `append_dict`.

        "last_epoch" is a number. "lr_scheduler" is JSON text: the rates, and each attribute that is made of numbers,
        strings, tensors, lists and dicts. Those of inner schedulers and of callable objects count too.

        >>> optimizer = ms.experimental.optim.SGD([Parameter(Tensor(0.0))], lr=1.0)
        >>> scheduler = ms.experimental.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        >>> ms.save_checkpoint(optimizer, "run.ckpt", append_dict=scheduler.state_dict())
        >>> scheduler.step()
        >>> scheduler.load_state_dict(ms.load_checkpoint("run.ckpt"))
        >>> scheduler.last_epoch, scheduler.get_last_lr()[0].item()
        (0, 1.0)
        """
        state = {"kinds": self._kinds(), "rates": rates_of(self.optimizer), "attributes": _stored(self)}
        del state["attributes"]["object"]["last_epoch"]
        return {"last_epoch": self.last_epoch, "lr_scheduler": json.dumps(state)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take back what `state_dict` gave, and set the optimizer's rates. It passes over any other key."""
        call = f"{type(self).__name__}.load_state_dict"
        if not {"last_epoch", "lr_scheduler"} <= state_dict.keys():
            raise KeyError(f"{call}: needs the keys last_epoch and lr_scheduler, which state_dict gives.")
        state = json.loads(state_dict["lr_scheduler"])
        theirs, ours = (state["kinds"], len(state["rates"])), (self._kinds(), len(self.optimizer.lrs))
        if theirs != ours:
            raise ValueError("{}: the state is of {} for {} groups, not {} for {}.".format(call, *theirs, *ours))
        _restored(state["attributes"], self)
        self.last_epoch = as_number(state_dict["last_epoch"])
        set_rates(self.optimizer, state["rates"])
        for group, first in zip(self.optimizer.param_groups, getattr(self, "base_lrs", ()), strict=False):
            group["initial_lr"] = first
        self._set_other_settings()

    def _set_other_settings(self) -> None:
        """Give the optimizer what this scheduler moves besides the rates, as it is at `last_epoch`."""

    def _kinds(self) -> str:
        return type(self).__name__


_living: weakref.WeakValueDictionary[int, Scheduler] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def schedulers_of(optimizer: Any) -> list[Scheduler]:
    """Those that work on an optimizer, the oldest first."""
    return [each for each in list(_living.values()) if getattr(each, "optimizer", None) is optimizer is not None]


def as_number(value: Any) -> Any:
    """A checkpoint gives numbers back as tensors."""
    return value.item() if isinstance(value, Tensor | np.ndarray | np.generic) else value


def _stored(value: Any) -> Any:
    """The value for JSON. What JSON lacks is a dict that names its kind, and `{}` is what a program makes again."""
    if isinstance(value, int | float | str | np.generic | None):
        return as_number(value)
    if isinstance(value, Parameter):  # a counter is state, and a weight is the optimizer's
        return {"parameter": value.item()} if value.size == 1 else {}
    if isinstance(value, Tensor | np.ndarray):
        return {"tensor" if isinstance(value, Tensor) else "array": [value.tolist(), str(np.asarray(value).dtype)]}
    if isinstance(value, list | tuple):
        return {"tuple" if isinstance(value, tuple) else "list": [_stored(each) for each in value]}
    if isinstance(value, dict) and all(isinstance(key, int | float | str) for key in value):
        return {"dict": [[key, _stored(each)] for key, each in value.items()]}
    is_callable_object = callable(value) and not (inspect.isroutine(value) or isinstance(value, type | Cell))
    if isinstance(value, Scheduler) or is_callable_object:
        attributes = getattr(value, "__dict__", {}).items()
        owner = Scheduler if is_callable_object else ()  # a function that knows its scheduler would never end
        return {"object": {name: _stored(each) for name, each in attributes if not isinstance(each, owner)}}
    return {}


def _restored(stored: Any, present: Any) -> Any:
    """The reverse of `_stored`. An object is the `present` one, with its attributes set."""
    if not isinstance(stored, dict):
        return stored
    if not stored:
        return present
    ((kind, content),) = stored.items()
    if kind == "parameter":
        return present.set_data(content)
    if kind in ("tensor", "array"):
        return Tensor(np.array(*content)) if kind == "tensor" else np.array(*content)
    if kind in ("tuple", "list"):
        old = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
        items = [_restored(each, old.get(index)) for index, each in enumerate(content)]
        return tuple(items) if kind == "tuple" else items
    if kind == "dict":
        old = present if isinstance(present, dict) else {}
        new = old.copy()  # of its kind, such as a Counter
        new.clear()
        for key, each in content:
            new[key] = _restored(each, old.get(key))
        return new
    for name, each in content.items():
        vars(present)[name] = _restored(each, vars(present).get(name))
    return present
