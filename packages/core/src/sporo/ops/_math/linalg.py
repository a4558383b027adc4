"""Decompositions, solves and norms of matrices. Leading axes are a batch, and integers count as float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import below
from sporo._core.dispatch import primitive
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused, is_tracked
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import linalg as L
from sporo._core.primitives.gather import CheckLabels, arange, as_index
from sporo._core.primitives.host import require
from sporo._core.primitives.shape import reshape, stop_gradient
from sporo._core.primitives.shape import swap_last_axes as transposed
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec, check_room
from sporo._core.tensor.value import Array
from sporo.ops._arrays import creation
from sporo.ops._arrays.creation import eye
from sporo.ops._arrays.diagonals import tril, triu
from sporo.ops._arrays.joining import cat
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.shape import adjoint, permute
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math import norms, reductions
from sporo.ops._math.complex_numbers import conj
from sporo.ops._math.logic import isfinite
from sporo.ops._math.norms import norm
from sporo.ops._math.precision import converted, promoted, real_type
from sporo.ops._math.reductions import Axes, cumprod, widened
from sporo.ops._math.rounding import eps

__all__ = [
    "Cholesky", "CholeskyInverse", "CholeskySolve", "ConjugateTranspose", "Eig", "EuclideanNorm", "Geqrf",
    "LogMatrixDeterminant", "Lstsq", "LuSolve", "LuUnpack", "MatrixDeterminant", "MatrixExp", "MatrixInverse",
    "MatrixPower", "MatrixSolve", "MatrixSolveLs", "MatrixTriangularSolve", "NuclearNorm", "Orgqr", "Ormqr", "Qr",
    "Svd", "TridiagonalMatMul", "cholesky", "cholesky_inverse", "cholesky_solve", "cond", "det", "eig", "eigvals",
    "geqrf", "inverse", "log_matrix_determinant", "logdet", "lstsq", "lu_solve", "lu_unpack", "matrix_determinant",
    "matrix_exp", "matrix_norm", "matrix_power", "matrix_solve", "orgqr", "ormqr", "pinv", "qr", "slogdet", "svd",
    "vander", "vector_norm",
]  # fmt: skip

_SINGULAR = "the matrix is singular; lstsq and pinv take such a one."


def _matrices(data: Tensor, square: bool = False) -> Tensor:
    x = as_tensor(data)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise check.error(ValueError, f"needs {'square ' * square}matrices, not shape {x.shape}.")
    return E.cast(x, dtypes.floating(x.dtype))


def _adjoint(x: Tensor) -> Tensor:
    return conj(transposed(x))


def _checked(result: Tensor, problem: str, *operands: Tensor) -> Tensor:
    """Finite operands must give a finite result."""
    is_fine = reductions.all(isfinite(result))
    for each in operands:
        is_fine = is_fine | ~reductions.all(isfinite(each))
    require(is_fine, problem)
    return result


def _system(a: Tensor, b: Tensor, square: bool) -> list[Tensor]:
    a, b = _matrices(a, square), _matrices(b)
    if a.shape[-2] != b.shape[-2]:
        raise check.error(ValueError, f"a matrix of shape {a.shape} and right sides {b.shape} must have as many rows.")
    return promoted(a, b)


@fused
def solve(a: Tensor, b: Tensor, triangle: str | None = None) -> Tensor:
    """The y for which a @ y = b. With a `triangle`, "lower" or "upper", only that one of `a` is read."""
    a, b = _system(a, b, square=True)
    a = a if triangle is None else tril(a) if triangle == "lower" else triu(a)
    solver = L.Solve() if triangle is None else L.Triangular(triangle == "lower")
    return _checked(solver(a, b), _SINGULAR, a, b)


@fused
def inverse(input: Tensor) -> Tensor:
    """The inverse. A singular matrix is a ValueError.

    >>> ops.inverse(Tensor([[2.0, 0.0], [0.0, 4.0]])).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    x = _matrices(input, square=True)
    return solve(x, L.identity_like(x))


