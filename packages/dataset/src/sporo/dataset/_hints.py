"""Settings that tune parts of MindSpore's engine which have no counterpart here. They are checked and remembered."""

from __future__ import annotations

from sporo._core.extension import check

from ._settings import settings

__all__ = [
    "get_auto_num_workers", "get_autotune_interval", "get_callback_timeout", "get_enable_autotune",
    "get_enable_watchdog", "get_fast_recovery", "get_monitor_sampling_interval", "get_multiprocessing_timeout_interval",
    "get_numa_enable", "set_auto_num_workers", "set_autotune_interval", "set_callback_timeout", "set_enable_autotune",
    "set_enable_watchdog", "set_fast_recovery", "set_monitor_sampling_interval", "set_multiprocessing_timeout_interval",
    "set_numa_enable",
]  # fmt: skip


def set_auto_num_workers(enable: bool) -> None:
    """A hint with no effect: the number of workers follows the number of cores."""
    settings.hints["auto_num_workers"] = check.flag("enable", enable)


def get_auto_num_workers() -> bool:
    """What `set_auto_num_workers` was given, or False."""
    return settings.hints.get("auto_num_workers", False)


def set_enable_watchdog(enable: bool) -> None:
    """A hint with no effect: a dead worker is always noticed."""
    settings.hints["enable_watchdog"] = check.flag("enable", enable)


def get_enable_watchdog() -> bool:
    """What `set_enable_watchdog` was given, or True."""
    return settings.hints.get("enable_watchdog", True)


def set_fast_recovery(fast_recovery: bool) -> None:
    """A hint with no effect: resuming always repeats the same augmentation."""
    settings.hints["fast_recovery"] = check.flag("fast_recovery", fast_recovery)


def get_fast_recovery() -> bool:
    """What `set_fast_recovery` was given, or True."""
    return settings.hints.get("fast_recovery", True)


def set_numa_enable(numa_enable: bool) -> None:
    """A hint with no effect: workers are not bound to memory nodes."""
    settings.hints["numa_enable"] = check.flag("numa_enable", numa_enable)


def get_numa_enable() -> bool:
    """What `set_numa_enable` was given, or False."""
    return settings.hints.get("numa_enable", False)


def set_autotune_interval(interval: int) -> None:
    """A hint with no effect: the size of a task always adapts to its cost."""
    settings.hints["autotune_interval"] = check.integer("interval", interval, 0)


def get_autotune_interval() -> int:
    """What `set_autotune_interval` was given, or 0."""
    return settings.hints.get("autotune_interval", 0)


def set_callback_timeout(timeout: int) -> None:
    """A hint with no effect: pipelines have no callbacks."""
    settings.hints["callback_timeout"] = check.integer("timeout", timeout, 1)


def get_callback_timeout() -> int:
    """What `set_callback_timeout` was given, or 60."""
    return settings.hints.get("callback_timeout", 60)


def set_monitor_sampling_interval(interval: int) -> None:
    """A hint with no effect: every task is timed."""
    settings.hints["monitor_sampling_interval"] = check.integer("interval", interval, 1)


def get_monitor_sampling_interval() -> int:
    """What `set_monitor_sampling_interval` was given, or 1000."""
    return settings.hints.get("monitor_sampling_interval", 1000)


def set_multiprocessing_timeout_interval(interval: int) -> None:
    """A hint with no effect: a slow stage is reported by its share of the time."""
    settings.hints["multiprocessing_timeout_interval"] = check.integer("interval", interval, 1)


def get_multiprocessing_timeout_interval() -> int:
    """What `set_multiprocessing_timeout_interval` was given, or 300."""
    return settings.hints.get("multiprocessing_timeout_interval", 300)


def set_enable_autotune(enable: bool, filepath_prefix: str | None = None) -> None:
    """A hint with no effect: the size of a task always adapts to its cost. `filepath_prefix` is refused."""
    if check.flag("enable", enable) and filepath_prefix is not None:
        raise NotImplementedError("set_enable_autotune: no tuned pipeline is saved; leave filepath_prefix out.")
    settings.hints["enable_autotune"] = enable


def get_enable_autotune() -> bool:
    """What `set_enable_autotune` was given, or False."""
    return settings.hints.get("enable_autotune", False)
