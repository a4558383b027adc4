"""Functions and operators that make, combine and take apart sparse tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.combining import joining
from sporo._core.primitives.gather import CheckLabels, Put, Take, as_index
from sporo._core.primitives.host import require
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Shape
from sporo.ops._arrays.joining import cat
from sporo.ops._arrays.searching import nonzero
from sporo.ops._functional.primitive import Primitive
from sporo.ops._functional.state import stop_gradient
from sporo.ops._math.complex_numbers import conj
from sporo.ops._math.precision import promoted
from sporo.ops._networks.activations import in_full_precision
from sporo.ops._sparse.entries import of_kind
from sporo.ops._sparse.tensors import (
    COOTensor,
    CSRTensor,
    RowTensor,
    pointers_of_rows,
    rows_of_pointers,
    sparse_shape,
)

__all__ = [
    "Coalesce", "SparseSlice", "SparseTensorDenseAdd", "SparseTensorDenseMatmul", "coalesce", "coo2csr", "coo_add",
    "coo_concat", "coo_tensor_get_dense_shape", "coo_tensor_get_indices", "coo_tensor_get_values", "csr2coo",
    "csr_add", "csr_div", "csr_gather", "csr_mm", "csr_mul", "csr_mv", "csr_reduce_sum", "csr_softmax",
    "csr_tensor_get_dense_shape", "csr_tensor_get_indices", "csr_tensor_get_indptr", "csr_tensor_get_values",
    "csr_to_coo", "csr_to_dense", "dense_to_sparse_coo", "dense_to_sparse_csr", "make_coo_tensor", "make_csr_tensor",
    "make_row_tensor", "make_sparse_tensor", "row_tensor_add", "row_tensor_get_dense_shape", "row_tensor_get_indices",
    "row_tensor_get_values", "sparse_segment_mean",
]  # fmt: skip


def make_coo_tensor(indices: Tensor, values: Tensor, dense_shape: Sequence[int]) -> COOTensor:
    """A `COOTensor` of these parts."""
    return COOTensor(indices, values, dense_shape)


make_sparse_tensor = make_coo_tensor


def make_csr_tensor(indptr: Tensor, indices: Tensor, values: Tensor, dense_shape: Sequence[int]) -> CSRTensor:
    """A `CSRTensor` of these parts."""
    return CSRTensor(indptr, indices, values, dense_shape)


def make_row_tensor(indices: Tensor, values: Tensor, dense_shape: Sequence[int]) -> RowTensor:
    """A `RowTensor` of these parts."""
    return RowTensor(indices, values, dense_shape)


def coo_tensor_get_indices(x: COOTensor | CSRTensor | RowTensor) -> Tensor:
    """A sparse tensor's `indices`."""
    return x.indices


def coo_tensor_get_values(x: COOTensor | CSRTensor | RowTensor) -> Tensor:
    """A sparse tensor's `values`."""
    return x.values


def coo_tensor_get_dense_shape(x: COOTensor | CSRTensor | RowTensor) -> Shape:
    """A sparse tensor's `shape`."""
    return x.shape


def csr_tensor_get_indptr(x: CSRTensor) -> Tensor:
    """A CSRTensor's `indptr`."""
    return x.indptr


csr_tensor_get_indices = row_tensor_get_indices = coo_tensor_get_indices
csr_tensor_get_values = row_tensor_get_values = coo_tensor_get_values
csr_tensor_get_dense_shape = row_tensor_get_dense_shape = coo_tensor_get_dense_shape


def dense_to_sparse_coo(tensor: Tensor) -> COOTensor:
    """The non-zero elements as a COOTensor with int32 indices.

    Their number depends on the data, so under `jit` it leaves the graph.

    >>> Tensor([[0, 5], [7, 0]]).to_coo().indices.tolist()
    [[0, 1], [1, 0]]
    """
    x = as_tensor(tensor)
    indices = nonzero(x)
    indices = E.cast(indices, dtypes.int32) if x.size < 2**31 else indices
    pattern = COOTensor(indices, E.full(indices.shape[:1], 0, x.dtype), x.shape)
    return pattern._with_values(pattern._read(x))


def dense_to_sparse_csr(tensor: Tensor) -> CSRTensor:
    """The non-zero elements of a matrix as a CSRTensor with int32 indices."""
    return dense_to_sparse_coo(tensor).to_csr()


def csr_to_coo(tensor: CSRTensor) -> COOTensor:
    """The same matrix as a COOTensor."""
    return of_kind(CSRTensor, tensor).to_coo()


def csr_to_dense(csr_tensor: CSRTensor) -> Tensor:
    """The Tensor that has zeros wherever nothing is stored."""
    return of_kind(CSRTensor, csr_tensor).to_dense()


def coo2csr(row_indices: Tensor, height: int) -> Tensor:
    """The `indptr` of a matrix of `height` rows, from the sorted row of each entry.

    >>> ops.coo2csr(Tensor([0, 2, 2]), 3).tolist()
    [0, 1, 1, 3]
    """
    rows = CheckLabels(check.integer("height", height, minimum=0), "row")(as_index(row_indices))
    require(rows[1:] >= rows[:-1], "the rows must be sorted.")
    return E.cast(pointers_of_rows(rows, height), row_indices.dtype)


