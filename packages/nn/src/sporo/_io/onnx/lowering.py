"""What is rewritten while tracing for ONNX, so that every primitive that is left has an operator."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.extension import (
    ArgReduce,
    ArgSort,
    Attention,
    CheckLabels,
    CumSum,
    FixedBatchNorm,
    GroupNorm,
    LayerNorm,
    MatMul,
    Primitive,
    Recurrence,
    Reduce,
    Spec,
    WrapIndex,
    among,
    arange,
    constant,
    dtypes,
    is_open,
    reshape,
)
from sporo._core.extension import elementwise as E
from sporo._io.exchange.lowering import FORMULAS, decomposed, in_weights_dtype, promoted, with_statistics
from sporo._io.exchange.tracing import kept
from sporo.common import Tensor

# Export writes the first opset unless one of these needs more.
FIRST_OPSET, LAST_OPSET = 18, 23
SINCE = {"Gelu": 20, "GroupNormalization": 21, "bfloat16": 22, "Attention": 23}


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    rest = E.fmod(x, y)
    return E.where(E.ne(rest, 0) & E.ne(rest < 0, y < 0), rest + y, rest)


def _floor_divide(x: Tensor, y: Tensor) -> Tensor:
    return E.where(E.eq(y, 0), x / y, E.round_even((x - _remainder(x, y)) / y))


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = E.where(E.eq(x, 0), E.sign(y) * (math.pi / 2), E.atan(y / x))
    return E.where(x < 0, E.where(y < 0, angle - math.pi, angle + math.pi), angle)


def _gelu_tanh(x: Tensor) -> Tensor:
    return x * 0.5 * (E.tanh((x + 0.044715 * x * x * x) * math.sqrt(2 / math.pi)) + 1)


def _erf_in_double(x: Tensor) -> Tensor:
    """Its integral by Gauss-Legendre quadrature, since onnxruntime has no Erf of float64. Beyond 6 it is 1."""
    nodes, weights = np.polynomial.legendre.leggauss(32)
    x = E.minimum(E.maximum(x, -6), 6)
    heights = E.exp(reshape(x * x, (*x.shape, 1)) * constant(-((nodes + 1) ** 2) / 4, x.dtype))
    area = x * (heights * constant(weights / math.sqrt(math.pi), x.dtype)).sum(-1)
    return E.minimum(E.maximum(area, -1), 1)


def _shifted(shift: E.Elementwise, x: Tensor, places: Tensor) -> Tensor:
    """BitShift takes only unsigned integers."""
    return E.cast(kept(shift, E.cast(x, dtypes.uint64), E.cast(places, dtypes.uint64)), x.dtype)


def _shift_right(x: Tensor, places: Tensor) -> Tensor:
    if not x.dtype.is_signed:
        return _shifted(E.shift_right, x, places)
    signs = -E.cast(x < 0, x.dtype)  # all ones for a negative number, whose bits are inverted for the shift
    return _shifted(E.shift_right, x ^ signs, places) ^ signs


_OF_ANY_NUMBER = FORMULAS | {
    "atan2": _atan2,
    "erfc": lambda x: 1 - E.erf(x),
    "gelu_tanh": _gelu_tanh,
    "imag": lambda x: E.full_like(x, 0),
    "real": lambda x: x,
    "shift_left": functools.partial(_shifted, E.shift_left),
    "shift_right": _shift_right,
    "silu": lambda x: x * E.sigmoid(x),
    "trunc": lambda x: E.where(x < 0, E.ceil(x), E.floor(x)),
}
_OF_FLOATS = {"floor_divide": _floor_divide, "remainder": _remainder}
_OF_DOUBLES = {"erf": _erf_in_double, "gelu": FORMULAS["gelu"]}
_OF_INTEGERS = {"relu": lambda x: E.maximum(x, 0)}
_OF_BOOLS = {
    "add": E.bit_or,
    "maximum": E.bit_or,
    "mul": E.bit_and,
    "minimum": E.bit_and,
    "lt": lambda x, y: ~x & y,
    "le": lambda x, y: ~x | y,
    "where": lambda condition, x, y: (condition & x) | (~condition & y),
    **dict.fromkeys(("abs", "relu", "sign"), lambda x: x),
}
# Few operators take these integers, in ONNX or in onnxruntime. The others work in a wider type, which wraps back alike.
_WIDER = dict.fromkeys((dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16), dtypes.int32) | {
    dtypes.uint32: dtypes.int64
}
_ONLY_WIDE = ("maximum", "minimum", "neg", "pow", "where")


def _in_wider_integers(primitive: Primitive, dtype: dtypes.Type, conditions: int = 0) -> Callable[..., Any]:
    def lowered(*operands: Any) -> Any:
        wide = [E.cast(x, _WIDER[dtype]) if isinstance(x, Tensor) else x for x in operands[conditions:]]
        return primitive(*operands[:conditions], *wide)

    return lowered


def _elementwise(opset: int, primitive: E.Elementwise, specs: tuple[Spec, ...]) -> Callable[..., Any] | None:
    name, dtype = primitive.operation, primitive.operand_dtype(*specs)
    if dtype is dtypes.float64 and name in _OF_DOUBLES:
        return promoted(primitive, specs, _OF_DOUBLES[name])
    if dtype in _WIDER and name in _ONLY_WIDE:
        return _in_wider_integers(primitive, dtype, conditions=int(primitive.typing is E.SELECT))
    if dtype.is_complex or name == "leak" or (name in ("gelu", "gelu_tanh") and opset >= SINCE["Gelu"]):
        return None
    own: Any = _OF_FLOATS if dtype.is_floating_point else _OF_BOOLS if dtype is dtypes.bool_ else _OF_INTEGERS
    formula: Any = own.get(name) or _OF_ANY_NUMBER.get(name)
    return formula and promoted(primitive, specs, formula)


def _attention(attention: Attention, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, state: Tensor) -> Any:
    """The operator's mask is True where a key is seen. Runtimes differ on a query that sees none, so none is given."""
    statistics = attention.decompose(query, key, value, mask, state)[1]
    if not mask.ndim:
        return kept(attention, query, key, value, mask, state)[0], statistics
    queries, keys = query.shape[-2], key.shape[-2]
    is_bool = mask.dtype is dtypes.bool_
    if attention.is_causal:
        future = reshape(arange(queries), (queries, 1)) < arange(keys)
        mask = mask | future if is_bool else E.where(future, -math.inf, mask)
    is_blind = Reduce("min", (mask.ndim - 1,), True)(mask if is_bool else E.eq(mask, -math.inf))
    mask = ~mask | is_blind if is_bool else E.where(is_blind, 0, mask)
    mask = E.broadcast(mask, (*[1] * (4 - mask.ndim), *mask.shape)[:2] + (queries, keys))
    output = kept(Attention(attention.scale, False, 0.0), query, key, value, mask, state)[0]
    return E.where(is_blind, 0, output), statistics


