"""Telling from the traces how a convolution or a pool pads, since the amounts may follow a dynamic size."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from sporo._core.extension import Shape, SumPool, Window, peek
from sporo._io.exchange.exploring import Operation, Symbol
from sporo._io.exchange.sizes import at, is_static
from sporo._io.exchange.writer import equals
from sporo.ops._extension import rounded_up, window_counts, window_for


def _always(operation: Operation, image: Symbol, rule: Callable[[Window, Shape], Window]) -> bool:
    windows = [primitive.window for primitive in operation.primitives]  # type: ignore[attr-defined]
    return all(window == rule(window, at(image.shape[2:], sample)) for sample, window in enumerate(windows))


def pads_same(operation: Operation, image: Symbol) -> bool:
    return _always(operation, image, lambda w, size: window_for(size, w.kernel, w.stride, "same", 0, w.dilation))


def rounds_up(operation: Operation, image: Symbol) -> bool:
    """Whether it pads both ends alike, and then the end for one more window."""
    is_even = is_static(operation.field("window").before)
    return is_even and _always(operation, image, lambda w, size: rounded_up(w._replace(after=w.before), size))


def pooled_for_average(division: Operation) -> tuple[Operation, bool] | None:
    """The sum pool that a division turns into an average, if it does, and whether that counts the padding."""
    total, count = division.inputs
    pool = total.made_by(SumPool)
    if not pool or total.dtype is not division.out.dtype or total.shape != division.out.shape:
        return None
    if equals(count, math.prod(pool.field("window").kernel)):
        return pool, True
    for sample, primitive in enumerate(pool.primitives):
        wanted = window_counts(primitive.window, at(pool.inputs[0].shape[2:], sample), None)  # type: ignore[attr-defined]
        wanted = wanted if isinstance(wanted, int) else peek(wanted)
        if count.data is None or not np.array_equal(count.data[sample % len(count.data)], wanted):
            return None
    return pool, False
