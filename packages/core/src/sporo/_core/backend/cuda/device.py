"""One GPU: its streams, its copies and its compiled functions."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo._core.backend.cuda import compiler
from sporo._core.backend.cuda.arrays import reference_plan
from sporo._core.backend.cuda.availability import working_cupy
from sporo._core.backend.cuda.memory import Memory
from sporo._core.backend.cuda.transfer import Transfer
from sporo._core.tensor.device_buffer import DeviceBuffer
from sporo._native import Buffer


class _Thread(threading.local):
    device: Device | None = None


_thread = _Thread()


def _address_of(data: Any) -> int:
    return int(np.frombuffer(data, np.uint8).ctypes.data)


class Device:
    """Work goes on CUDA's default stream, where CuPy and PyTorch put theirs, so shared memory needs no events."""

    reference_plan = reference_plan

    def __init__(self, number: int) -> None:
        self.cupy = working_cupy()
        self.cuda = self.cupy.cuda
        count = self.cuda.runtime.getDeviceCount()
        if number >= count:
            choice = "the only one is 0" if count == 1 else f"choose from 0 to {count - 1}"
            raise ValueError(f"GPU: there is no device {number}; {choice}.")
        self.number, self.name = number, f"GPU:{number}"
        self.is_lost = False  # in the child of a fork
        self.stream = self.cuda.Stream.null
        self.memory = Memory(self)
        self._modules: dict[str, Any] = {}
        self._capture_lock = threading.Lock()

    @functools.cached_property
    def properties(self) -> dict[str, Any]:
        return dict(self.cuda.runtime.getDeviceProperties(self.number))

    @property
    def architecture(self) -> str:
        return f"sm_{self.properties['major']}{self.properties['minor']}"

    def start_transfer(self, columns: Sequence[Any]) -> Transfer:
        """Copy a batch's tensors here in the background."""
        return Transfer(self, columns)

    def activate(self) -> None:
        """CUDA's current device belongs to the thread, and another library may have changed it."""
        if self.is_lost:
            raise RuntimeError(f"a forked process, such as a data worker, cannot reach a tensor on {self.name}; "
                               "give it a NumPy array instead.")  # fmt: skip
        if _thread.device is not self or self.cuda.runtime.getDevice() != self.number:
            self.cuda.runtime.setDevice(self.number)
            _thread.device = self

    def synchronize(self) -> None:
        self.activate()
        self.stream.synchronize()

    def new_stream(self) -> Any:
        """A stream that does not wait for the default one."""
        self.activate()
        return self.cuda.Stream(non_blocking=True)

    def function(self, source: str, name: str, *how: Any) -> Any:
        """A kernel of some CUDA C. `how` is the file's name and options, for a user's source."""
        self.activate()
        if source not in self._modules:
            module = self.cuda.Module()
            module.load(compiler.cubin_for(source, self.architecture, *how))
            self._modules[source] = module
        return self._modules[source].get_function(name)

    def copy(self, target: int, source: int, nbytes: int, stream: int = 0) -> None:
        self._copy(target, source, nbytes, self.cuda.runtime.memcpyDeviceToDevice, stream)

    def zero(self, target: int, nbytes: int, stream: int = 0) -> None:
        if nbytes:
            self.cuda.runtime.memsetAsync(target, 0, nbytes, stream)

    def write(self, target: int, data: Any, stream: int = 0) -> None:
        """Copy from the host. CUDA takes pageable data before this returns, but reads pinned data later."""
        self._copy(target, _address_of(data), memoryview(data).nbytes, self.cuda.runtime.memcpyHostToDevice, stream)

    def upload(self, data: Any) -> DeviceBuffer:
        buffer = self.memory.allocate(memoryview(data).nbytes)
        self.write(buffer.address, data)
        return buffer

    def download(self, source: int, nbytes: int, after: Any = None) -> Buffer:
        """Once all work is done, or only the work before an event."""
        self.activate()
        buffer, stream = Buffer(nbytes), self.stream if after is None else self._reading_stream
        if after is not None:
            stream.wait_event(after)
        self._copy(_address_of(buffer), source, nbytes, self.cuda.runtime.memcpyDeviceToHost, stream.ptr)
        stream.synchronize()
        return buffer

    def _copy(self, target: int, source: int, nbytes: int, kind: int, stream: int) -> None:
        self.activate()
        if nbytes and target != source:
            self.cuda.runtime.memcpyAsync(target, source, nbytes, kind, stream)

    def duration(self, work: Callable[[], object]) -> float:
        """The milliseconds that the GPU takes for what a function puts on its stream."""
        start = self.stream.record(self.cuda.Event())
        work()
        stop = self.stream.record(self.cuda.Event())
        stop.synchronize()
        return float(self.cuda.get_elapsed_time(start, stop))

    def captured(self, work: Callable[[int], None]) -> Callable[[], None]:
        """What a function puts on a stream, as one launch of a CUDA graph. Nothing runs now."""
        with self._capture_lock:
            stream = self._capture_stream
            stream.begin_capture()
            try:
                work(stream.ptr)
            finally:
                graph = stream.end_capture()
        return functools.partial(graph.launch, self.stream)

    @functools.cached_property
    def _capture_stream(self) -> Any:
        return self.new_stream()

    @functools.cached_property
    def _reading_stream(self) -> Any:
        return self.new_stream()
