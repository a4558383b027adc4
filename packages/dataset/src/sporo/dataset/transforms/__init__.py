"""Transforms for columns of any kind."""

from sporo._mindspore import publish as _publish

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

_publish(__name__)
