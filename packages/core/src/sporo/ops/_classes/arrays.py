"""Operator classes that reduce, rearrange or draw tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops import _gather, _joining, _products, _random, _shape, _sorting
from sporo.ops import _reductions as R
from sporo.ops._math import cast, clamp, sqrt
from sporo.ops._norms import vector_norm
from sporo.ops._primitive import Primitive
from sporo.ops._reductions import Axes
from sporo.ops._statistics import exclusive_scan

__all__ = [
    "ArgMaxWithValue", "ArgMinWithValue", "Argmax", "Argmin", "BatchMatMul", "BroadcastTo", "Concat", "CumSum",
    "Gather", "L2Norm", "L2Normalize", "LpNorm", "MatMul", "OneHot", "Pad", "ReduceAll", "ReduceAny", "ReduceMax",
    "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "Sort", "Split", "Squeeze", "Stack", "StandardNormal",
    "StridedSlice", "TopK", "UniformReal", "Unstack",
]  # fmt: skip


class _Reduction(Primitive):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, keep_dims: bool = False) -> None:
        self.keep_dims = keep_dims

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        return type(self)._function(x, axis, self.keep_dims)


class ReduceAll(_Reduction):
    """Whether every value along the axes is non-zero."""

    def __call__(self, input: Tensor, axis: Axes = None) -> Tensor:
        return R.all(input, axis, self.keep_dims)


class ReduceAny(_Reduction):
    """Whether some value along the axes is non-zero."""

    _function = R.any


class ReduceMax(_Reduction):
    """The largest value along the axes."""

    _function = R.reduce_max


class ReduceMin(_Reduction):
    """The smallest value along the axes."""

    _function = R.reduce_min


class ReduceMean(_Reduction):
    """The mean along the axes."""

    _function = R.reduce_mean


class ReduceProd(_Reduction):
    """The product along the axes."""

    _function = R.reduce_prod


class ReduceSum(Primitive):
    """The sum along the axes. No axes mean all of them, or with `skip_mode` none."""

    def __init__(self, keep_dims: bool = False, skip_mode: bool = False) -> None:
        self.keep_dims, self.skip_mode = keep_dims, skip_mode

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        skips = self.skip_mode and axis is not None and not check.integers("axis", axis)
        return x if skips else R.reduce_sum(x, axis, self.keep_dims)


class Argmax(Primitive):
    """The position of the first largest value along an axis."""

    _operation = "max"

    def __init__(self, axis: int = -1, output_type: Type = dtypes.int32) -> None:
        self.axis, self.output_type = axis, check.choice("output_type", output_type, (dtypes.int32, dtypes.int64))

    def __call__(self, input_x: Tensor) -> Tensor:
        return cast(R.position_of(self._operation, input_x, self.axis, False), self.output_type)


class Argmin(Argmax):
    """The position of the first smallest value along an axis."""

    _operation = "min"


class ArgMaxWithValue(Primitive):
    """The positions of the largest values along an axis, and then those values."""

    _function = staticmethod(R.max)

    def __init__(self, axis: int = 0, keep_dims: bool = False) -> None:
        self.axis, self.keep_dims = axis, keep_dims

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor]:
        return self._function(input, self.axis, self.keep_dims)[::-1]


class ArgMinWithValue(ArgMaxWithValue):
    """The positions of the smallest values along an axis, and then those values."""

    _function = staticmethod(R.min)


class CumSum(Primitive):
    """The running sum. `exclusive` leaves out each entry's own value; `reverse` runs from the end."""

    def __init__(self, exclusive: bool = False, reverse: bool = False) -> None:
        self.exclusive, self.reverse = exclusive, reverse

    def __call__(self, input: Tensor, axis: int) -> Tensor:
        return exclusive_scan(input, axis, self.exclusive, self.reverse, 0, lambda x, axis: R.cumsum(x, axis, x.dtype))


class LpNorm(Primitive):
    """The p-norm along the axes, and at least `epsilon`."""

    def __init__(self, axis: Axes, p: float = 2, keep_dims: bool = False, epsilon: float = 1e-12) -> None:
        self.axis, self.p, self.keep_dims, self.epsilon = axis, p, keep_dims, epsilon

    def __call__(self, input: Tensor) -> Tensor:
        x = as_tensor(input)
        return cast(clamp(vector_norm(x, self.p, self.axis, self.keep_dims), self.epsilon), dtypes.floating(x.dtype))


class L2Norm(LpNorm):
    """The 2-norm, by default of all elements."""

    def __init__(self, axis: Axes = None, keep_dims: bool = False) -> None:
        super().__init__(axis, 2, keep_dims, 0.0)


class L2Normalize(Primitive):
    """x / sqrt(max(sum(x * x), epsilon)), along an axis."""

    def __init__(self, axis: Axes = 0, epsilon: float = 1e-4) -> None:
        self.axis, self.epsilon = axis, epsilon

    def __call__(self, x: Tensor) -> Tensor:
        wide = R.widened(as_tensor(x))
        return cast(wide / sqrt(clamp(R.sum(wide * wide, self.axis, True), self.epsilon)), dtypes.floating(x.dtype))


