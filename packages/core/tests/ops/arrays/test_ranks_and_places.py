"""Picking values by their rank or their place."""

import numpy as np
from op_table import Case, brief_table

from sporo import bool_, ops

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
