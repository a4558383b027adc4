"""Finding the Python state that a trace depends on.

A profile hook reports each function that is entered. The names in its code are followed from its globals, its closure
and every object reached so far, and each place that they lead to becomes a guard. The hook also sees the built-in calls
that a replay would not repeat.
"""

from __future__ import annotations

import array
import collections
import contextlib
import contextvars
import functools
import importlib.util
import io
import operator
import os
import pickle
import random
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from sporo._core.autodiff.tape import HOOKS
from sporo._core.base.collector import collector_paused
from sporo._core.base.library import UNWATCHED, Role, module_of, role_of
from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import state
from sporo._core.graph.effects import effect_of, effect_of_mapping
from sporo._core.graph.guards import ABSENT, FORWARDERS, SCALARS, Guards, Place, Wrapper, length
from sporo._core.graph.names import attribute_names, fields_in, names_in
from sporo._core.graph.variables import Variables
from sporo._core.tensor.box import Box

_READ_BY_THE_ENGINE = ("__wrapped__", "requires_grad", HOOKS)
_LONG_LIST = 64
# Code that has the name and reaches the object could tell a symbol or a stand-in from the real thing, as `type(n) in
# KINDS` and `self.pick is max` do. Numbers of that kind then stay plain.
_TELLING = ("type", int, int), ("type", float, float), ("max", max, int), ("min", min, int)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


def _is_library(module: str) -> bool:
    return role_of(module) is not Role.USERS


def _holds_users_fields(kind: type) -> bool:
    """Namespaces do too, and so do the classes from `make_dataclass`, which give "types" as their module."""
    return kind.__module__ in ("types", "argparse") or not _is_library(kind.__module__)


def _is_readable(file: Any) -> bool:
    return not file.closed and file.readable()


def _global_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _array_summary(values: np.ndarray[Any, Any]) -> Any:
    return values.shape, values.dtype, _scalars_summary(values.flat) if values.dtype == object else values.tobytes()


def _bytes_summary(holder: Any) -> bytes:
    return memoryview(holder).tobytes()


def _is_c_data(kind: type) -> bool:
    """Whether it is a ctypes number, array or structure, such as multiprocessing shares."""
    return any(base.__module__ == "_ctypes" and base.__name__ == "_CData" for base in kind.__mro__)


def _scalars_summary(items: Any) -> Any:
    return [item if isinstance(item, SCALARS) else id(item) for item in items]


