"""`x[index]` and `x[index] = value`, by NumPy's rules. Integers and slices give a view; index arrays give a copy."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant, peek
from sporo._core.dispatch.views import ViewPrimitive, view, viewing
from sporo._core.primitives.elementwise import Convert, broadcast, full, where
from sporo._core.primitives.gather import Put, Take, WrapIndex, as_index
from sporo._core.primitives.shape import Ranges, Reshape, Slice, Transpose, UpdateSlice, reshape
from sporo._core.primitives.writes import adopt, update
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import Shape, Spec


@dataclasses.dataclass
class _Index:
    """An index in two stages: a slice and a reshape, and then the arrays."""

    ranges: Ranges
    shape: Shape  # after the slice, without the axes of integers and with those of None
    arrays: dict[int, Tensor]  # by the axis of `shape` that each picks from
    position: int  # where the arrays' broadcast shape stands in the result


def _entry(entry: Any) -> Any:
    """An int, a slice, None, `...`, or a tensor of integers or bools."""
    if entry is None or entry is ... or type(entry) in (int, slice):
        return entry
    if isinstance(entry, np.integer):
        return int(entry)
    if not isinstance(entry, Box | list | tuple | range | np.ndarray | bool | np.bool_):
        raise check.error(TypeError, f"an index is an int, a slice, None, ... or an array, not {type(entry).__name__}.")
    array = as_tensor(entry)
    if not isinstance(entry, Box) and not array.size and array.dtype is not dtypes.bool_:
        return full(array.shape, 0, dtypes.int64)
    return array if array.dtype is dtypes.bool_ else as_index(array)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Box) and entry._value.spec.dtype is dtypes.bool_


def _entries(shape: Shape, index: Any) -> list[Any]:
    """The entries, with one `...`, and slices after it for the axes that it stands for."""
    entries = [_entry(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    used = sum(entry.ndim if _is_mask(entry) else entry is not None and entry is not ... for entry in entries)
    ellipses = [position for position, entry in enumerate(entries) if entry is ...]
    if used > len(shape) or len(ellipses) > 1:
        raise check.error(IndexError, f"{used} indices and {len(ellipses)} of ... are too many for shape {shape}.")
    at = ellipses[0] if ellipses else len(entries)
    return [*entries[:at], ..., *[slice(None)] * (len(shape) - used), *entries[at + 1 :]]


def _sliced(size: int, entry: slice) -> range:
    try:
        return range(size)[entry]
    except (TypeError, ValueError):
        raise check.error(ValueError, f"a slice takes integers and a step other than 0, not {entry}.") from None


def _covered_by(mask: Tensor, shape: Shape, axis: int) -> Shape:
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise check.error(IndexError, f"a mask of shape {mask.shape} does not match shape {shape} from axis {axis}.")
    return mask.shape


def _parse(shape: Shape, entries: list[Any]) -> _Index:
    ranges: list[range] = []
    sizes: list[int] = []
    arrays: dict[int, Tensor] = {}
    picking: list[int] = []  # the entries that are arrays or integers, which NumPy counts alike once there is an array
    position = 0
    for number, entry in enumerate(entries):
        axis = len(ranges)
        if type(entry) is int or isinstance(entry, Box):
            position = position if picking else len(sizes)
            picking.append(number)
        if type(entry) is int:
            if not -shape[axis] <= entry < shape[axis]:
                raise check.error(IndexError, f"index {entry} is outside axis {axis} of shape {shape}.")
            ranges.append(range(entry % shape[axis], entry % shape[axis] + 1))
        elif type(entry) is slice:
            ranges.append(_sliced(shape[axis], entry))
            sizes.append(len(ranges[-1]))
        elif entry is None:
            sizes.append(1)
        elif entry is not ...:
            covered = _covered_by(entry, shape, axis) if _is_mask(entry) else shape[axis : axis + 1]
            ranges += map(range, covered)
            arrays[len(sizes)] = constant(np.flatnonzero(peek(entry))) if _is_mask(entry) else entry
            sizes.append(math.prod(covered))
    is_together = not picking or picking[-1] - picking[0] == len(picking) - 1
    return _Index(tuple(ranges), tuple(sizes), arrays, position if is_together else 0)


def _view_steps(shape: Shape, index: _Index) -> tuple[ViewPrimitive, ViewPrimitive | None]:
    if index.ranges == tuple(map(range, shape)):
        return Reshape(index.shape), None
    return Slice(index.ranges), None if index.shape == tuple(map(len, index.ranges)) else Reshape(index.shape)


def _basic_view(x: Tensor, index: _Index) -> Tensor:
    first, then = _view_steps(x.shape, index)
    return view(first, x, then)


def _lined_up(x: Tensor, index: _Index) -> tuple[Tensor, Tensor, Shape]:
    """A view of x in which the arrays pick from one axis, their flat positions there, and the shape of the result."""
    is_whole = index.shape == x.shape and index.ranges == tuple(map(range, x.shape))
    x, at = x if is_whole else _basic_view(x, index), index.position
    others = [axis for axis in range(x.ndim) if axis not in index.arrays]
    order = (*others[:at], *index.arrays, *others[at:])
    before, after = [x.shape[axis] for axis in others[:at]], [x.shape[axis] for axis in others[at:]]
    picked = check.broadcast(*[array.shape for array in index.arrays.values()])
    (axis, flat), *rest = index.arrays.items()
    if rest:
        flat = WrapIndex(x.shape[axis])(flat)
    for axis, array in rest:
        flat = flat * x.shape[axis] + WrapIndex(x.shape[axis])(array)
    merged = (*before, math.prod(x.shape[axis] for axis in index.arrays), *after)
    x = x if order == tuple(range(x.ndim)) else view(Transpose(order), x)
    x = x if x.shape == merged else view(Reshape(merged), x)
    return x, reshape(broadcast(flat, picked), (math.prod(picked),)), (*before, *picked, *after)


@viewing
def getitem(self: Tensor, index: Any) -> Tensor:
    spec = self._value.spec
    if spec.dtype is dtypes.string:
        return constant(np.asarray(peek(self)[np.asarray(index) if isinstance(index, Box) else index]))
    parsed = _parse(spec.shape, _entries(spec.shape, index))
    if not parsed.arrays:
        return _basic_view(self, parsed)
    x, positions, shape = _lined_up(self, parsed)
    return reshape(Take(parsed.position)(x, positions), shape)


def _value_for(shape: Shape, value: Any, dtype: dtypes.Type) -> Tensor:
    """The value in the target's dtype, checked to broadcast to the part that is written."""
    if isinstance(value, int | float | complex):
        return full((), value, dtype)
    value = as_tensor(value, dtype)
    sizes = value.shape
    while len(sizes) > len(shape) and sizes[0] == 1:
        sizes = sizes[1:]
    if len(sizes) > len(shape) or any(a not in (1, b) for a, b in zip(sizes[::-1], shape[::-1], strict=False)):
        raise check.error(
            ValueError, f"a value of shape {value.shape} does not broadcast to the indexed shape {shape}."
        )
    value = reshape(value, sizes)
    return value if value.dtype is dtype else Convert(Spec(sizes, dtype))(value)


def setitem(self: Tensor, index: Any, value: Any) -> None:
    entries = _entries(self.shape, index)
    if _is_mask(entries[0]) and all(e is ... or (type(e) is slice and e == slice(None)) for e in entries[1:]):
        mask, rest = entries[0], self.shape[len(_covered_by(entries[0], self.shape, 0)) :]
        if np.ndim(value) <= len(rest):
            # The same value for each chosen entry needs no count of them, so it stays in a graph.
            mask = reshape(mask, mask.shape + (1,) * len(rest))
            return adopt(self, where(mask, _value_for(rest, value, self.dtype), self))
    parsed = _parse(self.shape, entries)
    if parsed.arrays:
        x, positions, shape = _lined_up(self, parsed)
        updates = broadcast(_value_for(shape, value, x.dtype), shape)
        flat = (*x.shape[: parsed.position], positions.size, *x.shape[parsed.position + 1 :])
        return update(x, Put(parsed.position, False), positions, reshape(updates, flat))
    value, sizes = _value_for(parsed.shape, value, self.dtype), tuple(map(len, parsed.ranges))
    if value.ndim:
        value = reshape(broadcast(value, parsed.shape), sizes)
    return update(self, UpdateSlice(parsed.ranges), value)
