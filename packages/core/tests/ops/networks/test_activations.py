"""Activations and softmax."""

import numpy as np
import pytest
from op_table import Case, assert_close, between, table
from scipy import special

import sporo as ms
from sporo import Tensor, ops

X = (3, 4)
WIDE = between(-8, 8, 3, 4)


def softplus(x, beta=1.0):
    return np.logaddexp(0, x * beta) / beta


def gelu_by_tanh(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


ACTIVATIONS = {
    "elu": (lambda x: np.where(x > 0, x, np.expm1(x)), WIDE),
    "gelu": (lambda x: x * special.ndtr(x), WIDE),
    "hardsigmoid": (lambda x: np.clip(x / 6 + 0.5, 0, 1), WIDE),
    "hardswish": (lambda x: x * np.clip(x / 6 + 0.5, 0, 1), WIDE),
    "leaky_relu": (lambda x: np.maximum(x, 0.2 * x), X),
    "logsigmoid": (special.log_expit, WIDE),
    "mish": (lambda x: x * np.tanh(softplus(x)), WIDE),
    "relu": (lambda x: np.maximum(x, 0), X),
    "relu6": (lambda x: np.clip(x, 0, 6), WIDE),
    "selu": (lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)), WIDE),
    "sigmoid": (special.expit, WIDE),
    "silu": (lambda x: x * special.expit(x), WIDE),
    "softplus": (softplus, WIDE),
}

CASES = [
    *[Case(name, getattr(ops, name), [x], expect) for name, (expect, x) in ACTIVATIONS.items()],
    Case("elu alpha", lambda x: ops.elu(x, 0.5), [X], lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    Case("gelu tanh", lambda x: ops.gelu(x, "tanh"), [WIDE], gelu_by_tanh),
    Case("GeLU", ops.GeLU(), [X], gelu_by_tanh),
    Case("softplus beta", lambda x: ops.softplus(x, 2, 3), [WIDE], lambda x: np.where(2 * x > 3, x, softplus(x, 2))),
    Case("hardtanh", lambda x: ops.hardtanh(x, -0.5, 2), [X], lambda x: np.clip(x, -0.5, 2)),
    Case("prelu", ops.prelu, [(2, 3, 2), (3,)], lambda x, w: np.where(x > 0, x, x * w[:, None])),
    Case("glu", lambda x: ops.glu(x, 0), [(4, 3)], lambda x: x[:2] * special.expit(x[2:])),
    Case("swiglu", lambda x: ops.swiglu(x, 0), [(4, 3)], lambda x: x[:2] * special.expit(x[:2]) * x[2:]),
    Case("softmax", lambda x: ops.softmax(x, 0), [(3, 2, 2)], lambda x: special.softmax(x, 0)),
    Case("log_softmax", ops.log_softmax, [X], lambda x: special.log_softmax(x, -1)),
]
test_table = table(CASES)


@pytest.mark.parametrize("name", ["elu", "gelu", "hardswish", "logsigmoid", "mish", "selu", "silu", "softplus", "tanh"])
def test_gradients_stay_finite_far_from_zero(name):
    x = Tensor([-3e38, -1e4, -90.0, 0.0, 90.0, 1e4, 3e38])
    assert np.isfinite(ms.grad(getattr(ops, name))(x)).all()


@pytest.mark.parametrize(
    "function",
    [ops.relu, ops.relu6, ops.hardtanh, ops.leaky_relu, ops.elu, ops.gelu, ops.softplus, ops.hardswish, ops.sign],
)
def test_nan_passes_through(function):
    assert np.isnan(function(Tensor([np.nan] * 19))).all()


def test_gumbel_softmax_draws_by_the_softmax():
    ms.set_seed(0)
    logits = Tensor([0.2, 0.8]).log().tile((4000, 1))
    hard = ops.gumbel_softmax(logits, hard=True)
    assert set(hard.ravel().tolist()) == {0, 1}
    assert_close(hard.mean(0), np.array([0.2, 0.8]), 0.03)
    assert ms.grad(lambda x: ops.gumbel_softmax(x, hard=True)[:, 0])(logits)[:, 0].mean() > 0.1


@pytest.mark.parametrize("limit", [-np.inf, -300, -2, -1.5, -0.5, 0, 0.5, 2.5])
@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_integers_meet_limits_that_are_not_whole(limit, dtype):
    x = np.arange(-4, 5, dtype=dtype)
    assert ops.threshold(ms.Tensor(x), limit, 9).tolist() == np.where(x <= limit, 9, x).tolist()
    assert ops.hardtanh(ms.Tensor(x), limit, 3.5).tolist() == np.clip(x, limit, 3.5).astype(dtype).tolist()
