"""Learning rates that are computed from the step, inside the graph."""

from __future__ import annotations

from sporo import ops
from sporo._core.base import check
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
    """learning_rate * decay_rate ** (step / decay_steps). `is_stair` rounds the quotient down.

    >>> nn.ExponentialDecayLR(1.0, 0.5, 10)(Tensor(20)).item()
    0.25
    """

    def construct(self, global_step: Tensor) -> Tensor:
        return curves.exponential(self.learning_rate, self.decay_rate, self._periods(global_step))


class InverseDecayLR(_Decay):
    """learning_rate / (1 + decay_rate * step / decay_steps). `is_stair` rounds the quotient down."""

    def construct(self, global_step: Tensor) -> Tensor:
        return curves.inverse(self.learning_rate, self.decay_rate, self._periods(global_step))


class NaturalExpDecayLR(_Decay):
    """learning_rate * exp(-decay_rate * step). `is_stair` rounds the step down to a multiple of `decay_steps`."""

    def construct(self, global_step: Tensor) -> Tensor:
        settings = self.learning_rate, self.decay_rate, global_step, self.decay_steps, self.is_stair
        return _as_float(curves.natural_exponential(ops, *settings))


class CosineDecayLR(LearningRateSchedule):
    """Half a cosine wave from `max_lr` down to `min_lr`, where it stays after `decay_steps`."""

    def __init__(self, min_lr: float, max_lr: float, decay_steps: int) -> None:
        super().__init__()
        self.min_lr = check.non_negative("min_lr", min_lr)
        self.max_lr = check.real("max_lr", max_lr, min_lr, ends="()")
        self.decay_steps = check.integer("decay_steps", decay_steps, 1)

    def construct(self, global_step: Tensor) -> Tensor:
        progress = curves.progress(ops, _as_float(global_step), self.decay_steps)
        return curves.cosine(ops, self.min_lr, self.max_lr, progress)


class PolynomialDecayLR(LearningRateSchedule):
    """From `learning_rate` to `end_learning_rate`, as (1 - step / decay_steps) ** power.

    With `update_decay_steps`, the end moves on to the next multiple of `decay_steps` each time that it is passed.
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
    """A straight line from 0 up to `learning_rate`, where it stays after `warmup_steps`."""

    def __init__(self, learning_rate: float, warmup_steps: int) -> None:
        super().__init__()
        self.learning_rate = check.non_negative("learning_rate", learning_rate)
        self.warmup_steps = check.integer("warmup_steps", warmup_steps, 1)

    def construct(self, global_step: Tensor) -> Tensor:
        return self.learning_rate * curves.progress(ops, _as_float(global_step), self.warmup_steps)
