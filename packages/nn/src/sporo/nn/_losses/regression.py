"""Losses between values. Where a loss is of a difference, its inputs broadcast, but (n, 1) and (n,) are paired."""

from __future__ import annotations

import math

from sporo import ops
from sporo._core.extension import check, fused
from sporo.common import Tensor
from sporo.nn._losses.base import LossBase
from sporo.ops._extension import pair, reduced, safe_root

__all__ = [
    "GaussianNLLLoss", "HuberLoss", "L1Loss", "MAELoss", "MSELoss", "PoissonNLLLoss", "RMSELoss", "SmoothL1Loss",
]  # fmt: skip


class MSELoss(LossBase):
    """The squared difference between predictions and labels. `reduction` is "mean", "sum" or "none".

    The two inputs broadcast, except that shapes such as (n, 1) and (n,) are paired element by element.

    >>> nn.MSELoss()(Tensor([1.0, 2.0]), Tensor([2.0, 5.0])).item()
    5.0
    """

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.mse_loss(logits, labels, self.reduction)


class RMSELoss(LossBase):
    """The root of the mean squared difference between predictions and labels. At a perfect fit its gradient is zero.

    The two inputs broadcast, except that shapes such as (n, 1) and (n,) are paired element by element.

    >>> nn.RMSELoss()(Tensor([1.0, 7.0]), Tensor([0.0, 0.0])).item()
    5.0
    """

    def __init__(self) -> None:
        super().__init__()

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        x, y, dtype = pair(logits, label)
        return safe_root(ops.mse_loss(x, y)).astype(dtype)


class L1Loss(LossBase):
    """The absolute difference between predictions and labels. `reduction` is "mean", "sum" or "none".

    The two inputs broadcast, except that shapes such as (n, 1) and (n,) are paired element by element.

    >>> nn.L1Loss()(Tensor([1.0, 2.0]), Tensor([2.0, 5.0])).item()
    2.0
    """

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.l1_loss(logits, labels, self.reduction)


class MAELoss(LossBase):
    """The absolute difference between predictions and labels, as in `L1Loss`. `reduction` is "mean", "sum" or "none".

    The two inputs broadcast, except that shapes such as (n, 1) and (n,) are paired element by element.

    >>> nn.MAELoss("sum")(Tensor([1.0, 2.0]), Tensor([2.0, 5.0])).item()
    4.0
    """

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        return ops.l1_loss(logits, label, self.reduction)


class SmoothL1Loss(LossBase):
    """A loss that is quadratic for small errors and linear for large ones, so that outliers count less.

    For an absolute difference d it is d**2 / (2 * beta) below `beta`, and d - beta / 2 from there on. By default there
    is a loss for each element, so give `reduction="mean"` or "sum" to get one number.

    >>> nn.SmoothL1Loss()(Tensor([0.5, 3.0]), Tensor([0.0, 0.0])).tolist()
    [0.125, 2.5]
    """

    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.beta = check.number("beta", beta, low=0)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.smooth_l1_loss(logits, labels, self.beta, self.reduction)


class HuberLoss(LossBase):
    """A loss that is quadratic for small errors and linear with the slope `delta` for large ones.

    For an absolute difference d it is d**2 / 2 up to `delta`, and delta * (d - delta / 2) from there on. `reduction` is
    "mean", "sum" or "none".

    >>> nn.HuberLoss("none", delta=2.0)(Tensor([1.0, 5.0]), Tensor([0.0, 0.0])).tolist()
    [0.5, 8.0]
    """

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = check.number("delta", delta, low=0)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.huber_loss(logits, labels, self.reduction, self.delta)


class GaussianNLLLoss(LossBase):
    """The negative log-likelihood of the labels under a predicted mean and variance. See `ops.gaussian_nll_loss`."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.full, self.eps = check.flag("full", full), check.number("eps", eps, low=0)

    def construct(self, logits: Tensor, labels: Tensor, var: Tensor) -> Tensor:
        return ops.gaussian_nll_loss(logits, labels, var, self.full, self.eps, self.reduction)


class PoissonNLLLoss(LossBase):
    """The negative log-likelihood of counts under a predicted rate, or with `log_input` its logarithm.

    `full` adds Stirling's approximation of log(target!).
    """

    def __init__(self, log_input: bool = True, full: bool = False, eps: float = 1e-8, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.log_input, self.full, self.eps = (
            check.flag("log_input", log_input),
            check.flag("full", full),
            check.number("eps", eps, low=0),
        )

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return _poisson_loss(input, target, self.log_input, self.full, self.eps, self.reduction)


@fused
def _poisson_loss(input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: str) -> Tensor:
    x, y, dtype = pair(input, target)
    losses = ops.exp(x) - y * x if log_input else x - y * ops.log(x + eps)
    if full:
        count = ops.clamp(y, 1)
        losses = losses + ops.where(y > 1, count * ops.log(count) - count + 0.5 * ops.log(2 * math.pi * count), 0)
    return reduced(losses, reduction, dtype)
