"""Arithmetic, products and reductions whose arguments or results differ from those of `ops`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo import ops
from sporo._core.extension import check, dtypes, fused
from sporo.common import Tensor, Type
from sporo.ops._extension import (
    combined,
    first_in_order,
    middle,
    position_of,
    running_extreme,
    sorting_positions,
    vector_norm,
)

__all__ = [
    "add", "addcdiv", "addcmul", "all", "allclose", "amax", "amin", "any", "argmax", "argmin", "argsort", "bitwise_not",
    "bmm", "cdist", "cdist_", "count_nonzero", "cummax", "cummin", "cumsum", "diff", "dot", "equal", "item", "kthvalue",
    "max", "mean", "median", "min", "mv", "nansum", "norm", "prod", "softmax", "softmax_ext", "sort", "sqrt", "std",
    "std_mean", "sub", "sum", "topk", "triangular_solve", "var", "var_mean",
]  # fmt: skip

_MANY_ITEMS, _FIRST_ITEMS = 2**17, 256  # of operands that `equal` looks into first, and of that look

Dims = int | Sequence[int] | None
Operand = Tensor | float


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """Compute `input + alpha * other` for each element. Either may be a number, and their shapes are broadcast.

    >>> ms.mint.add(Tensor([1, 2]), Tensor([10, 20]), alpha=2).tolist()
    [21, 42]
    """
    return combined("add", input, other, alpha)


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """Compute `input - alpha * other` for each element. Either may be a number, and their shapes are broadcast.

    >>> ms.mint.sub(Tensor([10, 20]), Tensor([1, 2]), alpha=2).tolist()
    [8, 16]
    """
    return combined("sub", input, other, alpha)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """input + value * tensor1 * tensor2."""
    return ops.addcmul(input, tensor1, tensor2, value)


def sqrt(input: Tensor) -> Tensor:
    """Take the square root of each element. That of a negative number is NaN.

    >>> ms.mint.sqrt(Tensor([4.0, 9.0])).tolist()
    [2.0, 3.0]
    """
    return ops.sqrt(input)


def softmax(input: Tensor, dim: int, *, dtype: Type | None = None) -> Tensor:
    """Turn scores into probabilities that add up to 1 along the axis `dim`: exp(x) / sum(exp(x)).

    The result has the input's shape, and large scores do not overflow. `dtype` converts the input first.

    >>> ms.mint.softmax(Tensor([[0.0, 0.0], [1000.0, 0.0]]), dim=1).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    return ops.softmax(input, dim, dtype=dtype)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two batches of matrices pair by pair: shapes (batch, n, k) and (batch, k, m) give (batch, n, m).

    >>> ms.mint.bmm(Tensor([[[1.0, 2.0]]]), Tensor([[[3.0], [4.0]]])).tolist()
    [[[11.0]]]
    """
    return ops.bmm(input, mat2)


@fused
def dot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors."""
    if (input.ndim, other.ndim) != (1, 1):
        raise check.error(
            ValueError, f"shapes {input.shape} and {other.shape} are not vectors; matmul takes more axes."
        )
    return ops.matmul(input, other)


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Type | None = None) -> Tensor:
    """Add up the elements along `dim`, which is one axis, several, or by default all.

    Those axes are dropped, or with `keepdim` stay with size 1. `dtype` converts the input first; without it, the sum of
    integers or bools is int64.

    >>> x = Tensor([[1, 2], [3, 4]])
    >>> ms.mint.sum(x).item(), ms.mint.sum(x, dim=1, keepdim=True).tolist()
    (10, [[3], [7]])
    """
    return ops.sum(input, dim, keepdim, dtype=dtype)


def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Type | None = None) -> Tensor:
    """Average the elements along `dim`, which is one axis, several, or by default all.

    Those axes are dropped, or with `keepdim` stay with size 1. The result has the type `dtype`, or else the input's, so
    the mean of integers loses its fraction unless you ask for a float type.

    >>> ms.mint.mean(Tensor([[1.0, 2.0], [3.0, 5.0]]), dim=0).tolist()
    [2.0, 3.5]
    >>> ms.mint.mean(Tensor([1, 2]), dtype=ms.float32).item()
    1.5
    """
    return ops.mean(input, dim, keepdim) if dtype is None else input.mean(dim, keepdim, dtype=dtype)


