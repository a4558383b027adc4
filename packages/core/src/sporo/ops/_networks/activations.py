"""Activations. Each has a finite gradient for every finite input."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, bind
from sporo._core.dispatch.fusing import fused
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
    "GLU",
    "CeLU",
    "Elu",
    "FastGeLU",
    "FastGelu",
    "GeLU",
    "Gelu",
    "HShrink",
    "HSigmoid",
    "HSwish",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "ReLU",
    "ReLU6",
    "SeLU",
    "Sigmoid",
    "SoftShrink",
    "Softmax",
    "Softplus",
    "Softsign",
    "celu",
    "elu",
    "fast_gelu",
    "gelu",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "inplace_sigmoid",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "rrelu",
    "selu",
    "sigmoid",
    "silu",
    "soft_shrink",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "swiglu",
    "tanhshrink",
    "threshold",
]  # fmt: skip


def in_full_precision(x: Any, formula: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a formula of several steps so that halves are widened first and rounded once."""
    x = as_tensor(x)
    dtype = dtypes.floating(x.dtype)
    return E.cast(formula(E.cast(x, dtypes.widened(dtype))), dtype)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Replace each negative element with zero: `max(input, 0)`.

    With `inplace`, the input is overwritten and returned.

    >>> ops.relu(Tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    if inplace:
        assign(input, E.relu(input))
        return input
    return bind(E.relu, input)


class ReLU(Primitive):
    __call__ = staticmethod(relu)


def relu6(x: Tensor) -> Tensor:
    """Limit each element to the range from 0 to 6. The gradient is 0 on both limits.

    >>> ops.relu6(Tensor([-1.0, 2.0, 9.0])).tolist()
    [0.0, 2.0, 6.0]
    """
    return E.relu6(x)


class ReLU6(Primitive):
    __call__ = staticmethod(relu6)


def leaky_relu(input: Tensor, alpha: float = 0.2) -> Tensor:
    """Keep each positive element, and multiply the others by the slope `alpha`.

    >>> ops.leaky_relu(Tensor([-4.0, 2.0]), alpha=0.25).tolist()
    [-1.0, 2.0]
    """
    return bind(E.leak, input, input, alpha)


@fused
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Keep each positive element, and multiply the others by a slope from the tensor `weight`, which can be learned.

    `weight` holds one slope, or one for each channel of an input (batch, channels, ...).

    >>> ops.prelu(Tensor([[-4.0, -4.0], [1.0, 1.0]]), Tensor([0.5, 0.25])).tolist()
    [[-2.0, -1.0], [1.0, 1.0]]
    """
    x, slopes = as_tensor(input), as_tensor(weight)
    if slopes.ndim > 1 or slopes.size not in (1, *x.shape[1:2]):
        raise check.error(ValueError, f"a weight of shape {slopes.shape} does not match axis 1 of shape {x.shape}.")
    slopes = reshape(E.cast(slopes, x.dtype), () if slopes.size == 1 else (slopes.size, *[1] * (x.ndim - 2)))
    return E.leak(x, x, slopes)


class PReLU(Primitive):
    __call__ = staticmethod(prelu)


def _elu(x: Tensor, alpha: float) -> Tensor:
    return E.where(x > 0, x, alpha * E.expm1(E.where(x > 0, 0, x)))  # export knows this form as Elu


@fused
def elu(input_x: Tensor, alpha: float = 1.0) -> Tensor:
    """The exponential linear unit: `x` above zero, and `alpha * (exp(x) - 1)` elsewhere.

    >>> [round(y, 4) for y in ops.elu(Tensor([-1.0, 2.0])).tolist()]
    [-0.6321, 2.0]
    """
    return in_full_precision(input_x, lambda x: _elu(x, alpha))


class Elu(Primitive, calls=elu):
    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def __call__(self, input_x: Tensor) -> Tensor:
        return elu(input_x, self.alpha)


@fused
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` above zero, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if not alpha:
        raise check.error(ValueError, "alpha must not be 0.")
    return in_full_precision(x, lambda x: E.where(x > 0, x, alpha * E.expm1(clamp(x, max=0) / alpha)))


class CeLU(Elu, calls=celu):
    def __call__(self, input_x: Tensor) -> Tensor:
        return celu(input_x, self.alpha)


@fused
def selu(input_x: Tensor) -> Tensor:
    """The scaled exponential linear unit: about `1.0507 * elu(x, alpha=1.6733)`.

    These constants keep a mean of 0 and a variance of 1 from layer to layer.

    >>> [round(y, 4) for y in ops.selu(Tensor([-50.0, 1.0])).tolist()]
    [-1.7581, 1.0507]
    """
    return in_full_precision(input_x, lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772))


class SeLU(Primitive):
    __call__ = staticmethod(selu)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """The Gaussian error linear unit: `x` times the chance that a standard normal number is below `x`.

    `approximate="tanh"` computes `0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))` instead.

    >>> [round(y, 4) for y in ops.gelu(Tensor([-1.0, 1.0])).tolist()]
    [-0.1587, 0.8413]
    """
    is_exact = check.choice("approximate", approximate, ("none", "tanh")) == "none"
    return bind(gated.gelu if is_exact else gated.gelu_tanh, as_tensor(input))


class GeLU(Primitive):
    """GELU in its approximate form: `0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))`.

    The function `ops.gelu` computes the exact form by default.

    >>> round(ops.GeLU()(Tensor(1.0)).item(), 4)
    0.8412
    """

    def __call__(self, input: Tensor) -> Tensor:
        return gelu(input, "tanh")


class Gelu(GeLU):
    """An older name for `GeLU`."""


def sigmoid(input: Tensor) -> Tensor:
    """Squash each element into the range from 0 to 1: `1 / (1 + exp(-input))`.

    >>> [round(y, 4) for y in ops.sigmoid(Tensor([0.0, 2.0])).tolist()]
    [0.5, 0.8808]
    """
    return bind(E.sigmoid, input)


class Sigmoid(Primitive):
    __call__ = staticmethod(sigmoid)


def silu(input: Tensor) -> Tensor:
    """The sigmoid linear unit, also called swish: `input * sigmoid(input)`.

    >>> [round(y, 4) for y in ops.silu(Tensor([0.0, 2.0])).tolist()]
    [0.0, 1.7616]
    """
    return bind(gated.silu, as_tensor(input))


@fused
def softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """A smooth ReLU: `log(1 + exp(beta * x)) / beta`.

    A larger `beta` makes the bend sharper. Where `beta * x` is above `threshold`, the result is `x` itself.

    >>> [round(y, 4) for y in ops.softplus(Tensor([0.0, 30.0])).tolist()]
    [0.6931, 30.0]
    """
    return in_full_precision(input, lambda x: E.where(x * beta > threshold, x, log_one_plus_exp(x * beta) / beta))


class Softplus(Primitive):
    __call__ = staticmethod(softplus)


@fused
def logsigmoid(x: Tensor) -> Tensor:
    """`log(sigmoid(x))`, computed so that a very negative `x` does not give minus infinity.

    >>> [round(y, 4) for y in ops.logsigmoid(Tensor([0.0, -200.0])).tolist()]
    [-0.6931, -200.0]
    """
    return in_full_precision(x, lambda x: -log_one_plus_exp(-x))


@fused
def mish(x: Tensor) -> Tensor:
    """The Mish activation of each element: `x * tanh(softplus(x))`.

    >>> round(ops.mish(Tensor(1.0)).item(), 4)
    0.8651
    """
    return in_full_precision(x, lambda x: x * E.tanh(log_one_plus_exp(x)))


class Mish(Primitive):
    __call__ = staticmethod(mish)


def _is_whole(x: Tensor, *limits: Any) -> bool:
    """Whether x holds integers, and the limits are numbers in their range. Then no step needs floats."""
    if dtypes.kind_of(x.dtype) is not dtypes.Kind.INTEGER:
        return False
    known = np.iinfo(x.dtype._name)
    return all(limit.__class__ in (int, float) and known.min <= limit <= known.max for limit in limits)


@fused
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """Limit each element to the range from `min_val` to `max_val`. The gradient is 0 on both limits.

    >>> ops.hardtanh(Tensor([-3.0, 0.5, 3.0])).tolist()
    [-1.0, 0.5, 1.0]
    """
    if min_val > max_val:
        raise check.error(ValueError, f"min_val {min_val} is above max_val {max_val}.")
    x = as_tensor(input)
    if _is_whole(x, min_val, max_val):
        return clamp(x, math.trunc(min_val), math.trunc(max_val))
    return E.cast(E.where(x <= min_val, min_val, E.where(x >= max_val, max_val, x)), x.dtype)


@fused
def hardsigmoid(input: Tensor) -> Tensor:
    """A sigmoid of straight lines, which rises from 0 at -3 to 1 at 3: `relu6(x + 3) / 6`.

    >>> ops.hardsigmoid(Tensor([-4.0, 0.0, 4.0])).tolist()
    [0.0, 0.5, 1.0]
    """
    return in_full_precision(input, lambda x: relu6(x + 3) / 6)


class HSigmoid(Primitive):
    __call__ = staticmethod(hardsigmoid)


def hardswish(input: Tensor) -> Tensor:
    """A cheap stand-in for `silu`: `x * relu6(x + 3) / 6`.

    >>> [round(y, 4) for y in ops.hardswish(Tensor([1.5, 4.0])).tolist()]
    [1.125, 4.0]
    """
    return bind(gated.hardswish, as_tensor(input))


class HSwish(Primitive):
    __call__ = staticmethod(hardswish)


@fused
def glu(x: Tensor, axis: int = -1) -> Tensor:
    """Split `x` in two along `axis`, and gate the first half by the sigmoid of the second.

    >>> ops.glu(Tensor([2.0, 4.0, 0.0, 0.0])).tolist()
    [1.0, 2.0]
    """
    value, gate = _halves(as_tensor(x), axis)
    return value * sigmoid(gate)


@fused
def swiglu(input: Tensor, dim: int = -1) -> Tensor:
    """Split `input` in two along `dim`, and multiply the second half by the SiLU of the first.

    >>> ops.swiglu(Tensor([0.0, 100.0, 2.0, 3.0])).tolist()
    [0.0, 300.0]
    """
    gate, value = _halves(as_tensor(input), dim)
    return silu(gate) * value


def _halves(x: Tensor, axis: int) -> tuple[Tensor, ...]:
    if (x.shape or (1,))[check.axis(axis, x.ndim)] % 2:
        raise check.error(ValueError, f"axis {axis} of shape {x.shape} must have an even size to split in two.")
    return tuple(chunk(x, 2, axis))


class GLU(Primitive, calls=glu):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, x: Tensor) -> Tensor:
        return glu(x, self.axis)


@fused
def _softmax(x: Tensor, axis: Any, log: bool) -> Tensor:
    if type(axis) is int and axis == -1 and x.ndim:
        return bind(softmax_primitives.Softmax(log), x)
    (axis,) = check.axes(-1 if axis is None else axis, max(x.ndim, 1))
    rows = reshape(x, x.shape or (1,))
    last = rows.ndim - 1
    return reshape(move_axis(softmax_primitives.Softmax(log)(move_axis(rows, axis, last)), last, axis), x.shape)


def softmax(input: Tensor, axis: int = -1, *, dtype: Type | None = None) -> Tensor:
    """Turn the scores along an axis into probabilities that add up to 1: `exp(x) / sum(exp(x))`.

    Large scores do not overflow. The result has the input's shape. `dtype` converts the input first.

    >>> ops.softmax(Tensor([[1000.0, 1000.0], [0.0, -np.inf]])).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    x = as_tensor(input)
    return _softmax(x if dtype is None else E.cast(x, dtypes.as_dtype(dtype)), axis, log=False)


class Softmax(Primitive, calls=softmax):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, input: Tensor) -> Tensor:
        return softmax(input, self.axis)


