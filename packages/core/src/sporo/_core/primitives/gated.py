"""Activations of the form x * gate(x). Each of them, and each gradient, is one instruction of a fused loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from sporo._core.dispatch.primitive import ArrayModule
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.value import Array

_FLAT = 1000.0  # every gate has long saturated here, and powers of it are finite
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR

# Calls an element-wise primitive, on tensors or by its reference.
Apply = Callable[..., Any]
# A gate's value, and its first and second derivative.
Gate = Callable[[Apply, Any], tuple[Any, Any, Any]]


def _normal(apply: Apply, x: Any) -> tuple[Any, Any, Any]:
    density = apply(E.exp, x * x * -0.5) / math.sqrt(2 * math.pi)
    return apply(E.erfc, x * -math.sqrt(0.5)) * 0.5, density, -x * density


def _logistic(apply: Apply, x: Any) -> tuple[Any, Any, Any]:
    value, rest = apply(E.sigmoid, x), apply(E.sigmoid, -x)
    return value, value * rest, value * rest * (rest - value)


def _nearly_normal(apply: Apply, x: Any) -> tuple[Any, Any, Any]:
    value, slope, bend = _logistic(apply, x * (_LINEAR + _CUBIC * x * x))
    rate = _LINEAR + 3 * _CUBIC * x * x
    return value, slope * rate, bend * rate * rate + slope * (6 * _CUBIC) * x


def _ramp(apply: Apply, x: Any) -> tuple[Any, Any, Any]:
    return apply(E.relu6, x + 3) / 6, apply(E.relu6_grad, 1 / 6, x + 3), 0


def _gated(name: str, gate: Gate) -> E.Elementwise:
    def of_arrays(xp: ArrayModule, x: Array) -> tuple[Any, Any, Any]:
        return gate(lambda primitive, *operands: primitive.reference(xp, *operands), xp.clip(x, -_FLAT, _FLAT))

    def formula(xp: ArrayModule, x: Array) -> Array:
        return xp.maximum(x, -_FLAT) * of_arrays(xp, x)[0]

    def grad_formula(xp: ArrayModule, grad: Array, x: Array) -> Array:
        value, slope, _ = of_arrays(xp, x)
        return grad * (value + xp.clip(x, -_FLAT, _FLAT) * slope)

    def second_derivative(x: Tensor) -> Tensor:
        x = E.minimum(E.maximum(E.cast(x, dtypes.widened(x.dtype)), -_FLAT), _FLAT)
        _, slope, bend = gate(lambda primitive, *operands: primitive(*operands), x)
        return 2 * slope + x * bend

    rules = (lambda g, o, grad, x: backward(g, x), lambda g, o, grad, x: g * grad * second_derivative(x))
    backward: E.Elementwise = E.Elementwise(f"{name}_grad", E.FLOAT, grad_formula, rules, False)
    return E.Elementwise(name, E.FLOAT, formula, (lambda g, o, x: backward(g, x),), False)


gelu = _gated("gelu", _normal)
gelu_tanh = _gated("gelu_tanh", _nearly_normal)
silu = _gated("silu", _logistic)
hardswish = _gated("hardswish", _ramp)
