"""Special functions as layers."""

from __future__ import annotations

from collections.abc import Sequence

from sporo import ops
from sporo._core.extension import check
from sporo.common import Tensor
from sporo.nn._cell import Cell

__all__ = ["DiGamma", "IGamma", "LBeta", "LGamma", "ReduceLogSumExp"]


class LGamma(Cell):
    """log |gamma(x)|."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.lgamma(x)


class DiGamma(Cell):
    """The derivative of log gamma(x)."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.digamma(x)


class IGamma(Cell):
    """The lower regularised incomplete gamma function P(a, x)."""

    def construct(self, a: Tensor, x: Tensor) -> Tensor:
        return ops.igamma(a, x)


class LBeta(Cell):
    """log beta(x, y). It is worked out in float64, because the three logarithms of gamma nearly cancel."""

    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        a, b = x.double(), y.double()
        return ops.cast(ops.lgamma(a) + ops.lgamma(b) - ops.lgamma(a + b), (x / y).dtype)


class ReduceLogSumExp(Cell):
    """log(sum(exp(x))) over some axes, without overflow."""

    def __init__(self, axis: int | Sequence[int], keep_dims: bool = False) -> None:
        super().__init__()
        self.axis, self.keep_dims = check.integers("axis", axis), check.flag("keep_dims", keep_dims)

    def construct(self, x: Tensor) -> Tensor:
        return ops.logsumexp(x, self.axis, self.keep_dims)
