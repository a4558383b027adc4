"""Puts that join each update to its row by a product, a maximum or a minimum."""

from __future__ import annotations

from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.gather import Put, PutAlong, Take, WrapIndex, positions_along
from sporo._core.primitives.shape import Concat, reshape, slice_axis
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec


class Combine(Primitive):
    """Each row of x, joined by an associative operation with every update whose index names it."""

    operation: E.Elementwise

    splits_decomposed = True
    writes_over = 0

    def infer(self, x: Spec, index: Spec, updates: Spec) -> Spec:
        self.operation.infer(x, x)
        return Put(0, False).infer(x, index, updates)

    def decompose(self, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
        """The updates are sorted by index and scanned by doubling, so that the last of each run holds the result."""
        index = WrapIndex(x.shape[0])(index)
        order, count = ArgSort(0, False)(index), index.size
        index, updates, reach = Take(0)(index, order), Take(0)(updates, order), 1
        while reach < count:
            before, after = range(count - reach), range(reach, count)
            is_same = E.eq(slice_axis(index, 0, after), slice_axis(index, 0, before))
            is_same = reshape(is_same, (len(after), *[1] * (x.ndim - 1)))
            earlier, later = slice_axis(updates, 0, before), slice_axis(updates, 0, after)
            joined = E.where(is_same, self.operation(E.where(is_same, earlier, True), later), later)
            updates, reach = Concat(0)(slice_axis(updates, 0, range(reach)), joined), 2 * reach
        return Put(0, False)(x, index, self.operation(Take(0)(x, index), updates))


class KeepExtreme(Combine):
    """For `maximum` and `minimum`. Values that tie for a result share its gradient equally."""

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, index: Tensor, updates: Tensor) -> Gradients:
        stays, wins = E.eq(x, out), E.eq(updates, Take(0)(out, index))
        ties = Put(0, True)(E.cast(stays, dtypes.int32), index, E.cast(wins, dtypes.int32))
        share = grad / E.maximum(ties, 1)
        return lambda: E.where(stays, share, 0), None, lambda: E.where(wins, Take(0)(share, index), 0)


class MultiplyAlong(Primitive):
    """x, multiplied by the updates where `PutAlong` would add them."""

    axis: int

    splits_decomposed = True
    writes_over = 0

    def infer(self, x: Spec, index: Spec, updates: Spec) -> Spec:
        E.mul.infer(x, x)
        return PutAlong(self.axis, False).infer(x, index, updates)

    def decompose(self, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
        positions, factors = positions_along(x.shape, self.axis, index), E.broadcast(updates, index.shape)
        return reshape(Combine(E.mul)(reshape(x, (x.size,)), positions, reshape(factors, (index.size,))), x.shape)


def joining(operation: E.Elementwise) -> Primitive:
    """The primitive of (x, index, updates) that joins updates to rows by `add`, `mul`, `maximum` or `minimum`."""
    return Put(0, True) if operation is E.add else (Combine if operation is E.mul else KeepExtreme)(operation)
