"""Bounding boxes and the regions that they mark."""

import numpy as np
import pytest
from op_table import Case, brief_table
from scipy import ndimage

import sporo as ms
from sporo import Tensor, _native, ops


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


def test_nms_keeps_a_box_whose_only_rival_was_dropped():
    chain = tensor([[0, 0, 10, 1], [3, 0, 13, 1], [6, 0, 16, 1], [6, 0, 16, 1]])  # neighbours overlap by 7 / 13
    kept = ops.nms(chain, tensor([3, 2, 1, 1]), 0.5)
    assert (kept.tolist(), kept.dtype) == ([0, 2], ms.int64)
    assert ops.nms(chain.half(), tensor([1, 3, 2, 2]), 0.5).tolist() == [1]
    assert ops.nms(chain.int(), tensor([1, 3, 2, 2]), 0.6).tolist() == [1, 2, 0]
    assert ops.nms(chain[:0], tensor([]), 0.5).shape == (0,)
    with pytest.raises(ValueError, match="nms: 4 boxes need a vector of as many scores"):
        ops.nms(chain, tensor([1]), 0.5)


def test_nms_takes_memory_in_proportion_to_the_boxes():
    corners = np.random.default_rng(0).uniform(0, 300, (3000, 2))
    rows = tensor(np.hstack([corners, corners + 30, corners[:, :1]]))
    _native.reset_peak_memory()
    before = _native.memory_stats()["in_use"]
    ranked, _, is_kept = ops.NMSWithMask(0.3)(rows)
    assert rows[ops.nms(rows[:, :4], rows[:, 4], 0.3)].tolist() == ranked[is_kept].tolist()
    assert _native.memory_stats()["peak"] - before < 1000 * len(rows)
