"""Special functions and statistics as layers."""

from __future__ import annotations

from collections.abc import Sequence

from sporo import ops
from sporo._core.extension import check
from sporo.common import Tensor
from sporo.nn._cell import Cell

__all__ = ["DiGamma", "IGamma", "L1Regularizer", "LBeta", "LGamma", "Moments", "Norm", "ReduceLogSumExp"]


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


class Norm(Cell):
    """The Euclidean length along the axes, by default along all.

    >>> nn.Norm(axis=1)(Tensor([[3.0, 4.0]])).tolist()
    [5.0]
    """

    def __init__(self, axis: int | Sequence[int] = (), keep_dims: bool = False) -> None:
        super().__init__()
        self.axis, self.keep_dims = check.integers("axis", axis), check.flag("keep_dims", keep_dims)

    def construct(self, x: Tensor) -> Tensor:
        return ops.vector_norm(x, 2, self.axis or None, self.keep_dims)


class Moments(Cell):
    """The mean and the variance along the axes, by default along all.

    >>> [each.item() for each in nn.Moments()(Tensor([1.0, 5.0]))]
    [3.0, 4.0]
    """

    def __init__(self, axis: int | Sequence[int] | None = None, keep_dims: bool | None = None) -> None:
        super().__init__()
        self.axis, self.keep_dims = axis, keep_dims is not None and check.flag("keep_dims", keep_dims)

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        variance, mean = ops.var_mean(x, self.axis, 0, self.keep_dims)
        return mean, variance


class L1Regularizer(Cell):
    """`scale` times the sum of the magnitudes of the weights: a penalty to add to a loss.

    >>> nn.L1Regularizer(0.5)(Tensor([1.0, -3.0])).item()
    2.0
    """

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = check.positive("scale", scale)

    def construct(self, weights: Tensor) -> Tensor:
        return self.scale * weights.abs().sum()
