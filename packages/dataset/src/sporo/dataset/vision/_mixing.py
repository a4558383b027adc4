"""Augmentations that hide part of an image, or mix the images of a batch."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array, Row
from .._engine.draws import Draws
from .._engine.transform import Transform

__all__ = ["CutMixBatch", "CutOut", "ImageBatchFormat", "MixUp", "MixUpBatch", "RandomErasing"]


class ImageBatchFormat(enum.IntEnum):
    """The order of the axes in a batch of images."""

    NHWC = 0
    NCHW = 1


def three_axes(call: str, image: Array, layout: str) -> Array:
    if image.ndim != 3:
        raise ValueError(f"{call}: expected an image of shape {layout}, not {image.shape}.")
    return image.copy()


def centred_box(height: int, width: int, size: Sequence[int], draws: Draws) -> tuple[slice, ...]:
    """A box about a random pixel, cut off at the edges."""
    starts = draws.below(height) - size[0] // 2, draws.below(width) - size[1] // 2
    return tuple(slice(max(start, 0), start + length) for start, length in zip(starts, size, strict=True))


class RandomErasing(Transform):
    """With probability `prob`, paint over a random rectangle of an image whose channels come first: (C, H, W).

    Use it after `ToTensor` or `HWC2CHW`. The rectangle's share of the area is drawn from the range `scale`, and its
    width over its height from the range `ratio`. If none of `max_attempts` draws fits, the image stays as it is.
    `value` is one number, one for each channel, or "random" for noise. The input is never changed, so `inplace` is only
    a hint.

    >>> erase = vision.RandomErasing(prob=1.0, scale=(0.25, 0.25), ratio=(1.0, 1.0))
    >>> int((erase(np.ones((1, 4, 4), np.float32)) == 0).sum())
    4
    """

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | str | Sequence[float] = 0,
        inplace: bool = False,
        max_attempts: int = 10,
    ) -> None:
        call = "RandomErasing"
        self.prob, self.scale = check.real("prob", prob, 0, 1), check.interval("scale", scale, 0)
        self.ratio = check.interval("ratio", ratio)
        check.positive("ratio", self.ratio[0])
        check.flag("inplace", inplace)
        self.max_attempts = check.integer("max_attempts", max_attempts, 1)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"{call}: value must be a number, one for each channel, or 'random', not {value!r}.")
        self.value = None if isinstance(value, str) else np.reshape(value, (-1, 1, 1))

    def _one(self, value: Any, draws: Draws) -> Any:
        image = three_axes("RandomErasing", value, "(C, H, W)")
        channels, height, width = image.shape
        for _ in range(self.max_attempts if draws.uniform() < self.prob else 0):
            area, ratio = height * width * draws.uniform(*self.scale), draws.uniform(*self.ratio)
            h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if h < height and w < width:
                top, left = draws.below(height - h + 1), draws.below(width - w + 1)
                fill = noise((channels, h, w), image.dtype, draws) if self.value is None else self.value
                image[:, top : top + h, left : left + w] = fill
                break
        return image


def noise(shape: tuple[int, ...], dtype: np.dtype[Any], draws: Draws) -> Array:
    return (
        draws.generator().standard_normal(shape) if dtype.kind == "f" else draws.generator().integers(256, size=shape)
    )


class CutOut(Transform):
    """Set `num_patches` random squares with sides of `length` to zero."""

    def __init__(self, length: int, num_patches: int = 1, is_hwc: bool = True) -> None:
        self.length = check.integer("length", length, 1)
        self.num_patches = check.integer("num_patches", num_patches, 1)
        self.is_hwc = check.flag("is_hwc", is_hwc)

    def _one(self, value: Any, draws: Draws) -> Any:
        image = three_axes("CutOut", value, "(H, W, C) or (C, H, W)")
        pixels = image if self.is_hwc else image.transpose(1, 2, 0)
        if self.length > min(pixels.shape[:2]):
            raise ValueError(
                f"CutOut: length {self.length} is larger than the image, {pixels.shape[:2]}; check is_hwc."
            )
        for _ in range(self.num_patches):
            pixels[centred_box(pixels.shape[0], pixels.shape[1], (self.length, self.length), draws)] = 0
        return image


class Mixer(Transform):
    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = check.positive("alpha", alpha)

    def _batch(self, row: Row) -> tuple[Array, Array]:
        arrays = [self._accept(value) for value in row]
        if len(arrays) != 2 or arrays[0].ndim != 4 or arrays[1].ndim < 2 or len(arrays[0]) != len(arrays[1]):
            raise ValueError(
                f"{self._name}: expected a batch of images and their one-hot labels, not shapes "
                f"{[array.shape for array in arrays]}. Use it after OneHot and batch, on both columns."
            )
        return arrays[0], arrays[1]


def mixed(first: Array, second: Array, share: Any) -> Array:
    share = np.reshape(share, (-1,) + (1,) * (first.ndim - 1)).astype(np.result_type(first, np.float32))
    return share * first + (1 - share) * second


class MixUpBatch(Mixer):
    """Blend each image and one-hot label of a batch with another, by one share from Beta(alpha, alpha)."""

    def _row(self, row: Row, draws: Draws) -> Row:
        (images, labels), generator = self._batch(row), draws.generator()
        share, others = generator.beta(self.alpha, self.alpha), generator.permutation(len(images))
        blended = mixed(images, images[others], share)
        blended = blended if images.dtype.kind == "f" else np.rint(blended)
        return blended.astype(images.dtype), mixed(labels, labels[others], share).astype(np.float32)


class MixUp(Mixer):
    """Blend each image and one-hot label of a batch with the next, by its own share. Both come out as float64."""

    def __init__(self, batch_size: int, alpha: float, is_single: bool = True) -> None:
        super().__init__(alpha)
        self.batch_size = check.integer("batch_size", batch_size, 1)
        if not check.flag("is_single", is_single):
            raise NotImplementedError("MixUp: mixing with the previous batch is not supported; use is_single=True.")

    def _row(self, row: Row, draws: Draws) -> Row:
        batch = [array.astype(np.float64) for array in self._batch(row)]
        if len(batch[0]) > self.batch_size:
            raise ValueError(f"MixUp: batch_size is {self.batch_size}, but the batch has {len(batch[0])} images.")
        shares = draws.generator().beta(self.alpha, self.alpha, len(batch[0]))
        return tuple(mixed(array, np.roll(array, -1, 0), shares) for array in batch)


class CutMixBatch(Mixer):
    """With probability `prob`, paste a box of another image of the batch into each, and mix the labels by area."""

    def __init__(self, image_batch_format: ImageBatchFormat, alpha: float = 1.0, prob: float = 1.0) -> None:
        super().__init__(alpha)
        self.image_batch_format = check.member("image_batch_format", image_batch_format, ImageBatchFormat)
        self.prob = check.real("prob", prob, 0, 1)

    def _row(self, row: Row, draws: Draws) -> Row:
        (images, labels), generator = self._batch(row), draws.generator()
        result, others, kept = images.copy(), generator.permutation(len(images)), np.ones(len(images))
        axes = (0, 1, 2, 3) if self.image_batch_format == ImageBatchFormat.NHWC else (0, 2, 3, 1)
        source, target = images.transpose(axes), result.transpose(axes)
        height, width = source.shape[1:3]
        for i in np.flatnonzero(generator.random(len(images)) < self.prob):
            side = math.sqrt(1 - generator.beta(self.alpha, self.alpha))
            box = centred_box(height, width, (int(height * side), int(width * side)), draws)
            target[i][box] = patch = source[others[i]][box]
            kept[i] = 1 - patch.size / source[i].size
        return result, mixed(labels, labels[others], kept).astype(np.float32)
