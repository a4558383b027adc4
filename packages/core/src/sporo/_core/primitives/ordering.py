"""Picking items by their order along an axis, which the caller has normalised. NaN counts as the largest."""

from __future__ import annotations

import dataclasses

from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.bind import bind
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.gather import arange, put_along, take_along
from sporo._core.primitives.reduce import ArgReduce, Reduce, WideReduce, check_comparable
from sporo._core.primitives.scans import by_doubling
from sporo._core.primitives.shape import reshape, slice_axis, stop_gradient
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import Spec


class Picking(Primitive):
    """Gives some items of each line along an axis, and their positions. If it picks one, it may drop the axis."""

    axis: int

    reads = "o"
    splits_decomposed = True

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        values, positions = bind(self, x)
        return values, stop_gradient(positions)  # so that they keep no history alive

    def positions(self, x: Tensor) -> Tensor:
        """From simpler primitives, as int64 and with the axis."""
        raise NotImplementedError

    def decompose(self, x: Tensor) -> tuple[Tensor, Tensor]:
        positions, (_, wanted) = self.positions(x), self.infer(spec_of(x))
        values = reshape(take_along(x, self.axis, positions), wanted.shape)
        return values, E.cast(reshape(positions, wanted.shape), wanted.dtype)

    def vjp(self, grads: tuple[Tensor | None, ...], out: tuple[Tensor, ...], x: Tensor) -> Gradients:
        grad, positions = grads[0], out[1]
        if grad is None:
            return (None,)
        shape = grad.shape if grad.ndim == x.ndim else (*x.shape[: self.axis], 1, *x.shape[self.axis + 1 :])
        return (put_along(E.full(x.shape, 0, grad.dtype), self.axis, reshape(positions, shape), grad, add=True),)

    def shifted(self) -> Primitive:
        return type(self)(self.axis + 1, *[getattr(self, field.name) for field in dataclasses.fields(self)[1:]])

    def flops(self, out: Spec, *specs: Spec) -> int:
        return specs[0].size


class Sorted(Picking):
    """The first `count` items in order, and their int32 or int64 positions."""

    descending: bool
    count: int
    dtype: dtypes.Type

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        check_comparable(x, ())
        shape = (*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :])
        return Spec(shape, x.dtype), Spec(shape, self.dtype)

    def positions(self, x: Tensor) -> Tensor:
        return slice_axis(ArgSort(self.axis, self.descending)(x), self.axis, span(self.count))


class Median(Picking):
    """The middle item, or the lower of two. Unless it skips NaN, the first of those is the result."""

    skips_nan: bool
    keep_dims: bool

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        values = Reduce("min", (self.axis,), self.keep_dims).infer(x).in_c_order()
        return values, values.as_type(dtypes.int64)

    def positions(self, x: Tensor) -> Tensor:
        count, size = WideReduce("sum", (self.axis,), True)(E.eq(x, x)), x.shape[self.axis]
        rank = E.maximum(count - 1, 0) // 2 if self.skips_nan else E.where(count < size, count, (size - 1) // 2)
        return take_along(ArgSort(self.axis, False)(x), self.axis, rank)


class Extreme(Picking):
    """The first "max" or "min" item. NaN wins."""

    operation: str
    keep_dims: bool

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        values = Reduce(self.operation, (self.axis,), self.keep_dims).infer(x)
        return values, values.as_type(dtypes.int64)

    def positions(self, x: Tensor) -> Tensor:
        return ArgReduce(self.operation, self.axis)(x)


class RunningExtreme(Picking):
    """The last "max" or "min" item so far. NaN wins."""

    operation: str

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        check_comparable(x, ())
        return x.in_c_order(), Spec(x.shape, dtypes.int64)

    def positions(self, x: Tensor) -> Tensor:
        def combine(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
            old, new = earlier[0], later[0]
            wins = (new >= old if self.operation == "max" else new <= old) | E.ne(new, new)
            return [E.where(wins, *pair) for pair in zip(later, earlier, strict=True)]

        size = x.shape[self.axis]
        places = E.broadcast(reshape(arange(size), (size, *[1] * (x.ndim - self.axis - 1))), x.shape)
        return by_doubling([x, places], self.axis, combine)[1]
