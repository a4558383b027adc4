"""Gradient accumulation, the part of MindSpore's boost that training scripts build on."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names
from sporo.boost._accumulation import GradientAccumulation, gradient_accumulation_op, gradient_clear_op

__all__ = ["GradientAccumulation", "gradient_accumulation_op", "gradient_clear_op"]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
