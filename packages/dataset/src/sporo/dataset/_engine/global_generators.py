"""Gives pipeline code a `random` and a `numpy.random` of its own, while the program goes on using the real ones.

That code runs on a thread beside the training loop. With shared generators, neither would repeat under a seed. Neither
library has state for each thread, so `install` adds it; a thread that is in no Scope gets exactly the usual numbers.
"""

from __future__ import annotations

import functools
import random
import sys
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from sporo._core.extension import OwnStreams, drawer

from .._system import hold_during_forks


def words(key: int) -> list[int]:
    """A 64-bit key as a seed for NumPy's old interface. Half of it would repeat among 100,000 rows."""
    return [key >> 32, key & 0xFFFFFFFF]


class Scope(OwnStreams):
    """The generators of one row, or of one pass over a stream. Each is seeded only if it is drawn from."""

    numpy_state: Any = None  # while NumPy's generator holds that of another

    @functools.cached_property
    def python(self) -> random.Random:
        return random.Random(self.key)


class _NumpyTurn:
    """The lock of NumPy's global generator, which every draw takes. It first swaps in the state of the taker."""

    def __init__(self) -> None:
        self.lock, self.is_swapping = threading.RLock(), False
        self.program = Scope(0, False)  # stands for every thread that is in no Scope
        self.holder = weakref.ref(self.program)

    def __enter__(self) -> None:
        self.lock.acquire()
        try:
            taker: Any = drawer.own or self.program
            if self.holder() is not taker and not self.is_swapping:
                self._swap(taker)
        except BaseException:
            self.lock.release()
            raise

    def __exit__(self, *exception: object) -> None:
        self.lock.release()

    def _swap(self, taker: Scope) -> None:
        self.is_swapping = True
        try:
            if (holder := self.holder()) is not None:
                holder.numpy_state = np.random.get_state(legacy=False)
            if taker.numpy_state is None:
                np.random.seed(words(taker.key))
            else:
                np.random.set_state(taker.numpy_state)
            self.holder = weakref.ref(taker)
        finally:
            self.is_swapping = False


_turn = _NumpyTurn()
hold_during_forks(_turn.lock)  # a child must not inherit it from a thread that is in the middle of a draw


class _TakingTurns:
    """Mixed into the class of NumPy's global bit generator. Seeding it and reading its state take the turn too."""

    lock = _turn

    @property
    def state(self) -> Any:
        with _turn:
            return super().state  # type: ignore[misc]

    @state.setter
    def state(self, state: Any) -> None:
        with _turn:
            type(self).__bases__[1].state.__set__(self, state)  # type: ignore[attr-defined]

    def _legacy_seeding(self, seed: Any) -> None:
        with _turn:
            super()._legacy_seeding(seed)  # type: ignore[misc]

    def __reduce__(self) -> Any:
        return type(self).__bases__[1], (), self.state


def _install_for_numpy() -> None:
    plain = np.random.get_bit_generator()  # type: ignore[attr-defined]
    if not isinstance(plain, _TakingTurns):
        kind = type(type(plain).__name__, (_TakingTurns, type(plain)), {})  # a state names its generator's class
        with plain.lock, _turn:
            state = np.random.get_state(legacy=False)
            np.random.set_bit_generator(kind())  # type: ignore[attr-defined]
            np.random.set_state(state)


def _by_scope(function: Any) -> Callable[..., Any]:
    name = function.__name__

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        scope: Any = drawer.own
        return (function if scope is None else getattr(scope.python, name))(*args, **kwargs)

    call.__module__, call.__qualname__ = "random", name  # by which it is pickled
    return call


# The other functions of `random` keep no state, and draw through the first two.
_STATEFUL = (random.random, random.getrandbits, random.seed, random.getstate, random.setstate, random.gauss)
_REPLACEMENTS = {id(function): _by_scope(function) for function in _STATEFUL}
global_random: Any = random.random.__self__  # type: ignore[attr-defined]


def namespaces() -> list[dict[str, Any]]:
    """The globals of every module. Asking a module that loads lazily for them in the usual way would load it."""
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    return [object.__getattribute__(module, "__dict__") for module in modules]


def _install_for_python() -> None:
    """Replace those functions in `random`, and in the modules that have imported them from there."""
    if "random" in vars(global_random):
        return
    global_random.random, global_random.getrandbits = (_REPLACEMENTS[id(each)] for each in _STATEFUL[:2])
    for names in namespaces():
        for name, value in list(names.items()):
            if id(value) in _REPLACEMENTS:
                names[name] = _REPLACEMENTS[id(value)]


def install() -> None:
    """Called before a pipeline runs any code of the user's. It lasts until the process ends."""
    _install_for_numpy()
    _install_for_python()
