"""Settings for all data pipelines in this process."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._imports import lazy_names as _lazy_names

from ._settings import (
    get_enable_shared_mem,
    get_num_parallel_workers,
    get_prefetch_size,
    get_seed,
    set_enable_shared_mem,
    set_num_parallel_workers,
    set_prefetch_size,
    set_seed,
)

__all__ = [
    "get_enable_shared_mem",
    "get_num_parallel_workers",
    "get_prefetch_size",
    "get_seed",
    "set_enable_shared_mem",
    "set_num_parallel_workers",
    "set_prefetch_size",
    "set_seed",
]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
