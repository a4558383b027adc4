"""Making, reshaping, joining and indexing tensors, where the arguments differ from those of `ops`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo import ops
from sporo._core.extension import check, dtypes, fused, placed, require_fit
from sporo.common import Tensor, Type
from sporo.ops._extension import dtype_or, evenly_spaced

__all__ = [
    "cat", "chunk", "clone", "concat", "diag", "empty", "empty_like", "flatten", "flatten_ext", "full", "index_add",
    "index_select", "linspace", "meshgrid", "narrow", "ones", "permute", "repeat_interleave", "scatter", "scatter_add",
    "select", "split", "squeeze", "stack", "transpose", "unique", "where", "zeros",
]  # fmt: skip

Size = int | Sequence[int]


def shape_of(size: tuple[Size, ...]) -> tuple[int, ...]:
    """A shape that is given as several ints or as one sequence."""
    return check.shape(size[0] if len(size) == 1 else size, "size")


def zeros(size: Size, *sizes: int, dtype: Type | None = None, device: str | None = None) -> Tensor:
    """Make a tensor of shape `size` that is filled with zeros. Its type is `dtype`, by default float32.

    The shape is one sequence, or several ints.

    >>> ms.mint.zeros((1, 2)).tolist()
    [[0.0, 0.0]]
    """
    return placed(ops.zeros(shape_of((size, *sizes)) if sizes else size, dtype), device)


def ones(size: Size, *sizes: int, dtype: Type | None = None, device: str | None = None) -> Tensor:
    """Make a tensor of shape `size` that is filled with ones. Its type is `dtype`, by default float32.

    The shape is one sequence, or several ints.

    >>> ms.mint.ones((1, 2), dtype=ms.int32).tolist()
    [[1, 1]]
    """
    return placed(ops.ones(shape_of((size, *sizes)) if sizes else size, dtype), device)


def full(size: Size, fill_value: Any, *, dtype: Type | None = None, device: str | None = None) -> Tensor:
    """Make a tensor of shape `size` that has `fill_value` everywhere.

    Unless `dtype` is given, a bool gives a tensor of bools, an int gives int64 and a float gives float32.

    >>> ms.mint.full((1, 2), 7).tolist()
    [[7, 7]]
    """
    dtype = dtype or (dtypes.bool_ if isinstance(fill_value, bool) else None)
    return placed(ops.full(size, fill_value, dtype=dtype), device)


@fused
def empty(*size: Size, dtype: Type | None = None, device: str | None = None, pin_memory: bool = False) -> Tensor:
    """A tensor to be filled later. It holds zeros. `pin_memory` is a hint with no effect."""
    return placed(ops.zeros(shape_of(size), dtype), device)


@fused
def empty_like(
    input: Tensor, *, dtype: Type | None = None, device: str | None = None, pin_memory: bool = False
) -> Tensor:
    """`empty`, in the input's shape and, by default, its dtype."""
    return empty(input.shape, dtype=dtype or input.dtype, device=device)


@fused
def linspace(start: float, end: float, steps: int, *, dtype: Type | None = None, device: str | None = None) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included, by default float32."""
    dtype = dtype_or(dtype, dtypes.float32)
    require_fit(dtype, start, end)
    if not dtypes.is_integer(dtype):
        return placed(evenly_spaced(start, end, steps, dtype), device)
    numbers = evenly_spaced(start, end, steps, dtypes.float64)
    return placed(ops.round(numbers, decimals=9).astype(dtype), device)  # 2.9999999999999996 is meant as 3


def clone(input: Tensor) -> Tensor:
    """A copy, through which gradients flow."""
    return ops.identity(input)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`, both included, into one.

    By default that is all of them, whereas `ops.flatten` keeps the first axis. Pass `start_dim=1` to keep the batch.

    >>> x = ms.mint.zeros((2, 3, 4))
    >>> ms.mint.flatten(x).shape, ms.mint.flatten(x, start_dim=1).shape
    ((24,), (2, 12))
    """
    return ops.flatten(input, start_dim=start_dim, end_dim=end_dim)


def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """Drop axes of size 1: all of them, or only those among `dim`. An axis of another size stays.

    The result is a view, so a write to it changes the input.

    >>> x = ms.mint.zeros((1, 3, 1))
    >>> ms.mint.squeeze(x).shape, ms.mint.squeeze(x, 0).shape
    ((3,), (3, 1))
    """
    return ops.squeeze(input, dim)


def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Reorder the axes, so that axis i of the result is axis `dims[i]` of the input. `dims` lists each axis once.

    The result is a view, so a write to it changes the input.

    >>> ms.mint.permute(ms.mint.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    return ops.transpose(input, dims)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Exchange the axes `dim0` and `dim1`. To reorder all the axes, as `ops.transpose` does, use `permute`.

    The result is a view, so a write to it changes the input.

    >>> ms.mint.transpose(Tensor([[1, 2, 3]]), 0, 1).tolist()
    [[1], [2], [3]]
    """
    return ops.swapaxes(input, dim0, dim1)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors end to end along their axis `dim`. `cat` and `concat` are the same function.

    They must have the same dtype, and the same size on every other axis.

    >>> ms.mint.cat([Tensor([[1, 2]]), Tensor([[3]])], dim=1).tolist()
    [[1, 2, 3]]
    """
    return ops.cat(tensors, dim)


concat = cat


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of the same shape and dtype along a new axis, which is axis `dim` of the result.

    >>> ms.mint.stack([Tensor([1, 2]), Tensor([3, 4])], dim=1).tolist()
    [[1, 3], [2, 4]]
    """
    return ops.stack(tensors, dim)


def split(tensor: Tensor, split_size_or_sections: Size, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut a tensor into parts along the axis `dim`, and return them as a tuple of views.

    `split_size_or_sections` is the size of each part, in which case the last may be smaller, or a list of sizes that
    add up to that of the axis. To give the number of parts instead, use `chunk`.

    >>> x = Tensor([1, 2, 3, 4, 5])
    >>> [part.tolist() for part in ms.mint.split(x, 2)]
    [[1, 2], [3, 4], [5]]
    >>> [part.tolist() for part in ms.mint.split(x, [1, 4])]
    [[1], [2, 3, 4, 5]]
    """
    return ops.split(tensor, split_size_or_sections, dim)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut a tensor into at most `chunks` parts along the axis `dim`, and return them as a tuple of views.

    Each part has the axis's size divided by `chunks`, rounded up. So the last may be smaller, and there may be fewer
    parts than you asked for.

    >>> [part.tolist() for part in ms.mint.chunk(Tensor([1, 2, 3, 4, 5]), 2)]
    [[1, 2, 3], [4, 5]]
    """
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
    """Take each element from `input` where `condition` is true, and from `other` where it is false.

    Either may be a number, and the three shapes are broadcast. With only a condition, it returns the positions at which
    that is true, as a tuple with one tensor for each axis.

    >>> x = Tensor([-1, 2, 3])
    >>> ms.mint.where(x > 0, x, 0).tolist()
    [0, 2, 3]
    >>> ms.mint.where(x > 0)[0].tolist()
    [1, 2]
    """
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
