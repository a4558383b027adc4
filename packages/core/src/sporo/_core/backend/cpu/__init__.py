"""Plans over the C++ kernels. Importing a module registers its planners."""

from sporo._core.backend.cpu import arithmetic, foreign, loops, movement

__all__ = ["arithmetic", "foreign", "loops", "movement"]
