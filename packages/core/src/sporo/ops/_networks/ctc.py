"""Losses over all alignments of a target: connectionist temporal classification, and the transducer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.autodiff.tape import Tape
from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import quoted
from sporo._core.dispatch.bind import as_tensor, constant, peek
from sporo._core.dispatch.fusing import fused
from sporo._core.dispatch.layers import active_layers
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.alignment import NEVER, Alignment
from sporo._core.primitives.gather import CheckLabels, Take, arange, as_index, take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.shape import reshape, stack, stop_gradient
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.segments import unsorted_segment_sum
from sporo.ops._arrays.sorting import argsort
from sporo.ops._functional.derivatives import value_and_grad
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math import reductions
from sporo.ops._math.reductions import cumsum, logsumexp, widened
from sporo.ops._math.rounding import clamp
from sporo.ops._math.statistics import logcumsumexp
from sporo.ops._networks.activations import log_softmax
from sporo.ops._networks.losses import reduced

__all__ = ["CTCGreedyDecoder", "CTCLoss", "CTCLossV2", "RNNTLoss", "ctc_greedy_decoder", "ctc_loss"]

Lengths = Tensor | Sequence[int] | int


def _lengths(name: str, given: Lengths, batch: int, most: int) -> Tensor:
    """As a column."""
    lengths = as_index(as_tensor(given))
    if lengths.size != batch:
        raise check.error(ValueError, f"{name} has shape {lengths.shape}, but there are {batch} sequences.")
    require((lengths >= 0) & (lengths <= most), f"{name} must be in [0, {quoted(most, 'the length of that axis')}].")
    return reshape(lengths, (batch, 1))


def _padded_labels(targets: Tensor, lengths: Lengths, shape: tuple[int, ...], blank: int) -> tuple[Tensor, Tensor]:
    """One row of labels for each sequence, padded with blanks, and a column of their lengths."""
    steps, batch, classes = shape
    if targets.ndim != 1 and targets.shape[:-1] != (batch,):
        raise check.error(ValueError, f"targets of shape {targets.shape} must be a vector, or {batch} rows.")
    counts = _lengths("target_lengths", lengths, batch, targets.shape[-1])
    if targets.ndim == 1:
        problem = f"target_lengths must add up to the {quoted(targets.size, 'number of')} targets."
        require(E.eq(counts.sum(), targets.size), problem)
        longest = min(targets.size, steps + 1)  # a longer target is just as impossible
        if batch and all(
            each.is_bottom or isinstance(each, Tape) for each in active_layers()
        ):  # so lengths can be read
            longest = min(longest, max(int(counts.max()), 1))
        positions = clamp(cumsum(counts, 0) - counts + arange(longest), max=targets.size - 1)
        targets = reshape(Take(0)(targets, reshape(positions, (positions.size,))), positions.shape)
    is_real = arange(targets.shape[1]) < counts
    require(~(is_real & E.eq(targets, blank)), f"no target may be the blank, {blank}.")
    return CheckLabels(classes, "label")(E.where(is_real, targets, blank)), counts


def _forward_variables(x: Tensor, labels: Tensor, steps: Tensor, blank: int, merges: bool) -> Tensor:
    """After each step, the log-probability of being at each place of (blank, label, blank, ..., label, blank)."""
    batch, width = len(labels), 2 * labels.shape[1] + 1
    spaced = reshape(stack([labels, E.full_like(labels, blank)], 2), (batch, width - 1))
    spaced = pad(spaced, (1, 0), value=blank)
    may_skip = E.ne(spaced, pad(spaced, (2, 0), value=blank)[:, :width])  # a blank between two different labels
    emitted = take_along(x, 2, E.broadcast(spaced, (len(x), batch, width)))
    is_running = reshape(arange(len(x)), (len(x), 1, 1)) < steps
    emitted = E.where(is_running, clamp(emitted, NEVER), 0)
    if merges:
        return Alignment()(emitted, may_skip, steps)
    # No label may last for two steps. So after each step comes a free one, which only the blanks survive.
    leaving = E.full(emitted.shape, E.where(E.eq(spaced, blank), 0.0, NEVER), x.dtype)
    doubled = reshape(stack([emitted, leaving], 1), (2 * len(x), batch, width))
    return Alignment()(doubled, E.full_like(may_skip, False), 2 * steps)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    """The negative log-probability of each target over all of its alignments, and the table of forward variables.

    `log_probs` is (steps, batch, classes). `targets` is (batch, longest), or all targets end to end. "mean" divides
    each loss by its target's length first. A target that cannot be aligned costs infinity, or with `zero_infinity`
    nothing; it has no gradient. The table is (batch, steps, 2 * longest + 1).
    """
    return _ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity, True)


@fused
def _ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int, reduction: str,
    zero_infinity: bool, merges: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    x = as_tensor(log_probs)
    if x.ndim != 3 or not len(x) or not 0 <= check.integer("blank", blank) < x.shape[2]:
        raise check.error(ValueError, f"log_probs of shape {x.shape} must be (steps, batch, classes above {blank}).")
    steps = _lengths("input_lengths", input_lengths, x.shape[1], len(x))
    labels, counts = _padded_labels(as_index(as_tensor(targets)), target_lengths, x.shape, blank)
    alphas = _forward_variables(widened(x), labels, steps, blank, merges)
    # An alignment ends on the last label, or on the blank after it.
    places = arange(alphas.shape[2])
    total = logsumexp(E.where(E.eq(places, 2 * counts) | E.eq(places, 2 * counts - 1), alphas[-1], NEVER), 1)
    losses = E.where(total < NEVER / 2, 0.0 if zero_infinity else math.inf, -total)
    losses = losses / clamp(reshape(counts, losses.shape), 1) if reduction == "mean" else losses
    table, dtype = stop_gradient(alphas).swapaxes(0, 1), dtypes.floating(x.dtype)
    return reduced(losses, reduction, dtype), E.cast(E.where(table < NEVER / 2, -math.inf, table), dtype)


class CTCLossV2(Primitive, calls=ctc_loss):
    def __init__(self, blank: int = 0, reduction: str = "none", zero_infinity: bool = False) -> None:
        self.blank, self.reduction, self.zero_infinity = blank, reduction, zero_infinity

    def __call__(self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any) -> Any:
        options = self.blank, self.reduction, self.zero_infinity
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)


class CTCLoss(Primitive):
    """The `ctc_loss` of raw scores (steps, batch, classes), whose last class is the blank, and its gradient.

    The targets are sparse: a row of `labels_indices` is (sequence, position), in rising order, for each of
    `labels_values`. Blanks among them are padding. `preprocess_collapse_repeated` merges equal neighbours in a target.
    Without `ctc_merge_repeated`, each step that is not a blank gives a label, even if the step before gave the same.
    A target that cannot be aligned is an error, or with `ignore_longer_outputs_than_inputs` costs nothing.

    >>> losses, _ = ops.CTCLoss()(ops.zeros((1, 1, 2)), Tensor([[0, 0]]), Tensor([0]), Tensor([1]))
    >>> round(losses.item(), 3)
    0.693
    """

    def __init__(
        self,
        preprocess_collapse_repeated: bool = False,
        ctc_merge_repeated: bool = True,
        ignore_longer_outputs_than_inputs: bool = False,
    ) -> None:
        self.preprocess_collapse_repeated = check.flag("preprocess_collapse_repeated", preprocess_collapse_repeated)
        self.ctc_merge_repeated = check.flag("ctc_merge_repeated", ctc_merge_repeated)
        self.ignore_longer_outputs_than_inputs = ignore_longer_outputs_than_inputs

    def _dense(self, rows: Tensor, labels: Tensor, steps: int, batch: int, blank: int) -> tuple[Tensor, Tensor]:
        """A row of labels for each sequence, and their lengths."""
        require(rows[1:] >= rows[:-1], "labels_indices must be in rising order.")
        is_kept = E.ne(labels, blank)
        if self.preprocess_collapse_repeated:
            is_kept &= E.ne(labels, pad(labels, (1, -1), value=-1)) | E.ne(rows, pad(rows, (1, -1), value=-1))
        counts = unsorted_segment_sum(E.cast(is_kept, dtypes.int64), CheckLabels(batch)(rows), batch)
        kept_first = labels[argsort(E.cast(~is_kept, dtypes.int32))]
        longest = min(labels.size, steps + 1)  # a longer target is just as impossible
        if batch and all(
            each.is_bottom or isinstance(each, Tape) for each in active_layers()
        ):  # so lengths can be read
            longest = min(longest, max(int(counts.max()), 1))
        positions = (cumsum(counts, 0) - counts)[:, None] + arange(longest)
        return kept_first[clamp(positions, max=labels.size - 1)], clamp(counts, max=longest)

    def __call__(
        self, x: Tensor, labels_indices: Tensor, labels_values: Tensor, sequence_length: Tensor
    ) -> tuple[Tensor, Tensor]:
        places, labels = as_index(as_tensor(labels_indices)), as_index(as_tensor(labels_values))
        check.rank(x, 3)
        if labels.ndim != 1 or places.shape != (labels.size, 2):
            raise check.error(ValueError, f"labels_indices {places.shape} must have a pair for each of {labels.shape}.")
        blank, forgives = x.shape[2] - 1, self.ignore_longer_outputs_than_inputs
        targets, counts = self._dense(places[:, 0], labels, len(x), x.shape[1], blank)

        def losses_of(scores: Tensor) -> Tensor:
            options = blank, "none", forgives, self.ctc_merge_repeated
            return _ctc_loss(log_softmax(scores, -1), targets, sequence_length, counts, *options)[0]

        losses, slopes = value_and_grad(losses_of)(x)
        require(E.ne(losses, math.inf), "a target needs more steps than its sequence has.")
        return losses, stop_gradient(slopes)


class CTCGreedyDecoder(Primitive):
    """The best class at each step of (steps, batch, classes), without the blank, which is the last class.

    Gives the labels' coordinates, their values, the shape that holds them, and minus the sum of each path's scores.
    Their number depends on data, so it leaves a graph.
    """

    def __init__(self, merge_repeated: bool = True) -> None:
        self.merge_repeated = merge_repeated

    def __call__(self, inputs: Tensor, sequence_length: Tensor) -> tuple[Tensor, ...]:
        x, lengths = as_tensor(inputs), peek(as_index(as_tensor(sequence_length)))
        if x.ndim != 3 or lengths.shape != x.shape[1:2] or lengths.max(initial=0) > len(x):
            raise check.error(ValueError, f"the lengths {lengths.tolist()} do not suit scores of shape {x.shape}.")
        scores, best = reductions.max(x.swapaxes(0, 1), -1)
        paths, is_real = peek(best), np.arange(len(x)) < lengths[:, None]
        kept = is_real & (paths != x.shape[2] - 1) & ((np.diff(paths, prepend=-1) != 0) | (not self.merge_repeated))
        places = np.stack([kept.nonzero()[0], kept.cumsum(1)[kept] - 1], 1)
        labels = [
            constant(each, dtypes.int64) for each in (places, paths[kept], [len(kept), kept.sum(1).max(initial=0)])
        ]
        return *labels, -reductions.sum(E.where(constant(is_real), scores, 0), 1, True)


def ctc_greedy_decoder(inputs: Tensor, sequence_length: Tensor, merge_repeated: bool = True) -> tuple[Tensor, ...]:
    """The best class at each step, without the blank, which is the last class. `CTCGreedyDecoder` has the four results.

    >>> ops.ctc_greedy_decoder(ops.one_hot(Tensor([[1], [1], [2], [0]]), 3).float(), Tensor([4]))[1].tolist()
    [1, 0]
    """
    return CTCGreedyDecoder(merge_repeated)(inputs, sequence_length)


class RNNTLoss(Primitive):
    """The transducer's loss for each example, and its gradient, of raw scores (batch, steps, longest + 1, classes).

    `labels` is (batch, longest). At each step, a path gives any number of labels, and then a blank to move on.

    >>> costs, _ = ops.RNNTLoss()(ops.zeros((1, 1, 2, 2)), Tensor([[1]]), Tensor([1]), Tensor([1]))
    >>> round(costs.item(), 3)  # a label and a blank, each with a chance of 1 / 2
    1.386
    """

    def __init__(self, blank_label: int = 0) -> None:
        self.blank_label = check.integer("blank_label", blank_label, minimum=0)

    def _costs(self, acts: Tensor, labels: Tensor, steps: Tensor, counts: Tensor) -> Tensor:
        x = log_softmax(widened(acts), -1)
        wanted = E.broadcast(labels[:, None, :, None], (*x.shape[:2], labels.shape[1], 1))
        emitted = clamp(E.cast(take_along(x, 3, wanted)[..., 0], dtypes.float64), -1e6)  # their sums must cancel
        totals, blanks = pad(cumsum(emitted, 2), (1, 0)), clamp(x[..., self.blank_label], NEVER)
        reached, rows = E.where(E.eq(arange(x.shape[2]), 0), 0.0, NEVER), []
        for step in range(x.shape[1]):
            reached = totals[:, step] + logcumsumexp(reached - totals[:, step], 1) + blanks[:, step]
            rows.append(reached)
        table = reshape(stack(rows, 1), (len(x), math.prod(x.shape[1:3])))
        ends = take_along(table, 1, (steps - 1) * x.shape[2] + counts)
        return E.cast(-ends[:, 0], dtypes.floating(acts.dtype))

    def __call__(self, acts: Tensor, labels: Tensor, input_lengths: Any, label_lengths: Any) -> tuple[Tensor, Tensor]:
        check.rank(acts, 4)
        batch, length, places, classes = acts.shape
        if labels.shape != (batch, places - 1) or self.blank_label >= classes:
            raise check.error(ValueError, f"labels {labels.shape} or the blank do not suit scores of {acts.shape}.")
        steps = _lengths("input_lengths", input_lengths, batch, length)
        require(steps > 0, "each sequence needs a step for its last blank.")
        counts = _lengths("label_lengths", label_lengths, batch, places - 1)
        labels = CheckLabels(classes, "label")(E.where(arange(places - 1) < counts, as_index(labels), 0))
        costs, slopes = value_and_grad(self._costs)(acts, labels, steps, counts)
        return costs, stop_gradient(slopes)
