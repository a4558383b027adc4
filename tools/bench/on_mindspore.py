"""The workloads in MindSpore's API. sporo runs this very file, under `sporo run`."""

import numpy as np
from workloads import MOMENTUM, OP_SHAPE, Trainer, time_chain, tiny_op

import mindspore as ms
from mindspore import nn, ops

VERSION = ms.__version__


def lenet():
    def block(inputs, outputs):
        return [nn.Conv2d(inputs, outputs, 5, pad_mode="valid", has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2)]

    return [*block(1, 6), *block(6, 16), nn.Flatten(), *dense(400, 120, 84, 10)]


def dense(inputs, first, second, outputs):
    return [nn.Dense(inputs, first), nn.ReLU(), nn.Dense(first, second), nn.ReLU(), nn.Dense(second, outputs)]


NETWORKS = {"lenet": lenet, "mlp": lambda: dense(784, 512, 512, 10)}
OPTIMIZERS = {"momentum": lambda weights, rate: nn.Momentum(weights, rate, MOMENTUM), "adam": nn.Adam}


def use_threads(count):
    ms.set_context(runtime_num_threads=count)


def trainer(name, workload, variant):
    """`variant` holds "jit", "graph" or "PyNative"."""
    ms.set_context(mode=ms.GRAPH_MODE if "graph" in variant else ms.PYNATIVE_MODE)
    network = nn.SequentialCell(NETWORKS[name]()).set_train()
    weights = network.trainable_params()
    for weight, value in zip(weights, workload.weights(), strict=True):
        weight.set_data(ms.Tensor(value))
    optimizer = OPTIMIZERS[workload.optimizer](weights, workload.learning_rate)
    loss_fn = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    batches = [(ms.Tensor(x), ms.Tensor(labels)) for x, labels in workload.batches()]

    def forward(x, labels):
        return loss_fn(network(x), labels)

    grad_fn = ms.value_and_grad(forward, None, weights)

    def step(x, labels):
        loss, grads = grad_fn(x, labels)
        optimizer(grads)
        return loss

    if "jit" in variant:
        step = ms.jit(step)
    elif "graph" in variant:
        step = nn.TrainOneStepCell(nn.WithLossCell(network, loss_fn), optimizer).set_train()
    return Trainer(lambda position: step(*batches[position]), wait=lambda: float(weights[-1].asnumpy()[0]))


def op_timer(name, recording):
    ones = ms.Tensor(np.ones(OP_SHAPE, np.float32))
    op, seconds = tiny_op(name, ones, ops.relu), [0.0]

    def chain(x):
        result, seconds[0] = time_chain(op, x)
        return result.sum()

    run = ms.grad(chain) if recording else chain

    def timer():
        run(ones)
        return seconds[0]

    return timer
