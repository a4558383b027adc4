"""Random ops and initializers have the right distributions, and repeat under a seed."""

import copy
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import sporo as ms
from sporo import Tensor, ops
from sporo.common import initializer as init

N = 20_000
WEIGHT = (50, 20, 4, 5)  # fan-in 400, fan-out 1000


def within(limit):
    return stats.uniform(-limit, 2 * limit)


CONTINUOUS = {
    "rand": (lambda: ops.rand(N), stats.uniform()),
    "rand float64": (lambda: ops.rand(N, dtype=ms.float64), stats.uniform()),
    "rand float16": (lambda: ops.rand_like(ops.zeros(N, ms.float16)), stats.uniform()),
    "randn": (lambda: ops.randn(2, N // 2), stats.norm()),
    "normal": (lambda: ops.normal((N,), Tensor(3.0), 0.5), stats.norm(3, 0.5)),
    "uniform": (lambda: ops.uniform((N,), Tensor(-1.0), Tensor(3.0)), stats.uniform(-1, 4)),
    "StandardNormal": (lambda: ops.StandardNormal(1, 2)((N,)), stats.norm()),
    "UniformReal": (lambda: ops.UniformReal()((N,)), stats.uniform()),
}
INITIALIZERS = {
    "normal": ("normal", stats.norm(0, 0.01)),
    "uniform": ("uniform", within(0.07)),
    "Normal": (init.Normal(2, 1), stats.norm(1, 2)),
    "TruncatedNormal": (init.TruncatedNormal(0.5, 1), stats.truncnorm(-6, 2, 1, 0.5)),
    "TruncatedNormal, narrow": (init.TruncatedNormal(0.02), stats.norm(0, 0.02)),
    "TruncatedNormal, in a tail": (init.TruncatedNormal(0.1, 0, 0.5, 0.6), stats.truncnorm(5, 6, 0, 0.1)),
    "XavierUniform": (init.XavierUniform(2), within(2 * math.sqrt(6 / 1400))),
    "XavierNormal": (init.XavierNormal(), stats.norm(0, math.sqrt(2 / 1400))),
    "HeUniform": (init.HeUniform(math.sqrt(5)), within(0.05)),
    "HeNormal": (init.HeNormal(mode="fan_out", nonlinearity="relu"), stats.norm(0, math.sqrt(2 / 1000))),
}


@pytest.fixture(autouse=True)
def seeded():
    ms.set_seed(1)


@pytest.mark.parametrize(("draw", "law"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_continuous(draw, law):
    assert stats.kstest(draw().asnumpy().astype(float).ravel(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize(("kind", "law"), INITIALIZERS.values(), ids=INITIALIZERS)
def test_initializer(kind, law):
    assert stats.kstest(init.initializer(kind, WEIGHT).asnumpy().ravel(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda: ops.randint(-1, 2, (N,)) + 1, [1 / 3] * 3),
        (lambda: ops.bernoulli(ops.zeros(N), 0.2), [0.8, 0.2]),
        (lambda: ops.dropout(ops.ones(N), 0.75) / 4, [0.75, 0.25]),
        (lambda: ops.Dropout(0.25)(ops.ones(N))[0] / 4, [0.75, 0.25]),
        (lambda: ops.multinomial(Tensor([1.0, 3.0, 6.0]), N), [0.1, 0.3, 0.6]),
        (lambda: ops.multinomial(ops.tile(Tensor([1.0, 3.0]), (N, 1)), 2, False)[:, 0], [0.25, 0.75]),
    ],
)
def test_discrete(draw, chances):
    values, counts = np.unique(draw(), return_counts=True)
    assert values.tolist() == list(range(len(chances)))
    assert stats.chisquare(counts, N * np.array(chances)).pvalue > 1e-3


def test_randperm():
    order = ops.randperm(50, -1).tolist()
    assert sorted(order) == list(range(50))
    assert order != ops.randperm(50, -1).tolist()
    assert ops.randperm(50, 3).tolist() == ops.randperm(50, 3).tolist() != ops.randperm(50, 4).tolist()


def test_multinomial_refuses_bad_weights(wrap):
    with pytest.raises(ValueError, match="none negative"):
        wrap(lambda weights: ops.multinomial(weights, 1))(Tensor([1.0, -1.0]))


def test_both_modes_draw_the_same_fresh_numbers():
    def draw():
        return ops.cat([ops.randn(3), ops.rand(2, seed=5), ops.dropout(ops.ones(8))])

    runs = []
    for function in (draw, ms.jit(draw), draw):
        ms.set_seed(3)
        runs.append([tuple(function().tolist()) for _ in range(3)])
    assert runs[0] == runs[1] == runs[2]
    assert len(set(runs[0])) == 3


def test_the_state_can_be_saved_and_restored(wrap):
    draw = wrap(lambda: ops.rand(2))
    draw()
    state = ms.get_rng_state()
    first = draw().tolist()
    ms.set_rng_state(state)
    assert draw().tolist() == first


def test_weights_repeat_under_a_seed_whatever_the_order_of_use():
    def weights(order):
        ms.set_seed(7)
        made = [init.initializer("normal", (3,)) for _ in range(2)]
        return sorted((position, made[position].tolist()) for position in order)

    assert weights([0, 1]) == weights([1, 0])
    assert weights([0])[0][1] != weights([1])[0][1]


def test_other_initializers():
    class Counting(init.Initializer):
        def _initialize(self, array):
            array[:] = np.arange(array.size)

    made = [init.initializer(kind, 2).tolist() for kind in ("zeros", "ones", 3, init.Constant(4), Counting())]
    assert made == [[0, 0], [1, 1], [3, 3], [4, 4], [0, 1]]
    matrix = init.initializer(init.Orthogonal(2), (3, 5)).asnumpy()
    np.testing.assert_allclose(matrix @ matrix.T, 4 * np.eye(3), atol=1e-5)


def drawn_by_threads(draw, count):
    drawn, interval = [], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            drawn += pool.map(lambda _: draw().asnumpy()[:4].tobytes(), range(count))
    finally:
        sys.setswitchinterval(interval)
    return drawn


@pytest.mark.parametrize("options", [{}, {"seed": 3}], ids=["default", "seeded"])
def test_threads_share_out_the_draws_that_one_thread_would_make(wrap, options):
    draw = wrap(lambda: ops.rand(20_000, **options))
    ms.set_seed(4)
    alone = [draw().asnumpy()[:4].tobytes() for _ in range(300)]
    ms.set_seed(4)
    assert sorted(drawn_by_threads(draw, 300)) == sorted(alone)
    assert len(set(alone)) == 300


def test_a_generator_can_be_copied_and_goes_on_from_the_same_place():
    generator = ms.Generator().manual_seed(3)
    ops.zeros(2).uniform_(generator=generator)
    twin = copy.deepcopy(generator)
    assert ops.zeros(2).uniform_(generator=twin).tolist() == ops.zeros(2).uniform_(generator=generator).tolist()


@pytest.mark.parametrize(
    "draw", [lambda top: ops.randint(0, top, (4,), dtype=ms.int8), lambda top: ops.randperm(top, dtype=ms.int8)]
)
def test_integers_that_their_type_cannot_hold_are_refused(draw):
    assert draw(128).min() >= 0
    with pytest.raises(OverflowError, match="Int8"):
        draw(129)


@pytest.mark.parametrize(
    ("draw", "count"),
    [
        (lambda: ops.rand(3, dtype=ms.float64), 2),
        (lambda: ops.randn(3), 2),
        (lambda: ops.randn(3, dtype=ms.float64), 4),
        (lambda: ops.randint(0, 9, (3,)), 3),
        (lambda: ops.randperm(3, seed=-1), 3),
        (lambda: ops.multinomial(ops.ones(3), 2), 2),
    ],
)
def test_an_op_of_several_draws_moves_the_stream_past_all_of_them(draw, count):
    ms.set_seed(5)
    singles = [ops.rand(4).tolist() for _ in range(count + 1)]
    for _ in range(4):  # the later calls are compiled
        ms.set_seed(5)
        draw()
        assert ops.rand(4).tolist() == singles[-1]


def test_normal_numbers_come_from_two_draws_in_a_row():
    ms.set_seed(5)
    radius, turn = ops.rand(50).asnumpy(), ops.rand(50).asnumpy()
    for _ in range(4):
        ms.set_seed(5)
        expected = np.sqrt(-2 * np.log(1 - radius)) * np.cos(2 * np.pi * turn)
        np.testing.assert_allclose(ops.randn(50).asnumpy(), expected, atol=1e-5)


@pytest.mark.parametrize("seed", [None, 5])
def test_an_op_draws_the_same_numbers_once_it_is_compiled(seed):
    x = ops.arange(11.0)
    calls = [
        lambda: ops.laplace((3, 11), x, 2.0, seed),  # it draws twice
        lambda: ops.multinomial(x, 4, False, seed),
        lambda: ms.grad(lambda x: ops.shuffle(x, seed)[0])(x),
    ]
    for call in calls:
        runs = []
        for _ in range(2):
            ms.set_seed(1)
            runs.append([call().tolist() for _ in range(12)])
        assert runs[0] == runs[1]
        assert len(set(map(str, runs[0][-6:]))) > 1
