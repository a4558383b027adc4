"""Learning rates as functions of the number of calls to `step`, which is called the epoch."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check, is_built_in
from sporo.common import Tensor
from sporo.experimental.optim._base import Optimizer
from sporo.experimental.optim._scheduling import (
    Scheduler,
    as_number,
    checked_optimizer,
    for_each_group,
    rates_of,
    set_rates,
)
from sporo.nn._optim import curves

Factor = Callable[[int], float]
Rates = Sequence[Any]


class LRScheduler(Scheduler):
    """The base of the schedulers. A subclass gives `get_lr`, the rate of each group at `last_epoch`.

    To resume, call `load_state_dict` or `step(epoch)`. Or give `last_epoch`, for an optimizer that has been loaded or
    has "initial_lr" in each group. Call `step` outside compiled functions.
    """

    _replayed: Rates = ()  # the epoch and the rates at which `_replay` has stopped

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = checked_optimizer(optimizer)
        self.last_epoch = check.integer("last_epoch", as_number(last_epoch), -1)
        for index, group in enumerate(optimizer.param_groups):
            if self.last_epoch >= 0 and "initial_lr" not in group and index not in optimizer._loaded_rates:
                raise KeyError(f'{type(self).__name__}: to resume, param_groups[{index}] needs an "initial_lr".')
            group.setdefault("initial_lr", optimizer._rate_before_loading(index))
        self.base_lrs = [float(group["initial_lr"]) for group in optimizer.param_groups]
        if self.last_epoch >= 0 and type(self).step is LRScheduler.step:
            self.step(self.last_epoch + 1)
        else:
            self.step()

    def get_lr(self) -> Rates:
        """The rate of each group at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr.")

    @property
    def _last_lr(self) -> list[Tensor]:
        return self.get_last_lr()

    def step(self, epoch: float | None = None) -> None:
        """Go on to the next epoch, or jump to the rates that so many steps from the start would give.

        If several schedulers work on one optimizer, let them jump one after another, in the order in which they step.
        """
        optimizer = self.optimizer
        if epoch is None:
            self.last_epoch += 1
            set_rates(optimizer, self.get_lr())
            optimizer._last_jump = None
            return
        epoch, now = as_number(epoch), rates_of(optimizer)
        check.non_negative("epoch", epoch)
        last_epoch, last_rates, others = optimizer._last_jump or (None, None, ())
        if (last_epoch, last_rates) != (epoch, now) or id(self) in others:
            others = ()
        set_rates(optimizer, self._jump(epoch, now if others else self.base_lrs))
        optimizer._last_jump = epoch, rates_of(optimizer), (*others, id(self))

    def _jump(self, epoch: Any, firsts: Rates) -> Rates:
        """Move to `epoch`, and give the rates there of groups that started at `firsts`."""
        if not is_built_in(type(self).get_lr) and epoch == int(epoch):
            return self._replay(int(epoch), firsts)
        self.last_epoch = epoch
        return self._rates_afresh(firsts) if is_built_in(type(self).get_lr) else self.get_lr()

    def _rates_afresh(self, firsts: Rates) -> Rates:
        """The rates at `last_epoch`, whatever they were before."""
        return self.get_lr()

    def _replay(self, epoch: int, firsts: Rates) -> Rates:
        """A subclass's `get_lr` may build on the rates before it, so it goes through every epoch."""
        if not (0 < self.last_epoch <= epoch and self._replayed == [self.last_epoch, *rates_of(self.optimizer)]):
            self.last_epoch = -1
            set_rates(self.optimizer, firsts)
        while self.last_epoch < epoch:
            self.last_epoch += 1
            set_rates(self.optimizer, self.get_lr())
        self._replayed = [epoch, *rates_of(self.optimizer)]
        return self._replayed[1:]


