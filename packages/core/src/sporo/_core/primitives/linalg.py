"""Matrix decompositions and solves, for batches. Only some have kernels, and only for small real matrices.

Where a matrix has no result, because it is singular or not finite, the result is NaN. The ops then say why.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import constant
from sporo._core.dispatch.fusing import is_tracked
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive
from sporo._core.primitives.elementwise import absolute, broadcast, cast, eq, full, full_like, maximum, sqrt, where
from sporo._core.primitives.gather import arange
from sporo._core.primitives.matmul import matmul
from sporo._core.primitives.shape import Concat, reshape, slice_axis
from sporo._core.primitives.shape import swap_last_axes as transposed
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array

FEW = 32  # rows, up to which the calls of NumPy cost more than a quicker method saves
_SAFE = 1e-6  # a singular value of this share of the largest is no artefact of rounding


def _if_finite(xp: ArrayModule, x: Array, function: Callable[[Array], Any]) -> tuple[Array, ...]:
    """LAPACK may fail or hang on NaN, so such a matrix is replaced, and its results are NaN."""
    if xp is np and np.isfinite(x).all():  # a GPU would have to wait for the answer
        return tuple(function(x))
    is_finite = xp.isfinite(x).all((-2, -1))
    results = function(xp.where(is_finite[..., None, None], x, 0))
    return tuple([xp.where(is_finite[(..., *[None] * (y.ndim - is_finite.ndim))], y, xp.nan) for y in results])


def _real_only(x: Tensor) -> None:
    if x.dtype.is_complex:
        raise check.error(TypeError, f"this decomposition has no gradient for {x.dtype} matrices.")


def as_row(vectors: Tensor) -> Tensor:
    return reshape(vectors, (*vectors.shape[:-1], 1, vectors.shape[-1]))


def as_factor(numbers: Tensor) -> Tensor:
    """One number for each matrix, ready to broadcast against them."""
    return reshape(numbers, (*numbers.shape, 1, 1))


def _places(x: Tensor) -> tuple[Tensor, Tensor]:
    """The number of each row and of each column, ready to broadcast."""
    return reshape(arange(x.shape[-2]), (x.shape[-2], 1)), arange(x.shape[-1])


def identity_like(x: Tensor) -> Tensor:
    return broadcast(cast(eq(*_places(x)), x.dtype), x.shape)


def inverse_of(x: Tensor) -> Tensor:
    return Solve()(x, identity_like(x))


class SingularValues(Primitive):
    """Of each matrix, largest first."""

    dims = "*..->*."
    stored_as = ("SingularValues",)

    def infer(self, x: Spec) -> Spec:
        return Spec((*x.shape[:-2], min(x.shape[-2:])), absolute.infer(x).dtype)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return _if_finite(xp, x, lambda x: [xp.linalg.svd(x, compute_uv=False)])[0]

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return Singular().vjp((grad, None, None), tuple(Singular()(x)), x)


class SingularVectors(Primitive):
    """U and V^H of the thin decomposition."""

    dims = "*..->*..,*.."
    stored_as = ("SingularVectors",)

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        *batch, rows, columns = x.shape
        rank = min(rows, columns)
        return Spec((*batch, rows, rank), x.dtype), Spec((*batch, rank, columns), x.dtype)

    def reference(self, xp: ArrayModule, x: Array) -> tuple[Array, ...]:
        return _if_finite(xp, x, lambda x: xp.linalg.svd(x, full_matrices=False)[::2])

    def vjp(self, grads: tuple[Tensor | None, ...], out: tuple[Tensor, Tensor], x: Tensor) -> Gradients:
        return Singular().vjp((None, *grads), (SingularValues()(x), *out), x)


class Singular(Primitive):
    """The singular values, U and V^H from one decomposition."""

    dims = "*..->*.,*..,*.."

    def infer(self, x: Spec) -> tuple[Spec, Spec, Spec]:
        return SingularValues().infer(x), *SingularVectors().infer(x)

    def reference(self, xp: ArrayModule, x: Array) -> tuple[Array, ...]:
        u, s, vt = _if_finite(xp, x, lambda x: xp.linalg.svd(x, full_matrices=False))
        return s, u, vt

    def decompose(self, x: Tensor) -> tuple[Tensor, ...]:
        return SingularValues()(x), *SingularVectors()(x)

    def vjp(self, grads: tuple[Tensor | None, ...], out: tuple[Tensor, ...], x: Tensor) -> Gradients:
        """Vectors of equal singular values are not determined, and their turning counts for nothing."""
        _real_only(x)
        s, u, vt = as_row(out[0]), *out[1:]
        stretched = 0 if grads[0] is None else u * as_row(grads[0])
        if grads[1] is None and grads[2] is None:
            return (matmul(stretched, vt),)
        of_u, of_vt = (full_like(y, 0) if grad is None else grad for grad, y in zip(grads[1:], (u, vt), strict=True))
        left, right = matmul(transposed(u), of_u), matmul(of_vt, transposed(vt))
        turns = (left - transposed(left)) * s + transposed(s) * (transposed(right) - right)
        inside = stretched + matmul(u, turns * _reciprocal(s * s - transposed(s * s)))
        beyond_u, beyond_v = of_u - matmul(u, left), of_vt - matmul(right, vt)
        return (matmul(inside + beyond_u * _reciprocal(s), vt) + matmul(u * _reciprocal(s), beyond_v),)


def singular_values(x: Tensor) -> Tensor:
    """Their gradient needs the vectors, so under a tape one decomposition gives both."""
    return Singular()(x)[0] if is_tracked(x) else SingularValues()(x)


def _reciprocal(x: Tensor) -> Tensor:
    return where(eq(x, 0), 0, 1 / where(eq(x, 0), 1, x))


class PseudoInverse(Primitive):
    """Singular values up to a cutoff, of shape (..., 1, 1), count as zero."""

    dims = "*..,*..->*.."
    stored_as = ("PseudoInverse",)

    def infer(self, x: Spec, cutoff: Spec) -> Spec:
        return Spec((*check.broadcast(x.shape[:-2], cutoff.shape[:-2]), x.shape[-1], x.shape[-2]), x.dtype)

    def reference(self, xp: ArrayModule, x: Array, cutoff: Array) -> Array:
        return Truncated().reference(xp, x, cutoff, 0)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, cutoff: Tensor) -> Gradients:
        _real_only(x)
        back, turned = transposed(out), transposed(grad)
        left, right = matmul(matmul(turned, out), back), matmul(back, matmul(out, turned))
        beyond = left - matmul(x, matmul(out, left)) + right - matmul(matmul(right, out), x)
        return beyond - matmul(matmul(back, grad), back), None


class Truncated(Primitive):
    """The pseudo-inverse whose cutoff is max(atol, rtol * the largest singular value). Both have shape (..., 1, 1)."""

    dims = "*..,*..,*..->*.."

    def infer(self, x: Spec, atol: Spec, rtol: Spec) -> Spec:
        return Spec((*check.broadcast(x.shape[:-2], atol.shape[:-2], rtol.shape[:-2]), *x.shape[:-3:-1]), x.dtype)

    def reference(self, xp: ArrayModule, x: Array, atol: Array, rtol: Array | float) -> Array:
        if min(x.shape[-2:]) > FEW // 2:
            inverse = _full_rank_inverse(xp, x)
            largest, smallest = _length(xp, x), 1 / _length(xp, inverse)  # these bound the singular values
            if (smallest > xp.maximum(atol, largest * xp.maximum(rtol, _SAFE))).all():
                return inverse
        s, u, vt = Singular().reference(xp, x)
        s = s[..., None, :]
        inverted = xp.where(s > xp.maximum(atol, rtol * s[..., :1]), 1 / s, 0)
        return (vt.conj().swapaxes(-1, -2) * inverted) @ u.conj().swapaxes(-1, -2)

    def decompose(self, x: Tensor, atol: Tensor, rtol: Tensor) -> Tensor:
        values = as_row(SingularValues()(x))
        largest = values[..., :1] if values.size else 0
        return PseudoInverse()(x, maximum(atol, rtol * largest))

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, atol: Tensor, rtol: Tensor) -> Gradients:
        return *PseudoInverse().vjp(grad, out, x, atol), None


class LeastSquares(Primitive):
    """The shortest y that brings a @ y nearest to b."""

    dims = "*..,*..->*.."

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec((*check.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-1], b.shape[-1]), a.dtype)

    def reference(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        """The normal equations square the condition number. Double precision has room for that if it is below 1e4."""
        (rows, columns), rtol = a.shape[-2:], np.finfo(a.dtype).eps * max(a.shape[-2:])
        if a.dtype == np.float32 and rows >= columns:
            turned = a.swapaxes(-1, -2).astype(np.float64)
            gram = turned @ turned.swapaxes(-1, -2)
            least = max(rtol, 1e-4) ** 2 * xp.trace(gram, 0, -2, -1)[..., None, None]  # of the eigenvalues that will do
            if xp.isfinite(Cholesky().reference(xp, gram - least * xp.eye(columns))).all():
                return Solve().reference(xp, gram, turned @ b)
        return Truncated().reference(xp, a, xp.zeros(()), rtol) @ b

    def decompose(self, a: Tensor, b: Tensor) -> Tensor:
        real = absolute.infer(spec_of(a)).dtype
        rtol = full((1, 1), float(np.finfo(dtypes.numpy_type(real)).eps), real) * max(a.shape[-2:])
        return matmul(Truncated()(a, full((1, 1), 0, real), rtol), b)


def _length(xp: ArrayModule, x: Array) -> Array:
    return xp.linalg.norm(x, axis=(-2, -1), keepdims=True)


def _full_rank_inverse(xp: ArrayModule, x: Array) -> Array:
    """The pseudo-inverse, far sooner than from singular values. Unless the rank is full, it is huge or NaN."""
    rows, columns = x.shape[-2:]
    if rows < columns:
        return _full_rank_inverse(xp, x.swapaxes(-1, -2)).swapaxes(-1, -2)
    if rows == columns:
        return Solve().reference(xp, x, xp.eye(rows, dtype=x.dtype))
    q, r = Orthogonalize().reference(xp, x)
    return Triangular(False).reference(xp, r, q.conj().swapaxes(-1, -2))


class Solve(Primitive):
    """The y for which a @ y = b."""

    dims = "*..,*..->*.."
    stored_as = ("Solve",)

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec((*check.broadcast(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), a.dtype)

    def reference(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        if a.shape[:-2] != b.shape[:-2]:
            batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            a, b = xp.broadcast_to(a, batch + a.shape[-2:]), xp.broadcast_to(b, batch + b.shape[-2:])
        try:
            return xp.linalg.solve(a, b)
        except np.linalg.LinAlgError:
            if a.ndim == 2:
                return xp.full(b.shape, xp.nan, a.dtype)
        # cuSOLVER also fails at a pivot that is NaN.
        fails = ~(xp.linalg.slogdet(a)[1] > -xp.inf)[..., None, None]
        return xp.where(fails, xp.nan, xp.linalg.solve(xp.where(fails, xp.eye(a.shape[-1], dtype=a.dtype), a), b))

    def vjp(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Gradients:
        of_b = self(transposed(a), grad)
        return lambda: -matmul(of_b, transposed(out)), of_b


class Triangular(Primitive):
    """`Solve` for a matrix that holds zeros above its diagonal, or unless `is_lower` below it."""

    is_lower: bool

    dims = "*..,*..->*.."

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Solve().infer(a, b)

    def reference(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        """NumPy has no such solver. By halves, nearly all the work is in products."""
        size = a.shape[-1]
        is_whole = xp is not np or size <= FEW
        if is_whole and self.is_lower:  # `Solve` exchanges no rows of an upper triangle, and so loses no digits
            return Triangular(False).reference(xp, a[..., ::-1, ::-1], b[..., ::-1, :].copy())[..., ::-1, :].copy()
        if xp is not np or (is_whole and b.shape[-1] <= size):
            return Solve().reference(xp, a, b)
        if is_whole:
            return _full_rank_inverse(xp, a) @ b
        return xp.concatenate(self.in_halves(functools.partial(self.reference, xp), a, b), -2)

    def in_halves(self, solve: Callable[[Any, Any], Any], a: Any, b: Any) -> tuple[Any, ...]:
        """The top and the bottom of the result, from `solve` on two smaller triangles. For arrays or tensors."""
        middle, order = a.shape[-1] // 2, 1 if self.is_lower else -1
        first, second = (slice(middle), slice(middle, None))[::order]
        known = solve(a[..., first, first], b[..., first, :])
        return (known, solve(a[..., second, second], b[..., second, :] - a[..., second, first] @ known))[::order]

    def decompose(self, a: Tensor, b: Tensor) -> Tensor:
        return Solve()(a, b)

    def vjp(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Gradients:
        of_b = Triangular(not self.is_lower)(transposed(a), grad)
        return lambda: -matmul(of_b, transposed(out)), of_b


class LowerInverse(Primitive):
    """The inverse of a matrix that holds zeros above its diagonal. It has such zeros too, which the CPU skips."""

    dims = "*..->*.."

    def infer(self, a: Spec) -> Spec:
        return Solve().infer(a, a)

    def decompose(self, a: Tensor) -> Tensor:
        return Triangular(True)(a, identity_like(a))

    def vjp(self, grad: Tensor, out: Tensor, a: Tensor) -> Gradients:
        return (-matmul(matmul(transposed(out), grad), transposed(out)),)


class Determinant(Primitive):
    dims = "*..->*"
    stored_as = ("Determinant",)

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape[:-2], x.dtype)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return xp.linalg.det(x)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        _real_only(x)
        return (as_factor(grad) * Cofactors()(x),)


class Cofactors(Primitive):
    """The determinant's gradient. A matrix that is nearly singular takes it from its singular values."""

    dims = "*..->*.."
    stored_as = ("Cofactors",)

    def infer(self, x: Spec) -> Spec:
        return x.in_c_order()

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        x = x.astype(xp.promote_types(x.dtype, xp.float64))
        inverse = _full_rank_inverse(xp, x)
        if (_length(xp, x) * _length(xp, inverse) < 1 / _SAFE).all():
            return xp.linalg.det(x)[..., None, None] * inverse.swapaxes(-1, -2)
        u, s, vt = _if_finite(xp, x, xp.linalg.svd)
        others = xp.where(xp.eye(s.shape[-1], dtype=bool), 1, s[..., None]).prod(-2, keepdims=True)
        return xp.sign(xp.linalg.det(u @ vt))[..., None, None] * (u * others) @ vt

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        back = transposed(inverse_of(x))
        return (as_factor((grad * out).sum((-2, -1))) * back - matmul(matmul(out, transposed(grad)), back),)


