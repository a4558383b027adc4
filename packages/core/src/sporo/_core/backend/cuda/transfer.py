"""Copying a batch to a GPU through pinned memory, on a stream of its own, while the GPU computes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sporo._core.dispatch.bind import read
from sporo._core.tensor.box import Box, box
from sporo._core.tensor.value import Value
from sporo._native import Buffer

if TYPE_CHECKING:
    from sporo._core.backend.cuda.device import Device


@functools.cache
def _copy_stream(device: Device) -> Any:
    return device.new_stream()


def _waits_on_the_host(column: Any) -> bool:
    is_plain = type(column) is Box._public and column._value.spec.device is None and not column.requires_grad
    return is_plain and type(read(column).buffer) is Buffer and column.size > 0


class Transfer:
    """Starts when it is made. Work that the GPU is given from then until `finish` overlaps it."""

    _done: Any = None

    def __init__(self, device: Device, columns: Sequence[Any]) -> None:
        self._device, self._columns, stream = device, list(columns), _copy_stream(device)
        sources = {position: read(column) for position, column in enumerate(columns) if _waits_on_the_host(column)}
        targets = [device.memory.allocate(value.spec.nbytes) for value in sources.values()]
        self._pinned = [np.frombuffer(device.cuda.alloc_pinned_memory(t.nbytes), np.uint8, t.nbytes) for t in targets]
        stream.wait_event(device.stream.record())  # earlier work may still be using the targets' memory
        for (position, source), pinned, target in zip(sources.items(), self._pinned, targets, strict=True):
            pinned[:] = np.frombuffer(source.buffer, np.uint8)
            device.write(target.address, pinned, stream.ptr)
            self._columns[position] = box(Value(source.spec, target))
        self._done = stream.record()

    def finish(self) -> list[Any]:
        """The columns, on the GPU. Its work from now on waits for them; the host does not."""
        self._device.activate()
        self._device.stream.wait_event(self._done)
        return self._columns

    def __del__(self) -> None:
        if self._done is not None and not self._device.is_lost:
            self._done.synchronize()  # only then may the pinned memory, or an unused target, serve anything else
