import numpy as np
import pytest
import scipy.special
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import borrow, normal, on_each_instruction_set, quick, run, seeds
from ml_dtypes import bfloat16

from sporo import _native


def check(logits, labels, ignore_index=None):
    rows, classes = logits.shape
    grad, like_logits = normal(np.random.default_rng(0), rows), (logits.shape, np.float32)
    with np.errstate(invalid="ignore"):
        logs = scipy.special.log_softmax(logits.astype(float), 1) if rows else logits
    for log in (False, True):
        for actual in on_each_instruction_set(
            lambda log=log: _native.softmax(rows, classes, log), [logits], like_logits
        ):
            np.testing.assert_allclose(actual, logs if log else np.exp(logs), rtol=1e-5, atol=1e-6 if log else 1e-30)

    kept, one_hot = labels != ignore_index, labels[:, None] == np.arange(classes)
    for actual in on_each_instruction_set(
        lambda: _native.cross_entropy(rows, classes, ignore_index), [logits, labels], (rows, np.float32)
    ):
        np.testing.assert_allclose(actual[kept], -logs[kept][one_hot[kept]], rtol=1e-6, atol=1e-6)
        assert not actual[~kept].any()
    for actual in on_each_instruction_set(
        lambda: _native.cross_entropy_grad(rows, classes, ignore_index), [grad, logits, labels], like_logits
    ):
        np.testing.assert_allclose(actual[kept], (grad[:, None] * (np.exp(logs) - one_hot))[kept], atol=2e-6)
        assert not actual[~kept].any()


@quick(80)
@given(seeds, st.integers(0, 9), st.integers(1, 70), st.sampled_from([1, 10, 1e4]), st.sampled_from([None, 0, -100]))
@example(0, 300, 10, 1, -100)
@example(0, 3, 20_001, 1, None)
def test_random_logits(seed, rows, classes, scale, ignore_index):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, classes, rows)
    if ignore_index is not None:
        labels[rng.random(rows) < 0.3] = ignore_index
    check(scale * normal(rng, rows, classes), labels, ignore_index)


@pytest.mark.parametrize("repeats", [1, 11])
def test_extreme_logits(repeats):
    rows = [[1e4, 1e4 - 1, -1e4], [-np.inf, 0, 1], [-np.inf, 0, 1], [-1e9] * 3, [0, np.nan, 1], [np.nan] * 3]
    check(np.tile(np.array(rows, np.float32), repeats), np.array([1, 2, 0, 1, 0, -1]), ignore_index=-1)


@pytest.mark.parametrize("bad", [98765432, 5, -1])
def test_the_first_bad_label_is_named(bad):
    logits, labels, message = (
        np.zeros((4, 5), np.float32),
        np.array([0, -100, bad, 77]),
        rf"^label {bad} is outside \[0, 5\)$",
    )
    with pytest.raises(IndexError, match=message):
        run(_native.cross_entropy(4, 5, -100), [logits, labels], (4, np.float32))
    with pytest.raises(IndexError, match=message):
        run(_native.cross_entropy_grad(4, 5, -100), [logits[:, 0], logits, labels], ((4, 5), np.float32))


@quick(40)
@given(seeds, st.integers(0, 5), st.integers(1, 70), st.booleans())
@example(0, 3, 20_001, False)
def test_softmax_gradient(seed, rows, width, log):
    rng = np.random.default_rng(seed)
    grad, weights = normal(rng, rows, width), rng.dirichlet(np.ones(width), rows)
    y, wide = (np.log(weights) if log else weights).astype(np.float32), grad.astype(float)
    of_logs = wide if log else wide * weights
    expected = of_logs - weights * of_logs.sum(1, keepdims=True)
    actuals = on_each_instruction_set(lambda: _native.softmax_grad(rows, width, log), [grad, y], (y.shape, np.float32))
    _native.softmax_grad(rows, width, log).into(*map(borrow, (grad, y, grad)))
    for actual in (*actuals, grad):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-6 * np.abs(of_logs).max(initial=0))


@pytest.mark.parametrize("classes", [2, 21, 37])
def test_the_gradient_may_replace_the_logits(classes):
    rng = np.random.default_rng(0)
    operands = [normal(rng, 300), normal(rng, 300, classes), rng.integers(-1, classes, 300)]
    kernel = _native.cross_entropy_grad(300, classes, -1)
    expected = run(kernel, operands, ((300, classes), np.float32))
    kernel.into(*map(borrow, operands), borrow(operands[1]))
    np.testing.assert_array_equal(operands[1], expected)


@quick(100)
@given(
    seeds,
    st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 5, 33, 70]), st.sampled_from([1, 2, 16, 37, 1100])),
    st.booleans(),
    st.sampled_from([(np.float32, 1e-5), (np.float16, 1e-3), (bfloat16, 8e-3)]),
)
@example(0, (1, 20_001, 3), False, (np.float32, 2e-6))
@example(0, (700, 9, 1), True, (bfloat16, 8e-3))
def test_any_axis_and_halves(seed, shape, log, precision):
    rng, (outer, size, inner), (dtype, error) = np.random.default_rng(seed), shape, precision
    x, grad = (3 * normal(rng, 2, *shape)).astype(dtype)
    if x.size > 4:
        x.flat[rng.choice(x.size, 3, replace=False)] = -np.inf, np.nan, np.inf
    options = outer, size, log, inner, np.dtype(dtype).name
    with np.errstate(invalid="ignore", divide="ignore"):
        shifted = x.astype(float) - x.astype(float).max(1, keepdims=True, initial=-np.inf)
        logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    for y in on_each_instruction_set(lambda: _native.softmax(*options), [x], (shape, dtype)):
        np.testing.assert_allclose(
            y.astype(float), logs if log else np.exp(logs), rtol=error, atol=1e-6 if log else 1e-7
        )

    weights = np.exp(y.astype(float)) if log else y.astype(float)
    of_logs = grad.astype(float) * (1 if log else weights)
    expected = of_logs - weights * of_logs.sum(1, keepdims=True)
    actuals = on_each_instruction_set(lambda: _native.softmax_grad(*options), [grad, y], (shape, dtype))
    _native.softmax_grad(*options).into(*map(borrow, (grad, y, grad)))
    for actual in (*actuals, grad):
        np.testing.assert_allclose(actual.astype(float), expected, rtol=error, atol=2e-5)
