"""Sparse tensors, against SciPy's and against their dense forms."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from op_table import Case, assert_close, brief_table, normal

import sporo as ms
from sporo import Tensor, ops
from sporo.ops._sparse import elementwise

PLACES = np.array([[2, 1], [0, 3], [2, 1], [0, 0], [1, 2]])  # in no order, with one twice
POINTERS, COLUMNS, ROWS = np.array([0, 2, 2, 5]), np.array([1, 3, 0, 1, 2]), np.array([0, 0, 2, 2, 2])
V, SHAPE = (5,), (3, 4)


def coo(values):
    return ms.COOTensor(Tensor(PLACES), values, SHAPE)


def csr(values):
    return ms.CSRTensor(Tensor(POINTERS), Tensor(COLUMNS), values, (*SHAPE, *values.shape[1:]))


def of_coo(values):
    return scipy.sparse.coo_array((values, PLACES.T), SHAPE).toarray()


def of_csr(values):
    return scipy.sparse.csr_array((values, COLUMNS, POINTERS), SHAPE).toarray()


def matmul(**options):
    return lambda v, x: ops.SparseTensorDenseMatmul(**options)(Tensor(PLACES), v, SHAPE, x)


CASES = [
    Case("COOTensor.to_dense", lambda v: coo(v).to_dense(), [V], of_coo),
    Case("CSRTensor.to_dense", lambda v: ops.csr_to_dense(csr(v)), [V], of_csr),
    Case("CSR of vectors", lambda v: csr(v).to_dense(), [(5, 2)], lambda v: np.stack([of_csr(x) for x in v.T], 2)),
    Case("COO @ matrix", lambda v, x: coo(v) @ x, [V, (4, 3)], lambda v, x: of_coo(v) @ x),
    Case("csr_mm", lambda v, x: ops.csr_mm(csr(v), x, True), [V, (3, 2)], lambda v, x: of_csr(v).T @ x),
    Case("csr_mv", lambda v, x: ops.csr_mv(csr(v), x), [V, (4, 1)], lambda v, x: of_csr(v) @ x),
    Case("adjoints", matmul(adjoint_st=True, adjoint_dt=True), [V, (2, 3)], lambda v, x: of_coo(v).T @ x.T),
    Case("csr_mul", lambda v, x: ops.csr_mul(csr(v), x).to_dense(), [V, (4,)], lambda v, x: of_csr(v) * x),
    Case("csr_div", lambda v, x: ops.csr_div(csr(v), x * x + 1), [V, (3, 1)], lambda v, x: v / (x[ROWS, 0] ** 2 + 1)),
    Case("csr_gather", lambda x: ops.csr_gather(POINTERS, COLUMNS, x, SHAPE), [SHAPE], lambda x: x[ROWS, COLUMNS]),
    Case("csr_reduce_sum", lambda v: ops.csr_reduce_sum(csr(v), -1), [V], lambda v: of_csr(v).sum(1, keepdims=True)),
    Case("CSRTensor.sum", lambda v: csr(v).sum(0), [V], lambda v: of_csr(v).sum(0, keepdims=True)),
    Case("COO - dense", lambda v, x: coo(v) - x, [V, SHAPE], lambda v, x: of_coo(v) - x),
    Case("to_csr", lambda v: ops.csr_to_coo(coo(v).to_csr()).to_dense(), [V], of_coo),
    Case(
        "csr_softmax",
        lambda v: ops.csr_softmax(csr(v), v.dtype).values,
        [V],
        lambda v: np.concatenate([scipy.special.softmax(row) for row in (v[:2], v[2:])]),
    ),
    Case(
        "coo_concat",
        lambda v: ops.coo_concat([coo(v), -coo(v)], -1).to_dense(),
        [V],
        lambda v: np.hstack([of_coo(v), -of_coo(v)]),
    ),
    Case(
        "SparseTensorDenseAdd",
        lambda v, x: ops.SparseTensorDenseAdd()(Tensor(PLACES), v, SHAPE, x),
        [V, SHAPE],
        lambda v, x: of_coo(v) + x,
    ),
    Case(
        "csr_add",
        lambda v, w: ops.csr_add(csr(v), coo(w).to_csr(), 2, Tensor(-1)).to_dense(),
        [V, V],
        lambda v, w: 2 * of_csr(v) - of_coo(w),
    ),
    Case(
        "CSR @ CSR",
        lambda v, w: ops.csr_mm(csr(v), coo(w).to_csr(), trans_b=True).to_dense(),
        [V, V],
        lambda v, w: of_csr(v) @ of_coo(w).T,
    ),
    Case(
        "sparse_segment_mean",
        lambda x: ops.sparse_segment_mean(x, Tensor([2, 0, 0]), Tensor([0, 0, 2])),
        [(3, 2, 2)],
        lambda x: np.stack([(x[2] + x[0]) / 2, 0 * x[0], x[0]]),
    ),
]
test_table = brief_table(CASES)


def random_matrix(rng, shape):
    return scipy.sparse.random_array(shape, density=rng.choice([0, 0.1, 0.7]), rng=rng, dtype=np.float32).tocsr()


def from_scipy(matrix):
    return ms.CSRTensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape)


def assert_parts(ours, theirs):
    theirs.sort_indices()
    assert_close(list(ours.to_tuple()[:3]), [theirs.indptr, theirs.indices, theirs.data])
    assert ours.shape == theirs.shape


@pytest.mark.parametrize("seed", range(12))
def test_random_matrices_have_scipys_parts(seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.integers(1, 9, 3).tolist()
    a, b, c = random_matrix(rng, (m, k)), random_matrix(rng, (m, k)), random_matrix(rng, (k, n))
    assert_parts(Tensor(a.toarray()).to_csr(), a)
    assert_parts(from_scipy(a) + from_scipy(b), a + b)
    assert_parts(from_scipy(a) @ from_scipy(c), a @ c)
    assert_close(Tensor(a.toarray()).to_coo().indices, np.argwhere(a.toarray()))
    assert_close(ops.coo2csr(ops.csr2coo(Tensor(a.indptr), a.nnz), m), a.indptr)


@pytest.mark.parametrize("name", elementwise.__all__)
def test_an_elementwise_function_changes_only_the_stored_values(name):
    values = Tensor([0.5, 0.25, -0.75, 1.5, np.inf])
    x = {"coo": coo, "csr": csr}[name[:3]](values)
    found = getattr(ops, name)(x)
    np.testing.assert_array_equal(found.values, getattr(ops, name[4:])(values))
    assert (type(found), found.indices.tolist()) == (type(x), x.indices.tolist())


def test_coalescing_needs_no_flat_positions():
    huge = 2**40
    x = ms.COOTensor([[huge - 1, 5], [2**24, 0], [huge - 1, 5], [0, 0]], [1, 2, 3, 4], (huge, huge)).coalesce()
    assert (x.indices.tolist(), x.values.tolist()) == ([[0, 0], [2**24, 0], [huge - 1, 5]], [4, 2, 4])


def test_a_sum_drops_what_is_below_the_threshold_but_not_nan():
    x = ms.COOTensor([[0], [1], [2]], [1.0, -3.0, np.nan], (4,))
    assert ops.coo_add(x, x, Tensor(6.0)).indices.tolist() == [[1], [2]]


def test_a_slice_is_cut_off_at_the_ends():
    parts = ops.SparseSlice()(Tensor(PLACES), ops.arange(5), Tensor(SHAPE), Tensor([1, 1]), Tensor([9, 1]))
    assert [each.tolist() for each in parts] == [[[1, 0], [1, 0]], [0, 2], [2, 1]]


def test_rows_add_up():
    x = ops.make_row_tensor(Tensor([2, 0]), Tensor([[1, 2], [3, 4]]), (3, 2))
    total = ops.row_tensor_add(x, ms.RowTensor(row_tensor=x))
    assert (total.indices.tolist(), total.values.tolist(), total.dense_shape) == ([0, 2], [[6, 8], [2, 4]], (3, 2))


def test_other_matrices_of_one_size_replay_one_trace():
    product = ms.jit(lambda a, x: (a @ x, a * 2))
    for seed in range(4):
        places, values, x = np.random.default_rng(seed).integers(3, size=(5, 2)), normal(5, seed=seed), normal(4, 2)
        dense = scipy.sparse.coo_array((values, places.T), SHAPE).toarray()
        result, doubled = product(ms.COOTensor(places, values, SHAPE), Tensor(x))
        assert_close([result, doubled.to_dense()], [dense @ x, 2 * dense])
    assert product.cache.trace_count == 1


@pytest.mark.parametrize("wrap", [lambda f: f, ms.jit])
def test_derivatives_keep_the_indices(wrap):
    x, weights = csr(Tensor(normal(5))), normal(*SHAPE)
    slope = wrap(ms.grad(lambda x: (x.to_dense() * Tensor(weights)).sum()))(x)
    assert_close(slope.to_dense(), of_csr(weights[ROWS, COLUMNS]))
    tangent = ms.jvp(lambda v: csr(v * 3), x.values, ops.ones(5, ms.float64))[1]
    assert_close(tangent.to_dense(), of_csr(np.full(5, 3.0)))
    assert_close(ops.clip_by_value(x, 0, 0.5).to_dense(), of_csr(normal(5).clip(0, 0.5)))


def test_a_compiled_function_follows_the_matrix_that_it_reads():
    held = {"matrix": csr(ops.ones(5))}
    total = ms.jit(lambda x: (held["matrix"] @ x).sum())
    assert total(ops.ones(4)) == 5
    held["matrix"].values[0] = 3
    assert total(ops.ones(4)) == 7
    held["matrix"] = coo(ops.zeros(5))
    assert total(ops.ones(4)) == 0


def test_it_can_be_copied_pickled_and_printed():
    x = csr(ops.arange(5))
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), ms.CSRTensor(csr_tensor=x)):
        twin.values[0] = 9
        assert (twin.to_dense()[0, 1], x.to_dense()[0, 1]) == (9, 0)
    assert repr(x).startswith("CSRTensor(shape=[3, 4], dtype=Int64, indptr=Tensor(shape=[4]")


@pytest.mark.parametrize(
    ("kind", "pattern", "call"),
    [
        (IndexError, r"index 3 is outside \[0, 3\)", lambda: ms.COOTensor([[3, 0]], [1], SHAPE)),
        (IndexError, r"index -1 is outside", lambda: ms.CSRTensor([0, 1], [-1], [1], (1, 1))),
        (TypeError, "COOTensor: indices must be integers", lambda: ms.COOTensor([[0.0, 0.0]], [1], SHAPE)),
        (ValueError, r"COOTensor: the values have shape \(2,\)", lambda: ms.COOTensor([[0, 0]], [1, 2], SHAPE)),
        (ValueError, "a coordinate for each axis", lambda: ms.COOTensor([[0]], [1], SHAPE)),
        (ValueError, "CSRTensor: indptr must start at 0", lambda: ms.CSRTensor([0, 2, 1], [0], [1], (2, 2))),
        (ValueError, "indptr must start at 0", lambda: ms.CSRTensor([1, 1], [0], [1], (1, 2))),
        (ValueError, "indptr must start at 0", lambda: ms.CSRTensor([0, 0], [0], [1], (1, 2))),
        (ValueError, "indptr has 2 items", lambda: ms.CSRTensor([0, 1], [0], [1], (2, 2))),
        (ValueError, r"shapes \(3, 4\) and \(3, 2\)", lambda: csr(ops.ones(5)).mm(ops.ones((3, 2)))),
        (ValueError, "does not broadcast", lambda: csr(ops.ones(5)) * ops.ones((2, 3, 4))),
        (ValueError, "one class and shape", lambda: csr(ops.ones(5)) + coo(ops.ones(5))),
        (TypeError, "coo_abs: expected a COOTensor, not CSRTensor", lambda: ops.coo_abs(csr(ops.ones(5)))),
        (TypeError, "CSRTensor", lambda: ops.relu(csr(ops.ones(5)))),
        (ValueError, "must be sorted", lambda: ops.coo2csr(Tensor([1, 0]), 2)),
        (ValueError, r"RowTensor: .*\(1, 2\).*\(3, 4\)", lambda: ms.RowTensor([2], ops.ones((1, 2)), (3, 4))),
    ],
)
def test_errors(kind, pattern, call):
    with pytest.raises(kind, match=pattern):
        call()


def test_an_unsigned_operand_is_subtracted():
    x, three = Tensor([[1.0, 0.0]]).to_csr(), Tensor([[3, 0]], ms.uint8)
    assert (x - three).tolist() == (x - three.to_csr()).to_dense().tolist() == [[-2, 0]]


def test_a_numpy_array_may_stand_on_the_left():
    x, dense = Tensor([[2.0, 0.0]]).to_coo(), np.float32([[3, 4]])
    assert [(dense * x).to_dense().tolist(), (dense + x).tolist(), (dense - x).tolist()] == [
        [[6, 0]],
        [[5, 4]],
        [[1, 4]],
    ]


def test_vmap_shares_a_sparse_tensor_but_does_not_map_over_it():
    x, rows = Tensor([[2.0, 0.0], [0.0, 3.0]]).to_csr(), Tensor([[1.0, 1.0], [0.0, 2.0]])
    assert ms.vmap(lambda a, b: a @ b, (None, 0))(x, rows).tolist() == [[2, 3], [0, 6]]
    with pytest.raises(TypeError, match="no axis to map. Give it None in in_axes"):
        ms.vmap(lambda a, b: a @ b)(x, rows)
    with pytest.raises(TypeError, match="out_axes"):
        ms.vmap(lambda b: x * b)(rows)
