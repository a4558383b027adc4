"""The scheduler that follows a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sporo._core.extension import check
from sporo.common import Tensor
from sporo.experimental.optim._base import Optimizer
from sporo.experimental.optim._scheduling import Scheduler, checked_optimizer, for_each_group, rates_of, set_rates


class ReduceLROnPlateau(Scheduler):
    """Multiplies the rate by `factor`, down to `min_lr`, when a metric has stalled for more than `patience` epochs.

    It improves if it beats the best so far by `threshold`, which is a share of that ("rel") or an amount ("abs").
    After a change, `cooldown` epochs pass before it counts again. A change of less than `eps` is not made.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self.optimizer = checked_optimizer(optimizer)
        self.mode = check.choice("mode", mode, ("min", "max"))
        self.factor = check.real("factor", factor, 0, 1, "()")
        self.patience, self.cooldown = (
            check.integer("patience", patience, 0),
            check.integer("cooldown", cooldown, 0),
        )
        self.threshold, self.eps = check.non_negative("threshold", threshold), check.non_negative("eps", eps)
        self.threshold_mode = check.choice("threshold_mode", threshold_mode, ("rel", "abs"))
        self.min_lrs = for_each_group("min_lr", optimizer, min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.wait = self.cooldown_counter = self.last_epoch = 0

    def _is_improvement(self, value: float) -> bool:
        is_relative = self.threshold_mode == "rel" and math.isfinite(self.best)
        margin = self.threshold * abs(self.best) if is_relative else self.threshold
        return value < self.best - margin if self.mode == "min" else value > self.best + margin

    def step(self, metrics: Tensor | float) -> None:
        """Take this epoch's value of the metric."""
        self.last_epoch += 1
        self.wait += 1
        if self._is_improvement(float(metrics)):
            self.best, self.wait = float(metrics), 0
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self.wait > self.patience:
            self.cooldown_counter, self.wait = self.cooldown, 0
            old = rates_of(self.optimizer)
            new = [max(rate * self.factor, least) for rate, least in zip(old, self.min_lrs, strict=True)]
            set_rates(self.optimizer, [b if a - b > self.eps else a for a, b in zip(old, new, strict=True)])
