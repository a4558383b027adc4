"""The less common pools, and unpooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import CheckLabels, arange, as_index, put_along, take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops._activations import in_full_precision
from sporo.ops._pooling import OutputSize, adaptive_avg_pool, adaptive_max_pool, avg_pool, max_pool
from sporo.ops._random import rand
from sporo.ops._reductions import safe_root
from sporo.ops._windows import Sizes, per_axis

Ratios = float | Sequence[float]

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool3d", "avg_pool3d",
    "fractional_max_pool2d", "lp_pool1d", "lp_pool2d", "max_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip


def max_pool3d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for (batch, channels, depth, height, width)."""
    stride = kernel_size if stride is None else stride
    values, positions = max_pool(3, as_tensor(x), kernel_size, stride, "pad", padding, dilation, ceil_mode)
    return (values, E.cast(positions, dtypes.int64)) if return_indices else values


def avg_pool3d(
    input_x: Tensor,
    kernel_size: Sizes = 1,
    stride: Sizes = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
) -> Tensor:
    """`avg_pool2d` for (batch, channels, depth, height, width)."""
    x = as_tensor(input_x)
    return avg_pool(3, x, kernel_size, stride, "pad", padding, ceil_mode, count_include_pad, divisor_override)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average down to a given length."""
    return adaptive_avg_pool(1, as_tensor(input), output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average down to a given (depth, height, width), in which None keeps the input's size."""
    return adaptive_avg_pool(3, as_tensor(input), output_size)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Take maxima down to a given length."""
    return adaptive_max_pool(1, as_tensor(input), output_size)[0]


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Take maxima down to a given (depth, height, width), and with `return_indices` their int32 positions."""
    values, positions = adaptive_max_pool(3, as_tensor(input), output_size)
    return (values, E.cast(positions, dtypes.int32)) if return_indices else values


def _lp_pool(rank: int, x: Tensor, order: float, kernel: Sizes, stride: Sizes | None, ceil_mode: bool) -> Tensor:
    if not order or not math.isfinite(order):
        raise check.error(ValueError, f"norm_type must be finite and not 0, but is {order}.")
    area, stride = math.prod(per_axis("kernel_size", kernel, rank)), kernel if stride is None else stride
    return in_full_precision(
        x, lambda wide: safe_root(avg_pool(rank, wide**order, kernel, stride, "pad", 0, ceil_mode) * area, order)
    )


def lp_pool1d(
    x: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """sum(x ** p) ** (1 / p) over each window, for p = `norm_type`. The stride defaults to the kernel size."""
    return _lp_pool(1, x, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    x: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`lp_pool1d` for (batch, channels, height, width)."""
    return _lp_pool(2, x, norm_type, kernel_size, stride, ceil_mode)


def _maps_of(x: Tensor, rank: int) -> tuple[int, ...]:
    if x.ndim - rank not in (1, 2):
        raise check.error(ValueError, f"shape {x.shape} must be an optional batch, channels and {rank} spatial axes.")
    return x.shape[:-rank]


def max_unpool(
    rank: int, x: Tensor, indices: Tensor, kernel: Sizes, stride: Sizes | None, padding: Sizes, size: Sizes | None
) -> Tensor:
    """Zeros, with each value at its position in the flattened map."""
    x, indices = as_tensor(x), as_index(as_tensor(indices))
    maps, kernel = _maps_of(x, rank), per_axis("kernel_size", kernel, rank)
    if indices.shape != x.shape:
        raise check.error(ValueError, f"the input has shape {x.shape}, but the indices have shape {indices.shape}.")
    stride, padding = per_axis("stride", stride or kernel, rank), per_axis("padding", padding, rank, minimum=0)
    usual = [(n - 1) * s + k - 2 * p for n, k, s, p in zip(x.shape[-rank:], kernel, stride, padding, strict=True)]
    size = check.shape(size or usual, "output_size")
    size = size[-rank:] if size[:-rank] == maps else size
    if len(size) != rank or any(abs(n - m) >= s for n, m, s in zip(size, usual, stride, strict=True)):
        raise check.error(ValueError, f"output_size {size} must be less than the stride {stride} from {tuple(usual)}.")
    rows = (math.prod(maps), math.prod(x.shape[-rank:]))
    positions = CheckLabels(math.prod(size))(reshape(indices, rows))
    return reshape(
        put_along(E.full((rows[0], math.prod(size)), 0, x.dtype), 1, positions, reshape(x, rows)), maps + size
    )


def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Tensor:
    """Put a max pool's values back at their positions, among zeros. `output_size` settles a size that it rounded."""
    return max_unpool(1, x, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Tensor:
    """`max_unpool1d` for (batch, channels, height, width)."""
    return max_unpool(2, x, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Tensor:
    """`max_unpool1d` for (batch, channels, depth, height, width)."""
    return max_unpool(3, x, indices, kernel_size, stride, padding, output_size)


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
    maps, counts = _maps_of(x, rank), _fractional_size(x.shape[-rank:], output_size, output_ratio)
    values, positions = max_pool(rank, x, kernel, 1, "valid", 0, 1, False)  # every window; some are chosen below
    if not all(1 <= count <= n for count, n in zip(counts, values.shape[-rank:], strict=True)):
        raise check.error(ValueError, f"{counts} windows of size {kernel} do not fit an input of shape {x.shape}.")
    if samples is None:
        samples = rand(*maps, rank)
    elif samples.shape in ((*maps, rank), (1, maps[-1], rank)):
        samples = samples if len(maps) == 2 else reshape(samples, (*maps, rank))
        require((samples >= 0) & (samples < 1), "_random_samples must be in [0, 1).")
    else:
        raise check.error(ValueError, f"_random_samples has shape {samples.shape}, but needs {(*maps, rank)}.")
    for number, count in enumerate(counts):
        axis, last = len(maps) + number, values.shape[len(maps) + number] - 1
        shift = samples[..., 1 - number if rank == 2 else number]  # in two dimensions, the width's sample is first
        shift = reshape(E.cast(shift, dtypes.float64), shift.shape + (1,) * rank)
        steps, spacing = reshape(arange(count), (count, *[1] * (rank - number - 1))), last / max(count - 1, 1)
        starts = E.where(steps < count - 1, E.floor((steps + shift) * spacing) - E.floor(shift * spacing), last)
        starts = E.full((*values.shape[:axis], count, *values.shape[axis + 1 :]), starts, dtypes.int64)
        values, positions = take_along(values, axis, starts), take_along(positions, axis, starts)
    return values, E.cast(positions, dtypes.int64)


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
