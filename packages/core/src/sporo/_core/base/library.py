"""Whose code is whose: the user's, a foreign library's, or sporo's in one of its roles.

A module or a package of sporo states its role as `__role__`, and those below it inherit that. One that states none has
the role "objects", under which a trace guards every attribute that its code names.
"""

import enum
import functools
import os
import sys
from types import FrameType
from typing import Any

NUMERIC_PACKAGES = ("numpy", "scipy", "ml_dtypes")
_STANDARD_LIBRARY = os.path.dirname(functools.__file__)


class Role(enum.Enum):
    USERS = "users"  # or that of any library that is not foreign
    FOREIGN = "foreign"  # the standard library and the numeric ones
    ENGINE = "engine"
    SUPPORT = "support"  # such as files, commands and planning, whose state decides nothing in a trace
    OPTIONS = "options"  # its globals are settings, which a trace guards as it does the user's
    TENSORS = "tensors"
    FUNCTIONS = "functions"  # only the methods of its classes read attributes
    LAYERS = "layers"
    OBJECTS = "objects"


UNWATCHED = (Role.ENGINE, Role.SUPPORT, Role.TENSORS)  # these read nothing of the user's by name
NAMED_IN_ERRORS = (Role.TENSORS, Role.FUNCTIONS, Role.LAYERS)  # an error opens with the outermost call of these


def module_of(frame: FrameType) -> str:
    name = frame.f_globals.get("__name__")
    return name if isinstance(name, str) else ""


def role_of(module: Any) -> Role:
    """The role of the module of this name."""
    package = str(module).partition(".")[0]
    if package == "sporo":
        return _stated_role(module)
    if package not in sys.stdlib_module_names:
        return Role.FOREIGN if package in NUMERIC_PACKAGES else Role.USERS
    file = getattr(sys.modules.get(package), "__file__", None)  # a user's own code.py or types.py is not foreign
    return (
        Role.FOREIGN if package in sys.modules and (file is None or file.startswith(_STANDARD_LIBRARY)) else Role.USERS
    )


def role_behind(frame: FrameType) -> Role:
    """The role of a frame's code. A foreign library acts for the code that called it."""
    while (role := role_of(module_of(frame))) is Role.FOREIGN and frame.f_back:
        frame = frame.f_back
    return role


@functools.cache
def _stated_role(module: str) -> Role:
    stated = getattr(sys.modules.get(module), "__dict__", {}).get("__role__")
    return Role(stated) if stated else _stated_role(module.rpartition(".")[0]) if "." in module else Role.OBJECTS


def is_built_in(thing: Any) -> bool:
    """Whether sporo defines this function or class, this object's class, or the code of this frame."""
    module = module_of(thing) if type(thing) is FrameType else getattr(thing, "__module__", None)
    return str(module).partition(".")[0] == "sporo"
