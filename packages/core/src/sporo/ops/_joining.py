"""Joining, splitting, cutting and padding."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.views import view
from sporo._core.primitives import shape as S
from sporo._core.primitives.elementwise import Convert, full, where
from sporo._core.primitives.gather import arange, take_keeping_layout
from sporo._core.tensor.box import Box, Tensor, spec_of
from sporo._core.tensor.spec import Spec, check_room
from sporo.ops._indexing import getitem

__all__ = [
    "cat", "chunk", "concat", "diag", "narrow", "pad", "roll", "slice", "split", "stack", "strided_slice", "tril",
    "triu", "unbind", "unstack",
]  # fmt: skip

_MOST_EMPTY_PARTS = 2**16


def _parts(tensors: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(tensors, Box) or not len(tensors):
        raise check.error(ValueError, "needs a list or a tuple of one or more tensors.")
    return [as_tensor(each) for each in tensors]


def cat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one dtype along an axis that they have.

    >>> ops.cat([Tensor([1, 2]), Tensor([3])]).tolist()
    [1, 2, 3]
    """
    parts = _parts(tensors)
    return S.Concat(check.axis(axis, parts[0].ndim))(*parts)


concat = cat


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape and dtype along a new axis."""
    parts = _parts(tensors)
    for part in parts:
        if part.shape != parts[0].shape:
            raise check.error(ValueError, f"all shapes must be equal, but there are {parts[0].shape} and {part.shape}.")
    return S.stack(parts, check.axis(axis, parts[0].ndim + 1))


def _axis_of(x: Tensor, axis: int) -> int:
    if not x.ndim:
        raise check.error(ValueError, "a 0-d tensor has no axis to cut.")
    return check.axis(axis, x.ndim)


def narrow(input: Tensor, axis: int, start: int, length: int) -> Tensor:
    """A view of `length` entries of an axis, from `start`."""
    x, start, length = as_tensor(input), check.integer("start", start), check.integer("length", length, minimum=0)
    axis = _axis_of(x, axis)
    first = start + x.shape[axis] * (start < 0)
    if not 0 <= first <= x.shape[axis] - length:
        raise check.error(ValueError, f"{length} entries from {start} do not fit axis {axis} of shape {x.shape}.")
    return view(S.Slice(S.ranges_along(x.shape, axis, range(first, first + length))), x)


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Views of parts of the given sizes; or of one size, of which the last may be smaller."""
    x = as_tensor(tensor)
    total = x.shape[_axis_of(x, axis)]
    if isinstance(split_size_or_sections, tuple | list):
        sizes = check.shape(split_size_or_sections, "sizes")
        if sum(sizes) != total:
            raise check.error(ValueError, f"the sizes {sizes} must add up to {total}, axis {axis} of shape {x.shape}.")
    else:
        step = check.integer("the size of a part", split_size_or_sections, minimum=1)
        sizes = tuple([min(step, total - start) for start in range(0, total, step)]) or (0,)
    return tuple(
        [narrow(x, axis, stop - size, size) for size, stop in zip(sizes, itertools.accumulate(sizes), strict=True)]
    )


def part_count(count: Any, size: int) -> int:
    """A number of parts for an axis. Those beyond its size are empty, so a great many of them is a mistake."""
    parts = check.integer("the number of parts", count, minimum=1)
    if parts > size + _MOST_EMPTY_PARTS:
        raise check.error(ValueError, f"{parts} parts are absurd for an axis of size {size}.")
    return parts


