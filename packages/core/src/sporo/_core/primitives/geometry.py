"""Distances between points, and overlaps between boxes (x1, y1, x2, y2)."""

from __future__ import annotations

from collections.abc import Callable

from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import arange
from sporo._core.primitives.norms import p_norm, safe_ratio
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import Concat, reshape, slice_axis, swap_last_axes
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec

_MOST_PAIRS = 2**24  # the items that a formula over all pairs holds at once


def _blocks(count: int, items_each: int) -> list[range]:
    step = max(_MOST_PAIRS // max(items_each, 1), 1)
    return [range(start, min(start + step, count)) for start in range(0, max(count, 1), step)]


def _over_differences(formula: Callable[[Tensor, range], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """Joins a formula's results for blocks of a's rows. It takes their differences (..., rows, n, depth) from b's."""
    (*batch, _, depth), axis = a.shape, a.ndim - 2
    others = reshape(b, (*batch, 1, *b.shape[-2:]))
    parts = [
        formula(reshape(slice_axis(a, axis, rows), (*batch, len(rows), 1, depth)) - others, rows)
        for rows in _blocks(a.shape[axis], b.size)
    ]
    return Concat(axis)(*parts)


def distances_in_blocks(a: Tensor, b: Tensor, order: float) -> Tensor:
    return _over_differences(lambda gaps, _: p_norm(gaps, order, (a.ndim,), False), a, b)


class Distances(Primitive):
    """The 1-norm or 2-norm distances (..., m, n) between rows (..., m, depth) and rows (..., n, depth)."""

    order: float

    splits_decomposed = True

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec((*a.shape[:-1], b.shape[-2]), a.dtype)

    def decompose(self, a: Tensor, b: Tensor) -> Tensor:
        return distances_in_blocks(a, b, self.order)

    def vjp(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Gradients:
        weights = safe_ratio(grad, out) if self.order == 2 else grad
        return lambda: Pulls(self.order, False)(a, b, weights), lambda: Pulls(self.order, True)(b, a, weights)

    def shifted(self) -> Primitive:
        return self


class Pulls(Primitive):
    """For each row of a, the weighted sum of its differences from the rows of b, or for order 1 of their signs.

    The weights are (..., m, n), or (..., n, m) if they are `transposed`.
    """

    order: float
    transposed: bool

    splits_decomposed = True

    def infer(self, a: Spec, b: Spec, weights: Spec) -> Spec:
        return a.in_c_order()

    def decompose(self, a: Tensor, b: Tensor, weights: Tensor) -> Tensor:
        weights = swap_last_axes(weights) if self.transposed else weights

        def formula(gaps: Tensor, rows: range) -> Tensor:
            shares = reshape(slice_axis(weights, a.ndim - 2, rows), (*gaps.shape[:-1], 1))
            return Reduce("sum", (a.ndim - 1,), False)((gaps if self.order == 2 else E.sign(gaps)) * shares)

        return _over_differences(formula, a, b)

    def shifted(self) -> Primitive:
        return self


def overlaps(rows: Tensor, columns: Tensor, margin: int, of_union: bool) -> Tensor:
    """For each pair of boxes, the common area over that of the union, or else over the row's."""

    def area(x1: Tensor, y1: Tensor, x2: Tensor, y2: Tensor) -> Tensor:
        return E.relu(x2 - x1 + margin) * E.relu(y2 - y1 + margin)

    a = [slice_axis(rows, 1, range(at, at + 1)) for at in range(4)]
    b = [swap_last_axes(slice_axis(columns, 1, range(at, at + 1))) for at in range(4)]
    common = area(*map(E.maximum, a[:2], b[:2]), *map(E.minimum, a[2:], b[2:]))
    whole = area(*a) + area(*b) - common if of_union else area(*a)
    return common / E.where(whole > 0, whole, 1)


class Suppress(Primitive):
    """Which boxes are kept, if each in turn is dropped where one that was kept overlaps it by more than a share."""

    threshold: float

    is_differentiable = False

    def infer(self, boxes: Spec) -> Spec:
        return Spec(boxes.shape[:1], dtypes.bool_)

    def decompose(self, boxes: Tensor) -> Tensor:
        numbers = arange(len(boxes))
        kept = numbers >= 0
        for rows in _blocks(len(boxes), boxes.size):
            is_later = reshape(slice_axis(numbers, 0, rows), (len(rows), 1)) < numbers
            drops = (overlaps(slice_axis(boxes, 0, rows), boxes, 0, True) > self.threshold) & is_later
            for at, row in enumerate(rows):
                kept = kept & ~(kept[row] & drops[at])
        return kept
