"""The workloads in PyTorch, with its fused optimizers."""

import torch
from torch import nn
from workloads import MOMENTUM, OP_SHAPE, Trainer, time_chain, tiny_op

VERSION = torch.__version__


def lenet():
    def block(inputs, outputs):
        return [nn.Conv2d(inputs, outputs, 5), nn.ReLU(inplace=True), nn.MaxPool2d(2)]

    return [*block(1, 6), *block(6, 16), nn.Flatten(), *dense(400, 120, 84, 10)]


def dense(inputs, first, second, outputs):
    relu = nn.ReLU(inplace=True)
    return [nn.Linear(inputs, first), relu, nn.Linear(first, second), relu, nn.Linear(second, outputs)]


NETWORKS = {"lenet": lenet, "mlp": lambda: dense(784, 512, 512, 10)}
OPTIMIZERS = {
    "momentum": lambda weights, rate: torch.optim.SGD(weights, rate, MOMENTUM, fused=True),
    "adam": lambda weights, rate: torch.optim.Adam(weights, rate, fused=True),
}


def use_threads(count):
    torch.set_flush_denormal(True)  # optimizer state decays into subnormal numbers, which would slow it down
    torch.set_num_threads(count)


def trainer(name, workload, variant):
    """`variant` may hold "compiled" and "channels-last"."""
    layout = torch.channels_last if "channels-last" in variant else torch.preserve_format
    network = nn.Sequential(*NETWORKS[name]())
    for weight, value in zip(network.parameters(), workload.weights(), strict=True):
        weight.data.copy_(torch.from_numpy(value))
    network.to(memory_format=layout)
    optimizer = OPTIMIZERS[workload.optimizer](network.parameters(), workload.learning_rate)
    batches = [(torch.tensor(x).to(memory_format=layout), torch.tensor(y).long()) for x, y in workload.batches()]

    def forward(x, labels):
        return nn.functional.cross_entropy(network(x), labels)

    if "compiled" in variant:
        forward = torch.compile(forward, fullgraph=True)

    def step(position):
        optimizer.zero_grad()
        loss = forward(*batches[position])
        loss.backward()
        optimizer.step()
        return loss.detach()

    return Trainer(step)


def op_timer(name, recording):
    op, x = tiny_op(name, torch.ones(OP_SHAPE), torch.relu), torch.ones(OP_SHAPE, requires_grad=recording)
    return lambda: time_chain(op, x)[1]
