"""Pooling, over any number of spatial axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.primitives.elementwise import broadcast, cast, where
from sporo._core.primitives.gather import Take, arange, take_along
from sporo._core.primitives.pool import MaxPool, SumPool
from sporo._core.primitives.reduce import ArgReduce
from sporo._core.primitives.shape import reshape
from sporo._core.primitives.window import Window
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape, check_room
from sporo.ops._activations import in_full_precision
from sporo.ops._reductions import mean
from sporo.ops._windows import Sizes, check_image, rounded_up, window_for

OutputSize = int | Sequence[int | None]

__all__ = ["adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool1d", "avg_pool2d", "max_pool2d"]


def _with_batch(x: Tensor, rank: int) -> Tensor:
    """Pools also take one image without a batch axis."""
    x = reshape(x, (1, *x.shape)) if x.ndim == rank + 1 else x
    check_image(x.shape, rank)
    return x


def _like(x: Tensor, pooled: Tensor) -> Tensor:
    return reshape(pooled, pooled.shape[pooled.ndim - x.ndim :])


def max_pool(
    rank: int, x: Tensor, kernel: Sizes, stride: Sizes, pad_mode: str, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> tuple[Tensor, Tensor]:
    """The maxima, and their int32 positions in the flattened map."""
    images = _with_batch(as_tensor(x), rank)
    window = window_for(images.shape[2:], kernel, stride, pad_mode, padding, dilation)
    values, positions = MaxPool(rounded_up(window, images.shape[2:]) if ceil_mode else window)(images)
    return _like(x, values), _like(x, positions)


def max_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
) -> Any:
    """The largest value in each window, and with `return_indices` its int64 position in the flattened map.

    The stride defaults to the kernel size.
    """
    stride = kernel_size if stride is None else stride
    values, positions = max_pool(2, as_tensor(x), kernel_size, stride, "pad", padding, dilation, ceil_mode)
    return (values, cast(positions, dtypes.int64)) if return_indices else values


def _counts(window: Window, size: Shape, counted_padding: Window | None) -> Any:
    """How many pixels each window averages: those of the input, and of the padding that counts."""
    if not any(window.before + window.after):
        return math.prod(window.kernel)
    counts = []
    for axis, n in enumerate(window.output_size((0, 0, *size))):
        starts = np.arange(n) * window.stride[axis] - window.before[axis]
        low, high = (-counted_padding.before[axis], counted_padding.after[axis]) if counted_padding else (0, 0)
        counts.append(np.minimum(starts + window.kernel[axis], size[axis] + high) - np.maximum(starts, low))
    table = functools.reduce(np.multiply.outer, counts)
    return int(table.max()) if table.min() == table.max() else constant(np.maximum(table, 1), dtypes.float32)


def avg_pool(
    rank: int,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    pad_mode: str,
    padding: Sizes,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Tensor:
    """Window means. The padding of "same" is never counted."""
    images = _with_batch(as_tensor(x), rank)
    size = images.shape[2:]
    given = window_for(size, kernel, stride, pad_mode, padding)
    window = rounded_up(given, size) if ceil_mode else given
    counted = given if count_include_pad and pad_mode.lower() == "pad" else None
    return _like(
        x, in_full_precision(images, lambda x: SumPool(window)(x) / (divisor or _counts(window, size, counted)))
    )


def avg_pool1d(
    input_x: Tensor,
    kernel_size: int = 1,
    stride: int = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of (batch, channels, length). The stride defaults to 1."""
    return avg_pool(1, as_tensor(input_x), kernel_size, stride, "pad", padding, ceil_mode, count_include_pad)


def avg_pool2d(
    input_x: Tensor,
    kernel_size: Sizes = 1,
    stride: Sizes = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
) -> Tensor:
    """The mean of each window, or its sum over `divisor_override`. The stride defaults to 1."""
    x = as_tensor(input_x)
    return avg_pool(2, x, kernel_size, stride, "pad", padding, ceil_mode, count_include_pad, divisor_override)


