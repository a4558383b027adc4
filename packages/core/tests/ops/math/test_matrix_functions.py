"""Bands, exponentials and products of matrices."""

import numpy as np
import pytest
from op_table import Case, assert_close, brief_table, normal
from scipy import linalg

from sporo import Tensor, ops

GAPS = np.where(np.eye(3, 5, dtype=bool) | np.eye(3, 5, 2, dtype=bool)[::-1], np.nan, normal(3, 5))


def with_two_diagonals(x, bands):
    x = x.copy()
    x[range(3), range(3)], x[range(2), range(1, 3)] = bands[1], bands[0, 1:]
    return x


def tridiagonal(above, main, below, x):
    return (np.diag(above[0, :-1], 1) + np.diag(main[0]) + np.diag(below[0, 1:], -1)) @ x


CASES = [
    Case("matrix_band_part", lambda x: ops.matrix_band_part(x, 1, 0), [(2, 3, 4)], lambda x: np.triu(np.tril(x), -1)),
    Case("matrix_set_diag", lambda x, d: ops.matrix_set_diag(x, d, (0, 1)), [(3, 3), (2, 3)], with_two_diagonals),
    Case("TridiagonalMatMul", ops.TridiagonalMatMul(), [(1, 3), (1, 3), (1, 3), (3, 2)], tridiagonal),
    Case(
        "batch_dot",
        lambda a, b: ops.batch_dot(a, b, (1, 2)),
        [(2, 3, 2), (2, 4, 3)],
        lambda a, b: np.einsum("bki,bjk->bij", a, b),
    ),
    Case("bidense", ops.bidense, [(2, 3), (2, 2), (4, 3, 2)], lambda a, b, w: np.einsum("ni,kij,nj->nk", a, w, b)),
    Case("fmin", ops.fmin, [(2, 3), (3,)], np.fmin),
    Case(
        "nanquantile",
        lambda x: ops.nanquantile(x, Tensor([0.25, 1.0]), 1, True),
        [GAPS],
        lambda x: np.nanquantile(x, [0.25, 1], 1, keepdims=True),
        is_smooth=False,
    ),
]
test_matrices = brief_table(CASES)


@pytest.mark.parametrize("size", [0.0, 1e-3, 1.0, 30.0])
def test_matrix_exp_scales_each_matrix_by_itself(size, wrap):
    x = normal(2, 3, 3) * np.reshape([size, 1], (2, 1, 1))
    for got, want in zip(wrap(ops.matrix_exp)(Tensor(x)).asnumpy(), linalg.expm(x), strict=True):
        assert_close(got, want, 1e-11)


def test_matrix_exp_has_a_gradient_and_a_limit():
    x, seed = 2 * normal(3, 3), normal(3, 3, seed=1)
    slope = ops.grad(lambda x: (ops.matrix_exp(x) * Tensor(seed)).sum())(Tensor(x))
    assert_close(slope, linalg.expm_frechet(x.T, seed)[1], 1e-10)
    assert ops.matrix_exp(Tensor(np.array([[-50.0]]))).item() == pytest.approx(np.exp(-50), rel=1e-11, abs=0)
    with pytest.raises(ValueError, match=r"more than 2 \*\* 20"):
        ops.matrix_exp(Tensor([[-1e7]]))


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("shape", [(4, 2), (4, 4), (4, 5)])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_ormqr_multiplies_by_the_whole_q(shape, transpose, imaginary):
    x, other = normal(*shape) + imaginary * normal(*shape, seed=1), normal(4, 3)
    packed, scales = map(Tensor, linalg.qr(x, mode="raw")[0])
    q = linalg.qr(x)[0].conj().T if transpose else linalg.qr(x)[0]
    assert_close(ops.ormqr(packed, scales, Tensor(other), True, transpose), q @ other, 1e-10)
    assert_close(ops.Ormqr(False, transpose)(packed, scales, Tensor(other.T)), other.T @ q, 1e-10)


def test_nanquantile_of_nothing_is_nan_and_a_nan_gets_no_gradient():
    assert np.isnan(ops.nanquantile(ops.full((2,), np.nan), 0.5).item())
    assert ops.grad(ops.nanquantile)(Tensor([3.0, np.nan, 1.0]), 0.25).tolist() == [0.25, 0, 0.75]
