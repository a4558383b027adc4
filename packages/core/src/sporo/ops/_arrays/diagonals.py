"""Diagonals and triangles. An offset counts upwards from the main diagonal."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import when_large
from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.dispatch.picking import SMALL
from sporo._core.dispatch.views import view, viewing
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import shape as S
from sporo._core.primitives.bins import Coordinates
from sporo._core.primitives.elementwise import full, where
from sporo._core.primitives.gather import arange, as_index, counting
from sporo._core.primitives.shape import Diagonal, Slice, merging_matrices
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import check_room
from sporo.ops._arrays.joining import stack
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.scatter import put_entries
from sporo.ops._arrays.shape import movedim, ravel, with_axes
from sporo.ops._arrays.splitting import narrow
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import converted
from sporo.ops._math.reductions import reduce_sum

__all__ = [
    "Diag", "DiagPart", "FillDiagonal", "MatrixBandPart", "MatrixDiagPartV3", "MatrixDiagV3", "MatrixSetDiagV3",
    "Trace", "Tril", "TrilIndices", "Triu", "TriuIndices", "diag", "diag_embed", "diagflat", "diagonal",
    "diagonal_scatter", "matrix_band_part", "matrix_diag", "matrix_diag_part", "matrix_set_diag", "trace", "tril",
    "tril_indices", "triu", "triu_indices",
]  # fmt: skip


def _columns_and_edge(x: Tensor, diagonal: int) -> tuple[Tensor, Tensor]:
    """The number of each column, and for each row the column in which a diagonal crosses it."""
    if x.ndim < 2:
        raise check.error(ValueError, f"needs a matrix or a batch of them, not shape {x.shape}.")
    rows, offset = x.shape[-2], check.integer("diagonal", diagonal)
    edge = arange(rows) + max(min(offset, 2**62), -(2**62))
    columns = counting(x.shape[-1])
    return columns, S.reshape(E.cast(E.minimum(E.maximum(edge, -1), x.shape[-1]), columns.dtype), (rows, 1))


@fused
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """The lower triangle of each matrix in the last two axes: a copy with zeros above a diagonal.

    `diagonal=0` is the main diagonal. Positive numbers name those above it, and negative numbers those below.

    >>> ops.tril(Tensor([[1, 2], [3, 4]])).tolist()
    [[1, 0], [3, 4]]
    """
    x = as_tensor(input)
    return where(E.le(*_columns_and_edge(x, diagonal)), x, False)


class Tril(Primitive, calls=tril):
    def __init__(self, diagonal: int = 0) -> None:
        self.diagonal = diagonal

    def __call__(self, x: Tensor) -> Tensor:
        return tril(x, self.diagonal)


@fused
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """The upper triangle of each matrix in the last two axes: a copy with zeros below a diagonal.

    `diagonal=0` is the main diagonal. Positive numbers name those above it, and negative numbers those below.

    >>> ops.triu(Tensor([[1, 2], [3, 4]]), 1).tolist()
    [[0, 2], [0, 0]]
    """
    x = as_tensor(input)
    return where(E.lt(*_columns_and_edge(x, diagonal)), False, x)


class Triu(Tril, calls=triu):
    def __call__(self, x: Tensor) -> Tensor:
        return triu(x, self.diagonal)


@fused
def diag(input: Tensor) -> Tensor:
    """A tensor of zeros with the input on its diagonal. A vector gives a square matrix.

    In general, an input of some shape gives (*shape, *shape). To read the diagonal of a matrix, use `diagonal`.

    >>> ops.diag(Tensor([1, 2])).tolist()
    [[1, 0], [0, 2]]
    """
    x = as_tensor(input)
    diagonal = S.UpdateSlice((span(0, x.size**2, x.size + 1),))
    return S.reshape(diagonal(full((x.size**2,), 0, x.dtype), S.reshape(x, (x.size,))), x.shape * 2)


class Diag(Primitive):
    __call__ = staticmethod(diag)


def _matrices(input: Tensor, dim1: int, dim2: int) -> Tensor:
    """A view with two axes moved last."""
    x = with_axes(input, 2)
    if check.axis(dim1, x.ndim) == check.axis(dim2, x.ndim):
        raise check.error(ValueError, f"a diagonal needs two different axes, not {dim1} and {dim2}.")
    return movedim(x, (dim1, dim2), (-2, -1))


@viewing
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of two axes, which a last axis replaces."""
    x, step = _matrices(input, dim1, dim2), Diagonal(check.integer("offset", offset))
    merge = merging_matrices(x.shape)
    if when_large(x.nbytes) <= SMALL or merge.order_without_copy(spec_of(x)) is None:
        return view(step, x)
    return view(merge, x, Slice((step.places(x.shape),)))  # whose gradient stays a piece


