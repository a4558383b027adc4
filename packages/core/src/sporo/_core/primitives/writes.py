"""Changing what a tensor holds. A write makes a new Value, so no tape or trace ever sees one change."""

from __future__ import annotations

from typing import Any

from sporo._core.dispatch.bind import as_tensor, read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.views import View, ViewPrimitive
from sporo._core.primitives.elementwise import Convert, cast, conform
from sporo._core.primitives.move import moved
from sporo._core.primitives.shape import Slice, UpdateSlice, stop_gradient
from sporo._core.tensor.box import Box, Tensor, box, spec_of


def assign(target: Box, source: Any) -> None:
    """Copy a tensor or a number into `target`, which keeps its shape, dtype and layout."""
    spec = spec_of(target)
    source = as_tensor(source, spec.dtype) if isinstance(source, list | tuple) else source
    adopt(target, Convert(spec)(moved(source, spec.device) if isinstance(source, Box) else source))  # type: ignore[arg-type]


def adopt(target: Box, fresh: Tensor) -> None:
    """Make `target` hold the data of `fresh`, a result that nothing else uses, without copying it."""
    if type(link := target._link) is View:
        first, *rest = link.recipe()
        fresh = _restored(first, rest, link.root, cast(fresh, spec_of(target).dtype))
        if isinstance(first, Slice):
            return update(link.root, UpdateSlice(first.ranges), fresh)
        return adopt(link.root, first.restore(box(read(link.root)), fresh))
    fresh = conform(fresh, spec_of(target))
    if target._is_parameter:  # a Parameter is always a leaf
        fresh = stop_gradient(fresh)
    write: Any = getattr(link, "write", state.layer.write)  # a link may keep the data itself
    return write(target, read(fresh))


def _restored(first: ViewPrimitive, rest: list[ViewPrimitive], root: Box, changed: Tensor) -> Tensor:
    """What the first step of a view gives, with a change at the end of the other steps."""
    parents = [first(root)] if rest else []
    for step in rest[:-1]:
        parents.append(step(parents[-1]))
    for step, parent in zip(reversed(rest), reversed(parents), strict=True):
        changed = step.restore(parent, changed)
    return changed


def update(target: Box, primitive: Primitive, *operands: Any) -> None:
    """Write `primitive(target, *operands)`, which changes a part of `target`, in place where nothing can tell."""
    if not state.layer.update_in_place(target, primitive, [read(operand) for operand in operands]):
        adopt(target, primitive(target, *operands))
