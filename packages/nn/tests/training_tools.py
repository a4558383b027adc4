"""What the tests of cells, optimizers and Model share."""

import numpy as np

import sporo as ms
from sporo import Tensor, nn


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


X, Y = normal(24, 3, seed=1), normal(24, 1, seed=2)


def batches(size=8):
    return [(X[start : start + size], Y[start : start + size]) for start in range(0, len(X), size)]


def linear():
    return nn.Dense(3, 1, "zeros", has_bias=False)


def linear_model(rate=0.1, **options):
    net = linear()
    return net, ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), rate), **options)


def descend(data, rates=0.1):
    """The weight of `linear` after gradient descent on the mean squared error, and the losses on the way."""
    weight, losses = np.zeros((1, 3)), []
    for (x, y), rate in zip(data, np.broadcast_to(rates, len(data)), strict=True):
        error = x @ weight.T - y
        losses.append((error**2).mean())
        weight -= rate * 2 * error.T @ x / len(x)
    return weight, losses


def noisy_net(seed):
    """It has every kind of state: weights, running statistics and random draws."""
    ms.set_seed(seed)
    return nn.SequentialCell(nn.Dense(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(p=0.3), nn.Dense(8, 1))


def values(cell):
    return [parameter.tolist() for parameter in cell.get_parameters()]


def program_of(cell, *inputs):
    compiled = cell._compiled.prepare(cell, *[Tensor(x) if isinstance(x, np.ndarray) else x for x in inputs])
    assert hasattr(compiled, "program"), compiled
    return compiled.program


def close(got, want, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(got, np.float64), want, rtol=tolerance, atol=tolerance)
