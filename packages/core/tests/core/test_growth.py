"""Memory and work grow no faster than the job."""

import numpy as np
import pytest

import sporo as ms
from sporo import _native, ops
from sporo import numpy as mnp
from sporo._core.backend.eager import Eager


def peak_of(function):
    """The function's result, and the most bytes that it had in use beyond those of before."""
    _native.reset_peak_memory()
    before = _native.memory_stats()["in_use"]
    return function(), _native.memory_stats()["peak"] - before


REDUCTIONS = {
    "max": (lambda x: x.max(), np.max),
    "min of rows": (lambda x: x.min(1)[0], lambda x: x.min(1)),
    "amax of pairs": (lambda x: ops.amax(x.reshape(-1, 2), 1), lambda x: x.reshape(-1, 2).max(1)),
    "sum": (lambda x: x.sum(0), lambda x: x.sum(0)),
    "sum as float32": (lambda x: x.sum(dtype=ms.float32), np.sum),
    "prod": (lambda x: x.prod(1), lambda x: x.prod(1)),
    "mean as float32": (lambda x: x.mean(0, dtype=ms.float32), lambda x: x.mean(0)),
    "argmax": (lambda x: x.argmax(), np.argmax),
    "argmin": (lambda x: x.argmin(0), lambda x: x.argmin(0)),
    "all": (lambda x: x.all(1), lambda x: x.all(1)),
    "count_nonzero": (ops.count_nonzero, np.count_nonzero),
    "var": (lambda x: ops.var(x, 0), lambda x: x.var(0)),
    "std": (lambda x: mnp.std(x, 1), lambda x: x.std(1)),
    "norm": (ops.norm, np.linalg.norm),
}


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16"])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_of_a_narrow_type_takes_no_wide_copy(name, dtype):
    data = np.random.default_rng(0).integers(0, 2, (2500, 1600), np.uint8).astype(dtype)
    x, (function, reference) = ms.Tensor(data), REDUCTIONS[name]
    found, peak = peak_of(lambda: function(x))
    np.testing.assert_allclose(found.asnumpy(), reference(data.astype(float)), rtol=1e-3)
    assert peak < 1.3 * data.size


def fill_rows(h, rows):
    outputs = ops.zeros((rows, h.size))
    for row in range(rows):
        h = ops.tanh(h)
        outputs[row] = h
    return outputs.square().sum()


def fill_from_the_row_before(h, rows):
    outputs = ops.zeros((rows + 1, h.size))
    outputs[0] = h
    for row in range(rows):
        outputs[row + 1] += ops.tanh(outputs[row])
    return outputs[1:].square().sum()


def fill_at_a_tensor_index(h, rows):
    outputs = ops.zeros((rows, h.size))
    for row in range(rows):
        h = ops.tanh(h)
        outputs[ms.Tensor([row])] = h
    return outputs.square().sum()


def grow_by_joining(h, rows):
    outputs = ops.zeros((0, h.size))
    for _ in range(rows):
        h = ops.tanh(h)
        outputs = ops.cat([outputs, h[None]])
    return outputs.square().sum()


def gradient_by_tape(function, h, rows):
    return ms.grad(function)(ms.Tensor(h), rows)


def gradient_by_history(function, h, rows):
    h = ms.Tensor(h, requires_grad=True)
    return ms.grad(function(h, rows))(h)


def gradient_by_hand(h, rows):
    slope, total = 1, 0
    for _ in range(rows):
        h = np.tanh(h)
        slope = slope * (1 - h * h)
        total = total + 2 * h * slope
    return total


@pytest.mark.parametrize("gradient", [gradient_by_tape, gradient_by_history])
@pytest.mark.parametrize("function", [fill_rows, fill_from_the_row_before, fill_at_a_tensor_index, grow_by_joining])
def test_filling_a_tensor_under_grad_takes_linear_memory(function, gradient):
    h, rows = np.linspace(-2, 2, 1024, dtype=np.float32), 150
    found, peak = peak_of(lambda: gradient(function, h, rows))
    np.testing.assert_allclose(found.asnumpy(), gradient_by_hand(h.astype(float), rows), rtol=1e-3, atol=1e-5)
    assert peak < 20 * rows * h.nbytes


