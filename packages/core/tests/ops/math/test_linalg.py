"""Decompositions, solves and distances."""

import numpy as np
import pytest
from op_table import Case, assert_close, brief_table, normal
from scipy import linalg
from scipy.spatial import distance

import sporo as ms
from sporo import Tensor, ops
from sporo._core.primitives.linalg import Solve

REGULAR = normal(2, 2, 2) / 2 + 2 * np.eye(2)
SQUARE, TALL, WIDE, V = normal(3, 3) / 2 + 2 * np.eye(3), normal(3, 2), normal(2, 3), (3,)
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])
PACKED, PIVOTS = linalg.lu_factor(SQUARE[[2, 0, 1]])
PIVOTS = np.int32(PIVOTS + 1)
LOWER = np.tril(SQUARE)


def gram(x):
    return x @ x.swapaxes(-1, -2)


def svd_without_signs(s, u, v):
    return s, u * u, v * v


def numpy_svd(x, full):
    u, s, vt = np.linalg.svd(x, full)
    return svd_without_signs(s, u, vt.T)


def unpacked(packed, pivots):
    order = np.arange(3)
    for row, other in enumerate(pivots - 1):
        order[[row, other]] = order[[other, row]]
    return np.eye(3)[:, order], np.tril(packed, -1) + np.eye(3), np.triu(packed)


def renormed(x):
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return x * np.minimum(1, 1 / lengths)


CASES = [
    Case("inverse", ops.inverse, [REGULAR], np.linalg.inv),
    Case("det", ops.det, [REGULAR], np.linalg.det),
    Case("slogdet", ops.slogdet, [-SQUARE], lambda x: tuple(np.linalg.slogdet(x))),
    Case("logdet", ops.logdet, [REGULAR], lambda x: np.log(np.linalg.det(x))),
    *[
        Case(
            f"matrix_power {n}",
            lambda x, n=n: ops.matrix_power(x, n),
            [REGULAR],
            lambda x, n=n: np.linalg.matrix_power(x, n),
        )
        for n in (0, 5, -2)
    ],
    Case("solve", ops.MatrixSolve(True), [REGULAR, (2, 1)], lambda a, b: np.linalg.solve(a.swapaxes(1, 2), b)),
    Case("triangular solve", ops.MatrixTriangularSolve(False), [SQUARE, TALL], linalg.solve_triangular),
    Case("cholesky", lambda x: ops.cholesky(gram(x)), [REGULAR], lambda x: np.linalg.cholesky(gram(x))),
    Case("cholesky upper", lambda x: ops.cholesky(gram(x), True), [SQUARE], lambda x: linalg.cholesky(gram(x))),
    Case("cholesky_solve", ops.cholesky_solve, [TALL, SQUARE], lambda b, x: linalg.cho_solve((x, True), b)),
    Case("cholesky_inverse", lambda x: ops.cholesky_inverse(x, True), [LOWER.T], lambda x: np.linalg.inv(x.T @ x)),
    Case("lu_unpack", ops.lu_unpack, [PACKED, PIVOTS], unpacked),
    Case("lu_solve", ops.lu_solve, [TALL, PACKED, PIVOTS], lambda b, x, p: linalg.lu_solve((x, p - 1), b)),
    Case("geqrf tall", ops.geqrf, [TALL], lambda x: linalg.qr(x, mode="raw")[0]),
    Case("geqrf wide", ops.geqrf, [WIDE], lambda x: linalg.qr(x, mode="raw")[0]),
    Case("orgqr", lambda x: ops.orgqr(*ops.geqrf(x)), [TALL], lambda x: np.linalg.qr(x)[0]),
    Case("qr tall", ops.qr, [TALL], lambda x: tuple(np.linalg.qr(x))),
    Case("qr wide", ops.qr, [WIDE], lambda x: tuple(np.linalg.qr(x))),
    Case("qr complete", lambda x: ops.qr(x, "complete"), [TALL], lambda x: tuple(np.linalg.qr(x, "complete"))),
    Case("svd tall", lambda x: svd_without_signs(*ops.svd(x)), [TALL], lambda x: numpy_svd(x, False)),
    Case("svd wide full", lambda x: svd_without_signs(*ops.svd(x, True)), [WIDE], lambda x: numpy_svd(x, True)),
    Case("singular values", lambda x: ops.svd(x, compute_uv=False), [REGULAR], lambda x: np.linalg.svd(x)[1]),
    Case("pinv tall", ops.pinv, [TALL], np.linalg.pinv),
    Case("pinv of equal singular values", ops.pinv, [np.eye(2, 3)], np.linalg.pinv),
    Case(
        "pinv hermitian", lambda x: ops.pinv(x, hermitian=True), [SQUARE], lambda x: np.linalg.pinv(x, hermitian=True)
    ),
    Case("lstsq", ops.lstsq, [TALL, (3, 1)], lambda a, b: np.linalg.lstsq(a, b)[0]),
    Case(
        "ridge",
        ops.Lstsq(True, 4.0),
        [TALL, (3, 1)],
        lambda a, b: np.linalg.lstsq(np.r_[a, 2 * np.eye(2)], np.r_[b, [[0], [0]]])[0],
    ),
    Case("cond", ops.cond, [REGULAR], np.linalg.cond),
    Case("cond 1", lambda x: ops.cond(x, 1), [REGULAR], lambda x: np.linalg.cond(x, 1)),
    Case("vector_norm", lambda x: ops.vector_norm(x, 3), [TALL], lambda x: np.linalg.norm(x.ravel(), 3)),
    Case("matrix_norm", lambda x: ops.matrix_norm(x, "nuc"), [REGULAR], lambda x: np.linalg.norm(x, "nuc", (1, 2))),
    Case("dist", lambda x, y: ops.dist(x, y, 1), [WIDE, V], lambda x, y: abs(x - y).sum()),
    Case("cdist", ops.cdist, [TALL, (2, 2)], distance.cdist),
    Case("pdist", lambda x: ops.pdist(x, 3), [TALL], lambda x: distance.pdist(x, "minkowski", p=3)),
    Case("renorm", lambda x: ops.renorm(x, 2, 0, 1), [np.array([[0.1, 0.2], [3, -4]])], renormed),
]
test_brief_table = brief_table(CASES)


