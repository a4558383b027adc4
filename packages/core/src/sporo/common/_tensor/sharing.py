"""Sharing memory with NumPy and, through DLPack, with other libraries."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from sporo._core.backend.devices import brought, gpu, place_named
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import peek, read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.views import root_of
from sporo._core.tensor.box import Box, is_sole_owner, spec_of
from sporo._core.tensor.value import Array, Value, as_array, sharing
from sporo._native import Buffer

_CPU, _CUDA = 1, 2  # in DLPack


def _own_buffer(tensor: Box, root: Box) -> Any:
    """The tensor's memory, ready to be shared, or None where a write to it could reach anything else."""
    layer = state.layer
    if not layer.is_bottom or (layer.has_tape and layer.tracks(read(root))):
        return None
    if root._link is not None or (root is not tensor and read(tensor).buffer is not root._value.buffer):
        return None
    is_private, value = is_sole_owner(root), root._value
    if not value.buffer.shared:
        # Whoever else holds the data keeps the old. Either way the Value is new, so that views derive theirs again.
        root._value = value = Value(value.spec, value.buffer if is_private else value.buffer.copy())
    return value.buffer


def shared_array(tensor: Box, any_order: bool = False) -> Array:
    """A C-ordered array over the tensor's own memory, or else a copy."""
    spec, root = tensor._value.spec, root_of(tensor)
    buffer = read(root).buffer
    stays = type(buffer) is Buffer and (settings.gpu is None or spec.device == "CPU" or buffer.shared)
    del buffer  # it must not look like a second owner
    if stays and (any_order or spec.is_c_order) and (buffer := _own_buffer(tensor, root)) is not None:
        return as_array(spec, buffer)
    array = peek(tensor)
    return array.astype(spec.dtype._numpy, order="C") if array.dtype == object else array.copy()  # it holds open sizes


def gpu_capsule(tensor: Box, **options: Any) -> Any:
    """A DLPack capsule of the tensor's own memory, or of a copy."""
    from sporo._core.backend.cuda.arrays import exported

    brought(state.layer.concrete(read(root_of(tensor))))
    buffer = _own_buffer(tensor, root_of(tensor))
    if buffer is None or type(buffer) is Buffer:
        buffer = brought(state.layer.concrete(read(tensor))).buffer.copy()
    with buffer.device.stream:  # CuPy makes the consumer wait for its current stream, which a user may have changed
        return exported(spec_of(tensor), buffer).__dlpack__(**options)


def dlpack_device(name: str) -> tuple[int, int]:
    return (_CPU, 0) if name == "CPU" else (_CUDA, int(name.partition(":")[2]))


def imported(source: Any) -> Value:
    """A Value over the memory of a DLPack capsule, or of an object with `__dlpack__`."""
    is_capsule = not hasattr(source, "__dlpack__")
    producer = _producer_of(source) if is_capsule else source
    kind, number = producer.__dlpack_device__()
    if kind == _CUDA:
        from sporo._core.backend.cuda import arrays

        value = arrays.imported(gpu(number), producer)
        return Value(value.spec.on(place_named(f"GPU:{number}")), value.buffer)
    array = np.from_dlpack(producer)
    if (is_capsule and not producer.is_versioned) or np.lib.NumpyVersion(np.__version__) < "2.1.0":
        # The older capsule cannot say that it is writable, so NumPy takes it as read-only. By the protocol it is.
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return sharing(array)


@dataclass
class _Producer:
    capsule: Any
    device: tuple[int, ...]
    is_versioned: bool

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, ...]:
        return self.device


def _producer_of(capsule: Any) -> Any:
    name = repr(capsule).partition('"')[2].partition('"')[0]
    if type(capsule).__name__ != "PyCapsule" or name not in ("dltensor", "dltensor_versioned"):
        raise TypeError(
            f"from_dlpack: expected an unused DLPack capsule or an object with __dlpack__, not {capsule!r}."
        )
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name.encode())
    is_versioned = name != "dltensor"
    device = tuple((ctypes.c_int * 2).from_address(address + 32 * is_versioned + 8))  # it follows the data pointer
    return _Producer(capsule, device, is_versioned)
