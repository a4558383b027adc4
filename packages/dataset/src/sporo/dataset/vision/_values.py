"""Changes of scale, type and layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.libraries import is_pil
from .._engine.transform import Transform
from ..transforms._pointwise import Stacked, TypeCast, numeric
from ._base import require_image
from ._modes import to_pil

__all__ = [
    "HWC2CHW", "LinearTransformation", "Normalize", "NormalizePad", "Rescale", "ToNumpy", "ToPIL", "ToTensor", "ToType",
]  # fmt: skip


class Rescale(Stacked):
    """Compute `image * rescale + shift`, as float32 of the same shape.

    `Rescale(1 / 255, 0)` brings a uint8 image into the range from 0 to 1.

    >>> vision.Rescale(0.5, -1.0)(np.array([[0, 4]], np.uint8)).tolist()
    [[-1.0, 1.0]]
    """

    _pointwise = True

    def __init__(self, rescale: float, shift: float) -> None:
        self.rescale, self.shift = check.real("rescale", rescale), check.real("shift", shift)

    def _many(self, stacked: Array, draws: Draws) -> Array:
        result = np.multiply(numeric("Rescale", stacked), self.rescale, dtype=np.float32)
        result += self.shift
        return result


class Normalize(Stacked):
    """Compute `(image - mean) / std` for each channel, as float32 of the same shape.

    `mean` and `std` are lists with a number for each channel, or one for all. They are in the image's own units, since
    it is not divided by 255 first. The channels come last; after `ToTensor` or `HWC2CHW`, pass `is_hwc=False`.

    >>> vision.Normalize(mean=[10, 20], std=[2, 5])(np.array([[[14, 10]]], np.uint8)).tolist()
    [[[2.0, -2.0]]]
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], is_hwc: bool = True) -> None:
        if np.ndim(mean) != 1 or np.ndim(std) != 1:
            raise TypeError(f"Normalize: mean and std must be lists with a number for each channel, not {mean}, {std}.")
        if len(mean) != len(std):
            raise ValueError(f"Normalize: mean has {len(mean)} values, but std has {len(std)}.")
        self.mean = np.array([check.real("mean", value) for value in mean], np.float32)
        self.std = np.array([check.positive("std", value) for value in std], np.float32)
        self.is_hwc = self._pointwise = check.flag("is_hwc", is_hwc)

    def _many(self, stacked: Array, draws: Draws) -> Array:
        require_image("Normalize", stacked.shape[1:], stacked.dtype)
        channels = 1 if stacked.ndim == 3 else stacked.shape[-1 if self.is_hwc else -3]
        if len(self.mean) not in (1, channels):
            raise ValueError(
                f"Normalize: mean has {len(self.mean)} values, but the image has {channels} channel(s) when read as "
                f"{'HWC' if self.is_hwc else 'CHW'}. Use is_hwc=False after ToTensor or HWC2CHW."
            )
        if len(self.mean) == 1 or not self.is_hwc:
            mean, std = self.mean[:, None, None], self.std[:, None, None]
        else:  # a whole row of each keeps NumPy's inner loop long
            mean, std = (np.tile(values, (stacked.shape[-2], 1)) for values in (self.mean, self.std))
        result = np.subtract(stacked, mean, dtype=np.float32)
        result /= std
        return result


class NormalizePad(Stacked):
    """`Normalize`, then add one more channel of zeros. `dtype` is "float32" or "float16"."""

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], dtype: str = "float32", is_hwc: bool = True
    ) -> None:
        self._normalize = Normalize(mean, std, is_hwc)
        self.dtype = check.choice("dtype", dtype, ("float32", "float16"))

    def _many(self, stacked: Array, draws: Draws) -> Array:
        result, axis = self._normalize._many(stacked, draws), -1 if self._normalize.is_hwc else -3
        result = np.expand_dims(result, axis) if result.ndim == 3 else result
        return np.concatenate([result, np.zeros_like(result.take([0], axis))], axis, dtype=self.dtype)


