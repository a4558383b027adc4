"""Special functions."""

from sporo._core.extension import publish as _publish
from sporo.mint.nn.functional import log_softmax
from sporo.ops import Round as _Round
from sporo.ops import erfc, exp2, expm1, log1p, round, sinc

__all__ = ["erfc", "exp2", "expm1", "log1p", "log_softmax", "round", "round_op", "sinc"]

round_op = _Round()

_publish(__name__)
