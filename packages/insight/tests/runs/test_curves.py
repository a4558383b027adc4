"""The arithmetic of curves."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sporo_insight._runs.curve import Curve, direction, joined, mean_and_spread, smoothed, thinned

quick = settings(max_examples=60, deadline=None, derandomize=True)


@quick
@given(st.lists(st.integers(0, 12), min_size=1, max_size=30))
def test_joining_is_the_same_as_replacing_point_by_point(steps):
    kept = []
    for position, step in enumerate(steps):
        kept = [each for each in kept if steps[each] < step] + [position]
    positions = np.arange(len(steps))
    assert joined([Curve(np.array(steps), positions, positions)]).values.tolist() == kept


@quick
@given(st.lists(st.floats(0, 1e30) | st.just(np.nan), max_size=200), st.sampled_from([0.1, 0.6, 0.999]))
def test_smoothing_is_the_debiased_moving_average(values, weight):
    expected, total, mass = [], 0.0, 0.0
    for value in values:
        if not np.isnan(value):
            total, mass = weight * total + value, weight * mass + 1
        expected.append(value if np.isnan(value) else total / mass)
    np.testing.assert_allclose(smoothed(np.array(values), weight), expected, rtol=1e-9, atol=1e-290)


@quick
@given(st.integers(400, 20_000), st.floats(0, 0.99), st.sampled_from([1e3, -1e3, np.nan, np.inf]))
def test_thinning_keeps_the_ends_and_any_spike(count, where, spike):
    values = np.random.default_rng(0).normal(size=count)
    values[int(where * count)] = spike
    kept = thinned(values, 100).tolist()
    assert {0, int(where * count), count - 1} <= set(kept) <= set(range(count))
    assert len(kept) <= 302


def test_a_group_is_the_mean_and_spread_of_the_runs_that_reach_each_step():
    x, mean, spread, count = mean_and_spread(
        [(np.array([0, 2]), np.array([0, 2])), (np.array([0, 1, 3]), np.array([2, 5, 9]))]
    )
    assert (x.tolist(), mean.tolist(), spread.tolist()) == ([0, 1, 2, 3], [1, 3, 4.5, 9], [1, 2, 2.5, 0])
    assert count.tolist() == [2, 2, 2, 1]


def test_a_metrics_name_gives_its_direction():
    names = ["loss/auto", "val_RMSE", "eval/acc", "mAP", "heatmap", "answer", "learning_rate"]
    assert list(map(direction, names)) == ["min", "min", "max", "max", None, None, None]
