"""Pickling the user's code and objects so that a fresh Python computes with them what this one would.

Code that a worker can import goes by name, and cloudpickle sends the rest whole. An import gives a module as it was
written, so the present values of the globals and class attributes that the user's code reads are sent too.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import io
import linecache
import marshal
import mmap
import os
import pickle
import sys
import threading
import types
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import cloudpickle
import numpy as np

from sporo._core.extension import RandomStream, default_stream, seeded_streams, stream_for

from .global_generators import global_random
from .holdings import CACHED, GENERATORS, Holdings, generators_of_modules, globals_of, is_installed, set_state, state_of

_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_registering = threading.RLock()  # cloudpickle has one list of the modules that go whole


def pickled(subject: Any, objects: Sequence[Any]) -> tuple[memoryview, set[str]]:
    """What `unpickled` reads, and the names of the script's classes in it. `objects` are the user's, in `subject`."""
    file = io.BytesIO()
    with _registering, contextlib.ExitStack() as undo:
        pickler = _Pickler(file, undo)
        pickler.dump((subject, list(pickler.variables(objects)), list(pickler.generators()) if objects else []))
        classes = [("__main__", name, kind) for name, kind in pickler.classes_of_script.items()]
        pickler.dump((classes, pickler.copied_generators))
    return file.getbuffer(), set(pickler.classes_of_script)


def unpickled(data: Any) -> tuple[Any, list[Any]]:
    """The subject, and the generators that were copied with it."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    subject, variables, generators = unpickler.load()
    classes, copied_generators = unpickler.load()
    for owner, name, value in [*variables, *classes]:
        setattr(import_module(owner) if isinstance(owner, str) else owner, name, value)
    for module, name, state in generators:
        for generator in Holdings([getattr(import_module(module), name, None)]).generators:
            set_state(generator, state)
    return subject, copied_generators


def _subject_of(data: bytes) -> Any:
    return unpickled(data)[0]


