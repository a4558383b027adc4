"""The workloads in PyTorch, with its fused optimizers."""

import contextlib
import functools

import layers as L
import torch
import torch._inductor.config
from torch import nn
from workloads import MOMENTUM, OP_SHAPE, WEIGHT_DECAY, Trainer, time_chain, tiny_ops

VERSION = torch.__version__


class Formula(nn.Module):
    """`function(x, *modules)`."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts)


class Decoder(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.model, self.weights = layer.model, nn.ParameterList(map(torch.tensor, layer.values))
        self.register_buffer("rotations", torch.stack(list(map(torch.tensor, layer.model.rotations()))))

    def forward(self, tokens):
        attention = functools.partial(nn.functional.scaled_dot_product_attention, is_causal=True)
        return self.model(torch, list(self.weights), self.rotations.unbind(), tokens, attention=attention)[0]


def branches(layer):
    merge = (lambda x, a, b: torch.cat([a(x), b(x)], 1)) if layer.joined else (lambda x, a, b: a(x) + b(x))
    return Formula(merge, sequence(layer.first), sequence(layer.second))


def conv(c):
    kind = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[c.rank - 1]
    return kind(c.inputs, c.outputs, c.kernel, c.stride, c.padding, c.dilation, c.groups, c.bias)


def recurrent(r):
    return Formula(lambda x, layers: layers(x)[0], getattr(nn, r.kind)(r.width, r.width, r.depth, batch_first=True))


BUILDERS = {
    L.Activation: lambda layer: getattr(nn, layer.name)(inplace=True),
    L.BatchNorm: lambda layer: nn.BatchNorm2d(layer.channels),
    L.Branches: branches,
    L.Conv: conv,
    L.ConvTranspose: lambda layer: nn.ConvTranspose2d(layer.inputs, layer.outputs, 4, 2, 1, bias=False),
    L.Decoder: Decoder,
    L.Dense: lambda layer: nn.Linear(layer.inputs, layer.outputs),
    L.Dropout: lambda layer: nn.Dropout(layer.rate),
    L.Embedding: lambda layer: nn.Embedding(layer.rows, layer.width),
    L.Encoder: lambda e: nn.TransformerEncoderLayer(e.width, e.heads, e.hidden, 0.0, "gelu", batch_first=True),
    L.Flatten: lambda _: nn.Flatten(),
    L.GlobalMean: lambda _: Formula(lambda x: x.mean(tuple(range(2, x.ndim)))),
    L.LastStep: lambda _: Formula(lambda x: x[:, -1]),
    L.MaxPool: lambda layer: nn.MaxPool2d(layer.kernel, 2, layer.padding),
    L.Recurrent: recurrent,
    L.Square: lambda _: Formula(lambda x: x @ x),
    L.Upsample: lambda _: nn.Upsample(scale_factor=2),
}
OPTIMIZERS = {
    "momentum": lambda weights, rate: torch.optim.SGD(weights, rate, MOMENTUM, fused=True),
    "adam": lambda weights, rate: torch.optim.Adam(weights, rate, fused=True),
    "adamw": lambda weights, rate: torch.optim.AdamW(weights, rate, weight_decay=WEIGHT_DECAY, fused=True),
}


def built(layer):
    module = BUILDERS[type(layer)](layer)
    for weight, value in zip(module.parameters(), layer.values, strict=True) if layer.values else ():
        weight.data.copy_(torch.from_numpy(value))
    return module


def sequence(layers):
    return nn.Sequential(*map(built, layers))


def use_threads(count):
    torch.set_flush_denormal(True)  # optimizer state decays into subnormal numbers, which would slow it down
    torch.set_num_threads(count)


def trainer(workload, layers, arrays, variant):
    """`variant` may hold "compiled", "CUDA graphs", "channels-last", "gpu" and "mixed"."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d} if "channels-last" in variant else {}
    layout = layouts.get(len(workload.input_shape), torch.preserve_format)
    device = "cuda" if "gpu" in variant else "cpu"
    torch.backends.cudnn.benchmark = True  # it times cuDNN's algorithms, as sporo does
    network = sequence(layers).to(device, memory_format=layout).train(workload.optimizer is not None)
    batches = [(torch.tensor(x).to(device, memory_format=layout), torch.tensor(y).to(device).long()) for x, y in arrays]
    mode = "reduce-overhead" if "CUDA graphs" in variant else None
    compiled = torch.compile(mode=mode) if "compiled" in variant else lambda function: function

    def logits_of(x):
        with torch.autocast(device, torch.bfloat16) if "mixed" in variant else contextlib.nullcontext():
            return network(x).float()

    if workload.optimizer is None:
        torch.set_grad_enabled(False)
        torch._inductor.config.freezing = True  # folds batch norm and packs the weights
        predict = compiled(logits_of)
        return Trainer(lambda position: predict(batches[position][0]))
    optimizer = OPTIMIZERS[workload.optimizer](network.parameters(), workload.learning_rate)

    @compiled
    def forward(x, labels):
        logits = logits_of(x)
        if logits.ndim == 3:
            logits, labels = logits.flatten(0, 1), labels.flatten()
        return nn.functional.cross_entropy(logits, labels)

    def step(position):
        optimizer.zero_grad()
        loss = forward(*batches[position])
        loss.backward()
        optimizer.step()
        return loss.detach()

    return Trainer(step, fetch=lambda loss: loss.cpu().numpy())


def op_timer(name, recording):
    op, x = tiny_ops(torch.ones(OP_SHAPE), torch.relu)[name], torch.ones(OP_SHAPE, requires_grad=recording)
    return lambda: time_chain(op, x)[1]
