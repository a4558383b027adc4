"""Cell, in layers: the tree of members, state dicts, and running."""

from sporo.nn._cell.cell import Cell
from sporo.nn._cell.deferred import no_init, no_init_parameters

__all__ = ["Cell", "no_init", "no_init_parameters"]
