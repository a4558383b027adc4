"""The sparse formats. Each is a way to give and to show the same list of entries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.bins import Locate
from sporo._core.primitives.gather import Put, Take, arange, as_index
from sporo._core.primitives.host import require
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import Shape
from sporo.ops._arrays.joining import cat, stack
from sporo.ops._math.reductions import cumsum
from sporo.ops._sparse.entries import Entries, of_kind

__role__ = "tensors"


def _indices(name: str, given: Any, ndim: int) -> Tensor:
    if given is None or (indices := as_tensor(given)).ndim != ndim:
        found = "None" if given is None else f"shape {indices.shape}"
        raise check.error(ValueError, f"{name} must be a {('vector', 'matrix')[ndim - 1]} of integers, not {found}.")
    return indices


def sparse_shape(shape: Any) -> Shape:
    return check.shape(shape.tolist() if isinstance(shape, Box) else shape)  # type: ignore[attr-defined]


def rows_of_pointers(indptr: Tensor, count: int) -> Tensor:
    """The row of each of `count` entries."""
    ends = cat([E.full((1,), 0, dtypes.int64), as_index(indptr), E.full((1,), count, dtypes.int64)])
    gaps = ends[1:] - ends[:-1]
    problem = "indptr must start at 0, never fall, and end at the number of entries."
    require(E.eq(gaps[0], 0) & E.eq(gaps[-1], 0) & (gaps >= 0), problem)
    starts = Put(0, True)(E.full((count + 1,), 0, dtypes.int64), ends[1:-1], E.full(indptr.shape, 1, dtypes.int64))
    return cumsum(starts[:-1], 0) - 1


def pointers_of_rows(rows: Tensor, height: int) -> Tensor:
    return Locate(False)(rows, arange(height + 1))


class COOTensor(Entries):
    """A sparse tensor of `shape`, which has `values[i]` at the coordinates `indices[i]`, and zeros elsewhere.

    The entries may come in any order, and those in one place add up. `x @ dense` is the matrix product. `*` and `/`
    take a number or a dense tensor, and change only the stored values. `coo_tensor` is one to copy.

    >>> x = ms.COOTensor(Tensor([[0, 1], [1, 0]]), Tensor([2.0, 3.0]), (2, 3))
    >>> x.to_dense().tolist(), (x @ ops.ones(3)).tolist()
    ([[0.0, 2.0, 0.0], [3.0, 0.0, 0.0]], [2.0, 3.0])
    """

    def __init__(
        self, indices: Any = None, values: Any = None, shape: Any = None, coo_tensor: COOTensor | None = None
    ) -> None:
        if coo_tensor is not None:
            _refuse_beside("coo_tensor", indices, values, shape)
            self._copy(coo_tensor)
            return
        indices, shape = _indices("indices", indices, 2), sparse_shape(shape)
        if indices.shape[1] != len(shape) or not shape:
            wanted = f"a coordinate for each axis of shape {shape}"
            raise check.error(ValueError, f"the indices have shape {indices.shape}, but each row needs {wanted}.")
        self._hold([indices[:, axis] for axis in range(len(shape))], values, shape, indices.dtype)

    @property
    def indices(self) -> Tensor:
        """A row of coordinates for each stored value."""
        return self._shown(stack(self._places, 1))

    def to_tuple(self) -> tuple[Tensor, Tensor, Shape]:
        """The indices, the values and the shape."""
        return self.indices, self.values, self.shape

    def coalesce(self) -> COOTensor:
        """The same tensor with sorted indices, and one value in each place."""
        return self._coalesced()

    def to_csr(self) -> CSRTensor:
        """The same matrix as a CSRTensor."""
        if self.ndim != 2:
            raise check.error(ValueError, f"only a matrix has a CSR form, not shape {self.shape}.")
        ordered = self._sorted()
        made: CSRTensor = self._with_entries(ordered._places, ordered.values, kind=CSRTensor)
        return made

    def add(self, other: COOTensor, thresh: Any) -> COOTensor:
        """The sum, without the values whose size is below `thresh`."""
        total = self._plus(of_kind(COOTensor, other))
        return total._where(~(total.values.abs() < thresh))

    def __matmul__(self, dense: Any) -> Tensor:
        return self._times(dense)

    def __repr__(self) -> str:
        return self._text("indices", "values")


class SparseTensor(COOTensor):
    """The older name of `COOTensor`."""

    def __init__(self, indices: Any, values: Any, shape: Sequence[int]) -> None:
        super().__init__(indices, values, shape)


class CSRTensor(Entries):
    """A sparse matrix by rows: those of row r are the entries from `indptr[r]` up to `indptr[r + 1]`.

    `indices` has each entry's column. If `shape` has more than two axes, each value is a tensor of the further ones.
    It has the operators of `COOTensor`. `csr_tensor` is one to copy.

    >>> x = ms.CSRTensor(Tensor([0, 1, 3]), Tensor([1, 0, 2]), Tensor([2.0, 3.0, 4.0]), (2, 3))
    >>> x.to_dense().tolist(), x.mm(ops.ones((3, 1))).tolist()
    ([[0.0, 2.0, 0.0], [3.0, 0.0, 4.0]], [[2.0], [7.0]])
    """

    _are_rows_sorted = True

    def __init__(
        self,
        indptr: Any = None,
        indices: Any = None,
        values: Any = None,
        shape: Any = None,
        csr_tensor: CSRTensor | None = None,
    ) -> None:
        if csr_tensor is not None:
            _refuse_beside("csr_tensor", indptr, indices, values, shape)
            self._copy(csr_tensor)
            return
        indptr, indices, shape = _indices("indptr", indptr, 1), _indices("indices", indices, 1), sparse_shape(shape)
        if len(shape) < 2 or indptr.size != shape[0] + 1:
            wanted = "two or more axes, and one row fewer than that"
            raise check.error(ValueError, f"indptr has {indptr.size} items, so shape {shape} must have {wanted}.")
        self._hold([rows_of_pointers(indptr, indices.size), indices], values, shape, indices.dtype)

    @property
    def indptr(self) -> Tensor:
        """Where each row's entries start, and then their number."""
        return self._shown(pointers_of_rows(self._places[0], self.shape[0]))

    @property
    def indices(self) -> Tensor:
        """The column of each stored value."""
        return self._shown(self._places[1])

    def to_tuple(self) -> tuple[Tensor, Tensor, Tensor, Shape]:
        """`indptr`, the indices, the values and the shape."""
        return self.indptr, self.indices, self.values, self.shape

    def to_coo(self) -> COOTensor:
        """The same matrix as a COOTensor."""
        if self.ndim != 2:
            raise check.error(ValueError, f"only a matrix has a COO form, not shape {self.shape}.")
        made: COOTensor = self._with_entries(self._places, self.values, kind=COOTensor)
        return made

    def add(self, b: CSRTensor, alpha: Any, beta: Any) -> CSRTensor:
        """`alpha * self + beta * b`."""
        return (self * alpha)._plus(of_kind(CSRTensor, b) * beta)

    def sum(self, axis: int) -> Tensor:
        """The dense sums along one of the first two axes, which is kept with a size of 1."""
        if (axis := check.axis(axis, self.ndim)) > 1:
            raise check.error(ValueError, f"only the first two axes can be summed, not axis {axis}.")
        zeros = E.full((self.shape[1 - axis], *self.shape[2:]), 0, self.dtype)
        return Put(0, True)(zeros, self._places[1 - axis], self.values).unsqueeze(axis)

    def mv(self, dense_vector: Tensor) -> Tensor:
        """The product with a dense vector, or with a column of shape (k, 1)."""
        if (shape := as_tensor(dense_vector).shape)[1:] not in ((), (1,)):
            raise check.error(ValueError, f"expected a vector or one column, not shape {shape}; use mm for a matrix.")
        return self._times(dense_vector)

    def mm(self, matrix: Any) -> Any:
        """The product with a dense matrix, which is dense, or with a CSRTensor, which is another one."""
        return self._times_sparse(matrix) if isinstance(matrix, CSRTensor) else self._times(matrix)

    __matmul__ = mm

    def _times_sparse(self, other: CSRTensor) -> CSRTensor:
        """Each entry meets those of the other's row that its column names."""
        if self.ndim != 2 or other.ndim != 2 or self.shape[1] != other.shape[0]:
            raise check.error(ValueError, f"shapes {self.shape} and {other.shape} cannot be multiplied.")
        pointers = pointers_of_rows(other._places[0], other.shape[0])
        starts, ends = Take(0)(pointers, self._places[1]), Take(0)(pointers, self._places[1] + 1)
        before = cumsum(cat([E.full((1,), 0, dtypes.int64), ends - starts]), 0)
        own = rows_of_pointers(before, int(before[-1]))
        left, right = self._picked(own), other._picked(arange(own.size) + Take(0)(starts - before[:-1], own))
        places, shape = (left._places[0], right._places[1]), (self.shape[0], other.shape[1])
        terms: CSRTensor = self._with_entries(places, left.values * right.values, shape=shape)
        return terms._coalesced()

    def __repr__(self) -> str:
        return self._text("indptr", "indices", "values")


class RowTensor(Entries):
    """Some rows of a tensor of `shape`: `values[i]` is row `indices[i]`. `row_tensor` is one to copy.

    MindSpore gives some gradients this form. sporo's are dense, but optimizers that are written for it name this.
    """

    def __init__(
        self, indices: Any = None, values: Any = None, shape: Any = None, row_tensor: RowTensor | None = None
    ) -> None:
        if row_tensor is not None:
            _refuse_beside("row_tensor", indices, values, shape)
            self._copy(row_tensor)
            return
        indices = _indices("indices", indices, 1)
        self._hold([indices], values, sparse_shape(shape), indices.dtype)

    @property
    def indices(self) -> Tensor:
        """The number of each stored row."""
        return self._shown(self._places[0])

    @property
    def dense_shape(self) -> Shape:
        """That of the dense tensor."""
        return self.shape

    def __repr__(self) -> str:
        return self._text("indices", "values")


def _refuse_beside(name: str, *parts: Any) -> None:
    if any(part is not None for part in parts):
        raise check.error(TypeError, f"give either {name} or the parts of a new tensor, not both.")
