"""Tensor methods whose signature or meaning differs from the function of `ops`.

Many have two forms, NumPy's (`axis`, `keepdims`) and PyTorch's (`dim`, `keepdim`), and take the keywords of either.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sporo import ops
from sporo._core.backend.devices import place_named
from sporo._core.base import check
from sporo._core.dispatch.bind import constant, peek
from sporo._core.dispatch.strides import is_dense
from sporo._core.dispatch.views import axes_of
from sporo._core.primitives import writes
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.move import moved
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, spec_of
from sporo._core.tensor.dtypes import Type
from sporo.ops._math.reductions import Axes, mean_in, with_synonyms

if TYPE_CHECKING:
    from sporo.common._tensor.tensor import Tensor

UNSET: Any = object()


def placed(x: Tensor, device: Any) -> Tensor:
    """`x` on the device that a user names. None names no change."""
    return x if device is None else moved(x, place_named(device))


def move_to(self: Tensor, to: str, blocking: bool = True) -> Tensor:
    """A copy on "CPU" or "GPU". One that is away from the device that ops run on stays there until it is moved back.

    A copy is always complete before anything reads it, so `blocking` changes nothing.
    """
    result = placed(self, str(to))
    return copy(self) if result is self else result


def sizes_of(arguments: tuple[Any, ...]) -> Any:
    """Sizes or axes, given one by one or as one sequence."""
    if len(arguments) != 1 or type(arguments[0]) is int:
        return arguments
    return arguments[0] if isinstance(arguments[0], tuple | list) or np.ndim(arguments[0]) else arguments


def either(name: str, value: Any, synonym: Any, default: Any = UNSET) -> Any:
    """The value of an argument that has two names."""
    given = [each for each in (value, synonym) if each is not UNSET]
    if len(given) == 2 or (not given and default is UNSET):
        raise check.error(TypeError, f"give the argument {name!r} once, by one of its names.")
    return given[0] if given else default


def astype(self: Tensor, dtype: Any, copy: bool = True) -> Tensor:
    """Convert to a dtype. For the same dtype, this is a view."""
    dtype = dtypes.as_dtype(dtype)
    return ops.cast(self, dtype) if dtype is not self.dtype else ops.reshape(self, self.shape) if copy else self


def to(self: Tensor, *args: Any, non_blocking: bool = False, copy: bool = False, **kwargs: Any) -> Tensor:
    """Convert to a dtype, a device, or those of another tensor, given by position or as `dtype`, `device`, `other`."""
    flags = [arg for arg in args if isinstance(arg, bool)]
    result, dtype, copy = self, self.dtype, copy or flags[1:] == [True]
    for name in kwargs:
        check.choice("a keyword", name, ("dtype", "device", "other"))
    for target in (*args[: len(args) - len(flags)], *kwargs.values()):
        if isinstance(target, str):
            result = placed(result, target)
        elif isinstance(target, Box):
            result, dtype = moved(result, spec_of(target).device), spec_of(target).dtype
        elif target is not None:
            dtype = dtypes.as_dtype(target)
    if result is not self and spec_of(result).device:  # convert it while ops can still reach it
        return moved(ops.cast(self, dtype), spec_of(result).device)
    return ops.identity(result) if copy and dtype is self.dtype else ops.cast(result, dtype)


def type_as(self: Tensor, other: Tensor) -> Tensor:
    """Convert to another tensor's dtype."""
    return ops.cast(self, other.dtype)


def copy(self: Tensor) -> Tensor:
    """A copy, through which gradients pass."""
    return constant(peek(self)) if self.dtype is dtypes.string else ops.identity(self)


def contiguous(self: Tensor) -> Tensor:
    """This tensor if it is contiguous, or else a copy that is."""
    return self if is_contiguous(self) else Convert(spec_of(self).in_c_order())(self)


def is_contiguous(self: Tensor) -> bool:
    """Whether the tensor is stored in C order, and is no view that skips or reorders elements of its root."""
    return spec_of(self).is_c_order and is_dense(axes_of(self))


def new_zeros(self: Tensor, size: int | Sequence[int], dtype: Type | None = None) -> Tensor:
    """Zeros, by default of this tensor's dtype."""
    return ops.zeros(size, dtype or self.dtype)


def new_ones(self: Tensor, size: int | Sequence[int], dtype: Type | None = None) -> Tensor:
    """Ones, by default of this tensor's dtype."""
    return ops.ones(size, dtype or self.dtype)


def _scaled(other: Any, alpha: float) -> Any:
    return other if type(alpha) is int and alpha == 1 else other * alpha


