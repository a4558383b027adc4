"""Losses over classes. The classes are axis 1, and labels may have any integer dtype."""

from __future__ import annotations

import math
from typing import Any

from sporo import ops
from sporo._core.extension import as_index, check, dtypes
from sporo.common import Tensor
from sporo.nn._layers import get_activation
from sporo.nn._losses.base import LossBase
from sporo.ops._extension import check_same_shapes, pair, reduced, widened

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "CrossEntropyLoss", "DiceLoss", "FocalLoss", "KLDivLoss",
    "MultiClassDiceLoss", "MultiLabelSoftMarginLoss", "NLLLoss", "SoftmaxCrossEntropyWithLogits",
]  # fmt: skip

_NO_LABEL = -(2**63)  # an ignore_index that ignores nothing


class CrossEntropyLoss(LossBase):
    """The usual loss for classification: minus the logarithm of the softmax probability of each example's label.

    The logits are (batch, classes, ...). The labels are class numbers of shape (batch, ...), or probabilities of the
    logits' shape. `weight` has a factor for each class. A label equal to `ignore_index` adds nothing, and does not
    count in a mean. `label_smoothing` spreads that share of each label evenly over all classes. `reduction` is "mean",
    "sum" or "none".

    >>> round(nn.CrossEntropyLoss()(ops.zeros((2, 4)), Tensor([3, -100])).item(), 4)  # log(4)
    1.3863
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(reduction)
        self.weight = check.optional_tensor("weight", weight)
        self.ignore_index = check.integer("ignore_index", ignore_index)
        self.label_smoothing = check.number("label_smoothing", label_smoothing, 0, 1)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.cross_entropy(logits, labels, self.weight, self.ignore_index, self.reduction, self.label_smoothing)


class NLLLoss(LossBase):
    """Minus the log-probability of each example's label. After `LogSoftmax`, it gives what `CrossEntropyLoss` does.

    The log-probabilities are (batch, classes, ...), and the labels are class numbers of shape (batch, ...). `weight`
    has a factor for each class, and labels equal to `ignore_index` are left out. `reduction` is "mean", which divides
    by the total weight of the labels, "sum" or "none".

    >>> nn.NLLLoss()(Tensor([[-0.5, -1.0], [-0.25, -2.0]]), Tensor([0, 1])).item()
    1.25
    """

    def __init__(self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = check.optional_tensor("weight", weight)
        self.ignore_index = check.integer("ignore_index", ignore_index)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.nll_loss(logits, labels, self.weight, self.ignore_index, self.reduction)


class SoftmaxCrossEntropyWithLogits(LossBase):
    """The cross-entropy between the softmax of (batch, classes) logits and the labels.

    The labels are class numbers of shape (batch,), or probabilities of shape (batch, classes); `sparse=True` accepts
    only the former. By default there is a loss for each example, so give `reduction="mean"` or "sum" to get one number.

    >>> loss_fn = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    >>> round(loss_fn(ops.zeros((2, 4)), Tensor([3, 0])).item(), 4)  # log(4)
    1.3863
    """

    def __init__(self, sparse: bool = False, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.sparse = check.flag("sparse", sparse)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        if logits.ndim != 2 or (self.sparse and labels.ndim != 1):
            wanted = "(batch, classes) and (batch,)" + ("" if self.sparse else " or (batch, classes)")
            raise check.error(ValueError, f"logits {logits.shape} and labels {labels.shape} must be {wanted}.")
        return ops.cross_entropy(logits, labels, None, _NO_LABEL, self.reduction)


class FocalLoss(LossBase):
    """Cross-entropy that counts easy examples less: -(1 - p) ** gamma * log(p), for the label's softmax probability p.

    The logits are (batch, classes, ...). The labels are class numbers of shape (batch, ...) or (batch, 1, ...), or
    probabilities of the logits' shape. `weight` has a factor for each class. The loss is averaged over the positions of
    each example, and then `reduction` is "mean", "sum" or "none".

    >>> round(nn.FocalLoss(gamma=2.0)(ops.zeros((1, 2)), Tensor([[1]])).item(), 4)  # log(2) / 4
    0.1733
    """

    def __init__(self, weight: Tensor | None = None, gamma: float = 2.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight, self.gamma = check.optional_tensor("weight", weight), check.number("gamma", gamma, low=0)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        shape = logits.shape
        labels = labels.unsqueeze(1) if labels.ndim == len(shape) - 1 > 0 else labels
        if len(shape) < 2 or shape[1] < 2 or labels.shape not in (shape, (shape[0], 1, *shape[2:])):
            wanted = "two or more classes on axis 1, and labels of the same shape or with 1 there"
            raise check.error(ValueError, f"logits {shape} and labels {labels.shape} need {wanted}.")
        if self.weight is not None and self.weight.shape != shape[1:2]:
            raise check.error(
                ValueError, f"the weight has shape {self.weight.shape}, but there are {shape[1]} classes."
            )
        positions = math.prod(shape[2:])
        logs = ops.log_softmax(widened(logits).reshape(*shape[:2], positions), 1)
        labels = labels.reshape(*labels.shape[:2], positions)
        if labels.shape[1] == 1:
            chosen = as_index(labels)
            losses = self._focused(ops.gather_elements(logs, 1, chosen))
            losses = (losses if self.weight is None else losses * self.weight[chosen]).squeeze(1)
        else:
            losses = self._focused(ops.where(labels == 0, 0, logs)) * labels
            losses = losses if self.weight is None else losses * self.weight.unsqueeze(1)
        return reduced(losses.mean(-1), self.reduction, dtypes.floating(logits.dtype))

    def _focused(self, logs: Tensor) -> Tensor:
        miss = -ops.expm1(logs)
        if not self.gamma:
            return -logs
        return -logs * ops.where(miss > 0, miss, 1e-30) ** self.gamma  # a gamma below 1 has no slope at a miss of 0


class BCELoss(LossBase):
    """Binary cross-entropy between probabilities p and labels y: -(y * log(p) + (1 - y) * log(1 - p)).

    The first input holds probabilities, although it is named `logits`; for raw scores use `BCEWithLogitsLoss`. 1e-12 is
    added inside each logarithm, to keep it finite. `weight` multiplies the loss of each element. `reduction` is "mean",
    "sum" or "none".

    >>> round(nn.BCELoss()(Tensor([0.5, 0.5]), Tensor([1.0, 0.0])).item(), 4)  # log(2)
    0.6931
    """

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = check.optional_tensor("weight", weight)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.binary_cross_entropy(logits, labels, self.weight, self.reduction)


class BCEWithLogitsLoss(LossBase):
    """Binary cross-entropy between sigmoid(input) and a target from 0 to 1, computed so that no logit overflows.

    `weight` multiplies the loss of each element, and `pos_weight` only its term for the positive class. Both broadcast
    to the input. `reduction` is "mean", "sum" or "none".

    >>> losses = nn.BCEWithLogitsLoss("none")(Tensor([0.0, 1000.0]), Tensor([1.0, 0.0]))
    >>> [round(each.item(), 4) for each in losses]
    [0.6931, 1000.0]
    """

    def __init__(self, reduction: str = "mean", weight: Tensor | None = None, pos_weight: Tensor | None = None) -> None:
        super().__init__(reduction)
        self.weight = check.optional_tensor("weight", weight)
        self.pos_weight = check.optional_tensor("pos_weight", pos_weight)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.binary_cross_entropy_with_logits(input, target, self.weight, self.pos_weight, self.reduction)


class MultiLabelSoftMarginLoss(LossBase):
    """The binary cross-entropy of (batch, classes) logits, averaged over the classes."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = check.optional_tensor("weight", weight)

    def construct(self, x: Tensor, target: Tensor) -> Tensor:
        return ops.multilabel_soft_margin_loss(x, target, self.weight, self.reduction)


