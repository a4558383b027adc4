"""Optimizers with PyTorch's arguments and formulas. `lr_scheduler` moves their learning rates."""

from sporo.experimental.optim import lr_scheduler
from sporo.experimental.optim._adam import Adam, Adamax, AdamW, NAdam, RAdam
from sporo.experimental.optim._adaptive import Adadelta, Adagrad, RMSprop, Rprop
from sporo.experimental.optim._base import Optimizer
from sporo.experimental.optim._descent import ASGD, SGD

__all__ = [
    "ASGD", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "Optimizer", "RAdam", "RMSprop", "Rprop",
    "lr_scheduler",
]  # fmt: skip
