"""Element-wise ops in PyNative that read a large slice where it lies in its root, so that it is never copied."""

from __future__ import annotations

import functools
from typing import Any

from sporo import _native
from sporo._core.backend.lowering import is_fusable
from sporo._core.backend.plans import infer
from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.views import View, in_order
from sporo._core.primitives.elementwise import Convert, Elementwise
from sporo._core.primitives.fused import Fused, Loop, Part
from sporo._core.primitives.shape import Slice
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import NUMBER_SPECS, Spec


@functools.lru_cache(maxsize=1024)
def _reading(primitive: Primitive, sources: tuple[tuple[Spec, Any], ...], arguments: tuple[int, ...]) -> Fused | None:
    """A source is the Spec of a buffer and a view's steps, if it has any. `arguments` are positions among them."""
    parts = [steps and Part.of(spec, in_order(steps)) for spec, steps in sources]
    if not any(parts) or any(spec.device for spec, _ in sources):
        return None
    seen = [functools.reduce(lambda x, step: step.infer(x), in_order(steps), spec) for spec, steps in sources]
    specs = tuple([seen[at] for at in arguments])
    out = infer(primitive, specs)
    if out.device or not is_fusable(primitive, specs, out) or primitive.number_limits(*specs):
        return None
    return Fused((Loop(len(sources), ((primitive, arguments),), (len(sources),)),), tuple(parts))


def through_views(primitive: Primitive, *operands: Any) -> Tensor | None:
    """`bind` asks this if an operand is a large view that has never been read. None leaves the op to `bind`."""
    layer = state.layer
    if type(primitive) not in (Elementwise, Convert) or not layer.is_bottom or layer.has_tape or settings.gpu:
        return None
    if not all(isinstance(each, Box) or type(each) in NUMBER_SPECS for each in operands):
        return None
    distinct = {id(each): each for each in operands}
    sources, arguments = tuple(map(_source, distinct.values())), tuple(map([*distinct].index, map(id, operands)))
    if (loop := _reading(primitive, sources, arguments)) is None:
        return None
    pairs = zip(distinct.values(), loop.parts, strict=True)
    result: Tensor = _native.bind(loop, *[each._link.root if part else each for each, part in pairs])[0]
    return result


def _source(operand: Any) -> tuple[Spec, Any]:
    if not isinstance(operand, Box):
        return NUMBER_SPECS[type(operand)], None
    if type(link := operand._link) is View and operand._value.buffer is None:
        return link.root._value.spec, link.steps
    return operand._value.spec, None


_native.connect(through_views=through_views, Slice=Slice)
