"""Functions with PyTorch's names, arguments and defaults. See also `mint.nn`, `mint.nn.functional` and `mint.optim`."""

# ruff: noqa: F403  # each topic file lists its own public names

__role__ = "layers"

import typing as _typing

from sporo._core.extension import publish as _publish
from sporo.mint._arithmetic import *
from sporo.mint._arrays import *
from sporo.mint._placed import *
from sporo.mint._random import *
from sporo.mint._shared import *

if _typing.TYPE_CHECKING:
    from sporo.mint import linalg as linalg
    from sporo.mint import nn as nn
    from sporo.mint import optim as optim
    from sporo.mint import special as special
    from sporo.mint.nn.functional import conv2d as conv2d

_publish(__name__)
