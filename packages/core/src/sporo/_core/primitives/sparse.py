"""Products with a sparse matrix, which is an int64 vector of rows, one of columns and one of values, in any order."""

from __future__ import annotations

from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives.elementwise import full
from sporo._core.primitives.gather import CheckLabels, Put, Take
from sporo._core.primitives.shape import reshape
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec


class SparseProduct(Primitive):
    """A sparse matrix of `height` rows times a dense one. Entries in one place add up."""

    height: int
    are_rows_sorted: bool = False

    splits_decomposed = True

    def infer(self, rows: Spec, columns: Spec, values: Spec, dense: Spec) -> Spec:
        return Spec((self.height, dense.shape[1]), dense.dtype)

    def decompose(self, rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
        terms = _rows_of(dense, columns, "column") * reshape(values, (values.size, 1))
        zeros = full((self.height, dense.shape[1]), 0, dense.dtype)
        return Put(0, True)(zeros, CheckLabels(self.height, "row")(rows), terms)

    def vjp(self, grad: Tensor, out: Tensor, rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Gradients:
        return (
            None,
            None,
            lambda: SampledProduct()(rows, columns, grad, dense),
            lambda: SparseProduct(dense.shape[0])(columns, rows, values, grad),
        )

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * specs[0].size * out.shape[1]


class SampledProduct(Primitive):
    """The items of `left @ right.T` at some rows and columns."""

    splits_decomposed = True

    def infer(self, rows: Spec, columns: Spec, left: Spec, right: Spec) -> Spec:
        return Spec(rows.shape, left.dtype)

    def decompose(self, rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return (_rows_of(left, rows, "row") * _rows_of(right, columns, "column")).sum(1, dtype=left.dtype)

    def vjp(self, grad: Tensor, out: Tensor, rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Gradients:
        return (
            None,
            None,
            lambda: SparseProduct(left.shape[0])(rows, columns, grad, right),
            lambda: SparseProduct(right.shape[0])(columns, rows, grad, left),
        )

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * out.size * specs[2].shape[1]


def _rows_of(matrix: Tensor, index: Tensor, noun: str) -> Tensor:
    return Take(0)(matrix, CheckLabels(matrix.shape[0], noun)(index))
