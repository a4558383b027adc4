"""Operator classes for decompositions, solves and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.primitives import elementwise as E
from sporo._core.tensor.box import Tensor
from sporo.ops import _fourier, _linalg, _math
from sporo.ops._creation import eye
from sporo.ops._joining import tril, triu
from sporo.ops._primitive import Primitive
from sporo.ops._rare_shape import adjoint, with_axes

__all__ = [
    "STFT", "Cholesky", "CholeskyInverse", "CholeskySolve", "Eig", "FFTWithSize", "Lstsq", "LuUnpack", "MatrixInverse",
    "MatrixPower", "MatrixSolve", "MatrixTriangularSolve", "Qr", "Svd",
]  # fmt: skip


class Cholesky(Primitive):
    """Calls `ops.cholesky`."""

    def __init__(self, upper: bool = False) -> None:
        self.upper = upper

    def __call__(self, input_x: Tensor) -> Tensor:
        return _linalg.cholesky(input_x, self.upper)


class CholeskyInverse(Cholesky):
    """Calls `ops.cholesky_inverse`."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return _linalg.cholesky_inverse(input_x, self.upper)


class CholeskySolve(Cholesky):
    """Calls `ops.cholesky_solve`."""

    def __call__(self, x1: Tensor, x2: Tensor) -> Tensor:  # type: ignore[override]
        return _linalg.cholesky_solve(x1, x2, self.upper)


class MatrixInverse(Primitive):
    """The inverse of each matrix, or of its adjoint."""

    def __init__(self, adjoint: bool = False) -> None:
        self.adjoint = adjoint

    def __call__(self, x: Tensor) -> Tensor:
        return _linalg.inverse(adjoint(x) if self.adjoint else x)


class MatrixSolve(MatrixInverse):
    """The y for which matrix @ y = rhs, or with `adjoint` for the matrix's adjoint."""

    def __call__(self, matrix: Tensor, rhs: Tensor) -> Tensor:  # type: ignore[override]
        return _linalg.solve(adjoint(matrix) if self.adjoint else matrix, rhs)


class MatrixTriangularSolve(MatrixSolve):
    """`MatrixSolve` for the lower or the upper triangle of the matrix."""

    def __init__(self, lower: bool = True, adjoint: bool = False) -> None:
        self.lower, self.adjoint = lower, adjoint

    def __call__(self, matrix: Tensor, rhs: Tensor) -> Tensor:  # type: ignore[override]
        return super().__call__(tril(matrix) if self.lower else triu(matrix), rhs)


class MatrixPower(Primitive):
    """Calls `ops.matrix_power`."""

    def __init__(self, n: int) -> None:
        self.n = n

    def __call__(self, x: Tensor) -> Tensor:
        return _linalg.matrix_power(x, self.n)


class Lstsq(Primitive):
    """`ops.lstsq`, with a penalty of `l2_regularizer` on the solution's squared length. `fast` has no effect."""

    def __init__(self, fast: bool = True, l2_regularizer: float = 0.0) -> None:
        self.l2_regularizer = l2_regularizer

    def __call__(self, x: Tensor, a: Tensor) -> Tensor:
        if not self.l2_regularizer:
            return _linalg.lstsq(x, a)
        return _linalg.solve(adjoint(x) @ x + self.l2_regularizer * eye(x.shape[-1], dtype=x.dtype), adjoint(x) @ a)


class LuUnpack(Primitive):
    """Calls `ops.lu_unpack`."""

    def __init__(self, unpack_data: bool = True, unpack_pivots: bool = True) -> None:
        self.unpack_data, self.unpack_pivots = unpack_data, unpack_pivots

    def __call__(self, LU_data: Tensor, LU_pivots: Tensor) -> Any:
        return _linalg.lu_unpack(LU_data, LU_pivots, self.unpack_data, self.unpack_pivots)


class Qr(Primitive):
    """Calls `ops.qr`."""

    def __init__(self, full_matrices: bool = False) -> None:
        self.full_matrices = full_matrices

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _linalg.qr(x, "complete" if self.full_matrices else "reduced")


class Svd(Primitive):
    """Calls `ops.svd`. Without `compute_uv`, u and v are one zero each."""

    def __init__(self, full_matrices: bool = False, compute_uv: bool = True) -> None:
        self.full_matrices, self.compute_uv = full_matrices, compute_uv

    def __call__(self, input: Tensor) -> tuple[Tensor, ...]:
        result = _linalg.svd(input, self.full_matrices, self.compute_uv)
        return result if self.compute_uv else (result, *[E.full((1,), 0, result.dtype)] * 2)


class Eig(Primitive):
    """Calls `ops.eig`. Without `compute_v`, the vectors are empty."""

    def __init__(self, compute_v: bool = False) -> None:
        self.compute_v = compute_v

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = _linalg.eig(x)
        return values, vectors if self.compute_v else E.full((0,), 0, vectors.dtype)


class FFTWithSize(Primitive):
    """A Fourier transform of the last `signal_ndim` axes. `signal_sizes` are the lengths of a real result."""

    def __init__(
        self,
        signal_ndim: int,
        inverse: bool,
        real: bool,
        norm: str = "backward",
        onesided: bool = True,
        signal_sizes: Sequence[int] = (),
    ) -> None:
        self.signal_ndim, self.inverse, self.real = check.choice("signal_ndim", signal_ndim, (1, 2, 3)), inverse, real
        self.norm, self.onesided, self.signal_sizes = norm, onesided, signal_sizes

    def __call__(self, x: Tensor) -> Tensor:
        side = ("output" if self.inverse else "input") if self.real and self.onesided else None
        axes, sizes = range(-self.signal_ndim, 0), self.signal_sizes or None
        result = _fourier.transform(with_axes(x, self.signal_ndim), sizes, axes, self.norm, self.inverse, side)
        return _math.real(result) if self.real and self.inverse else result


class STFT(Primitive):
    """`ops.stft` without padding."""

    def __init__(
        self, n_fft: int, hop_length: int, win_length: int, normalized: bool, onesided: bool, return_complex: bool
    ) -> None:
        self.n_fft, self.hop_length, self.win_length = n_fft, hop_length, win_length
        self.normalized, self.onesided, self.return_complex = normalized, onesided, return_complex

    def __call__(self, x: Tensor, window: Tensor) -> Tensor:
        frames, options = (self.n_fft, self.hop_length, self.win_length), (self.normalized, self.onesided)
        return _fourier.stft(x, *frames, window, False, "CONSTANT", *options, self.return_complex)
