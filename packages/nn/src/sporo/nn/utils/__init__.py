"""Tools for building networks."""

from sporo._core.extension import publish as _publish
from sporo.nn._cell.deferred import no_init_parameters

__all__ = ["no_init_parameters"]

_publish(__name__)
