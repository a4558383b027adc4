"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import matmul as M
from sporo._core.primitives.shape import Transpose, reshape, swap_last_axes
from sporo._core.tensor.box import Tensor

__all__ = ["bias_add", "bmm", "dense", "dot", "matmul", "mm", "outer", "tensor_dot"]


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product, by NumPy's rules: leading axes broadcast, and a vector is a row or a column.

    >>> ops.matmul(Tensor([[1.0, 2.0]]), Tensor([3.0, 4.0])).tolist()
    [11.0]
    """
    a, b = as_tensor(input), as_tensor(other)
    if a.ndim == b.ndim >= 2:
        return M.matmul(a, b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not (..., m, k) and (..., k, n).")
    if b.ndim <= 2:  # one tall product is faster than many small ones
        return reshape(M.matmul(_as_rows(a), reshape(b, (len(b), math.prod(b.shape[1:])))), a.shape[:-1] + b.shape[1:])
    out = M.matmul(reshape(a, (1, a.size)) if a.ndim == 1 else a, b)
    return reshape(out, out.shape[:-2] + out.shape[-1:]) if a.ndim == 1 else out


def _as_rows(x: Tensor) -> Tensor:
    return reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    a, b = as_tensor(input), as_tensor(mat2)
    if (a.ndim, b.ndim) != (2, 2):
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not matrices; matmul takes batches.")
    return matmul(a, b)


def bmm(input_x: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    return M.matmul(as_tensor(input_x), as_tensor(mat2))


def dense(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias, for a weight of shape (out, in) or (in,)."""
    x, weight = as_tensor(input), as_tensor(weight)
    if not x.ndim or weight.ndim not in (1, 2) or x.shape[-1] != weight.shape[-1]:
        raise check.error(
            ValueError, f"the input of shape {x.shape} and the weight {weight.shape} must end in one size."
        )
    biases = [] if bias is None else [as_tensor(bias) if weight.ndim == 2 else reshape(as_tensor(bias), (1,))]
    return reshape(M.matmul(_as_rows(x), swap_last_axes(_as_rows(weight)), *biases), x.shape[:-1] + weight.shape[:-1])


def bias_add(input_x: Tensor, bias: Tensor) -> Tensor:
    """Add one value to each channel, which is axis 1."""
    x, bias = as_tensor(input_x), as_tensor(bias)
    if x.ndim < 2 or bias.shape != x.shape[1:2]:
        raise check.error(ValueError, f"a bias of shape {bias.shape} does not match axis 1 of shape {x.shape}.")
    return x + reshape(bias, bias.shape + (1,) * (x.ndim - 2))


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of each pair from two vectors."""
    a, b = as_tensor(input), as_tensor(vec2)
    if (a.ndim, b.ndim) != (1, 1):
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not vectors.")
    return reshape(a, (a.size, 1)) * b


def dot(input: Tensor, other: Tensor) -> Tensor:
    """NumPy's `dot`: sum over the input's last axis and the other's last but one."""
    b = as_tensor(other)
    return tensor_dot(input, b, (-1, -min(b.ndim, 2)))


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


def grouped(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """x with one axis for each group of its axes."""
    sizes = tuple([math.prod(x.shape[axis] for axis in group) for group in groups])
    return reshape(Transpose(tuple([axis for group in groups for axis in group]))(x), sizes)
