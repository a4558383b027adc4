"""Each optimizer operator writes its state as its formula says."""

import numpy as np
import pytest
from op_table import assert_close, between, normal

import sporo as ms
from sporo import Parameter, Tensor, ops


def tensor(array):
    return Tensor(array, ms.float32)


V = tensor(normal(3))
ROWS = Tensor([1, 0, 1])


def adam(p, m, v, g, ahead=False):
    m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
    return p - 0.1 * 0.25**0.5 / 0.4 * (0.8 * m + 0.2 * g if ahead else m) / (v**0.5 + 0.01), m, v


def amsgrad(p, m, v, top, g):
    _, m, v = adam(p, m, v, g)
    return p - 0.125 * m / (np.maximum(top, v) ** 0.5 + 0.01), m, v, np.maximum(top, v)


def adam_decay(p, m, v, g):
    _, m, v = adam(p, m, v, g)
    return p - 0.1 * (m / (v**0.5 + 0.01) + 0.3 * p), m, v


def adamax(p, m, v, g):
    m, v = 0.8 * m + 0.2 * g, np.maximum(0.9 * v, abs(g))
    return p - 0.25 * m / (v + 0.01), m, v


def adadelta(p, a, u, g):
    a = 0.8 * a + 0.2 * g * g
    step = g * ((u + 0.01) / (a + 0.01)) ** 0.5
    return p - 0.1 * step, a, 0.8 * u + 0.2 * step**2


def rmsprop(p, mean, square, moment, g):
    square = 0.8 * square + 0.2 * g * g
    moment = 0.5 * moment + 0.1 * g / (square - mean**2 + 0.9) ** 0.5
    return p - moment, mean, square, moment


def shrunk(p, rate):
    return np.sign(p) * np.maximum(abs(p) - 0.3 * rate, 0) / (1 + 0.2 * rate)


def proximal_adagrad(p, a, g):
    rate = 0.5 / (a + g * g) ** 0.5
    return shrunk(p - rate * g, rate), a + g * g


def ftrl(p, a, z, g, shrinkage=0.0):
    root = (a + g * g) ** 0.5
    z = z + g + 2 * shrinkage * p - (root - a**0.5) / 0.5 * p
    return -np.sign(z) * np.maximum(abs(z) - 0.3, 0) / (root / 0.5 + 0.4), root**2, z


def dual_averaging(p, a, s, g):
    return -0.5 * np.sign(a + g) * np.maximum(abs(a + g) - 0.6, 0) / (0.2 + (s + g * g) ** 0.5), a + g, s + g * g


def by_signs(factor):
    return lambda p, m, g: (p - 0.1 * g * factor(np.sign(g * (0.9 * m + 0.1 * g))), 0.9 * m + 0.1 * g)


def summed(g):
    return np.array([g[1], g[0] + g[2], 0])


def on_rows(rule):
    """The rule for the gradients of ROWS, which leave the last row alone."""
    return lambda *x: [np.append(new[:2], old[2]) for new, old in zip(rule(*x[:-1], summed(x[-1])), x, strict=False)]


