"""The factors of small matrices, against LAPACK."""

import numpy as np
import pytest
from kernel_tools import run

from sporo import _native

both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


def computed(operation, inputs, *shapes, count=0):
    x = inputs[0]
    kernel = _native.factors(operation, x.dtype.name, *x.shape, count)
    return run(kernel, inputs, *[(shape, x.dtype) for shape in shapes])


def check(operation, inputs, *expected, count=0):
    found = computed(operation, inputs, *[each.shape for each in expected], count=count)
    tolerance = 3e-7 if inputs[0].dtype == np.float32 else 1e-11
    for ours, theirs in zip(found if len(expected) > 1 else [found], expected, strict=True):
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, err_msg=operation)


def minors(x):
    size, result = x.shape[-1], np.empty(x.shape)
    for i, j in np.ndindex(size, size):
        result[:, i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(x, i, 1), j, 2))
    return result


@both_dtypes
@pytest.mark.parametrize(("batch", "size"), [(1, 1), (3, 2), (200, 5), (2, 17), (1, 48), (0, 3), (2, 0)])
def test_square_matrices(batch, size, dtype):
    rng = np.random.default_rng(size)
    a, b = (rng.standard_normal((batch, size, columns)).astype(dtype) for columns in (size, 7))
    wide = np.float64(a)
    check("solve", [a, b], np.linalg.solve(wide, b), count=7)
    check("determinant", [a], np.linalg.det(wide))
    check("log_determinant", [a], *np.linalg.slogdet(wide))
    check("cofactors", [a], np.linalg.det(wide)[:, None, None] * np.linalg.inv(wide).mT)
    definite = a @ a.mT + np.eye(size, dtype=dtype)
    check("cholesky", [np.tril(definite)], np.linalg.cholesky(np.float64(definite)))


@both_dtypes
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 9, 4), (3, 4, 9), (100, 5, 5), (1, 301, 3), (2, 0, 3), (2, 3, 0)])
def test_reflections(shape, dtype):
    a = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    a[1:2, :, :1], a[2:3] = 0, np.triu(a[2:3])  # these need no reflection
    packed, scales = np.linalg.qr(np.float64(a), "raw")
    check("reflections", [a], packed.mT, scales)
    check("orthogonalize", [a], *np.linalg.qr(np.float64(a)))
    vectors = np.tril(packed.mT[..., : min(shape[1:])], -1) + np.eye(shape[1], min(shape[1:]))
    complete = np.linalg.qr(np.float64(a), "complete")[0]
    check("reflected", [vectors.astype(dtype), scales.astype(dtype)], complete, count=shape[1])


@both_dtypes
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 9, 4), (3, 4, 9), (200, 5, 5), (2, 16, 16), (2, 0, 3), (1, 255, 1)])
@pytest.mark.parametrize("is_whole", [False, True])
def test_singular_values_and_pseudo_inverses(shape, dtype, is_whole):
    a = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    a = a.round() if is_whole else a  # with ties, and with lower ranks
    a[1:2], a[2:100, -1:] = 0, a[2:100, :1]
    check("singular_values", [a], np.linalg.svd(np.float64(a), compute_uv=False))
    u, s, vt = np.linalg.svd(np.float64(a), full_matrices=False)
    for atol, rtol in [(0, 1e-5), (1.23, 0), (0.1, 0.37)]:
        inverted = np.divide(1, s, where=s > np.maximum(atol, rtol * s[:, :1]), out=np.zeros_like(s))
        tolerances = [np.full(len(a), each, dtype) for each in (atol, rtol)]
        check("truncated", [a, *tolerances], vt.mT * inverted[:, None] @ u.mT)


def test_cofactors_of_every_rank_and_with_tied_pivots():
    a = np.float64(np.random.default_rng(0).integers(-1, 2, (500, 4, 4)))
    a[:100, :, 1], a[50:200, 3] = 0, a[50:200, 0]
    assert set(np.linalg.matrix_rank(a)) >= {2, 3, 4}
    check("cofactors", [a], minors(a))


def test_a_matrix_without_a_result_spoils_only_itself():
    a = np.array([[[1, 2], [2, 4]], [[0, 1], [np.nan, 1]], [[4, 0], [0, 1]]])
    nans = np.full((2, 2, 2), np.nan)
    check("solve", [a, np.ones((3, 2, 2))], np.r_[nans, [[[0.25, 0.25], [1, 1]]]], count=2)
    check("cholesky", [a], np.r_[nans, [[[2, 0], [0, 1]]]])
    check("determinant", [a], np.array([0, np.nan, 4]))
    check("log_determinant", [a], np.array([0, np.nan, 1]), np.array([-np.inf, np.nan, np.log(4)]))
    check("singular_values", [a], np.array([[5, 0], [np.nan, np.nan], [4, 1]]))
    check("truncated", [a[1:], np.zeros(2), np.zeros(2)], np.r_[nans[:1], [[[0.25, 0], [0, 1]]]])
    check("cofactors", [a[1:]], np.r_[nans[:1], [[[1, 0], [0, 4]]]])
    check("orthogonalize", [a[1:]], np.r_[nans[:1], [np.eye(2)]], np.r_[nans[:1], a[2:]])


def test_rounding_does_not_hide_that_a_matrix_is_singular():
    check("determinant", [np.arange(1.0, 10).reshape(1, 3, 3)], np.zeros(1))
    check("determinant", [np.array([[[1, 1], [1, 1 + 2**-52]]])], np.array([2**-52]))
    scaled = np.array([[[1, 2, 3, 0], [4, 5, 6, 0], [7, 8, 9, 1], [0, 0, 1e-30, 0]]])
    check("determinant", [scaled], np.array([3e-30]))


@pytest.mark.parametrize("size", [3, 8, 48])
def test_a_dependent_row_is_found_at_any_scale(size):
    rng = np.random.default_rng(size)
    a = np.float64(rng.integers(-99, 99, (20, size, size)))
    a[:, 0] = 3 * a[:, 1] - a[:, -1]
    a *= 2.0 ** rng.integers(-900, 900, (20, 1, 1))
    check("log_determinant", [a], np.zeros(20), np.full(20, -np.inf))
    check("solve", [a, a], np.full(a.shape, np.nan), count=size)


@pytest.mark.parametrize("size", [30, 48])
def test_an_ill_conditioned_matrix_is_not_singular(size):
    points, b = np.linspace(0, 1, size), np.ones((1, size, 1))
    a = np.exp(-(np.subtract.outer(points, points) ** 2))[None]
    assert np.isfinite(computed("log_determinant", [a], (1,), (1,))[1]).all()
    np.testing.assert_allclose(a @ computed("solve", [a, b], b.shape, count=1), b, 1e-5)


def test_huge_and_tiny_numbers_do_not_overflow_on_the_way():
    check("determinant", [np.diag([1e200, 1e200, 1e-200, 1e-200])[None]], np.ones(1))
    for scale in (1e200, 1e-200):
        a = np.random.default_rng(0).standard_normal((1, 4, 3)) * scale
        check("orthogonalize", [a], *np.linalg.qr(a))
        check("singular_values", [a], np.linalg.svd(a, compute_uv=False))
        check("truncated", [a, np.zeros(1), np.zeros(1)], np.linalg.pinv(a))
    np.testing.assert_allclose(computed("singular_values", [np.diag([1, 1e-200])[None]], (2,)), [1, 1e-200])
