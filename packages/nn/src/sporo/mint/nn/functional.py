"""What the layers of `mint.nn` compute, as functions."""

# ruff: noqa: F403  # each topic file lists its own public names

from sporo._core.extension import publish as _publish
from sporo.mint.nn._functions import *
from sporo.mint.nn._window_functions import *

_publish(__name__)
