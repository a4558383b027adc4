"""Joining updates to rows, and reducing the rows that share an id."""

import numpy as np
import pytest
from op_table import Case, assert_close, between, brief_table, normal

import sporo as ms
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
    for count in (41, 64):  # the product of the divisors leaves int64
        assert ops.scatter_div(Tensor([2**63 - 1]), Tensor([0] * count), Tensor([6] * count)).tolist() == [0]
    assert ops.scatter_div(Tensor(np.uint64([2**64 - 2])), Tensor([-1]), Tensor([2])).tolist() == [2**63 - 1]


@pytest.mark.parametrize("write", [ops.scatter_mul, ops.scatter_div])
def test_a_fraction_is_not_rounded_before_it_scales_integers(write):
    with pytest.raises(TypeError, match="cannot take fractions"):
        write(Tensor([100]), Tensor([0]), Tensor([2.5]))


def test_unsigned_updates_are_subtracted():
    rows, three = Tensor([0]), Tensor([3], ms.uint8)
    for subtract in (ops.ScatterSub(), lambda x, _, y: ops.inplace_sub(x, y, (0,))):
        assert subtract(Tensor([100.0]), rows, three).tolist() == [97]
    for subtract in (ops.tensor_scatter_sub, ops.scatter_nd_sub):
        assert subtract(Tensor([100.0]), rows[:, None], three).tolist() == [97]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", UFUNCS)
def test_a_few_updates_do_not_copy_a_large_tensor(name, dtype):
    x, y, rows = np.full((100000, 4), 3, dtype), np.array([[2] * 4, [4] * 4, [8] * 4], dtype), np.array([-1, 0, 99999])
    for write, places in ((f"Scatter{name.title()}", rows), (f"ScatterNd{name.title()}", rows[:, None])):
        target = Parameter(Tensor(x) + 0)
        target.add_(0)  # it now has a buffer of its own
        before = ms._native.memory_stats()["in_use"]
        ms._native.reset_peak_memory()
        getattr(ops, write)()(target, Tensor(places), Tensor(y))
        assert ms._native.memory_stats()["peak"] - before < x.nbytes // 10
        assert_close(target, joined(UFUNCS[name], x, rows, y))


@pytest.mark.parametrize("name", UFUNCS)
def test_a_write_to_a_large_tensor_has_the_gradient_of_the_copying_form(name, wrap):
    def loss(x, y, spelling):
        return (getattr(ops, f"{spelling}{name.title()}")()(x * 1, Tensor(ROWS[:, None]), y) ** 2).sum()

    x, y = Tensor(between(0.5, 2, 50000, 2)), Tensor(between(0.5, 2, 3, 2))
    of_copy = ms.grad(loss, (0, 1))(x, y, "TensorScatter")
    assert_close(wrap(ms.grad(loss, (0, 1)))(x, y, "ScatterNd"), [each.asnumpy() for each in of_copy])


def test_the_mean_of_large_integers_is_exact():
    assert ops.SegmentMean()(Tensor([2**60 + 1, -3, -4]), Tensor([0, 1, 1])).tolist() == [2**60 + 1, -3]


@pytest.mark.parametrize(("name", "empty"), [("Sum", 0), ("Min", 0), ("Prod", 1)])
def test_sorted_segments(name, empty):
    x = normal(4, 2)
    want = each_segment(getattr(np, name.lower()), empty)(x, RISING)
    assert_close(getattr(ops, f"Segment{name}")()(Tensor(x), Tensor(RISING)), want)


@pytest.mark.parametrize("ids", [[1, 0], [-1, 0], [0]])
def test_sorted_segments_refuse_other_ids(ids):
    with pytest.raises(ValueError, match="must be 2 ids, none negative or below"):
        ops.SegmentSum()(ops.ones(2), Tensor(ids))
