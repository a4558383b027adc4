"""Transforms made of other transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from sporo._core.base import check

from .._engine.block import Row
from .._engine.draws import Draws
from .._engine.transform import Operation, Transform, operation_list, run_chain, runs_python, simplify

Function = TypeVar("Function", bound=Operation)


class Container(Transform):
    def __init__(self, transforms: Sequence[Operation]) -> None:
        self.transforms = operation_list(self._name, transforms)
        self._runs_python = runs_python(self.transforms)
        self._drops_boxes = any(getattr(step, "_drops_boxes", False) for step in self.transforms)


class Compose(Container):
    """Apply `transforms`, built-in ones or Python callables, in order."""

    def __init__(self, transforms: Sequence[Operation]) -> None:
        super().__init__(transforms)
        self._simplified = simplify(self.transforms)

    def _steps(self) -> Sequence[Operation]:
        return self._simplified

    def _row(self, row: Row, draws: Draws) -> Row:
        return run_chain(self._simplified, row, draws)


class RandomApply(Container):
    """With probability `prob`, apply all of `transforms`."""

    def __init__(self, transforms: Sequence[Operation], prob: float = 0.5) -> None:
        super().__init__(transforms)
        self.prob = check.real("prob", prob, 0, 1)

    def _row(self, row: Row, draws: Draws) -> Row:
        return run_chain(self.transforms, row, draws) if draws.uniform() < self.prob else row


class RandomChoice(Container):
    """Apply one of `transforms`, chosen at random."""

    def _row(self, row: Row, draws: Draws) -> Row:
        return run_chain([self.transforms[draws.below(len(self.transforms))]], row, draws)


class RandomOrder(Container):
    """Apply all of `transforms`, in a random order."""

    def _row(self, row: Row, draws: Draws) -> Row:
        return run_chain(sorted(self.transforms, key=lambda _: draws.uniform()), row, draws)


def not_random(function: Function) -> Function:
    """Return `function`. It marks one as safe to cache, and no step here is cached."""
    check.function("function", function)
    return function
