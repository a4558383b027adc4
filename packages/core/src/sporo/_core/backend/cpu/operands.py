"""What the kernels ask of their operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.backend.layouts import in_c_order
from sporo._core.backend.plans import widened
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.window import Window
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Shape, Spec
from sporo._native import Kernel


def float32_only(planner: Callable[..., Kernel | None]) -> Callable[..., Kernel | None]:
    @functools.wraps(planner)
    def plan(primitive: Primitive, first: Spec, *others: Spec, **options: Any) -> Kernel | None:
        return planner(primitive, first, *others, **options) if first.dtype is dtypes.float32 else None

    return plan


def images(count: int) -> Callable[..., Sequence[Spec]]:
    """The first operands channels-last, and the rest in C order."""

    def operands(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
        specs = tuple(widened(primitive, *specs))
        return [*[spec.channels_last() for spec in specs[:count]], *in_c_order(primitive, *specs[count:])]

    return operands


rows = images(0)


def has_kernels(x: Spec) -> bool:
    """The engine only moves the other dtypes."""
    return not x.dtype.is_complex and x.dtype is not dtypes.uint64


def in_words(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    """In C order, and as float32, float64, int32 or int64 where one of those holds the values."""
    return [Spec(x.shape, x.dtype if x.dtype is dtypes.int32 else dtypes.accumulator(x.dtype)) for x in specs]


def geometry(window: Window, input_size: Shape, output_size: Shape) -> Any:
    return input_size, output_size, window.kernel, window.stride, window.dilation, window.before
