"""The less common activations."""

from __future__ import annotations

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._activations import in_full_precision, softmax
from sporo.ops._math import clamp
from sporo.ops._random import rand_like

__all__ = ["celu", "fast_gelu", "hardshrink", "rrelu", "softmin", "softshrink", "softsign", "tanhshrink", "threshold"]


def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` above zero, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if not alpha:
        raise check.error(ValueError, "alpha must not be 0.")
    return in_full_precision(x, lambda x: E.where(x > 0, x, alpha * E.expm1(clamp(x, max=0) / alpha)))


def fast_gelu(x: Tensor) -> Tensor:
    """x * sigmoid(1.702 * x)."""
    return in_full_precision(x, lambda x: x * E.sigmoid(1.702 * x))


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero the values within `lambd` of zero."""
    x = as_tensor(input)
    return E.where(E.absolute(x) <= lambd, 0, x)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each value towards zero by `lambd`, but not past it."""
    if lambd < 0:
        raise check.error(ValueError, f"lambd must not be negative, but is {lambd}.")
    return in_full_precision(input, lambda x: x - clamp(x, -lambd, lambd))


def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return in_full_precision(input, lambda x: x - E.tanh(x))


def softsign(x: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return in_full_precision(x, lambda x: x / (1 + E.absolute(x)))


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