def csr2coo(indptr: Tensor, nnz: int) -> Tensor:
    """The row of each of the `nnz` entries that `indptr` counts.

    >>> ops.csr2coo(Tensor([0, 1, 1, 3]), 3).tolist()
    [0, 2, 2]
    """
    return E.cast(rows_of_pointers(indptr, check.integer("nnz", nnz, minimum=0)), indptr.dtype)


def coalesce(x_indices: Tensor, x_values: Tensor, x_shape: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sort the entries of a sparse tensor, and add up those in one place. Here each column of indices is one entry.

    >>> [part.tolist() for part in ops.coalesce(Tensor([[1, 0, 1], [1, 0, 1]]), Tensor([2, 3, 4]), Tensor([2, 2]))]
    [[[0, 1], [0, 1]], [3, 6], [2, 2]]
    """
    merged = COOTensor(as_tensor(x_indices).T, x_values, x_shape).coalesce()
    return merged.indices.T, merged.values, as_tensor(x_shape)


class Coalesce(Primitive):
    __call__ = staticmethod(coalesce)


def coo_add(x1: COOTensor, x2: COOTensor, thresh: Any) -> COOTensor:
    """The sum of two COOTensors, without the values whose size is below `thresh`."""
    return of_kind(COOTensor, x1).add(x2, thresh)


def csr_add(a: CSRTensor, b: CSRTensor, alpha: Any, beta: Any) -> CSRTensor:
    """`alpha * a + beta * b`, for two CSRTensors."""
    return of_kind(CSRTensor, a).add(b, alpha, beta)


def row_tensor_add(x: RowTensor, y: RowTensor) -> RowTensor:
    """The sum of two RowTensors, with each row once."""
    return of_kind(RowTensor, x)._plus(y)


def coo_concat(sp_input: Sequence[COOTensor], concat_dim: int = 0) -> COOTensor:
    """Join COOTensors along an axis. The result's indices are sorted."""
    parts = [of_kind(COOTensor, each) for each in sp_input]
    if not parts:
        raise check.error(ValueError, "there must be at least one tensor to join.")
    axis, shapes = check.axis(concat_dim, parts[0].ndim), [each.shape for each in parts]
    others = [(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes]
    if any(each != others[0] for each in others):
        raise check.error(ValueError, f"the shapes {shapes} may differ only along axis {axis}.")
    *starts, total = itertools.accumulate([shape[axis] for shape in shapes], initial=0)
    places = [
        cat([part._places[at] + start * (at == axis) for part, start in zip(parts, starts, strict=True)])
        for at in range(parts[0].ndim)
    ]
    values, shape = cat(promoted(*[part.values for part in parts])), (*shapes[0][:axis], total, *shapes[0][axis + 1 :])
    joined: COOTensor = parts[0]._with_entries(places, values, shape=shape)
    return joined._sorted()


def csr_mul(x: CSRTensor, y: Tensor) -> CSRTensor:
    """Each stored value times what the dense `y` has in its place."""
    return of_kind(CSRTensor, x) * y


def csr_div(x: CSRTensor, y: Tensor) -> Tensor:
    """The stored values, each divided by what the dense `y` has in its place. `x / y` gives a CSRTensor."""
    return (of_kind(CSRTensor, x) / y).values


def csr_gather(indptr: Tensor, indices: Tensor, dense: Tensor, sparse_shape: Sequence[int]) -> Tensor:
    """What `dense` has in the places that `indptr` and `indices` name."""
    unused = E.full((as_tensor(indices).size, *check.shape(sparse_shape)[2:]), 0, dtypes.bool_)
    found: Tensor = CSRTensor(indptr, indices, unused, sparse_shape)._read(dense)
    return found


def csr_reduce_sum(csr_tensor: CSRTensor, axis: int) -> Tensor:
    """The dense sums along one of the first two axes, which is kept with a size of 1."""
    return of_kind(CSRTensor, csr_tensor).sum(axis)


def csr_mv(csr_tensor: CSRTensor, dense: Tensor) -> Tensor:
    """The product with a dense vector, or with a column of shape (k, 1)."""
    return of_kind(CSRTensor, csr_tensor).mv(dense)


def csr_mm(
    a: CSRTensor, b: Any, trans_a: bool = False, trans_b: bool = False, adjoint_a: bool = False, adjoint_b: bool = False
) -> Any:
    """The product with a dense matrix or a CSRTensor. Each may first be transposed, or also conjugated (`adjoint`)."""
    return _oriented(of_kind(CSRTensor, a), trans_a, adjoint_a).mm(_oriented(b, trans_b, adjoint_b))


def _oriented(x: Any, transposes: bool, is_adjoint: bool) -> Any:
    if transposes and is_adjoint:
        raise check.error(ValueError, "a matrix can be transposed or adjoint, not both.")
    if not (transposes or is_adjoint):
        return x
    if not isinstance(x, COOTensor | CSRTensor):
        return (conj(x) if is_adjoint else as_tensor(x)).T
    turned = x._with_entries(x._places[::-1], conj(x.values) if is_adjoint else x.values, shape=x.shape[::-1])
    return turned._sorted() if isinstance(x, CSRTensor) else turned


def csr_softmax(logits: CSRTensor, dtype: Type) -> CSRTensor:
    """The softmax of each row's stored values, in `dtype`. The places with no value stay empty.

    >>> ops.csr_softmax(Tensor([[3.0, 0.0, 3.0]]).to_csr(), ms.float32).to_dense().tolist()
    [[0.5, 0.0, 0.5]]
    """
    rows, shape = of_kind(CSRTensor, logits)._places[0], (logits.shape[0], *logits.shape[2:])

    def by_row(values: Tensor) -> Tensor:
        peaks = joining(E.maximum)(E.full(shape, float("-inf"), values.dtype), rows, stop_gradient(values))
        weights = (values - Take(0)(peaks, rows)).exp()
        return weights / Take(0)(Put(0, True)(E.full(shape, 0, values.dtype), rows, weights), rows)

    if not getattr(dtype, "is_floating_point", False):
        raise check.error(TypeError, f"dtype must be a floating-point type, not {dtype}.")
    return logits._with_values(in_full_precision(logits.values.astype(dtype), by_row))


def sparse_segment_mean(x: Tensor, indices: Tensor, segment_ids: Tensor) -> Tensor:
    """Row s is the mean of the rows `x[indices[i]]` for which `segment_ids[i]` is s, or zero if there are none.

    The number of rows depends on the data, so under `jit` it leaves the graph.

    >>> ops.sparse_segment_mean(Tensor([[1.0], [3.0], [8.0]]), Tensor([0, 1, 2]), Tensor([0, 0, 2])).tolist()
    [[2.0], [0.0], [8.0]]
    """
    x, indices, ids = as_tensor(x), as_index(as_tensor(indices)), as_index(as_tensor(segment_ids))
    if not x.ndim or indices.ndim != 1 or ids.shape != indices.shape:
        found = f"{x.shape}, {indices.shape} and {ids.shape}"
        raise check.error(ValueError, f"expected a tensor of rows and two vectors of one length, not shapes {found}.")
    count = max(int(ids.max()) + 1, 0) if ids.size else 0

    def means(rows: Tensor) -> Tensor:
        pairs = cat([ids.unsqueeze(1), indices.unsqueeze(1)], 1)
        members = COOTensor(pairs, E.full(ids.shape, 1, rows.dtype), (count, len(rows)))
        return (members @ rows) / E.maximum(members @ E.full((len(rows), 1), 1, rows.dtype), 1)

    return in_full_precision(x.unsqueeze(-1).flatten(start_dim=1), means).reshape(count, *x.shape[1:])


class SparseTensorDenseMatmul(Primitive):
    """The product of a sparse matrix, given by the parts of a COOTensor, and a dense one.

    `adjoint_st` and `adjoint_dt` first take the conjugate transpose of the sparse and of the dense matrix.

    >>> ops.SparseTensorDenseMatmul()(Tensor([[1, 0]]), Tensor([2.0]), (2, 1), Tensor([[3.0, 4.0]])).tolist()
    [[0.0, 0.0], [6.0, 8.0]]
    """

    def __init__(self, adjoint_st: bool = False, adjoint_dt: bool = False) -> None:
        self.adjoint_st, self.adjoint_dt = adjoint_st, adjoint_dt

    def __call__(self, indices: Tensor, values: Tensor, sparse_shape: Any, dense: Tensor) -> Tensor:
        sparse: COOTensor = _oriented(COOTensor(indices, values, sparse_shape), False, self.adjoint_st)
        return sparse @ _oriented(dense, False, self.adjoint_dt)


class SparseTensorDenseAdd(Primitive):
    """The dense sum of a sparse tensor, given by the parts of a COOTensor, and a dense one."""

    def __call__(self, x1_indices: Tensor, x1_values: Tensor, x1_shape: Any, x2: Tensor) -> Tensor:
        return COOTensor(x1_indices, x1_values, x1_shape).to_dense() + x2


class SparseSlice(Primitive):
    """The indices, values and shape of a box within a sparse tensor. The box is cut off at the tensor's ends."""

    def __call__(
        self, indices: Tensor, values: Tensor, shape: Any, start: Any, size: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        x, starts, sizes = COOTensor(indices, values, shape), sparse_shape(start), sparse_shape(size)
        if not len(starts) == len(sizes) == x.ndim:
            raise check.error(ValueError, f"start {starts} and size {sizes} need an item for each axis of {x.shape}.")
        sizes = tuple(max(min(each, whole - at), 0) for each, whole, at in zip(sizes, x.shape, starts, strict=True))
        moved = x.indices - E.cast(as_tensor(starts), x.indices.dtype)
        inside = ((moved >= 0) & (moved < as_tensor(sizes))).all(1)
        return moved[inside], x.values[inside], as_tensor(sizes)