def lowering_for(opset: int, primitive: Primitive, specs: tuple[Spec, ...]) -> Callable[..., Any] | None:
    match primitive:
        case E.Elementwise():
            return _elementwise(opset, primitive, specs)
        case Reduce() | ArgReduce() | ArgSort() if specs[0].dtype is dtypes.bool_:
            return lambda x: primitive(E.cast(x, dtypes.int32))
        case Reduce() | ArgReduce() | ArgSort() | CumSum() | MatMul() if specs[0].dtype in _WIDER:
            return _in_wider_integers(primitive, specs[0].dtype)
        case CheckLabels():
            return lambda labels: E.where(labels < 0, primitive.size, labels)  # so that Gather refuses it
        case WrapIndex():
            return lambda index: E.where(index < 0, index + primitive.size, index)
        case LayerNorm():
            return with_statistics(primitive)
        case GroupNorm() if opset >= SINCE["GroupNormalization"] and specs[0].ndim > 2:
            return with_statistics(primitive)
        case FixedBatchNorm():
            return in_weights_dtype(primitive)
        case Attention() if opset >= SINCE["Attention"] and not primitive.dropout:
            if specs[0].ndim == 4 and specs[1].dtype is dtypes.float32 and not among(0, (specs[0].size, specs[1].size)):
                return functools.partial(_attention, primitive)
        case Recurrence():
            if is_open(specs[0].size) and not specs[0].size:  # so that the file checks it: onnxruntime would crash
                raise ValueError("a recurrent layer in ONNX takes no empty input.")
            return None
    return decomposed(primitive, specs)
