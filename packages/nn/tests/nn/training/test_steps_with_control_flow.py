"""Training steps in a loop operator, and with an `if` on a tensor. To leave the graph fails a test."""

import numpy as np
from exchange_tools import assert_same, floats

import sporo as ms
from sporo import Tensor, amp, nn, ops

scan = ops.Scan()


def test_a_loop_of_training_steps():
    def run(wrap):
        ms.set_seed(0)
        net = nn.SequentialCell(nn.Dense(3, 4), nn.BatchNorm1d(4), nn.Dropout(p=0.2), nn.Dense(4, 3)).set_train()
        step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params(), 0.01, eps=1e-3))
        epoch = wrap(lambda batches: ops.stack(scan(lambda _, x: (None, step(x, x)), None, batches)[1]))
        return [epoch(Tensor(floats(200, 8, 3))).asnumpy() for _ in range(2)]

    assert_same(run(ms.jit), run(lambda function: function), 1e-3)


def test_a_step_that_skips_an_overflow_stays_compiled():
    def run(wrap):
        ms.set_seed(0)
        net = nn.Dense(3, 2)
        optimizer = nn.Adam(net.trainable_params(), 0.01)

        @wrap
        def step(x):
            grads = ms.grad(lambda: net(x).square().mean(), None, optimizer.parameters)()
            if amp.all_finite(grads):
                optimizer(grads)

        for scale in (1, np.inf, 2, 3, np.inf, 1):
            step(Tensor(floats(4, 3) * np.float32(scale)))
        return [each.asnumpy() for each in optimizer.get_parameters()]

    assert_same(run(ms.jit), run(lambda function: function))
