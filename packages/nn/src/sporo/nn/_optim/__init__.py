"""Optimizers and their learning rates."""

# ruff: noqa: F403  # each topic lists its own public names

from sporo._core.extension import publish as _publish
from sporo.nn._optim.adaptive import *
from sporo.nn._optim.base import *
from sporo.nn._optim.descent import *
from sporo.nn._optim.factored import *
from sporo.nn._optim.rate_lists import *
from sporo.nn._optim.schedules import *

_publish(__name__)
