"""Random numbers as a pure function of a key, so that workers and block sizes cannot change them."""

from __future__ import annotations

import os
import random
import threading
from typing import Any

import numpy as np

from .._settings import current_seed, seed_version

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


class Ambient(threading.local):
    """What a transform draws from when user code calls it: the row being processed, or else the thread's stream."""

    row: Draws | None = None
    stream = Draws(0)
    version: tuple[int, int] | None = None
    in_worker = False

    def draws(self) -> Draws:
        if self.row is not None:
            return self.row.fork()
        if self.version != (version := (seed_version(), os.getpid())):
            self.version, self.stream = version, Draws(fresh_key())
        return self.stream.fork()

    def enter_row(self, key: int) -> None:
        """Seed everything that user code may draw from. Only a worker process has global generators of its own."""
        self.row = Draws(key ^ MASK)
        if self.in_worker:
            random.seed(key)
            np.random.seed(key >> 32)


ambient = Ambient()
