"""Views: tensors that follow another one. Each keeps its recipe, and derives its Value again after a write."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.strides import Axes, stored_axes
from sporo._core.tensor.box import Box, Tensor, box
from sporo._core.tensor.device_buffer import STORAGE
from sporo._core.tensor.value import Value

_new = object.__new__


class ViewPrimitive(Primitive):
    """Selects or rearranges the elements of one tensor, in a way that a write can undo."""

    def restore(self, parent: Tensor, changed: Tensor) -> Tensor:
        """`parent`, with the elements that this primitive shows replaced by those of `changed`."""
        return changed

    def axes_after(self, axes: Axes) -> Axes:
        """The sizes and strides that its result would have in NumPy."""
        return axes

    def after(self, earlier: ViewPrimitive, shape: tuple[int, ...]) -> ViewPrimitive | None:
        """One primitive that does `earlier` to a tensor of this shape and then this one, if there is one."""
        return None


class View:
    """The link from a view to its root."""

    __slots__ = ("axes", "root", "source", "steps")

    def __init__(self, root: Box, steps: Any, source: Callable[[], Value | None]) -> None:
        self.root = root
        self.axes: Axes | None = None  # known once a reshape has asked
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
        if type(value.buffer) in (*STORAGE, type(tensor._value.buffer)):
            tensor._value, self.source = value, _reference(source, value)
        return value


def underived() -> None:
    """The source of a view whose stored Value cannot be trusted."""


def _reference(source: Value, derived: Value) -> Callable[[], Value | None]:
    """NumPy can write to shared memory unseen, so a copy of it is good for one use."""
    buffer = source.buffer
    return (
        underived if type(buffer) in STORAGE and derived.buffer is not buffer and buffer.shared else weakref.ref(source)
    )


def view(primitive: ViewPrimitive, parent: Box, then: ViewPrimitive | None = None) -> Tensor:
    """Apply a primitive, or two, so that writes to the result and to `parent` show in both."""
    layer = state.layer
    if layer.view_start is not None and primitive is not layer.view_start:
        parent = view(layer.view_start, parent)
    link = parent._link
    if type(link) is View and link.steps[1] is None:
        # A slice of a slice comes straight from the root, and so never needs the larger part.
        merged = primitive.after(link.steps[0], link.root._value.spec.shape)
        if merged is not None:
            return view(merged, link.root, then)
    # `can_compile` means no trace or vmap, whose stand-ins would be gone by the time of a read.
    if link is None and layer.can_compile and parent._value.spec.device is None:
        # The data can wait for a read, so that a large slice costs nothing. A plan knows the Spec sooner than `infer`.
        spec = parent._value.spec
        steps: Any = None
        for step in (primitive, then) if then else (primitive,):
            plan = step.plans.get((spec,))
            spec, steps = plan.outputs if plan else step.infer(spec), (step, steps)
        tensor, value, link = _new(Box._public), _new(Value), _new(View)  # quicker than calling the classes
        value.spec, value.buffer, value.outline = spec, None, None
        link.root, link.steps, link.source, link.axes = parent, steps, underived, None
        tensor._value, tensor._link = value, link
        return tensor
    source = read(parent)
    tensor = box(layer.apply(primitive, (source,)))
    if type(link) is View:
        tensor._link = View(link.root, (primitive, link.steps), _reference(read(link.root), tensor._value))
        if link.axes is not None:  # so that a long chain is never followed twice
            tensor._link.axes = _axes_after(primitive, link.axes)
    else:
        tensor._link = View(parent, (primitive, None), _reference(source, tensor._value))
    return tensor if then is None else view(then, tensor)


def axes_of(tensor: Box) -> Axes:
    """The sizes and strides that the tensor would have in NumPy."""
    if (trace := state.layer.reader) is not None:
        tensor = trace.original(tensor)
    link = tensor._link
    if type(link) is not View:
        return stored_axes(tensor._value.spec, getattr(tensor._value.buffer, "shared", False))
    if link.axes is None:
        axes = axes_of(link.root)
        for step in link.recipe():
            axes = _axes_after(step, axes)
        link.axes = axes
    return link.axes


@functools.lru_cache(maxsize=4096)
def _axes_after(step: ViewPrimitive, axes: Axes) -> Axes:
    return step.axes_after(axes)


def root_of(tensor: Box) -> Box:
    while type(tensor._link) is View:
        tensor = tensor._link.root
    return tensor
