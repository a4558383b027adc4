"""Layers and losses with PyTorch's arguments, defaults and parameter names. They start in eval mode."""

# ruff: noqa: F403  # each topic file lists its own public names

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names
from sporo.mint.nn import functional as functional
from sporo.mint.nn._activations import *
from sporo.mint.nn._layers import *
from sporo.mint.nn._losses import *
from sporo.mint.nn._normalization import *
from sporo.mint.nn._shared import *

__all__ = [name for name in globals() if not name.startswith("_")]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
