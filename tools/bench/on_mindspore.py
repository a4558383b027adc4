"""The workloads in MindSpore's API. sporo runs this very file, under `sporo run`."""

import time

import layers as L
import numpy as np
from workloads import MOMENTUM, OP_SHAPE, WEIGHT_DECAY, Trainer, time_chain, tiny_ops

import mindspore as ms
from mindspore import mint, nn, ops
from mindspore.experimental import optim

VERSION = ms.__version__


class Branches(nn.Cell):
    def __init__(self, layer):
        super().__init__()
        self.first, self.second, self.joined = sequence(layer.first), sequence(layer.second), layer.joined

    def construct(self, x):
        if self.joined:
            return ops.cat([self.first(x), self.second(x)], 1)
        return self.first(x) + self.second(x)


class Recurrent(nn.Cell):
    def __init__(self, layer):
        super().__init__()
        self.layers = getattr(nn, layer.kind)(layer.width, layer.width, layer.depth, batch_first=True)

    def construct(self, x):
        return self.layers(x)[0]


class Decoder(nn.Cell):
    """Its attention is spelled out."""

    def __init__(self, layer):
        super().__init__()
        self.model, self.rotations = layer.model, list(map(ms.Tensor, layer.model.rotations()))
        self.weights = ms.ParameterTuple([ms.Parameter(each, f"w{at}") for at, each in enumerate(layer.values)])

    def construct(self, tokens):
        return self.model(mint, self.weights, self.rotations, tokens)[0]


class GlobalMean(nn.Cell):
    def construct(self, x):
        return x.mean(tuple(range(2, x.ndim)))


class LastStep(nn.Cell):
    def construct(self, x):
        return x[:, -1]


class Square(nn.Cell):
    def construct(self, x):
        return ops.matmul(x, x)


class Upsample(nn.Cell):
    def construct(self, x):
        return ops.interpolate(x, (2 * x.shape[2], 2 * x.shape[3]))


def conv(c):
    kind = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[c.rank - 1]
    return kind(c.inputs, c.outputs, c.kernel, c.stride, "pad", c.padding, c.dilation, c.groups, c.bias)


def encoder(e):
    return nn.TransformerEncoderLayer(e.width, e.heads, e.hidden, 0.0, ops.gelu, batch_first=True)


BUILDERS = {
    L.Activation: lambda layer: getattr(nn, layer.name)(),
    L.BatchNorm: lambda layer: nn.BatchNorm2d(layer.channels),
    L.Branches: Branches,
    L.Conv: conv,
    L.ConvTranspose: lambda layer: nn.Conv2dTranspose(layer.inputs, layer.outputs, 4, 2, "pad", 1),
    L.Decoder: Decoder,
    L.Dense: lambda layer: nn.Dense(layer.inputs, layer.outputs),
    L.Dropout: lambda layer: nn.Dropout(p=layer.rate),
    L.Embedding: lambda layer: nn.Embedding(layer.rows, layer.width),
    L.Encoder: encoder,
    L.Flatten: lambda _: nn.Flatten(),
    L.GlobalMean: lambda _: GlobalMean(),
    L.LastStep: lambda _: LastStep(),
    L.MaxPool: lambda layer: nn.MaxPool2d(layer.kernel, 2, "pad" if layer.padding else "valid", layer.padding),
    L.Recurrent: Recurrent,
    L.Square: lambda _: Square(),
    L.Upsample: lambda _: Upsample(),
}
OPTIMIZERS = {
    "momentum": lambda weights, rate: nn.Momentum(weights, rate, MOMENTUM),
    "adam": nn.Adam,
    "adamw": lambda weights, rate: optim.AdamW(weights, rate, weight_decay=WEIGHT_DECAY),  # with bias correction
}


def built(layer):
    cell = BUILDERS[type(layer)](layer)
    if layer.values:
        weights = cell.trainable_params()
        if isinstance(layer, L.Recurrent):  # MindSpore lists them by kind, not by layer
            weights.sort(key=lambda weight: weight.name[-1])
        for weight, value in zip(weights, layer.values, strict=True):
            weight.set_data(ms.Tensor(value.reshape(weight.shape)))
    return cell


def sequence(layers):
    return nn.SequentialCell([built(layer) for layer in layers] or [nn.Identity()])


class Loss(nn.Cell):
    def __init__(self):
        super().__init__()
        self.of_rows = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")

    def construct(self, logits, labels):
        if logits.ndim == 4:
            logits = logits.transpose((0, 2, 3, 1))
        return self.of_rows(logits.reshape(-1, logits.shape[-1]), labels.reshape(-1))


def use_threads(count):
    ms.set_context(runtime_num_threads=count)


def trainer(workload, layers, arrays, variant):
    """`variant` holds "jit", "graph" or "PyNative"."""
    ms.set_context(mode=ms.GRAPH_MODE if "graph" in variant else ms.PYNATIVE_MODE)
    if "gpu" in variant:
        ms.set_device("GPU")
    network = sequence(layers)
    if "mixed" in variant:
        network = ms.amp.auto_mixed_precision(network, "O2", ms.float16 if "mixed float16" in variant else ms.bfloat16)
    batches = [(ms.Tensor(x), ms.Tensor(labels)) for x, labels in arrays]
    if workload.optimizer is None:

        def predict(x):
            return network(x)

        run = ms.jit(predict) if "jit" in variant else network
        return Trainer(lambda position: run(batches[position][0]).asnumpy())
    weights, loss_fn = network.set_train().trainable_params(), Loss()
    optimizer = OPTIMIZERS[workload.optimizer](weights, workload.learning_rate)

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
    return Trainer(lambda position: step(*batches[position]), wait=lambda: weights[-1].asnumpy().sum())


def model_timer(workload, folder):
    """The seconds for one step of `Model.train`, with the reading and the transforms of MNIST."""
    from mindspore.dataset import MnistDataset, vision

    ms.set_context(mode=ms.GRAPH_MODE)
    steps = [vision.Resize((32, 32)), vision.Rescale(1 / 255, 0), vision.Normalize([0.13], [0.31]), vision.HWC2CHW()]
    data = MnistDataset(str(folder), "train").map(steps, "image").batch(workload.input_shape[0], drop_remainder=True)
    network = sequence(workload.network())
    model = ms.Model(network, Loss(), OPTIMIZERS[workload.optimizer](network.trainable_params(), 1e-3))

    def timer():
        start = time.perf_counter()
        model.train(1, data)
        return (time.perf_counter() - start) / data.get_dataset_size()

    return timer


def op_timer(name, recording):
    ones = ms.Tensor(np.ones(OP_SHAPE, np.float32))
    op, seconds = tiny_ops(ones, ops.relu)[name], [0.0]

    def chain(x):
        result, seconds[0] = time_chain(op, x)
        return result.sum()

    run = ms.grad(chain) if recording else chain

    def timer():
        run(ones)
        return seconds[0]

    return timer
