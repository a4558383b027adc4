"""The rates of a confusion matrix, against their definitions."""

import math

import numpy as np
import pytest
from metric_tools import scored
from scipy import stats

from sporo import train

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