def log_softmax(logits: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax` along an axis, computed so that a tiny probability does not give minus infinity.

    >>> ops.log_softmax(Tensor([0.0, -200.0])).tolist()
    [0.0, -200.0]
    """
    return _softmax(as_tensor(logits), axis, log=True)


class LogSoftmax(Primitive, calls=log_softmax):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, logits: Tensor) -> Tensor:
        return log_softmax(logits, self.axis)


@fused
def fast_gelu(x: Tensor) -> Tensor:
    """x * sigmoid(1.702 * x)."""
    return in_full_precision(x, lambda x: x * E.sigmoid(1.702 * x))


class FastGeLU(Primitive):
    __call__ = staticmethod(fast_gelu)


class FastGelu(Primitive):
    __call__ = staticmethod(fast_gelu)


@fused
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero the values within `lambd` of zero."""
    x = as_tensor(input)
    return E.where(E.absolute(x) <= lambd, 0, x)


class HShrink(Primitive, calls=hardshrink):
    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def __call__(self, input: Tensor) -> Tensor:
        return hardshrink(input, self.lambd)


@fused
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each value towards zero by `lambd`, but not past it."""
    if lambd < 0:
        raise check.error(ValueError, f"lambd must not be negative, but is {lambd}.")
    return in_full_precision(input, lambda x: x - clamp(x, -lambd, lambd))


class SoftShrink(HShrink, calls=softshrink):
    def __call__(self, input: Tensor) -> Tensor:
        return softshrink(input, self.lambd)


@fused
def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return in_full_precision(input, lambda x: x - E.tanh(x))


@fused
def softsign(x: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return in_full_precision(x, lambda x: x / (1 + E.absolute(x)))


class Softsign(Primitive):
    __call__ = staticmethod(softsign)


@fused
def softmin(x: Tensor, axis: int = -1, *, dtype: Type | None = None) -> Tensor:
    """The softmax of -x."""
    return softmax(-as_tensor(x), axis, dtype=dtype)


@fused
def threshold(input: Tensor, thr: float, value: float) -> Tensor:
    """Replace what is not above `thr` by `value`."""
    x = as_tensor(input)
    return E.where(x <= (math.floor(thr) if _is_whole(x, thr) else thr), E.full((), value, x.dtype), x)


@fused
def rrelu(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3) -> Tensor:
    """Leaky ReLU with a new slope for each element in each call, uniform between `lower` and `upper`."""
    if lower > upper:
        raise check.error(ValueError, f"lower {lower} is above upper {upper}.")
    x = as_tensor(input)
    return _leaked(x, rand_like(x, dtype=dtypes.widened(dtypes.floating(x.dtype))), lower, upper)


@fused
def _leaked(input: Tensor, draws: Tensor, lower: float, upper: float) -> Tensor:
    return in_full_precision(input, lambda x: E.leak(x, x, lower + (upper - lower) * draws))


def inplace_sigmoid(input: Tensor) -> Tensor:
    """Overwrite a floating tensor with its sigmoid, and return it."""
    if not as_tensor(input).dtype.is_floating_point:
        raise check.error(TypeError, f"a tensor of {as_tensor(input).dtype} cannot hold a sigmoid.")
    return state.assign(input, E.sigmoid(input))


soft_shrink = softshrink
