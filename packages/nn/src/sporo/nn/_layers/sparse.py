"""Layers that take the parts of a sparse tensor."""

from __future__ import annotations

from collections.abc import Sequence

from sporo import ops
from sporo.common import COOTensor, Tensor
from sporo.nn._cell import Cell

__all__ = ["SparseTensorDenseMatmul", "SparseToDense"]


class SparseToDense(Cell):
    """The dense form of a COOTensor.

    >>> nn.SparseToDense()(ms.COOTensor(Tensor([[0, 1]]), Tensor([5]), (1, 2))).tolist()
    [[0, 5]]
    """

    def construct(self, sparse_tensor: COOTensor) -> Tensor:
        return sparse_tensor.to_dense()


class SparseTensorDenseMatmul(Cell):
    """The product of a sparse matrix, given by the parts of a COOTensor, and a dense one.

    `adjoint_st` and `adjoint_dt` first take the conjugate transpose of the sparse and of the dense matrix.

    >>> nn.SparseTensorDenseMatmul()(Tensor([[1, 0]]), Tensor([2.0]), (2, 1), Tensor([[3.0, 4.0]])).tolist()
    [[0.0, 0.0], [6.0, 8.0]]
    """

    def __init__(self, adjoint_st: bool = False, adjoint_dt: bool = False) -> None:
        super().__init__()
        self.sparse_tensor_dense_matmul = ops.SparseTensorDenseMatmul(adjoint_st, adjoint_dt)

    def construct(self, indices: Tensor, values: Tensor, sparse_shape: Sequence[int], dense: Tensor) -> Tensor:
        return self.sparse_tensor_dense_matmul(indices, values, sparse_shape, dense)
