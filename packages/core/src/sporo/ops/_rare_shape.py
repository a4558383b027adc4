"""The less common ways to rearrange, join and split tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.strides import is_dense
from sporo._core.dispatch.views import axes_of
from sporo._core.primitives.gather import Take, take_keeping_layout
from sporo._core.primitives.shape import Reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import check_room
from sporo.ops._joining import cat, pad, part_count, split, stack
from sporo.ops._precision import promoted
from sporo.ops._rare_math import conj
from sporo.ops._shape import flip, meshgrid, movedim, reshape, swapaxes

__all__ = [
    "adjoint", "atleast_1d", "atleast_2d", "atleast_3d", "block_diag", "cartesian_prod", "column_stack", "combinations",
    "dsplit", "dstack", "fliplr", "flipud", "hsplit", "hstack", "mirror_pad", "moveaxis", "numel", "ravel", "reverse",
    "rot90", "row_stack", "swapdims", "t", "tensor_split", "view_as", "vsplit", "vstack",
]  # fmt: skip

moveaxis = movedim


def with_axes(data: Tensor, count: int) -> Tensor:
    x = as_tensor(data)
    if x.ndim < count:
        raise check.error(ValueError, f"needs {count} or more axes, not shape {x.shape}.")
    return x


def numel(input: Tensor) -> int:
    """The number of elements."""
    return as_tensor(input).size


def ravel(input: Tensor) -> Tensor:
    """The elements along one axis: a view if they are contiguous, and otherwise a copy."""
    x = as_tensor(input)
    return reshape(x, x.size) if is_dense(axes_of(x)) or x.dtype is dtypes.string else Reshape((x.size,))(x)


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to another tensor's shape."""
    return reshape(input, as_tensor(other).shape)


