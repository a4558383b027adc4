"""What a user's source or callable holds that workers must not share: open files, and generators of its own."""

from __future__ import annotations

import contextlib
import functools
import gc
import hashlib
import io
import mmap
import pickle
import random
import site
import sys
import sysconfig
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from sporo._core.extension import is_built_in

from .global_generators import global_random, namespaces, words
from .transform import Transform

LONG, SAMPLE = 200, 20  # a longer container is searched only if its first items hold something
GENERATORS = (np.random.RandomState, np.random.BitGenerator, random.Random)
CACHED = type(functools.cache(abs))
_PLAIN = (str, bytes, int, float, np.ndarray, np.generic, types.ModuleType, types.FrameType, types.CodeType)
_PACKAGE_FOLDERS = [entry for entry in map(str, sys.path) if entry.endswith(("site-packages", "dist-packages"))]
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), *_PACKAGE_FOLDERS, "<frozen")
Variable = tuple[dict[str, Any], str, Any]  # a module's globals, a name in them, and its value
_locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Holdings:
    """Found by following attributes, items, closures, and the globals that the user's own code names."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self.objects = list(objects)
        self.files: list[Any] = []
        self.generators: list[Any] = []
        self.code: list[Any] = []  # the functions and classes
        shared = {id(global_random), id(np.random.random.__self__)}  # type: ignore[attr-defined]
        self._search(self.objects.copy(), shared)

    def _search(self, pending: list[Any], seen: set[int]) -> bool:
        """Tells whether it found anything."""
        before = len(self.files) + len(self.generators)
        while pending:
            value = pending.pop()
            if issubclass(kind := type(value), _PLAIN) or id(value) in seen:
                continue
            seen.add(id(value))
            if issubclass(kind, (types.FunctionType, CACHED, type)):
                self.code.append(value)
            if issubclass(kind, GENERATORS):
                self.generators += [] if issubclass(kind, random.SystemRandom) else [value]
            elif issubclass(kind, io.IOBase | mmap.mmap):
                with contextlib.suppress(ValueError, OSError):  # it is closed
                    self.files += [value] if kind is mmap.mmap or value.readable() else []
            elif len(parts := _parts(value)) <= LONG or self._search(parts[:SAMPLE], seen):
                pending += parts
        return len(self.files) + len(self.generators) > before

    def seeders(self) -> list[Callable[[int], None]]:
        """For a worker process, which has copies of the generators: functions that seed each from a row's key."""
        return [_seeder(generator, _digest(generator)) for generator in self.generators]

    def later_seeders(self) -> list[Callable[[int], None]]:
        """The same for those made since. Their states depend on the rows so far, and only show which are twins."""
        known = set(map(id, self.generators))
        made = [generator for generator in Holdings(self.objects).generators if id(generator) not in known]
        digests = list(map(_digest, made))
        return [_seeder(each, digests.index(digest) + 1 << 48) for each, digest in zip(made, digests, strict=True)]


def generators_of_modules() -> list[Variable]:
    """The search does not enter the code of installed libraries, which may keep a generator in a global."""
    kinds = (np.random.Generator, *GENERATORS)
    return [
        (names, name, value)
        for names in namespaces()
        for name, value in list(names.items())
        if issubclass(type(value), kinds)
    ]


def holdings_of_worker(objects: Iterable[Any]) -> Holdings:
    return Holdings([*objects, *(generator for _, _, generator in generators_of_modules())])


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.FunctionType:
        held = [*(value.__closure__ or ()), *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return held + [each for _, _, each in globals_of(value)]
    if issubclass(kind, type):
        return [] if is_installed(sys.modules.get(value.__module__)) else [*vars(value).values(), *value.__bases__]
    if (is_built_in(kind) or str(kind.__module__).startswith("logging")) and not issubclass(kind, Transform):
        return []
    return list(filter(gc.is_tracked, gc.get_referents(value)))  # the others hold nothing but plain values


def is_installed(module: Any) -> bool:
    spec = getattr(module, "__spec__", None)
    return spec is not None and str(spec.origin).startswith((*_INSTALLED, "built-in", "frozen"))


def globals_of(function: types.FunctionType) -> list[Variable]:
    """Those that the user's own code names, in its module and in the user's other modules."""
    if function.__code__.co_filename.startswith(_INSTALLED):
        return []
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    names = {name for code in codes for name in code.co_names}
    found, spaces = [], [function.__globals__]
    for space in spaces:
        for name in names & space.keys():
            found.append((space, name, value := space[name]))
            is_users_module = isinstance(value, types.ModuleType) and not is_installed(value)
            if is_users_module and not any(vars(value) is each for each in spaces):
                spaces.append(vars(value))
    return found


def _seeder(generator: Any, own: int) -> Callable[[int], None]:
    """`own` goes into each seed. It is the same for generators that the user has seeded alike, so they stay alike."""
    if isinstance(generator, random.Random):
        return lambda key: generator.seed(key ^ own)
    bits = _bits_of(generator)
    if isinstance(bits, np.random.MT19937) and bits is not generator:
        return lambda key: generator.seed(words(key ^ own))
    return lambda key: setattr(bits, "state", type(bits)(key ^ own).state)


def _bits_of(generator: Any) -> Any:
    return generator._bit_generator if isinstance(generator, np.random.RandomState) else generator


def state_of(generator: Any) -> Any:
    return generator.getstate() if isinstance(generator, random.Random) else _bits_of(generator).state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        _bits_of(generator).state = state


def _digest(generator: Any) -> int:
    return int.from_bytes(hashlib.blake2s(pickle.dumps(state_of(generator)), digest_size=8).digest())


def locks_for(objects: Iterable[Any]) -> list[Any]:
    """One lock for each, the same for all who ask while anyone has it. They come in the order in which to take them."""
    return [_locks.setdefault(key, threading.RLock()) for key in sorted(set(map(id, objects)))]


@contextlib.contextmanager
def holding(locks: list[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for lock in locks:
            stack.enter_context(lock)
        yield
