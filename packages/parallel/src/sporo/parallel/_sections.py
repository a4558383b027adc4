"""Axes that pack several things, such as queries, keys and values. Each rank holds its share of every section."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from sporo._core.extension import Concat, slice_axis
from sporo.common import Tensor

Sections = tuple[int, ...]  # their lengths, in the smallest whole proportion
PLAIN: Sections = (1,)


def runs_of(length: int, sections: Sections) -> list[range]:
    """Where each section lies along an axis."""
    unit, ends = length // sum(sections), itertools.accumulate(sections, initial=0)
    return [range(start * unit, stop * unit) for start, stop in itertools.pairwise(ends)]


def share_of(run: range, side: int, sides: int) -> range:
    return run[side * len(run) // sides : (side + 1) * len(run) // sides]


def picked(x: Tensor, axis: int, runs: Sequence[range]) -> Tensor:
    parts = [x if len(run) == x.shape[axis] else slice_axis(x, axis, run) for run in runs]
    return parts[0] if len(parts) == 1 else Concat(axis)(*parts)


def by_side(x: Tensor, axis: int, sections: Sections, sides: int) -> Tensor:
    """Reorder a whole axis so that each side's share is one run, which a collective can take."""
    if sections == PLAIN:
        return x
    runs = runs_of(x.shape[axis], sections)
    return picked(x, axis, [share_of(run, side, sides) for side in range(sides) for run in runs])


def by_section(x: Tensor, axis: int, sections: Sections, sides: int) -> Tensor:
    """Undo `by_side`."""
    if sections == PLAIN:
        return x
    runs, count = runs_of(x.shape[axis], sections * sides), len(sections)
    return picked(x, axis, [run for section in range(count) for run in runs[section::count]])
