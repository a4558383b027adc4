"""The process-wide settings that the engine reads. `sporo.context` is their public face."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Settings:
    graph_mode: bool = False
    check_graphs: bool = False
    recompute_cheap_values: bool = False
    winograd: bool = True
    runs: list[Any] | None = None  # where kernels are timed into, while a Profiler records
    seed: int | None = None
    seed_changes: int = 0
    # Every compiled function is guarded by this count, which stands for whatever has no guard of its own.
    revision: int = 0

    def invalidate_programs(self) -> None:
        """Make every compiled function trace again."""
        self.revision += 1


settings = Settings()
