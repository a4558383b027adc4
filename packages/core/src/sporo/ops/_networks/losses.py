"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import itertools
import math
from typing import Any

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import CheckLabels, Take, as_index, take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.shape import move_axis, reshape, stop_gradient
from sporo._core.primitives.softmax import CrossEntropy, Softmax
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.gather import gather, one_hot
from sporo.ops._arrays.shape import broadcast_to
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math import reductions
from sporo.ops._math.reductions import mean, widened
from sporo.ops._math.rounding import clamp
from sporo.ops._networks.activations import softmax

__all__ = [
    "BCEWithLogitsLoss", "BinaryCrossEntropy", "KLDivLoss", "NLLLoss", "SigmoidCrossEntropyWithLogits", "SmoothL1Loss",
    "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "cross_entropy", "gaussian_nll_loss", "huber_loss", "kl_div", "l1_loss",
    "mse_loss", "nll_loss", "smooth_l1_loss",
]  # fmt: skip


def reduced(losses: Tensor, reduction: str, dtype: Type) -> Tensor:
    """Reduce losses that were computed in full precision, and round once."""
    if check.choice("reduction", reduction, ("mean", "sum", "none")) != "none":
        losses = mean(losses) if reduction == "mean" else reductions.sum(losses)
    return E.cast(losses, dtype)


def aligned(other: Any, like: Tensor, name: str = "target") -> Any:
    """A tensor or a number, shaped so that it meets `like` element by element.

    The two may broadcast. But (n,) against (n, 1) would compare each example with every other, so shapes that differ
    only in axes of size 1 are paired. It takes two shapes of one rank, such as (n, 1, d) and (1, m, d), to cross them.
    """
    shape, wanted = tuple(getattr(other, "shape", ())), like.shape
    if same(shape, wanted):
        return other
    sizes = list(itertools.zip_longest(reversed(shape), reversed(wanted), fillvalue=1))
    is_crossed = len({same(a, 1) for a, b in sizes if same(a, 1) != same(b, 1)}) == 2
    own, theirs = ([size for size in each if not same(size, 1)] for each in (shape, wanted))
    if len(shape) != len(wanted) and own == theirs and any(a != b for a, b in sizes):
        return reshape(as_tensor(other), wanted)
    if is_crossed and (len(shape) != len(wanted) or (own == theirs and len(own) == 1)):
        raise check.error(
            ValueError,
            f"a {name} of shape {shape} would meet shape {wanted} crosswise, each element with every other. "
            "Give the two one shape; to compare all pairs, use broadcast_to.",
        )
    return other


def weighted(losses: Tensor, weight: Any, name: str = "weight") -> Tensor:
    return losses if weight is None else losses * aligned(weight, losses, name)


def pair(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Type]:
    """Both in full precision and `aligned`, and the dtype of their loss."""
    x, y = as_tensor(input), as_tensor(target)
    return widened(x), widened(aligned(y, x)), dtypes.floating(dtypes.promote(x.dtype, y.dtype))


@fused
def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """The squared error, `(input - target) ** 2`. `reduction` takes its "mean" or its "sum", or with "none" leaves it.

    The two shapes broadcast, except that shapes such as (n, 1) and (n,) are paired element by element.

    >>> ops.mse_loss(Tensor([1.0, 5.0]), Tensor([0.0, 2.0])).item()
    5.0
    """
    x, y, dtype = pair(input, target)
    return reduced((x - y) ** 2, reduction, dtype)


@fused
def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """The absolute error, `|input - target|`. `reduction` takes its "mean" or its "sum", or with "none" leaves it.

    The two shapes broadcast, except that shapes such as (n, 1) and (n,) are paired element by element.

    >>> ops.l1_loss(Tensor([1.0, 5.0]), Tensor([0.0, 2.0])).item()
    2.0
    """
    x, y, dtype = pair(input, target)
    return reduced(E.absolute(x - y), reduction, dtype)


@fused
def smooth_l1_loss(input: Tensor, target: Tensor, beta: float = 1.0, reduction: str = "none") -> Tensor:
    """A loss that is quadratic for small errors and linear for large ones, so that outliers weigh less.

    For a distance d = |input - target| below `beta` it is `0.5 * d ** 2 / beta`, and otherwise `d - 0.5 * beta`.
    `reduction` is "mean", "sum" or "none", which here is the default.

    >>> ops.smooth_l1_loss(Tensor([0.5, 3.0]), ops.zeros(2)).tolist()
    [0.125, 2.5]
    """
    if beta < 0:
        raise check.error(ValueError, f"beta must not be negative, but is {beta}.")
    x, y, dtype = pair(input, target)
    gap = E.absolute(x - y)
    near = clamp(gap, max=beta)
    return reduced(E.where(gap < beta, near * near * (0.5 / beta), gap - 0.5 * beta) if beta else gap, reduction, dtype)


