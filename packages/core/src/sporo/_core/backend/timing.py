"""The record of kernel runs that a Profiler collects."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from typing import Any, NamedTuple

from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import in_scope
from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor.spec import Spec


class Run(NamedTuple):
    primitive: Primitive | None  # None for a call of a Cell, which holds the runs of its kernels
    specs: tuple[Spec, ...]
    scope: str
    thread: int
    start: int  # nanoseconds
    stop: int


def timed(primitive: Primitive, specs: tuple[Spec, ...], scope: str, run: Callable[..., Any], *buffers: Any) -> Any:
    """`run(*buffers)`, added to the record."""
    runs, start = settings.runs, perf_counter_ns()
    result = run(*buffers)
    if runs is not None and settings.gpu is not None:
        settings.gpu.synchronize()
    stop = perf_counter_ns()
    if runs is not None:
        runs.append(Run(primitive, specs, scope, threading.get_native_id(), start, stop))
    return result


@contextlib.contextmanager
def timed_scope(scope: str) -> Iterator[None]:
    """`in_scope` for a call that runs in Python, which is added to the record."""
    runs, start = settings.runs, perf_counter_ns()
    try:
        with in_scope(scope):
            yield
    finally:
        if runs is not None:
            runs.append(Run(None, (), scope, threading.get_native_id(), start, perf_counter_ns()))
