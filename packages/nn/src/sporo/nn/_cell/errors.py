"""Adding the layer's path to an error."""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING

from sporo._core.base.callsite import module_of

if TYPE_CHECKING:
    from sporo.nn._cell.cell import Cell

_NOTED = "_sporo_layer"  # the attribute of an error that holds its first message, its layer's id, and that one's type


def name_layer(error: Exception, cell: Cell) -> None:
    """Each enclosing cell calls this in turn, so the outermost one that holds the layer gives the final path."""
    if not hasattr(error, _NOTED):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not module_of(frame).startswith("sporo.") or len(error.args) != 1 or not isinstance(error.args[0], str):
            return  # the user's own errors stay as they are
        setattr(error, _NOTED, (error.args[0], id(cell), type(cell).__name__))
    message, layer, kind = getattr(error, _NOTED)
    if cell._auto_prefix:
        for path, candidate in cell.cells_and_names():
            if id(candidate) == layer and path:
                error.args = (f"{message} In layer net.{path} ({kind}).",)
