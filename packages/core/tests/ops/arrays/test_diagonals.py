"""Diagonals and triangles."""

import numpy as np
from op_table import Case, brief_table, table

from sporo import ops

X, M = (2, 3, 4), (3, 4)
SMALL, BLOCK = (2, 3), (2, 3, 2)


def written(index, ufunc=None):
    def expect(x, *rest):
        x = x.copy()
        place = index(*rest[:-1]) if callable(index) else index
        ufunc.at(x, place, rest[-1]) if ufunc else x.__setitem__(place, rest[-1])
        return x

    return expect


def embedded(x):
    return np.stack([np.diag(row, -1) for row in x], 1)


CASES = [
    Case("tril", lambda x: ops.tril(x, 1), [X], lambda x: np.tril(x, 1)),
    Case("triu", lambda x: ops.triu(x, -1), [M], lambda x: np.triu(x, -1)),
    Case("diag", ops.diag, [(3,)], np.diag),
]
test_table = table(CASES)

BRIEF = [
    Case("diagonal", lambda x: ops.diagonal(x, -1, 1, 0), [BLOCK], lambda x: x.diagonal(-1, 1, 0)),
    Case("no diagonal", lambda x: ops.diagonal(x, 4), [SMALL], lambda x: x.diagonal(4)),
    Case("diag_embed", lambda x: ops.diag_embed(x, -1, 0, 2), [(2, 2)], embedded),
    Case("diagonal_scatter", lambda x, y: ops.diagonal_scatter(x, y, 1), [SMALL, (2,)], written(([0, 1], [1, 2]))),
    Case("vander", lambda x: ops.vander(x, 4), [np.array([0, -1.5, 2])], lambda x: np.vander(x, 4)),
]
test_brief_table = brief_table(BRIEF)
