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


PARTS = [0.0, -0.0, 1.5, -4.0, 1e-30, 3e25, np.inf, -np.inf, np.nan]
ARITHMETIC = {
    "add": lambda xp, x, y: x + y,
    "sub": lambda xp, x, y: x - y,
    "mul": lambda xp, x, y: x * y,
    "div": lambda xp, x, y: x / y,
    "neg": lambda xp, x, y: -x,
    "abs": lambda xp, x, y: abs(x),
    "equal": lambda xp, x, y: x == y,
    "differ": lambda xp, x, y: x != y,
    "where": lambda xp, x, y: xp.where(xp.real(x) < xp.imag(y), x, y),
    "with reals": lambda xp, x, y: x * 2.0 - xp.imag(y) + 1j,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_on_special_values_and_in_any_layout(name, dtype):
    special = np.array([complex(a, b) for a in PARTS for b in PARTS], dtype)
    plain = np.random.default_rng(0).normal(size=(67, 67, 2)).view(complex)[..., 0].astype(dtype)
    if name == "mul":  # where both of its products overflow, NumPy's answer depends on the processor
        special = special[~(np.abs([special.real, special.imag]) == np.abs(dtype(3e25))).any(0)]
    for x, y in [(special[:, None], special), (plain, plain.T), (plain[0, 0], plain), (plain[0, 0], plain[1, 1])]:
        want = np.asarray(ARITHMETIC[name](np, x, y))
        for formula in (ARITHMETIC[name], ms.jit(ARITHMETIC[name])):
            got = formula(ops, Tensor(np.array(x)), Tensor(y.T).T if y.ndim == 2 else Tensor(np.array(y))).asnumpy()
            assert got.dtype == want.dtype
            floor = 1e-6 * np.nan_to_num(abs(want), posinf=0) + 1e-44  # a part is accurate beside the whole
            for part in (np.real, np.imag):
                assert np.isclose(part(got), part(want), 1e-6, floor, equal_nan=True).all()


@pytest.mark.parametrize("source", ["bool", "int32", "float16", "float64", "complex64", "complex128"])
def test_conversions_to_and_from_complex(source):
    x = np.array([0, 2.5, -7.25 + 1j, 3j] * 40)
    x = (x if "complex" in source else x.real).astype(source)
    for target in ("bool", "int32", "float16", "float32", "complex64", "complex128"):
        want = (x if "complex" in target or target == "bool" else x.real).astype(target)
        np.testing.assert_array_equal(Tensor(x).astype(target).asnumpy(), want, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wrap", [lambda function: function, ms.jit], ids=["PyNative", "jit"])
def test_parts_keep_every_bit_and_broadcast(wrap, dtype):
    edges = EDGES.astype(dtype)
    made, mirrored = wrap(lambda x, y: (joined(x, y), joined(x, y).conj()))(Tensor(edges[:, None]), Tensor(edges))
    expected = np.stack(np.broadcast_arrays(edges[:, None], edges), -1)
    assert parts(made.asnumpy()).tobytes() == expected.tobytes()
    assert mirrored.asnumpy().tobytes() == made.asnumpy().conj().tobytes()


def test_the_conjugate_lies_on_the_other_side_of_a_branch_cut():
    assert ops.sqrt(Tensor(np.complex64([-4])).conj()).tolist() == [-2j]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("dtype", "overflow"), [(np.complex64, 88.9), (np.complex128, 709.9)])
def test_the_exponential_at_special_values_and_where_only_its_size_overflows(dtype, overflow):
    special = [complex(a, b) for a in [*PARTS, overflow, 1.5 * overflow, -overflow] for b in [*PARTS, 1.0, 1e-30]]
    z = np.r_[special, np.random.default_rng(0).normal(0, 9, (500, 2)).view(complex)[:, 0]].astype(dtype)
    expected, limits = parts(np.exp(z.astype(np.clongdouble)).astype(dtype)), np.finfo(dtype)
    np.testing.assert_allclose(parts(ops.exp(Tensor(z)).asnumpy()), expected, 12 * limits.eps, 4 * limits.tiny)
