"""Sums, differences, products and quotients, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check, tree
from sporo._core.dispatch.bind import as_tensor, bind
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Numeric, Tensor
from sporo._core.tensor.dtypes import Kind
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.logic import isfinite
from sporo.ops._math.precision import common_type, converted, promoted, rounded_once

__all__ = [
    "AccumulateNV2", "Add", "AddN", "Addcdiv", "Addcmul", "Div", "DivNoNan", "FloorDiv", "FloorMod", "Gcd", "Lcm",
    "Lerp", "LerpScalar", "Mod", "Mul", "MulNoNan", "Neg", "RealDiv", "Sub", "TensorAdd", "TruncateDiv", "TruncateMod",
    "Xdivy", "accumulate_n", "add", "addcdiv", "addcmul", "addn", "augassign_add", "augassign_div",
    "augassign_floordiv", "augassign_mod", "augassign_mul", "augassign_sub", "div", "divide", "floor_div",
    "floor_divide", "floor_mod", "floordiv", "floormod", "fmod", "gcd", "lcm", "lerp", "mul", "multiply", "neg",
    "negative", "positive", "remainder", "sub", "subtract", "tensor_add", "tensor_div", "tensor_floordiv", "tensor_mod",
    "tensor_mul", "tensor_sub", "true_divide", "truncate_div", "truncate_mod", "xdivy",
]  # fmt: skip


def add(input: Numeric, other: Numeric) -> Tensor:
    """Add two tensors or numbers, element by element: `input + other`.

    The shapes broadcast, and the dtypes promote to one that holds both.

    >>> ops.add(Tensor([1, 2]), 0.5).tolist()
    [1.5, 2.5]
    """
    return bind(E.add, input, other)


class Add(Primitive):
    __call__ = staticmethod(add)


class TensorAdd(Primitive):
    __call__ = staticmethod(add)


tensor_add = augassign_add = add


def sub(input: Numeric, other: Numeric) -> Tensor:
    """Subtract element by element: `input - other`.

    Either may be a number. The shapes broadcast, and the dtypes promote to one that holds both.

    >>> ops.sub(Tensor([[5, 7], [1, 2]]), Tensor([1, 2])).tolist()
    [[4, 5], [0, 0]]
    """
    return bind(E.sub, input, other)


class Sub(Primitive, calls=sub):
    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return sub(x, y)


tensor_sub = augassign_sub = sub


def scaled(other: Any, alpha: float, input: Any) -> Any:
    """alpha * other, in the dtype of its sum with `input`. It costs nothing for the default of 1."""
    if type(alpha) is int and alpha == 1:
        return other
    are_tensors = isinstance(input, Box) and isinstance(other, Box)
    dtype = dtypes.promote(input.dtype, other.dtype) if are_tensors else common_type(input, other)
    if dtypes.kind_of(dtype) < Kind.FLOAT and isinstance(alpha, float | np.floating):
        raise check.error(TypeError, f"for {dtype} operands alpha must be an int, not {alpha}; or convert them.")
    return E.cast(other, dtype) * alpha if are_tensors else tree.map_leaves(lambda each: each * alpha, other)


def combined(name: str, input: Any, other: Any, alpha: float) -> Tensor:
    """input + alpha * other for the name "add", or that with "sub", in one pass."""
    if type(alpha) is int and alpha == 1:
        return bind(getattr(E, name), input, other)
    return _with_scaled(name, input, other, alpha)


@fused
def _with_scaled(name: str, input: Any, other: Any, alpha: float) -> Tensor:
    return bind(getattr(E, name), input, scaled(other, alpha, input))


def subtract(input: Numeric, other: Numeric, *, alpha: float = 1) -> Tensor:
    """input - alpha * other. If `alpha` is a float, so is the result."""
    return sub(input, other) if type(alpha) is int and alpha == 1 else _subtract_scaled(input, other, alpha)


@fused
def _subtract_scaled(input: Any, other: Any, alpha: float) -> Tensor:
    if isinstance(alpha, float | np.floating):
        input = converted(input, dtypes.floating(common_type(input, other)))
    return bind(E.sub, input, scaled(other, alpha, input))


def mul(input: Numeric, other: Numeric) -> Tensor:
    """Multiply element by element: `input * other`.

    Either may be a number. The shapes broadcast, and the dtypes promote. For the matrix product, see `matmul`.

    >>> ops.mul(Tensor([[1], [10]]), Tensor([2, 3])).tolist()
    [[2, 3], [20, 30]]
    """
    return bind(E.mul, input, other)


class Mul(Primitive):
    __call__ = staticmethod(mul)


def div(input: Numeric, other: Numeric, *, rounding_mode: str | None = None) -> Tensor:
    """Divide element by element: `input / other`. The shapes broadcast.

    By default this is true division, in which integers give float32. `rounding_mode="floor"` rounds the quotient down
    and "trunc" rounds it towards zero; integers then stay integers.

    >>> ops.div(Tensor([7, -7]), 2).tolist()
    [3.5, -3.5]
    >>> ops.div(Tensor([7, -7]), 2, rounding_mode="trunc").tolist()
    [3, -3]
    """
    if check.choice("rounding_mode", rounding_mode, (None, "floor", "trunc")) is None:
        return bind(E.div, input, other)
    if rounding_mode == "floor":
        return floor_div(input, other)
    return _truncated_div(input, other)


@fused
def _truncated_div(input: Any, other: Any) -> Tensor:
    if common_type(input, other).is_floating_point:
        return E.trunc(E.div(input, other))
    return floor_div(input - fmod(input, other), other)


class Div(Primitive):
    __call__ = staticmethod(div)


class RealDiv(Primitive):
    """Divide element by element: `x / y`. The shapes broadcast, and integers give float32.

    >>> ops.RealDiv()(Tensor([7, -7]), Tensor(2)).tolist()
    [3.5, -3.5]
    """

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return div(x, y)


def truncate_div(x: Any, y: Any) -> Tensor:
    """Divide, and round towards zero.

    >>> ops.truncate_div(Tensor([7, -7]), 2).tolist()
    [3, -3]
    """
    return div(x, y, rounding_mode="trunc")


class TruncateDiv(Primitive):
    """x / y, rounded towards zero."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return div(x, y, rounding_mode="trunc")


