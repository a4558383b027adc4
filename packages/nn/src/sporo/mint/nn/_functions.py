"""Activations, norms and losses with PyTorch's arguments. With `inplace`, the input is overwritten and returned."""

from __future__ import annotations

from collections.abc import Sequence

from sporo import ops
from sporo._core.base import check
from sporo._core.primitives.gather import CheckLabels, as_index
from sporo._core.primitives.writes import assign
from sporo.common import Tensor, Type
from sporo.mint._arithmetic import norm, softmax_axis
from sporo.mint._arrays import flatten
from sporo.ops import (
    broadcast_to,
    clamp,
    cross_entropy,
    embedding,
    group_norm,
    hardshrink,
    hardsigmoid,
    hardswish,
    l1_loss,
    layer_norm,
    mse_loss,
    prelu,
    relu,
    sigmoid,
    softplus,
    softshrink,
    tanh,
)
from sporo.ops._networks.activations import in_full_precision

__all__ = [
    "batch_norm", "binary_cross_entropy", "binary_cross_entropy_with_logits", "broadcast_to", "clamp", "cross_entropy",
    "dropout", "dropout2d", "elu", "embedding", "flatten", "gelu", "glu", "group_norm", "hardshrink", "hardsigmoid",
    "hardswish", "hardtanh", "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax", "logsigmoid",
    "mish", "mse_loss", "nll_loss", "normalize", "one_hot", "pad", "prelu", "relu", "relu6", "selu", "sigmoid",
    "sigmoid_", "silu", "silu_func", "smooth_l1_loss", "softmax", "softplus", "softshrink", "tanh",
]  # fmt: skip


def _placed(result: Tensor, input: Tensor, inplace: bool) -> Tensor:
    if inplace and result is not input:
        assign(input, result)
    return input if inplace else result


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias."""
    return ops.dense(input, weight, bias)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)."""
    return _placed(ops.silu(input), input, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """min(max(input, 0), 6)."""
    return _placed(ops.relu6(input), input, inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """The input above zero, and `alpha * (exp(input) - 1)` elsewhere."""
    return _placed(ops.elu(input, alpha), input, inplace)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Limit values to a range."""
    return _placed(ops.hardtanh(input, min_val, max_val), input, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """The input above zero, and `negative_slope` times it elsewhere."""
    return ops.leaky_relu(input, negative_slope)


def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, or with "tanh" the usual approximation of that."""
    return ops.gelu(input, approximate)


def selu(input: Tensor) -> Tensor:
    """ELU with the constants that keep a unit variance."""
    return ops.selu(input)


def mish(input: Tensor) -> Tensor:
    """input * tanh(softplus(input))."""
    return ops.mish(input)


def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(input)), without underflow."""
    return ops.logsigmoid(input)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Split the input in two along an axis, and gate the first half by the sigmoid of the second."""
    return ops.glu(input, dim)


def softmax(input: Tensor, dim: int | None = None, dtype: Type | None = None) -> Tensor:
    """Softmax along `dim`. Left out, that is 0 for an input of 0, 1 or 3 dimensions, and 1 for any other."""
    return ops.softmax(input, softmax_axis(input, dim), dtype=dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: Type | None = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    return ops.log_softmax(input if dtype is None else input.astype(dtype), softmax_axis(input, dim))


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each value with probability `p` and scale the others by 1 / (1 - p)."""
    return _placed(ops.dropout(input, p, training), input, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels."""
    return _placed(ops.dropout2d(input, p, training), input, inplace)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad by (before, after) pairs that start with the last axis: "constant", "reflect", "replicate" or "circular"."""
    return ops.pad(input, pad, mode, value)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis with an int64 1 at each label. With no `num_classes` it reads the labels, and leaves a graph."""
    labels, count = as_index(tensor), check.integer("num_classes", num_classes, minimum=-1)
    count = int(ops.amax(labels)) + 1 if count == -1 else count
    return ops.one_hot(CheckLabels(count)(labels), count)


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the p-norm along an axis, which counts as at least `eps`."""
    return in_full_precision(input, lambda x: x / ops.clamp(norm(x, p, dim, True), eps))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """See `ops.batch_norm`. `momentum` is the weight of the batch's statistics."""
    return ops.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The loss of log-probabilities for integer labels."""
    return ops.nll_loss(input, target, weight, ignore_index, reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """Quadratic for differences below `beta`, and linear above."""
    return ops.smooth_l1_loss(input, target, beta, reduction)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """Cross-entropy for probabilities. It takes log(p + 1e-12)."""
    return ops.binary_cross_entropy(input, target, weight, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Cross-entropy of sigmoid(input), without overflow. `pos_weight` scales the term of the positive class."""
    return ops.binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)


def kl_div(input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """target * (log(target) - input), for log-probabilities `input`, and with `log_target` for such a target too."""
    return ops.kl_div(input, ops.exp(target) if log_target else target, reduction)


sigmoid_, silu_func = ops.inplace_sigmoid, ops.silu
