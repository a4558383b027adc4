"""New tensors from shapes and numbers."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import below, same
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import gather
from sporo._core.primitives.shape import Diagonal, reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.limits import require_fit
from sporo._core.tensor.spec import check_room
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import common_type, converted

__all__ = [
    "Eye", "Fill", "FillV2", "Fills", "LinSpace", "LogSpace", "Ones", "OnesLike", "Range", "ScalarToArray",
    "ScalarToTensor", "TupleToArray", "Zeros", "ZerosLike", "arange", "eye", "fill", "fills", "full", "full_like",
    "linspace", "logspace", "ones", "ones_like", "range", "scalar_to_array", "scalar_to_tensor", "tuple_to_array",
    "zeros", "zeros_like",
]  # fmt: skip

Size = int | Sequence[int]


def dtype_or(dtype: Any, default: Type) -> Type:
    return default if dtype is None else dtypes.as_dtype(dtype)


@fused
def fill(type: Type, shape: Size, value: Any) -> Tensor:
    """A new tensor of dtype `type` and the given shape, with `value` in every element.

    `value` is a number or a tensor of one element. A number that the dtype cannot hold is an OverflowError.

    >>> ops.fill(ms.int32, (2, 2), 7).tolist()
    [[7, 7], [7, 7]]
    """
    if not isinstance(value, int | float) and np.size(value) != 1:
        raise check.error(ValueError, f"the value must be one number, not shape {np.shape(value)}.")
    value = reshape(as_tensor(value, dtypes.as_dtype(type)), ()) if isinstance(value, Box | list | tuple) else value
    return E.full(check.shape(shape), value, dtypes.as_dtype(type))


class FillV2(Primitive):
    """A tensor of a shape, with one value everywhere, in that value's dtype."""

    def __call__(self, shape: Any, value: Tensor) -> Tensor:
        return fill(as_tensor(value).dtype, shape, value)


class Fill(Primitive, calls=fill):
    def __call__(self, dtype: Type, dims: Sequence[int], x: Any) -> Tensor:
        return fill(dtype, dims, x)


@fused
def full(size: Size, fill_value: Any, *, dtype: Type | None = None) -> Tensor:
    """A new tensor of shape `size`, with `fill_value` in every element.

    Unless a dtype is given, an int or a bool gives int64 and a float gives float32.

    >>> ops.full((2, 2), 0.5).tolist()
    [[0.5, 0.5], [0.5, 0.5]]
    """
    natural = dtypes.float32 if isinstance(fill_value, float) else as_tensor(fill_value).dtype
    return fill(dtype_or(dtype, dtypes.int64 if isinstance(fill_value, bool) else natural), size, fill_value)


@fused
def zeros(size: Size, dtype: Type | None = None) -> Tensor:
    """A new tensor of zeros. `size` is its shape, or the length of a vector. The dtype defaults to float32.

    >>> ops.zeros((2, 1)).tolist()
    [[0.0], [0.0]]
    """
    return E.full(check.shape(size), 0, dtype_or(dtype, dtypes.float32))


class Zeros(Primitive):
    __call__ = staticmethod(zeros)


@fused
def ones(shape: Size, dtype: Type | None = None) -> Tensor:
    """A new tensor of ones. `shape` may also be the length of a vector. The dtype defaults to float32.

    >>> ops.ones((1, 2), ms.int32).tolist()
    [[1, 1]]
    """
    return E.full(check.shape(shape), 1, dtype_or(dtype, dtypes.float32))


class Ones(Primitive):
    __call__ = staticmethod(ones)


@fused
def full_like(input: Tensor, fill_value: Any, *, dtype: Type | None = None) -> Tensor:
    """A new tensor with `fill_value` in every element, in the input's shape and, by default, its dtype.

    >>> ops.full_like(Tensor([1.0, 2.0]), 7).tolist()
    [7.0, 7.0]
    """
    x = as_tensor(input)
    return fill(dtype_or(dtype, x.dtype), x.shape, fill_value)


@fused
def zeros_like(input: Tensor, *, dtype: Type | None = None) -> Tensor:
    """A new tensor of zeros, in the input's shape and, by default, its dtype.

    >>> ops.zeros_like(Tensor([[1, 2]])).tolist()
    [[0, 0]]
    """
    return full_like(input, 0, dtype=dtype)


class ZerosLike(Primitive, calls=zeros_like):
    def __call__(self, x: Tensor) -> Tensor:
        return zeros_like(x)


@fused
def ones_like(input: Tensor, *, dtype: Type | None = None) -> Tensor:
    """A new tensor of ones, in the input's shape and, by default, its dtype.

    >>> ops.ones_like(Tensor([[5, 6]])).tolist()
    [[1, 1]]
    """
    return full_like(input, 1, dtype=dtype)


class OnesLike(Primitive, calls=ones_like):
    def __call__(self, x: Tensor) -> Tensor:
        return ones_like(x)


@fused
def eye(n: int, m: int | None = None, dtype: Type | None = None) -> Tensor:
    """An n by m matrix with ones on its diagonal and zeros elsewhere. By default it is square and float32.

    >>> ops.eye(2, 3, ms.int32).tolist()
    [[1, 0, 0], [0, 1, 0]]
    """
    n, m = check.shape((n, n if m is None else m))
    check_room((n, m), dtype := dtype_or(dtype, dtypes.float32))
    if below(2**16, n * m):  # zeros are written sooner than positions are compared, but a loop could not take them in
        return Diagonal(0).among_zeros(E.full((), 1, dtype), (n, m))
    return E.cast(E.eq(reshape(gather.counting(n), (n, 1)), gather.counting(m)), dtype)


