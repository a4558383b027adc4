"""Kernels that move items: copy, take and put, and the ramp that makes indices."""

import functools
import itertools

import ml_dtypes  # noqa: F401  (it tells NumPy the name bfloat16)
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import assert_same, borrow, on_each_instruction_set, quick, random_strides, run, seeds, span, strided

from sporo import _native

dtypes = st.sampled_from(["float32", "float32", "uint8", "int16", "int64", "complex128"])


def items(rng, shape, dtype):
    return rng.integers(0, 250, shape).astype(dtype)


def flipped(rng, shape, strides):
    """An offset and strides with some axes reversed."""
    strides = [-stride if rng.random() < 0.15 else stride for stride in strides]
    return sum(-stride * max(size - 1, 0) for size, stride in zip(shape, strides, strict=True) if stride < 0), strides


@quick(250)
@given(seeds, st.lists(st.lists(st.sampled_from([1, 2, 3, 5, 9, 0, 40]), max_size=3), max_size=3), dtypes)
@example(0, [[3, 5000], [70, 300], [2, 3, 4, 5, 6]], "float32")
def test_regions_are_copied_in_order(seed, shapes, dtype):
    rng = np.random.default_rng(seed)
    layouts = [(shape, random_strides(rng, shape), random_strides(rng, shape, broadcast=False)) for shape in shapes]
    size = 2 + max((span(shape, target) for shape, _, target in layouts), default=0)
    inputs, regions, expected = [np.array([7], dtype)], [(0, [size], 0, [0], 0, [1])], np.full(size, 7, dtype)
    for shape, source, target in layouts:
        inputs.append(items(rng, span(shape, source), dtype))
        (source_offset, source), (target_offset, target) = flipped(rng, shape, source), flipped(rng, shape, target)
        regions.append((len(inputs) - 1, shape, source_offset, source, target_offset + 1, target))
        strided(expected, shape, target, target_offset + 1)[...] = strided(inputs[-1], shape, source, source_offset)
    for actual in on_each_instruction_set(
        lambda: _native.copy(expected.itemsize, len(inputs), size, regions), inputs, (size, dtype)
    ):
        assert_same(actual, expected)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize("shape", [(4, 3, 1000), (4, 1000, 3), (2, 67, 259), (3, 6, 784), (3, 25, 16)])
def test_transposes(shape, dtype):
    _, rows, columns = shape
    x = items(np.random.default_rng(0), shape, dtype)
    region = (0, shape, 0, (rows * columns, columns, 1), 0, (rows * columns, 1, rows))
    for actual in on_each_instruction_set(
        lambda: _native.copy(x.itemsize, 1, x.size, [region]), [x], (x.mT.shape, dtype)
    ):
        assert_same(actual, x.mT)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "complex128"])
@pytest.mark.parametrize("stride", [1, 0, -1, 2, 3])
def test_rows_of_every_length(stride, dtype):
    for length in (1, 2, 3, 5, 8, 15, 17, 33, 64, 65, 130, 2100):
        shape, strides = (11, length), (3 * length + 1, stride)
        x, offset = items(np.random.default_rng(length), span(shape, strides), dtype), (length - 1) * (stride < 0)
        plan = functools.partial(
            _native.copy, x.itemsize, 1, 11 * length, [(0, shape, offset, strides, 0, (length, 1))]
        )
        for actual in on_each_instruction_set(plan, [x], (shape, dtype)):
            assert_same(actual, strided(x, shape, strides, offset))


@quick(400)
@given(seeds, st.integers(1, 8), st.integers(-9, 9), st.integers(-4, 4), st.sampled_from([31, 32, 75, 333]), dtypes)
def test_many_short_rows_that_lie_close(seed, length, row_stride, stride, rows, dtype):
    shape, strides = (rows, length), (row_stride, stride)
    offset = -min(row_stride, 0) * (rows - 1) - min(stride, 0) * (length - 1)
    x = items(np.random.default_rng(seed), span(shape, strides), dtype)
    regions = [(1, [rows * length + 70], 0, [0], 0, [1]), (0, shape, offset, strides, 0, (length, 1))]
    expected = np.concatenate([strided(x, shape, strides, offset).ravel(), np.full(70, 7, dtype)])
    plan = functools.partial(_native.copy, x.itemsize, 2, expected.size, regions)
    for actual in on_each_instruction_set(plan, [x, np.array([7], dtype)], (expected.shape, dtype)):
        assert_same(actual, expected)


