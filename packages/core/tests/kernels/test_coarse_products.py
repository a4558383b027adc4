"""Products that may be as inexact as bfloat16 operands would make them, and never more."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import (
    FLOATS,
    assert_same,
    coarse_products,
    normal,
    on_each_instruction_set,
    quick,
    random_strides,
    rounded_epilogue,
    row_errors,
    seeds,
    small_integers,
    span,
    strided,
)
from ml_dtypes import bfloat16

from sporo import _native

sizes = st.sampled_from([32, 33, 49, 64, 97, 150])
depths = sizes | st.sampled_from([511, 512, 513, 1300])


def some(rng, size):
    return rng.choice(size, rng.integers(1, 4))


def spoiled(rng, kind, a, b):
    (m, k), n = a.shape, b.shape[1]
    if kind == "heavy tails":
        a, b = (rng.standard_t(1.5, x.shape) for x in (a, b))
    elif kind == "sparse":
        a *= rng.random(a.shape) < 0.03
        b *= rng.random(b.shape) < 0.5
    elif kind == "outlying rows":
        a *= 10.0 ** rng.integers(-6, 7, (m, 1))
    elif kind == "outlying columns":
        b[:, some(rng, n)] *= 1e4
    elif kind == "outlying inputs":
        a[:, some(rng, k)] *= 1e3
    elif kind == "outlying inputs with small weights":
        places = some(rng, k)
        a[:, places] *= 1e3
        b[places] /= 1e3
    elif kind == "large weights that a row does not meet":
        places = some(rng, k)
        a[np.ix_(some(rng, m), places)] = 0
        b[places] *= 1e3
    elif kind == "one outlying item":
        a[some(rng, m)[0], some(rng, k)[0]] = 6e4
    elif kind == "gradients of logits":  # many tiny terms of one sign, which must not all round to zero
        a = rng.uniform(0.5, 1, a.shape) * 10.0 ** rng.uniform(-6, -4, (m, 1))
        a[np.arange(m), rng.integers(k, size=m)] = -1
        b += 3
    return a.astype(np.float32), b.astype(np.float32)


KINDS = [
    "normal",
    "heavy tails",
    "sparse",
    "outlying rows",
    "outlying columns",
    "outlying inputs",
    "one outlying item",
    "outlying inputs with small weights",
    "large weights that a row does not meet",
    "gradients of logits",
]


@pytest.mark.parametrize("kind", KINDS)
@quick(12)
@given(seeds, sizes, depths, sizes, st.sampled_from("CF"), st.sampled_from("CF"))
def test_no_row_has_more_error_than_bfloat16_operands_give(kind, seed, m, k, n, a_order, b_order):
    """Operands of float32 show the product's own error, which a result of halves would hide."""
    rng = np.random.default_rng(seed)
    a, b = spoiled(rng, kind, normal(rng, m, k), normal(rng, k, n))
    a, b = np.asarray(a, order=a_order), np.asarray(b, order=b_order)
    exact = a.astype(float) @ b.astype(float)
    allowed = row_errors(a.astype(bfloat16).astype(float) @ b.astype(bfloat16).astype(float), exact)
    for actual in coarse_products(a, b):
        assert (row_errors(actual, exact) <= allowed).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", ["normal", "sparse", "outlying inputs with small weights", "gradients of logits"])
def test_halves_lose_little_more_than_by_the_rounding_of_their_result(dtype, kind):
    rng = np.random.default_rng(0)
    a, b = (x.astype(FLOATS[dtype]) for x in spoiled(rng, kind, normal(rng, 100, 700), normal(rng, 700, 90)))
    exact = a.astype(float) @ b.astype(float)
    for actual in coarse_products(a, b):
        assert (
            row_errors(actual, exact)
            <= row_errors(exact.astype(a.dtype), exact) + 1.5e-3 * row_errors(0 * exact, exact)
        ).all()


