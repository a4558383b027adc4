"""Random numbers as a pure function of a key, so that workers and block sizes cannot change them."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from sporo._core.extension import OwnStreams, drawer

from .._settings import current_seed, seed_version
from .global_generators import Scope

Item = TypeVar("Item")
MASK = 2**64 - 1


def mix(key: Any, salt: Any) -> Any:
    """A new 64-bit key (the SplitMix64 step). Either argument may be a uint64 array."""
    z = (key + ((salt + 1) * 0x9E3779B97F4A7C15 & MASK)) & MASK
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
    return z ^ z >> 31


def fresh_key() -> int:
    """The key of the seed in force, or an unpredictable one."""
    seed = current_seed()
    return int.from_bytes(os.urandom(8)) if seed is None else mix(0, seed)


class Draws:
    """One row's random numbers. With an array of keys, each draw is an array that holds the same for many rows."""

    def __init__(self, key: Any) -> None:
        self.key, self.count = key, 0

    def fork(self) -> Draws:
        self.count += 1
        return Draws(mix(self.key, self.count))

    def again(self) -> Draws:
        """The same numbers from their start."""
        return Draws(self.key)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Any:
        self.count += 1
        return low + (high - low) * ((mix(self.key, self.count) >> 11) * 2.0**-53)

    def below(self, bound: int) -> Any:
        drawn = self.uniform(0, bound)
        return int(drawn) if isinstance(drawn, float) else drawn.astype(np.intp)

    def generator(self) -> np.random.Generator:
        """For one row's draws from other distributions."""
        return np.random.default_rng(self.fork().key)


class Ambient:
    """Where the code on a thread draws from: the row or the stream that it is working on, or else the process."""

    def __init__(self) -> None:
        self.in_worker = False
        self.copied_generators: list[Callable[[int], None]] = []  # in a worker process, what seeds the user's own
        self._version, self._key, self._count = -1, 0, itertools.count()
        self._process = os.getpid()

    def draws(self) -> Draws:
        """For a transform that user code calls."""
        if isinstance(scope := drawer.own, Scope):
            return Draws(mix(scope.key ^ MASK, next(scope.calls)))
        if self._version != seed_version():
            self._version, self._key, self._count = seed_version(), fresh_key(), itertools.count()
            self._process = os.getpid()
        key = self._key if os.getpid() == self._process else mix(self._key, os.getpid())  # the user has forked
        return Draws(mix(key, next(self._count)))

    def enter_row(self, key: int) -> None:
        """Seed everything that user code may draw from."""
        drawer.own = Scope(key, self.in_worker)
        if self.in_worker:  # for the threads that the code starts, which would draw from copies of the parent's
            type(drawer).own = drawer.own
        for seed in self.copied_generators:
            seed(key)


ambient = Ambient()


@contextlib.contextmanager
def within(scope: OwnStreams | None) -> Iterator[None]:
    outer, drawer.own = drawer.own, scope
    try:
        yield
    finally:
        drawer.own = outer


def each_within(scope: Scope | None, items: Iterator[Item]) -> Iterator[Item]:
    """The items, each made in `scope`. The steps after them, which run on the same thread, are not."""
    while True:
        with within(scope):
            item = next(items, None)
        if item is None:
            return
        yield item
