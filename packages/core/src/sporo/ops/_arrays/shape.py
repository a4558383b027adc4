"""Changing shapes and rearranging axes. Where NumPy would give a view, so do these."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import remembered
from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.bind import as_tensor, constant, peek
from sporo._core.dispatch.fusing import fused
from sporo._core.dispatch.strides import is_dense, reshaped_axes
from sporo._core.dispatch.views import axes_of, unshared, view, viewing
from sporo._core.primitives import shape as shape_primitives
from sporo._core.primitives.elementwise import Convert, full
from sporo._core.primitives.shape import Slice
from sporo._core.tensor import dtypes
from sporo._core.tensor import spec as spec_primitives
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import Spec
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.complex_numbers import conj
from sporo.ops._math.reductions import Axes

__all__ = [
    "BroadcastTo", "DataFormatVecPermute", "DynamicShape", "Expand", "ExpandDims", "Flatten", "Meshgrid", "Rank",
    "Reshape", "ReverseV2", "Shape", "Size", "Squeeze", "TensorShape", "Tile", "Transpose", "TransposeExtView",
    "TransposeView", "adjoint", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_to", "dyn_shape", "expand",
    "expand_as", "expand_dims", "flatten", "flip", "fliplr", "flipud", "meshgrid", "moveaxis", "movedim", "numel",
    "permute", "rank", "ravel", "reshape", "reverse", "rot90", "shape", "size", "squeeze", "swapaxes", "swapdims", "t",
    "tile", "transpose", "unsqueeze", "view_as",
]  # fmt: skip


def shape(input_x: Tensor) -> tuple[int, ...]:
    """The size of each axis, as a tuple of Python ints.

    >>> ops.shape(ops.zeros((2, 3)))
    (2, 3)
    """
    return as_tensor(input_x).shape


class Shape(Primitive, calls=shape):
    def __call__(self, x: Tensor) -> tuple[int, ...]:
        return shape(x)


def rank(input_x: Tensor) -> int:
    """The number of axes, as a Python int.

    >>> ops.rank(ops.zeros((2, 3)))
    2
    """
    return as_tensor(input_x).ndim


class Rank(Primitive):
    __call__ = staticmethod(rank)


def size(input_x: Tensor) -> int:
    """The number of elements, as a Python int.

    >>> ops.size(ops.zeros((2, 3)))
    6
    """
    return as_tensor(input_x).size


class Size(Primitive):
    __call__ = staticmethod(size)


@remembered
def _reshaping(shape: spec_primitives.Shape, sizes: tuple[int, ...]) -> shape_primitives.Reshape:
    if -1 in sizes:
        count, known = math.prod(shape), -math.prod(sizes)
        if sizes.count(-1) > 1 or not known or count % known:
            raise check.error(ValueError, f"shape {shape} has {count} elements, which settle no -1 in {sizes}.")
        sizes = tuple([count // known if each == -1 else each for each in sizes])
    return shape_primitives.Reshape(sizes)


@viewing
def reshape(input: Tensor, shape: Sequence[int] | int | Tensor) -> Tensor:
    """The same elements in another shape, in which one size may be -1.

    As in NumPy it is a view, unless axes merge that a transpose or a slice has set apart: then it is a copy.

    >>> ops.reshape(ops.arange(6), (2, -1)).shape
    (2, 3)
    """
    x = input if isinstance(input, Box) else as_tensor(input)
    spec = x._value.spec
    step = _reshaping(spec.shape, check.integers("shape", shape, -1))
    if spec.dtype is dtypes.string:
        return constant(peek(x).reshape(step.shape))
    if reshaped_axes(axes_of(x), step.shape) is not None:
        return view(step, x)
    return unshared(x, step(x), reshaped_axes, step.shape)


class Reshape(Primitive):
    __call__ = staticmethod(reshape)


@viewing
def ravel(input: Tensor) -> Tensor:
    """All elements as one vector, row by row. It is a view if they are contiguous, and otherwise a copy.

    >>> ops.ravel(Tensor([[1, 2], [3, 4]])).tolist()
    [1, 2, 3, 4]
    """
    x = as_tensor(input)
    if is_dense(axes_of(x)) or x.dtype is dtypes.string:
        return reshape(x, x.size)
    return unshared(x, shape_primitives.Reshape((x.size,))(x), is_dense)


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """The same elements in the shape of `other`. It is a view wherever `reshape` gives one.

    >>> Tensor([1, 2, 3, 4]).view_as(ops.zeros((2, 2))).tolist()
    [[1, 2], [3, 4]]
    """
    return reshape(input, as_tensor(other).shape)


@viewing
def flatten(input: Tensor, order: str = "C", *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`, both included, into one. By default, the first axis is kept.

    The elements are read row by row. `order="F"` reverses the order of all axes first.

    >>> ops.flatten(ops.zeros((2, 3, 4))).shape
    (2, 12)
    """
    x = as_tensor(input)
    if check.choice("order", order, "CF") == "F":
        x = view(reversal(x.ndim), x)
    if x.ndim < 2 and start_dim in (-1, 0, 1) and end_dim in (-1, 0):
        return reshape(x, x.size)
    start, end = check.axis(start_dim, x.ndim), check.axis(end_dim, x.ndim)
    if start > end:
        raise check.error(ValueError, f"start_dim {start_dim} comes after end_dim {end_dim} for shape {x.shape}.")
    return reshape(x, (*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :]))


