"""Losses that ask for a margin between scores or distances."""

from __future__ import annotations

import math

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.bins import Locate
from sporo._core.primitives.gather import CheckLabels, PutAlong, Take, arange, as_index, take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.padding import pad
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math import reductions
from sporo.ops._math.norms import vector_norm
from sporo.ops._math.reductions import mean, widened
from sporo.ops._networks.activations import logsigmoid
from sporo.ops._networks.losses import aligned, binary_cross_entropy_with_logits, check_same_shapes, pair, reduced

__all__ = [
    "MultiMarginLoss", "MultilabelMarginLoss", "SoftMarginLoss", "TripletMarginLoss", "cosine_embedding_loss",
    "hinge_embedding_loss", "margin_ranking_loss", "multi_margin_loss", "multilabel_margin_loss",
    "multilabel_soft_margin_loss", "soft_margin_loss", "triplet_margin_loss",
]  # fmt: skip


def _is_positive(target: Tensor) -> Tensor:
    require(E.eq(E.absolute(target), 1), "each target must be 1 or -1.")
    return target > 0


@fused
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """For each pair of rows: 1 - cosine where the target is 1, and max(cosine - margin, 0) where it is -1."""
    check_same_shapes(input1=input1, input2=input2)
    (a, b, dtype), target = pair(input1, input2), as_tensor(target)
    if not a.ndim or target.shape != a.shape[:-1]:
        raise check.error(ValueError, f"inputs of shape {a.shape} need a target {a.shape[:-1]}, not {target.shape}.")
    cosine = reductions.sum(a * b, -1) / (
        E.sqrt(reductions.sum(a * a, -1) + 1e-12) * E.sqrt(reductions.sum(b * b, -1) + 1e-12)
    )
    return reduced(E.where(_is_positive(target), 1 - cosine, E.relu(cosine - margin)), reduction, dtype)


@fused
def hinge_embedding_loss(inputs: Tensor, targets: Tensor, margin: float = 1.0, reduction: str = "mean") -> Tensor:
    """The input where the target is 1, and max(margin - input, 0) where it is -1."""
    check_same_shapes(inputs=inputs, targets=targets)
    x = as_tensor(inputs)
    losses = E.where(_is_positive(as_tensor(targets)), widened(x), E.relu(margin - widened(x)))
    return reduced(losses, reduction, dtypes.floating(x.dtype))


@fused
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """max(margin - target * (input1 - input2), 0). A target of 1 wants the first higher, and -1 the second."""
    check_same_shapes(input1=input1, input2=input2, target=target)
    a, b, dtype = pair(input1, input2)
    return reduced(E.relu(margin - (a - b) * target), reduction, dtype)


