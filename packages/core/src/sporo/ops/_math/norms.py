"""Norms, distances, and clipping by them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check, tree
from sporo._core.base.symbolic.numbers import usually
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import Take
from sporo._core.primitives.geometry import Distances, distances_in_blocks
from sporo._core.primitives.linalg import singular_values
from sporo._core.primitives.norms import p_norm
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.joining import stack
from sporo.ops._arrays.shape import movedim
from sporo.ops._arrays.types import cast
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math import reductions
from sporo.ops._math.logic import isfinite
from sporo.ops._math.powers import sqrt
from sporo.ops._math.precision import in_single
from sporo.ops._math.reductions import Axes, amax, amin, axes_of, widened
from sporo.ops._math.rounding import clamp

__all__ = [
    "Cdist", "L2Loss", "L2Norm", "L2Normalize", "LpNorm", "Pdist", "Renorm", "SquareSumAll", "cdist",
    "clip_by_global_norm", "clip_by_norm", "clip_by_value", "cosine_similarity", "dist", "norm", "pdist", "renorm",
]  # fmt: skip


def vector_norm(x: Tensor, order: float, axis: Axes, keep: bool) -> Tensor:
    """In float32 or float64, whatever x's dtype."""
    return p_norm(x, order, axes_of(x, axis), bool(keep))


