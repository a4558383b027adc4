"""The base of the losses."""

from __future__ import annotations

from sporo._core.base import check
from sporo.common import Tensor, float32
from sporo.nn._cell import Cell
from sporo.ops._losses import reduced

__all__ = ["LossBase"]


class LossBase(Cell):
    """The base of a loss. Its `construct` passes the loss of each element to `get_loss`."""

    def __init__(self, reduction: str | None = "mean") -> None:
        super().__init__()
        self.reduction = check.choice("reduction", reduction or "none", ("mean", "sum", "none"))

    def get_loss(self, x: Tensor, weights: Tensor | float = 1.0) -> Tensor:
        """Weigh the losses and reduce them."""
        return reduced((x.astype(float32) if x.itemsize < 4 else x) * weights, self.reduction, x.dtype)
