"""Element-wise primitives. Operands broadcast and promote, and may be Python numbers."""

from __future__ import annotations

import dis
import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import same, stretches
from sporo._core.dispatch.bind import bind, constant
from sporo._core.dispatch.broadcasts import unbroadcast
from sporo._core.dispatch.fusing import fused
from sporo._core.dispatch.primitive import ArrayModule, Gradients, PerOperand, Primitive
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.dtypes import Kind, Type
from sporo._core.tensor.limits import Limits, limits_of
from sporo._core.tensor.spec import Shape, Spec, common_dtype
from sporo._core.tensor.value import Array


class Convert(Primitive):
    """Copy a tensor or a number into a Spec: broadcast it, cast it and lay it out."""

    spec: Spec

    reads = ""
    is_cheap = True

    def __call__(self, x: Any) -> Tensor:
        """The numbers in a list must fit the dtype, as a single one must."""
        return bind(self, constant(x, self.spec.dtype) if isinstance(x, (list, tuple, range)) else x)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_differentiable = self.spec.dtype is not dtypes.bool_  # type: ignore[misc]

    def infer(self, x: Spec) -> Spec:
        trailing = zip(reversed(x.shape), reversed(self.spec.shape), strict=False)
        if x.ndim > self.spec.ndim or not all(same(size, 1) or size == to or stretches(size) for size, to in trailing):
            raise check.error(ValueError, f"shape {x.shape} does not broadcast to {self.spec.shape}.")
        return self.spec

    def number_limits(self, *specs: Spec) -> dict[int, Limits]:
        limits = limits_of(self.spec.dtype)
        return {0: limits} if limits and specs[0].weak else {}

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return x.real if x.dtype.kind == "c" and self.spec.dtype._kind in (Kind.INTEGER, Kind.FLOAT) else x

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        truncates = dtypes.kind_of(out.dtype) < Kind.FLOAT <= dtypes.kind_of(x.dtype)
        return (None if truncates else grad,)

    def split_dims(self, *specs: Spec) -> str:
        return "*->*"

    def linear_groups(self, *specs: Spec) -> list[Sequence[int]]:
        return (
            [[0]] if specs[0].dtype.itemsize <= self.spec.dtype.itemsize else []
        )  # rounding each part would lose more

    def for_part(self, part: Spec, axis: int, *specs: Spec) -> Primitive:
        return Convert(part)


conversion_to = functools.lru_cache(maxsize=1024)(Convert)  # quicker than the class


@functools.lru_cache(maxsize=1024)
def _conversion(spec: Spec, dtype: Type) -> Convert:
    return Convert(spec.as_type(dtype))


def cast(x: Tensor, dtype: Type) -> Tensor:
    """`x` itself when it already has the type."""
    spec = spec_of(x)
    return x if spec.dtype is dtype and not spec.weak else bind(_conversion(spec, dtype), x)


def conform(x: Tensor, spec: Spec) -> Tensor:
    """`x` itself when it already has the Spec."""
    return x if spec_of(x) is spec else Convert(spec)(x)


def full(shape: Shape, fill: Any, dtype: Type) -> Tensor:
    return Convert(Spec(shape, dtype))(fill)


def full_like(x: Tensor, fill: Any) -> Tensor:
    spec = spec_of(x)
    return _conversion(spec, spec.dtype)(fill)


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    return x if same(x.shape, shape) else Convert(Spec(shape, x.dtype))(x)


class Typing(enum.Enum):
    SAME = enum.auto()  # the promoted type
    NUMERIC = enum.auto()  # the same, but bools are refused
    FLOAT = enum.auto()  # integers and bools become float32
    BITS = enum.auto()  # integers and bools only
    INTEGER = enum.auto()  # integers only
    COMPARE = enum.auto()  # gives bool
    MAGNITUDE = enum.auto()  # complex operands give a real result
    SELECT = enum.auto()  # the first operand is a condition


_WORTH_FUSING = 2**12  # elements of a gradient, from which the temporaries of its rule cost more than to find its loop
SELECTIONS = ("where", "maximum", "minimum", "at_least", "at_most")  # the result is one of the operands
OPERATIONS: dict[str, Elementwise] = {}  # MindIR files hold these names, so none may change


