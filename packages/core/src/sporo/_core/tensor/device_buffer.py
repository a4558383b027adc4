"""Memory on a GPU. It stands wherever a native Buffer can."""

from __future__ import annotations

from typing import Any

from sporo._native import Buffer


class DeviceBuffer:
    """`owner` keeps the memory alive. Borrowed memory is a part of an arena, or another library's."""

    __slots__ = ("address", "device", "exports", "is_borrowed", "nbytes", "owner")

    def __init__(self, device: Any, address: int, nbytes: int, owner: Any, is_borrowed: bool = False) -> None:
        self.device, self.address, self.nbytes, self.owner = device, address, nbytes, owner
        self.is_borrowed, self.exports = is_borrowed, 0

    def __del__(self) -> None:
        if not self.is_borrowed:
            self.device.memory.in_use -= self.nbytes

    @property
    def shared(self) -> bool:
        """Whether code outside the engine can reach the memory."""
        return self.is_borrowed or self.exports > 0

    def copy(self) -> DeviceBuffer:
        twin: DeviceBuffer = self.device.memory.allocate(self.nbytes)
        self.device.copy(twin.address, self.address, self.nbytes)
        return twin

    def on_host(self) -> Buffer:
        """A copy, made once all earlier work is done."""
        buffer: Buffer = self.device.download(self.address, self.nbytes)
        return buffer


STORAGE = (Buffer, DeviceBuffer)  # what holds real data, unlike the stand-ins of a trace or a vmap


def copy_into(target: Buffer | DeviceBuffer, source: Buffer | DeviceBuffer) -> None:
    if isinstance(target, Buffer):
        memoryview(target)[:] = memoryview(source if isinstance(source, Buffer) else source.on_host())
    elif isinstance(source, Buffer):
        target.device.write(target.address, source)
    else:
        target.device.copy(target.address, source.address, source.nbytes)


def resident(buffer: Any, device: Any) -> Any:
    """The buffer itself if it is on that GPU (None is the CPU) or is no data, or else a copy there."""
    if type(buffer) not in STORAGE or getattr(buffer, "device", None) is device:
        return buffer
    on_host = buffer.on_host() if type(buffer) is DeviceBuffer else buffer
    return on_host if device is None else device.upload(on_host)
