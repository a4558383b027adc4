"""Lists with one learning rate for each step. All but the first change once an epoch."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sporo._core.base import check

__all__ = [
    "cosine_decay_lr", "exponential_decay_lr", "inverse_decay_lr", "natural_exp_decay_lr", "piecewise_constant_lr",
    "polynomial_decay_lr", "warmup_lr",
]  # fmt: skip


def piecewise_constant_lr(milestone: Sequence[int], learning_rates: Sequence[float]) -> list[float]:
    """Each rate until the step that its milestone names.

    >>> nn.piecewise_constant_lr([2, 3], [0.1, 0.01])
    [0.1, 0.1, 0.01]
    """
    call = "piecewise_constant_lr"
    if len(milestone) != len(learning_rates):
        raise ValueError(f"{call}: {len(milestone)} milestones need as many rates, not {len(learning_rates)}.")
    rates: list[float] = []
    for end, rate in zip(milestone, learning_rates, strict=True):
        length = check.integer("the next milestone", end, max(len(rates), 1)) - len(rates)
        rates += [check.non_negative("a learning rate", rate)] * length
    return rates


def _epochs(total_step: int, step_per_epoch: int, **others: float) -> list[int]:
    """The epoch of each step. The other settings must be positive."""
    for name, value in others.items():
        check.positive(name, value)
    per_epoch = check.integer("step_per_epoch", step_per_epoch, 1)
    return [step // per_epoch for step in range(check.integer("total_step", total_step, 1))]


def _periods(
    learning_rate: float, decay_rate: float, total: int, per_epoch: int, decay_epoch: int, is_stair: bool
) -> list[float]:
    epochs = _epochs(total, per_epoch, learning_rate=learning_rate, decay_rate=decay_rate, decay_epoch=decay_epoch)
    return [epoch // decay_epoch if is_stair else epoch / decay_epoch for epoch in epochs]


def exponential_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """learning_rate * decay_rate ** (epoch / decay_epoch). `is_stair` rounds the quotient down."""
    settings = learning_rate, decay_rate, total_step, step_per_epoch, decay_epoch, is_stair
    return [learning_rate * decay_rate**periods for periods in _periods(*settings)]


def inverse_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """learning_rate / (1 + decay_rate * epoch / decay_epoch). `is_stair` rounds the quotient down."""
    settings = learning_rate, decay_rate, total_step, step_per_epoch, decay_epoch, is_stair
    return [learning_rate / (1 + decay_rate * periods) for periods in _periods(*settings)]


def natural_exp_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """learning_rate * exp(-decay_rate * epoch). `is_stair` rounds the epoch down to a multiple of `decay_epoch`."""
    settings = learning_rate, decay_rate, total_step, step_per_epoch, decay_epoch, is_stair
    all_periods = _periods(*settings)
    return [learning_rate * math.exp(-decay_rate * periods * decay_epoch) for periods in all_periods]


def cosine_decay_lr(
    min_lr: float, max_lr: float, total_step: int, step_per_epoch: int, decay_epoch: int
) -> list[float]:
    """Half a cosine wave from `max_lr` down to `min_lr`, where it stays after `decay_epoch`."""
    check.real("max_lr", max_lr, check.non_negative("min_lr", min_lr), ends="()")
    progress = [min(epoch / decay_epoch, 1) for epoch in _epochs(total_step, step_per_epoch, decay_epoch=decay_epoch)]
    return [min_lr + (max_lr - min_lr) / 2 * (1 + math.cos(math.pi * each)) for each in progress]


def polynomial_decay_lr(
    learning_rate: float,
    end_learning_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    power: float,
    update_decay_epoch: bool = False,
) -> list[float]:
    """From `learning_rate` to `end_learning_rate`, as (1 - epoch / decay_epoch) ** power.

    With `update_decay_epoch`, the end moves on to the next multiple of `decay_epoch` each time that it is passed.
    """
    _call, rates = "polynomial_decay_lr", []
    check.non_negative("end_learning_rate", end_learning_rate)
    for epoch in _epochs(total_step, step_per_epoch, learning_rate=learning_rate, decay_epoch=decay_epoch, power=power):
        end = decay_epoch * (max(math.ceil(epoch / decay_epoch), 1) if update_decay_epoch else 1)
        rates.append(end_learning_rate + (learning_rate - end_learning_rate) * max(1 - epoch / end, 0) ** power)
    return rates


def warmup_lr(learning_rate: float, total_step: int, step_per_epoch: int, warmup_epoch: int) -> list[float]:
    """A straight line from 0 up to `learning_rate`, where it stays after `warmup_epoch`."""
    check.non_negative("learning_rate", learning_rate)
    epochs = _epochs(total_step, step_per_epoch, warmup_epoch=warmup_epoch)
    return [learning_rate * min(epoch / warmup_epoch, 1) for epoch in epochs]
