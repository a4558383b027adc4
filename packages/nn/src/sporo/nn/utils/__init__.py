"""Tools for building networks."""

from sporo.nn._cell.deferred import no_init_parameters

__all__ = ["no_init_parameters"]