class KLDivLoss(LossBase):
    """The Kullback-Leibler divergence, for each element: labels * (log(labels) - logits).

    `logits` holds log-probabilities, and `labels` probabilities of the same shape. `reduction="batchmean"` divides the
    sum by the batch size, which gives the divergence as it is defined. The default, "mean", divides by the number of
    elements. It may also be "sum" or "none".

    >>> round(nn.KLDivLoss("batchmean")(ops.log(Tensor([[0.5, 0.5]])), Tensor([[1.0, 0.0]])).item(), 4)  # log(2)
    0.6931
    """

    _reductions = ("mean", "batchmean", "sum", "none")

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.kl_div(logits, labels, self.reduction)


class DiceLoss(LossBase):
    """How little a predicted mask p overlaps the true mask y: 1 - 2 * sum(p * y) / (sum(p**2) + sum(y**2) + smooth).

    The first input holds probabilities, although it is named `logits`, and has the label's shape. The sums run over the
    whole batch. `smooth` keeps the divisor above zero.

    >>> nn.DiceLoss(smooth=0.0)(Tensor([1.0, 1.0, 0.0]), Tensor([0.0, 1.0, 1.0])).item()
    0.5
    """

    def __init__(self, smooth: float = 1e-5) -> None:
        super().__init__()
        self.smooth = check.number("smooth", smooth, low=0)

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        check_same_shapes(logits=logits, label=label)
        x, y, dtype = pair(logits, label)
        return (1 - 2 * (x * y).sum() / ((x * x).sum() + (y * y).sum() + self.smooth)).astype(dtype)


