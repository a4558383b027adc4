"""Learning rates that are computed from the step, inside the graph."""

from __future__ import annotations

from sporo import ops
from sporo._core.extension import check
from sporo.common import Tensor, float32
from sporo.nn._cell import Cell
from sporo.nn._optim import curves

__all__ = [
    "CosineDecayLR", "ExponentialDecayLR", "InverseDecayLR", "LearningRateSchedule", "NaturalExpDecayLR",
    "PolynomialDecayLR", "WarmUpLR",
]  # fmt: skip


class LearningRateSchedule(Cell):
    """The base of the schedules: a cell that maps the step, counted from 0, to a learning rate."""


def _as_float(global_step: Tensor) -> Tensor:
    return Tensor(global_step, float32)


class _Decay(LearningRateSchedule):
    def __init__(self, learning_rate: float, decay_rate: float, decay_steps: int, is_stair: bool = False) -> None:
        super().__init__()
        self.learning_rate = check.positive("learning_rate", learning_rate)
        self.decay_rate = check.positive("decay_rate", decay_rate)
        self.decay_steps = check.integer("decay_steps", decay_steps, 1)
        self.is_stair = check.flag("is_stair", is_stair)

    def _periods(self, global_step: Tensor) -> Tensor:
        return _as_float(curves.periods(global_step, self.decay_steps, self.is_stair))


class ExponentialDecayLR(_Decay):
    """A learning rate of learning_rate * decay_rate ** (step / decay_steps), for an optimizer's `learning_rate`.

    The step counts from 0. With `is_stair` the quotient is rounded down, so the rate drops only every `decay_steps`.

    >>> nn.ExponentialDecayLR(1.0, 0.5, 10)(Tensor(20)).item()
    0.25
    """

    def construct(self, global_step: Tensor) -> Tensor:
        return curves.exponential(self.learning_rate, self.decay_rate, self._periods(global_step))


class InverseDecayLR(_Decay):
    """A learning rate of learning_rate / (1 + decay_rate * step / decay_steps), for an optimizer's `learning_rate`.

    The step counts from 0. With `is_stair` the quotient is rounded down, so the rate drops only every `decay_steps`.

    >>> nn.InverseDecayLR(1.0, 0.5, 10)(Tensor(20)).item()
    0.5
    """

    def construct(self, global_step: Tensor) -> Tensor:
        return curves.inverse(self.learning_rate, self.decay_rate, self._periods(global_step))


class NaturalExpDecayLR(_Decay):
    """A learning rate of learning_rate * exp(-decay_rate * step), for an optimizer's `learning_rate`.

    The step counts from 0. `decay_steps` matters only with `is_stair`, which rounds the step down to a multiple of it.

    >>> round(nn.NaturalExpDecayLR(1.0, 0.1, 10, is_stair=True)(Tensor(15)).item(), 4)  # exp(-1)
    0.3679
    """

    def construct(self, global_step: Tensor) -> Tensor:
        settings = self.learning_rate, self.decay_rate, global_step, self.decay_steps, self.is_stair
        return _as_float(curves.natural_exponential(ops, *settings))


class CosineDecayLR(LearningRateSchedule):
    """A learning rate that falls along half a cosine wave, for an optimizer's `learning_rate`.

    It is `max_lr` at step 0, reaches `min_lr` at `decay_steps`, and stays there.

    >>> schedule = nn.CosineDecayLR(min_lr=0.1, max_lr=0.5, decay_steps=100)
    >>> [round(schedule(Tensor(step)).item(), 4) for step in (0, 50, 100, 200)]
    [0.5, 0.3, 0.1, 0.1]
    """

    def __init__(self, min_lr: float, max_lr: float, decay_steps: int) -> None:
        super().__init__()
        self.min_lr = check.non_negative("min_lr", min_lr)
        self.max_lr = check.real("max_lr", max_lr, min_lr, ends="()")
        self.decay_steps = check.integer("decay_steps", decay_steps, 1)

    def construct(self, global_step: Tensor) -> Tensor:
        progress = curves.progress(ops, _as_float(global_step), self.decay_steps)
        return curves.cosine(ops, self.min_lr, self.max_lr, progress)


class PolynomialDecayLR(LearningRateSchedule):
    """A learning rate that goes from `learning_rate` to `end_learning_rate`, for an optimizer's `learning_rate`.

    The share of the way that is left is (1 - step / decay_steps) ** power, so a `power` of 1 gives a straight line.
    After `decay_steps` the rate stays at its end. With `update_decay_steps`, the end instead moves on to the next
    multiple of `decay_steps` each time that it is passed, so the rate jumps up and falls again.

    >>> schedule = nn.PolynomialDecayLR(1.0, 0.0, decay_steps=10, power=2.0)
    >>> [schedule(Tensor(step)).item() for step in (0, 5, 20)]
    [1.0, 0.25, 0.0]
    """

    def __init__(
        self,
        learning_rate: float,
        end_learning_rate: float,
        decay_steps: int,
        power: float,
        update_decay_steps: bool = False,
    ) -> None:
        super().__init__()
        self.learning_rate = check.positive("learning_rate", learning_rate)
        self.end_learning_rate = check.non_negative("end_learning_rate", end_learning_rate)
        self.decay_steps = check.integer("decay_steps", decay_steps, 1)
        self.power = check.positive("power", power)
        self.update_decay_steps = check.flag("update_decay_steps", update_decay_steps)

    def construct(self, global_step: Tensor) -> Tensor:
        start, end, step = self.learning_rate, self.end_learning_rate, _as_float(global_step)
        return curves.polynomial(ops, start, end, step, self.decay_steps, self.power, self.update_decay_steps)


class WarmUpLR(LearningRateSchedule):
    """A learning rate that rises in a straight line, for an optimizer's `learning_rate`.

    It is 0 at step 0, reaches `learning_rate` at `warmup_steps`, and stays there.

    >>> schedule = nn.WarmUpLR(0.5, warmup_steps=10)
    >>> [schedule(Tensor(step)).item() for step in (0, 5, 20)]
    [0.0, 0.25, 0.5]
    """

    def __init__(self, learning_rate: float, warmup_steps: int) -> None:
        super().__init__()
        self.learning_rate = check.non_negative("learning_rate", learning_rate)
        self.warmup_steps = check.integer("warmup_steps", warmup_steps, 1)

    def construct(self, global_step: Tensor) -> Tensor:
        return self.learning_rate * curves.progress(ops, _as_float(global_step), self.warmup_steps)
