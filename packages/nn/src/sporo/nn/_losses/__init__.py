"""The losses, one file a family."""

# ruff: noqa: F403  # each topic file lists its own public names

__role__ = "layers"

from sporo._core.extension import publish as _publish
from sporo.nn._losses.base import *
from sporo.nn._losses.classification import *
from sporo.nn._losses.margins import *
from sporo.nn._losses.regression import *
from sporo.nn._losses.sampled import *

_publish(__name__)
