"""Losses and checks for signs and for lists of labels."""

import numpy as np
from op_table import Case, assert_close, brief_table, normal

from sporo import Tensor, bool_, ops

LISTS = np.array([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 1, 2, -1]])


def multilabel(x, lists):
    losses = []
    for scores, row in zip(x, lists.tolist(), strict=True):
        true = row[: [*row, -1].index(-1)]
        losses.append(sum(max(1 - scores[j] + scores[i], 0) for j in true for i in range(4) if i not in true) / 4)
    return np.array(losses)


def triplet(*rows):
    near, far = (np.abs(rows[0] - other + 1e-6).sum(1) for other in rows[1:])
    return np.maximum(near - far + 2, 0).sum()


CASES = [
    Case(
        "soft_margin_loss",
        ops.SoftMarginLoss(),
        [(2, 3), np.sign(normal(2, 3))],
        lambda x, y: np.logaddexp(0, -x * y).mean(),
    ),
    Case("multilabel_margin_loss", lambda x, y: ops.multilabel_margin_loss(x, y, "none"), [(3, 4), LISTS], multilabel),
    Case("TripletMarginLoss", lambda *x: ops.TripletMarginLoss(1, reduction="sum")(*x, 2.0), [(2, 3)] * 3, triplet),
    Case(
        "intopk",
        ops.InTopK(2),
        [(5, 4), np.array([0, 1, 2, 3, 4])],
        lambda x, y: (x.argsort()[:, 2:] == y[:, None]).any(1),
        bool_,
    ),
]
test_losses = brief_table(CASES)


def test_the_operator_marks_the_true_classes():
    marks = ops.MultilabelMarginLoss()(ops.zeros((3, 4)), Tensor(LISTS))[1]
    assert marks.tolist() == [[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 1, 0]]


def test_a_multilabel_margin_needs_no_table_of_all_pairs():
    classes = 200000
    labels = ops.where(ops.arange(classes) < 1000, ops.arange(classes), -1)
    assert ops.multilabel_margin_loss(ops.zeros(classes), labels).item() == 1000 * (classes - 1000) / classes


def test_a_multilabel_margin_of_scores_that_are_not_finite():
    scores = Tensor([[0, np.nan, 0], [np.nan, 0, 0], [0, -np.inf, 0.5], [np.inf, 0, 0], [0, np.inf, 0]])
    losses = ops.multilabel_margin_loss(scores, Tensor([[0, -1, -1]] * 5), "none")
    np.testing.assert_array_equal(losses.asnumpy(), [np.nan, np.nan, 0.5, 0, np.inf])


def test_a_sequence_with_no_labels_costs_its_blanks():
    losses, _ = ops.CTCLoss()(ops.zeros((4, 2, 5)), Tensor([[0, 0]]), Tensor([1]), Tensor([1, 3]))
    assert_close(losses, np.log(5) * np.array([1, 3]))
