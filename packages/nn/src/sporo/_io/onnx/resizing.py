"""ONNX's Resize: each axis in turn takes a weighted sum of a few of its entries."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import Array, check, check_room, constant, dtypes, take_keeping_layout
from sporo._core.extension import elementwise as E
from sporo._io.onnx.arithmetic import integers
from sporo.common import Tensor

_BEFORE_11 = "simple"  # older opsets do not say how to round; onnxruntime rounds up where it shrinks an axis
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def _places(transformation: str, size: int, count: int, scale: float, crop: Any) -> Array:
    """Where in an axis of `size` each of `count` outputs lies."""
    steps, exact = ops.arange(count).asnumpy().astype(np.float64), scale * size
    centred = (steps + 0.5) / scale - 0.5
    match transformation:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + size / 2 * (1 - count / exact)
        case "pytorch_half_pixel":
            return centred if count > 1 else steps
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "asymmetric":
            return steps / scale
        case "align_corners":
            return steps * (size - 1) / max(count - 1, 1)
        case "tf_crop_and_resize":
            share = steps / (count - 1) if count > 1 else steps + 0.5
            return (crop[0] + share * (crop[1] - crop[0])) * (size - 1)
    raise ValueError(f"coordinate_transformation_mode {transformation!r} is unknown.")


def _blended(x: Tensor, axis: int, places: Array, cubic: float | None, stretch: float, skips_outside: bool) -> Tensor:
    """Linear, or cubic with Keys' a. `stretch` widens the filter, against aliasing."""
    reach, size = math.ceil((1 if cubic is None else 2) * min(stretch, x.shape[axis])), x.shape[axis]
    taps = np.floor(places) + np.arange(1 - reach, 1 + reach)[:, None]
    far = abs(taps - places) / stretch
    if cubic is None:
        shares = np.maximum(1 - far, 0)
    else:
        inner, outer = ((cubic + 2) * far - cubic - 3) * far * far + 1, cubic * (((far - 5) * far + 8) * far - 4)
        shares = np.where(far <= 1, inner, np.where(far < 2, outer, 0))
    shares = shares * ((taps >= 0) & (taps < size)) if skips_outside else shares
    shares = (shares / shares.sum(0)).reshape(*shares.shape, *[1] * (x.ndim - axis - 1))
    parts = [_taken(x, axis, tap) * constant(share, x.dtype) for tap, share in zip(taps, shares, strict=True)]
    return sum(parts[1:], parts[0])


def _taken(x: Tensor, axis: int, places: Array) -> Tensor:
    return take_keeping_layout(x, axis, constant(places.clip(0, x.shape[axis] - 1).astype(np.int64)))


def _as_meant(scale: float) -> float:
    """A file has 0.7 as the float32 0.699999988, which would move a place that is whole to its neighbour."""
    simple = float(Fraction(scale).limit_denominator(1000))
    return simple if np.float32(simple) == np.float32(scale) else scale


def _counts_and_scales(shape: list[int], scales: Any, sizes: Any, policy: str) -> tuple[list[int], list[float]]:
    if sizes is None or not sizes.size:
        scales = scales.tolist() if isinstance(scales, Tensor) else scales
        counts = [math.floor(np.float32(n) * np.float32(scale)) for n, scale in zip(shape, scales, strict=True)]
        return counts, list(map(_as_meant, scales))  # onnxruntime too multiplies in float32
    scales = [count / n for count, n in zip(integers(sizes), shape, strict=True)]
    if check.choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller")) == "stretch":
        return integers(sizes), scales
    scale = (min if policy == "not_larger" else max)(scales)
    return [math.floor(n * scale + 0.5) for n in shape], [scale] * len(shape)


def _resize(
    x: Tensor, roi: Any = None, scales: Any = None, sizes: Any = None, *, antialias: int = 0, axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel", cubic_coeff_a: float = -0.75, exclude_outside: int = 0,
    extrapolation_value: float = 0.0, keep_aspect_ratio_policy: str = "stretch", mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor", opset: int,
) -> Tensor:  # fmt: skip
    if opset < 11:
        return _upsample(x, roi, mode=mode)
    axes = [check.axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    counts, scales = _counts_and_scales([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    if min(counts) < 0 or min(scales) < 0:
        raise ValueError(f"the sizes {counts} and scales {scales} must not be negative.")
    check_room([dict(zip(axes, counts, strict=True)).get(axis, size) for axis, size in enumerate(x.shape)], x.dtype)
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    crops = roi.reshape(2, -1).T.tolist() if is_cropped and roi is not None and roi.size else [[0, 1]] * len(axes)
    blends = check.choice("mode", mode, ("nearest", "linear", "cubic")) != "nearest"
    y = E.cast(x, dtypes.widened(dtypes.floating(x.dtype))) if blends else x
    for axis, count, scale, crop in zip(axes, counts, scales, crops, strict=True):
        size = x.shape[axis]
        if scale == 1 and crop == [0, 1]:
            continue
        places = _places(coordinate_transformation_mode, size, count, scale, crop)
        if blends:
            cubic, stretch = cubic_coeff_a if mode == "cubic" else None, max(1 / scale, 1) if antialias else 1
            y = _blended(y, axis, places, cubic, stretch, bool(exclude_outside))
        else:
            rounding = nearest_mode if nearest_mode != _BEFORE_11 else "ceil" if scale < 1 else "floor"
            y = _taken(y, axis, _ROUNDINGS[rounding](places.round(9)))
        if is_cropped:
            is_outside = ((places < 0) | (places > size - 1)).reshape(-1, *[1] * (x.ndim - axis - 1))
            y = E.where(constant(is_outside), extrapolation_value, y)
    return E.cast(y if x.dtype.is_floating_point or not blends else E.round_even(y), x.dtype)


def _upsample(x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    return _resize(
        x, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=_BEFORE_11, opset=11
    )


OPERATORS: dict[str, Callable[..., Any]] = {"Resize": _resize, "Upsample": _upsample}