def test_eigenvalues_and_their_gradient():
    x = Tensor(normal(2, 3, 3))
    values, vectors = ops.eig(x)
    assert_close(x.astype(ms.complex128) @ vectors, vectors * values[:, None])
    assert_close(ms.grad(lambda x: (ops.eigvals(x) ** 2).sum().real())(x), 2 * x.mT)  # that sum is the trace of x @ x
    with pytest.raises(NotImplementedError, match="eigenvectors"):
        ms.grad(lambda x: ops.eig(x)[1].abs())(x)


def test_a_singular_matrix_has_a_determinant_with_a_gradient_and_a_pseudo_inverse():
    cofactors = [[4, 4, -4], [-2, -2, 2], [0, 0, 0]]
    assert_close(ms.grad(ops.det)(Tensor(SINGULAR)), np.array(cofactors))
    assert_close(ops.pinv(Tensor(SINGULAR)), np.linalg.pinv(SINGULAR))
    assert_close(ops.pinv(Tensor(SINGULAR), atol=2.0), linalg.pinv(SINGULAR, atol=2.0))
    assert ops.cond(Tensor(SINGULAR), "fro").item() == np.inf
    assert ops.logdet(Tensor(SINGULAR)).item() == -np.inf


def test_complex_matrices():
    z = SQUARE + 1j * normal(3, 3, seed=1)
    for name, theirs in [("inverse", np.linalg.inv), ("det", np.linalg.det), ("pinv", np.linalg.pinv)]:
        assert_close(getattr(ops, name)(Tensor(z)), theirs(z))
    factor = ops.cholesky(Tensor(z @ z.conj().T), upper=True)
    assert_close(factor.H @ factor, z @ z.conj().T)
    s, u, v = ops.svd(Tensor(z))
    assert_close(u * s @ v.H, z)


@pytest.mark.parametrize(
    ("function", "words"), [(ops.inverse, "inverse: .*singular"), (ops.cholesky, "positive definite")]
)
@pytest.mark.filterwarnings("error")
def test_a_matrix_without_a_result_is_an_error(function, words, wrap):
    with pytest.raises(ValueError, match=words):
        wrap(function)(Tensor([[1.0, 2.0], [2.0, 4.0]]))
    assert np.isnan(wrap(function)(ops.full((2, 2), np.nan)).asnumpy()).any()


@pytest.mark.parametrize("size", [2, 49])
def test_a_singular_matrix_spoils_no_other_of_its_batch(size):
    diagonal = np.r_[np.inf, [2.0] * (size - 1)]
    solved = Solve()(Tensor(np.stack([np.diag(diagonal), np.zeros((size, size))])), ops.ones((size, 1), ms.float64))
    assert_close(solved[..., 0], np.stack([1 / diagonal, np.full(size, np.nan)]))


def test_equal_rows_have_a_distance_with_a_zero_gradient():
    assert ms.grad(lambda x: ops.cdist(x, x))(ops.ones((2, 2))).tolist() == [[0, 0], [0, 0]]


