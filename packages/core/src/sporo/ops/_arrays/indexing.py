"""`x[index]` and `x[index] = value`, by NumPy's rules. Integers and slices give a view; index arrays give a copy."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sporo import _native
from sporo._core.backend.cpu.views import copied_from_view
from sporo._core.base import check
from sporo._core.base.symbolic.numbers import SymbolicInt
from sporo._core.base.symbolic.shortcuts import below, remembered, same, when_large
from sporo._core.base.symbolic.spans import sliced, span
from sporo._core.dispatch.bind import as_tensor, bind, constant, peek
from sporo._core.dispatch.fusing import fused
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.picking import SMALL, picking
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.signatures import BySignature
from sporo._core.dispatch.views import MAX_SIGNATURES, ViewPrimitive, view, viewed, views_alike
from sporo._core.graph.flow.body import Body
from sporo._core.graph.flow.turns import Turn, at_turn
from sporo._core.primitives.bins import Compress, count_true, true_positions
from sporo._core.primitives.elementwise import Convert, broadcast, full, where
from sporo._core.primitives.gather import Put, Take, arange, as_index
from sporo._core.primitives.shape import Ranges, Reshape, Slice, Transpose, UpdateSlice, identity, reshape
from sporo._core.primitives.writes import adopt, update, update_reshaped
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, spec_of
from sporo._core.tensor.spec import Shape, Spec
from sporo.ops._arrays.gather import flat_positions

_BASIC = frozenset([int, slice, type(None), type(...)])
_VIEWS, _WRITERS = BySignature(MAX_SIGNATURES), BySignature(MAX_SIGNATURES)
_MET_ONCE = 0  # among the writers, where False stands for none
_PUT, _AS_POSITION = Put(0, False), Convert(Spec((1,), dtypes.int64))


@dataclasses.dataclass
class _Index:
    """An index in two stages: a slice and a reshape, and then the arrays."""

    ranges: Ranges
    shape: Shape  # after the slice, without the axes of integers and with those of None
    arrays: dict[int, Tensor]  # by the axis of `shape` that each picks from
    position: int  # where the arrays' broadcast shape stands in the result


def _entry(entry: Any) -> Any:
    """An int, a slice, None, `...`, or a tensor of integers or bools."""
    if (
        entry is None
        or entry is ...
        or type(entry) in (int, slice, SymbolicInt)
        or (type(entry) is Turn and isinstance(entry, int))
    ):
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


def _at_turns(x: Tensor, index: Any) -> tuple[Tensor, Any]:
    """In a loop's body: a view of the entries that differ between turns, and an index into that which does not."""
    if type(state.layer.reader) is not Body:
        return x, index
    entries, axis, whole = _entries(x.shape, index), 0, x
    for at, entry in enumerate(entries):
        if entry is not None and entry is not ...:
            if not isinstance(entry, Box) and (step := at_turn(entry, axis, x.shape[axis])):
                x, entries[at] = view(step, x), slice(None) if type(entry) is slice else 0
            axis += entry.ndim if _is_mask(entry) else 1
    return x, index if x is whole else tuple(entries)


def _sliced(size: int, entry: slice) -> range:
    try:
        return sliced(size, entry)
    except (TypeError, ValueError):
        raise check.error(ValueError, f"a slice takes integers and a step other than 0, not {entry}.") from None


def _covered_by(mask: Tensor, shape: Shape, axis: int) -> Shape:
    covered = mask._value.spec.shape
    if covered != shape[axis : axis + len(covered)]:
        raise check.error(IndexError, f"a mask of shape {covered} does not match shape {shape} from axis {axis}.")
    return covered


def _positions_of(mask: Tensor) -> Tensor:
    return true_positions(mask, count_true(mask))


