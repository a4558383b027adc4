"""Changing what a tensor holds. A write makes a new Value, so no tape or trace ever sees one change."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.views import View
from sporo._core.primitives.elementwise import Convert, conform
from sporo._core.primitives.shape import stop_gradient
from sporo._core.tensor.box import Box, box, spec_of

if TYPE_CHECKING:
    from sporo.common._tensor import Tensor


def assign(target: Box, source: Any) -> None:
    """Copy a tensor or a number into `target`, which keeps its shape, dtype and layout."""
    adopt(target, Convert(spec_of(target))(source))


def adopt(target: Box, fresh: Tensor) -> None:
    """Make `target` hold the data of `fresh`, a result that nothing else uses, without copying it."""
    while type(link := target._link) is View:
        recipe, parents = link.recipe(), [box(read(link.root))]
        for step in recipe[:-1]:
            parents.append(step(parents[-1]))
        for step, parent in zip(reversed(recipe), reversed(parents), strict=True):
            fresh = step.restore(parent, fresh)
        target = link.root
    fresh = conform(fresh, spec_of(target))
    if target._is_parameter:  # a Parameter is always a leaf
        fresh = stop_gradient(fresh)
    state.layer.write(target, fresh._value)


def update(target: Box, primitive: Primitive, *operands: Any) -> None:
    """Write `primitive(target, *operands)`, which changes a part of `target`, in place where nothing can tell."""
    if not state.layer.update_in_place(target, primitive, [read(operand) for operand in operands]):
        adopt(target, primitive(target, *operands))
