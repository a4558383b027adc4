"""Random numbers. The state is a tensor, so PyNative, a Program and any thread count draw the same ones."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

from sporo._core.base import check
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import constant
from sporo._core.dispatch.layers import outside_layers
from sporo._core.dispatch.primitive import ArrayModule, Primitive
from sporo._core.primitives.shape import identity
from sporo._core.primitives.writes import assign
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Shape, Spec
from sporo._core.tensor.value import Array

if TYPE_CHECKING:
    from sporo.common._tensor import Tensor

_LOW = 2**32 - 1


class RandomUniform(Primitive):
    """float32 in [0, 1) from Philox4x32-10, for an int64 state (seed, draw)."""

    shape: Shape

    is_differentiable = False

    def infer(self, state: Spec) -> Spec:
        return Spec(self.shape, dtypes.float32)

    def reference(self, xp: ArrayModule, state: Array) -> Array:
        count = Spec(self.shape, dtypes.float32).size
        seed, draw = state.astype(xp.uint64)
        block = xp.arange(-(-count // 4), dtype=xp.uint64)
        words, key = [block & _LOW, block >> 32, draw & _LOW, draw >> 32], [seed & _LOW, seed >> 32]
        for _ in range(10):
            first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
            words = [(second >> 32) ^ words[1] ^ key[0], second & _LOW, (first >> 32) ^ words[3] ^ key[1], first & _LOW]
            key = [(key[0] + 0x9E3779B9) & _LOW, (key[1] + 0xBB67AE85) & _LOW]
        return ((xp.stack(words, 1).ravel()[:count] >> 8) / 2**24).reshape(self.shape)


class RandomMask(Primitive):
    """True where RandomUniform is below a chance."""

    shape: Shape
    chance: float

    is_differentiable = False

    def infer(self, state: Spec) -> Spec:
        return Spec(self.shape, dtypes.bool_)

    def decompose(self, state: Tensor) -> Tensor:
        return RandomUniform(self.shape)(state) < self.chance


def _state_array(seed: int) -> Array:
    return np.array([seed % 2**64, 0], np.uint64).view(np.int64)


class RandomStream:
    """A seed and a count of draws. Programs hold the `state` tensor, so it is written and never replaced."""

    def __init__(self, seed: int | None = None) -> None:
        self._first_seed = int.from_bytes(os.urandom(7)) if seed is None else seed
        self._state: Tensor | None = None

    @property
    def state(self) -> Tensor:
        if self._state is None:  # made late, because the default stream exists before the Tensor class does
            with outside_layers():
                self._state = constant(_state_array(self._first_seed))
        return self._state

    def reseed(self, seed: int) -> None:
        assign(self.state, constant(_state_array(seed)))

    def draw(self) -> Tensor:
        """The state for one draw, which the stream then moves past."""
        state = identity(self.state)
        assign(self.state, state + constant([0, 1]))
        return state

    def uniform(self, shape: Shape) -> Tensor:
        return RandomUniform(shape)(self.draw())


class FixedStream(RandomStream):
    """A stream for one call, which starts at a given draw. In a trace it is a constant, not state."""

    def __init__(self, seed: int, draw: int) -> None:
        self._state = constant(_state_array(seed) + np.array([0, draw]))


default_stream = RandomStream()
_seeded: dict[int, RandomStream] = {}


def stream_for(seed: int | None) -> RandomStream:
    """The stream of an op's `seed=` argument: the same sequence of draws in every run with the same global seed."""
    if seed is None:
        return default_stream
    seed = check.integer("seed", seed, minimum=0)
    if seed not in _seeded:
        _seeded[seed] = RandomStream(_mixed(seed))
    return _seeded[seed]


def stream_states() -> list[Tensor]:
    return [stream.state for stream in (default_stream, *_seeded.values())]


def restart_seeded_streams() -> None:
    for seed, stream in list(_seeded.items()):
        stream.reseed(_mixed(seed))


def _mixed(seed: int) -> int:
    return (seed + 1) * 0x9E3779B97F4A7C15 + (settings.seed or 0)
