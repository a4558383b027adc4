"""The less common operator classes for activations, norms and losses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant, peek
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import CheckLabels, as_index
from sporo._core.primitives.streams import default_stream
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops import _activations, _ctc, _losses, _normalization, _random, _rare_activations, _rare_losses, _recurrent
from sporo.ops import _reductions as R
from sporo.ops._classes.networks import channels_first, checked_format, in_format
from sporo.ops._classes.plain import GeLU
from sporo.ops._gather import gather, one_hot
from sporo.ops._joining import pad, split
from sporo.ops._pooling import avg_pool
from sporo.ops._precision import in_single
from sporo.ops._primitive import Primitive
from sporo.ops._rare_shape import ravel, with_axes
from sporo.ops._windows import check_image

__all__ = [
    "GLU", "LRN", "LSTM", "BCEWithLogitsLoss", "BatchNorm", "BinaryCrossEntropy", "CTCGreedyDecoder", "CTCLossV2",
    "CeLU", "Dropout2D", "Dropout3D", "Elu", "Gelu", "HShrink", "LayerNorm", "MultiMarginLoss", "NLLLoss",
    "SmoothL1Loss", "SoftShrink", "SparseSoftmaxCrossEntropyWithLogits",
]  # fmt: skip


class Gelu(GeLU):
    """An older name for `GeLU`."""


class Elu(Primitive):
    """Calls `ops.elu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def __call__(self, input_x: Tensor) -> Tensor:
        return _activations.elu(input_x, self.alpha)


class CeLU(Elu):
    """Calls `ops.celu`."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return _rare_activations.celu(input_x, self.alpha)


class HShrink(Primitive):
    """Calls `ops.hardshrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def __call__(self, input: Tensor) -> Tensor:
        return _rare_activations.hardshrink(input, self.lambd)


class SoftShrink(HShrink):
    """Calls `ops.softshrink`."""

    def __call__(self, input: Tensor) -> Tensor:
        return _rare_activations.softshrink(input, self.lambd)


class GLU(Primitive):
    """Calls `ops.glu`."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, x: Tensor) -> Tensor:
        return _activations.glu(x, self.axis)


class Dropout2D(Primitive):
    """Keep each channel of an image with probability `keep_prob`, scaled up. Gives the result and the Bool mask."""

    _rank = 2

    def __init__(self, keep_prob: float = 0.5) -> None:
        self.keep_prob = keep_prob

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        check_image(x.shape, self._rank)
        kept = _random.draw_kept(default_stream, x.shape[:2] + (1,) * self._rank, self.keep_prob)
        return _random.drop(x, kept, 1 - self.keep_prob), E.broadcast(kept, x.shape)


class Dropout3D(Dropout2D):
    """`Dropout2D` for (batch, channels, depth, height, width)."""

    _rank = 3


class BatchNorm(Primitive):
    """`ops.batch_norm`, and then the mean and the biased variance that it used, twice over."""

    def __init__(
        self, is_training: bool = False, epsilon: float = 1e-5, momentum: float = 0.1, data_format: str = "NCHW"
    ) -> None:
        self.is_training, self.epsilon, self.momentum = is_training, epsilon, momentum
        self.data_format = checked_format(data_format)

    def __call__(
        self, input_x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
    ) -> tuple[Tensor, ...]:
        options = self.is_training, self.momentum, self.epsilon
        result = in_format(
            self.data_format, input_x, lambda x: _normalization.batch_norm(x, mean, variance, scale, bias, *options)
        )
        if self.is_training:
            x = R.widened(channels_first(input_x, self.data_format))
            mean, variance = (function(x, (0, *range(2, x.ndim))) for function in (R.mean, R.var))
        return result, mean, variance, mean, variance


class LayerNorm(Primitive):
    """Normalise over the axes from `begin_norm_axis` on. Gives the result, the mean and the biased variance."""

    def __init__(self, begin_norm_axis: int = 1, begin_params_axis: int = 1, epsilon: float = 1e-7) -> None:
        self.begin_norm_axis, self.begin_params_axis, self.epsilon = begin_norm_axis, begin_params_axis, epsilon

    def __call__(self, input_x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = with_axes(input_x, 1)
        first, shape = check.axis(self.begin_norm_axis, x.ndim), x.shape[check.axis(self.begin_params_axis, x.ndim) :]
        if not gamma.shape == beta.shape == shape:
            raise check.error(ValueError, f"gamma {gamma.shape} and beta {beta.shape} must have shape {shape}.")
        normal, mean, variance = _normalization.standardized(x, range(first, x.ndim), self.epsilon)
        if shape == x.shape[first:]:  # the fused form; a graph then drops what is not used of the other
            return _normalization.layer_norm(x, shape, gamma, beta, self.epsilon), mean, variance
        return E.cast(normal * gamma + beta, x.dtype), mean, variance


class LRN(Primitive):
    """x / (bias + alpha * s) ** beta, where s sums the squares of the channels within `depth_radius`."""

    def __init__(
        self,
        depth_radius: int = 5,
        bias: float = 1.0,
        alpha: float = 1.0,
        beta: float = 0.5,
        norm_region: str = "ACROSS_CHANNELS",
    ) -> None:
        self.depth_radius = check.integer("depth_radius", depth_radius, minimum=0)
        self.bias, self.alpha, self.beta = bias, alpha, beta
        self.norm_region = check.choice("norm_region", norm_region, ["ACROSS_CHANNELS"])

    def _normalized(self, x: Tensor) -> Tensor:
        radius = min(self.depth_radius, x.shape[1])  # a larger one reaches no more channels
        squares = (x * x).reshape(len(x), 1, x.shape[1], math.prod(x.shape[2:]))
        sums = avg_pool(2, pad(squares, (0, 0, radius, radius)), (2 * radius + 1, 1), 1, "valid", 0, divisor=1)
        return x * (self.bias + self.alpha * sums.reshape(x.shape)) ** -self.beta

    def __call__(self, x: Tensor) -> Tensor:
        return in_single(self._normalized, with_axes(x, 2))


class LSTM(Primitive):
    """One forward layer over (steps, batch, in). Gives the outputs, the last h and c, and two empty tensors.

    `w` holds the input weights, the hidden weights and, with `has_bias`, one bias or two, end to end.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        has_bias: bool,
        bidirectional: bool,
        dropout: float,
        proj_size: int = 0,
    ) -> None:
        if num_layers != 1 or bidirectional or proj_size:
            raise check.error(ValueError, "it runs one forward layer with no projection; nn.LSTM does the rest.")
        self.input_size, self.hidden_size, self.has_bias = input_size, hidden_size, has_bias
        self.dropout = dropout  # only applies between layers

    def __call__(self, input: Tensor, h: Tensor, c: Tensor, w: Tensor) -> tuple[Tensor, ...]:
        gates, state = 4 * self.hidden_size, (1, *input.shape[1:2], self.hidden_size)
        sizes = [gates * self.input_size, gates * self.hidden_size]
        if input.shape[2:] != (self.input_size,) or not h.shape == c.shape == state:
            raise check.error(ValueError, f"an input {input.shape} and states {h.shape}, {c.shape} do not suit it.")
        if w.size - sum(sizes) not in ((gates, 2 * gates) if self.has_bias else (0,)):
            raise check.error(ValueError, f"w has {w.size} elements, but needs {sum(sizes)} and {gates} for a bias.")
        parts = split(pad(ravel(w), (0, sum(sizes) + 2 * gates - w.size)), [*sizes, gates, gates])
        weights = _recurrent.Weights(parts[0].reshape(gates, -1), parts[1].reshape(gates, -1), *parts[2:])
        outputs, (h, c) = _recurrent.lstm(input, (h[0], c[0]), weights)
        return outputs, h[None], c[None], *[E.full((0,), 0, outputs.dtype)] * 2


