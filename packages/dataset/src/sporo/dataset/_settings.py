"""The process-wide settings behind `dataset.config`."""

from __future__ import annotations

import os
import random
from dataclasses import dataclass

import numpy as np

import sporo
from sporo._core.base.settings import settings as core_settings

from . import _check as check

UNSET_SEED = 5489  # what MindSpore reports before any seed is set


@dataclass
class Settings:
    seed: int | None = None
    seed_changes: int = 0
    core_seed_changes: int = 0  # core's count when `seed` was set: a higher one means that core's seed is newer
    workers: int | None = None
    prefetch_size: int = 16
    shared_memory: bool = True


settings = Settings()


def current_seed() -> int | None:
    """The latest seed given to `sporo.set_seed` or `config.set_seed`."""
    return sporo.get_seed() if core_settings.seed_changes > settings.core_seed_changes else settings.seed


def seed_version() -> int:
    """A number that changes whenever either seed is set."""
    return settings.seed_changes + core_settings.seed_changes


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_seed(seed: int) -> None:
    """Fix the order and the augmentation of iterators made from now on. Also seeds `random` and `numpy.random`."""
    settings.seed = check.integer("set_seed", "seed", seed, 0, 2**32 - 1)
    settings.seed_changes += 1
    settings.core_seed_changes = core_settings.seed_changes
    random.seed(settings.seed)
    np.random.seed(settings.seed)


def get_seed() -> int:
    """The seed in force, or 5489 when none is set."""
    seed = current_seed()
    return UNSET_SEED if seed is None else seed


def set_num_parallel_workers(num: int) -> None:
    """Set the number of workers for every step that does not give its own."""
    settings.workers = check.integer("set_num_parallel_workers", "num", num, 1)


def get_num_parallel_workers() -> int:
    """The default number of workers: one for each core, up to 8, until it is set."""
    return settings.workers or min(8, usable_cores())


def set_prefetch_size(size: int) -> None:
    """Set how many finished rows (batches, after `batch`) an iterator keeps ready."""
    settings.prefetch_size = check.integer("set_prefetch_size", "size", size, 1)


def get_prefetch_size() -> int:
    """How many finished rows an iterator keeps ready."""
    return settings.prefetch_size


def set_enable_shared_mem(enable: bool) -> None:
    """Choose whether arrays travel to and from worker processes in shared memory (the default) or through a pipe."""
    settings.shared_memory = check.flag("set_enable_shared_mem", "enable", enable)


def get_enable_shared_mem() -> bool:
    """Whether worker processes use shared memory."""
    return settings.shared_memory
