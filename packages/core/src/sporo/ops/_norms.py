"""Norms, and what is scaled or clipped by them. A norm's gradient at zero is zero."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check, tree
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.linalg import SingularValues
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops import _reductions as R
from sporo.ops._joining import stack
from sporo.ops._logic import isfinite
from sporo.ops._math import clamp
from sporo.ops._reductions import Axes, safe_root, widened
from sporo.ops._shape import movedim

__all__ = ["clip_by_global_norm", "clip_by_norm", "clip_by_value", "cosine_similarity", "norm"]


def vector_norm(x: Tensor, order: float, axis: Axes, keep: bool) -> Tensor:
    """In float32 or float64, whatever x's dtype."""
    if order == 2 and x.dtype.itemsize < 4:
        return safe_root(R.narrow_spread(x, None, axis, keep))
    x = widened(x)
    if order == 2 and not x.dtype.is_complex:
        return safe_root(R.sum(x * x, axis, keep))
    size = E.absolute(x)
    if order == 0:
        return R.sum(E.ne(size, 0), axis, keep, dtype=size.dtype)
    if math.isinf(order):
        return R.amax(size, axis, keep, initial=None if x.size else 0) if order > 0 else R.amin(size, axis, keep)
    if order == 1:
        return R.sum(size, axis, keep)
    is_zero = E.eq(size, 0)
    powers = E.where(is_zero, 0.0 if order > 0 else math.inf, E.power(E.where(is_zero, 1, size), order))
    return safe_root(R.sum(powers, axis, keep), order)


def _matrix_norm(x: Tensor, order: float | str, rows: int, columns: int) -> Tensor:
    check.choice("the ord of a matrix norm", order, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    x = movedim(widened(x), (rows, columns), (-2, -1))
    if order == "fro":
        return vector_norm(x, 2, (-2, -1), False)
    if order == "nuc":
        return R.sum(SingularValues()(x), -1)
    sizes = SingularValues()(x) if order in (2, -2) else R.sum(E.absolute(x), -2 if order in (1, -1) else -1)
    return (R.amax if float(order) > 0 else R.amin)(sizes, -1)


def norm(
    A: Tensor, ord: float | str | None = None, dim: Axes = None, keepdim: bool = False, *, dtype: Type | None = None
) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two, as in `numpy.linalg.norm`.

    With no `ord`, it is the 2-norm of all the chosen elements.

    >>> ops.norm(Tensor([3.0, 4.0])).item()
    5.0
    """
    x = as_tensor(A) if dtype is None else E.cast(as_tensor(A), dtypes.as_dtype(dtype))
    axes = check.axes(dim, x.ndim)
    if ord is not None and len(axes) == 2:
        given = axes if dim is None else [check.axis(axis, x.ndim) for axis in check.integers("dim", dim)]
        result = _matrix_norm(x, ord, *given)
        if keepdim:
            result = reshape(result, tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)]))
    elif isinstance(ord, str) and ord != "fro":
        raise check.error(ValueError, f"ord {ord!r} needs two axes, but axes {axes} of shape {x.shape} were chosen.")
    else:
        result = vector_norm(x, 2 if ord is None or isinstance(ord, str) else ord, axes, keepdim)
    return E.cast(result, x.dtype) if x.dtype in dtypes.HALVES else result


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along an axis. Each length counts as at least `eps`."""
    a, b = as_tensor(x1), as_tensor(x2)
    shape, dtype = check.broadcast(a.shape, b.shape), dtypes.floating(dtypes.promote(a.dtype, b.dtype))
    a, b = (widened(E.broadcast(x, shape)) for x in (a, b))
    a, b = (x / clamp(vector_norm(x, 2, dim, True), eps) for x in (a, b))
    return E.cast(R.sum(a * b, dim), dtype)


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
    """Scale tensors alike, so that the 2-norm of all of them together, or else `use_norm`, is at most `clip_norm`."""
    if type(clip_norm) in (int, float) and clip_norm <= 0:
        raise check.error(ValueError, f"clip_norm must be positive, but is {clip_norm}.")
    if not _tensors(x):
        return ()
    return _scaled(x, clip_norm / E.maximum(_global_norm(x, 2) if use_norm is None else use_norm, clip_norm))


def clip_by_norm(
    x: Tensor | Sequence[Tensor], max_norm: float, norm_type: float | None = 2.0, error_if_nonfinite: bool = False
) -> Any:
    """Scale tensors alike, so that the norm of all of them together is at most `max_norm`.

    `error_if_nonfinite` reads the norm, and so leaves a graph.
    """
    total = _global_norm(x, 2.0 if norm_type is None else float(norm_type))
    if error_if_nonfinite and not isfinite(total):
        raise check.error(RuntimeError, f"the total norm is {total.item()}, so the tensors cannot be clipped.")
    return _scaled(x, clamp(max_norm / (total + 1e-6), max=1.0))


def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Any:
    """Limit a tensor, or each in a list or a tuple, to a range. Each keeps its dtype."""
    return tree.map_leaves(lambda each: E.cast(clamp(each, clip_value_min, clip_value_max), as_tensor(each).dtype), x)
