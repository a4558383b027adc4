"""Loops, reductions and writes read slices and broadcasts where they lie, in Programs and in PyNative."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

import sporo as ms
from sporo import Tensor, ops
from sporo._core.dispatch.broadcasts import lazy_broadcast
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.shape import Concat
from sporo._core.tensor.box import spec_of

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


READERS = {
    "sum": (lambda x: x.sum(), np.sum),
    "mean": (lambda x: x.mean(-1), lambda x: x.mean(-1)),
    "amax": (lambda x: ops.amax(x, 0), lambda x: x.max(0)),
    "argmin": (lambda x: ops.argmin(x, -1), lambda x: x.argmin(-1)),
    "max": (lambda x: ops.max(x, 0)[0], lambda x: x.max(0)),
    "var": (lambda x: ops.var(x, -1), lambda x: x.var(-1)),
    "clamp": (lambda x: ops.clamp(x, -1, 2), lambda x: x.clip(-1, 2)),
    "softmax": (lambda x: ops.softmax(x), lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
    "stack": (lambda x: ops.stack([x, x], -1), lambda x: np.stack([x, x], -1)),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", [name for name in VIEWS if name != "empty"])
def test_an_op_gives_the_same_bits_for_a_slice_as_for_its_copy(name, reader):
    array, part, (ours, numpys) = data() / np.float32(7), VIEWS[name], READERS[reader]
    x, step = Tensor(array), ms.jit(lambda x: ours(part(x)))
    (copied := part(x)).asnumpy()
    expected = ours(copied).asnumpy()
    np.testing.assert_allclose(expected, numpys(part(array.astype("f8"))), rtol=1e-4, atol=1e-6)
    for _ in range(12):  # a composed op is compiled, and later compiled again for this slice
        np.testing.assert_array_equal(ours(part(Tensor(array))), expected, strict=True)
    np.testing.assert_array_equal(step(Tensor(array)), expected, strict=True)


@pytest.mark.parametrize("wrap", [lambda function: function, ms.jit], ids=["PyNative", "jit"])
@pytest.mark.parametrize("reader", ["sum", "mean", "amax", "argmin", "var"])
def test_a_reduction_copies_no_slice(reader, wrap):
    x, function = Tensor(data()), wrap(lambda x: READERS[reader][0](x[:, 1:]))
    for _ in range(10):
        ms._native.reset_peak_memory()
        before = ms._native.memory_stats()["in_use"]
        function(x)
    assert ms._native.memory_stats()["peak"] - before < 0.75 * x.nbytes


def test_reductions_of_slices_whose_sizes_vary():
    def results(x, start):
        return x[:, 1:].sum(1), x[start:, :3].sum(0), x[:, start : start + 1].max(), x[1:, 2:].sum()

    step = ms.jit(results)
    for rows, columns, start in [(9, 8, 2), (7, 30, 3), (200, 70, 5), (2, 3, 1), (1, 4, 0), (5, 2, 1), (3, 9, 3)]:
        x = data()[:rows, :columns].copy()
        for found, expected in zip(step(Tensor(x), start), results(x, start), strict=True):
            np.testing.assert_array_equal(found, expected)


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


@pytest.mark.parametrize("width", [385, 578, 1025, 3100])
def test_what_lies_beyond_a_row_changes_no_result(width):
    x = np.random.default_rng(width).integers(1, 40, (90, 2 * width)).astype("int32")
    x[:, 0] = x[:, width] = 0

    def results(x, xp):
        left, right = x[:, 1:width], x[:, width + 1 :]
        return 99 // left, xp.abs(right), left * xp.sign(right)

    for function in (results, ms.jit(results)):
        for found, expected in zip(function(Tensor(x), ops), results(x, np), strict=True):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 1, 0, 2)])
def test_a_write_copies_a_slice_from_its_root(name, order):
    source, part = data(), VIEWS[name]
    sizes = (1, 1, 1, *part(source).shape)[-3:]
    expected = np.zeros((3, sizes[0], sizes[1] + 1, sizes[2]), np.float32)
    x, y = Tensor(expected.transpose(order)).permute(tuple(map(order.index, range(4)))).copy(), Tensor(source)
    for turn in range(4):
        before, kept = expected.copy(), ops.identity(x) if turn == 2 else x.copy()
        x[::2, :, :0:-1], expected[::2, :, :0:-1] = part(y), part(source)
        np.testing.assert_array_equal(x.copy(), expected)
        np.testing.assert_array_equal(kept, before)
        y, source = y + 1, source + 1


def test_a_write_from_an_overlapping_slice_reads_the_old_items():
    expected = data()
    x = Tensor(expected)
    for _ in range(4):
        x[1:], expected[1:] = x[:-1], expected[:-1]
    np.testing.assert_array_equal(x, expected)


def written(x):
    x[1] = 7
    return x


USES = {
    "with itself": lambda x: x * x,
    "with a larger tensor": lambda x: x - Tensor(np.arange(2, dtype="f4").reshape(2, 1, 1, 1)),
    "cast": lambda x: x.astype(ms.int16),
    "sum": lambda x: x.sum(1),
    "slice": lambda x: x[1:, ::3] + 1,
    "in place": lambda x: x.add_(1),
    "write": written,
    "compiled write": lambda x: ms.jit(written)(x),
    "captured": lambda x: ms.jit(lambda y: x * y)(Tensor(2.0)),
    "gradient": lambda x: ms.grad(lambda y: (y * y).sum())(x),
    "parameter": lambda x: ms.Parameter(x) + 0,
    "deep copy": copy.deepcopy,
    "numpy": lambda x: x.asnumpy(),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("shape", [(), (301,), (37, 1), (5, 1, 301), (301, 37)])
def test_a_broadcast_is_a_copy_whether_or_not_it_is_written_out(shape, use):
    array = np.random.default_rng(0).integers(-40, 40, shape).astype(np.float32)
    turned = shape == (301, 37)
    expected = USES[use](Tensor(np.broadcast_to(array.T if turned else array, (5, 37, 301)).copy()))
    for turn in range(6):
        source = Tensor.from_numpy(shared := np.array(array)) if turn == 5 else Tensor(array)
        wide = ops.broadcast_to(source.T if turned else source, (5, 37, 301))
        source.zero_() if turn < 5 else shared.fill(0)
        np.testing.assert_array_equal(USES[use](wide), expected, strict=True)


@pytest.mark.parametrize("number", [2.5, Tensor([[2.5]])], ids=["number", "tensor"])
def test_slices_and_rolls_of_one_number(number):
    def parts(x):
        whole = (ops.full((3, 4), x, dtype=ms.float32) if type(x) is float else x.expand(3, 4)).int()
        return whole[1:, ::-2], whole.roll(1, 0)[2:2], whole.roll(1, 1)[0]

    found = ms.jit(lambda: parts(number))()
    assert [each.tolist() for each in found] == [[[2, 2], [2, 2]], [], [2, 2, 2, 2]]
    slope = ms.jit(ms.grad(lambda x, y: ops.cat([x.roll(1, 0), y, x]).mean() * 5, (0, 1)))(ops.ones(2), ops.ones(1))
    assert [each.tolist() for each in slope] == [[2, 2], [1]]


@pytest.mark.parametrize("dtype", ["float32", "int8", "complex128"])
@pytest.mark.parametrize("name", [name for name in VIEWS if name != "merged"])
@pytest.mark.parametrize("axis", [0, -1])
def test_a_join_reads_slices_and_broadcasts_where_they_lie(axis, name, dtype):
    x, part = data(dtype), VIEWS[name]
    line = part(x)[:1] if len(part(x)) else np.ones((1, 300), dtype)
    wide = lazy_broadcast(Convert(spec := spec_of(part(Tensor(x)))), Tensor(line), spec)
    found = Concat(axis % spec.ndim)(part(Tensor(x)), wide, Tensor(part(x + 1)), part(Tensor(x + 2)))
    expected = np.concatenate([part(x), np.broadcast_to(line, spec.shape), part(x + 1), part(x + 2)], axis)
    np.testing.assert_array_equal(found, expected, strict=True)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.data(), array_shapes(max_dims=4, max_side=5), st.sampled_from(["bool", "int16", "float32", "complex128"]))
def test_a_small_slice_that_is_copied_at_once_is_still_a_view(draws, shape, dtype):
    array, index = np.arange(np.prod(shape)).reshape(shape) % 251, draws.draw(basic_indices(shape))
    array = array % 3 == 0 if dtype == "bool" else array.astype(dtype)
    for _ in range(3):  # the last call remembers its steps
        x = Tensor(array)
        part = x[index]
        np.testing.assert_array_equal(part.copy(), array[index])
        x[...] = 1
        np.testing.assert_array_equal(part.copy(), np.ones_like(array)[index])


@pytest.mark.parametrize("whole", [lambda x: ops.split(x, 9, 1)[0], lambda x: ops.narrow(x, 0, 0, 2)])
def test_a_part_that_is_the_whole_is_a_view(whole):
    x = Tensor(np.arange(6.0).reshape(3, 2)).T
    whole(x)[1] = -1
    part = whole(x)
    x[0, 0] = 7
    assert part.tolist() == x.tolist() == [[7, 2, 4], [-1, -1, -1]]
