"""Built-in calls that a replay would not repeat: they reach outside the process, or into state that Python hides."""

from __future__ import annotations

import os
import sys
import types
from typing import Any

from sporo._core.base.library import NUMERIC_PACKAGES, UNWATCHED, Role
from sporo._core.graph.names import Names

_BY_NAME = {"print": "prints", "write": "writes to a file", "open": "opens a file", "input": "waits for input"}
_BY_NAME |= dict.fromkeys(("read", "readline", "fromfile"), "reads a file")
_BY_NAME |= dict.fromkeys(("now", "utcnow", "today"), "reads the clock")
_BY_NAME["urandom"] = "draws random numbers outside sporo"

_BY_MODULE = {"time": "reads the clock", "_io": "uses a file", "_queue": "uses a queue"}
_BY_MODULE |= dict.fromkeys(("posix", "nt"), "asks the file system or the operating system")
_BY_MODULE |= dict.fromkeys(("sqlite3", "_sqlite3", "_dbm", "_gdbm"), "uses a database")
_BY_MODULE |= dict.fromkeys(
    ("_socket", "_ssl", "select", "mmap", "fcntl", "resource", "pwd", "grp", "_posixsubprocess", "_multiprocessing"),
    "asks the operating system",
)
_HARMLESS = ("fspath", "getpid", "_path_normpath", "_path_splitroot_ex")
_STATELESS_PACKAGES = (*NUMERIC_PACKAGES, "sporo")  # but for NumPy's generators, which have guards


def effect_of(callee: Any, caller: Role = Role.USERS) -> str | None:
    """What a function or a method that is written in C does that a replay would miss, as in "it prints".

    `caller` is the role of the module that calls it.
    """
    name, package = callee.__name__, _package_of(callee)
    if package == "sporo":  # the engine's own, such as the `read` of an operand
        return None
    if name in _BY_NAME:
        return f"it {_BY_NAME[name]}"
    if caller in (*UNWATCHED, Role.OPTIONS) or name in _HARMLESS or package in _STATELESS_PACKAGES:
        return None
    if package in _BY_MODULE:
        return f"it {_BY_MODULE[package]}"
    if package in sys.stdlib_module_names or caller not in (Role.USERS, Role.FOREIGN):
        return None
    return f"it calls {name} of {package}, whose state sporo cannot see"


def effect_of_mapping(names: Names, namespace: dict[str, Any]) -> str | None:
    """The same for a function that some code may give to `map`. No hook sees a call that comes from C."""
    if {"map", "filter", "starmap"}.isdisjoint(names.attributes):
        return None
    named = [namespace.get(name) for name in names.globals]
    named += [vars(os).get(name) for name in names.attributes if any(each is os for each in named)]
    effects = (effect_of(each) for each in named if type(each) is types.BuiltinFunctionType)
    return next(filter(None, effects), None)


def _package_of(callee: Any) -> str:
    """The package that defines it. For a method that is not its object's, which may be of a user's subclass."""
    owner, module = callee.__self__, callee.__module__
    if module is None and not isinstance(owner, types.ModuleType):
        kinds = (*owner.__mro__, *type(owner).__mro__) if issubclass(type(owner), type) else type(owner).__mro__
        defined = (kind for kind in kinds if type(vars(kind).get(callee.__name__)) in _C_METHODS)
        module = next(defined, object).__module__
    return str(module or "builtins").partition(".")[0]


_C_METHODS = (types.MethodDescriptorType, types.ClassMethodDescriptorType, types.BuiltinFunctionType)
