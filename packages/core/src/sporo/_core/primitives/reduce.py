"""Reductions. Axes are normalised by the caller."""

from __future__ import annotations

import functools
import math

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.broadcasts import lazy_broadcast
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive, letters
from sporo._core.primitives.elementwise import bit_or, cast, conversion_to, eq, ne, where
from sporo._core.primitives.scans import ProductAfter, ProductBefore
from sporo._core.primitives.shape import Reshape, Transpose, reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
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
            check_comparable(x, self.axes)
        if self.keep_dims:
            return Spec(self.kept_shape(x.shape), x.dtype, x.order)
        left = [axis for axis in range(x.ndim) if axis not in self.axes]
        order = [left.index(axis) for axis in x.order if axis in left]
        return Spec(tuple([x.shape[axis] for axis in left]), x.dtype, order)

    def kept_shape(self, shape: Shape) -> Shape:
        return tuple([1 if axis in self.axes else size for axis, size in enumerate(shape)])

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return getattr(xp, self.operation)(x, axis=self.axes, keepdims=self.keep_dims)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        spec = x._value.spec
        restoring = _restoring(self, spec.shape)
        grad = grad if restoring is None else restoring(grad)
        if self.operation == "sum":
            return (lazy_broadcast(conversion_to(spec), grad, spec),)
        if self.operation == "prod":
            before, after = self._products_around(x)
            return (grad * (before * after),)
        wins = bit_or(eq(x, out if restoring is None else restoring(out)), ne(x, x))
        return (where(wins, grad / cast(WideReduce("sum", self.axes, True)(wins), dtypes.float32), 0),)

    def _products_around(self, x: Tensor) -> list[Tensor]:
        """For each element, the products of those before and after it. Dividing the whole would fail at zeros."""
        if len(self.axes) == 1:
            return [ProductBefore(*self.axes)(x), ProductAfter(*self.axes)(x)]
        to_end = Transpose((*[axis for axis in range(x.ndim) if axis not in self.axes], *self.axes))
        moved, last = to_end(x), x.ndim - len(self.axes)
        rows = reshape(moved, (*moved.shape[:last], math.prod(moved.shape[last:])))
        products = Reduce("prod", (last,), False)._products_around(rows)
        return [to_end.restore(x, reshape(each, moved.shape)) for each in products]

    def shifted(self) -> Primitive:
        return Reduce(self.operation, tuple([axis + 1 for axis in self.axes]), self.keep_dims)

    def flops(self, out: Spec, *specs: Spec) -> int:
        return specs[0].size

    def split_dims(self, *specs: Spec) -> str:
        x = specs[0]
        adds, kept = self.is_linear and x.dtype is not dtypes.bool_, letters(x.ndim, self.axes)
        return f"{letters(x.ndim) if adds else kept}->{kept if self.keep_dims else kept.replace('_', '')}"


@functools.lru_cache(maxsize=1024)
def _restoring(reduction: Reduce, shape: Shape) -> Reshape | None:
    """What makes a result broadcast to the operand's shape, unless it does so already."""
    are_leading = reduction.axes == tuple(range(len(reduction.axes)))
    return None if reduction.keep_dims or are_leading else Reshape(reduction.kept_shape(shape))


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


class ArgReduce(Primitive):
    """The first position of the "max" or "min" along an axis. NaN wins."""

    operation: str
    axis: int
    keep_dims: bool = True

    is_differentiable = False

    def infer(self, x: Spec) -> Spec:
        return Reduce(self.operation, (self.axis,), self.keep_dims).infer(x).as_type(dtypes.int64)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return getattr(xp, f"arg{self.operation}")(x, axis=self.axis, keepdims=self.keep_dims)

    def shifted(self) -> Primitive:
        return ArgReduce(self.operation, self.axis + 1, self.keep_dims)

    def flops(self, out: Spec, *specs: Spec) -> int:
        return specs[0].size

    def split_dims(self, *specs: Spec) -> str:
        return Reduce(self.operation, (self.axis,), self.keep_dims).split_dims(*specs)


def check_comparable(x: Spec, axes: tuple[int, ...]) -> None:
    if x.dtype.is_complex:
        raise check.error(TypeError, f"{x.dtype} values have no order; compare their abs.")
    if any(x.shape[axis] == 0 for axis in axes):
        raise check.error(ValueError, f"shape {x.shape} has no elements to compare along axes {axes}.")


def sum_to_shape(x: Tensor, shape: Shape) -> Tensor:
    """Undo broadcasting, for a gradient."""
    for step in _summing(x.shape, shape):
        x = step(x)
    return x


@functools.lru_cache(maxsize=1024)
def _summing(wide: Shape, shape: Shape) -> tuple[Primitive, ...]:
    if same(wide, shape):
        return ()
    extra = len(wide) - len(shape)
    inner = [extra + axis for axis, size in enumerate(shape) if same(size, 1) and not same(wide[extra + axis], 1)]
    total = Reduce("sum", (*range(extra), *inner), False)
    return (total, Reshape(shape)) if inner else (total,)
