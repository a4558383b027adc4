"""Trains a physics-informed network on Poisson's equation, through second derivatives."""

import time

import numpy as np
from mindflow.cell import MultiScaleFCSequential

import mindspore as ms
from mindspore import nn

rng = np.random.default_rng(0)


def train(name, net, loss_fn):
    for _, weight in net.parameters_and_names():
        if weight.requires_grad:
            weight.set_data(ms.tensor(rng.normal(0, 0.3, weight.shape), weight.dtype))
    optimizer = nn.Adam(net.trainable_params(), 1e-3)
    step = ms.value_and_grad(loss_fn, None, optimizer.parameters)
    losses = []
    for _ in range(3):
        start = time.process_time()
        loss, grads = step()
        optimizer(grads)
        losses.append(float(loss))
    print(name, losses, f"{time.process_time() - start:.3f} CPU s a step")
    return losses


net = MultiScaleFCSequential(2, 1, layers=3, neurons=16, residual=False, act="tanh", num_scales=1)
points = ms.tensor(rng.random((32, 2), dtype=np.float32))
slope = ms.grad(lambda x: net(x).sum())


def residual():
    curvature = sum(ms.grad(lambda x, axis=axis: slope(x)[:, axis].sum())(points)[:, axis] for axis in range(2))
    return ((curvature + 1) ** 2).mean()


np.testing.assert_allclose(train("PINN", net, residual), [0.627356, 0.605818, 0.584671], rtol=1e-4)  # MindSpore 2.10's