@quick(100)
@given(
    seeds,
    st.sampled_from([*FLOATS]),
    st.booleans(),
    st.lists(st.integers(1, 2), max_size=2),
    sizes | st.integers(0, 9),
    depths | st.integers(0, 9),
    sizes | st.integers(0, 9),
)
@example(0, "float16", True, [], 1100, 40, 1100)
def test_small_integers_stay_exact_in_any_layout_and_with_any_epilogue(seed, dtype, is_coarse, batch, m, k, n):
    rng, kind, shapes = np.random.default_rng(seed), FLOATS[dtype], [(*batch, m, k), (*batch, k, n)]
    strides = [random_strides(rng, shape) for shape in shapes]
    memories = [small_integers(rng, kind, each) for each in map(span, shapes, strides)]
    a, b = map(strided, [x.astype(float) for x in memories], shapes, strides)
    steps, operands, expected = rounded_epilogue(rng, a @ b, kind)
    for actual in on_each_instruction_set(
        lambda: _native.matmul(batch, m, k, n, *strides, steps, dtype, is_coarse),
        [*memories, *operands],
        (expected.shape, kind),
    ):
        assert_same(actual, expected)


@pytest.mark.parametrize("k", [32, 500, 512])
@pytest.mark.parametrize("value", [1, 1.404, 1.41, 1.984, 1.999])
def test_sums_of_equal_terms_do_not_overflow_32_bits(k, value):
    a = np.full((40, k), value, np.float32)
    for actual in coarse_products(a, -a.T):
        np.testing.assert_allclose(actual, -k * value**2, 5e-3)


@pytest.mark.parametrize("scale", [1e-36, 1e-25, 1e-19, 1e-10, 1e19, 1e30])
def test_rows_of_any_size_keep_their_digits(scale):
    rng = np.random.default_rng(0)
    a, b = normal(rng, 100, 64), normal(rng, 64, 40)
    a[60:] *= scale
    exact = a.astype(float) @ b
    for actual in coarse_products(a, b):
        assert (row_errors(actual, exact) <= 4e-3 * row_errors(0 * exact, exact)).all()


@quick(40)
@given(
    seeds,
    st.sampled_from([*FLOATS]),
    sizes,
    depths,
    sizes,
    st.sampled_from("CF"),
    st.sampled_from([np.nan, np.inf, -np.inf, 6e4]),
)
def test_nan_and_infinity_come_out_where_an_exact_product_has_them(seed, dtype, m, k, n, order, odd):
    rng = np.random.default_rng(seed)
    a, b = operands = [
        np.asarray(small_integers(rng, FLOATS[dtype], *shape), order=order) for shape in [(m, k), (k, n)]
    ]
    for _ in range(2):
        spoilt = operands[rng.integers(2)]
        spoilt[tuple(map(rng.integers, spoilt.shape))] = odd
    with np.errstate(all="ignore"):
        expected = np.einsum("mk,kn->mn", a.astype(float), b.astype(float)).astype(a.dtype).astype(float)
    for actual in coarse_products(a, b):
        assert_same(*[np.where(np.isfinite(each), 0, each) for each in (actual.astype(float), expected)])


def test_only_a_coarse_product_is_inexact():
    b = (normal(np.random.default_rng(0), 64, 64) * 10.0 ** np.linspace(-3, 0, 64)[:, None] ** 9).astype(np.float16)
    a = np.eye(64, dtype=np.float16)
    for actual in coarse_products(a, b, is_coarse=False):
        assert_same(actual, b)
    wide = normal(np.random.default_rng(1), 64, 64)
    pairs = zip(
        _native.instruction_sets(), coarse_products(wide, wide), coarse_products(wide, wide, False), strict=True
    )
    assert all((coarse != exact).any() for name, coarse, exact in pairs if name == "avx2")


def test_widened_bfloat16_operands_still_take_integers():
    a = normal(np.random.default_rng(0), 64, 64).astype(bfloat16).astype(np.float32)
    results = zip(_native.instruction_sets(), coarse_products(a, a), strict=True)
    assert all(np.abs(found - a.astype(float) @ a).max() > 1e-4 for name, found in results if name == "avx2")
