"""The base of the losses."""

from __future__ import annotations

from typing import ClassVar

from sporo._core.extension import check, dtypes, fused
from sporo.common import Tensor
from sporo.nn._cell import Cell
from sporo.ops._extension import reduced, weighted, widened

__all__ = ["LossBase"]


class LossBase(Cell):
    """The base of a loss. Its `construct` passes the loss of each element to `get_loss`.

    >>> class Cubic(nn.LossBase):
    ...     def construct(self, logits, labels):
    ...         return self.get_loss(ops.abs(logits - labels) ** 3)
    >>> Cubic("sum")(Tensor([1.0, 2.0]), Tensor([0.0, 0.0])).item()
    9.0
    """

    _reductions: ClassVar[tuple[str, ...]] = ("mean", "sum", "none")

    def __init__(self, reduction: str | None = "mean") -> None:
        super().__init__()
        self.reduction = check.choice("reduction", "none" if reduction is None else reduction, self._reductions)
        self.average, self.reduce = self.reduction != "sum", self.reduction != "none"

    def get_axis(self, x: Tensor) -> tuple[int, ...]:
        """All of a tensor's axes."""
        return tuple(range(x.ndim))

    def get_loss(self, x: Tensor, weights: Tensor | float = 1.0) -> Tensor:
        """Weigh the losses and reduce them, in full precision."""
        return _weighed_and_reduced(x, weights, self.reduction)


@fused
def _weighed_and_reduced(losses: Tensor, weights: Tensor | float, reduction: str) -> Tensor:
    return reduced(weighted(widened(losses), weights), reduction, dtypes.floating(losses.dtype))
