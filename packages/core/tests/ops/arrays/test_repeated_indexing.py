"""Indexing takes other paths for large tensors, and for calls that repeat. All must give NumPy's result."""

import gc
import itertools

import numpy as np
import pytest

import sporo as ms
from sporo import Tensor, ops

REPEATS = 20
I, J = np.array([3, -1, 3, 0]), np.array([1, 2, 1, 4])  # noqa: E741
INDICES = [3, (3, 0), (..., 2), (slice(1, None, 2), None, 4), (None, 2), I, (I, J), (I, 0), (I[:, None], J), (1, I, J)]
sizes = pytest.mark.parametrize("shape", [(5, 6, 5), (40, 30, 20)], ids=["small", "large"])


def ours(index):
    return tuple(map(ours, index)) if type(index) is tuple else Tensor(index) if type(index) is np.ndarray else index


@sizes
@pytest.mark.parametrize("index", INDICES, ids=str)
@pytest.mark.parametrize("kind", ["number", "row", "whole", "other dtype"])
def test_reads_and_writes(shape, index, kind):
    rng = np.random.default_rng(0)
    expected = rng.random(shape, np.float32)
    x, given = Tensor(expected), ours(index)
    for turn in range(REPEATS):
        part = expected[index].shape
        value = rng.integers(9, size=part[-1:] if kind == "row" else part).astype(
            "i4" if kind == "other dtype" else "f4"
        )
        kept, before, last = x.copy(), expected.copy(), x[-1]
        last.tolist()
        x[given], expected[index] = (turn / 4,) * 2 if kind == "number" else (Tensor(value), value)
        for found, wanted in ((x, expected), (x[given], expected[index]), (kept, before), (last, expected[-1])):
            np.testing.assert_array_equal(found.copy(), wanted, strict=True)


def test_a_bound_that_is_a_tensor_is_read_every_time():
    x = ops.zeros(6, ms.int32)
    for stop in (1, 2, 5):
        x[: Tensor(stop)] = 1
        assert x.sum() == x[: Tensor(stop)].size == stop


@sizes
def test_a_remembered_write_still_checks_its_number(shape):
    x = ops.zeros(shape, ms.int8)
    x[0] = 1
    with pytest.raises(OverflowError):
        x[0] = 300
    with pytest.raises(TypeError):
        x[0] = None


@sizes
def test_a_bad_index_writes_nothing(shape):
    x, bad = ops.zeros(shape), Tensor([0, 99])
    with pytest.raises(IndexError, match="index 99 is outside"):
        x[bad, bad] = 1
    with pytest.raises(IndexError, match="index 99 is outside"):
        x.scatter_(0, bad.reshape(2, 1, 1), 1.0)
    with pytest.raises(IndexError, match="index 99 is outside"):
        ops.scatter_add(x, bad, ops.ones((2, *shape[1:])))
    assert x.shape == shape
    assert not x.any()


