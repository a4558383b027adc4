"""Plans over the C++ kernels. Importing a module registers its planners."""

from sporo._core.backend.cpu import (
    arithmetic,
    checks,
    convolution,
    epilogues,
    factors,
    foreign,
    fourier,
    loops,
    movement,
    normalization,
    ordering,
    pooling,
    reductions,
    sequences,
    softmax,
    views,
)

__all__ = [
    "arithmetic",
    "checks",
    "convolution",
    "epilogues",
    "factors",
    "foreign",
    "fourier",
    "loops",
    "movement",
    "normalization",
    "ordering",
    "pooling",
    "reductions",
    "sequences",
    "softmax",
    "views",
]
