"""Cells: layers, losses, optimizers and the wrappers that train them."""

# ruff: noqa: F403  # each topic lists its own public names

import typing as _typing

from sporo._core.extension import publish as _publish
from sporo.nn._cell import *
from sporo.nn._containers import *
from sporo.nn._graph_cell import *
from sporo.nn._layers import *
from sporo.nn._lora import *
from sporo.nn._losses import *
from sporo.nn._matmul import *
from sporo.nn._optim import *
from sporo.nn._quantize import *
from sporo.nn._summary import *
from sporo.nn._training import *

if _typing.TYPE_CHECKING:  # for editors; at run time these load on first use
    from sporo.nn import probability as probability
    from sporo.nn import utils as utils
    from sporo.parallel.nn import DistributedGradReducer as DistributedGradReducer
    from sporo.parallel.nn import PipelineCell as PipelineCell
    from sporo.parallel.nn import SyncBatchNorm as SyncBatchNorm
    from sporo.train import Model as Model
    from sporo.train._metrics import *

_publish(__name__)
