"""The CUDA back end. It is imported when a GPU is first asked for. Importing a module registers its planners."""

from sporo._core.backend.cuda import (
    attention,
    convolution,
    foreign,
    loops,
    movement,
    normalization,
    ordering,
    pooling,
    products,
    random,
    recurrent,
    reductions,
    scans,
)
from sporo._core.backend.cuda.device import Device

__all__ = [
    "Device", "attention", "convolution", "foreign", "loops", "movement", "normalization", "ordering", "pooling",
    "products", "random", "recurrent", "reductions", "scans",
]  # fmt: skip
