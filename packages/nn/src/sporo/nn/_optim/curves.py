"""The shapes that a learning rate follows. `xp` is `ops` for a schedule cell, and NumPy or `math` for plain numbers."""

import math
from typing import Any


def periods(time: Any, span: float, is_stair: bool) -> Any:
    return time // span if is_stair else time / span


def exponential(start: float, decay_rate: float, periods: Any) -> Any:
    return start * decay_rate**periods


def inverse(start: float, decay_rate: float, periods: Any) -> Any:
    return start / (1 + decay_rate * periods)


def natural_exponential(xp: Any, start: float, decay_rate: float, time: Any, span: float, is_stair: bool) -> Any:
    elapsed = time // span * span if is_stair else time
    return start * xp.exp(-decay_rate * elapsed)


def cosine(xp: Any, low: float, high: float, progress: Any) -> Any:
    return low + (high - low) / 2 * (1 + xp.cos(math.pi * progress))


def polynomial(xp: Any, start: float, end: float, time: Any, span: float, power: float, repeats: bool = False) -> Any:
    rounds = xp.maximum(xp.ceil(time / span), 1.0) if repeats else 1
    remaining = xp.maximum(1 - time / (rounds * span), 0.0)
    return end + (start - end) * remaining**power


def progress(xp: Any, time: Any, span: float) -> Any:
    """A straight line from 0 to 1, where it stays after `span`."""
    return xp.minimum(time / span, 1.0)