WRITES = {
    "two arrays": lambda x: x.__setitem__((Tensor(I), Tensor(J)), 1),
    "scatter_": lambda x: x.scatter_(0, Tensor(I).reshape(4, 1, 1), 1.0),
    "scatter_add": lambda x: ops.scatter_add(x, Tensor([2]), ops.ones((1, *x.shape[1:]))),
    "add_": lambda x: x.add_(1),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_large_write_reuses_the_buffer_unless_another_holds_it(name):
    x = ops.zeros((40, 30, 20))
    address = id(x._value.buffer)
    WRITES[name](x)
    assert id(x._value.buffer) == address
    assert x.any()
    x = ops.zeros((40, 30, 20))
    kept = x._value
    WRITES[name](x)
    assert x.any()
    assert not np.frombuffer(kept.buffer, np.float32).any()


@sizes
@pytest.mark.parametrize("index", [(I, J), (2,), (I,)], ids=str)
def test_index_put_leaves_shared_memory_alone(shape, index):
    array, expected = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    np.add.at(expected, index, 2)
    for _ in range(REPEATS):
        np.testing.assert_array_equal(Tensor.from_numpy(array).index_put(ours(index), Tensor(2.0), True), expected)
    assert not array.any()


@pytest.mark.parametrize("offset", [-9, -2, 0, 1, 9])
@pytest.mark.parametrize("axes", [(0, 1), (1, 0), (2, 0), (1, 2), (2, 1)])
def test_a_diagonal_of_any_two_axes_is_a_view(offset, axes):
    expected = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    x = Tensor(expected)
    np.testing.assert_array_equal(x.diagonal(offset, *axes), expected.diagonal(offset, *axes))
    marked = np.isin(expected, expected.diagonal(offset, *axes))
    np.testing.assert_array_equal(ms.grad(lambda x: x.diagonal(offset, *axes).sum())(x), marked)
    x.diagonal(offset, *axes).fill_(-1)
    np.testing.assert_array_equal(x, np.where(marked, -1, expected))


def test_values_that_tie_in_a_scatter_share_the_gradient_equally():
    def loss(x, updates):
        return ops.tensor_scatter_max(x, Tensor([[0], [0], [0], [1]]), updates).sum()

    for_x, for_updates = ms.grad(loss, (0, 1))(Tensor([2.0, 5.0]), Tensor([2.0, 2.0, 2.0, 1.0]))
    assert (for_x.tolist(), for_updates.tolist()) == ([0.25, 1], [0.25, 0.25, 0.25, 0])


@pytest.mark.parametrize("shifts", [(0, 0, 0), (1, -7, 3), (3, 0, 12)])
def test_rolling_several_axes_in_any_layout(shifts):
    array = np.arange(60).reshape(5, 4, 3).T
    np.testing.assert_array_equal(ops.roll(Tensor(array.T).T, shifts, (0, 1, 2)), np.roll(array, shifts, (0, 1, 2)))


@pytest.mark.parametrize("bounds", [(7,), (5, -4, -2), (3, 3), (0.1, 1.0, 0.3), (1, 0, -0.1), (0, 9000.5, 1)], ids=str)
@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
def test_arange(bounds, dtype):
    found = ops.arange(*bounds, dtype=getattr(ms, dtype))
    np.testing.assert_allclose(found, np.arange(*bounds).astype(dtype), rtol=1e-14, strict=True)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (4, 6), (6, 4)])
@pytest.mark.parametrize("offset", [-(2**40), -5, -1, 0, 2, 2**40])
def test_triangles(shape, offset):
    ones, near = np.ones(shape), max(min(offset, 9), -9)
    for name in ("tril", "triu"):
        np.testing.assert_array_equal(getattr(ops, name)(Tensor(ones), offset), getattr(np, name)(ones, near))
        found = getattr(ops, f"{name}_indices")(*shape, offset)
        np.testing.assert_array_equal(found, np.stack(getattr(np, name)(ones, near).nonzero()))


@pytest.mark.parametrize("r", [1, 2, 3, 5, 6])
def test_combinations(r):
    for repeats, choose in ((False, itertools.combinations), (True, itertools.combinations_with_replacement)):
        assert ops.combinations(ops.arange(5), r, repeats).tolist() == list(map(list, choose(range(5), r)))


def test_a_circular_pad_wraps_what_its_cuts_leave():
    x = Tensor([[0, 1, 2, 3, 4]])
    assert ops.pad(x, (-1, 2), "circular").tolist() == [[1, 2, 3, 4, 1, 2]]  # as in MindSpore and PyTorch
    assert ops.pad(x, (2, -1), "circular").tolist() == [[2, 3, 0, 1, 2, 3]]
    with pytest.raises(ValueError, match="by 1 at most"):
        ops.pad(x, (2, -4), "circular")


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("shape", [(3, 4, 3, 4, 5), (9, 8, 7, 6, 5)], ids=["small", "large"])
def test_padding_many_axes_in_any_layout(mode, shape):
    margins = [(1, 2), (0, 0), (2, 0), (2, 2), (1, 3)]
    places = np.arange(np.prod(shape)).reshape(shape[::-1]).T
    shown = np.pad(places + 1, margins, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))[..., 2:]
    factors = np.random.default_rng(0).integers(0, 5, shown.shape).astype(np.float32)
    x = Tensor(places.T + 1, ms.float32).T

    def padded(x):
        return ops.pad(ops.pad(x, [amount for pair in margins[::-1] for amount in pair], mode), (-2, 0), mode)

    np.testing.assert_array_equal(padded(x), shown)
    expected = np.bincount(shown.ravel(), factors.ravel(), places.size + 1)[places + 1]
    np.testing.assert_array_equal(ms.grad(lambda x: (padded(x) * Tensor(factors)).sum())(x), expected)


