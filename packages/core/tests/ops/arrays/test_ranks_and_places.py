"""Picking values by their rank or their place."""

import numpy as np
import pytest
from op_table import Case, brief_table

from sporo import Tensor, bool_, int8, ops

CASES = [
    Case("kthvalue", lambda x: x.kthvalue(2, 0), [(4, 3)], lambda x: (np.sort(x, 0)[1], x.argsort(0)[1])),
    Case("NthElement", lambda x: ops.NthElement(True)(x, 1), [(2, 4)], lambda x: np.sort(x)[:, -2]),
    Case("take", ops.take, [(2, 3), np.array([[5, -6], [1, 1]])], np.take),
    Case("approximate_equal", ops.ApproximateEqual(0.7), [(2, 3), (3,)], lambda x, y: abs(x - y) < 0.7, bool_),
    Case(
        "triangular with a unit diagonal",
        lambda b, a: b.triangular_solve(a, False, True, True),
        [(2, 3, 2), (3, 3)],
        lambda b, a: (np.linalg.solve(np.tril(a, -1).T + np.eye(3), b), np.stack([a, a])),
    ),
]
test_picks = brief_table(CASES)


def test_integers_far_apart_are_not_approximately_equal():
    assert ops.approximate_equal(Tensor([-100, 1], int8), Tensor([100, 2], int8), 2.0).tolist() == [False, True]


def test_a_confusion_matrix_keeps_fractional_weights_or_refuses_them():
    given = Tensor([0, 0]), Tensor([1, 1]), Tensor([0.5, 0.25])
    assert ops.ConfusionMatrix(2, "float32")(*given).tolist() == [[0, 0.75], [0, 0]]
    with pytest.raises(TypeError, match="Int32 cannot hold"):
        ops.ConfusionMatrix(2)(*given)
