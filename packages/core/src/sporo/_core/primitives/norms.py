"""Sums of terms that are never stored, and the norms that are made of them. Axes are normalised by the caller."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.reduce import Reduce, WideReduce, sum_to_shape
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec


class _Term(NamedTuple):
    value: Callable[[Tensor], Tensor]
    gradient: Callable[[Tensor, Tensor], Tensor]  # (grad, x)


_TERMS = {
    "square": _Term(lambda x: E.mul(x, x), lambda grad, x: E.mul(x, E.add(grad, grad))),
    "magnitude": _Term(E.absolute, lambda grad, x: E.mul(E.sign(x), grad)),
    "exponential": _Term(E.exp, lambda grad, x: E.mul(E.exp(x), grad)),
    "number": _Term(lambda x: E.where(E.ne(x, x), 0, x), lambda grad, x: E.where(E.ne(x, x), 0, grad)),
}


def _wide_type(x: Tensor | Spec) -> dtypes.Type:
    return dtypes.widened(dtypes.floating(x.dtype))


class SumOf(Primitive):
    """The sum of a term of each real item, in float32 or float64 whatever their dtype.

    A second operand holds centres to subtract first. It has the result's dtype, and the axes with size 1.
    """

    term: str
    axes: tuple[int, ...]
    keep_dims: bool

    splits_decomposed = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.plain = Reduce("sum", self.axes, self.keep_dims)

    def infer(self, x: Spec, *centres: Spec) -> Spec:
        return self.plain.infer(x.as_type(_wide_type(x)))

    def _centred(self, x: Tensor, *centres: Tensor) -> Tensor:
        x = E.cast(x, _wide_type(x))
        return x - centres[0] if centres else x

    def decompose(self, *operands: Tensor) -> Tensor:
        return self.plain(_TERMS[self.term].value(self._centred(*operands)))

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, *centres: Tensor) -> Gradients:
        slope = _TERMS[self.term].gradient(reshape(grad, self.plain.kept_shape(x.shape)), self._centred(x, *centres))
        return slope, lambda: -sum_to_shape(slope, centres[0].shape)

    def shifted(self) -> Primitive:
        return SumOf(self.term, tuple([axis + 1 for axis in self.axes]), self.keep_dims)


def _away_from_zero(function: Callable[[Tensor], Tensor], x: Tensor, at_zero: float = 0.0) -> Tensor:
    """The function never sees a zero, where its NaN or infinity would spoil the gradient."""
    is_zero = E.eq(x, 0)
    return E.where(is_zero, at_zero, function(E.where(is_zero, 1, x)))


def safe_ratio(x: Tensor, divisor: Tensor) -> Tensor:
    """Zero where the divisor is, and so is its gradient."""
    return _away_from_zero(lambda safe: x / safe, divisor)


class SafeSqrt(Primitive):
    reads = "o"
    is_cheap = splits_decomposed = True

    def infer(self, x: Spec) -> Spec:
        return E.sqrt.infer(x)

    def decompose(self, x: Tensor) -> Tensor:
        return _away_from_zero(E.sqrt, x)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (safe_ratio(grad, out + out),)

    def shifted(self) -> Primitive:
        return self


_safe_sqrt = SafeSqrt()


def safe_root(x: Tensor, degree: float = 2) -> Tensor:
    """A root whose gradient at 0 is 0, as a norm needs."""
    return _safe_sqrt(x) if degree == 2 else _away_from_zero(lambda safe: E.power(safe, 1 / degree), x)


def p_norm(x: Tensor, order: float, axes: tuple[int, ...], keep: bool) -> Tensor:
    """In float32 or float64, whatever x's dtype."""
    x = E.absolute(x) if x.dtype.is_complex else x
    if order == 2:
        return safe_root(SumOf("square", axes, keep)(x))
    if order == 1:
        return SumOf("magnitude", axes, keep)(x)
    if order == 0:
        return E.cast(WideReduce("sum", axes, keep)(E.ne(x, 0)), _wide_type(x))
    size = E.absolute(E.cast(x, _wide_type(x)))
    if math.isinf(order):
        return Reduce("min" if order < 0 else "sum" if same(x.size, 0) else "max", axes, keep)(size)
    powers = _away_from_zero(lambda safe: E.power(safe, order), size, 0.0 if order > 0 else math.inf)
    return safe_root(Reduce("sum", axes, keep)(powers), order)