class SmoothL1Loss(Primitive, calls=smooth_l1_loss):
    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        self.beta, self.reduction = beta, reduction

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        return smooth_l1_loss(prediction, target, self.beta, self.reduction)


def _check_same_shape(x: Tensor, y: Tensor) -> None:
    if x.shape != y.shape:
        raise check.error(ValueError, f"the input has shape {x.shape}, but the target has shape {y.shape}.")


def _log_of_chance(x: Tensor) -> Tensor:
    """An exact 0 gets no gradient: 1e12 is infinite in float16, and a saturated sigmoid would turn that into NaN."""
    return E.log(E.where(E.eq(x, 0), 0, x) + 1e-12)


@fused
def binary_cross_entropy(
    logits: Tensor, labels: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of probabilities p for labels y of the same shape: `-(y * log(p) + (1 - y) * log(1 - p))`.

    Despite its name, `logits` holds the probabilities; for raw scores, use `binary_cross_entropy_with_logits`. 1e-12 is
    added inside each logarithm, to keep it finite. `weight` multiplies each element's loss, and `reduction` is "mean",
    "sum" or "none".

    >>> round(ops.binary_cross_entropy(Tensor([0.5, 0.5]), Tensor([1.0, 0.0])).item(), 4)
    0.6931
    """
    p, y, dtype = pair(logits, labels)
    _check_same_shape(p, y)
    losses = -(y * _log_of_chance(p) + (1 - y) * _log_of_chance(1 - p))
    return reduced(weighted(losses, weight), reduction, dtype)


class BinaryCrossEntropy(Primitive, calls=binary_cross_entropy):
    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = reduction

    def __call__(self, input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        return binary_cross_entropy(input, target, weight, self.reduction)


@fused
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of `sigmoid(input)` for a `target` of the same shape, computed without overflow.

    `weight` multiplies each element's loss, and `pos_weight` only the term of the positive class; both broadcast to the
    input. `reduction` is "mean", "sum" or "none".

    >>> round(ops.binary_cross_entropy_with_logits(Tensor([0.0]), Tensor([1.0]), pos_weight=Tensor([2.0])).item(), 4)
    1.3863
    """
    x, y, dtype = pair(input, target)
    _check_same_shape(x, y)
    is_positive = x > 0
    tail = E.log1p(E.exp(E.where(is_positive, -x, x)))
    of_true, of_false = E.where(is_positive, 0, -x) + tail, E.where(is_positive, x, 0) + tail  # -log of each chance
    losses = weighted(y, pos_weight, "pos_weight") * of_true + (1 - y) * of_false
    return reduced(weighted(losses, weight), reduction, dtype)


class SigmoidCrossEntropyWithLogits(Primitive):
    """The binary cross-entropy of `sigmoid(logits)` for labels of the same shape, with one loss for each element.

    >>> losses = ops.SigmoidCrossEntropyWithLogits()(Tensor([0.0, 100.0]), Tensor([1.0, 0.0]))
    >>> [round(loss, 4) for loss in losses.tolist()]
    [0.6931, 100.0]
    """

    def __call__(self, logits: Tensor, label: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(logits, label, reduction="none")


class BCEWithLogitsLoss(BinaryCrossEntropy, calls=binary_cross_entropy_with_logits):
    def __call__(
        self, input: Tensor, target: Tensor, weight: Tensor | None = None, posWeight: Tensor | None = None
    ) -> Tensor:
        return binary_cross_entropy_with_logits(input, target, weight, posWeight, self.reduction)


@fused
def kl_div(logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    """The Kullback-Leibler divergence: `labels * (log(labels) - logits)`, for two tensors of one shape.

    `logits` holds log-probabilities, and `labels` holds probabilities. `reduction` is "mean", "sum", "none", or
    "batchmean", which divides the sum by the batch size and so gives the mean divergence of a row.

    >>> round(ops.kl_div(Tensor([[0.5, 0.5]]).log(), Tensor([[1.0, 0.0]]), "batchmean").item(), 4)
    0.6931
    """
    x, y, dtype = pair(logits, labels)
    _check_same_shape(x, y)
    is_empty = y <= 0
    losses = E.where(is_empty, 0, y * (E.log(E.where(is_empty, 1, y)) - E.where(is_empty, 0, x)))
    if check.choice("reduction", reduction, ("mean", "batchmean", "sum", "none")) == "batchmean":
        return E.cast(reductions.sum(losses) / math.prod(x.shape[:1]), dtype)
    return reduced(losses, reduction, dtype)


class KLDivLoss(Primitive, calls=kl_div):
    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = reduction

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        return kl_div(logits, labels, self.reduction)


def _classes_last(x: Tensor) -> Tensor:
    """Of (classes,) or (batch, classes, ...)."""
    if not x.ndim:
        raise check.error(ValueError, "the input needs an axis of classes, but is 0-d.")
    return move_axis(x, min(1, x.ndim - 1), x.ndim - 1)


def _class_rows(x: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """(rows, classes), and the shape of one loss for each row."""
    x = _classes_last(x)
    return reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), x.shape[:-1]


def _class_weights(weight: Tensor | None, rows: Tensor, dtype: Type) -> Tensor | None:
    if weight is not None and as_tensor(weight).shape != rows.shape[-1:]:
        raise check.error(ValueError, f"the weight has shape {weight.shape}, but there are {rows.shape[-1]} classes.")
    return None if weight is None else E.cast(as_tensor(weight), dtype)


def _label_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float, is_log: bool
) -> Tensor:
    (rows, shape), ignore_index = _class_rows(x), check.integer("ignore_index", ignore_index)
    if target.shape != shape:
        raise check.error(ValueError, f"an input of shape {x.shape} needs labels of shape {shape}, not {target.shape}.")
    dtype = dtypes.widened(dtypes.floating(x.dtype))
    labels, weights = reshape(as_index(target), rows.shape[:1]), _class_weights(weight, rows, dtype)
    counts = E.ne(labels, ignore_index)
    if is_log or smoothing or weights is not None:
        chosen = CheckLabels(rows.shape[1], "label")(E.where(counts, labels, 0))
    if smoothing:
        losses = E.where(counts, _smoothed_losses(widened(x), chosen, counts, weights, smoothing, is_log), 0)
    elif is_log:  # only those that are picked are widened
        picked = widened(take_along(rows, 1, reshape(chosen, (labels.size, 1))))
        losses = E.where(counts, -reshape(picked, labels.shape), 0)
    else:
        losses = CrossEntropy(ignore_index)(widened(rows), labels)
    shares = E.cast(counts, dtype) if weights is None else E.where(counts, Take(0)(weights, chosen), 0)
    losses = losses if weights is None or smoothing else losses * shares
    if reduction != "mean":
        return reduced(reshape(losses, shape), reduction, dtypes.floating(x.dtype))
    total = reductions.sum(shares)
    return E.cast(reductions.sum(losses) / E.where(E.eq(total, 0), 1, total), dtypes.floating(x.dtype))


def _smoothed_losses(
    x: Tensor, labels: Tensor, counts: Tensor, weights: Tensor | None, smoothing: float, is_log: bool
) -> Tensor:
    """The weighted loss of each label, in the input's own layout, where an image's classes are whole planes."""
    axis = min(1, x.ndim - 1)
    each_label = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    scores = _classes_last(E.where(reshape(counts, each_label), x, 0))
    logs = scores if is_log else Softmax(True)(scores)
    terms = move_axis(logs if weights is None else logs * weights, x.ndim - 1, axis)
    own, uniform = take_along(terms, axis, reshape(labels, each_label)), mean(terms, axis, True)
    return reshape(-((1 - smoothing) * own + smoothing * uniform), labels.shape)


def _checked_smoothing(label_smoothing: float) -> float:
    if not 0 <= label_smoothing <= 1:
        raise check.error(ValueError, f"label_smoothing must be in [0, 1], but is {label_smoothing}.")
    return label_smoothing


@fused
def nll_loss(
    inputs: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-likelihood: minus the entry of `inputs` that each integer label in `target` names.

    `inputs` holds log-probabilities (batch, classes, ...), as from `log_softmax`, and `target` is (batch, ...).
    `weight` has one factor for each class, and labels equal to `ignore_index` do not count. `label_smoothing` spreads
    that share of each label evenly over all classes. `reduction` is "sum", "none" or "mean", which divides by the total
    weight of the labels that count.

    >>> ops.nll_loss(Tensor([[-1.0, -2.0], [-3.0, -4.0]]), Tensor([1, 0])).item()
    2.5
    """
    smoothing = _checked_smoothing(label_smoothing)
    return _label_loss(as_tensor(inputs), as_tensor(target), weight, ignore_index, reduction, smoothing, is_log=True)


class NLLLoss(Primitive):
    """`ops.nll_loss`, and the total weight of the labels that count."""

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        self.reduction, self.ignore_index = reduction, ignore_index

    def __call__(self, logits: Tensor, labels: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        loss = nll_loss(logits, labels, weight, self.ignore_index, self.reduction)
        counts = E.ne(labels, self.ignore_index)
        return loss, reductions.sum(E.where(counts, gather(weight, E.where(counts, labels, 0), 0), 0))


@fused
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits (batch, classes, ...) for integer labels, or for probabilities of the same shape.

    The mean for labels divides by the total weight of those that are not ignored, and is 0 if all are.

    >>> round(ops.cross_entropy(ops.zeros((1, 2)), Tensor([1])).item(), 4)
    0.6931
    """
    x, target, smoothing = as_tensor(input), as_tensor(target), _checked_smoothing(label_smoothing)
    if target.ndim != x.ndim or target.shape != x.shape:
        return _label_loss(x, target, weight, ignore_index, reduction, smoothing, is_log=False)
    rows, chances = _classes_last(widened(x)), _classes_last(widened(target))
    weights = _class_weights(weight, rows, rows.dtype)
    chances = chances * (1 - smoothing) + smoothing / rows.shape[-1] if smoothing else chances
    logs = Softmax(True)(rows)
    logs = E.where(E.eq(chances, 0) & E.eq(logs, -math.inf), 0, logs)  # a masked class with no chance adds nothing
    losses = -reductions.sum(logs * (chances if weights is None else chances * weights), -1)
    return reduced(losses, reduction, dtypes.floating(x.dtype))


class SoftmaxCrossEntropyWithLogits(Primitive):
    """The cross-entropy of logits (batch, classes) for labels that are probabilities, such as one-hot rows.

    A call gives each row's loss, and that loss's gradient for the logits, which is `softmax(logits) - labels`.

    >>> loss, gradient = ops.SoftmaxCrossEntropyWithLogits()(ops.zeros((1, 2)), Tensor([[1.0, 0.0]]))
    >>> round(loss.item(), 4), gradient.tolist()
    (0.6931, [[-0.5, 0.5]])
    """

    def __call__(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        labels = broadcast_to(labels, logits.shape)
        return cross_entropy(logits, labels, reduction="none"), softmax(logits) - labels


class SparseSoftmaxCrossEntropyWithLogits(Primitive):
    """The mean cross-entropy of rows of logits for integer labels, or with `is_grad` its gradient."""

    def __init__(self, is_grad: bool = False) -> None:
        self.is_grad = is_grad

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        if logits.ndim != 2 or labels.shape != logits.shape[:1]:
            raise check.error(
                ValueError, f"shapes {logits.shape} and {labels.shape} are not (batch, classes), (batch,)."
            )
        labels = CheckLabels(logits.shape[1], "label")(as_index(labels))
        if not self.is_grad:
            return cross_entropy(logits, labels)
        return (softmax(logits) - one_hot(labels, logits.shape[1])) / len(logits)


def check_same_shapes(**tensors: Tensor) -> None:
    shapes = {name: as_tensor(each).shape for name, each in tensors.items()}
    if any(a != b for a, b in itertools.pairwise(shapes.values())):
        listed = ", ".join(f"{name} is {shape}" for name, shape in shapes.items())
        raise check.error(ValueError, f"the shapes must be equal, but {listed}.")


@fused
def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared difference up to `delta`, and linear with slope `delta` above."""
    if delta <= 0:
        raise check.error(ValueError, f"delta must be positive, but is {delta}.")
    x, y, dtype = pair(input, target)
    gap = x - y
    near = clamp(gap, -delta, delta)
    return reduced(near * (gap - 0.5 * near), reduction, dtype)


@fused
def gaussian_nll_loss(
    x: Tensor, target: Tensor, var: Tensor, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """The negative log-likelihood of `target` under a normal distribution. `full` adds the constant term.

    `var` has the shape of `x`, or lacks its last axis, or broadcasts to it. It counts as at least `eps`.
    """
    (x, y, dtype), var = pair(x, target), widened(as_tensor(var))
    var = reshape(var, (*var.shape, 1)) if var.shape == x.shape[:-1] else aligned(var, x, "var")
    require(~(var < 0), "var must not be negative.")
    var = E.where(var < eps, var - stop_gradient(var) + eps, var)  # a variance at the floor can still grow
    losses = 0.5 * (E.log(var) + (x - y) ** 2 / var + full * math.log(2 * math.pi))
    return reduced(losses, reduction, dtype)
