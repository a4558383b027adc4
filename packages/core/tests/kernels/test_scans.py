"""Running results, against NumPy and plain loops."""

import numpy as np
import pytest
from kernel_tools import assert_same, run

from sporo import _native

SHAPES = [(1, 1, 1), (5, 37, 1), (2, 9, 7), (1, 5, 530), (41, 300, 1), (0, 3, 1), (2, 0, 3)]


def scanned(operation, *operands, reverse=False, positions=False):
    x = operands[0]
    kernel = _native.scan(operation, x.dtype.name, *x.shape, reverse)
    return run(kernel, operands, (x.shape, x.dtype), *[(x.shape, np.int64)] * positions)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sums_and_products(shape, dtype, reverse):
    rng, turn = np.random.default_rng(0), np.s_[:, :: -1 if reverse else 1]
    is_float = dtype[0] == "f"
    x = (rng.uniform(0.5, 1.5, shape) if is_float else rng.integers(-(2**31), 2**31, shape)).astype(dtype)
    for operation, function in [("sum", np.cumsum), ("prod", np.cumprod)]:
        expected = function(x[turn], 1, np.float64 if is_float else dtype)
        assert_same(scanned(operation, x, reverse=reverse), expected[turn].astype(dtype))
    if is_float:
        before = np.concatenate([np.ones_like(expected[:, :1]), expected[:, :-1]], 1)
        assert_same(scanned("prod_before", x, reverse=reverse), before[turn].astype(dtype))


@pytest.mark.parametrize("operation", ["max", "min"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_extremes_take_the_last_of_equals(shape, dtype, operation):
    rng = np.random.default_rng(1)
    odd = [np.nan, np.inf, -np.inf] if dtype[0] == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = np.where(rng.random(shape) < 0.02, rng.choice(odd, shape), rng.integers(-5, 5, shape)).astype(dtype)
    expected = getattr(np, f"{operation}imum").accumulate(x, 1)
    places = np.where((x == expected) | np.isnan(x), np.arange(shape[1])[:, None], 0)
    values, positions = scanned(operation, x, positions=True)
    assert_same(values, expected)
    assert_same(positions, np.maximum.accumulate(places, 1))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 4e-7), ("float64", 1e-14)])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_logsumexp_and_carry(shape, dtype, tolerance):
    rng = np.random.default_rng(2)
    x, terms = (rng.standard_normal((2, *shape)) * 0.7).astype(dtype)
    expected = terms.astype(np.float64)
    for at in reversed(range(shape[1] - 1)):
        expected[:, at] += x[:, at + 1] * expected[:, at + 1]
    assert_same(scanned("carry", x, terms, reverse=True), expected.astype(dtype))

    x = np.where(rng.random(shape) < 0.02, rng.choice([np.nan, np.inf, -np.inf, 500], shape), x).astype(dtype)
    x[:1, :2] = -np.inf
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(x.astype(np.float64), 1)
    np.testing.assert_allclose(scanned("logsumexp", x), expected, tolerance, tolerance)


def test_a_long_rising_logsumexp_does_not_drift():
    x = np.linspace(0, 1, 100_000, dtype=np.float32).reshape(1, -1, 1)
    np.testing.assert_allclose(scanned("logsumexp", x), np.log(np.exp(x.astype(np.float64)).cumsum(1)), 3e-7)
