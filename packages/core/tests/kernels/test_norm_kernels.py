"""Batch, group and layer normalization, against the formulas in float64."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import assert_same, assert_sums_close, borrow, normal, on_each_instruction_set, quick, seeds
from ml_dtypes import bfloat16

from sporo import _native

EPS = 0.125
CEILINGS = {"relu": np.inf, "relu6": 6}


def standardize(x, axes):
    x = x.astype(float)
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(variance + EPS), mean, variance


def gradient_of_x(scaled_grad, standard, variance, axes):
    offset, slope = scaled_grad.mean(axes, keepdims=True), (scaled_grad * standard).mean(axes, keepdims=True)
    return (scaled_grad - offset - standard * slope) / np.sqrt(variance + EPS)


def like(*arrays):
    return [(array.shape, np.float32) for array in arrays]


def assert_each_close(results, expected, terms):
    for actuals in results:
        for actual, wanted, count in zip(actuals, expected, terms, strict=True):
            assert_sums_close(actual, wanted, count)


@quick(150)
@given(
    seeds,
    st.tuples(
        st.integers(1, 3),
        st.sampled_from([1, 2, 7, 45]),
        st.sampled_from([1, 3, 16, 37]),
        st.sampled_from([1, 1, 2, 5]),
        st.sampled_from([1, 1, 1, 3, 31, 32, 49, 300]),
    ),
    st.booleans(),
    st.sampled_from([None, "relu", "relu6"]),
)
@example(0, (1, 30001, 3, 1, 1), False, "relu")
@example(0, (2, 70, 1100, 1, 1), True, None)
@example(0, (1, 100, 2, 1, 1000), False, "relu6")
def test_channel_norm(seed, sizes, has_residual, activation):
    rng, (samples, rows, groups, each, inner), axes = np.random.default_rng(seed), sizes, (1, 3, 4)
    shape = samples, rows, groups * each, inner, groups
    x, grad, residual = normal(rng, 3, *sizes) + np.float32(0.5)
    weight, bias = 3 * normal(rng, 2, groups, each, 1)
    standard, mean, variance = standardize(x, axes)
    statistics, residuals = [mean.astype(np.float32), variance.astype(np.float32)], [residual][:has_residual]
    before = standard * weight + bias
    y = before + sum(residuals)
    y = np.clip(y, 0, CEILINGS[activation]) if activation else y

    results = on_each_instruction_set(
        lambda: _native.normalize(shape, EPS, True, has_residual, activation),
        [x, weight, bias, *residuals],
        *like(y, mean, variance),
    )
    assert_each_close(results, [y, mean, variance], [1, 1, 1])
    kernel, overwritten = _native.normalize(shape, EPS, False, has_residual, activation), x.copy()
    kernel.into(*map(borrow, [overwritten, *results[0][1:], weight, bias, *residuals, overwritten]))
    assert_same(overwritten, results[0][0])

    if activation:
        grad[np.minimum(abs(before), abs(before - 6)) < 1e-4] = 0  # rounding may put these on either side
    passed = grad * ((before > 0) & (before < CEILINGS[activation]) if activation else np.ones(sizes))
    sums = [terms.sum((0, 1, 4)) for terms in (passed * standard, passed)]
    results = on_each_instruction_set(
        lambda: _native.normalize_grad(shape, EPS, activation),
        [grad, x, *statistics, weight, *[bias][: bool(activation)]],
        *like(x, *sums),
    )
    count = samples * rows * inner
    assert_each_close(results, [gradient_of_x(passed * weight, standard, variance, axes), *sums], [1, count, count])


@quick(80)
@given(seeds, st.sampled_from([0, 1, 5, 70]), st.integers(1, 80))
@example(0, 3, 5003)
@example(0, 2500, 33)
def test_layer_norm(seed, rows, width):
    rng = np.random.default_rng(seed)
    (x, grad), (weight, bias) = normal(rng, 2, rows, width) + np.float32(0.5), normal(rng, 2, width)
    standard, mean, variance = standardize(x, 1)
    results = on_each_instruction_set(
        lambda: _native.layer_norm(rows, width, EPS), [x, weight, bias], *like(x, mean, variance)
    )
    assert_each_close(results, [standard * weight + bias, mean, variance], [1, 1, 1])

    expected = gradient_of_x(grad * weight.astype(float), standard, variance, 1), (grad * standard).sum(0), grad.sum(0)
    results = on_each_instruction_set(
        lambda: _native.layer_norm_grad(rows, width, EPS), [grad, x, *results[0][1:], weight], *like(*expected)
    )
    assert_each_close(results, expected, [1, rows, rows])


@quick(30)
@given(seeds, st.sampled_from([0, 1, 5, 70]), st.integers(1, 80))
@example(0, 3, 5003)
def test_rms_norm(seed, rows, width):
    rng = np.random.default_rng(seed)
    (x, grad), (weight, bias) = normal(rng, 2, rows, width) + np.float32(0.5), normal(rng, 2, width)
    squares = np.square(x, dtype=float).mean(1)
    factor = (squares[:, None] + EPS) ** -0.5
    results = on_each_instruction_set(
        lambda: _native.layer_norm(rows, width, EPS, centres=False), [x, weight, bias], *like(x, squares, squares)
    )
    assert_each_close(results, [x * factor * weight + bias, 0 * squares, squares], [1, 1, 1])

    of_x = factor * (grad * weight - x * factor**2 * (grad * weight * x).mean(1, float, keepdims=True))
    expected, operands = (of_x, (grad * x * factor).sum(0), grad.sum(0)), [grad, x, *results[0][1:], weight]
    results = on_each_instruction_set(
        lambda: _native.layer_norm_grad(rows, width, EPS, centres=False), operands, *like(*expected)
    )
    assert_each_close(results, expected, [factor.max(initial=1), rows, rows])


PLANS = {
    "channels last": lambda count: _native.normalize((1, count, 1, 1, 1), EPS, True, False, None),
    "plain": lambda count: _native.normalize((1, 1, 1, count, 1), EPS, True, False, None),
    "layer": lambda count: _native.layer_norm(1, count, EPS),
}


def statistics_of(kind, x):
    parameter = np.ones(x.size if kind == "layer" else 1, np.float32)
    outputs = [(x.shape, np.float32), ((), np.float32), ((), np.float32)]
    return on_each_instruction_set(lambda: PLANS[kind](x.size), [x, parameter, parameter], *outputs)


@pytest.mark.parametrize("kind", PLANS)
@pytest.mark.parametrize("offset, spread, first", [(1e6, 1, 1e6), (12345.678, 0, 12345.678), (0.1, 0.01, 300)])
def test_the_variance_does_not_cancel(kind, offset, spread, first):
    x = (offset + spread * np.random.default_rng(0).standard_normal(200_001)).astype(np.float32)
    x[0] = first
    for _, mean, variance in statistics_of(kind, x):
        np.testing.assert_allclose([mean, variance], [x.mean(dtype=float), x.var(dtype=float)], rtol=2e-6)


@pytest.mark.parametrize("kind", PLANS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("position", [0, 40])
def test_one_bad_value_spoils_its_group(kind, bad, position):
    x = np.ones(41, np.float32)
    x[position] = bad
    for y, _, variance in statistics_of(kind, x):
        assert np.isnan(y).all()
        assert np.isnan(variance)


@pytest.mark.parametrize("shape", [(1, 0, 2, 1, 1), (1, 1, 3, 1, 2), (1, 1, 2, -1, 1), (1, 1, 2, 1, 0)])
def test_bad_sizes_are_refused(shape):
    with pytest.raises(ValueError, match="normalize"):
        _native.normalize_grad(shape, EPS, None)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize(
    "shape",
    [
        (2, 1, 6, 105, 2),
        (1, 3, 2, 5001, 2),
        (1, 301, 3, 1, 3),
        (2, 9, 1100, 1, 4),
        (1, 50, 70, 31, 70),
        (300, 33),
        (3, 2500),
    ],
)
def test_halves_are_computed_in_float32_and_rounded_once(shape, dtype):
    rng, is_layer = np.random.default_rng(0), len(shape) == 2
    x, grad = (normal(rng, 2, *shape[:4]) + 3).astype(dtype)
    weight, bias = normal(rng, 2, shape[1 if is_layer else 2])
    statistic = (shape[:1] if is_layer else (shape[0], shape[4]), np.float32)

    def both_passes(kind):
        name, wide, like_x = np.dtype(kind).name, x.astype(kind), (x.shape, kind)
        forward = on_each_instruction_set(
            lambda: (
                _native.layer_norm(*shape, EPS, name)
                if is_layer
                else _native.normalize(shape, EPS, True, False, None, name)
            ),
            [wide, weight, bias],
            like_x,
            statistic,
            statistic,
        )
        backward = on_each_instruction_set(
            lambda: (
                _native.layer_norm_grad(*shape, EPS, name)
                if is_layer
                else _native.normalize_grad(shape, EPS, None, name)
            ),
            [grad.astype(kind), wide, *forward[0][1:], weight],
            like_x,
            *like(weight, bias),
        )
        return [array for results in forward + backward for array in results]

    for actual, expected in zip(both_passes(dtype), both_passes(np.float32), strict=True):
        half_a_step = 1e-5 if actual.dtype == np.float32 else 1.01 * float(ml_dtypes.finfo(dtype).eps) / 2
        np.testing.assert_allclose(actual.astype(float), expected, rtol=half_a_step, atol=1e-5 * abs(expected).max())
