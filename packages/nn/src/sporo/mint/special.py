"""Special functions."""

from sporo.mint.nn.functional import log_softmax
from sporo.ops import erfc, expm1, log1p, round

__all__ = ["erfc", "expm1", "log1p", "log_softmax", "round"]
