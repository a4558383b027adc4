"""Cells that wrap a network to give its loss, to evaluate it or to train it."""

# ruff: noqa: F403  # each topic lists its own public names

from sporo.nn._training import accumulation, loss_scaling, steps, wrappers
from sporo.nn._training.accumulation import *
from sporo.nn._training.loss_scaling import *
from sporo.nn._training.steps import *
from sporo.nn._training.wrappers import *

__all__: list[str] = []
__all__ += accumulation.__all__
__all__ += loss_scaling.__all__
__all__ += steps.__all__
__all__ += wrappers.__all__
