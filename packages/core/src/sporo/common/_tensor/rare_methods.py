"""The less common Tensor methods whose signature or meaning differs from the function of `ops`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sporo import ops
from sporo._core.base import check
from sporo._core.base.callsite import known_as
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives.gather import as_index
from sporo._core.primitives.reduce import sum_to_shape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, spec_of
from sporo._core.tensor.dtypes import Type
from sporo.common._tensor import methods
from sporo.common._tensor.methods import UNSET, become, either, sizes_of
from sporo.ops._arrays.random import draw_bernoulli, draw_integers, draw_normal, draw_uniform, stream_of
from sporo.ops._arrays.scatter import combined_rows, put_entries
from sporo.ops._arrays.searching import distinct, sorted_groups
from sporo.ops._math.reductions import Axes, with_synonyms
from sporo.ops._math.rounding import FLOAT_FORMATS

if TYPE_CHECKING:
    from sporo.common._tensor.tensor import Tensor


def converter(dtype: Type) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return ops.cast(self, dtype)

    method.__doc__ = f"Convert to {dtype._name}."
    return method


def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method that overwrites its tensor with the function's result."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return become(self, function(self, *args, **kwargs))

    return known_as(f"{function.__name__}_", f"`{function.__name__}`, in place.", method)


def type_(self: Tensor, dtype: Type | None = None) -> Any:
    """Convert to a dtype; with none, give the name of the present one."""
    return str(self.dtype) if dtype is None else ops.cast(self, dtype)


def set_dtype(self: Tensor, dtype: Type) -> Type:
    """Convert in place, and return the dtype."""
    return self.assign_value(ops.cast(self, dtype)).dtype


def set_data(self: Tensor, value: Tensor) -> None:
    self.assign_value(value)


def is_signed(self: Tensor) -> bool:
    """Whether the dtype holds negative numbers."""
    return self.dtype.is_signed


def is_shared(self: Tensor) -> bool:
    """False: no tensor lies in memory that processes share."""
    return False


def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Set `requires_grad`, and return this tensor."""
    self.requires_grad = requires_grad
    return self


def stride(self: Tensor, dim: int | None = None) -> Any:
    """The elements between neighbours in memory: a list with one number for each axis, or that of one axis."""
    steps = list(spec_of(self).strides)
    return steps if dim is None else steps[check.axis(dim, self.ndim)]


def strides(self: Tensor) -> tuple[int, ...]:
    """The bytes between neighbours in memory, for each axis."""
    return tuple([step * self.itemsize for step in stride(self)])


def storage_offset(self: Tensor) -> int:
    """0: a slice has memory of its own."""
    return 0


def mT(self: Tensor) -> Tensor:
    """A view with the last two axes exchanged."""
    return ops.swapaxes(self, -1, -2)


