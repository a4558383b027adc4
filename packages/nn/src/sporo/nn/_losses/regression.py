"""Losses between values. Where a loss is of a difference, its inputs broadcast, but (n, 1) and (n,) are paired."""

from __future__ import annotations

import math

from sporo import ops
from sporo._core.base import check
from sporo.common import Tensor
from sporo.nn._losses.base import LossBase
from sporo.ops._math.reductions import safe_root
from sporo.ops._networks.losses import pair, reduced

__all__ = [
    "GaussianNLLLoss", "HuberLoss", "L1Loss", "MAELoss", "MSELoss", "PoissonNLLLoss", "RMSELoss", "SmoothL1Loss",
]  # fmt: skip


class MSELoss(LossBase):
    """(logits - labels) ** 2."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.mse_loss(logits, labels, self.reduction)


class RMSELoss(LossBase):
    """The root of the mean of (logits - label) ** 2. Its gradient at a perfect fit is zero."""

    def __init__(self) -> None:
        super().__init__()

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        x, y, dtype = pair(logits, label)
        return safe_root(ops.mse_loss(x, y)).astype(dtype)


class L1Loss(LossBase):
    """|logits - labels|."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.l1_loss(logits, labels, self.reduction)


class MAELoss(LossBase):
    """|logits - label|, as `L1Loss`."""

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        return ops.l1_loss(logits, label, self.reduction)


class SmoothL1Loss(LossBase):
    """Quadratic for differences below `beta`, and linear with slope 1 above. By default it is not reduced."""

    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.beta = check.number("beta", beta, low=0)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.smooth_l1_loss(logits, labels, self.beta, self.reduction)


class HuberLoss(LossBase):
    """Half the squared difference up to `delta`, and linear with slope `delta` above."""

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
        x, y, dtype = pair(input, target)
        losses = ops.exp(x) - y * x if self.log_input else x - y * ops.log(x + self.eps)
        if self.full:
            count = ops.clamp(y, 1)
            losses += ops.where(y > 1, count * ops.log(count) - count + 0.5 * ops.log(2 * math.pi * count), 0)
        return reduced(losses, self.reduction, dtype)