class StateWatcher:
    """A context manager that collects `guards`, and tells `on_effect` of anything that a replay would miss."""

    def __init__(self, on_effect: Callable[[str], None], variables: Variables) -> None:
        self.guards, self.on_effect, self.variables = Guards(), on_effect, variables
        self.names = set(_READ_BY_THE_ENGINE)
        self.waiting: dict[Any, list[Place]] = collections.defaultdict(list)  # by a name, or by a closure's code
        self.entered: set[Any] = set()  # code objects
        self.visited: set[tuple[Any, int]] = set()  # (code, globals)
        self.on_each_call: dict[Any, Callable[[types.FrameType], None]] = {}  # by code
        self.reached: dict[int, Any] = {}
        self.guarded: set[tuple[int, Any]] = set()
        self.pending: list[tuple[Any, str]] = []
        self.unnamed: list[Place] = []  # attributes of the user's objects, for code that can name any of them
        self.called: set[Any] = set()  # built-in functions, each with the code that called it
        self.named_globals: set[str] = set()
        self.names_anything = self.catches_errors = False
        self.guards.expect(Place(getattr, settings, "revision", "a setting or a hook"), settings.revision)
        self.waiting["get_seed"].append(Place(getattr, settings, "seed", "the seed"))

    def __enter__(self) -> Self:
        self.random_state = _global_random_state()
        self.other_profiler, self.pause = sys.getprofile(), contextlib.ExitStack()
        self.pause.enter_context(collector_paused())  # it would run unrelated finalizers in view of the hook
        sys.setprofile(self._on_event)
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self.on_each_call.clear()  # a cycle through it would keep the traced tensors alive
        self.variables.noticed |= {
            kind for name, thing, kind in _TELLING if name in self.named_globals and id(thing) in self.reached
        }
        if self.has_drawn():
            self.on_effect("it draws from Python's or NumPy's global random numbers")

    def has_drawn(self) -> bool:
        return self.random_state != _global_random_state()

    def stop(self) -> None:
        """Stop watching, as soon as the trace cannot be kept."""
        if sys.getprofile() == self._on_event:
            if hasattr(self.other_profiler, "enable"):  # cProfile installs itself from C
                self.other_profiler.enable()  # type: ignore[union-attr]
            else:
                sys.setprofile(self.other_profiler)
        self.pause.close()  # last, because a collection is due by now

    def _on_event(self, frame: types.FrameType, event: str, callee: Any) -> None:
        if event == "call":
            code = frame.f_code
            if (code, id(frame.f_globals)) not in self.visited:
                self._enter(frame)
            if code in self.on_each_call:
                self.on_each_call[code](frame)
        elif event == "c_call":
            kind = callee.__qualname__, callee.__module__, type(callee.__self__), frame.f_code
            if kind not in self.called:
                self.called.add(kind)
                if effect := effect_of(callee, role_of(module_of(frame))):
                    self.on_effect(effect)

    def _enter(self, frame: types.FrameType) -> None:
        code, role = frame.f_code, role_of(module_of(frame))
        self.visited.add((code, id(frame.f_globals)))
        is_method = code.co_argcount > 0 and code.co_varnames[0] == "self"
        if role is Role.FOREIGN:
            if is_method:
                self.on_each_call[code] = self._enter_foreign_method
            return
        if role in UNWATCHED:
            return
        self.entered.add(code)
        for place in self.waiting.pop(code, ()):
            self._guard(place)
        if is_method:
            self.on_each_call[code] = self._reach_self
        if role in (Role.USERS, Role.OPTIONS):
            self._enter_users_code(frame)
        elif is_method or role is not Role.FUNCTIONS:
            self._add_names(attribute_names(code))
        self._drain()

    def _enter_users_code(self, frame: types.FrameType) -> None:
        names = names_in(frame.f_code)
        self._add_names(names.attributes)
        for name in names.globals:
            getter = operator.getitem if name in frame.f_globals else operator.contains
            self._guard(Place(getter, frame.f_globals, name, name))
        for name in names.imports:
            with contextlib.suppress(ImportError):
                path = importlib.util.resolve_name(name, frame.f_globals.get("__package__"))
                self.pending += [(sys.modules.get(each), each) for each in (path, path.partition(".")[0])]
        if "type" in names.globals:
            self.variables.noticed |= {kind for kind in (int, float) if kind.__name__ in names.globals}
        self.named_globals.update(names.globals)
        if effect := effect_of_mapping(names, frame.f_globals):
            self.on_effect(effect)
        self.names_anything |= names.names_anything
        self.catches_errors |= names.catches_errors and not _is_library(module_of(frame))

    def _enter_foreign_method(self, frame: types.FrameType) -> None:
        """The standard library's objects hold state too, as a UserDict or an Event does."""
        owner = frame.f_locals.get("self")
        if type(owner) is type(os.environ):
            self.reach(owner, "os.environ")
        if id(owner) in self.reached:
            self._add_names(attribute_names(frame.f_code))
            self._drain()

    def _reach_self(self, frame: types.FrameType) -> None:
        owner = frame.f_locals.get("self")
        if frame.f_code.co_name in ("__init__", "__post_init__"):
            self.reached.setdefault(id(owner), owner)  # made by this call, so no later call depends on it
        elif id(owner) not in self.reached:
            self.reach(owner, type(owner).__name__)
        if "getattr" in frame.f_code.co_names and not _is_library(module_of(frame)):
            self._add_names(getattr(owner, "__dict__", ()))
            self._drain()

    def _add_names(self, names: Any) -> None:
        for name in list(names):
            if name not in self.names:
                self.names.add(name)
                for place in self.waiting.pop(name, ()):
                    self._guard(place)

    def reach(self, value: Any, label: str) -> None:
        self.pending.append((value, label))
        self._drain()

    def _drain(self) -> None:
        while self.pending or (self.names_anything and self.unnamed):
            if not self.pending:
                self._guard(self.unnamed.pop())
                continue
            value, label = self.pending.pop()
            if type(value) is str:
                self._add_names([value, *fields_in(value)])  # it may be given to getattr, or formatted
            elif id(value) not in self.reached and not issubclass(type(value), SCALARS):
                self.reached[id(value)] = value
                self._open(value, label)

    def _guard(self, place: Place) -> None:
        value = place.current()
        if value is ABSENT or place.identity() in self.guarded:
            return
        self.guarded.add(place.identity())
        if not self.variables.is_source(place, value):
            self.guards.expect(place, value)
            self.pending.append((value, place.label))

    def _open(self, value: Any, label: str) -> None:
        """Guard what an object holds: all of a container, and of anything else the attributes that code names."""
        kind = type(value)
        if value is state:  # the trace itself changes it
            return
        if issubclass(kind, types.ModuleType):
            if value is sys:
                self._offer_one(Place(getattr, sys, "argv", "sys.argv"))
            elif role_of(value.__name__) is not Role.FOREIGN:
                self._offer(vars(value), label)
        elif issubclass(kind, type):
            self._open_class(value)
        elif issubclass(kind, np.ndarray):
            self.guards.expect_summary(_array_summary, value, label)
            if value.dtype == object:
                self.pending += [(item, label) for item in value.flat]
        elif issubclass(kind, random.Random | np.random.Generator | np.random.RandomState | np.random.BitGenerator):
            if not issubclass(kind, random.SystemRandom):
                self.guards.expect_summary(pickle.dumps, value, label)
        elif issubclass(kind, bytearray | array.array | memoryview) or _is_c_data(kind):
            self.guards.expect_summary(_bytes_summary, value, label)
        elif issubclass(kind, Box):
            if vars(value):
                self._open_instance(value, label)
        elif issubclass(kind, FORWARDERS):
            for name in dir(value):
                if not name.startswith("__"):
                    self._offer_one(Place(getattr, value, name, f"{label}.{name}"))
        elif kind is contextvars.ContextVar:
            self._guard(Place(kind.get, value, None, label))
        else:
            self._open_callable(value, label)
            self._open_container(value, label)
            if role_of(kind.__module__) is Role.ENGINE:
                self.pending.append((value.__wrapped__ if issubclass(kind, Wrapper) else None, label))
            elif kind not in (tuple, list, dict, types.MethodType):
                self._open_instance(value, label)
            if issubclass(kind, Iterator) and (not issubclass(kind, io.IOBase) or _is_readable(value)):
                self.on_effect(f"it may advance the iterator {label}")

    def _open_callable(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind is types.FunctionType:
            code, module = value.__code__, str(value.__globals__.get("__name__"))
            for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                place = Place(getattr, cell, "cell_contents", name)
                if code in self.entered or _is_library(module):
                    self._guard(place)
                else:
                    self.waiting[code].append(place)
            if not _is_library(module):
                self._guard(Place(getattr, value, "__defaults__", label))
                self._guard(Place(getattr, value, "__kwdefaults__", label))
        elif kind is types.MethodType:
            self.pending += [(value.__self__, label), (value.__func__, label)]
        elif kind in (types.BuiltinMethodType, types.MethodWrapperType):
            self.pending.append((value.__self__, label))
        elif issubclass(kind, functools.partial):
            self.pending += [(value.func, label), (value.args, label), (value.keywords, label)]
            if type(value.func) is types.BuiltinFunctionType and (effect := effect_of(value.func)):
                self.on_effect(effect)  # the hook does not see a call that comes from C
        elif issubclass(kind, collections.defaultdict):
            self.pending.append((value.default_factory, label))
        elif kind in (staticmethod, classmethod):
            self.pending.append((value.__func__, label))
        elif issubclass(kind, weakref.ref):
            self.pending.append((value(), label))
        elif kind in (operator.attrgetter, operator.methodcaller):
            self._add_names(re.findall(r"\w+", repr(value)))
        elif kind is property:
            self.pending.append((value.fget, label))

    def _open_container(self, value: Any, label: str) -> None:
        kind = type(value)
        if issubclass(kind, tuple | frozenset):
            self.pending += [(item, label) for item in value]
        elif issubclass(kind, _DICT_VIEWS):
            self.pending.append((value.mapping, label))
        elif issubclass(kind, set):
            self.guards.expect_summary(_scalars_summary, value, label)
        elif issubclass(kind, dict | types.MappingProxyType):
            self.guards.expect_summary(list, value, f"the keys of {label}")
            getter: Any = dict.__getitem__ if issubclass(kind, dict) else operator.getitem
            for key in list(value):
                self._guard(Place(getter, value, key, f"{label}[{key!r}]"))
                if type(key) in (type, types.BuiltinFunctionType):
                    self.pending.append((key, label))
        elif issubclass(kind, list | collections.deque):
            if len(value) > _LONG_LIST and all(type(item) in (int, float, str) for item in value):
                self.guards.expect_summary(pickle.dumps, value, label)
                return
            self.guards.expect_summary(length, value, f"the length of {label}")
            for index in range(len(value)):
                self._guard(Place(operator.getitem, value, index, f"{label}[{index}]"))

    def _open_instance(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind.__dictoffset__ and any("__dict__" in vars(base) for base in kind.__mro__):  # a TypeVar hides its own
            attributes = object.__getattribute__(value, "__dict__")
            if kind is not types.FunctionType:  # a new attribute can hide one of the class, or answer a hasattr
                self.guards.expect_summary(length, attributes, f"the attributes of {label}")
            self._offer(attributes, label)
            if _holds_users_fields(kind):
                names = list(attributes)  # at once, since another thread may add one
                self.unnamed += [Place(operator.getitem, attributes, name, f"{label}.{name}") for name in names]
        for base in kind.__mro__:
            if _holds_users_fields(base) and "__slots__" in vars(base):
                for name, member in vars(base).items():
                    if type(member) is types.MemberDescriptorType:
                        self.unnamed.append(Place(getattr, value, name, f"{label}.{name}"))
                        self._offer_one(self.unnamed[-1])
        self.pending.append((kind, label))

    def _open_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if not _is_library(base.__module__) and (base is kind or id(base) not in self.reached):
                self.reached[id(base)] = base
                self.guards.expect_summary(length, vars(base), f"the attributes of {base.__name__}")
                self._offer(vars(base), base.__name__)

    def _offer(self, attributes: Any, label: str) -> None:
        for name in list(attributes):
            self._offer_one(Place(operator.getitem, attributes, name, f"{label}.{name}"))

    def _offer_one(self, place: Place) -> None:
        if place.key in self.names or place.key == "__call__":
            self._guard(place)
        else:
            self.waiting[place.key].append(place)
