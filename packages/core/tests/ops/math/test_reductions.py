"""Reductions, scans and norms."""

import numpy as np
import pytest
from op_table import Case, assert_close, normal, table
from scipy import special

import sporo as ms
from sporo import Tensor, ops

X = (2, 3, 4)
INTS = np.int32([[3, -1, 4, 1], [5, 9, -2, 6]])
MASK = np.array([[True, False, True, True], [True, True, False, True]])
WITH_ZEROS = np.array([[2.0, 0, 3], [0, 0, 1.5], [1, 2, -1]])


def norm(order, axis=None, keep=False):
    def expect(x):
        return np.linalg.norm(x, order, axis, keep)

    return Case(f"norm {order} {axis}", lambda x: ops.norm(x, order, axis, keep), [(3, 4)], expect)


def scaled_to(limit, *arrays):
    return [x * limit / max(limit, np.sqrt(sum((y**2).sum() for y in arrays))) for x in arrays]


CASES = [
    Case("sum", ops.sum, [X], np.sum),
    Case("sum axes", lambda x: ops.sum(x, (0, -1), True), [X], lambda x: x.sum((0, 2), keepdims=True)),
    Case("sum ints", lambda x: x.sum(1), [INTS], lambda x: x.sum(1), ms.int64),
    Case("sum bools", ops.sum, [MASK], np.sum, ms.int64),
    Case("sum initial", lambda x: x.sum(0, None, True, 2), [X], lambda x: x.sum(0, None, None, True, 2)),
    Case("sum as", lambda x: ops.sum(x, dtype=ms.float32), [INTS], np.sum, ms.float32),
    Case("ReduceSum", lambda x: ops.ReduceSum(True)(x, 1), [INTS], lambda x: x.sum(1, keepdims=True), ms.int32),
    Case("ReduceSum skips", ops.ReduceSum(skip_mode=True), [X], np.copy),
    Case("mean", lambda x: ops.mean(x, 1), [X], lambda x: x.mean(1)),
    Case("mean ints", lambda x: ops.mean(x, 1), [INTS], lambda x: np.trunc(x.mean(1)), ms.int32),
    Case("prod", lambda x: ops.prod(x, (0, 2), True), [X], lambda x: x.prod((0, 2), keepdims=True)),
    Case("prod with zeros", lambda x: ops.prod(x, 1), [WITH_ZEROS], lambda x: x.prod(1)),
    Case("amax", lambda x: ops.amax(x, (0, 1)), [X], lambda x: x.max((0, 1))),
    Case(
        "amin where",
        lambda x, m: ops.amin(x, 0, True, initial=0.25, where=m),
        [(2, 4), MASK],
        lambda x, m: x.min(0, keepdims=True, initial=0.25, where=m),
    ),
    Case("max", lambda x: ops.max(x, 1), [X], lambda x: (x.max(1), x.argmax(1))),
    Case("min of all", ops.min, [X], lambda x: (x.min(), x.argmin())),
    Case("method max by axis", lambda x: x.max(axis=1, keepdims=True), [X], lambda x: x.max(1, keepdims=True)),
    Case("method min by dim", lambda x: x.min(dim=-1), [X], lambda x: (x.min(-1), x.argmin(-1))),
    Case("ArgMaxWithValue", ops.ArgMaxWithValue(1), [INTS], lambda x: (x.argmax(1), x.max(1)), ms.int64),
    Case("argmax", lambda x: ops.argmax(x, 0, True), [X], lambda x: x.argmax(0, keepdims=True), ms.int64),
    Case("argmin", ops.argmin, [INTS], np.argmin, ms.int32),
    Case("Argmax", ops.Argmax(0), [X], lambda x: x.argmax(0), ms.int32),
    Case("all", lambda x: ops.all(x, 0), [MASK], lambda x: x.all(0), ms.bool_),
    Case("any", lambda x: ops.any(x - 1, 1, True), [INTS], lambda x: (x - 1).any(1, keepdims=True), ms.bool_),
    Case("var", lambda x: ops.var(x, 1, 1, True), [X], lambda x: x.var(1, ddof=1, keepdims=True)),
    Case("std", ops.std, [X], np.std),
    Case("std by dim", lambda x: x.std(dim=2), [X], lambda x: x.std(2, ddof=1)),
    Case("logsumexp", lambda x: ops.logsumexp(x, (0, 2)), [X], lambda x: special.logsumexp(x, (0, 2))),
    Case("cumsum", lambda x: ops.cumsum(x, 1), [X], lambda x: x.cumsum(1)),
    Case("cumsum of all", lambda x: x.cumsum(), [INTS], np.cumsum, ms.int32),
    Case("CumSum", lambda x: ops.CumSum(True, True)(x, 1), [X], lambda x: x.sum(1, keepdims=True) - x.cumsum(1)),
    Case("cumprod", lambda x: ops.cumprod(x, 1), [(2, 5)], lambda x: x.cumprod(1)),
    Case("cumprod with zeros", lambda x: ops.cumprod(x, 0), [WITH_ZEROS], lambda x: x.cumprod(0)),
    norm(None),
    *[norm(order, 1, True) for order in (0, 1, 2, 3, -1.5, np.inf, -np.inf)],
    *[norm(order) for order in ("fro", 1, -1, np.inf, -np.inf)],
    norm(1, (1, 0), True),
    Case("LpNorm", ops.LpNorm(0, 3), [(3, 4)], lambda x: np.linalg.norm(x, 3, 0)),
    Case("L2Norm", ops.L2Norm(), [X], np.linalg.norm),
    Case("L2Normalize", ops.L2Normalize(1), [X], lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)),
    Case(
        "cosine_similarity",
        ops.cosine_similarity,
        [(3, 4), (1, 4)],
        lambda x, y: x @ y[0] / np.linalg.norm(x, axis=1) / np.linalg.norm(y),
    ),
    Case("clip_by_global_norm", lambda *x: ops.clip_by_global_norm(x, 2), [X, (3,)], lambda *x: scaled_to(2, *x)),
    Case("clip below the norm", lambda *x: ops.clip_by_global_norm(x, 99), [X, (3,)], lambda *x: x),
    Case("clip_by_norm", lambda *x: ops.clip_by_norm(x, 2), [X, (3,)], lambda *x: scaled_to(2, *x)),
]
test_table = table(CASES)


