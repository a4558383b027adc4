"""Optimizers and their learning rates."""

# ruff: noqa: F403  # each topic lists its own public names

from sporo.nn._optim import adaptive, base, descent, factored, rate_lists, schedules
from sporo.nn._optim.adaptive import *
from sporo.nn._optim.base import *
from sporo.nn._optim.descent import *
from sporo.nn._optim.factored import *
from sporo.nn._optim.rate_lists import *
from sporo.nn._optim.schedules import *

__all__: list[str] = []
__all__ += adaptive.__all__
__all__ += base.__all__
__all__ += descent.__all__
__all__ += factored.__all__
__all__ += rate_lists.__all__
__all__ += schedules.__all__