def add(self: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    """self + alpha * other."""
    return ops.add(self, _scaled(other, alpha))


def sub(self: Tensor, other: Any = UNSET, *, alpha: float = 1, y: Any = UNSET) -> Tensor:
    """self - alpha * other."""
    return ops.sub(self, _scaled(either("other", other, y), alpha))


def become(self: Tensor, result: Tensor) -> Tensor:
    if result.shape != self.shape:
        raise check.error(
            ValueError, f"the result has shape {result.shape}, which a tensor of {self.shape} cannot hold."
        )
    if dtypes.kind_of(result.dtype) > dtypes.kind_of(self.dtype):
        raise check.error(TypeError, f"the result is {result.dtype}, which a tensor of {self.dtype} cannot hold.")
    writes.adopt(self, result)
    return self


def add_(self: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    """Add alpha * other in place."""
    return become(self, add(self, other, alpha=alpha))


def sub_(self: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    """Subtract alpha * other in place."""
    return become(self, sub(self, other, alpha=alpha))


def mul_(self: Tensor, other: Any) -> Tensor:
    """Multiply in place."""
    return become(self, ops.mul(self, other))


def div_(self: Tensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """Divide in place."""
    return become(self, ops.div(self, other, rounding_mode=rounding_mode))


def copy_(self: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    """Overwrite every element with `src`, which broadcasts and converts."""
    writes.assign(self, src)
    return self


def fill_(self: Tensor, value: Any) -> Tensor:
    """Set every element to one value."""
    return copy_(self, ops.fill(self.dtype, (), value))


def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return copy_(self, 0)


def round(self: Tensor, decimals: int | None = 0) -> Tensor:
    """Round to a number of decimal places, and halves to even."""
    return ops.round(self, decimals=decimals or 0)


def where(self: Tensor, condition: Tensor, y: Any) -> Tensor:
    """This tensor where the condition holds, and `y` elsewhere."""
    return ops.where(condition, self, y)


def softmax(self: Tensor, axis: int = UNSET, dtype: Type | None = None, *, dim: int = UNSET) -> Tensor:
    """Softmax along an axis."""
    return ops.softmax(self, either("axis", axis, dim), dtype=dtype)


def matmul(self: Tensor, tensor2: Tensor) -> Tensor:
    """The matrix product."""
    return ops.matmul(self, tensor2)


def reshape(self: Tensor, *shape: Any) -> Tensor:
    """Another shape, in which one size may be -1. It is a view wherever NumPy's is."""
    return ops.reshape(self, shape if not shape or type(shape[0]) is int else sizes_of(shape))


def view(self: Tensor, *shape: Any, dtype: Type | None = None) -> Tensor:
    """`reshape`; or, given a dtype, a copy of the same bytes read as that type."""
    if dtype is None and not (len(shape) == 1 and isinstance(shape[0], Type)):
        return reshape(self, *shape)
    dtype = dtypes.as_dtype(dtype or shape[0])
    if dtype.itemsize != self.itemsize and (not self.ndim or self.shape[-1] * self.itemsize % dtype.itemsize):
        raise check.error(ValueError, f"the last axis of {spec_of(self)} is no whole number of {dtype} values.")
    return constant(np.array(peek(self), order="C").view(dtypes.numpy_type(dtype)))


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


def repeat_interleave(self: Tensor, repeats: Any, dim: int | None = None, *, output_size: int | None = None) -> Tensor:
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


def gather(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`gather(dim, index)` is `ops.gather_elements`; `gather(input_indices, axis, batch_dims=0)` is `ops.gather`."""
    is_elementwise = isinstance(args[0], int | np.integer) if args else "dim" in kwargs
    return ops.gather_elements(self, *args, **kwargs) if is_elementwise else ops.gather(self, *args, **kwargs)


def index_select(self: Tensor, axis: int = UNSET, index: Tensor = UNSET, *, dim: int = UNSET) -> Tensor:
    """The entries of an axis that a vector of indices names."""
    return ops.index_select(self, either("axis", axis, dim), either("index", index, UNSET))


def scatter(self: Tensor, dim: int = UNSET, index: Tensor = UNSET, src: Any = UNSET, *, axis: int = UNSET) -> Tensor:
    """A copy with `src` put where `gather(dim, index)` would read."""
    return ops.scatter(self, either("dim", dim, axis), either("index", index, UNSET), either("src", src, UNSET))


def sum(
    self: Tensor, dim: Axes = None, *rest: Any, dtype: Type | None = None, initial: Any = None, **synonyms: Any
) -> Tensor:
    """The sum: `(dim, keepdim, *, dtype)`, or `(axis, dtype, keepdims, initial)`."""
    if not rest or isinstance(rest[0], bool):
        (keep,) = rest or (False,)
    else:
        defaults: tuple[Any, ...] = dtype, False, initial
        dtype, keep, initial = rest + defaults[len(rest) :]
    if synonyms:
        dim, keep = with_synonyms(dim, keep, synonyms)
    total = ops.sum(self, dim, keep, dtype=dtype)
    return total if initial is None else ops.cast(total + initial, total.dtype)


def mean(
    self: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Type | None = None, **synonyms: Any
) -> Tensor:
    """The mean, computed in `dtype` if that is given."""
    return mean_in(self, *with_synonyms(dim, keepdim, synonyms), dtype)


def prod(self: Tensor, dim: Axes = None, keepdim: bool = False, dtype: Type | None = None, **synonyms: Any) -> Tensor:
    """The product."""
    return ops.prod(self, *with_synonyms(dim, keepdim, synonyms), dtype)


def all(self: Tensor, axis: Axes = None, keep_dims: bool = False, **synonyms: Any) -> Tensor:
    """Whether every value is non-zero."""
    return ops.all(self, *with_synonyms(axis, keep_dims, synonyms))


def any(self: Tensor, axis: Axes = None, keep_dims: bool = False, **synonyms: Any) -> Tensor:
    """Whether some value is non-zero."""
    return ops.any(self, *with_synonyms(axis, keep_dims, synonyms))


def argmax(self: Tensor, axis: int | None = None, keepdims: bool = False, **synonyms: Any) -> Tensor:
    """The int64 position of the first largest value."""
    return ops.argmax(self, *with_synonyms(axis, keepdims, synonyms))  # type: ignore[arg-type]


def argmin(self: Tensor, axis: int | None = None, keepdims: bool = False, **synonyms: Any) -> Tensor:
    """The int32 position of the first smallest value."""
    return ops.argmin(self, *with_synonyms(axis, keepdims, synonyms))  # type: ignore[arg-type]


def _extreme(self: Tensor, largest: bool, dim: Any, keep: bool, options: dict[str, Any]) -> Any:
    gives_indices = options.pop("return_indices", isinstance(dim, int | np.integer) and set(options) <= {"keepdim"})
    limits = {name: options.pop(name) for name in ("initial", "where") if name in options}
    values_only, with_indices = (ops.amax, ops.max) if largest else (ops.amin, ops.min)
    return (with_indices if gives_indices else values_only)(self, *with_synonyms(dim, keep, options), **limits)  # type: ignore[arg-type]


def max(self: Tensor, dim: Axes = None, keepdim: bool = False, **options: Any) -> Any:
    """The largest value. `(dim, keepdim)` also gives its position; `(axis=, keepdims=, initial=, where=)` does not,
    unless `return_indices=True`.
    """
    return _extreme(self, True, dim, keepdim, options)


def min(self: Tensor, dim: Axes = None, keepdim: bool = False, **options: Any) -> Any:
    """The smallest value, with the forms of `max`."""
    return _extreme(self, False, dim, keepdim, options)


def _spread_arguments(axis: Axes, ddof: int, keep: bool, options: dict[str, Any]) -> tuple[Axes, int, bool]:
    if not {"dim", "correction", "keepdim"}.isdisjoint(options):
        ddof = options.pop("correction", ddof or 1)
    axis, keep = with_synonyms(axis, keep, options)
    return axis, ddof, keep


def var(self: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False, **options: Any) -> Tensor:
    """The variance. It divides by N, except in the form `(dim=, correction=1, keepdim=)`."""
    return ops.var(self, *_spread_arguments(axis, ddof, keepdims, options))


def std(self: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False, **options: Any) -> Tensor:
    """The standard deviation, with the forms of `var`."""
    return ops.std(self, *_spread_arguments(axis, ddof, keepdims, options))


def cumsum(self: Tensor, axis: int | None = UNSET, dtype: Type | None = None, *, dim: int = UNSET) -> Tensor:
    """The running sum along an axis, or over the flat tensor."""
    axis = either("axis", axis, dim, None)
    return ops.cumsum(ops.ravel(self) if axis is None else self, axis or 0, dtype)


def sort(self: Tensor, dim: int = UNSET, descending: bool = False, stable: bool = False, *, axis: int = UNSET) -> Any:
    """The sorted values and their positions. The sort is always stable."""
    return ops.sort(self, either("dim", dim, axis, -1), descending)


def argsort(
    self: Tensor, axis: int = UNSET, descending: bool = False, stable: bool = False, *, dim: int = UNSET
) -> Tensor:
    """The positions that sort an axis. The sort is always stable."""
    return ops.argsort(self, either("axis", axis, dim, -1), descending)