def _parse(shape: Shape, entries: list[Any]) -> _Index:
    ranges: list[range] = []
    sizes: list[int] = []
    arrays: dict[int, Tensor] = {}
    picking: list[int] = []  # the entries that are arrays or integers, which NumPy counts alike once there is an array
    position = 0
    for number, entry in enumerate(entries):
        axis = len(ranges)
        if isinstance(entry, int | Box):
            position = position if picking else len(sizes)
            picking.append(number)
        if isinstance(entry, int):
            if not -shape[axis] <= entry < shape[axis]:
                raise check.error(IndexError, f"index {entry} is outside axis {axis} of shape {shape}.")
            place = entry + shape[axis] if entry < 0 else entry
            ranges.append(span(place, place + 1))
        elif type(entry) is slice:
            ranges.append(_sliced(shape[axis], entry))
            sizes.append(len(ranges[-1]))
        elif entry is None:
            sizes.append(1)
        elif entry is not ...:
            covered = _covered_by(entry, shape, axis) if _is_mask(entry) else shape[axis : axis + 1]
            ranges += map(span, covered)
            arrays[len(sizes)] = _positions_of(entry) if _is_mask(entry) else entry
            sizes.append(math.prod(covered))
    is_together = not picking or picking[-1] - picking[0] == len(picking) - 1
    return _Index(tuple(ranges), tuple(sizes), arrays, position if is_together else 0)


def _view_steps(shape: Shape, index: _Index) -> tuple[ViewPrimitive, ViewPrimitive | None]:
    if same(index.ranges, tuple(map(span, shape))):
        return Reshape(index.shape), None
    return Slice(index.ranges), None if same(index.shape, tuple(map(len, index.ranges))) else Reshape(index.shape)


def _basic_view(x: Tensor, index: _Index) -> Tensor:
    first, then = _view_steps(x.shape, index)
    return view(first, x, then)


def _lining_up(shape: Shape, index: _Index) -> list[ViewPrimitive]:
    """The steps to a view in which the arrays pick from one axis."""
    is_whole = same(index.shape, shape) and same(index.ranges, tuple(map(span, shape)))
    steps = [] if is_whole else [step for step in _view_steps(shape, index) if step]
    at, others = index.position, [axis for axis in range(len(index.shape)) if axis not in index.arrays]
    order = (*others[:at], *index.arrays, *others[at:])
    sizes = [index.shape[axis] for axis in order]
    merged = (*sizes[:at], math.prod(sizes[at : at + len(index.arrays)]), *sizes[at + len(index.arrays) :])
    steps += [] if order == tuple(range(len(order))) else [Transpose(order)]
    return steps if len(index.arrays) == 1 else [*steps, Reshape(merged)]


def _through(steps: Sequence[ViewPrimitive], x: Tensor) -> Tensor:
    for at in range(0, len(steps), 2):
        x = view(steps[at], x, *steps[at + 1 : at + 2])
    return x


def _positions(index: _Index) -> tuple[Tensor, Shape]:
    """Where the arrays point along that one axis, and the shape of what they pick."""
    arrays, others = [*index.arrays.values()], [size for at, size in enumerate(index.shape) if at not in index.arrays]
    picked = check.broadcast(*[array.shape for array in arrays])
    flat = flat_positions([index.shape[axis] for axis in index.arrays], arrays) if len(arrays) > 1 else arrays[0]
    shape = (*others[: index.position], *picked, *others[index.position :])
    return reshape(broadcast(flat, picked), (math.prod(picked),)), shape


def _is_basic(index: Any) -> bool:
    """Whether it has only integers, slices, None and `...`. Anything else may be an array."""
    return _BASIC.issuperset(map(type, index)) if type(index) is tuple else type(index) in _BASIC


def entries_along(x: Tensor, axis: int, positions: range) -> Iterator[Tensor]:
    """For each position, a view of that entry of an axis, without the axis."""
    shape = x._value.spec.shape
    rest, squeeze = shape[axis + 1 :], Reshape(shape[:axis] + shape[axis + 1 :])
    blocks = (_entry_slices(positions[start : start + 64], rest) for start in range(0, len(positions), 64))
    return itertools.chain.from_iterable(views_alike(x, block, squeeze) for block in blocks)


@functools.partial(remembered, most=64)
def _entry_slices(positions: range, rest: Shape) -> list[Slice]:
    whole = tuple(map(span, rest))
    return [Slice((range(at, at + 1), *whole)) for at in positions]


