"""Layers that rearrange a tensor."""

from __future__ import annotations

from sporo import ops
from sporo.common import Tensor
from sporo.nn._cell import Cell

__all__ = ["Flatten"]


class Flatten(Cell):
    """Merge the axes from `start_dim` to `end_dim` into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def construct(self, x: Tensor) -> Tensor:
        return ops.flatten(x, start_dim=self.start_dim, end_dim=self.end_dim)
