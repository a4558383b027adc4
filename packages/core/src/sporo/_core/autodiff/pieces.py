"""Gradients of slices and gathers. Padding each to its tensor's size would make a loop over time steps quadratic."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from sporo._core.base.symbolic.shortcuts import below, same, when_large
from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert, add
from sporo._core.primitives.gather import Take, TakeAlong
from sporo._core.primitives.shape import Concat, Ranges, whole_ranges
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape, Spec

Gather = Take | TakeAlong
FEW = 4  # pieces, which are not worth joining first


class Pieces:
    """Parts of the gradient of one Value, each for the ranges that a slice took or for the indices of a gather."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.size = spec, 0
        self.parts: dict[Ranges, Tensor] = {}
        # Indices with their gradients, in groups that can be joined along the gather's axis.
        self.rows: dict[tuple[Gather, Shape], list[tuple[Tensor, Tensor]]] = {}

    def add(self, ranges: Ranges, grad: Tensor) -> None:
        if len(ranges) < self.spec.ndim:
            ranges = whole_ranges(self.spec.shape, ranges)
        if (earlier := self.parts.get(ranges)) is None:
            self.size += grad._value.spec.size
        self.parts[ranges] = grad if earlier is None else add(earlier, grad)

    def add_rows(self, gather: Gather, index: Tensor, grad: Tensor) -> None:
        self.size += grad.size
        others = grad.shape[: gather.axis] + grad.shape[gather.axis + 1 :]
        self.rows.setdefault((gather, others), []).append((index, grad))

    def puts(self) -> Iterator[tuple[Primitive, Sequence[Tensor]]]:
        """The primitives that add the rows to a whole gradient, and their other operands."""
        for (gather, _), pairs in self.rows.items():
            if len(pairs) > FEW:
                indices, grads = zip(*pairs, strict=True)
                pairs = [
                    (Concat(gather.axis if type(gather) is TakeAlong else 0)(*indices), Concat(gather.axis)(*grads))
                ]
            yield from [(gather.adding(), pair) for pair in pairs]

    @property
    def is_full(self) -> bool:
        """Whether keeping more would take more memory than the whole gradient."""
        return when_large(self.size) > when_large(self.spec.size)

    @property
    def is_slight(self) -> bool:
        """Whether adding the parts one by one is much less work than making the whole, as in a loop that fills rows."""
        sizes = (when_large(part.size) for part in self.parts.values())
        return len(self.parts) <= FEW and 16 * sum(sizes) <= when_large(self.spec.size)

    def joined(self) -> Tensor | None:
        """The sum of the slices' parts as one concatenation, where they allow that and are not slight."""
        whole = list(map(span, self.spec.shape))
        cuts = {axis for ranges in self.parts for axis, each in enumerate(ranges) if not same(each, whole[axis])}
        return self._joined_along(*cuts) if len(cuts) == 1 and not self.is_slight else None

    def _joined_along(self, axis: int) -> Tensor | None:
        """One concatenation, with zeros in the gaps, unless parts overlap or skip entries."""
        if any(ranges[axis].step != 1 or same(len(ranges[axis]), 0) for ranges in self.parts):
            return None
        ordered = sorted(self.parts, key=lambda ranges: when_large(ranges[axis].start))
        shape, parts = self.spec.shape, []
        starts = [*[ranges[axis].start for ranges in ordered], shape[axis]]
        stops = [0, *[ranges[axis].start + len(ranges[axis]) for ranges in ordered]]
        gaps = [start - stop for start, stop in zip(starts, stops, strict=True)]
        if not all(below(-1, gap) for gap in gaps):
            return None
        for gap, ranges in itertools.zip_longest(gaps, ordered):
            if not same(gap, 0):
                parts.append(self.zeros((*shape[:axis], gap, *shape[axis + 1 :])))
            if ranges is not None:
                parts.append(self.parts[ranges])
        return Concat(axis)(*parts)

    def zeros(self, shape: tuple[int, ...]) -> Tensor:
        return Convert(Spec(shape, self.spec.dtype, self.spec.order))(0)
