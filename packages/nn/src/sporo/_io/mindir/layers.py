"""MindSpore's operators for convolutions, pools, norms, resizing and recurrent layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo import ops
from sporo._core.extension import ConvInputGrad, check, check_room, dtypes
from sporo._core.extension import elementwise as E
from sporo.common import Tensor
from sporo.ops._extension import (
    Weights,
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    blend_along,
    convolve,
    convolve_transposed,
    lstm,
    max_pool,
    nearest_along,
    source_positions,
    window_for,
)

_PAD_MODES = {0: "pad", 1: "same", 2: "valid"}


def _mode(pad_mode: str | int) -> str:
    return pad_mode.lower() if isinstance(pad_mode, str) else _PAD_MODES[pad_mode]


def _padding(pad_mode: str | int, amounts: Any) -> tuple[str, Any]:
    return _mode(pad_mode), amounts if _mode(pad_mode) == "pad" else 0


def _check_layout(data_format: Any) -> None:
    if data_format not in (0, 14, "NCHW", "NCDHW"):  # by number or by name
        raise ValueError(f"the data format is {data_format!r}, and sporo takes only channels first.")


def _conv2d(x: Tensor, weight: Tensor, *, stride: Any, pad_mode: Any, pad: Any, dilation: Any, group: int) -> Tensor:
    return convolve(2, x, weight, None, stride, *_padding(pad_mode, pad), dilation, group)


def _conv3d(x: Tensor, weight: Tensor, *, strides: Any, pad_mode: Any, pad: Any, dilations: Any, groups: int) -> Tensor:
    return convolve(3, x, weight, None, strides, *_padding(pad_mode, pad), dilations, groups)


def _conv2d_transpose(
    y: Tensor, weight: Tensor, shape: Any, *, stride: Any, pad_mode: Any, pad: Any, dilation: Any, group: int
) -> Tensor:
    size = check.shape(shape)[2:]
    window = window_for(size, weight.shape[2:], stride, *_padding(pad_mode, pad), dilation)
    return ConvInputGrad(window, check.integer("group", group, minimum=1), size)(y, weight)


def _conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    *,
    strides: Any,
    pad_mode: Any,
    pad: Any,
    output_padding: Any,
    dilations: Any,
    groups: int,
) -> Tensor:
    extra = output_padding[-3:] if isinstance(output_padding, tuple) else output_padding
    return convolve_transposed(3, x, weight, None, strides, *_padding(pad_mode, pad), extra, dilations, groups)


def _bias_add(x: Tensor, bias: Tensor, data_format: Any = 0) -> Tensor:
    _check_layout(data_format)
    return ops.bias_add(x, bias)


def _max_pool(x: Tensor, *, kernel_size: Any, strides: Any, pad_mode: Any) -> Tensor:
    return max_pool(2, x, kernel_size, strides, _mode(pad_mode), 0)


def _max_pool3d(
    x: Tensor, *, kernel_size: Any, strides: Any, pad_mode: Any, pad_list: Any, ceil_mode: Any = 0
) -> Tensor:
    return max_pool(3, x, kernel_size, strides, *_padding(pad_mode, pad_list), 1, ceil_mode == 1)


def _max_pool_with_argmax(
    x: Tensor, *, ksize: Any, strides: Any, pads: Any, dilation: Any, ceil_mode: bool, argmax_type: str = "int64"
) -> tuple[Tensor, Tensor]:
    """MindSpore pools a padded image as a volume of depth 1."""
    dtype = dtypes.as_dtype(check.choice("argmax_type", argmax_type, ("int32", "int64")))
    if (x.shape[2], ksize[0], pads[0]) != (1, 1, 0):
        return max_pool(3, x, ksize, strides, "pad", pads, dilation, ceil_mode, dtype)
    values, places = max_pool(2, x.squeeze(2), ksize[1:], strides[1:], "pad", pads[1:], dilation[1:], ceil_mode, dtype)
    return values.unsqueeze(2), places.unsqueeze(2)


def _avg_pool(x: Tensor, kernel_size: Any, strides: Any, pad_mode: Any, data_format: Any = 0) -> Tensor:
    _check_layout(data_format)
    return avg_pool(2, x, kernel_size, strides, _mode(pad_mode), 0)


def _avg_pool3d(
    x: Tensor, *, kernel_size: Any, strides: Any, pad_mode: Any, pad_list: Any, ceil_mode: bool,
    count_include_pad: bool, divisor_override: int,
) -> Tensor:  # fmt: skip
    padding = _padding(pad_mode, pad_list)
    return avg_pool(3, x, kernel_size, strides, *padding, ceil_mode, count_include_pad, divisor_override)


def _adaptive(pool: Callable[..., Any], rank: int) -> Callable[..., Any]:
    return lambda x, output_size: pool(rank, x, [None if size < 0 else size for size in output_size])


def _l2_normalize(x: Tensor, axis: Any = 0, epsilon: float = 1e-4) -> Tensor:
    return x / E.sqrt(E.maximum((x * x).sum(axis, keepdims=True), epsilon))


def _batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, is_training: bool = False,
    epsilon: float = 1e-5, momentum: float = 0.1, data_format: Any = 0,
) -> tuple[Tensor]:  # fmt: skip
    _check_layout(data_format)
    return (ops.batch_norm(x, mean, variance, weight, bias, is_training, momentum, epsilon),)


def _layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor, begin_norm_axis: int = 1, begin_params_axis: int = 1, epsilon: float = 1e-7
) -> tuple[Tensor]:
    shape = x.shape[begin_norm_axis:]
    if shape == x.shape[begin_params_axis:]:
        return (ops.layer_norm(x, shape, weight, bias, epsilon),)
    return (ops.layer_norm(x, shape, eps=epsilon) * weight + bias,)


def _softmax(x: Tensor, axis: Any = -1) -> Tensor:
    (only,) = check.integers("axis", axis)
    return ops.softmax(x, only)


def _dropout(x: Tensor, keep_prob: float = 0.5, seed: int = 0, second_seed: int = 0) -> tuple[Tensor]:
    return (ops.dropout(x, 1 - keep_prob, seed=seed + second_seed or None),)


def _resizing(blends: bool) -> Callable[..., Tensor]:
    def resized(x: Tensor, size: Any, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
        check_room((*x.shape[:2], *check.shape(size)), x.dtype)
        for axis, count in enumerate(check.shape(size), 2):
            places = source_positions(x.shape[axis], count, align_corners, half_pixel_centers)
            shift = 0.5 * (align_corners or half_pixel_centers)
            x = blend_along(x, axis, places) if blends else nearest_along(x, axis, places + shift)
        return x

    return resized


def _lstm(
    x: Tensor, h: Tensor, c: Tensor, weights: Tensor, *, hidden_size: int, has_bias: bool, num_layers: int,
    bidirectional: bool, proj_size: int = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    """`nn.LSTM` calls it for one layer and direction at a time, with the sum of both biases."""
    if (num_layers, bidirectional, proj_size) != (1, False, 0):
        raise ValueError("sporo takes this operator for one layer in one direction, with no projection.")
    rows = 4 * hidden_size
    of_x, of_h, bias = ops.split(weights.reshape(-1), [rows * x.shape[2], rows * hidden_size, rows * has_bias])
    biases = (bias, ops.zeros_like(bias)) if has_bias else ()
    parts = Weights(of_x.reshape(rows, -1), of_h.reshape(rows, -1), *biases)
    output, last = lstm(x, (h[0], c[0]), parts)
    return output, *[each.unsqueeze(0) for each in last]


OPERATORS: dict[str, Callable[..., Any]] = {
    "Conv2D": _conv2d,
    "Conv3D": _conv3d,
    "Conv2DTranspose": _conv2d_transpose,
    "Conv2DBackpropInput": _conv2d_transpose,
    "Conv3DTranspose": _conv3d_transpose,
    "BiasAdd": _bias_add,
    "MaxPool": _max_pool,
    "MaxPool3D": _max_pool3d,
    "MaxPool3DWithArgmax": _max_pool_with_argmax,
    "AvgPool": _avg_pool,
    "AvgPool3D": _avg_pool3d,
    "AdaptiveAvgPool2D": _adaptive(adaptive_avg_pool, 2),
    "AdaptiveAvgPool3D": _adaptive(adaptive_avg_pool, 3),
    "AdaptiveMaxPool2D": _adaptive(adaptive_max_pool, 2),
    "BatchNorm": _batch_norm,
    "LayerNorm": _layer_norm,
    "LayerNormExt": lambda x, shape, weight=None, bias=None, eps=1e-5: (ops.layer_norm(x, shape, weight, bias, eps),),
    "GroupNorm": lambda x, groups, weight=None, bias=None, eps=1e-5: (ops.group_norm(x, groups, weight, bias, eps),),
    "L2Normalize": _l2_normalize,
    "Softmax": _softmax,
    "LogSoftmax": lambda x, axis=-1: ops.log_softmax(x, axis),
    "Dropout": _dropout,
    "ResizeNearestNeighborV2": _resizing(blends=False),
    "ResizeBilinearV2": _resizing(blends=True),
    "LSTM": _lstm,
}
