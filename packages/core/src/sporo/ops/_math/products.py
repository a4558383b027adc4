"""Matrix products."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.base.symbolic.numbers import usually
from sporo._core.dispatch.bind import as_tensor, bind
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import matmul as M
from sporo._core.primitives.shape import Transpose, reshape, swap_last_axes
from sporo._core.tensor.box import Box, Tensor
from sporo.ops._arrays.joining import roll
from sporo.ops._arrays.shape import movedim, swapaxes, with_axes
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math import reductions
from sporo.ops._math.complex_numbers import conj
from sporo.ops._math.precision import promoted

__all__ = [
    "BatchMatMul", "Cross", "Dense", "Ger", "MatMul", "addbmm", "addmm", "addmv", "addr", "baddbmm", "batch_dot",
    "bias_add", "bidense", "bmm", "cross", "dense", "dot", "ger", "inner", "kron", "matmul", "mm", "mv", "outer",
    "tensor_dot", "vecdot",
]  # fmt: skip


def _as_rows(x: Tensor) -> Tensor:
    return reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product, by NumPy's rules: leading axes broadcast, and a vector is a row or a column.

    >>> ops.matmul(Tensor([[1.0, 2.0]]), Tensor([3.0, 4.0])).tolist()
    [11.0]
    """
    a, b = (input, other) if isinstance(input, Box) and isinstance(other, Box) else map(as_tensor, (input, other))
    rank, other_rank = a._value.spec.ndim, b._value.spec.ndim  # calls would be a third of a tiny product's time
    if rank == other_rank >= 2:
        return bind(M.matmul, a, b)
    return _vector_product(a, b) if rank == 1 or other_rank == 1 else _across_ranks(a, b)


@fused
def _vector_product(a: Tensor, b: Tensor) -> Tensor:
    """Its arithmetic is often less than the reshapes around it would cost one by one."""
    return _across_ranks(a, b)


def _across_ranks(a: Tensor, b: Tensor) -> Tensor:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not (..., m, k) and (..., k, n).")
    if b.ndim <= 2:  # one tall product is faster than many small ones
        return reshape(M.matmul(_as_rows(a), reshape(b, (len(b), math.prod(b.shape[1:])))), a.shape[:-1] + b.shape[1:])
    out = M.matmul(reshape(a, (1, a.size)) if a.ndim == 1 else a, b)
    return reshape(out, out.shape[:-2] + out.shape[-1:]) if a.ndim == 1 else out


class BatchMatMul(Primitive):
    """Multiply two batches of matrices: (..., n, k) and (..., k, m) give (..., n, m).

    The leading axes broadcast. `transpose_a` and `transpose_b` exchange the last two axes of an operand first.

    >>> ops.BatchMatMul(transpose_b=True)(ops.ones((5, 2, 3)), ops.ones((5, 4, 3))).shape
    (5, 2, 4)
    """

    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        self.transpose_a, self.transpose_b = transpose_a, transpose_b

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x = swapaxes(x, -1, -2) if self.transpose_a else x
        return matmul(x, swapaxes(y, -1, -2) if self.transpose_b else y)


class MatMul(BatchMatMul):
    """Multiply two matrices: (n, k) and (k, m) give (n, m).

    The constructor's `transpose_a` and `transpose_b` transpose an operand first.

    >>> ops.MatMul(transpose_b=True)(Tensor([[1.0, 2.0]]), Tensor([[3.0, 4.0], [1.0, 0.0]])).tolist()
    [[11.0, 1.0]]
    """

    def __call__(self, input: Tensor, mat2: Tensor) -> Tensor:
        return super().__call__(input, mat2)


