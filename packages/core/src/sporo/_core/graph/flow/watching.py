"""Noticing what a body's Python does besides computing, since that would happen once and not in every turn."""

from __future__ import annotations

import collections
import copy
import dis
import functools
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.base.library import Role, role_behind
from sporo._core.graph.effects import effect_of
from sporo._core.graph.flow.body import Body
from sporo._core.graph.variables import Variables
from sporo._core.graph.varying import Opened
from sporo._core.graph.watcher import StateWatcher

_ONLY_COMPUTE = Role.ENGINE, Role.FUNCTIONS, Role.LAYERS
_STORES = {f"{verb}_{place}" for verb in ("STORE", "DELETE") for place in ("ATTR", "GLOBAL")}
_CHANGERS = {"setattr", "delattr", "__setattr__", "exec", "eval"}
_CONTAINERS = list, dict, set, bytearray, collections.deque, np.ndarray
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator


@functools.lru_cache(maxsize=1024)
def _stores(code: types.CodeType) -> bool:
    """Whether it has a statement that may change something which outlives its call."""
    if "random" in code.co_names:  # NumPy's global generator, whose methods no hook sees
        return True
    allowed = {"STORE_ATTR"} if code.co_name in ("__init__", "__new__", "__post_init__") else set()
    return any(
        (each.opname in _STORES and each.opname not in allowed)
        or (each.opname in ("STORE_DEREF", "DELETE_DEREF") and each.argval in code.co_freevars)
        for each in dis.get_instructions(code)
    )


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, np.ndarray):
        if container.flags.writeable:
            container[...] = contents
    else:
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(contents)


class BodyWatcher(StateWatcher):
    """It passes all that it sees to the watcher around it.

    If it `is_strict`, the call may not run the body at all, so it ends the body before anything that may be an effect.
    `x[i] = y` cannot be told from a write to a tensor beforehand, so it undoes a change to a container afterwards.
    """

    def __init__(self, body: Body, is_strict: bool) -> None:
        super().__init__(self._note, Variables(Opened(), ()))
        self.body, self.is_strict, self.has_effect = body, is_strict, False
        self._saved: list[tuple[Any, Any]] = []
        hook: Any = sys.getprofile()
        self.around: Callable[..., None] | None = (
            hook if isinstance(getattr(hook, "__self__", 0), StateWatcher) else None
        )

    def _note(self, what: str) -> None:
        self.has_effect = True
        if self.is_strict:
            self.body.give_up()

    def _open(self, value: Any, label: str) -> None:
        if self.is_strict and issubclass(type(value), _GENERATORS):
            self.body.give_up()
        if self.is_strict and issubclass(type(value), _CONTAINERS):
            self._saved.append((value, copy.copy(value)))
        super()._open(value, label)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if self._saved and self.guards.broken():
            for container, contents in self._saved:
                _refill(container, contents)
            self.has_effect = True

    def _on_event(self, frame: types.FrameType, event: str, callee: Any) -> None:
        if self.is_strict and self._may_be_noticed(frame, event, callee):
            self.body.give_up()
        super()._on_event(frame, event, callee)
        if self.around:
            self.around(frame, event, callee)

    def _may_be_noticed(self, frame: types.FrameType, event: str, callee: Any) -> bool:
        if event not in ("call", "c_call") or (role := role_behind(frame)) in _ONLY_COMPUTE:
            return False
        if event == "call":
            return _stores(frame.f_code)
        effect = effect_of(callee, Role.USERS if role is Role.SUPPORT else role)
        return callee.__name__ in _CHANGERS or effect is not None

    def stop(self) -> None:
        if sys.getprofile() is None:  # Python takes away a hook that raises
            sys.setprofile(self._on_event)
        super().stop()
