"""Element-wise ops in PyNative that read a large slice where it lies in its root, so that it is never copied."""

from __future__ import annotations

import functools
from typing import Any

from sporo import _native
from sporo._core.backend.lowering import as_loop, is_fusable, lowered, stored_as
from sporo._core.backend.plans import infer
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.strides import Axes, reshaped_axes
from sporo._core.dispatch.views import View
from sporo._core.primitives.elementwise import Elementwise
from sporo._core.primitives.shape import Identity, Reshape, Slice, Transpose, whole_ranges
from sporo._core.tensor.box import Box, Tensor, box
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value

Source = tuple[Spec, Spec, Any]  # of an operand: its Spec, that of the buffer which is read, and a view's steps or None


def _placement(root: Spec, steps: Any) -> tuple[int, Axes] | None:
    """The offset and strides of a view in its root's buffer, unless it goes backwards or has none."""
    if steps is None:
        return 0, tuple(zip(root.shape, root.strides, strict=True))
    step, earlier = steps[0], _placement(root, steps[1])
    if earlier is None or not isinstance(step, Identity | Reshape | Slice | Transpose):
        return None
    offset, axes = earlier
    if isinstance(step, Slice):
        ranges = whole_ranges(tuple([size for size, _ in axes]), step.ranges)
        offset += sum([taken.start * stride for taken, (_, stride) in zip(ranges, axes, strict=True)])
    after = reshaped_axes(axes, step.shape) if isinstance(step, Reshape) else step.axes_after(axes)
    return None if after is None or any(stride < 0 for _, stride in after) else (offset, after)


@functools.lru_cache(maxsize=1024)
def _plan(primitive: Elementwise, sources: tuple[Source, ...], _instruction_set: str) -> tuple[Spec, Any] | None:
    specs = tuple([spec for spec, _, _ in sources])
    out, placements = infer(primitive, specs), [_placement(root, steps) for _, root, steps in sources]
    is_copied = any(spec.size < root.size for spec, root, _ in sources)  # any other view is an alias
    if not is_copied or not all(placements) or any(spec.device for spec in specs):
        return None
    if not is_fusable(primitive, specs, out) or primitive.number_limits(*specs):
        return None
    inputs, places, count = [], [], len(specs)
    for at, (spec, (offset, axes)) in enumerate(zip(specs, filter(None, placements), strict=True)):
        strides = [0] * (out.ndim - spec.ndim) + [stride * (size != 1) for size, stride in axes]
        inputs.append((at, stored_as(spec), out.in_memory_order(strides)))
        places.append((at, offset * spec.dtype.itemsize))
    lowering = lowered(as_loop(primitive, count).loops[0], specs)
    outputs = [(count, out.dtype._name, lowering.unrounded[count])]
    loop = _native.elementwise(count, [(out.in_memory_order(out.shape), inputs, lowering.code, outputs)])
    if loop.can_fail:  # the usual path names the user's call
        return None
    return out, _native.Program([(loop, [*places, (count, 0)])]).as_kernel(count, [], [out.nbytes])


def through_views(primitive: Primitive, *operands: Any) -> Tensor | None:
    """`bind` asks this if an operand is a large view that has never been read. None leaves the op to `bind`."""
    layer = state.layer
    if type(primitive) is not Elementwise or not layer.is_bottom or layer.has_tape:
        return None
    if settings.gpu is not None or settings.runs is not None:
        return None
    sources: list[Source] = []
    buffers: list[Any] = []
    for operand in operands:
        is_unread = isinstance(operand, Box) and type(operand._link) is View and operand._value.buffer is None
        value = read(operand._link.root if is_unread else operand)
        sources.append(
            (operand._value.spec, value.spec, operand._link.steps) if is_unread else (value.spec, value.spec, None)
        )
        buffers.append(value.buffer)
    if not all(type(each) in (_native.Buffer, int, float, bool) for each in buffers):
        return None
    planned = _plan(primitive, tuple(sources), _native.instruction_set())
    return planned and box(Value(planned[0], planned[1](*buffers)))


_native.connect(through_views=through_views)