VIEWS = [
    lambda x: x[1:-1],
    lambda x: x[:, 3:, ::2],
    lambda x: x.T[2:, 1],
    lambda x: x[::-1, 5:],
    lambda x: x[1:].reshape(-1, 10)[:, None, 1:],
    lambda x: x[:, 1:, 2:].swapaxes(0, 2),
]


@pytest.mark.parametrize("dtype", ["float32", "int16", "float64", "complex64"])
@pytest.mark.parametrize("view", VIEWS)
def test_an_op_reads_a_large_view_of_its_root_as_it_is_now(view, dtype):
    array = np.random.default_rng(0).integers(0, 99, (400, 4 if view is VIEWS[2] else 8, 300)).astype(dtype)
    x = Tensor(array)
    part, expected = view(x), view(array)
    for _ in range(2):
        np.testing.assert_array_equal(part * part, expected * expected, strict=True)
        np.testing.assert_array_equal(view(x) - part[..., :1], expected - expected[..., :1], strict=True)
        np.testing.assert_array_equal(view(x) == 7, expected == 7)
        x[7], array[7] = 3, 3


def test_a_large_slice_is_not_copied_for_an_element_wise_op():
    gc.collect()  # a tensor with requires_grad=True from an earlier test would count as a tape
    part = ops.ones((400, 300))[1:, 2:]
    assert (part + 1).sum() == 2 * 399 * 298
    assert part._value.buffer is None


@pytest.mark.parametrize(
    "index",
    [
        lambda i: i,
        lambda i: (i, 0),
        lambda i: (slice(None), i),
        lambda i: (i, slice(1, 5), i),
        lambda i: (i[:, None], i),
        lambda i: ([2, 0, 1], None, i),
    ],
)
@pytest.mark.parametrize("kind", ["number", "whole", "last axis", "integers"])
def test_repeated_writes_at_index_arrays_of_a_large_tensor(index, kind):
    random, expected = np.random.default_rng(0), np.zeros((30, 31, 32), np.float32)
    x = Tensor(expected)
    for turn in range(6):
        i = random.permutation(30)[:3] - turn
        shape = expected[index(i)].shape
        value = random.integers(9, size=shape[-1:] if kind == "last axis" else shape)
        value = turn if kind == "number" else value if kind == "integers" else value.astype(np.float32)
        expected[index(i)], x[index(Tensor(i))] = value, value if kind == "number" else Tensor(value)
    with pytest.raises(IndexError):
        x[index(Tensor(np.array([0, 99, 1])))] = value if kind == "number" else Tensor(value)
    np.testing.assert_array_equal(x.asnumpy(), expected)


def test_a_write_at_an_integer_and_an_array_copies_no_slice():
    cache, rows = ops.zeros((2, 500, 500)), ops.ones((3, 500))
    ms._native.reset_peak_memory()
    before = ms._native.memory_stats()["in_use"]
    for turn in range(5):
        cache[-1, Tensor([turn, 7, -1])] = rows
    assert ms._native.memory_stats()["peak"] - before < cache.nbytes // 10
    assert (cache[0].sum().item(), cache[1].sum().item()) == (0, 7 * 500)


@sizes
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bool", "complex64"])
def test_a_loop_of_writes_at_new_integers(shape, dtype):
    random, expected = np.random.default_rng(0), np.zeros(shape, dtype)
    x = Tensor(expected)
    row = x[1]
    for turn in range(200):
        index = tuple([int(random.integers(-size, size)) for size in shape[: turn % 4]])
        index = index[0] if turn % 8 == 1 else index
        value = random.integers(2, size=expected[index].shape).astype(dtype)
        expected[index], x[index] = (value, Tensor(value)) if turn % 3 else (turn % 2, turn % 2)
        np.testing.assert_array_equal(row.asnumpy(), expected[1])
    with pytest.raises(IndexError, match="outside axis 1"):
        x[0, shape[1]] = 1
    np.testing.assert_array_equal(x.asnumpy(), expected)