class LogDeterminant(Primitive):
    """The sign of the determinant, and the logarithm of its magnitude."""

    dims = "*..->*,*"
    stored_as = ("LogDeterminant",)

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        return Spec(x.shape[:-2], x.dtype), Spec(x.shape[:-2], absolute.infer(x).dtype)

    def reference(self, xp: ArrayModule, x: Array) -> tuple[Array, ...]:
        return tuple(xp.linalg.slogdet(x))

    def vjp(self, grads: tuple[Tensor | None, ...], out: tuple[Tensor, Tensor], x: Tensor) -> Gradients:
        _real_only(x)
        return (None if grads[1] is None else as_factor(grads[1]) * transposed(inverse_of(x)),)


def _lower_part(x: Tensor, diagonal: float) -> Tensor:
    rows, columns = _places(x)
    return x * cast(where(eq(rows, columns), diagonal, rows > columns), x.dtype)


class Cholesky(Primitive):
    """The lower factor of a symmetric matrix. Its gradient is symmetric."""

    dims = "*..->*.."
    stored_as = ("Cholesky",)

    def infer(self, x: Spec) -> Spec:
        return x.in_c_order()

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        try:
            return xp.linalg.cholesky(x)
        except np.linalg.LinAlgError:
            return xp.full_like(x, xp.nan)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        _real_only(x)
        upper = transposed(out)
        whole = Triangular(False)(upper, transposed(Triangular(False)(upper, _lower_part(matmul(upper, grad), 0.5))))
        return ((whole + transposed(whole)) / 2,)


