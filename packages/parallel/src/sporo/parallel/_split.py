"""Tensors of which each rank stores a part. They keep their shape, so the rest of sporo need not know.

A read gathers the whole, which all ranks must do together, and a write keeps this rank's part. A training step goes
past both, to the part itself.
"""

from __future__ import annotations

__role__ = "support"

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sporo._core.extension import (
    Array,
    Box,
    Buffer,
    Convert,
    Elementwise,
    Identity,
    Layer,
    Pending,
    Primitive,
    Recipe,
    Shape,
    Spec,
    Value,
    active_layers,
    adopt,
    box,
    conform,
    dtypes,
    full,
    identity,
    outside_layers,
    pending,
    read,
    running_on,
    spec_of,
    state,
    unwatched,
)
from sporo.common import Tensor
from sporo.common import initializer as rules
from sporo.communication import _collectives as C
from sporo.parallel._mesh import Layout
from sporo.parallel._sections import by_section, picked

Runs = list[list[range]]  # for each axis

_STREAMING = {
    kind._initialize
    for kind in (
        rules.Constant, rules.Uniform, rules.Normal, rules.TruncatedNormal, rules.XavierUniform, rules.XavierNormal,
        rules.HeUniform, rules.HeNormal, rules.VarianceScaling,
    )
}  # fmt: skip


@contextlib.contextmanager
def at_once() -> Iterator[None]:
    """Set something up, unseen by any trace that is under way."""
    with unwatched(), outside_layers():
        yield


def streaming_recipe(tensor: Box) -> Recipe | None:
    """The recipe of a tensor with no data yet, if that depends only on its key and makes a few rows at a time."""
    recipe = tensor._link.make if isinstance(tensor._link, Pending) else None
    if not isinstance(recipe, Recipe) or type(recipe.init)._initialize not in _STREAMING:
        return None
    return None if np.ndim(getattr(recipe.init, "value", 0)) else recipe


class _Window:
    """Stands for a whole array before an initializer, and keeps only what falls within the runs."""

    def __init__(self, shape: Shape, runs: Runs, dtype: Any) -> None:
        self.shape, self.dtype, self.flat = shape, dtype, self
        self.positions = [np.concatenate([np.arange(run.start, run.stop) for run in each]) for each in runs]
        self.part = np.zeros([len(each) for each in self.positions], dtype)

    def __setitem__(self, key: Any, values: Any) -> None:
        if key is ...:
            self.part[...] = values[np.ix_(*self.positions)] if np.ndim(values) else values
        elif isinstance(key, slice):  # of rows
            rows, *rest = self.positions
            start, stop = np.searchsorted(rows, [key.start, key.stop])
            self.part[start:stop] = values[np.ix_(rows[start:stop] - key.start, *rest)]
        else:  # flat positions
            pairs = list(zip(self.positions, np.unravel_index(key, self.shape), strict=True))
            kept = np.all([np.isin(wanted, held) for held, wanted in pairs], 0)
            self.part[tuple([np.searchsorted(held, wanted[kept]) for held, wanted in pairs])] = values[kept]


def _initial_part(recipe: Recipe, shape: Shape, runs: Runs, spec: Spec) -> Array:
    window: Any = _Window(shape, runs, dtypes.numpy_type(dtypes.widened(spec.dtype)))
    recipe.fill(window)
    part: Array = window.part
    del window.flat  # a cycle, which would keep the part alive
    return part


def _within(whole: Tensor, runs: Runs) -> Tensor:
    """The runs are those of the last axes. An axis of size 1 broadcasts."""
    for axis, each in enumerate(runs[len(runs) - whole.ndim :]):
        whole = whole if whole.shape[axis] == 1 else picked(whole, axis, each)
    return whole


def link_of(tensor: Any) -> Split | None:
    link = getattr(tensor, "_link", None)
    return link if isinstance(link, Split) else None


def local_part(parameter: Tensor) -> Tensor:
    """What this rank stores of a Parameter: all of it, a slice, or on another stage an empty tensor.

    Unlike a read of a Parameter that is split, this takes no other rank. Writing to the result changes nothing.
    """
    link = link_of(parameter)
    return identity(parameter if link is None else link.part)


def place(tensor: Box, layout: Layout) -> None:
    """Store the tensor in a layout from now on. Every rank must hold the same data."""
    link = link_of(tensor)
    if link.layout == layout if link else layout.is_whole:
        return
    with at_once():
        if link is not None:
            tensor._value, tensor._link = read(tensor), None
        if not layout.is_whole:
            tensor._link = Split(tensor, layout)
            tensor._value = Value(spec_of(tensor), Buffer(0))  # a trace takes a tensor with a buffer for an input


