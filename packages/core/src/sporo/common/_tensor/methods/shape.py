"""Tensor methods that reshape, reorder, repeat and split."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.base import check
from sporo._core.dispatch.bind import constant, peek
from sporo._core.dispatch.views import viewing
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, spec_of
from sporo._core.tensor.dtypes import Type
from sporo.common._tensor.methods.arguments import UNSET, either, shares_text, sizes_of
from sporo.ops._math.reductions import with_synonyms


def _windows(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    axis = check.axis(dimension, x.ndim)
    size, step = check.integer("size", size, 0, x.shape[axis]), check.integer("step", step, 1)
    places = ops.arange(0, x.shape[axis] - size + 1, step)[:, None] + ops.arange(size)
    return ops.moveaxis(ops.gather(x, places, axis), axis + 1, -1)


class ShapeMethods(Box):
    col2im = ops.col2im
    fold = ops.fold
    reverse = ops.reverse
    dsplit = ops.dsplit
    expand_dims = ops.expand_dims
    flip = ops.flip
    fliplr = ops.fliplr
    flipud = ops.flipud
    hsplit = ops.hsplit
    moveaxis = movedim = ops.movedim
    ndimension = ops.rank
    nelement = ops.size
    ravel = ops.ravel
    reshape_as = view_as = ops.view_as
    roll = ops.roll
    rot90 = ops.rot90
    swapaxes = ops.swapaxes
    swapdims = ops.swapdims
    tensor_split = ops.tensor_split
    unbind = ops.unbind
    unsqueeze = ops.unsqueeze
    vsplit = ops.vsplit

    @viewing
    def reshape(self: Tensor, *shape: Any) -> Tensor:
        """The same elements in another shape. The sizes come one by one or as a sequence, and one may be -1.

        As in NumPy it is a view, unless axes merge that a transpose or a slice has set apart: then it is a copy.

        >>> ops.arange(6).reshape(2, -1).tolist()
        [[0, 1, 2], [3, 4, 5]]
        """
        return ops.reshape(self, shape if not shape or type(shape[0]) is int else sizes_of(shape))

    @viewing
    def view(self: Tensor, *shape: Any, dtype: Type | None = None) -> Tensor:
        """Given sizes, the same as `reshape`. Given a dtype, a copy of the same bytes read as that type.

        If that type has another width, the last axis grows or shrinks to suit.

        >>> ops.arange(4).view(2, 2).tolist()
        [[0, 1], [2, 3]]
        >>> hex(Tensor([1.0]).view(ms.int32).item())
        '0x3f800000'
        """
        if dtype is None and not (len(shape) == 1 and isinstance(shape[0], Type)):
            return self.reshape(*shape)
        dtype = dtypes.as_dtype(dtype or shape[0])
        if dtype.itemsize != self.itemsize and (not self.ndim or self.shape[-1] * self.itemsize % dtype.itemsize):
            raise check.error(ValueError, f"the last axis of {spec_of(self)} is no whole number of {dtype} values.")
        return constant(np.array(peek(self), order="C").view(dtypes.numpy_type(dtype)))

    def resize(self: Tensor, *new_shape: Any) -> Tensor:
        """A copy with the same elements in another shape, cut short or filled up with zeros."""
        shape = check.shape(sizes_of(new_shape))
        return ops.reshape(ops.pad(ops.ravel(self), (0, math.prod(shape) - self.size)), shape)

    @viewing
    def flatten(self: Tensor, start_dim: int | str = 0, end_dim: int = -1, *, order: str = "C") -> Tensor:
        """Merge the axes from `start_dim` to `end_dim` into one. Unlike `ops.flatten`, it merges all by default.

        The elements are read row by row. The order "F", which may also come first, reverses the axes before that.

        >>> ops.zeros((2, 3, 4)).flatten().shape, ops.zeros((2, 3, 4)).flatten(1).shape
        ((24,), (2, 12))
        """
        if isinstance(start_dim, str):
            order, start_dim = start_dim, 0
        return ops.flatten(self, order, start_dim=start_dim, end_dim=end_dim)

    @viewing
    def squeeze(self: Tensor, *axes: Any, **synonyms: Any) -> Tensor:
        """A view without the axes of size 1. If axes are named, by position or as `axis` or `dim`, only those can go.

        >>> x = ops.zeros((1, 3, 1))
        >>> x.squeeze().shape, x.squeeze(-1).shape
        ((3,), (1, 3))
        """
        return ops.squeeze(self, with_synonyms(None if axes in ((), (None,)) else sizes_of(axes), False, synonyms)[0])

    @viewing
    def permute(self: Tensor, *dims: Any) -> Tensor:
        """A view whose axis i is this tensor's axis `dims[i]`. The axes come one by one, or as a sequence.

        >>> ops.zeros((2, 3, 4)).permute(2, 0, 1).shape
        (4, 2, 3)
        """
        return ops.transpose(self, sizes_of(dims))

    @viewing
    def transpose(self: Tensor, *axes: Any, dim0: int | None = None, dim1: int | None = None) -> Tensor:
        """A view with the axes in another order.

        Two separate axes are exchanged, as in PyTorch. Any other number of them, or a sequence, is the new order of all
        axes, as in `permute`. With no argument, the order is reversed.

        >>> x = ops.zeros((2, 3, 4))
        >>> x.transpose(0, 1).shape, x.transpose(1, 2, 0).shape, x.transpose().shape
        ((3, 2, 4), (3, 4, 2), (4, 3, 2))
        """
        if dim0 is not None or dim1 is not None:
            axes = (*axes, *[dim for dim in (dim0, dim1) if dim is not None])
        if len(axes) == 2:
            return ops.swapaxes(self, *axes)
        return self.T if axes in ((), (None,)) else ops.transpose(self, sizes_of(axes))

    def broadcast_to(self: Tensor, *shape: Any) -> Tensor:
        """A copy in a larger shape, repeated along new leading axes and along axes of size 1.

        The sizes come one by one or as a sequence, and -1 keeps this tensor's size there.

        >>> Tensor([1, 2]).broadcast_to(2, -1).tolist()
        [[1, 2], [1, 2]]
        """
        return ops.broadcast_to(self, sizes_of(shape))

    expand = broadcast_to

    def expand_as(self: Tensor, other: Tensor = UNSET, *, x: Tensor = UNSET) -> Tensor:
        """A copy, broadcast to the shape of `other`. `x` is another name for that argument.

        >>> Tensor([[1], [2]]).expand_as(ops.zeros((2, 3))).tolist()
        [[1, 1, 1], [2, 2, 2]]
        """
        return ops.broadcast_to(self, either("other", other, x).shape)

    def tile(self: Tensor, *counts: Any, dims: Any = UNSET, reps: Any = UNSET) -> Tensor:
        """Repeat the whole tensor along each axis. The counts come one by one, as a sequence, or as `dims` or `reps`.

        If the shape and the counts differ in length, the shorter gains leading ones.

        >>> Tensor([[1, 2]]).tile((2, 2)).tolist()
        [[1, 2, 1, 2], [1, 2, 1, 2]]
        """
        return ops.tile(self, either("dims", sizes_of(counts) if counts else dims, reps))

    def repeat(self: Tensor, *counts: Any, repeats: Any = UNSET) -> Tensor:
        """Repeat the whole tensor, with a count for each axis. Extra counts at the front make new axes.

        This is PyTorch's meaning. For NumPy's, which repeats each entry, use `repeat_interleave`.

        >>> Tensor([1, 2]).repeat(2, 2).tolist()
        [[1, 2, 1, 2], [1, 2, 1, 2]]
        """
        times = check.shape(either("repeats", sizes_of(counts) if counts else UNSET, repeats), "repeats")
        if len(times) < self.ndim:
            raise check.error(ValueError, f"{times} needs a count for each axis of shape {self.shape}.")
        return ops.tile(self, times)

    def repeat_interleave(
        self: Tensor, repeats: Any, dim: int | None = None, *, output_size: int | None = None
    ) -> Tensor:
        """Repeat each entry of axis `dim`, with its copies side by side. With no axis, the tensor is flattened first.

        `repeats` is one count for all entries, or one for each. `output_size`, if given, must be the resulting size of
        the axis.

        >>> Tensor([1, 2]).repeat_interleave(2).tolist()
        [1, 1, 2, 2]
        """
        result = ops.repeat_interleave(self, repeats, dim)
        if output_size not in (None, result.shape[dim or 0]):
            raise check.error(ValueError, f"output_size is {output_size}, but the result has shape {result.shape}.")
        return result

    @viewing
    def narrow(self: Tensor, dim: int, start: int, length: int) -> Tensor:
        """A view of `length` entries of axis `dim`, from position `start`. A negative start counts from the end.

        >>> Tensor([[1, 2, 3], [4, 5, 6]]).narrow(1, 1, 2).tolist()
        [[2, 3], [5, 6]]
        """
        return ops.narrow(self, dim, start, length)

    @viewing
    def split(
        self: Tensor,
        split_size: Any = UNSET,
        dim: int = UNSET,
        *,
        split_size_or_sections: Any = UNSET,
        axis: int = UNSET,
    ) -> tuple[Tensor, ...]:
        """Cut an axis, by default the first, into a tuple of views.

        An int is the size of each part, of which the last may be smaller, and a list gives every part's size.
        `split_size_or_sections` and `axis` are other names for the two arguments.

        >>> [part.tolist() for part in ops.arange(4).split([1, 3])]
        [[0], [1, 2, 3]]
        """
        return ops.split(self, either("split_size", split_size, split_size_or_sections), either("dim", dim, axis, 0))

    @viewing
    def chunk(self: Tensor, chunks: int, dim: int = UNSET, *, axis: int = UNSET) -> tuple[Tensor, ...]:
        """Cut an axis, by default the first, into a tuple of at most `chunks` views.

        Each has ceil(size / chunks) entries, except that the last may have fewer. `axis` is another name for `dim`.

        >>> [part.tolist() for part in ops.arange(5).chunk(2)]
        [[0, 1, 2], [3, 4]]
        """
        return ops.chunk(self, chunks, either("dim", dim, axis, 0))

    def unfold(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """For a 4-d tensor, `ops.unfold`. For any other, or with PyTorch's keywords, `unfold(dimension, size, step)`.

        That copies the windows of `size` elements that start every `step` along `dimension`. The axis then counts the
        windows, and a new last axis holds their elements.

        >>> Tensor([1, 2, 3, 4, 5]).unfold(0, 3, 2).tolist()
        [[1, 2, 3], [3, 4, 5]]
        """
        is_of_images = "kernel_size" in kwargs or (
            self.ndim == 4 and kwargs.keys().isdisjoint(("dimension", "size", "step"))
        )
        return ops.unfold(self, *args, **kwargs) if is_of_images else _windows(self, *args, **kwargs)

    @shares_text(ops.reverse_sequence)
    def reverse_sequence(self: Tensor, seq_lengths: Tensor, seq_dim: int = 0, batch_dim: int = 0) -> Tensor:
        """Reverse the start of each sequence."""
        return ops.reverse_sequence(self, seq_lengths, seq_dim, batch_dim)
