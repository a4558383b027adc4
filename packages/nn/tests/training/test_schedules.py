"""Schedule cells, lists of rates and schedulers against their closed forms."""

import numpy as np
import pytest
from training_tools import close, program_of

from sporo import Parameter, Tensor, nn
from sporo.experimental import optim
from sporo.experimental.optim import lr_scheduler as schedulers

T = np.arange(12)


def cosine(progress, low=0.0):
    return low + (1 - low) * (1 + np.cos(np.pi * progress)) / 2


# The cell, the function that lists the same by epoch (3 steps each), and the rates.
SCHEDULES = [
    (nn.ExponentialDecayLR(1, 0.5, 4), nn.exponential_decay_lr(1, 0.5, 36, 3, 4), 0.5 ** (T / 4)),
    (nn.ExponentialDecayLR(1, 0.5, 4, True), nn.exponential_decay_lr(1, 0.5, 36, 3, 4, True), 0.5 ** (T // 4)),
    (nn.InverseDecayLR(1, 0.5, 4), nn.inverse_decay_lr(1, 0.5, 36, 3, 4), 1 / (1 + T / 8)),
    (nn.InverseDecayLR(1, 0.5, 4, True), nn.inverse_decay_lr(1, 0.5, 36, 3, 4, True), 1 / (1 + T // 4 / 2)),
    (nn.NaturalExpDecayLR(1, 0.1, 4), nn.natural_exp_decay_lr(1, 0.1, 36, 3, 4), np.exp(-0.1 * T)),
    (nn.NaturalExpDecayLR(1, 0.1, 4, True), nn.natural_exp_decay_lr(1, 0.1, 36, 3, 4, True), np.exp(-0.4 * (T // 4))),
    (nn.CosineDecayLR(0.1, 1, 8), nn.cosine_decay_lr(0.1, 1, 36, 3, 8), cosine(np.minimum(T / 8, 1), 0.1)),
    (
        nn.PolynomialDecayLR(1, 0.1, 5, 0.5),
        nn.polynomial_decay_lr(1, 0.1, 36, 3, 5, 0.5),
        0.1 + 0.9 * np.sqrt(np.maximum(1 - T / 5, 0)),
    ),
    (
        nn.PolynomialDecayLR(1, 0, 5, 2, True),
        nn.polynomial_decay_lr(1, 0, 36, 3, 5, 2, True),
        (1 - T / np.array([5] * 6 + [10] * 5 + [15])) ** 2,
    ),
    (nn.WarmUpLR(1, 4), nn.warmup_lr(1, 36, 3, 4), np.minimum(T / 4, 1)),
]


@pytest.mark.parametrize(("cell", "listed", "want"), SCHEDULES, ids=[row[0].cls_name for row in SCHEDULES])
def test_schedule(cell, listed, want):
    close([cell(Tensor(step)).item() for step in range(12)], want)
    close(listed, np.repeat(want, 3))
    optimizer = nn.SGD([Parameter(Tensor(0.0))], cell)
    assert program_of(optimizer, (Tensor(1.0),)).host_step_count == 0
    for _ in T:
        optimizer((Tensor(1.0),))
    close(optimizer.parameters[0], -want.sum())


def warm_then_cosine(o):
    return schedulers.SequentialLR(o, [schedulers.LinearLR(o, 0.25, 1, 3), schedulers.CosineAnnealingLR(o, 9)], [3])


TRIANGLE = np.tile([0, 1, 2 / 3, 1 / 3], 3)
SCHEDULERS = {
    "step": (lambda o: schedulers.StepLR(o, 3, 0.5), 0.5 ** (T // 3)),
    "multi-step": (lambda o: schedulers.MultiStepLR(o, [5, 2, 2], 0.5), 0.25 ** (T >= 2) * 0.5 ** (T >= 5)),
    "exponential": (lambda o: schedulers.ExponentialLR(o, 0.9), 0.9**T),
    "constant": (lambda o: schedulers.ConstantLR(o, 0.0, 2), T >= 2),
    "linear": (lambda o: schedulers.LinearLR(o, 0.5, 1.0, 4), np.minimum(0.5 + T / 8, 1)),
    "polynomial": (lambda o: schedulers.PolynomialLR(o, 6, 2.0), np.maximum(1 - T / 6, 0) ** 2),
    "lambda": (lambda o: schedulers.LambdaLR(o, lambda epoch: 1 / (1 + epoch)), 1 / (1 + T)),
    "multiplicative": (lambda o: schedulers.MultiplicativeLR(o, lambda epoch: epoch / (epoch + 1)), 1 / (1 + T)),
    "cosine": (lambda o: schedulers.CosineAnnealingLR(o, 4, 0.1), cosine(T / 4, 0.1)),
    "restarts": (
        lambda o: schedulers.CosineAnnealingWarmRestarts(o, 4, 2),
        cosine(np.where(T < 4, T / 4, T / 8 - 0.5)),
    ),
    "cyclic": (lambda o: schedulers.CyclicLR(o, 1, 2, 1, 3, "triangular2"), 1 + TRIANGLE * 0.5 ** (T // 4)),
    "cyclic by step": (lambda o: schedulers.CyclicLR(o, 1, 2, 1, 3, "exp_range", 0.9), 1 + TRIANGLE * 0.9**T),
    "sequential": (warm_then_cosine, np.where(T < 3, 0.25 + T / 4, cosine((T - 3) / 9))),
}


@pytest.mark.parametrize(("make", "want"), SCHEDULERS.values(), ids=SCHEDULERS)
def test_scheduler_sets_the_rate_of_each_step(make, want):
    weight = Parameter(Tensor(0.0))
    optimizer = optim.SGD([weight], 1.0)
    scheduler = make(optimizer)
    for total, rate in zip(np.cumsum(want), want, strict=True):
        close(scheduler.get_last_lr()[0], float(rate))
        optimizer((Tensor(1.0),))
        close(weight, -total)
        scheduler.step()
    scheduler.step(5)
    close(scheduler.get_last_lr()[0], float(want[5]))


def test_two_schedulers_multiply():
    optimizer = optim.SGD([Parameter(Tensor(0.0))], 1.0)
    both = schedulers.ExponentialLR(optimizer, 0.9), schedulers.StepLR(optimizer, 2, 0.5)
    for scheduler in both * 4:
        scheduler.step()
    close(optimizer.param_groups[0]["lr"], 0.9**4 * 0.25)


def test_plateau():
    scheduler = schedulers.ReduceLROnPlateau(optim.SGD([Parameter(Tensor(0.0))], 1.0), "min", 0.5, 1, cooldown=1)
    rates = [scheduler.step(loss) or scheduler.get_last_lr()[0].item() for loss in (3, 2, 2, 2, 2, 2, 2, 1)]
    assert rates == [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nn.CosineDecayLR(0.1, 0.01, 5), "max_lr"),
        (lambda: nn.WarmUpLR(0.1, 0), "warmup_steps"),
        (lambda: nn.piecewise_constant_lr([5, 2], [0.1, 0.2]), "milestone"),
        (lambda: nn.warmup_lr(0.1, 10, 0, 1), "step_per_epoch"),
        (lambda: schedulers.StepLR(nn.SGD([Parameter(Tensor(0.0))]), 1), "takes a schedule"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