def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Type | None = None) -> Tensor:
    """The product. That of integers or bools is int64."""
    return ops.prod(input, dim, keepdim, dtype)


def cumsum(input: Tensor, dim: int, dtype: Type | None = None) -> Tensor:
    """Compute the running sum along the axis `dim`: each element plus all that come before it.

    The result has the input's shape. `dtype` converts the input first; without it, integers and bools give int64.

    >>> ms.mint.cumsum(Tensor([1, 2, 3]), dim=0).tolist()
    [1, 3, 6]
    """
    is_whole = input.dtype is dtypes.bool_ or dtypes.is_integer(input.dtype)
    return ops.cumsum(input, dim, dtype or (dtypes.int64 if is_whole else None))


def var(input: Tensor, dim: Dims = None, *, correction: int = 1, keepdim: bool = False) -> Tensor:
    """The variance, with the divisor N - correction."""
    return ops.var(input, dim, correction, keepdim)


def std(input: Tensor, dim: Dims = None, *, correction: int = 1, keepdim: bool = False) -> Tensor:
    """The standard deviation, with the divisor N - correction."""
    return ops.std(input, dim, correction, keepdim)


def norm(
    input: Tensor, p: float | str = "fro", dim: Dims = None, keepdim: bool = False, *, dtype: Type | None = None
) -> Tensor:
    """The p-norm of the chosen elements as one vector, or for "nuc" the nuclear norm of a matrix."""
    x = input if dtype is None else ops.cast(input, dtype)
    if isinstance(p, str) and check.choice("p", p, ("fro", "nuc")) == "nuc":
        return ops.norm(x, p, dim, keepdim)
    length = vector_norm(x, 2 if isinstance(p, str) else p, dim, keepdim)
    return length.astype(x.dtype) if x.dtype in dtypes.HALVES else length


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every value is non-zero."""
    return ops.all(input, dim, keepdim)


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some value is non-zero."""
    return ops.any(input, dim, keepdim)


def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """The int64 number of non-zero values."""
    return ops.count_nonzero(input, dim, dtype=dtypes.int64)


@fused
def _all_equal(input: Tensor, other: Tensor) -> Tensor:
    return ops.all(input == other)


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether shapes and values are the same. It reads them, and so leaves a graph."""
    if input.shape != other.shape:
        return False
    if input.size >= _MANY_ITEMS:  # large tensors that differ mostly do so from the start
        start = (*[0] * (input.ndim - 1), slice(_FIRST_ITEMS))
        if not _all_equal(input[start], other[start]):
            return False
    return bool(_all_equal(input, other))


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere. It reads the values, and so leaves a graph."""
    return input.allclose(other, rtol, atol, equal_nan)


def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest values, without their positions."""
    return ops.amax(input, dim, keepdim)


def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest values, without their positions."""
    return ops.amin(input, dim, keepdim)


def _second_operand(dim: int | Tensor | None, keepdim: bool, other: Tensor | None) -> Tensor | None:
    if (other is not None and dim is not None) or (keepdim and (dim is None or isinstance(dim, Tensor))):
        raise check.error(TypeError, "give either `dim` and perhaps `keepdim`, or a second tensor, or neither.")
    return dim if isinstance(dim, Tensor) else other


