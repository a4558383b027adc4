"""Input that a metric cannot score is an error that names the cause."""

import numpy as np
import pytest

from sporo import nn, train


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
