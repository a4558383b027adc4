"""Model, with its callbacks and metrics, and checkpoints."""

# ruff: noqa: F401, F403  # every name here is public

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._io.checkpoints import *
from sporo._io.models import export, load
from sporo._mindspore import lazy_dir as _lazy_dir
from sporo._mindspore import lazy_names as _lazy_names
from sporo.amp import DynamicLossScaleManager, FixedLossScaleManager, LossScaleManager, build_train_network
from sporo.train._batches import DatasetHelper
from sporo.train._callbacks import *
from sporo.train._metrics import *
from sporo.train._model import Model

__all__ = [name for name in globals() if not name.startswith("_")]

if _TYPE_CHECKING:  # for editors; at run time these load on first use
    from sporo_insight.collect import SummaryCollector, SummaryRecord
else:
    __getattr__, __dir__ = _lazy_names(__name__), _lazy_dir(__name__)
