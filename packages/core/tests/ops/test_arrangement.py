"""Shapes, joining, gathering, products and new tensors."""

import numpy as np
import pytest
from op_table import Case, assert_close, table

import sporo as ms
import sporo.numpy as mnp
from sporo import Tensor, ops

X, M = (2, 3, 4), (3, 4)
INDEX = np.int32([[2, 0], [-1, 2]])
ALONG = np.int64([[3, 0, 0], [1, 2, 3]])
DISTINCT = np.int64([[3, 0], [1, 2]])
POINTS = np.int32([[0, 1], [1, 2], [0, 1]])
MASK = np.array([True, False, True, True])
RANGE = np.arange(6).reshape(2, 3)


def written(x, index, values, add=False):
    x = x.copy()
    np.add.at(x, index, values) if add else x.__setitem__(index, values)
    return x


def same(name, function, *inputs, **options):
    """An expression that NumPy reads as we do."""
    return Case(name, function, list(inputs), function, **options)


def like_numpy(name, function, *inputs, **options):
    return Case(f"numpy.{name}", lambda *x: function(mnp, *x), list(inputs), lambda *x: function(np, *x), **options)


def einsum(equation, *shapes):
    return Case(equation, lambda *x: ops.einsum(equation, *x), list(shapes), lambda *x: np.einsum(equation, *x))


def pad(mode, numpy_mode):
    def expect(x):
        return np.pad(x, [(0, 0), (0, 2), (2, 1)], numpy_mode)

    return Case(f"pad {mode}", lambda x: ops.pad(x, (2, 1, 0, 2), mode), [X], expect)


SHAPES = [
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
    Case("tril", lambda x: ops.tril(x, 1), [X], lambda x: np.tril(x, 1)),
    Case("triu", lambda x: ops.triu(x, -1), [M], lambda x: np.triu(x, -1)),
    Case("diag", ops.diag, [(3,)], np.diag),
]
GATHERS = [
    Case("gather", lambda x, i: ops.gather(x, i, 1), [X, INDEX], lambda x, i: x.take(i, 1)),
    Case(
        "gather in step",
        lambda x, i: ops.gather(x, i, 2, 1),
        [X, ALONG],
        lambda x, i: np.stack([x[n].take(i[n], 1) for n in range(2)]),
    ),
    Case("index_select", lambda x, i: ops.index_select(x, 2, i), [X, ALONG[0]], lambda x, i: x[..., i]),
    Case("gather_elements", lambda x, i: x.gather(1, i), [M, ALONG], lambda x, i: np.take_along_axis(x[:2], i, 1)),
    Case("gather_nd", ops.gather_nd, [X, POINTS], lambda x, i: x[i[:, 0], i[:, 1]]),
    Case(
        "scatter",
        lambda x, i, v: ops.scatter(x, 1, i, v),
        [M, DISTINCT, (2, 3)],
        lambda x, i, v: written(x, ([[0], [1]], i), v[:, :2]),
    ),
    Case(
        "scatter add",
        lambda x, i, v: ops.tensor_scatter_elements(x, i, v, 1, "add"),
        [M, ALONG, (2, 3)],
        lambda x, i, v: written(x, ([[0], [1]], i), v, add=True),
    ),
    Case("update, twice", ops.tensor_scatter_update, [X, POINTS, (3, 4)], lambda x, i, v: written(x, tuple(i.T), v)),
    Case(
        "scatter_nd",
        lambda i, v: ops.scatter_nd(i, v, (2, 3)),
        [POINTS, (3,)],
        lambda i, v: written(np.zeros((2, 3)), tuple(i.T), v, add=True),
    ),
    Case("one_hot", lambda i: ops.one_hot(i, 4), [ALONG], lambda i: np.eye(4)[i], ms.int64),
    Case("one_hot axis", lambda i: ops.one_hot(i, 3, 2.0, -1.0, 0), [ALONG[0]], lambda i: np.eye(4)[:3, i] * 3 - 1),
    Case("embedding", ops.embedding, [ALONG, (4, 2)], lambda i, w: w[i]),
    Case("masked_select", ops.masked_select, [M, MASK], lambda x, m: x[:, m].ravel(), compiles=False),
    Case("nonzero", ops.nonzero, [RANGE % 2], np.argwhere, ms.int64, compiles=False),
    Case("unique", ops.unique, [ALONG.ravel()], lambda _: [[3, 0, 1, 2], [0, 1, 1, 2, 3, 0]], compiles=False),
]
PRODUCTS = [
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
]
NUMPY = [
    like_numpy("concatenate", lambda xp, x: xp.concatenate([x, x[:1]], None), M),
    like_numpy("stack", lambda xp, x, y: xp.stack([x, y], 1), M, M),
    like_numpy("split", lambda xp, x: xp.split(x, [1, 3], 1), M),
    like_numpy("roll", lambda xp, x: xp.roll(x, 1, (0, 1)), M),
    like_numpy("tile", lambda xp, x: xp.tile(x, 2), M),
    like_numpy("reshape", lambda xp, x: xp.reshape(x, (-1, 6)), M),
    like_numpy("tensordot", lambda xp, x, y: xp.tensordot(x, y, ([2, 0], [0, 1])), X, (4, 2)),
    like_numpy("where", lambda xp, m, x: xp.where(m, x, 2.0), MASK, M),
]
test_table = table(SHAPES + GATHERS + PRODUCTS + NUMPY)


