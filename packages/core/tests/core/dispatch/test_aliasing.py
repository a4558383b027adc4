"""Which tensors share their elements: those that would in NumPy, whether or not a function is compiled."""

import numpy as np
import pytest

import sporo as ms
from sporo import Parameter, Tensor, ops

pytestmark = pytest.mark.filterwarnings("error")


def random_step(rng, shape):
    """A function that means the same for an array and a tensor."""
    kind, size = rng.integers(5), int(np.prod(shape))
    if kind == 0:
        axes = tuple(rng.permutation(len(shape)).tolist())
        return lambda x: x.transpose(axes)
    if kind == 1:
        cuts = [slice(None), slice(None), slice(None, 2), slice(None, None, 2), slice(None, None, -1), slice(-1, None)]
        index = tuple(cuts[rng.integers(len(cuts))] for _ in shape)
        return lambda x: x[index]
    if kind == 2:
        return lambda x: x.ravel()
    sizes = []
    while len(sizes) < 2 and rng.random() < 0.7:
        sizes.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= sizes[-1]
    return lambda x: x.reshape((*sizes, size))


def chained(steps):
    def apply(x):
        for step in steps:
            x = step(x)
        return x

    return apply


@pytest.mark.parametrize("seed", range(150))
def test_a_chain_of_views_aliases_where_numpys_does(seed, wrap):
    rng, array = np.random.default_rng(seed), np.arange(48, dtype=np.float32).reshape(2, 4, 6)
    x, steps, derived = Tensor(array), [], array
    for _ in range(rng.integers(2, 5)):
        steps.append(random_step(rng, derived.shape))
        derived = steps[-1](derived)
    outside = rng.integers(len(steps))
    found = wrap(chained(steps[outside:]))(chained(steps[:outside])(x))
    for whole, part in ((array, derived), (x, found)):
        part[(0,) * part.ndim] = -1
        whole[1] = whole[1] * 2
    assert (x.tolist(), found.tolist()) == (array.tolist(), derived.tolist())


def test_one_compiled_function_tells_a_slice_from_a_whole_tensor(wrap):
    mark = wrap(lambda x: x.reshape(-1).fill_(5).sum())
    whole, wider = ops.ones((2, 2)), ops.ones((2, 3))
    assert [mark(each).item() for each in (whole, wider[:, :2], whole)] == [20] * 3
    assert (whole.sum().item(), wider.sum().item()) == (20, 6)


@pytest.mark.parametrize("merge", [Tensor.flatten, Tensor.contiguous, ops.ravel, lambda x: x.view(-1)])
@pytest.mark.parametrize("part", [lambda x: x.T, lambda x: x[:, :2]])
def test_merging_axes_that_lie_apart_copies(part, merge):
    x = ops.ones((2, 3))
    merge(part(x))[0] = 5
    assert (x.sum().item(), part(x).is_contiguous()) == (6, False)


def test_the_layout_of_a_convolutions_result_does_not_show():
    y = ops.conv2d(ops.ones((1, 2, 3, 3)), ops.ones((2, 2, 1, 1)))
    y.reshape(-1)[0] = 5
    y.permute(0, 2, 3, 1).reshape(-1)[1] = 7
    assert (y.max().item(), y[0, 0, 0, 0].item()) == (5, 5)


def test_a_diagonal_of_a_transpose_is_a_view():
    x = ops.zeros((3, 4))
    x.T.diagonal().reshape(3, 1)[1] = 1
    assert ops.nonzero(x).tolist() == [[1, 1]]


def test_a_returned_view_follows_a_captured_root(wrap):
    weight = Parameter(ops.zeros((2, 2)))
    column = wrap(lambda: weight.T[0])
    first, second = column(), column()
    first[1] = 3
    assert (weight.tolist(), second.tolist()) == ([[0, 0], [3, 0]], [0, 3])


def test_returned_views_of_a_new_tensor_follow_each_other(wrap):
    function = wrap(lambda x: ((y := x + 1), y[:2], y[1:]))
    results = [function(ops.zeros(3)) for _ in range(2)]
    results[1][1][1] = 9
    assert [[each.tolist() for each in result] for result in results] == [
        [[1, 1, 1], [1, 1], [1, 1]],
        [[1, 9, 1], [1, 9], [9, 1]],
    ]


