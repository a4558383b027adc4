"""Measures of likeness, against SciPy and their definitions."""

import itertools
import math

import numpy as np
import pytest
from metric_tools import scored
from scipy import spatial

from sporo import Tensor, nn, train


def test_dice_bleu_and_cosine():
    assert scored(train.Dice(), ([[1, 0.5]], [[1, 0]]), ([[0, 1]], [[0, 1]])) == pytest.approx((2 / 2.25 + 1) / 2, 1e-4)
    references = [["a", "b", "b", "c", "d"], ["x"] * 9]
    # "a" is clipped to one match, and the nearer reference is one word longer.
    assert train.BleuScore(2)([["a", "a", "b", "c"]], [references]) == pytest.approx(
        math.exp(1 - 5 / 4) * (3 / 4 * 2 / 3) ** 0.5
    )
    assert [train.BleuScore(2, smooth)([["b", "a"]], [[["a", "b"]]]) for smooth in (False, True)] == [
        0,
        pytest.approx(0.5**0.5),
    ]
    rows = np.random.default_rng(0).normal(size=(4, 3))
    cosines = 1 - spatial.distance.cdist(rows, rows, "cosine")
    np.testing.assert_allclose(train.CosineSimilarity(reduction="sum")(rows), cosines.sum(1) - 1)


def test_occlusion_of_a_linear_network():
    image, weight = np.random.default_rng(0).normal(size=(2, 1, 3, 4)).astype(np.float32)
    net = nn.SequentialCell(nn.Flatten(), nn.Dense(12, 1, Tensor(weight.reshape(1, 12))))
    shares = (weight * (image - 0.5))[0]
    expected = [
        shares[max(i - 1, 0) : i + 1, max(j - 1, 0) : j + 1].sum() for i, j in itertools.product([1, 2], range(4))
    ]
    found = train.OcclusionSensitivity(0.5, 1, 3, [1, 2, -1, -1])(net, image, 0)
    np.testing.assert_allclose(found, np.reshape(expected, (2, 4)), atol=1e-5)