class MatrixInverse(Primitive):
    """The inverse of each matrix, or of its adjoint."""

    def __init__(self, adjoint: bool = False) -> None:
        self.adjoint = adjoint

    def __call__(self, x: Tensor) -> Tensor:
        return inverse(adjoint(x) if self.adjoint else x)


class MatrixSolve(MatrixInverse):
    """The y for which matrix @ y = rhs, or with `adjoint` for the matrix's adjoint."""

    def __call__(self, matrix: Tensor, rhs: Tensor) -> Tensor:  # type: ignore[override]
        return solve(adjoint(matrix) if self.adjoint else matrix, rhs)


class MatrixTriangularSolve(MatrixSolve):
    """`MatrixSolve` for the lower or the upper triangle of the matrix."""

    def __init__(self, lower: bool = True, adjoint: bool = False) -> None:
        self.lower, self.adjoint = lower, adjoint

    def __call__(self, matrix: Tensor, rhs: Tensor) -> Tensor:  # type: ignore[override]
        triangle = "lower" if bool(self.lower) != bool(self.adjoint) else "upper"
        return solve(adjoint(matrix) if self.adjoint else matrix, rhs, triangle)


@fused
def det(input: Tensor) -> Tensor:
    """The determinant. Its gradient is right for a singular matrix too."""
    return L.Determinant()(_matrices(input, square=True))


class MatrixDeterminant(Primitive):
    __call__ = staticmethod(det)


@fused
def slogdet(input: Tensor) -> tuple[Tensor, Tensor]:
    """The sign of the determinant, and the logarithm of its magnitude."""
    sign, size = L.LogDeterminant()(_matrices(input, square=True))
    return sign, size


class LogMatrixDeterminant(Primitive):
    __call__ = staticmethod(slogdet)


@fused
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, which is NaN where that is negative."""
    sign, size = slogdet(input)
    return size + E.log(E.where(E.eq(sign, 0), 1, stop_gradient(sign)))


@fused
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` copies of a matrix, or for a negative `n` of its inverse."""
    n = check.integer("n", n)
    _matrices(input, square=True)
    base, result = inverse(input) if n < 0 else as_tensor(input), None
    dtype, base = base.dtype, E.cast(base, dtypes.widened(base.dtype))
    for place, bit in enumerate(reversed(f"{abs(n):b}")):
        base = base @ base if place else base
        if bit == "1":
            result = base if result is None else result @ base
    return E.full(base.shape, L.identity_like(base) if result is None else result, dtype)


class MatrixPower(Primitive, calls=matrix_power):
    def __init__(self, n: int) -> None:
        self.n = n

    def __call__(self, x: Tensor) -> Tensor:
        return matrix_power(x, self.n)


@fused
def cholesky(input_x: Tensor, upper: bool = False) -> Tensor:
    """The triangular L for which L @ L.T is a symmetric positive definite matrix, or with `upper` its transpose."""
    x = _matrices(input_x, square=True)
    lower = _checked(L.Cholesky()(_adjoint(x) if upper else x), "the matrix is not positive definite.", x)
    return _adjoint(lower) if upper else lower


class Cholesky(Primitive, calls=cholesky):
    def __init__(self, upper: bool = False) -> None:
        self.upper = upper

    def __call__(self, input_x: Tensor) -> Tensor:
        return cholesky(input_x, self.upper)