@fused
def mv(mat: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    a, b = as_tensor(mat), as_tensor(vec)
    if (a.ndim, b.ndim) != (2, 1):
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not a matrix and a vector.")
    return matmul(a, b)


def _accumulated(input: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    def scaled(x: Tensor, factor: Any) -> Tensor:
        return x if type(factor) is int and factor == 1 else E.mul(x, factor)

    if check.broadcast(as_tensor(input).shape, product.shape) != product.shape:
        raise check.error(ValueError, f"an input of shape {input.shape} does not fit a product of {product.shape}.")
    if isinstance(beta, int | float) and not usually(operator.ne, beta, 0):
        return scaled(product, alpha)
    return E.add(scaled(product, alpha), scaled(input, beta))


@fused
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` for a matrix and a vector."""
    return _accumulated(input, mv(mat, vec), beta, alpha)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two matrices: (n, k) and (k, m) give (n, m). Unlike `matmul`, it takes no vectors and no batches.

    >>> ops.mm(Tensor([[1.0, 2.0]]), Tensor([[3.0], [4.0]])).tolist()
    [[11.0]]
    """
    a, b = as_tensor(input), as_tensor(mat2)
    if (a.ndim, b.ndim) != (2, 2):
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not matrices; matmul takes batches.")
    return matmul(a, b)


@fused
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * mat1 @ mat2. With a beta of 0 the input is not read, so it may hold NaN."""
    return _accumulated(input, mm(mat1, mat2), beta, alpha)


@fused
def bmm(input_x: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two batches of matrices: (..., n, k) and (..., k, m) give (..., n, m).

    >>> ops.bmm(ops.ones((5, 2, 3)), ops.ones((5, 3, 4))).shape
    (5, 2, 4)
    """
    return M.matmul(as_tensor(input_x), as_tensor(mat2))


@fused
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` for batches of matrices."""
    return _accumulated(input, bmm(batch1, batch2), beta, alpha)


@fused
def dense(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """What a fully connected layer computes: `input @ weight.T + bias`.

    The input is (..., in), the weight (out, in) and the bias (out,), which give (..., out). A weight of shape (in,)
    gives a result without the last axis.

    >>> ops.dense(Tensor([[1.0, 2.0]]), Tensor([[1.0, 1.0], [0.0, 3.0]]), Tensor([10.0, 20.0])).tolist()
    [[13.0, 26.0]]
    """
    x, weight = as_tensor(input), as_tensor(weight)
    if not x.ndim or weight.ndim not in (1, 2) or x.shape[-1] != weight.shape[-1]:
        raise check.error(
            ValueError, f"the input of shape {x.shape} and the weight {weight.shape} must end in one size."
        )
    biases = [] if bias is None else [as_tensor(bias) if weight.ndim == 2 else reshape(as_tensor(bias), (1,))]
    return reshape(M.matmul(_as_rows(x), swap_last_axes(_as_rows(weight)), *biases), x.shape[:-1] + weight.shape[:-1])


class Dense(Primitive):
    __call__ = staticmethod(dense)


@fused
def bias_add(input_x: Tensor, bias: Tensor) -> Tensor:
    """Add one value to each channel. The input is (batch, channels, ...), and the bias is (channels,).

    >>> ops.bias_add(ops.zeros((1, 2, 2)), Tensor([1.0, 5.0])).tolist()
    [[[1.0, 1.0], [5.0, 5.0]]]
    """
    x, bias = as_tensor(input_x), as_tensor(bias)
    if x.ndim < 2 or bias.shape != x.shape[1:2]:
        raise check.error(ValueError, f"a bias of shape {bias.shape} does not match axis 1 of shape {x.shape}.")
    return x + reshape(bias, bias.shape + (1,) * (x.ndim - 2))


@fused
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The outer product of two vectors: `out[i][j] = input[i] * vec2[j]`.

    >>> ops.outer(Tensor([1, 2]), Tensor([3, 4, 5])).tolist()
    [[3, 4, 5], [6, 8, 10]]
    """
    a, b = as_tensor(input), as_tensor(vec2)
    if (a.ndim, b.ndim) != (1, 1):
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not vectors.")
    return reshape(a, (a.size, 1)) * b


class Ger(Primitive):
    __call__ = staticmethod(outer)


ger = outer


@fused
def addr(x: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` with the outer product of two vectors."""
    return _accumulated(x, outer(vec1, vec2), beta, alpha)


@fused
def dot(input: Tensor, other: Tensor) -> Tensor:
    """NumPy's `dot`: sum the products over the last axis of `input` and the last but one of `other`.

    For two vectors this is the inner product, and for two matrices the matrix product. The result has the remaining
    axes of `input` and then those of `other`: unlike in `matmul`, leading axes are not paired.

    >>> ops.dot(Tensor([1.0, 2.0]), Tensor([3.0, 4.0])).item()
    11.0
    >>> ops.dot(ops.ones((5, 2, 3)), ops.ones((5, 3, 4))).shape
    (5, 2, 5, 4)
    """
    b = as_tensor(other)
    return tensor_dot(input, b, (-1, -min(b.ndim, 2)))


@fused
def tensor_dot(x1: Tensor, x2: Tensor, axes: int | Sequence[int | Sequence[int]]) -> Tensor:
    """Sum products over pairs of axes: x1's last n with x2's first n, or those of two lists."""
    a, b = as_tensor(x1), as_tensor(x2)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    if len(pair) != 2 or (isinstance(axes, int) and axes < 0):
        raise check.error(ValueError, f"axes must be a count or two lists of axes, not {axes}.")
    of_a, of_b = (
        [check.axis(n, x.ndim) for n in check.integers("axes", each)] for x, each in zip((a, b), pair, strict=True)
    )
    is_distinct = len(set(of_a)) == len(of_a) <= a.ndim and len(set(of_b)) == len(of_b) <= b.ndim
    if not is_distinct or [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise check.error(ValueError, f"axes {of_a} of shape {a.shape} do not match axes {of_b} of shape {b.shape}.")
    rows, columns = [n for n in range(a.ndim) if n not in of_a], [n for n in range(b.ndim) if n not in of_b]
    product = M.matmul(grouped(a, rows, of_a), grouped(b, of_b, columns))
    return reshape(product, tuple([a.shape[axis] for axis in rows] + [b.shape[axis] for axis in columns]))


@fused
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` with the sum of a batch of products."""
    a, b = as_tensor(batch1), as_tensor(batch2)
    if (a.ndim, b.ndim) != (3, 3):
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not (batch, m, k) and (batch, k, n).")
    return _accumulated(input, tensor_dot(a, b, ((0, 2), (0, 1))), beta, alpha)


@fused
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last axis of both. With a 0-d operand, it is the plain product."""
    a, b = promoted(input, other)
    return tensor_dot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def grouped(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """x with one axis for each group of its axes."""
    sizes = tuple([math.prod(x.shape[axis] for axis in group) for group in groups])
    return reshape(Transpose(tuple([axis for group in groups for axis in group]))(x), sizes)


@fused
def vecdot(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """The sum of conj(x) * y along an axis. The two broadcast."""
    return reductions.sum(E.mul(conj(x), y), check.integer("axis", axis))


@fused
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: each element of the input times a copy of `other`."""
    a, b = as_tensor(input), as_tensor(other)
    pairs = list(zip((1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape, strict=True))
    a = reshape(a, tuple([size for m, _ in pairs for size in (m, 1)]))
    b = reshape(b, tuple([size for _, n in pairs for size in (1, n)]))
    return reshape(a * b, tuple([m * n for m, n in pairs]))


@fused
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product along an axis of size 3, by default the first. The two broadcast."""
    a, b = promoted(input, other)
    shape = check.broadcast(a.shape, b.shape)
    axes = [axis for axis in check.axes(dim, len(shape)) if shape[axis] == 3]
    if not axes:
        raise check.error(ValueError, f"needs an axis of size 3, but the shape is {shape} and dim is {dim}.")
    a, b = E.broadcast(a, shape), E.broadcast(b, shape)
    return roll(a * roll(b, -1, axes[0]) - roll(a, -1, axes[0]) * b, -1, axes[0])


class Cross(Primitive, calls=cross):
    """The default stands for the first axis of size 3."""

    def __init__(self, dim: int = -65530) -> None:
        self.dim = dim

    def __call__(self, input: Tensor, other: Tensor) -> Tensor:
        return cross(input, other, None if self.dim == -65530 else self.dim)


@fused
def batch_dot(x1: Tensor, x2: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    """For each example along axis 0, sum the products over one axis of each tensor. The other axes stay, x1's first.

    `axes` is one axis for both, or a pair. By default they are those of a matrix product.

    >>> ops.batch_dot(Tensor([[1.0, 2.0], [3.0, 4.0]]), Tensor([[1.0, 1.0], [0.0, 1.0]])).tolist()
    [[3.0], [4.0]]
    """
    a, b = with_axes(x1, 2), with_axes(x2, 2)
    given = (-1, -1 if b.ndim == 2 else -2) if axes is None else check.pair("axes", axes, -max(a.ndim, b.ndim))
    first, second = check.axis(given[0], a.ndim), check.axis(given[1], b.ndim)
    if not (first and second) or (len(a), a.shape[first]) != (len(b), b.shape[second]):
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} must agree on axis 0 and other axes {given}.")
    a, b = movedim(a, first, -1), movedim(b, second, 1)
    rows, columns = a.shape[1:-1], b.shape[2:]
    product = matmul(a.reshape(len(a), math.prod(rows), a.shape[-1]), b.reshape(*b.shape[:2], math.prod(columns)))
    return product.reshape(len(a), *(rows + columns or (1,)))


def bidense(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For each output k, input1 @ weight[k] @ input2 + bias[k]. The inputs are (..., in1) and (..., in2).

    >>> ops.bidense(Tensor([[1.0, 2.0]]), Tensor([[3.0]]), ops.ones((1, 2, 1))).tolist()
    [[9.0]]
    """
    if weight.ndim != 3:
        raise check.error(ValueError, f"the weight must be (out, in1, in2), not of shape {weight.shape}.")
    batch, (outputs, first, second) = input1.shape[:-1], weight.shape
    if (input1.shape, input2.shape) != ((*batch, first), (*batch, second)):
        shapes = f"shapes {input1.shape} and {input2.shape}"
        raise check.error(ValueError, f"{shapes} must be alike, but end in {first} and {second}.")
    rows = dense(input2, weight.reshape(outputs * first, second)).reshape(*batch, outputs, first)
    y = (rows * input1.unsqueeze(-2)).sum(-1)
    return y if bias is None else y + bias
