"""Weighted sums along an axis, sampling at points, and the maxima of bins."""

import itertools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import assert_sums_close, normal, on_each_instruction_set, quick, run, seeds

from sporo import _native


@quick(80)
@given(
    seeds,
    st.sampled_from([0, 1, 7, 8, 45]),
    st.integers(1, 12),
    st.sampled_from([1, 1, 3, 16, 37]),
    st.integers(0, 12),
    st.sampled_from([0, 1, 2, 4, 70]),
)
@example(0, 9, 40_000, 1, 3, 2)
@example(0, 300, 50, 1, 90, 2)
def test_blend_and_its_gradient(seed, outer, size, inner, count, taps):
    rng = np.random.default_rng(seed)
    places, weights = rng.integers(-1, size, (count, taps)), normal(rng, count, taps)
    matrix = np.zeros((count, size + 1))
    np.add.at(matrix, (np.arange(count)[:, None], places), weights)
    for transposed, each in ((False, matrix[:, :size]), (True, matrix[:, :size].T)):
        x = normal(rng, outer, each.shape[1], inner)
        for actual in on_each_instruction_set(
            lambda transposed=transposed: _native.blend(outer, size, inner, count, taps, transposed),
            [x, places, weights],
            ((outer, len(each), inner), np.float32),
        ):
            assert_sums_close(actual, each @ x, count * taps)


def test_a_nan_reaches_only_the_entries_that_draw_on_it():
    x, places = np.array([np.nan, 2, np.inf], np.float32), np.array([[1, -1], [0, 1], [2, 1]])
    for actual in on_each_instruction_set(
        lambda: _native.blend(1, 3, 1, 3, 2, False), [x, places, np.ones((3, 2), np.float32)], (3, np.float32)
    ):
        np.testing.assert_array_equal(actual, [2, np.nan, np.inf])


@pytest.mark.parametrize("inner", [1, 2])
def test_a_long_blend_does_not_drift(inner):
    count = 300_000
    operands = [np.full((count, inner), 0.1, np.float32), np.zeros(count, np.int64), np.ones(count, np.float32)]
    actual = run(_native.blend(1, 1, inner, count, 1, True), operands, (inner, np.float32))
    np.testing.assert_allclose(actual, 0.1 * count, rtol=1e-6)


@pytest.mark.parametrize("bad", [-2, 3])
def test_a_bad_place_is_named(bad):
    operands = [np.ones(3, np.float32), np.array([0, bad]), np.ones(2, np.float32)]
    with pytest.raises(IndexError, match=rf"place {bad} is outside \[0, 3\)"):
        run(_native.blend(1, 3, 1, 1, 2, False), operands, (1, np.float32))


@quick(120)
@given(
    seeds,
    st.sampled_from(["float32", "float64", "int32", "int64"]),
    st.integers(0, 3),
    st.lists(st.tuples(*[st.integers(1, most) for most in (7, 4, 4, 2)]), min_size=1, max_size=3),
    st.booleans(),
)
@example(0, "float32", 7, [(9, 11, 3, 1), (40, 30, 4, 1)], True)
def test_bin_maxima(seed, dtype, maps, axes, per_map):
    rng, (sizes, counts, widths, steps) = np.random.default_rng(seed), zip(*axes, strict=True)
    if dtype.startswith("float"):
        values = [-np.inf, -2, -1, -0.0, 0, 1, np.inf, np.nan, -np.nan]
    else:
        values = [np.iinfo(dtype).min, -1, 0, np.iinfo(dtype).max - 1, np.iinfo(dtype).max]
    x, bounds = rng.choice(np.array(values[: rng.integers(1, len(values) + 1)], dtype), (maps, *sizes)), []
    for size, count, width, step in axes:
        firsts = rng.integers(0, size, (maps if per_map else 1, count))
        taps = np.minimum(rng.integers(0, width, firsts.shape), (size - 1 - firsts) // step)
        bounds.append(np.stack([firsts, firsts + taps * step], -1))

    expected, places = np.empty((maps, *counts), np.int64), np.arange(np.prod(sizes)).reshape(sizes)
    for which, *bins in itertools.product(*map(range, expected.shape)):
        ends = [each[which * per_map, at] for each, at in zip(bounds, bins, strict=True)]
        box = tuple(slice(first, last + 1, step) for (first, last), step in zip(ends, steps, strict=True))
        expected[which, *bins] = places[box].flat[x[which][box].argmax()]
    kernel = _native.bin_maxima(dtype, maps, sizes, counts, widths, steps, per_map)
    np.testing.assert_array_equal(run(kernel, [x, *bounds], (expected.shape, np.int64)), expected)


def test_bounds_are_kept_inside_the_map():
    operands = [np.array([1, 3, 2], np.int32), np.array([[-9, 0], [2, 2**62], [2**62, -5]])]
    actual = run(_native.bin_maxima("int32", 1, [3], [3], [3], [1], False), operands, (3, np.int64))
    assert actual.tolist() == [0, 2, 2]


@quick(60)
@given(
    seeds,
    st.integers(0, 3),
    st.sampled_from([0, 1, 3, 16, 37]),
    st.lists(st.integers(1, 5), min_size=2, max_size=3),
    st.sampled_from([0, 1, 16, 45]),
)
@example(0, 2, 5, [4, 3], 3000)
def test_sample_and_its_gradients(seed, batch, channels, size, points):
    rng, area = np.random.default_rng(seed), np.prod(size)
    x, grad = normal(rng, batch, area, channels), normal(rng, batch, points, channels)
    positions = [rng.uniform(-2.5, n + 1.5, (batch, points)).astype(np.float32) for n in size]
    for each in positions:
        is_odd = rng.random(each.shape) < 0.15
        each[is_odd] = rng.choice([np.nan, np.inf, -1e30, -1, 0, 1], is_odd.sum())

    # A pixel's weight is a product of tents, whose slope at a kink is that on its right.
    gaps = [
        np.nan_to_num(each, nan=-9).clip(-9, 9)[..., None] - np.arange(n)
        for each, n in zip(positions, size, strict=True)
    ]
    tents = [np.maximum(1 - abs(gap), 0) for gap in gaps]
    slopes = [((gap >= -1) & (gap < 0)) * 1.0 - ((gap >= 0) & (gap < 1)) for gap in gaps]

    def matrix(factors):
        formula = "npi,npj->npij" if len(size) == 2 else "npi,npj,npk->npijk"
        return np.einsum(formula, *factors).reshape(batch, points, area)

    def results(factory, operands, *shapes):
        outputs = [(shape, np.float32) for shape in shapes]
        return on_each_instruction_set(lambda: factory(batch, channels, size, points), operands + positions, *outputs)

    for actual in results(_native.sample, [x], grad.shape):
        assert_sums_close(actual, matrix(tents) @ x, 1)
    for actual in results(_native.sample_grad, [grad], x.shape):
        assert_sums_close(actual, matrix(tents).swapaxes(1, 2) @ grad, points)
    for actuals in results(_native.sample_slopes, [grad, x], *[(batch, points)] * len(size)):
        for axis, actual in enumerate(actuals):
            along = matrix([*tents[:axis], slopes[axis], *tents[axis + 1 :]])
            assert_sums_close(actual, (along @ x * grad).sum(-1), channels)
