"""Rearranging and indexing, with NumPy's signatures."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.base import check
from sporo._core.primitives.gather import CheckLabels, as_index
from sporo._core.primitives.padding import padded_places
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import check_room
from sporo.common._tensor.tensor import Tensor
from sporo.numpy._arrays import asarray, concatenate, linspace, promoted_arrays, split
from sporo.ops._arrays.creation import Size
from sporo.ops._math.reductions import Axes

__all__ = [
    "append", "apply_along_axis", "apply_over_axes", "array_split", "atleast_1d", "atleast_2d", "atleast_3d",
    "broadcast_arrays", "broadcast_to", "choose", "column_stack", "diag", "diagflat", "diagonal", "dsplit", "dstack",
    "expand_dims", "flip", "fliplr", "flipud", "hsplit", "hstack", "moveaxis", "pad", "ravel", "ravel_multi_index",
    "repeat", "rollaxis", "rot90", "squeeze", "swapaxes", "take", "take_along_axis", "transpose", "tril", "triu",
    "unravel_index", "vsplit", "vstack",
]  # fmt: skip


def ravel(x: Any) -> Tensor:
    """The elements along one axis: a view if they are contiguous, and otherwise a copy."""
    return ops.ravel(asarray(x))


def squeeze(a: Any, axis: Axes = None) -> Tensor:
    """A view without those of the given axes (by default, all) that have size 1."""
    return ops.squeeze(asarray(a), axis)


def expand_dims(a: Any, axis: int | Sequence[int]) -> Tensor:
    """A view with new axes of size 1, at these positions of the result."""
    x, given = asarray(a), check.integers("axis", axis)
    for each in check.axes(given, x.ndim + len(given)) if given else ():
        x = ops.unsqueeze(x, each)
    return x


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    """A view with the axes in the given order, by default reversed."""
    return asarray(a).transpose(axes)


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    return ops.swapaxes(asarray(x), axis1, axis2)


def moveaxis(a: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with some axes moved to new positions."""
    return ops.movedim(asarray(a), source, destination)


def rollaxis(x: Any, axis: int, start: int = 0) -> Tensor:
    """A view with an axis moved to before the one at `start`."""
    x = asarray(x)
    axis, start = check.axis(axis, x.ndim), start if start == x.ndim else check.axis(start, x.ndim)
    return ops.movedim(x, axis, start - (axis < start))


def flip(m: Any, axis: Axes = None) -> Tensor:
    """A copy with the given axes, by default all, reversed."""
    x = asarray(m)
    return ops.flip(x, range(x.ndim) if axis is None else check.integers("axis", axis))


def flipud(m: Any) -> Tensor:
    """A copy with axis 0 reversed."""
    return ops.flipud(asarray(m))


def fliplr(m: Any) -> Tensor:
    """A copy with axis 1 reversed."""
    return ops.fliplr(asarray(m))


