"""Seeded draws against the distributions of SciPy."""

import numpy as np
import pytest
from op_table import assert_close
from scipy import stats

import sporo as ms
from sporo import Tensor, ops

COUNT = 10000
CLOSE = 0.02  # a right sampler's largest gap between the two distribution functions is below this 999 times in 1000


def test_gamma_numbers():
    ms.set_seed(0)
    alphas = [0.1, 1.0, 2.5, 400.0]
    for alpha, drawn in zip(alphas, ops.random_gamma((COUNT,), Tensor(np.array(alphas))).asnumpy().T, strict=True):
        assert stats.kstest(drawn, stats.gamma(alpha).cdf).statistic < CLOSE


def test_poisson_numbers():
    ms.set_seed(0)
    rates = [0.0, 0.3, 9.9, 10.0, 77.0, 1e8]
    for rate, drawn in zip(rates, ops.RandomPoisson()((COUNT,), Tensor(rates)).asnumpy().T, strict=True):
        values, counts = np.unique(drawn, return_counts=True)
        assert abs(counts.cumsum() / COUNT - stats.poisson(rate).cdf(values)).max() < CLOSE


@pytest.mark.parametrize(("draw", "problem"), [(ops.random_gamma, "positive"), (ops.random_poisson, "must be in")])
def test_a_negative_parameter_is_refused(draw, problem):
    with pytest.raises(ValueError, match=problem):
        draw((2,), Tensor([-1.0]))


def test_candidates_are_distinct_and_can_avoid_the_true_classes(wrap):
    drawn, _, expected = wrap(ops.UniformCandidateSampler(1, 8, True, 10, 0, True))(Tensor([[3], [7]]))
    assert sorted(drawn.tolist()) == [0, 1, 2, 4, 5, 6, 8, 9]
    assert expected.tolist() == [1] * 8


@pytest.mark.parametrize("unique", [False, True])
def test_log_uniform_candidates_come_as_often_as_they_are_expected_to(unique):
    ms.set_seed(0)
    sampler, counts, expected = ops.LogUniformCandidateSampler(1, 10, unique, 40), np.zeros(40), np.zeros(40)
    for _ in range(300):
        drawn, of_each, _ = sampler(ops.arange(40)[:, None])
        counts, expected = counts + np.bincount(drawn.asnumpy(), minlength=40), expected + of_each.asnumpy()[:, 0]
    assert_close(counts / 300, expected / 300, 0.1)


@pytest.mark.parametrize("draw", [ops.random_gamma, ops.random_poisson])
def test_a_compiled_draw_is_new_each_time(draw):
    compiled = ms.jit(lambda size: draw((8,), size))
    assert len({tuple(compiled(Tensor(50.0)).tolist()) for _ in range(3)}) == 3


def test_a_count_that_the_dtype_cannot_hold_is_an_error():
    with pytest.raises(ValueError, match="more than Int8 can hold"):
        ops.random_poisson((2,), Tensor(1e3), dtype=ms.int8)


@pytest.mark.parametrize("size", [1, 100, 20000])
def test_draws_of_any_size_have_their_mean_and_variance(size):
    """A refused number that was not drawn again, or was drawn for another place, would widen the spread."""
    ms.set_seed(0)
    given = Tensor([10.0, 1e4])
    for draw in (ops.random_gamma, ops.random_poisson):
        drawn = ops.cat([draw((size,), given) for _ in range(min(20000 // size, 1000))])
        scores = ((drawn - given) / given.sqrt()).asnumpy()
        assert abs(np.array([scores.mean(0), scores.std(0) - 1])).max() < 4 / len(scores) ** 0.5
