"""Reading and writing by index, and views, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import sporo as ms
from sporo import Parameter, Tensor, ops

SHAPE = (3, 4, 2, 5)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


@st.composite
def indices(draw):
    """Any mix of integers, slices, None, ..., integer arrays and masks that NumPy accepts."""
    picked, entries, axis = draw(st.sampled_from([(), (2,), (2, 1), (3, 2), (0,)])), [], 0
    has_mask = has_arrays = has_ellipsis = False
    while axis < len(SHAPE) and draw(st.integers(0, 7)):
        size, kind = SHAPE[axis], draw(st.sampled_from(["int", "slice", "slice", "none", "...", "array", "mask"]))
        used = 1
        if kind == "int":
            entries.append(draw(st.integers(-size, size - 1)))
        elif kind == "array" and not has_mask:
            entries.append(draw(hnp.arrays(np.int64, picked, elements=st.integers(-size, size - 1))))
            has_arrays = True
        elif kind == "mask" and not (has_mask or has_arrays):
            used, has_mask = draw(st.integers(1, len(SHAPE) - axis)), True
            entries.append(draw(hnp.arrays(bool, SHAPE[axis : axis + used])))
        elif kind == "none":
            used = 0
            entries.append(None)
        elif kind == "..." and not has_ellipsis:
            used, has_ellipsis = draw(st.integers(0, len(SHAPE) - axis)), True
            entries.append(...)
        else:
            entries.append(draw(st.slices(size)))
        axis += used
    return (*entries, *[slice(None)] * (len(SHAPE) - axis) * has_ellipsis)


def with_tensors(index):
    return tuple(Tensor(entry) if isinstance(entry, np.ndarray) else entry for entry in index)


def numbers():
    return np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE)


@seeded
@given(indices(), st.booleans())
def test_reading_and_its_gradient(index, transposed):
    x = Tensor(numbers()).T.contiguous().T if transposed else Tensor(numbers())
    want = numbers()[index]
    np.testing.assert_array_equal(x[index].asnumpy(), want, strict=True)
    np.testing.assert_array_equal(x[with_tensors(index)].asnumpy(), want, strict=True)
    slope = np.zeros(SHAPE)
    np.add.at(slope, index, want)
    np.testing.assert_array_equal(ms.grad(lambda x: x[index] * Tensor(want))(x), slope)


@seeded
@given(indices(), st.sampled_from(["whole", "row", "number"]))
@pytest.mark.filterwarnings("ignore:.*runs eagerly")
def test_writing_and_its_gradient(index, kind):
    want = numbers()
    shape = {"whole": want[index].shape, "row": want[index].shape[-1:], "number": ()}[kind]
    value = -1 - np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    want[index] = value

    def write(x, value):
        x = x * 1
        x[with_tensors(index)] = value
        return x

    for run in (write, ms.jit(write)):
        np.testing.assert_array_equal(run(Tensor(numbers()), Tensor(value)), want)
    of_x, of_value = ms.grad(write, (0, 1))(Tensor(numbers()), Tensor(value))
    np.testing.assert_array_equal(of_x, want >= 0)
    np.testing.assert_array_equal(of_value, (want.reshape(-1, *[1] * value.ndim) == value).sum(0))


VIEWS = {
    "row": lambda x: x[1],
    "slice": lambda x: x[:, ::-2],
    "reshape": lambda x: x.reshape(6, 2),
    "T": lambda x: x.T,
    "chain": lambda x: x.T[1:].swapaxes(0, 1)[None, ::2],
}


@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
def test_writes_show_on_both_sides_of_a_view(make):
    def program(x):
        view = make(x)
        view[0] = -1
        first = x * 1
        x[1] += 100
        return first, view, x

    array = np.arange(12.0).reshape(3, 4)
    want = program(array.copy())
    for run in (program, ms.jit(program)):
        for _ in range(2):
            x = Tensor(array)
            for got, expected in zip((*run(x), x), (*want, want[-1]), strict=True):
                np.testing.assert_array_equal(got, expected)


def test_what_is_a_view_and_what_is_a_copy():
    x = Tensor([1.0, 2.0])
    views = [Tensor(x), x.astype(ms.float32), ops.stop_gradient(x), x.view(2), x.flatten()]
    copies = [x.copy(), x.clone(), Parameter(x), x[[0, 1]], x * 1, ops.identity(x), ops.broadcast_to(x, (2,))]
    x[0] = 9
    assert [each[0].item() for each in views + copies] == [9] * len(views) + [1] * len(copies)
    for each in copies:
        each[1] = 0
    assert x.tolist() == [9, 2]


def test_augmented_assignment_rebinds_but_methods_write():
    x = alias = Tensor([1.0, 2.0])
    x += 1
    assert alias.tolist() == [1, 2]
    assert alias.add_(1, alpha=2).mul_(4).sub_(2).div_(2) is alias
    assert alias.tolist() == [5, 7]
    assert (alias.fill_(3).tolist(), alias.zero_().tolist(), alias.copy_(x).tolist()) == ([3, 3], [0, 0], [2, 3])


def test_a_write_from_an_overlapping_part():
    x = ops.arange(6)
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 3, 4]
    x[:] = x[::-1]
    assert x.tolist() == [4, 3, 2, 1, 0, 0]


def test_a_write_that_fails_changes_nothing():
    x = Tensor([1, 2, 3])
    with pytest.raises(IndexError, match="7"):
        x[Tensor([0, 7])] = 0
    assert x.tolist() == [1, 2, 3]


def test_writing_elements_one_by_one_does_not_copy_the_tensor():
    x = ops.zeros(1000)
    address = x.asnumpy().ctypes.data
    for position in range(10):
        x[position] = position
    assert (x.asnumpy().ctypes.data, x.sum().item()) == (address, 45)


@seeded
@given(st.slices(7), st.slices(7), st.slices(3))
def test_slices_of_slices(first, second, third):
    array = np.arange(21).reshape(7, 3)
    x = ms.from_numpy(array.copy())
    part = x[first][second, third]
    np.testing.assert_array_equal(part, array[first][second, third])
    part[...] = array[first][second, third] = -1
    np.testing.assert_array_equal(x, array)


def test_a_small_part_of_a_large_view_moves_little():
    x, profiler = ms.from_numpy(np.zeros((1000, 1000), np.float32)), ms.Profiler()
    assert x[1:][:4].sum().item() == 0
    x[5][0] = 1
    profiler.stop()
    assert sum(row.bytes for row in profiler.rows() if row.name != "UpdateSlice") < 100_000
    assert x.sum().item() == 1


def test_a_write_through_a_view_keeps_the_dtype():
    x = ops.zeros((2, 2), ms.float16)
    x[0].add_(Tensor([1.0, 2.0]))
    assert (x.dtype, x.tolist()) == (ms.float16, [[1, 2], [0, 0]])
