import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_tools import (
    PLAIN,
    assert_sums_close,
    normal,
    on_each_instruction_set,
    quick,
    random_epilogue,
    random_strides,
    seeds,
    span,
    strided,
)

from sporo import _native


def check(rng, batch, m, k, n, a_strides, b_strides, finishes):
    a, b = normal(rng, span((*batch, m, k), a_strides)), normal(rng, span((*batch, k, n), b_strides))
    left, right = strided(a, (*batch, m, k), a_strides), strided(b, (*batch, k, n), b_strides)
    steps, operands, expected = random_epilogue(rng, left.astype(float) @ right.astype(float), finishes)
    for actual in on_each_instruction_set(
        lambda: _native.matmul(batch, m, k, n, a_strides, b_strides, steps),
        [a, b, *operands],
        (expected.shape, np.float32),
    ):
        assert_sums_close(actual, expected, k)


sizes = st.sampled_from([1, 2, 3, 0, 8, 16, 64]) | st.integers(1, 75)


@quick(250)
@given(seeds, st.lists(st.integers(0, 3), max_size=2), sizes, sizes, sizes, st.booleans())
def test_any_strides(seed, batch, m, k, n, finishes):
    rng = np.random.default_rng(seed)
    check(rng, batch, m, k, n, random_strides(rng, (*batch, m, k)), random_strides(rng, (*batch, k, n)), finishes)


@pytest.mark.parametrize("layout", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize(
    "m, k, n",
    [
        (61, 401, 333),
        (301, 530, 270),
        (150, 40, 150),
        (1, 900, 256),
        (3, 900, 77),
        (333, 500, 1),
        (7, 5000, 10),
        (1, 9001, 1),
    ],
)
def test_blocks_and_splits(layout, m, k, n):
    a_strides, b_strides = (k, 1) if layout[0] == "N" else (1, m), (n, 1) if layout[1] == "N" else (1, k)
    check(np.random.default_rng([m, *layout.encode()]), (), m, k, n, a_strides, b_strides, finishes=True)


@quick(100)
@given(seeds, st.lists(st.integers(0, 3), max_size=2), sizes, sizes | st.sampled_from([530, 2500]), sizes)
def test_integers_are_exact_and_wrap(seed, batch, m, k, n):
    rng, shapes = np.random.default_rng(seed), [(*batch, m, k), (*batch, k, n)]
    strides = [random_strides(rng, shape) for shape in shapes]
    memory = [rng.integers(-(2**31), 2**31, each, np.int32) for each in map(span, shapes, strides)]
    expected = np.matmul(*map(strided, memory, shapes, strides))
    for actual in on_each_instruction_set(
        lambda: _native.matmul(batch, m, k, n, *strides, PLAIN, "int32"), memory, (expected.shape, np.int32)
    ):
        np.testing.assert_array_equal(actual, expected)


def test_integers_take_no_epilogue():
    with pytest.raises(ValueError, match="int32 takes no epilogue"):
        _native.matmul((), 1, 1, 1, (1, 1), (1, 1), (True, None, False, None), "int32")


@pytest.mark.parametrize("m", [1, 5])
def test_batches_that_share_one_matrix(m):
    check(np.random.default_rng(0), (4, 3), m, 20, 9, (60 * m, 20 * m, 20, 1), (0, 0, 1, 20), finishes=True)


@pytest.mark.parametrize("m, n", [(1, 1), (5, 3)])
def test_a_long_sum_does_not_drift(m, n):
    k = 1_000_000
    inputs = [np.full(k, 0.7, np.float32), np.ones(k, np.float32)]
    for actual in on_each_instruction_set(
        lambda: _native.matmul((), m, k, n, (0, 1), (1, 0), PLAIN), inputs, ((m, n), np.float32)
    ):
        np.testing.assert_allclose(actual, 0.7 * k, rtol=5e-6)


@pytest.mark.parametrize("n", [1, 20])
def test_relu_keeps_nan(n):
    inputs = [np.array([np.nan, -1], np.float32), np.ones(n, np.float32)]
    for actual in on_each_instruction_set(
        lambda: _native.matmul((), 2, 1, n, (1, 1), (n, 1), (False, None, False, "relu")), inputs, ((2, n), np.float32)
    ):
        np.testing.assert_array_equal(actual, [[np.nan] * n, [0] * n])