def _matrix_norm(x: Tensor, order: float | str, rows: int, columns: int) -> Tensor:
    check.choice("the ord of a matrix norm", order, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    x = movedim(widened(x), (rows, columns), (-2, -1))
    if order == "fro":
        return vector_norm(x, 2, (-2, -1), False)
    if order == "nuc":
        return reductions.sum(singular_values(x), -1)
    sizes = singular_values(x) if order in (2, -2) else reductions.sum(E.absolute(x), -2 if order in (1, -1) else -1)
    return (amax if float(order) > 0 else amin)(sizes, -1)


@fused
def norm(
    A: Tensor, ord: float | str | None = None, dim: Axes = None, keepdim: bool = False, *, dtype: Type | None = None
) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two, as in `numpy.linalg.norm`.

    With no `ord`, it is the 2-norm of all the chosen elements.

    >>> ops.norm(Tensor([3.0, 4.0])).item()
    5.0
    """
    x = as_tensor(A) if dtype is None else E.cast(as_tensor(A), dtypes.as_dtype(dtype))
    axes = axes_of(x, dim)
    if ord is not None and len(axes) == 2:
        given = axes if dim is None else [check.axis(axis, x.ndim) for axis in check.integers("dim", dim)]
        result = _matrix_norm(x, ord, *given)
        if keepdim:
            result = reshape(result, tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)]))
    elif isinstance(ord, str) and ord != "fro":
        raise check.error(ValueError, f"ord {ord!r} needs two axes, but axes {axes} of shape {x.shape} were chosen.")
    else:
        result = p_norm(x, 2 if ord is None or isinstance(ord, str) else ord, axes, bool(keepdim))
    return E.cast(result, x.dtype) if x.dtype in dtypes.HALVES else result


@fused
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors that lie along axis `dim` of `x1` and `x2`.

    The shapes broadcast, and the result lacks that axis. Each length counts as at least `eps`, so a zero vector gives
    0.

    >>> ops.cosine_similarity(Tensor([[2.0, 0.0]]), Tensor([[5.0, 0.0], [0.0, 3.0]])).tolist()
    [1.0, 0.0]
    """
    a, b = as_tensor(x1), as_tensor(x2)
    shape, dtype = check.broadcast(a.shape, b.shape), dtypes.floating(dtypes.promote(a.dtype, b.dtype))
    a, b = (widened(E.broadcast(x, shape)) for x in (a, b))
    a, b = (x / clamp(vector_norm(x, 2, dim, True), eps) for x in (a, b))
    return E.cast(reductions.sum(a * b, dim), dtype)


def _tensors(x: Any) -> list[Tensor]:
    return [as_tensor(each) for each in ([x] if isinstance(x, Box) else x)]


def _scaled(x: Any, factor: Tensor) -> Any:
    scaled = tuple([E.cast(each * factor, each.dtype) for each in _tensors(x)])
    return scaled[0] if isinstance(x, Box) else scaled


def _global_norm(x: Any, order: float) -> Tensor:
    norms = [vector_norm(each, order, None, False) for each in _tensors(x)]
    dtype = dtypes.promote_all([each.dtype for each in norms])
    return vector_norm(stack([E.cast(each, dtype) for each in norms]), order, None, False)


def clip_by_global_norm(x: Tensor | Sequence[Tensor], clip_norm: float = 1.0, use_norm: Tensor | None = None) -> Any:
    """Scale tensors by one factor, so that the 2-norm of all their elements together is at most `clip_norm`.

    This is the usual way to clip gradients. A sequence gives a tuple, and one tensor gives a tensor. If the norm is
    known already, pass it as `use_norm`.

    >>> clipped = ops.clip_by_global_norm([Tensor([3.0]), Tensor([4.0])], clip_norm=2.5)
    >>> [each.tolist() for each in clipped]
    [[1.5], [2.0]]
    """
    if isinstance(clip_norm, int | float) and not usually(operator.gt, clip_norm, 0):
        raise check.error(ValueError, f"clip_norm must be positive, but is {clip_norm}.")
    if not _tensors(x):
        return ()
    return _scaled(x, clip_norm / E.maximum(_global_norm(x, 2) if use_norm is None else use_norm, clip_norm))


def clip_by_norm(
    x: Tensor | Sequence[Tensor], max_norm: float, norm_type: float | None = 2.0, error_if_nonfinite: bool = False
) -> Any:
    """Scale tensors by one factor, so that the norm of all their elements together is at most `max_norm`.

    The factor is `max_norm / (norm + 1e-6)`, and never above 1. `norm_type` is the order of the norm. A sequence gives
    a tuple, and one tensor gives a tensor. With `error_if_nonfinite`, a norm that is infinite or NaN is an error; that
    check reads the norm, so under `jit` it leaves the graph.

    >>> [round(each.item(), 4) for each in ops.clip_by_norm([Tensor(3.0), Tensor(4.0)], 1.0)]
    [0.6, 0.8]
    """
    total = _global_norm(x, 2.0 if norm_type is None else float(norm_type))
    if error_if_nonfinite and not isfinite(total):
        raise check.error(RuntimeError, f"the total norm is {total.item()}, so the tensors cannot be clipped.")
    return _scaled(x, clamp(max_norm / (total + 1e-6), max=1.0))


def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Any:
    """Limit the elements of a tensor, or of each tensor in a list or a tuple, to a range.

    Either limit may be None, for no limit on that side. Each tensor keeps its dtype.

    >>> ops.clip_by_value(Tensor([-3.0, 0.5, 3.0]), -1, 1).tolist()
    [-1.0, 0.5, 1.0]
    """
    clipped = tree.map_leaves(
        lambda each: E.cast(clamp(each, clip_value_min, clip_value_max), as_tensor(each).dtype), x
    )
    return tree.with_patterns(clipped, x)


class LpNorm(Primitive):
    """The p-norm, `sum(|x| ** p) ** (1 / p)`, along one axis or several. The result is at least `epsilon`.

    The constructor takes the settings, and a call takes the tensor. `keep_dims` keeps the axes, with size 1.

    >>> ops.LpNorm(axis=1)(Tensor([[3.0, 4.0], [0.0, 2.0]])).tolist()
    [5.0, 2.0]
    """

    def __init__(self, axis: Axes, p: float = 2, keep_dims: bool = False, epsilon: float = 1e-12) -> None:
        self.axis, self.p, self.keep_dims, self.epsilon = axis, p, keep_dims, epsilon

    def __call__(self, input: Tensor) -> Tensor:
        x = as_tensor(input)
        return cast(clamp(vector_norm(x, self.p, self.axis, self.keep_dims), self.epsilon), dtypes.floating(x.dtype))


class L2Norm(LpNorm):
    """The 2-norm, by default of all elements."""

    def __init__(self, axis: Axes = None, keep_dims: bool = False) -> None:
        super().__init__(axis, 2, keep_dims, 0.0)


class L2Normalize(Primitive):
    """Scale the vectors along `axis` to length 1: `x / sqrt(max(sum(x * x), epsilon))`.

    The constructor takes the settings, and a call takes the tensor. Note that the default axis is the first.

    >>> ops.L2Normalize(axis=1)(Tensor([[0.0, 4.0], [-2.0, 0.0]])).tolist()
    [[0.0, 1.0], [-1.0, 0.0]]
    """

    def __init__(self, axis: Axes = 0, epsilon: float = 1e-4) -> None:
        self.axis, self.epsilon = axis, epsilon

    def __call__(self, x: Tensor) -> Tensor:
        wide = widened(as_tensor(x))
        return cast(
            wide / sqrt(clamp(reductions.sum(wide * wide, self.axis, True), self.epsilon)), dtypes.floating(x.dtype)
        )


class L2Loss(Primitive):
    """Half the sum of squares."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return in_single(lambda x: reductions.sum(x * x) / 2, input_x)


class SquareSumAll(Primitive):
    """The sum of squares of each of two tensors."""

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        return tuple([in_single(lambda wide: reductions.sum(wide * wide), each) for each in (x, y)])


@fused
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of the difference, as one vector."""
    return in_single(lambda a, b: vector_norm(a - b, p, None, False), input, other)


def _checked_order(p: float) -> float:
    if not p >= 0:
        raise check.error(ValueError, f"p must not be negative, but is {p}.")
    return p


@fused
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance from each row of x1 to each row of x2. The gradient between equal rows is 0."""
    a, b, p = as_tensor(x1), as_tensor(x2), _checked_order(p)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} are not (..., m, width) and (..., n, width).")
    batch = check.broadcast(a.shape[:-2], b.shape[:-2])

    def formula(*points: Tensor) -> Tensor:
        a, b = [E.broadcast(x, batch + x.shape[-2:]) for x in points]
        return Distances(float(p))(a, b) if p in (1, 2) else distances_in_blocks(a, b, p)

    return in_single(formula, a, b)


class Cdist(Primitive, calls=cdist):
    def __init__(self, p: float = 2.0) -> None:
        self.p = p

    def __call__(self, x1: Tensor, x2: Tensor) -> Tensor:
        return cdist(x1, x2, self.p)


@fused
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance between each two rows: (0, 1), (0, 2), ..., (1, 2), ..."""
    x, p = as_tensor(input), _checked_order(p)
    if x.ndim < 2:
        raise check.error(ValueError, f"needs rows, not shape {x.shape}.")
    *batch, count, _ = x.shape
    above_diagonal = constant(np.flatnonzero(~np.tri(count, dtype=bool)))
    return Take(len(batch))(reshape(cdist(x, x, p), (*batch, count * count)), above_diagonal)


class Pdist(Cdist, calls=pdist):
    def __call__(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return pdist(x, self.p)


@fused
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


class Renorm(Primitive, calls=renorm):
    def __init__(self, p: float, dim: int, maxnorm: float) -> None:
        self.p, self.dim, self.maxnorm = p, dim, maxnorm

    def __call__(self, x: Tensor) -> Tensor:
        return renorm(x, self.p, self.dim, self.maxnorm)
