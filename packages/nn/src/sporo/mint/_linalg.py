"""The functions of `mint.linalg`."""

from __future__ import annotations

from collections.abc import Sequence

from sporo import ops
from sporo.common import Tensor, Type
from sporo.mint._arithmetic import Dims

inv = ops.inverse


def norm(
    A: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, *, dtype: Type | None = None
) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two. With no `ord` and no `dim`, the 2-norm of all elements.

    >>> ms.mint.linalg.norm(Tensor([[3.0, 4.0], [0.0, 1.0]]), dim=1).tolist()
    [5.0, 1.0]
    """
    return ops.norm(A, ord, dim, keepdim, dtype=dtype)


def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Type | None = None
) -> Tensor:
    """The `ord`-norm of the elements along `dim`, by default of all, taken as one vector.

    >>> ms.mint.linalg.vector_norm(Tensor([[3.0, -4.0], [0.0, 1.0]]), 1).item()
    8.0
    """
    return ops.vector_norm(x, ord, dim, keepdim, dtype=dtype)


def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: Type | None = None,
) -> Tensor:
    """A norm over the two axes of `dim`. `ord` is "fro", "nuc", or 1, 2, inf or one of their negatives.

    >>> ms.mint.linalg.matrix_norm(Tensor([[3.0, -4.0], [0.0, 1.0]]), 1).item()  # the largest sum of a column
    5.0
    """
    return ops.matrix_norm(A, ord, dim, keepdim, dtype=dtype)


def qr(A: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Q with orthonormal columns and an upper triangular R, whose product is `A`. With "complete", Q is square.

    >>> [each.shape for each in ms.mint.linalg.qr(ops.eye(3, 2))]
    [(3, 2), (2, 2)]
    """
    return ops.qr(A, mode)
