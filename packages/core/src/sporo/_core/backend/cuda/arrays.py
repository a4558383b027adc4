"""Device buffers as CuPy arrays: for the references of primitives with no kernel, and for DLPack."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from sporo._core.backend.plans import Plan
from sporo._core.dispatch.layers import outside_layers
from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor import dtypes
from sporo._core.tensor.device_buffer import DeviceBuffer
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value, as_array

if TYPE_CHECKING:
    from sporo._core.backend.cuda.device import Device

ALIGNMENT = 16  # kernels load this many bytes at once


class _Export:
    """Marks a buffer as shared for as long as an array shows it."""

    def __init__(self, buffer: DeviceBuffer) -> None:
        self.buffer = buffer
        buffer.exports += 1

    def __del__(self) -> None:
        self.buffer.exports -= 1


class _LikeNumPy:
    """CuPy, but as in NumPy, matrices of single precision are factored in double."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self.linalg = cupy, _InDoublePrecision(cupy)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cupy, name)


class _InDoublePrecision:
    def __init__(self, cupy: Any) -> None:
        self._cupy, self.norm = cupy, cupy.linalg.norm

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._call, getattr(self._cupy.linalg, name))

    def _call(self, function: Any, *operands: Any, **options: Any) -> Any:
        arrays = [x for x in operands if isinstance(x, self._cupy.ndarray)]
        if any(x.dtype.char not in "fF" for x in arrays):
            return function(*operands, **options)
        wide = [x.astype(np.promote_types(x.dtype, np.float64)) for x in arrays]
        found = function(*wide, *operands[len(arrays) :], **options)
        return tuple(map(_single, found)) if isinstance(found, tuple) else _single(found)


def _single(x: Any) -> Any:
    return x.astype(np.complex64 if x.dtype.kind == "c" else np.float32)


def exported(spec: Spec, buffer: DeviceBuffer) -> Any:
    return _array(spec, buffer, _Export(buffer))


def _array(spec: Spec, buffer: DeviceBuffer, owner: Any) -> Any:
    cupy, dtype = buffer.device.cupy, dtypes.numpy_type(spec.dtype)
    buffer.device.activate()
    if not spec.size:
        return cupy.empty(spec.shape, dtype)
    memory = cupy.cuda.UnownedMemory(buffer.address, buffer.nbytes, owner, buffer.device.number)
    array = cupy.ndarray(tuple(spec.in_memory_order(spec.shape)), dtype, cupy.cuda.MemoryPointer(memory, 0))
    return array if spec.is_c_order else array.transpose(np.argsort(spec.order).tolist())


def imported(device: Device, source: Any) -> Value:
    """A Value over another library's memory, or over a copy when that memory is not dense and aligned."""
    device.activate()
    with device.stream:  # DLPack makes this stream wait for the producer
        array = device.cupy.from_dlpack(source)
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        if not array.transpose(order).flags.c_contiguous or array.data.ptr % ALIGNMENT:
            return _stored(device, Spec(array.shape, dtypes.as_dtype(array.dtype)), array)
    spec = Spec(array.shape, dtypes.as_dtype(array.dtype), order)
    return Value(spec, DeviceBuffer(device, array.data.ptr, spec.nbytes, array, is_borrowed=True))


def _stored(device: Device, spec: Spec, array: Any) -> Value:
    buffer = device.memory.allocate(spec.nbytes)
    device.cupy.copyto(_array(spec, buffer, buffer), array, casting="unsafe")
    return Value(spec, buffer)


def reference_plan(device: Device, primitive: Primitive, specs: tuple[Spec, ...], outputs: Any) -> Plan:
    """The primitive's reference, run by CuPy. It may allocate or wait, so it stays outside CUDA graphs."""
    from cupyx import errstate

    xp = _LikeNumPy(device.cupy)

    def operand(spec: Spec, buffer: Any) -> Any:
        return (
            _array(spec, buffer, buffer)
            if type(buffer) is DeviceBuffer
            else device.cupy.asarray(as_array(spec, buffer))
        )

    def run(*buffers: Any) -> Any:
        device.activate()
        # Unless it is told to raise as NumPy does, CuPy returns whatever a failed factorization has left.
        with (
            outside_layers(),
            device.stream,
            device.cuda.using_allocator(device.memory.malloc),
            errstate(linalg="raise"),
        ):
            results = primitive.reference(xp, *map(operand, specs, buffers))
            if type(outputs) is not tuple:
                return _stored(device, outputs, results).buffer
            return tuple([_stored(device, spec, array).buffer for spec, array in zip(outputs, results, strict=True)])

    return Plan(outputs, run, stays_on_gpu=True)