def test_a_gradient_passes_through_a_returned_view(wrap):
    tail = wrap(lambda x: (x[1:], x * x))
    for _ in range(2):
        assert ms.grad(lambda x: sum(each.sum() for each in tail(x)))(Tensor([1.0, 2.0])).tolist() == [2, 5]


@pytest.mark.parametrize("call", range(2), ids=["first", "remembered"])
def test_a_hook_on_a_view_sees_the_gradient_of_a_view_that_was_taken_from_it_earlier(call):
    def total(x):
        rows = x.reshape(2, 3)
        columns = rows.T
        rows.register_hook(lambda grad: grad * 5)
        return columns.sum()

    assert ms.grad(total)(ops.ones(6)).tolist() == [5] * 6


def test_a_hook_on_a_slice_sees_the_gradient_of_a_slice_of_it(wrap):
    def total(x, factor):
        tail = x[1:]
        if factor:
            tail.register_hook(lambda grad: grad * factor)
        return tail[1:].sum() + tail[0]

    slope = wrap(ms.grad(total))
    for factor in (0, 5, 0, 5):
        assert slope(ops.ones(4), factor).tolist() == [0, *[factor or 1] * 3]


@pytest.mark.parametrize("call", range(2), ids=["first", "remembered"])
def test_a_hook_that_comes_too_late_to_see_a_slice_of_a_slice_is_refused(call):
    def total(x):
        tail = x[1:]
        result = tail[2:].sum()
        tail.register_hook(lambda grad: grad * 5)
        return result

    with pytest.raises(RuntimeError, match="before taking slices"):
        ms.grad(total)(ops.ones(5))


def test_a_remembered_view_is_not_given_for_a_tensor_that_is_laid_out_differently():
    for _ in range(2):
        dense, turned = ops.zeros((3, 3)), ops.zeros((3, 3))
        dense[:].reshape(9)[1] = 1
        turned.T.reshape(9)[1] = 1  # a copy, as in NumPy
        assert (dense.sum().item(), turned.sum().item()) == (1, 0)


@pytest.mark.parametrize("size", [3, 20_000])
@pytest.mark.parametrize("write", [lambda x: x.add_(1), lambda x: x.__setitem__(..., 2), lambda x: x.asnumpy().fill(2)])
def test_a_copy_that_shares_its_source_is_parted_from_it_by_any_write(size, write):
    for written in range(2):
        pair = ms.Parameter(ms.common.initializer.initializer("zeros", (size,))), Tensor(np.ones(size, np.float32))
        pair[0].set_data(pair[1])
        write(pair[written])
        assert [set(each.tolist()) for each in (pair[written], pair[1 - written])] == [{2}, {1}]


def test_loading_a_weight_makes_no_second_copy():
    weight, data = ms.Parameter(ms.common.initializer.initializer("normal", (2**16,))), ops.ones(2**16)
    before = ms._native.memory_stats()["in_use"]
    weight.set_data(data)
    assert ms._native.memory_stats()["in_use"] <= before


@pytest.mark.parametrize("size", [3, 20_000])
def test_a_compiled_method_in_place_spares_other_holders_of_the_data(size):
    start = np.linspace(-9, 9, size, dtype=np.float32)
    x, y = Tensor(start), ops.zeros(size)
    for limit in (5, 5, 5, 5, 4, 4, 4, 4):
        x.copy_(Tensor(start)).clamp_(-limit, limit).div_(x.abs() + 1)
        y.copy_(x)
        x.floor_()
        clipped = start.clip(-limit, limit)
        np.testing.assert_array_equal(y.asnumpy(), clipped / (abs(clipped) + 1))
        np.testing.assert_array_equal(x.asnumpy(), np.floor(y.asnumpy()))


def test_a_compiled_method_in_place_that_fails_changes_nothing():
    x = Tensor(np.full(20_000, 2**20))
    for _ in range(5):
        x.floor_divide_(Tensor(np.full(20_000, 2)))
    with pytest.raises(ZeroDivisionError, match="floor_divide_"):
        x.floor_divide_(Tensor(np.arange(20_000)[::-1].copy()))
    assert set(x.tolist()) == {2**15}
