"""Means, medians, quantiles and running extremes."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import Case, assert_close, between, brief_table

import sporo as ms
from sporo import Tensor, ops
from sporo._core.dispatch.fusing import is_tracked

V, M = (3,), (2, 3)
ROWS = np.int32([1, 0, 1])
HOLES = np.array([[0, np.nan, 0, 0], [0, 0, np.nan, np.nan]])
SORTED = np.array([[1.0, 3, 3, 7], [0, 2, 4, 6]])


def with_holes(function):
    return lambda x: function(x + (Tensor(HOLES, x.dtype) if isinstance(x, Tensor) else HOLES))


def running(ufunc):
    def expect(x):
        values = ufunc.accumulate(x, 1)
        return values, np.maximum.accumulate(np.where(values == x, np.arange(x.shape[1]), 0), 1)

    return expect


def lower_median(x, counts):
    positions = np.argsort(x)[[0, 1], (np.array(counts) - 1) // 2]
    return x[[0, 1], positions], positions


NUMBERS = st.lists(st.sampled_from([-math.inf, -1.0, 0.0, 0.5, 2.0, math.inf, math.nan]), max_size=9)

CASES = [
    Case("aminmax", ops.aminmax, [M], lambda x: (x.min(0), x.max(0))),
    Case(
        "count_nonzero", lambda x: ops.count_nonzero(x, 1), [SORTED], lambda x: np.count_nonzero(x, 1), dtype=ms.int32
    ),
    Case("nansum", with_holes(lambda x: ops.nansum(x, 1)), [(2, 4)], with_holes(lambda x: np.nansum(x, 1))),
    Case("nanmean", with_holes(lambda x: ops.nanmean(x, 1)), [(2, 4)], with_holes(lambda x: np.nanmean(x, 1))),
    Case("nanmedian", with_holes(ops.nanmedian), [(2, 4)], with_holes(lambda x: lower_median(x, [3, 2]))),
    Case("median", ops.median, [(2, 4)], lambda x: lower_median(x, [4, 4])),
    Case(
        "quantile",
        lambda x: ops.quantile(x, Tensor([0, 0.25, 1]), 1, True),
        [(2, 4)],
        lambda x: np.quantile(x, [0, 0.25, 1], 1, keepdims=True),
    ),
    Case("var_mean", lambda x: ops.var_mean(x, 1, 1), [M], lambda x: (x.var(1, ddof=1), x.mean(1))),
    Case("std_mean", ops.std_mean, [M], lambda x: (x.std(), x.mean())),
    Case("cummax", lambda x: ops.cummax(x, 1), [(2, 5)], running(np.maximum)),
    Case("cummin", lambda x: ops.cummin(x, -1), [(2, 5)], running(np.minimum)),
    Case("logcumsumexp", lambda x: ops.logcumsumexp(x, 0), [(5,)], np.logaddexp.accumulate),
    Case("CumProd", lambda x: ops.CumProd(True, True)(x, 0), [V], lambda x: np.array([x[1] * x[2], x[2], 1])),
    Case("diff", lambda x, y: ops.diff(x, 2, 1, 0.5, y), [M, (2, 1)], lambda x, y: np.diff(x, 2, 1, 0.5, y)),
    Case("trapz", lambda y, x: ops.trapz(y, x, dim=0), [(3, 2), V], lambda y, x: np.trapezoid(y, x, axis=0)),
    Case(
        "cov",
        lambda x, f, a: ops.cov(x, fweights=f, aweights=a),
        [M, ROWS + 1, between(0.5, 1, 3)],
        lambda x, f, a: np.cov(x, fweights=f, aweights=a),
    ),
]
test_brief_table = brief_table(CASES)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(NUMBERS.filter(len))
def test_scans_and_ranks_keep_nan(values):
    x = Tensor(values)
    with np.errstate(all="ignore"):
        assert_close(ops.cummax(x, 0)[0], np.maximum.accumulate(values))
        assert_close(ops.logcumsumexp(x, 0), np.logaddexp.accumulate(values))
    assert_close(ops.median(x)[0], math.nan if np.isnan(values).any() else sorted(values)[(len(values) - 1) // 2])


def test_positions_keep_no_history_alive():
    x = Tensor([[3.0, 1.0, 2.0]]).requires_grad_()
    for _ in range(40):  # enough for them to be fused
        for values, positions in (ops.sort(x), ops.topk(x, 1), ops.max(x, 1), ops.median(x), ops.cummax(x, 1)):
            assert (is_tracked(values), is_tracked(positions)) == (True, False)
        found = ops.argmax(x), ops.argmin(x), ops.argsort(x), ops.any(x), ops.count_nonzero(x), ops.searchsorted(x, x)
        assert not any(map(is_tracked, found))


def test_the_gradient_of_logcumsumexp_with_large_and_infinite_values():
    slope = ms.grad(lambda x: ops.logcumsumexp(x, 0)[2:].sum())
    np.testing.assert_allclose(slope(Tensor([-np.inf, -np.inf, 1e6, 1e6])).asnumpy(), [0, 0, 1.5, 0.5], 1e-6)
    assert ms.grad(lambda x: ops.logcumsumexp(x, 0).sum())(Tensor([-np.inf, 0.0])).tolist() == [1, 1]
