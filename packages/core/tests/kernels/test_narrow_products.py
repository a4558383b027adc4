"""Products whose operands are halves, or whose weights are quantized."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_tools import PLAIN, normal, on_each_instruction_set, quick, random_strides, seeds, span, strided

from sporo import _native

HALVES = {"float16": (np.float16, 2.0**-11), "bfloat16": (ml_dtypes.bfloat16, 2.0**-8)}
sizes = st.integers(0, 10) | st.sampled_from([16, 17, 33, 48, 70, 131])


def check_halves(rng, dtype, batch, m, k, n, has_bias, scale=1.0, strides=None):
    (kind, error), shapes = HALVES[dtype], [(*batch, m, k), (*batch, k, n)]
    strides = strides or [random_strides(rng, shape) for shape in shapes]
    a, b = (normal(rng, each) for each in map(span, shapes, strides))
    inputs = [(a * scale).astype(kind), b.astype(kind), *[(normal(rng, n) * scale).astype(kind)] * has_bias]
    left, right = map(strided, [x.astype(float) for x in inputs], shapes, strides)
    expected = sum([x.astype(float) for x in inputs[2:]], left @ right)
    for actual in on_each_instruction_set(
        lambda: _native.matmul(batch, m, k, n, *strides, (has_bias, *PLAIN[1:]), dtype), inputs, (expected.shape, kind)
    ):
        np.testing.assert_allclose(actual.astype(float), expected, error, 1e-5 * scale * max(k, 1) ** 0.5)


@quick(150)
@given(seeds, st.sampled_from([*HALVES]), st.lists(st.integers(0, 3), max_size=2), sizes, sizes, sizes, st.booleans())
def test_halves_are_rounded_once(seed, dtype, batch, m, k, n, has_bias):
    check_halves(np.random.default_rng(seed), dtype, batch, m, k, n, has_bias)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("is_b_by_columns", [False, True])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 9001, 37), (3, 40, 4500), (4500, 40, 2), (20, 1601, 99), (1100, 9, 1100)]
)
def test_halves_in_several_stretches_and_groups(dtype, is_b_by_columns, m, k, n):
    strides = (k, 1), (1, k) if is_b_by_columns else (n, 1)
    check_halves(np.random.default_rng(0), dtype, (), m, k, n, True, strides=strides)


@pytest.mark.parametrize("m", [2, 40])
def test_tiny_bfloat16_terms_are_not_taken_for_zero(m):
    a, b = np.full((m, 64), 2.0**-129, ml_dtypes.bfloat16), np.ones((50, 64), ml_dtypes.bfloat16)
    for scale in (1, 2.0**40):
        for actual in on_each_instruction_set(
            lambda: _native.matmul((), m, 64, 50, (64, 1), (1, 64), PLAIN, "bfloat16"),
            [a, (b * scale).astype(b.dtype)],
            ((m, 50), b.dtype),
        ):
            np.testing.assert_array_equal(actual.astype(float), 2.0**-123 * scale)


def stored(integers, scales, bits):
    """The layout of docs/formats.md, one weight at a time."""
    panels, blocks = -(-len(scales) // 32), scales.shape[1]
    words, factors = np.zeros((panels, blocks * bits, 32), np.uint32), np.zeros((panels, blocks, 32), scales.dtype)
    output, position = np.indices(integers.shape)
    word, place = np.divmod(position, 32 // bits)
    shifts = place % 4 * 8 + place // 4 * 4
    np.add.at(words, (output // 32, word, output % 32), ((integers + 2 ** (bits - 1)) << shifts).astype(np.uint32))
    output, block = np.indices(scales.shape)
    factors[output // 32, block, output % 32] = scales
    return words, factors


@quick(100)
@given(seeds, st.sampled_from([4, 8]), st.sampled_from(["float32", *HALVES]), sizes, sizes | st.just(4200), sizes)
def test_quantized_products_are_exact_for_inputs_that_need_no_rounding(seed, bits, dtype, m, k, n):
    rng, blocks, (kind, error) = np.random.default_rng(seed), -(-k // 32), HALVES.get(dtype, (np.float32, 1e-5))
    extremes = [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1]
    integers = rng.integers(*extremes, (n, blocks * 32), endpoint=True)
    integers[:2] = np.reshape(extremes, (2, 1))[:n]  # the largest sums, with the first row of x
    scales = (normal(rng, n, blocks) / 2**bits).astype(ml_dtypes.bfloat16)
    x = rng.integers(-127, 128, (m, k))
    x[:1], x[:, ::32] = 127, -127
    x = (x * 2.0 ** rng.integers(-9, -5, (m, blocks)).repeat(32, 1)[:, :k]).astype(kind)
    expected = x.astype(float) @ (integers * scales.astype(float).repeat(32, 1))[:, :k].T
    for actual in on_each_instruction_set(
        lambda: _native.quantized_matmul(m, k, n, bits, dtype), [x, *stored(integers, scales, bits)], ((m, n), kind)
    ):
        np.testing.assert_allclose(actual.astype(float), expected, error, 1e-5 * max(k, 1) ** 0.5)


def test_a_row_of_a_quantized_product_keeps_its_own_scale_and_nan():
    x = normal(np.random.default_rng(0), 5, 64) * np.float32([[1e-35], [1e30], [0], [1], [1]])
    x[3, 40], x[4, 1] = np.nan, np.inf
    weights = stored(np.ones((3, 64), int), np.ones((3, 2), ml_dtypes.bfloat16), 8)
    for actual in on_each_instruction_set(
        lambda: _native.quantized_matmul(5, 64, 3, 8, "float32"), [x, *weights], ((5, 3), np.float32)
    ):
        assert (abs(actual[:3] - x[:3].sum(1, keepdims=True)) <= 0.05 * abs(x[:3]).max(1, keepdims=True)).all()
        assert np.isnan(actual[3:]).all()
