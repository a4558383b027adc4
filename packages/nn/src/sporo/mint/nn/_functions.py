"""Activations, norms and losses with PyTorch's arguments. With `inplace`, the input is overwritten and returned."""

from __future__ import annotations

from collections.abc import Sequence

from sporo import ops
from sporo._core.extension import CheckLabels, as_index, assign, check, fused
from sporo.common import Tensor, Type, bool_, float64
from sporo.mint._arithmetic import norm, softmax_axis
from sporo.mint._arrays import flatten
from sporo.ops import (
    broadcast_to,
    clamp,
    cosine_embedding_loss,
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
    soft_margin_loss,
    softplus,
    softshrink,
    tanh,
)
from sporo.ops._extension import attention, in_full_precision, rms_normalized

__all__ = [
    "batch_norm", "binary_cross_entropy", "binary_cross_entropy_with_logits", "broadcast_to", "clamp",
    "cosine_embedding_loss", "cross_entropy", "dropout", "dropout2d", "elu", "elu_", "elu_ext", "embedding", "flatten",
    "gelu", "glu", "group_norm", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "hardtanh_", "inplace_elu",
    "inplace_silu", "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax", "logsigmoid", "mish",
    "mse_loss", "nll_loss", "norm_ext", "normalize", "one_hot", "pad", "prelu", "relu", "relu6", "relu_", "rms_norm",
    "scaled_dot_product_attention", "selu", "sigmoid", "sigmoid_", "silu", "silu_func", "smooth_l1_loss",
    "soft_margin_loss", "softmax", "softplus", "softshrink", "tanh", "threshold", "threshold_",
]  # fmt: skip


def _placed(result: Tensor, input: Tensor, inplace: bool) -> Tensor:
    if inplace and result.dtype.is_floating_point and not input.dtype.is_floating_point:
        raise check.error(TypeError, f"the result is {result.dtype}, which a tensor of {input.dtype} cannot hold.")
    if inplace and result is not input:
        assign(input, result)
    return input if inplace else result


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `input @ weight.T + bias`, as a `Linear` layer does.

    An input of shape (..., in), a weight of shape (out, in) and a bias of shape (out,) give (..., out).

    >>> ms.mint.nn.functional.linear(Tensor([[1.0, 2.0]]), Tensor([[3.0, 4.0]]), Tensor([0.5])).tolist()
    [[11.5]]
    """
    return ops.dense(input, weight, bias)


def rms_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide by sqrt(mean(input**2) + eps) over the last axes, then multiply by `weight`.

    `normalized_shape` holds the sizes of those axes, and is also the shape of `weight`. `eps` defaults to the machine
    epsilon of the type that it computes in, which is float32 for float16 and bfloat16.

    >>> ms.mint.nn.functional.rms_norm(Tensor([[2.0, -2.0]]), (2,), eps=0.0).tolist()
    [[1.0, -1.0]]
    """
    if eps is None:
        eps = 2.0**-52 if input.dtype is float64 else 2.0**-23
    return rms_normalized(input, normalized_shape, weight, check.number("eps", eps, low=0))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Compute softmax(query @ key.T * scale + attn_mask) @ value, over (..., heads, length, width), storing no weights.

    `scale` defaults to 1 / sqrt(width). The mask broadcasts to (..., heads, queries, keys). It is added if it is
    floating. If it is Bool, True lets a query see a key. `is_causal` also hides from query i each key after i. A query
    that sees no key gives zeros. The share `dropout_p` of the weights is dropped, so pass 0 outside training. With
    `enable_gqa`, the key and the value may have fewer heads, of which each serves a group of neighbouring ones.

    >>> x, value = ops.ones((1, 2, 4)), Tensor([[[2.0], [4.0]]])
    >>> ms.mint.nn.functional.scaled_dot_product_attention(x, x, value, is_causal=True).tolist()
    [[[2.0], [3.0]]]
    """
    if attn_mask is not None and not attn_mask.dtype.is_floating_point:
        if attn_mask.dtype is not bool_:
            raise check.error(TypeError, f"attn_mask must be Bool or floating, not {attn_mask.dtype}.")
        attn_mask = ~attn_mask
    options = check.flag("is_causal", is_causal), scale, check.real("dropout_p", dropout_p, 0, 1)
    return attention(query, key, value, attn_mask, *options, check.flag("enable_gqa", enable_gqa))


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Compute x * sigmoid(x) for each element. With `inplace`, the input is overwritten and returned.

    >>> [round(y, 3) for y in ms.mint.nn.functional.silu(Tensor([0.0, 1.0])).tolist()]
    [0.0, 0.731]
    """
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
    """Multiply each element x by the chance that a standard normal number is below x.

    By default it is exact. `approximate="tanh"` selects the usual approximation.

    >>> [round(y, 3) for y in ms.mint.nn.functional.gelu(Tensor([-1.0, 1.0])).tolist()]
    [-0.159, 0.841]
    """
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
    """Turn scores into probabilities that add up to 1 along the axis `dim`: exp(x) / sum(exp(x)).

    If `dim` is left out, it is 0 for an input with 0, 1 or 3 axes, and 1 for any other, so it is best to give it.
    `dtype` converts the input first.

    >>> ms.mint.nn.functional.softmax(Tensor([[3.0, 3.0]]), dim=-1).tolist()
    [[0.5, 0.5]]
    """
    return ops.softmax(input, softmax_axis(input, dim), dtype=dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: Type | None = None) -> Tensor:
    """Compute the logarithm of `softmax` along the axis `dim`. It stays finite where a probability would round to 0.

    If `dim` is left out, it is 0 for an input with 0, 1 or 3 axes, and 1 for any other, so it is best to give it.
    `dtype` converts the input first.

    >>> ms.mint.nn.functional.log_softmax(Tensor([1000.0, 0.0]), dim=0).tolist()
    [0.0, -1000.0]
    """
    return ops.log_softmax(input if dtype is None else input.astype(dtype), softmax_axis(input, dim))


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and multiply the rest by 1 / (1 - p) to keep the mean.

    With `training=False` it changes nothing. The default is True, so in a Cell pass `training=self.training`. With
    `inplace`, the input is overwritten and returned.

    >>> set(ms.mint.nn.functional.dropout(ms.mint.ones(8), p=0.5).tolist()) <= {0.0, 2.0}
    True
    """
    return _placed(ops.dropout(input, p, training), input, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels."""
    return _placed(ops.dropout2d(input, p, training), input, inplace)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add elements at both ends of the last axes.

    `pad` holds a (before, after) pair of amounts for each axis, starting with the last: for images, (left, right, top,
    bottom). A negative amount cuts. The `mode` "constant" fills with `value`, by default 0; "reflect" mirrors the
    input, "replicate" repeats its edge, and "circular" continues from its other end.

    >>> ms.mint.nn.functional.pad(Tensor([[1, 2]]), (1, 0, 0, 1)).tolist()
    [[0, 1, 2], [0, 0, 0]]
    """
    return ops.pad(input, pad, mode, value)


@fused
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Turn each integer label into an int64 vector of zeros with a one at the label's place.

    Labels of shape S give shape (*S, num_classes), and a label outside the classes is an error. `num_classes` defaults
    to the largest label plus one. Finding that reads the labels' values, so give the number in compiled code.

    >>> ms.mint.nn.functional.one_hot(Tensor([0, 2]), num_classes=3).tolist()
    [[1, 0, 0], [0, 0, 1]]
    """
    labels, count = as_index(tensor), check.integer("num_classes", num_classes, minimum=-1)
    count = int(ops.amax(labels)) + 1 if count == -1 else count
    return ops.one_hot(CheckLabels(count, "label")(labels), count)


