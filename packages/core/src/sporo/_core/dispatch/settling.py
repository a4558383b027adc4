"""Leaving plain numbers wherever the user's objects hold symbols."""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import types
from typing import Any

from sporo._core.base.library import Role, role_of
from sporo._core.base.symbolic.numbers import Symbolic, Symbols, plain
from sporo._core.tensor.box import Box

_HOLD_NONE = frozenset({int, float, bool, str, bytes, type(None)})


def settled(thing: Any, symbols: Symbols | None = None) -> Any:
    """`thing`, with the number for each symbol that it leads to, which pins them. What can change does so in place.

    Given `symbols`, it leaves those of any other trace alone.
    """
    return _Settling(symbols).of(thing)


class _Settling:
    def __init__(self, symbols: Symbols | None) -> None:
        self._symbols = symbols
        self._seen: dict[int, tuple[Any, Any]] = {}  # the original too, so that its id stays its own
        self._pending: list[Any] = []  # no recursion, since objects may form a long chain

    def of(self, thing: Any) -> Any:
        found = self._replacement(thing)
        while self._pending:
            holder = self._pending.pop()
            self._settle_items(holder)
            self._settle_attributes(holder)
        return found

    def _replacement(self, thing: Any) -> Any:
        kind = type(thing)
        if kind in _HOLD_NONE or issubclass(kind, type | types.ModuleType | Box):
            return thing
        if issubclass(kind, Symbolic):
            return plain(thing) if self._symbols in (None, thing._symbols) else thing
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, self._rebuilt(thing)
        return self._seen[id(thing)][1]

    def _rebuilt(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is slice:
            ends = self._changed([thing.start, thing.stop, thing.step])
            return slice(*ends) if ends else thing
        if issubclass(kind, tuple | frozenset):
            base: Any = tuple if issubclass(kind, tuple) else frozenset
            items = self._changed(list(thing))
            return base.__new__(kind, items) if items else thing
        if role_of(kind.__module__) is not Role.ENGINE:
            self._pending.append(thing)
        return thing

    def _changed(self, items: list[Any]) -> list[Any] | None:
        new = list(map(self._replacement, items))
        return None if all(map(operator.is_, new, items)) else new

    def _settle_items(self, holder: Any) -> None:
        kind = type(holder)
        if issubclass(kind, dict):
            base: Any = collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
            pairs = list(base.items(holder))
            if flat := self._changed([part for pair in pairs for part in pair]):
                if any(key is not old for key, (old, _) in zip(flat[::2], pairs, strict=True)):
                    base.clear(holder)
                for key, value in zip(flat[::2], flat[1::2], strict=True):
                    base.__setitem__(holder, key, value)
        elif issubclass(kind, list | collections.deque | set) and (items := self._changed(list(holder))):
            holder.clear()
            (holder.update if issubclass(kind, set) else holder.extend)(items)

    def _settle_attributes(self, holder: Any) -> None:
        kind = type(holder)
        if kind.__dictoffset__:
            self._replacement(object.__getattribute__(holder, "__dict__"))
        for name in _fields_of(kind):
            with contextlib.suppress(AttributeError, ValueError):  # it is empty, or cannot be set
                value = object.__getattribute__(holder, name)
                if (new := self._replacement(value)) is not value:
                    object.__setattr__(holder, name, new)


_BUILT_IN_FIELDS: dict[type, tuple[str, ...]] = {
    types.FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    types.CellType: ("cell_contents",),
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    BaseException: ("args",),
}


def _fields_of(kind: type) -> list[str]:
    """The attributes that are not in an object's `__dict__`."""
    names = [name for base in kind.__mro__ for name in _BUILT_IN_FIELDS.get(base, ())]
    members = [vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base)]
    return names + [name for items in members for name, member in items if type(member) is types.MemberDescriptorType]
