"""The less common element-wise functions, and the special functions."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import Case, assert_close, between, brief_table
from scipy import special

import sporo as ms
from sporo import Tensor, ops

V, M = (3,), (2, 3)
POSITIVE, SHARES = between(0.3, 4, 3), between(0.1, 0.9, 3)
INF, NAN = math.inf, math.nan
WHOLE, OTHERS = np.int32([0, 12, -18, 35, 0]), np.int32([4, 18, 24, -64, 0])


def joined(x, y):
    return ops.Complex()(x, y)


def parts(z):
    return np.stack([z.real, z.imag], -1)


SPECIAL = [  # ours, SciPy's, where the table tries it, and a sweep of its domain
    (ops.lgamma, special.gammaln, [-1.4, 0.6, 7.5], np.r_[-20.37:20:400j, 1e-8, 1, 2, 1e4, 1e30]),
    (ops.digamma, special.digamma, [-1.4, 0.6, 7.5], np.r_[-20.37:20:400j, 1e-8, 1e4, 1e30]),
    (ops.erfinv, special.erfinv, [-0.9, 0.0, 0.4], np.r_[-1:1:401j, 1e-12, 1 - 1e-9, 1 - 2e-16, 1.5]),
    (ops.bessel_i0, special.i0, [-1.4, 0.0, 3.0], np.r_[-60:60:401j, 600]),
    (ops.bessel_i1, special.i1, [-1.4, 0.0, 3.0], np.r_[-60:60:401j, 600]),
    (ops.bessel_i0e, special.i0e, [-1.4, 0.5, 15.0], np.r_[-60:60:401j, 1e6]),
    (ops.bessel_i1e, special.i1e, [-1.4, 0.5, -15.0], np.r_[-60:60:401j, 1e6]),
    (ops.bessel_j0, special.j0, [-1.4, 0.0, 15.0], np.r_[-60:60:401j, 1e4]),
    (ops.bessel_j1, special.j1, [-1.4, 0.0, -15.0], np.r_[-60:60:401j, 1e4]),
    (ops.bessel_y0, special.y0, [0.4, 3.0, 15.0], np.r_[0:60:401j, 1e-9, 1e4, -1]),
    (ops.bessel_y1, special.y1, [0.4, 3.0, 15.0], np.r_[0:60:401j, 1e-9, 1e4, -1]),
    (ops.BesselK0(), special.k0, [0.4, 1.5, 3.0], np.r_[0:60:401j, 1e-9, 500, -1]),
    (ops.BesselK1(), special.k1, [0.4, 1.5, 3.0], np.r_[0:60:401j, 1e-9, 500, -1]),
    (ops.BesselK0e(), special.k0e, [0.4, 1.5, 3.0], np.r_[0:60:401j, 1e6]),
    (ops.BesselK1e(), special.k1e, [0.4, 1.5, 3.0], np.r_[0:60:401j, 1e6]),
]

CASES = [
    *[Case(theirs.__name__, ours, [np.array(points)], theirs) for ours, theirs, points, _ in SPECIAL],
    Case("mvlgamma", lambda x: ops.mvlgamma(x, 3), [POSITIVE + 1], lambda x: special.multigammaln(x, 3)),
    Case("polygamma", lambda x: ops.polygamma(2, x), [np.array([-1.4, 0.7, 5])], lambda x: special.polygamma(2, x)),
    Case("zeta", ops.zeta, [POSITIVE + 1.2, POSITIVE], special.zeta),
    Case("igamma", ops.igamma, [POSITIVE, np.array([0.2, 3, 9])], special.gammainc),
    Case("igammac", ops.igammac, [POSITIVE, np.array([0.2, 3, 9])], special.gammaincc),
    Case("betainc", ops.Betainc(), [POSITIVE, POSITIVE[::-1], np.array([0.1, 0.5, 0.9])], special.betainc),
    Case("addcmul", lambda *x: ops.addcmul(*x, 0.5), [M, V, V], lambda x, a, b: x + 0.5 * a * b),
    Case("addcdiv", lambda *x: ops.addcdiv(*x, 0.5), [M, V, POSITIVE], lambda x, a, b: x + 0.5 * a / b),
    Case("subtract", lambda x, y: ops.subtract(x, y, alpha=3), [M, V], lambda x, y: x - 3 * y),
    Case("true_divide", ops.true_divide, [M, POSITIVE], np.divide),
    Case("truncate_mod", ops.truncate_mod, [M, SHARES], np.fmod),
    Case("deg2rad", ops.deg2rad, [V], np.deg2rad),
    Case("rad2deg", ops.rad2deg, [V], np.rad2deg),
    Case("exp2", ops.exp2, [V], np.exp2),
    Case("float_power", ops.float_power, [POSITIVE, M], np.float_power, dtype=ms.float64),
    Case("ldexp", ops.ldexp, [V, np.int32([-2, 0, 5])], np.ldexp),
    Case("frac", ops.frac, [np.array([-2.25, 0.5, 3.75])], lambda x: np.modf(x)[0]),
    Case("copysign", ops.copysign, [M, V], np.copysign),
    Case("fmax", ops.fmax, [M, V], np.fmax),
    Case(
        "heaviside", lambda y: ops.heaviside(Tensor([-1, 0, 2], y.dtype), y), [M], lambda y: np.heaviside([-1, 0, 2], y)
    ),
    Case("hypot", ops.hypot, [M, V], np.hypot),
    Case("logaddexp", ops.logaddexp, [M, V], np.logaddexp),
    Case("logaddexp at a tie", ops.logaddexp, [SHARES, SHARES], np.logaddexp),
    Case("logaddexp2", ops.logaddexp2, [M, V], np.logaddexp2),
    Case("logit", ops.logit, [SHARES], special.logit),
    Case(
        "logit eps",
        lambda x: ops.logit(x, 0.25),
        [np.array([0.1, 0.4, 2])],
        lambda x: special.logit(x.clip(0.25, 0.75)),
    ),
    Case("xlogy", ops.xlogy, [np.array([0, -1.5, 2]), POSITIVE], special.xlogy),
    Case("sinc", ops.sinc, [np.array([0, 0.005, -1.3])], np.sinc),
    Case("nan_to_num", ops.nan_to_num, [V], np.nan_to_num),
    Case("gcd", ops.gcd, [WHOLE, OTHERS], np.gcd, dtype=ms.int32),
    Case("lcm", ops.lcm, [WHOLE, OTHERS], np.lcm, dtype=ms.int32),
    Case("DivNoNan", lambda x: ops.DivNoNan()(x, Tensor([0, 2, 4], x.dtype)), [V], lambda x: x * [0, 0.5, 0.25]),
    Case("Xdivy", ops.Xdivy(), [np.array([0, 1, -2.0]), POSITIVE], np.divide),
    Case("MulNoNan", ops.MulNoNan(), [V, np.array([0, 1, -2.0])], np.multiply),
    Case("SquaredDifference", ops.SquaredDifference(), [M, V], lambda x, y: (x - y) ** 2),
    Case("TruncateDiv", ops.TruncateDiv(), [WHOLE, np.int32([5])], lambda x, y: np.trunc(x / y), dtype=ms.int32),
    Case("Invert", ops.Invert(), [np.uint8([0, 7, 255])], np.invert, dtype=ms.uint8),
    Case(
        "PopulationCount",
        ops.PopulationCount(),
        [np.int16([0, 7, -1])],
        lambda x: [np.array([0, 3, 16])],
        dtype=ms.uint8,
    ),
]

# Gradients pass through complex values between real ends. Halves have no complex type, so these skip that check.
COMPLEX = [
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

test_rare_math = brief_table(CASES)
test_complex = brief_table([dataclasses.replace(case, has_halves=False) for case in COMPLEX])


@pytest.mark.parametrize("row", SPECIAL, ids=lambda row: row[1].__name__)
def test_special_function_over_its_domain(row):
    ours, theirs, _, points = row
    floor = 1e-11 if theirs.__name__[0] in "jygp" else 0  # those with zeros have an absolute error there
    np.testing.assert_allclose(ours(Tensor(points)).asnumpy(), theirs(points), rtol=1e-10, atol=floor)


SHAPES = np.array([1e-3, 0.1, 0.5, 1, 2.5, 10, 100, 1e4])[:, None]
POINTS = np.array([0, 1e-6, 0.01, 0.5, 1, 1.2, 3, 9, 11.5, 90, 110, 9900, 10100, INF])


def test_functions_of_several_arguments_over_their_domains():
    shares, powers = (
        np.array([0, 1e-6, 0.01, 0.3, 0.5, 0.77, 0.999, 1])[:, None, None],
        np.array([[1], [1.01], [2], [3], [40]]),
    )
    for ours, theirs, arguments in [
        (ops.igamma, special.gammainc, (SHAPES, POINTS)),
        (ops.igammac, special.gammaincc, (SHAPES, POINTS)),
        (ops.Betainc(), special.betainc, (SHAPES, SHAPES.T, shares)),
        (ops.zeta, special.zeta, (powers, np.array([-30.25, -2, -0.7, 0, 0.01, 1, 7.5, 1e5]))),
    ]:
        np.testing.assert_allclose(ours(*map(Tensor, arguments)).asnumpy(), theirs(*arguments), rtol=1e-7, atol=1e-200)


EDGES = np.array([-INF, -1e30, -1, -0.0, 0.0, 1e-30, 2, 1e30, INF, NAN], np.float32)


@pytest.mark.parametrize(
    "name", ["copysign", "fmax", "heaviside", "hypot", "logaddexp", "logaddexp2", "nextafter", "xlogy"]
)
def test_pairs_of_extreme_values(name):
    with np.errstate(all="ignore"):
        want = (getattr(np, name, None) or special.xlogy)(EDGES[:, None], EDGES)
    got = getattr(ops, name)(Tensor(EDGES[:, None]), Tensor(EDGES)).asnumpy()
    np.testing.assert_allclose(got, want, rtol=0 if name == "nextafter" else 1e-6)


@pytest.mark.parametrize("name", ["signbit", "isposinf", "isneginf", "nan_to_num", "isreal", "positive"])
def test_extreme_values(name):
    np.testing.assert_array_equal(getattr(ops, name)(Tensor(EDGES)), getattr(np, name)(EDGES))


@pytest.mark.parametrize("width", [16, 32, 64])
@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.data())
def test_nextafter_is_exact(width, data):
    info = np.finfo(f"float{width}")
    drawn = data.draw(st.binary(min_size=width, max_size=width))
    edges = [0, 1, -2, INF, NAN, info.max, info.tiny, 2 * info.tiny, 4 * info.tiny, info.smallest_subnormal]
    x = np.append(np.frombuffer(drawn, info.dtype), np.array(edges, info.dtype))
    for goal in np.array([-INF, 0, INF], info.dtype):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(ops.nextafter(Tensor(x), Tensor(goal)), np.nextafter(x, goal))
    assert ops.eps(Tensor(x)).tolist() == [info.eps] * len(x)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(-(2**62), 2**62), min_size=2, max_size=2))
def test_gcd_of_large_integers(pair):
    fibonacci = 7540113804746346429, 4660046610375530309  # the slowest pair for Euclid
    assert ops.gcd(*map(Tensor, zip(pair, fibonacci, strict=True))).tolist() == [math.gcd(*pair), 1]


@pytest.mark.parametrize(
    ("function", "point", "slope"),
    [
        (lambda x: ops.hypot(x, x), 0.0, 0),
        (lambda x: ops.hypot(x, x), 1e30, math.sqrt(2)),
        (lambda x: ops.xlogy(0.0, x), 0.0, 0),
        (lambda x: ops.logaddexp(x, -INF), 1.0, 1),
        (lambda x: ops.logaddexp(x, -INF), -INF, 1),
        (lambda x: joined(x, x).abs(), 0.0, 0),
        (lambda x: joined(x, x).angle(), 0.0, 0),
        (lambda x: ops.DivNoNan()(x, x), 0.0, 0),
        (ops.lgamma, 1.0, -np.euler_gamma),
        (ops.bessel_j1, 0.0, 0.5),
    ],
)
def test_gradient_at_a_special_point(function, point, slope):
    assert_close(ms.grad(function)(Tensor(point)), slope)


def test_gradients_need_real_ends():
    with pytest.raises(TypeError, match="Complex64"):
        ms.grad(ops.fft)(ops.ones(2))
    with pytest.raises(TypeError, match="Complex128"):
        ms.grad(ops.abs)(Tensor(1j))


def test_questions_about_a_tensor():
    assert [ops.is_complex(Tensor(x)) for x in (1j, 1.0)] == [True, False]
    assert [ops.is_floating_point(Tensor(x)) for x in (1.0, 1, 1j)] == [True, False, False]
    assert [ops.is_nonzero(Tensor([x])) for x in (2, 0)] == [True, False]
    assert [ops.is_tensor(x) for x in (Tensor(1), 1)] == [True, False]


def test_complex_numbers_keep_extreme_parts_apart():
    real, imag = np.meshgrid(EDGES, EDGES)
    np.testing.assert_array_equal(
        ops.view_as_real(joined(Tensor(real), Tensor(imag)).conj()), np.stack([real, -imag], -1)
    )
