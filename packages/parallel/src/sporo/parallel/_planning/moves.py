"""Placements on one axis of the mesh, and the primitives that change them. They are the same on every rank."""

from __future__ import annotations

import math

from sporo._core.extension import Identity, Primitive, Spec, all_but, full_like
from sporo.common import Tensor
from sporo.communication import _collectives as C
from sporo.communication._groups import Group
from sporo.parallel._mesh import Mesh
from sporo.parallel._sections import PLAIN, Sections, by_section, by_side

# A placement is one of these, or else the tensor's axis of which each side holds a part.
WHOLE = -1  # each side holds it all
PARTIAL = -2  # it is the sum of what the sides hold
_PURPOSE = "a planned step"


def resized(spec: Spec, placement: int, factor: float) -> Spec:
    if placement < 0:
        return spec
    shape = (*spec.shape[:placement], round(spec.shape[placement] * factor), *spec.shape[placement + 1 :])
    return Spec(shape, spec.dtype, spec.order)


def share_sent(source: int, target: int, sides: int) -> float:
    """What each side sends to change a placement, as a share of the whole tensor."""
    if source in (target, WHOLE):
        return 0.0
    others = (sides - 1) / sides
    if source == PARTIAL:
        return 2 * others if target == WHOLE else others
    return others if target < 0 else others / sides


class Replace(Primitive):
    """Changes a placement on some axes of the mesh, which together have `sides`."""

    source: int
    target: int
    axes: tuple[int, ...]
    sides: int
    source_sections: Sections = PLAIN
    target_sections: Sections = PLAIN

    is_linear = True

    def infer(self, x: Spec) -> Spec:
        return resized(resized(x, self.source, self.sides), self.target, 1 / self.sides)

    def bytes_sent(self, x: Spec) -> int:
        return round(resized(x, self.source, self.sides).nbytes * share_sent(self.source, self.target, self.sides))

    def followed_by(self, later: Replace) -> Replace | None:
        """The one move that does both. An earlier axis of the mesh is cut first, and so is gathered last."""
        if (self.source, self.target) != (later.source, later.target) or min(self.source, self.target) >= 0:
            return None
        outer, inner = (later, self) if self.source >= 0 else (self, later)
        if max(self.source, self.target) >= 0 and outer.axes[-1] > inner.axes[0]:
            return None
        axes, sides = tuple(sorted(self.axes + later.axes)), self.sides * later.sides
        return Replace(self.source, self.target, axes, sides, self.source_sections, self.target_sections)

    def carried_out(self, x: Tensor, mesh: Mesh) -> Tensor:
        moved = self._moved(by_side(x, self.target, self.target_sections, self.sides), mesh.group_along(*self.axes))
        return by_section(moved, self.source, self.source_sections, self.sides)

    def _moved(self, x: Tensor, group: Group) -> Tensor:
        source, target = self.source, self.target
        if source == PARTIAL:
            if target == WHOLE:
                return C.all_reduce(x, group, "sum", _PURPOSE)
            return C.reduce_scatter(x, group, "sum", target, _PURPOSE)
        if source != WHOLE and target >= 0:
            return C.all_to_all(x, group, target, source, _PURPOSE)
        if source != WHOLE:
            x = C.all_gather(x, group, source, _PURPOSE)
        if target == PARTIAL:
            return full_like(x, 0) if group.rank else x
        return x if target == WHOLE else C.own_part(x, group.rank, group.size, target)

    def split_dims(self, *specs: Spec) -> str:
        return all_but(specs[0].ndim, self.source, self.target)


class Hint(Identity):
    """What `shard` asks for: the parts along each axis that the axes of the mesh have yet to cut."""

    parts: tuple[int, ...]

    is_linear = False  # a partial sum must not pass what the user asked for

    @property
    def count(self) -> int:
        return math.prod(self.parts)

    def for_part(self, part: Spec, axis: int, *specs: Spec) -> Primitive:
        sides = specs[0].shape[axis] // part.shape[axis]
        return Hint((*self.parts[:axis], self.parts[axis] // sides, *self.parts[axis + 1 :]))
