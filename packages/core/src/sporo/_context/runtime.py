"""Waiting for the device that ops run on, its memory and its precision. `runtime` and its neighbours show these."""

from __future__ import annotations

from sporo import _native
from sporo._context.options import set_context
from sporo._core.backend.devices import gpu
from sporo._core.base import check
from sporo._core.base.settings import settings


def synchronize() -> None:
    """Wait until a GPU has done all that it was given, as a timer must. The CPU never runs behind."""
    if settings.gpu is not None:
        settings.gpu.synchronize()


def memory_stats() -> dict[str, int]:
    """Bytes that tensors and Programs hold (allocated), that are kept for reuse (idle), and both (reserved).

    The CPU keeps no peak of what is reserved, so there it is the larger of the present figure and the allocated peak.

    >>> ms.runtime.memory_stats()["total_allocated_memory"] == ms.runtime.memory_allocated()
    True
    """
    if settings.gpu is None:
        stats = _native.memory_stats()
        in_use, peak, reserved = stats["in_use"], stats["peak"], stats["in_use"] + stats["cached"]
        peak_reserved = max(peak, reserved)
    else:
        memory = settings.gpu.memory
        in_use, peak, reserved, peak_reserved = memory.in_use, memory.peak, memory.reserved, memory.peak_reserved
    return {
        "total_allocated_memory": in_use,
        "total_idle_memory": reserved - in_use,
        "total_reserved_memory": reserved,
        "max_allocated_memory": peak,
        "max_reserved_memory": peak_reserved,
    }


def memory_allocated() -> int:
    """The bytes that tensors and Programs hold now."""
    return memory_stats()["total_allocated_memory"]


def max_memory_allocated() -> int:
    """The most that `memory_allocated` has been since the start, or since `reset_peak_memory_stats`."""
    return memory_stats()["max_allocated_memory"]


def memory_reserved() -> int:
    """The bytes taken from the system, whether in use or kept for reuse."""
    return memory_stats()["total_reserved_memory"]


def max_memory_reserved() -> int:
    """The most that `memory_reserved` has been since the start, or since `reset_peak_memory_stats`."""
    return memory_stats()["max_reserved_memory"]


def reset_peak_memory_stats() -> None:
    """Start both peaks again from the present figures."""
    if settings.gpu is None:
        _native.reset_peak_memory()
    else:
        memory = settings.gpu.memory
        memory.peak, memory.peak_reserved = memory.in_use, 0


def empty_cache() -> None:
    """Give the memory that is kept for reuse back to the system."""
    (_native if settings.gpu is None else settings.gpu.memory).empty_cache()


def set_memory(
    init_size: str = "2GB",
    increase_size: str = "2GB",
    max_size: str = "1024GB",
    optimize_level: str = "O0",
    huge_page_reserve_size: str = "0GB",
) -> None:
    """Set `max_device_memory` and `memory_optimize_level` of `set_context`. The other sizes have no effect."""
    set_context(max_device_memory=max_size, memory_optimize_level=optimize_level)


def gpu_count() -> int:
    """The number of GPUs that sporo can use: 0 without CuPy or a driver. `sporo info` says what is missing."""
    from sporo._core.backend.cuda.availability import device_count

    return device_count()


def has_gpu() -> bool:
    """Whether `set_device("GPU")` would work."""
    return gpu_count() > 0


def device_count(device_target: str | None = None) -> int:
    """The number of devices of a kind, by default of the kind that ops run on."""
    kind = check.choice("device_target", device_target or settings.target[:3], ("CPU", "GPU", "Ascend"))
    return gpu_count() if kind == "GPU" else int(kind == "CPU")


def is_available(device_target: str) -> bool:
    """Whether there is a device of this kind."""
    return device_count(device_target) > 0


def get_device_name(device_id: int = 0) -> str:
    """The model of a GPU."""
    return str(gpu(check.integer("device_id", device_id, minimum=0)).properties["name"].decode())


def matmul_allow_tf32(value: bool) -> None:
    """Let a GPU's float32 matrix products round their operands to 10 bits, for tensor cores. It is off at first."""
    set_context(gpu_config={"matmul_allow_tf32": value})


def conv_allow_tf32(value: bool) -> None:
    """Let a GPU's float32 convolutions round their operands to 10 bits, for tensor cores. It is on at first."""
    set_context(gpu_config={"conv_allow_tf32": value})
