"""Noticing that a training's weights are no longer finite, without waiting for any step."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from sporo import ops
from sporo._core.extension import current_job
from sporo.common import Parameter, Tensor
from sporo.nn import Cell
from sporo.train._callbacks.base import NotFiniteError, loss_of

STEPS_BETWEEN_CHECKS = 100
_STATISTICS = ("moving_mean", "moving_variance", "running_mean", "running_var")


class _Step(NamedTuple):
    number: int
    epoch: int
    loss: Any  # read only once something is wrong

    def __str__(self) -> str:
        return f"step {self.number} (epoch {self.epoch})"


def batch_statistics(cell: Cell) -> list[Parameter]:
    """The running statistics of the normalization layers."""
    return [each for path, each in cell.parameters_and_names() if path.endswith(_STATISTICS)]


class DivergenceWatch:
    """It goes by the weights, so a step that was skipped is no error. The losses since the last check name the step."""

    def __init__(self, call: str, step: Cell) -> None:
        self._call, self._step, self._recent = call, step, list[_Step]()
        made = [each for each in self._watched() if each._link is None]
        self._may_be_infinite = set(map(id, itertools.compress(made, _holds([~ops.isfinite(x) for x in made]))))

    def _watched(self) -> list[Parameter]:
        found = [*self._step.trainable_params(), *batch_statistics(self._step)]
        return [each for each in found if each.dtype.is_floating_point]

    def note(self, state: Any) -> None:
        loss = state.loss
        is_large = isinstance(loss, Tensor) and loss.size > 1
        self._recent.append(_Step(state.cur_step_num, state.cur_epoch_num, loss.mean() if is_large else loss))

    @property
    def is_up_to_date(self) -> bool:
        """Whether no step has run since the weights were found finite."""
        return not self._recent

    def check_if_due(self) -> None:
        if len(self._recent) >= STEPS_BETWEEN_CHECKS:
            self.check()

    def check(self) -> None:
        """Every rank calls this at the same step."""
        if self._recent:
            job, spoiled = current_job(), [each.name for each in self.spoiled()]
            if spoiled := spoiled if job is None else max(job.everyones(self._call, spoiled), key=len):
                error = self._error(spoiled)
                error.is_on_every_rank = job is not None
                raise error
            self._recent = []

    def check_alone(self) -> None:
        """For a callback that is about to save, and may run on one rank only."""
        if self._recent and (spoiled := self.spoiled()):
            raise self._error([each.name for each in spoiled])

    def spoiled(self) -> list[Parameter]:
        job, watched = current_job(), self._watched()
        parts = watched if job is None else map(job.own_part, watched)
        marks = (
            ops.isnan(part) if id(each) in self._may_be_infinite else ~ops.isfinite(part)
            for each, part in zip(watched, parts, strict=True)
        )
        return list(itertools.compress(watched, _holds(marks)))

    def _error(self, names: list[str]) -> NotFiniteError:
        bad = [step for step in self._recent if not math.isfinite(loss_of(step.loss) or 0)]
        while len(bad) > 1 and bad[-1].number - bad[0].number >= len(bad):  # a finite loss followed: it was skipped
            del bad[0]
        if bad and bad[-1] is self._recent[-1]:
            cause = (
                f"the loss is {loss_of(bad[0].loss)} from {bad[0]} on. The cause is in that step, or in the gradients "
                "of the one before"
            )
        else:
            cause = f"the loss was still finite in {self._recent[-1]}, so look at its gradients and inputs"
        which = names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
        return NotFiniteError(
            f"{self._call}: the weights hold NaN or infinity ({which}): {cause}. Check the data and the learning rate; "
            "a SummaryCollector or set_context(check_numerics=True) finds the layer."
        )


def _holds(marks: Any) -> list[bool]:
    """Whether each tensor has a True, with one wait for a GPU."""
    found = [each.any() for each in marks]
    return ops.stack(found).tolist() if found else []
