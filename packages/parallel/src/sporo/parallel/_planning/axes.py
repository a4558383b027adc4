"""Sets of axes that belong together, as those do that some primitive would split together."""

from __future__ import annotations

from collections.abc import Iterable

from sporo._core.extension import Var

Axis = tuple[Var, int]


class AxisClasses:
    def __init__(self) -> None:
        self._leaders: dict[Axis, Axis] = {}

    def of(self, axis: Axis) -> Axis:
        """The one that stands for its class."""
        while (following := self._leaders.get(axis, axis)) != axis:
            self._leaders[axis] = self._leaders.get(following, following)
            axis = following
        return axis

    def join(self, axes: Iterable[Axis]) -> None:
        first, *others = map(self.of, axes)
        self._leaders.update({other: first for other in others if other != first})
