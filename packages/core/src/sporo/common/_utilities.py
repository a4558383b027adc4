"""Small functions of the top-level namespace."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.autodiff.no_grad import NoGrad
from sporo._core.base import check
from sporo._core.dispatch.layers import state
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type
from sporo.common._seed import default_generator
from sporo.common._tensor.tensor import Tensor, from_numpy


class _no_grad(contextlib.ContextDecorator):
    """A block, or as a decorator a function, through whose results no gradient passes."""

    # The stack of layers holds the state, so threads and nested calls can share one of these.
    def __enter__(self) -> None:
        NoGrad().__enter__()

    def __exit__(self, *exception: object) -> None:
        state.layer.__exit__(*exception)


def frombuffer(buffer: Any, dtype: Type, count: int = -1, offset: int = 0) -> Tensor:
    """A vector of `count` elements, or all, from byte `offset` of a buffer. It shares a writable buffer's memory."""
    try:
        return from_numpy(np.frombuffer(buffer, dtypes.numpy_type(dtypes.as_dtype(dtype)), count, offset))
    except ValueError as failure:
        raise check.named(failure) from None


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange the data of two tensors, with their shapes and dtypes."""
    first = Tensor.copy(t1)
    t1.assign_value(t2)
    t2.assign_value(first)


def seed() -> int:
    """Start the default generator again from a seed that the system chooses, and return it."""
    return default_generator.seed()


def set_recursion_limit(recursion_limit: int = 1000) -> None:
    """Let calls nest at least this deep. A trace runs on Python's own stack, so this raises Python's limit."""
    sys.setrecursionlimit(max(check.integer("recursion_limit", recursion_limit, minimum=1), sys.getrecursionlimit()))


def no_inline(fn: Callable[..., Any] | None = None) -> Any:
    """Return the function that it decorates. It shortens MindSpore's compile time, and has no effect here."""
    return no_inline if fn is None else fn
