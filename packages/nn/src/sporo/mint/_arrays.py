"""Making, reshaping, joining and indexing tensors, where the arguments differ from those of `ops`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo import ops
from sporo._core.base import check
from sporo._core.tensor import dtypes
from sporo._core.tensor.limits import require_fit
from sporo.common import Tensor, Type
from sporo.common._tensor.methods.storage import placed

__all__ = [
    "cat", "chunk", "clone", "concat", "diag", "empty", "empty_like", "flatten", "flatten_ext", "full", "index_add",
    "index_select", "linspace", "meshgrid", "narrow", "ones", "permute", "repeat_interleave", "scatter", "scatter_add",
    "select", "split", "squeeze", "stack", "transpose", "unique", "where", "zeros",
]  # fmt: skip

Size = int | Sequence[int]


def zeros(size: Size, *, dtype: Type | None = None) -> Tensor:
    """Zeros, by default float32."""
    return ops.zeros(size, dtype)


def ones(size: Size, *, dtype: Type | None = None) -> Tensor:
    """Ones, by default float32."""
    return ops.ones(size, dtype)


def full(size: Size, fill_value: Any, *, dtype: Type | None = None) -> Tensor:
    """One value everywhere. Unless a dtype is given, a bool gives Bool, an int int64 and a float float32."""
    return ops.full(size, fill_value, dtype=dtype or (dtypes.bool_ if isinstance(fill_value, bool) else None))


def empty(*size: Size, dtype: Type | None = None, device: str | None = None, pin_memory: bool = False) -> Tensor:
    """A tensor to be filled later. It holds zeros. `pin_memory` is a hint with no effect."""
    return placed(ops.zeros(check.shape(size[0] if len(size) == 1 else size, "size"), dtype), device)


def empty_like(
    input: Tensor, *, dtype: Type | None = None, device: str | None = None, pin_memory: bool = False
) -> Tensor:
    """`empty`, in the input's shape and, by default, its dtype."""
    return empty(input.shape, dtype=dtype or input.dtype, device=device)


def linspace(start: float, end: float, steps: int, *, dtype: Type | None = None) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included, by default float32."""
    require_fit(dtype or dtypes.float32, start, end)
    numbers = ops.linspace(ops.cast(start, dtypes.float64), end, steps)
    if dtype is not None and dtypes.is_integer(dtype):
        numbers = ops.round(numbers, decimals=9)  # 2.9999999999999996 is meant as 3
    return numbers.astype(dtype or dtypes.float32)


def clone(input: Tensor) -> Tensor:
    """A copy, through which gradients flow."""
    return ops.identity(input)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`, by default all."""
    return ops.flatten(input, start_dim=start_dim, end_dim=end_dim)


def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """A view without those of the given axes (by default, all) that have size 1."""
    return ops.squeeze(input, dim)


def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    """A view whose axis i is the input's axis dims[i]."""
    return ops.transpose(input, dims)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two axes exchanged."""
    return ops.swapaxes(input, dim0, dim1)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one dtype along an axis that they have."""
    return ops.cat(tensors, dim)


concat = cat


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape and dtype along a new axis."""
    return ops.stack(tensors, dim)


def split(tensor: Tensor, split_size_or_sections: Size, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of parts of the given sizes; or of one size, of which the last may be smaller."""
    return ops.split(tensor, split_size_or_sections, dim)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` parts of equal size, but for the last."""
    return ops.chunk(input, chunks, dim)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` entries of an axis, from `start`."""
    return ops.narrow(input, dim, start, length)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one entry of an axis, without that axis."""
    return input.select(dim=dim, index=index)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The entries of an axis that a vector of indices names."""
    return ops.index_select(input, dim, index)


def scatter(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src`, a tensor or a number, put where `gather` would read."""
    return ops.scatter(input, dim, index, src)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src` added where `gather` would read."""
    return ops.tensor_scatter_elements(input, index, src, dim, "add")


def repeat_interleave(input: Tensor, repeats: Size | Tensor, dim: int | None = None) -> Tensor:
    """Repeat each entry of an axis in place. With no axis, the input counts as flat."""
    return ops.repeat_interleave(input, repeats, dim)


def meshgrid(*tensors: Tensor, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Coordinate grids from vectors. `indexing` defaults to "ij"."""
    return ops.meshgrid(*tensors, indexing=indexing or "ij")


def where(condition: Tensor, input: Tensor | float | None = None, other: Tensor | float | None = None) -> Any:
    """`input` where the condition holds, and `other` elsewhere. With neither, the coordinates where it holds."""
    if input is None and other is None:
        return ops.nonzero(condition, as_tuple=True)
    if input is None or other is None:
        raise check.error(TypeError, "give both input and other, or neither.")
    return ops.where(condition, input, other)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """A copy with alpha * source added to the entries of an axis that the index names."""
    return input.index_add(dim=dim, index=index, source=source, alpha=alpha)


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A diagonal of a matrix, or a matrix with a vector as that diagonal."""
    return input.diag(diagonal)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The sorted distinct values. See `Tensor.unique`."""
    return input.unique(sorted, return_inverse, return_counts, dim)


flatten_ext = flatten
