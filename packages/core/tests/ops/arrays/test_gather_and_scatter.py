"""Reading and putting elements at given positions."""

import numpy as np
import pytest
from op_table import Case, assert_close, brief_table, table

import sporo as ms
from sporo import Parameter, Tensor, ops

X, M = (2, 3, 4), (3, 4)
INDEX = np.int32([[2, 0], [-1, 2]])
ALONG = np.int64([[3, 0, 0], [1, 2, 3]])
DISTINCT = np.int64([[3, 0], [1, 2]])
POINTS = np.int32([[0, 1], [1, 2], [0, 1]])
SMALL = (2, 3)
ROWS, PLACES = np.int32([1, 0, 1]), np.int32([[1], [0], [1]])
IDS, COLUMNS = np.int32([2, 0, -1, 2]), np.array([True, False, True])


def written(x, index, values, add=False):
    x = x.copy()
    np.add.at(x, index, values) if add else x.__setitem__(index, values)
    return x


def writing(index, ufunc=None):
    def expect(x, *rest):
        x = x.copy()
        place = index(*rest[:-1]) if callable(index) else index
        ufunc.at(x, place, rest[-1]) if ufunc else x.__setitem__(place, rest[-1])
        return x

    return expect


def by_rows(index):
    return index.ravel()


def segments(ufunc, start):
    return lambda x, ids: writing(ids[ids >= 0], ufunc)(np.full((3, 2), start), x[ids >= 0])


CASES = [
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
]
test_table = table(CASES)

BRIEF = [
    Case("tensor_scatter_max", ops.tensor_scatter_max, [SMALL, PLACES, (3, 3)], writing(by_rows, np.maximum)),
    Case("tensor_scatter_min", ops.tensor_scatter_min, [SMALL, PLACES, (3, 3)], writing(by_rows, np.minimum)),
    Case("tensor_scatter_sub", ops.tensor_scatter_sub, [SMALL, PLACES, (3, 3)], writing(by_rows, np.subtract)),
    Case(
        "scatter_add", lambda x, *rest: ops.scatter_add(x * 1, *rest), [SMALL, ROWS, (3, 3)], writing(by_rows, np.add)
    ),
    Case("scatter_update", lambda x, *rest: ops.scatter_update(x * 1, *rest), [SMALL, ROWS, (3, 3)], writing(by_rows)),
    Case(
        "index_add",
        lambda x, *rest: ops.index_add(x * 1, *rest, 1),
        [SMALL, ROWS, SMALL],
        writing(lambda i: (slice(None), i), np.add),
    ),
    Case(
        "index_fill",
        lambda x, i, y: ops.index_fill(x, -1, i, y),
        [SMALL, ROWS, ()],
        writing(lambda i: (slice(None), i)),
    ),
    Case(
        "index_put",
        lambda x, i, y: x.index_put([i, i], y, True),
        [SMALL, ROWS, (1,)],
        writing(lambda i: (i, i), np.add),
    ),
    Case("select_scatter", lambda x, y: ops.select_scatter(x, y, 1, -1), [SMALL, (2,)], writing(np.s_[:, -1])),
    Case("slice_scatter", lambda x, y: ops.slice_scatter(x, y, 1, step=2), [SMALL, (2, 2)], writing(np.s_[:, ::2])),
    Case(
        "masked_scatter",
        Tensor.masked_scatter,
        [SMALL, COLUMNS, (5,)],
        lambda x, m, y: writing(np.s_[:, m])(x, y[:4].reshape(2, 2)),
    ),
    Case("segment sum", lambda x, i: ops.unsorted_segment_sum(x, i, 3), [(4, 2), IDS], segments(np.add, 0.0)),
    Case("segment prod", lambda x, i: ops.UnsortedSegmentProd()(x, i, 3), [(4, 2), IDS], segments(np.multiply, 1.0)),
    Case(
        "segment max",
        lambda x, i: ops.UnsortedSegmentMax()(x, i, 3)[::2],
        [(4, 2), IDS],
        lambda *x: segments(np.maximum, -9.0)(*x)[::2],
    ),
    Case(
        "segment min",
        lambda x, i: ops.UnsortedSegmentMin()(x, i, 3)[::2],
        [(4, 2), IDS],
        lambda *x: segments(np.minimum, 9.0)(*x)[::2],
    ),
]
test_brief_table = brief_table(BRIEF)


def test_embedding_options():
    ids, table = Tensor([0, 1, 1]), Tensor([[3.0, 4.0], [0.3, 0.4], [30.0, 40.0]])
    assert ms.grad(lambda w: ops.embedding(ids, w, padding_idx=0))(table).tolist() == [[0, 0], [2, 2], [0, 0]]
    assert ms.grad(lambda w: ops.embedding(ids, w, scale_grad_by_freq=True))(table).tolist() == [[1, 1], [1, 1], [0, 0]]
    assert_close(ops.embedding(ids, table, max_norm=1.0)[0], np.array([0.6, 0.8]))
    assert_close(table, np.array([[0.6, 0.8], [0.3, 0.4], [30, 40]]))


def test_which_writes_reach_their_operand(wrap):
    p, x, rows, ones = Parameter(ops.zeros(2)), ops.zeros(2), Tensor([1]), ops.ones(1)
    wrap(lambda: (ops.scatter_add(p, rows, ones), ops.index_add(p, rows, ones, 0), ops.index_add(x, rows, ones, 0)))()
    assert (p.tolist(), x.tolist()) == ([0, 2], [0, 1])
    matrix = ops.zeros((2, 2))
    matrix.diagonal().fill_(1)
    assert matrix.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("dtype", [ms.float16, ms.bfloat16])
@pytest.mark.parametrize(("shape", "axis"), [((30_000,), 0), ((900, 40), 0), ((5, 900, 8), 1), ((20, 3), 0)])
@pytest.mark.parametrize("count", [0, 1, 150])
def test_halves_that_are_added_to_one_entry_are_rounded_once(count, shape, axis, dtype):
    rng, before = np.random.default_rng(count), (slice(None),) * axis
    x, index = rng.integers(-250, 250, shape).astype(float), rng.integers(-9, 9, count) * 2
    updates = rng.integers(0, 250, x[(*before, index)].shape).astype(float)
    expected = x.copy()
    np.add.at(expected, (*before, index), updates)
    given = Tensor(x, dtype), Tensor(index), Tensor(updates, dtype)

    def added(x, index, updates):
        return x.copy().index_add(index, updates, axis) if axis else x.index_put([index], updates, True)

    for function in (added, added, added, ms.jit(added)):
        np.testing.assert_array_equal(function(*given).float(), Tensor(expected, ms.float32).astype(dtype).float())
        if count:
            with pytest.raises(IndexError, match=f"index {shape[axis]} is outside"):
                function(given[0], given[1] * 0 + shape[axis], given[2])


@pytest.mark.parametrize("count", [2**15 - 1, 2**16 + 5])
def test_the_last_of_many_writes_to_a_place_gets_its_gradient(count):
    index = Tensor(np.arange(count)[None] % 4)
    slope = ms.grad(lambda updates: ops.scatter(ops.zeros((1, 4)), 1, index, updates).sum())(ops.ones((1, count)))
    np.testing.assert_array_equal(slope[0], np.arange(count) >= count - 4)
