"""Writes that go straight into a tensor's memory leave everything else that holds its old data unchanged."""

import numpy as np
import pytest

import sporo as ms
from sporo import Tensor, ops

DTYPES = ["float32", "float16", "int8", "int64", "bool", "complex64"]


def numbers(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).integers(1, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (300, 200)])
def test_zero_reaches_views_and_shared_arrays_but_no_copy(dtype, shape):
    data = numbers(shape, dtype)
    x = Tensor(data)
    row = x[0]
    assert row.tolist() == data[0].tolist()
    x.zero_()
    assert not row.asnumpy().any()
    assert not np.array(x).any()
    x = Tensor(data)
    copy = x.copy()
    x.zero_()
    np.testing.assert_array_equal(copy, data)
    Tensor.from_numpy(data).zero_()
    assert not data.any()


def test_zero_keeps_what_a_gradient_needs():
    w, factor = Tensor([1.0, 2.0]), Tensor([3.0, 4.0])
    _, pullback = ms.vjp(lambda w: w * factor, w)
    factor.zero_()
    assert pullback(ops.ones(2))[0].tolist() == [3, 4]
    assert ms.grad(lambda w: ((w * 2).zero_() + w).sum())(w).tolist() == [1, 1]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["number", "scalar", "vector"])
@pytest.mark.parametrize("shape", [(400, 100), (200, 10, 20)])
def test_repeated_writes_at_several_axes(dtype, kind, shape):
    rng, expected = np.random.default_rng(1), numbers(shape, dtype)
    x = Tensor(expected)
    last = x[-1]
    for turn in range(8):
        rows = np.append(rng.permutation(shape[0] - 1)[:19], -1)
        value = np.array(turn % 2, dtype) if kind == "scalar" else numbers(20, dtype, turn)
        ours, theirs = (0, 0) if kind == "number" else (Tensor(value), value)
        copy, before = x.copy() if turn == 5 else None, expected.copy()
        x[Tensor(rows), 3], expected[rows, 3] = ours, theirs
        x[turn, -2] = expected[turn, -2] = 0
        assert last.tolist() == expected[-1].tolist()
        assert copy is None or np.array_equal(copy, before)
    with pytest.raises(IndexError):
        x[Tensor(np.append(rows[1:], shape[0])), 3] = ours
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", [*DTYPES, "int32", "uint64", "float64"])
@pytest.mark.parametrize("shape", [(4, 5), (300, 130)])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_scatter_multiplies(dtype, shape, axis, is_transposed):
    expected = numbers(shape, dtype)
    x = Tensor(expected.T.copy()).T if is_transposed else Tensor(expected)
    index, factors = np.random.default_rng(2).integers(-2, 2, (3, 4)), numbers((3, 4), dtype, 3)
    places = list(np.indices(index.shape))
    places[axis] = index
    x.scatter_(axis, Tensor(index), Tensor(factors), reduce="multiply")
    np.multiply.at(expected, tuple(places), factors)
    x.scatter_(axis, Tensor(index[:1, :1]), 2, reduce="multiply")
    expected[places[0][0, 0], places[1][0, 0]] *= np.array(2, dtype)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("size", [4, 20_000])
def test_the_gradient_of_a_scatter_that_multiplies(size):
    def total(x, factors):
        return (x * 1).scatter_(0, Tensor([1, 1, 3]), factors, reduce="multiply").sum()

    of_x, of_factors = ms.grad(total, (0, 1))(ops.full((size,), 2.0), Tensor([3.0, 0.0, 5.0]))
    assert of_x.tolist() == [1, 0, 1, 5] + [1] * (size - 4)
    assert of_factors.tolist() == [0, 6, 2]


@pytest.mark.parametrize("axes", range(4))
def test_a_mask_over_some_first_axes(axes):
    data = np.arange(24.0, dtype="float32").reshape(2, 3, 4)
    mask = np.asarray(np.random.default_rng(axes).random(data.shape[:axes]) < 0.7)
    for x in (Tensor(data), Tensor(data.T.copy()).permute(2, 1, 0)):
        np.testing.assert_array_equal(x[Tensor(mask)].asnumpy(), data[mask], strict=True)
        expected = np.zeros_like(data)
        expected[mask] = 2 * data[mask]
        np.testing.assert_array_equal(ms.grad(lambda x: (x[Tensor(mask)] ** 2).sum())(x), expected)


def test_direct_and_traced_draws_share_one_sequence():
    generator = ms.Generator()
    generator.manual_seed(7)
    x = ops.zeros(5)
    first = [x.uniform_(generator=generator).tolist() for _ in range(6)]
    generator.manual_seed(7)
    traced = ms.jit(lambda: ops.zeros(5).uniform_(generator=generator))  # it moves the state on by a kernel
    mixed = [(traced() if turn % 2 else x.uniform_(generator=generator)).tolist() for turn in range(6)]
    assert mixed == first
    assert len(set(map(tuple, first))) == 6


@pytest.mark.parametrize("size", [5, 120])
def test_a_diagonal_is_read_written_and_differentiated_at_any_size(size):
    expected = numbers((size, size + 3))
    x = Tensor(expected)
    slope = ms.grad(lambda x: (ops.diagonal(x, 2) ** 2).sum())(x)
    np.testing.assert_array_equal(slope, 2 * expected * np.eye(size, size + 3, 2))
    ops.diagonal(x, 2).add_(10)
    np.testing.assert_array_equal(x, expected + 10 * np.eye(size, size + 3, 2))


@pytest.mark.parametrize("dtype", [ms.float32, ms.bfloat16, ms.bool_, ms.complex64])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3, 4)])
@pytest.mark.parametrize("order", "CF")
def test_from_numpy_shares_any_dense_array(dtype, shape, order):
    array = np.array(ops.zeros(shape, dtype).asnumpy(), order=order)
    x = Tensor.from_numpy(array)
    array.flat[array.size // 2] = 1
    assert x.tolist() == array.tolist()
    array.flags.writeable = False
    Tensor.from_numpy(array).zero_()  # it has a copy
    assert array.any()


def test_a_compiled_in_place_method_still_refuses_a_result_that_does_not_fit():
    x, mask = ops.ones(3, ms.int32), Tensor([[True, False, True]] * 2)
    for turn in range(6):
        with pytest.raises(ValueError, match="cannot hold"):
            x.masked_fill_(mask, 0)
        with pytest.raises(TypeError, match="cannot hold"):
            x.exp_()
        kept = ops.identity(x)
        assert x.add_(1).masked_fill_(mask[0], 0).tolist() == [0, 2 + turn, 0]
        assert kept[1] == 1 + turn