def _suits_panels(xp: ArrayModule, x: Array) -> bool:
    """NumPy factors float32 in double precision. By panels, most of the work is in products, which stay in float32."""
    return xp is np and x.dtype == np.float32 and min(x.shape[-2:]) > 2 * FEW


def _by_panels(x: Array) -> tuple[Array, Array, list[tuple[int, Array, Array]]]:
    """What `Reflections` gives, and each panel's start with the V and T of its reflections, I - V T V'."""
    packed, scales, panels = x.copy(), np.empty((*x.shape[:-2], min(x.shape[-2:])), x.dtype), []
    for start in range(0, scales.shape[-1], FEW):
        stop = min(start + FEW, scales.shape[-1])
        panel, rest = packed[..., start:, start:stop], packed[..., start:, stop:]
        panel[...], scales[..., start:stop] = Reflections().reference(np, panel)
        vectors = np.tril(panel, -1) + np.eye(*panel.shape[-2:], dtype=x.dtype)
        mixing = _mixed(np, vectors, scales[..., None, start:stop], np.eye(stop - start, dtype=x.dtype))
        rest -= vectors @ (mixing.swapaxes(-1, -2) @ (vectors.swapaxes(-1, -2) @ rest))
        panels.append((start, vectors, mixing))
    return packed, scales, panels


