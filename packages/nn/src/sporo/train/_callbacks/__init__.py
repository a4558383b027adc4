"""Code that a Model calls as it trains and evaluates."""

from sporo.train._callbacks.backup import BackupAndRestore
from sporo.train._callbacks.base import Callback, LambdaCallback, RunContext
from sporo.train._callbacks.checkpointing import CheckpointConfig, ModelCheckpoint
from sporo.train._callbacks.exiting import OnRequestExit
from sporo.train._callbacks.monitors import History, LossMonitor, TimeMonitor
from sporo.train._callbacks.progress import ProgressBar
from sporo.train._callbacks.steering import EarlyStopping, LearningRateScheduler, ReduceLROnPlateau

__all__ = [
    "BackupAndRestore", "Callback", "CheckpointConfig", "EarlyStopping", "History", "LambdaCallback",
    "LearningRateScheduler", "LossMonitor", "ModelCheckpoint", "OnRequestExit", "ProgressBar", "ReduceLROnPlateau",
    "RunContext", "TimeMonitor",
]  # fmt: skip
