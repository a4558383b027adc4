"""Matrix decompositions. They run on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sporo._core.base import check
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive
from sporo._core.primitives.elementwise import absolute
from sporo._core.primitives.matmul import matmul
from sporo._core.primitives.shape import reshape
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array

if TYPE_CHECKING:
    from sporo.common._tensor import Tensor


class SingularValues(Primitive):
    """Of each matrix, largest first. They are NaN for a matrix that is not finite."""

    dims = "*..->*."

    def infer(self, x: Spec) -> Spec:
        return Spec((*x.shape[:-2], min(x.shape[-2:])), absolute.infer(x).dtype)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        is_finite = xp.isfinite(x).all((-2, -1))[..., None]
        return xp.where(is_finite, xp.linalg.svd(xp.where(is_finite[..., None], x, 0), compute_uv=False), xp.nan)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        left, right = SingularVectors()(x)
        return (matmul(left * reshape(grad, (*grad.shape[:-1], 1, grad.shape[-1])), right),)


class SingularVectors(Primitive):
    """U and V^T of the thin decomposition."""

    dims = "*..->*..,*.."

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        *batch, rows, columns = x.shape
        rank = min(rows, columns)
        return Spec((*batch, rows, rank), x.dtype), Spec((*batch, rank, columns), x.dtype)

    def reference(self, xp: ArrayModule, x: Array) -> tuple[Array, Array]:
        is_finite = xp.isfinite(x).all((-2, -1), keepdims=True)
        left, _, right = xp.linalg.svd(xp.where(is_finite, x, 0), full_matrices=False)
        return xp.where(is_finite, left, xp.nan), right

    def vjp(self, *_: Tensor) -> Gradients:
        raise check.error(NotImplementedError, "norms from singular values have a first derivative only.")
