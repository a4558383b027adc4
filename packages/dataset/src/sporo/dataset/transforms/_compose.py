"""Transforms made of other transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from sporo._core.extension import check

from .._engine.block import Row
from .._engine.draws import Draws
from .._engine.transform import Operation, Transform, operation_list, run_chain, runs_python, simplify

__all__ = ["Compose", "RandomApply", "RandomChoice", "RandomOrder", "not_random"]

Function = TypeVar("Function", bound=Operation)


class Container(Transform):
    def __init__(self, transforms: Sequence[Operation]) -> None:
        self.transforms = operation_list(self._name, transforms)
        self._runs_python = runs_python(self.transforms)
        self._drops_boxes = any(getattr(step, "_drops_boxes", False) for step in self.transforms)


class Compose(Container):
    """Make one transform of a list of them, which it applies in order. They may be built-in ones or Python functions.

    `map` takes such a list directly. Use `Compose` to call the steps on an array, or as one choice of `RandomChoice`.

    >>> steps = transforms.Compose([lambda x: x + 1, transforms.TypeCast(ms.float32)])
    >>> steps(np.array([1, 2])).tolist()
    [2.0, 3.0]
    """

    def __init__(self, transforms: Sequence[Operation]) -> None:
        super().__init__(transforms)
        self._simplified = simplify(self.transforms)

    def _steps(self) -> Sequence[Operation]:
        return self._simplified

    def _row(self, row: Row, draws: Draws) -> Row:
        return run_chain(self._simplified, row, draws)


class RandomApply(Container):
    """With probability `prob`, apply all of `transforms` in order; otherwise leave the row as it is.

    Each row is decided separately.

    >>> transforms.RandomApply([lambda x: -x], prob=1.0)(np.array([1, 2])).tolist()
    [-1, -2]
    """

    def __init__(self, transforms: Sequence[Operation], prob: float = 0.5) -> None:
        super().__init__(transforms)
        self.prob = check.real("prob", prob, 0, 1)

    def _row(self, row: Row, draws: Draws) -> Row:
        return run_chain(self.transforms, row, draws) if draws.uniform() < self.prob else row


class RandomChoice(Container):
    """Apply one of `transforms`, chosen for each row with equal chances.

    >>> step = transforms.RandomChoice([lambda x: x + 1, lambda x: x * 10])
    >>> step(np.array([2])).tolist() in ([3], [20])
    True
    """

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
