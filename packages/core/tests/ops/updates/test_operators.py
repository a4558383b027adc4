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
