"""Cells: layers, losses, optimizers and the wrappers that train them."""

# ruff: noqa: F403  # each topic lists its own public names

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_dir as _lazy_dir
from sporo._mindspore import lazy_names as _lazy_names
from sporo.nn._cell import *
from sporo.nn._containers import *
from sporo.nn._graph_cell import *
from sporo.nn._layers import *
from sporo.nn._losses import *
from sporo.nn._matmul import *
from sporo.nn._optim import *
from sporo.nn._training import *

__all__ = [name for name in globals() if not name.startswith("_")]

if _TYPE_CHECKING:  # for editors; at run time these load on first use
    from sporo.parallel.nn import DistributedGradReducer, PipelineCell, SyncBatchNorm  # noqa: F401
    from sporo.train import Model  # noqa: F401
    from sporo.train._metrics import *
else:
    __getattr__, __dir__ = _lazy_names(__name__), _lazy_dir(__name__)
