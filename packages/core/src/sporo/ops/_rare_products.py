"""The less common products, and distances between rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import Take
from sporo._core.primitives.shape import reshape
from sporo._core.tensor.box import Tensor
from sporo.ops import _reductions as R
from sporo.ops._joining import cat, roll, split
from sporo.ops._norms import vector_norm
from sporo.ops._precision import in_single, promoted
from sporo.ops._products import bmm, matmul, mm, outer, tensor_dot
from sporo.ops._rare_math import conj

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "cdist", "cross", "dist", "ger", "inner", "kron", "mv", "pdist",
    "renorm", "vecdot",
]  # fmt: skip

ger = outer
_BLOCK = 2**24  # the most differences that `cdist` holds at once


def _accumulated(input: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    def scaled(x: Tensor, factor: Any) -> Tensor:
        return x if type(factor) is int and factor == 1 else E.mul(x, factor)

    if check.broadcast(as_tensor(input).shape, product.shape) != product.shape:
        raise check.error(ValueError, f"an input of shape {input.shape} does not fit a product of {product.shape}.")
    if type(beta) in (int, float) and not beta:
        return scaled(product, alpha)
    return E.add(scaled(product, alpha), scaled(input, beta))


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * mat1 @ mat2. With a beta of 0 the input is not read, so it may hold NaN."""
    return _accumulated(input, mm(mat1, mat2), beta, alpha)


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` for batches of matrices."""
    return _accumulated(input, bmm(batch1, batch2), beta, alpha)


def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` with the sum of a batch of products."""
    a, b = as_tensor(batch1), as_tensor(batch2)
    if (a.ndim, b.ndim) != (3, 3):
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not (batch, m, k) and (batch, k, n).")
    return _accumulated(input, tensor_dot(a, b, ((0, 2), (0, 1))), beta, alpha)


def mv(mat: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    a, b = as_tensor(mat), as_tensor(vec)
    if (a.ndim, b.ndim) != (2, 1):
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not a matrix and a vector.")
    return matmul(a, b)


def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` for a matrix and a vector."""
    return _accumulated(input, mv(mat, vec), beta, alpha)


def addr(x: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` with the outer product of two vectors."""
    return _accumulated(x, outer(vec1, vec2), beta, alpha)


def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last axis of both. With a 0-d operand, it is the plain product."""
    a, b = promoted(input, other)
    return tensor_dot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def vecdot(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """The sum of conj(x) * y along an axis. The two broadcast."""
    return R.sum(E.mul(conj(x), y), check.integer("axis", axis))


def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: each element of the input times a copy of `other`."""
    a, b = as_tensor(input), as_tensor(other)
    pairs = list(zip((1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape, strict=True))
    a = reshape(a, tuple([size for m, _ in pairs for size in (m, 1)]))
    b = reshape(b, tuple([size for _, n in pairs for size in (1, n)]))
    return reshape(a * b, tuple([m * n for m, n in pairs]))


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product along an axis of size 3, by default the first. The two broadcast."""
    a, b = promoted(input, other)
    shape = check.broadcast(a.shape, b.shape)
    axes = [axis for axis in check.axes(dim, len(shape)) if shape[axis] == 3]
    if not axes:
        raise check.error(ValueError, f"needs an axis of size 3, but the shape is {shape} and dim is {dim}.")
    a, b = E.broadcast(a, shape), E.broadcast(b, shape)
    return roll(a * roll(b, -1, axes[0]) - roll(a, -1, axes[0]) * b, -1, axes[0])


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of the difference, as one vector."""
    return in_single(lambda a, b: vector_norm(a - b, p, None, False), input, other)


def _checked_order(p: float) -> float:
    if not p >= 0:
        raise check.error(ValueError, f"p must not be negative, but is {p}.")
    return p


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance from each row of x1 to each row of x2. The gradient between equal rows is 0."""
    a, b, p = as_tensor(x1), as_tensor(x2), _checked_order(p)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not (..., m, width) and (..., n, width).")
    rows = max(_BLOCK // max(math.prod(check.broadcast(a.shape[:-2], b.shape[:-2]) + b.shape[-2:]), 1), 1)

    def formula(a: Tensor, b: Tensor) -> Tensor:
        blocks = split(a[..., None, :], rows, -3)
        return cat([vector_norm(block - b[..., None, :, :], p, -1, False) for block in blocks], -2)

    return in_single(formula, a, b)


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance between each two rows: (0, 1), (0, 2), ..., (1, 2), ..."""
    x, p = as_tensor(input), _checked_order(p)
    if x.ndim < 2:
        raise check.error(ValueError, f"needs rows, not shape {x.shape}.")
    rows, (first, second) = Take(x.ndim - 2), map(constant, np.triu_indices(x.shape[-2], 1))
    return in_single(lambda x: vector_norm(rows(x, first) - rows(x, second), p, -1, False), x)


def renorm(input: Tensor, p: float, axis: int, maxnorm: float) -> Tensor:
    """Scale down each entry of an axis whose p-norm is above `maxnorm`."""
    x = as_tensor(input)
    if x.ndim < 2 or p <= 0 or maxnorm < 0:
        raise check.error(ValueError, f"needs two axes, p > 0 and maxnorm >= 0, not {x.shape}, {p} and {maxnorm}.")
    others = [each for each in range(x.ndim) if each != check.axis(axis, x.ndim)]

    def formula(x: Tensor) -> Tensor:
        lengths = vector_norm(x, p, others, True)
        return x * E.where(lengths > maxnorm, maxnorm / (lengths + 1e-7), 1)

    return in_single(formula, x)