def _indexed(x: Tensor, index: Any) -> Tensor:
    if x.dtype is dtypes.string:
        return constant(np.asarray(peek(x)[np.asarray(index) if isinstance(index, Box) else index]))
    x, index = _at_turns(x, index)
    shape = x._value.spec.shape
    parsed = _parse(shape, _entries(shape, index))
    if not parsed.arrays:
        return _basic_view(x, parsed)
    positions, picked = _positions(parsed)
    return reshape(Take(parsed.position)(_through(_lining_up(shape, parsed), x), positions), picked)


_picked = picking(_indexed)


@functools.lru_cache(maxsize=1024)
def _after_slice(spec: Spec, *lengths: int | None) -> tuple[Ranges, tuple[Reshape, ...], Spec] | None:
    """For `_native.sliced`: the ranges of the later axes, the step that drops those of integers, and the result.

    An integer has None for its length. The general parse takes strings, and an index that leaves nothing out.
    """
    rest = spec.shape[len(lengths) :]
    part = Slice(tuple([range(1 if each is None else each) for each in lengths + rest])).infer(spec)
    if spec.dtype is dtypes.string or spec.device or part is spec:
        return None
    squeeze = Reshape(tuple([each for each in lengths + rest if each is not None]))
    return tuple(map(range, rest)), (squeeze,) * (None in lengths), squeeze.infer(part) if None in lengths else part


def _sliced_view(x: Tensor, index: Any) -> Tensor:
    """A loop meets each of its integers only once, so even the first time must be quick."""
    found = _native.sliced(x, index, _after_slice)
    return _indexed(x, index) if found is None else found


def _masked(x: Tensor, mask: Tensor) -> Tensor:
    shape = x._value.spec.shape
    covered = _covered_by(mask, shape, 0)
    if len(covered) == len(shape):
        return Compress(count_true(mask))(x, mask)
    rows = x if len(covered) == 1 else reshape(x, (math.prod(covered), *shape[len(covered) :]))
    return Take(0)(rows, _positions_of(mask))


def getitem(self: Tensor, index: Any) -> Tensor:
    if type(index) in _BASIC or _is_basic(index):
        return viewed(_VIEWS, _sliced_view, (self, index), None)
    if self._value.spec.dtype is dtypes.string:
        return _indexed(self, index)
    if _is_mask(index):  # the result's shape depends on the data, so there is nothing to compile
        return _masked(self, index)
    return _picked(self, index)


def _value_for(shape: Shape, value: Any, dtype: dtypes.Type) -> Tensor:
    """The value in the target's dtype, checked to broadcast to the part that is written."""
    if isinstance(value, int | float | complex):
        return full((), value, dtype)
    value = as_tensor(value, dtype)
    sizes = value.shape
    while len(sizes) > len(shape) and same(sizes[0], 1):
        sizes = sizes[1:]
    if len(sizes) > len(shape) or any(
        not same(a, 1) and a != b for a, b in zip(sizes[::-1], shape[::-1], strict=False)
    ):
        raise check.error(
            ValueError, f"a value of shape {value.shape} does not broadcast to the indexed shape {shape}."
        )
    value = reshape(value, sizes)
    return value if value.dtype is dtype else Convert(Spec(sizes, dtype))(value)


def _written_entries(x: Tensor, index: Any) -> list[Any]:
    """Entries that name the same places. A slice or a transpose of x for them would be copied out and back whole."""
    entries = _with_integers_as_arrays(x, _entries(x.shape, index))
    is_plain = not any(each is None or _is_mask(each) for each in entries)
    if not (is_plain and spec_of(x).is_c_order and when_large(spec_of(x).nbytes) > SMALL):
        return entries
    parsed = _parse(x.shape, entries)
    if not parsed.arrays or all(type(step) is Reshape for step in _lining_up(x.shape, parsed)):
        return entries
    picked = check.broadcast(*[array.shape for array in parsed.arrays.values()])
    others = [size for axis, size in enumerate(parsed.shape) if axis not in parsed.arrays]
    is_few = 8 * when_large(math.prod([*picked, *others])) < when_large(x.size)
    return _as_arrays([each for each in entries if each is not ...], parsed, len(picked)) if is_few else entries


