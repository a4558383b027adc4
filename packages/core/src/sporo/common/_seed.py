"""Seeds and generators."""

from __future__ import annotations

import os
from typing import Self

import numpy as np

from sporo._core.base import check
from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import state
from sporo._core.primitives.streams import GeneratorStream, RandomStream, default_stream, drawer, restart_seeded_streams
from sporo._core.primitives.writes import assign
from sporo.common._tensor.tensor import Tensor


def set_seed(seed: int) -> None:
    """Seed the random ops, the initializers, the datasets and NumPy's global generator, so that a run can be repeated.

    `seed` is an int that is not negative.

    >>> ms.set_seed(1)
    >>> first = ops.rand(3).tolist()
    >>> ms.set_seed(1)
    >>> ops.rand(3).tolist() == first
    True
    """
    manual_seed(check.integer("seed", seed, minimum=0))
    np.random.seed(seed % 2**32)


def get_seed() -> int | None:
    """The seed last given to `set_seed` or `manual_seed`, or None if there was none.

    >>> ms.set_seed(7)
    >>> ms.get_seed()
    7
    """
    return settings.seed


def manual_seed(seed: int) -> Generator:
    """Seed the random ops, the initializers and the datasets, and return the default `Generator`.

    Unlike `set_seed`, it leaves NumPy's generator alone.

    >>> ms.manual_seed(7).initial_seed()
    7
    """
    state.layer.note_effect("it sets the seed")
    if drawer.own is None:  # code in a data pipeline seeds only its own row
        settings.seed, settings.seed_changes = check.integer("seed", seed), settings.seed_changes + 1
        restart_seeded_streams()
    return default_generator.manual_seed(seed)


class Generator:
    """A stream of random numbers of its own, for the functions that take `generator=`.

    Drawing from it does not move the global stream. `get_state` and `set_state` save and restore its place.

    >>> generator = ms.Generator().manual_seed(1)
    >>> state = generator.get_state()
    >>> first = ops.zeros(3).uniform_(generator=generator).tolist()
    >>> generator.set_state(state)
    >>> ops.zeros(3).uniform_(generator=generator).tolist() == first
    True
    """

    def __init__(self) -> None:
        self._stream: RandomStream = GeneratorStream()

    def manual_seed(self, seed: int) -> Self:
        """Start again from a seed."""
        self._stream.reseed(check.integer("seed", seed))
        return self

    def seed(self) -> int:
        """Start again from a seed that the system chooses, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(7))).initial_seed()

    def initial_seed(self) -> int:
        """The seed."""
        return int(self._stream.state[0])

    def get_state(self) -> Tensor:
        """The seed and the count of draws, for `set_state`."""
        return self._stream.state.copy()

    def set_state(self, state: Tensor) -> None:
        """Go back to what `get_state` returned."""
        if not isinstance(state, Tensor) or (state.shape, state.dtype) != ((2,), self._stream.state.dtype):
            raise ValueError("set_state: the state must be a Tensor that get_state returned.")
        assign(self._stream.state, state)


default_generator = Generator()
default_generator._stream = default_stream
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state
initial_seed = default_generator.initial_seed
