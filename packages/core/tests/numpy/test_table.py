"""Functions of `sporo.numpy` that go through every check of an op."""

import numpy as np
from op_table import Case, table

import sporo.numpy as mnp

X, M = (2, 3, 4), (3, 4)
MASK = np.array([True, False, True, True])


def like_numpy(name, function, *inputs, **options):
    return Case(f"numpy.{name}", lambda *x: function(mnp, *x), list(inputs), lambda *x: function(np, *x), **options)


CASES = [
    like_numpy("concatenate", lambda xp, x: xp.concatenate([x, x[:1]], None), M),
    like_numpy("stack", lambda xp, x, y: xp.stack([x, y], 1), M, M),
    like_numpy("split", lambda xp, x: xp.split(x, [1, 3], 1), M),
    like_numpy("roll", lambda xp, x: xp.roll(x, 1, (0, 1)), M),
    like_numpy("tile", lambda xp, x: xp.tile(x, 2), M),
    like_numpy("reshape", lambda xp, x: xp.reshape(x, (-1, 6)), M),
    like_numpy("tensordot", lambda xp, x, y: xp.tensordot(x, y, ([2, 0], [0, 1])), X, (4, 2)),
    like_numpy("where", lambda xp, m, x: xp.where(m, x, 2.0), MASK, M),
]
test_table = table(CASES)
