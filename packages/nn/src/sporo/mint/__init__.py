"""Functions with PyTorch's names, arguments and defaults. See also `mint.nn`, `mint.nn.functional` and `mint.optim`."""

# ruff: noqa: F403  # each topic file lists its own public names

__role__ = "layers"

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names
from sporo.mint._arithmetic import *
from sporo.mint._arrays import *
from sporo.mint._random import *
from sporo.mint._shared import *

__all__ = [name for name in globals() if not name.startswith("_")]

if _TYPE_CHECKING:
    from sporo.mint import nn as nn
    from sporo.mint import optim as optim
    from sporo.mint import special as special
else:
    __getattr__ = _lazy_names(__name__)
