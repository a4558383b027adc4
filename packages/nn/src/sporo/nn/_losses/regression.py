"""Losses between values."""

from __future__ import annotations

from sporo import ops
from sporo.common import Tensor
from sporo.nn._losses.base import LossBase

__all__ = ["MSELoss"]


class MSELoss(LossBase):
    """(logits - labels) ** 2. The two broadcast."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.mse_loss(logits, labels, self.reduction)
