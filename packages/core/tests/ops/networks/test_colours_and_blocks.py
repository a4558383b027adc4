"""Colour spaces, and moving blocks of pixels."""

import colorsys

import numpy as np
from op_table import Case, assert_close, between, brief_table, normal

from sporo import Tensor, ops

PIXELS = between(0, 1, 2, 4, 3)


def each_pixel(function):
    return lambda image: np.apply_along_axis(lambda pixel: function(*pixel), -1, image)


def adjusted(turn, scale):
    def pixel(*rgb):
        hue, saturation, value = colorsys.rgb_to_hsv(*rgb)
        return colorsys.hsv_to_rgb((hue + turn) % 1, min(saturation * scale, 1), value)

    return each_pixel(pixel)


def woven(x):
    out = np.zeros((1, 1, 4, 3))
    for row, column in np.ndindex(2, 3):
        out[0, :, row::2, column::3] = x[3 * row + column]
    return out[..., 1:, :2]


def volume_patches(x):
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 1, 2), (2, 3, 4))
    return windows.transpose(0, 5, 6, 7, 1, 2, 3, 4).reshape(1, 8, 1, 2, 2)


CASES = [
    Case("RGBToHSV", ops.RGBToHSV(), [PIXELS], each_pixel(colorsys.rgb_to_hsv)),
    Case("AdjustHue", lambda x: ops.AdjustHue()(x, -0.3), [PIXELS], adjusted(-0.3, 1)),
    Case("batch_to_space_nd", ops.BatchToSpaceND((2, 3), [[1, 0], [0, 1]]), [(6, 1, 2, 1)], woven),
    Case("ExtractVolumePatches", ops.ExtractVolumePatches((2, 1, 2), 1, "VALID"), [(1, 2, 2, 2, 3)], volume_patches),
]
test_images = brief_table(CASES)


def test_greys_and_pure_colours_keep_their_values():
    corners = np.array(list(np.ndindex(3, 3, 3))) / 2
    hsv = ops.RGBToHSV()(Tensor(corners))
    assert_close([hsv, ops.HSVToRGB()(hsv)], [each_pixel(colorsys.rgb_to_hsv)(corners), corners])
    assert_close(ops.AdjustSaturation()(Tensor(corners), 1.5), adjusted(0, 1.5)(corners))


def test_batch_to_space_undoes_space_to_batch():
    x, margins = normal(2, 3, 3, 5), [[1, 0], [2, 1]]
    assert_close(ops.BatchToSpace(2, margins)(ops.SpaceToBatch(2, margins)(Tensor(x))), x)


def test_combined_suppression_works_by_class_and_then_by_score():
    boxes = Tensor([[[[0, 0, 0.5, 0.5]], [[0, 0, 0.5, 0.6]], [[0.6, 0.6, 2, 2]]]])
    scores = Tensor([[[0.9, 0.1], [0.8, 0.7], [0.3, 0.2]]])
    corners = np.array([[[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.6], [0.6, 0.6, 1, 1], [0, 0, 0, 0]]])
    want = [corners, np.array([[0.9, 0.7, 0.3, 0]]), np.array([[0, 1, 0, 0]]), np.array([3])]
    assert_close(ops.CombinedNonMaxSuppression(pad_per_class=True)(boxes, scores, 2, 5, 0.5, Tensor(0.2)), want)
