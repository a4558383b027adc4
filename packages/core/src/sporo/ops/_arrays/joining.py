"""Joining tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.fusing import fused
from sporo._core.graph.flow.rows import stacked
from sporo._core.primitives import shape as S
from sporo._core.primitives.gather import Take
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import check_room
from sporo._core.tensor.value import Array
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.shape import meshgrid, ravel, reshape, with_rank
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import promoted

__all__ = [
    "Concat", "Pack", "ParallelConcat", "Roll", "Stack", "block_diag", "cartesian_prod", "cat", "column_stack",
    "combinations", "concat", "dstack", "hstack", "roll", "row_stack", "stack", "vstack",
]  # fmt: skip


def _parts(tensors: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(tensors, Box) or not len(tensors):
        raise check.error(ValueError, "needs a list or a tuple of one or more tensors.")
    return list(map(as_tensor, tensors))


@fused
def cat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one dtype along an axis that they have.

    >>> ops.cat([Tensor([1, 2]), Tensor([3])]).tolist()
    [1, 2, 3]
    """
    parts = _parts(tensors)
    return S.Concat(check.axis(axis, parts[0].ndim))(*parts)


class Concat(Primitive, calls=cat):
    def __init__(self, axis: int = 0) -> None:
        self.axis = axis

    def __call__(self, tensors: Sequence[Tensor]) -> Tensor:
        return cat(tensors, self.axis)


def _promoted_parts(tensors: Sequence[Tensor], rank: int) -> list[Tensor]:
    return [with_rank(each, rank) for each in promoted(*_parts(tensors))]


@fused
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along axis 1, or vectors end to end. Dtypes promote."""
    parts = _promoted_parts(tensors, 1)
    return cat(parts, int(parts[0].ndim > 1))


@fused
def vstack(inputs: Sequence[Tensor]) -> Tensor:
    """Join along axis 0, with vectors as rows. Dtypes promote."""
    return cat(_promoted_parts(inputs, 2), 0)


def row_stack(tensors: Sequence[Tensor]) -> Tensor:
    """The same as `vstack`."""
    return vstack(tensors)


@fused
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along axis 2, after `atleast_3d`. Dtypes promote."""
    return cat(_promoted_parts(tensors, 3), 2)


@fused
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along axis 1, with vectors as columns. Dtypes promote."""
    return cat([each if each.ndim > 1 else reshape(each, (each.size, 1)) for each in _promoted_parts(tensors, 1)], 1)


@fused
def block_diag(*inputs: Tensor) -> Tensor:
    """A matrix with the given ones along its diagonal, and zeros elsewhere. A vector is a row."""
    blocks = _promoted_parts(inputs, 2)
    if any(block.ndim > 2 for block in blocks):
        raise check.error(ValueError, f"needs matrices, not shapes {[block.shape for block in blocks]}.")
    edges = [0, *itertools.accumulate(block.shape[1] for block in blocks)]
    return cat([pad(block, (edges[at], edges[-1] - edges[at + 1])) for at, block in enumerate(blocks)])


concat = cat


@fused
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape and dtype along a new axis, at position `axis` of the result.

    To join along an axis that they already have, use `cat`.

    >>> ops.stack([Tensor([1, 2]), Tensor([3, 4])], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    parts = _parts(tensors)
    return stacked(parts, check.axis(axis, parts[0].ndim + 1))


class Stack(Primitive, calls=stack):
    def __init__(self, axis: int = 0) -> None:
        self.axis = axis

    def __call__(self, input_x: Sequence[Tensor]) -> Tensor:
        return stack(input_x, self.axis)


class Pack(Stack):
    """An older name for `Stack`."""


@fused
def cartesian_prod(*inputs: Tensor) -> Tensor:
    """One row for each way to take an element from every vector."""
    return stack([ravel(grid) for grid in meshgrid(*_promoted_parts(inputs, 1), indexing="ij")], 1)


@fused
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """One row for each choice of `r` elements of a vector, in its order."""
    x, r = as_tensor(input), check.integer("r", r, minimum=0)
    if x.ndim != 1:
        raise check.error(ValueError, f"needs a vector, not shape {x.shape}.")
    pool = len(x) + (r - 1) * bool(with_replacement and r)
    if min(r, pool - r) > 64:
        raise check.error(MemoryError, f"there are more than 2**64 ways to choose {r} of {len(x)} elements.")
    count = math.comb(pool, r)
    check_room((count, r), dtypes.int64)
    if not count:
        return reshape(x[:0], (0, r))
    places = _choices(pool, r) - np.arange(r) * bool(with_replacement)
    return reshape(Take(0)(x, constant(places.ravel())), (count, r) if r else (0,))


def _choices(pool: int, r: int) -> Array:
    """Every rising row of `r` numbers below `pool`, in order."""
    rows = np.empty((count := math.comb(pool, r), r), np.int64)
    last = np.array([-1])
    for column in range(r):
        limit = pool - r + column + 1  # leaves room for the later columns
        lengths = limit - last - 1  # each number is followed by a run of all the larger ones
        last = np.repeat(limit - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
        later = np.array([math.comb(pool - 1 - each, r - 1 - column) for each in range(column, limit)])
        rows[:, column] = last if len(last) == count else np.repeat(last, later[last - column])
    return rows


@fused
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """Move the entries of each axis in `dims` on by its number in `shifts`. Those that pass the end come round.

    With no `dims`, the elements move as if the tensor were flat. The shape stays the same.

    >>> ops.roll(Tensor([1, 2, 3, 4]), 1).tolist()
    [4, 1, 2, 3]
    """
    x, amounts = as_tensor(input), check.integers("shifts", shifts)
    if dims is None or not x.ndim:
        return S.reshape(roll(S.reshape(x, (x.size,)), amounts, 0), x.shape)
    axes = check.integers("dims", dims)
    if len(axes) != len(amounts):
        raise check.error(ValueError, f"shifts {shifts} and dims {dims} must be equally long.")
    totals = [0] * x.ndim
    for amount, axis in zip(amounts, axes, strict=True):
        totals[check.axis(axis, x.ndim)] += amount
    for group in S.few_at_a_time(totals, 0):
        x = S.Roll(group)(x)
    return x


class Roll(Primitive, calls=roll):
    def __init__(self, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> None:
        self.shifts, self.dims = shifts, dims

    def __call__(self, input: Tensor) -> Tensor:
        return roll(input, self.shifts, self.dims)


class ParallelConcat(Primitive):
    """Join tensors along axis 0, which has size 1 in each.

    >>> ops.ParallelConcat()((Tensor([[1, 2]]), Tensor([[3, 4]]))).tolist()
    [[1, 2], [3, 4]]
    """

    def __call__(self, values: Sequence[Tensor]) -> Tensor:
        if any(each.shape[:1] != (1,) for each in values):
            raise check.error(ValueError, f"each of the shapes {[each.shape for each in values]} must start with 1.")
        return cat(values)
