"""Softmax over a sample of the classes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sporo import ops
from sporo._core.extension import as_index, check, dtypes, stream_for
from sporo.common import Tensor
from sporo.nn._losses.base import LossBase
from sporo.ops._extension import draw_integers, reduced, widened

__all__ = ["SampledSoftmaxLoss"]


class SampledSoftmaxLoss(LossBase):
    """Cross-entropy over each example's true classes and `num_sampled` others, for when there are very many.

    A call takes the output layer's weights (classes, width) and biases, labels (batch, num_true), and that layer's
    input (batch, width). Each call draws distinct classes, each as likely; a `seed` other than 0 picks a stream.
    `sampled_values` fixes the sample instead: (classes, expected counts of the labels, expected counts of the classes).
    `remove_accidental_hits` leaves out a sampled class for the examples whose label it is.

    By default there is a loss for each example; `reduction` may also be "mean" or "sum".

    >>> loss_fn = nn.SampledSoftmaxLoss(num_sampled=3, num_classes=1000, remove_accidental_hits=False)
    >>> weights, biases = ops.zeros((1000, 8)), ops.zeros(1000)
    >>> round(loss_fn(weights, biases, Tensor([[42]]), ops.ones((1, 8))).item(), 4)  # one of four equals: log(4)
    1.3863
    """

    def __init__(
        self,
        num_sampled: int,
        num_classes: int,
        num_true: int = 1,
        sampled_values: Sequence[Tensor] | None = None,
        remove_accidental_hits: bool = True,
        seed: int = 0,
        reduction: str = "none",
    ) -> None:
        super().__init__(reduction)
        self.num_sampled = check.integer("num_sampled", num_sampled, minimum=1)
        self.num_true = check.integer("num_true", num_true, minimum=1)
        self.num_classes = check.integer("num_classes", num_classes, minimum=max(self.num_sampled, self.num_true))
        if sampled_values is not None and (not isinstance(sampled_values, tuple | list) or len(sampled_values) != 3):
            raise check.error(ValueError, "sampled_values must be the sampled classes and two expected counts.")
        self.sampled_values, self.seed = sampled_values, check.integer("seed", seed, minimum=0)
        self.remove_accidental_hits = check.flag("remove_accidental_hits", remove_accidental_hits)
        self._stream = stream_for(seed) if seed else None

    def construct(self, weights: Tensor, biases: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
        if logits.ndim != 2 or (weights.shape, biases.shape, labels.size) != (
            (self.num_classes, logits.shape[1]), (self.num_classes,), len(logits) * self.num_true
        ):  # fmt: skip
            shapes = f"weights {weights.shape}, biases {biases.shape}, labels {labels.shape} and logits {logits.shape}"
            wanted = f"({self.num_classes}, width), ({self.num_classes},), (batch, {self.num_true}) and (batch, width)"
            raise check.error(ValueError, f"{shapes} must be {wanted}.")
        x, labels = widened(logits), as_index(labels).reshape(len(logits), self.num_true)
        sampled, true_offset, sampled_offset = self._sample(labels.shape)
        true = (ops.embedding(labels, weights) * x.unsqueeze(1)).sum(-1) + biases[labels] - true_offset
        others = ops.dense(x, ops.embedding(sampled, weights).astype(x.dtype)) + biases[sampled] - sampled_offset
        if self.remove_accidental_hits:
            others = ops.where((labels.unsqueeze(-1) == sampled).any(1), -math.inf, others)
        logs = ops.log_softmax(ops.cat([true.astype(x.dtype), others.astype(x.dtype)], 1))
        return reduced(-logs[:, : self.num_true].mean(1), self.reduction, dtypes.floating(logits.dtype))

    def _sample(self, shape: tuple[int, ...]) -> tuple[Tensor, Tensor | float, Tensor | float]:
        """The classes, and the logarithms of the expected counts. Those of a uniform draw are all equal, and cancel."""
        if self.sampled_values is None:
            return self._draw(), 0.0, 0.0
        sampled, true_counts, counts = (ops.stop_gradient(Tensor(each)) for each in self.sampled_values)
        return as_index(sampled), ops.log(true_counts).reshape(shape), ops.log(counts)

    def _draw(self) -> Tensor:
        """One class from each of `num_sampled` stretches of a turned ring, at a cost that ignores the ring's size."""
        stream, count = self._stream or stream_for(None), self.num_classes
        edges = ops.arange(self.num_sampled + 1) * count // self.num_sampled
        picks = draw_integers(stream, edges[:-1], edges[1:], (self.num_sampled,), dtypes.int64)
        return (picks + draw_integers(stream, 0, count, (), dtypes.int64)) % count
