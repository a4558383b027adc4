"""Loops read slices where they lie, in Programs and in PyNative."""

import numpy as np
import pytest

import sporo as ms
from sporo import Tensor, ops

VIEWS = {
    "rows": lambda x: x[1:-1],
    "columns": lambda x: x[:, 3:],
    "steps": lambda x: x[::2, 1::3],
    "transposed": lambda x: x[5:, 1:].T,
    "of a transpose": lambda x: x.T[2:],
    "reshaped": lambda x: x[1:].reshape(-1, 3, 100),
    "merged": lambda x: x[:, :200].reshape(-1),
    "backwards": lambda x: x[:0:-1, 1:],
    "empty": lambda x: x[3:3],
}


def data(dtype="float32"):
    return np.random.default_rng(0).integers(-40, 40, (901, 300)).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64", "complex64"])
@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("wrap", [lambda function: function, ms.jit], ids=["PyNative", "jit"])
def test_a_loop_reads_the_elements_that_numpy_does(wrap, name, dtype):
    x, part = data(dtype), VIEWS[name]

    def results(x, y):
        same = part(x)
        return same + same, part(x) - part(y), part(x) * 2, part(y).astype("complex128")

    for found, expected in zip(wrap(results)(Tensor(x), Tensor(x + 1)), results(x, x + 1), strict=True):
        np.testing.assert_array_equal(found.asnumpy(), expected)


def test_gates_are_one_kernel():
    def gated(x):
        value, gate = ops.chunk(x, 2, 1)
        return value * ops.relu(gate)

    step, x = ms.jit(gated), data()
    np.testing.assert_array_equal(step(Tensor(x)).asnumpy(), x[:, :150] * np.maximum(x[:, 150:], 0))
    assert len(step.prepare(Tensor(x)).program.steps) == 1


def test_a_result_is_not_written_over_a_value_whose_slice_it_reads():
    def centred(x):
        y = ops.cumsum(x, 0)
        return ops.cumsum(y - y[:1], 1)  # the first row is read again for every other

    x = data()[:2].repeat(30, 1)
    y = x.cumsum(0)
    np.testing.assert_array_equal(ms.jit(centred)(Tensor(x)).asnumpy(), (y - y[:1]).cumsum(1))


def test_a_slice_read_in_place_makes_no_copy():
    x = Tensor(data())
    ms._native.reset_peak_memory()
    before = ms._native.memory_stats()["in_use"]
    result = x[:, 1:] + 1
    assert ms._native.memory_stats()["peak"] - before < 1.5 * result.nbytes


def test_division_by_a_zero_in_a_slice_names_the_call():
    x = Tensor(data("int32"))
    with pytest.raises(ZeroDivisionError, match="floor_div"):
        ops.floor_div(x[1:], x[:-1])


@pytest.mark.parametrize("dtype", ["float32", "int8", "float64"])
@pytest.mark.parametrize("width", [769, 1025, 3100, 9001])
def test_long_rows_are_read_up_to_their_ends(width, dtype):
    x = np.random.default_rng(width).integers(-40, 40, (50, width)).astype(dtype)
    found = ms.jit(lambda x: (x[:, 1:] - x[:, :-1]) * x[0, 1:])(Tensor(x))
    np.testing.assert_array_equal(found.asnumpy(), np.diff(x) * x[0, 1:])