@pytest.mark.parametrize("order", [2, -2, "nuc"])
def test_spectral_norms(order):
    x = normal(3, 4)
    assert_close(ops.norm(Tensor(x), order), np.linalg.norm(x, order))
    u, _, vt = np.linalg.svd(x, full_matrices=False)
    chosen = {2: slice(1), -2: slice(2, 3), "nuc": slice(3)}[order]
    assert_close(ms.grad(lambda x: ops.norm(x, order))(Tensor(x)), u[:, chosen] @ vt[chosen])


@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize("axis", ["axis", "dim"])
@pytest.mark.parametrize("keep", ["keep_dims", "keepdims", "keepdim"])
def test_every_spelling_of_sum_and_mean(name, axis, keep):
    x, options = normal(2, 3), {axis: 1, keep: True}
    want = getattr(np, name)(x, 1, keepdims=True)
    assert_close(getattr(ops, name)(Tensor(x), **options), want)
    assert_close(getattr(Tensor(x), name)(**options), want)


@pytest.mark.parametrize("function", [ops.std, ops.norm, lambda x: ops.norm(x, 3), lambda x: ops.norm(x, 0.5)])
def test_gradient_at_zero_is_zero(function):
    assert ms.grad(function)(ops.zeros(3)).tolist() == [0, 0, 0]


def test_variance_does_not_cancel():
    x = (1e4 + normal(1000)).astype(np.float32)
    assert_close(ops.var(Tensor(x)), x.var(dtype=np.float64), 1e-4)


def test_long_running_sums_do_not_drift():
    assert ops.cumsum(ops.full(3_000_000, 0.1), 0)[-1].item() == pytest.approx(300_000, rel=1e-6)


def test_nan_wins_a_maximum_and_sorts_last():
    x = Tensor([1.0, np.nan, 3.0, -np.inf])
    assert np.isnan([x.max(), x.min(), ops.max(x, 0)[0]]).all()
    assert (x.argmax().item(), ops.argsort(x).tolist(), ops.topk(x, 2)[1].tolist()) == (1, [3, 0, 2, 1], [1, 2])


def test_ties_share_the_gradient_of_a_value_but_not_of_a_position():
    x = Tensor([2.0, 2.0, 1.0])
    assert ms.grad(lambda x: x.max())(x).tolist() == [0.5, 0.5, 0]
    assert ms.grad(lambda x: ops.max(x, 0)[0])(x).tolist() == [1, 0, 0]


def test_reductions_of_nothing():
    empty = ops.zeros((0, 2))
    assert_close(
        [empty.sum(0), empty.prod(0), empty.all(0), empty.any(0)], np.array([[0, 0], [1, 1], [1, 1], [0, 0]]).tolist()
    )
    assert np.isnan(empty.mean())
    assert empty.max(axis=1).shape == (0,)
    with pytest.raises(ValueError, match=r"max: shape \(0, 2\) has no elements"):
        empty.max()
