"""Gradient accumulation, the part of MindSpore's boost that training scripts build on."""

from sporo._core.extension import publish as _publish
from sporo.boost._accumulation import GradientAccumulation, gradient_accumulation_op, gradient_clear_op

__all__ = ["GradientAccumulation", "gradient_accumulation_op", "gradient_clear_op"]

_publish(__name__)
