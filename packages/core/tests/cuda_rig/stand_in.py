"""The module that takes CuPy's place. Beyond array functions it has only what the back end uses."""

from types import SimpleNamespace

import numpy as np

from cuda_rig import arrays, kernels, machine


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"cudaError {status}")
        self.status = status


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    driverGetVersion=lambda: 13000,
    runtimeGetVersion=lambda: 13000,
    getDeviceCount=lambda: machine.DEVICE_COUNT,
    getDeviceProperties=lambda device: {"name": b"the rig", "major": 8, "minor": 0},
    memGetInfo=lambda: (machine.CAPACITY, machine.CAPACITY),
    getDevice=machine.current_device,
    setDevice=machine.setDevice,
    memcpyAsync=machine.memcpyAsync,
    memsetAsync=machine.memsetAsync,
    memcpyHostToDevice=machine.HOST_TO_DEVICE,
    memcpyDeviceToHost=machine.DEVICE_TO_HOST,
    memcpyDeviceToDevice=machine.DEVICE_TO_DEVICE,
)

cupy = arrays.Namespace(arrays.real_cupy, np)
cupy.ndarray, cupy.from_dlpack = arrays.ndarray, arrays.from_dlpack
cupy.cuda = SimpleNamespace(
    runtime=runtime,
    Module=kernels.Module,
    Event=machine.Event,
    Graph=machine.Graph,
    MemoryPointer=machine.MemoryPointer,
    MemoryPool=machine.MemoryPool,
    Stream=machine.Stream,
    UnownedMemory=machine.UnownedMemory,
    alloc_pinned_memory=machine.alloc_pinned_memory,
    get_elapsed_time=machine.get_elapsed_time,
    using_allocator=machine.using_allocator,
)