def _as_arrays(entries: list[Any], parsed: _Index, rank: int) -> list[Any]:
    """Arrays for all axes up to the last that is not whole. The given ones have this rank together."""
    count = max(at for at, each in enumerate(entries) if type(each) is not slice or each != slice(None)) + 1
    slices = [at for at in range(count) if type(entries[at]) is slice]
    arrays = []
    for at, (entry, positions) in enumerate(zip(entries[:count], parsed.ranges, strict=False)):
        if isinstance(entry, Box):
            arrays.append(reshape(entry, entry.shape + (1,) * (len(slices) - parsed.position)))  # type: ignore[attr-defined, arg-type]
            continue
        places = arange(len(positions)) * positions.step + positions.start
        later = len(slices) - 1 - slices.index(at) + rank * (slices.index(at) < parsed.position) if at in slices else 0
        arrays.append(reshape(places, (len(positions), *[1] * later) if at in slices else ()))
    return [*arrays, ..., *entries[count:]]


def _with_integers_as_arrays(x: Tensor, entries: list[Any]) -> list[Any]:
    """Of those that stand right beside index arrays."""
    picks = [
        at for at, each in enumerate(entries) if not (each is ... or (type(each) is slice and each == slice(None)))
    ]
    if not spec_of(x).is_c_order or not {int, Box} <= {
        Box if isinstance(each, Box) else type(each) for each in entries
    }:
        return entries
    if picks[-1] - picks[0] >= len(picks) or any(
        type(entries[at]) in (slice, type(None)) or _is_mask(entries[at]) for at in picks
    ):
        return entries
    _parse(x.shape, entries)  # it refuses an integer that is outside its axis
    return [full((), each, dtypes.int64) if type(each) is int else each for each in entries]


def write_at(x: Tensor, index: Any, value: Any, adds: bool = False) -> None:
    x, index = _at_turns(x, index)
    entries = _written_entries(x, index)
    if _is_mask(entries[0]) and all(e is ... or (type(e) is slice and e == slice(None)) for e in entries[1:]):
        mask, rest = entries[0], x.shape[len(_covered_by(entries[0], x.shape, 0)) :]
        if np.ndim(value) <= len(rest):
            # The same value for each chosen entry needs no count of them, so it stays in a graph.
            mask, value = reshape(mask, mask.shape + (1,) * len(rest)), _value_for(rest, value, x.dtype)
            return adopt(x, where(mask, x + value if adds else value, x))
    parsed = _parse(x.shape, entries)
    if not parsed.arrays:
        value = _value_for(parsed.shape, value, x.dtype)
        value = _basic_view(x, parsed) + value if adds else value
        return update(x, UpdateSlice(parsed.ranges), reshape(value, _within_slice(value.shape, parsed)))
    (positions, shape), x = _positions(parsed), _through(_lining_up(x.shape, parsed), x)
    updates = broadcast(_value_for(shape, value, x.dtype), shape)
    put = Put(parsed.position, adds)
    return update(x, put, positions, reshape(updates, Take(put.axis).infer(spec_of(x), spec_of(positions)).shape))


def _within_slice(shape: Shape, index: _Index) -> Shape:
    """A shape that broadcasts to a basic index's result, with the axes of its slice instead."""
    padded = (1,) * (len(index.shape) - len(shape)) + shape
    sizes = iter([size for size, whole in zip(padded, index.shape, strict=True) if not same(whole, 1)])
    return tuple([1 if same(len(each), 1) else next(sizes) for each in index.ranges]) if shape else ()


@fused
def replaced(x: Tensor, index: Any, value: Any, adds: bool = False) -> Tensor:
    """A copy of x with the value written or added at the index."""
    copy = Convert(spec_of(x))(x)
    write_at(copy, index, value, adds)
    return copy


@fused
def _positions_in(x: Tensor, index: Any) -> Tensor:
    return identity(_positions(_parse(x.shape, _written_entries(x, index)))[0])  # an argument itself would not compile


