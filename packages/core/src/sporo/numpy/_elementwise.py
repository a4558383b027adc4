"""Element-wise functions with NumPy's names. Operands may be lists, and `dtype` converts the result."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from sporo import ops
from sporo._core.base.callsite import known_as
from sporo._core.dispatch.fusing import fused
from sporo._core.tensor import dtypes
from sporo.common._tensor.tensor import Tensor
from sporo.numpy._arrays import asarray, finished, operands
from sporo.ops._math.precision import common_type, in_double

__all__ = [
    "abs", "absolute", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "array_equal",
    "array_equiv", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cbrt", "ceil", "clip", "copysign", "cos",
    "cosh", "deg2rad", "divide", "divmod", "equal", "exp", "exp2", "expm1", "fabs", "fix", "float_power", "floor",
    "floor_divide", "fmod", "gcd", "greater", "greater_equal", "heaviside", "hypot", "invert", "isclose", "isfinite",
    "isinf", "isnan", "isneginf", "isposinf", "lcm", "less", "less_equal", "log", "log1p", "log2", "log10", "logaddexp",
    "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply",
    "negative", "not_equal", "piecewise", "positive", "power", "rad2deg", "radians", "reciprocal", "remainder", "rint",
    "select", "sign", "signbit", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "true_divide", "trunc",
    "unwrap",
]  # fmt: skip


def _unary(name: str, function: Callable[[Any], Tensor], doc: str | None = None) -> Callable[..., Tensor]:
    def ufunc(x: Any, dtype: Any = None) -> Tensor:
        return finished(function(asarray(x)), dtype)

    return known_as(name, doc or function.__doc__, ufunc)


def _binary(name: str, function: Callable[[Any, Any], Tensor], doc: str) -> Callable[..., Tensor]:
    def ufunc(x1: Any, x2: Any, dtype: Any = None) -> Tensor:
        return finished(function(*operands(x1, x2)), dtype)

    return known_as(name, doc, ufunc)


def _cube_root(x: Tensor) -> Tensor:
    return in_double(lambda x: ops.sign(x) * ops.abs(x) ** (1 / 3), x)


def _copy_sign(x: Any, y: Any) -> Tensor:
    return (
        ops.copysign(x, y) if common_type(x).is_floating_point else ops.where(ops.signbit(y), -ops.abs(x), ops.abs(x))
    )


def _float_power(x: Any, y: Any) -> Tensor:
    return ops.cast(ops.float_power(x, y), dtypes.widened(dtypes.floating(common_type(x, y))))


abs = absolute = fabs = _unary("absolute", ops.abs)
arccos = _unary("arccos", ops.arccos)
arccosh = _unary("arccosh", ops.arccosh)
arcsin = _unary("arcsin", ops.arcsin)
arcsinh = _unary("arcsinh", ops.arcsinh)
arctan = _unary("arctan", ops.arctan)
arctanh = _unary("arctanh", ops.arctanh)
ceil = _unary("ceil", ops.ceil)
cos = _unary("cos", ops.cos)
cosh = _unary("cosh", ops.cosh)
deg2rad = _unary("deg2rad", ops.deg2rad)
exp = _unary("exp", ops.exp, "e ** x.")
exp2 = _unary("exp2", ops.exp2, "2 ** x.")
expm1 = _unary("expm1", ops.expm1, "exp(x) - 1, accurate near 0.")
floor = _unary("floor", ops.floor)
isfinite = _unary("isfinite", ops.isfinite)
isinf = _unary("isinf", ops.isinf)
isnan = _unary("isnan", ops.isnan)
log = _unary("log", ops.log)
log10 = _unary("log10", ops.log10)
log1p = _unary("log1p", ops.log1p, "log(1 + x), accurate near 0.")
log2 = _unary("log2", ops.log2)
logical_not = _unary("logical_not", ops.logical_not)
negative = _unary("negative", ops.negative, "-x.")
positive = _unary("positive", ops.positive, "x itself.")
rad2deg = _unary("rad2deg", ops.rad2deg)
reciprocal = _unary("reciprocal", lambda x: ops.cast(1 / x, x.dtype), "1 / x, in x's dtype.")
sign = _unary("sign", ops.sign)
signbit = _unary("signbit", ops.signbit)
sin = _unary("sin", ops.sin)
sinh = _unary("sinh", ops.sinh)
sqrt = _unary("sqrt", ops.sqrt)
square = _unary("square", ops.square, "x * x.")
tan = _unary("tan", ops.tan)
tanh = _unary("tanh", ops.tanh)
trunc = _unary("trunc", ops.trunc)
bitwise_not = invert = _unary("bitwise_not", ops.Invert())
cbrt = _unary("cbrt", _cube_root, "The real cube root.")
radians = deg2rad
rint = _unary("rint", ops.round, "Round to the nearest integer, and halves to even.")

add = _binary("add", ops.add, "x1 + x2.")
arctan2 = _binary("arctan2", ops.arctan2, "The angle of the point (x2, x1).")
bitwise_and = _binary("bitwise_and", ops.bitwise_and, "x1 & x2.")
bitwise_or = _binary("bitwise_or", ops.bitwise_or, "x1 or x2, bit by bit.")
bitwise_xor = _binary("bitwise_xor", ops.bitwise_xor, "x1 ^ x2.")
copysign = _binary("copysign", _copy_sign, "The magnitude of x1 with the sign of x2.")
divide = _binary("divide", ops.divide, "x1 / x2.")
equal = _binary("equal", ops.equal, "x1 == x2.")
floor_divide = _binary("floor_divide", ops.floor_divide, "x1 // x2.")
fmod = _binary("fmod", ops.fmod, "The remainder that has the sign of x1.")
gcd = _binary("gcd", ops.gcd, "The greatest common divisor.")
greater = _binary("greater", ops.greater, "x1 > x2.")
greater_equal = _binary("greater_equal", ops.greater_equal, "x1 >= x2.")
heaviside = _binary("heaviside", ops.heaviside, "0 where x1 is below zero, x2 at zero, and 1 above.")
hypot = _binary("hypot", ops.hypot, "sqrt(x1 ** 2 + x2 ** 2), without overflow.")
lcm = _binary("lcm", ops.lcm, "The least common multiple.")
less = _binary("less", ops.less, "x1 < x2.")
less_equal = _binary("less_equal", ops.less_equal, "x1 <= x2.")
logaddexp = _binary("logaddexp", ops.logaddexp, "log(exp(x1) + exp(x2)), without overflow.")
logaddexp2 = _binary("logaddexp2", ops.logaddexp2, "log2(2 ** x1 + 2 ** x2), without overflow.")
logical_and = _binary("logical_and", ops.logical_and, "Whether both values are non-zero.")
logical_or = _binary("logical_or", ops.logical_or, "Whether either value is non-zero.")
logical_xor = _binary("logical_xor", ops.logical_xor, "Whether exactly one of the values is non-zero.")
maximum = _binary("maximum", ops.maximum, "The larger of each pair.")
minimum = _binary("minimum", ops.minimum, "The smaller of each pair.")
mod = _binary("mod", ops.remainder, "x1 % x2, which has the sign of x2.")
multiply = _binary("multiply", ops.multiply, "x1 * x2.")
not_equal = _binary("not_equal", ops.not_equal, "x1 != x2.")
power = _binary("power", ops.pow, "x1 ** x2.")
subtract = _binary("subtract", ops.subtract, "x1 - x2.")
float_power = _binary("float_power", _float_power, "x1 ** x2, in float32 or wider.")
remainder, true_divide = mod, divide


def divmod(x1: Any, x2: Any, dtype: Any = None) -> tuple[Tensor, Tensor]:
    """x1 // x2 and x1 % x2."""
    return floor_divide(x1, x2, dtype), mod(x1, x2, dtype)