class _Scaling(LRScheduler):
    """Multiplies the rate as it stands, so that several schedulers can work on one optimizer."""

    def _factor(self, epoch: int) -> float:
        """The share of the first rate."""
        raise NotImplementedError

    def _rates_afresh(self, firsts: Rates) -> list[float]:
        return [first * self._factor(self.last_epoch) for first in firsts]

    def get_lr(self) -> list[float]:
        before = self._factor(self.last_epoch - 1) if self.last_epoch else 1
        if not before:
            return self._rates_afresh(self.base_lrs)
        return [rate * self._factor(self.last_epoch) / before for rate in rates_of(self.optimizer)]


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` epochs.

    >>> optimizer = ms.experimental.optim.SGD([Parameter(Tensor(0.0))], lr=1.0)
    >>> scheduler = ms.experimental.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
    >>> scheduler.step()
    >>> scheduler.get_last_lr()[0].item()
    0.5
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = check.integer("step_size", step_size, 1), check.non_negative("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Sequence[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones = sorted(check.integer("a milestone", each, 0) for each in milestones)
        self.gamma = check.non_negative("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** bisect.bisect_right(self.milestones, epoch)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class ConstantLR(_Scaling):
    """Holds the rate at `factor` of itself for `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self.factor = check.real("factor", factor, 0, 1)
        self.total_iters = check.integer("total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0


class LinearLR(_Scaling):
    """Takes the rate from `start_factor` to `end_factor` of itself in `total_iters` equal steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor = check.real("start_factor", start_factor, 0, 1, "(]")
        self.end_factor = check.real("end_factor", end_factor, 0, 1)
        self.total_iters = check.integer("total_iters", total_iters, 1)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * min(epoch / self.total_iters, 1)


class PolynomialLR(_Scaling):
    """Takes the rate down to 0, as (1 - epoch / total_iters) ** power."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = (
            check.integer("total_iters", total_iters, 1),
            check.non_negative("power", power),
        )
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return float(curves.polynomial(np, 1.0, 0.0, epoch, self.total_iters, self.power))


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(epoch)`. A list gives each group its own function."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self.lr_lambdas = for_each_group("lr_lambda", checked_optimizer(optimizer), lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(LambdaLR):
    """Multiplies the rate by `lr_lambda(epoch)` every epoch. A list gives each group its own function."""

    def get_lr(self) -> list[float]:
        pairs = zip(rates_of(self.optimizer), self.lr_lambdas, strict=True)
        return [rate * factor(self.last_epoch) if self.last_epoch else rate for rate, factor in pairs]

    def _jump(self, epoch: Any, firsts: Rates) -> Rates:
        return self._replay(int(epoch), firsts)


class CosineAnnealingLR(LRScheduler):
    """A cosine wave, which falls from the first rate to `eta_min` in `T_max` epochs and then rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = check.integer("T_max", T_max, 1), check.non_negative("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def _rates_afresh(self, firsts: Rates) -> list[float]:
        return [curves.cosine(math, self.eta_min, first, self.last_epoch / self.T_max) for first in firsts]

    def get_lr(self) -> list[float]:
        # What is above eta_min is scaled as it stands, so that another scheduler can work on the optimizer too.
        before, now = (
            curves.cosine(math, 0, 1, epoch / self.T_max) for epoch in (max(self.last_epoch - 1, 0), self.last_epoch)
        )
        if before < 1e-4:  # the float32 rate no longer says how far above it is
            return self._rates_afresh(self.base_lrs)
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in rates_of(self.optimizer)]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls on a cosine to `eta_min` in `T_0` epochs and starts again, each time for `T_mult` times as long."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        self.T_0, self.T_mult = check.integer("T_0", T_0, 1), check.integer("T_mult", T_mult, 1)
        self.eta_min = check.non_negative("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        length, epoch = self.T_0, self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch
        while epoch >= length:
            length, epoch = length * self.T_mult, epoch - length
        return [curves.cosine(math, self.eta_min, base, epoch / length) for base in self.base_lrs]


class CyclicLR(LRScheduler):
    """Rises from `base_lr` to `max_lr` and falls back, in straight lines, over and over.

    "triangular2" halves the height each cycle, and "exp_range" scales it by `gamma` each step. `scale_fn` replaces
    `mode`: it maps the number of the "cycle" or of "iterations", as `scale_mode` says, to a share of the height.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Factor | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
    ) -> None:
        self.min_lrs = for_each_group("base_lr", checked_optimizer(optimizer), base_lr)
        self.max_lrs = for_each_group("max_lr", optimizer, max_lr)
        self.up = check.integer("step_size_up", step_size_up, 1)
        self.down = self.up if step_size_down is None else check.integer("step_size_down", step_size_down, 1)
        self.mode = check.choice("mode", mode, ("triangular", "triangular2", "exp_range"))
        self.scale_mode = check.choice("scale_mode", scale_mode, ("cycle", "iterations"))
        self.gamma, self.scale_fn = check.non_negative("gamma", gamma), scale_fn
        super().__init__(optimizer, last_epoch)

    def _height(self, cycles_done: int) -> float:
        if self.scale_fn is not None:
            return self.scale_fn(cycles_done + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.mode == "exp_range":
            return self.gamma**self.last_epoch
        return 0.5**cycles_done if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        cycles_done, position = divmod(self.last_epoch, self.up + self.down)
        share = min(position / self.up, (self.up + self.down - position) / self.down) * self._height(cycles_done)
        return [low + (high - low) * share for low, high in zip(self.min_lrs, self.max_lrs, strict=True)]


class SequentialLR(LRScheduler):
    """Follows each of the `schedulers` in turn. At each milestone, the next starts from its own beginning."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        if not all(isinstance(each, LRScheduler) and each.optimizer is optimizer for each in schedulers):
            raise ValueError("SequentialLR: each scheduler must be an LRScheduler of this same optimizer.")
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError(f"SequentialLR: needs {len(schedulers) - 1} rising milestones, not {milestones}.")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        super().__init__(optimizer, last_epoch)

    def _current(self) -> tuple[LRScheduler, Any]:
        """The scheduler whose turn it is, and its own epoch."""
        index = bisect.bisect_right(self._milestones, self.last_epoch)
        return self._schedulers[index], self.last_epoch - [0, *self._milestones][index]

    def _rates_afresh(self, firsts: Rates) -> Rates:
        scheduler, epoch = self._current()
        return scheduler._jump(epoch, scheduler.base_lrs)

    def get_lr(self) -> Rates:
        scheduler, epoch = self._current()
        if not epoch or epoch != scheduler.last_epoch + 1:
            return self._rates_afresh(self.base_lrs)
        scheduler.last_epoch = epoch
        return scheduler.get_lr()

    def _set_other_settings(self) -> None:
        scheduler, epoch = self._current()
        scheduler.last_epoch = epoch
        scheduler._set_other_settings()

    def _kinds(self) -> str:
        return f"{super()._kinds()}({', '.join(each._kinds() for each in self._schedulers)})"
