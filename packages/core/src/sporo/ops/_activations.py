"""Activations. Each has a finite gradient for every finite input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, bind
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import gated
from sporo._core.primitives.shape import move_axis, reshape
from sporo._core.primitives.softmax import Softmax
from sporo._core.primitives.writes import assign
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._joining import chunk
from sporo.ops._math import clamp

__all__ = [
    "elu", "gelu", "glu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "log_softmax", "logsigmoid", "mish",
    "prelu", "relu", "relu6", "selu", "sigmoid", "silu", "softmax", "softplus",
]  # fmt: skip


def in_full_precision(x: Any, formula: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a formula of several steps so that halves are widened first and rounded once."""
    x = as_tensor(x)
    dtype = dtypes.floating(x.dtype)
    return E.cast(formula(E.cast(x, dtypes.widened(dtype))), dtype)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0). With `inplace`, the input is overwritten and returned."""
    if inplace:
        assign(input, E.relu(input))
        return input
    return bind(E.relu, input)


def relu6(x: Tensor) -> Tensor:
    """min(max(x, 0), 6). The gradient is 0 on both limits."""
    return E.relu6(x)


def leaky_relu(input: Tensor, alpha: float = 0.2) -> Tensor:
    """`input` above zero, and `alpha * input` elsewhere."""
    return bind(E.leak, input, input, alpha)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Leaky ReLU with one slope, or one for each channel, which is axis 1."""
    x, slopes = as_tensor(input), as_tensor(weight)
    if slopes.ndim > 1 or slopes.size not in (1, *x.shape[1:2]):
        raise check.error(ValueError, f"a weight of shape {slopes.shape} does not match axis 1 of shape {x.shape}.")
    slopes = reshape(E.cast(slopes, x.dtype), () if slopes.size == 1 else (slopes.size, *[1] * (x.ndim - 2)))
    return E.leak(x, x, slopes)


def _elu(x: Tensor, alpha: float) -> Tensor:
    return E.where(x > 0, x, alpha * E.expm1(clamp(x, max=0)))


def elu(input_x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` above zero, and `alpha * (exp(x) - 1)` elsewhere."""
    return in_full_precision(input_x, lambda x: _elu(x, alpha))


def selu(input_x: Tensor) -> Tensor:
    """ELU with the constants that keep a unit variance."""
    return in_full_precision(input_x, lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772))


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, or with "tanh" the usual approximation of that."""
    is_exact = check.choice("approximate", approximate, ("none", "tanh")) == "none"
    return bind(gated.gelu if is_exact else gated.gelu_tanh, as_tensor(input))


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-input))."""
    return bind(E.sigmoid, input)


def silu(input: Tensor) -> Tensor:
    """input * sigmoid(input)."""
    return bind(gated.silu, as_tensor(input))


def log_one_plus_exp(x: Tensor) -> Tensor:
    """Without overflow. One side is chosen at 0, so that derivatives of every order are right there."""
    is_positive = x > 0
    return E.where(is_positive, x, 0) + E.log1p(E.exp(E.where(is_positive, -x, x)))


def softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or x itself where beta * x is above `threshold`."""
    return in_full_precision(input, lambda x: E.where(x * beta > threshold, x, log_one_plus_exp(x * beta) / beta))


def logsigmoid(x: Tensor) -> Tensor:
    """log(sigmoid(x)), without underflow."""
    return in_full_precision(x, lambda x: -log_one_plus_exp(-x))


def mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))."""
    return in_full_precision(x, lambda x: x * E.tanh(log_one_plus_exp(x)))


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """Limit values to a range. The gradient is 0 on both limits."""
    if min_val > max_val:
        raise check.error(ValueError, f"min_val {min_val} is above max_val {max_val}.")
    x = as_tensor(input)
    return E.cast(E.where(x <= min_val, min_val, E.where(x >= max_val, max_val, x)), x.dtype)


def hardsigmoid(input: Tensor) -> Tensor:
    """relu6(x + 3) / 6."""
    return in_full_precision(input, lambda x: relu6(x + 3) / 6)


def hardswish(input: Tensor) -> Tensor:
    """x * relu6(x + 3) / 6."""
    return bind(gated.hardswish, as_tensor(input))


def glu(x: Tensor, axis: int = -1) -> Tensor:
    """Split `x` in two along `axis`, and gate the first half by the sigmoid of the second.

    >>> ops.glu(Tensor([2.0, 4.0, 0.0, 0.0])).tolist()
    [1.0, 2.0]
    """
    x = as_tensor(x)
    if (x.shape or (1,))[check.axis(axis, x.ndim)] % 2:
        raise check.error(ValueError, f"axis {axis} of shape {x.shape} must have an even size to split in two.")
    value, gate = chunk(x, 2, axis)
    return value * sigmoid(gate)


def _softmax(x: Tensor, axis: Any, log: bool) -> Tensor:
    if type(axis) is int and axis == -1 and x.ndim:
        return bind(Softmax(log), x)
    (axis,) = check.axes(-1 if axis is None else axis, max(x.ndim, 1))
    rows = reshape(x, x.shape or (1,))
    last = rows.ndim - 1
    return reshape(move_axis(Softmax(log)(move_axis(rows, axis, last)), last, axis), x.shape)


def softmax(input: Tensor, axis: int = -1, *, dtype: Type | None = None) -> Tensor:
    """exp(x) / sum(exp(x)) along an axis, without overflow. `dtype` converts the input first."""
    x = as_tensor(input)
    return _softmax(x if dtype is None else E.cast(x, dtypes.as_dtype(dtype)), axis, log=False)


def log_softmax(logits: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of softmax, without underflow."""
    return _softmax(as_tensor(logits), axis, log=True)
