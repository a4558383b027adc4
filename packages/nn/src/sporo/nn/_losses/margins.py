"""Losses that ask for a margin between scores or distances."""

from __future__ import annotations

from collections.abc import Callable

from sporo import ops
from sporo._core.extension import check, fused
from sporo.common import Tensor
from sporo.nn._losses.base import LossBase
from sporo.ops._extension import aligned

__all__ = [
    "CosineEmbeddingLoss", "HingeEmbeddingLoss", "MarginRankingLoss", "MultiMarginLoss", "MultilabelMarginLoss",
    "SoftMarginLoss", "TripletMarginLoss", "TripletMarginWithDistanceLoss",
]  # fmt: skip


class CosineEmbeddingLoss(LossBase):
    """A loss that turns pairs of vectors towards each other or apart, by the cosine of their angle.

    A call takes two tensors of shape (batch, width), and labels of shape (batch,). Where the label is 1 the loss is 1 -
    cosine, and where it is -1 the loss is max(cosine - margin, 0). `reduction` is "mean", "sum" or "none".

    >>> first, second = Tensor([[1.0, 0.0], [1.0, 0.0]]), Tensor([[0.0, 1.0], [0.0, 1.0]])
    >>> nn.CosineEmbeddingLoss(reduction="none")(first, second, Tensor([1, -1])).tolist()
    [1.0, 0.0]
    """

    def __init__(self, margin: float = 0.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = check.number("margin", margin, -1, 1)

    def construct(self, logits_x1: Tensor, logits_x2: Tensor, labels: Tensor) -> Tensor:
        return ops.cosine_embedding_loss(logits_x1, logits_x2, labels, self.margin, self.reduction)


class HingeEmbeddingLoss(LossBase):
    """The input where the label is 1, and max(margin - input, 0) where it is -1."""

    def __init__(self, margin: float = 1.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = check.number("margin", margin)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.hinge_embedding_loss(logits, labels, self.margin, self.reduction)


class MarginRankingLoss(LossBase):
    """max(margin - target * (input1 - input2), 0). A target of 1 wants the first higher, and -1 the second."""

    def __init__(self, margin: float = 0.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = check.number("margin", margin)

    def construct(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return ops.margin_ranking_loss(input1, input2, target, self.margin, self.reduction)


class MultiMarginLoss(LossBase):
    """The hinge loss of (batch, classes) scores. A `weight` in the call overrides the layer's."""

    def __init__(self, p: int = 1, margin: float = 1.0, reduction: str = "mean", weight: Tensor | None = None) -> None:
        super().__init__(reduction)
        self.p, self.margin = check.choice("p", p, (1, 2)), check.number("margin", margin)
        self.weight = check.optional_tensor("weight", weight)

    def construct(self, x: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        weight = self.weight if weight is None else weight
        return ops.multi_margin_loss(x, target, self.p, self.margin, weight, self.reduction)


class TripletMarginLoss(LossBase):
    """A loss that wants each row of `x` nearer to its `positive` than to its `negative`, by at least `margin`.

    It is max(distance(x, positive) - distance(x, negative) + margin, 0), for inputs of shape (batch, width). The
    distance is the `p`-norm, and `eps` keeps its gradient finite at zero. With `swap`, the negative's distance is that
    to `x` or to the positive, whichever is less. A `margin` in the call overrides the layer's. `reduction` is "mean",
    "sum" or "none".

    >>> x, positive, negative = Tensor([[0.0, 0.0]]), Tensor([[3.0, 4.0]]), Tensor([[0.0, 2.0]])
    >>> round(nn.TripletMarginLoss()(x, positive, negative).item(), 4)  # 5 - 2 + 1
    4.0
    """

    def __init__(
        self, p: float = 2, swap: bool = False, eps: float = 1e-6, reduction: str = "mean", margin: float | Tensor = 1.0
    ) -> None:
        super().__init__(reduction)
        self.p, self.swap, self.eps = (
            check.number("p", p, low=0),
            check.flag("swap", swap),
            check.number("eps", eps, low=0),
        )
        self.margin = margin if isinstance(margin, Tensor) else check.number("margin", margin)

    def construct(self, x: Tensor, positive: Tensor, negative: Tensor, margin: float | Tensor | None = None) -> Tensor:
        margin = self.margin if margin is None else margin
        return ops.triplet_margin_loss(x, positive, negative, margin, self.p, self.eps, self.swap, self.reduction)


class TripletMarginWithDistanceLoss(LossBase):
    """`TripletMarginLoss` with any function of two tensors as the distance. By default it is the Euclidean one."""

    def __init__(
        self,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        swap: bool = False,
        reduction: str = "mean",
        margin: float = 1.0,
    ) -> None:
        super().__init__(reduction)
        self.distance_function = _euclidean if distance_function is None else distance_function
        self.swap, self.margin = check.flag("swap", swap), check.number("margin", margin)

    def construct(self, x: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        positive, negative = aligned(positive, x, "positive"), aligned(negative, x, "negative")
        apart = self.distance_function(x, negative)
        swapped = self.distance_function(positive, negative) if self.swap else None
        return self.get_loss(_shortfall(self.distance_function(x, positive), apart, swapped, self.margin))


@fused
def _shortfall(near: Tensor, apart: Tensor, swapped: Tensor | None, margin: float) -> Tensor:
    return ops.relu(near - (apart if swapped is None else ops.minimum(apart, swapped)) + margin)


@fused
def _euclidean(x: Tensor, y: Tensor) -> Tensor:
    return ops.norm(x - y, dim=-1)


class SoftMarginLoss(LossBase):
    """log(1 + exp(-labels * logits)), the logistic loss for labels of 1 and -1.

    >>> round(nn.SoftMarginLoss()(Tensor([0.0]), Tensor([1.0])).item(), 3)
    0.693
    """

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.soft_margin_loss(logits, labels, self.reduction)


class MultilabelMarginLoss(LossBase):
    """The hinge loss for several true classes, which each row of `target` lists. See `ops.multilabel_margin_loss`.

    >>> nn.MultilabelMarginLoss()(Tensor([[1.0, 0.5]]), Tensor([[0, -1]])).item()
    0.25
    """

    def construct(self, x: Tensor, target: Tensor) -> Tensor:
        return ops.multilabel_margin_loss(x, target, self.reduction)
