"""Model, with its callbacks and metrics, and checkpoints."""

# ruff: noqa: F403  # every name here is public

import typing as _typing

from sporo._core.extension import publish as _publish
from sporo._io.checkpoints import *
from sporo._io.models import export as export
from sporo._io.models import load as load
from sporo.amp import DynamicLossScaleManager as DynamicLossScaleManager
from sporo.amp import FixedLossScaleManager as FixedLossScaleManager
from sporo.amp import LossScaleManager as LossScaleManager
from sporo.amp import build_train_network as build_train_network
from sporo.train._batches import DatasetHelper as DatasetHelper
from sporo.train._batches import data_sink as data_sink
from sporo.train._callbacks import *
from sporo.train._metrics import *
from sporo.train._model import Model as Model

if _typing.TYPE_CHECKING:  # for editors; at run time these load on first use
    from sporo_insight.collect import SummaryCollector as SummaryCollector
    from sporo_insight.collect import SummaryLandscape as SummaryLandscape
    from sporo_insight.collect import SummaryRecord as SummaryRecord

_publish(__name__)