def swapdims(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two axes exchanged."""
    return swapaxes(input, dim0, dim1)


def t(input: Tensor) -> Tensor:
    """A transposed view of a matrix or a vector."""
    x = as_tensor(input)
    if x.ndim > 2:
        raise check.error(ValueError, f"shape {x.shape} is no matrix; use transpose or permute.")
    return x.T


def adjoint(x: Tensor) -> Tensor:
    """The conjugate, with the last two axes exchanged."""
    return conj(swapaxes(with_axes(x, 2), -1, -2))


def reverse(x: Tensor, axis: Sequence[int]) -> Tensor:
    """A copy with the given axes reversed."""
    return flip(x, axis)


def flipud(input: Tensor) -> Tensor:
    """A copy with axis 0 reversed."""
    return flip(with_axes(input, 1), [0])


def fliplr(input: Tensor) -> Tensor:
    """A copy with axis 1 reversed."""
    return flip(with_axes(input, 2), [1])


def rot90(input: Tensor, k: int, dims: Sequence[int]) -> Tensor:
    """Turn by `k` quarters, from the first of two axes towards the second."""
    x, turns = with_axes(input, 2), check.integer("k", k) % 4
    if len(check.integers("dims", dims)) != 2 or len(check.axes(dims, x.ndim)) != 2:
        raise check.error(ValueError, f"dims must be two axes, but is {dims}.")
    x = flip(x, [[], dims[1:], dims, dims[:1]][turns])
    return swapaxes(x, *dims) if turns % 2 else x


def _with_rank(data: Any, rank: int) -> Tensor:
    x = as_tensor(data)
    shape = (1,) * (min(rank, 2) - x.ndim) + x.shape
    return x if x.ndim >= rank else reshape(x, shape + (1,) * (rank - len(shape)))


def _at_least(inputs: Any, rank: int) -> Any:
    if isinstance(inputs, tuple | list):
        return tuple([_with_rank(each, rank) for each in inputs])
    return _with_rank(inputs, rank)


def atleast_1d(inputs: Tensor | Sequence[Tensor]) -> Any:
    """A tensor, or each of several, with a 0-d one as a vector."""
    return _at_least(inputs, 1)


def atleast_2d(inputs: Tensor | Sequence[Tensor]) -> Any:
    """A tensor, or each of several, with leading axes added up to two."""
    return _at_least(inputs, 2)


def atleast_3d(inputs: Tensor | Sequence[Tensor]) -> Any:
    """Like `atleast_2d`, and then with a last axis added up to three."""
    return _at_least(inputs, 3)


def _parts(tensors: Sequence[Tensor], rank: int) -> list[Tensor]:
    if isinstance(tensors, Box) or not len(tensors):
        raise check.error(ValueError, "needs a list or a tuple of one or more tensors.")
    return [_with_rank(each, rank) for each in promoted(*tensors)]


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along axis 1, or vectors end to end. Dtypes promote."""
    parts = _parts(tensors, 1)
    return cat(parts, int(parts[0].ndim > 1))


def vstack(inputs: Sequence[Tensor]) -> Tensor:
    """Join along axis 0, with vectors as rows. Dtypes promote."""
    return cat(_parts(inputs, 2), 0)


def row_stack(tensors: Sequence[Tensor]) -> Tensor:
    """The same as `vstack`."""
    return vstack(tensors)


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along axis 2, after `atleast_3d`. Dtypes promote."""
    return cat(_parts(tensors, 3), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along axis 1, with vectors as columns. Dtypes promote."""
    return cat([each if each.ndim > 1 else reshape(each, (each.size, 1)) for each in _parts(tensors, 1)], 1)


def block_diag(*inputs: Tensor) -> Tensor:
    """A matrix with the given ones along its diagonal, and zeros elsewhere. A vector is a row."""
    blocks = _parts(inputs, 2)
    if any(block.ndim > 2 for block in blocks):
        raise check.error(ValueError, f"needs matrices, not shapes {[block.shape for block in blocks]}.")
    edges = [0, *itertools.accumulate(block.shape[1] for block in blocks)]
    return cat([pad(block, (edges[at], edges[-1] - edges[at + 1])) for at, block in enumerate(blocks)])


def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Views of a number of parts, of which the first may be one longer; or of those between the given positions."""
    x = with_axes(input, 1)
    axis = check.axis(axis, x.ndim)
    if isinstance(indices_or_sections, tuple | list) or getattr(indices_or_sections, "shape", None):
        edges = itertools.pairwise([0, *check.integers("indices", indices_or_sections), None])
        return tuple([x[(*[slice(None)] * axis, slice(*pair))] for pair in edges])
    count = part_count(indices_or_sections, x.shape[axis])
    size, extra = divmod(x.shape[axis], count)
    return split(x, [size + (part < extra) for part in range(count)], axis)


def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along axis 0."""
    return tensor_split(input, indices_or_sections, 0)


def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along axis 1, or along a vector."""
    return tensor_split(input, indices_or_sections, int(as_tensor(input).ndim > 1))


def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along axis 2."""
    return tensor_split(with_axes(input, 3), indices_or_sections, 2)


def cartesian_prod(*inputs: Tensor) -> Tensor:
    """One row for each way to take an element from every vector."""
    return stack([ravel(grid) for grid in meshgrid(*_parts(inputs, 1), indexing="ij")], 1)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """One row for each choice of `r` elements of a vector, in its order."""
    x, r = as_tensor(input), check.integer("r", r, minimum=0)
    if x.ndim != 1:
        raise check.error(ValueError, f"needs a vector, not shape {x.shape}.")
    choose: Any = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    pool = len(x) + (r - 1) * bool(with_replacement and r)
    if min(r, pool - r) > 64:
        raise check.error(MemoryError, f"there are more than 2**64 ways to choose {r} of {len(x)} elements.")
    count = math.comb(pool, r)
    check_room((count, r), dtypes.int64)
    if not count:
        return reshape(x[:0], (0, r))
    places = np.fromiter(itertools.chain.from_iterable(choose(range(len(x)), r)), np.int64)
    return reshape(Take(0)(x, constant(places)), (len(places) // r, r) if r else (0,))


def mirror_pad(input_x: Tensor, paddings: Any, mode: str) -> Tensor:
    """Pad by one (before, after) pair for each axis: "REFLECT" about the edge values, or "SYMMETRIC" with them."""
    x, pairs = as_tensor(input_x), np.asarray(paddings)
    is_reflection = check.choice("mode", mode, ("REFLECT", "SYMMETRIC")) == "REFLECT"
    limits = np.reshape(x.shape, (-1, 1)) - is_reflection
    if pairs.shape != (x.ndim, 2) or pairs.dtype.kind not in "iu" or ((pairs < 0) | (pairs > limits.clip(0))).any():
        raise check.error(ValueError, f"paddings {pairs.tolist()} needs a pair that fits each axis of {x.shape}.")
    for axis, pair in enumerate(pairs.tolist()):
        if any(pair):
            places = np.pad(np.arange(x.shape[axis]), pair, "reflect" if is_reflection else "symmetric")
            x = take_keeping_layout(x, axis, constant(places))
    return x
