"""Distances between outlines, against SciPy."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metric_tools import SEEDS, seeded
from scipy import ndimage, spatial

from sporo import Tensor, train


@seeded
@given(
    SEEDS, st.lists(st.integers(2, 7), min_size=1, max_size=3), st.sampled_from(["euclidean", "chessboard", "taxicab"])
)
def test_distances_between_outlines(seed, shape, kind):
    maps = np.random.default_rng(seed).choice([0, 2, 5], (2, *shape), p=[0.2, 0.7, 0.1])
    maps.reshape(2, -1)[:, seed % 2] = 2
    ours, theirs = (np.argwhere(ndimage.binary_erosion(mask) ^ mask) for mask in maps == 2)
    table = spatial.distance.cdist(ours, theirs, {"chessboard": "chebyshev", "taxicab": "cityblock"}.get(kind, kind))
    there, back = table.min(1), table.min(0)
    expected = {
        train.HausdorffDistance(kind): max(there.max(), back.max()),
        train.HausdorffDistance(kind, 75, directed=True, crop=False): np.percentile(there, 75),
        train.MeanSurfaceDistance(False, kind): there.mean(),
        train.MeanSurfaceDistance(True, kind): (there.mean() + back.mean()) / 2,
        train.RootMeanSquareDistance(False, kind): np.sqrt((there**2).mean()),
    }
    assert [metric(Tensor(maps[0]), maps[1], 2) for metric in expected] == pytest.approx(list(expected.values()))


def test_a_missed_object_is_infinitely_far():
    assert (
        train.HausdorffDistance(percentile=95)([0, 0], [0, 1], 1)
        == train.MeanSurfaceDistance()([0, 0], [0, 1], 1)
        == math.inf
    )
