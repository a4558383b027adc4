"""Resizing images, and sampling them at given points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import below
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.blend import Blend
from sporo._core.primitives.gather import ramp, take_keeping_layout
from sporo._core.primitives.sample import Neighbour, Sample, sampled
from sporo._core.primitives.shape import reshape, stack
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import check_room
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import in_single
from sporo.ops._math.rounding import clamp
from sporo.ops._networks.activations import in_full_precision
from sporo.ops._networks.adaptive_pooling import adaptive_avg_pool
from sporo.ops._networks.windows import check_image, per_axis

__all__ = [
    "AffineGrid", "GridSampler2D", "GridSampler3D", "ResizeBicubic", "ResizeBilinearV2", "ResizeLinear1D",
    "ResizeNearestNeighbor", "ResizeNearestNeighborV2", "UpsampleNearest3D", "UpsampleTrilinear3D", "affine_grid",
    "grid_sample", "interpolate", "upsample",
]  # fmt: skip

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
SOFT_CUBIC, SHARP_CUBIC = -0.5, -0.75


def source_positions(
    size: int, count: int, align_corners: bool, half_pixel: bool, scale: float | None = None
) -> Tensor:
    """Where in an axis of `size` each of `count` outputs lies, in float64."""
    steps = ramp(0, 1, count, dtypes.float64)
    if align_corners:
        return steps * (size - 1) / max(count - 1, 1)
    shift = 0.5 * half_pixel
    return ((steps + shift) * size / count if scale is None else (steps + shift) / scale) - shift


def nearest_along(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """The entries at or before the positions."""
    return take_keeping_layout(x, axis, _inside(E.cast(E.floor(positions), dtypes.int64), x.shape[axis]))


def _inside(places: Tensor, size: int) -> Tensor:
    return E.minimum(E.maximum(places, 0), size - 1)


def _weights(fraction: Any, cubic: float | None) -> dict[int, Any]:
    """The share of each neighbour, by its offset from the entry at or before a position. `cubic` is Keys' a."""
    if cubic is None:
        return {0: 1 - fraction, 1: fraction}
    near, far = (lambda t: ((cubic + 2) * t - cubic - 3) * t * t + 1), (lambda t: cubic * (((t - 5) * t + 8) * t - 4))
    return {-1: far(fraction + 1), 0: near(fraction), 1: near(1 - fraction), 2: far(2 - fraction)}


def blend_along(x: Tensor, axis: int, positions: Tensor, cubic: float | None = None) -> Tensor:
    """Linear or cubic interpolation of a floating tensor. The edges repeat, but the soft cubic leaves them out."""
    starts = E.floor(positions)
    shares = _weights(positions - starts, cubic)
    places = E.cast(starts, dtypes.int64)[:, None] + constant(list(shares))
    weights = stack(list(shares.values()), 1)
    if cubic == SOFT_CUBIC:
        weights = E.where((places >= 0) & (places < x.shape[axis]), weights, 0)
        weights = weights / weights.sum(1, keepdims=True)
    return Blend(axis, False)(x, _inside(places, x.shape[axis]), E.cast(weights, x.dtype))


def _in_cheapest_order(x: Tensor, positions: Sequence[Tensor]) -> list[tuple[int, Tensor]]:
    """Each spatial axis with its positions. The last axis costs most, so its turn comes when the image is smallest."""
    *others, last = enumerate(positions, 2)
    shrinking = [(axis, each) for axis, each in others if below(len(each), x.shape[axis])]
    return [*shrinking, last, *[(axis, each) for axis, each in reversed(others) if not below(len(each), x.shape[axis])]]


def _resampled(x: Tensor, positions: Sequence[Tensor], blends: bool, cubic: float | None, rounds: bool) -> Tensor:
    """Images at these positions along each spatial axis. Without blending, a position is rounded or cut off."""

    def resized(image: Tensor) -> Tensor:
        for axis, each in _in_cheapest_order(image, positions):
            image = blend_along(image, axis, each, cubic) if blends else nearest_along(image, axis, each + 0.5 * rounds)
        return image

    return in_full_precision(x, resized) if blends else resized(x)


