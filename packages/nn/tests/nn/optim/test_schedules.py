"""Schedule cells, lists of rates and schedulers against their closed forms."""

import random
from collections import Counter

import numpy as np
import pytest
from training_tools import close, program_of

import sporo as ms
from sporo import Parameter, Tensor, nn, ops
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


def nested(o):
    return schedulers.SequentialLR(o, [Halving(o), warm_then_cosine(o)], [2])


class Halving(schedulers.LRScheduler):
    """A scheduler of a user's own that builds on the rate as it stands."""

    def get_lr(self):
        return [group["lr"] * (0.5 if self.last_epoch else 1) for group in self.optimizer.param_groups]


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
    "nested": (nested, np.select([T < 2, T < 5], [0.5**T, (T - 1) / 4], cosine((T - 5) / 9))),
    "own": (Halving, 0.5**T),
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


def new_optimizer(rate=1.0):
    return optim.SGD([Parameter(Tensor(0.0))], rate)


def rate_of(optimizer):
    return float(optimizer.param_groups[0]["lr"])


@pytest.mark.parametrize(("make", "want"), SCHEDULERS.values(), ids=SCHEDULERS)
@pytest.mark.parametrize("loads_first", [False, True])
@pytest.mark.parametrize("way", ["step", "state_dict"])
def test_a_schedule_goes_on_after_a_restart_at_any_epoch(make, want, loads_first, way):
    first = make(new_optimizer())
    for done in range(8):
        ms.save_checkpoint(first.optimizer, "run.ckpt", append_dict=first.state_dict())
        first.step()
        optimizer = new_optimizer()
        scheduler = None if loads_first else make(optimizer)
        saved = ms.load_checkpoint("run.ckpt", optimizer)
        scheduler = scheduler or make(optimizer)
        scheduler.step(saved["last_epoch"]) if way == "step" else scheduler.load_state_dict(saved)
        for rate in want[done : done + 4]:
            close(rate_of(optimizer), float(rate))
            scheduler.step()


@pytest.mark.parametrize(("make", "want"), SCHEDULERS.values(), ids=SCHEDULERS)
def test_any_mixture_of_steps_and_jumps(make, want):
    scheduler, dice = make(new_optimizer()), random.Random(0)
    for _ in range(40):
        scheduler.step(dice.choice([dice.randrange(11), None if scheduler.last_epoch < 11 else 0]))
        close(rate_of(scheduler.optimizer), float(want[scheduler.last_epoch]))


@pytest.mark.parametrize("load", [ms.load_param_into_net, nn.Cell.load_state_dict])
def test_last_epoch_resumes_a_loaded_optimizer(load):
    optimizer = new_optimizer()
    source = new_optimizer(0.125)
    load(optimizer, source.parameters_dict() if load is ms.load_param_into_net else source.state_dict())
    schedulers.ExponentialLR(optimizer, 0.5, last_epoch=2)
    assert rate_of(optimizer) == 0.125


def test_a_rate_that_is_set_by_hand_is_saved_and_starts_a_new_schedule():
    first, second = new_optimizer(), new_optimizer()
    first.param_groups[0]["lr"] = 0.5
    first((Tensor(1.0),))
    ms.load_param_into_net(second, first.parameters_dict())
    assert rate_of(second) == 0.5
    second.param_groups[0]["lr"] = 0.25
    assert schedulers.LambdaLR(second, lambda epoch: 1).base_lrs == [0.25]


class Stateful:
    def __init__(self):
        self.calls, self.seen, self.total, self.count = 0, Counter(), Tensor(0.0), Parameter(Tensor(0))

    def __call__(self, epoch):
        self.calls, self.total, self.seen[epoch % 2] = self.calls + 1, self.total + epoch, self.seen[epoch % 2] + 1
        return 1 / (self.calls + self.seen[0] + self.total.item() + ops.assign_add(self.count, 1).item())


@pytest.mark.parametrize("format", ["ckpt", "safetensors"])
@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (lambda o: schedulers.ReduceLROnPlateau(o, "min", 0.5, 1, 1e-12, cooldown=1), [(1 - 1e-9,), *[(1.0,)] * 6]),
        (lambda o: schedulers.LambdaLR(o, Stateful()), [()] * 7),
    ],
)
def test_a_state_dict_holds_what_the_epoch_does_not_tell(make, arguments, format):
    def rates(restarts):
        scheduler, found = make(new_optimizer()), []
        for each in arguments:
            if restarts:
                ms.save_checkpoint({}, "run", append_dict=scheduler.state_dict(), format=format)
                scheduler = make(new_optimizer())
                scheduler.load_state_dict(ms.load_checkpoint(f"run.{format}"))
            scheduler.step(*each)
            found.append(rate_of(scheduler.optimizer))
        return found

    assert rates(restarts=True) == rates(restarts=False) != [1] * 7


def test_the_state_of_another_scheduler_is_refused():
    scheduler = nested(new_optimizer())
    with pytest.raises(ValueError, match=r"is of SequentialLR\(LinearLR, CosineAnnealingLR\) for 1 groups"):
        scheduler.load_state_dict(warm_then_cosine(new_optimizer()).state_dict())
    with pytest.raises(KeyError, match="lr_scheduler"):
        scheduler.load_state_dict({"last_epoch": 3})


def test_two_schedulers_multiply():
    optimizer = optim.SGD([Parameter(Tensor(0.0))], 1.0)
    both = schedulers.ExponentialLR(optimizer, 0.9), schedulers.StepLR(optimizer, 2, 0.5)
    for scheduler in both * 4:
        scheduler.step()
    close(optimizer.param_groups[0]["lr"], 0.9**4 * 0.25)
    for epoch in (2, 2, 7):
        for scheduler in both:
            scheduler.step(epoch)
        close(optimizer.param_groups[0]["lr"], 0.9**epoch * 0.5 ** (epoch // 2))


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
