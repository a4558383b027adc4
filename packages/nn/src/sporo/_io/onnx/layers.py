"""ONNX's convolutions, pools, norms, resizing and losses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import Conv, ConvInputGrad, MaxPool, Shape, SumPool, Window, arange, check, constant, dtypes
from sporo._core.extension import elementwise as E
from sporo._io.exchange.interpreter import Several
from sporo.common import Tensor
from sporo.ops._extension import rounded_up, safe_root, standardized, widened, window_for

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _window(size: Shape, kernel: Any, auto_pad: str, pads: Any, strides: Any, dilations: Any) -> Window:
    if not 1 <= len(size) <= 3:
        raise ValueError(f"the input has {len(size)} spatial axes, and sporo takes 1 to 3.")
    if check.choice("auto_pad", auto_pad, _AUTO_PADS).startswith("SAME"):
        window = window_for(size, kernel, strides or 1, "same", 0, dilations or 1)
        return window if auto_pad == "SAME_UPPER" else window._replace(before=window.after, after=window.before)
    amounts = pads or [0] * 2 * len(size)
    pairs = [each for pair in zip(amounts[: len(size)], amounts[len(size) :], strict=True) for each in pair]
    return window_for(size, kernel, strides or 1, "pad", pairs, dilations or 1)


def _conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, auto_pad: str = "NOTSET", dilations: Any = None,
    group: int = 1, kernel_shape: Any = None, pads: Any = None, strides: Any = None,
) -> Tensor:  # fmt: skip
    window = _window(x.shape[2:], kernel_shape or weight.shape[2:], auto_pad, pads, strides, dilations)
    return Conv(window, check.integer("group", group, minimum=1))(x, weight, *[bias] * (bias is not None))


def _conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, auto_pad: str = "NOTSET", dilations: Any = None,
    group: int = 1, kernel_shape: Any = None, output_padding: Any = None, output_shape: Any = None, pads: Any = None,
    strides: Any = None,
) -> Tensor:  # fmt: skip
    rank = x.ndim - 2
    window = _window(x.shape[2:], kernel_shape or weight.shape[2:], "NOTSET", pads, strides, dilations)
    axes = list(zip(x.shape[2:], window.kernel, window.stride, window.dilation, strict=True))
    reach = np.array([(n - 1) * stride + (kernel - 1) * dilation + 1 for n, kernel, stride, dilation in axes])
    whole, before, after = reach + (output_padding or 0), np.array(window.before), np.array(window.after)
    if output_shape or check.choice("auto_pad", auto_pad, _AUTO_PADS).startswith("SAME"):
        total = whole - (output_shape[-rank:] if output_shape else [n * stride for n, _, stride, _ in axes])
        before = np.maximum(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
        after = total - before
    size, cut = whole - before - after, np.maximum(reach - whole + after, 0)
    window = window._replace(before=check.shape(before), after=check.shape(cut))
    y = ConvInputGrad(window, check.integer("group", group, minimum=1), check.shape(reach - before - cut))(x, weight)
    if y.shape[2:] != tuple(size):
        y = ops.pad(y, [each for extra in (size - y.shape[2:])[::-1].tolist() for each in (0, extra)])
    return y if bias is None else ops.bias_add(y, bias)


def _max_pool(
    x: Tensor, *, kernel_shape: Any, auto_pad: str = "NOTSET", ceil_mode: int = 0, dilations: Any = None,
    pads: Any = None, storage_order: int = 0, strides: Any = None, output_count: int,
) -> Several:  # fmt: skip
    size = x.shape[2:]
    window = _window(size, kernel_shape, auto_pad, pads, strides, dilations)
    values, places = MaxPool(rounded_up(window, size) if ceil_mode else window)(x)
    if output_count == 1:
        return Several([values])
    if storage_order:
        places = arange(math.prod(size)).reshape(size[::-1]).T.reshape(-1)[places]
    maps = arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(size))
    return Several([values, maps * math.prod(size) + places])


def _counts(window: Window, size: Shape, counted: Window | None) -> Any:
    """How many taps of each window lie on the input, or on the padding of `counted`."""
    counts = []
    for axis, outputs in enumerate(window.output_size((0, 0, *size))):
        kernel, stride, dilation, before, _ = (each[axis] for each in window)
        low, high = (-counted.before[axis], size[axis] + counted.after[axis]) if counted else (0, size[axis])
        starts = np.arange(outputs) * stride - before
        first, last = (
            np.maximum(-((starts - low) // dilation), 0),
            np.minimum((high - 1 - starts) // dilation, kernel - 1),
        )
        counts.append(np.maximum(last - first + 1, 1))
    table = functools.reduce(np.multiply.outer, counts)
    return int(table.max()) if table.min() == table.max() else constant(table, dtypes.float32)


def _average_pool(
    x: Tensor, *, kernel_shape: Any, auto_pad: str = "NOTSET", ceil_mode: int = 0, count_include_pad: int = 0,
    dilations: Any = None, pads: Any = None, strides: Any = None,
) -> Tensor:  # fmt: skip
    given = _window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    window = rounded_up(given, x.shape[2:]) if ceil_mode else given
    return E.cast(
        SumPool(window)(widened(x)) / _counts(window, x.shape[2:], given if count_include_pad else None), x.dtype
    )


def _lp_pool(
    x: Tensor, *, kernel_shape: Any, auto_pad: str = "NOTSET", ceil_mode: int = 0, dilations: Any = None, p: int = 2,
    pads: Any = None, strides: Any = None,
) -> Tensor:  # fmt: skip
    window = _window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    return safe_root(SumPool(rounded_up(window, x.shape[2:]) if ceil_mode else window)(abs(x) ** p), p)


def _batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5,
    momentum: float = 0.9, spatial: int = 1, training_mode: int = 0,
) -> Several:  # fmt: skip
    check.choice("spatial", spatial, [1])
    if not training_mode:
        return Several([ops.batch_norm(x, mean, variance, weight, bias, False, eps=epsilon)])
    _, *now = standardized(ops.stop_gradient(x), [0, *range(2, x.ndim)], epsilon)
    moved = [old * momentum + new.reshape(-1) * (1 - momentum) for old, new in zip((mean, variance), now, strict=True)]
    return Several([ops.batch_norm(x, None, None, weight, bias, True, eps=epsilon), *moved])


def _layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5,
    stash_type: int = 1, output_count: int,
) -> Several:  # fmt: skip
    first = check.axis(axis, x.ndim)
    shape = x.shape[first:]
    if weight.shape == shape and (bias is None or bias.shape == shape):
        y = ops.layer_norm(x, shape, weight, bias, epsilon)
    else:
        y = ops.layer_norm(x, shape, eps=epsilon) * weight + (0 if bias is None else bias)
    if output_count == 1:
        return Several([y])
    _, mean, variance = standardized(x, range(first, x.ndim), epsilon)
    return Several([y, mean, ops.rsqrt(variance + epsilon)])


def _rms_norm(x: Tensor, weight: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    wide = widened(x)
    power = ops.mean(wide * wide, range(check.axis(axis, x.ndim), x.ndim), True)
    return E.cast(wide * ops.rsqrt(power + epsilon), x.dtype) * weight


def _group_norm(
    x: Tensor, weight: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Tensor:
    if opset < 21:  # which had one weight and bias for each group
        weight, bias = (ops.repeat_interleave(each, x.shape[1] // each.size) for each in (weight, bias))
    return ops.group_norm(x, num_groups, weight, bias, epsilon)


def _mean_variance(x: Tensor, axes: Any = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    _, mean, variance = standardized(x, axes, 0)
    return E.cast((x - mean) / (safe_root(variance) + epsilon), x.dtype)


def _lp_normalization(x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    length = safe_root((abs(x) ** p).sum(axis, keepdims=True), p)
    return x / E.where(E.eq(length, 0), 1, length)


def _local_response(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    squares = ops.square(widened(x)).reshape(len(x), 1, x.shape[1], -1)
    window = window_for(squares.shape[2:], (size, 1), 1, "pad", ((size - 1) // 2, size // 2, 0, 0))
    return E.cast(x / (SumPool(window)(squares).reshape(x.shape) * (alpha / size) + bias) ** beta, x.dtype)


def _over_rows(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def operator(x: Tensor, axis: int | None = None, *, opset: int) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        first = check.axis(1 if axis is None else axis, x.ndim)  # before that, all the axes from it on were one
        return function(x.reshape(*x.shape[:first], math.prod(x.shape[first:])), -1).reshape(x.shape)

    return operator


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return E.cast(ops.one_hot(ops.argmax(x, axis), x.shape[axis], axis=axis), x.dtype)


def _dropout(
    x: Tensor, ratio: Any = None, training_mode: Any = None, *, seed: Any = None, output_count: int
) -> Several:
    share = 0.0 if training_mode is None or not training_mode else 0.5 if ratio is None else float(ratio)
    if not share:
        return Several([x, *[E.full(x.shape, True, dtypes.bool_)] * (output_count > 1)][:output_count])
    kept = ops.rand(x.shape, seed=seed) >= share
    return Several([E.masked_mul(kept, x, 1 / (1 - share)), kept])


def _likelihood_loss(
    scores: Tensor, labels: Tensor, weight: Any = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Tensor:
    is_counted = E.full(labels.shape, True, dtypes.bool_) if ignore_index is None else E.ne(labels, ignore_index)
    labels = E.where(is_counted, labels, 0)
    shares = E.cast(is_counted, scores.dtype) if weight is None else E.where(is_counted, weight[labels], 0)
    losses = E.masked_mul(is_counted, -ops.gather_elements(scores, 1, labels.unsqueeze(1)).squeeze(1), shares)
    if check.choice("reduction", reduction, ("none", "sum", "mean")) == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / shares.sum()


def _cross_entropy(
    logits: Tensor, labels: Tensor, weight: Any = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Several:
    scores = ops.log_softmax(logits, 1)
    return Several([_likelihood_loss(scores, labels, weight, ignore_index=ignore_index, reduction=reduction), scores])


def _grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return ops.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "LpPool": _lp_pool,
    "GlobalAveragePool": lambda x: ops.mean(x, range(2, x.ndim), True),
    "GlobalMaxPool": lambda x: ops.amax(x, range(2, x.ndim), True),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda x, weight, bias, epsilon=1e-5: ops.group_norm(x, x.shape[1], weight, bias, epsilon),
    "LpNormalization": _lp_normalization,
    "MeanVarianceNormalization": _mean_variance,
    "LRN": _local_response,
    "Softmax": _over_rows(ops.softmax),
    "LogSoftmax": _over_rows(ops.log_softmax),
    "Hardmax": _over_rows(_hardmax),
    "Dropout": _dropout,
    "NegativeLogLikelihoodLoss": _likelihood_loss,
    "SoftmaxCrossEntropyLoss": _cross_entropy,
    "GridSample": _grid_sample,
}
