"""Normalization, against formulas in NumPy."""

import numpy as np
from op_table import Case, assert_close, brief_table, normal, table
from scipy import ndimage, stats

import sporo as ms
from sporo import Parameter, Tensor, ops

LOGITS = (4, 3)
WEIGHTS = np.array([0.5, 2.0, 1.0])
V, M = (3,), (2, 3)


def standard(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def tensor(array):
    return Tensor(array, ms.float32)


def local_response(x):
    return x / (2 + 0.5 * ndimage.convolve1d(x * x, np.ones(3), 1, mode="constant")) ** 0.75


def layer_norm(x, gamma, beta):
    mean, variance = x.mean((1, 2), keepdims=True), x.var((1, 2), keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-7) * gamma + beta, mean, variance


CASES = [
    Case(
        "batch_norm training",
        lambda x, w, b: ops.batch_norm(x, None, None, w, b, True, eps=0.01),
        [(3, 2, 2, 2), (2,), (2,)],
        lambda x, w, b: standard(x, (0, 2, 3), 0.01) * w[:, None, None] + b[:, None, None],
    ),
    Case(
        "batch_norm",
        ops.batch_norm,
        [LOGITS, (3,), WEIGHTS, (3,), (3,)],
        lambda x, mean, var, w, b: (x - mean) / np.sqrt(var + 1e-5) * w + b,
    ),
    Case(
        "layer_norm",
        lambda x, w, b: ops.layer_norm(x, (2, 3), w, b),
        [(2, 2, 3), (2, 3), (2, 3)],
        lambda x, w, b: standard(x, (1, 2)) * w + b,
    ),
    Case(
        "group_norm",
        lambda x, w: ops.group_norm(x, 2, w),
        [(2, 4, 3), (4,)],
        lambda x, w: standard(x.reshape(2, 2, 6), 2).reshape(2, 4, 3) * w[:, None],
    ),
    Case(
        "rms_norm",
        ops.rms_norm,
        [(2, 2, 3), (2, 3)],
        lambda x, g: (x * g * (factor := ((x * x).mean((1, 2), keepdims=True) + 1e-6) ** -0.5), factor),
    ),
]
test_table = table(CASES)

BRIEF = [
    Case("LRN", ops.LRN(1, 2.0, 0.5, 0.75), [(1, 4, 1, 2)], local_response),
    Case("LayerNorm", ops.LayerNorm(1, 2), [(2, 2, 2), (2,), (2,)], layer_norm),
    Case("LayerNorm fused", ops.LayerNorm(), [(2, 2, 2), (2, 2), (2, 2)], layer_norm),
]
test_brief_table = brief_table(BRIEF)


def test_batch_norm_moves_its_statistics(wrap):
    x, mean, variance = normal(5, 2), ops.zeros(2), ops.ones(2)
    step = wrap(lambda x: ops.batch_norm(x, mean, variance, None, None, True, 0.25))
    for _ in range(2):
        step(Tensor(x, ms.float32))
    assert_close([mean, variance], [x.mean(0) * (1 - 0.75**2), 0.75**2 + x.var(0, ddof=1) * (1 - 0.75**2)])


def test_batch_norm_in_training_moves_its_statistics():
    x, mean, variance = normal(3, 2, 2, 2), Parameter(ops.zeros(2)), Parameter(ops.ones(2))
    y, centre, spread, *_ = ops.BatchNorm(True, 1e-5, 0.5, "NHWC")(tensor(x), ops.ones(2), ops.zeros(2), mean, variance)
    rows = x.reshape(-1, 2)
    assert_close([y, centre, spread], [stats.zscore(rows).reshape(x.shape), rows.mean(0), rows.var(0)], 1e-4)
    assert_close([mean, variance], [rows.mean(0) / 2, (1 + rows.var(0, ddof=1)) / 2])