class Split:
    """The link from a tensor to this rank's part of it, which is empty on the other stages of a pipeline."""

    def __init__(self, tensor: Box, layout: Layout) -> None:
        self.layout, self.spec = layout, spec_of(tensor)
        self.runs = layout.runs(self.spec.shape)
        self.part_spec = Spec(tuple([sum(map(len, each)) for each in self.runs]), self.spec.dtype)
        self._gathered: tuple[Callable[[], Value | None], ...] = ()  # the part's Value, and the whole made from it
        if not layout.is_here:
            self.part = full((0,), 0, self.spec.dtype)
        elif (recipe := streaming_recipe(tensor)) is not None:
            self.part = pending(self.part_spec, functools.partial(_initial_part, recipe, self.spec.shape, self.runs))
        else:
            self.part = self._cut(tensor)

    def _cut(self, whole: Any) -> Tensor:
        return identity(conform(_within(whole, self.runs), self.part_spec))

    def _splitting(self) -> Splitting | None:
        layers = active_layers() if self.layout.stage is None else ()
        return next((layer for layer in layers if isinstance(layer, Splitting)), None)

    def read(self, tensor: Box) -> Value:
        if (splitting := self._splitting()) is not None:
            return splitting.piece(self, read(self.part))
        trace: Any = state.layer.reader
        if trace is not None and not trace.exit:
            value: Value = trace.read(tensor)
            return value
        with outside_layers():
            # While a tape holds the whole, it must get the same Value again.
            part, whole = read(self.part), self._gathered and self._gathered[1]()
            if not whole or self._gathered[0]() is not part:
                purpose = f"a read of {getattr(tensor, 'name', 'a tensor')}, which is split among the ranks"
                whole = read(conform(self.joined(box(part), purpose), self.spec))
                self._gathered = weakref.ref(part), weakref.ref(whole)
            return whole

    def joined(self, part: Tensor, purpose: str) -> Tensor:
        mesh, cuts, stage, _ = self.layout
        if not self.layout.is_here:
            part = full(self.spec.shape, 0, self.spec.dtype)
        for axis, cut in reversed(list(enumerate(cuts))):
            if cut is not None and self.layout.is_here:
                part = C.all_gather(part, mesh.group_along(axis), cut, purpose)
                part = by_section(part, cut, self.layout.sections(cut), mesh.axes[axis])
        return part if stage is None else C.broadcast(part, mesh.group_along(-1), stage, purpose)

    def write(self, tensor: Box, value: Value) -> None:
        trace: Any = state.layer.reader
        if (splitting := self._splitting()) is not None:
            with running_on(splitting.below):
                adopt(self.part, splitting.part_of(value, self))
        elif trace is not None and not trace.exit:
            state.layer.write(tensor, value)
        else:
            with outside_layers():
                adopt(self.part, self._cut(box(value)) if self.layout.is_here else full((0,), 0, self.spec.dtype))


class _Piece:
    """Stands in a Value's buffer for data that is split as some stored tensor is."""

    def __init__(self, like: Split, part: Value) -> None:
        self.like, self.part = like, part
        self.whole: Value | None = None


class Splitting(Layer):
    """Under it, element-wise work on split tensors is done on the parts. Anything else gathers them first."""

    can_compile = False

    def piece(self, like: Split, part: Value) -> Value:
        return Value(Spec(like.spec.shape, part.spec.dtype), _Piece(like, part))

    def whole(self, value: Value) -> Value:
        piece = value.buffer
        if type(piece) is not _Piece:
            return value
        if piece.whole is None:
            with running_on(self.below):
                piece.whole = read(conform(piece.like.joined(box(piece.part), "the optimizer's step"), value.spec))
        return piece.whole

    def part_of(self, value: Value, like: Split) -> Tensor:
        """Call it on the layer below. The value may be one that broadcasts to `like`."""
        piece = value.buffer
        if type(piece) is _Piece and (piece.like.layout, value.spec.shape) == (like.layout, like.spec.shape):
            return box(piece.part)
        return _within(box(self.whole(value)), like.runs)

    def apply(self, primitive: Primitive, values: Any) -> Any:
        like = next((value.buffer.like for value in values if type(value.buffer) is _Piece), None)
        if like is not None and isinstance(primitive, Elementwise | Convert | Identity):
            result = primitive.infer(*[value.spec for value in values])
            if result.shape == like.spec.shape:
                if isinstance(primitive, Convert):
                    primitive = Convert(like.part_spec.as_type(result.dtype))
                with running_on(self.below):
                    parts = [value if value.spec.weak else read(self.part_of(value, like)) for value in values]
                return Value(result, _Piece(like, self.below.apply(primitive, parts)))
        return self.below.apply(primitive, [self.whole(value) for value in values])

    def write(self, tensor: Box, value: Value) -> None:
        self.below.write(tensor, self.whole(value))

    def concrete(self, value: Value) -> Value:
        return self.below.concrete(self.whole(value))
