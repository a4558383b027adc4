"""Special functions."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._imports import lazy_names as _lazy_names
from sporo.mint.nn.functional import log_softmax
from sporo.ops import erfc, expm1, log1p, round

__all__ = ["erfc", "expm1", "log1p", "log_softmax", "round"]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
