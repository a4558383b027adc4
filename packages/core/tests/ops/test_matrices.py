"""Decompositions, solves, the less common products, and Fourier transforms."""

import dataclasses

import numpy as np
import pytest
from op_table import Case, assert_close, between, brief_table, normal
from scipy import fft, linalg, signal
from scipy.spatial import distance

import sporo as ms
from sporo import Tensor, ops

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
    Case("addmm", lambda *x: ops.addmm(*x, beta=2, alpha=3), [(2,), WIDE, TALL], lambda x, a, b: 2 * x + 3 * a @ b),
    Case("baddbmm", lambda *x: ops.baddbmm(*x, 0, 3), [(1,), REGULAR, REGULAR], lambda x, a, b: 3 * a @ b),
    Case("addbmm", ops.addbmm, [(2,), REGULAR, (2, 2, 2)], lambda x, a, b: x + (a @ b).sum(0)),
    Case("addmv", ops.addmv, [(2,), WIDE, V], lambda x, a, b: x + a @ b),
    Case("addr", ops.addr, [WIDE, (2,), V], lambda x, a, b: x + np.outer(a, b)),
    Case("inner", ops.inner, [WIDE, SQUARE], np.inner),
    Case("vecdot", ops.vecdot, [WIDE, V], lambda x, y: x @ y),
    Case("kron", ops.kron, [(2,), WIDE], np.kron),
    Case("cross", ops.cross, [TALL, (3, 1)], lambda x, y: np.cross(x, y, axis=0)),
    Case("dist", lambda x, y: ops.dist(x, y, 1), [WIDE, V], lambda x, y: abs(x - y).sum()),
    Case("cdist", ops.cdist, [TALL, (2, 2)], distance.cdist),
    Case("pdist", lambda x: ops.pdist(x, 3), [TALL], lambda x: distance.pdist(x, "minkowski", p=3)),
    Case("renorm", lambda x: ops.renorm(x, 2, 0, 1), [np.array([[0.1, 0.2], [3, -4]])], renormed),
]


def parts(z):
    return np.stack([z.real, z.imag], -1)


def transform(name, *arguments):
    """Of a complex signal where it takes one, and with a complex result as its two parts."""
    takes_real = name.startswith(("r", "ih"))

    def ours(x, y):
        result = getattr(ops, name)(x + y if takes_real else ops.Complex()(x, y), *arguments)
        return ops.view_as_real(result) if result.dtype.is_complex else result

    def theirs(x, y):
        result = getattr(fft, name)(x + y if takes_real else x + 1j * y, *arguments)
        return parts(result) if result.dtype.kind == "c" else result

    return Case(f"{name}{arguments}", ours, [(2, 3), (2, 3)], theirs)


def spectrogram(x, window):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, 2, "reflect"), 4)[::3]
    return parts(np.fft.rfft(frames * np.pad(window, (0, 1)), norm="ortho").T)


KINDS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
COMPLEX = [
    *[transform(name) for name in KINDS],
    *[transform(name, 5, 0, "ortho") for name in KINDS],
    *[transform(name + "2") for name in KINDS],
    *[transform(name + "n", (2, 3), (1, 0), "forward") for name in KINDS],
    Case("stft", lambda x, w: ops.stft(x, 4, 3, 3, w, normalized=True), [(7,), between(0, 1, 3)], spectrogram),
    Case("fftshift", ops.fftshift, [(2, 3)], np.fft.fftshift),
    Case("ifftshift", lambda x: ops.ifftshift(x, 1), [(2, 3)], lambda x: np.fft.ifftshift(x, 1)),
]

test_matrices = brief_table(CASES)
test_fourier = brief_table([dataclasses.replace(case, has_halves=False) for case in COMPLEX])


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


def test_equal_rows_have_a_distance_with_a_zero_gradient():
    assert ms.grad(lambda x: ops.cdist(x, x))(ops.ones((2, 2))).tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("length", [0, 1, 6, 7])
@pytest.mark.parametrize("periodic", [True, False])
def test_windows(length, periodic):
    for name, setting in [("bartlett", ()), ("blackman", ()), ("hamming", ()), ("hann", ()), ("kaiser", (12.0,))]:
        want = getattr(signal.windows, name)(length, *setting, sym=not periodic)
        assert_close(getattr(ops, f"{name}_window")(length, periodic), want)


def test_frequencies():
    assert ops.fftfreq(4, 0.5).tolist() == [0, 0.5, -1, -0.5]
    assert ops.rfftfreq(4, 0.5).tolist() == [0, 0.5, 1]


def test_cdist_in_blocks(monkeypatch):
    monkeypatch.setattr("sporo.ops._math.norms._BLOCK", 12)
    assert_close(ops.cdist(Tensor(normal(5, 2)), Tensor(TALL)), distance.cdist(normal(5, 2), TALL))