@fused
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Find the largest value: of the whole tensor, along an axis, or of each pair from two tensors.

    With no other argument, it returns one value. With `dim`, it returns the largest values along that axis and their
    int64 positions; the axis is dropped, or with `keepdim` stays with size 1. With a second tensor, it is `maximum`.

    >>> x = Tensor([[1, 7], [5, 2]])
    >>> ms.mint.max(x).item()
    7
    >>> values, positions = ms.mint.max(x, dim=1)
    >>> values.tolist(), positions.tolist()
    ([7, 5], [1, 0])
    """
    if (other := _second_operand(dim, keepdim, other)) is not None:
        return ops.maximum(input, other)
    return ops.amax(input) if dim is None else ops.max(input, dim, keepdim)


@fused
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Find the smallest value: of the whole tensor, along an axis, or of each pair from two tensors.

    With no other argument, it returns one value. With `dim`, it returns the smallest values along that axis and their
    int64 positions; the axis is dropped, or with `keepdim` stays with size 1. With a second tensor, it is `minimum`.

    >>> x = Tensor([[1, 7], [5, 2]])
    >>> ms.mint.min(x).item()
    1
    >>> values, positions = ms.mint.min(x, dim=1)
    >>> values.tolist(), positions.tolist()
    ([1, 2], [0, 1])
    """
    if (other := _second_operand(dim, keepdim, other)) is not None:
        return ops.minimum(input, other)
    return ops.amin(input) if dim is None else ops.min(input, dim, keepdim)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the int64 position of the largest value along the axis `dim`. Of equal values, the first counts.

    The axis is dropped, or with `keepdim` stays with size 1. With no `dim`, the position is in the flattened tensor.

    >>> scores = Tensor([[1.0, 7.0], [9.0, 2.0]])
    >>> ms.mint.argmax(scores, dim=1).tolist(), ms.mint.argmax(scores).item()
    ([1, 0], 2)
    """
    return ops.argmax(input, dim, keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The int64 position of the first smallest value along an axis, or in the flat tensor."""
    return position_of("min", input, dim, keepdim)


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """Return the `k` largest values along the axis `dim`, and their int64 positions.

    Both have the input's shape, but with size `k` on that axis. `largest=False` finds the smallest values instead. The
    most extreme value always comes first, even with `sorted=False`.

    >>> values, positions = ms.mint.topk(Tensor([3, 9, 1, 5]), k=2)
    >>> values.tolist(), positions.tolist()
    ([9, 5], [1, 3])
    """
    return first_in_order(input, check.integer("k", k, minimum=0), -1 if dim is None else dim, largest, dtypes.int64)


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted values and their int64 positions. The sort is always stable."""
    return first_in_order(input, None, dim, descending, dtypes.int64)


def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The int64 positions that sort an axis. The sort is always stable."""
    return sorting_positions(input, dim, descending)


def softmax_axis(input: Tensor, dim: int | None) -> int:
    return dim if dim is not None else 0 if input.ndim in (0, 1, 3) else 1


def softmax_ext(input: Tensor, dim: int | None = None, dtype: Type | None = None) -> Tensor:
    """`softmax`, with the default axis of `nn.functional.softmax`."""
    return softmax(input, softmax_axis(input, dim), dtype=dtype)


def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    return input.item()


def cummax(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The largest value so far along an axis, and its last int64 position."""
    return running_extreme(input, dim, largest=True)


def cummin(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The smallest value so far along an axis, and its last int64 position."""
    return running_extreme(input, dim, largest=False)


def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences of neighbours, taken `n` times, after joining values to both ends."""
    return ops.diff(input, n, dim, prepend, append)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The p-norm distance from each row of x1 to each row of x2. It always subtracts, whatever `compute_mode` is."""
    modes = "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"
    check.choice("compute_mode", compute_mode, modes)
    return ops.cdist(x1, x2, p)


def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Type | None = None) -> Tensor:
    """The sum, leaving out NaN."""
    return ops.nansum(input, dim, keepdim, dtype=dtype)


def var_mean(input: Tensor, dim: Dims = None, *, correction: int = 1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The variance, with the divisor N - correction, and the mean."""
    return ops.var_mean(input, dim, correction, keepdim)


def std_mean(input: Tensor, dim: Dims = None, *, correction: int = 1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The standard deviation, with the divisor N - correction, and the mean."""
    return ops.std_mean(input, dim, correction, keepdim)


def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle value, or the lower of two; with `dim`, (values, int64 positions)."""
    values, positions = middle(input, dim, keepdim, skips_nan=False)
    return values if dim is None else (values, positions)


cdist_ = ops.cdist


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """input + value * tensor1 / tensor2.

    >>> ms.mint.addcdiv(Tensor([1.0]), Tensor([6.0]), Tensor([3.0]), value=10).tolist()
    [21.0]
    """
    return ops.addcdiv(input, tensor1, tensor2, value)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector.

    >>> ms.mint.mv(Tensor([[1.0, 2.0]]), Tensor([10.0, 1.0])).tolist()
    [12.0]
    """
    return ops.mv(input, vec)


def bitwise_not(input: Tensor) -> Tensor:
    """Flip every bit of integers, or negate Bools.

    >>> ms.mint.bitwise_not(Tensor([0, 5])).tolist()
    [-1, -6]
    """
    return ops.invert(input)


kthvalue = Tensor.kthvalue
triangular_solve = Tensor.triangular_solve
