"""A GPU's memory: a pool, its statistics, and the one workspace that Programs share."""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sporo._core.base.settings import settings
from sporo._core.tensor.device_buffer import DeviceBuffer

if TYPE_CHECKING:
    from sporo._core.backend.cuda.device import Device


class Memory:
    """All work is on one stream, so memory that is freed may be handed out again before the GPU has caught up.

    CuPy never joins two blocks, nor releases one that is partly in use. So workspaces have a pool apart, in which no
    small tensor can hold on to one that has been outgrown.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._pool, self._apart = device, device.cuda.MemoryPool(), device.cuda.MemoryPool()
        self.in_use = self.peak = self.peak_reserved = 0
        self._limit = 0  # as the pools last heard it, or 0 once they must hear it again
        self._workspace: DeviceBuffer | None = None
        self._workspace_lock = threading.Lock()

    @property
    def reserved(self) -> int:
        self._device.activate()
        reserved = int(self._pool.total_bytes() + self._apart.total_bytes())
        self.peak_reserved = max(self.peak_reserved, reserved)
        return reserved

    def allocate(self, nbytes: int, is_apart: bool = False) -> DeviceBuffer:
        pointer = self._from(self._apart, nbytes) if is_apart else self.malloc(nbytes)
        self.in_use += nbytes
        if self.in_use > self.peak:
            self.peak, self.peak_reserved = self.in_use, max(self.peak_reserved, self.reserved)
        return DeviceBuffer(self._device, pointer.ptr, nbytes, pointer)

    def malloc(self, nbytes: int) -> Any:
        """CuPy's pointer to new memory. It is CuPy's allocator too, while a reference runs."""
        if self._limit == settings.max_device_memory:
            self._device.activate()
            try:
                return self._pool.malloc(nbytes)
            except MemoryError:
                pass
        return self._from(self._pool, nbytes)

    def _from(self, pool: Any, nbytes: int) -> Any:
        self._device.activate()
        other, limit = self._pool if pool is self._apart else self._apart, settings.max_device_memory
        if pool is self._apart and pool.free_bytes() < nbytes:
            pool.free_all_blocks()
        for is_retry in (False, True):
            if is_retry:
                gc.collect()
                self.empty_cache()
            pool.set_limit(size=max(limit - other.total_bytes(), 1))
            self._limit = limit if pool is self._pool else 0
            with contextlib.suppress(MemoryError):
                return pool.malloc(nbytes)
        free, total = self._device.cuda.runtime.memGetInfo()
        bound = f"max_device_memory is {_size(limit)}" if limit < total else f"{_size(free)} more are free"
        usage = f"{_size(self.in_use)} are in use, and {bound}"
        raise MemoryError(f"{self._device.name} cannot allocate {_size(nbytes)}; {usage}. Try a smaller batch.")

    def empty_cache(self) -> None:
        if self._workspace_lock.acquire(blocking=False):
            self._workspace = None
            self._workspace_lock.release()
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        self._pool.free_all_blocks()
        self._apart.free_all_blocks()

    @contextlib.contextmanager
    def workspace(self, nbytes: int) -> Iterator[tuple[DeviceBuffer, bool]]:
        """Memory for one run of a Program, and whether it is the shared block, whose address lasts.

        A run on another thread, or inside a Python operator, finds that block taken and gets one of its own.
        """
        if not self._workspace_lock.acquire(blocking=False):
            yield self.allocate(nbytes), False
            return
        try:
            if self._workspace is None or self._workspace.nbytes < nbytes:
                self._workspace = None  # so that the old block is given back first
                self._workspace = self.allocate(nbytes, is_apart=True)
            yield self._workspace, True
        finally:
            self._workspace_lock.release()


def _size(nbytes: int) -> str:
    unit, scale = ("GiB", 2**30) if nbytes >= 2**30 else ("MiB", 2**20) if nbytes >= 2**20 else ("KiB", 2**10)
    return f"{nbytes / scale:.2f} {unit}"