@fused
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


@fused
def kl_div(input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """target * (log(target) - input), for log-probabilities `input`, and with `log_target` for such a target too."""
    return ops.kl_div(input, ops.exp(target) if log_target else target, reduction)


sigmoid_, silu_func = ops.inplace_sigmoid, ops.silu


def relu_(input: Tensor) -> Tensor:
    """`relu`, in place.

    >>> ms.mint.nn.functional.relu_(Tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return relu(input, True)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu`, in place.

    >>> ms.mint.nn.functional.elu_(Tensor([-100.0, 2.0]), 0.5).tolist()
    [-0.5, 2.0]
    """
    return elu(input, alpha, inplace=True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh`, in place.

    >>> ms.mint.nn.functional.hardtanh_(Tensor([-3.0, 0.5])).tolist()
    [-1.0, 0.5]
    """
    return hardtanh(input, min_val, max_val, inplace=True)


def inplace_silu(input: Tensor) -> Tensor:
    """`silu`, in place.

    >>> ms.mint.nn.functional.inplace_silu(Tensor([0.0, 100.0])).tolist()
    [0.0, 100.0]
    """
    return silu(input, inplace=True)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """The input where it is above `threshold`, and `value` elsewhere.

    >>> ms.mint.nn.functional.threshold(Tensor([1.0, 3.0]), 1, 9).tolist()
    [9.0, 3.0]
    """
    return _placed(ops.threshold(input, threshold, value), input, inplace)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """`threshold`, in place.

    >>> ms.mint.nn.functional.threshold_(Tensor([1.0, 3.0]), 1, 9).tolist()
    [9.0, 3.0]
    """
    return _placed(ops.threshold(input, threshold, value), input, inplace=True)


elu_ext = ops.elu
inplace_elu = elu_
norm_ext = norm
