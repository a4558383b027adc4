"""Deformable convolution and attention, against sums written out."""

import itertools

import numpy as np
import pytest
from op_table import Case, assert_close, between, brief_table, normal
from scipy import ndimage

from sporo import Tensor, ops


def read(image, y, x):
    return ndimage.map_coordinates(image, [[y], [x]], order=1, mode="grid-constant")[0]


def convolved(x, weight, offsets, bias):
    """For two groups of both kinds, strides (2, 1), dilations (1, 2) and padding (1, 0, 0, 1)."""
    shifts, out = offsets.reshape(3, 2, 2, 2, 2, 2), np.zeros((2, 2, 2))
    for group, i, j, row, column in itertools.product(range(2), repeat=5):
        dx, dy, mask = shifts[:, group, i, j, row, column]
        sample = read(x[0, group], 2 * row + i - 1 + dy, column + 2 * j + dx)
        out[group, row, column] += weight[group, 0, i, j] * sample * mask
    return out[None] + bias[:, None, None]


def attended(value, locations, weight):
    out = np.zeros((1, 2, 2, 2))
    for query, head, level, point, item in itertools.product(range(2), repeat=5):
        image = value[0, :6, head, item].reshape(2, 3) if level == 0 else value[0, 6:, head, item].reshape(1, 2)
        y, x = locations[0, query, head, level, point, ::-1] * image.shape - 0.5
        out[0, query, head, item] += weight[0, query, head, level, point] * read(image, y, x)
    return out.reshape(1, 2, 4)


CASES = [
    Case(
        "deformable_conv2d",
        lambda x, w, o, b: ops.deformable_conv2d(x, w, o, (2, 2), (1, 1, 2, 1), (1, 0, 0, 1), b, (1, 1, 1, 2), 2, 2),
        [(1, 2, 3, 3), (2, 1, 2, 2), (1, 24, 2, 2), (2,)],
        convolved,
    ),
    Case(
        "multi_scale_deformable_attn_function",
        lambda v, at, w: ops.multi_scale_deformable_attn_function(v, [[2, 3], [1, 2]], [0, 6], at, w),
        [(1, 8, 2, 2), between(-0.1, 1.1, 1, 2, 2, 2, 2, 2), (1, 2, 2, 2, 2)],
        attended,
    ),
]
test_deformable = brief_table(CASES)


def test_the_operator_lays_the_windows_side_by_side():
    x, weight, offsets = Tensor(normal(2, 2, 4, 5)), Tensor(normal(3, 2, 2, 3)), Tensor(normal(2, 18, 3, 3))
    spread = ops.DeformableOffsets((1, 1, 1, 1), (0, 0, 0, 0), (2, 3))(x, offsets)
    assert_close(ops.conv2d(spread, weight, stride=(2, 3)), ops.deformable_conv2d(x, weight, offsets, (2, 3), 1, 0))


def test_offsets_of_another_shape_are_refused():
    with pytest.raises(ValueError, match=r"offsets of shape \(1, 12, 2, 2\)"):
        ops.deformable_conv2d(ops.ones((1, 1, 3, 3)), ops.ones((1, 1, 2, 2)), ops.ones((1, 8, 2, 2)), (2, 2), 1, 0)
