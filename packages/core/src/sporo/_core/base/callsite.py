"""Where the user's code entered the library, found from the stack, so that a composed op's error names that call."""

import os
import sys
from opcode import opmap
from types import FrameType
from typing import Any

from sporo._core.base.library import NAMED_IN_ERRORS, Role, is_built_in, module_of, role_of

_ACTING_FOR_SPORO = ("contextlib", "functools", "sporo_insight")
_LOAD, _FOR_A_CALL = (opmap["LOAD_ATTR"], 1) if sys.version_info >= (3, 12) else (opmap["LOAD_METHOD"], 0)


def user_call() -> str:
    """The outermost public function or layer that is executing; or, outside any, the user's own call into sporo."""
    name = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (role := role_of(module_of(frame))) in (Role.ENGINE, *NAMED_IN_ERRORS):
        name = name if role is Role.ENGINE else _public_name(frame) or name
        frame = frame.f_back
    if name is None:
        while frame is not None and (role := role_of(module_of(frame))) is not Role.USERS:
            name = name if role in (Role.ENGINE, Role.FOREIGN) else _public_name(frame) or name
            frame = frame.f_back
    return name or "sporo"


def _public_name(frame: FrameType) -> str | None:
    name = frame.f_code.co_name
    if name in ("__call__", "__init__", "__new__", "construct"):
        owner = frame.f_locals.get("self", frame.f_locals.get("cls"))
        return (owner if isinstance(owner, type) else type(owner)).__name__
    if name in ("__getitem__", "__setitem__"):
        return "indexing"
    if name.startswith("__"):
        return name.strip("_")
    return None if name.startswith(("_", "<")) or "<locals>" in frame.f_code.co_qualname else name


def known_as(name: str, doc: str | None, function: Any) -> Any:
    """Name a function that another one made, for `help` and for the errors that it raises."""
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def user_line() -> tuple[str, int]:
    """The file and line of the innermost frame outside sporo."""
    frame = sys._getframe(1)
    while frame.f_back is not None and (is_built_in(frame) or module_of(frame).partition(".")[0] in _ACTING_FOR_SPORO):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def is_loading_method(frame: FrameType) -> bool:
    """Whether the attribute that this frame is reading is about to be called, as in `x.name(...)`."""
    code, at = frame.f_code.co_code, frame.f_lasti
    return code[at] == _LOAD and code[at + 1] & _FOR_A_CALL == _FOR_A_CALL


def short_line(line: tuple[str, int]) -> str:
    return f"{os.path.basename(line[0])}:{line[1]}"