@fused
def multi_margin_loss(
    input: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """For (batch, classes) scores: how far each other class comes within `margin` of the label's, to the power `p`."""
    x, labels = as_tensor(input), as_index(as_tensor(target))
    if x.ndim != 2 or labels.shape != x.shape[:1] or (weight is not None and weight.shape != x.shape[1:]):
        shapes = f"scores {x.shape}, labels {labels.shape} and weight {getattr(weight, 'shape', None)}"
        raise check.error(ValueError, f"{shapes} must be (batch, classes), (batch,) and (classes,).")
    labels = CheckLabels(x.shape[1], "label")(labels)
    scores, column = widened(x), reshape(labels, (len(x), 1))
    gaps = E.where(E.eq(column, arange(x.shape[1])), 0, E.relu(margin - take_along(scores, 1, column) + scores))
    losses = mean(gaps * gaps if check.choice("p", p, (1, 2)) == 2 else gaps, 1)
    return reduced(losses if weight is None else losses * Take(0)(weight, labels), reduction, dtypes.floating(x.dtype))


class MultiMarginLoss(Primitive, calls=multi_margin_loss):
    def __init__(self, p: int = 1, margin: float = 1.0, reduction: str = "mean") -> None:
        self.p, self.margin, self.reduction = p, margin, reduction

    def __call__(self, x: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        return multi_margin_loss(x, target, self.p, self.margin, weight, self.reduction)


@fused
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """The binary cross-entropy of logits, averaged over the classes, which are the last axis."""
    x, y, dtype = pair(input, target)
    return reduced(mean(binary_cross_entropy_with_logits(x, y, weight, None, "none"), -1), reduction, dtype)


@fused
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float | Tensor = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """max(distance to the positive - distance to the negative + margin, 0), by the p-norm along the last axis.

    With `swap`, the negative's distance is from the nearer of the anchor and the positive.
    """
    (a, near, dtype), far = pair(anchor, positive), pair(anchor, negative)[1]

    def distance(x: Tensor, y: Tensor) -> Tensor:
        return vector_norm(x - y + eps, p, -1, False)

    apart = E.minimum(distance(a, far), distance(near, far)) if swap else distance(a, far)
    gap = distance(a, near) - apart
    return reduced(E.relu(gap + aligned(margin, gap, "margin")), reduction, dtype)


@fused
def soft_margin_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """log(1 + exp(-target * input)), the logistic loss for targets of 1 and -1.

    >>> round(ops.soft_margin_loss(Tensor([0.0]), Tensor([-1.0])).item(), 3)
    0.693
    """
    check_same_shapes(input=input, target=target)
    x, y, dtype = pair(input, target)
    return reduced(-logsigmoid(x * y), reduction, dtype)


class SoftMarginLoss(Primitive, calls=soft_margin_loss):
    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = reduction

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        return soft_margin_loss(logits, labels, self.reduction)


@fused
def _multilabel_margin(input: Tensor, target: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    check_same_shapes(input=input, target=target)
    check.rank(input, 1, 2)
    x, labels = widened(input), as_index(target)
    is_listed = E.eq(reductions.cumsum(E.cast(labels < 0, dtypes.int64), -1), 0)
    labels = CheckLabels(x.shape[-1], "label")(E.where(is_listed, labels, 0))
    marks = PutAlong(x.ndim - 1, True)(E.full(x.shape, 0, dtypes.int32), labels, E.cast(is_listed, dtypes.int32))
    # The rivals that come within 1 of a true class are the first few in order. So no table of all pairs is needed.
    axis, wide = x.ndim - 1, E.cast(x, dtypes.float64)
    keys = E.where(marks > 0, math.inf, E.where(E.ne(wide, wide), -math.inf, -wide))  # a NaN reaches every sum
    order, margins = ArgSort(axis, False)(keys), 1 - take_along(wide, axis, labels)
    counts = Locate(False)(take_along(keys, axis, order), margins)
    rivals = take_along(pad(reductions.cumsum(take_along(wide, axis, order), -1), (1, 0)), axis, counts)
    losses = reductions.sum(E.where(is_listed & (counts > 0), counts * margins + rivals, 0), -1) / x.shape[-1]
    return reduced(losses, reduction, dtypes.floating(input.dtype)), E.minimum(marks, 1)


def multilabel_margin_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """How far each other class comes within 1 of each true one, summed and divided by the number of classes.

    `input` is (classes,) or (batch, classes). A row of `target`, of the same shape, lists the true classes, and its
    first negative number ends the list.

    >>> ops.multilabel_margin_loss(Tensor([[1.0, 0.5]]), Tensor([[0, -1]])).item()
    0.25
    """
    return _multilabel_margin(input, target, reduction)[0]


class MultilabelMarginLoss(SoftMarginLoss, calls=multilabel_margin_loss):
    """A second result marks the true classes with an int32 1."""

    def __call__(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return _multilabel_margin(x, target, self.reduction)


class TripletMarginLoss(Primitive, calls=triplet_margin_loss):
    def __init__(self, p: float = 2, swap: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        self.p, self.swap, self.eps, self.reduction = p, swap, eps, reduction

    def __call__(self, x: Tensor, positive: Tensor, negative: Tensor, margin: float | Tensor) -> Tensor:
        return triplet_margin_loss(x, positive, negative, margin, self.p, self.eps, self.swap, self.reduction)
