"""The process-wide settings behind `dataset.config`."""

from __future__ import annotations

import enum
import random
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import sporo
from sporo._core.extension import check
from sporo._core.extension import settings as core_settings

from ._system import START_METHODS, usable_cores

__all__ = [
    "ErrorSamplesMode", "get_debug_mode", "get_enable_shared_mem", "get_error_samples_mode", "get_iterator_mode",
    "get_multiprocessing_start_method", "get_num_parallel_workers", "get_prefetch_size", "get_seed", "set_debug_mode",
    "set_enable_shared_mem", "set_error_samples_mode", "set_iterator_mode", "set_multiprocessing_start_method",
    "set_num_parallel_workers", "set_prefetch_size", "set_seed",
]  # fmt: skip

UNSET_SEED = 5489  # what MindSpore reports before any seed is set
DEBUG_SEED = 1


class ErrorSamplesMode(enum.IntEnum):
    """What `map` does with a row on which it fails: raise the error, repeat a nearby row in its place, or drop it."""

    RETURN = 0
    REPLACE = 1
    SKIP = 2


@dataclass
class Settings:
    seed: int | None = None
    seed_changes: int = 0
    core_seed_changes: int = 0  # core's count when `seed` was set: a higher one means that core's seed is newer
    workers: int | None = None
    prefetch_size: int = 16
    shared_memory: bool = True
    start_method: str = START_METHODS[0]
    debug: bool = False
    error_samples: ErrorSamplesMode = ErrorSamplesMode.RETURN
    do_copy: bool = False
    hints: dict[str, Any] = field(default_factory=dict)  # what was given for the settings that have no effect


settings = Settings()


def current_seed() -> int | None:
    """The latest seed given to `sporo.set_seed` or `config.set_seed`. Debug mode always has one."""
    seed = sporo.get_seed() if core_settings.seed_changes > settings.core_seed_changes else settings.seed
    return DEBUG_SEED if seed is None and settings.debug else seed


def seed_version() -> int:
    """A number that changes whenever either seed is set."""
    return settings.seed_changes + core_settings.seed_changes


def set_seed(seed: int) -> None:
    """Make the order of the rows and their random augmentation the same in every run.

    `seed` is from 0 to 2**32 - 1, and applies to the iterators made from now on. Epochs still differ from each other,
    and the number of workers changes nothing. It also seeds `random` and `numpy.random`, but not the weights of a
    network; `sporo.set_seed` seeds both those and the data.

    >>> def order():
    ...     ds.config.set_seed(7)
    ...     return [x.item() for (x,) in ds.NumpySlicesDataset(np.arange(10), ["x"])]
    >>> order() == order()
    True
    """
    settings.seed = check.integer("seed", seed, 0, 2**32 - 1)
    settings.seed_changes += 1
    settings.core_seed_changes = core_settings.seed_changes
    random.seed(settings.seed)
    np.random.seed(settings.seed)


def get_seed() -> int:
    """Return the latest seed given to `config.set_seed` or `sporo.set_seed`.

    With no seed it returns 5489, as MindSpore does, although each run then has its own order.

    >>> ds.config.set_seed(7)
    >>> ds.config.get_seed()
    7
    """
    seed = current_seed()
    return UNSET_SEED if seed is None else seed


def set_num_parallel_workers(num: int) -> None:
    """Set the number of workers for the steps made from now on that do not give their own `num_parallel_workers`.

    With more than one, the Python functions of those steps run in worker processes. The number changes only the speed:
    the rows and their order stay the same.

    >>> before = ds.config.get_num_parallel_workers()
    >>> ds.config.set_num_parallel_workers(2)
    >>> ds.config.get_num_parallel_workers()
    2
    >>> ds.config.set_num_parallel_workers(before)
    """
    settings.workers = check.integer("num", num, 1)


def get_num_parallel_workers() -> int:
    """Return the number given to `set_num_parallel_workers`.

    Until that is called, it is the number of threads for file readers and built-in transforms: one for each core, up to
    8. Python functions then have one worker.

    >>> ds.config.get_num_parallel_workers() >= 1
    True
    """
    return settings.workers or min(8, usable_cores())


