"""Pooling to a given size, over windows that follow from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import is_open, same
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.blend import NO_PLACE, Blend
from sporo._core.primitives.elementwise import cast
from sporo._core.primitives.gather import arange
from sporo._core.primitives.host import require
from sporo._core.primitives.pool import BinMaxima, at_positions
from sporo._core.primitives.shape import stack
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import check_room
from sporo.ops._arrays.random import rand
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.reductions import mean
from sporo.ops._networks.activations import in_full_precision
from sporo.ops._networks.pooling import OutputSize, avg_pool, batched_like, maps_of, max_pool, maxima_like, with_batch
from sporo.ops._networks.windows import Sizes, only_format, per_axis

__all__ = [
    "AdaptiveAvgPool2D", "AdaptiveAvgPool3D", "AdaptiveMaxPool2D", "AdaptiveMaxPool3D",
    "FractionalMaxPool3DWithFixedKsize", "FractionalMaxPoolWithFixedKsize", "adaptive_avg_pool1d",
    "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d",
    "fractional_max_pool2d", "fractional_max_pool3d",
]  # fmt: skip

Ratios = float | Sequence[float]


def _bin_counts(x: Tensor, rank: int, output_size: OutputSize) -> list[int]:
    """For each spatial axis, where each output's bin starts and stops. An output size of None keeps the input's."""
    wanted = tuple(output_size) if isinstance(output_size, tuple | list) else (output_size,) * rank
    if len(wanted) != rank or 0 in x.shape[2:]:
        raise check.error(ValueError, f"output_size {output_size} does not suit an input of shape {x.shape}.")
    counts = [
        n if m is None else check.integer("output_size", m, minimum=1) for n, m in zip(x.shape[2:], wanted, strict=True)
    ]
    check_room((*x.shape[:2], *counts), x.dtype)
    return counts


class _Bins(NamedTuple):
    """Along one axis. They are arrays, or tensors if a size is open."""

    starts: Any
    stops: Any
    widest: int  # or with an open size, one more


def _bins(x: Tensor, counts: list[int]) -> list[_Bins]:
    are_open, found = is_open((*x.shape[2:], *counts)), []
    for size, count in zip(x.shape[2:], counts, strict=True):
        turns = arange(count) if are_open else np.arange(count)
        starts, stops = turns * size // count, -(-(turns + 1) * size // count)
        found.append(_Bins(starts, stops, -(-size // count) + 1 if are_open else int((stops - starts).max())))
    return found


def _windows_of_bins(bins: list[_Bins]) -> tuple[list[int], list[int]] | None:
    """The kernel and stride of an ordinary pool with the same bins, if there is one."""
    if not isinstance(bins[0].starts, np.ndarray):
        return None
    kernels, strides = [set((b - a).tolist()) for a, b, _ in bins], [set(np.diff(a).tolist()) or {1} for a, *_ in bins]
    if any(len(each) > 1 or 0 in each for each in kernels + strides):
        return None
    return [each.pop() for each in kernels], [each.pop() for each in strides]


@fused
def adaptive_avg_pool(rank: int, x: Tensor, output_size: OutputSize) -> Tensor:
    """Means over bins that cover the map in a given number of steps."""
    images = with_batch(as_tensor(x), rank)
    counts = _bin_counts(images, rank, output_size)
    if same(counts, [1] * rank):
        return batched_like(x, in_full_precision(images, lambda wide: mean(wide, range(2, rank + 2), True)))
    bins = _bins(images, counts)
    if regular := _windows_of_bins(bins):
        return avg_pool(rank, x, *regular, "valid", 0)

    def averaged(wide: Tensor) -> Tensor:
        for axis, (starts, stops, widest) in enumerate(bins, 2):
            if not same(len(starts), wide.shape[axis]):
                starts, stops = as_tensor(starts[:, None]), as_tensor(stops[:, None])
                places = starts + arange(widest)
                shares = E.broadcast(1 / cast(stops - starts, wide.dtype), places.shape)
                wide = Blend(axis, True)(wide, E.where(places < stops, places, NO_PLACE), shares)
        return wide

    return batched_like(x, in_full_precision(images, averaged))


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average down to a given length."""
    return adaptive_avg_pool(1, as_tensor(input), output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average each channel of (batch, channels, height, width) down to `output_size`.

    That is one size or (height, width), in which None keeps the input's size. The windows follow from the two sizes,
    and overlap where one does not divide the other. A size of 1 is global average pooling.

    >>> ops.adaptive_avg_pool2d(Tensor([[[[1.0, 3.0], [5.0, 7.0]]]]), (None, 1)).tolist()
    [[[[2.0], [6.0]]]]
    """
    return adaptive_avg_pool(2, as_tensor(input), output_size)


class AdaptiveAvgPool2D(Primitive, calls=adaptive_avg_pool2d):
    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size

    def __call__(self, input_x: Tensor) -> Any:
        return adaptive_avg_pool2d(input_x, self.output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average down to a given (depth, height, width), in which None keeps the input's size."""
    return adaptive_avg_pool(3, as_tensor(input), output_size)


class AdaptiveAvgPool3D(AdaptiveAvgPool2D, calls=adaptive_avg_pool3d):
    def __call__(self, input_x: Tensor) -> Tensor:
        return adaptive_avg_pool3d(input_x, self.output_size)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Reduce each channel of (batch, channels, height, width) to `output_size`, by the largest value of each window.

    `output_size` is one size or (height, width), and the windows follow from it. With `return_indices`, the result is a
    pair, whose second tensor holds each value's position in its flattened channel.

    >>> ops.adaptive_max_pool2d(Tensor([[[[1.0, 3.0], [7.0, 5.0]]]]), (2, 1)).tolist()
    [[[[3.0], [7.0]]]]
    """
    return adaptive_max_pool(2, as_tensor(input), output_size, dtypes.int64 if return_indices else None)


class AdaptiveMaxPool2D(AdaptiveAvgPool2D):
    """`ops.adaptive_max_pool2d`, with the positions."""

    def __call__(self, input_x: Tensor) -> tuple[Tensor, Tensor]:
        return adaptive_max_pool2d(input_x, self.output_size, True)


@fused
def adaptive_max_pool(rank: int, x: Tensor, output_size: OutputSize, position_type: Type | None = None) -> Any:
    """Maxima over the same bins and, if a type is given for them, their positions in the flattened map."""
    images = with_batch(as_tensor(x), rank)
    bins = _bins(images, _bin_counts(images, rank, output_size))
    if regular := _windows_of_bins(bins):
        return max_pool(rank, x, *regular, "valid", 0, position_type=position_type)
    bounds = [stack([as_tensor(starts), as_tensor(stops - 1)], 1) for starts, stops, _ in bins]
    positions = BinMaxima(tuple([each.widest for each in bins]), (1,) * rank, False)(images, *bounds)
    return maxima_like(x, at_positions(images, positions), positions, position_type)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Take maxima down to a given length."""
    return adaptive_max_pool(1, as_tensor(input), output_size)


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Take maxima down to a given (depth, height, width), and with `return_indices` their int32 positions."""
    return adaptive_max_pool(3, as_tensor(input), output_size, dtypes.int32 if return_indices else None)


class AdaptiveMaxPool3D(Primitive):
    """`ops.adaptive_max_pool3d`, with the positions."""

    def __call__(self, x: Tensor, output_size: Any) -> tuple[Tensor, Tensor]:
        return adaptive_max_pool3d(x, per_axis("output_size", output_size, 3), True)


def _fractional_size(size: tuple[int, ...], output_size: Sizes | None, output_ratio: Ratios | None) -> tuple[int, ...]:
    if output_size is not None:
        return per_axis("output_size", output_size, len(size))
    ratios = [output_ratio] * len(size) if isinstance(output_ratio, int | float) else output_ratio
    if ratios is None or len(ratios) != len(size) or not all(0 < ratio <= 1 for ratio in ratios):
        raise check.error(ValueError, f"give output_size, or an output_ratio in (0, 1], not {output_ratio}.")
    return tuple([int(n * ratio) for n, ratio in zip(size, ratios, strict=True)])


def fractional_max_pool(
    rank: int, x: Tensor, kernel: Sizes, output_size: Sizes | None, output_ratio: Ratios | None, samples: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Maxima and their int64 positions. Each map has one sample in [0, 1) an axis, which shifts its windows."""
    x = as_tensor(x)
    samples = rand(*maps_of(x, rank), rank) if samples is None else samples
    return _fractional_max_pool(rank, x, kernel, output_size, output_ratio, samples)


@fused
def _fractional_max_pool(
    rank: int, x: Tensor, kernel: Sizes, output_size: Sizes | None, output_ratio: Ratios | None, samples: Tensor
) -> tuple[Tensor, Tensor]:
    maps, counts = maps_of(x, rank), _fractional_size(x.shape[-rank:], output_size, output_ratio)
    images, widths = with_batch(x, rank), per_axis("kernel_size", kernel, rank)
    lasts = [size - width for size, width in zip(images.shape[2:], widths, strict=True)]  # where a window can start
    if not all(1 <= count <= last + 1 for count, last in zip(counts, lasts, strict=True)):
        raise check.error(ValueError, f"{counts} windows of size {kernel} do not fit an input of shape {x.shape}.")
    if samples.shape not in ((*maps, rank), (1, maps[-1], rank)):
        raise check.error(ValueError, f"_random_samples has shape {samples.shape}, but needs {(*maps, rank)}.")
    require((samples >= 0) & (samples < 1), "_random_samples must be in [0, 1).")
    shifts, bounds = cast(samples, dtypes.float64), []
    for number, (count, last, width) in enumerate(zip(counts, lasts, widths, strict=True)):
        shift = shifts[..., 1 - number if rank == 2 else number, None]  # in two dimensions, the width's sample is first
        steps, spacing = arange(count), last / max(count - 1, 1)
        starts = E.where(steps < count - 1, E.floor((steps + shift) * spacing) - E.floor(shift * spacing), last)
        starts = E.full((*images.shape[:2], count), starts, dtypes.int64)
        bounds.append(stack([starts, starts + (width - 1)], 3))
    positions = BinMaxima(widths, (1,) * rank, True)(images, *bounds)
    return maxima_like(x, at_positions(images, positions), positions, dtypes.int64)


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Take maxima down to a size, or by a ratio, over windows whose spacing is random."""
    both = fractional_max_pool(2, input, kernel_size, output_size, output_ratio, _random_samples)
    return both if return_indices else both[0]


class FractionalMaxPoolWithFixedKsize(Primitive):
    """`ops.fractional_max_pool2d` with given samples, and the positions."""

    _format = "NCHW"

    def __init__(self, ksize: Sizes, output_shape: Sizes, data_format: str | None = None) -> None:
        self.ksize, self.output_shape = ksize, output_shape
        self.data_format = only_format(data_format or self._format, self._format)

    def __call__(self, input_x: Tensor, random_samples: Tensor) -> tuple[Tensor, Tensor]:
        rank = len(self._format) - 2
        return fractional_max_pool(rank, input_x, self.ksize, self.output_shape, None, random_samples)


class FractionalMaxPool3DWithFixedKsize(FractionalMaxPoolWithFixedKsize):
    """`FractionalMaxPoolWithFixedKsize` for (batch, channels, depth, height, width)."""

    _format = "NCDHW"


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """`fractional_max_pool2d` for (batch, channels, depth, height, width).

    >>> ops.fractional_max_pool3d(ops.ones((1, 1, 4, 4, 6)), 2, output_ratio=0.5).shape
    (1, 1, 2, 2, 3)
    """
    both = fractional_max_pool(3, input, kernel_size, output_size, output_ratio, _random_samples)
    return both if return_indices else both[0]