tensor_div = augassign_div = div


def neg(input: Numeric) -> Tensor:
    """Change the sign of each element: `-input`.

    >>> ops.neg(Tensor([1, -2])).tolist()
    [-1, 2]
    """
    return bind(E.neg, input)


class Neg(Primitive):
    __call__ = staticmethod(neg)


multiply, divide, negative = mul, div, neg


tensor_mul = augassign_mul = mul


def true_divide(dividend: Numeric, divisor: Numeric) -> Tensor:
    """dividend / divisor. Integers give float32."""
    return E.div(dividend, divisor)


def floor_div(x: Numeric, y: Numeric) -> Tensor:
    """Divide element by element and round down: `x // y`. The shapes broadcast.

    Integers stay integers, and for them a divisor of zero is a ZeroDivisionError.

    >>> ops.floor_div(Tensor([7, -7]), 2).tolist()
    [3, -4]
    """
    return bind(E.floor_divide, x, y)


class FloorDiv(Primitive):
    __call__ = staticmethod(floor_div)


def floor_divide(input: Numeric, other: Numeric) -> Tensor:
    """input // other, rounded down."""
    return floor_div(input, other)


tensor_floordiv = augassign_floordiv = floordiv = floor_divide


def remainder(input: Numeric, other: Numeric) -> Tensor:
    """The remainder of a division that rounds down: `input % other`. The shapes broadcast.

    It has the sign of `other`, as in Python. `fmod` gives the remainder that has the sign of `input`.

    >>> ops.remainder(Tensor([7, -7]), 3).tolist()
    [1, 2]
    """
    return bind(E.remainder, input, other)


def floor_mod(x: Numeric, y: Numeric) -> Tensor:
    """The remainder of a division that rounds down: `x % y`, which has the sign of `y`. The shapes broadcast.

    >>> ops.floor_mod(Tensor([7, -7]), -3).tolist()
    [-2, -1]
    """
    return remainder(x, y)


class FloorMod(Primitive):
    __call__ = staticmethod(floor_mod)


tensor_mod = augassign_mod = floormod = floor_mod


def fmod(input: Numeric, other: Numeric) -> Tensor:
    """The remainder that has the sign of `input`."""
    return bind(E.fmod, input, other)


class Mod(Primitive):
    __call__ = staticmethod(fmod)


class TruncateMod(Primitive):
    __call__ = staticmethod(fmod)


