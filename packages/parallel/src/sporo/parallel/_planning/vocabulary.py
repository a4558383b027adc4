"""Look-ups and cross-entropy in forms that can be split by the rows of a vocabulary.

Each takes the numbers of the rows as one more operand. That is split with the rows, and so tells a rank which it holds.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import (
    CheckLabels,
    Graph,
    Primitive,
    Put,
    Spec,
    SumOf,
    Take,
    WrapIndex,
    arange,
    cast,
    dtypes,
    eq,
    softmax,
    where,
)
from sporo.common import Tensor

_FEWEST_ROWS = 64


class OnRows(Primitive):
    """Only a plan holds one. A rank runs its decomposition."""

    total: int  # the rows of the whole vocabulary


def _among(positions: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """As a column, whether each index is one of the positions. And its place among them, or 0."""
    places = index - positions[:1]
    is_held = (places >= 0) & (places < positions.size)
    return is_held[:, None], where(is_held, places, 0)


class TakeRows(OnRows):
    """The table's rows at an index, with zeros for those that another rank holds."""

    dims = "vd,v,n->nd"
    picks = True

    def infer(self, table: Spec, positions: Spec, index: Spec) -> Spec:
        return Take(0).infer(table, index)

    def decompose(self, table: Tensor, positions: Tensor, index: Tensor) -> Tensor:
        if positions.size == self.total:
            return Take(0)(table, index)
        is_held, places = _among(positions, WrapIndex(self.total)(index))
        return where(is_held, Take(0)(table, places), 0)


class AddRows(OnRows):
    """The table, with those of the updates added whose rows it holds."""

    dims = "vd,v,n,nd->vd"
    addend = 0

    def infer(self, table: Spec, positions: Spec, index: Spec, updates: Spec) -> Spec:
        return Put(0, True).infer(table, index, updates)

    def decompose(self, table: Tensor, positions: Tensor, index: Tensor, updates: Tensor) -> Tensor:
        if positions.size == self.total:
            return Put(0, True)(table, index, updates)
        is_held, places = _among(positions, WrapIndex(self.total)(index))
        return Put(0, True)(table, places, where(is_held, updates, 0))


class Summarize(OnRows):
    """For each row of logits: a peak, the sum of exp(logit - peak), and the label's logit if it is here.

    Each part of the vocabulary fills its own slot and leaves zeros in the others. So one sum gives every rank them all.
    """

    slots: int

    dims = "nv,v,n->n__"

    def infer(self, logits: Spec, positions: Spec, labels: Spec) -> Spec:
        return Spec((labels.size, self.slots, 3), dtypes.widened(logits.dtype))

    def decompose(self, logits: Tensor, positions: Tensor, labels: Tensor) -> Tensor:
        dtype = dtypes.widened(logits.dtype)
        lowest = float(np.finfo(dtypes.numpy_type(dtype)).min)  # a part may hold only -inf
        peak = ops.maximum(cast(logits.amax(1, keepdims=True), dtype), lowest)
        is_held, places = _among(positions, labels)
        chosen = where(is_held, cast(ops.gather_elements(logits, 1, places[:, None]), dtype), 0)
        summary = ops.stack([peak, SumOf("exponential", (1,), True)(logits, peak), chosen], 2)
        return where(eq(arange(self.slots), positions[:1] // positions.size)[:, None], summary, 0)


def by_rows(graph: Graph, ranks: int) -> Callable[..., Any]:
    """What applies a primitive of this graph, in such a form if it has one."""
    tables, numbered = {var.spec.shape for var in graph.inputs}, functools.cache(arange)

    def is_worth_it(x: Tensor, axis: int) -> bool:
        is_matrix = x.ndim == 2 and x.dtype.is_floating_point
        return is_matrix and x.shape[axis] >= _FEWEST_ROWS and math.gcd(x.shape[axis], ranks) > 1

    def apply(primitive: Primitive, *operands: Any) -> Any:
        if primitive in (Take(0), Put(0, True)) and operands[0].shape in tables and is_worth_it(operands[0], 0):
            table, *others = operands
            return (TakeRows if primitive is Take(0) else AddRows)(len(table))(table, numbered(len(table)), *others)
        if isinstance(primitive, softmax.CrossEntropy | softmax.CrossEntropyGrad) and is_worth_it(operands[-2], 1):
            positions = numbered(operands[-2].shape[1])
            return _cross_entropy(primitive.ignore_index, ranks, positions, *operands[-2:], *operands[:-2])
        return primitive(*operands)

    return apply


def _cross_entropy(
    ignored: int | None, slots: int, positions: Tensor, logits: Tensor, labels: Tensor, grad: Tensor | None = None
) -> Tensor:
    """The losses, or with `grad` the logits' gradient. What both compute is merged later."""
    is_ignored = labels < labels if ignored is None else eq(labels, ignored)
    labels = CheckLabels(positions.size, "label")(where(is_ignored, 0, labels))
    peaks, sums, chosen = Summarize(positions.size, slots)(logits, positions, labels).unbind(2)
    peaks = where(eq(sums, 0), -math.inf, peaks)
    peak = peaks.amax(1, keepdims=True)
    total = (sums * (peaks - peak).exp()).sum(1, keepdims=True)
    if grad is None:
        losses = total.log() + (peak - chosen.sum(1, keepdims=True))
        return cast(where(is_ignored, 0, losses[:, 0]), logits.dtype)
    shares = (cast(logits, peak.dtype) - peak).exp() * (1 / total)
    slopes = where(eq(labels[:, None], positions), shares - 1, shares) * grad[:, None]
    return cast(where(is_ignored[:, None], 0, slopes), logits.dtype)
