"""Process-wide options."""

from sporo._context.options import COMPATIBLE, GRAPH_MODE, LAX, PYNATIVE_MODE, STRICT, get_context, set_context
from sporo._context.parallel import (
    ParallelMode,
    get_auto_parallel_context,
    reset_auto_parallel_context,
    set_auto_parallel_context,
)
from sporo._mindspore import publish as _publish

__all__ = [
    "COMPATIBLE", "GRAPH_MODE", "LAX", "PYNATIVE_MODE", "STRICT", "ParallelMode", "get_auto_parallel_context",
    "get_context", "reset_auto_parallel_context", "set_auto_parallel_context", "set_context",
]  # fmt: skip


_publish(__name__)
