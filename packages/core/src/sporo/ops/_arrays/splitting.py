"""Cutting a tensor into parts, or one part out of it."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.base.symbolic.spans import sliced, span
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.views import view, viewing
from sporo._core.primitives import shape as S
from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.gather import axis_of
from sporo.ops._arrays.indexing import entries_along, getitem
from sporo.ops._arrays.shape import with_axes
from sporo.ops._functional.primitive import Primitive

__all__ = [
    "Slice", "Split", "SplitV", "StridedSlice", "Unpack", "Unstack", "chunk", "dsplit", "hsplit", "narrow", "slice",
    "split", "strided_slice", "tensor_slice", "tensor_split", "unbind", "unstack", "vsplit",
]  # fmt: skip

_MOST_EMPTY_PARTS = 2**16


@viewing
def narrow(input: Tensor, axis: int, start: int, length: int) -> Tensor:
    """A view of `length` entries of an axis, from position `start`. A negative start counts from the end.

    >>> ops.narrow(Tensor([[1, 2, 3], [4, 5, 6]]), 1, 1, 2).tolist()
    [[2, 3], [5, 6]]
    """
    x, start, length = as_tensor(input), check.integer("start", start), check.integer("length", length, minimum=0)
    axis = axis_of(x, axis)
    first = start + x.shape[axis] * (start < 0)
    if not 0 <= first <= x.shape[axis] - length:
        raise check.error(ValueError, f"{length} entries from {start} do not fit axis {axis} of shape {x.shape}.")
    return _part(x, axis, first, first + length)


def _part(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    """A part that is the whole needs no copy."""
    is_whole = same(stop - start, x.shape[axis])
    return view(S.Reshape(x.shape) if is_whole else S.Slice(S.ranges_along(x.shape, axis, span(start, stop))), x)


@viewing
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Cut an axis into a tuple of views.

    An int is the size of each part, of which the last may be smaller. A list gives every part's size, and must add up
    to the size of the axis. For a number of parts, use `chunk`.

    >>> [part.tolist() for part in ops.split(ops.arange(5), 2)]
    [[0, 1], [2, 3], [4]]
    """
    x = as_tensor(tensor)
    along = axis_of(x, axis)
    total = x.shape[along]
    if isinstance(split_size_or_sections, tuple | list):
        sizes = check.shape(split_size_or_sections, "sizes")
        if sum(sizes) != total:
            raise check.error(ValueError, f"the sizes {sizes} must add up to {total}, axis {axis} of shape {x.shape}.")
    else:
        step = check.integer("the size of a part", split_size_or_sections, minimum=1)
        starts = itertools.takewhile(lambda start: start < total, (part * step for part in itertools.count(1)))
        sizes = tuple([stop - start for start, stop in itertools.pairwise([0, *starts, total])])
    return tuple([_part(x, along, *pair) for pair in itertools.pairwise(itertools.accumulate(sizes, initial=0))])


@viewing
def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Views of a number of parts, of which the first may be one longer; or of those between the given positions."""
    x = with_axes(input, 1)
    axis = check.axis(axis, x.ndim)
    if isinstance(indices_or_sections, tuple | list) or getattr(indices_or_sections, "shape", None):
        edges = itertools.pairwise([0, *check.integers("indices", indices_or_sections), None])
        return tuple([x[(*[builtins.slice(None)] * axis, builtins.slice(*pair))] for pair in edges])
    count = part_count(indices_or_sections, x.shape[axis])
    size, extra = divmod(x.shape[axis], count)
    return split(x, [size + min(max(extra - part, 0), 1) for part in range(count)], axis)


def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along axis 0."""
    return tensor_split(input, indices_or_sections, 0)


def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along axis 1, or along a vector."""
    return tensor_split(input, indices_or_sections, int(as_tensor(input).ndim > 1))


def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along axis 2."""
    return tensor_split(with_axes(input, 3), indices_or_sections, 2)


def part_count(count: Any, size: int) -> int:
    """A number of parts for an axis. Those beyond its size are empty, so a great many of them is a mistake."""
    parts = check.integer("the number of parts", count, minimum=1)
    if parts > size + _MOST_EMPTY_PARTS:
        raise check.error(ValueError, f"{parts} parts are absurd for an axis of size {size}.")
    return parts


