"""Primitives that a format lacks, as compositions of those that it has. They are applied while tracing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from sporo._core.extension import Box, Primitive, Spec, dtypes
from sporo._core.extension import elementwise as E
from sporo._io.exchange.tracing import kept
from sporo.common import Tensor

# Formulas of element-wise primitives, by name, for both formats. Their operands are tensors of one dtype.
FORMULAS: dict[str, Callable[..., Tensor]] = {
    "flush": lambda x: x,
    "gelu": lambda x: x * 0.5 * (E.erf(x * math.sqrt(0.5)) + 1),
    "leak": lambda x, y, slope: E.where(E.lt(0, y), x, x * slope),
    "log10": lambda x: E.log(x) * (1 / math.log(10)),
    "log2": lambda x: E.log(x) * (1 / math.log(2)),
    "masked_mul": lambda mask, x, y: E.where(mask, x * y, 0),
    "relu6_grad": lambda grad, y: E.where((y > 0) & (y < 6), grad, 0),
    "relu_grad": lambda grad, y: E.where(y > 0, grad, 0),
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
    if not primitive.is_shared:  # a whole graph, whose nodes have their own dtypes
        return primitive.decompose
    return lambda *operands: primitive.decompose(*[E.cast(x, dtypes.widened(x.dtype)) for x in operands])
