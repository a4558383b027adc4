"""The matrix product."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import when_large
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive
from sporo._core.primitives.shape import swap_last_axes
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array

Kind = TypeVar("Kind", bound="Product")


class Product(Primitive):
    """Sums of products. Its last field is `is_coarse`, which mixed precision sets where a factor is a weight.

    A coarse product may be as inexact as if its factors were rounded to bfloat16, and so may its gradients.
    """

    if TYPE_CHECKING:

        @property
        def is_coarse(self) -> bool: ...

    def coarsened(self) -> Self:
        *others, _ = [getattr(self, field.name) for field in dataclasses.fields(self)]
        return type(self)(*[*others, True])

    def alike(self, other: Kind) -> Kind:
        return other.coarsened() if self.is_coarse else other


class MatMul(Product):
    """a @ b over broadcast leading axes, plus an optional bias for each column."""

    is_coarse: bool = False

    dims = "*mk,*kn,n->*mn"
    reads = "1,0,"
    factor_count = 3
    addend = 2

    def infer(self, a: Spec, b: Spec, *bias: Spec) -> Spec:
        check_same_dtype(a, b, *bias)
        if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-2]:
            raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not (..., m, k) and (..., k, n).")
        check_bias(b.shape[-1], *bias)
        return Spec((*check.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)

    def reference(self, xp: ArrayModule, a: Array, b: Array, *bias: Array) -> Array:
        return sum(bias, _integer_product(a, b) if xp is np and a.dtype.kind in "iu" else xp.matmul(a, b))

    def vjp(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor, *bias: Tensor) -> Gradients:
        return (
            lambda: _product_laid_out_like(self, a, grad, swap_last_axes(b)),
            lambda: _product_laid_out_like(self, b, swap_last_axes(a), grad),
            *[grad for _ in bias],
        )

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * out.size * specs[0].shape[-1]


matmul = MatMul()


def _integer_product(a: Array, b: Array) -> Array:
    """In floats wherever they hold every sum exactly, since NumPy's product of integers is a plain loop."""
    if a.size * b.shape[-1] < 2**13 or not b.size:
        return np.matmul(a, b)
    bound = a.shape[-1] * math.prod([max(int(x.max()), -int(x.min())) for x in (a, b)])
    if bound >= 2**53:
        return np.matmul(a, b)
    exact = np.float32 if bound < 2**24 else np.float64
    return np.matmul(a.astype(exact), b.astype(exact)).astype(np.int64).astype(a.dtype)  # it wraps as integers do


def _product_laid_out_like(product: MatMul, operand: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """left @ right. A weight that is used transposed gets its gradient in its own memory order, for the update."""
    if when_large(spec_of(operand).strides[-1]) > 1:
        return swap_last_axes(product(swap_last_axes(right), swap_last_axes(left)))
    return product(left, right)


def check_same_dtype(first: Spec, *others: Spec) -> None:
    for other in others:
        if other.dtype is not first.dtype:
            raise check.error(TypeError, f"the operands are {first.dtype} and {other.dtype}; convert one with astype.")
    if first.dtype is dtypes.bool_:
        raise check.error(TypeError, "Bool operands cannot be multiplied and summed; convert them with astype.")


def check_bias(channels: int, bias: Spec | None = None) -> None:
    if bias is not None and bias.shape != (channels,):
        raise check.error(ValueError, f"the bias has shape {bias.shape}, but the output needs {(channels,)}.")