def _bins(x: Tensor, rank: int, output_size: OutputSize) -> list[tuple[Any, Any]]:
    """For each spatial axis, where each output's bin starts and stops. An output size of None keeps the input's."""
    wanted = tuple(output_size) if isinstance(output_size, tuple | list) else (output_size,) * rank
    if len(wanted) != rank or 0 in x.shape[2:]:
        raise check.error(ValueError, f"output_size {output_size} does not suit an input of shape {x.shape}.")
    counts = [
        n if m is None else check.integer("output_size", m, minimum=1) for n, m in zip(x.shape[2:], wanted, strict=True)
    ]
    check_room((*x.shape[:2], *counts), x.dtype)
    return [(np.arange(m) * n // m, -(-np.arange(1, m + 1) * n // m)) for n, m in zip(x.shape[2:], counts, strict=True)]


def _windows_of_bins(bins: list[tuple[Any, Any]]) -> tuple[list[int], list[int]] | None:
    """The kernel and stride of an ordinary pool with the same bins, if there is one."""
    kernels, strides = [set((b - a).tolist()) for a, b in bins], [set(np.diff(a).tolist()) or {1} for a, _ in bins]
    if any(len(each) > 1 or 0 in each for each in kernels + strides):
        return None
    return [each.pop() for each in kernels], [each.pop() for each in strides]


def _binned(x: Tensor, axis: int, starts: Any, stops: Any) -> tuple[Tensor, Any]:
    """x with an axis split into (bins, the widest bin's places), and which are real. Others repeat the last."""
    places = starts[:, None] + np.arange((stops - starts).max())
    taken = Take(axis)(x, constant(np.minimum(places, stops[:, None] - 1).ravel()))
    return reshape(taken, (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])), places < stops[:, None]


def adaptive_avg_pool(rank: int, x: Tensor, output_size: OutputSize) -> Tensor:
    """Means over bins that cover the map in a given number of steps."""
    images = _with_batch(as_tensor(x), rank)
    bins = _bins(images, rank, output_size)
    if all(len(starts) == 1 for starts, _ in bins):
        return _like(x, in_full_precision(images, lambda wide: mean(wide, range(2, rank + 2), True)))
    if regular := _windows_of_bins(bins):
        return avg_pool(rank, x, *regular, "valid", 0)

    def averaged(wide: Tensor) -> Tensor:
        for axis, (starts, stops) in enumerate(bins, 2):
            places, is_real = _binned(wide, axis, starts, stops)
            after = (1,) * (wide.ndim - axis - 1)
            total = where(constant(is_real.reshape(is_real.shape + after)), places, 0).sum(axis + 1)
            wide = total / constant((stops - starts).reshape(-1, *after), wide.dtype)
        return wide

    return _like(x, in_full_precision(images, averaged))


def adaptive_max_pool(rank: int, x: Tensor, output_size: OutputSize) -> tuple[Tensor, Tensor]:
    """Maxima over the same bins, and their int64 positions in the flattened map."""
    images = _with_batch(as_tensor(x), rank)
    bins = _bins(images, rank, output_size)
    if regular := _windows_of_bins(bins):
        values, positions = max_pool(rank, x, *regular, "valid", 0, 1, False)
        return values, cast(positions, dtypes.int64)
    values = images
    positions = broadcast(reshape(arange(math.prod(images.shape[2:])), images.shape[2:]), images.shape)
    for axis, (starts, stops) in reversed(list(enumerate(bins, 2))):  # so that ties go to the first
        values, positions = _binned(values, axis, starts, stops)[0], _binned(positions, axis, starts, stops)[0]
        best = ArgReduce("max", axis + 1)(values)
        values, positions = (take_along(each, axis + 1, best).squeeze(axis + 1) for each in (values, positions))
    return _like(x, values), _like(x, positions)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average down to a given (height, width), in which None keeps the input's size."""
    return adaptive_avg_pool(2, as_tensor(input), output_size)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Take maxima down to a given (height, width), and with `return_indices` their positions in the flattened map."""
    values, positions = adaptive_max_pool(2, as_tensor(input), output_size)
    return (values, positions) if return_indices else values
