"""Ranks arranged in stages, and within a stage on a grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from sporo._core.extension import Shape
from sporo.communication._groups import Group, World


class Mesh(NamedTuple):
    """Consecutive ranks form a stage, and differ first along the last axis. Without a `world` it is only imagined."""

    axes: tuple[int, ...]
    stages: int = 1
    rank: int = 0
    world: World | None = None

    @property
    def stage_size(self) -> int:
        return math.prod(self.axes)

    @property
    def stage(self) -> int:
        return self.rank // self.stage_size

    def coordinate(self, axis: int) -> int:
        return self.rank // math.prod(self.axes[axis + 1 :]) % self.axes[axis]

    def group_along(self, *axes: int) -> Group:
        """This rank and those that differ from it only on these axes. Axis -1 is that of the stages."""
        grid = np.arange(self.stages * self.stage_size).reshape(self.stages, *self.axes)
        place = np.unravel_index(self.rank, grid.shape)
        ranks = grid[tuple([slice(None) if axis in axes else at for axis, at in enumerate(place, -1)])].ravel().tolist()
        if self.world is None:
            imagined: Any = SimpleNamespace(rank=self.rank)
            return Group(imagined, tuple(ranks), 0.0)
        return self.world.group(ranks)


def prime_factors(number: int) -> tuple[int, ...]:
    factor = next((each for each in range(2, number + 1) if number % each == 0), None)
    return () if factor is None else (factor, *prime_factors(number // factor))


class Layout(NamedTuple):
    """Where a tensor is stored. Each axis of the mesh, in turn, cuts one axis of the tensor or none."""

    mesh: Mesh
    cuts: tuple[int | None, ...]
    stage: int | None = None  # the only one that holds it

    @property
    def is_whole(self) -> bool:
        return self.stage is None and all(cut is None for cut in self.cuts)

    @property
    def is_here(self) -> bool:
        return self.stage in (None, self.mesh.stage)

    def parts(self, ndim: int) -> tuple[int, ...]:
        return parts_along(ndim, self.cuts, self.mesh.axes)

    def ranges(self, shape: Shape) -> tuple[range, ...]:
        """This rank's part."""
        ranges = [range(size) for size in shape]
        for axis, cut in enumerate(self.cuts):
            if cut is not None:
                length, at = len(ranges[cut]) // self.mesh.axes[axis], self.mesh.coordinate(axis)
                ranges[cut] = ranges[cut][at * length : (at + 1) * length]
        return tuple(ranges)


def parts_along(ndim: int, cuts: Sequence[int | None], sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(
        [math.prod(size for cut, size in zip(cuts, sizes, strict=True) if cut == axis) for axis in range(ndim)]
    )
