"""Making and rearranging tensors, with NumPy's signatures."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.base import check, tree
from sporo._core.dispatch.bind import constant
from sporo._core.tensor import dtypes
from sporo._core.tensor.limits import require_fit
from sporo._core.tensor.spec import MAX_DIMENSIONS
from sporo.common._tensor.tensor import Tensor
from sporo.ops._arrays.creation import Size

__all__ = [
    "arange", "array", "asarray", "concatenate", "eye", "full", "linspace", "ones", "reshape", "roll", "split",
    "stack", "tensordot", "tile", "where", "zeros",
]  # fmt: skip

_NARROWER = {dtypes.int64: dtypes.int32, dtypes.float64: dtypes.float32}


def as_dtype(dtype: Any) -> Any:
    """Python's own types, and their names, mean 32 bits here."""
    if dtype is None:
        return None
    is_python = dtype is int or dtype is float or (isinstance(dtype, str) and dtype in ("int", "float"))
    return _NARROWER[dtypes.as_dtype(dtype)] if is_python else dtypes.as_dtype(dtype)


def asarray(a: Any, dtype: Any = None) -> Tensor:
    """A tensor from numbers, arrays or tensors, perhaps nested. A tensor of the right dtype is returned as it is."""
    if isinstance(a, Tensor):
        return a if dtype is None else ops.cast(a, as_dtype(dtype))
    if dtype is not None:
        return Tensor(a, as_dtype(dtype))
    made = Tensor(a)
    has_own_type = any(isinstance(leaf, Tensor | np.ndarray | np.generic) for leaf in tree.leaves(a))
    return made if has_own_type or made.dtype not in _NARROWER else Tensor(a, _NARROWER[made.dtype])


def operands(*values: Any) -> list[Any]:
    """As tensors. Beside an array, a Python number stays one, so that it does not widen the result."""
    has_array = not all(isinstance(each, int | float) for each in values)
    return [each if has_array and isinstance(each, int | float) else asarray(each) for each in values]


def finished(result: Tensor, dtype: Any) -> Tensor:
    return result if dtype is None else ops.cast(result, as_dtype(dtype))


def array(obj: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Tensor:
    """Like `asarray`, but a copy, with leading axes added up to `ndmin`.

    >>> ms.numpy.array([1, 2], ndmin=2)
    Tensor(shape=[1, 2], dtype=Int32, value=
    [[1, 2]])
    """
    x = asarray(obj, dtype)
    if ndmin > MAX_DIMENSIONS:
        raise check.error(ValueError, f"a tensor has at most {MAX_DIMENSIONS} dimensions, not {ndmin}.")
    x = x.copy() if copy and x is obj else x
    return x if x.ndim >= ndmin else x.reshape((1,) * (ndmin - x.ndim) + x.shape)


def zeros(shape: Size, dtype: Any = dtypes.float32) -> Tensor:
    """Zeros."""
    return ops.zeros(shape, as_dtype(dtype))


def ones(shape: Size, dtype: Any = dtypes.float32) -> Tensor:
    """Ones."""
    return ops.ones(shape, as_dtype(dtype))


def full(shape: Size, fill_value: Any, dtype: Any = None) -> Tensor:
    """A value, or an array of them, broadcast to a shape."""
    return ops.broadcast_to(asarray(fill_value, dtype), check.shape(shape))


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = dtypes.float32) -> Tensor:
    """An N by M matrix with ones on diagonal k, counted upwards from the main one."""
    return ops.tril(ops.triu(ones((N, N if M is None else M), dtype), k), k)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    """Numbers from `start` up to but not including `stop`."""
    numbers = ops.arange(start, stop, 1 if step is None else step, dtype=as_dtype(dtype))
    return numbers if dtype is not None or numbers.dtype not in _NARROWER else arange(start, stop, step, dtypes.int32)


def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    """`num` evenly spaced numbers, or arrays, along `axis`, and with `retstep` their spacing."""
    first, last, dtype = (
        asarray(start, dtypes.float64),
        asarray(stop, dtypes.float64),
        as_dtype(dtype) or dtypes.float32,
    )
    require_fit(dtype, start, *[stop] * bool(endpoint))
    gaps, span = check.integer("num", num, minimum=0) - bool(endpoint), last - first
    steps = constant(np.arange(num, dtype=np.float64).reshape(-1, *[1] * span.ndim))
    numbers = ops.movedim(first + steps * span / max(gaps, 1), 0, axis)
    numbers = ops.cast(ops.floor(numbers) if dtypes.is_integer(dtype) else numbers, dtype)
    return (
        (numbers, ops.cast(span / gaps if gaps > 0 else span * np.nan, dtypes.floating(dtype))) if retstep else numbers
    )


def promoted_arrays(arrays: Any) -> list[Tensor]:
    parts = [asarray(each) for each in arrays]
    dtype = dtypes.promote_all([part.dtype for part in parts])
    return [ops.cast(part, dtype) for part in parts]


def concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    """Join arrays along an axis that they have, or with None as flat vectors. Their dtypes promote."""
    return ops.cat([part.ravel() if axis is None else part for part in promoted_arrays(arrays)], axis or 0)


def stack(arrays: Any, axis: int = 0) -> Tensor:
    """Join arrays along a new axis. Their dtypes promote."""
    return ops.stack(promoted_arrays(arrays), axis)


def split(x: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut an axis into a number of equal parts, or at the given positions."""
    x = asarray(x)
    if not isinstance(indices_or_sections, tuple | list):
        return list(ops.Split(axis, check.integer("the number of parts", indices_or_sections))(x))
    before = (slice(None),) * check.axis(axis, x.ndim)
    return [x[(*before, slice(*pair))] for pair in itertools.pairwise([0, *indices_or_sections, None])]


def reshape(x: Tensor, new_shape: Size) -> Tensor:
    """Another shape, in which one size may be -1. It is a view wherever NumPy's is."""
    return ops.reshape(asarray(x), new_shape)


def roll(a: Tensor, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    """Move entries along axes, and those that fall off round to the start."""
    shifts = check.integers("shift", shift)
    if axis is None:
        return ops.roll(asarray(a), sum(shifts))
    axes = check.integers("axis", axis)
    return ops.roll(
        asarray(a), shifts * len(axes) if len(shifts) == 1 else shifts, axes * len(shifts) if len(axes) == 1 else axes
    )


def tile(a: Tensor, reps: Size) -> Tensor:
    """Repeat the whole array along each axis."""
    return ops.tile(asarray(a), check.shape(reps, "reps"))


def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    """Sum products over pairs of axes: a's last n with b's first n, or those of two lists."""
    left, right = promoted_arrays([a, b])
    return ops.tensor_dot(left, right, axes)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where the condition is non-zero and `y` elsewhere; with neither, the coordinates where it is."""
    if x is None and y is None:
        return ops.nonzero(asarray(condition), as_tuple=True)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither.")
    return ops.where(asarray(condition, dtypes.bool_), *operands(x, y))