class TaskPickler(pickle.Pickler):
    """A row may hold instances of the script's classes. Each goes whole unless the worker knows it already."""

    def __init__(self, known: set[str], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.known = known

    def reducer_override(self, value: Any) -> Any:
        if not _is_class_of_script(value) or value.__name__ in self.known:
            return NotImplemented
        data, classes = pickled(value, ())
        self.known |= classes
        return _subject_of, (bytes(data),)


def _is_class_of_script(value: Any) -> bool:
    return (
        issubclass(type(value), type)
        and vars(sys.modules["__main__"]).get(value.__name__) is value
        and (value.__module__ == "__main__")
    )


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, undo: contextlib.ExitStack) -> None:
        super().__init__(file, 5)
        self.undo, self.is_importable = undo, functools.cache(_is_importable)
        self.copied_generators: list[Any] = []
        self.classes_of_script: dict[str, type] = {}  # a row may hold an instance, whose class then goes by name

    def variables(self, objects: Sequence[Any]) -> Iterator[tuple[Any, str, Any]]:
        """The owner, which is a class or a module's name, the name and the value of each."""
        for code in Holdings(objects).code:
            if isinstance(code, types.FunctionType):
                for space, name, value in globals_of(code):
                    is_marker = type(value) is object  # of which a copy would be another marker
                    if self.is_users_import(module := space.get("__name__")) and not is_marker and name[:2] != "__":
                        yield module, name, value
            elif type(code) in (type, abc.ABCMeta) and self.is_users_import(code.__module__):
                for name, value in vars(code).items():
                    is_data = type(value) is not object and not hasattr(type(value), "__get__")
                    if is_data and not name.startswith(("__", "_abc_")):
                        yield code, name, value

    def generators(self) -> Iterator[tuple[str, str, Any]]:
        for space, name, value in generators_of_modules():
            for generator in Holdings([value]).generators:
                if self.is_importable(module := space.get("__name__", "")):
                    yield module, name, state_of(generator)

    def is_users_import(self, module: Any) -> bool:
        return not _is_library(str(module)) and self.is_importable(str(module))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.FunctionType or issubclass(kind, type):
            self.send_whole_unless_importable(str(value.__module__))
            if _is_class_of_script(value):
                self.classes_of_script[value.__name__] = value
        elif issubclass(kind, types.ModuleType):
            self.send_whole_unless_importable(value.__name__)
        elif kind is types.CodeType:  # cloudpickle drops the file's name, which tracebacks and Holdings need
            return _code_from, (marshal.dumps(value), _lines_of_cell(value.co_filename))
        # The worker has these too, and seeds them for each row.
        elif value is global_random:
            return getattr, (sys.modules["random"], "_inst")
        elif value is np.random.mtrand._rand:
            return getattr, (np.random.mtrand, "_rand")
        elif value is default_stream:
            return stream_for, (None,)
        elif kind is RandomStream and (seeds := [seed for seed, each in seeded_streams.items() if each is value]):
            return stream_for, (seeds[0],)
        elif issubclass(kind, GENERATORS):
            self.copied_generators.append(value)
        elif kind is CACHED and ("<locals>" in value.__qualname__ or not self.is_importable(value.__module__)):
            return _cached, (value.__wrapped__, value.cache_parameters())
        elif kind in _LOCKS:
            return _LOCKS[kind], ()
        elif kind in (io.FileIO, io.BufferedReader, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
            return _reduce_file(value)
        elif kind in (np.ndarray, np.memmap) and (mapped := _reduce_mapped(value)):
            return mapped
        return super().reducer_override(value)

    def send_whole_unless_importable(self, name: str) -> None:
        is_lost = name in sys.modules and not self.is_importable(name)
        if is_lost and name not in cloudpickle.list_registry_pickle_by_value():
            module = sys.modules[name]
            if module.__name__ == name:
                cloudpickle.register_pickle_by_value(module)
                self.undo.callback(cloudpickle.unregister_pickle_by_value, module)


def _is_library(name: str) -> bool:
    package = name.partition(".")[0]
    return package in ("sporo", "mindspore") or is_installed(sys.modules.get(package))


def _is_importable(name: str) -> bool:
    """Whether a worker gets this very module by its name. One that is being imported would run this code again."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if name in ("__main__", "__mp_main__") or getattr(spec, "_initializing", False):
        return False
    if _is_library(name):
        return True
    package = sys.modules.get(name.rpartition(".")[0])
    found = (finder.find_spec(name, getattr(package, "__path__", None)) for finder in sys.meta_path)
    return spec is not None and getattr(next(filter(None, found), None), "origin", "") == spec.origin


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _lines_of_cell(name: str) -> list[str]:
    """A notebook keeps its source only in memory."""
    return [] if os.path.isfile(name) else linecache.getlines(name)


def _code_from(data: bytes, lines: list[str]) -> types.CodeType:
    code: types.CodeType = marshal.loads(data)
    if lines:
        linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code


def _reduce_file(file: Any) -> Any:
    """Each worker opens it again. cloudpickle would make a text file a StringIO, whose positions and writes differ."""
    raw = getattr(file, "raw", file)
    if type(raw) is not io.FileIO or raw.mode != "rb" or not _is_at(raw.name, raw.fileno()):
        raise TypeError(f"cannot pickle {file!r}: an open file needs the mode 'rb', and must still be at its path")
    return _open_at, (os.path.abspath(raw.name), 0 if raw is file else -1, file.tell())


def _is_at(path: Any, descriptor: int) -> bool:
    is_path = not isinstance(path, int) and os.path.isfile(path)
    return is_path and os.path.samestat(os.stat(path), os.fstat(descriptor))


def _open_at(path: str, buffering: int, position: int) -> Any:
    file = open(path, "rb", buffering)  # noqa: SIM115
    file.seek(position)
    return file


def _reduce_mapped(array: Any) -> Any:
    """An array over a file is mapped again, since a copy may not fit in memory."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) and whole.mode != "c"
    if not is_mapped or not os.path.isfile(whole.filename or ""):
        return None
    if array is not whole:
        return np.ndarray, (array.shape, array.dtype, whole, array.ctypes.data - whole.ctypes.data, array.strides)
    mode, order = "r" if whole.mode == "r" else "r+", "C" if whole.flags.c_contiguous else "F"
    return np.memmap, (whole.filename, whole.dtype, mode, whole.offset, whole.shape, order)
