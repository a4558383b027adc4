"""Tensor methods that reshape, reorder, repeat and split."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.base import check
from sporo._core.dispatch.bind import constant, peek
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, spec_of
from sporo._core.tensor.dtypes import Type
from sporo.common._tensor.methods.arguments import UNSET, either, sizes_of
from sporo.ops._math.reductions import with_synonyms


class ShapeMethods(Box):
    __slots__ = ()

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
    unfold = ops.unfold
    unsqueeze = ops.unsqueeze
    vsplit = ops.vsplit

    def reshape(self: Tensor, *shape: Any) -> Tensor:
        """Another shape, in which one size may be -1. It is a view wherever NumPy's is."""
        return ops.reshape(self, shape if not shape or type(shape[0]) is int else sizes_of(shape))

    def view(self: Tensor, *shape: Any, dtype: Type | None = None) -> Tensor:
        """`reshape`; or, given a dtype, a copy of the same bytes read as that type."""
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

    def flatten(self: Tensor, start_dim: int | str = 0, end_dim: int = -1, *, order: str = "C") -> Tensor:
        """Merge the axes from `start_dim` to `end_dim`. The order "C" or "F" may come first instead."""
        if isinstance(start_dim, str):
            order, start_dim = start_dim, 0
        return ops.flatten(self, order, start_dim=start_dim, end_dim=end_dim)

    def squeeze(self: Tensor, *axes: Any, **synonyms: Any) -> Tensor:
        """A view without those of the given axes (by default, all) that have size 1."""
        return ops.squeeze(self, with_synonyms(None if axes in ((), (None,)) else sizes_of(axes), False, synonyms)[0])

    def permute(self: Tensor, *dims: Any) -> Tensor:
        """A view with the axes in the given order."""
        return ops.transpose(self, sizes_of(dims))

    def transpose(self: Tensor, *axes: Any, dim0: int | None = None, dim1: int | None = None) -> Tensor:
        """A view with two axes exchanged, with the axes in a given order, or, with no argument, with all reversed."""
        if dim0 is not None or dim1 is not None:
            axes = (*axes, *[dim for dim in (dim0, dim1) if dim is not None])
        if len(axes) == 2:
            return ops.swapaxes(self, *axes)
        return self.T if axes in ((), (None,)) else ops.transpose(self, sizes_of(axes))

    def broadcast_to(self: Tensor, *shape: Any) -> Tensor:
        """A copy, repeated along new axes and axes of size 1."""
        return ops.broadcast_to(self, sizes_of(shape))

    expand = broadcast_to

    def expand_as(self: Tensor, other: Tensor = UNSET, *, x: Tensor = UNSET) -> Tensor:
        """A copy, broadcast to another tensor's shape."""
        return ops.broadcast_to(self, either("other", other, x).shape)

    def tile(self: Tensor, *counts: Any, dims: Any = UNSET, reps: Any = UNSET) -> Tensor:
        """Repeat the whole tensor along each axis."""
        return ops.tile(self, either("dims", sizes_of(counts) if counts else dims, reps))

    def repeat(self: Tensor, *counts: Any, repeats: Any = UNSET) -> Tensor:
        """Repeat the whole tensor, with a count for each axis and perhaps for new leading ones."""
        times = check.shape(either("repeats", sizes_of(counts) if counts else UNSET, repeats), "repeats")
        if len(times) < self.ndim:
            raise check.error(ValueError, f"{times} needs a count for each axis of shape {self.shape}.")
        return ops.tile(self, times)

    def repeat_interleave(
        self: Tensor, repeats: Any, dim: int | None = None, *, output_size: int | None = None
    ) -> Tensor:
        """Repeat each entry of an axis in place. `output_size`, if given, must be the resulting size of that axis."""
        result = ops.repeat_interleave(self, repeats, dim)
        if output_size not in (None, result.shape[dim or 0]):
            raise check.error(ValueError, f"output_size is {output_size}, but the result has shape {result.shape}.")
        return result

    def narrow(self: Tensor, dim: int, start: int, length: int) -> Tensor:
        """A view of `length` entries of an axis, from `start`."""
        return ops.narrow(self, dim, start, length)

    def split(
        self: Tensor,
        split_size: Any = UNSET,
        dim: int = UNSET,
        *,
        split_size_or_sections: Any = UNSET,
        axis: int = UNSET,
    ) -> tuple[Tensor, ...]:
        """Views of parts of one size, or of the given sizes."""
        return ops.split(self, either("split_size", split_size, split_size_or_sections), either("dim", dim, axis, 0))

    def chunk(self: Tensor, chunks: int, dim: int = UNSET, *, axis: int = UNSET) -> tuple[Tensor, ...]:
        """Views of at most `chunks` parts of equal size, but for the last."""
        return ops.chunk(self, chunks, either("dim", dim, axis, 0))
