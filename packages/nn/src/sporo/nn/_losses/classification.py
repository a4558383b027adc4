"""Losses over classes."""

from __future__ import annotations

from sporo import ops
from sporo.common import Tensor
from sporo.nn._losses.base import LossBase

__all__ = ["CrossEntropyLoss", "SoftmaxCrossEntropyWithLogits"]


class CrossEntropyLoss(LossBase):
    """The loss of logits for integer labels, or for probabilities. See `ops.cross_entropy`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(reduction)
        self.weight, self.ignore_index, self.label_smoothing = weight, ignore_index, label_smoothing

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.cross_entropy(logits, labels, self.weight, self.ignore_index, self.reduction, self.label_smoothing)


class SoftmaxCrossEntropyWithLogits(LossBase):
    """The loss of (batch, classes) logits for one-hot labels, or with `sparse` for integer ones."""

    def __init__(self, sparse: bool = False, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.sparse = sparse

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.cross_entropy(logits, labels, reduction=self.reduction)
