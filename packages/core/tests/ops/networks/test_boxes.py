"""Bounding boxes and the regions that they mark."""

import numpy as np
from op_table import Case, brief_table
from scipy import ndimage

import sporo as ms
from sporo import Tensor, ops


def tensor(array):
    return Tensor(array, ms.float32)


ANCHORS, BOXES = np.array([[0.0, 0, 3, 1], [2, 1, 5, 6]]), np.array([[1.5, 0.5, 4.5, 3.5], [2.5, 2, 7.5, 5.5]])


def encoded(anchors, boxes):
    (unit, origin), (size, centre) = ((x[:, 2:] - x[:, :2] + 1, (x[:, 2:] + x[:, :2]) / 2) for x in (anchors, boxes))
    return (np.c_[(centre - origin) / unit, np.log(size / unit)] - 0.5) / 2


def sampled(image, ys, xs):
    return ndimage.map_coordinates(image, np.meshgrid(ys, xs, indexing="ij"), order=1, mode="nearest")


def aligned(x):
    samples = sampled(x[1, 0], 0.5 + 1.5 * (np.arange(2) + 0.5) / 2, 0.25 + 2.25 * (np.arange(4) + 0.5) / 4)
    return samples.reshape(1, 1, 1, 2, 2, 2).mean((3, 5))


CROP, SCALED = tensor([[0.1, 0.2, 0.9, 1.4]]), ((0.5,) * 4, (2.0,) * 4)

CASES = [
    Case("BoundingBoxEncode", ops.BoundingBoxEncode(*SCALED), [ANCHORS, BOXES], encoded),
    Case(
        "BoundingBoxDecode",
        lambda a, b: ops.BoundingBoxDecode((5, 8), *SCALED)(a, ops.BoundingBoxEncode(*SCALED)(a, b)),
        [ANCHORS, BOXES],
        lambda a, b: np.minimum(b, [8, 5, 8, 5]),
    ),
    Case("IOU", ops.IOU(), [ANCHORS + 0.25, BOXES[:1]], lambda *_: np.array([[4.8125 / 19.1875, 10.5625 / 29.4375]])),
    Case(
        "ROIAlign", lambda x: ops.ROIAlign(1, 2, 0.5)(x, Tensor([[1, 0.5, 1, 4, 3]], x.dtype)), [(2, 1, 3, 3)], aligned
    ),
    Case(
        "CropAndResize",
        lambda x: ops.CropAndResize("bilinear", 7)(x, CROP, Tensor([0]), (2, 3)).astype(x.dtype),
        [(1, 3, 3, 1)],
        lambda x: np.c_[sampled(x[0, ..., 0], [0.2, 1.8], [0.4, 1.6]), [7, 7]][None, ..., None],
    ),
]
test_brief_table = brief_table(CASES)
