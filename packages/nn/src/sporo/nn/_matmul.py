"""The matrix product as a cell, which older programs use."""

from sporo import ops
from sporo.common import Tensor
from sporo.nn._cell import Cell

__all__ = ["MatMul"]


class MatMul(Cell):
    """`ops.matmul`, after swapping the last two axes of either operand if asked."""

    def __init__(self, transpose_x1: bool = False, transpose_x2: bool = False) -> None:
        super().__init__()
        self.transpose_x1, self.transpose_x2 = transpose_x1, transpose_x2

    def construct(self, x1: Tensor, x2: Tensor) -> Tensor:
        x1 = x1.swapaxes(-1, -2) if self.transpose_x1 and x1.ndim > 1 else x1
        return ops.matmul(x1, x2.swapaxes(-1, -2) if self.transpose_x2 and x2.ndim > 1 else x2)
