"""What the kernels ask of their operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.backend.layouts import around
from sporo._core.backend.plans import Plan, widened
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.window import Window
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type, is_integer
from sporo._core.tensor.spec import Shape, Spec
from sporo._native import Kernel

Planner = Callable[..., Kernel | Plan | None]
LONGEST_PIECE = 2**18  # items that a kernel may widen at once, for each thread


def _only(*known: Type) -> Callable[[Planner], Planner]:
    """A planner gives no kernel unless its first operand has one of these dtypes."""

    def restricted(planner: Planner) -> Planner:
        @functools.wraps(planner)
        def plan(primitive: Primitive, first: Spec, *others: Spec, **options: Any) -> Kernel | Plan | None:
            return planner(primitive, first, *others, **options) if first.dtype in known else None

        return plan

    return restricted


float32_only, float32_or_halves = _only(dtypes.float32), _only(dtypes.float32, *dtypes.HALVES)
floats_or_int32 = _only(dtypes.float32, *dtypes.HALVES, dtypes.int32)


def as_factors(operands: Callable[..., Sequence[Spec]]) -> Callable[..., Sequence[Spec]]:
    """For a product: integers of up to 32 bits become int32, whose low bits are those of the narrower result."""

    def factors(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
        is_narrow = is_integer(specs[0].dtype) and specs[0].dtype.itemsize <= 4
        return operands(primitive, *[spec.as_type(dtypes.int32) if is_narrow else spec for spec in specs])

    return factors


def in_pieces_of(items: int, x: Spec) -> Spec:
    """For a kernel that widens halves by itself, so many at a time. Longer pieces would not stay in the cache."""
    return x if items <= LONGEST_PIECE else x.as_type(dtypes.widened(x.dtype))


def around_in_memory(x: Spec, axis: int) -> tuple[int, int, int]:
    return around(x.in_memory_order(x.shape), x.order.index(axis))


def images(count: int, stored: Callable[..., Sequence[Spec]] = widened) -> Callable[..., Sequence[Spec]]:
    """The first operands channels-last, and the rest in C order. `stored` says in which dtypes."""

    def operands(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
        specs = tuple(stored(primitive, *specs))
        return [*[spec.channels_last() for spec in specs[:count]], *[spec.in_c_order() for spec in specs[count:]]]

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
