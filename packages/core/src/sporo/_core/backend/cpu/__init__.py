"""Plans over the C++ kernels. Importing a module registers its planners."""

from sporo._core.backend.cpu import (
    arithmetic,
    convolution,
    epilogues,
    foreign,
    loops,
    movement,
    normalization,
    ordering,
    reductions,
    sequences,
    views,
)

__all__ = [
    "arithmetic",
    "convolution",
    "epilogues",
    "foreign",
    "loops",
    "movement",
    "normalization",
    "ordering",
    "reductions",
    "sequences",
    "views",
]
