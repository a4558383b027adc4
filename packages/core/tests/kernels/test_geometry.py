"""Distances and non-maximum suppression, against their definitions."""

import numpy as np
import pytest
from kernel_tools import on_each_instruction_set, run

from sporo import _native

SIZES = [(1, 1, 1, 1), (2, 5, 67, 3), (1, 70, 9, 301), (1, 3, 300, 5), (2, 3, 4, 0), (1, 0, 4, 2), (2, 4, 0, 2)]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-13)])
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_distances_and_pulls_of_points_far_from_the_origin(sizes, dtype, tolerance, order):
    (batch, m, n, depth), rng = sizes, np.random.default_rng(0)
    a, b = ((1000 + rng.standard_normal((batch, count, depth))).astype(dtype) for count in (m, n))
    if min(m, n, depth) > 2:
        b[0, 0], a[0, 1, 0] = a[0, 0], np.nan
    gaps, weights = a[:, :, None].astype(np.float64) - b[:, None], rng.standard_normal((batch, m, n)).astype(dtype)
    for found in on_each_instruction_set(
        lambda: _native.distances(dtype, *sizes, order), [a, b], (weights.shape, dtype)
    ):
        np.testing.assert_allclose(found, (abs(gaps) ** order).sum(3) ** (1 / order), tolerance)
    expected = ((gaps if order == 2 else np.sign(gaps)) * weights[..., None]).sum(2)
    for turned, given in enumerate([weights, weights.swapaxes(1, 2)]):
        for found in on_each_instruction_set(
            lambda turned=turned: _native.pulls(dtype, *sizes, order, bool(turned)), [a, b, given], (a.shape, dtype)
        ):
            np.testing.assert_allclose(found, expected, tolerance, 20 * tolerance)


def greedy(boxes, threshold):
    areas, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), np.zeros(len(boxes), bool)
    for at, box in enumerate(boxes):
        common = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(1)
        with np.errstate(invalid="ignore"):
            kept[at] = not (kept & (common / (areas + areas[at] - common) > threshold)).any()
    return kept


@pytest.mark.parametrize("threshold", [0.0, 0.25, 0.5, 1.0])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [0, 1, 37, 500])
def test_suppress(count, dtype, threshold):
    rng = np.random.default_rng(count)
    corners = rng.integers(0, 20, (count, 2))  # whole numbers, so that boxes repeat and overlaps meet the threshold
    boxes = np.hstack([corners, corners + rng.integers(0, 7, (count, 2))]).astype(dtype)
    boxes[5::50, 1] = np.nan
    kept = run(_native.suppress(dtype, count, threshold), [boxes], ((count,), bool))
    np.testing.assert_array_equal(kept, greedy(boxes, threshold))
