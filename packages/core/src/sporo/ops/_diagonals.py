"""Diagonals and triangles. An offset counts upwards from the main diagonal."""

from __future__ import annotations

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.views import view
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.shape import Reshape, Slice, UpdateSlice
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import check_room
from sporo.ops import _reductions as R
from sporo.ops._rare_shape import ravel, with_axes
from sporo.ops._shape import movedim, reshape

__all__ = ["diag_embed", "diagflat", "diagonal", "diagonal_scatter", "trace", "tril_indices", "triu_indices"]


def _flat_matrices(input: Tensor, offset: int, dim1: int, dim2: int) -> tuple[Tensor, tuple[int, ...], range]:
    """A view with two axes moved last and merged, its shape before merging, and where the diagonal lies in it."""
    x, offset = with_axes(input, 2), check.integer("offset", offset)
    if check.axis(dim1, x.ndim) == check.axis(dim2, x.ndim):
        raise check.error(ValueError, f"a diagonal needs two different axes, not {dim1} and {dim2}.")
    x = movedim(x, (dim1, dim2), (-2, -1))
    rows, columns = x.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    count, start = min(rows - row, columns - column), row * columns + column
    places = range(start, start + (count - 1) * (columns + 1) + 1, columns + 1) if count > 0 else range(0)
    return view(Reshape((*x.shape[:-2], rows * columns)), x), x.shape, places


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of two axes, which a last axis replaces."""
    flat, _, places = _flat_matrices(input, offset, dim1, dim2)
    return view(Slice((places,)), flat)


def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` put where `diagonal` would read."""
    flat, shape, places = _flat_matrices(input, offset, dim1, dim2)
    src = as_tensor(src, flat.dtype)
    if src.shape != (*shape[:-2], len(places)):
        raise check.error(ValueError, f"src has shape {src.shape}, but the diagonal {(*shape[:-2], len(places))}.")
    return movedim(reshape(UpdateSlice((places,))(flat, E.cast(src, flat.dtype)), shape), (-2, -1), (dim1, dim2))


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices over two axes of the result, with the input's last axis as a diagonal."""
    x = with_axes(input, 1)
    size = x.shape[-1] + abs(check.integer("offset", offset))
    matrices = diagonal_scatter(E.full((*x.shape[:-1], size, size), 0, x.dtype), x, offset, -2, -1)
    return movedim(matrices, (-2, -1), (dim1, dim2))


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A square matrix with all of the input's elements as a diagonal."""
    return diag_embed(ravel(input), offset)


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal, in its dtype."""
    x = as_tensor(input)
    if x.ndim != 2:
        raise check.error(ValueError, f"needs a matrix, not shape {x.shape}.")
    return R.reduce_sum(diagonal(x))


def tril_indices(row: int, col: int, offset: int = 0, *, dtype: Type = dtypes.int64) -> Tensor:
    """The rows and the columns of the places on and below a diagonal, as two rows."""
    rows, columns = check.shape((row, col))
    check_room((rows, columns), dtypes.int64)
    return constant(np.stack(np.tril_indices(rows, check.integer("offset", offset), columns)), dtypes.as_dtype(dtype))


def triu_indices(row: int, col: int, offset: int = 0, *, dtype: Type = dtypes.int64) -> Tensor:
    """The rows and the columns of the places on and above a diagonal, as two rows."""
    rows, columns = check.shape((row, col))
    check_room((rows, columns), dtypes.int64)
    return constant(np.stack(np.triu_indices(rows, check.integer("offset", offset), columns)), dtypes.as_dtype(dtype))