def rot90(a: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Turn by `k` quarters, from the first of two axes towards the second."""
    return ops.rot90(asarray(a), k, axes)


def _each(function: Callable[[Tensor], Tensor], arrays: Sequence[Any]) -> Any:
    results = [function(asarray(each)) for each in arrays]
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: Any) -> Any:
    """Each array with one axis or more."""
    return _each(ops.atleast_1d, arys)


def atleast_2d(*arys: Any) -> Any:
    """Each array with two axes or more."""
    return _each(ops.atleast_2d, arys)


def atleast_3d(*arys: Any) -> Any:
    """Each array with three axes or more."""
    return _each(ops.atleast_3d, arys)


def broadcast_to(array: Any, shape: Size) -> Tensor:
    """A copy, repeated along new axes and axes of size 1."""
    return ops.broadcast_to(asarray(array), check.shape(shape))


def broadcast_arrays(*args: Any) -> list[Tensor]:
    """Each array, broadcast to the shape of all."""
    arrays = [asarray(each) for each in args]
    return [broadcast_to(x, check.broadcast(*[each.shape for each in arrays])) for x in arrays]


def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    """Join two arrays along an axis, or as flat vectors."""
    return concatenate([arr, values], axis)


def hstack(tup: Any) -> Tensor:
    """Join along axis 1, or vectors end to end."""
    return ops.hstack(promoted_arrays(tup))


def vstack(tup: Any) -> Tensor:
    """Join along axis 0, with vectors as rows."""
    return ops.vstack(promoted_arrays(tup))


def dstack(tup: Any) -> Tensor:
    """Join along axis 2."""
    return ops.dstack(promoted_arrays(tup))


def column_stack(tup: Any) -> Tensor:
    """Join along axis 1, with vectors as columns."""
    return ops.column_stack(promoted_arrays(tup))


def array_split(x: Any, indices_or_sections: Size, axis: int = 0) -> list[Tensor]:
    """Like `split`, but the parts need not be equal."""
    return list(ops.tensor_split(asarray(x), indices_or_sections, axis))


def vsplit(x: Any, indices_or_sections: Size) -> list[Tensor]:
    """`split` along axis 0."""
    return split(x, indices_or_sections, 0)


def hsplit(x: Any, indices_or_sections: Size) -> list[Tensor]:
    """`split` along axis 1, or along a vector."""
    return split(x, indices_or_sections, int(asarray(x).ndim > 1))


def dsplit(x: Any, indices_or_sections: Size) -> list[Tensor]:
    """`split` along axis 2."""
    return split(x, indices_or_sections, 2)


def repeat(a: Any, repeats: Size, axis: int | None = None) -> Tensor:
    """Repeat each entry of an axis, or of the flat array, in place."""
    return ops.repeat_interleave(asarray(a), repeats, axis)


def diag(v: Any, k: int = 0) -> Tensor:
    """Diagonal k of a matrix, or a matrix with a vector as that diagonal."""
    return asarray(v).diag(k)


def diagflat(v: Any, k: int = 0) -> Tensor:
    """A matrix with all the elements as diagonal k."""
    return ops.diagflat(asarray(v), k)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A view of a diagonal of two axes, which a last axis replaces."""
    return ops.diagonal(asarray(a), offset, axis1, axis2)


def _as_matrices(m: Any) -> Tensor:
    x = asarray(m)
    return broadcast_to(x, x.shape * 2) if x.ndim == 1 else x


def tril(m: Any, k: int = 0) -> Tensor:
    """Zero what lies above diagonal k."""
    return ops.tril(_as_matrices(m), k)


def triu(m: Any, k: int = 0) -> Tensor:
    """Zero what lies below diagonal k."""
    return ops.triu(_as_matrices(m), k)


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "clip") -> Tensor:
    """The entries of an axis, or of the flat array, that the indices name. See `Tensor.take`."""
    return asarray(a).take(asarray(indices), axis, mode)


def take_along_axis(arr: Any, indices: Any, axis: int | None) -> Tensor:
    """For each index, the array at the same place but for one axis. The other axes broadcast."""
    x, index = ravel(arr) if axis is None else asarray(arr), asarray(indices)
    if x.ndim != index.ndim:
        raise check.error(ValueError, f"shapes {x.shape} and {index.shape} must have as many axes.")
    x, index = (ops.movedim(each, axis or 0, 0) for each in (x, index))
    rest = check.broadcast(x.shape[1:], index.shape[1:])
    x, index = (broadcast_to(each, each.shape[:1] + rest) for each in (x, index))
    return ops.movedim(ops.gather_elements(x, 0, index), 0, axis or 0)


def _within(index: Any, size: int, mode: str) -> Tensor:
    places = as_index(asarray(index))
    if check.choice("mode", mode, ("clip", "wrap", "raise")) == "raise":
        return CheckLabels(size)(places)
    return places % size if mode == "wrap" else ops.clamp(places, 0, size - 1)


def choose(a: Any, choices: Any, mode: str = "clip") -> Tensor:
    """At each place, the choice that `a` names. One that does not exist is clipped, wrapped round, or an error."""
    index, *options = broadcast_arrays(_within(a, len(choices), mode), *promoted_arrays(choices))
    return ops.gather_elements(ops.stack(options), 0, index[None])[0]


def _steps(shape: tuple[int, ...], order: str) -> list[int]:
    is_c_order = check.choice("order", order, "CF") == "C"
    return [math.prod(shape[axis + 1 :] if is_c_order else shape[:axis]) for axis in range(len(shape))]


def ravel_multi_index(multi_index: Any, dims: Size, mode: str | Sequence[str] = "clip", order: str = "C") -> Tensor:
    """The flat positions of coordinates. They are float32, as in MindSpore, unless `dims` needs int64 to be exact."""
    shape = check.integers("dims", dims, minimum=1)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if not len(multi_index) == len(shape) == len(modes):
        raise check.error(ValueError, f"shape {shape} needs a coordinate and a mode for each axis.")
    axes = zip(multi_index, shape, modes, _steps(shape, order), strict=True)
    flat = sum([_within(index, size, each) * step for index, size, each, step in axes])
    return ops.cast(flat, dtypes.float32 if math.prod(shape) <= 2**24 else dtypes.int64)


