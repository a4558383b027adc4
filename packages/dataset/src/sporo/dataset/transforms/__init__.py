"""Transforms for columns of any kind."""

# ruff: noqa: F403  # each topic file lists its own public names

from sporo._core.extension import publish as _publish

from ._arrays import *
from ._compose import *
from ._pointwise import TypeCast as TypeCast

_publish(__name__)
