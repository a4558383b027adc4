"""Giving a tensor's memory to NumPy."""

from __future__ import annotations

from sporo._core.dispatch.bind import peek, read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.views import root_of
from sporo._core.tensor.box import Box, is_sole_owner
from sporo._core.tensor.value import Array, Value
from sporo._native import Buffer


def shared_array(tensor: Box, any_order: bool = False) -> Array:
    """A C-ordered array over the tensor's own memory, or a copy where a write to it could reach anything else."""
    root = root_of(tensor)
    if type(read(root).buffer) is not Buffer or not state.layer.is_bottom or state.layer.tracks(root._value):
        return peek(tensor).copy()
    if read(tensor).buffer is not root._value.buffer or not (any_order or tensor._value.spec.is_c_order):
        return peek(tensor).copy()
    if not root._value.buffer.shared and not is_sole_owner(root):
        root._value = Value(root._value.spec, root._value.buffer.copy())  # whoever else holds the data keeps the old
    return peek(tensor)
