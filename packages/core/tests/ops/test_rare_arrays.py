"""The less common ways to rearrange, write, reduce and search tensors."""

import itertools
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import Case, assert_close, between, brief_table, normal
from scipy import linalg

import sporo as ms
from sporo import Parameter, Tensor, ops

V, M, X = (3,), (2, 3), (2, 3, 2)
ROWS, PLACES = np.int32([1, 0, 1]), np.int32([[1], [0], [1]])
IDS, MASK = np.int32([2, 0, -1, 2]), np.array([True, False, True])
HOLES = np.array([[0, np.nan, 0, 0], [0, 0, np.nan, np.nan]])
SORTED = np.array([[1.0, 3, 3, 7], [0, 2, 4, 6]])


def written(index, ufunc=None):
    def expect(x, *rest):
        x = x.copy()
        place = index(*rest[:-1]) if callable(index) else index
        ufunc.at(x, place, rest[-1]) if ufunc else x.__setitem__(place, rest[-1])
        return x

    return expect


def by_rows(index):
    return index.ravel()


def segments(ufunc, start):
    return lambda x, ids: written(ids[ids >= 0], ufunc)(np.full((3, 2), start), x[ids >= 0])


def with_holes(function):
    return lambda x: function(x + (Tensor(HOLES, x.dtype) if isinstance(x, Tensor) else HOLES))


def running(ufunc):
    def expect(x):
        values = ufunc.accumulate(x, 1)
        return values, np.maximum.accumulate(np.where(values == x, np.arange(x.shape[1]), 0), 1)

    return expect


