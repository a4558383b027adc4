"""Primitives that a format lacks, as compositions of those that it has. They are applied while tracing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from sporo._core.extension import Box, Primitive, Spec, dtypes, shape
from sporo._core.extension import elementwise as E
from sporo._io.exchange.tracing import kept
from sporo.common import Tensor


def _is_negative(x: Tensor) -> Tensor:
    return (x < 0) | (E.eq(x, 0) & (1 / x < 0))


def _gcd(a: Tensor, b: Tensor) -> Tensor:
    a, b = E.absolute(a), E.absolute(b)
    for _ in range(8 * a.dtype.itemsize + 1):  # Euclid's steps with the nearer remainder, which halves at least
        is_done = E.eq(b, 0)
        rest = a % E.where(is_done, 1, b)
        a, b = E.where(is_done, a, b), E.minimum(rest, b - rest)
    return a


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    a, b = E.absolute(a), E.absolute(b)
    top = E.maximum(a, b)
    scale = E.where(top > 0, top, 1)
    size = scale * E.sqrt((a / scale) * (a / scale) + (b / scale) * (b / scale))
    return E.where(E.eq(a, math.inf) | E.eq(b, math.inf), math.inf, size)


# Formulas of element-wise primitives, by name, for both formats. Their operands are tensors of one dtype.
FORMULAS: dict[str, Callable[..., Tensor]] = {
    "at_least": lambda x, low: E.where(x < low, low, x),
    "at_most": lambda x, high: E.where(high < x, high, x),
    "copysign": lambda x, y: E.where(E.eq(_is_negative(x), _is_negative(y)), x, -x),
    "flush": lambda x: x,
    "gcd": _gcd,
    "gelu": lambda x: x * 0.5 * (E.erf(x * math.sqrt(0.5)) + 1),
    "hypot": _hypot,
    "leak": lambda x, y, slope: E.where(E.lt(0, y), x, x * slope),
    "log10": lambda x: E.log(x) * (1 / math.log(10)),
    "log2": lambda x: E.log(x) * (1 / math.log(2)),
    "masked_mul": lambda mask, x, y: E.where(mask, x * y, 0),
    "relu6_grad": lambda grad, y: E.where((y > 0) & (y < 6), grad, 0),
    "relu_grad": lambda grad, y: E.where(y > 0, grad, 0),
    "rsqrt": lambda x: 1 / E.sqrt(x),
}


def promoted(
    primitive: E.Elementwise, specs: tuple[Spec, ...], formula: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    """A formula that first makes its operands tensors of the promoted dtype, with halves widened."""
    dtype, first = dtypes.widened(primitive.operand_dtype(*specs)), int(primitive.typing is E.SELECT)

    def lowered(*operands: Any) -> Tensor:
        tensors = [E.cast(x, dtype) if isinstance(x, Box) else E.full((), x, dtype) for x in operands[first:]]  # type: ignore[arg-type]
        return E.broadcast(formula(*operands[:first], *tensors), primitive.infer(*specs).shape)

    return lowered


def with_statistics(primitive: Primitive) -> Callable[..., tuple[Tensor, ...]]:
    """A norm whose result is the format's operator. Its statistics, which only gradients read, are spelled out."""

    def lowered(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        return kept(primitive, E.cast(x, weight.dtype), weight, bias)[0], *primitive.decompose(x, weight, bias)[1:]

    return lowered


def in_weights_dtype(primitive: Primitive) -> Callable[..., Tensor]:
    return lambda x, *weights: kept(primitive, E.cast(x, weights[0].dtype), *weights)


def decomposed(primitive: Primitive, specs: tuple[Spec, ...]) -> Callable[..., Any] | None:
    """Its `decompose`, if it has one. A kernel would widen halves before that."""
    if not hasattr(primitive, "decompose"):
        return None
    if not primitive.is_shared or isinstance(primitive, shape.Moving):  # a whole graph's nodes have their own dtypes
        return primitive.decompose
    return lambda *operands: primitive.decompose(*[E.cast(x, dtypes.widened(x.dtype)) for x in operands])