ADAM = (0.6, 0.75, 0.1, 0.8, 0.9, 0.01)
STEPS = {  # the number of states, a step on them and a gradient, and the states that it leaves
    "ApplyGradientDescent": (1, lambda p, g: ops.ApplyGradientDescent()(p, 0.1, g), lambda p, g: [p - 0.1 * g]),
    "SGD first": (3, lambda p, a, s, g: ops.SGD(0.2)(p, g, 0.1, a, 0.5, s), lambda p, a, s, g: (p - 0.1 * g, g, 0 * s)),
    "SGD": (
        2,
        lambda p, a, g: ops.SGD(0.0, 0.3, True)(p, g, 0.1, a, 0.5, g * 0),
        lambda p, a, g: (p - 0.1 * (1.5 * (g + 0.3 * p) + 0.25 * a), 0.5 * a + g + 0.3 * p),
    ),
    "Adam": (3, lambda *x: ops.Adam()(*x[:3], *ADAM, x[3]), adam),
    "Adam Nesterov": (3, lambda *x: ops.Adam(False, True)(*x[:3], *ADAM, x[3]), lambda *x: adam(*x, True)),
    "AdamWeightDecay": (3, lambda *x: ops.AdamWeightDecay()(*x[:3], *ADAM[2:], 0.3, x[3]), adam_decay),
    "Amsgrad": (4, lambda *x: ops.ApplyAdamWithAmsgrad(*ADAM[3:])(*x[:4], *ADAM[:3], x[4]), amsgrad),
    "ApplyAdaMax": (3, lambda *x: ops.ApplyAdaMax()(*x[:3], 0.6, *ADAM[2:], x[3]), adamax),
    "ApplyAdagrad": (
        2,
        lambda p, a, g: ops.ApplyAdagrad()(p, a, 0.1, g),
        lambda p, a, g: (p - 0.1 * g / (a + g * g) ** 0.5, a + g * g),
    ),
    "ApplyAdadelta": (3, lambda *x: ops.ApplyAdadelta()(*x[:3], 0.1, 0.8, 0.01, x[3]), adadelta),
    "ApplyRMSProp": (
        3,
        lambda *x: ops.ApplyRMSProp()(*x[:3], 0.1, x[3], 0.8, 0.5, 0.9),
        lambda p, *x: np.delete(np.broadcast_arrays(*rmsprop(p, 0, *x)), 1, 0),
    ),
    "ApplyCenteredRMSProp": (
        4,
        lambda *x: ops.ApplyCenteredRMSProp()(*x, 0.1, 0.8, 0.5, 0.9),
        lambda p, m, *x: rmsprop(p, 0.8 * m + 0.2 * x[-1], *x),
    ),
    "ApplyAdagradV2": (
        2,
        lambda p, a, g: ops.ApplyAdagradV2(0.3, False)(p, a, 0.1, g),
        lambda p, a, g: (p - 0.1 * g / (a**0.5 + 0.3), a),
    ),
    "ApplyAdagradDA": (3, lambda *x: ops.ApplyAdagradDA()(*x, 0.5, 0.3, 0.2, Tensor(2)), dual_averaging),
    "ApplyProximalGradientDescent": (
        1,
        lambda p, g: ops.ApplyProximalGradientDescent()(p, 0.5, 0.3, 0.2, g),
        lambda p, g: [shrunk(p - 0.5 * g, 0.5)],
    ),
    "ApplyProximalAdagrad": (2, lambda p, a, g: ops.ApplyProximalAdagrad()(p, a, 0.5, 0.3, 0.2, g), proximal_adagrad),
    "ApplyFtrl": (3, lambda *x: ops.ApplyFtrl()(*x, 0.5, 0.3, 0.2, -0.5), ftrl),
    "ApplyAddSign": (2, lambda p, m, g: ops.ApplyAddSign()(p, m, 0.1, 2.0, 0.5, 0.9, g), by_signs(lambda s: 2 + s / 2)),
    "ApplyPowerSign": (2, lambda p, m, g: ops.ApplyPowerSign()(p, m, 0.1, 2.0, 0.5, 0.9, g), by_signs(np.exp)),
    "ApplyKerasMomentum": (
        2,
        lambda p, a, g: ops.ApplyKerasMomentum(use_nesterov=True)(p, a, 0.1, g, 0.5),
        lambda p, a, g: (p + 0.25 * a - 0.15 * g, 0.5 * a - 0.1 * g),
    ),
    "AdamNoUpdateParam": (3, lambda p, *x: p.add_(ops.AdamNoUpdateParam()(*x[:2], *ADAM, x[2])), adam),
    "FusedSparseAdam": (
        3,
        lambda *x: ops.FusedSparseAdam()(*x[:3], *ADAM, x[3], ROWS),
        lambda *x: adam(*x[:3], summed(x[3])),
    ),
    "FusedSparseLazyAdam": (3, lambda *x: ops.FusedSparseLazyAdam()(*x[:3], *ADAM, x[3], ROWS), on_rows(adam)),
    "FusedSparseFtrl": (3, lambda *x: ops.FusedSparseFtrl(0.5, 0.3, 0.2, -0.5)(*x, ROWS), on_rows(ftrl)),
    "SparseApplyFtrlV2": (
        3,
        lambda *x: ops.SparseApplyFtrlV2(0.5, 0.3, 0.2, 0.7, -0.5)(*x, ROWS),
        on_rows(lambda *x: ftrl(*x, 0.7)),
    ),
    "FusedSparseProximalAdagrad": (
        2,
        lambda p, a, g: ops.FusedSparseProximalAdagrad()(p, a, 0.5, 0.3, 0.2, g, ROWS),
        on_rows(proximal_adagrad),
    ),
    "SparseApplyAdadelta": (
        3,
        lambda *x: ops.SparseApplyAdadelta(0.01)(*x[:3], 0.1, 0.8, x[3], ROWS),
        on_rows(adadelta),
    ),
    "ScatterAdd": (1, lambda p, g: ops.ScatterAdd()(p, ROWS, g), lambda p, g: [p + [g[1], g[0] + g[2], 0]]),
    "ScatterNdAdd": (
        1,
        lambda p, g: ops.ScatterNdAdd()(p, ROWS[:, None], g),
        lambda p, g: [p + [g[1], g[0] + g[2], 0]],
    ),
    "InplaceIndexAdd": (1, lambda p, g: ops.InplaceIndexAdd(0)(p, ROWS, g), lambda p, g: [p + [g[1], g[0] + g[2], 0]]),
    "ScatterUpdate": (1, lambda p, g: ops.ScatterUpdate()(p, ROWS, g), lambda p, g: [[g[1], g[2], p[2]]]),
    "ScatterNdUpdate": (1, lambda p, g: ops.ScatterNdUpdate()(p, ROWS[:, None], g), lambda p, g: [[g[1], g[2], p[2]]]),
}


@pytest.mark.parametrize("name", STEPS)
def test_step_writes_its_state(name, wrap):
    count, step, expect = STEPS[name]
    arrays = [between(0.1, 0.9, 3, seed=at) for at in range(count)]
    states = [Parameter(tensor(each)) for each in arrays]
    wrap(lambda g: step(*states, g))(V)
    assert_close(states, list(expect(*arrays, normal(3))))
