"""Operators for object detection. A box is (x1, y1, x2, y2)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.gather import CheckLabels, Take, arange, as_index
from sporo._core.primitives.geometry import Suppress, overlaps
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import check_room
from sporo.ops._arrays.gather import gather
from sporo.ops._arrays.joining import cat, stack
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.searching import masked_select
from sporo.ops._arrays.sorting import argsort
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import in_single, real_type
from sporo.ops._math.reductions import widened
from sporo.ops._math.rounding import clamp
from sporo.ops._networks.windows import check_image, per_axis

__all__ = [
    "IOU",
    "BoundingBoxDecode",
    "BoundingBoxEncode",
    "CheckValid",
    "CombinedNonMaxSuppression",
    "CropAndResize",
    "NMSWithMask",
    "NonMaxSuppressionV3",
    "ROIAlign",
    "bounding_box_decode",
    "bounding_box_encode",
    "check_valid",
    "crop_and_resize",
    "iou",
    "nms",
]  # fmt: skip


def _rows(boxes: Tensor, width: int = 4) -> Tensor:
    boxes = as_tensor(boxes)
    if boxes.shape[1:] != (width,):
        raise check.error(ValueError, f"needs rows of {width} numbers, not shape {boxes.shape}.")
    return boxes


def _centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Both corner pixels count."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2] + 1


class BoundingBoxEncode(Primitive):
    """Each true box as shifts and log scales from its anchor, less `means` and over `stds`."""

    def __init__(self, means: Sequence[float] = (0.0,) * 4, stds: Sequence[float] = (1.0,) * 4) -> None:
        self.means, self.stds = means, stds

    def _encoded(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        (origin, unit), (centre, size) = _centres_and_sizes(anchors), _centres_and_sizes(boxes)
        return (cat([(centre - origin) / unit, E.log(size / unit)], 1) - constant(self.means)) / constant(self.stds)

    def __call__(self, anchor_box: Tensor, groundtruth_box: Tensor) -> Tensor:
        return in_single(self._encoded, _rows(anchor_box), _rows(groundtruth_box))


class BoundingBoxDecode(Primitive):
    """The inverse of `BoundingBoxEncode`, kept within an image of (height, width). `wh_ratio_clip` limits a scale."""

    def __init__(
        self,
        max_shape: Sequence[int],
        means: Sequence[float] = (0.0,) * 4,
        stds: Sequence[float] = (1.0,) * 4,
        wh_ratio_clip: float = 0.016,
    ) -> None:
        self.max_shape, self.means, self.stds = per_axis("max_shape", check.shape(max_shape), 2), means, stds
        self.wh_ratio_clip = wh_ratio_clip

    def _decoded(self, anchors: Tensor, deltas: Tensor) -> Tensor:
        (origin, unit), limit = _centres_and_sizes(anchors), abs(math.log(self.wh_ratio_clip))
        deltas = deltas * constant(self.stds) + constant(self.means)
        centre, reach = origin + unit * deltas[:, :2], (unit * E.exp(clamp(deltas[:, 2:], -limit, limit)) - 1) / 2
        return clamp(cat([centre - reach, centre + reach], 1), 0, constant(self.max_shape[::-1] * 2))

    def __call__(self, anchor_box: Tensor, deltas: Tensor) -> Tensor:
        return in_single(self._decoded, _rows(anchor_box), _rows(deltas))


@fused
def _pixel_overlaps(rows: Tensor, columns: Tensor, of_union: bool) -> Tensor:
    return in_single(lambda a, b: overlaps(a, b, 1, of_union), rows, columns)


class IOU(Primitive):
    """The overlap of each true box (rows) and anchor (columns), over their union or for "iof" over the true box.

    Both corner pixels count.
    """

    def __init__(self, mode: str = "iou") -> None:
        self.mode = check.choice("mode", mode, ("iou", "iof"))

    def __call__(self, anchor_boxes: Tensor, gt_boxes: Tensor) -> Tensor:
        return _pixel_overlaps(_rows(gt_boxes), _rows(anchor_boxes), self.mode == "iou")


def iou(anchor_boxes: Tensor, gt_boxes: Tensor, mode: str = "iou") -> Tensor:
    """The overlap of each true box (rows) and anchor (columns), as `IOU` gives it. Both corner pixels count.

    >>> ops.iou(Tensor([[0.0, 0.0, 9.0, 9.0]]), Tensor([[0.0, 0.0, 4.0, 9.0]])).tolist()
    [[0.5]]
    """
    return IOU(mode)(anchor_boxes, gt_boxes)


class CheckValid(Primitive):
    """Whether each box lies within an image. `img_metas` is (height, width, a factor for both).

    >>> ops.CheckValid()(Tensor([[0.0, 0.0, 19.0, 9.0], [0.0, 0.0, 9.0, 19.0]]), Tensor([10.0, 20.0, 1.0])).tolist()
    [True, False]
    """

    def __call__(self, bboxes: Tensor, img_metas: Tensor) -> Tensor:
        boxes, image = _rows(bboxes), as_tensor(img_metas)
        if image.shape != (3,):
            raise check.error(ValueError, f"img_metas must be (height, width, factor), not of shape {image.shape}.")
        last_x, last_y = image[1] * image[2] - 1, image[0] * image[2] - 1
        return (boxes[:, 0] >= 0) & (boxes[:, 1] >= 0) & (boxes[:, 2] <= last_x) & (boxes[:, 3] <= last_y)


def _survivors(ranked: Tensor, iou_threshold: float) -> Tensor:
    """Which boxes no better one suppresses, where the best come first."""
    if math.isnan(iou_threshold):
        raise check.error(ValueError, "iou_threshold must be a number, not NaN.")
    return Suppress(float(iou_threshold))(E.cast(ranked, dtypes.widened(real_type(ranked))))


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Non-maximum suppression: the int64 positions of the boxes that are kept, by falling score.

    `boxes` has a row (x1, y1, x2, y2) for each score. A box is dropped if its intersection over union with a better one
    that is kept is above `iou_threshold`. Of equal scores, the earlier is the better. The number of positions depends
    on the data, so under `jit` it leaves the graph; `NMSWithMask` does not.

    >>> boxes = Tensor([[0.0, 0.0, 4.0, 4.0], [0.0, 0.0, 4.0, 5.0], [6.0, 6.0, 8.0, 8.0]])
    >>> ops.nms(boxes, Tensor([0.6, 0.9, 0.7]), 0.5).tolist()
    [1, 2]
    """
    boxes, scores = _rows(boxes), as_tensor(scores)
    if scores.shape != boxes.shape[:1]:
        raise check.error(ValueError, f"{len(boxes)} boxes need a vector of as many scores, not shape {scores.shape}.")
    order = ArgSort(0, True)(scores)
    return masked_select(order, _survivors(Take(0)(boxes, order), iou_threshold))