def chunk(input: Tensor, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` parts of equal size, but for the last."""
    x, chunks = as_tensor(input), check.integer("chunks", chunks, minimum=1)
    total = x.shape[_axis_of(x, axis)]
    return split(x, -(-total // chunks) if total else [0] * part_count(chunks, 0), axis)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each entry of an axis, without that axis."""
    x = as_tensor(input)
    axis = _axis_of(x, dim)
    squeeze = S.Reshape(x.shape[:axis] + x.shape[axis + 1 :])
    return tuple([view(squeeze, narrow(x, axis, index, 1)) for index in range(x.shape[axis])])


def unstack(input_x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each entry of an axis, without that axis."""
    return unbind(input_x, axis)


def slice(input_x: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
    """A block, from its first position and its sizes. A size of -1 reaches the end."""
    x, starts, sizes = as_tensor(input_x), check.integers("begin", begin), check.integers("size", size, minimum=-1)
    if not len(starts) == len(sizes) == x.ndim:
        raise check.error(
            ValueError, f"begin {starts} and size {sizes} need one entry for each axis of shape {x.shape}."
        )
    for axis, (start, length) in enumerate(zip(starts, sizes, strict=True)):
        x = narrow(x, axis, start, length if length >= 0 else len(range(x.shape[axis])[start:]))
    return x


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
    """Slice with one (begin, end, stride) for each axis.

    Bit i of a mask changes entry i: it drops the begin, drops the end, or makes it `...`, `None` or a plain index.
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


def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """Move entries along axes, and those that fall off round to the start. No `dims` means the flat tensor."""
    x, amounts = as_tensor(input), check.integers("shifts", shifts)
    if dims is None or not x.ndim:
        return S.reshape(roll(S.reshape(x, (x.size,)), amounts, 0), x.shape)
    axes = check.integers("dims", dims)
    if len(axes) != len(amounts):
        raise check.error(ValueError, f"shifts {shifts} and dims {dims} must be equally long.")
    for amount, axis in zip(amounts, axes, strict=True):
        size = x.shape[check.axis(axis, x.ndim)]
        cut = -amount % size if size else 0
        x = cat(split(x, [cut, size - cut], axis)[::-1], axis)
    return x


_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(input_x: Tensor, padding: Sequence[int], mode: str = "constant", value: float | Tensor | None = None) -> Tensor:
    """Pad by (before, after) pairs that start with the last axis. A negative amount cuts.

    `mode` is "constant", "reflect", "replicate" or "circular".

    >>> ops.pad(Tensor([1, 2, 3]), (2, 1), "reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    x, amounts = as_tensor(input_x), check.integers("padding", padding)
    if check.choice("mode", mode, ("constant", *_NUMPY_MODES)) != "constant" and value not in (None, 0):
        raise check.error(ValueError, f"a value is only for the mode 'constant', not {mode!r}.")
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise check.error(ValueError, f"padding {amounts} must be pairs, at most one for each axis of shape {x.shape}.")
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    first = x.ndim - len(pairs)
    sizes = [size + before + after for size, (before, after) in zip(x.shape[first:], pairs, strict=True)]
    if min(sizes, default=0) < 0:
        raise check.error(ValueError, f"padding {amounts} cuts more than all of shape {x.shape}.")
    if mode != "constant":
        check_room((*x.shape[:first], *sizes), x.dtype)
        for axis, (before, after) in enumerate(pairs, first):
            x = take_keeping_layout(x, axis, _padded_positions(x.shape, axis, before, after, mode))
        return x
    kept = [
        range(max(-before, 0), size + min(after, 0))
        for size, (before, after) in zip(x.shape[first:], pairs, strict=True)
    ]
    places = [range(max(before, 0), max(before, 0) + len(each)) for each, (before, _) in zip(kept, pairs, strict=True)]
    frame = Convert(Spec((*x.shape[:first], *sizes), x.dtype, spec_of(x).order))(0 if value is None else value)
    return S.UpdateSlice(tuple(places))(frame, S.Slice(tuple(kept))(x) if min(amounts, default=0) < 0 else x)


def _padded_positions(shape: tuple[int, ...], axis: int, before: int, after: int, mode: str) -> Tensor:
    size = shape[axis]
    limit = {"reflect": size - 1, "circular": size}.get(mode, max(before, after) if size else 0)
    if max(before, after, 0) > max(limit, 0):
        raise check.error(
            ValueError, f"{mode!r} pads axis {axis} of shape {shape} by {limit} at most, not {(before, after)}."
        )
    positions = np.pad(np.arange(size), (max(before, 0), max(after, 0)), _NUMPY_MODES[mode])  # type: ignore[call-overload]
    return constant(positions[max(-before, 0) : len(positions) + min(after, 0)])


def _diagonal_numbers(x: Tensor) -> Tensor:
    """Column minus row, for each place of a matrix."""
    if x.ndim < 2:
        raise check.error(ValueError, f"needs a matrix or a batch of them, not shape {x.shape}.")
    return arange(x.shape[-1]) - S.reshape(arange(x.shape[-2]), (x.shape[-2], 1))


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies above a diagonal, counted upwards from the main one."""
    x = as_tensor(input)
    return where(_diagonal_numbers(x) <= check.integer("diagonal", diagonal), x, False)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies below a diagonal, counted upwards from the main one."""
    x = as_tensor(input)
    return where(_diagonal_numbers(x) >= check.integer("diagonal", diagonal), x, False)


def diag(input: Tensor) -> Tensor:
    """A tensor of shape (*shape, *shape) with the input on its diagonal."""
    x = as_tensor(input)
    diagonal = S.UpdateSlice((range(0, x.size**2, x.size + 1),))
    return S.reshape(diagonal(full((x.size**2,), 0, x.dtype), S.reshape(x, (x.size,))), x.shape * 2)