class DiagPart(Primitive):
    """The inverse of `Diag`: the diagonal of a tensor of shape (*shape, *shape)."""

    def __call__(self, input_x: Tensor) -> Tensor:
        x = with_axes(input_x, 2)
        shape = x.shape[: x.ndim // 2]
        if x.shape != shape * 2:
            raise check.error(ValueError, f"the two halves of shape {x.shape} must be equal.")
        return diagonal(x.reshape(math.prod(shape), math.prod(shape))).reshape(shape)


class MatrixDiagPartV3(Primitive):
    """One diagonal k of each matrix, or those from k[1] down to k[0] as rows.

    `align` says at which end the shorter diagonals above the main one lie, and then those below.
    """

    def __init__(self, align: str = "RIGHT_LEFT") -> None:
        self.align = check.choice("align", align, ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"))

    def _offsets(self, k: Any) -> range:
        bounds = check.integers("k", k)
        if len(bounds) not in (1, 2) or bounds[0] > bounds[-1]:
            raise check.error(ValueError, f"k must be one offset, or a lowest and a highest, not {bounds}.")
        return range(bounds[-1], bounds[0] - 1, -1)

    def _margin(self, offset: int, spare: int) -> int:
        return spare if self.align.split("_")[offset < 0] == "RIGHT" else 0

    def __call__(self, x: Tensor, k: Any, padding_value: Any) -> Tensor:
        parts = {offset: diagonal(x, offset, -2, -1) for offset in self._offsets(k)}
        longest, rows = max(part.shape[-1] for part in parts.values()), []
        for offset, part in parts.items():
            margin = self._margin(offset, spare := longest - part.shape[-1])
            rows.append(pad(part, (margin, spare - margin), value=padding_value))
        return rows[0] if len(rows) == 1 else stack(rows, -2)


@fused
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` put where `diagonal` would read."""
    x, step = _matrices(input, dim1, dim2), Diagonal(check.integer("offset", offset))
    src, wanted = as_tensor(src, x.dtype), step.infer(spec_of(x)).shape
    if src.shape != wanted:
        raise check.error(ValueError, f"src has shape {src.shape}, but the diagonal {wanted}.")
    return movedim(step.restore(x, E.cast(src, x.dtype)), (-2, -1), (dim1, dim2))


class MatrixDiagV3(MatrixDiagPartV3):
    """The inverse of `MatrixDiagPartV3`. A size of -1 is the least that holds the diagonals; two give a square."""

    def __call__(self, x: Tensor, k: Any, num_rows: Any, num_cols: Any, padding_value: Any) -> Tensor:  # type: ignore[override]
        offsets = self._offsets(k)
        bands = with_axes(x, 1)[..., None, :] if len(offsets) == 1 else with_axes(x, 2)
        longest, sizes = bands.shape[-1], check.integers("a size", (num_rows, num_cols), minimum=-1)
        least = longest - min(offsets[0], 0), longest + max(offsets[-1], 0)
        shape = [max(least) if sizes == (-1, -1) else m if n == -1 else n for n, m in zip(sizes, least, strict=True)]
        if bands.shape[-2] != len(offsets) or min(shape[0] - least[0], shape[1] - least[1]):
            raise check.error(ValueError, f"shape {x.shape} does not hold {len(offsets)} diagonals of {tuple(shape)}.")
        result = E.full((*bands.shape[:-2], *shape), padding_value, x.dtype)
        for row, offset in enumerate(offsets):
            count = diagonal(result, offset, -2, -1).shape[-1]
            part = narrow(bands[..., row, :], -1, self._margin(offset, longest - count), count)
            result = diagonal_scatter(result, part, offset, -2, -1)
        return result


@fused
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices over two axes of the result, with the input's last axis as a diagonal."""
    x = with_axes(input, 1)
    size = x.shape[-1] + abs(check.integer("offset", offset))
    matrices = diagonal_scatter(E.full((*x.shape[:-1], size, size), 0, x.dtype), x, offset, -2, -1)
    return movedim(matrices, (-2, -1), (dim1, dim2))


@fused
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A square matrix with all of the input's elements as a diagonal."""
    return diag_embed(ravel(input), offset)


@fused
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal, in its dtype."""
    x = as_tensor(input)
    if x.ndim != 2:
        raise check.error(ValueError, f"needs a matrix, not shape {x.shape}.")
    return reduce_sum(diagonal(x))


class Trace(Primitive):
    __call__ = staticmethod(trace)


@fused
def _triangle_indices(row: int, col: int, offset: int, dtype: Type, is_lower: bool) -> Tensor:
    rows, columns = check.shape((row, col))
    check_room((rows, columns), dtypes.int64)
    rows, columns = (rows, columns) if rows and columns else (0, 0)
    offset = max(min(check.integer("offset", offset), columns), -rows)
    below = np.clip(np.arange(rows) + offset + is_lower, 0, columns).sum()
    edge, across = S.reshape(counting(rows) + offset, (rows, 1)), counting(columns)
    marks = E.le(across, edge) if is_lower else E.le(edge, across)
    places = Coordinates(int(below if is_lower else rows * columns - below))(marks)
    return E.cast(S.swap_last_axes(places), dtypes.as_dtype(dtype))


def tril_indices(row: int, col: int, offset: int = 0, *, dtype: Type = dtypes.int64) -> Tensor:
    """The rows and the columns of the places on and below a diagonal, as two rows."""
    return _triangle_indices(row, col, offset, dtype, True)


class TrilIndices(Primitive, calls=tril_indices):
    _function = staticmethod(tril_indices)

    def __init__(self, row: int, col: int, offset: int = 0, dtype: Type = dtypes.int32) -> None:
        self.row, self.col, self.offset, self.dtype = row, col, offset, dtype

    def __call__(self) -> Tensor:
        return self._function(self.row, self.col, self.offset, dtype=self.dtype)


def triu_indices(row: int, col: int, offset: int = 0, *, dtype: Type = dtypes.int64) -> Tensor:
    """The rows and the columns of the places on and above a diagonal, as two rows."""
    return _triangle_indices(row, col, offset, dtype, False)


class TriuIndices(TrilIndices, calls=triu_indices):
    _function = staticmethod(triu_indices)


class FillDiagonal(Primitive):
    """A copy with one value where all coordinates are equal. With `wrap`, a tall matrix's diagonal starts again."""

    def __init__(self, fill_value: float, wrap: bool = False) -> None:
        self.fill_value, self.wrap = fill_value, wrap

    def __call__(self, input_x: Tensor) -> Tensor:
        x = as_tensor(input_x)
        entries = diagonal_entries(x, self.fill_value, self.wrap)
        return put_entries(x.reshape(x.size), 0, *entries, adds=False).reshape(x.shape)


@fused
def diagonal_entries(x: Tensor, value: Any, wraps: bool) -> tuple[Tensor, Tensor]:
    """The flat positions that `FillDiagonal` fills, and a value for each."""
    shape = with_axes(x, 2).shape
    if x.ndim > 2 and any(size != len(x) for size in shape):
        raise check.error(ValueError, f"beyond two axes all sizes must be equal, but the shape is {shape}.")
    step = sum(math.prod(shape[axis + 1 :]) for axis in range(x.ndim))
    count = -(-x.size // step) if wraps else min(shape)
    return arange(count) * step, E.broadcast(converted(value, x.dtype), (count,))


def matrix_diag(
    x: Tensor, k: Any = 0, num_rows: Any = -1, num_cols: Any = -1, padding_value: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """Matrices with the last axis of `x` as diagonal k, and `padding_value` elsewhere. See `MatrixDiagV3` for bands.

    >>> ops.matrix_diag(Tensor([7]), k=1).tolist()
    [[0, 7], [0, 0]]
    """
    return MatrixDiagV3(align)(x, k, num_rows, num_cols, padding_value)


def matrix_diag_part(x: Tensor, k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT") -> Tensor:
    """Diagonal k of each matrix, or for a pair k those from k[1] down to k[0] as rows. See `MatrixDiagPartV3`.

    >>> ops.matrix_diag_part(Tensor([[1, 2], [3, 4]]), (0, 1), 9).tolist()
    [[9, 2], [1, 4]]
    """
    return MatrixDiagPartV3(align)(x, k, padding_value)


def matrix_set_diag(x: Tensor, diagonal: Tensor, k: Any = 0, align: str = "RIGHT_LEFT") -> Tensor:
    """A copy with `diagonal` put where `matrix_diag_part` would read.

    >>> ops.matrix_set_diag(Tensor([[1, 2], [3, 4]]), Tensor([0, 0])).tolist()
    [[0, 2], [3, 0]]
    """
    return MatrixSetDiagV3(align)(x, diagonal, k)


class MatrixSetDiagV3(MatrixDiagPartV3, calls=matrix_set_diag):
    def __call__(self, x: Tensor, diagonal: Tensor, k: Any) -> Tensor:  # type: ignore[override]
        x, offsets = with_axes(x, 2), self._offsets(k)
        bands = MatrixDiagV3(self.align)(as_tensor(diagonal), k, x.shape[-2], x.shape[-1], 0)
        if bands.shape != x.shape:
            raise check.error(ValueError, f"diagonals of shape {diagonal.shape} do not suit matrices {x.shape}.")
        heights = arange(x.shape[-1]) - arange(x.shape[-2])[:, None]
        return where((heights >= offsets[-1]) & (heights <= offsets[0]), E.cast(bands, x.dtype), x)


@fused
def matrix_band_part(x: Tensor, lower: int | Tensor, upper: int | Tensor) -> Tensor:
    """Keep the main diagonal of each matrix, `lower` below it and `upper` above it. A negative count keeps them all.

    >>> ops.matrix_band_part(Tensor([[1, 2], [3, 4]]), 0, -1).tolist()
    [[1, 2], [0, 4]]
    """
    x = with_axes(x, 2)
    below, above = as_index(as_tensor(lower)), as_index(as_tensor(upper))
    if below.size != 1 or above.size != 1:
        raise check.error(ValueError, f"lower and upper must be one number each, not {below.shape} and {above.shape}.")
    offsets = arange(x.shape[-1]) - arange(x.shape[-2])[:, None]
    return where(((below < 0) | (-offsets <= below)) & ((above < 0) | (offsets <= above)), x, False)


class MatrixBandPart(Primitive):
    __call__ = staticmethod(matrix_band_part)
