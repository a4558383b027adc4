"""Making and rearranging tensors, with NumPy's signatures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.base import check, tree
from sporo._core.dispatch.bind import constant
from sporo._core.dispatch.fusing import fused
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
    """A tensor from numbers, arrays or tensors, which may be nested in lists.

    Python's ints give int32 and its floats float32, while arrays and tensors keep their dtype. A tensor that already
    has the right dtype is returned as it is.

    >>> x = ms.numpy.asarray([[1, 2]])
    >>> print(x.shape, x.dtype)
    (1, 2) Int32
    """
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
    """A new tensor of zeros. `shape` may also be the length of a vector.

    >>> ms.numpy.zeros((1, 2)).tolist()
    [[0.0, 0.0]]
    """
    return ops.zeros(shape, as_dtype(dtype))


def ones(shape: Size, dtype: Any = dtypes.float32) -> Tensor:
    """A new tensor of ones. `shape` may also be the length of a vector.

    >>> ms.numpy.ones(2, "int32").tolist()
    [1, 1]
    """
    return ops.ones(shape, as_dtype(dtype))


def full(shape: Size, fill_value: Any, dtype: Any = None) -> Tensor:
    """A new tensor filled with `fill_value`, which is a number or an array that broadcasts to `shape`.

    The dtype defaults to the one that `asarray` gives the value.

    >>> ms.numpy.full((2, 2), [1, 2]).tolist()
    [[1, 2], [1, 2]]
    """
    return ops.broadcast_to(asarray(fill_value, dtype), check.shape(shape))


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = dtypes.float32) -> Tensor:
    """An N by M matrix, by default square, with ones on diagonal `k` and zeros elsewhere.

    0 is the main diagonal. Positive numbers name those above it, and negative numbers those below.

    >>> ms.numpy.eye(2, 3, k=1).tolist()
    [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    return ops.tril(ops.triu(ones((N, N if M is None else M), dtype), k), k)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    """A vector of the numbers from `start` up to but not including `stop`, `step` apart.

    With one bound, it counts from 0. By default, integers give int32 and any float gives float32.

    >>> ms.numpy.arange(1, 8, 3).tolist()
    [1, 4, 7]
    """
    numbers = ops.arange(start, stop, 1 if step is None else step, dtype=as_dtype(dtype))
    return numbers if dtype is not None or numbers.dtype not in _NARROWER else arange(start, stop, step, dtypes.int32)


def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, by default float32.

    Without `endpoint`, they end one step before `stop`. With `retstep`, the result is a pair of the numbers and their
    spacing. If the bounds are arrays, the steps lie along a new axis, at position `axis`.

    >>> ms.numpy.linspace(0, 1, 4, endpoint=False).tolist()
    [0.0, 0.25, 0.5, 0.75]
    """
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


@fused
def concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    """Join arrays along an axis that they have. Their other sizes must agree, and their dtypes promote.

    With `axis=None`, they are flattened first.

    >>> ms.numpy.concatenate([Tensor([1, 2]), Tensor([0.5])]).tolist()
    [1.0, 2.0, 0.5]
    """
    return ops.cat([part.ravel() if axis is None else part for part in promoted_arrays(arrays)], axis or 0)


@fused
def stack(arrays: Any, axis: int = 0) -> Tensor:
    """Join arrays of one shape along a new axis, at position `axis` of the result. Their dtypes promote.

    >>> ms.numpy.stack([Tensor([1, 2]), Tensor([3, 4])], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    return ops.stack(promoted_arrays(arrays), axis)


def split(x: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut an axis into a list of views: into a number of equal parts, or before each of a list of positions.

    In `ops.split`, by contrast, the numbers are the sizes of the parts.

    >>> [part.tolist() for part in ms.numpy.split(ms.numpy.arange(5), [1, 3])]
    [[0], [1, 2], [3, 4]]
    """
    x = asarray(x)
    if not isinstance(indices_or_sections, tuple | list):
        return list(ops.Split(axis, check.integer("the number of parts", indices_or_sections))(x))
    return list(ops.tensor_split(x, indices_or_sections, axis))


def reshape(x: Tensor, new_shape: Size) -> Tensor:
    """Another shape, in which one size may be -1. It is a view wherever NumPy's is."""
    return ops.reshape(asarray(x), new_shape)


@fused
def roll(a: Any, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    """Move the entries of one axis or several on by `shift` places. Those that pass the end come round.

    With no axis, the elements move as if the array were flat. The shape stays the same.

    >>> ms.numpy.roll([[1, 2, 3], [4, 5, 6]], -1, axis=1).tolist()
    [[2, 3, 1], [5, 6, 4]]
    """
    shifts = check.integers("shift", shift)
    if axis is None:
        return ops.roll(asarray(a), sum(shifts))
    axes = check.integers("axis", axis)
    return ops.roll(
        asarray(a), shifts * len(axes) if len(shifts) == 1 else shifts, axes * len(shifts) if len(axes) == 1 else axes
    )


def tile(a: Any, reps: Size) -> Tensor:
    """Repeat the whole array `reps[i]` times along each axis i. One number repeats the last axis.

    If the shape and `reps` differ in length, the shorter gains leading ones.

    >>> ms.numpy.tile([1, 2], 2).tolist()
    [1, 2, 1, 2]
    """
    return ops.tile(asarray(a), check.shape(reps, "reps"))


def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    """Multiply two arrays and sum over pairs of their axes. The result has the other axes of `a`, then those of `b`.

    A number n pairs the last n axes of `a` with the first n of `b`. Two lists name the axes of each.

    >>> ms.numpy.tensordot(ops.ones((2, 3, 4)), ops.ones((3, 4))).tolist()
    [12.0, 12.0]
    """
    left, right = promoted_arrays([a, b])
    return ops.tensor_dot(left, right, axes)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where the condition is non-zero, and `y` elsewhere. All three broadcast.

    With neither `x` nor `y`, it gives the coordinates of the non-zero elements, as one vector for each axis.

    >>> ms.numpy.where([True, False], [1, 2], -1).tolist()
    [1, -1]
    """
    if x is None and y is None:
        return ops.nonzero(asarray(condition), as_tuple=True)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither.")
    return ops.where(asarray(condition, dtypes.bool_), *operands(x, y))
