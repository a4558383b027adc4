"""The one-cycle policy, which moves the momentum as well as the rate."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sporo import Tensor, ops
from sporo._core.extension import check
from sporo.experimental.optim._base import Optimizer
from sporo.experimental.optim._schedulers import LRScheduler
from sporo.experimental.optim._scheduling import checked_optimizer, for_each_group
from sporo.nn._optim import curves


class OneCycleLR(LRScheduler):
    """Rises from `max_lr / div_factor` to `max_lr`, and then falls to the first rate over `final_div_factor`.

    Call `step` after each batch. There are `total_steps` of them, or `epochs * steps_per_epoch`, and the rise takes the
    share `pct_start`. With `three_phase`, the rate first falls back to its start, as quickly as it rose.
    `anneal_strategy` is "cos" or "linear". With `cycle_momentum`, each group's "momentum" or first beta moves the other
    way, from `max_momentum` to `base_momentum` and back. A list gives each group its own rate or momentum.

    >>> optimizer = ms.experimental.optim.SGD([Parameter(Tensor(0.0))], lr=1.0)
    >>> scheduler = ms.experimental.optim.lr_scheduler.OneCycleLR(optimizer, 0.5, total_steps=10, pct_start=0.2)
    >>> scheduler.step()
    >>> scheduler.get_last_lr()[0].item(), round(optimizer.param_groups[0]["momentum"].item(), 2)
    (0.5, 0.85)
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        checked_optimizer(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR: give total_steps, or both epochs and steps_per_epoch.")
            total_steps = check.integer("epochs", epochs, 1) * check.integer("steps_per_epoch", steps_per_epoch, 1)
        self.total_steps = check.integer("total_steps", total_steps, 1)
        self.three_phase = check.flag("three_phase", three_phase)
        self.pct_start = check.real("pct_start", pct_start, 0, 0.5 if three_phase else 1)
        self.anneal_strategy = check.choice("anneal_strategy", anneal_strategy, ("cos", "linear"))
        self.div_factor = check.positive("div_factor", div_factor)
        self.final_div_factor = check.positive("final_div_factor", final_div_factor)
        self.max_lrs = [check.non_negative("max_lr", each) for each in for_each_group("max_lr", optimizer, max_lr)]
        self.cycle_momentum = check.flag("cycle_momentum", cycle_momentum)
        if cycle_momentum and optimizer.defaults.keys().isdisjoint(("momentum", "betas")):
            raise ValueError(f"OneCycleLR: {optimizer.cls_name} has no momentum to move; give cycle_momentum=False.")
        self.base_momenta, self.max_momenta = (
            [check.real(name, each, 0, 1, "()") for each in for_each_group(name, optimizer, given)]
            for name, given in (("base_momentum", base_momentum), ("max_momentum", max_momentum))
        )
        for group, peak in zip(optimizer.param_groups, self.max_lrs, strict=True):
            group["initial_lr"] = peak / self.div_factor
        super().__init__(optimizer, last_epoch)

    def _along(self, first: float, peak: float, last: float) -> float:
        """The value at `last_epoch` of a curve that goes through these three."""
        rise = self.pct_start * self.total_steps - 1
        corners = [(0.0, first), (rise, peak), *[(2 * rise, first)] * self.three_phase, (self.total_steps - 1, last)]
        phase = next((at for at in range(1, len(corners)) if self.last_epoch <= corners[at][0]), len(corners) - 1)
        (start, before), (stop, after) = corners[phase - 1], corners[phase]
        share = min((self.last_epoch - start) / (stop - start), 1) if stop > start else 1
        if self.anneal_strategy == "linear":
            return before + (after - before) * share
        return float(curves.cosine(math, after, before, share))

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR: this is step {self.last_epoch}, but total_steps is {self.total_steps}.")
        self._set_other_settings()
        pairs = [(peak / self.div_factor, peak) for peak in self.max_lrs]
        return [self._along(first, peak, first / self.final_div_factor) for first, peak in pairs]

    def _set_other_settings(self) -> None:
        groups = zip(self.optimizer.param_groups, self.base_momenta, self.max_momenta, strict=True)
        for group, low, high in groups if self.cycle_momentum else ():
            # A tensor, because a compiled step would be traced again for each new number.
            holder = ops.assign(group.setdefault("cycled_momentum", Tensor(0.0)), self._along(high, low, high))
            if "betas" not in group:
                group["momentum"] = holder
            elif group["betas"][0] is not holder:
                group["betas"] = holder, group["betas"][1]
