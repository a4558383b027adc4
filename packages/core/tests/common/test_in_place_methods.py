"""The methods that write at positions, or draw, in place."""

import numpy as np
import pytest
from op_table import Case, brief_table, normal

import sporo as ms
from sporo import Tensor, ops

PLACES, MASK = np.array([2, 0]), normal(3, 4) > 0


def after(write):
    """A function that gives a copy of its first argument, once `write` has changed that through a view."""

    def function(x, *others):
        copy = x * 1
        write(copy[:], *others)
        return copy

    return function


def row(name, write, inputs, expect):
    return Case(name, after(write), [(3, 4), *inputs], after(expect))


CASES = [
    row("tanh_", Tensor.tanh_, [], lambda x: np.tanh(x, out=x)),
    row("fill_diagonal_", lambda x: x.fill_diagonal_(2.5), [], lambda x: np.fill_diagonal(x, 2.5)),
    row(
        "index_copy_", lambda x, i, y: x.index_copy_(1, i, y), [PLACES, (3, 2)], lambda x, i, y: x.T.__setitem__(i, y.T)
    ),
    row("index_fill_", lambda x, i: x.index_fill_(-1, i, 7), [PLACES], lambda x, i: x.T.__setitem__(i, 7)),
    row("index_put_", lambda x, i, y: x.index_put_([i], y), [PLACES, (4,)], np.ndarray.__setitem__),
    row("index_put_ adding", lambda x, i, y: x.index_put_((i,), y, True), [PLACES * 0, (4,)], np.add.at),
    row("put_", Tensor.put_, [PLACES * 4 - 1, (2,)], np.put),
    row("masked_scatter_", Tensor.masked_scatter_, [MASK, (12,)], np.place),
]
test_in_place = brief_table(CASES)


def test_draws_in_place_have_their_distributions():
    ms.set_seed(0)
    x = ops.zeros(20000)
    assert x.bernoulli_(0.2) is x
    assert x.mean().item() == pytest.approx(0.2, abs=0.01)
    assert x.exponential_(4) is x
    assert np.quantile(x.asnumpy(), [0.5, 0.9]) == pytest.approx(np.log([2, 10]) / 4, rel=0.05)
    assert x.half().exponential_(1000).min() > 0


def test_a_generator_decides_a_draw_in_place():
    first, second = (ops.zeros(5).exponential_(generator=ms.Generator().manual_seed(3)).tolist() for _ in range(2))
    assert first == second


@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize("shape", [(7, 3), (8, 3), (2, 5), (4, 1), (3, 3, 3), (0, 3), (3, 0), (700, 200)])
def test_a_filled_diagonal_is_numpys(shape, wraps):
    want = np.zeros(shape)
    np.fill_diagonal(want, 2, wraps)
    turned = ops.zeros(shape[::-1]).T
    for filled in (
        turned.fill_diagonal(2, wraps),
        ops.zeros(shape).fill_diagonal_(2, wraps),
        turned.fill_diagonal_(2, wraps),
    ):
        np.testing.assert_array_equal(filled.asnumpy(), want)


def test_a_few_elements_are_written_without_a_copy():
    x = ops.zeros((1000, 1000)).add_(1)
    before = ms._native.memory_stats()["in_use"]
    ms._native.reset_peak_memory()
    x.fill_diagonal_(2).put_(Tensor([1, 1, -1]), Tensor([3.0, 4.0, 5.0]), True)
    assert ms._native.memory_stats()["peak"] - before < x.nbytes // 10
    assert (x[0, :3].tolist(), x[-1, -1].item()) == ([2, 8, 1], 7)
