"""The first values of weights."""

from __future__ import annotations

import math
from typing import Any

from sporo.common import Parameter, Type
from sporo.common.initializer import Uniform, initializer


def new_weight(name: str, init: Any, shape: tuple[int, ...], fan_in: int, dtype: Type) -> Parameter:
    """A Parameter from `init`, or if that is None, uniform within 1 / sqrt(fan_in)."""
    return Parameter(initializer(Uniform(1 / math.sqrt(fan_in)) if init is None else init, shape, dtype), name=name)
