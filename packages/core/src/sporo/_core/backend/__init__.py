"""Turns primitives into something that runs. Importing it installs the bottom layer and the CPU's kernels."""

from sporo import _native
from sporo._core.backend import cpu
from sporo._core.backend.eager import Eager
from sporo._core.dispatch.layers import State

__all__ = ["EAGER", "cpu"]

EAGER = Eager()
State.rest_on(EAGER)
_native.connect(eager=EAGER)