@viewing
def chunk(input: Tensor, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """Cut an axis into a tuple of at most `chunks` views.

    Each has ceil(size / chunks) entries, except that the last may have fewer.

    >>> [part.tolist() for part in ops.chunk(ops.arange(5), 2)]
    [[0, 1, 2], [3, 4]]
    """
    x, chunks = as_tensor(input), check.integer("chunks", chunks, minimum=1)
    total = x.shape[axis_of(x, axis)]
    return split(x, -(-total // chunks) if not same(total, 0) else [0] * part_count(chunks, 0), axis)


class Split(Primitive):
    """Cut `axis` into `output_num` equal views. The constructor takes both, and a call takes the tensor.

    `output_num` must divide the size of the axis.

    >>> [part.tolist() for part in ops.Split(0, 2)(ops.arange(4))]
    [[0, 1], [2, 3]]
    """

    def __init__(self, axis: int = 0, output_num: int = 1) -> None:
        self.axis, self.output_num = axis, check.integer("output_num", output_num, minimum=1)

    def __call__(self, input_x: Tensor) -> tuple[Tensor, ...]:
        x = as_tensor(input_x)
        if (x.shape or (1,))[check.axis(self.axis, x.ndim)] % self.output_num:
            raise check.error(ValueError, f"axis {self.axis} of {x.shape} has no {self.output_num} equal parts.")
        return chunk(x, self.output_num, self.axis)


@viewing
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A tuple with a view of each entry of axis `dim`. The views lack that axis, so this undoes `stack`.

    >>> [column.tolist() for column in ops.unbind(Tensor([[1, 2], [3, 4]]), 1)]
    [[1, 3], [2, 4]]
    """
    x = as_tensor(input)
    axis = axis_of(x, dim)
    return tuple(entries_along(x, axis, range(x.shape[axis])))


def unstack(input_x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    """A tuple with a view of each entry of an axis. The views lack that axis, so this undoes `stack`.

    >>> [row.tolist() for row in ops.unstack(Tensor([[1, 2], [3, 4]]))]
    [[1, 2], [3, 4]]
    """
    return unbind(input_x, axis)


class Unstack(Primitive):
    """A tuple with a view of each entry of `axis`, which the views lack. A call takes the tensor.

    If `num` is given, the axis must have that many entries.

    >>> [column.tolist() for column in ops.Unstack(axis=1)(Tensor([[1, 2], [3, 4]]))]
    [[1, 3], [2, 4]]
    """

    def __init__(self, axis: int = 0, num: int | None = None) -> None:
        self.axis, self.num = axis, num

    def __call__(self, input_x: Tensor) -> tuple[Tensor, ...]:
        parts = unstack(input_x, self.axis)
        if self.num not in (None, len(parts)):
            raise check.error(ValueError, f"num is {self.num}, but axis {self.axis} of {input_x.shape} differs.")
        return parts


class Unpack(Unstack):
    """An older name for `Unstack`."""


@viewing
def slice(input_x: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
    """A view of the block that starts at `begin` and has shape `size`. Both have one number for each axis.

    A size of -1 reaches to the end of its axis.

    >>> ops.slice(Tensor([[1, 2, 3], [4, 5, 6]]), (1, 1), (1, -1)).tolist()
    [[5, 6]]
    """
    x, starts, sizes = as_tensor(input_x), check.integers("begin", begin), check.integers("size", size, minimum=-1)
    if not len(starts) == len(sizes) == x.ndim:
        raise check.error(
            ValueError, f"begin {starts} and size {sizes} need one entry for each axis of shape {x.shape}."
        )
    for axis, (start, length) in enumerate(zip(starts, sizes, strict=True)):
        x = narrow(x, axis, start, length if length >= 0 else len(sliced(x.shape[axis], builtins.slice(start, None))))
    return x


class Slice(Primitive, calls=slice):
    def __call__(self, input: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
        return slice(input, begin, size)


tensor_slice = slice


@viewing
def strided_slice(
    input_x: Tensor,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Slice each axis i as `begin[i]:end[i]:strides[i]` would. Axes after the last entry are kept whole.

    Bit i of a mask changes entry i. `begin_mask` and `end_mask` leave out that bound. `ellipsis_mask` makes the entry
    `...`, `new_axis_mask` makes it `None`, and `shrink_axis_mask` makes it the plain index `begin[i]`.

    >>> ops.strided_slice(ops.arange(8), (1,), (7,), (2,)).tolist()
    [1, 3, 5]
    """
    bounds = [check.integers("begin", begin), check.integers("end", end), check.integers("strides", strides)]
    if len(set(map(len, bounds))) > 1:
        raise check.error(ValueError, f"begin, end and strides must be equally long, but are {bounds}.")
    index: list[Any] = []
    for bit, (start, stop, step) in enumerate(zip(*bounds, strict=True)):
        if ellipsis_mask >> bit & 1:
            index.append(...)
        elif new_axis_mask >> bit & 1:
            index.append(None)
        elif shrink_axis_mask >> bit & 1:
            index.append(start)
        else:
            index.append(
                builtins.slice(None if begin_mask >> bit & 1 else start, None if end_mask >> bit & 1 else stop, step)
            )
    return getitem(as_tensor(input_x), tuple(index))


class StridedSlice(Primitive, calls=strided_slice):
    def __init__(
        self,
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> None:
        self.begin_mask, self.end_mask, self.ellipsis_mask = begin_mask, end_mask, ellipsis_mask
        self.new_axis_mask, self.shrink_axis_mask = new_axis_mask, shrink_axis_mask

    def __call__(self, input_x: Tensor, begin: Sequence[int], end: Sequence[int], strides: Sequence[int]) -> Tensor:
        masks = self.begin_mask, self.end_mask, self.ellipsis_mask, self.new_axis_mask, self.shrink_axis_mask
        return strided_slice(input_x, begin, end, strides, *masks)


class SplitV(Primitive):
    """Cut an axis into `num_split` parts of given sizes, of which one may be -1 for the rest.

    >>> [part.tolist() for part in ops.SplitV([1, -1], 0, 2)(Tensor([1, 2, 3]))]
    [[1], [2, 3]]
    """

    def __init__(self, size_splits: Sequence[int], split_dim: int, num_split: int) -> None:
        self.size_splits, self.split_dim = check.integers("size_splits", size_splits, minimum=-1), split_dim
        if len(self.size_splits) != num_split or self.size_splits.count(-1) > 1:
            raise check.error(ValueError, f"size_splits {size_splits} must be {num_split} sizes, with one -1 at most.")

    def __call__(self, input_x: Tensor) -> tuple[Tensor, ...]:
        x = with_axes(input_x, 1)
        rest = x.shape[check.axis(self.split_dim, x.ndim)] - sum(self.size_splits) - 1
        return split(x, [rest if size == -1 else size for size in self.size_splits], self.split_dim)