class LinearTransformation(Transform):
    """`(image.ravel() - mean_vector) @ transformation_matrix`, in the image's shape: whitening, for example."""

    def __init__(self, transformation_matrix: Array, mean_vector: Array) -> None:
        self.matrix, self.mean = (numeric(self._name, np.array(part)) for part in (transformation_matrix, mean_vector))
        if self.mean.ndim != 1 or self.matrix.shape != self.mean.shape * 2:
            raise ValueError(
                f"{self._name}: needs shapes (D, D) and (D,), not {self.matrix.shape} and {self.mean.shape}."
            )

    def _one(self, value: Any, draws: Draws) -> Any:
        if numeric(self._name, value).size != len(self.mean):
            raise ValueError(f"{self._name}: the matrix takes {len(self.mean)} values, but the image is {value.shape}.")
        centred = np.subtract(value.ravel(), self.mean, dtype=np.result_type(value, self.mean, np.float32))
        return (centred @ self.matrix).reshape(value.shape)


class HWC2CHW(Stacked):
    """Move the channels of an image to the front, from (H, W, C) to the (C, H, W) that convolutions take.

    Use it after the transforms that need their channels last, and before `batch`. An (H, W) image stays as it is.

    >>> vision.HWC2CHW()(np.zeros((24, 32, 3), np.uint8)).shape
    (3, 24, 32)
    """

    _channels_first = True

    def _many(self, stacked: Array, draws: Draws) -> Array:
        if stacked.ndim not in (3, 4):
            raise ValueError(f"HWC2CHW: expected an image of shape (H, W) or (H, W, C), not {stacked.shape[1:]}.")
        return stacked if stacked.ndim == 3 else np.ascontiguousarray(stacked.transpose(0, 3, 1, 2))


class ToTensor(Stacked):
    """Divide an image by 255 and move its channels to the front.

    It takes a PIL image or an array of shape (H, W) or (H, W, C), and gives a NumPy array of shape (C, H, W) and type
    `output_type`. It divides whatever the input's type is, so do not use it after `Rescale`.

    >>> vision.ToTensor()(np.array([[0, 255]], np.uint8)).tolist()
    [[[0.0, 1.0]]]
    """

    _channels_first = True

    def __init__(self, output_type: Any = np.float32) -> None:
        self.output_type = arguments.dtype("ToTensor", output_type)

    def _many(self, stacked: Array, draws: Draws) -> Array:
        require_image("ToTensor", stacked.shape[1:], stacked.dtype)
        planes = HWC2CHW()._many(stacked[..., None] if stacked.ndim == 3 else stacked, draws)
        scaled = np.divide(planes, 255, dtype=np.promote_types(self.output_type, np.float32))
        return scaled.astype(self.output_type, copy=False)


class ToType(TypeCast):
    """Convert an image to `data_type`, a sporo or a NumPy type, without scaling it. `transforms.TypeCast` is the same.

    A value that the new type cannot hold, such as 300 as uint8, is an error.

    >>> vision.ToType(np.float32)(np.array([[0, 255]], np.uint8)).tolist()
    [[0.0, 255.0]]
    """


class ToNumpy(Transform):
    """Turn a PIL image into a NumPy array of shape (H, W) or (H, W, C). An array stays as it is.

    >>> from PIL import Image
    >>> vision.ToNumpy()(Image.new("RGB", (1, 1), "red")).tolist()
    [[[255, 0, 0]]]
    """

    def _one(self, value: Any, draws: Draws) -> Any:
        return value


class ToPIL(Transform):
    """Turn an array of shape (H, W), or a uint8 one of shape (H, W, C), into a PIL image.

    Use it before a function of your own that needs Pillow, in the same `map`: a column that leaves a `map` is always an
    array.

    >>> image = vision.ToPIL()(np.zeros((24, 32, 3), np.uint8))
    >>> image.mode, image.size
    ('RGB', (32, 24))
    """

    def _accept(self, value: Any) -> Any:
        return value if is_pil(value) else super()._accept(value)

    def _one(self, value: Any, draws: Draws) -> Any:
        if is_pil(value):
            return value
        require_image("ToPIL", value.shape, value.dtype)
        if value.ndim > 3 or (value.ndim == 3 and value.shape[2] > 1 and (value.shape[2] > 4 or value.dtype != "u1")):
            raise ValueError(f"ToPIL: expected uint8 with 1 to 4 channels last, not {value.dtype} {value.shape}.")
        return to_pil(value)
