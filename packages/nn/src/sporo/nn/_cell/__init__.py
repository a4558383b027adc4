"""Cell, in layers: the tree of members, state dicts, and running."""

from sporo.nn._cell.cell import Cell

__all__ = ["Cell"]
