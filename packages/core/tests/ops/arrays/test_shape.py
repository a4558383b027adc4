"""Reshaping, reordering, joining, splitting and padding."""

import itertools

import numpy as np
from op_table import Case, brief_table, table
from scipy import linalg

from sporo import ops

X, M = (2, 3, 4), (3, 4)
V, SMALL, BLOCK = (3,), (2, 3), (2, 3, 2)


def same(name, function, *inputs, **options):
    """An expression that NumPy reads as we do."""
    return Case(name, function, list(inputs), function, **options)


def pad(mode, numpy_mode):
    def expect(x):
        return np.pad(x, [(0, 0), (0, 2), (2, 1)], numpy_mode)

    return Case(f"pad {mode}", lambda x: ops.pad(x, (2, 1, 0, 2), mode), [X], expect)


CASES = [
    same("reshape", lambda x: x.reshape(4, -1), X),
    same("T", lambda x: x.T, X),
    same("permutation", lambda x: x.transpose((1, 2, 0)).reshape(-1, 2), X),
    same("swapaxes", lambda x: x.swapaxes(0, -1), X),
    same("ravel", lambda x: x.ravel(), X),
    same("flatten F", lambda x: x.flatten("F"), X),
    Case("transpose two", lambda x: x.transpose(0, 1), [X], lambda x: x.swapaxes(0, 1)),
    Case("flatten", ops.flatten, [X], lambda x: x.reshape(2, 12)),
    Case("flatten a part", lambda x: x.flatten(0, 1), [X], lambda x: x.reshape(6, 4)),
    Case("squeeze", lambda x: ops.squeeze(x, (0, 1)), [(1, 3, 1)], lambda x: x[0]),
    Case("unsqueeze", lambda x: ops.expand_dims(x.unsqueeze(-1), 1), [M], lambda x: x[:, None, :, None]),
    Case("movedim", lambda x: ops.movedim(x, (0, 1), (2, 0)), [X], lambda x: np.moveaxis(x, (0, 1), (2, 0))),
    Case("flip", lambda x: ops.flip(x, (0, 2)), [X], lambda x: np.flip(x, (0, 2))),
    Case("broadcast_to", lambda x: ops.broadcast_to(x, (2, -1, 4)), [(3, 1)], lambda x: np.broadcast_to(x, X)),
    Case("tile", lambda x: ops.tile(x, (2, 1, 2)), [M], lambda x: np.tile(x, (2, 1, 2))),
    Case("repeat", lambda x: x.repeat(2, 3), [(2,)], lambda x: np.tile(x, (2, 3))),
    Case("repeat_interleave", lambda x: ops.repeat_interleave(x, 2, 1), [X], lambda x: x.repeat(2, 1)),
    Case("uneven repeats", lambda x: x.repeat_interleave([1, 0, 3], 0), [M], lambda x: x.repeat([1, 0, 3], 0)),
    Case("meshgrid", ops.meshgrid, [(2,), (3,), (2,)], np.meshgrid),
    Case("meshgrid ij", lambda *x: ops.meshgrid(*x, indexing="ij"), [(2,), (3,)], lambda a, b: np.meshgrid(b, a)[::-1]),
    Case("cat", lambda x, y: ops.cat([x, y, x], -2), [X, (2, 1, 4)], lambda x, y: np.concatenate([x, y, x], 1)),
    Case("stack", lambda *x: ops.stack(x, -1), [M, M], lambda *x: np.stack(x, -1)),
    Case("split", lambda x: ops.split(x, 3, 2), [X], lambda x: np.split(x, [3], 2)),
    Case("split sizes", lambda x: x.split([1, 0, 2], 1), [X], lambda x: np.split(x, [1, 1], 1)),
    Case("Split", ops.Split(2, 2), [X], lambda x: np.split(x, 2, 2)),
    Case("chunk", lambda x: ops.chunk(x, 2, 1), [X], lambda x: np.split(x, [2], 1)),
    Case("unbind", lambda x: ops.unbind(x, 1), [X], lambda x: list(x.swapaxes(0, 1))),
    Case("narrow", lambda x: ops.narrow(x, 2, -3, 2), [X], lambda x: x[..., 1:3]),
    Case("slice", lambda x: ops.slice(x, (0, 1, 2), (1, -1, 2)), [X], lambda x: x[:1, 1:, 2:]),
    Case(
        "strided_slice",
        lambda x: ops.strided_slice(x, (1, 0, 0, 3), (2, 0, 0, 0), (1, 1, 1, -2), 0, 8, 4, 2, 1),
        [X],
        lambda x: x[1, None, ..., 3::-2],
    ),
    Case("roll", lambda x: ops.roll(x, (1, -5), (1, 2)), [X], lambda x: np.roll(x, (1, -5), (1, 2))),
    Case("roll flat", lambda x: ops.roll(x, 5), [M], lambda x: np.roll(x, 5)),
    pad("constant", "constant"),
    pad("reflect", "reflect"),
    pad("replicate", "edge"),
    pad("circular", "wrap"),
    Case("pad cuts", lambda x: ops.pad(x, (-1, 2), value=7), [M], lambda x: np.c_[x[:, 1:], np.full((3, 2), 7)]),
    Case("Pad", ops.Pad(((1, 0), (0, 2))), [M], lambda x: np.pad(x, ((1, 0), (0, 2)))),
]
test_table = table(CASES)

BRIEF = [
    *[
        Case(name, getattr(ops, name), [SMALL], getattr(np, name))
        for name in ("fliplr", "flipud", "ravel", "trace", "diagflat")
    ],
    *[Case(f"atleast_{n}d", getattr(ops, f"atleast_{n}d"), [V], getattr(np, f"atleast_{n}d")) for n in (1, 2, 3)],
    *[
        Case(name, lambda *x, name=name: getattr(ops, name)(x), [V, V], lambda *x, name=name: getattr(np, name)(x))
        for name in ("hstack", "vstack", "dstack", "column_stack")
    ],
    *[
        Case(f"rot90 {k}", lambda x, k=k: ops.rot90(x, k, (2, 1)), [BLOCK], lambda x, k=k: np.rot90(x, k, (2, 1)))
        for k in (1, 2, -1)
    ],
    Case("adjoint", ops.adjoint, [BLOCK], lambda x: x.swapaxes(1, 2)),
    Case("tensor_split", lambda x: ops.tensor_split(x, 3), [(5,)], lambda x: np.array_split(x, 3)),
    Case("hsplit", lambda x: ops.hsplit(x, [1, -1, 9]), [SMALL], lambda x: np.hsplit(x, [1, -1, 9])),
    Case("vsplit", lambda x: ops.vsplit(x, 2), [SMALL], lambda x: np.vsplit(x, 2)),
    Case("dsplit", lambda x: ops.dsplit(x, 2), [BLOCK], lambda x: np.dsplit(x, 2)),
    Case("block_diag", ops.block_diag, [SMALL, (2,), ()], linalg.block_diag),
    Case("cartesian_prod", ops.cartesian_prod, [V, (2,)], lambda *x: np.array(list(itertools.product(*x)))),
    Case("combinations", ops.combinations, [V], lambda x: np.array(list(itertools.combinations(x, 2)))),
    Case(
        "mirror_pad",
        lambda x: ops.mirror_pad(x, [[2, 0], [1, 3]], "SYMMETRIC"),
        [SMALL],
        lambda x: np.pad(x, [[2, 0], [1, 3]], "symmetric"),
    ),
]
test_brief_table = brief_table(BRIEF)
