"""Making errors name the layer: by its path in a network, or by the class that the user called."""

from __future__ import annotations

import difflib
import inspect
import traceback
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sporo._core.extension import is_built_in

if TYPE_CHECKING:
    from sporo.nn._cell.cell import Cell

_NOTED = "_sporo_layer"  # the attribute of an error that holds its first message, its layer's id, and that one's type


def name_layer(error: Exception, cell: Cell) -> None:
    """Each enclosing cell calls this in turn, so the outermost one that holds the layer gives the final path."""
    if not hasattr(error, _NOTED):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not is_built_in(frame) or len(error.args) != 1 or not isinstance(error.args[0], str):
            return  # the user's own errors stay as they are
        setattr(error, _NOTED, (error.args[0], id(cell), type(cell).__name__))
    message, layer, kind = getattr(error, _NOTED)
    if cell._auto_prefix:
        for path, candidate in cell.cells_and_names():
            if id(candidate) == layer and path:
                error.args = (f"{message} In layer net.{path} ({kind}).",)


_OTHER_SPELLINGS = {"bias": "has_bias", "eps": "epsilon", "epsilon": "eps", "lr": "learning_rate", "dim": "axis"}


def check_keywords(cls: type, given: Iterable[str]) -> None:
    """Python's own error would name the private base class that defines `__init__`."""
    code = getattr(cls.__init__, "__code__", None)  # type: ignore[misc]
    if code is None or code.co_flags & inspect.CO_VARKEYWORDS:
        return
    known = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(_OTHER_SPELLINGS.get(name, name), known, n=1, cutoff=0.7)
            advice = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(known) or 'none'}."
            if name == "device":
                advice = "Leave it out: weights go to where ops run, which ms.set_device('GPU') chooses once."
            raise TypeError(f"{cls.__name__}: there is no argument {name!r}. {advice}")
