"""Functions of matrices as layers."""

from __future__ import annotations

from sporo import ops
from sporo.common import Tensor
from sporo.nn._cell import Cell

__all__ = ["MatDet", "MatInverse", "MatrixDiag", "MatrixDiagPart", "MatrixSetDiag"]


class MatInverse(Cell):
    """The inverse of each matrix.

    >>> nn.MatInverse()(Tensor([[4.0]])).tolist()
    [[0.25]]
    """

    def construct(self, a: Tensor) -> Tensor:
        return ops.inverse(a)


class MatDet(Cell):
    """The determinant of each matrix.

    >>> nn.MatDet()(Tensor([[2.0, 0.0], [0.0, 4.0]])).item()
    8.0
    """

    def construct(self, a: Tensor) -> Tensor:
        return ops.det(a)


class MatrixDiag(Cell):
    """Square matrices with the input's last axis as their diagonal.

    >>> nn.MatrixDiag()(Tensor([1, 2])).tolist()
    [[1, 0], [0, 2]]
    """

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.diag_embed(input_x)


class MatrixDiagPart(Cell):
    """The diagonal of each matrix.

    >>> nn.MatrixDiagPart()(Tensor([[1, 2], [3, 4]])).tolist()
    [1, 4]
    """

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.matrix_diag_part(input_x)


class MatrixSetDiag(Cell):
    """A copy of each matrix with a new diagonal.

    >>> nn.MatrixSetDiag()(Tensor([[1, 2], [3, 4]]), Tensor([0, 0])).tolist()
    [[0, 2], [3, 0]]
    """

    def construct(self, input_x: Tensor, diagonal: Tensor) -> Tensor:
        return ops.matrix_set_diag(input_x, diagonal)
