"""Transforms of an image together with its boxes: rows of x, y, width, height, then any numbers of the user's."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array, Row, as_cell
from .._engine.draws import Draws
from .._engine.libraries import is_pil
from .._engine.transform import Operation, operation_list, run_chain, runs_python
from ._base import ImageTransform, get_image_size
from ._geometry import RandomCrop, RandomHorizontalFlip, RandomResizedCrop, RandomVerticalFlip, Resize
from ._modes import in_plain_colours, to_pil
from ._regions import RandomResize

__all__ = [
    "BoundingBoxAugment",
    "RandomCropWithBBox",
    "RandomHorizontalFlipWithBBox",
    "RandomResizeWithBBox",
    "RandomResizedCropWithBBox",
    "RandomVerticalFlipWithBBox",
    "ResizeWithBBox",
]  # fmt: skip

SLACK = 1.001  # pixels; annotations that were rounded, or count from 1, overhang the image by up to one


def cropped(boxes: Array, top: float, left: float, height: float, width: float) -> Array:
    """The part of each box in that window, measured from the window's corner."""
    starts = boxes[:, :2] - np.array([left, top], boxes.dtype)
    limit = np.array([width, height], boxes.dtype)
    overhang = np.maximum(-starts, 0) + np.maximum(starts + boxes[:, 2:4] - limit, 0)
    return np.hstack([starts.clip(0, limit), np.maximum(boxes[:, 2:4] - overhang, 0), boxes[:, 4:]])


def scaled(boxes: Array, old: Any, new: Any) -> Array:
    boxes[:, :4] *= [new[1] / old[1], new[0] / old[0]] * 2
    return boxes


class WithBoxes(ImageTransform):
    """Takes an image, its boxes and any columns with an item for each box. `_move` gets the image's draws."""

    def _many(self, stacked: Array, draws: Draws) -> None:
        return None

    def _row(self, row: Row, draws: Draws) -> Row:
        image, boxes = self._checked(row)
        result = self._one(image, draws.again())
        boxes = self._move(boxes, get_image_size(image), get_image_size(result), draws.again())
        kept = (boxes[:, 2:4] > 0).all(1) if self._drops_boxes else slice(None)
        return result, boxes[kept], *(as_cell(labels)[kept] for labels in row[2:])

    def _checked(self, row: Row) -> tuple[Any, Array]:
        if len(row) < 2:
            raise ValueError(f"{self._name}: takes two columns, the image and its boxes, and then any labels.")
        image, boxes = self._accept(row[0]), np.asarray(as_cell(row[1]))
        height, width = get_image_size(image)
        boxes = boxes.reshape(0, 4) if boxes.shape == (0,) else boxes
        if boxes.ndim != 2 or boxes.shape[1] < 4 or boxes.dtype.kind not in "iuf":
            raise ValueError(f"{self._name}: expected boxes of shape (N, 4 or more), not {boxes.dtype} {boxes.shape}.")
        for shape in (np.shape(as_cell(labels, copy=False)) for labels in row[2:]):
            if shape[:1] != (len(boxes),):
                raise ValueError(f"{self._name}: a column of shape {shape} cannot label {len(boxes)} boxes.")
        boxes = boxes if boxes.dtype.kind == "f" else boxes.astype(np.float32)
        starts, sizes = boxes[:, :2], boxes[:, 2:4]
        fits = ((starts >= -SLACK) & (sizes >= 0) & (starts + sizes <= [width + SLACK, height + SLACK])).all(1)
        if not fits.all():
            raise ValueError(
                f"{self._name}: the box {boxes[~fits][0, :4].tolist()} leaves an image {width} wide and {height} high. "
                "A box is x, y, width, height."
            )
        return image, cropped(boxes, 0, 0, height, width)

    def _move(self, boxes: Array, old: list[int], new: list[int], draws: Draws) -> Array:
        return scaled(boxes, old, new)


class ResizeWithBBox(WithBoxes, Resize):
    """`Resize` an image and its boxes.

    >>> vision.ResizeWithBBox((4, 8))(np.zeros((2, 2), np.uint8), [[1.0, 0, 1, 2]])[1].tolist()
    [[4.0, 0.0, 4.0, 4.0]]
    """


class RandomResizeWithBBox(WithBoxes, RandomResize):
    """`RandomResize` an image and its boxes."""


class RandomHorizontalFlipWithBBox(WithBoxes, RandomHorizontalFlip):
    """Mirror an image and its boxes left and right, with probability `prob`."""

    _axis = 0  # of a box

    def _move(self, boxes: Array, old: list[int], new: list[int], draws: Draws) -> Array:
        if draws.uniform() < self.prob:
            boxes[:, self._axis] = old[1 - self._axis] - boxes[:, self._axis] - boxes[:, self._axis + 2]
        return boxes


class RandomVerticalFlipWithBBox(RandomHorizontalFlipWithBBox, RandomVerticalFlip):
    """Mirror an image and its boxes top and bottom, with probability `prob`."""

    _axis = 1


class RandomCropWithBBox(WithBoxes, RandomCrop):
    """`RandomCrop` an image and its boxes. A box is cut at the edge, and dropped when none of it is left.

    Columns after the boxes, such as their labels, lose the same rows.
    """

    _drops_boxes = True

    def _move(self, boxes: Array, old: list[int], new: list[int], draws: Draws) -> Array:
        left, top, right, bottom = self.padding
        short_y, short_x, y, x = self._place(top + old[0] + bottom, left + old[1] + right, draws)
        return cropped(boxes, y - top - short_y, x - left - short_x, *self.size)


class RandomResizedCropWithBBox(WithBoxes, RandomResizedCrop):
    """`RandomResizedCrop` an image and its boxes. A box is cut at the edge, and dropped when none of it is left.

    Columns after the boxes, such as their labels, lose the same rows.
    """

    _drops_boxes = True

    def _move(self, boxes: Array, old: list[int], new: list[int], draws: Draws) -> Array:
        window = self._box(old[0], old[1], draws)
        return scaled(cropped(boxes, *window), window[2:], new)


class BoundingBoxAugment(WithBoxes):
    """Apply `transform` to the pixels inside each box with probability `ratio`, and fit its result back in the box."""

    def __init__(self, transform: Operation, ratio: float = 0.3) -> None:
        self._chain = operation_list(self._name, transform)
        self._runs_python = runs_python(self._chain)
        self.ratio = check.real("ratio", ratio, 0, 1)

    def _row(self, row: Row, draws: Draws) -> Row:
        image, boxes = self._checked(row)
        result = np.array(in_plain_colours(image))
        if result.ndim > 3:
            raise ValueError(f"{self._name}: expected an image of shape (H, W) or (H, W, C), not {result.shape}.")
        for x, y, width, height in boxes[:, :4].astype(int).tolist():
            region = result[y : y + height, x : x + width]
            if draws.uniform() < self.ratio and region.size:
                changed = np.asarray(run_chain(self._chain, (region.copy(),), draws)[0])
                if changed.dtype != region.dtype or changed.shape[2:] != region.shape[2:]:
                    raise ValueError(
                        f"{self._name}: the transform made {changed.dtype} {changed.shape} of {region.dtype} "
                        f"{region.shape}; it must keep the type and the channels."
                    )
                region[:] = Resize(region.shape[:2])._one(changed, draws)
        return to_pil(result) if is_pil(image) else result, *map(as_cell, row[1:])
