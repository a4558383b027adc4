"""Transforms for columns of any kind."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names

from ._arrays import Concatenate, Duplicate, Fill, Mask, OneHot, PadEnd, Relational, Slice, Unique
from ._compose import Compose, RandomApply, RandomChoice, RandomOrder, not_random
from ._pointwise import TypeCast

__all__ = [
    "Compose",
    "Concatenate",
    "Duplicate",
    "Fill",
    "Mask",
    "OneHot",
    "PadEnd",
    "RandomApply",
    "RandomChoice",
    "RandomOrder",
    "Relational",
    "Slice",
    "TypeCast",
    "Unique",
    "not_random",
]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
