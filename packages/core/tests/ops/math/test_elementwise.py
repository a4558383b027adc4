"""Arithmetic, powers, trigonometry, rounding and logic."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import Case, assert_close, between, brief_table, table
from scipy import special

import sporo as ms
from sporo import Tensor, ops
from sporo._core.primitives import elementwise as E

X, ROW = (3, 4), (4,)
POSITIVE, SMALL, ABOVE_ONE = between(0.2, 3, 3, 4), between(-0.9, 0.9, 3, 4), between(1.1, 4, 3, 4)
WIDE = between(-8, 8, 3, 4)
INTS, DIVISORS = np.int32([[7, -7, 0, 13], [-1, 6, 5, -12]]), np.int32([2, -2, 3, -5])
MASK, OTHER_MASK = np.array([[True, False, True, False]] * 3), np.array([True, True, False, False])
ODD = np.array([0.0, np.inf, -np.inf, np.nan, 1.5])
V, M = (3,), (2, 3)
POSITIVE_V, SHARES = between(0.3, 4, 3), between(0.1, 0.9, 3)
INF, NAN = math.inf, math.nan
WHOLE, OTHERS = np.int32([0, 12, -18, 35, 0]), np.int32([4, 18, 24, -64, 0])

UNARY = {
    "abs": (np.abs, X),
    "acos": (np.arccos, SMALL),
    "acosh": (np.arccosh, ABOVE_ONE),
    "asin": (np.arcsin, SMALL),
    "asinh": (np.arcsinh, X),
    "atan": (np.arctan, X),
    "atanh": (np.arctanh, SMALL),
    "ceil": (np.ceil, WIDE),
    "cos": (np.cos, WIDE),
    "cosh": (np.cosh, X),
    "erf": (special.erf, X),
    "erfc": (special.erfc, X),
    "exp": (np.exp, X),
    "expm1": (np.expm1, X),
    "floor": (np.floor, WIDE),
    "identity": (np.copy, X),
    "log": (np.log, POSITIVE),
    "log1p": (np.log1p, POSITIVE),
    "log2": (np.log2, POSITIVE),
    "log10": (np.log10, POSITIVE),
    "neg": (np.negative, X),
    "reciprocal": (np.reciprocal, POSITIVE),
    "round": (np.round, WIDE),
    "rsqrt": (lambda x: x**-0.5, POSITIVE),
    "sign": (np.sign, X),
    "sin": (np.sin, WIDE),
    "sinh": (np.sinh, X),
    "sqrt": (np.sqrt, POSITIVE),
    "square": (np.square, X),
    "tan": (np.tan, SMALL),
    "tanh": (np.tanh, X),
    "trunc": (np.trunc, WIDE),
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "atan2": np.arctan2,
    "remainder": np.remainder,
    "floor_mod": np.remainder,
    "fmod": np.fmod,
    "floor_div": np.floor_divide,
}
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
OPERATORS = ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor"]


def joined(x, y):
    return ops.Complex()(x, y)


EDGES = np.array([-INF, -1e30, -1, -0.0, 0.0, 1e-30, 2, 1e30, INF, NAN], np.float32)

CASES = [
    *[Case(name, getattr(ops, name), [x], expect) for name, (expect, x) in UNARY.items()],
    *[Case(name, getattr(ops, name), [(2, 1, 4), -ABOVE_ONE], expect) for name, expect in BINARY.items()],
    *[Case(name, getattr(ops, name), [INTS, INTS[0]], getattr(operator, name), ms.bool_) for name in COMPARISONS],
    *[Case(f"int {n}", getattr(operator, n), [INTS, DIVISORS], getattr(operator, n), ms.int32) for n in OPERATORS],
    Case("reflected", lambda x: (2 - x, 3 / x, 2**x, 7 % x), [POSITIVE], lambda x: (2 - x, 3 / x, 2**x, 7 % x)),
    Case("pow", ops.pow, [POSITIVE, ROW], np.power),
    Case("pow by numbers", lambda x: (x**2, x**3, x**4, x**0), [X], lambda x: (x**2, x**3, x**4, x**0)),
    Case("pow of ints", lambda x: x**3, [INTS], lambda x: x**3, ms.int32),
    Case("int div", ops.div, [INTS, DIVISORS], np.divide, ms.float32),
    Case(
        "div trunc",
        lambda x, y: ops.div(x, y, rounding_mode="trunc"),
        [INTS, DIVISORS],
        lambda x, y: np.trunc(x / y),
        ms.int32,
    ),
    Case("div floor", lambda x: ops.div(x, 0.75, rounding_mode="floor"), [WIDE], lambda x: x // 0.75),
    Case("shifts", lambda x: (x << 3, x >> 1), [INTS], lambda x: (x << 3, x >> 1), ms.int32),
    Case("round to places", lambda x: ops.round(x, decimals=1), [WIDE], lambda x: np.round(x, 1)),
    Case("addn", lambda x, y: ops.addn([x, y, x]), [X, X], lambda x, y: 2 * x + y),
    Case("add alpha", lambda x, y: x.add(y, alpha=2).sub(y, alpha=0.5), [X, ROW], lambda x, y: x + 1.5 * y),
    Case("lerp", ops.lerp, [X, ROW, SMALL], lambda x, y, w: x + w * (y - x)),
    Case("clamp", lambda x: ops.clamp(x, -0.5, 1), [X], lambda x: np.clip(x, -0.5, 1)),
    Case("clamp by a tensor", lambda x, y: ops.clamp(x, max=y), [X, ROW], np.minimum),
    Case("clip_by_value", lambda x: ops.clip_by_value([x, -x], 0), [X], lambda x: [x.clip(0), (-x).clip(0)]),
    Case("where", ops.where, [MASK, X, ROW], np.where),
    Case("masked_fill", lambda x, m: ops.masked_fill(x, m, 2), [X, OTHER_MASK], lambda x, m: np.where(m, 2, x)),
    Case("logical_and", ops.logical_and, [MASK, OTHER_MASK], np.logical_and, ms.bool_),
    Case("logical_or", ops.logical_or, [MASK, OTHER_MASK], np.logical_or, ms.bool_),
    Case("logical_xor", ops.logical_xor, [INTS, OTHER_MASK], np.logical_xor, ms.bool_),
    Case("logical_not", lambda x: (ops.logical_not(x), ~x), [MASK], lambda x: (~x, ~x), ms.bool_),
    *[Case(n, getattr(ops, n), [ODD], getattr(np, n), ms.bool_) for n in ("isnan", "isinf", "isfinite")],
    Case(
        "isclose",
        lambda x, y: ops.isclose(x, y, 0.1, 0.2, True),
        [ODD, np.array([0.125, np.inf, np.inf, np.nan, 2.0])],
        lambda x, y: np.isclose(x, y, 0.1, 0.2, True),
        ms.bool_,
    ),
    Case("cast", lambda x: ops.cast(x, ms.int32), [WIDE], np.trunc, ms.int32),
]
test_table = table(CASES)

BRIEF = [
    Case("addcmul", lambda *x: ops.addcmul(*x, 0.5), [M, V, V], lambda x, a, b: x + 0.5 * a * b),
    Case("addcdiv", lambda *x: ops.addcdiv(*x, 0.5), [M, V, POSITIVE_V], lambda x, a, b: x + 0.5 * a / b),
    Case("subtract", lambda x, y: ops.subtract(x, y, alpha=3), [M, V], lambda x, y: x - 3 * y),
    Case("true_divide", ops.true_divide, [M, POSITIVE_V], np.divide),
    Case("truncate_mod", ops.truncate_mod, [M, SHARES], np.fmod),
    Case("deg2rad", ops.deg2rad, [V], np.deg2rad),
    Case("rad2deg", ops.rad2deg, [V], np.rad2deg),
    Case("exp2", ops.exp2, [V], np.exp2),
    Case("float_power", ops.float_power, [POSITIVE_V, M], np.float_power, dtype=ms.float64),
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
    Case("xlogy", ops.xlogy, [np.array([0, -1.5, 2]), POSITIVE_V], special.xlogy),
    Case("sinc", ops.sinc, [np.array([0, 0.005, -1.3])], np.sinc),
    Case("nan_to_num", ops.nan_to_num, [V], np.nan_to_num),
    Case("gcd", ops.gcd, [WHOLE, OTHERS], np.gcd, dtype=ms.int32),
    Case("lcm", ops.lcm, [WHOLE, OTHERS], np.lcm, dtype=ms.int32),
    Case("DivNoNan", lambda x: ops.DivNoNan()(x, Tensor([0, 2, 4], x.dtype)), [V], lambda x: x * [0, 0.5, 0.25]),
    Case("Xdivy", ops.Xdivy(), [np.array([0, 1, -2.0]), POSITIVE_V], np.divide),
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
test_brief_table = brief_table(BRIEF)


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (ops.relu, 0.0, 0),
        (ops.abs, 0.0, 0),
        (lambda x: ops.maximum(x, 1), 1.0, 0.5),
        (lambda x: ops.clamp(x, 0, 1), 1.0, 1),
        (lambda x: x**0, 0.0, 0),
        (lambda x: x**1.5, 0.0, 0),
        (lambda x: Tensor(0.0) ** x, 2.0, 0),
        (lambda x: x ** Tensor(0.0), 0.0, 0),
    ],
)
def test_gradient_at_an_edge(function, x, slope):
    assert ms.grad(function)(Tensor(x)).item() == slope


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (ms.int64, ms.float16, ms.float16),
        (ms.uint8, ms.int8, ms.int16),
        (ms.bfloat16, ms.float16, ms.float32),
        (ms.bool_, ms.int8, ms.int8),
        (ms.float32, ms.float64, ms.float64),
        (ms.complex64, ms.float32, ms.complex64),
        (ms.int32, 1.5, ms.float32),
        (ms.int8, 100, ms.int8),
        (ms.float16, 1.5, ms.float16),
        (ms.bool_, 1, ms.int64),
    ],
    ids=str,
)
def test_promotion(a, b, result):
    other = ops.ones((), b) if isinstance(b, ms.Type) else b
    assert (ops.ones(2, a) * other).dtype is (other * ops.ones(2, a)).dtype is result


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"])
def test_integers_wrap_like_numpy(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.max, 0, 1, 100, limits.max // 3], dtype)

    def formula(x):
        return (x * 3 + 7) // 5, x - x[::-1], (x ^ 21) % 6, x >> 2, x < x[::-1]

    for run in (formula, ms.jit(formula)):
        for got, want in zip(run(Tensor(x)), formula(x), strict=True):
            np.testing.assert_array_equal(got.asnumpy(), want, strict=True)


def test_an_array_on_the_left_gives_a_tensor():
    result = np.float32([1, 2]) * Tensor([3.0, 4.0])
    assert isinstance(result, Tensor)
    assert result.tolist() == [3, 8]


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


def test_questions_about_a_tensor():
    assert [ops.is_complex(Tensor(x)) for x in (1j, 1.0)] == [True, False]
    assert [ops.is_floating_point(Tensor(x)) for x in (1.0, 1, 1j)] == [True, False, False]
    assert [ops.is_nonzero(Tensor([x])) for x in (2, 0)] == [True, False]
    assert [ops.is_tensor(x) for x in (Tensor(1), 1)] == [True, False]


@pytest.mark.parametrize("fill", [[1, 300], (1, -1), [[2.0, 1e3]], range(255, 257)], ids=str)
def test_numbers_in_a_list_must_fit_as_a_single_one_must(fill):
    with pytest.raises(OverflowError, match="does not fit UInt8"):
        E.full((1, 2), fill, ms.uint8)
    with pytest.raises(OverflowError, match="does not fit Float16"):
        E.full_like(ops.ones(2, ms.float16), [1, 1e6])
    assert E.full((2,), [0.1, 1e300], ms.float64).tolist() == [0.1, 1e300]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nextafter_of_numbers_of_every_size(dtype):
    x = np.random.default_rng(0).integers(0, 256, 8 * 5000, np.uint8).view(dtype)
    twos = np.ldexp(1.0, np.arange(np.finfo(dtype).minexp - np.finfo(dtype).nmant, np.finfo(dtype).maxexp))
    x = np.concatenate([x, twos, -twos, [0, np.inf, -np.inf, np.finfo(dtype).max]], dtype=dtype)
    for goal in np.array([np.inf, -np.inf], dtype):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(ops.nextafter(Tensor(x), float(goal)).asnumpy(), np.nextafter(x, goal))


@pytest.mark.parametrize("dtype", [ms.float32, ms.bfloat16], ids=str)
@pytest.mark.parametrize("name", [name for name, each in E.OPERATIONS.items() if len(each.derivatives) in (1, 2)])
def test_large_gradients_match_small_ones(name, dtype):
    """From some size on, the rules run as fused loops."""
    operation, x = E.OPERATIONS[name], Tensor(np.linspace(-1.5, 2.5, 64), dtype)
    first = ms.grad(lambda x: (operation(*[x, 0.5 - x][: len(operation.derivatives)]) * x).sum())
    second = ms.grad(lambda x: first(x.float()).sum())  # its terms may be added in another order
    for gradient, tolerance in [(first, 0), (second, 1e-5)]:
        want = np.tile(gradient(x).float().asnumpy(), 128)
        for _ in range(4):
            np.testing.assert_allclose(gradient(x.tile((128,))).float().asnumpy(), want, rtol=tolerance)


def test_clamp_keeps_ties_and_ignores_a_bound_that_is_nan():
    x, low = Tensor([0.0, 1.0, 2.0, np.nan, 5.0]), Tensor([1.0, 1.0, np.nan, 0.0, 0.0])
    np.testing.assert_array_equal(ops.clamp(x, low, 3).asnumpy(), [1, 1, 2, np.nan, 3])
    slopes = ms.grad(lambda x, low: ops.clamp(x, low, 3).sum(), (0, 1))(x, low)
    assert [each.tolist() for each in slopes] == [[0, 1, 1, 1, 0], [1, 0, 0, 0, 0]]
    assert ops.clamp(Tensor([0, 255], ms.uint8), -5, 300).tolist() == [0, 255]