def fix(x: Any) -> Tensor:
    """Round towards zero."""
    return trunc(x)


@fused
def isposinf(x: Any) -> Tensor:
    """Whether each value is +inf."""
    return ops.isposinf(asarray(x))


@fused
def isneginf(x: Any) -> Tensor:
    """Whether each value is -inf."""
    return ops.isneginf(asarray(x))


def clip(x: Any, xmin: Any, xmax: Any, dtype: Any = None) -> Tensor:
    """Limit values to [xmin, xmax], of which one may be None."""
    x = asarray(x)
    return finished(ops.clamp(x, *[None if each is None else operands(x, each)[1] for each in (xmin, xmax)]), dtype)


@fused
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether |a - b| <= atol + rtol * |b|."""
    return ops.isclose(asarray(a), asarray(b), rtol, atol, equal_nan)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Tensor:
    """Whether shapes and values are the same, as a 0-d tensor."""
    a, b = asarray(a1), asarray(a2)
    if a.shape != b.shape:
        return asarray(False)
    return ops.all((a == b) | (ops.isnan(a) & ops.isnan(b)) if equal_nan else a == b)


def array_equiv(a1: Any, a2: Any) -> Tensor:
    """Whether the shapes broadcast and the values are the same, as a 0-d tensor."""
    a, b = asarray(a1), asarray(a2)
    fits = all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))
    return ops.all(a == b) if fits else asarray(False)


@fused
def unwrap(p: Any, discont: float = math.pi, axis: int = -1) -> Tensor:
    """Add whole turns to angles, so that no step along an axis is above `discont`, or pi if that is larger."""
    p = asarray(p)
    steps = ops.diff(p, 1, axis, prepend=ops.narrow(p, axis, 0, 1))
    turns = ops.sign(steps) * ops.ceil(ops.abs(steps) / (2 * math.pi) - 0.5)
    return p - 2 * math.pi * ops.cumsum(ops.where(ops.abs(steps) < discont, 0, turns), axis)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    """At each place, the choice of the first condition that holds, or else `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select: needs one choice for each condition, not {len(choicelist)} for {len(condlist)}.")
    pairs = [(asarray(each, dtypes.bool_), asarray(choice)) for each, choice in zip(condlist, choicelist, strict=True)]
    return functools.reduce(lambda rest, pair: ops.where(pair[0], *operands(pair[1], rest)), pairs[::-1], default)


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Tensor:
    """At each place, the function of x or the number that goes with the last condition that holds.

    One more entry of `funclist` is for the places where none does, which are otherwise 0. Each function gets all of x.
    """
    x = asarray(x)
    is_single = not isinstance(condlist, list | tuple) and asarray(condlist).ndim <= x.ndim
    conditions, values = (
        [condlist] if is_single else list(condlist),
        [f(x, *args, **kw) if callable(f) else f for f in funclist],
    )
    if len(values) - len(conditions) not in (0, 1):
        raise ValueError(
            f"piecewise: {len(conditions)} conditions need as many functions or one more, not {len(values)}."
        )
    default = values.pop() if len(values) > len(conditions) else 0
    return ops.broadcast_to(select(conditions[::-1], values[::-1], default), x.shape)
