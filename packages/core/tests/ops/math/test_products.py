"""Products of matrices and vectors, and einsum."""

import ml_dtypes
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


@pytest.mark.parametrize(
    ("left", "right"),
    [((10, 15), (15, 10)), ((2, 1, 3, 4), (5, 4, 2)), ((3, 0), (0, 2)), ((0, 2), (2, 2)), ((4,), (4,))],
)
def test_small_products_of_int64_are_exact_and_wrap(left, right):
    a, b = (np.random.default_rng(len(shape)).integers(-(2**62), 2**62, shape) for shape in (left, right))
    for _ in range(55):  # the last calls are compiled
        np.testing.assert_array_equal(ops.matmul(Tensor(a), Tensor(b)), a @ b, strict=True)
    if a.ndim == 2:
        bias = np.arange(right[1])
        np.testing.assert_array_equal(ops.dense(Tensor(a), Tensor(b).T, Tensor(bias)), a @ b + bias, strict=True)


def whole_numbers(seed, *shape):
    """Their sums are exact in float32, in any order, and not in bfloat16."""
    return np.random.default_rng(seed).integers(-99, 100, shape).astype(float)


def rounded(x):
    return x.astype(np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)


@pytest.mark.parametrize("wrap", [lambda function: function, ms.jit], ids=["PyNative", "jit"])
@pytest.mark.parametrize("turned", ["", "a", "b", "ab"])
@pytest.mark.parametrize(
    ("left", "right"),
    [((16, 16), (16, 16)), ((37, 131), (131, 70)), ((3, 1, 20, 18), (2, 18, 17)), ((2, 50, 33), (33, 40))],
)
def test_products_of_bfloat16_are_summed_in_float32_and_rounded_once(left, right, turned, wrap):
    def tensor(x, is_turned):
        return Tensor(x.mT.copy(), ms.bfloat16).mT if is_turned else Tensor(x, ms.bfloat16)

    a, b, bias = whole_numbers(0, *left), whole_numbers(1, *right), whole_numbers(2, right[-1])
    x, y = tensor(a, "a" in turned), tensor(b, "b" in turned)
    found = wrap(ops.matmul)(x, y)
    assert found.dtype is ms.bfloat16
    np.testing.assert_array_equal(found.float(), rounded(a @ b))
    if b.ndim == 2:
        np.testing.assert_array_equal(wrap(ops.dense)(x, y.T, tensor(bias, False)).float(), rounded(a @ b + bias))
        slope = wrap(ms.grad(lambda y: (x @ y).sum()))(y)
        np.testing.assert_array_equal(slope.float(), rounded(a.reshape(-1, left[-1]).sum(0)[:, None] + 0 * b))


@pytest.mark.parametrize(
    ("first", "second"), [(2.0**-130, 2.0**100), (2.0**90, 2.0**-133), (2.0**-70, 2.0**-60), (np.inf, 1), (np.nan, 0)]
)
def test_products_of_bfloat16_keep_subnormal_and_special_values(first, second):
    a, b = np.zeros((20, 21)), np.ones((21, 22))
    a[3, 20], b[20] = first, second
    found = Tensor(a, ms.bfloat16) @ Tensor(b, ms.bfloat16)
    np.testing.assert_array_equal(found.float(), np.outer(np.where(np.arange(20) == 3, first, 0), b[20]))