@quick(150)
@given(seeds, st.sampled_from([20, 64, 131]), st.integers(2, 15), st.integers(2, 15), dtypes)
def test_many_small_planes(seed, count, rows, length, dtype):
    rng, shape = np.random.default_rng(seed), (2, count, rows, length)
    source = [stride * int(rng.choice([0, 1, 1, 1, 2])) for stride in (count * 301, 300, 17, 1)]
    (offset, source), target = flipped(rng, shape, source), (count * 300, 299, 18, 1)
    x, expected = items(rng, span(shape, source), dtype), np.full(span(shape, target), 7, dtype)
    strided(expected, shape, target)[...] = strided(x, shape, source, offset)
    regions = [(1, expected.shape, 0, [0], 0, [1]), (0, shape, offset, source, 0, target)]
    plan = functools.partial(_native.copy, x.itemsize, 2, expected.size, regions)
    for actual in on_each_instruction_set(plan, [x, np.array([7], dtype)], (expected.shape, dtype)):
        assert_same(actual, expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    "bands", [[(0, 67), (67, 70)], [(0, 1), (1, 2), (2, 3)], [(0, 40), (30, 90)], [(50, 90), (0, 50)]], ids=str
)
def test_bands_of_columns_of_a_tall_matrix(bands, dtype):
    rng, width = np.random.default_rng(0), max(map(max, bands))
    expected = np.empty((400_003 // width, width), dtype)
    inputs = [items(rng, (len(expected), end - start), dtype) for start, end in bands]
    regions = [(at, x.shape, 0, (x.shape[1], 1), bands[at][0], (width, 1)) for at, x in enumerate(inputs)]
    for x, (start, end) in zip(inputs, bands, strict=True):
        expected[:, start:end] = x
    kernel = _native.copy(expected.itemsize, len(inputs), expected.size, regions)
    assert_same(run(kernel, inputs, (expected.shape, dtype)), expected)


def test_the_last_write_to_an_item_wins():
    x = np.arange(60_000).reshape(30_000, 2)
    actual = run(_native.copy(8, 1, 30_001, [(0, x.shape, 0, (2, 1), 0, (1, 1))]), [x], (30_001, x.dtype))
    assert_same(actual, np.append(x[:, 0], x[-1, 1]))


def test_copy_in_place():
    x = np.arange(6)
    _native.copy(8, 2, 6, [(0, [6], 0, [1], 0, [1]), (1, [2], 0, [0], 1, [3])]).into(borrow(x), -1, borrow(x))
    assert x.tolist() == [0, -1, 2, 3, -1, 5]


@pytest.mark.parametrize("region", [(0, [4], 0, [1], 1, [1]), (0, [4], 2, [-1], 0, [1]), (0, [2], 0, [1], 0, [-1])])
def test_a_region_must_stay_inside(region):
    with pytest.raises(ValueError, match="outside its buffer"):
        _native.copy(4, 1, 4, [region])


@quick(120)
@given(
    seeds,
    dtypes,
    st.integers(0, 4),
    st.integers(1, 9),
    st.sampled_from([1, 3, 0, 300]),
    st.sampled_from([1, 0, 7, 200]),
)
def test_take_and_put(seed, dtype, outer, size, inner, count):
    rng = np.random.default_rng(seed)
    x, updates = items(rng, (outer, size, inner), dtype), items(rng, (outer, count, inner), dtype)
    index = rng.integers(-size, size, count)
    assert_same(run(_native.wrap_index(count, size), [index], (count, np.int64)), index % size)
    assert_same(
        run(_native.take(x.itemsize, outer, size, inner, count), [x, index], (updates.shape, dtype)), x[:, index]
    )
    check_put("set", x, index, updates)


JOININGS = {"set": lambda old, new: new, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
NUMBERS = ["float32", "float64", "int32", "int64"]


def numbers(rng, shape, dtype):
    """Floats with NaN and ties, or integers whose sums wrap."""
    if dtype.startswith("float"):
        return np.where(rng.random(shape) < 0.02, np.nan, rng.normal(size=shape).round(1)).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def check_put(operation, x, index, updates):
    expected = x.copy()
    for i, row in enumerate(index):
        expected[:, row] = JOININGS[operation](expected[:, row], updates[:, i])
    kernel = _native.put(x.dtype.name, operation, *x.shape, len(index))
    assert_same(run(kernel, [x, index, updates], (x.shape, x.dtype)), expected)
    kernel.into(borrow(x), borrow(index), borrow(updates), borrow(x))
    assert_same(x, expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("outer", "inner"), [(1, 2100), (3, 1), (40, 33), (2, 0)])
def test_halves_are_added_in_order_and_rounded_once(dtype, outer, inner):
    rng = np.random.default_rng(0)
    x, updates = (numbers(rng, (outer, count, inner), "float32").astype(dtype) for count in (30, 70))
    index, totals = rng.integers(-30, 10, 70), x.astype(np.float32)
    for i, row in enumerate(index):
        totals[:, row] += updates[:, i].astype(np.float32)
    plan = functools.partial(_native.put, dtype, "add", *x.shape, len(index))
    results = on_each_instruction_set(plan, [x, index, updates], (x.shape, dtype))
    plan().into(borrow(x), borrow(index), borrow(updates), borrow(x))
    for actual in (*results, x):
        assert_same(actual, totals.astype(dtype))


@pytest.mark.parametrize(
    ("operation", "dtype"),
    [*[(name, dtype) for name in JOININGS for dtype in NUMBERS], ("add", "int8"), ("add", "uint16"), ("add", "uint64")],
)
@pytest.mark.parametrize(("outer", "inner"), [(1, 700), (3, 1), (9, 1), (40, 3), (2, 0)])
def test_put_joins_in_order_and_runs_of_indices_change_nothing(operation, dtype, outer, inner):
    rng = np.random.default_rng(0)
    for index in (rng.integers(-50, 50, 60), np.r_[2, 1, 0:50, 48, -20:0]):
        x, updates = numbers(rng, (outer, 50, inner), dtype), numbers(rng, (outer, len(index), inner), dtype)
        assert_same(
            run(_native.take(x.itemsize, *x.shape, len(index)), [x, index], (updates.shape, dtype)), x[:, index]
        )
        check_put(operation, x, index, updates)


@pytest.mark.parametrize("operation", ["set", "add"])
@pytest.mark.parametrize("size", [3, 10, 101])
def test_put_of_long_rows_that_fall_evenly_or_on_one_place(size, operation):
    rng = np.random.default_rng(size)
    for index in (rng.permutation(np.arange(1010) % size), np.full(300, -1)):
        x, updates = (numbers(rng, (1, rows, 130), "float32") for rows in (size, len(index)))
        check_put(operation, x, index, updates)


@quick(150)
@given(seeds, st.sampled_from([*NUMBERS, "int8", "uint16"]), st.integers(1, 4))
def test_take_along_and_put_along(seed, dtype, rank):
    rng = np.random.default_rng(seed)
    shape, axis, order = rng.choice([1, 2, 3, 7], rank), rng.integers(rank), rng.permutation(rank)
    shape[rng.integers(rank)] = rng.choice([1, 5, 300, 2000 if rank < 4 else 70])
    picked = [rng.choice([size, size, rng.integers(size + 1)]) for size in shape]
    picked[axis] = rng.choice([0, 1, 4, 30], p=[0.05, 0.25, 0.3, 0.4])
    memory = numbers(rng, shape[order], dtype)
    x, index = memory.transpose(np.argsort(order)), rng.integers(-shape[axis], shape[axis], picked)
    places = list(np.indices(picked))
    places[axis] = index
    geometry = shape.tolist(), [stride // x.itemsize for stride in x.strides], axis, picked
    assert_same(run(_native.take_along(x.itemsize, *geometry), [memory, index], (picked, dtype)), x[tuple(places)])
    operations = ["set", "add", "mul"] if dtype in NUMBERS else ["set", "add"]
    for operation, is_one in itertools.product(operations, (False, True)):
        updates, expected = numbers(rng, 1 if is_one else picked, dtype), x.copy()
        for turn in range(picked[axis]):
            at = tuple(each.take(turn, axis) for each in places)
            with np.errstate(all="ignore"):
                expected[at] = JOININGS[operation](expected[at], np.broadcast_to(updates, picked).take(turn, axis))
        kernel = _native.put_along(dtype, operation, *geometry, is_one)
        assert_same(run(kernel, [memory, index, updates], (memory.shape, dtype)), expected.transpose(order))
        kernel.into(borrow(memory), borrow(index), borrow(updates), borrow(memory))
        assert_same(x, expected)


def test_a_long_axis_is_walked_in_strips():
    rng = np.random.default_rng(0)
    x, index = numbers(rng, (1100, 300), "int32"), rng.integers(0, 1100, (70, 300))
    geometry, expected = (x.shape, (300, 1), 0, index.shape), x.copy()
    taken = run(_native.take_along(4, *geometry), [x, index], (index.shape, "int32"))
    assert_same(taken, np.take_along_axis(x, index, 0))
    np.add.at(expected, (index, np.arange(300)), taken)
    assert_same(
        run(_native.put_along("int32", "add", *geometry, False), [x, index, taken], (x.shape, "int32")), expected
    )


@pytest.mark.parametrize("geometry", [([4, 3], [3, 1], 0, [2, 4]), ([4, 3], [4, 1], 0, [2, 3]), ([4], [1], 1, [2])])
def test_an_index_must_fit_into_a_dense_array(geometry):
    with pytest.raises(ValueError, match="must"):
        _native.take_along(4, *geometry)


@pytest.mark.parametrize("count", [0, 1, 7, 50_001])
def test_ramp(count):
    assert_same(run(_native.ramp("int64", count), [2**62, -3], (count, "int64")), 2**62 - 3 * np.arange(count))
    for dtype in ("float32", "float64"):
        expected = (0.5 + 0.25 * np.arange(count)).astype(dtype)
        assert_same(run(_native.ramp(dtype, count), [0.5, 0.25], (count, dtype)), expected)


@pytest.mark.parametrize("bad", [5, -6, 2**63 - 1, -(2**63)])
def test_the_first_bad_index_is_named_before_any_write(bad):
    x, index = np.zeros(5), borrow(np.array([0, bad, 99]))
    for kernel, buffers in [
        (_native.wrap_index(3, 5), [index, borrow(x)]),
        (_native.take(8, 1, 5, 1, 3), [borrow(np.ones(5)), index, borrow(x)]),
        (_native.put("float64", "add", 1, 5, 1, 3), [borrow(x), index, borrow(np.ones(3)), borrow(x)]),
        (_native.take_along(8, [5], [1], 0, [3]), [borrow(np.ones(5)), index, borrow(np.ones(3))]),
        (
            _native.put_along("float64", "set", [5], [1], 0, [3], True),
            [borrow(x), index, borrow(np.ones(1)), borrow(x)],
        ),
    ]:
        assert kernel.can_fail
        with pytest.raises(IndexError, match=rf"^index {bad} is outside \[-5, 5\)$"):
            kernel.into(*buffers)
    assert not x.any()


@pytest.mark.parametrize("bad", [5, -6, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("at", [0, 7, 36])
def test_a_put_in_place_finds_a_lone_bad_index(bad, at):
    x, index = np.zeros(5), np.resize(np.arange(-5, 5), 37)
    index[at] = bad
    kernel = _native.put_along("float64", "add", [5], [1], 0, [37], True)
    with pytest.raises(IndexError, match=rf"^index {bad} is outside"):
        kernel.into(borrow(x), borrow(index), borrow(np.ones(1)), borrow(x))
    assert not x.any()


@pytest.mark.parametrize("bad", [5, -1, 2**63 - 1, -(2**63)])
def test_check_index_passes_only_what_is_in_range(bad):
    kernel, good = _native.check_index(3, 5), np.array([4, 0, 2])
    assert kernel.can_fail
    assert_same(run(kernel, [good], (3, np.int64)), good)
    with pytest.raises(IndexError, match=rf"^index {bad} is outside \[0, 5\)$"):
        kernel(borrow(np.array([0, bad, 99])))