def lower_median(x, counts):
    positions = np.argsort(x)[[0, 1], (np.array(counts) - 1) // 2]
    return x[[0, 1], positions], positions


def embedded(x):
    return np.stack([np.diag(row, -1) for row in x], 1)


CASES = [
    *[
        Case(name, getattr(ops, name), [M], getattr(np, name))
        for name in ("fliplr", "flipud", "ravel", "trace", "diagflat")
    ],
    *[Case(f"atleast_{n}d", getattr(ops, f"atleast_{n}d"), [V], getattr(np, f"atleast_{n}d")) for n in (1, 2, 3)],
    *[
        Case(name, lambda *x, name=name: getattr(ops, name)(x), [V, V], lambda *x, name=name: getattr(np, name)(x))
        for name in ("hstack", "vstack", "dstack", "column_stack")
    ],
    *[
        Case(f"rot90 {k}", lambda x, k=k: ops.rot90(x, k, (2, 1)), [X], lambda x, k=k: np.rot90(x, k, (2, 1)))
        for k in (1, 2, -1)
    ],
    Case("adjoint", ops.adjoint, [X], lambda x: x.swapaxes(1, 2)),
    Case("tensor_split", lambda x: ops.tensor_split(x, 3), [(5,)], lambda x: np.array_split(x, 3)),
    Case("hsplit", lambda x: ops.hsplit(x, [1, -1, 9]), [M], lambda x: np.hsplit(x, [1, -1, 9])),
    Case("vsplit", lambda x: ops.vsplit(x, 2), [M], lambda x: np.vsplit(x, 2)),
    Case("dsplit", lambda x: ops.dsplit(x, 2), [X], lambda x: np.dsplit(x, 2)),
    Case("block_diag", ops.block_diag, [M, (2,), ()], linalg.block_diag),
    Case("cartesian_prod", ops.cartesian_prod, [V, (2,)], lambda *x: np.array(list(itertools.product(*x)))),
    Case("combinations", ops.combinations, [V], lambda x: np.array(list(itertools.combinations(x, 2)))),
    Case(
        "mirror_pad",
        lambda x: ops.mirror_pad(x, [[2, 0], [1, 3]], "SYMMETRIC"),
        [M],
        lambda x: np.pad(x, [[2, 0], [1, 3]], "symmetric"),
    ),
    Case("diagonal", lambda x: ops.diagonal(x, -1, 1, 0), [X], lambda x: x.diagonal(-1, 1, 0)),
    Case("no diagonal", lambda x: ops.diagonal(x, 4), [M], lambda x: x.diagonal(4)),
    Case("diag_embed", lambda x: ops.diag_embed(x, -1, 0, 2), [(2, 2)], embedded),
    Case("diagonal_scatter", lambda x, y: ops.diagonal_scatter(x, y, 1), [M, (2,)], written(([0, 1], [1, 2]))),
    Case("vander", lambda x: ops.vander(x, 4), [np.array([0, -1.5, 2])], lambda x: np.vander(x, 4)),
    Case("tensor_scatter_max", ops.tensor_scatter_max, [M, PLACES, (3, 3)], written(by_rows, np.maximum)),
    Case("tensor_scatter_min", ops.tensor_scatter_min, [M, PLACES, (3, 3)], written(by_rows, np.minimum)),
    Case("tensor_scatter_sub", ops.tensor_scatter_sub, [M, PLACES, (3, 3)], written(by_rows, np.subtract)),
    Case("scatter_add", lambda x, *rest: ops.scatter_add(x * 1, *rest), [M, ROWS, (3, 3)], written(by_rows, np.add)),
    Case("scatter_update", lambda x, *rest: ops.scatter_update(x * 1, *rest), [M, ROWS, (3, 3)], written(by_rows)),
    Case(
        "index_add",
        lambda x, *rest: ops.index_add(x * 1, *rest, 1),
        [M, ROWS, M],
        written(lambda i: (slice(None), i), np.add),
    ),
    Case("index_fill", lambda x, i, y: ops.index_fill(x, -1, i, y), [M, ROWS, ()], written(lambda i: (slice(None), i))),
    Case("index_put", lambda x, i, y: x.index_put([i, i], y, True), [M, ROWS, (1,)], written(lambda i: (i, i), np.add)),
    Case("select_scatter", lambda x, y: ops.select_scatter(x, y, 1, -1), [M, (2,)], written(np.s_[:, -1])),
    Case("slice_scatter", lambda x, y: ops.slice_scatter(x, y, 1, step=2), [M, (2, 2)], written(np.s_[:, ::2])),
    Case(
        "masked_scatter",
        Tensor.masked_scatter,
        [M, MASK, (5,)],
        lambda x, m, y: written(np.s_[:, m])(x, y[:4].reshape(2, 2)),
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
    Case("aminmax", ops.aminmax, [M], lambda x: (x.min(0), x.max(0))),
    Case(
        "count_nonzero", lambda x: ops.count_nonzero(x, 1), [SORTED], lambda x: np.count_nonzero(x, 1), dtype=ms.int32
    ),
    Case("nansum", with_holes(lambda x: ops.nansum(x, 1)), [(2, 4)], with_holes(lambda x: np.nansum(x, 1))),
    Case("nanmean", with_holes(lambda x: ops.nanmean(x, 1)), [(2, 4)], with_holes(lambda x: np.nanmean(x, 1))),
    Case("nanmedian", with_holes(ops.nanmedian), [(2, 4)], with_holes(lambda x: lower_median(x, [3, 2]))),
    Case("median", ops.median, [(2, 4)], lambda x: lower_median(x, [4, 4])),
    Case(
        "quantile",
        lambda x: ops.quantile(x, Tensor([0, 0.25, 1]), 1, True),
        [(2, 4)],
        lambda x: np.quantile(x, [0, 0.25, 1], 1, keepdims=True),
    ),
    Case("var_mean", lambda x: ops.var_mean(x, 1, 1), [M], lambda x: (x.var(1, ddof=1), x.mean(1))),
    Case("std_mean", ops.std_mean, [M], lambda x: (x.std(), x.mean())),
    Case("msort", ops.msort, [(3, 2)], lambda x: np.sort(x, 0)),
    Case("cummax", lambda x: ops.cummax(x, 1), [(2, 5)], running(np.maximum)),
    Case("cummin", lambda x: ops.cummin(x, -1), [(2, 5)], running(np.minimum)),
    Case("logcumsumexp", lambda x: ops.logcumsumexp(x, 0), [(5,)], np.logaddexp.accumulate),
    Case("CumProd", lambda x: ops.CumProd(True, True)(x, 0), [V], lambda x: np.array([x[1] * x[2], x[2], 1])),
    Case("diff", lambda x, y: ops.diff(x, 2, 1, 0.5, y), [M, (2, 1)], lambda x, y: np.diff(x, 2, 1, 0.5, y)),
    Case("trapz", lambda y, x: ops.trapz(y, x, dim=0), [(3, 2), V], lambda y, x: np.trapezoid(y, x, axis=0)),
    Case(
        "cov",
        lambda x, f, a: ops.cov(x, fweights=f, aweights=a),
        [M, ROWS + 1, between(0.5, 1, 3)],
        lambda x, f, a: np.cov(x, fweights=f, aweights=a),
    ),
    Case(
        "searchsorted",
        ops.searchsorted,
        [SORTED, SORTED[::-1]],
        lambda *x: np.array(list(map(np.searchsorted, *x))),
        dtype=ms.int64,
    ),
    Case(
        "bucketize",
        lambda x: ops.bucketize(x, [1.0, 3, 5], right=True),
        [SORTED],
        lambda x: np.digitize(x, [1, 3, 5]),
        dtype=ms.int32,
    ),
    Case("histc", lambda x: ops.histc(x, 3), [SORTED], lambda x: np.histogram(x, 3)[0], is_smooth=False),
    Case(
        "histc range",
        lambda x: ops.histc(x, 2, 1, 4),
        [SORTED],
        lambda x: np.histogram(x, 2, (1, 4))[0],
        is_smooth=False,
    ),
    Case("bincount", lambda x, w: ops.bincount(x, w, 3), [ROWS, V], lambda x, w: np.bincount(x, w, 3), compiles=False),
    Case(
        "sequence_mask", lambda x: ops.sequence_mask(x, 2), [ROWS], lambda x: np.arange(2) < x[:, None], dtype=ms.bool_
    ),
    Case(
        "affine_grid",
        lambda x: ops.affine_grid(x, (1, 1, 1, 2)),
        [(1, 2, 3)],
        lambda x: np.array([[[[-0.5, 0, 1], [0.5, 0, 1]]]]) @ x[0].T,
    ),
    Case(
        "rms_norm",
        lambda x, g: ops.rms_norm(x, g)[0],
        [M, V],
        lambda x, g: x * g / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6),
    ),
]

test_rare_arrays = brief_table(CASES)

NUMBERS = st.lists(st.sampled_from([-math.inf, -1.0, 0.0, 0.5, 2.0, math.inf, math.nan]), max_size=9)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(NUMBERS, NUMBERS, st.sampled_from(["left", "right"]))
def test_searchsorted_is_numpys(sequence, values, side):
    order = np.argsort(sequence)
    got = ops.searchsorted(Tensor(sequence), Tensor(values), side=side, sorter=Tensor(order))
    assert got.tolist() == np.searchsorted(sequence, values, side, order).tolist()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(NUMBERS.filter(len))
def test_scans_and_ranks_keep_nan(values):
    x = Tensor(values)
    with np.errstate(all="ignore"):
        assert_close(ops.cummax(x, 0)[0], np.maximum.accumulate(values))
        assert_close(ops.logcumsumexp(x, 0), np.logaddexp.accumulate(values))
    assert_close(ops.median(x)[0], math.nan if np.isnan(values).any() else sorted(values)[(len(values) - 1) // 2])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1)), max_size=8))
def test_distinct_rows(rows):
    x = np.array(rows, np.int64).reshape(-1, 2)
    values, inverse, counts = Tensor(x).unique(True, True, True, 0)
    assert (values.tolist(), counts.tolist()) == tuple(
        each.tolist() for each in np.unique(x, axis=0, return_counts=True)
    )
    assert values[inverse].tolist() == x.tolist()
    values, inverse, counts = ops.unique_consecutive(Tensor(x), True, True, 0)
    runs = [(list(row), len(list(run))) for row, run in itertools.groupby(rows)]
    assert list(zip(values.tolist(), counts.tolist(), strict=True)) == runs
    assert values[inverse].tolist() == x.tolist()


def test_which_writes_reach_their_operand(wrap):
    p, x, rows, ones = Parameter(ops.zeros(2)), ops.zeros(2), Tensor([1]), ops.ones(1)
    wrap(lambda: (ops.scatter_add(p, rows, ones), ops.index_add(p, rows, ones, 0), ops.index_add(x, rows, ones, 0)))()
    assert (p.tolist(), x.tolist()) == ([0, 2], [0, 1])
    matrix = ops.zeros((2, 2))
    matrix.diagonal().fill_(1)
    assert matrix.tolist() == [[1, 0], [0, 1]]


def test_new_tensors():
    assert_close(ops.logspace(0, 2, 3, 3), np.array([1, 3, 9]))
    assert repr(ops.range(Tensor(0, ms.int32), 5, 2)) == repr(Tensor([0, 2, 4], ms.int32))
    assert ops.tril_indices(2, 3).tolist() == [[0, 1, 1], [0, 0, 1]]
    assert ops.triu_indices(2, 3, 1).tolist() == [[0, 0, 1], [1, 2, 2]]
    assert ops.sequence_mask(Tensor([0, 2])).tolist() == [[False, False], [True, True]]
    assert ops.argwhere(Tensor([[0, 3]])).tolist() == [[0, 1]]


def test_gumbel_softmax_draws_by_the_softmax():
    ms.set_seed(0)
    logits = Tensor([0.2, 0.8]).log().tile((4000, 1))
    hard = ops.gumbel_softmax(logits, hard=True)
    assert set(hard.ravel().tolist()) == {0, 1}
    assert_close(hard.mean(0), np.array([0.2, 0.8]), 0.03)
    assert ms.grad(lambda x: ops.gumbel_softmax(x, hard=True)[:, 0])(logits)[:, 0].mean() > 0.1


def test_derivatives_of_higher_order(wrap):
    x, slopes = normal(3), normal(2, 3)
    value, third = wrap(lambda x: ops.derivative(ops.sin, x, 3))(Tensor(x))
    assert_close([value, third], [np.sin(x), -np.cos(x)])
    value, series = wrap(lambda x, s: ops.jet(ops.exp, x, s))(Tensor(x), Tensor(slopes))
    assert_close(series, np.exp(x) * np.stack([slopes[0], slopes[0] ** 2 + slopes[1]]))
    value, push = ops.linearize(ops.mul, (Tensor(x), Tensor(x)))
    assert_close(
        [value, push(tuple(Tensor(slopes))), push((Tensor(x), Tensor(x)))], [x * x, x * slopes.sum(0), 2 * x * x]
    )
