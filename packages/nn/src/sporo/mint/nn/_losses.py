"""The losses of `nn`, with PyTorch's names for the inputs and its order of arguments."""

from __future__ import annotations

from sporo import nn
from sporo._core.extension import check
from sporo.common import Tensor
from sporo.mint.nn import functional as F

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CosineEmbeddingLoss", "CrossEntropyLoss", "KLDivLoss", "L1Loss", "MSELoss",
    "NLLLoss", "SmoothL1Loss", "cross_entropy", "kl_div_ext", "mse_loss_ext",
]  # fmt: skip


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """The loss for classification: minus the logarithm of the probability that softmax gives the right class.

    Call it with raw scores of shape (batch, classes, ...), and either integer labels of shape (batch, ...) or
    probabilities shaped like the scores. `weight` has a factor for each class. Labels equal to `ignore_index` do not
    count. `label_smoothing` spreads that share of each target over all classes. `reduction` is "mean", "sum", or "none"
    for a loss for each example.

    >>> loss = ms.mint.nn.CrossEntropyLoss()(Tensor([[0.0, 0.0]]), Tensor([1]))
    >>> round(loss.item(), 3)  # log(2)
    0.693
    """

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return super().construct(input, target)


class NLLLoss(nn.NLLLoss):
    """The loss of log-probabilities for integer labels."""

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return super().construct(input, target)


class MSELoss(nn.MSELoss):
    """The loss for regression: the mean of (input - target) ** 2.

    `reduction` is "mean", "sum", or "none" for the squared error of each element.

    >>> ms.mint.nn.MSELoss()(Tensor([1.0, 2.0]), Tensor([1.0, 4.0])).item()
    2.0
    """

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return super().construct(input, target)


class L1Loss(nn.L1Loss):
    """|input - target|."""

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return super().construct(input, target)


class BCELoss(nn.BCELoss):
    """Binary cross-entropy for probabilities."""

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return super().construct(input, target)


class BCEWithLogitsLoss(nn.BCEWithLogitsLoss):
    """Binary cross-entropy of sigmoid(input), without overflow. `pos_weight` scales the term of the positive class."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", pos_weight: Tensor | None = None) -> None:
        super().__init__(reduction, weight, pos_weight)


class SmoothL1Loss(nn.SmoothL1Loss):
    """Quadratic for differences below `beta`, and linear above."""

    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(beta, reduction)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return super().construct(input, target)


class KLDivLoss(nn.KLDivLoss):
    """target * (log(target) - input), for log-probabilities `input`, and with `log_target` for such a target too."""

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction)
        self.log_target = check.flag("log_target", log_target)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return F.kl_div(input, target, self.reduction, self.log_target)


class CosineEmbeddingLoss(nn.CosineEmbeddingLoss):
    """For each pair of rows: 1 - cosine where the target is 1, and max(cosine - margin, 0) where it is -1.

    >>> ms.mint.nn.CosineEmbeddingLoss()(Tensor([[1.0, 0.0]]), Tensor([[0.0, 1.0]]), Tensor([1])).item()
    1.0
    """

    def construct(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return super().construct(input1, input2, target)


cross_entropy = F.cross_entropy
kl_div_ext = F.kl_div
mse_loss_ext = F.mse_loss