def set_prefetch_size(size: int) -> None:
    """Set how many finished rows an iterator keeps ready ahead of your loop. After `batch`, a row is a batch.

    It applies to the iterators made from now on. The default is 16; fewer rows need less memory, and more ride out a
    source whose speed is uneven.

    >>> ds.config.set_prefetch_size(4)
    >>> ds.config.get_prefetch_size()
    4
    >>> ds.config.set_prefetch_size(16)
    """
    settings.prefetch_size = check.integer("size", size, 1)


def get_prefetch_size() -> int:
    """Return how many finished rows an iterator keeps ready ahead of your loop. See `set_prefetch_size`.

    >>> ds.config.get_prefetch_size()
    16
    """
    return settings.prefetch_size


def set_enable_shared_mem(enable: bool) -> None:
    """Choose whether arrays travel to and from worker processes in shared memory, as by default, or through a pipe.

    The rows are the same either way. Steps that run on threads are not affected.

    >>> ds.config.set_enable_shared_mem(False)
    >>> ds.config.get_enable_shared_mem()
    False
    >>> ds.config.set_enable_shared_mem(True)
    """
    settings.shared_memory = check.flag("enable", enable)


def get_enable_shared_mem() -> bool:
    """Whether worker processes use shared memory."""
    return settings.shared_memory


def set_debug_mode(debug_mode_flag: bool, debug_hook_list: None = None) -> None:
    """Run the steps made from now on one after another, with no workers, so that a debugger can stop in them.

    The seed is 1 unless one is set, and errors are raised whatever `set_error_samples_mode` says.
    """
    if debug_hook_list:
        raise NotImplementedError("set_debug_mode: debug_hook_list is not supported; put the code in a map step.")
    settings.debug = check.flag("debug_mode_flag", debug_mode_flag)


def get_debug_mode() -> bool:
    """Whether steps are made to run without workers."""
    return settings.debug


def set_error_samples_mode(error_samples_mode: ErrorSamplesMode) -> None:
    """Choose what the `map` steps made from now on do with a row on which they fail."""
    settings.error_samples = check.member("error_samples_mode", error_samples_mode, ErrorSamplesMode)


def get_error_samples_mode() -> ErrorSamplesMode:
    """What `map` does with a row on which it fails."""
    return settings.error_samples


def set_iterator_mode(do_copy: bool = False, parallel_convert: bool = False) -> None:
    """With `do_copy`, iterators made from now on copy what they give. `parallel_convert` is only a hint."""
    do_copy = check.flag("do_copy", do_copy)
    settings.hints["parallel_convert"] = check.flag("parallel_convert", parallel_convert)
    settings.do_copy = do_copy


def get_iterator_mode() -> dict[str, bool]:
    """The arguments of the last `set_iterator_mode`."""
    return {"do_copy": settings.do_copy, "parallel_convert": settings.hints.get("parallel_convert", False)}


def set_multiprocessing_start_method(start_method: str = "fork") -> None:
    """Choose how the iterators made from now on start their worker processes.

    "fork", the default where the system has it, copies this process. "spawn" starts a fresh Python, and sends it your
    functions and objects pickled; lambdas and notebook code work, and a script needs no main guard.

    >>> before = ds.config.get_multiprocessing_start_method()
    >>> ds.config.set_multiprocessing_start_method("spawn")
    >>> ds.config.get_multiprocessing_start_method()
    'spawn'
    >>> ds.config.set_multiprocessing_start_method(before)
    """
    if check.choice("start_method", start_method, ("fork", "spawn")) not in START_METHODS:
        raise ValueError('set_multiprocessing_start_method: this system cannot fork; use "spawn", its default.')
    settings.start_method = start_method


def get_multiprocessing_start_method() -> str:
    """How worker processes start: "fork" or "spawn"."""
    return settings.start_method
