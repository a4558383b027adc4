"""Ops in PyNative that read a large slice in its root, or a broadcast in its source, so that neither is copied."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from sporo import _native
from sporo._core.backend.layouts import concat_regions, update_regions
from sporo._core.backend.lowering import is_fusable
from sporo._core.backend.plans import infer, plans, rule_for, unchanged
from sporo._core.base.settings import settings
from sporo._core.dispatch.broadcasts import Broadcast, unbroadcast
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.views import View, in_order
from sporo._core.primitives.attention import Attention, AttentionOnParts
from sporo._core.primitives.elementwise import Convert, Elementwise
from sporo._core.primitives.fused import Fused, Loop, Part, as_read
from sporo._core.primitives.shape import Concat, Ranges, Slice, UpdateSlice
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import NUMBER_SPECS, Spec

Sources = tuple[tuple[Spec, Any], ...]  # for each operand, the Spec of a buffer and the steps from there, if any
_READERS = Elementwise, Convert, Concat, Attention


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


class ConcatOfParts(Primitive):
    """`Concat`, of a part of each operand that has one. Only `through_views` makes it."""

    concat: Concat
    parts: tuple[Part | None, ...]

    def infer(self, *holders: Spec) -> Spec:
        return self.concat.infer(*as_read(holders, self.parts))


@plans(ConcatOfParts, unchanged)
def plan_concat_of_parts(joining: ConcatOfParts, *holders: Spec) -> _native.Kernel:
    out, regions = joining.infer(*holders), concat_regions(joining.concat, as_read(holders, joining.parts))
    for at, part in enumerate(joining.parts):
        if part:
            regions[at] = *regions[at][:2], part.offset, part.spec.in_memory_order(part.strides), *regions[at][4:]
    return _native.copy(out.dtype.itemsize, len(holders), out.size, regions)


@functools.lru_cache(maxsize=1024)
def _joining(concat: Concat, sources: Sources) -> ConcatOfParts | None:
    parts = _parts(sources)
    return ConcatOfParts(concat, parts) if parts else None


@functools.lru_cache(maxsize=1024)
def _attending(attention: Attention, sources: Sources) -> AttentionOnParts | None:
    seen, parts = _seen(sources), AttentionOnParts.readable((_parts(sources) or ())[:3])
    is_ready = tuple(rule_for(attention, seen).operands(attention, *seen)) == seen
    has_kernel = dtypes.widened(seen[0].dtype) is dtypes.float32
    return AttentionOnParts(attention, parts) if any(parts) and is_ready and has_kernel else None


def through_views(primitive: Primitive, *operands: Any) -> Tensor | None:
    """`bind` asks this if a large operand has never been read. None leaves the op to `bind`."""
    layer = state.layer
    if type(primitive) not in _READERS or not layer.is_bottom or layer.has_tape or settings.gpu:
        return None
    if not all(isinstance(each, Box) or type(each) in NUMBER_SPECS for each in operands):
        return None
    if type(primitive) is Concat:
        joining = _joining(primitive, tuple(map(_source, operands)))
        return None if joining is None else joining(*_holders(operands, joining.parts))
    if type(primitive) is Attention:
        reader = _attending(primitive, tuple(map(_source, operands)))
        return None if reader is None else reader(*_holders(operands[:3], reader.parts), *operands[3:])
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
        for each, part in zip(operands, parts, strict=True)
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
