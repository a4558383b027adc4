"""Views: tensors that follow another one. Each keeps its recipe, and derives its Value again after a write."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor.box import Box, box
from sporo._core.tensor.value import Value
from sporo._native import Buffer

if TYPE_CHECKING:
    from sporo.common._tensor import Tensor


class ViewPrimitive(Primitive):
    """Selects or rearranges the elements of one tensor, in a way that a write can undo."""

    def restore(self, parent: Tensor, changed: Tensor) -> Tensor:
        """`parent`, with the elements that this primitive shows replaced by those of `changed`."""
        return changed


class View:
    """The link from a view to its root."""

    __slots__ = ("root", "source", "steps")

    def __init__(self, root: Box, steps: Any, source: Callable[[], Value | None]) -> None:
        self.root = root
        self.steps = steps  # (last step, earlier steps or None): a chain grows in constant time
        self.source = source  # a weak reference to the root's Value that the view's stored one came from

    def recipe(self) -> list[ViewPrimitive]:
        found, steps = [], self.steps
        while steps is not None:
            step, steps = steps
            found.append(step)
        return found[::-1]

    def read(self, tensor: Box) -> Value:
        layer = state.layer
        value = source = read(self.root)
        if self.source() is source and not layer.missed(source, tensor._value):
            return tensor._value
        for step in self.recipe():
            value = layer.apply(step, (value,))
        # A view from outside a trace or a vmap must not come to hold that layer's stand-in.
        if type(value.buffer) in (Buffer, type(tensor._value.buffer)):
            tensor._value, self.source = value, weakref.ref(source)
        return value


def view(primitive: ViewPrimitive, parent: Box) -> Tensor:
    """Apply a primitive so that writes to the result and to `parent` show in both."""
    value = read(parent)
    tensor = box(state.layer.apply(primitive, (value,)))
    link = parent._link
    if type(link) is View:
        source = link.source if value is parent._value else weakref.ref(read(link.root))
        tensor._link = View(link.root, (primitive, link.steps), source)
    else:
        tensor._link = View(parent, (primitive, None), weakref.ref(value))
    return tensor


def root_of(tensor: Box) -> Box:
    while type(tensor._link) is View:
        tensor = tensor._link.root
    return tensor