@fused
def cholesky_inverse(input_x: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, given its Cholesky factor."""
    x = _matrices(input_x, square=True)
    lower = tril(widened(_adjoint(x) if upper else x))
    root = L.LowerInverse()(lower)
    return E.cast(_checked(_adjoint(root) @ root, _SINGULAR, lower), x.dtype)


class CholeskyInverse(Cholesky, calls=cholesky_inverse):
    def __call__(self, input_x: Tensor) -> Tensor:
        return cholesky_inverse(input_x, self.upper)


@fused
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The y for which A @ y = input, given A's Cholesky factor `input2`."""
    factor, b = _system(input2, input, square=True)
    lower = widened(_adjoint(factor) if upper else factor)
    return E.cast(solve(_adjoint(lower), solve(lower, b, "lower"), "upper"), b.dtype)


class CholeskySolve(Cholesky, calls=cholesky_solve):
    def __call__(self, x1: Tensor, x2: Tensor) -> Tensor:  # type: ignore[override]
        return cholesky_solve(x1, x2, self.upper)


def _row_exchanges(pivots: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The permutation matrix, as Bool, of LAPACK's pivots, which count from 1."""
    pivots, size = as_index(as_tensor(pivots)), shape[-2]
    if pivots.shape != (*shape[:-2], min(shape[-2:])):
        raise check.error(ValueError, f"pivots of shape {pivots.shape} do not suit factors of shape {shape}.")
    pivots, places = CheckLabels(size)(pivots - 1), E.broadcast(arange(size), shape[:-1])
    for row in range(pivots.shape[-1]):
        other = pivots[..., row : row + 1]
        places = E.where(E.eq(places, row), other, E.where(E.eq(places, other), row, places))
    return E.eq(reshape(places, (*places.shape, 1)), arange(size))


def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """P, L and U from a packed LU factorisation. Those that are not asked for are None."""
    x, rank = as_tensor(LU_data), min(_matrices(LU_data).shape[-2:])
    exchanges = E.cast(_row_exchanges(LU_pivots, x.shape), x.dtype) if unpack_pivots else None
    if not unpack_data:
        return exchanges, None, None
    return exchanges, tril(x[..., :rank], -1) + eye(x.shape[-2], rank, x.dtype), triu(x[..., :rank, :])


class LuUnpack(Primitive, calls=lu_unpack):
    def __init__(self, unpack_data: bool = True, unpack_pivots: bool = True) -> None:
        self.unpack_data, self.unpack_pivots = unpack_data, unpack_pivots

    def __call__(self, LU_data: Tensor, LU_pivots: Tensor) -> Any:
        return lu_unpack(LU_data, LU_pivots, self.unpack_data, self.unpack_pivots)


@fused
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """The y for which A @ y = b, given A's packed LU factorisation."""
    packed, b = _system(LU_data, b, square=True)
    parts: Any = lu_unpack(widened(packed), LU_pivots)
    exchanged = transposed(parts[0]) @ widened(b)
    return E.cast(solve(parts[2], solve(parts[1], exchanged, "lower"), "upper"), b.dtype)


class LuSolve(Primitive):
    __call__ = staticmethod(lu_solve)


@fused
def geqrf(input: Tensor) -> tuple[Tensor, Tensor]:
    """A packed QR factorisation: R, with Householder vectors below its diagonal, and their scales."""
    dtype = real_type(input)
    packed, scales = L.Reflections()(widened(_matrices(input)))
    return E.cast(packed, dtype), E.cast(scales, dtype)


class Geqrf(Primitive):
    __call__ = staticmethod(geqrf)


def _reflected(packed: Tensor, scales: Tensor, columns: int) -> Tensor:
    """The first columns of the product of Householder reflections."""
    x, size, count = widened(packed), packed.shape[-2], scales.shape[-1]
    vectors = tril(x[..., :count], -1) + eye(size, count, x.dtype)
    return E.cast(L.Reflected(columns)(vectors, L.as_row(widened(scales))), packed.dtype)


@fused
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """The orthonormal Q of what `geqrf` returned."""
    x, scales = promoted(_matrices(input), input2)
    if scales.shape[:-1] != x.shape[:-2] or not scales.ndim or not scales.shape[-1] <= x.shape[-1] <= x.shape[-2]:
        raise check.error(ValueError, f"shapes {x.shape} and {scales.shape} are not (m, n) and (k,), m >= n >= k.")
    return _reflected(x, scales, x.shape[-1])


class Orgqr(Primitive):
    __call__ = staticmethod(orgqr)


def _completed(columns: Tensor) -> Tensor:
    """Orthonormal columns, and more of them up to a square matrix."""
    size, rank = columns.shape[-2:]
    return columns if size == rank else cat([columns, _reflected(*geqrf(columns), size)[..., rank:]], -1)


class CompleteQr(primitive.Primitive):
    """A square Q with its R, from one factorisation where the steps take two."""

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        return Spec((*x.shape[:-1], x.shape[-2]), x.dtype), x.in_c_order()

    def reference(self, xp: primitive.ArrayModule, x: Array) -> tuple[Array, ...]:
        return L.complete_qr(xp, x)

    def decompose(self, x: Tensor) -> tuple[Tensor, Tensor]:
        q, r = L.Orthogonalize()(x)
        return _completed(q), pad(r, (0, 0, 0, x.shape[-2] - r.shape[-2]))


@fused
def qr(input: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Q with orthonormal columns and an upper triangular R. With "complete", Q is square; with "r", it is empty."""
    x = _matrices(input)
    if check.choice("mode", mode, ("reduced", "complete", "r")) == "complete":
        is_one_step = below(L.FEW, x.shape[-1]) and not is_tracked(x)  # the steps have kernels, and gradient rules
        q, r = CompleteQr()(x) if is_one_step else CompleteQr().decompose(x)
        return q, r
    q, r = L.Orthogonalize()(x)
    return E.full((0,), 0, x.dtype) if mode == "r" else q, r


class Qr(Primitive, calls=qr):
    def __init__(self, full_matrices: bool = False) -> None:
        self.full_matrices = full_matrices

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return qr(x, "complete" if self.full_matrices else "reduced")


@fused
def svd(input: Tensor, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """The singular values s, largest first, and then u and v for which the input is u @ diag(s) @ v.T."""
    x = _matrices(input)
    if not compute_uv:
        return L.singular_values(x)
    values, u, vt = L.Singular()(x)
    return (values, _completed(u), _completed(_adjoint(vt))) if full_matrices else (values, u, _adjoint(vt))


class Svd(Primitive, calls=svd):
    """Without `compute_uv`, u and v are one zero each."""

    def __init__(self, full_matrices: bool = False, compute_uv: bool = True) -> None:
        self.full_matrices, self.compute_uv = full_matrices, compute_uv

    def __call__(self, input: Tensor) -> tuple[Tensor, ...]:
        result = svd(input, self.full_matrices, self.compute_uv)
        return result if self.compute_uv else (result, *[E.full((1,), 0, result.dtype)] * 2)


@fused
def pinv(x: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    """The pseudo-inverse. Singular values up to max(atol, rtol * the largest) count as zero.

    With neither, `rtol` is the longer side times the dtype's `eps`. With `hermitian`, the lower triangle is read.
    """
    given = _matrices(x, square=hermitian)
    x = widened(tril(given) + _adjoint(tril(given, -1)) if hermitian else given)
    dtype = dtypes.float64 if x.dtype in (dtypes.float64, dtypes.complex128) else dtypes.float32
    atol = converted(0 if atol is None else atol, dtype)
    rtol = eps(atol) * max(x.shape[-2:]) * E.le(atol, 0) if rtol is None else converted(rtol, dtype)
    return E.cast(L.Truncated()(x, L.as_factor(atol), L.as_factor(rtol)), given.dtype)


@fused
def lstsq(input: Tensor, A: Tensor) -> Tensor:
    """The shortest y that brings input @ y nearest to `A`."""
    a, b = _system(input, A, square=False)
    matrix, sides = widened(a), widened(b)
    if below(L.FEW, a.shape[-1]) and not (is_tracked(matrix) or is_tracked(sides)):
        return E.cast(L.LeastSquares()(matrix, sides), a.dtype)
    return E.cast(pinv(matrix) @ sides, a.dtype)


class Lstsq(Primitive):
    """`ops.lstsq`, with a penalty of `l2_regularizer` on the solution's squared length. `fast` has no effect."""

    def __init__(self, fast: bool = True, l2_regularizer: float = 0.0) -> None:
        self.l2_regularizer = l2_regularizer

    def __call__(self, x: Tensor, a: Tensor) -> Tensor:
        if not self.l2_regularizer:
            return lstsq(x, a)
        return solve(adjoint(x) @ x + self.l2_regularizer * eye(x.shape[-1], dtype=x.dtype), adjoint(x) @ a)


def eig(A: Tensor) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues, and the right eigenvectors as columns. Only the values have a gradient."""
    values, vectors = L.Eigen()(widened(_matrices(A, square=True)))
    return values, vectors


class Eig(Primitive, calls=eig):
    """Without `compute_v`, the vectors are empty."""

    def __init__(self, compute_v: bool = False) -> None:
        self.compute_v = compute_v

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = eig(x)
        return values, vectors if self.compute_v else E.full((0,), 0, vectors.dtype)


@fused
def eigvals(A: Tensor) -> Tensor:
    """The complex eigenvalues."""
    x = widened(_matrices(A, square=True))
    return L.Eigen()(x)[0] if is_tracked(x) else L.Eigenvalues()(x)


@fused
def vector_norm(
    x: Tensor, ord: float = 2, axis: Axes = None, keepdims: bool = False, *, dtype: Type | None = None
) -> Tensor:
    """The norm of the chosen elements as one vector."""
    x = as_tensor(x) if dtype is None else E.cast(as_tensor(x), dtypes.as_dtype(dtype))
    if not isinstance(ord, int | float):
        raise check.error(TypeError, f"ord must be a number, not {ord!r}.")
    length = norms.vector_norm(x, ord, axis, keepdims)
    return E.cast(length, x.dtype) if x.dtype in dtypes.HALVES else length


@fused
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    axis: Sequence[int] = (-2, -1),
    keepdims: bool = False,
    *,
    dtype: Type | None = None,
) -> Tensor:
    """A norm over two axes: "fro", "nuc", 1, 2, inf or their negatives."""
    if len(check.axes(axis, _matrices(A).ndim)) != 2:
        raise check.error(ValueError, f"axis must be two axes, but is {axis}.")
    return norm(A, ord, axis, keepdims, dtype=dtype)


@fused
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number in a matrix norm, by default the 2-norm. That of a singular matrix is infinite."""
    given = _matrices(A, square=p not in (None, 2, -2))
    x = widened(given)
    if p is None or p in (2, -2):
        number = matrix_norm(x, p or 2) / matrix_norm(x, -float(p or 2))
    else:
        number = matrix_norm(x, p) * matrix_norm(L.inverse_of(x), p)
    number = E.where(E.ne(number, number) & reductions.all(isfinite(x), (-2, -1)), math.inf, number)
    return E.cast(number, given.dtype) if given.dtype in dtypes.HALVES else number


@fused
def vander(x: Tensor, N: int | None = None) -> Tensor:
    """For each element of a vector, a row of its powers from N - 1 down to 0. Integers give int64."""
    x = as_tensor(x)
    if x.ndim != 1:
        raise check.error(ValueError, f"needs a vector, not shape {x.shape}.")
    count = len(x) if N is None else check.integer("N", N, minimum=0)
    check_room((len(x), count), x.dtype)
    factors = E.where(creation.arange(count) > 0, reshape(x, (len(x), 1)), True)
    return cumprod(factors, 1).flip([1])


@fused
def triangular_solve(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    """The y for which A @ y = b, or with `transpose` A.T @ y = b, and a copy of `A` with the batch axes of y.

    Only the upper triangle of `A` is read, or without `upper` the lower. With `unitriangular`, its diagonal is 1.

    >>> Tensor([[5.0], [4.0]]).triangular_solve(Tensor([[1.0, 2.0], [9.0, 2.0]]))[0].tolist()
    [[1.0], [2.0]]
    """
    a = _matrices(A, square=True)
    matrix = E.where(eye(a.shape[-1], dtype=dtypes.bool_), 1, a) if unitriangular else a
    y = solve(transposed(matrix) if transpose else matrix, b, "upper" if bool(upper) != bool(transpose) else "lower")
    return y, E.full((*y.shape[:-2], *a.shape[-2:]), a, a.dtype)


def matrix_solve(matrix: Tensor, rhs: Tensor, adjoint: bool = False) -> Tensor:
    """The y for which matrix @ y = rhs, or with `adjoint` for the matrix's adjoint.

    >>> ops.matrix_solve(Tensor([[2.0, 0.0], [0.0, 4.0]]), ops.ones((2, 1))).tolist()
    [[0.5], [0.25]]
    """
    return MatrixSolve(adjoint)(matrix, rhs)


class MatrixSolveLs(Primitive):
    """The least-squares solution, with a penalty on its squared length that only counts if `fast` is set.

    >>> ops.MatrixSolveLs()(Tensor([[1.0], [1.0]]), Tensor([[2.0], [4.0]]), 1.0).tolist()
    [[2.0]]
    """

    def __init__(self, fast: bool = True) -> None:
        self.fast = check.flag("fast", fast)

    def __call__(self, matrix: Tensor, rhs: Tensor, l2_regularizer: float | Tensor) -> Tensor:
        penalty = check.non_negative("l2_regularizer", float(l2_regularizer)) if self.fast else 0.0
        return Lstsq(l2_regularizer=penalty)(matrix, rhs)


matrix_determinant = det
log_matrix_determinant = slogdet
_HALVINGS = 20


@fused
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each matrix: I + A + A @ A / 2 + ... No column's magnitudes may add up to more than 2 ** 20.

    >>> ops.matrix_exp(Tensor([[0.0, 3.0], [0.0, 0.0]])).tolist()
    [[1.0, 3.0], [0.0, 1.0]]
    """
    given = _matrices(input, square=True)
    x = widened(given)
    size = stop_gradient(reductions.amax(reductions.sum(abs(x), -2, True), -1, True))
    require(~(size > 2**_HALVINGS), f"a column's magnitudes add up to more than 2 ** {_HALVINGS}.")
    halvings = E.where(size > 1, E.ceil(E.log(E.maximum(size, 1)) / math.log(2)), 0)
    small = x / 2**halvings
    # Taylor's series to the 19th power, four terms at a time, so that it takes seven products.
    square = small @ small
    powers, fourth = (L.identity_like(x), small, square, square @ small), square @ square
    blocks = [sum(each / math.factorial(first + k) for k, each in enumerate(powers)) for first in range(0, 20, 4)]
    result: Any = blocks.pop()
    for block in reversed(blocks):
        result = block + fourth @ result
    for done in range(_HALVINGS):  # each matrix is squared as often as it was halved
        base = E.where(done < halvings, result, 0)
        result = E.where(done < halvings, base @ base, result)
    return E.cast(result, given.dtype)


class MatrixExp(Primitive):
    __call__ = staticmethod(matrix_exp)


@fused
def ormqr(input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Q @ other, or without `left` other @ Q, for the square Q of what `geqrf` returned. `transpose` takes its adjoint.

    >>> x = Tensor([[3.0], [4.0]])
    >>> ops.ormqr(*ops.geqrf(x), x, transpose=True).abs().round().tolist()
    [[5.0], [0.0]]
    """
    if not left:
        return _adjoint(ormqr(input, tau, _adjoint(_matrices(other)), True, not transpose))
    x, b = _system(input, other, square=False)
    if not tau.ndim or tau.shape[:-1] != x.shape[:-2] or tau.shape[-1] > min(x.shape[-2:]):
        raise check.error(ValueError, f"shapes {x.shape} and {tau.shape} are not (m, n) and (k,), with k <= m and n.")
    count, scales = tau.shape[-1], widened(conj(tau) if transpose else tau)[..., None]
    vectors = tril(widened(x)[..., :count], -1) + eye(x.shape[-2], count, widened(x).dtype)
    # Q is I - V T V^H for a triangular T, so Q itself is never formed.
    overlaps = _adjoint(vectors) @ vectors
    system = L.identity_like(overlaps) + scales * (tril(overlaps, -1) if transpose else triu(overlaps, 1))
    weights = solve(system, scales * (_adjoint(vectors) @ widened(b)), "lower" if transpose else "upper")
    return E.cast(widened(b) - vectors @ weights, b.dtype)


class Ormqr(Primitive, calls=ormqr):
    def __init__(self, left: bool = True, transpose: bool = False) -> None:
        self.left, self.transpose = left, transpose

    def __call__(self, x: Tensor, tau: Tensor, other: Tensor) -> Tensor:
        return ormqr(x, tau, other, self.left, self.transpose)


class NuclearNorm(Primitive):
    """The sum of the singular values over two axes, by default the last two.

    >>> ops.NuclearNorm()(Tensor([[2.0, 0.0], [0.0, -3.0]])).item()
    5.0
    """

    def __init__(self, dim: Sequence[int] | None = None, keepdim: bool = False) -> None:
        self.dim, self.keepdim = (-2, -1) if dim is None else dim, keepdim

    def __call__(self, x: Tensor) -> Tensor:
        return matrix_norm(x, "nuc", self.dim, self.keepdim)


class EuclideanNorm(Primitive):
    """The root of the sum of squared magnitudes along the axes, in the input's dtype.

    >>> ops.EuclideanNorm()(Tensor([[3.0, 4.0]]), [1]).tolist()
    [5.0]
    """

    def __init__(self, keep_dims: bool = False) -> None:
        self.keep_dims = keep_dims

    def __call__(self, x: Tensor, axes: Any) -> Tensor:
        wide = E.cast(x, dtypes.float64) if dtypes.is_integer(x.dtype) else x
        return E.cast(vector_norm(wide, 2, check.integers("axes", axes), self.keep_dims), x.dtype)


class TridiagonalMatMul(Primitive):
    """The product of a tridiagonal matrix and `rhs` (..., m, n). Each diagonal is (..., 1, m).

    The last item of `superdiag` and the first of `subdiag` lie outside the matrix.

    >>> ops.TridiagonalMatMul()(Tensor([[2, 0]]), Tensor([[1, 1]]), Tensor([[0, 3]]), Tensor([[1], [10]])).tolist()
    [[21], [13]]
    """

    def __call__(self, superdiag: Tensor, maindiag: Tensor, subdiag: Tensor, rhs: Tensor) -> Tensor:
        wanted = (*_matrices(rhs).shape[:-2], 1, rhs.shape[-2])
        if not superdiag.shape == maindiag.shape == subdiag.shape == wanted:
            raise check.error(ValueError, f"for rhs of shape {rhs.shape}, each diagonal must have shape {wanted}.")
        above = transposed(superdiag)[..., :-1, :] * rhs[..., 1:, :]
        beneath = transposed(subdiag)[..., 1:, :] * rhs[..., :-1, :]
        return transposed(maindiag) * rhs + pad(above, (0, 0, 0, 1)) + pad(beneath, (0, 0, 1, 0))


class ConjugateTranspose(Primitive):
    """The complex conjugate, with its axes in the order `perm`.

    >>> ops.ConjugateTranspose()(Tensor([[1 + 2j, 3 + 4j]]), (1, 0)).tolist()
    [[(1-2j)], [(3-4j)]]
    """

    def __call__(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        return conj(permute(x, perm))
