"""Sorting, selection, searching and counting, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from kernel_tools import assert_same, on_each_instruction_set, run

from sporo import _native

FLOATS = ["float32", "float64", "float16", "bfloat16"]
DTYPES = [*FLOATS, "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
SHAPES = [(3, 1, 2), (2, 5, 1), (1, 17, 19), (3, 49, 1), (2, 96, 3), (2, 97, 1), (1, 700, 2), (1, 2500, 1), (0, 4, 2)]
SHAPES += [(600, 3, 1), (2, 4, 300), (90, 8, 7), (70, 2, 129), (9, 9, 1)]


def items(shape, dtype, seed=0):
    """With ties, both zeros, the ends of the range and NaN of both signs."""
    rng, kind = np.random.default_rng(seed), np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if dtype in FLOATS:
        x = rng.standard_normal(shape)
        rare = [0.0, -0.0, np.inf, -np.inf, 1.0, 1.0 + 2**-40, 1.0 + 2**-50, *[np.nan, -np.nan] * (seed % 2)]
    else:
        ends = np.iinfo(kind)
        x, rare = rng.integers(ends.min, ends.max, shape), [ends.min, ends.max, ends.max - 1, 0, 1, 2]
    return np.where(rng.random(shape) < 0.3, rng.choice(rare, shape), x).astype(kind)


def comparable(x):
    return x if x.dtype.kind in "biu" else x.astype(np.float64)


def stable_order(x, descending=False):
    if not descending:
        return np.argsort(comparable(x), 1, kind="stable")
    return x.shape[1] - 1 - stable_order(x[:, ::-1])[:, ::-1]


def check_sort(x, count, descending):
    expected, shape = stable_order(x, descending)[:, :count], (x.shape[0], count, x.shape[2])

    def plan(gives_values=True):
        return _native.sort(x.dtype.name, *x.shape, count, descending, gives_values, gives_values)

    for values, positions in on_each_instruction_set(plan, [x], (shape, x.dtype), (shape, np.int32)):
        np.testing.assert_array_equal(positions, expected)
        assert values.tobytes() == np.take_along_axis(x, expected, 1).tobytes()
    np.testing.assert_array_equal(run(plan(False), [x], (shape, np.int64)), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sort_and_top_k(dtype):
    for seed, shape in enumerate(SHAPES):
        for count in {0, 1, min(shape[1], 7), shape[1] // 2, shape[1]}:
            check_sort(items(shape, dtype, seed), count, descending=(seed // 2 + count) % 2 == 1)


@pytest.mark.parametrize("dtype", ["float32", "int64", "float64"])
def test_a_long_line_is_divided_among_threads(dtype):
    check_sort(items((1, 50_000, 1), dtype, 1), 50_000, False)
    check_sort(items((1, 50_000, 1), dtype), 300, True)


@pytest.mark.parametrize("line", [np.arange(999), np.arange(999)[::-1], np.zeros(999), np.arange(999) % 32])
def test_regular_lines(line):
    for count in (5, 400, 999):
        check_sort(line.astype(np.float32).reshape(1, -1, 1), count, False)


@pytest.mark.parametrize("skips_nan", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_median(dtype, skips_nan):
    for seed, shape in enumerate(SHAPES):
        x, kept = items(shape, dtype, seed), (shape[0], 1, shape[2])
        if dtype in FLOATS and seed == 5:
            x[0] = np.nan
        numbers = (~np.isnan(comparable(x))).sum(1, keepdims=True)
        rank = np.where((numbers < shape[1]) & (not skips_nan), numbers, np.maximum(numbers - 1, 0) // 2)
        expected = np.take_along_axis(stable_order(x), rank, 1)
        outputs = (kept, x.dtype), (kept, np.int64)
        for values, positions in on_each_instruction_set(
            lambda shape=shape: _native.median(dtype, *shape, skips_nan), [x], *outputs
        ):
            np.testing.assert_array_equal(positions, expected)
            assert_same(values, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_search(dtype, side):
    for rows, size, count in [(1, 0, 3), (2, 1, 9), (3, 2, 0), (3, 37, 21), (2, 64, 8), (3, 100, 2001)]:
        ordered, values = np.sort(items((rows, size), dtype, 1)), items((rows, count), dtype, 3)
        kernel = _native.search(dtype, rows, size, count, side == "right")
        expected = [np.searchsorted(row, each, side) for row, each in zip(ordered, values, strict=True)]
        np.testing.assert_array_equal(run(kernel, [ordered, values], ((rows, count), np.int64)), expected)


@pytest.mark.parametrize("chance", [0, 0.001, 0.5, 1])
@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (3, 1, 5), (40_001,), (7, 3, 2500), (20_000, 1)], ids=str)
def test_nonzero(shape, chance):
    mask = np.asarray(np.random.default_rng(0).random(shape) < chance)
    rows = np.argwhere(mask)
    for count in (len(rows), len(rows) // 2, len(rows) + 2):  # a mask in shared memory may change after it is counted
        expected = np.vstack([rows, np.zeros((2, len(shape)), np.int64)])[:count]
        assert_same(run(_native.nonzero(shape, count), [mask], (expected.shape, np.int64)), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64, np.complex128])
@pytest.mark.parametrize(("size", "chance"), [(0, 1), (1, 1), (77, 0), (241, 1), (70_001, 0.5), (70_001, 1e-4)])
def test_compress(dtype, size, chance):
    rng = np.random.default_rng(0)
    x, mask = rng.integers(1, 100, size).astype(dtype), rng.random(size) < chance
    for count in (mask.sum(), mask.sum() // 2, mask.sum() + 2):
        expected = np.concatenate([x[mask], np.zeros(2, dtype)])[:count]
        assert_same(run(_native.compress(x.itemsize, size, count), [x, mask], (count, dtype)), expected)


@pytest.mark.parametrize(("count", "bins"), [(0, 3), (5, 0), (77, 10), (100_001, 50), (3000, 70_000)])
def test_tally(count, bins):
    rng = np.random.default_rng(count)
    numbers = rng.integers(0, bins + 3, count)
    for weights in (None, rng.integers(-9, 9, count), rng.standard_normal(count)):
        dtype = None if weights is None else weights.dtype.name
        operands = [numbers] if weights is None else [numbers, weights]
        totals = run(_native.tally(count, bins, dtype), operands, ((bins,), dtype or np.int64))
        np.testing.assert_allclose(totals, np.bincount(numbers, weights, bins)[:bins], rtol=1e-12)


def test_tally_adds_float32_in_double_precision():
    weights = np.float32([2**24, 1, 1, 5, 1, 1])
    totals = run(_native.tally(6, 2, "float32"), [np.array([0, 0, 0, 1, 0, 0]), weights], (2, np.float32))
    assert totals.tolist() == [2**24 + 4, 5]


def test_tally_names_the_first_negative_number():
    numbers = np.zeros(100_000, np.int64)
    numbers[[50_000, 90_000]] = -3, -4
    with pytest.raises(IndexError, match="index -3 "):
        run(_native.tally(len(numbers), 4, None), [numbers], ((4,), np.int64))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [0, 13, 100_001])
def test_histogram(dtype, count):
    x = items((count,), dtype, 1).astype(np.float32).astype(dtype)
    counts = run(_native.histogram(dtype, count, 8), [x, np.array(-1.0), np.array(1.0)], ((8,), np.int64))
    np.testing.assert_array_equal(counts, np.histogram(x[np.isfinite(x)].astype(np.float64), 8, (-1, 1))[0])


@pytest.mark.parametrize(
    "plan",
    [
        lambda: _native.sort("float32", 1, 3, 1, 4, False, True, True),
        lambda: _native.sort("float32", 1, 2**32, 1, 1, False, True, True),
        lambda: _native.sort("complex64", 1, 3, 1, 3, False, True, True),
        lambda: _native.median("float32", 1, 0, 1, False),
        lambda: _native.search("int8", 1, 1, 1, False),
        lambda: _native.tally(1, -1, None),
        lambda: _native.histogram("float32", 1, 0),
    ],
)
def test_refusals(plan):
    with pytest.raises(ValueError, match=r"\w"):
        plan()


@pytest.mark.parametrize("shape", [(3003,), (3, 1001), (13, 3, 77)])
def test_nonzero_of_long_runs(shape):
    rng = np.random.default_rng(0)
    mask = np.repeat(np.arange(3003) % 2 == 0, rng.integers(1, 200, 3003))[:3003].reshape(shape)
    rows = np.argwhere(mask)
    assert_same(run(_native.nonzero(shape, len(rows)), [mask], (rows.shape, np.int64)), rows)
