"""Immutable data, and its passage to and from NumPy."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sporo._core.tensor import dtypes
from sporo._core.tensor.device_buffer import DeviceBuffer
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec
from sporo._native import Buffer

Array = NDArray[Any]


class Value:
    """A Spec and its data. Tapes and traces know Values by identity.

    `buffer` is a native Buffer or a DeviceBuffer; a Python number under a weak Spec; a NumPy array for strings; or,
    inside a trace or a vmap, that layer's stand-in for the data.
    """

    __slots__ = ("__weakref__", "buffer", "history", "outline", "spec")
    history: Any  # set only on values that descend from a tensor with requires_grad=True

    def __init__(self, spec: Spec, buffer: Any) -> None:
        self.spec = spec
        self.buffer = buffer
        self.outline: Value | None = None  # a twin with no data, which stands for a large Value on tapes


def as_array(spec: Spec, buffer: Any) -> Array:
    """A NumPy view of a buffer, with the Spec's shape and strides. Of a GPU's, it shows a copy."""
    if type(buffer) is np.ndarray:
        return buffer
    if spec.weak:
        return np.array(buffer, dtypes.numpy_type(spec.dtype))
    memory: Any = buffer.on_host() if type(buffer) is DeviceBuffer else buffer
    flat = np.frombuffer(memory, spec.dtype._numpy, spec.size)
    if spec.is_c_order:
        return flat.reshape(spec.shape)
    return flat.reshape(spec.in_memory_order(spec.shape)).transpose([*map(spec.order.index, range(spec.ndim))])


def store(spec: Spec, array: Any) -> Buffer:
    """A new buffer that holds `array`, converted to the Spec's dtype and layout."""
    buffer = Buffer(spec.nbytes)
    np.copyto(as_array(spec, buffer), array, casting="unsafe")
    return buffer


def copy_of(array: Array, dtype: Type | None = None) -> Value:
    spec = Spec(array.shape, dtype or dtypes.as_dtype(array.dtype))
    if spec.dtype is dtypes.string:
        return Value(spec, array.copy() if array.dtype.kind in "US" else array.astype(str))
    with np.errstate(all="ignore"):
        return Value(spec, store(spec, array))


@functools.lru_cache(maxsize=256)
def _shareable(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Spec | None:
    spec = Spec(shape, dtypes.as_dtype(dtype))
    return spec if spec.size and dtype.isnative and spec.dtype is not dtypes.string else None


def sharing(array: Array) -> Value:
    """A Value over the array's own memory, or over a copy when that memory is not dense, aligned and writable."""
    spec, flags = _shareable(array.shape, array.dtype), array.flags
    if spec is None or not (flags.writeable and flags.aligned):
        return copy_of(array)
    if not flags.c_contiguous:
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        if not array.transpose(order).flags.c_contiguous:
            return copy_of(array)
        spec, array = Spec(spec.shape, spec.dtype, order), array.transpose(order)
    return Value(spec, Buffer.borrow(array))