def _qr_by_panels(x: Array, is_complete: bool = False) -> tuple[Array, Array]:
    packed, scales, panels = _by_panels(x)
    count = x.shape[-2] if is_complete else scales.shape[-1]
    q = np.zeros((*x.shape[:-1], count), x.dtype) + np.eye(x.shape[-2], count, dtype=x.dtype)
    for start, vectors, mixing in reversed(panels):
        corner = q[..., start:, start:]
        corner -= vectors @ (mixing @ (vectors.swapaxes(-1, -2) @ corner))
    return q, np.triu(packed[..., :count, :])


def complete_qr(xp: ArrayModule, x: Array) -> tuple[Array, ...]:
    return _if_finite(xp, x, lambda x: _qr_by_panels(x, True) if _suits_panels(xp, x) else xp.linalg.qr(x, "complete"))


def _mixed(xp: ArrayModule, vectors: Array, scales: Array, x: Array) -> Array:
    """T @ x, where all the reflections together are I - V T V'. T solves a triangular system."""
    scales, overlaps = scales.swapaxes(-1, -2), xp.triu(vectors.conj().swapaxes(-1, -2) @ vectors, 1)
    return Triangular(False).reference(xp, xp.eye(vectors.shape[-1], dtype=x.dtype) + scales * overlaps, scales * x)


