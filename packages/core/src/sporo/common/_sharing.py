"""Sharing memory with NumPy, and through it with DLPack."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from sporo._core.dispatch.bind import peek, read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.views import root_of
from sporo._core.tensor.box import Box, is_sole_owner
from sporo._core.tensor.value import Array, Value, as_array
from sporo._native import Buffer

CPU_DEVICE = 1, 0  # in DLPack


def shared_array(tensor: Box, any_order: bool = False) -> Array:
    """A C-ordered array over the tensor's own memory, or a copy where a write to it could reach anything else."""
    root, layer = root_of(tensor), state.layer
    if not layer.is_bottom or type(read(root).buffer) is not Buffer or layer.tracks(root._value):
        return peek(tensor).copy()
    is_alias = root is tensor or read(tensor).buffer is root._value.buffer
    if not (is_alias and (any_order or tensor._value.spec.is_c_order)):
        return peek(tensor).copy()
    if not root._value.buffer.shared:
        # Whoever else holds the data keeps the old. Either way the Value is new, so that views derive theirs again.
        is_private = is_sole_owner(root)
        root._value = Value(root._value.spec, root._value.buffer if is_private else root._value.buffer.copy())
    return as_array(tensor._value.spec, root._value.buffer)


def array_in_capsule(capsule: Any) -> Array:
    has_flags = "dltensor_versioned" in repr(capsule)
    array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: CPU_DEVICE))
    if has_flags:
        return array
    # The older capsule cannot say that it is writable, so NumPy takes it as read-only. By the protocol it is writable.
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
