"""Lists with one learning rate for each step. All but the first change once an epoch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sporo._core.base import check
from sporo.nn._optim import curves

__all__ = [
    "cosine_decay_lr", "exponential_decay_lr", "inverse_decay_lr", "natural_exp_decay_lr", "piecewise_constant_lr",
    "polynomial_decay_lr", "warmup_lr",
]  # fmt: skip


def piecewise_constant_lr(milestone: Sequence[int], learning_rates: Sequence[float]) -> list[float]:
    """Each rate until the step that its milestone names.

    >>> nn.piecewise_constant_lr([2, 3], [0.1, 0.01])
    [0.1, 0.1, 0.01]
    """
    if len(milestone) != len(learning_rates):
        raise check.error(ValueError, f"{len(milestone)} milestones need as many rates, not {len(learning_rates)}.")
    rates: list[float] = []
    for end, rate in zip(milestone, learning_rates, strict=True):
        length = check.integer("the next milestone", end, max(len(rates), 1)) - len(rates)
        rates += [check.non_negative("a learning rate", rate)] * length
    return rates


def _epochs(total_step: int, step_per_epoch: int, decay_epoch: float, **others: float) -> np.ndarray:
    """The epoch of each step. The other settings must be positive."""
    for name, value in (others | {"decay_epoch": decay_epoch}).items():
        check.positive(name, value)
    return np.arange(check.integer("total_step", total_step, 1)) // check.integer("step_per_epoch", step_per_epoch, 1)


def exponential_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """learning_rate * decay_rate ** (epoch / decay_epoch). `is_stair` rounds the quotient down."""
    epochs = _epochs(total_step, step_per_epoch, decay_epoch, learning_rate=learning_rate, decay_rate=decay_rate)
    return curves.exponential(learning_rate, float(decay_rate), curves.periods(epochs, decay_epoch, is_stair)).tolist()


def inverse_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """learning_rate / (1 + decay_rate * epoch / decay_epoch). `is_stair` rounds the quotient down."""
    epochs = _epochs(total_step, step_per_epoch, decay_epoch, learning_rate=learning_rate, decay_rate=decay_rate)
    return curves.inverse(learning_rate, decay_rate, curves.periods(epochs, decay_epoch, is_stair)).tolist()


def natural_exp_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """learning_rate * exp(-decay_rate * epoch). `is_stair` rounds the epoch down to a multiple of `decay_epoch`."""
    epochs = _epochs(total_step, step_per_epoch, decay_epoch, learning_rate=learning_rate, decay_rate=decay_rate)
    return curves.natural_exponential(np, learning_rate, decay_rate, epochs, decay_epoch, is_stair).tolist()


def cosine_decay_lr(
    min_lr: float, max_lr: float, total_step: int, step_per_epoch: int, decay_epoch: int
) -> list[float]:
    """Half a cosine wave from `max_lr` down to `min_lr`, where it stays after `decay_epoch`."""
    check.real("max_lr", max_lr, check.non_negative("min_lr", min_lr), ends="()")
    progress = curves.progress(np, _epochs(total_step, step_per_epoch, decay_epoch), decay_epoch)
    return curves.cosine(np, min_lr, max_lr, progress).tolist()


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
    end = check.non_negative("end_learning_rate", end_learning_rate)
    epochs = _epochs(total_step, step_per_epoch, decay_epoch, learning_rate=learning_rate, power=power)
    return curves.polynomial(np, learning_rate, end, epochs, decay_epoch, power, update_decay_epoch).tolist()


def warmup_lr(learning_rate: float, total_step: int, step_per_epoch: int, warmup_epoch: int) -> list[float]:
    """A straight line from 0 up to `learning_rate`, where it stays after `warmup_epoch`."""
    check.non_negative("learning_rate", learning_rate)
    epochs = _epochs(total_step, step_per_epoch, check.positive("warmup_epoch", warmup_epoch))
    return (learning_rate * curves.progress(np, epochs, warmup_epoch)).tolist()
