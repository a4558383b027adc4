"""Tensor methods for products, diagonals and linear algebra."""

from __future__ import annotations

from sporo import ops
from sporo._core.base import check
from sporo._core.dispatch.fusing import fused
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.dtypes import Type
from sporo.common._tensor.methods.arguments import UNSET, either, shares_text
from sporo.ops._math import linalg


class MatrixMethods(Box):
    addbmm = ops.addbmm
    addmm = ops.addmm
    addmv = ops.addmv
    adjoint = ops.adjoint
    baddbmm = ops.baddbmm
    bmm = ops.bmm
    cholesky = ops.cholesky
    cholesky_inverse = ops.cholesky_inverse
    cholesky_solve = ops.cholesky_solve
    cross = ops.cross
    det = matrix_determinant = ops.det
    diagflat = ops.diagflat
    dot = ops.dot
    eigvals = ops.eigvals
    geqrf = ops.geqrf
    ger = ops.ger
    inner = ops.inner
    inverse = ops.inverse
    log_matrix_determinant = slogdet = ops.slogdet
    logdet = ops.logdet
    lu_solve = ops.lu_solve
    lstsq = ops.lstsq
    matrix_power = ops.matrix_power
    mm = ops.mm
    orgqr = ops.orgqr
    outer = ops.outer
    svd = ops.svd
    t = ops.t
    triangular_solve = linalg.triangular_solve
    tril = ops.tril
    triu = ops.triu
    mH = property(ops.adjoint)

    @property
    def H(self: Tensor) -> Tensor:
        """The conjugate transpose of a matrix."""
        return ops.conj(ops.t(self))

    @property
    def mT(self: Tensor) -> Tensor:
        """A view with the last two axes exchanged."""
        return ops.swapaxes(self, -1, -2)

    def matmul(self: Tensor, tensor2: Tensor) -> Tensor:
        """The matrix product `self @ tensor2`: (..., n, k) and (..., k, m) give (..., n, m).

        The leading axes broadcast. A vector counts as a row on the left, and as a column on the right.

        >>> Tensor([[1.0, 2.0], [3.0, 4.0]]).matmul(Tensor([1.0, 10.0])).tolist()
        [21.0, 43.0]
        """
        return ops.matmul(self, tensor2)

    @shares_text(ops.addr)
    def addr(self: Tensor, vec1: Tensor, vec2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        """beta * self + alpha times the outer product of two vectors."""
        return ops.addr(self, vec1, vec2, beta=beta, alpha=alpha)

    def diag(self: Tensor, diagonal: int | None = None) -> Tensor:
        """`ops.diag`; or, given which diagonal, that of a matrix, or a matrix with a vector there."""
        if diagonal is None:
            return ops.diag(self)
        if self.ndim not in (1, 2):
            raise check.error(ValueError, f"needs a vector or a matrix, not shape {self.shape}.")
        return ops.diag_embed(self, diagonal) if self.ndim == 1 else ops.diagonal(self, diagonal)

    def diagonal(
        self: Tensor, offset: int = 0, axis1: int = UNSET, axis2: int = UNSET, *, dim1: int = UNSET, dim2: int = UNSET
    ) -> Tensor:
        """A view of a diagonal of two axes, by default the first two. A last axis replaces them."""
        return ops.diagonal(self, offset, either("axis1", axis1, dim1, 0), either("axis2", axis2, dim2, 1))

    @fused
    def trace(self: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Type | None = None) -> Tensor:
        """The sum of a diagonal of two axes."""
        return ops.sum(ops.diagonal(self, offset, axis1, axis2), -1, dtype=dtype)

    @shares_text(ops.qr)
    def qr(self: Tensor, some: bool = True) -> tuple[Tensor, Tensor]:
        """Q and R. Without `some`, Q is square."""
        return ops.qr(self, "reduced" if check.flag("some", some) else "complete")

    @shares_text(ops.ormqr)
    def ormqr(self: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
        """The product of `input3` and the Q that this tensor and the scales `input2` hold."""
        return ops.ormqr(self, input2, input3, left, transpose)

    def fill_diagonal(self: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
        """A copy with one value where all coordinates are equal. With `wrap`, a tall matrix's diagonal starts again.

        >>> Tensor([[1, 2], [3, 4]]).fill_diagonal(0).tolist()
        [[0, 2], [3, 0]]
        """
        return ops.FillDiagonal(fill_value, wrap)(self)
