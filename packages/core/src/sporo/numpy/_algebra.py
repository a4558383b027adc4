"""Products, polynomials and calculus, with NumPy's signatures. A polynomial's highest coefficient comes first."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.base import check
from sporo._core.dispatch.fusing import fused
from sporo._core.tensor import dtypes
from sporo.common._tensor.tensor import Tensor
from sporo.numpy._arrays import arange, as_dtype, asarray, concatenate, finished, promoted_arrays
from sporo.ops._arrays.shape import with_axes
from sporo.ops._math.precision import polynomial
from sporo.ops._math.reductions import Axes

__all__ = [
    "convolve", "correlate", "cross", "diff", "dot", "ediff1d", "gradient", "inner", "interp", "kron", "matmul",
    "multi_dot", "norm", "outer", "polyadd", "polyder", "polyint", "polymul", "polysub", "polyval", "trace", "trapz",
]  # fmt: skip


def matmul(x1: Any, x2: Any, dtype: Any = None) -> Tensor:
    """The matrix product."""
    return finished(ops.matmul(*promoted_arrays([x1, x2])), dtype)


@fused
def dot(a: Any, b: Any) -> Tensor:
    """Sum over a's last axis and b's last but one. With a 0-d operand, it is the plain product."""
    left, right = promoted_arrays([a, b])
    return ops.dot(left, right) if left.ndim and right.ndim else left * right


@fused
def multi_dot(arrays: Any) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. The first and the last may be vectors."""
    parts = promoted_arrays(arrays)
    if len(parts) < 2 or any(x.ndim != 2 for x in parts[1:-1]) or {parts[0].ndim, parts[-1].ndim} - {1, 2}:
        raise check.error(ValueError, f"needs two or more matrices, not shapes {[x.shape for x in parts]}.")
    sizes = [parts[0].size // max(parts[0].shape[-1], 1), *[len(x) for x in parts[1:]], (*parts[-1].shape, 1)[1]]

    @functools.cache
    def best(start: int, stop: int) -> tuple[int, int]:
        """The least cost of a run of the chain, and where to cut it."""
        cuts = range(start + 1, stop)
        costs = [best(start, at)[0] + best(at, stop)[0] + sizes[start] * sizes[at] * sizes[stop] for at in cuts]
        return min(zip(costs, cuts, strict=True), default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        cut = best(start, stop)[1]
        return parts[start] if cut == start else product(start, cut) @ product(cut, stop)

    return product(0, len(parts))


@fused
def inner(a: Any, b: Any) -> Tensor:
    """Sum products over the last axis of both."""
    return ops.inner(asarray(a), asarray(b))


@fused
def outer(a: Any, b: Any) -> Tensor:
    """The matrix of the products of each pair from two flattened arrays."""
    return ops.outer(asarray(a).ravel(), asarray(b).ravel())


@fused
def kron(a: Any, b: Any) -> Tensor:
    """The Kronecker product."""
    return ops.kron(asarray(a), asarray(b))


@fused
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    """The cross product of vectors of 2 or 3 elements. That of two in the plane is a number."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    u, v = ops.movedim(with_axes(asarray(a), 1), axisa, -1), ops.movedim(with_axes(asarray(b), 1), axisb, -1)
    if {u.shape[-1], v.shape[-1]} - {2, 3}:
        raise check.error(ValueError, f"needs vectors of 2 or 3 elements, not {u.shape[-1]} and {v.shape[-1]}.")
    result = ops.cross(ops.pad(u, (0, 3 - u.shape[-1])), ops.pad(v, (0, 3 - v.shape[-1])), -1)
    return result[..., 2] if u.shape[-1] == v.shape[-1] == 2 else ops.movedim(result, -1, axisc)


@fused
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum of a diagonal of two axes."""
    return asarray(a).trace(offset, axis1, axis2, as_dtype(dtype))


@fused
def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two."""
    return ops.norm(asarray(x), ord, axis, keepdims)


def _vectors(*arrays: Any) -> list[Tensor]:
    vectors = list(ops.atleast_1d(promoted_arrays(arrays)))
    if any(x.ndim > 1 or not x.size for x in vectors):
        raise check.error(ValueError, f"needs vectors with elements, not shapes {[x.shape for x in vectors]}.")
    return vectors


@fused
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """The convolution of two vectors: "full", the "same" length as the longer, or "valid" where they overlap wholly."""
    short, long = sorted(_vectors(a, v), key=len)
    reach = len(short) - 1
    margins = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    padded = ops.pad(long, margins[check.choice("mode", mode, margins)])
    if long.dtype.is_floating_point:
        return ops.conv1d(padded[None, None], short.flip([0])[None, None])[0, 0]
    return ops.reduce_sum(
        ops.gather(padded, arange(len(padded) - reach)[:, None] + arange(reach, -1, -1), 0) * short, 1
    )


@fused
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    """The cross-correlation of two vectors, with the modes of `convolve`. That of integers is float32."""
    a, v = (x.astype(dtypes.floating(x.dtype)) for x in _vectors(a, v))
    if len(a) < len(v):
        return convolve(a.flip([0]), v.conj(), mode).flip([0])
    return convolve(a, v.conj().flip([0]), mode)


def polyadd(a1: Any, a2: Any) -> Tensor:
    """The sum of two polynomials."""
    a, b = _vectors(a1, a2)
    return ops.pad(a, (max(len(b) - len(a), 0), 0)) + ops.pad(b, (max(len(a) - len(b), 0), 0))


def polysub(a1: Any, a2: Any) -> Tensor:
    """The difference of two polynomials."""
    return polyadd(a1, -asarray(a2))


def polymul(a1: Any, a2: Any) -> Tensor:
    """The product of two polynomials."""
    return convolve(a1, a2)


@fused
def polyval(p: Any, x: Any) -> Tensor:
    """A polynomial's value at each point."""
    x = asarray(x)
    return polynomial([*list(asarray(p))[::-1], ops.zeros_like(x)], x)


def polyder(p: Any, m: int = 1) -> Tensor:
    """A polynomial's m-th derivative."""
    (x,) = _vectors(p)
    for _ in range(min(check.integer("m", m, minimum=0), len(x))):
        x = x[:-1] * arange(len(x) - 1, 0, -1, x.dtype)
    return x


def polyint(p: Any, m: int = 1, k: Any = None) -> Tensor:
    """A polynomial's m-th integral. `k` holds the constant of each step, or one for all."""
    (x,), constants = _vectors(p), asarray(0 if k is None else k).ravel()
    if len(constants) != 1 and len(constants) < check.integer("m", m, minimum=0):
        raise check.error(ValueError, f"k needs one constant or {m}, not {len(constants)}.")
    for step in range(m):
        x = concatenate([x / arange(len(x), 0, -1), constants[step % len(constants)][None]])
    return x


@fused
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The differences of neighbours, taken `n` times, after joining values to both ends."""
    return ops.diff(asarray(a), n, axis, *[None if each is None else asarray(each) for each in (prepend, append)])


@fused
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    """The differences of neighbours in the flat array, with values joined to both ends."""
    parts = to_begin, ops.diff(asarray(ary).ravel()), to_end
    return concatenate([each for each in parts if each is not None], None)


@fused
def trapz(y: Any, x: Any = None, dx: float = 1.0, axis: int = -1) -> Tensor:
    """The integral along an axis by the trapezoid rule."""
    return ops.trapz(asarray(y), None if x is None else asarray(x), dx=dx, dim=axis)


def _slopes(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis: of the parabola through each three neighbours, or at an edge perhaps of the line."""
    steps, size = asarray(spacing, f.dtype), f.shape[-1]
    if size <= check.choice("edge_order", edge_order, (1, 2)) or steps.shape not in ((), (size,)):
        raise check.error(ValueError, f"an axis of size {size} is too short, or does not suit {steps.shape} points.")
    steps = ops.diff(steps) if steps.ndim else steps.broadcast_to((size - 1,))
    lines = ops.diff(f) / steps
    bends = ops.diff(lines) / (steps[1:] + steps[:-1])
    first, last = lines[..., :1], lines[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return ops.cat([first, lines[..., :-1] + bends * steps[:-1], last], -1)


def gradient(f: Any, *varargs: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    """The slopes along each axis, by central differences. Spacings are one for all axes, or a number or points each."""
    x = asarray(f)
    x, axes = x.astype(dtypes.floating(x.dtype)), range(x.ndim) if axis is None else check.integers("axis", axis)
    spacings = (varargs or (1,)) * len(axes) if len(varargs) < 2 and not np.ndim((*varargs, 1)[0]) else varargs
    if len(spacings) != len(axes):
        raise check.error(TypeError, f"{len(axes)} axes need one spacing or as many, not {len(varargs)}.")
    slopes = [
        _slopes(x.movedim(at, -1), each, edge_order).movedim(-1, at) for at, each in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else slopes


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    """Linear interpolation of the values `fp` at the rising points `xp`. Beyond them, it is `left` and `right`."""
    (x, points, values), _ = promoted_arrays([x, xp, fp]), _vectors(xp, fp)
    if points.shape != values.shape:
        raise check.error(ValueError, f"xp has shape {points.shape}, but fp has shape {values.shape}.")
    low = ops.clamp(ops.searchsorted(points, x, right=True) - 1, 0)
    high = ops.clamp(low + 1, max=len(points) - 1)
    gap = points[high] - points[low]
    result = values[low] + (values[high] - values[low]) * ((x - points[low]) / ops.where(gap == 0, 1, gap))
    result = ops.where(x < points[0], values[0] if left is None else left, result)
    return ops.where(x > points[-1], values[-1] if right is None else right, result)
