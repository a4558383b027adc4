"""Activations. Each has a finite gradient for every finite input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, bind
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import gated
from sporo._core.primitives import softmax as softmax_primitives
from sporo._core.primitives.shape import move_axis, reshape
from sporo._core.primitives.writes import assign
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.random import rand_like
from sporo.ops._arrays.splitting import chunk
from sporo.ops._functional import state
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.powers import log_one_plus_exp
from sporo.ops._math.rounding import clamp

__all__ = [
    "GLU", "CeLU", "Elu", "FastGeLU", "FastGelu", "GeLU", "Gelu", "HShrink", "HSigmoid", "HSwish", "LogSoftmax", "Mish",
    "PReLU", "ReLU", "ReLU6", "SeLU", "Sigmoid", "SoftShrink", "Softmax", "Softplus", "Softsign", "celu", "elu",
    "fast_gelu", "gelu", "glu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "inplace_sigmoid", "leaky_relu",
    "log_softmax", "logsigmoid", "mish", "prelu", "relu", "relu6", "rrelu", "selu", "sigmoid", "silu", "softmax",
    "softmin", "softplus", "softshrink", "softsign", "tanhshrink", "threshold",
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


class ReLU(Primitive):
    """Calls `ops.relu`."""

    __call__ = staticmethod(relu)


def relu6(x: Tensor) -> Tensor:
    """min(max(x, 0), 6). The gradient is 0 on both limits."""
    return E.relu6(x)


class ReLU6(Primitive):
    """Calls `ops.relu6`."""

    __call__ = staticmethod(relu6)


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


class PReLU(Primitive):
    """Calls `ops.prelu`."""

    __call__ = staticmethod(prelu)


def _elu(x: Tensor, alpha: float) -> Tensor:
    return E.where(x > 0, x, alpha * E.expm1(clamp(x, max=0)))


def elu(input_x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` above zero, and `alpha * (exp(x) - 1)` elsewhere."""
    return in_full_precision(input_x, lambda x: _elu(x, alpha))


class Elu(Primitive):
    """Calls `ops.elu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def __call__(self, input_x: Tensor) -> Tensor:
        return elu(input_x, self.alpha)


def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` above zero, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if not alpha:
        raise check.error(ValueError, "alpha must not be 0.")
    return in_full_precision(x, lambda x: E.where(x > 0, x, alpha * E.expm1(clamp(x, max=0) / alpha)))


class CeLU(Elu):
    """Calls `ops.celu`."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return celu(input_x, self.alpha)


def selu(input_x: Tensor) -> Tensor:
    """ELU with the constants that keep a unit variance."""
    return in_full_precision(input_x, lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772))


class SeLU(Primitive):
    """Calls `ops.selu`."""

    __call__ = staticmethod(selu)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, or with "tanh" the usual approximation of that."""
    is_exact = check.choice("approximate", approximate, ("none", "tanh")) == "none"
    return bind(gated.gelu if is_exact else gated.gelu_tanh, as_tensor(input))


class GeLU(Primitive):
    """GELU in its tanh form."""

    def __call__(self, input: Tensor) -> Tensor:
        return gelu(input, "tanh")


class Gelu(GeLU):
    """An older name for `GeLU`."""


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-input))."""
    return bind(E.sigmoid, input)


class Sigmoid(Primitive):
    """Calls `ops.sigmoid`."""

    __call__ = staticmethod(sigmoid)


def silu(input: Tensor) -> Tensor:
    """input * sigmoid(input)."""
    return bind(gated.silu, as_tensor(input))


def softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or x itself where beta * x is above `threshold`."""
    return in_full_precision(input, lambda x: E.where(x * beta > threshold, x, log_one_plus_exp(x * beta) / beta))


class Softplus(Primitive):
    """Calls `ops.softplus`."""

    __call__ = staticmethod(softplus)


def logsigmoid(x: Tensor) -> Tensor:
    """log(sigmoid(x)), without underflow."""
    return in_full_precision(x, lambda x: -log_one_plus_exp(-x))


def mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))."""
    return in_full_precision(x, lambda x: x * E.tanh(log_one_plus_exp(x)))


class Mish(Primitive):
    """Calls `ops.mish`."""

    __call__ = staticmethod(mish)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """Limit values to a range. The gradient is 0 on both limits."""
    if min_val > max_val:
        raise check.error(ValueError, f"min_val {min_val} is above max_val {max_val}.")
    x = as_tensor(input)
    return E.cast(E.where(x <= min_val, min_val, E.where(x >= max_val, max_val, x)), x.dtype)


