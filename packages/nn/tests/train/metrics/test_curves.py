"""ROC curves and the area under them, against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from metric_tools import SEEDS, scored, seeded
from scipy import stats

from sporo import train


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