class Orthogonalize(Primitive):
    """Q and R of the thin decomposition."""

    dims = "*..->*..,*.."
    stored_as = ("Orthogonalize",)

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        return SingularVectors().infer(x)

    def reference(self, xp: ArrayModule, x: Array) -> tuple[Array, ...]:
        return _if_finite(xp, x, _qr_by_panels if _suits_panels(xp, x) else xp.linalg.qr)

    def vjp(self, grads: tuple[Tensor | None, ...], out: tuple[Tensor, Tensor], x: Tensor) -> Gradients:
        _real_only(x)
        (q, r), last = out, x.ndim - 1
        of_q, of_r = (full_like(y, 0) if grad is None else grad for grad, y in zip(grads, out, strict=True))
        square, rest = range(q.shape[-1]), range(q.shape[-1], x.shape[-1])  # a wide matrix has more columns
        of_rest, r, of_r = slice_axis(of_r, last, rest), slice_axis(r, last, square), slice_axis(of_r, last, square)
        of_q = of_q + matmul(slice_axis(x, last, rest), transposed(of_rest))
        lower = _lower_part(matmul(r, transposed(of_r)) - matmul(transposed(of_q), q), 0.5)
        of_square = transposed(Triangular(False)(r, transposed(of_q + matmul(q, lower + transposed(lower)))))
        return (Concat(last)(of_square, matmul(q, of_rest)),)


