"""Complex numbers."""

import dataclasses
import math

import numpy as np
import pytest
from op_table import Case, assert_close, between, brief_table

import sporo as ms
from sporo import Tensor, ops

V = (3,)
POSITIVE = between(0.3, 4, 3)
INF, NAN = math.inf, math.nan


def joined(x, y):
    return ops.Complex()(x, y)


def parts(z):
    return np.stack([z.real, z.imag], -1)


EDGES = np.array([-INF, -1e30, -1, -0.0, 0.0, 1e-30, 2, 1e30, INF, NAN], np.float32)

# Gradients pass through complex values between real ends. Halves have no complex type, so these skip that check.
CASES = [
    Case(
        "polar", lambda r, t: ops.view_as_real(ops.polar(r, t)), [POSITIVE, V], lambda r, t: parts(r * np.exp(1j * t))
    ),
    Case("angle", lambda x, y: ops.angle(joined(x, y)), [V, V], lambda x, y: np.angle(x + 1j * y)),
    Case("abs", lambda x, y: joined(x, y).abs(), [V, V], np.hypot),
    Case("conj", lambda x, y: (joined(x, y).conj() * joined(y, x)).imag(), [V, V], lambda x, y: x * x - y * y),
    Case("sgn", lambda x, y: ops.sgn(joined(x, y)).real(), [V, V], lambda x, y: x / np.hypot(x, y)),
    Case(
        "exp",
        lambda x, y: (joined(x, y).exp() / joined(y, x)).real(),
        [V, V],
        lambda x, y: (np.exp(x + 1j * y) / (y + 1j * x)).real,
    ),
]
test_brief_table = brief_table([dataclasses.replace(case, has_halves=False) for case in CASES])


def test_complex_arithmetic():
    z = np.complex64([1 + 2j, -3j, 0.5])

    def formula(z, xp):
        return z * z[::-1] / (z + 1) - 2j, xp.exp(z), xp.abs(z), xp.real(z), xp.imag(z), z.sum(), z[None] @ z[:, None]

    assert_close(formula(Tensor(z), ops), formula(z, np))
    assert_close(ms.jit(formula)(Tensor(z), ops), formula(z, np))
    assert ops.abs(Tensor(z)).dtype is ms.float32


def test_gradients_need_real_ends():
    with pytest.raises(TypeError, match="Complex64"):
        ms.grad(ops.fft)(ops.ones(2))
    with pytest.raises(TypeError, match="Complex128"):
        ms.grad(ops.abs)(Tensor(1j))


def test_complex_numbers_keep_extreme_parts_apart():
    real, imag = np.meshgrid(EDGES, EDGES)
    np.testing.assert_array_equal(
        ops.view_as_real(joined(Tensor(real), Tensor(imag)).conj()), np.stack([real, -imag], -1)
    )
