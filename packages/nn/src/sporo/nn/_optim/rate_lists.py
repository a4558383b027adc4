"""Lists with one learning rate for each step. All but the first change once an epoch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sporo._core.extension import check
from sporo.nn._optim import curves

__all__ = [
    "cosine_decay_lr", "exponential_decay_lr", "inverse_decay_lr", "natural_exp_decay_lr", "piecewise_constant_lr",
    "polynomial_decay_lr", "warmup_lr",
]  # fmt: skip


def piecewise_constant_lr(milestone: Sequence[int], learning_rates: Sequence[float]) -> list[float]:
    """List a learning rate for each step: `learning_rates[i]` holds until `milestone[i]` steps have been taken in all.

    The milestones must rise, and the last is the length of the list.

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
    """List a learning rate for each of `total_step` steps: learning_rate * decay_rate ** (epoch / decay_epoch).

    An epoch is `step_per_epoch` steps, and the first is number 0. `is_stair` rounds the quotient down.

    >>> nn.exponential_decay_lr(1.0, 0.5, total_step=6, step_per_epoch=2, decay_epoch=1)
    [1.0, 1.0, 0.5, 0.5, 0.25, 0.25]
    """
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
    """List a learning rate for each of `total_step` steps: learning_rate / (1 + decay_rate * epoch / decay_epoch).

    An epoch is `step_per_epoch` steps, and the first is number 0. `is_stair` rounds the quotient down.

    >>> nn.inverse_decay_lr(1.0, 3.0, total_step=4, step_per_epoch=2, decay_epoch=1)
    [1.0, 1.0, 0.25, 0.25]
    """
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
    """List a learning rate for each of `total_step` steps: learning_rate * exp(-decay_rate * epoch).

    An epoch is `step_per_epoch` steps, and the first is number 0. `decay_epoch` matters only with `is_stair`, which
    rounds the epoch down to a multiple of it.

    >>> rates = nn.natural_exp_decay_lr(1.0, 1.0, total_step=3, step_per_epoch=1, decay_epoch=1)
    >>> [round(rate, 4) for rate in rates]
    [1.0, 0.3679, 0.1353]
    """
    epochs = _epochs(total_step, step_per_epoch, decay_epoch, learning_rate=learning_rate, decay_rate=decay_rate)
    return curves.natural_exponential(np, learning_rate, decay_rate, epochs, decay_epoch, is_stair).tolist()


def cosine_decay_lr(
    min_lr: float, max_lr: float, total_step: int, step_per_epoch: int, decay_epoch: int
) -> list[float]:
    """List a learning rate for each of `total_step` steps, falling along half a cosine wave.

    The rate changes once an epoch, which is `step_per_epoch` steps. It is `max_lr` in epoch 0, reaches `min_lr` in
    epoch `decay_epoch`, and stays there.

    >>> rates = nn.cosine_decay_lr(0.1, 0.5, total_step=4, step_per_epoch=1, decay_epoch=2)
    >>> [round(rate, 4) for rate in rates]
    [0.5, 0.3, 0.1, 0.1]
    """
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
    """List a learning rate for each of `total_step` steps, going from `learning_rate` to `end_learning_rate`.

    The share of the way that is left is (1 - epoch / decay_epoch) ** power. An epoch is `step_per_epoch` steps, and the
    first is number 0. After `decay_epoch` the rate stays at its end. With `update_decay_epoch`, the end instead moves
    on to the next multiple of `decay_epoch` each time that it is passed.

    >>> nn.polynomial_decay_lr(1.0, 0.0, total_step=4, step_per_epoch=1, decay_epoch=2, power=2.0)
    [1.0, 0.25, 0.0, 0.0]
    """
    end = check.non_negative("end_learning_rate", end_learning_rate)
    epochs = _epochs(total_step, step_per_epoch, decay_epoch, learning_rate=learning_rate, power=power)
    return curves.polynomial(np, learning_rate, end, epochs, decay_epoch, power, update_decay_epoch).tolist()


def warmup_lr(learning_rate: float, total_step: int, step_per_epoch: int, warmup_epoch: int) -> list[float]:
    """List a learning rate for each of `total_step` steps, rising in a straight line.

    The rate changes once an epoch, which is `step_per_epoch` steps. It is 0 throughout epoch 0, reaches `learning_rate`
    in epoch `warmup_epoch`, and stays there.

    >>> nn.warmup_lr(0.5, total_step=4, step_per_epoch=1, warmup_epoch=2)
    [0.0, 0.25, 0.5, 0.5]
    """
    check.non_negative("learning_rate", learning_rate)
    epochs = _epochs(total_step, step_per_epoch, check.positive("warmup_epoch", warmup_epoch))
    return (learning_rate * curves.progress(np, epochs, warmup_epoch)).tolist()