def _writer(x: Tensor, index: Any, value: Any) -> Callable[[Tensor, Any, Any], None] | None:
    """For an index that has just been written: the same write, with no parsing and no checks."""
    entries, spec = _written_entries(x, index), spec_of(x)
    slices = [each for each in _entries(x.shape, index) if type(each) is slice]
    bounds = [bound for each in slices for bound in (each.start, each.stop, each.step)]
    if any(map(_is_mask, entries)) or any(isinstance(bound, Box) for bound in bounds):  # their data counts
        return None
    parsed, given = _parse(x.shape, entries), spec_of(value) if isinstance(value, Box) else None
    positions, shape = _positions(parsed) if parsed.arrays else (None, parsed.shape)
    if given and (given.dtype is not spec.dtype or given.ndim > len(shape)):
        return None
    if positions is None:
        write = UpdateSlice(parsed.ranges)
        step = Reshape(_within_slice(given.shape, parsed)) if given else Convert(Spec((), spec.dtype))

        def write_slice(x: Tensor, _: Any, value: Any) -> None:
            if not (is_large and copied_from_view(x, write.ranges, value, step)):
                update(x, write, bind(step, value))

        is_large = given is not None and given.nbytes > SMALL
        return write_slice
    steps, put = _lining_up(x.shape, parsed), Put(parsed.position, False)
    lined_up = spec_of(_through(steps, x))
    flat = Take(put.axis).infer(lined_up, spec_of(positions))
    spread, flatten = Convert(Spec(shape, spec.dtype) if given else flat), Reshape(flat.shape)
    is_merge = spec.is_c_order and all(type(step) is Reshape for step in steps)

    def write_arrays(x: Tensor, index: Any, value: Any) -> None:
        updates = flatten(value if given.shape == shape else spread(value)) if given else spread(value)
        if is_merge:
            return update_reshaped(x, lined_up, put, _positions_in(x, index), updates)
        return update(_through(steps, x), put, _positions_in(x, index), updates)

    return write_arrays


@functools.lru_cache(maxsize=1024)
def _entry_steps(spec: Spec, count: int, given: Spec | None) -> tuple[Spec, Primitive] | None:
    """The Spec of a tensor with its first axes merged into one, and what makes a value an entry of that."""
    rest = spec.shape[count:]
    if count > spec.ndim or not spec.is_c_order or given not in (None, Spec(rest, spec.dtype)):
        return None
    merged = Spec((math.prod(spec.shape[:count]), *rest), spec.dtype).on(spec.device)
    return merged, Reshape((1, *rest)) if given else Convert(Spec((1, *rest), spec.dtype))


def _put_entry(x: Tensor, index: Any, value: Any) -> bool:
    """Try a write at integers with their position as an operand. A slice would need a plan for each turn of a loop."""
    spec, places, position = x._value.spec, index if type(index) is tuple else (index,), 0
    steps = _entry_steps(spec, len(places), value._value.spec if isinstance(value, Box) else None)
    if steps is None or x._link is not None or state.layer.has_tape:
        return False
    for place, size in zip(places, spec.shape, strict=False):
        if type(place) is not int or not -size <= place < size:
            return False
        position = position * size + place % size
    update_reshaped(x, steps[0], _PUT, bind(_AS_POSITION, position), bind(steps[1], value))
    return True


def setitem(self: Tensor, index: Any, value: Any) -> None:
    if type(index) not in _BASIC and not _is_basic(index) and not below(SMALL, self._value.spec.nbytes):
        return adopt(self, replaced(self, index, value))
    is_number = type(value) in (int, float, bool)
    known, key, _ = _native.recall(_WRITERS.known, (self, index, None if is_number else value), None)
    if known and value is not None:
        return known(self, index, value)
    may_repeat = key and (is_number or isinstance(value, Box))
    if may_repeat and known is None and _put_entry(self, index, value):
        return _WRITERS.remember(key, _MET_ONCE)
    write_at(self, index, value)
    if may_repeat and known is not False:
        _WRITERS.remember(key, _writer(self, index, value) or False)
    return None
