"""Cells that wrap a network to give its loss, to evaluate it or to train it."""

# ruff: noqa: F403  # each topic lists its own public names

from sporo._core.extension import publish as _publish
from sporo.nn._training.accumulation import *
from sporo.nn._training.loss_scaling import *
from sporo.nn._training.steps import *
from sporo.nn._training.wrappers import *

_publish(__name__)