class CTCLoss(LossBase):
    """The loss for sequences whose alignment with their labels is unknown, as in speech recognition.

    It is minus the logarithm of the total probability of the paths that spell the target, once repeats are merged and
    the class `blank` is dropped. `log_probs` is (steps, batch, classes) and `targets` is (batch, longest target).
    `input_lengths` and `target_lengths` give each example's real lengths. For one sequence, the batch axis may be left
    out.

    `reduction` is "none", "sum" or "mean", which first divides each loss by its target's length. `zero_infinity` gives
    a loss of 0 to a target that no path can spell.

    >>> log_probs = ops.log(ops.full((2, 1, 2), 0.5))  # three of the four paths spell the target
    >>> round(nn.CTCLoss()(log_probs, Tensor([[1]]), (2,), (1,)).item(), 4)  # -log(3 / 4)
    0.2877
    """

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(reduction)
        self.blank = check.integer("blank", blank, minimum=0)
        self.zero_infinity = check.flag("zero_infinity", zero_infinity)

    def construct(self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any) -> Tensor:
        if log_probs.ndim == 2:
            alone = (log_probs.unsqueeze(1), targets.reshape(1, targets.size))
            return self.construct(*alone, input_lengths, target_lengths).reshape(())
        settings = (self.blank, self.reduction, self.zero_infinity)
        return ops.ctc_loss(log_probs, targets, input_lengths, target_lengths, *settings)[0]


class MultiClassDiceLoss(LossBase):
    """The sum of `DiceLoss` over the classes along axis 1, divided by their number.

    `activation`, a name, a Cell or None, is applied to the logits first; "softmax" works along the last axis. Row i of
    `weights` multiplies the loss of class i. The class `ignore_indiex`, which is MindSpore's spelling, adds nothing.

    >>> round(nn.MultiClassDiceLoss(activation=None)(Tensor([[1.0, 1.0]]), Tensor([[1.0, 0.0]])).item(), 3)
    0.5
    """

    def __init__(
        self, weights: Tensor | None = None, ignore_indiex: int | None = None, activation: Any = "softmax"
    ) -> None:
        super().__init__()
        self.weights = check.optional_tensor("weights", weights)
        self.ignore_indiex = check.optional_integer("ignore_indiex", ignore_indiex, 0)
        self.activation = get_activation(activation) if isinstance(activation, str) else activation
        self.binarydiceloss = DiceLoss()

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        check_same_shapes(logits=logits, label=label)
        if logits.ndim < 2 or (self.weights is not None and self.weights.shape[:1] != logits.shape[1:2]):
            raise check.error(ValueError, f"shape {logits.shape} needs classes on axis 1, and weights a row each.")
        scores, classes = logits if self.activation is None else self.activation(logits), logits.shape[1]
        total = ops.zeros((), scores.dtype)
        for at in range(classes):
            if at != self.ignore_indiex:
                loss = self.binarydiceloss(scores[:, at], label[:, at])
                total = total + (loss if self.weights is None else loss * self.weights[at])
        return total / classes
