"""Operators that only pass their arguments on. Each gets ones that differ from the defaults and from each other."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from op_table import assert_close, between, normal

from sporo import Parameter, Tensor, ops

X, SQUARE, POSITIVE = normal(3, 4), normal(3, 3), between(0.5, 3, 3, 4)
IDS, SORTED, SOUGHT = np.array([1, 0, 1]), np.array([[1.0, 2, 2, 5]]), np.array([[2.0, 6]])
ROWS = {
    "AccumulateNV2": (lambda a, b: ops.AccumulateNV2()([a, b, a]), [X, POSITIVE], 2 * X + POSITIVE),
    "ConjugateTranspose": (lambda x: ops.ConjugateTranspose()(x, (1, 0)), [X + 2j], X.T - 2j),
    "EuclideanNorm": (lambda x: ops.EuclideanNorm(True)(x, (0,)), [X], np.linalg.norm(X, axis=0, keepdims=True)),
    "LowerBound": (ops.LowerBound(), [SORTED, SOUGHT], np.searchsorted(SORTED[0], SOUGHT)),
    "UpperBound": (ops.UpperBound(), [SORTED, SOUGHT], np.searchsorted(SORTED[0], SOUGHT, "right")),
    "MatrixBandPart": (lambda x: ops.MatrixBandPart()(x, 1, 2), [X], np.triu(np.tril(X, 2), -1)),
    "MatrixExp": (ops.MatrixExp(), [SQUARE], scipy.linalg.expm(SQUARE)),
    "matrix_solve": (lambda a, b: ops.matrix_solve(a, b, True), [SQUARE, X], np.linalg.solve(SQUARE.T, X)),
    "MatrixSolveLs": (
        lambda a, b: ops.MatrixSolveLs()(a, b, 0.5),
        [X.T, POSITIVE.T],
        np.linalg.solve(X @ X.T + 0.5 * np.eye(3), X @ POSITIVE.T),
    ),
    "NuclearNorm": (ops.NuclearNorm([0, 1], True), [X], np.linalg.norm(X, "nuc", keepdims=True)),
    "Quantile": (lambda x: ops.Quantile(1, True)(x, 0.3), [X], np.quantile(X, 0.3, 1, keepdims=True)),
    "xdivy": (ops.xdivy, [np.array([0.0, 3]), np.array([0.0, 2])], np.array([0, 1.5])),
    "population_count": (ops.population_count, [np.int16([7, -1, 256])], np.array([3, 16, 1])),
    "reverse_sequence": (
        lambda x: ops.reverse_sequence(x, Tensor([2, 4, 0]), 1, 0),
        [X],
        np.stack([X[0, [1, 0, 2, 3]], X[1, ::-1], X[2]]),
    ),
    **{
        f"bessel_{name}": (getattr(ops, f"bessel_{name}"), [POSITIVE], getattr(scipy.special, name)(POSITIVE))
        for name in ("k0", "k0e", "k1", "k1e")
    },
    **{
        f"unsorted_segment_{name}": (
            lambda x, ids, name=name: getattr(ops, f"unsorted_segment_{name}")(x, ids, 2),
            [X, IDS],
            np.stack([X[1], getattr(np, name)(X[::2], 0)]),
        )
        for name in ("max", "min", "prod")
    },
}


@pytest.mark.parametrize("name", ROWS)
def test_against_numpy(name, wrap):
    function, arrays, want = ROWS[name]
    assert_close(wrap(function)(*map(Tensor, arrays)), want)


def proximal_adagrad(weight, squares, grad):
    rate = 0.1 / np.sqrt(squares + grad**2)
    moved = weight - rate * grad
    return np.sign(moved) * np.maximum(abs(moved) - rate * 0.2, 0) / (1 + rate * 0.3)


@pytest.mark.parametrize(
    ("step", "formula"),
    [
        (ops.SparseApplyAdagrad(0.1), lambda w, s, g: w - 0.1 * g / np.sqrt(s + g**2)),
        (ops.SparseApplyAdagradV2(0.1, 0.5, update_slots=False), lambda w, s, g: w - 0.1 * g / (np.sqrt(s) + 0.5)),
        (lambda w, s, *rest: ops.SparseApplyProximalAdagrad()(w, s, 0.1, 0.2, 0.3, *rest), proximal_adagrad),
    ],
)
def test_a_step_for_some_rows_adds_repeated_ones_and_leaves_the_others(step, formula, wrap):
    weight, squares, grad = Parameter(Tensor(X)), Parameter(Tensor(POSITIVE)), normal(3, 4, seed=1)
    wrap(lambda grad, rows: step(weight, squares, grad, rows))(Tensor(grad), Tensor(IDS))
    moved = formula(X[:2], POSITIVE[:2], np.stack([grad[1], grad[0] + grad[2]]))
    assert_close(weight, np.concatenate([moved, X[2:]]))
