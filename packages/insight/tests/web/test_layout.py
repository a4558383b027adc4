"""The graph's layout, and the colours of runs."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sporo_insight._events.items import GraphNode
from sporo_insight._web.layout import nested, place
from sporo_insight._web.palette import palette
from sporo_insight._web.view import DEFAULT_RUNS

quick = settings(max_examples=60, deadline=None, derandomize=True)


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