def truncate_mod(x: Numeric, y: Numeric) -> Tensor:
    """The remainder that has the sign of `x`."""
    return E.fmod(x, y)


def positive(input: Tensor) -> Tensor:
    """The input itself."""
    return as_tensor(input)


@fused
def addn(x: Sequence[Tensor]) -> Tensor:
    """Add up a list or a tuple of tensors, element by element. They must all have one shape.

    >>> ops.addn([Tensor([1, 2]), Tensor([10, 20]), Tensor([100, 200])]).tolist()
    [111, 222]
    """
    shapes = [as_tensor(each).shape for each in x]
    if not shapes or any(shape != shapes[0] for shape in shapes):
        raise check.error(ValueError, f"needs one or more tensors of one shape, not shapes {sorted(set(shapes))}.")
    return sum(x[1:], x[0] * 1)


class AddN(Primitive):
    __call__ = staticmethod(addn)


@fused
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Numeric = 1) -> Tensor:
    """input + value * tensor1 * tensor2."""
    input, tensor1, tensor2 = promoted(input, tensor1, tensor2)
    if dtypes.is_integer(input.dtype) and isinstance(value, float) and value.is_integer():
        value = int(value)  # float32 would round large integers
    return rounded_once(lambda x, a, b, scale: x + a * b * scale, input, tensor1, tensor2, value)


class Addcmul(Primitive):
    __call__ = staticmethod(addcmul)


@fused
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Numeric = 1) -> Tensor:
    """input + value * tensor1 / tensor2."""
    return rounded_once(lambda x, a, b, scale: E.add(x, E.div(a, b) * scale), input, tensor1, tensor2, value)


class Addcdiv(Primitive):
    __call__ = staticmethod(addcdiv)


@fused
def lerp(input: Tensor, end: Numeric, weight: Numeric) -> Tensor:
    """Interpolate linearly from `input` to `end`: `input + weight * (end - input)`.

    A weight of 0 gives `input` and a weight of 1 gives `end`. All three broadcast.

    >>> ops.lerp(Tensor([0.0, 4.0]), Tensor([8.0, 8.0]), 0.25).tolist()
    [2.0, 5.0]
    """
    return rounded_once(lambda start, end, share: start + E.mul(share, E.sub(end, start)), input, end, weight)


class Lerp(Primitive):
    __call__ = staticmethod(lerp)


class LerpScalar(Primitive):
    __call__ = staticmethod(lerp)


def gcd(input: Numeric, other: Numeric) -> Tensor:
    """The greatest common divisor of integers."""
    return bind(E.gcd, input, other)


class Gcd(Primitive):
    __call__ = staticmethod(gcd)


@fused
def lcm(input: Numeric, other: Numeric) -> Tensor:
    """The least common multiple of integers."""
    return E.absolute(E.floor_divide(input, E.maximum(gcd(input, other), 1))) * E.absolute(other)


class Lcm(Primitive):
    __call__ = staticmethod(lcm)


class DivNoNan(Primitive):
    """x1 / x2, and 0 where x2 is 0."""

    @staticmethod
    @fused
    def __call__(x1: Tensor, x2: Tensor) -> Tensor:
        return E.where(E.eq(x2, 0), 0, E.div(x1, E.where(E.eq(x2, 0), 1, x2)))


class Xdivy(Primitive):
    """x / y, and 0 where x is 0."""

    @staticmethod
    @fused
    def __call__(x: Tensor, y: Tensor) -> Tensor:
        return E.div(x, E.where(E.eq(x, 0) & (E.eq(y, 0) | E.ne(y, y)), 1, y))


class MulNoNan(Primitive):
    """x * y, and 0 where y is 0, whatever x is."""

    @staticmethod
    @fused
    def __call__(x: Tensor, y: Tensor) -> Tensor:
        return E.mul(E.where(E.eq(y, 0) & ~isfinite(x), 0, x), y)


def xdivy(x: Tensor, y: Tensor) -> Tensor:
    """x / y, but 0 wherever x is 0.

    >>> ops.xdivy(Tensor([0.0, 1.0]), Tensor([0.0, 2.0])).tolist()
    [0.0, 0.5]
    """
    return Xdivy()(x, y)


accumulate_n = addn


class AccumulateNV2(Primitive):
    __call__ = staticmethod(addn)
