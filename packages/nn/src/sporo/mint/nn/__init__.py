"""Layers and losses with PyTorch's arguments, defaults and parameter names. They start in eval mode."""

# ruff: noqa: F403  # each topic file lists its own public names

from sporo._core.extension import publish as _publish
from sporo.mint.nn import functional as functional
from sporo.mint.nn._activations import *
from sporo.mint.nn._layers import *
from sporo.mint.nn._losses import *
from sporo.mint.nn._normalization import *
from sporo.mint.nn._shared import *

_publish(__name__)
