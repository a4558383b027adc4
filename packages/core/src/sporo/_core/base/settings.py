"""The process-wide settings that the engine reads. `sporo.context` is their public face."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Ranks(NamedTuple):
    """The engine's one extension point for sporo-parallel: what a job of several ranks changes in it."""

    replica: int = 0  # this process's rank, while the ranks train copies of one model on different data
    weight_seed: int | None = None  # from which all ranks initialize alike, where the program has set no seed
    tracing: Callable[..., Any] | None = None  # what jit uses in place of Tracing, while whole steps are planned
    passes: tuple[Callable[[Any], Any], ...] = ()  # that reorder a graph's communication


@dataclass(slots=True)
class Settings:
    graph_mode: bool = False
    check_graphs: bool = False
    recompute_cheap_values: bool = False
    winograd: bool = True
    gpu: Any = None  # the one that ops run on, if they do not run on the CPU
    uses_gpus: bool = False  # whether any data can be on one
    max_device_memory: int = 2**40  # bytes
    deterministic: bool = False
    matmul_allows_tf32: bool = False
    conv_allows_tf32: bool = True
    runs: list[Any] | None = None  # where kernels are timed into, while a Profiler records
    watchers: int = 0  # the Profiler and the searches for NaN that are on, which want to know the running Cell
    ranks: Ranks = Ranks()  # noqa: RUF009  # it is immutable
    seed: int | None = None
    seed_changes: int = 0
    # Every compiled function is guarded by this count, which stands for whatever has no guard of its own.
    revision: int = 0

    @property
    def target(self) -> str:
        """The name of the device that ops run on."""
        return "CPU" if self.gpu is None else self.gpu.name

    def invalidate_programs(self) -> None:
        """Make every compiled function trace again."""
        self.revision += 1


settings = Settings()
