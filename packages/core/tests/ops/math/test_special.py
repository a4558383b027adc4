"""The gamma, zeta and Bessel functions and their kin, against SciPy."""

import math

import numpy as np
import pytest
from op_table import Case, between, brief_table
from scipy import special

from sporo import Tensor, ops

POSITIVE = between(0.3, 4, 3)
INF = math.inf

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
SHAPES = np.array([1e-3, 0.1, 0.5, 1, 2.5, 10, 100, 1e4])[:, None]
POINTS = np.array([0, 1e-6, 0.01, 0.5, 1, 1.2, 3, 9, 11.5, 90, 110, 9900, 10100, INF])

CASES = [
    *[Case(theirs.__name__, ours, [np.array(points)], theirs) for ours, theirs, points, _ in SPECIAL],
    Case("mvlgamma", lambda x: ops.mvlgamma(x, 3), [POSITIVE + 1], lambda x: special.multigammaln(x, 3)),
    Case("polygamma", lambda x: ops.polygamma(2, x), [np.array([-1.4, 0.7, 5])], lambda x: special.polygamma(2, x)),
    Case("zeta", ops.zeta, [POSITIVE + 1.2, POSITIVE], special.zeta),
    Case("igamma", ops.igamma, [POSITIVE, np.array([0.2, 3, 9])], special.gammainc),
    Case("igammac", ops.igammac, [POSITIVE, np.array([0.2, 3, 9])], special.gammaincc),
    Case("betainc", ops.Betainc(), [POSITIVE, POSITIVE[::-1], np.array([0.1, 0.5, 0.9])], special.betainc),
]
test_brief_table = brief_table(CASES)


@pytest.mark.parametrize("row", SPECIAL, ids=lambda row: row[1].__name__)
def test_special_function_over_its_domain(row):
    ours, theirs, _, points = row
    floor = 1e-11 if theirs.__name__[0] in "jygp" else 0  # those with zeros have an absolute error there
    np.testing.assert_allclose(ours(Tensor(points)).asnumpy(), theirs(points), rtol=1e-10, atol=floor)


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


@pytest.mark.parametrize(
    "ours, theirs, points, ulps",
    [
        (ops.erfinv, special.erfinv, np.r_[-1:1:20001j, 1 - np.logspace(-7.2, -1, 999), np.logspace(-44, 0, 999)], 3),
        (ops.lgamma, special.gammaln, np.r_[-9.9873:40:20000j, np.logspace(-44, 36, 999), 1 + 2**-23, 2 - 2**-23], 1),
        (ops.digamma, special.digamma, np.r_[-9.9873:40:20000j, np.logspace(-37, 38, 999), INF], 1),
        (lambda x: ops.polygamma(1, x), lambda x: special.polygamma(1, x), np.r_[-9.9873:40:2000j, 1e30, 0, INF], 1),
        *[(ours, theirs, np.r_[-90:90:4001j, np.logspace(-44, 1, 999)], 1) for ours, theirs, _, _ in SPECIAL[3:5]],
        *[
            (ours, theirs, np.r_[-90:90:4001j, np.logspace(-44, 38, 999), INF], 1)
            for ours, theirs, _, _ in SPECIAL[5:7]
        ],
    ],
    ids=["erfinv", "lgamma", "digamma", "trigamma", "i0", "i1", "i0e", "i1e"],
)
def test_float32_is_within_a_few_ulp(ours, theirs, points, ulps):
    x = points.astype(np.float32)
    np.testing.assert_array_max_ulp(ours(Tensor(x)).asnumpy(), theirs(x.astype(float)).astype(np.float32), ulps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_poles_and_ends(dtype):
    x = Tensor(np.array([0, -3, INF, -INF, math.nan, 1, -1], dtype))
    np.testing.assert_array_equal(ops.lgamma(x).asnumpy(), [INF, INF, INF, INF, math.nan, 0, INF])
    np.testing.assert_array_equal(ops.digamma(x).asnumpy()[:5], [-INF, math.nan, INF, math.nan, math.nan])
    np.testing.assert_array_equal(ops.polygamma(1, x).asnumpy()[:3], [INF, INF, 0])
    np.testing.assert_array_equal(ops.erfinv(x).asnumpy(), [0, *[math.nan] * 4, INF, -INF])


def test_incomplete_gamma_on_both_sides_of_its_middle():
    rng = np.random.default_rng(0)
    a = np.exp(rng.uniform(-7, 9, 3001))
    x = np.where(
        rng.random(3001) < 0.3, np.exp(rng.uniform(-12, 6, 3001)), abs(a + np.sqrt(a + 1) * rng.normal(size=3001))
    )
    for ours, theirs in [(ops.igamma, special.gammainc), (ops.igammac, special.gammaincc)]:
        np.testing.assert_allclose(ours(Tensor(a), Tensor(x)).asnumpy(), theirs(a, x), rtol=2e-9, atol=1e-200)


def test_digamma_tells_the_two_zeros_apart():
    assert ops.digamma(Tensor([0.0, -0.0])).tolist() == [-INF, INF]


def test_bessel_functions_of_the_largest_doubles():
    x = np.array([5e307, np.finfo(np.float64).max])
    assert ops.bessel_i0(Tensor(x)).tolist() == [INF, INF]
    assert ops.bessel_i1(Tensor(-x)).tolist() == [-INF, -INF]
    np.testing.assert_allclose(ops.bessel_i0e(Tensor(x)), special.i0e(x), rtol=1e-12)
    np.testing.assert_allclose(ops.BesselK0e()(Tensor(x)), special.k0e(x), rtol=1e-12)
