"""Changing what a tensor holds. A write makes a new Value, so no tape or trace ever sees one change."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from sporo._core.dispatch.bind import as_tensor, read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.picking import SMALL
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.views import View, ViewPrimitive
from sporo._core.primitives.elementwise import Convert, cast
from sporo._core.primitives.move import moved
from sporo._core.primitives.shape import Reshape, Slice, UpdateSlice, stop_gradient
from sporo._core.tensor.box import Box, Tensor, box, spec_of
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value


def assign(target: Box, source: Any) -> None:
    """Copy a tensor or a number into `target`, which keeps its shape, dtype and layout."""
    spec = target._value.spec
    if isinstance(source, Box):
        source = source if source._value.spec is spec else moved(source, spec.device)  # type: ignore[arg-type]
    elif isinstance(source, list | tuple):
        source = moved(as_tensor(source, spec.dtype), spec.device)
    if spec.nbytes > SMALL and spec.device is None and target._link is None:
        source = Convert(Spec((), spec.dtype))(source) if type(source) in (int, float) else source
        fits = isinstance(source, Box) and source._value.spec in (spec, Spec((), spec.dtype))
        if fits and _in_place(target, UpdateSlice(()), [source]):
            return
    adopt(target, _conversion(spec)(source))


_conversion = functools.lru_cache(maxsize=1024)(Convert)


def adopt(target: Box, fresh: Tensor) -> None:
    """Make `target` hold the data of `fresh`, a result that nothing else uses, without copying it."""
    if type(link := target._link) is View:
        first, *rest = link.recipe()
        fresh = _restored(first, rest, link.root, cast(fresh, spec_of(target).dtype))
        if isinstance(first, Slice):
            return update(link.root, UpdateSlice(first.ranges), fresh)
        return adopt(link.root, first.restore(box(read(link.root)), fresh))
    if fresh._value.spec is not target._value.spec:
        fresh = Convert(target._value.spec)(fresh)
    if target._is_parameter:  # a Parameter is always a leaf
        fresh = stop_gradient(fresh)
    writer: Any = (
        link if link is not None and hasattr(link, "write") else state.layer
    )  # a link may keep the data itself
    return writer.write(target, read(fresh))


def _restored(first: ViewPrimitive, rest: list[ViewPrimitive], root: Box, changed: Tensor) -> Tensor:
    """What the first step of a view gives, with a change at the end of the other steps."""
    parents = [first(root)] if rest else []
    for step in rest[:-1]:
        parents.append(step(parents[-1]))
    for step, parent in zip(reversed(rest), reversed(parents), strict=True):
        changed = step.restore(parent, changed)
    return changed


def update(target: Box, primitive: Primitive, *operands: Any) -> None:
    """Write `primitive(target, *operands)`, which keeps the Spec, in place where that pays and nothing can tell."""
    if target._value.spec.nbytes <= SMALL or not _in_place(target, primitive, operands):
        adopt(target, primitive(target, *operands))


def _in_place(target: Box, primitive: Primitive, operands: Sequence[Any]) -> bool:
    layer, link, values = state.layer, target._link, list(map(read, operands))
    if type(link) is not View:
        return layer.update_in_place(target, primitive, values)
    root, spec = link.root, spec_of(link.root)
    is_reshaped = spec.is_c_order and all(type(step) is Reshape for step in link.recipe())
    if (
        not is_reshaped
        or layer.has_tape
        or not layer.can_compile
        or root._link is not None
        or target._value.buffer is not None
    ):
        return False
    # The root takes its unread view's shape for the time of the write. No tape or trace is there to miss that.
    root._value = Value(spec_of(target), root._value.buffer)
    try:
        return layer.update_in_place(root, primitive, values)
    finally:
        root._value = Value(spec, root._value.buffer)
