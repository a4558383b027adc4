"""Special functions."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names
from sporo.mint.nn.functional import log_softmax
from sporo.ops import Round as _Round
from sporo.ops import erfc, exp2, expm1, log1p, round, sinc

__all__ = ["erfc", "exp2", "expm1", "log1p", "log_softmax", "round", "round_op", "sinc"]

round_op = _Round()

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
