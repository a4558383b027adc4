"""Copying batches to a GPU through pinned memory, on a stream of their own, while it computes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.backend.cuda.device import Device
from sporo._core.tensor.value import Value


@functools.cache
def _copy_stream(device: Device) -> Any:
    return device.new_stream()


class Transfer:
    """Starts when it is made. The work that is on the default stream by then comes first, since it may still be using
    the memory that the copies go to. Later work overlaps them until `finish`."""

    def __init__(self, device: Device, values: Sequence[Value]) -> None:
        self._device, stream = device, _copy_stream(device)
        self._results = [Value(value.spec, device.memory.allocate(value.spec.nbytes)) for value in values]
        self._pinned = [
            np.frombuffer(device.cuda.alloc_pinned_memory(v.spec.nbytes), np.uint8, v.spec.nbytes) for v in values
        ]
        self._done = None
        stream.wait_event(device.stream.record())
        for value, pinned, result in zip(values, self._pinned, self._results, strict=True):
            pinned[:] = np.frombuffer(value.buffer, np.uint8)
            device.write(result.buffer.address, pinned, stream)
        self._done = stream.record()

    def finish(self) -> list[Value]:
        """The Values on the GPU. Work from now on waits for them; the host does not."""
        self._device.activate()
        self._device.stream.wait_event(self._done)
        return self._results

    def __del__(self) -> None:
        if getattr(self, "_done", None) is not None and not self._device.is_lost:
            self._done.synchronize()  # type: ignore[union-attr]  # only then may either memory be used again
