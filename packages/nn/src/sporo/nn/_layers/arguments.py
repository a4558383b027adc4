"""Checks of the arguments that many layers share. An error opens with the layer's name."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo.common import Tensor


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A real number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise check.error(TypeError, f"{name} must be a number, not {value!r}.")
    if not low <= float(value) <= high:
        raise check.error(ValueError, f"{name} must be in [{low}, {high}], but is {value}.")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def flag(name: str, value: Any) -> bool:
    """A bool and nothing else, since anything else is most often an argument in the wrong position."""
    if not isinstance(value, bool | np.bool_):
        raise check.error(TypeError, f"{name} must be True or False, not {value!r}.")
    return bool(value)


def optional_tensor(name: str, value: Any) -> Tensor | None:
    if not isinstance(value, Tensor | None):
        raise check.error(TypeError, f"{name} must be a Tensor or None, not {value!r}.")
    return value


def check_rank(x: Tensor, *ranks: int) -> None:
    if not isinstance(x, Tensor):
        raise check.error(TypeError, f"the input must be a Tensor, not {type(x).__name__}.")
    if x.ndim not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise check.error(ValueError, f"the input has shape {x.shape}, but needs {wanted} dimensions.")
