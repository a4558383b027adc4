"""Sorting, searching and counting."""

import itertools
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import Case, brief_table, table

import sporo as ms
from sporo import Tensor, ops

X = (2, 3, 4)
M = (3, 4)
ALONG = np.int64([[3, 0, 0], [1, 2, 3]])
MASK = np.array([True, False, True, True])
RANGE = np.arange(6).reshape(2, 3)
V = (3,)
ROWS = np.int32([1, 0, 1])
SORTED = np.array([[1.0, 3, 3, 7], [0, 2, 4, 6]])

NUMBERS = st.lists(st.sampled_from([-math.inf, -1.0, 0.0, 0.5, 2.0, math.inf, math.nan]), max_size=9)

CASES = [
    Case("sort", lambda x: ops.sort(x, 1, True), [X], lambda x: (-np.sort(-x, 1), np.argsort(-x, 1))),
    Case("argsort", lambda x: ops.argsort(x, 0), [X], lambda x: x.argsort(0), ms.int32),
    Case("topk", lambda x: ops.topk(x, 2, 1, False), [X], lambda x: (np.sort(x, 1)[:, :2], x.argsort(1)[:, :2])),
    Case("masked_select", ops.masked_select, [M, MASK], lambda x, m: x[:, m].ravel(), compiles=False),
    Case("nonzero", ops.nonzero, [RANGE % 2], np.argwhere, ms.int64, compiles=False),
    Case("unique", ops.unique, [ALONG.ravel()], lambda _: [[3, 0, 1, 2], [0, 1, 1, 2, 3, 0]], compiles=False),
]
test_table = table(CASES)

BRIEF = [
    Case("msort", ops.msort, [(3, 2)], lambda x: np.sort(x, 0)),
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
]
test_brief_table = brief_table(BRIEF)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(NUMBERS, NUMBERS, st.sampled_from(["left", "right"]))
def test_searchsorted_is_numpys(sequence, values, side):
    order = np.argsort(sequence)
    got = ops.searchsorted(Tensor(sequence), Tensor(values), side=side, sorter=Tensor(order))
    assert got.tolist() == np.searchsorted(sequence, values, side, order).tolist()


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


@settings(max_examples=25, deadline=None, derandomize=True)
@given(NUMBERS, st.sampled_from([ms.float32, ms.bfloat16, ms.float64]))
def test_distinct_numbers_before_and_after_compiling(numbers, dtype):
    x = Tensor(np.array(numbers), dtype)
    keys = [each if each == each else f"NaN {at}" for at, each in enumerate(numbers)]  # no NaN equals another
    seen, runs = list(dict.fromkeys(keys)), [list(run) for _, run in itertools.groupby(keys)]
    for _ in range(12):
        values, positions = ops.unique(x)
        np.testing.assert_array_equal(values.tolist(), [numbers[keys.index(key)] for key in seen])
        assert positions.tolist() == list(map(seen.index, keys))
        values, inverse, counts = x.unique(True, True, True)
        expected = np.unique(numbers, return_counts=True, equal_nan=False)
        np.testing.assert_array_equal([values.tolist(), counts.tolist()], expected)
        np.testing.assert_array_equal(values[inverse].tolist(), numbers)
        values, inverse, counts = ops.unique_consecutive(x, True, True)
        assert counts.tolist() == list(map(len, runs))
        np.testing.assert_array_equal(values[inverse].tolist(), numbers)


def test_masked_select_under_vmap_and_of_a_transpose():
    x, mask = np.arange(24.0).reshape(X), np.arange(12).reshape(4, 3) % 5 < 2
    found = ms.vmap(lambda each: ops.masked_select(each.T, Tensor(mask)))(Tensor(x))
    assert found.tolist() == [each.T[mask].tolist() for each in x]


def test_bincount_does_not_lose_small_weights_beside_a_large_one():
    numbers, weights = Tensor([2, 2, 0, 2, 2, 2]), Tensor([2.0**24, 1, 5, 1, 1, 1])
    for _ in range(4):  # the later calls are compiled
        assert ops.bincount(numbers, weights).tolist() == [5, 0, 2**24 + 4]
        assert ms.grad(lambda w: (ops.bincount(numbers, w) * ops.arange(3)).sum())(weights).tolist() == [
            2,
            2,
            0,
            2,
            2,
            2,
        ]
    assert ops.bincount(numbers[:0], weights[:0], 2).tolist() == [0, 0]
