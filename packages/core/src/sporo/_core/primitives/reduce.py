"""Reductions, scans and sorting. Axes are normalised by the caller."""

from __future__ import annotations

import math

from sporo._core.base import check
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive, all_but, letters
from sporo._core.primitives.elementwise import Convert, bit_or, cast, eq, full, ne, where
from sporo._core.primitives.shape import Concat, Transpose, reshape, slice_axis
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import Shape, Spec
from sporo._core.tensor.value import Array


class Reduce(Primitive):
    """The "sum", "prod", "max" or "min" over sorted axes, in the operand's dtype."""

    operation: str
    axes: tuple[int, ...]
    keep_dims: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.reads = {"sum": "", "prod": "0"}.get(self.operation)  # type: ignore[misc]
        self.is_linear = self.operation == "sum"  # type: ignore[misc]
        self.is_fragile = self.operation in ("sum", "prod")  # type: ignore[misc]

    @property
    def name(self) -> str:
        return f"reduce_{self.operation}"

    def infer(self, x: Spec) -> Spec:
        if self.operation in ("max", "min"):
            _check_comparable(x, self.axes)
        if self.keep_dims:
            return Spec(self._kept_shape(x.shape), x.dtype, x.order)
        left = [axis for axis in range(x.ndim) if axis not in self.axes]
        order = [left.index(axis) for axis in x.order if axis in left]
        return Spec(tuple([x.shape[axis] for axis in left]), x.dtype, order)

    def _kept_shape(self, shape: Shape) -> Shape:
        return tuple([1 if axis in self.axes else size for axis, size in enumerate(shape)])

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return getattr(xp, self.operation)(x, axis=self.axes, keepdims=self.keep_dims)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        kept = self._kept_shape(x.shape)
        grad = reshape(grad, kept)
        if self.operation == "sum":
            return (Convert(spec_of(x))(grad),)
        if self.operation == "prod":
            return (grad * self._products_of_others(x),)
        wins = bit_or(eq(x, reshape(out, kept)), ne(x, x))
        return (where(wins, grad / Reduce("sum", self.axes, True)(cast(wins, dtypes.float32)), 0),)

    def _products_of_others(self, x: Tensor) -> Tensor:
        """For each element, the product of the rest. Dividing the whole product by it would fail at zeros."""
        to_front = Transpose((*self.axes, *[axis for axis in range(x.ndim) if axis not in self.axes]))
        moved = to_front(x)
        rows = reshape(moved, (math.prod(moved.shape[: len(self.axes)]), *moved.shape[len(self.axes) :]))
        before = running_product(_delayed(rows, 0, 1), 0)
        after = flip(running_product(_delayed(flip(rows, 0), 0, 1), 0), 0)
        return to_front.restore(x, reshape(before * after, moved.shape))

    def shifted(self) -> Primitive:
        return Reduce(self.operation, tuple([axis + 1 for axis in self.axes]), self.keep_dims)

    def flops(self, out: Spec, *specs: Spec) -> int:
        return specs[0].size

    def split_dims(self, *specs: Spec) -> str:
        x = specs[0]
        adds, kept = self.is_linear and x.dtype is not dtypes.bool_, letters(x.ndim, self.axes)
        return f"{letters(x.ndim) if adds else kept}->{kept if self.keep_dims else kept.replace('_', '')}"


class WideReduce(Primitive):
    """A `Reduce` that gives float32 for halves and int64 for integers and bools, without a wide copy of the operand."""

    operation: str
    axes: tuple[int, ...]
    keep_dims: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.plain = Reduce(self.operation, self.axes, self.keep_dims)
        self.reads = self.plain.reads  # type: ignore[misc]

    @property
    def name(self) -> str:
        return self.plain.name

    def infer(self, x: Spec) -> Spec:
        return self.plain.infer(x.as_type(dtypes.accumulator(x.dtype)))

    def decompose(self, x: Tensor) -> Tensor:
        return self.plain(cast(x, dtypes.accumulator(x.dtype)))

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return self.plain.vjp(grad, out, x)

    def shifted(self) -> Primitive:
        return WideReduce(self.operation, tuple([axis + 1 for axis in self.axes]), self.keep_dims)

    def flops(self, out: Spec, *specs: Spec) -> int:
        return specs[0].size


class Spread(Primitive):
    """The float32 sum of squared distances from a centre over sorted axes, which are kept as the centre has them."""

    axes: tuple[int, ...]

    def infer(self, x: Spec, centre: Spec) -> Spec:
        return centre

    def decompose(self, x: Tensor, centre: Tensor) -> Tensor:
        distance = cast(x, centre.dtype) - centre
        return Reduce("sum", self.axes, True)(distance * distance)

    def shifted(self) -> Primitive:
        return Spread(tuple([axis + 1 for axis in self.axes]))