class BinaryCrossEntropy(Primitive):
    """Calls `ops.binary_cross_entropy`."""

    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = reduction

    def __call__(self, input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        return _losses.binary_cross_entropy(input, target, weight, self.reduction)


class BCEWithLogitsLoss(BinaryCrossEntropy):
    """Calls `ops.binary_cross_entropy_with_logits`."""

    def __call__(
        self, input: Tensor, target: Tensor, weight: Tensor | None = None, posWeight: Tensor | None = None
    ) -> Tensor:
        return _losses.binary_cross_entropy_with_logits(input, target, weight, posWeight, self.reduction)


class SmoothL1Loss(Primitive):
    """Calls `ops.smooth_l1_loss`."""

    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        self.beta, self.reduction = beta, reduction

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        return _losses.smooth_l1_loss(prediction, target, self.beta, self.reduction)


class MultiMarginLoss(Primitive):
    """Calls `ops.multi_margin_loss`."""

    def __init__(self, p: int = 1, margin: float = 1.0, reduction: str = "mean") -> None:
        self.p, self.margin, self.reduction = p, margin, reduction

    def __call__(self, x: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        return _rare_losses.multi_margin_loss(x, target, self.p, self.margin, weight, self.reduction)


class NLLLoss(Primitive):
    """`ops.nll_loss`, and the total weight of the labels that count."""

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        self.reduction, self.ignore_index = reduction, ignore_index

    def __call__(self, logits: Tensor, labels: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        loss = _losses.nll_loss(logits, labels, weight, self.ignore_index, self.reduction)
        counts = E.ne(labels, self.ignore_index)
        return loss, R.sum(E.where(counts, gather(weight, E.where(counts, labels, 0), 0), 0))


class SparseSoftmaxCrossEntropyWithLogits(Primitive):
    """The mean cross-entropy of rows of logits for integer labels, or with `is_grad` its gradient."""

    def __init__(self, is_grad: bool = False) -> None:
        self.is_grad = is_grad

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        if logits.ndim != 2 or labels.shape != logits.shape[:1]:
            raise check.error(
                ValueError, f"shapes {logits.shape} and {labels.shape} are not (batch, classes), (batch,)."
            )
        labels = CheckLabels(logits.shape[1])(as_index(labels))
        if not self.is_grad:
            return _losses.cross_entropy(logits, labels)
        return (_activations.softmax(logits) - one_hot(labels, logits.shape[1])) / len(logits)


class CTCLossV2(Primitive):
    """Calls `ops.ctc_loss`."""

    def __init__(self, blank: int = 0, reduction: str = "none", zero_infinity: bool = False) -> None:
        self.blank, self.reduction, self.zero_infinity = blank, reduction, zero_infinity

    def __call__(self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any) -> Any:
        options = self.blank, self.reduction, self.zero_infinity
        return _ctc.ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)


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
        scores, best = R.max(x.swapaxes(0, 1), -1)
        paths, is_real = peek(best), np.arange(len(x)) < lengths[:, None]
        kept = is_real & (paths != x.shape[2] - 1) & ((np.diff(paths, prepend=-1) != 0) | (not self.merge_repeated))
        places = np.stack([kept.nonzero()[0], kept.cumsum(1)[kept] - 1], 1)
        labels = [
            constant(each, dtypes.int64) for each in (places, paths[kept], [len(kept), kept.sum(1).max(initial=0)])
        ]
        return *labels, -R.sum(E.where(constant(is_real), scores, 0), 1, True)
