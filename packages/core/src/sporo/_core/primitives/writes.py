"""Changing what a tensor holds. A write makes a new Value, so no tape or trace ever sees one change."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from sporo import _native
from sporo._core.base.symbolic.shortcuts import below
from sporo._core.dispatch.bind import as_tensor, bind, read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.picking import SMALL
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.views import View, ViewPrimitive, view
from sporo._core.primitives.elementwise import cast, conform, conversion_to, full
from sporo._core.primitives.move import moved
from sporo._core.primitives.shape import Reshape, Slice, UpdateSlice, identity, stop_gradient
from sporo._core.tensor.box import Box, Tensor, box, spec_of
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value

# Every write goes through these, so they are in csrc/bindings/writes.cpp.
adopt, update = _native.adopt, _native.update


def assign(target: Box, source: Any) -> None:
    """Copy a tensor or a number into `target`, which keeps its shape, dtype and layout."""
    spec = target._value.spec
    if isinstance(source, Box):
        source = source if source._value.spec is spec else moved(source, spec.device)  # type: ignore[arg-type]
    elif isinstance(source, (list, tuple, range)):
        source = moved(as_tensor(source, spec.dtype), spec.device)
    else:
        return fill(target, source)
    given = source._value.spec
    is_large = below(SMALL, spec.nbytes) and spec.device is None and target._link is None
    if is_large and given in (spec, Spec((), spec.dtype)) and _native.try_update(target, _REPLACE, source):
        return None
    if given is spec and not getattr(read(source).buffer, "shared", True):
        return adopt(target, identity(source))  # they share the data until either is written
    return adopt(target, bind(conversion_to(spec), source))


def fill(target: Box, value: Any) -> None:
    """`assign` of what is neither a tensor nor a list."""
    spec = target._value.spec
    if below(SMALL, spec.nbytes) and spec.device is None and type(value) in (int, float):
        return assign(target, full((), value, spec.dtype))
    return adopt(target, bind(conversion_to(spec), value))


def update_reshaped(target: Box, merged: Spec, primitive: Primitive, *operands: Any) -> None:
    """`update` of a tensor in C order as if it had the Spec `merged`. That seldom needs a view to be made."""
    if not _native.try_update_as(target, merged, primitive, *operands):
        update(target if merged is target._value.spec else view(Reshape(merged.shape), target), primitive, *operands)


_REPLACE = UpdateSlice(())


def _fitted(target: Box, fresh: Tensor) -> Tensor:
    fresh = conform(fresh, spec_of(target))
    return stop_gradient(fresh) if target._is_parameter else fresh  # a Parameter is always a leaf


def _adopt_view(target: Any, fresh: Tensor) -> None:
    link: View = target._link
    first, *rest = link.recipe()
    fresh = _restored(first, rest, link.root, cast(fresh, spec_of(target).dtype))
    if isinstance(first, Slice):
        return update(link.root, UpdateSlice(first.ranges), fresh)
    return adopt(link.root, first.restore(box(read(link.root)), fresh))


def _restored(first: ViewPrimitive, rest: list[ViewPrimitive], root: Box, changed: Tensor) -> Tensor:
    """What the first step of a view gives, with a change at the end of the other steps."""
    parents = [first(root)] if rest else []
    for step in rest[:-1]:
        parents.append(step(parents[-1]))
    for step, parent in zip(reversed(rest), reversed(parents), strict=True):
        changed = step.restore(parent, changed)
    return changed


def _update_view(target: Any, primitive: Primitive, values: Sequence[Value]) -> bool:
    """Try to write in place through an unread reshape, to which the root lends its data for that time."""
    layer, root, spec = state.layer, target._link.root, target._link.root._value.spec
    if not spec.is_c_order or not layer.can_compile or root._link is not None or target._value.buffer is not None:
        return False
    is_leaf = root._is_parameter or getattr(root._value, "history", True) is None  # it must keep its own Value
    if (layer.has_tape and is_leaf) or any(type(step) is not Reshape for step in target._link.recipe()):
        return False
    lent, old = Reshape(target._value.spec.shape)(root), weakref.ref(root._value)
    root._value = Value(spec, None)
    if (still_held := old()) is not None:
        root._value = still_held
        return False
    try:
        return layer.update_in_place(lent, primitive, values)
    finally:
        root._value = Reshape(spec.shape)(lent)._value


_native.connect(fitted=_fitted, adopt_view=_adopt_view, update_view=_update_view)