@pytest.mark.parametrize(
    ("make", "want"),
    [
        (lambda: ops.zeros((2, 1)), np.zeros((2, 1), np.float32)),
        (lambda: ops.ones(2, ms.uint8), np.ones(2, np.uint8)),
        (lambda: ops.full((2,), 1), np.int64([1, 1])),
        (lambda: ops.full((2,), 1.25), np.float32([1.25, 1.25])),
        (lambda: ops.fill(ms.float16, (), 3), np.float16(3)),
        (lambda: ops.full_like(Tensor([1, 2]), 5, dtype=ms.int8), np.int8([5, 5])),
        (lambda: ops.eye(2, 3, ms.int32), np.eye(2, 3, dtype=np.int32)),
        (lambda: ops.arange(5, 0, -2), np.int64([5, 3, 1])),
        (lambda: ops.arange(1.0, step=0.25), np.float32([0, 0.25, 0.5, 0.75])),
        (lambda: ops.linspace(1, 2, 5), np.linspace(1, 2, 5, dtype=np.float32)),
        (lambda: ops.tuple_to_array((1, 2)), np.int32([1, 2])),
        (lambda: mnp.array([1, 2], ndmin=2), np.int32([[1, 2]])),
        (lambda: mnp.asarray([1.5]), np.float32([1.5])),
        (lambda: mnp.arange(3), np.int32([0, 1, 2])),
        (lambda: mnp.eye(2, 3, 1), np.eye(2, 3, 1, np.float32)),
        (lambda: mnp.full((2, 2), [1, 2]), np.int32([[1, 2], [1, 2]])),
        (lambda: mnp.linspace([0, 1], 2, 2, False, axis=1), np.float32([[0, 1], [1, 1.5]])),
    ],
)
def test_new_tensor(make, want):
    for run in (make, ms.jit(make)):
        np.testing.assert_array_equal(run().asnumpy(), want, strict=True)


def test_a_compiled_function_makes_a_new_tensor_each_call():
    make = ms.jit(lambda: Tensor([1.0, 2.0]))
    make()[0] = 9
    make()[1] = 9
    assert make().tolist() == [1, 2]


def test_embedding_options():
    ids, table = Tensor([0, 1, 1]), Tensor([[3.0, 4.0], [0.3, 0.4], [30.0, 40.0]])
    assert ms.grad(lambda w: ops.embedding(ids, w, padding_idx=0))(table).tolist() == [[0, 0], [2, 2], [0, 0]]
    assert ms.grad(lambda w: ops.embedding(ids, w, scale_grad_by_freq=True))(table).tolist() == [[1, 1], [1, 1], [0, 0]]
    assert_close(ops.embedding(ids, table, max_norm=1.0)[0], np.array([0.6, 0.8]))
    assert_close(table, np.array([[0.6, 0.8], [0.3, 0.4], [30, 40]]))