@pytest.mark.parametrize("gradient", [gradient_by_tape, gradient_by_history])
@pytest.mark.parametrize("function", [fill_rows, fill_from_the_row_before, fill_at_a_tensor_index])
def test_filling_a_tensor_under_grad_makes_few_copies_of_it(function, gradient, monkeypatch):
    made, apply = [], Eager.apply

    def counted(self, primitive, values):
        out = apply(primitive, values)
        made.append(0 if primitive.is_alias else out.spec.nbytes)
        return out

    monkeypatch.setattr(Eager, "apply", counted)
    h, rows = np.ones(1024, np.float32), 150
    gradient(function, h, rows)
    assert sum(made) < 40 * rows * h.nbytes


def test_the_tape_drops_what_no_rule_reads():
    def loss(x):
        for _ in range(20):
            x = (-x * 1.01 + 1).T
        return x.sum()

    x = ops.ones((1000, 1000))
    found, peak = peak_of(lambda: ms.grad(loss)(x))
    np.testing.assert_allclose(found.asnumpy(), 1.01**20, rtol=1e-5)
    assert peak < 8 * x.nbytes


def test_a_write_in_place_under_grad_changes_nothing_that_is_still_needed():
    def loss(x):
        y = ops.exp(x)  # its rule reads y, and the product's rule reads z
        z = x + 1
        product = z * x
        y[0], z[1] = 0, 0
        return y + z + product

    x = np.random.default_rng(0).normal(size=(800, 800)).astype(np.float32)
    seed, keeps = ops.ones((800, 800)), np.arange(800)[:, None]
    found = ms.vjp(loss, ms.Tensor(x))[1](seed)[0]
    np.testing.assert_allclose(found.asnumpy(), np.exp(x) * (keeps != 0) + (keeps != 1) + 2 * x + 1, 1e-5, 1e-5)
    assert (seed == 1).all()


ROW_READERS = {
    "transpose": lambda x, row: x.T[:, row],
    "reshape": lambda x, row: x.reshape(-1, 16, 16)[row],
    "both": lambda x, row: x.reshape(-1, 16, 16).swapaxes(0, 1)[:, row],
    "tensor index": lambda x, row: x[ms.Tensor(row)],
}


@pytest.mark.parametrize("name", ROW_READERS)
def test_the_gradients_of_rows_that_a_loop_reads_do_not_pile_up(name, wrap):
    data, row_of = np.random.default_rng(0).normal(size=(100, 256)).astype(np.float32), ROW_READERS[name]
    x, slopes = ms.Tensor(data), wrap(ms.grad(lambda x: sum(row_of(x, row).square().sum() * row for row in range(100))))
    found, peak = peak_of(lambda: slopes(x))
    np.testing.assert_allclose(found.asnumpy(), 2 * data * np.arange(100)[:, None], rtol=1e-6)
    assert peak < 16 * data.nbytes


def test_the_rows_of_a_tensor_that_numpy_shares_are_taken_without_copies_of_it():
    array = np.ones((200, 500), np.float32)

    def loss(x):
        rows, peak = peak_of(lambda: [x[at] * x[at] for at in range(3)])
        assert peak < array.nbytes / 4
        array[:] = 5  # the gradient is for the values that were read
        return sum(rows).sum()

    slope = ms.grad(loss)(ms.Tensor.from_numpy(array))
    np.testing.assert_array_equal(slope, np.ones(500) * 2 * (np.arange(200) < 3)[:, None])


def test_a_tape_does_not_hold_a_large_result_that_no_rule_reads():
    x = ops.ones(2**19)
    slope, peak = peak_of(lambda: ms.grad(lambda x: (x + 1).sum())(x))
    assert slope.sum() == x.size
    assert peak < 1.5 * x.nbytes
