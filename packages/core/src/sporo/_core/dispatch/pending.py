"""Tensors that have a Spec but no data yet."""

from __future__ import annotations

import threading
from collections.abc import Callable

from sporo._core.dispatch.bind import read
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