class Reflections(Primitive):
    """Householder's QR decomposition as LAPACK packs it: R with the vectors below its diagonal, and their scales."""

    dims = "*..->*..,*."

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        return x.in_c_order(), SingularValues().infer(x)

    def reference(self, xp: ArrayModule, x: Array) -> tuple[Array, ...]:
        if _suits_panels(xp, x):
            return _by_panels(x)[:2]
        packed, scales = xp.linalg.qr(x, "raw")
        return packed.swapaxes(-1, -2), scales

    def decompose(self, x: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = _places(x)
        scales = [full((*x.shape[:-2], 0), 0, x.dtype)]
        for k in range(min(x.shape[-2:])):
            head, below = x[..., k : k + 1, k : k + 1], where(rows > k, x[..., k : k + 1], 0)
            rest = (below * below).sum(-2, keepdims=True)
            is_done = eq(rest, 0)
            length = sqrt(where(is_done, 1, head * head + rest))
            pivot = where(is_done, head, where(head < 0, length, -length))
            scale = where(is_done, 0, 1 - head / where(is_done, 1, pivot))
            vector = where(eq(rows, k), 1, below / where(is_done, 1, head - pivot))
            packed = where(rows < k, x, where(eq(rows, k), pivot, vector))
            reflected = x - scale * vector * matmul(transposed(vector), x)
            x = where(columns > k, reflected, where(eq(columns, k), packed, x))
            scales.append(scale[..., 0])
        return x, Concat(x.ndim - 2)(*scales)


class Reflected(Primitive):
    """The first columns of the product of the reflections I - scale * v v', for each column v and a row of scales."""

    columns: int

    dims = "*..,*..->*.."

    def infer(self, vectors: Spec, scales: Spec) -> Spec:
        return Spec(
            (*check.broadcast(vectors.shape[:-2], scales.shape[:-2]), vectors.shape[-2], self.columns), vectors.dtype
        )

    def reference(self, xp: ArrayModule, vectors: Array, scales: Array) -> Array:
        mixed = _mixed(xp, vectors, scales, vectors.conj().swapaxes(-1, -2)[..., : self.columns])
        return xp.eye(vectors.shape[-2], self.columns, dtype=vectors.dtype) - vectors @ mixed

    def decompose(self, vectors: Tensor, scales: Tensor) -> Tensor:
        size = vectors.shape[-2]
        q = broadcast(constant(np.eye(size, self.columns), vectors.dtype), (*vectors.shape[:-1], self.columns))
        for k in reversed(range(scales.shape[-1])):
            vector = vectors[..., k : k + 1]
            q = q - scales[..., k : k + 1] * vector * matmul(transposed(vector).conj(), q)
        return q


class Eigen(Primitive):
    """The complex eigenvalues of a general matrix, and its right eigenvectors as columns of length 1."""

    dims = "*..->*.,*.."
    stored_as = ("Eigen",)

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        dtype = dtypes.promote(x.dtype, dtypes.complex64)
        return Spec(x.shape[:-1], dtype), Spec(x.shape, dtype)

    def reference(self, xp: ArrayModule, x: Array) -> tuple[Array, ...]:
        return _if_finite(xp, x, xp.linalg.eig)

    def vjp(self, grads: tuple[Tensor | None, ...], out: tuple[Tensor, Tensor], x: Tensor) -> Gradients:
        if grads[0] is None or grads[1] is not None:
            raise check.error(NotImplementedError, "eigenvectors have no gradient here; only eigenvalues do.")
        vectors = transposed(out[1])
        return (cast(Solve()(vectors, transposed(as_row(grads[0])) * vectors), x.dtype),)


class Eigenvalues(Primitive):
    """Those of `Eigen`, for a caller that needs no vectors and no gradient."""

    dims = "*..->*."

    def infer(self, x: Spec) -> Spec:
        return Eigen().infer(x)[0]

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        return _if_finite(xp, x, lambda x: [xp.linalg.eigvals(x)])[0]

    def decompose(self, x: Tensor) -> Tensor:
        return Eigen()(x)[0]
