"""A border round a tensor, written in the same pass as its middle."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from sporo._core.base.symbolic.shortcuts import same
from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.primitive import Gradients, letters
from sporo._core.primitives.elementwise import Convert, add, maximum, minimum
from sporo._core.primitives.gather import ramp, take_keeping_layout
from sporo._core.primitives.reduce import sum_to_shape
from sporo._core.primitives.shape import Moving, Ranges, Slice, UpdateSlice
from sporo._core.primitives.writes import update
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.limits import Limits, limits_of
from sporo._core.tensor.spec import Shape, Spec


def padded_places(size: int, before: int, after: int, mode: str) -> Tensor:
    """Where each entry of a padded axis comes from, in one of NumPy's modes that copy. A margin may be negative."""
    places = ramp(-before, 1, before + size + after, dtypes.int64)
    if mode == "edge":
        return minimum(maximum(places, 0), size - 1)
    if mode == "wrap":
        return places % size
    period = max(2 * size - 2, 1) if mode == "reflect" else 2 * size
    places = places % period
    return minimum(places, period - (mode == "symmetric") - places)


class Pad(Moving):
    """x with entries before and after each trailing axis. The mode is NumPy's, and "constant" takes a number."""

    margins: tuple[tuple[int, int], ...]
    mode: str

    dims = "*.->*."

    def infer(self, x: Spec, *number: Spec) -> Spec:
        sizes = [size + sum(pair) for size, pair in zip(x.shape, self._all_margins(x.ndim), strict=True)]
        return Spec(tuple(sizes), x.dtype, x.order)

    def number_limits(self, *specs: Spec) -> dict[int, Limits]:
        limits = limits_of(specs[0].dtype)
        return {1: limits} if limits and specs[-1].weak else {}

    def _all_margins(self, ndim: int) -> tuple[tuple[int, int], ...]:
        return ((0, 0),) * (ndim - len(self.margins)) + self.margins

    def middle(self, shape: Shape) -> Ranges:
        pairs = zip(shape, self._all_margins(len(shape)), strict=True)
        return tuple([span(before, before + size) for size, (before, _) in pairs])

    def borders(self, shape: Shape) -> Iterator[tuple[Ranges, Ranges]]:
        """Each block of the result but the middle, and the block of x that it shows, which may broadcast."""
        sides = [self._sides(size, *pair) for size, pair in zip(shape, self._all_margins(len(shape)), strict=True)]
        for block in itertools.islice(itertools.product(*sides), 1, None):
            places, sources = zip(*block, strict=True)
            yield places, sources

    def _sides(self, size: int, before: int, after: int) -> list[tuple[range, range]]:
        first, last = {
            "reflect": (span(before, 0, -1), span(size - 2, size - 2 - after, -1)),
            "symmetric": (span(before - 1, -1, -1), span(size - 1, size - 1 - after, -1)),
            "wrap": (span(size - before, size), span(after)),
        }.get(self.mode, (span(1), span(size - 1, size)))
        end = before + size
        margins = [(span(before), first), (span(end, end + after), last)]
        return [(span(before, end), span(size)), *[side for side in margins if not same(len(side[0]), 0)]]

    def decompose(self, x: Tensor, *number: Any) -> Tensor:
        if self.mode == "constant":
            frame = Convert(self.infer(spec_of(x)))(*number)
            return UpdateSlice(self.middle(x.shape)[x.ndim - len(self.margins) :])(frame, x)
        for axis, pair in enumerate(self._all_margins(x.ndim)):
            if not same(pair, (0, 0)):
                x = take_keeping_layout(x, axis, padded_places(x.shape[axis], *pair, self.mode))
        return x

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, *number: Any) -> Gradients:
        total = Slice(self.middle(x.shape))(grad)
        if self.mode == "constant":
            return total, None
        for places, sources in self.borders(x.shape):
            part = sum_to_shape(Slice(places)(grad), tuple(map(len, sources)))
            update(total, UpdateSlice(sources), add(Slice(sources)(total), part))
        return (total,)

    def split_dims(self, *specs: Spec) -> str:
        margins = self._all_margins(specs[0].ndim)
        term = letters(len(margins), [axis for axis, pair in enumerate(margins) if any(pair)])
        return f"{term}{',' * (len(specs) - 1)}->{term}"