def test_cdist_in_blocks(monkeypatch):
    monkeypatch.setattr("sporo._core.primitives.geometry._MOST_PAIRS", 12)
    assert_close(
        ops.cdist(Tensor(normal(5, 2)), Tensor(TALL), 3.0), distance.cdist(normal(5, 2), TALL, "minkowski", p=3)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(2, 70, 70), (90, 50), (50, 90)], ids=str)
@pytest.mark.parametrize("rank", [None, 40])
def test_pseudo_inverses_of_large_matrices(shape, dtype, rank):
    x = normal(*shape) + (1j * normal(*shape, seed=1) if dtype is np.complex128 else 0)
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    x = ((u * (1 + s[..., None, :]))[..., :rank] @ vt[..., :rank, :]).astype(dtype)
    cutoff = 1 + s[..., 29:31].mean(-1)
    np.testing.assert_allclose(ops.pinv(Tensor(x)), np.linalg.pinv(x, 1e-5), atol=1e-5)
    expected = np.linalg.pinv(x, cutoff / (1 + s[..., 0]))
    np.testing.assert_allclose(ops.pinv(Tensor(x), atol=Tensor(cutoff)), expected, atol=1e-5)


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("lower", [False, True])
def test_large_triangular_systems(lower, adjoint):
    a, b, solve = normal(75, 75) + 12 * np.eye(75), normal(2, 75, 3), ops.MatrixTriangularSolve(lower, adjoint)
    expected = [linalg.solve_triangular(a, each, int(adjoint), lower) for each in b]
    assert_close(solve(Tensor(a), Tensor(b)), np.array(expected))
    slope = linalg.solve_triangular(a, np.ones((75, 3)), int(not adjoint), lower)
    assert_close(ms.grad(solve, 1)(Tensor(a), Tensor(b[0])), slope)
    a[60, 60] = 0
    with pytest.raises(ValueError, match="singular"):
        solve(Tensor(a), Tensor(b))


@pytest.mark.parametrize("wrap", [lambda function: function, ms.jit], ids=["PyNative", "jit"])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(("size", "batch"), [(49, ()), (131, ()), (70, (2, 1))])
def test_large_float32_triangles_with_many_right_sides(size, batch, lower, wrap):
    a, b = np.float32(normal(*batch, size, size) + 15 * np.eye(size)), np.float32(normal(3, size, 40))
    solve, triangle = wrap(ops.MatrixTriangularSolve(lower)), np.float64(np.tril(a) if lower else np.triu(a))
    np.testing.assert_allclose(solve(Tensor(a), Tensor(b)), np.linalg.solve(triangle, b), atol=1e-6)
    a[..., 45, 45] = 0
    with pytest.raises(ValueError, match="singular"):
        solve(Tensor(a), Tensor(b))


@pytest.mark.parametrize("last", [1.0, 1e-12, 0.0])
def test_the_gradient_of_a_large_determinant(last):
    u, v = (np.linalg.qr(normal(60, 60, seed=seed))[0] for seed in (0, 1))
    cofactors = np.linalg.det(u @ v) * (u * np.r_[[last] * 59, 1]) @ v
    np.testing.assert_allclose(ms.grad(ops.det)(Tensor((u * np.r_[[1] * 59, last]) @ v)), cofactors, atol=1e-12)


@pytest.mark.parametrize("size", [20, 48, 49, 100])
@pytest.mark.parametrize("lower", [True, False])
def test_an_ill_conditioned_triangle_is_solved_by_substitution(size, lower):
    a = np.random.default_rng(size).standard_normal((size, size))
    np.fill_diagonal(a, 0.01)
    b = np.ones((size, 2))
    found = ops.MatrixTriangularSolve(lower)(Tensor(a), Tensor(b))
    np.testing.assert_allclose(found.asnumpy(), linalg.solve_triangular(a, b, lower=lower), 1e-9)


@pytest.mark.parametrize("shape", [(70, 40), (40, 40), (35, 50), (2, 70, 40)])
@pytest.mark.parametrize("smallest", [1, 1e-2, 1e-3, 1e-4, 0])
@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_least_squares_of_large_matrices(shape, smallest, scale):
    u, s, vt = np.linalg.svd(np.random.default_rng(0).standard_normal(shape), full_matrices=False)
    s = np.where(np.arange(s.shape[-1]) < 30, 1, smallest)
    a, b = np.float32(u * s @ vt * scale), np.float32(normal(shape[-2], 2))
    expected = np.linalg.pinv(np.float64(a), 5e-6) @ b
    for function in (ops.lstsq, ms.jit(ops.lstsq)):
        np.testing.assert_allclose(function(Tensor(a), Tensor(b)), expected, atol=1e-5 * abs(expected).max())


