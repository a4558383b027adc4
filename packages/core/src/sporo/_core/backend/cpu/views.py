"""Ops in PyNative that read a large slice in its root, or a broadcast in its source, so that neither is copied."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import Any

from sporo import _native
from sporo._core.backend.cpu.parts import JOINS, REDUCTIONS, readable_parts
from sporo._core.backend.layouts import update_regions
from sporo._core.backend.lowering import is_fusable
from sporo._core.backend.plans import infer, plans, rule_for, unchanged
from sporo._core.base.settings import settings
from sporo._core.dispatch.broadcasts import Broadcast, unbroadcast
from sporo._core.dispatch.fusing import Fusing
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.views import View, in_order
from sporo._core.primitives.attention import Attention, AttentionOnParts
from sporo._core.primitives.elementwise import Convert, Elementwise
from sporo._core.primitives.fused import Fused, Loop, OnParts, Part
from sporo._core.primitives.shape import Ranges, Slice, UpdateSlice
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import NUMBER_SPECS, Spec

Sources = tuple[tuple[Spec, Any], ...]  # for each operand, the Spec of a buffer and the steps from there, if any
_READERS = {Elementwise, Convert, Attention, *JOINS, *REDUCTIONS}
COPIED_BEFORE_COMPILING = 2**22  # bytes


def _part(source: Spec, steps: list[Any]) -> Part | None:
    if type(steps[0]) is not Convert:
        return Part.of(source, steps)
    strides = [stride * (size != 1) for size, stride in zip(source.shape, source.strides, strict=True)]
    return Part(steps[0].spec, 0, (0,) * (steps[0].spec.ndim - source.ndim) + tuple(strides))


def _parts(sources: Sources) -> tuple[Part | None, ...] | None:
    parts = tuple([steps and _part(spec, in_order(steps)) for spec, steps in sources])
    return parts if any(parts) and not any(spec.device for spec, _ in sources) else None


def _seen(sources: Sources) -> tuple[Spec, ...]:
    return tuple([functools.reduce(lambda x, step: step.infer(x), in_order(steps), spec) for spec, steps in sources])


@functools.lru_cache(maxsize=1024)
def _reading(primitive: Primitive, sources: Sources, arguments: tuple[int, ...]) -> Fused | None:
    """`arguments` are positions among the sources."""
    if (parts := _parts(sources)) is None:
        return None
    seen = _seen(sources)
    specs = tuple([seen[at] for at in arguments])
    out = infer(primitive, specs)
    if out.device or not is_fusable(primitive, specs, out) or primitive.number_limits(*specs):
        return None
    return Fused((Loop(len(sources), ((primitive, arguments),), (len(sources),)),), parts)


@functools.lru_cache(maxsize=1024)
def _on_parts(reader: Primitive, sources: Sources) -> OnParts | None:
    parts = readable_parts(reader, _seen(sources), _parts(sources) or ())
    return OnParts(reader, parts) if any(parts) else None


class _FormulaOnViews:
    """A composed op, which is compiled again for some views once copying them has taken about as long as that will."""

    def __init__(self, formula: Primitive, sources: Sources) -> None:
        found = _parts(
            tuple([(spec, None if steps and type(steps[0]) is Convert else steps) for spec, steps in sources])
        )
        self._formula, self._sources, self._parts = formula, sources, found or ()
        self._nbytes, self._copied = sum([part.spec.nbytes for part in self._parts if part]), 0

    def __call__(self, operands: tuple[Any, ...]) -> Any:
        self._copied += self._nbytes
        if self._copied < self._nbytes + COPIED_BEFORE_COMPILING or self._reader is None:
            return None
        return self._reader(*_holders(operands, self._parts))

    @functools.cached_property
    def _reader(self) -> Primitive | None:
        pairs = zip(self._sources, _seen(self._sources), self._parts, strict=True)
        paths = [(root, in_order(steps)) if part else (seen, []) for (root, steps), seen, part in pairs]
        return Fusing.on_views(self._formula, paths)


_formula_on_views = functools.lru_cache(maxsize=256)(_FormulaOnViews)


@functools.lru_cache(maxsize=1024)
def _attending(attention: Attention, sources: Sources) -> AttentionOnParts | None:
    seen, parts = _seen(sources), AttentionOnParts.readable((_parts(sources) or ())[:3])
    is_ready = tuple(rule_for(attention, seen).operands(attention, *seen)) == seen
    has_kernel = dtypes.widened(seen[0].dtype) is dtypes.float32
    return AttentionOnParts(attention, parts) if any(parts) and is_ready and has_kernel else None


def through_views(primitive: Primitive, *operands: Any) -> Any:
    """`bind` asks this if a large operand has never been read. None leaves the op to `bind`."""
    layer, is_formula = state.layer, Fusing.is_formula(primitive)
    if not (is_formula or type(primitive) in _READERS) or not layer.is_bottom or layer.has_tape or settings.gpu:
        return None
    if not all(isinstance(each, Box) or type(each) in NUMBER_SPECS for each in operands):
        return None
    if is_formula:
        return _formula_on_views(primitive, tuple(map(_source, operands)))(operands)
    if type(primitive) in JOINS or type(primitive) in REDUCTIONS:
        reading = _on_parts(primitive, tuple(map(_source, operands)))
        return None if reading is None else reading(*_holders(operands, reading.parts))
    if type(primitive) is Attention:
        reader = _attending(primitive, tuple(map(_source, operands)))
        return None if reader is None else reader(*_holders(operands, reader.parts))
    distinct = {id(each): each for each in operands}
    sources, arguments = tuple(map(_source, distinct.values())), tuple(map([*distinct].index, map(id, operands)))
    if (loop := _reading(primitive, sources, arguments)) is None:
        return None
    result: Tensor = _native.bind(loop, *_holders(distinct.values(), loop.parts))[0]
    return result


def _source(operand: Any) -> tuple[Spec, Any]:
    if not isinstance(operand, Box):
        return NUMBER_SPECS[type(operand)], None
    if type(link := operand._link) is View and operand._value.buffer is None:
        return link.root._value.spec, link.steps
    if type(link) is Broadcast and link.source.dtype is operand._value.spec.dtype:
        return link.source._value.spec, (link.conversion, None)
    return operand._value.spec, None


def _holders(operands: Iterable[Any], parts: tuple[Part | None, ...]) -> list[Any]:
    return [
        each if not part else each._link.root if type(each._link) is View else unbroadcast(each)
        for each, part in itertools.zip_longest(operands, parts)
    ]


class UpdateFromPart(Primitive):
    """`UpdateSlice`, with a part of its second operand as the update. Only `copied_from_view` makes it."""

    ranges: Ranges
    part: Part

    def infer(self, x: Spec, root: Spec) -> Spec:
        return x


@plans(UpdateFromPart, unchanged)
def plan_update_from_part(update: UpdateFromPart, x: Spec, root: Spec) -> _native.Kernel:
    source = update.part.offset, (0,) * (x.ndim - update.part.spec.ndim) + update.part.strides
    return _native.copy(x.dtype.itemsize, 2, x.size, update_regions(UpdateSlice(update.ranges), x, source))


@functools.lru_cache(maxsize=1024)
def _copying(ranges: Ranges, root: Spec, steps: Any) -> UpdateFromPart | None:
    part = Part.of(root, in_order(steps))
    return UpdateFromPart(ranges, part) if part and not root.device else None


def copied_from_view(x: Box, ranges: Ranges, value: Box, fit: Primitive) -> bool:
    """Try to write `fit(value)` into the ranges of x straight from the root of a view that has never been read."""
    layer, link = state.layer, value._link
    if type(link) is not View or value._value.buffer is not None or x._link is not None or x._value.spec.device:
        return False
    if not layer.is_bottom or layer.has_tape or settings.gpu:
        return False
    update = _copying(ranges, link.root._value.spec, (fit, link.steps))
    return update is not None and _native.try_update(x, update, link.root)


_native.connect(through_views=through_views, Slice=Slice, Broadcast=Broadcast)
