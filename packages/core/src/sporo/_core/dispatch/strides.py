"""The strides that a tensor would have in NumPy or PyTorch. They decide which reshapes are views.

sporo's own storage cannot decide that: it is dense, and holds a convolution's result channels last.
"""

from __future__ import annotations

import functools
import itertools
import math

from sporo._core.base.symbolic.numbers import Symbols
from sporo._core.base.symbolic.shortcuts import among, exactly_divided, is_open, remembered, same
from sporo._core.tensor.spec import Shape, Spec

Axes = tuple[tuple[int, int], ...]  # the size and the stride of each


@functools.lru_cache(maxsize=1024)
def stored_axes(spec: Spec, is_shared: bool = False) -> Axes:
    """Those of a tensor that is no view. Channels last counts as C order, unless another library can see the memory."""
    if not is_shared and spec.ndim > 2 and spec is spec.channels_last():
        spec = spec.in_c_order()
    return tuple(zip(spec.shape, spec.strides, strict=True))


@functools.partial(remembered, most=4096)
def reshaped_axes(axes: Axes, shape: Shape) -> Axes | None:
    """Those of the same memory in another shape, if the axes that merge lie evenly in it."""
    old = [(size, stride) for size, stride in axes if not same(size, 1)]
    if among(0, shape):
        return tuple([(size, 0) for size in shape])
    if Symbols.with_sizes and is_open(axes) and is_dense(axes):  # the division below might not be seen to be exact
        return tuple([(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)])
    found, stride = [], 0
    rest = 1  # what is left of the run of old axes that is being shared out, from the last axis back
    for size in reversed(shape):
        if same(rest, 1) and old and not same(size, 1):
            stride = old[-1][1]
        while (left := exactly_divided(rest, size)) is None:
            if not old or not same(old[-1][1], stride * rest):
                return None
            rest *= old.pop()[0]
        found.append((size, stride))
        stride, rest = stride * size, left
    return tuple(found[::-1])


def scattered_axes(shape: Shape) -> Axes:
    """Axes with gaps between them, of which no two can merge."""
    return tuple(
        [(size, math.prod([2 * later + 1 for later in shape[axis + 1 :]]) * 2) for axis, size in enumerate(shape)]
    )


def is_dense(axes: Axes) -> bool:
    """Whether the elements follow each other in C order, without gaps."""
    step = 1
    for size, stride in reversed(axes):
        if not same(size, 1) and not same(stride, step):
            return among(0, [size for size, _ in axes])
        step *= size
    return True


@functools.lru_cache(maxsize=1024)
def merges(axes: Axes) -> tuple[bool, ...]:
    """All that a reshape can learn from strides: which axis lies just outside which, and whether there are gaps."""
    moving = [(size, stride) for size, stride in axes if size != 1]
    pairs = itertools.permutations(moving, 2)
    return (is_dense(axes), *[outer == size * inner for (_, outer), (size, inner) in pairs])


def is_as_stored(axes: Axes, spec: Spec) -> bool:
    """Whether a tensor with these axes reshapes as one does that is no view."""
    return axes is stored_axes(spec) or merges(axes) == merges(stored_axes(spec))
