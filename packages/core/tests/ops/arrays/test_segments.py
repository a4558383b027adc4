"""Joining updates to rows, and reducing the rows that share an id."""

import numpy as np
import pytest
from op_table import Case, assert_close, between, brief_table, normal

from sporo import Parameter, Tensor, ops

ROWS, RISING = np.array([2, 0, 2]), np.array([0, 0, 2, 2])
UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "max": np.maximum, "min": np.minimum}


def joined(ufunc, x, rows, updates):
    x = x.copy()
    ufunc.at(x, rows, updates)
    return x


def each_segment(reduce, empty):
    return lambda x, _: np.stack([reduce(x[:2], 0), np.full(x.shape[1], empty), reduce(x[2:], 0)])


CASES = [
    *(
        Case(
            f"tensor_scatter_{name}",
            getattr(ops, f"tensor_scatter_{name}"),
            [(3, 2), ROWS[:, None], between(0.5, 2, 3, 2)],
            lambda x, i, y, name=name: joined(UFUNCS[name], x, i[:, 0], y),
        )
        for name in ("mul", "div")
    ),
    Case("SegmentMean", ops.SegmentMean(), [(4, 2), RISING], each_segment(np.mean, 0), compiles=False),
    Case("SegmentMax", ops.SegmentMax(), [(4, 2), RISING], each_segment(np.max, 0), compiles=False),
]
test_segments = brief_table(CASES)


@pytest.mark.parametrize("name", UFUNCS)
def test_every_spelling_joins_repeated_rows(name, wrap):
    x, y = normal(3, 2), between(0.5, 2, 3, 2)
    want, title = joined(UFUNCS[name], x, ROWS, y), name.title()
    for write, rows in (
        (getattr(ops, f"Scatter{title}")(), ROWS),
        (getattr(ops, f"ScatterNd{title}")(), ROWS[:, None]),
    ):
        target = Parameter(Tensor(x))
        wrap(lambda rows, y, write=write, target=target: write(target, rows, y))(Tensor(rows), Tensor(y))
        assert_close(target, want)
    kept = Tensor(x)
    for copying in (getattr(ops, f"TensorScatter{title}")(), getattr(Tensor, f"scatter_{name}")):
        assert_close([copying(kept, Tensor(ROWS[:, None]), Tensor(y)), kept], [want, x])


def test_a_scattered_division_rounds_integers_towards_zero_and_keeps_its_range():
    twice = Tensor([[0], [0]])
    assert ops.tensor_scatter_div(Tensor([-13, 5]), twice, Tensor([2, 3])).tolist() == [-2, 5]
    assert_close(ops.tensor_scatter_div(Tensor([1e38]), twice, Tensor([1e20, 1e20])), np.array([1e-2]))


@pytest.mark.parametrize(("name", "empty"), [("Sum", 0), ("Min", 0), ("Prod", 1)])
def test_sorted_segments(name, empty):
    x = normal(4, 2)
    want = each_segment(getattr(np, name.lower()), empty)(x, RISING)
    assert_close(getattr(ops, f"Segment{name}")()(Tensor(x), Tensor(RISING)), want)


@pytest.mark.parametrize("ids", [[1, 0], [-1, 0], [0]])
def test_sorted_segments_refuse_other_ids(ids):
    with pytest.raises(ValueError, match="must be 2 ids, none negative or below"):
        ops.SegmentSum()(ops.ones(2), Tensor(ids))
