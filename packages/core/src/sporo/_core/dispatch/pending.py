"""Tensors that have a Spec but no data yet."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sporo._core.dispatch.bind import box, read
from sporo._core.dispatch.layers import outside_layers, state, unwatched
from sporo._core.tensor.box import Box
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array, Value, copy_of

_lock = threading.RLock()


class Pending:
    """The link of a tensor whose data is made at its first use, outside any trace."""

    def __init__(self, make: Callable[[Spec], Array]) -> None:
        self.make = make

    def read(self, tensor: Box) -> Value:
        trace = state.layer.reader
        if trace is not None and trace.defers_data:
            return trace.read(tensor)
        with _lock, unwatched(), outside_layers():
            if tensor._link is self:
                spec = tensor._value.spec
                tensor._value, tensor._link = copy_of(self.make(spec), spec.dtype), None
        return read(tensor)


@dataclass(frozen=True)
class Deferred:
    """An array that is kept elsewhere, as in a file, and is fetched whenever it is needed. A `Pending` can hold one."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fetch: Callable[[], Array]
    checksum: int | None = None  # of its bytes, if that is known

    def __call__(self, spec: Spec) -> Array:
        return self.fetch()

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (self.shape, self.dtype, self.fetch().copy, self.checksum)


def deferred_data(tensor: Any) -> Deferred | None:
    link = getattr(tensor, "_link", None)
    return link.make if isinstance(link, Pending) and isinstance(link.make, Deferred) else None


def pending_twin(tensor: Box) -> Any:
    """Of a tensor with no data yet. Reading the twin leaves the tensor itself without any."""
    twin = box(Value(tensor._value.spec, None))
    twin._link = tensor._link
    return twin


def in_passing(tensor: Any) -> Any:
    """What to read in place of a tensor, so that one whose data is deferred does not come to hold it."""
    return tensor if deferred_data(tensor) is None else pending_twin(tensor)
