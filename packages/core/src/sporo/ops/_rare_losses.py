"""The less common losses, most of which ask for a margin. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import CheckLabels, Take, arange, as_index, take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.shape import reshape, stop_gradient
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops import _reductions as R
from sporo.ops._losses import aligned, binary_cross_entropy_with_logits, pair, reduced
from sporo.ops._math import clamp
from sporo.ops._norms import vector_norm
from sporo.ops._reductions import widened

__all__ = [
    "cosine_embedding_loss", "gaussian_nll_loss", "hinge_embedding_loss", "huber_loss", "margin_ranking_loss",
    "multi_margin_loss", "multilabel_soft_margin_loss", "triplet_margin_loss",
]  # fmt: skip


def check_same_shapes(**tensors: Tensor) -> None:
    shapes = {name: as_tensor(each).shape for name, each in tensors.items()}
    if len(set(shapes.values())) > 1:
        listed = ", ".join(f"{name} is {shape}" for name, shape in shapes.items())
        raise check.error(ValueError, f"the shapes must be equal, but {listed}.")


def _is_positive(target: Tensor) -> Tensor:
    require(E.eq(E.absolute(target), 1), "each target must be 1 or -1.")
    return target > 0


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared difference up to `delta`, and linear with slope `delta` above."""
    if delta <= 0:
        raise check.error(ValueError, f"delta must be positive, but is {delta}.")
    x, y, dtype = pair(input, target)
    gap = x - y
    near = clamp(gap, -delta, delta)
    return reduced(near * (gap - 0.5 * near), reduction, dtype)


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


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """For each pair of rows: 1 - cosine where the target is 1, and max(cosine - margin, 0) where it is -1."""
    check_same_shapes(input1=input1, input2=input2)
    (a, b, dtype), target = pair(input1, input2), as_tensor(target)
    if not a.ndim or target.shape != a.shape[:-1]:
        raise check.error(ValueError, f"inputs of shape {a.shape} need a target {a.shape[:-1]}, not {target.shape}.")
    cosine = R.sum(a * b, -1) / (E.sqrt(R.sum(a * a, -1) + 1e-12) * E.sqrt(R.sum(b * b, -1) + 1e-12))
    return reduced(E.where(_is_positive(target), 1 - cosine, E.relu(cosine - margin)), reduction, dtype)


def hinge_embedding_loss(inputs: Tensor, targets: Tensor, margin: float = 1.0, reduction: str = "mean") -> Tensor:
    """The input where the target is 1, and max(margin - input, 0) where it is -1."""
    check_same_shapes(inputs=inputs, targets=targets)
    x = as_tensor(inputs)
    losses = E.where(_is_positive(as_tensor(targets)), widened(x), E.relu(margin - widened(x)))
    return reduced(losses, reduction, dtypes.floating(x.dtype))


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """max(margin - target * (input1 - input2), 0). A target of 1 wants the first higher, and -1 the second."""
    check_same_shapes(input1=input1, input2=input2, target=target)
    a, b, dtype = pair(input1, input2)
    return reduced(E.relu(margin - (a - b) * target), reduction, dtype)


def multi_margin_loss(
    input: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """For (batch, classes) scores: how far each other class comes within `margin` of the label's, to the power `p`."""
    x, labels = as_tensor(input), as_index(as_tensor(target))
    if x.ndim != 2 or labels.shape != x.shape[:1] or (weight is not None and weight.shape != x.shape[1:]):
        shapes = f"scores {x.shape}, labels {labels.shape} and weight {getattr(weight, 'shape', None)}"
        raise check.error(ValueError, f"{shapes} must be (batch, classes), (batch,) and (classes,).")
    labels = CheckLabels(x.shape[1])(labels)
    scores, column = widened(x), reshape(labels, (len(x), 1))
    gaps = E.where(E.eq(column, arange(x.shape[1])), 0, E.relu(margin - take_along(scores, 1, column) + scores))
    losses = R.mean(gaps * gaps if check.choice("p", p, (1, 2)) == 2 else gaps, 1)
    return reduced(losses if weight is None else losses * Take(0)(weight, labels), reduction, dtypes.floating(x.dtype))


def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """The binary cross-entropy of logits, averaged over the classes, which are the last axis."""
    x, y, dtype = pair(input, target)
    return reduced(R.mean(binary_cross_entropy_with_logits(x, y, weight, None, "none"), -1), reduction, dtype)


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