@pytest.mark.parametrize("by_history", [False, True])
def test_gradients_of_a_loop_of_writes_at_an_integer_and_an_array(by_history):
    shape, places, peaks = (40, 200, 200), Tensor([5, 0, -1]), []

    def loss(x, rows):
        x = x * 1
        for turn in range(6):
            ms._native.reset_peak_memory()
            before = ms._native.memory_stats()["in_use"]
            x[turn % 4, places] = rows * turn
            peaks.append(ms._native.memory_stats()["peak"] - before)
        return (x * 2).sum()

    given = [Tensor(np.ones(each, np.float32), requires_grad=by_history) for each in (shape, (3, 200))]
    of_x, of_rows = ms.grad(loss(*given))(*given) if by_history else ms.grad(loss, (0, 1))(*given)
    expected = np.full(shape, 2.0)
    expected[:4, [5, 0, -1]] = 0
    np.testing.assert_array_equal(of_x.asnumpy(), expected)
    np.testing.assert_array_equal(of_rows.asnumpy(), np.full((3, 200), 2 * (2 + 3 + 4 + 5)))
    assert peaks[-1] < given[0].nbytes // 10


@pytest.mark.parametrize("size", [9, 9000])
@pytest.mark.parametrize("wrap", [lambda function: function, ms.jit], ids=["PyNative", "jit"])
def test_only_the_last_write_to_a_place_has_a_gradient(size, wrap):
    def loss(values, places):
        x = ops.zeros(size)
        x[places] = values
        return (x * ops.arange(1, size + 1)).sum()

    found = wrap(ms.grad(loss))(ops.ones(6), Tensor([3, size - 1, 3, 0, -1, 5]))
    assert found.tolist() == [0, 0, 4, 1, size, 6]


@pytest.mark.parametrize("dtype", ["i1", "f4", "c16"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_slices_with_and_without_gaps_show_their_root_before_and_after_a_write(dtype, order):
    picks = [1, -1, slice(None), slice(1, 3), slice(2, 3), slice(None, None, 2), slice(None, None, -1), slice(2, 2)]
    expected = np.arange(60).reshape(3, 4, 5).astype(dtype).transpose(order)
    x = Tensor(expected.transpose(np.argsort(order))).permute(order).detach()
    for index in itertools.product(picks, repeat=3):
        for _ in range(3):
            early, late = x[index], x[index]
            np.testing.assert_array_equal(early.copy(), expected[index], strict=True)
        x[1, 2], expected[1, 2] = -x[1, 2], -expected[1, 2]
        np.testing.assert_array_equal(late.copy(), expected[index], strict=True)


def test_a_row_follows_a_write_through_numpy_and_has_a_gradient_later():
    x = ops.ones((3, 2))
    weight = ms.Parameter(ops.ones((3, 2)))
    row = weight[1]
    assert ms.grad(lambda: (row * 2).sum(), None, [weight])()[0].tolist() == [[0, 0], [2, 2], [0, 0]]
    array = x.asnumpy()
    row = x[1]
    array[1] = 5
    assert row.tolist() == [5, 5]


def test_integers_and_slices_that_are_met_once_select_as_numpy_does():
    rng, huge = np.random.default_rng(0), 2**70
    bounds, steps = [None, *range(-6, 7), huge, -huge], [None, 1, 2, -1, -3, 9, huge]
    for _ in range(600):
        array = rng.random(rng.integers(0, 5, rng.integers(1, 4)))
        slices = [slice(*rng.choice(bounds, 2), rng.choice(steps)) for _ in range(3)]
        index = tuple([each if rng.random() < 0.6 else rng.choice(bounds[1:14:2]).item() for each in slices])
        x, index = Tensor(array), index[: rng.integers(1, 4)]
        try:
            expected = array[index]
        except IndexError:
            with pytest.raises(IndexError, match=r"outside|too many"):
                x[index]
            continue
        part = x[index]
        np.testing.assert_array_equal(part.copy(), expected, strict=True)
        part.add_(1)
        array[index] += 1
        np.testing.assert_array_equal(x, array)