class Elementwise(Primitive):
    """One operation of the table below. `operation` is also its instruction in a fused loop."""

    operation: str
    typing: Typing
    formula: Callable[..., Any]  # (xp, *arrays)
    derivatives: tuple[Callable[..., Any] | None, ...]  # (grad, out, *operands), one for each operand
    takes_complex: bool

    dims = "*->*"
    is_cheap = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.derivatives = PerOperand(self.derivatives)
        self.is_differentiable = any(self.derivatives)  # type: ignore[misc]
        OPERATIONS[self.operation] = self

    @property
    def name(self) -> str:
        return self.operation

    @functools.cached_property
    def reads(self) -> str:  # type: ignore[override]
        return ",".join([_arguments_used(rule) if rule else "" for rule in self.derivatives])

    def operand_dtype(self, *operands: Spec) -> Type:
        """The type to which the operands are promoted."""
        dtype = common_dtype(*operands[self.typing is Typing.SELECT :])
        kind = dtypes.kind_of(dtype)
        if (
            (kind is Kind.COMPLEX and not self.takes_complex)
            or (kind is Kind.BOOL and self.typing in (Typing.NUMERIC, Typing.INTEGER))
            or (kind > Kind.INTEGER and self.typing in (Typing.BITS, Typing.INTEGER))
        ):
            raise check.error(TypeError, f"{self.operation} is not defined for {dtype}; convert with astype.")
        return dtypes.floating(dtype) if self.typing is Typing.FLOAT else dtype

    def infer(self, *operands: Spec) -> Spec:
        shape, dtype = check.broadcast(*[x.shape for x in operands]), self.operand_dtype(*operands)
        if self.typing is Typing.SELECT and operands[0].dtype is not dtypes.bool_:
            raise check.error(TypeError, f"the condition must be Bool, not {operands[0].dtype}; compare it with 0.")
        if self.typing is Typing.COMPARE:
            dtype = dtypes.bool_
        elif self.typing is Typing.MAGNITUDE and dtype.is_complex:
            dtype = dtypes.float32 if dtype is dtypes.complex64 else dtypes.float64
        return Spec(shape, dtype, next((x.order for x in operands if not x.is_c_order and same(x.shape, shape)), None))

    def number_limits(self, *specs: Spec) -> dict[int, Limits]:
        """Loops compute in int64 or float32, so only a number that can become a result, or a part of one, must fit."""
        dtype = self.operand_dtype(*specs)
        limits, selects = limits_of(dtype), self.operation in SELECTIONS
        if limits is None or self.typing is Typing.COMPARE or not (selects or dtypes.is_integer(dtype)):
            return {}
        found = {at: _eased(limits, self.operation, at) for at, spec in enumerate(specs) if spec.weak}
        return {at: each for at, each in found.items() if specs[at].dtype is not dtype}

    def reference(self, xp: ArrayModule, *operands: Array) -> Array:
        return self.formula(xp, *operands)

    def vjp(self, grad: Tensor, out: Tensor, *operands: Any) -> Gradients:
        spec = grad._value.spec
        return self.derivatives if spec.is_open or spec.size < _WORTH_FUSING else self._fused_derivatives

    @functools.cached_property
    def _fused_derivatives(self) -> PerOperand:
        return PerOperand([rule and _in_one_loop(rule) for rule in self.derivatives])

    def flops(self, out: Spec, *specs: Spec) -> int:
        return out.size

    def linear_groups(self, *specs: Spec) -> list[Sequence[int]]:
        return [[0], [1]] if self is mul else [[0]] if self is div else super().linear_groups(*specs)

    def __repr__(self) -> str:
        return self.operation


def _eased(limits: Limits, operation: str, position: int) -> Limits:
    """Without the bounds beyond which an operand still gives a result that fits."""
    is_unsigned, is_second = not limits.dtype.is_signed, position == 1
    is_any = (is_second and operation in ("pow", "fmod", "shift_left", "shift_right")) or (
        is_unsigned and operation == "bit_and"
    )
    if is_any or operation == "maximum" or (is_second and operation == "floor_divide" and not is_unsigned):
        limits = limits._replace(below=-math.inf)
    if is_any or operation == "minimum" or (is_second and operation == "floor_divide"):
        limits = limits._replace(above=math.inf)
    return limits._replace(above=math.inf) if is_second and is_unsigned and operation == "remainder" else limits


