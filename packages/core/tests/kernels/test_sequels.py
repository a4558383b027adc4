"""What a matrix product does beside its own result."""

import numpy as np
import pytest
import scipy.special
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import (
    FLOATS,
    PLAIN,
    assert_same,
    normal,
    on_each_instruction_set,
    quick,
    rounded_epilogue,
    seeds,
    small_integers,
)

from sporo import _native

sizes = st.sampled_from([0, 1, 3, 7, 32, 70, 200])


def after(name, y, rng, kind):
    """The sequel's operands, and its results in float64."""
    if name == "gelu":
        return [], [y * scipy.special.ndtr(y)]
    if name == "gelu_grad":
        x = normal(rng, *y.shape).astype(kind).astype(float)
        return [x.astype(kind)], [y * (scipy.special.ndtr(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi))]
    weight, bias = normal(rng, 2, y.shape[1])
    mean = y.mean(1, keepdims=True) * (name == "layer_norm")
    variance = ((y - mean) ** 2).mean(1, keepdims=True)
    return [weight, bias], [(y - mean) / np.sqrt(variance + 0.25) * weight + bias, mean, variance]


@quick(150)
@given(
    seeds,
    st.sampled_from(["gelu", "gelu_grad", "layer_norm", "rms_norm"]),
    st.sampled_from([*FLOATS]),
    st.booleans(),
    st.booleans(),
    sizes,
    sizes,
    sizes.filter(bool),
)
@example(0, "layer_norm", "float32", False, False, 700, 400, 300)
@example(0, "gelu_grad", "float32", False, False, 130, 400, 1500)
@example(0, "layer_norm", "float16", True, True, 1200, 64, 1100)
@example(0, "gelu", "float32", False, True, 9, 3000, 9)
def test_a_sequel_reads_the_finished_result(seed, name, dtype, is_coarse, keeps, m, k, n):
    rng, kind = np.random.default_rng(seed), FLOATS[dtype]
    a, b = small_integers(rng, kind, m, k), small_integers(rng, kind, k, n) / kind(64)
    steps, operands, y = rounded_epilogue(rng, a.astype(float) @ b.astype(float), kind)
    others, results = after(name, y.astype(float), rng, kind)
    layouts = [(y.shape, kind)] * (1 + keeps) + [((m, 1), np.float32)] * (len(results) - 1)
    for outputs in on_each_instruction_set(
        lambda: _native.matmul((), m, k, n, (k, 1), (n, 1), steps, dtype, is_coarse, (name, keeps, 0.25)),
        [a, b, *operands, *others],
        *layouts,
    ):
        outputs = outputs if len(layouts) > 1 else [outputs]
        if keeps:
            assert_same(outputs[0], y)
        for actual, expected in zip(outputs[keeps:], results, strict=True):
            np.testing.assert_allclose(actual.astype(float), expected, 1e-5 if actual.itemsize == 4 else 2.0**-8, 1e-5)


@quick(60)
@given(seeds, *[sizes.filter(bool)] * 3)
@example(0, 5, 40_000, 3)
@example(0, 300, 700, 1100)
def test_a_product_sums_the_rows_of_its_first_operand(seed, m, k, n):
    rng = np.random.default_rng(seed)
    a, b = small_integers(rng, np.float32, k, m), small_integers(rng, np.float32, k, n)
    for product, sums in on_each_instruction_set(
        lambda: _native.matmul((), m, k, n, (1, m), (n, 1), PLAIN, sums_rows_of_a=True),
        [a, b],
        ((m, n), np.float32),
        (m, np.float32),
    ):
        assert_same(product, a.T @ b)
        assert_same(sums, a.sum(0))


@pytest.mark.parametrize(
    "options",
    [{"sequel": ("tan", False, 0)}, {"sums_rows_of_a": True}, {"dtype": "int32", "sequel": ("gelu", False, 0)}],
)
def test_what_a_product_cannot_do_is_refused(options):
    with pytest.raises(ValueError, match="product"):
        _native.matmul((), 4, 4, 4, (4, 1), (4, 1), PLAIN, **options)
