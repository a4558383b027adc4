"""What the layers of `mint.nn` compute, as functions."""

# ruff: noqa: F403  # each topic file lists its own public names

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names
from sporo.mint.nn._functions import *
from sporo.mint.nn._window_functions import *

__all__ = [name for name in globals() if not name.startswith("_")]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
