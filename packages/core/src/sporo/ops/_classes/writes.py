"""Operator classes that write by index. Nothing needs a lock, so `use_locking` has no effect."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops import _gather, _scatter
from sporo.ops._primitive import Primitive
from sporo.ops._rare_math import largest_finite
from sporo.ops._state import assign

__all__ = [
    "IndexAdd", "IndexPut", "InplaceAdd", "InplaceIndexAdd", "InplaceSub", "InplaceUpdateV2", "MaskedScatter",
    "ScatterAdd", "ScatterNdAdd", "ScatterNdUpdate", "ScatterUpdate", "SparseToDense", "TensorScatterElements",
    "UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd",
]  # fmt: skip


class ScatterAdd(Primitive):
    """Calls `ops.scatter_add`."""

    def __init__(self, use_locking: bool = False) -> None:
        self.use_locking = use_locking

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return _scatter.scatter_add(input_x, indices, updates)


class ScatterUpdate(ScatterAdd):
    """Calls `ops.scatter_update`."""

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return _scatter.scatter_update(input_x, indices, updates)


class ScatterNdAdd(ScatterAdd):
    """`ops.tensor_scatter_add`, in place."""

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return assign(input_x, _gather.tensor_scatter_add(input_x, indices, updates))


class ScatterNdUpdate(ScatterAdd):
    """`ops.tensor_scatter_update`, in place."""

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return assign(input_x, _gather.tensor_scatter_update(input_x, indices, updates))


class TensorScatterElements(Primitive):
    """Calls `ops.tensor_scatter_elements`."""

    def __init__(self, axis: int = 0, reduction: str = "none") -> None:
        self.axis, self.reduction = axis, reduction

    def __call__(self, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return _gather.tensor_scatter_elements(data, indices, updates, self.axis, self.reduction)


class MaskedScatter(Primitive):
    """A copy with the first elements of `source`, in order, where a Bool mask holds."""

    __call__ = staticmethod(_scatter.masked_scatter)


class IndexAdd(Primitive):
    """Calls `ops.index_add`."""

    def __init__(self, axis: int, use_lock: bool = True, check_index_bound: bool = True) -> None:
        self.axis = axis

    def __call__(self, x: Tensor, indices: Tensor, y: Tensor) -> Tensor:
        return _scatter.index_add(x, indices, y, self.axis)


class InplaceIndexAdd(IndexAdd):
    """The same as `IndexAdd`."""


class InplaceAdd(Primitive):
    """A copy, despite the name, with values added to the rows `indices`."""

    def __init__(self, indices: int | Sequence[int]) -> None:
        self.indices = check.integers("indices", indices)

    def __call__(self, x: Tensor, input_v: Tensor) -> Tensor:
        return _scatter.put_entries(x, 0, self.indices, input_v, adds=True)


class InplaceSub(InplaceAdd):
    """A copy, despite the name, with values subtracted from the rows `indices`."""

    def __call__(self, x: Tensor, input_v: Tensor) -> Tensor:
        return super().__call__(x, E.neg(input_v))


class InplaceUpdateV2(Primitive):
    """A copy, despite the name, with the rows `indices` replaced."""

    def __call__(self, x: Tensor, indices: Any, v: Tensor) -> Tensor:
        return _scatter.put_entries(x, 0, indices, v, adds=False)


class IndexPut(Primitive):
    """A copy of x1 with x2 put, or with `accumulate` added, at `x1[tuple(indices)]`."""

    def __init__(self, accumulate: int = 0) -> None:
        self.accumulate = check.choice("accumulate", accumulate, (0, 1))

    def __call__(self, x1: Tensor, x2: Tensor, indices: Sequence[Tensor]) -> Tensor:
        return _scatter.index_put(x1, indices, x2, bool(self.accumulate))


class SparseToDense(Primitive):
    """Zeros of a shape, with values at the coordinates that are the rows of `indices`."""

    def __call__(self, indices: Tensor, values: Tensor, sparse_shape: Sequence[int]) -> Tensor:
        zeros = E.full(check.shape(sparse_shape, "sparse_shape"), 0, as_tensor(values).dtype)
        return _gather.tensor_scatter_update(zeros, indices, values)


def _finite_range(dtype: Type) -> tuple[Any, Any]:
    if dtype.is_floating_point:
        return -largest_finite(dtype), largest_finite(dtype)
    if not dtypes.is_integer(dtype):
        raise check.error(TypeError, f"the values must be real numbers, not {dtype}.")
    limits = np.iinfo(dtypes.numpy_type(dtype))
    return limits.min, limits.max


def _segment_extreme(x: Tensor, ids: Tensor, count: int, largest: bool) -> Tensor:
    x = as_tensor(x)
    end = _finite_range(x.dtype)[not largest]
    start = math.copysign(math.inf, end) if x.dtype.is_floating_point else end
    members = _scatter.unsorted_segment_sum(E.full(x.shape, 1, dtypes.int64), ids, count)
    return E.where(
        members > 0, _scatter.reduce_segments(x, ids, count, start, E.maximum if largest else E.minimum), end
    )


class UnsortedSegmentMax(Primitive):
    """The largest entry for each id. A segment with none holds the dtype's lowest number."""

    def __call__(self, input_x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
        return _segment_extreme(input_x, segment_ids, num_segments, largest=True)


class UnsortedSegmentMin(Primitive):
    """The smallest entry for each id. A segment with none holds the dtype's highest number."""

    def __call__(self, input_x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
        return _segment_extreme(input_x, segment_ids, num_segments, largest=False)


class UnsortedSegmentProd(Primitive):
    """The product of the entries for each id."""

    def __call__(self, input_x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
        return _scatter.reduce_segments(input_x, segment_ids, num_segments, 1, E.mul)