class Flatten(Primitive):
    """Keep the first axis, and merge all the others into a second. A vector becomes a column.

    >>> ops.Flatten()(ops.zeros((2, 3, 4))).shape
    (2, 12)
    """

    def __call__(self, input_x: Tensor) -> Tensor:
        x = as_tensor(input_x)
        return flatten(x) if x.ndim > 1 else reshape(x, (x.size, 1))


@viewing
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new axis of size 1, at position `dim` of the result.

    >>> ops.unsqueeze(ops.zeros((2, 3)), -1).shape
    (2, 3, 1)
    """
    x = as_tensor(input)
    axis = check.axis(dim, x.ndim + 1)
    return view(shape_primitives.Reshape((*x.shape[:axis], 1, *x.shape[axis:])), x)


def expand_dims(input_x: Tensor, axis: int) -> Tensor:
    """A view with a new axis of size 1, at position `axis` of the result.

    >>> ops.expand_dims(ops.zeros((2, 3)), 1).shape
    (2, 1, 3)
    """
    return unsqueeze(input_x, axis)


class ExpandDims(Primitive):
    __call__ = staticmethod(expand_dims)


@viewing
def squeeze(input: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    """A view without the axes of size 1. If `axis` names one axis or several, only those can go.

    A named axis of another size stays as it is.

    >>> ops.squeeze(ops.zeros((1, 3, 1))).shape, ops.squeeze(ops.zeros((1, 3, 1)), 0).shape
    ((3,), (3, 1))
    """
    x = as_tensor(input)
    axes = check.axes(axis, x.ndim)
    return view(
        shape_primitives.Reshape(tuple([each for axis, each in enumerate(x.shape) if axis not in axes or each != 1])), x
    )


class Squeeze(Primitive, calls=squeeze):
    def __init__(self, axis: Axes = ()) -> None:
        self.axis = axis

    def __call__(self, input: Tensor) -> Tensor:
        return squeeze(input, self.axis)


def _permutation(shape: spec_primitives.Shape, dims: tuple[int, ...]) -> shape_primitives.Transpose:
    axes = tuple([check.axis(axis, len(shape)) for axis in dims])
    if sorted(axes) != list(range(len(shape))):
        raise check.error(ValueError, f"{dims} must name each axis of shape {shape} once.")
    return shape_primitives.Transpose(axes)


@viewing
def transpose(input: Tensor, dims: Sequence[int]) -> Tensor:
    """A view with the axes in another order: axis i of the result is axis `dims[i]` of the input.

    `dims` names every axis once. To exchange just two, use `swapaxes`.

    >>> ops.transpose(ops.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    x = as_tensor(input)
    return view(_permutation(x.shape, check.integers("dims", dims)), x)


class Transpose(Primitive):
    __call__ = staticmethod(transpose)


class TransposeView(Primitive):
    __call__ = staticmethod(transpose)


def _exchange(ndim: int, a: int, b: int) -> shape_primitives.Transpose:
    return shape_primitives.Transpose(tuple([b if axis == a else a if axis == b else axis for axis in range(ndim)]))


@functools.cache
def reversal(ndim: int) -> shape_primitives.Transpose:
    return shape_primitives.Transpose(tuple(reversed(range(ndim))))


def permute(input: Tensor, axis: Sequence[int]) -> Tensor:
    """A view with the axes in another order: axis i of the result is axis `axis[i]` of the input.

    >>> ops.permute(ops.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    return transpose(input, axis)


@viewing
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """A view with two axes exchanged.

    >>> ops.swapaxes(ops.zeros((2, 3, 4)), 0, -1).shape
    (4, 3, 2)
    """
    x = as_tensor(input)
    ndim = x.ndim
    return view(_exchange(ndim, check.axis(axis0, ndim), check.axis(axis1, ndim)), x)


class TransposeExtView(Primitive):
    __call__ = staticmethod(swapaxes)


def swapdims(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two axes exchanged."""
    return swapaxes(input, dim0, dim1)


def with_axes(data: Tensor, count: int) -> Tensor:
    x = as_tensor(data)
    if x.ndim < count:
        raise check.error(ValueError, f"needs {count} or more axes, not shape {x.shape}.")
    return x


def adjoint(x: Tensor) -> Tensor:
    """The conjugate, with the last two axes exchanged."""
    return conj(swapaxes(with_axes(x, 2), -1, -2))


@viewing
def movedim(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with some axes moved to new positions, and the others in their old order."""
    x = as_tensor(x)
    old, new = ([check.axis(a, x.ndim) for a in check.integers("axis", each)] for each in (source, destination))
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise check.error(ValueError, f"source {source} and destination {destination} must name as many distinct axes.")
    moved, others = dict(zip(new, old, strict=True)), (axis for axis in range(x.ndim) if axis not in old)
    return transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


moveaxis = movedim


@fused
def flip(input: Tensor, dims: Sequence[int]) -> Tensor:
    """A copy in which the entries of each axis in `dims` are in reverse order.

    >>> ops.flip(Tensor([[1, 2], [3, 4]]), (1,)).tolist()
    [[2, 1], [4, 3]]
    """
    x = as_tensor(input)
    axes = check.axes(dims, x.ndim) if check.integers("dims", dims) else ()
    return Slice(tuple([span(each - 1, -1, -1) if axis in axes else span(each) for axis, each in enumerate(x.shape)]))(
        x
    )


class ReverseV2(Primitive):
    """Reverse the given axes."""

    def __init__(self, axis: Sequence[int]) -> None:
        self.axis = axis

    def __call__(self, input: Tensor) -> Tensor:
        return flip(input, self.axis)


def reverse(x: Tensor, axis: Sequence[int]) -> Tensor:
    """A copy with the given axes reversed."""
    return flip(x, axis)


def flipud(input: Tensor) -> Tensor:
    """A copy with axis 0 reversed."""
    return flip(with_axes(input, 1), [0])


def fliplr(input: Tensor) -> Tensor:
    """A copy with axis 1 reversed."""
    return flip(with_axes(input, 2), [1])


@fused
def rot90(input: Tensor, k: int, dims: Sequence[int]) -> Tensor:
    """Turn by `k` quarters, from the first of two axes towards the second."""
    x, turns = with_axes(input, 2), check.integer("k", k) % 4
    if len(check.integers("dims", dims)) != 2 or len(check.axes(dims, x.ndim)) != 2:
        raise check.error(ValueError, f"dims must be two axes, but is {dims}.")
    return flip(swapaxes(x, *dims) if turns % 2 else x, [[], dims[:1], dims, dims[1:]][turns])


@fused
def broadcast_to(input: Tensor, shape: Sequence[int]) -> Tensor:
    """A copy in a larger shape, repeated along new leading axes and along axes of size 1.

    A size of -1 in `shape` keeps the input's size there.

    >>> ops.broadcast_to(Tensor([1, 2]), (2, -1)).tolist()
    [[1, 2], [1, 2]]
    """
    x, sizes = as_tensor(input), check.integers("shape", shape, minimum=-1)
    extra = len(sizes) - x.ndim
    if -1 in sizes[: max(extra, 0)] or extra < 0:
        raise check.error(ValueError, f"shape {x.shape} does not broadcast to {sizes}.")
    return full(tuple([x.shape[axis - extra] if each == -1 else each for axis, each in enumerate(sizes)]), x, x.dtype)


class BroadcastTo(Primitive, calls=broadcast_to):
    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape

    def __call__(self, input: Tensor) -> Tensor:
        return broadcast_to(input, self.shape)


@fused
def tile(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Repeat the whole tensor `dims[i]` times along each axis i.

    If the shape and `dims` differ in length, the shorter gains leading ones.

    >>> ops.tile(Tensor([1, 2]), (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    x, counts = as_tensor(input), check.shape(dims, "dims")
    sizes, counts = (1,) * (len(counts) - x.ndim) + x.shape, (1,) * (x.ndim - len(counts)) + counts
    spaced = shape_primitives.Reshape(tuple([each for size in sizes for each in (1, size)]))(x)
    repeated = Convert(Spec(tuple([each for pair in zip(counts, sizes, strict=True) for each in pair]), x.dtype))(
        spaced
    )
    return shape_primitives.Reshape(tuple([count * size for count, size in zip(counts, sizes, strict=True)]))(repeated)


class Tile(Primitive):
    __call__ = staticmethod(tile)


@fused
def meshgrid(*inputs: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """From n vectors of coordinates, make n grids of one shape, which together hold every combination.

    With `indexing="ij"`, vector i runs along axis i. With "xy", the first two run along axes 1 and 0, as in an image.

    >>> xs, ys = ops.meshgrid(Tensor([1, 2, 3]), Tensor([7, 8]))
    >>> xs.tolist(), ys.tolist()
    ([[1, 2, 3], [1, 2, 3]], [[7, 7, 7], [8, 8, 8]])
    """
    vectors = [
        as_tensor(x) for x in (inputs[0] if len(inputs) == 1 and isinstance(inputs[0], tuple | list) else inputs)
    ]
    if any(x.ndim > 1 for x in vectors):
        raise check.error(ValueError, f"needs vectors, not shapes {[x.shape for x in vectors]}.")
    axes = list(range(len(vectors)))
    if check.choice("indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[:2][::-1]
    sizes = [vectors[axis].size for axis in axes]
    lines = [reshape(x, [x.size] + [1] * (len(axes) - 1 - axis)) for x, axis in zip(vectors, axes, strict=True)]
    return tuple([broadcast_to(line, sizes) for line in lines])


class Meshgrid(Primitive, calls=meshgrid):
    def __init__(self, indexing: str = "xy") -> None:
        self.indexing = indexing

    def __call__(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return meshgrid(*inputs, indexing=self.indexing)


def numel(input: Tensor) -> int:
    """The number of elements."""
    return as_tensor(input).size


@viewing
def t(input: Tensor) -> Tensor:
    """A view of a matrix with its rows and columns exchanged. A vector stays as it is, and more axes are an error.

    >>> ops.t(Tensor([[1, 2], [3, 4]])).tolist()
    [[1, 3], [2, 4]]
    """
    x = as_tensor(input)
    if x.ndim > 2:
        raise check.error(ValueError, f"shape {x.shape} is no matrix; use transpose or permute.")
    return x.T


def with_rank(data: Any, rank: int) -> Tensor:
    x = as_tensor(data)
    shape = (1,) * (min(rank, 2) - x.ndim) + x.shape
    return x if x.ndim >= rank else reshape(x, shape + (1,) * (rank - len(shape)))


def _at_least(inputs: Any, rank: int) -> Any:
    if isinstance(inputs, tuple | list):
        return tuple([with_rank(each, rank) for each in inputs])
    return with_rank(inputs, rank)


def atleast_1d(inputs: Tensor | Sequence[Tensor]) -> Any:
    """A tensor, or each of several, with a 0-d one as a vector."""
    return _at_least(inputs, 1)


def atleast_2d(inputs: Tensor | Sequence[Tensor]) -> Any:
    """A tensor, or each of several, with leading axes added up to two."""
    return _at_least(inputs, 2)


def atleast_3d(inputs: Tensor | Sequence[Tensor]) -> Any:
    """Like `atleast_2d`, and then with a last axis added up to three."""
    return _at_least(inputs, 3)


class TensorShape(Primitive):
    """The shape, as an int64 vector."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return constant(as_tensor(input_x).shape, dtypes.int64)


def expand(input_x: Tensor, size: Any) -> Tensor:
    """`broadcast_to`, for a shape that may be a tensor. A size of -1 keeps the input's.

    >>> ops.expand(Tensor([[1], [2]]), Tensor([-1, 2])).tolist()
    [[1, 1], [2, 2]]
    """
    return broadcast_to(input_x, check.integers("size", size))


class Expand(Primitive):
    __call__ = staticmethod(expand)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """The input, broadcast to the shape of `other`.

    >>> ops.expand_as(Tensor([1]), ops.zeros(2)).tolist()
    [1, 1]
    """
    return broadcast_to(input, as_tensor(other).shape)


def dyn_shape(input_x: Tensor) -> Tensor:
    """The shape, as an int64 tensor.

    >>> ops.dyn_shape(ops.zeros((2, 3))).tolist()
    [2, 3]
    """
    return TensorShape()(input_x)


class DynamicShape(Primitive):
    __call__ = staticmethod(dyn_shape)


class DataFormatVecPermute(Primitive):
    """Reorder four sizes, or four pairs of them, from the axes of `src_format` to those of `dst_format`.

    >>> ops.DataFormatVecPermute("NHWC", "NCHW")(Tensor([1, 2, 3, 4])).tolist()
    [1, 4, 2, 3]
    """

    def __init__(self, src_format: str = "NHWC", dst_format: str = "NCHW") -> None:
        self.src_format = check.choice("src_format", src_format, ("NHWC", "NCHW"))
        self.dst_format = check.choice("dst_format", dst_format, ("NHWC", "NCHW"))

    def __call__(self, input_x: Tensor) -> Tensor:
        if input_x.shape not in ((4,), (4, 2)):
            raise check.error(ValueError, f"the input has shape {input_x.shape}, but needs (4,) or (4, 2).")
        return input_x[[self.src_format.index(axis) for axis in self.dst_format]]