class Eye(Primitive):
    __call__ = staticmethod(eye)


@fused
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Type | None = None) -> Tensor:
    """Numbers from `start` up to but not including `end`: int64 if all three are integers, or else float32.

    >>> ops.arange(1, 8, 3).tolist()
    [1, 4, 7]
    """
    given = (0, start, step) if end is None else (start, end, step)
    numbers = [each.item() if isinstance(each, Box | np.generic) else each for each in given]  # type: ignore[union-attr]
    numbers = [float(each) if isinstance(each, float) else check.integer("a bound", each) for each in numbers]
    if not numbers[2] or not all(-math.inf < each < math.inf for each in numbers):
        raise check.error(ValueError, f"start, end and step must be finite, and step not 0, but are {numbers}.")
    natural = dtypes.int64 if all(isinstance(each, int) for each in numbers) else dtypes.float32
    check_room((max(math.floor((numbers[1] - numbers[0]) / numbers[2]), 0),), dtypes.int64)
    (first, last, step), dtype = numbers, dtype_or(dtype, natural)
    if natural is dtypes.int64:
        count, computed = max(-((first - last) // step), 0), dtypes.int64
    else:  # the count and the step that NumPy would have
        count, computed = max(math.ceil((last - first) / step), 0), dtype if dtype is natural else dtypes.float64
        step = (first + step) - first
    ends = [] if same(count, 0) else [first, first + (count - 1) * step]
    require_fit(dtype, *ends)
    if natural is dtypes.int64 and any(
        below(2**63 - 1, abs(each)) for each in (step, *ends, first)
    ):  # beyond the kernel's numbers
        return constant(np.array(builtins.range(first, last, step), dtypes.numpy_type(dtype)))
    return E.cast(gather.ramp(first, step, count, computed), dtype)


def range(start: Any, end: Any, step: Any, maxlen: int = 1000000) -> Tensor:
    """`arange`, for at most `maxlen` numbers. Bounds that are tensors give their dtype."""
    dtype = common_type(start, end, step) if any(isinstance(each, Box) for each in (start, end, step)) else None
    numbers = arange(start, end, step, dtype=dtype)
    if numbers.size > check.integer("maxlen", maxlen, minimum=1):
        raise check.error(ValueError, f"the range has {numbers.size} numbers, but maxlen is {maxlen}.")
    return numbers


class Range(Primitive, calls=range):
    def __init__(self, maxlen: int = 1000000) -> None:
        self.maxlen = maxlen

    def __call__(self, start: Any, end: Any, step: Any) -> Tensor:
        return range(start, end, step, self.maxlen)


@fused
def linspace(start: Any, end: Any, steps: int) -> Tensor:
    """A vector of `steps` evenly spaced numbers from `start` to `end`, both included.

    It is float32, unless a bound is a tensor of another floating dtype.

    >>> ops.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    dtype = dtypes.floating(dtypes.promote_all([each.dtype for each in (start, end) if isinstance(each, Box)]))  # type: ignore[attr-defined]
    return evenly_spaced(start, end, steps, dtype)


def evenly_spaced(start: Any, end: Any, steps: int, dtype: Type) -> Tensor:
    steps = check.integer("steps", steps, minimum=0)
    first, last = fill(dtypes.float64, (), start), fill(dtypes.float64, (), end)
    return _between(first, last, gather.ramp(0, 1, steps, dtypes.float64), dtype)


@fused
def _between(first: Tensor, last: Tensor, counts: Tensor, dtype: Type) -> Tensor:
    """A function apart, so that it is one loop even where the counts are too many to keep as a constant."""
    share = counts / max(counts.size - 1, 1)
    return E.cast(first * (1 - share) + last * share, dtype)


class LinSpace(Primitive):
    __call__ = staticmethod(linspace)


@fused
def logspace(start: Any, end: Any, steps: int, base: float = 10, *, dtype: Type = dtypes.float32) -> Tensor:
    """`base` to the power of `steps` evenly spaced numbers from `start` to `end`."""
    return E.cast(E.power(base, linspace(converted(start, dtypes.float64), end, steps)), dtypes.as_dtype(dtype))


class LogSpace(Primitive, calls=logspace):
    def __init__(self, steps: int = 10, base: float = 10, dtype: Type = dtypes.float32) -> None:
        self.steps, self.base, self.dtype = steps, base, dtype

    def __call__(self, start: Any, end: Any) -> Tensor:
        return logspace(start, end, self.steps, self.base, dtype=self.dtype)


def tuple_to_array(input_x: Sequence[float]) -> Tensor:
    """A vector from a tuple of Python numbers: int32 if all are integers, and otherwise float32.

    >>> ops.tuple_to_array((1, 2.5)).tolist()
    [1.0, 2.5]
    """
    return constant(input_x, dtypes.int32 if all(isinstance(each, int) for each in input_x) else dtypes.float32)


class TupleToArray(Primitive):
    __call__ = staticmethod(tuple_to_array)


def scalar_to_tensor(input_x: float, dtype: Type = dtypes.float32) -> Tensor:
    """A 0-d tensor."""
    return fill(dtype, (), input_x)


class ScalarToArray(Primitive):
    __call__ = staticmethod(scalar_to_tensor)


class ScalarToTensor(Primitive):
    __call__ = staticmethod(scalar_to_tensor)


def fills(x: Tensor, value: Any) -> Tensor:
    """A new tensor like `x`, with one value everywhere.

    >>> ops.fills(Tensor([1, 2]), 7).tolist()
    [7, 7]
    """
    return full_like(x, value)


class Fills(Primitive):
    __call__ = staticmethod(fills)


scalar_to_array = scalar_to_tensor
