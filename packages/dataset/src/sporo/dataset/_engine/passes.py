"""Numbering the passes over a source, so that each differs and one seed repeats them all."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from sporo._core.extension import drawer, joined_job

from .._settings import current_seed, seed_version
from .draws import ambient, fresh_key, mix

_unseeded_splits = itertools.count()


class Keys(NamedTuple):
    """All that is random in an iterator follows from these and the number of the pass."""

    key: int
    is_seeded: bool
    source: int = 0  # tells apart the streams of one program, which could otherwise draw the same rows
    first: int = 0  # the number of the pass that is epoch 0

    @classmethod
    def now(cls, source: int = 0) -> Keys:
        if drawer.own is not None:  # inside another pipeline's code, whose key stands for the seed
            return cls(mix(drawer.own.key, 2**63), True, ambient.draws().key)
        return cls(fresh_key(), current_seed() is not None, source)


class Passes:
    """What has been read of one source since the seed was last set."""

    def __init__(self) -> None:
        self.version = seed_version()
        self.begun = self.trained = 0  # the number of the next pass; and of the next in `Model.train`
        self.origin: int | None = None  # the first pass that was more than a look at some rows

    def origin_or(self, number: int) -> int:
        return number if self.origin is None else self.origin

    @functools.cached_property
    def source(self) -> int:
        return 0 if drawer.own is not None else next(_source_numbers(self.version))


@functools.lru_cache(1)
def _source_numbers(version: int) -> Iterator[int]:
    return itertools.count()


def split_key() -> int:
    """The same on every rank of a job, and with no seed in every run, since a restart must hold out the same rows."""
    if drawer.own is not None:
        return ambient.draws().key
    return mix(2**63, next(_unseeded_splits)) if current_seed() is None else _key_of_first_rank(seed_version())


@functools.lru_cache(1)
def _key_of_first_rank(version: int) -> int:
    job = joined_job()
    return fresh_key() if job is None else job.everyones("a dataset's split under a seed", fresh_key())[0]