def _each_axis(name: str, value: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * (len(shape) - 2)
    if len(values) != len(shape) - 2:
        raise check.error(ValueError, f"{name} {value} needs one entry for each spatial axis of shape {shape}.")
    return values


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize the spatial axes of (batch, channels, *spatial) to `size`, or by `scale_factor`. Give one of the two.

    `mode` is "nearest", "nearest-exact", "area", "linear" (one spatial axis), "bilinear" or "bicubic" (two), or
    "trilinear" (three). With `align_corners`, the centres of the corner pixels stay in place; without it, the outer
    edges do. With `recompute_scale_factor`, the positions follow from the rounded size and not from `scale_factor`
    itself.

    >>> ops.interpolate(Tensor([[[1.0, 3.0]]]), size=4).tolist()
    [[[1.0, 1.0, 3.0, 3.0]]]
    >>> ops.interpolate(Tensor([[[1.0, 3.0]]]), size=3, mode="linear", align_corners=True).tolist()
    [[[1.0, 2.0, 3.0]]]
    """
    cubic = SHARP_CUBIC if align_corners else SOFT_CUBIC  # MindSpore's choice; PyTorch's is always the sharp one
    return resize(input, size, scale_factor, mode, align_corners, recompute_scale_factor, cubic)


class ResizeLinear1D(Primitive):
    """Resize (batch, channels, length) by linear interpolation, with "align_corners" or "half_pixel"."""

    def __init__(self, coordinate_transformation_mode: str = "align_corners") -> None:
        modes = ("align_corners", "half_pixel")
        self.coordinate_transformation_mode = check.choice("the mode", coordinate_transformation_mode, modes)

    def __call__(self, x: Tensor, size: Any) -> Tensor:
        aligns = self.coordinate_transformation_mode == "align_corners"
        return interpolate(x, check.shape(size, "size"), None, "linear", aligns)


class UpsampleNearest3D(Primitive):
    """Resize (batch, channels, depth, height, width) to a size, or by scales, by taking the nearest value."""

    def __call__(self, x: Tensor, output_size: Any = None, scales: Any = None) -> Tensor:
        check_image(x.shape, 3)
        return interpolate(x, output_size, scales)


class UpsampleTrilinear3D(Primitive):
    """Resize (batch, channels, depth, height, width) to a size, or by scales, by linear interpolation."""

    def __init__(self, align_corners: bool = False) -> None:
        self.align_corners = align_corners

    def __call__(self, x: Tensor, output_size: Any = None, scales: Any = None) -> Tensor:
        return interpolate(x, output_size, scales, "trilinear", self.align_corners)


@fused
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """The points for `grid_sample` of affine maps (batch, 2, 3) or (batch, 3, 4), for an output of shape `size`."""
    maps, shape = as_tensor(theta), check.integers("size", size, minimum=1)
    rank = len(shape) - 2
    if rank not in (2, 3) or maps.shape != (shape[0], rank, rank + 1):
        raise check.error(ValueError, f"theta of shape {maps.shape} does not suit an output of shape {shape}.")
    check_room((shape[0], *shape[2:], rank + 1), dtypes.float64)
    lines = [(2 * np.arange(n) + 1 - n) / (max(n - 1, 1) if align_corners else n) for n in shape[2:]]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(shape[2:])], -1).reshape(-1, rank + 1)
    grid = in_single(lambda maps: constant(points, maps.dtype) @ maps.swapaxes(1, 2), maps)
    return reshape(grid, (shape[0], *shape[2:], rank))


class AffineGrid(UpsampleTrilinear3D, calls=affine_grid):
    def __call__(self, theta: Tensor, output_size: Sequence[int]) -> Tensor:  # type: ignore[override]
        return affine_grid(theta, output_size, self.align_corners)


upsample = interpolate


@fused
def resize(
    input: Tensor,
    size: int | Sequence[int] | None,
    scale_factor: float | Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    cubic: float,
) -> Tensor:
    x, mode = as_tensor(input), check.choice("mode", mode, ("nearest", "nearest-exact", "area", *_RANKS))
    if x.ndim < 3 or x.ndim - 2 != _RANKS.get(mode, x.ndim - 2) or 0 in x.shape[2:]:
        raise check.error(ValueError, f"the mode {mode!r} does not suit an input of shape {x.shape}.")
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise check.error(ValueError, "give either size, or scale_factor and perhaps recompute_scale_factor.")
    if align_corners and mode not in _RANKS:
        raise check.error(ValueError, f"align_corners is only for modes that blend, not {mode!r}.")
    scales = _each_axis("scale_factor", scale_factor, x.shape)
    size = size if size is not None else [math.floor(n * scale) for n, scale in zip(x.shape[2:], scales, strict=True)]
    counts = check.integers("size", _each_axis("size", size, x.shape), minimum=1)
    check_room((*x.shape[:2], *counts), x.dtype)
    if mode == "area":
        return adaptive_avg_pool(x.ndim - 2, x, counts)
    positions = [
        source_positions(n, count, bool(align_corners), mode != "nearest", None if recompute_scale_factor else scale)
        for n, count, scale in zip(x.shape[2:], counts, scales, strict=True)
    ]
    return _resampled(x, positions, mode in _RANKS, cubic if mode == "bicubic" else None, rounds=mode != "nearest")


def _brought_inside(position: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "reflection" and size > 1:
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        position = low + span - E.absolute((position - low) % (2 * span) - span)
    return position if padding_mode == "zeros" else clamp(position, 0, size - 1)


def _cubic_neighbours(position: Tensor, size: int, padding_mode: str, align_corners: bool) -> list[Neighbour]:
    start = E.floor(position)
    shares = _weights(position - start, SHARP_CUBIC)
    return [
        Neighbour(_brought_inside(start + step, size, padding_mode, align_corners), shares[step]) for step in shares
    ]


@fused
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Read an image (batch, channels, *spatial) at the points of `grid` (batch, *output size, 2 or 3).

    The result is (batch, channels, *output size). A point is (x, y) or (x, y, z), where x runs along the last axis. -1
    and 1 are the outer edges of the image or, with `align_corners`, the centres of its outer pixels. `mode` is
    "bilinear", "nearest" or "bicubic". Outside the image, `padding_mode` gives "zeros", the "border" or a "reflection".

    >>> image, points = Tensor([[[[1.0, 2.0], [3.0, 4.0]]]]), Tensor([[[[1.0, -1.0], [0.0, 0.0]]]])
    >>> ops.grid_sample(image, points, align_corners=True).tolist()
    [[[[2.0, 2.5]]]]
    """
    x, grid = as_tensor(input), as_tensor(grid)
    check.choice("mode", mode, ("bilinear", "nearest", "bicubic"))
    check.choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if x.ndim not in (4, 5) or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise check.error(ValueError, f"a grid of shape {grid.shape} does not suit an input of shape {x.shape}.")
    dtype = dtypes.widened(dtypes.promote(dtypes.floating(x.dtype), dtypes.floating(grid.dtype)))
    image, sizes, edges = E.cast(x, dtype), x.shape[2:], (padding_mode, bool(align_corners))
    positions = []
    for axis, size in enumerate(sizes):
        coordinate = E.cast(grid[..., -1 - axis], dtype)
        position = (coordinate + 1) * (size - 1) / 2 if align_corners else ((coordinate + 1) * size - 1) / 2
        positions.append(position if mode == "bicubic" else _brought_inside(position, size, *edges))
    if mode == "bilinear":
        result = Sample(sizes)(image, *positions)
    elif mode == "nearest":
        result = sampled(image, [[Neighbour(E.round_even(each), 1.0)] for each in positions])
    else:
        result = sampled(image, [_cubic_neighbours(each, n, *edges) for each, n in zip(positions, sizes, strict=True)])
    return E.cast(result, dtypes.floating(x.dtype))


class GridSampler2D(Primitive, calls=grid_sample):
    _rank = 2

    def __init__(
        self, interpolation_mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = False
    ) -> None:
        self.interpolation_mode, self.padding_mode, self.align_corners = interpolation_mode, padding_mode, align_corners

    def __call__(self, input_x: Tensor, grid: Tensor) -> Tensor:
        check_image(as_tensor(input_x).shape, self._rank)
        return grid_sample(input_x, grid, self.interpolation_mode, self.padding_mode, self.align_corners)


class GridSampler3D(GridSampler2D):
    """`GridSampler2D` for (batch, channels, depth, height, width)."""

    _rank = 3


@fused
def _resize_by_flags(
    x: Tensor, size: Sequence[int], align_corners: bool, half_pixel: bool, blends: bool, cubic: float | None
) -> Tensor:
    check_image(x.shape, 2)
    counts = per_axis("size", tuple(size), 2)
    check_room((*x.shape[:2], *counts), x.dtype)
    positions = [source_positions(n, m, align_corners, half_pixel) for n, m in zip(x.shape[2:], counts, strict=True)]
    return _resampled(x, positions, blends, cubic, rounds=align_corners or half_pixel)


class ResizeBilinearV2(Primitive):
    """Resize images by linear interpolation. A call takes (batch, channels, height, width) and the new (height, width).

    By default, the top left corners of the old and new pixels line up. With `align_corners` the centres of the corner
    pixels do, and with `half_pixel_centers` the outer edges of the images. At most one of the two may be set.

    >>> ops.ResizeBilinearV2(align_corners=True)(Tensor([[[[1.0, 3.0]]]]), (1, 3)).tolist()
    [[[[1.0, 2.0, 3.0]]]]
    """

    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        if align_corners and half_pixel_centers:
            raise check.error(ValueError, "align_corners and half_pixel_centers cannot both be True.")
        self.align_corners, self.half_pixel_centers = align_corners, half_pixel_centers

    def _resized(self, x: Tensor, size: Sequence[int], blends: bool, cubic: float | None = None) -> Tensor:
        flags = bool(self.align_corners), bool(self.half_pixel_centers)
        return _resize_by_flags(as_tensor(x), check.shape(size, "size"), *flags, blends, cubic)

    def __call__(self, image: Tensor, size: Sequence[int]) -> Tensor:
        return self._resized(image, size, blends=True)


class ResizeBicubic(ResizeBilinearV2):
    """Resize an image by cubic interpolation, with the flags of `ResizeBilinearV2`."""

    def __call__(self, image: Tensor, size: Sequence[int]) -> Tensor:
        return self._resized(image, size, blends=True, cubic=SOFT_CUBIC if self.half_pixel_centers else SHARP_CUBIC)


class ResizeNearestNeighbor(ResizeBilinearV2):
    """Resize images (batch, channels, height, width) to `size`, a (height, width), by copying the nearest pixel.

    The constructor takes the size, and the flags of `ResizeBilinearV2`. A call takes the images.

    >>> ops.ResizeNearestNeighbor((1, 4))(Tensor([[[[1.0, 3.0]]]])).tolist()
    [[[[1.0, 1.0, 3.0, 3.0]]]]
    """

    def __init__(self, size: Sequence[int], align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        super().__init__(align_corners, half_pixel_centers)
        self.size = size

    def __call__(self, input_x: Tensor) -> Tensor:  # type: ignore[override]
        return self._resized(input_x, self.size, blends=False)


class ResizeNearestNeighborV2(ResizeBilinearV2):
    """`ResizeNearestNeighbor`, with the size as an input."""

    def __call__(self, image: Tensor, size: Sequence[int]) -> Tensor:
        return ResizeNearestNeighbor(size, self.align_corners, self.half_pixel_centers)(image)
