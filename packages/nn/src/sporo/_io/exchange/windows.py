"""Telling how a convolution or a pool pads, since the amounts may follow an open size."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.extension import SumPool, Window, peek
from sporo._core.extension import elementwise as E
from sporo._io.exchange.exploring import Operation, Symbol
from sporo._io.exchange.sizes import is_static, written
from sporo._io.exchange.writer import equals
from sporo.ops._extension import rounded_up, window_counts, window_for


def _always(operation: Operation, image: Symbol, rule: Callable[[Window, Any], Window]) -> bool:
    window = operation.field("window")
    return is_static(window[:3]) and window == written(rule(window, image.shape[2:]), operation.facts)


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
    window, size = pool.field("window"), pool.inputs[0].shape[2:]
    if equals(count, math.prod(window.kernel)):
        return pool, True
    if count.data is not None and is_static(size):
        wanted = window_counts(window, size, None)  # type: ignore[arg-type]
        return (
            (pool, False) if np.array_equal(count.data, wanted if isinstance(wanted, int) else peek(wanted)) else None
        )
    summed = _counting_pool(count)
    return (pool, False) if summed and (summed.field("window"), summed.inputs[0].shape[2:]) == (window, size) else None


def _counting_pool(count: Symbol) -> Operation | None:
    """The sum pool of ones that `window_counts` takes its counts from."""
    floored = count.made_by(E.maximum)
    summed = floored.inputs[0].made_by(SumPool) if floored and floored.inputs[1].number == 1 else None
    return summed if summed and summed.inputs[0].number == 1 else None
