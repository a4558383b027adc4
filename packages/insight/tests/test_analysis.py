"""The arithmetic of curves, the health findings, and the graph's layout."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from insight_kit import curve_rows, loaded, write_run

from sporo_insight._events.items import GraphNode
from sporo_insight._runs.curve import Curve, direction, joined, mean_and_spread, smoothed, thinned
from sporo_insight._runs.health import findings
from sporo_insight._web.layout import nested, place
from sporo_insight._web.palette import palette
from sporo_insight._web.view import DEFAULT_RUNS

quick = settings(max_examples=60, deadline=None, derandomize=True)
NOISE = np.random.default_rng(0).normal(size=50)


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
    x, mean, spread = mean_and_spread(
        [(np.array([0, 2]), np.array([0, 2])), (np.array([0, 1, 3]), np.array([2, 5, 9]))]
    )
    assert (x.tolist(), mean.tolist(), spread.tolist()) == ([0, 1, 2, 3], [1, 3, 4.5, 9], [1, 2, 2.5, 0])


def test_a_metrics_name_gives_its_direction():
    names = ["loss/auto", "val_RMSE", "eval/acc", "mAP", "heatmap", "answer", "learning_rate"]
    assert list(map(direction, names)) == ["min", "min", "max", "max", None, None, None]


def histograms(tag, scales):
    return [(10 * step, "histogram", tag, NOISE * scale) for step, scale in enumerate(scales, 1)]


def timings(wait):
    return curve_rows("speed/data_wait_ms", [wait] * 3) + curve_rows("speed/compute_ms", [10] * 3)


HEALTHY = [*curve_rows("loss", [3, 2]), *histograms("a/auto", [1, 2, 3]), *histograms("gradients/a", [1e-3, 0.5, 1e-4])]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (timings(1) + histograms("gradients/b.bias", [0, 0, 0]), []),
        (histograms("b/auto", [1, np.nan, np.nan]), [("First NaN or infinity", 20, ["b"])]),
        (curve_rows("other", [1, 2, np.inf, np.nan]), [("First NaN or infinity", 3, [])]),
        (histograms("gradients/b", [0.01, 0.1, 50]), [("Exploding gradients", 30, ["b"])]),
        (histograms("gradients/b", [0.1, 1e-9, 0]), [("Vanishing gradients", 20, ["b"])]),
        (histograms("b/auto", [1, 1, 1]), [("Weights that never move", 10, ["b"])]),
        (timings(20), [("The input pipeline is too slow", 1, [])]),
    ],
    ids=["healthy", "nan weight", "infinite curve", "exploding", "vanishing", "still", "starved"],
)
def test_health_names_the_step_and_the_layer(tmp_path, rows, expected):
    write_run(tmp_path, HEALTHY + rows)
    assert [(each.title, each.step, each.layers) for each in findings(loaded(tmp_path).runs["."])] == expected


@quick
@given(
    st.lists(
        st.tuples(st.sampled_from(["", "a", "a/x", "a/y", "b"]), st.lists(st.integers(0, 29), max_size=3)),
        min_size=1,
        max_size=30,
    )
)
def test_an_open_graph_shows_each_node_once_and_none_overlap(rows):
    nodes = [GraphNode("op", scope, [each % len(rows) for each in inputs]) for scope, inputs in rows]
    root = nested(nodes)
    place(root, nodes, {"a", "a/x", "a/y", "b"})
    leaves = [(box, x, y) for box, x, y in root.walk() if not box.children]
    assert sorted(box.members[0] for box, _, _ in leaves) == list(range(len(nodes)))
    assert all(0 <= x <= root.width - box.width and 0 <= y <= root.height - box.height for box, x, y in leaves)
    for (box, x, y), (_, other_x, other_y) in itertools.combinations(leaves, 2):
        assert abs(x - other_x) >= box.width or abs(y - other_y) >= box.height


def test_runs_that_began_close_together_have_colours_far_apart():
    colours = np.array([[*bytes.fromhex(each[1:])] for each in palette()])
    assert len(np.unique(colours, axis=0)) == len(colours) >= 200
    for gap in range(1, DEFAULT_RUNS):
        assert np.linalg.norm(colours[gap:] - colours[:-gap], axis=1).min() > 50
