"""Streams of random numbers, and who draws from which: threads take turns, ranks and rows of data have their own."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from sporo import _native
from sporo._core.base import check
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import bind, constant, read
from sporo._core.dispatch.layers import active_layers, outside_layers, state
from sporo._core.primitives.elementwise import add
from sporo._core.primitives.random import RandomUniform
from sporo._core.primitives.writes import assign
from sporo._core.tensor.box import Tensor, box
from sporo._core.tensor.spec import Shape
from sporo._core.tensor.value import Array, Value, copy_of

_GOLDEN = 0x9E3779B97F4A7C15  # its multiples lie far from each other, and from the small seeds that people choose


def state_array(seed: int, draws: int = 0) -> Array:
    return np.array([seed % 2**64, draws], np.uint64).view(np.int64)


class OwnStreams:
    """Stands in for the process's streams on one thread, with numbers that depend on `key` alone.

    A user's Generator goes on with its own numbers, unless this process has only a copy of it.
    """

    def __init__(self, key: int, is_in_a_copy: bool) -> None:
        self.key, self.is_in_a_copy = key, is_in_a_copy
        self.states: dict[RandomStream, Tensor] = {}
        self.calls = itertools.count()  # numbers the initializers and transforms, which draw from keys of their own


class _Drawer(threading.local):
    own: OwnStreams | None = None


drawer = _Drawer()
_turn, _NO_TURN = threading.RLock(), contextlib.nullcontext()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_turn=threading.RLock()))  # its holder is gone


def turn_to_draw(streams: Iterable[RandomStream]) -> contextlib.AbstractContextManager[Any]:
    """What to hold from reading the streams' states until they have moved on."""
    return _turn if _turn in map(_turn_of, streams) else _NO_TURN


def _turn_of(stream: RandomStream) -> contextlib.AbstractContextManager[Any]:
    own = stream.stand_in()
    return _turn if own is None or own.is_in_a_copy else _NO_TURN  # the threads of a worker process share one


class RandomStream:
    """A seed and a count of draws. Programs hold the `state` tensor, so it is written and never replaced."""

    differs_by_rank = True
    _state: Tensor | None = None

    def __init__(self, seed: int, label: int) -> None:
        self._first_seed, self.label = seed, label  # the label tells it from the others in OwnStreams

    def stand_in(self) -> OwnStreams | None:
        return drawer.own

    @property
    def state(self) -> Tensor:
        """The state that this thread draws from."""
        if (own := self.stand_in()) is None:
            if self._state is None:  # made late, because the default stream exists before the Tensor class does
                self._state = _new_state(self._first_seed)
            found = self._state
        else:
            if self not in own.states:
                own.states[self] = _new_state(own.key + self.label * _GOLDEN)
            found = own.states[self]
        if (trace := state.layer.reader) is not None:
            trace.streams[id(found)] = self  # type: ignore[attr-defined]
        return found

    def reseed(self, seed: int) -> None:
        with _turn_of(self):
            assign(self.state, constant(state_array(seed)))

    def draw(self, count: int = 1, is_dropout: bool = False) -> Tensor:
        """The state for the first of `count` draws, which the stream then moves past. `later` gives the others.

        In data parallelism, dropout and whatever is drawn under a gradient are each rank's own. Other draws are not:
        they may build the model or the data, on which ranks with one seed must agree.
        """
        if self._state is not None and drawer.own is None and not (is_dropout and settings.ranks.replica):
            with _turn:
                drawn: Tensor | None = _native.try_draw(self._state, count)
            if drawn is not None:
                return drawn
        layer = state.layer
        trace: Any = layer.reader
        if trace is not None and trace.draws is not None and not isinstance(self, FixedStream):
            return trace.drawn(functools.partial(self.draw, count, is_dropout))
        with _turn if drawer.own is None else _turn_of(self):
            current = self.state
            value = read(current)
            layer.write(current, layer.apply(add, (value, layer.constant(_state_value(0, count)))))
        drawn = box(value)
        for each in () if layer.can_compile else active_layers():
            if (numbers := each.example_numbers()) is not None:  # under vmap, each example has a seed of its own
                drawn = drawn * constant(state_array(_GOLDEN, 1)) + box(numbers) * constant([1, 0])
        if (
            settings.ranks.replica
            and self.differs_by_rank
            and (is_dropout or any(each.is_tape for each in active_layers()))
        ):
            return drawn ^ constant(state_array(settings.ranks.replica * _GOLDEN))
        return drawn

    def uniform(self, shape: Shape) -> Tensor:
        return RandomUniform(shape)(self.draw())


def later(state: Tensor, draws: int) -> Tensor:
    """A stream's state after so many more draws."""
    return bind(add, state, _constant_state(0, draws))


def _constant_state(seed: int, draws: int) -> Tensor:
    return box(state.layer.constant(_state_value(seed, draws)))


@functools.lru_cache(maxsize=64)
def _state_value(seed: int, draws: int) -> Value:
    return copy_of(state_array(seed, draws))


def _new_state(seed: int) -> Tensor:
    with outside_layers():
        return constant(state_array(seed))


class FixedStream(RandomStream):
    """A stream for one call, which starts at a given draw. In a trace it is a constant, not state."""

    differs_by_rank = False

    def __init__(self, seed: int, draw: int) -> None:
        self._fixed = _constant_state(seed, draw)

    @property
    def state(self) -> Tensor:
        return self._fixed


class GeneratorStream(RandomStream):
    """The stream of a user's Generator. Its label is its seed, by which a checkpoint finds it again."""

    differs_by_rank = False
    _numbers = itertools.count()

    def __new__(cls) -> GeneratorStream:
        generator_streams[next(cls._numbers)] = stream = super().__new__(cls)  # here, so that copies are listed too
        return stream

    def __init__(self) -> None:
        super().__init__(0, 0)

    def stand_in(self) -> OwnStreams | None:
        return drawer.own if drawer.own is not None and drawer.own.is_in_a_copy else None

    def reseed(self, seed: int) -> None:
        super().reseed(seed)
        if self.stand_in() is None:
            self.label = seed


default_stream = RandomStream(int.from_bytes(os.urandom(7)), label=-1)
seeded_streams: dict[int, RandomStream] = {}
generator_streams: weakref.WeakValueDictionary[int, GeneratorStream] = weakref.WeakValueDictionary()  # oldest first


def stream_for(seed: int | None) -> RandomStream:
    """The stream of an op's `seed=` argument: the same sequence of draws in every run with the same global seed."""
    if seed is None:
        return default_stream
    seed = check.integer("seed", seed, minimum=0)
    return seeded_streams.get(seed) or seeded_streams.setdefault(seed, RandomStream(_mixed(seed), label=-2 - seed))


def stream_states() -> list[Tensor]:
    return [stream.state for stream in (default_stream, *seeded_streams.values())]


def restart_seeded_streams() -> None:
    for seed, stream in list(seeded_streams.items()):
        stream.reseed(_mixed(seed))


def _mixed(seed: int) -> int:
    return (seed + 1) * _GOLDEN + (settings.seed or 0)