class ArgReduce(Primitive):
    """The first position of the "max" or "min" along an axis, which is kept with size 1. NaN wins."""

    operation: str
    axis: int

    is_differentiable = False

    def infer(self, x: Spec) -> Spec:
        return Reduce(self.operation, (self.axis,), True).infer(x).as_type(dtypes.int64)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return getattr(xp, f"arg{self.operation}")(x, axis=self.axis, keepdims=True)

    def shifted(self) -> Primitive:
        return ArgReduce(self.operation, self.axis + 1)

    def flops(self, out: Spec, *specs: Spec) -> int:
        return specs[0].size

    def split_dims(self, *specs: Spec) -> str:
        return all_but(specs[0].ndim, self.axis)


class CumSum(Primitive):
    axis: int

    reads = ""
    is_fragile = True

    def infer(self, x: Spec) -> Spec:
        return x.in_c_order()

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return xp.cumsum(x, self.axis, dtype=xp.float64 if x.dtype == xp.float32 else x.dtype)  # float32 would drift

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (flip(self(flip(grad, self.axis)), self.axis),)

    def shifted(self) -> Primitive:
        return CumSum(self.axis + 1)

    def flops(self, out: Spec, *specs: Spec) -> int:
        return specs[0].size

    def split_dims(self, *specs: Spec) -> str:
        return all_but(specs[0].ndim, self.axis)


class ArgSort(Primitive):
    """The positions that sort an axis. Stable in both directions; NaN counts as the largest."""

    axis: int
    descending: bool

    is_differentiable = False
    stored_as = "ArgSort", "axis", "descending"

    def infer(self, x: Spec) -> Spec:
        _check_comparable(x, ())
        return Spec(x.shape, dtypes.int64)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        if not self.descending:
            return xp.argsort(x, self.axis, kind="stable")
        return x.shape[self.axis] - 1 - xp.flip(xp.argsort(xp.flip(x, self.axis), self.axis, kind="stable"), self.axis)

    def shifted(self) -> Primitive:
        return ArgSort(self.axis + 1, self.descending)

    def suits(self, *specs: Spec) -> bool:
        return self.axis < specs[0].ndim

    def split_dims(self, *specs: Spec) -> str:
        return all_but(specs[0].ndim, self.axis)


class SearchSorted(Primitive):
    """For sorted rows (batch, n) and values (batch, k): how many of a row's entries are at most each value."""

    dims = "n.,n.->n."
    is_differentiable = False
    stored_as = ("SearchSorted",)

    def infer(self, rows: Spec, values: Spec) -> Spec:
        return Spec(values.shape, dtypes.int64)

    def reference(self, xp: ArrayModule, rows: Array, values: Array) -> Array:
        found = [xp.searchsorted(row, each, side="right") for row, each in zip(rows, values, strict=True)]
        return xp.asarray(found).reshape(values.shape)

    def suits(self, *specs: Spec) -> bool:
        return all(spec.ndim == 2 for spec in specs)


def _check_comparable(x: Spec, axes: tuple[int, ...]) -> None:
    if x.dtype.is_complex:
        raise check.error(TypeError, f"{x.dtype} values have no order; compare their abs.")
    if any(x.shape[axis] == 0 for axis in axes):
        raise check.error(ValueError, f"shape {x.shape} has no elements to compare along axes {axes}.")


def flip(x: Tensor, axis: int) -> Tensor:
    return slice_axis(x, axis, range(x.shape[axis])[::-1])


def _delayed(x: Tensor, axis: int, places: int) -> Tensor:
    """`x` moved on along an axis, with ones coming in."""
    size = x.shape[axis]
    ones = full((*x.shape[:axis], min(places, size), *x.shape[axis + 1 :]), 1, x.dtype)
    return Concat(axis)(ones, slice_axis(x, axis, range(max(size - places, 0))))


def running_product(x: Tensor, axis: int) -> Tensor:
    """The cumulative product, by doubling. It only multiplies, so every derivative is right at zeros."""
    places = 1
    while places < x.shape[axis]:
        x, places = x * _delayed(x, axis, places), places * 2
    return x


def sum_to_shape(x: Tensor, shape: Shape) -> Tensor:
    """Undo broadcasting, for a gradient."""
    if x.shape == shape:
        return x
    extra = x.ndim - len(shape)
    axes = (*range(extra), *[extra + axis for axis, size in enumerate(shape) if size != x.shape[extra + axis]])
    return reshape(Reduce("sum", axes, False)(x), shape)
