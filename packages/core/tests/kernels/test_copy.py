"""Kernels that move items: copy, take and put."""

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


@pytest.mark.parametrize("shape", [(4, 3, 1000), (4, 1000, 3), (2, 67, 259), (3, 6, 784), (3, 25, 16)])
def test_transposes(shape):
    batch, rows, columns = shape
    x = np.arange(batch * rows * columns, dtype=np.int32).reshape(shape)
    region = (0, shape, 0, (rows * columns, columns, 1), 0, (rows * columns, 1, rows))
    for actual in on_each_instruction_set(lambda: _native.copy(4, 1, x.size, [region]), [x], (x.mT.shape, x.dtype)):
        assert_same(actual, x.mT)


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
    for add in [False, True] if dtype in ("float32", "int64") else [False]:
        expected = x.copy()
        for i, row in enumerate(index):
            expected[:, row] = updates[:, i] + add * expected[:, row]
        kernel = _native.put(dtype, add, outer, size, inner, count)
        assert_same(run(kernel, [x, index, updates], (x.shape, dtype)), expected)
        kernel.into(borrow(x), borrow(index), borrow(updates), borrow(x))
        assert_same(x, expected)


@pytest.mark.parametrize("bad", [5, -6, 2**63 - 1, -(2**63)])
def test_the_first_bad_index_is_named_before_any_write(bad):
    x, index = np.zeros(5), borrow(np.array([0, bad, 99]))
    for kernel, buffers in [
        (_native.wrap_index(3, 5), [index, borrow(x)]),
        (_native.take(8, 1, 5, 1, 3), [borrow(np.ones(5)), index, borrow(x)]),
        (_native.put("float64", True, 1, 5, 1, 3), [borrow(x), index, borrow(np.ones(3)), borrow(x)]),
    ]:
        assert kernel.can_fail
        with pytest.raises(IndexError, match=rf"^index {bad} is outside \[-5, 5\)$"):
            kernel.into(*buffers)
    assert not x.any()


@pytest.mark.parametrize("bad", [5, -1, 2**63 - 1, -(2**63)])
def test_check_index_passes_only_what_is_in_range(bad):
    kernel, good = _native.check_index(3, 5), np.array([4, 0, 2])
    assert kernel.can_fail
    assert_same(run(kernel, [good], (3, np.int64)), good)
    with pytest.raises(IndexError, match=rf"^index {bad} is outside \[0, 5\)$"):
        kernel(borrow(np.array([0, bad, 99])))
