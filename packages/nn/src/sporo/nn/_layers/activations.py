"""Activation functions as layers."""

from __future__ import annotations

from sporo import ops
from sporo.common import Tensor
from sporo.nn._cell import Cell

__all__ = ["ReLU"]


class ReLU(Cell):
    """max(x, 0)."""

    def construct(self, input: Tensor) -> Tensor:
        return ops.relu(input)
