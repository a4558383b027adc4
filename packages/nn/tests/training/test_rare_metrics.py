"""Curves, rates, distances between outlines, and measures of likeness, against SciPy and the definitions."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, spatial, stats

from sporo import Tensor, nn, train

seeded = settings(max_examples=30, deadline=None, derandomize=True, database=None)
SEEDS = st.integers(0, 1000)


def scored(metric, *batches):
    for batch in batches:
        metric.update(*batch)
    return metric.eval()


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


@seeded
@given(SEEDS)
def test_the_area_under_roc_is_the_chance_of_ranking_a_pair_right(seed):
    random = np.random.default_rng(seed)
    scores, labels = random.random((20, 3)).round(1), np.arange(20) % 3
    curves = scored(train.ROC(3), (scores[:7], labels[:7]), (scores[7:], np.eye(3)[labels[7:]]))
    for label, (fpr, tpr, thresholds) in enumerate(zip(*curves, strict=True)):
        ours, others = scores[labels == label, label], scores[labels != label, label]
        assert train.auc(fpr, tpr) == pytest.approx(
            stats.mannwhitneyu(ours, others).statistic / ours.size / others.size
        )
        np.testing.assert_allclose(tpr, (ours >= thresholds[:, None]).mean(1))
        np.testing.assert_array_equal(train.ROC(pos_label=label)(scores[:, label], labels)[0], fpr)
    assert train.auc([1, 0.5, 0], [1, 1, 0]) == train.auc([0.5, 1, 0], [1, 1, 0], reorder=True) == 0.75


TP, FP, TN, FN = 5, 2, 7, 3
TPR, TNR, PPV, NPV = TP / 8, TN / 9, TP / 7, TN / 10
RATES = {
    "tpr": TPR, "specificity": TNR, "precision": PPV, "npv": NPV, "miss rate": 1 - TPR, "fall_out": 1 - TNR,
    "fdr": 1 - PPV, "for": 1 - NPV, "pt": (math.sqrt(TPR * (1 - TNR)) + TNR - 1) / (TPR + TNR - 1), "threat score": 0.5,
    "Accuracy": 12 / 17, "ba": (TPR + TNR) / 2, "f1 score": stats.hmean([TPR, PPV]), "fm": stats.gmean([TPR, PPV]),
    "mcc": math.sqrt((TPR + TNR - 1) * (PPV + NPV - 1)), "informedness": TPR + TNR - 1, "markedness": PPV + NPV - 1,
}  # fmt: skip


@pytest.mark.parametrize("name", RATES)
def test_rates(name):
    predicted, true = (np.eye(2)[np.repeat(each, [TP, FP, TN, FN])] for each in ([1, 1, 0, 0], [1, 0, 0, 1]))
    found = scored(train.ConfusionMatrixMetric(metric_name=name), (predicted[:4], true[:4]), (predicted[4:], true[4:]))
    assert found.tolist() == pytest.approx([RATES[name]])


def test_rates_of_each_sample_skip_what_has_nothing_to_count():
    predicted, true = [[[1, 0], [1, 1]], [[0, 0], [0, 0]]], [[[1, 1], [1, 1]], [[0, 0], [1, 0]]]
    expected = {
        "mean": 0.375,
        "sum": 1.5,
        "mean_batch": [0.5, 0.5],
        "sum_channel": [1.5, 0],
        "none": [[0.5, 1], [np.nan, 0]],
    }
    for decrease, rates in expected.items():
        np.testing.assert_array_equal(train.ConfusionMatrixMetric(False, "tpr", True, decrease)(predicted, true), rates)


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


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: train.Dice()([[1, 0]], [[1]]), r"Dice: the shapes \(1, 2\) and \(1, 1\)"),
        (lambda: train.HausdorffDistance()([0], [0], 1), "neither map holds the label 1"),
        (lambda: train.HausdorffDistance(percentile=101), "percentile"),
        (lambda: train.ROC()([0.1, 0.2], [1, 1]), "both of class 1 and of another"),
        (lambda: train.ROC(4)(np.ones((2, 3)), [0, 1]), r"shape \(2, 3\)"),
        (lambda: train.auc([0, 1, 0.5], [0, 1, 1]), "reorder=True"),
        (lambda: train.ConfusionMatrixMetric()([[0.3, 0.7]], [[0, 1]]), "only 0 and 1"),
        (lambda: train.BleuScore()([["a"]], [[]]), "one or more references"),
        (lambda: train.OcclusionSensitivity(b_box=[0, 9])(nn.Identity(), np.ones((1, 3)), 0), "b_box"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("name", ["dice", "roc", "bleu_score", "hausdorff_distance", "confusion_matrix_metric"])
def test_nothing_to_score(name):
    with pytest.raises(RuntimeError, match="call update before eval"):
        train.get_metric_fn(name).eval()
