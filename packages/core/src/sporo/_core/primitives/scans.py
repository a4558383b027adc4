"""Running results along an axis, which the caller has normalised."""

from __future__ import annotations

import math
from collections.abc import Callable

from sporo._core.base.symbolic.spans import sliced
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive, all_but
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.shape import Concat, slice_axis
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array


def flip(x: Tensor, axis: int) -> Tensor:
    return slice_axis(x, axis, sliced(x.shape[axis], slice(None, None, -1)))


def _with_first(x: Tensor, axis: int, first: float, rest: range) -> Tensor:
    edge = E.full((*x.shape[:axis], min(x.shape[axis], 1), *x.shape[axis + 1 :]), first, x.dtype)
    return Concat(axis)(edge, slice_axis(x, axis, rest))


def _delayed(x: Tensor, axis: int, first: float) -> Tensor:
    """`x` moved one place on along an axis, with `first` coming in."""
    return _with_first(x, axis, first, sliced(x.shape[axis], slice(-1)))


def by_doubling(parts: list[Tensor], axis: int, combine: Callable[..., list[Tensor]]) -> list[Tensor]:
    """A running result in a logarithmic number of steps, for an associative function of (earlier, later) parts."""
    size, reach = parts[0].shape[axis], 1
    while reach < size:
        spans = range(size - reach), range(reach, size)
        joined = combine(*[[slice_axis(x, axis, span) for x in parts] for span in spans])
        parts = [Concat(axis)(slice_axis(x, axis, range(reach)), y) for x, y in zip(parts, joined, strict=True)]
        reach *= 2
    return parts


class Scan(Primitive):
    axis: int

    def infer(self, x: Spec, *others: Spec) -> Spec:
        return x.in_c_order()

    def shifted(self) -> Primitive:
        return type(self)(self.axis + 1)

    def flops(self, out: Spec, *specs: Spec) -> int:
        return out.size

    def split_dims(self, *specs: Spec) -> str:
        return all_but(specs[0].ndim, self.axis)


class CumSum(Scan):
    reads = ""
    is_fragile = True

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return xp.cumsum(x, self.axis, dtype=xp.float64 if x.dtype == xp.float32 else x.dtype)  # float32 would drift

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (CumSumFromEnd(self.axis)(grad),)


class CumSumFromEnd(Scan):
    reads = ""
    is_fragile = True

    def decompose(self, x: Tensor) -> Tensor:
        return flip(CumSum(self.axis)(flip(x, self.axis)), self.axis)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (CumSum(self.axis)(grad),)


class CumProd(Scan):
    """Its gradient only multiplies and adds, so every derivative is right at zeros."""

    reads = "0"

    def decompose(self, x: Tensor) -> Tensor:
        return by_doubling([x], self.axis, lambda earlier, later: [earlier[0] * later[0]])[0]

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (ProductBefore(self.axis)(x) * CarryBack(self.axis)(x, grad),)


class ProductBefore(Scan):
    """The product of the items before each one."""

    def decompose(self, x: Tensor) -> Tensor:
        return CumProd(self.axis)(_delayed(x, self.axis, 1))


class ProductAfter(Scan):
    """The product of the items after each one."""

    def decompose(self, x: Tensor) -> Tensor:
        return flip(ProductBefore(self.axis)(flip(x, self.axis)), self.axis)


class CarryBack(Scan):
    """y[i] = terms[i] + factors[i + 1] * y[i + 1], which is how the gradients of other scans travel."""

    def decompose(self, factors: Tensor, terms: Tensor) -> Tensor:
        steps = [_delayed(flip(factors, self.axis), self.axis, 0), flip(terms, self.axis)]
        return flip(by_doubling(steps, self.axis, lambda a, b: [a[0] * b[0], a[1] * b[0] + b[1]])[1], self.axis)


def _gap(low: Tensor, high: Tensor) -> Tensor:
    """low - high, where an infinity is no distance from itself."""
    return E.where(E.eq(low, high) & E.eq(abs(high), math.inf), 0, low - high)


class LogCumSumExp(Scan):
    def decompose(self, x: Tensor) -> Tensor:
        def combine(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
            rises = earlier[0] < later[0]
            low, high = E.where(rises, earlier[0], later[0]), E.where(rises, later[0], earlier[0])
            return [high + E.log1p(E.exp(_gap(low, high)))]

        return by_doubling([x], self.axis, combine)[0]

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        """Each result passes its gradient to its own item and to the result before it, by their shares of its sum."""
        own, earlier = (E.exp(_gap(part, out)) for part in (x, _delayed(out, self.axis, -math.inf)))
        earlier = _with_first(earlier, self.axis, 0, range(x.shape[self.axis])[1:])
        whole = own + earlier  # 1, but for the rounding of a large result, and for equal infinities
        return (own / whole * CarryBack(self.axis)(earlier / whole, grad),)
