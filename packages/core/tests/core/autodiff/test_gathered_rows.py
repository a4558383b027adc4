"""The gradient of a gather stays as rows until the whole is needed."""

import numpy as np
import pytest

import sporo as ms
from sporo import Tensor, ops
from sporo._core.dispatch.layers import Layer

RNG = np.random.default_rng(0)
SHAPE, TURNS = (300, 64), 40
ROWS, COLUMNS = RNG.integers(-300, 300, (TURNS, 3)), RNG.integers(0, 64, (TURNS, 3))
# Each gives what it picks in one turn, from a tensor or from an array.
PICKS = {
    "one row": (lambda x, t: x[Tensor(ROWS[t, 0])], lambda x, t: x[ROWS[t, 0]]),
    "gather": (lambda x, t: ops.gather(x, Tensor(COLUMNS[t, :1]), 1), lambda x, t: x[:, COLUMNS[t, :1]]),
    "of a transpose": (lambda x, t: x.T[Tensor(COLUMNS[t, :1])], lambda x, t: x.T[COLUMNS[t, :1]]),
    "two arrays": (lambda x, t: x[Tensor(ROWS[t]), Tensor(COLUMNS[t])], lambda x, t: x[ROWS[t], COLUMNS[t]]),
    "elements": (lambda x, t: x.gather(0, Tensor(ROWS[t : t + 1])), lambda x, t: x[ROWS[t], np.arange(3)]),
    "embedding": (lambda x, t: ops.embedding(Tensor(ROWS[t] % 300), x), lambda x, t: x[ROWS[t]]),
    "with slices": (lambda x, t: x[Tensor(ROWS[t, 0])] if t % 2 else x[t], lambda x, t: x[ROWS[t, 0] if t % 2 else t]),
}


class CountingWholes(Layer):
    count = 0

    def apply(self, primitive, values):
        out = self.below.apply(primitive, values)
        self.count += not primitive.is_alias and out.spec.size == np.prod(SHAPE)
        return out


def uses(pick, turns):
    places = np.arange(np.prod(SHAPE)).reshape(SHAPE)
    picked = np.concatenate([pick(places, turn).ravel() for turn in range(turns)])
    return np.bincount(picked, minlength=places.size).reshape(SHAPE)


@pytest.mark.parametrize("turns", [2, TURNS])
@pytest.mark.parametrize("name", PICKS)
def test_a_loop_makes_few_whole_gradients(name, turns):
    ours, numpys = PICKS[name]
    x = Tensor(RNG.integers(-4, 4, SHAPE), ms.float32)
    gradient = ms.grad(lambda x: sum((ours(x, turn) ** 2).sum() for turn in range(turns)))
    with CountingWholes() as wholes:
        found = gradient(x)
    assert wholes.count <= 4
    for each in (found, gradient(x), ms.jit(gradient)(x)):
        np.testing.assert_array_equal(each, 2 * x.asnumpy() * uses(numpys, turns))
    np.testing.assert_array_equal(ms.grad(lambda x: gradient(x).sum())(x), 2 * uses(numpys, turns))


def test_rows_are_not_added_into_a_gradient_that_is_shared():
    def loss(x, y):
        return x[Tensor([1, 1])].sum() + (x + y).sum()

    for_x, for_y = ms.grad(loss, (0, 1))(ops.zeros(SHAPE), ops.zeros(SHAPE))
    assert (for_x[:3, 0].tolist(), for_y[:3, 0].tolist()) == ([1, 3, 1], [1, 1, 1])


def test_more_rows_than_the_table_has():
    index = Tensor(RNG.integers(0, 300, 200))
    found = ms.grad(lambda x: sum(x[index].sum() for _ in range(9)))(ops.zeros(SHAPE, ms.bfloat16))
    np.testing.assert_array_equal(found.float()[:, 0], 9 * np.bincount(index, minlength=300))
