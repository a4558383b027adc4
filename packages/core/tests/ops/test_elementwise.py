"""Arithmetic, logic and activations."""

import operator

import numpy as np
import pytest
from op_table import Case, assert_close, between, table
from scipy import special

import sporo as ms
from sporo import Tensor, ops

X, ROW = (3, 4), (4,)
POSITIVE, SMALL, ABOVE_ONE = between(0.2, 3, 3, 4), between(-0.9, 0.9, 3, 4), between(1.1, 4, 3, 4)
WIDE = between(-8, 8, 3, 4)
INTS, DIVISORS = np.int32([[7, -7, 0, 13], [-1, 6, 5, -12]]), np.int32([2, -2, 3, -5])
MASK, OTHER_MASK = np.array([[True, False, True, False]] * 3), np.array([True, True, False, False])
ODD = np.array([0.0, np.inf, -np.inf, np.nan, 1.5])


def softplus(x, beta=1.0):
    return np.logaddexp(0, x * beta) / beta


def gelu_by_tanh(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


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
    Case("elu alpha", lambda x: ops.elu(x, 0.5), [X], lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    Case("gelu tanh", lambda x: ops.gelu(x, "tanh"), [WIDE], gelu_by_tanh),
    Case("GeLU", ops.GeLU(), [X], gelu_by_tanh),
    Case("softplus beta", lambda x: ops.softplus(x, 2, 3), [WIDE], lambda x: np.where(2 * x > 3, x, softplus(x, 2))),
    Case("hardtanh", lambda x: ops.hardtanh(x, -0.5, 2), [X], lambda x: np.clip(x, -0.5, 2)),
    Case("prelu", ops.prelu, [(2, 3, 2), (3,)], lambda x, w: np.where(x > 0, x, x * w[:, None])),
    Case("glu", lambda x: ops.glu(x, 0), [(4, 3)], lambda x: x[:2] * special.expit(x[2:])),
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


def test_complex_arithmetic():
    z = np.complex64([1 + 2j, -3j, 0.5])

    def formula(z, xp):
        return z * z[::-1] / (z + 1) - 2j, xp.exp(z), xp.abs(z), xp.real(z), xp.imag(z), z.sum(), z[None] @ z[:, None]

    assert_close(formula(Tensor(z), ops), formula(z, np))
    assert_close(ms.jit(formula)(Tensor(z), ops), formula(z, np))
    assert ops.abs(Tensor(z)).dtype is ms.float32


def test_an_array_on_the_left_gives_a_tensor():
    result = np.float32([1, 2]) * Tensor([3.0, 4.0])
    assert isinstance(result, Tensor)
    assert result.tolist() == [3, 8]