class BatchMatMul(Primitive):
    """The products of two batches of matrices, each perhaps transposed first."""

    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        self.transpose_a, self.transpose_b = transpose_a, transpose_b

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x = _shape.swapaxes(x, -1, -2) if self.transpose_a else x
        return _products.matmul(x, _shape.swapaxes(y, -1, -2) if self.transpose_b else y)


class MatMul(BatchMatMul):
    """The product of two matrices, each perhaps transposed first."""

    def __call__(self, input: Tensor, mat2: Tensor) -> Tensor:
        return super().__call__(input, mat2)


class BroadcastTo(Primitive):
    """Broadcast to a shape."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape

    def __call__(self, input: Tensor) -> Tensor:
        return _shape.broadcast_to(input, self.shape)


class Concat(Primitive):
    """Join tensors along an axis that they have."""

    def __init__(self, axis: int = 0) -> None:
        self.axis = axis

    def __call__(self, tensors: Sequence[Tensor]) -> Tensor:
        return _joining.cat(tensors, self.axis)


class Stack(Primitive):
    """Join tensors along a new axis."""

    def __init__(self, axis: int = 0) -> None:
        self.axis = axis

    def __call__(self, input_x: Sequence[Tensor]) -> Tensor:
        return _joining.stack(input_x, self.axis)


class Unstack(Primitive):
    """Each entry of an axis, of which there must be `num` if that is given."""

    def __init__(self, axis: int = 0, num: int | None = None) -> None:
        self.axis, self.num = axis, num

    def __call__(self, input_x: Tensor) -> tuple[Tensor, ...]:
        parts = _joining.unstack(input_x, self.axis)
        if self.num not in (None, len(parts)):
            raise check.error(ValueError, f"num is {self.num}, but axis {self.axis} of {input_x.shape} differs.")
        return parts


class Split(Primitive):
    """Cut an axis into `output_num` equal parts."""

    def __init__(self, axis: int = 0, output_num: int = 1) -> None:
        self.axis, self.output_num = axis, check.integer("output_num", output_num, minimum=1)

    def __call__(self, input_x: Tensor) -> tuple[Tensor, ...]:
        x = as_tensor(input_x)
        if (x.shape or (1,))[check.axis(self.axis, x.ndim)] % self.output_num:
            raise check.error(ValueError, f"axis {self.axis} of {x.shape} has no {self.output_num} equal parts.")
        return _joining.chunk(x, self.output_num, self.axis)


class Squeeze(Primitive):
    """Drop those of the given axes (by default, all) that have size 1."""

    def __init__(self, axis: Axes = ()) -> None:
        self.axis = axis

    def __call__(self, input: Tensor) -> Tensor:
        return _shape.squeeze(input, self.axis)


class Pad(Primitive):
    """Pad with zeros, by one (before, after) pair for each axis, from the first."""

    def __init__(self, paddings: Sequence[Sequence[int]]) -> None:
        self.paddings = paddings

    def __call__(self, input_x: Tensor) -> Tensor:
        x = as_tensor(input_x)
        if [len(pair) for pair in self.paddings] != [2] * x.ndim:
            raise check.error(ValueError, f"paddings {self.paddings} needs one pair for each axis of shape {x.shape}.")
        return _joining.pad(x, [amount for pair in reversed(self.paddings) for amount in pair])


class StridedSlice(Primitive):
    """Slice, with the masks of `ops.strided_slice`."""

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
        return _joining.strided_slice(input_x, begin, end, strides, *masks)


class Gather(Primitive):
    """The entries of an axis that the indices name, as `ops.gather` takes them."""

    def __init__(self, batch_dims: int = 0) -> None:
        self.batch_dims = batch_dims

    def __call__(self, input_params: Tensor, input_indices: Tensor, axis: int) -> Tensor:
        return _gather.gather(input_params, input_indices, axis, self.batch_dims)


class OneHot(Primitive):
    """A new axis with `on_value` at each index."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, indices: Tensor, depth: int, on_value: Any, off_value: Any) -> Tensor:
        return _gather.one_hot(indices, depth, on_value, off_value, self.axis)


class Sort(Primitive):
    """The sorted values of an axis, and their positions."""

    def __init__(self, axis: int = -1, descending: bool = False) -> None:
        self.axis, self.descending = axis, descending

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _sorting.sort(x, self.axis, self.descending)


class TopK(Primitive):
    """The k largest values of the last axis, and their positions. They are always sorted."""

    def __init__(self, sorted: bool = True) -> None:
        self.sorted = sorted

    def __call__(self, input_x: Tensor, k: int) -> tuple[Tensor, Tensor]:
        return _sorting.topk(input_x, k)


def combined_seed(seed: int, seed2: int) -> int | None:
    """Two zeros mean the global stream."""
    return check.integer("seed", seed, minimum=0) << 32 ^ check.integer("seed2", seed2, minimum=0) or None


class StandardNormal(Primitive):
    """Standard normal float32 numbers."""

    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self.seed, self.seed2 = seed, seed2

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return _random.randn(shape, seed=combined_seed(self.seed, self.seed2))


class UniformReal(StandardNormal):
    """Uniform float32 numbers in [0, 1)."""

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return _random.rand(shape, seed=combined_seed(self.seed, self.seed2))
