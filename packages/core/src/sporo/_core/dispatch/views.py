"""Views: tensors that follow another one. Each keeps its recipe, and derives its Value again after a write."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from sporo import _native
from sporo._core.base.symbolic.formulas import Deferred
from sporo._core.base.symbolic.numbers import Symbols
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.signatures import BySignature
from sporo._core.dispatch.strides import Axes, stored_axes
from sporo._core.tensor.box import Box, Frozen, Tensor, box
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result", bound="Box | None")
MAX_SIGNATURES, MAX_PARTS = 4096, 64  # signatures of one function, and views in one of its results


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
    """The link from a view to its root. `read` follows it."""

    __slots__ = ("axes", "is_bypassed", "is_hooked", "parent", "root", "source", "steps")

    def __init__(self, root: Box, steps: Any, source: Callable[[], Value | None]) -> None:
        self.root = root
        self.parent: Box | None = None  # the view that this one was taken from, until its first read
        self.axes: Axes | None = None  # known once a reshape has asked
        self.is_bypassed = False  # whether a gradient may flow from a view of this one straight to the root
        self.is_hooked = False  # then none may
        self.steps = steps  # (last step, earlier steps or None): a chain grows in constant time
        self.source = source  # a weak reference to the root's Value that the view's stored one came from

    def recipe(self, start: Any = None) -> list[ViewPrimitive]:
        """Its steps in order, or only those that follow the chain `start`."""
        return in_order(self.steps, start)


def in_order(steps: Any, start: Any = None) -> list[ViewPrimitive]:
    found = []
    while steps is not None and steps is not start:
        step, steps = steps
        found.append(step)
    return found[::-1]


def underived() -> None:
    """The source of a view whose stored Value cannot be trusted."""


_native.connect(View=View, underived=underived)


def view(primitive: ViewPrimitive, parent: Box, then: ViewPrimitive | None = None) -> Tensor:
    """Apply a primitive, or two, so that writes to the result and to `parent` show in both."""
    layer = state.layer
    if layer.view_start is not None and primitive is not layer.view_start:
        parent = view(layer.view_start, parent)
    link, spec = parent._link, parent._value.spec
    if isinstance(link, Frozen) and (frozen := link.view(primitive, parent)) is not None:
        return frozen if then is None else view(then, frozen)
    if type(link) is View and link.steps[1] is None and not link.is_hooked:
        # A slice of a slice comes straight from the root, and so never needs the larger part.
        merged = primitive.after(link.steps[0], link.root._value.spec.shape)
        if merged is not None:
            return view(merged, _past(parent), then)
    # `can_compile` means no trace or vmap, whose stand-ins would be gone by the time of a read.
    if layer.can_compile and spec.device is None and _native.can_wait(parent):
        # The data can wait for a read, so that a large slice costs nothing.
        added = (primitive, then) if then else (primitive,)
        return _native.lazy_view(added, functools.reduce(_spec_after, added, spec), parent)
    source = read(parent)
    tensor = box(layer.apply(primitive, (source,)))
    root, steps = (link.root, link.steps) if type(link) is View else (parent, None)
    source = source if root is parent else read(root)
    is_copy_of_shared = getattr(source.buffer, "shared", False) and tensor._value.buffer is not source.buffer
    tensor._link = View(root, (primitive, steps), underived if is_copy_of_shared else weakref.ref(source))
    if type(link) is View and link.axes is not None:  # so that a long chain is never followed twice
        tensor._link.axes = _axes_after(primitive, link.axes)
    return tensor if then is None else view(then, tensor)


def views_alike(parent: Box, firsts: Sequence[ViewPrimitive], then: ViewPrimitive) -> Iterable[Tensor]:
    """`view(first, parent, then)` for each of some primitives whose results have one Spec."""
    layer, spec = state.layer, parent._value.spec
    if parent._link is None and layer.can_compile and layer.view_start is None and spec.device is None:
        spec = _spec_after(_spec_after(spec, firsts[0]), then)
        return [_native.lazy_view((first, then), spec, parent) for first in firsts]
    return (view(first, parent, then) for first in firsts)


def _past(parent: Any) -> Box:
    """The root of a view, for another view that is about to bypass it."""
    link: View = parent._link
    link.is_bypassed |= state.layer.has_tape
    return link.root


@functools.lru_cache(maxsize=4096)
def _spec_after(spec: Spec, step: ViewPrimitive) -> Spec:
    inferred: Spec = step.infer(spec)
    return inferred


def viewing(function: Function) -> Function:
    """Remember the steps that a function chooses, which gives a view of its first tensor or a tuple of such views.

    The choice must depend only on the arguments, and on no tensor's data.
    """
    memory = BySignature(MAX_SIGNATURES)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return viewed(memory, function, args, kwargs)

    return call  # type: ignore[return-value]


def _recipe_of(result: Any, parent: Box) -> Any:
    """How `viewed` takes the same views of another tensor like `parent`, or None if the result is no such views."""
    if type(result) is tuple:
        recipes = [_recipe_of(each, parent) for each in result] if len(result) <= MAX_PARTS else [None]
        return recipes if all(recipes) else None
    link = getattr(result, "_link", None)
    if type(link) is not View or link.root is not root_of(parent):
        return None
    steps = tuple(link.recipe(parent._link.steps if type(parent._link) is View else None))
    return steps, result._value.spec, link.root is not parent and len(steps) == len(link.recipe()), bytearray()


viewed = _native.viewed
_native.connect(recipe_of=_recipe_of)


def axes_of(tensor: Box) -> Axes:
    """The sizes and strides that the tensor would have in NumPy."""
    if (trace := state.layer.reader) is not None and (axes := trace.argument_axes(tensor)) is not None:
        return axes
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


def unshared(source: Box, copy: Result, would_share: Callable[..., Any], *arguments: Any) -> Result:
    """Give `copy`, which was made since `would_share(axes_of(source), *arguments)` is false.

    With open sizes it may still be true at some, so a trace is told. None is for a caller that gives the answer away.
    """
    if Symbols.with_sizes and (trace := state.layer.reader) is not None and source._value.spec.is_open:
        trace.note_copy(root_of(source), copy, Deferred(would_share, (axes_of(source), *arguments)))
    return copy


def root_of(tensor: Box) -> Box:
    while type(tensor._link) is View:
        tensor = tensor._link.root
    return tensor