class NMSWithMask(Primitive):
    """Sort rows of (box, score) by falling score. Gives them, their new numbers, and which no better one suppresses."""

    def __init__(self, iou_threshold: float = 0.5) -> None:
        self.iou_threshold = iou_threshold

    def __call__(self, bboxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        ranked = gather(bboxes, argsort(_rows(bboxes, 5)[:, 4], descending=True), 0)
        return ranked, E.cast(arange(len(ranked)), dtypes.int32), _survivors(ranked[:, :4], self.iou_threshold)


def _sampled(images: Tensor, which: Tensor, points: Sequence[Tensor], margin: int, outside: float) -> Tensor:
    """Bilinear samples (boxes, rows, columns, channels) of channels-last images, for each box's ys and xs."""
    (batch, height, width, channels), neighbours, inside = images.shape, [], []
    for position, size in zip((points[0][:, :, None], points[1][:, None]), (height, width), strict=True):
        inside.append((position >= -margin) & (position <= size - 1 + margin))
        position = clamp(E.where(inside[-1], position, 0), 0, size - 1)
        low, share = E.cast(position, dtypes.int64), position - E.floor(position)
        neighbours.append([(low, 1 - share), (E.minimum(low + 1, size - 1), share)])
    pixels, first = images.reshape(batch * height * width, channels), CheckLabels(batch)(which)[:, None, None] * height
    parts = [
        gather(pixels, (first + y) * width + x, 0) * (of_y * of_x)[..., None]
        for y, of_y in neighbours[0]
        for x, of_x in neighbours[1]
    ]
    return E.where((inside[0] & inside[1])[..., None], sum(parts[1:], parts[0]), outside)


class ROIAlign(Primitive):
    """Average `sample_num` squared bilinear samples in each cell of each row of (image, box).

    `spatial_scale` takes a box to the map's pixels. With `roi_end_mode=1` its last pixel counts; with 0, it is at least
    one pixel large.
    """

    def __init__(
        self, pooled_height: int, pooled_width: int, spatial_scale: float, sample_num: int = 2, roi_end_mode: int = 1
    ) -> None:
        self.pooled_height, self.pooled_width = per_axis("the pooled size", (pooled_height, pooled_width), 2)
        self.spatial_scale, self.sample_num = spatial_scale, check.integer("sample_num", sample_num, minimum=1)
        self.roi_end_mode = check.choice("roi_end_mode", roi_end_mode, (0, 1))

    def _pooled(self, features: Tensor, rois: Tensor) -> Tensor:
        start, count = rois[:, 1:3] * self.spatial_scale, self.sample_num
        size = (rois[:, 3:] + self.roi_end_mode) * self.spatial_scale - start
        size, points = size if self.roi_end_mode else clamp(size, 1), []
        for axis, cells in ((1, self.pooled_height), (0, self.pooled_width)):
            shares = constant((np.arange(cells * count) + 0.5) / (cells * count), rois.dtype)
            points.append(start[:, axis, None] + size[:, axis, None] * shares)
        samples = _sampled(features.permute(0, 2, 3, 1), E.cast(rois[:, 0], dtypes.int64), points, 1, 0)
        samples = samples.reshape(len(rois), self.pooled_height, count, self.pooled_width, count, features.shape[1])
        return samples.mean((2, 4)).permute(0, 3, 1, 2)

    def __call__(self, features: Tensor, rois: Tensor) -> Tensor:
        check_image(features.shape, 2)
        samples = self.pooled_height * self.sample_num, self.pooled_width * self.sample_num
        check_room((len(rois), features.shape[1], *samples), dtypes.float32)
        return in_single(self._pooled, features, _rows(rois, 5))


class CropAndResize(Primitive):
    """Sample channels-last images on an even grid over each (y1, x1, y2, x2), whose numbers are shares of the image."""

    def __init__(self, method: str = "bilinear", extrapolation_value: float = 0.0) -> None:
        self.method = check.choice("method", method, ("bilinear", "nearest"))
        self.extrapolation_value = extrapolation_value

    def __call__(self, x: Tensor, boxes: Tensor, box_index: Tensor, crop_size: Any) -> Tensor:
        check_image(x.shape, 2)
        if box_index.shape != _rows(boxes).shape[:1]:
            raise check.error(ValueError, f"box_index has shape {box_index.shape}, but there are {len(boxes)} boxes.")
        boxes, points = widened(boxes), []
        for axis, count in enumerate(per_axis("crop_size", crop_size, 2)):
            shares, last = (
                constant(np.linspace(0, 1, count) if count > 1 else [0.5], boxes.dtype),
                x.shape[axis + 1] - 1,
            )
            place = (boxes[:, axis, None] * (1 - shares) + boxes[:, axis + 2, None] * shares) * last
            is_rounded = (place >= 0) & (place <= last) & (self.method == "nearest")
            points.append(E.where(is_rounded, E.floor(place + 0.5), place))
        return _sampled(widened(x), as_index(box_index), points, 0, self.extrapolation_value)


def bounding_box_encode(
    anchor_box: Tensor, groundtruth_box: Tensor, means: Sequence[float] = (0.0,) * 4, stds: Sequence[float] = (1.0,) * 4
) -> Tensor:
    """Each true box as shifts and log scales from its anchor, less `means` and over `stds`.

    >>> ops.bounding_box_encode(Tensor([[0.0, 0.0, 3.0, 3.0]]), Tensor([[2.0, 0.0, 5.0, 3.0]])).tolist()
    [[0.5, 0.0, 0.0, 0.0]]
    """
    return BoundingBoxEncode(means, stds)(anchor_box, groundtruth_box)


def bounding_box_decode(
    anchor_box: Tensor,
    deltas: Tensor,
    max_shape: Sequence[int],
    means: Sequence[float] = (0.0,) * 4,
    stds: Sequence[float] = (1.0,) * 4,
    wh_ratio_clip: float = 0.016,
) -> Tensor:
    """The inverse of `bounding_box_encode`, kept within an image of (height, width). `wh_ratio_clip` limits a scale.

    >>> ops.bounding_box_decode(Tensor([[0.0, 0.0, 3.0, 3.0]]), Tensor([[0.5, 0.0, 0.0, 0.0]]), (9, 9)).tolist()
    [[2.0, 0.0, 5.0, 3.0]]
    """
    return BoundingBoxDecode(max_shape, means, stds, wh_ratio_clip)(anchor_box, deltas)


def check_valid(bboxes: Tensor, img_metas: Tensor) -> Tensor:
    """Whether each box lies within an image. `img_metas` is (height, width, a factor for both).

    >>> ops.check_valid(Tensor([[0.0, 0.0, 9.0, 19.0]]), Tensor([10.0, 20.0, 1.0])).tolist()
    [False]
    """
    return CheckValid()(bboxes, img_metas)


def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Sequence[int],
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Sample channels-last images on an even grid over each (y1, x1, y2, x2), whose numbers are shares of the image.

    `box_indices` names each box's image. The result is (boxes, *crop_size, channels).

    >>> image = Tensor([0.0, 4.0]).reshape(1, 1, 2, 1)
    >>> ops.crop_and_resize(image, Tensor([[0.0, 0.0, 1.0, 0.5]]), Tensor([0]), (1, 3)).flatten().tolist()
    [0.0, 1.0, 2.0]
    """
    return CropAndResize(method, extrapolation_value)(image, boxes, box_indices, crop_size)


class NonMaxSuppressionV3(Primitive):
    """`ops.nms` of the boxes that score above `score_threshold`, as at most `max_output_size` int32 positions.

    A box may be given by any two opposite corners. The number of positions depends on data, so it leaves a graph.

    >>> boxes = Tensor([[4.0, 4.0, 0.0, 0.0], [0.0, 0.0, 4.0, 5.0], [6.0, 6.0, 8.0, 8.0]])
    >>> ops.NonMaxSuppressionV3()(boxes, Tensor([0.6, 0.9, 0.1]), 5, 0.5, 0.2).tolist()
    [1]
    """

    def __call__(
        self, boxes: Tensor, scores: Tensor, max_output_size: Any, iou_threshold: Any, score_threshold: Any
    ) -> Tensor:
        first, second = _rows(boxes)[:, :2], boxes[:, 2:]
        if scores.shape != boxes.shape[:1]:
            raise check.error(ValueError, f"{len(boxes)} boxes need as many scores, not shape {scores.shape}.")
        ordered = cat([E.minimum(first, second), E.maximum(first, second)], 1)
        entrants = masked_select(arange(len(boxes)), scores > float(score_threshold))
        kept = nms(ordered[entrants], scores[entrants], check.real("iou_threshold", float(iou_threshold), 0, 1))
        return E.cast(entrants[kept[: check.integer("max_output_size", max_output_size, minimum=0)]], dtypes.int32)


class CombinedNonMaxSuppression(Primitive):
    """`NonMaxSuppressionV3` for each image and class, and then the best `max_total_size` of each image.

    `scores` is (batch, boxes, classes), and `boxes` is (batch, boxes, 1 or classes, 4). It gives boxes, their scores
    and their classes, all padded with zeros, and the number of real ones. `clip_boxes` limits corners to [0, 1]. With
    `pad_per_class`, the results are no longer than all classes can fill. It leaves a graph.

    >>> found = ops.CombinedNonMaxSuppression()(ops.ones((1, 1, 1, 4)), Tensor([[[0.25, 0.5]]]), 1, 3, 0.5, 0.0)
    >>> [part.tolist() for part in found[1:]]
    [[[0.5, 0.25, 0.0]], [[1.0, 0.0, 0.0]], [2]]
    """

    def __init__(self, pad_per_class: bool = False, clip_boxes: bool = True) -> None:
        self.pad_per_class, self.clip_boxes = pad_per_class, clip_boxes

    def _of_image(self, boxes: Tensor, scores: Tensor, length: int, limits: Sequence[Any]) -> tuple[Tensor, ...]:
        kept = [NonMaxSuppressionV3()(boxes[:, at], scores[:, at], *limits) for at in range(scores.shape[1])]
        rows, classes = cat(kept), constant(np.repeat(np.arange(len(kept)), [len(each) for each in kept]))
        best = argsort(scores[rows, classes], descending=True)[:length]
        rows, classes, spare = rows[best], classes[best], length - len(best)
        corners = clamp(boxes[rows, classes], 0, 1) if self.clip_boxes else boxes[rows, classes]
        labels = [pad(each, (0, spare)) for each in (scores[rows, classes], E.cast(classes, scores.dtype))]
        return pad(corners, (0, 0, 0, spare)), *labels, constant(len(best), dtypes.int32)

    def __call__(
        self, boxes: Tensor, scores: Tensor, max_output_size_per_class: Any, max_total_size: Any, iou_threshold: Any,
        score_threshold: Any,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        if scores.ndim != 3 or boxes.shape not in ((*scores.shape, 4), (*scores.shape[:2], 1, 4)) or not len(scores):
            raise check.error(ValueError, f"boxes of shape {boxes.shape} do not suit scores of shape {scores.shape}.")
        most = check.integer("max_output_size_per_class", max_output_size_per_class, minimum=1)
        length = check.integer("max_total_size", max_total_size, minimum=1)
        length = min(length, most * scores.shape[2]) if self.pad_per_class else length
        boxes, limits = E.broadcast(boxes, (*scores.shape, 4)), (most, iou_threshold, score_threshold)
        found = [self._of_image(boxes[at], scores[at], length, limits) for at in range(len(scores))]
        return tuple([stack(parts) for parts in zip(*found, strict=True)])