def test_least_squares_of_a_large_matrix_with_nan_and_under_a_later_gradient():
    a, b = np.float32(np.random.default_rng(0).standard_normal((2, 50, 40)))
    compiled = ms.jit(ops.lstsq)
    slope = ms.grad(lambda y: compiled(Tensor(a), y).sum())(Tensor(b))
    np.testing.assert_allclose(slope[:, 0], np.linalg.pinv(a).sum(0), atol=1e-4)
    a[3, 4] = np.nan
    assert ops.lstsq(Tensor(a), Tensor(b)).isnan().all()


@pytest.mark.parametrize("dtype", [ms.float32, ms.bool_, ms.int8])
@pytest.mark.parametrize("shape", [(300, 300), (2, 40000), (40000, 2)])
def test_a_large_identity(shape, dtype):
    for function in [lambda: ops.eye(*shape, dtype)] * 4 + [ms.jit(lambda: ops.eye(*shape, dtype))]:
        np.testing.assert_array_equal(function(), np.eye(*shape, dtype=ms.dtype_to_nptype(dtype)), strict=True)


@pytest.mark.parametrize("shape", [(65, 65), (150, 97), (70, 131), (2, 100, 66)])
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_qr_of_large_matrices_is_lapacks(shape, scale):
    x = np.float32(np.random.default_rng(0).standard_normal(shape) * scale)
    x[..., 1:, 0] = 0  # a column that needs no reflection
    packed, scales = np.linalg.qr(np.float64(x), "raw")
    expected = (*np.linalg.qr(np.float64(x)), packed.swapaxes(-1, -2), scales)
    for found, want in zip((*ops.qr(Tensor(x)), *ops.geqrf(Tensor(x))), expected, strict=True):
        np.testing.assert_allclose(found, want, atol=5e-5 * abs(want).max())
    x[..., 40], x[..., 50] = 0, x[..., 3]
    q, r = (np.float64(each) for each in ops.qr(Tensor(x), "complete"))
    np.testing.assert_allclose(q @ r, x, atol=2e-5 * scale)
    np.testing.assert_allclose(q @ q.swapaxes(-1, -2) - np.eye(shape[-2]), 0, atol=5e-6)
    np.testing.assert_allclose(ops.pinv(Tensor(x)), np.linalg.pinv(np.float64(x), 1e-5), atol=2e-4 / scale)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(50, 35), (2, 90, 70), (35, 40)])
def test_a_complete_qr_is_the_same_with_and_without_a_tape(shape, dtype):
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    taped = ms.vjp(lambda x: ops.qr(x, "complete"), Tensor(x))[0]
    for found in (ops.qr(Tensor(x), "complete"), taped):
        for each, expected in zip(found, np.linalg.qr(np.float64(x), "complete"), strict=True):
            np.testing.assert_allclose(each, expected, atol=300 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(5, 5), (49, 49), (2, 131, 131)])
def test_cholesky_inverse_by_halves(shape, dtype):
    rng, size = np.random.default_rng(0), shape[-1]
    noise = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype is np.complex128 else 0)
    lower = (np.tril(noise, -1) / size + np.diag(rng.uniform(0.5, 2, size))).astype(dtype)
    adjoint = lower.conj().swapaxes(-1, -2)
    expected = np.linalg.inv(lower.astype(np.complex128) @ adjoint)
    unread = np.triu(np.full(shape, np.nan, dtype), 1)
    for found in (ops.cholesky_inverse(Tensor(lower + unread)), ops.cholesky_inverse(Tensor(adjoint), True)):
        np.testing.assert_allclose(found, expected, atol=100 * np.finfo(dtype).eps)
    for place in (0, size - 1):
        singular = lower.copy()
        singular[..., place, place] = 0
        with pytest.raises(ValueError, match="singular"):
            ops.cholesky_inverse(Tensor(singular + unread))


def test_the_gradient_of_a_large_cholesky_inverse():
    rng = np.random.default_rng(0)
    weights, direction, noise = rng.standard_normal((3, 70, 70))
    x = noise / 70 + np.eye(70)
    slope = ms.grad(lambda x: (ops.cholesky_inverse(x) * Tensor(weights)).sum())(Tensor(x)).asnumpy()
    after, before = (np.linalg.inv(gram(np.tril(x + step * direction))) for step in (1e-6, -1e-6))
    np.testing.assert_allclose((slope * direction).sum(), ((after - before) * weights).sum() / 2e-6, rtol=1e-6)


def test_a_compiled_cholesky_inverse_takes_each_size():
    compiled, rng = ms.jit(ops.cholesky_inverse), np.random.default_rng(0)
    for size in (3, 40, 70, 33, 9, 0):
        lower = np.tril(rng.standard_normal((size, size))) / 70 + np.eye(size)
        np.testing.assert_allclose(compiled(Tensor(lower)), np.linalg.inv(gram(lower)), atol=1e-12)
