"""NumPy's functions on tensors. Python ints become int32, and floats float32."""

# ruff: noqa: F401, F403  # every name here is public

__role__ = "functions"

from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names
from sporo.common.dtype import (
    bool_,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from sporo.numpy._algebra import *
from sporo.numpy._arranging import *
from sporo.numpy._arrays import *
from sporo.numpy._creation import *
from sporo.numpy._elementwise import *
from sporo.numpy._statistics import *

newaxis = None
int_, uint, float_ = int32, uint32, float32

__all__ = [name for name in globals() if not name.startswith("_")]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