def hardsigmoid(input: Tensor) -> Tensor:
    """relu6(x + 3) / 6."""
    return in_full_precision(input, lambda x: relu6(x + 3) / 6)


class HSigmoid(Primitive):
    """Calls `ops.hardsigmoid`."""

    __call__ = staticmethod(hardsigmoid)


def hardswish(input: Tensor) -> Tensor:
    """x * relu6(x + 3) / 6."""
    return bind(gated.hardswish, as_tensor(input))


class HSwish(Primitive):
    """Calls `ops.hardswish`."""

    __call__ = staticmethod(hardswish)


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


class GLU(Primitive):
    """Calls `ops.glu`."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, x: Tensor) -> Tensor:
        return glu(x, self.axis)


def _softmax(x: Tensor, axis: Any, log: bool) -> Tensor:
    if type(axis) is int and axis == -1 and x.ndim:
        return bind(softmax_primitives.Softmax(log), x)
    (axis,) = check.axes(-1 if axis is None else axis, max(x.ndim, 1))
    rows = reshape(x, x.shape or (1,))
    last = rows.ndim - 1
    return reshape(move_axis(softmax_primitives.Softmax(log)(move_axis(rows, axis, last)), last, axis), x.shape)


def softmax(input: Tensor, axis: int = -1, *, dtype: Type | None = None) -> Tensor:
    """exp(x) / sum(exp(x)) along an axis, without overflow. `dtype` converts the input first."""
    x = as_tensor(input)
    return _softmax(x if dtype is None else E.cast(x, dtypes.as_dtype(dtype)), axis, log=False)


class Softmax(Primitive):
    """Softmax along an axis."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, input: Tensor) -> Tensor:
        return softmax(input, self.axis)


def log_softmax(logits: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of softmax, without underflow."""
    return _softmax(as_tensor(logits), axis, log=True)


class LogSoftmax(Primitive):
    """The logarithm of softmax along an axis."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, logits: Tensor) -> Tensor:
        return log_softmax(logits, self.axis)


def fast_gelu(x: Tensor) -> Tensor:
    """x * sigmoid(1.702 * x)."""
    return in_full_precision(x, lambda x: x * E.sigmoid(1.702 * x))


class FastGeLU(Primitive):
    """Calls `ops.fast_gelu`."""

    __call__ = staticmethod(fast_gelu)


class FastGelu(Primitive):
    """Calls `ops.fast_gelu`."""

    __call__ = staticmethod(fast_gelu)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero the values within `lambd` of zero."""
    x = as_tensor(input)
    return E.where(E.absolute(x) <= lambd, 0, x)


class HShrink(Primitive):
    """Calls `ops.hardshrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def __call__(self, input: Tensor) -> Tensor:
        return hardshrink(input, self.lambd)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each value towards zero by `lambd`, but not past it."""
    if lambd < 0:
        raise check.error(ValueError, f"lambd must not be negative, but is {lambd}.")
    return in_full_precision(input, lambda x: x - clamp(x, -lambd, lambd))


class SoftShrink(HShrink):
    """Calls `ops.softshrink`."""

    def __call__(self, input: Tensor) -> Tensor:
        return softshrink(input, self.lambd)


def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return in_full_precision(input, lambda x: x - E.tanh(x))


def softsign(x: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return in_full_precision(x, lambda x: x / (1 + E.absolute(x)))


class Softsign(Primitive):
    """Calls `ops.softsign`."""

    __call__ = staticmethod(softsign)


def softmin(x: Tensor, axis: int = -1, *, dtype: Type | None = None) -> Tensor:
    """The softmax of -x."""
    return softmax(-as_tensor(x), axis, dtype=dtype)


def threshold(input: Tensor, thr: float, value: float) -> Tensor:
    """Replace what is not above `thr` by `value`."""
    x = as_tensor(input)
    return E.where(x <= thr, E.full((), value, x.dtype), x)


def rrelu(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3) -> Tensor:
    """Leaky ReLU with a new slope for each element in each call, uniform between `lower` and `upper`."""
    if lower > upper:
        raise check.error(ValueError, f"lower {lower} is above upper {upper}.")
    return in_full_precision(input, lambda x: E.where(x > 0, x, x * (lower + (upper - lower) * rand_like(x))))


def inplace_sigmoid(input: Tensor) -> Tensor:
    """Overwrite a floating tensor with its sigmoid, and return it."""
    if not as_tensor(input).dtype.is_floating_point:
        raise check.error(TypeError, f"a tensor of {as_tensor(input).dtype} cannot hold a sigmoid.")
    return state.assign(input, E.sigmoid(input))