def unravel_index(indices: Any, shape: Size, order: str = "C") -> tuple[Tensor, ...]:
    """The coordinates of flat positions."""
    sizes, given = check.integers("shape", shape, minimum=1), asarray(indices)
    flat = _within(given, math.prod(sizes), "raise")
    return tuple([(flat // step % n).astype(given.dtype) for n, step in zip(sizes, _steps(sizes, order), strict=True)])


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Call a function on each vector along an axis. The axes of its results replace that one."""
    x = ops.movedim(asarray(arr), axis, -1)
    results = ops.stack([asarray(func1d(row, *args, **kwargs)) for row in x.reshape(-1, x.shape[-1])])
    first, count = check.axis(axis, x.ndim), results.ndim - 1
    return ops.movedim(results.reshape(x.shape[:-1] + results.shape[1:]), range(-count, 0), range(first, first + count))


def apply_over_axes(func: Callable[[Tensor, int], Tensor], a: Any, axes: int | Sequence[int]) -> Tensor:
    """Call `func(array, axis)` for each axis in turn. One that it drops comes back with size 1."""
    x = asarray(a)
    for axis in [check.axis(each, x.ndim) for each in check.integers("axes", axes)]:
        result = func(x, axis)
        if x.ndim - result.ndim not in (0, 1):
            raise check.error(ValueError, f"the function turned shape {x.shape} into {result.shape}.")
        x = result if result.ndim == x.ndim else ops.unsqueeze(result, axis)
    return x


_STATISTICS: dict[str, Callable[[Tensor], Tensor]] = {
    "maximum": lambda x: ops.amax(x, 0),
    "minimum": lambda x: ops.amin(x, 0),
    "mean": lambda x: ops.mean(x, 0),
    "median": lambda x: ops.quantile(x, 0.5, 0),
}


def _pairs(name: str, value: Any, count: int) -> Any:
    try:
        return np.broadcast_to(np.asarray(value), (count, 2)).tolist()
    except ValueError:
        raise check.error(
            ValueError, f"{name} must be one value, a pair, or a pair for each of {count} axes."
        ) from None


def _odd_reflection(x: Tensor, width: int, skip: int) -> Tensor:
    """What goes before x. Each turn mirrors what there is about its first value."""
    whole, period = x, len(x) - skip
    while len(whole) < len(x) + width:
        part = whole[skip : skip + period].flip([0]) if period else whole[:1]
        whole = ops.cat([2 * whole[:1] - part, whole])
    return whole[len(whole) - len(x) - width : len(whole) - len(x)]


def _margin(x: Tensor, width: int, mode: str, setting: Any) -> Tensor:
    """What goes before axis 0."""
    if mode in ("reflect", "symmetric"):
        return _odd_reflection(x, width, int(mode == "reflect"))
    if mode == "linear_ramp":
        return linspace(setting, x[0], width, False, False, x.dtype)
    if mode in _STATISTICS:
        setting = _STATISTICS[mode](x[:setting].astype(dtypes.float64))
        setting = ops.round(setting) if dtypes.is_integer(x.dtype) else setting
    return broadcast_to(asarray(setting, x.dtype), (width, *x.shape[1:]))


def pad(
    arr: Any,
    pad_width: Any,
    mode: str = "constant",
    stat_length: Any = None,
    constant_values: Any = 0,
    end_values: Any = 0,
    reflect_type: str = "even",
) -> Tensor:
    """Pad each axis by (before, after), with NumPy's modes. "empty" gives zeros; a function is no mode here."""
    x, copying = asarray(arr), ("edge", "wrap", "reflect", "symmetric")
    check.choice("mode", mode, ("constant", "empty", "linear_ramp", *copying, *_STATISTICS))
    is_odd = check.choice("reflect_type", reflect_type, ("even", "odd")) == "odd" and mode in copying[2:]
    given = {"constant": constant_values, "linear_ramp": end_values}.get(
        mode, stat_length if mode in _STATISTICS else 0
    )
    settings = _pairs("the values", given, x.ndim)
    widths = [check.shape(pair, "pad_width") for pair in _pairs("pad_width", pad_width, x.ndim)]
    check_room([size + before + after for size, (before, after) in zip(x.shape, widths, strict=True)], x.dtype)
    for axis, (before, after) in enumerate(widths):
        rows = ops.movedim(x, axis, 0)
        if mode not in ("constant", "empty") and before + after and not len(rows):
            raise check.error(ValueError, f"axis {axis} of shape {x.shape} is empty, so {mode!r} has nothing to use.")
        if mode in copying and not is_odd:
            rows = ops.gather(rows, padded_places(len(rows), before, after, mode), 0)
        else:
            end = _margin(rows.flip([0]), after, mode, settings[axis][1]).flip([0])
            rows = ops.cat([_margin(rows, before, mode, settings[axis][0]), rows, end])
        x = ops.movedim(rows, 0, axis)
    return x