def _arguments_used(rule: Callable[..., Any]) -> str:
    """A term of `reads`, from the arguments after the gradient that a rule's code mentions."""
    code = rule.__code__
    used = [step.argval for step in dis.get_instructions(code)]
    used += [name for names in used if type(names) is tuple for name in names]  # one step may load two
    return "".join(
        [mark for mark, name in zip("o012", code.co_varnames[1 : code.co_argcount], strict=False) if name in used]
    )


def _in_one_loop(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A rule that writes no temporaries, and reads a gradient that is only a broadcast from its source."""
    steps = [step for step in dis.get_instructions(rule) if step.opname in ("CALL", "BINARY_OP", "UNARY_NEGATIVE")]

    @fused
    @functools.wraps(rule)
    def loop(grad: Tensor, out: Tensor, *operands: Any) -> Any:
        return rule(grad if grad.shape == out.shape else Convert(spec_of(out))(grad), out, *operands)

    def chosen(grad: Tensor, *others: Any) -> Any:
        source = unbroadcast(grad)
        return rule(grad, *others) if len(steps) == 1 and source is grad else loop(source, *others)

    return chosen if steps else rule


def _define(
    operation: str, typing: Typing, formula: Any, *derivatives: Any, complex: bool = False, **facts: bool
) -> Elementwise:
    """`formula` is a function of (xp, *arrays), or the name of one in xp. `facts` are those of `Primitive`."""
    function = (lambda xp, *arrays: getattr(xp, formula)(*arrays)) if isinstance(formula, str) else formula
    primitive = Elementwise(operation, typing, function, derivatives, complex)
    vars(primitive).update(facts)
    return primitive


def _each(function: Callable[[float], float]) -> Callable[..., Array]:
    return lambda xp, x: np.vectorize(function, otypes=[x.dtype])(x)


def _share_of_tie(grad: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return where(wins, grad, where(ties, grad * 0.5, 0))


def _abs_gradient(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return grad * out / where(eq(x, 0), 1, x) if x.dtype.is_complex else grad * sign(x)


def _cosine(side: Any, length: Tensor) -> Tensor:
    """side / length, with its limit for an infinite side, and 0 at the origin."""
    is_endless = eq(absolute(side), math.inf)
    return where(is_endless, sign(side), where(eq(length, 0), 0, side)) / where(is_endless | eq(length, 0), 1, length)


def _pow_base(grad: Tensor, out: Tensor, x: Any, y: Any) -> Tensor:
    if isinstance(y, int | float):
        return grad * y * (x if y == 2 else power(x, y - 1)) if y else grad * 0
    y = cast(y, out.dtype)
    return grad * y * power(x, where(eq(y, 0), 1, y) - 1)  # x**-1 would make 0 * inf of it at x = 0


def _pow_exponent(grad: Tensor, out: Tensor, x: Any, y: Tensor) -> Tensor:
    x = Convert(Spec(getattr(x, "shape", ()), out.dtype))(x)
    return grad * out * log(where(eq(x, 0), 1, x))


def _integer_power(xp: ArrayModule, x: Array, y: Array) -> Array:
    if x.dtype.kind != "i":
        return xp.power(x, y)
    return xp.where((y < 0) & (abs(x) != 1), 0, xp.power(x, abs(y)))


SAME, NUMERIC, FLOAT, BITS, INTEGER, COMPARE, MAGNITUDE, SELECT = Typing
# The rules below use one another, so a type checker needs these in advance.
absolute: Elementwise
copysign: Elementwise
cos: Elementwise
cosh: Elementwise
div: Elementwise
eq: Elementwise
leak: Elementwise
lt: Elementwise
masked_mul: Elementwise
mul: Elementwise
neg: Elementwise
relu6_grad: Elementwise
relu_grad: Elementwise
sign: Elementwise
trunc: Elementwise
where: Elementwise
_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)

add = _define("add", SAME, "add", lambda g, o, x, y: g, lambda g, o, x, y: g, complex=True, is_linear=True)
sub = _define("sub", NUMERIC, "subtract", lambda g, o, x, y: g, lambda g, o, x, y: neg(g), complex=True, is_linear=True)
mul = _define("mul", SAME, "multiply", lambda g, o, x, y: mul(g, y), lambda g, o, x, y: mul(g, x), complex=True)
div = _define("div", FLOAT, "divide", lambda g, o, x, y: div(g, y), lambda g, o, x, y: -g * div(o, y), complex=True)
power = _define("pow", NUMERIC, _integer_power, _pow_base, _pow_exponent, complex=True, is_fragile=True)
floor_divide = _define("floor_divide", NUMERIC, "floor_divide")
remainder = _define("remainder", NUMERIC, "remainder", lambda g, o, x, y: g, lambda g, o, x, y: -g * floor_divide(x, y))
fmod = _define("fmod", NUMERIC, "fmod", lambda g, o, x, y: g, lambda g, o, x, y: -g * trunc(div(x, y)))
atan2 = _define(
    "atan2", FLOAT, "arctan2", lambda g, o, y, x: g * x / (x * x + y * y), lambda g, o, y, x: -g * y / (x * x + y * y)
)
gcd = _define("gcd", INTEGER, "gcd")
copysign = _define(  # a NaN counts as positive
    "copysign",
    FLOAT,
    lambda xp, x, y: xp.copysign(x, xp.where(y != y, 1, y)),
    lambda g, o, x, y: g * copysign(1, x) * copysign(1, y),
    None,
)
maximum = _define(
    "maximum",
    SAME,
    "maximum",
    lambda g, o, x, y: _share_of_tie(g, lt(y, x), eq(x, y)),
    lambda g, o, x, y: _share_of_tie(g, lt(x, y), eq(x, y)),
)
minimum = _define(
    "minimum",
    SAME,
    "minimum",
    lambda g, o, x, y: _share_of_tie(g, lt(x, y), eq(x, y)),
    lambda g, o, x, y: _share_of_tie(g, lt(y, x), eq(x, y)),
)
# Unlike maximum and minimum, these give a tie to x, and ignore a bound that is NaN.
at_least = _define(
    "at_least",
    SAME,
    lambda xp, x, low: xp.where(x < low, low, x),
    lambda g, o, x, low: where(lt(x, low), 0, g),
    lambda g, o, x, low: where(lt(x, low), g, 0),
)
at_most = _define(
    "at_most",
    SAME,
    lambda xp, x, high: xp.where(high < x, high, x),
    lambda g, o, x, high: where(lt(high, x), 0, g),
    lambda g, o, x, high: where(lt(high, x), g, 0),
)
where = _define(
    "where",
    SELECT,
    "where",
    None,
    lambda g, o, c, x, y: where(c, g, 0),
    lambda g, o, c, x, y: where(c, 0, g),
    complex=True,
)

eq = _define("eq", COMPARE, "equal", complex=True)
ne = _define("ne", COMPARE, "not_equal", complex=True)
lt = _define("lt", COMPARE, "less")
le = _define("le", COMPARE, "less_equal")
bit_and = _define("bit_and", BITS, "bitwise_and")
bit_or = _define("bit_or", BITS, "bitwise_or")
bit_xor = _define("bit_xor", BITS, "bitwise_xor")
shift_left = _define("shift_left", INTEGER, "left_shift")
shift_right = _define("shift_right", INTEGER, "right_shift")

neg = _define("neg", NUMERIC, "negative", lambda g, o, x: neg(g), complex=True, is_linear=True)
absolute = _define("abs", MAGNITUDE, "abs", _abs_gradient, complex=True)
real = _define("real", MAGNITUDE, "real", lambda g, o, x: g, complex=True)
imag = _define("imag", MAGNITUDE, "imag", lambda g, o, x: g * (-1j if x.dtype.is_complex else 0), complex=True)
sign = _define("sign", SAME, lambda xp, x: x if x.dtype == bool else xp.sign(x), complex=True)
floor = _define("floor", FLOAT, "floor")
ceil = _define("ceil", FLOAT, "ceil")
trunc = _define("trunc", FLOAT, "trunc")
round_even = _define("round", FLOAT, "rint")
relu = _define("relu", SAME, lambda xp, x: xp.maximum(x, x.dtype.type(0)), lambda g, o, x: relu_grad(g, o))
relu_grad = _define("relu_grad", SAME, lambda xp, g, y: xp.where(y > 0, g, 0), lambda g, o, _, y: relu_grad(g, y), None)

relu6 = _define("relu6", NUMERIC, lambda xp, x: xp.clip(x, 0, 6), lambda g, o, x: relu6_grad(g, o))
relu6_grad = _define(
    "relu6_grad", SAME, lambda xp, g, y: xp.where((y > 0) & (y < 6), g, 0), lambda g, o, _, y: relu6_grad(g, y), None
)
leak = _define(
    "leak",
    FLOAT,
    lambda xp, x, y, slope: xp.where(y > 0, x, x * slope),
    lambda g, o, x, y, slope: leak(g, y, slope),
    None,
    lambda g, o, x, y, slope: where(lt(0, y), 0, mul(g, x)),
)
masked_mul = _define(  # for floating operands
    "masked_mul",
    SELECT,
    lambda xp, c, x, y: xp.where(c, x * y, 0),
    None,
    lambda g, o, c, x, y: masked_mul(c, g, y),
    lambda g, o, c, x, y: masked_mul(c, g, x),
    complex=True,
)
# Zero in place of a subnormal float32 or float64. A decaying average would stay among those, where arithmetic is slow.
flush = _define("flush", FLOAT, lambda xp, x: xp.where(abs(x) < xp.finfo(x.dtype).tiny, 0, x), lambda g, o, x: g)
sqrt = _define("sqrt", FLOAT, "sqrt", lambda g, o, x: g / (2 * o), complex=True)
rsqrt = _define("rsqrt", FLOAT, lambda xp, x: 1 / xp.sqrt(x), lambda g, o, x: g * -0.5 * o * o * o, complex=True)
hypot = _define("hypot", FLOAT, "hypot", lambda g, o, x, y: g * _cosine(x, o), lambda g, o, x, y: g * _cosine(y, o))
exp = _define("exp", FLOAT, "exp", lambda g, o, x: g * o, complex=True, is_fragile=True)
expm1 = _define("expm1", FLOAT, "expm1", lambda g, o, x: g * exp(x), complex=True, is_fragile=True)
log = _define("log", FLOAT, "log", lambda g, o, x: g / x, complex=True, is_fragile=True)
log1p = _define("log1p", FLOAT, "log1p", lambda g, o, x: g / (x + 1), complex=True, is_fragile=True)
log2 = _define("log2", FLOAT, "log2", lambda g, o, x: g / (x * math.log(2)), complex=True, is_fragile=True)
log10 = _define("log10", FLOAT, "log10", lambda g, o, x: g / (x * math.log(10)), complex=True, is_fragile=True)
sin = _define("sin", FLOAT, "sin", lambda g, o, x: g * cos(x), complex=True, is_periodic=True)
cos = _define("cos", FLOAT, "cos", lambda g, o, x: -g * sin(x), complex=True, is_periodic=True)
tan = _define("tan", FLOAT, "tan", lambda g, o, x: g * (1 + o * o), complex=True, is_periodic=True)
asin = _define("asin", FLOAT, "arcsin", lambda g, o, x: g / sqrt(1 - x * x), complex=True)
acos = _define("acos", FLOAT, "arccos", lambda g, o, x: -g / sqrt(1 - x * x), complex=True)
atan = _define("atan", FLOAT, "arctan", lambda g, o, x: g / (1 + x * x), complex=True)
sinh = _define("sinh", FLOAT, "sinh", lambda g, o, x: g * cosh(x), complex=True)
cosh = _define("cosh", FLOAT, "cosh", lambda g, o, x: g * sinh(x), complex=True)
tanh = _define("tanh", FLOAT, "tanh", lambda g, o, x: g * (1 - o * o), complex=True)
asinh = _define("asinh", FLOAT, "arcsinh", lambda g, o, x: g / sqrt(x * x + 1), complex=True)
acosh = _define("acosh", FLOAT, "arccosh", lambda g, o, x: g / sqrt(x * x - 1), complex=True)
atanh = _define("atanh", FLOAT, "arctanh", lambda g, o, x: g / (1 - x * x), complex=True)
sigmoid = _define("sigmoid", FLOAT, lambda xp, x: 1 / (1 + xp.exp(-x)), lambda g, o, x: g * o * (1 - o))
erf = _define("erf", FLOAT, _each(math.erf), lambda g, o, x: g * exp(-x * x) * _TWO_OVER_ROOT_PI)
erfc = _define("erfc", FLOAT, _each(math.erfc), lambda g, o, x: g * exp(-x * x) * -_TWO_OVER_ROOT_PI)
