"""Ranks arranged in stages, and within a stage on a grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from sporo._core.extension import Shape
from sporo.communication._groups import Group, World
from sporo.parallel._sections import PLAIN, Sections, runs_of, share_of


class Mesh(NamedTuple):
    """Consecutive ranks form a stage, and differ first along the last axis. Without a `world` it is only imagined."""

    axes: tuple[int, ...]
    stages: int = 1
    rank: int = 0
    world: World | None = None
    wide_axes: int = 0  # so many of the first axes lead from one host to another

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


def arranged(size: int, stages: int, per_host: int, rank: int = 0, world: World | None = None) -> Mesh:
    """The mesh of so many ranks, where each run of `per_host` shares a host."""
    near = math.gcd(size // stages, per_host)
    wide = prime_factors(size // stages // near)
    return Mesh(wide + prime_factors(near), stages, rank, world, len(wide))


def ranks_per_host(world: World) -> int:
    return math.gcd(*[len(list(run)) for _, run in itertools.groupby(world.hosts)])


class Layout(NamedTuple):
    """Where a tensor is stored. Each axis of the mesh, in turn, cuts one axis of the tensor or none."""

    mesh: Mesh
    cuts: tuple[int | None, ...]
    stage: int | None = None  # the only one that holds it
    packing: tuple[tuple[int, Sections], ...] = ()  # the axes that are cut and have sections

    @property
    def is_whole(self) -> bool:
        return self.stage is None and all(cut is None for cut in self.cuts)

    @property
    def is_here(self) -> bool:
        return self.stage in (None, self.mesh.stage)

    def parts(self, ndim: int) -> tuple[int, ...]:
        return parts_along(ndim, self.cuts, self.mesh.axes)

    def sections(self, axis: int) -> Sections:
        return dict(self.packing).get(axis, PLAIN)

    def runs(self, shape: Shape) -> list[list[range]]:
        """This rank's positions along each axis."""
        runs = [runs_of(size, self.sections(axis)) for axis, size in enumerate(shape)]
        for axis, cut in enumerate(self.cuts):
            if cut is not None:
                runs[cut] = [share_of(run, self.mesh.coordinate(axis), self.mesh.axes[axis]) for run in runs[cut]]
        return runs


def parts_along(ndim: int, cuts: Sequence[int | None], sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(
        [math.prod(size for cut, size in zip(cuts, sizes, strict=True) if cut == axis) for axis in range(ndim)]
    )