def H(self: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    return ops.conj(ops.t(self))


def new_full(self: Tensor, size: int | Sequence[int], fill_value: Any, *, dtype: Type | None = None) -> Tensor:
    """One value everywhere, by default of this tensor's dtype."""
    return ops.full(size, fill_value, dtype=dtype or self.dtype)


def new_empty(
    self: Tensor, size: int | Sequence[int], *, dtype: Type | None = None, device: str | None = None
) -> Tensor:
    """A tensor to be filled later, by default of this one's dtype. It holds zeros."""
    return methods.placed(methods.new_zeros(self, size, dtype), device)


def fill(self: Tensor, value: Any) -> Tensor:
    """A new tensor like this one, with one value everywhere."""
    return ops.full_like(self, value)


def resize(self: Tensor, *new_shape: Any) -> Tensor:
    """A copy with the same elements in another shape, cut short or filled up with zeros."""
    shape = check.shape(sizes_of(new_shape))
    return ops.reshape(ops.pad(ops.ravel(self), (0, math.prod(shape) - self.size)), shape)


def sum_to_size(self: Tensor, *size: Any) -> Tensor:
    """Sum over the axes along which a tensor of this size would have to broadcast."""
    shape = check.shape(sizes_of(size), "size")
    if check.broadcast(shape, self.shape) != self.shape:
        raise check.error(ValueError, f"size {shape} does not broadcast to {self.shape}.")
    return sum_to_shape(self, shape)


def multiply(self: Tensor, value: Any) -> Tensor:
    """self * value."""
    return ops.mul(self, value)


def remainder(self: Tensor, other: Any = UNSET, *, divisor: Any = UNSET) -> Tensor:
    """self % other, which has the sign of `other`."""
    return ops.remainder(self, either("other", other, divisor))


def float_power(self: Tensor, other: Any) -> Tensor:
    """self ** other, in float64 or complex128."""
    return ops.float_power(self, other)


def addr(self: Tensor, vec1: Tensor, vec2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * self + alpha times the outer product of two vectors."""
    return ops.addr(self, vec1, vec2, beta=beta, alpha=alpha)


def isclose(
    self: Tensor,
    other: Any = UNSET,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    *,
    x2: Any = UNSET,
) -> Tensor:
    """Whether |self - other| <= atol + rtol * |other|."""
    return ops.isclose(self, either("other", other, x2), rtol, atol, equal_nan)


def allclose(self: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere. It reads the values, and so leaves a graph."""
    return bool(ops.all(ops.isclose(self, other, rtol, atol, equal_nan)))


def argmax_with_value(self: Tensor, axis: int | None = 0, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
    """The largest values along an axis, and their positions. With no axis, both are 0-d."""
    return ops.max(self, axis, keep_dims and axis is not None)


def argmin_with_value(self: Tensor, axis: int | None = 0, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
    """The smallest values along an axis, and their positions. With no axis, both are 0-d."""
    return ops.min(self, axis, keep_dims and axis is not None)


def count_nonzero(
    self: Tensor, axis: Axes = None, keep_dims: bool = False, dtype: Type | None = None, **synonyms: Any
) -> Tensor:
    """The number of non-zero values: int32, but int64 in the form `(dim=)`."""
    natural = dtypes.int64 if "dim" in synonyms else dtypes.int32
    return ops.count_nonzero(self, *with_synonyms(axis, keep_dims, synonyms), dtype or natural)


def nansum(
    self: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Type | None = None, **synonyms: Any
) -> Tensor:
    """The sum, leaving out NaN."""
    return ops.nansum(self, *with_synonyms(dim, keepdim, synonyms), dtype=dtype)


def median(self: Tensor, axis: Any = None, keepdims: bool = False, **synonyms: Any) -> tuple[Tensor, Tensor]:
    """The middle values along an axis, by default the last, and their positions."""
    axis, keepdims = with_synonyms(axis, keepdims, synonyms)
    return ops.median(self, -1 if axis is None else axis, keepdims)


def diag(self: Tensor, diagonal: int | None = None) -> Tensor:
    """`ops.diag`; or, given which diagonal, that of a matrix, or a matrix with a vector there."""
    if diagonal is None:
        return ops.diag(self)
    if self.ndim not in (1, 2):
        raise check.error(ValueError, f"needs a vector or a matrix, not shape {self.shape}.")
    return ops.diag_embed(self, diagonal) if self.ndim == 1 else ops.diagonal(self, diagonal)


def diagonal(
    self: Tensor, offset: int = 0, axis1: int = UNSET, axis2: int = UNSET, *, dim1: int = UNSET, dim2: int = UNSET
) -> Tensor:
    """A view of a diagonal of two axes, by default the first two. A last axis replaces them."""
    return ops.diagonal(self, offset, either("axis1", axis1, dim1, 0), either("axis2", axis2, dim2, 1))


def trace(self: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Type | None = None) -> Tensor:
    """The sum of a diagonal of two axes."""
    return ops.sum(ops.diagonal(self, offset, axis1, axis2), -1, dtype=dtype)


def select(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`select(dim, index)` is a view of one entry of an axis; `select(condition, y)` is `where`."""

    def entry(dim: int, index: int) -> Tensor:
        return ops.squeeze(ops.narrow(self, dim, index, 1), dim)

    has_condition = isinstance(args[0], Box) if args else "condition" in kwargs
    return methods.where(self, *args, **kwargs) if has_condition else entry(*args, **kwargs)


def take(
    self: Tensor, indices: Any = UNSET, axis: int | None = None, mode: str = "clip", *, index: Any = UNSET
) -> Tensor:
    """The entries of an axis, or of the flat tensor, that the indices name. A negative one counts from the end.

    One outside the axis is brought to its nearer end ("clip"), is taken round ("wrap"), or is an error ("raise").
    """
    x, places = ops.ravel(self) if axis is None else self, as_index(as_tensor(either("indices", indices, index)))
    size = (x.shape or (0,))[check.axis(axis or 0, x.ndim)]
    if check.choice("mode", mode, ("clip", "wrap", "raise")) != "raise" and size:
        places = places % size if mode == "wrap" else ops.clamp(places, -size, size - 1)
    return ops.gather(x, places, axis or 0)


def index_add(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`index_add(dim, index, source, alpha=1)` gives a copy; `index_add(indices, y, axis)` is `ops.index_add`."""

    def added(dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
        return put_entries(self, dim, index, source * alpha, adds=True)

    has_dim = isinstance(args[0], int | np.integer) if args else "dim" in kwargs
    return added(*args, **kwargs) if has_dim else ops.index_add(self, *args, **kwargs)


def scatter_add(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """A copy with values added: `(dim, index, src)` as `scatter` puts them, or `(indices, updates)` by coordinates."""

    def along(dim: int, index: Tensor, src: Tensor) -> Tensor:
        return ops.tensor_scatter_elements(self, index, src, dim, "add")

    has_dim = isinstance(args[0], int | np.integer) if args else "dim" in kwargs
    return along(*args, **kwargs) if has_dim else ops.tensor_scatter_add(self, *args, **kwargs)


def scatter_(
    self: Tensor, dim: int, index: Tensor, src: Any = UNSET, *, value: Any = UNSET, reduce: str | None = None
) -> Tensor:
    """`scatter`, in place. With `reduce`, the values are joined to the old ones: by "add" or by "multiply"."""
    src = either("src", src, value)
    if check.choice("reduce", reduce, (None, "add", "multiply")) != "multiply":
        return become(self, ops.tensor_scatter_elements(self, index, src, dim, reduce or "none"))
    places = ops.gather_elements(ops.reshape(ops.arange(self.size), self.shape), dim, index)
    factors = ops.full_like(index, src, dtype=self.dtype) if np.ndim(src) == 0 else src[tuple(map(slice, index.shape))]
    flat = combined_rows(ops.ravel(self), ops.ravel(places), ops.cast(ops.ravel(factors), self.dtype), ops.mul)
    return become(self, ops.reshape(flat, self.shape))


def unique(
    self: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The distinct elements, or entries of `dim`, always sorted; if asked, each one's place among them and the counts.

    Their number depends on data, so it leaves a graph.
    """
    return distinct(self, dim, sorted_groups, return_inverse, return_counts)


def bernoulli(self: Tensor, *, generator: Any = None) -> Tensor:
    """Ones with the probabilities that this tensor holds, and zeros otherwise."""
    return ops.cast(draw_bernoulli(stream_of(generator), self.shape, self), self.dtype)


def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Tensor:
    """Fill with normal numbers."""
    if std < 0:
        raise check.error(ValueError, f"std must not be negative, but is {std}.")
    return become(self, draw_normal(stream_of(generator), self.shape, self.dtype) * std + mean)


def uniform_(self: Tensor, from_: float = 0, to: float = 1, *, generator: Any = None) -> Tensor:
    """Fill with uniform numbers in [from_, to)."""
    if from_ > to:
        raise check.error(ValueError, f"the range [{from_}, {to}) is empty.")
    return become(self, draw_uniform(stream_of(generator), self.shape, self.dtype) * (to - from_) + from_)


def random_(self: Tensor, from_: int = 0, to: int | None = None, *, generator: Any = None) -> Tensor:
    """Fill with uniform integers in [from_, to). By default, they reach as far as the dtype holds every integer."""
    if to is None and self.dtype.is_floating_point:
        to = 2 ** (FLOAT_FORMATS[self.dtype][0] + 1) + 1
    elif to is None:
        to = 2 if self.dtype is dtypes.bool_ else min(2 ** (8 * self.itemsize - self.dtype.is_signed), 2**63 - 1)
    low, high = check.integer("from_", from_), check.integer("to", to)
    return become(self, draw_integers(stream_of(generator), low, high, self.shape, self.dtype))
