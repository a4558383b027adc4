"""Products of matrices and vectors, and einsum."""

import numpy as np
import pytest
from op_table import Case, brief_table, normal, table

import sporo as ms
from sporo import Tensor, ops

X, M = (2, 3, 4), (3, 4)
RANGE = np.arange(6).reshape(2, 3)
REGULAR = normal(2, 2, 2) / 2 + 2 * np.eye(2)
SQUARE, TALL, WIDE, V = normal(3, 3) / 2 + 2 * np.eye(3), normal(3, 2), normal(2, 3), (3,)


def same(name, function, *inputs, **options):
    """An expression that NumPy reads as we do."""
    return Case(name, function, list(inputs), function, **options)


def einsum(equation, *shapes):
    return Case(equation, lambda *x: ops.einsum(equation, *x), list(shapes), lambda *x: np.einsum(equation, *x))


CASES = [
    same("matmul", lambda a, b: a @ b, M, (4, 2)),
    same("matmul batches", lambda a, b: a @ b, (2, 1, 2, 3), (3, 3, 2)),
    same("matmul by a matrix", lambda a, b: a @ b, X, (4, 2)),
    same("vector by batches", lambda a, b: a @ b, (3,), X),
    same("vectors", lambda a, b: a @ b, (3,), (3,)),
    same("int matmul", lambda a: a @ a.T, RANGE, dtype=ms.int64),
    Case("MatMul", ops.MatMul(True, True), [M, (2, 3)], lambda a, b: a.T @ b.T),
    Case("bmm", ops.bmm, [X, (2, 4, 2)], np.matmul),
    Case("dense", ops.dense, [X, (2, 4), (2,)], lambda x, w, b: x @ w.T + b),
    Case("bias_add", ops.bias_add, [X, (3,)], lambda x, b: x + b[:, None]),
    Case("BiasAdd NHWC", ops.BiasAdd("NHWC"), [(1, 2, 2, 3), (3,)], np.add),
    Case("outer", ops.outer, [(2,), (3,)], np.outer),
    Case("dot", ops.dot, [(2, 3), X], np.dot),
    einsum("ij,jk->ik", M, (4, 2)),
    einsum("bij, bkj", X, (2, 2, 4)),
    einsum("...ij,...j->...i", X, (4,)),
    einsum("ii->i", (3, 3)),
    einsum("iji", (2, 3, 2)),
    einsum("i,j,ij->j", (3,), (4,), M),
    einsum("bi,bi->b", (1, 4), M),
    einsum("ij,ij->", (3, 1), (1, 4)),
    einsum("ii,i->i", (1, 1), (3,)),
    einsum("ab,cd,bc,d->a", (2, 3), (4, 2), M, (2,)),
]
test_table = table(CASES)

BRIEF = [
    Case("addmm", lambda *x: ops.addmm(*x, beta=2, alpha=3), [(2,), WIDE, TALL], lambda x, a, b: 2 * x + 3 * a @ b),
    Case("baddbmm", lambda *x: ops.baddbmm(*x, 0, 3), [(1,), REGULAR, REGULAR], lambda x, a, b: 3 * a @ b),
    Case("addbmm", ops.addbmm, [(2,), REGULAR, (2, 2, 2)], lambda x, a, b: x + (a @ b).sum(0)),
    Case("addmv", ops.addmv, [(2,), WIDE, V], lambda x, a, b: x + a @ b),
    Case("addr", ops.addr, [WIDE, (2,), V], lambda x, a, b: x + np.outer(a, b)),
    Case("inner", ops.inner, [WIDE, SQUARE], np.inner),
    Case("vecdot", ops.vecdot, [WIDE, V], lambda x, y: x @ y),
    Case("kron", ops.kron, [(2,), WIDE], np.kron),
    Case("cross", ops.cross, [TALL, (3, 1)], lambda x, y: np.cross(x, y, axis=0)),
]
test_brief_table = brief_table(BRIEF)


@pytest.mark.parametrize(("dtype", "top"), [("int8", 127), ("int32", 300), ("int32", 2**22), ("int64", 2**40)])
def test_large_products_of_integers_are_exact_and_wrap(dtype, top):
    a, b = np.random.default_rng(0).integers(-top, top, (2, 40, 40)).astype(dtype)
    np.testing.assert_array_equal(ops.matmul(Tensor(a), Tensor(b)), a @ b, strict=True)
    np.testing.assert_array_equal(ops.dense(Tensor(a), Tensor(b), Tensor(a[0])), a @ b.T + a[0], strict=True)
