"""What is timed. To add a workload, describe its network in `networks.py` and add a row to WORKLOADS."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import layers
import networks
import numpy as np

BATCH_COUNT = 8
MOMENTUM = 0.9
WEIGHT_DECAY = 0.01  # of AdamW
OP_SHAPE = (3, 3)
CHAIN_LENGTH = 200


@dataclass(frozen=True)
class Workload:
    """A float32 training step (forward, mean cross-entropy, backward, update), or with no optimizer an inference."""

    title: str
    describe: Callable[[], list[layers.Layer]]
    input_shape: tuple[int, ...]
    optimizer: str | None = None
    learning_rate: float = 0.0
    loss_tolerance: float = 1e-3  # relative

    # RandomState gives the same stream under every NumPy version, and each framework brings its own.
    def network(self) -> list[layers.Layer]:
        network = self.describe()
        layers.draw_weights(network, np.random.RandomState(0))
        return network

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The classes are its last axis, but in a map of four axes they are the channels."""
        return layers.measure(self.describe(), self.input_shape)[0]

    @property
    def flops(self) -> int:
        """Of the products, computed directly. The backward pass has two for each, but none for the input."""
        network = self.describe()
        forward = layers.measure(network, self.input_shape)[1]
        unneeded = network[0].measure(self.input_shape)[1] * isinstance(network[0], layers.Conv | layers.Dense)
        return 2 * (3 * forward - unneeded if self.optimizer else forward)

    def batches(self) -> list[tuple[np.ndarray, np.ndarray]]:
        random, first, shape = np.random.RandomState(1), self.describe()[0], list(self.output_shape)
        if isinstance(first, layers.Embedding):
            inputs = random.randint(first.rows, size=(BATCH_COUNT, *self.input_shape)).astype(np.int32)
        else:
            inputs = random.standard_normal((BATCH_COUNT, *self.input_shape)).astype(np.float32)
        classes = shape.pop(1 if len(shape) == 4 else -1)
        return list(zip(inputs, random.randint(classes, size=(BATCH_COUNT, *shape)).astype(np.int32), strict=True))


def mlp():
    return networks.classifier(784, 512, 512, 10)


WORKLOADS = {
    "matmul": Workload("One product of 1536x1536 matrices", lambda: [layers.Square()], (1536, 1536)),
    "lenet": Workload("LeNet-5, 1x32x32, batch 64, Momentum", networks.lenet, (64, 1, 32, 32), "momentum", 0.01),
    "resnet18": Workload("ResNet-18, 32x32, batch 32, Momentum", networks.resnet18, (32, 3, 32, 32), "momentum", 3e-4),
    "lstm": Workload("LSTM, 2 layers of 256, 64 steps, batch 32, Adam", networks.lstm, (32, 64, 256), "adam", 1e-4),
    "mlp": Workload("MLP 784-512-512-10, batch 128, Adam", mlp, (128, 784), "adam", 3e-4),
    "transformer": Workload(
        "Transformer, 4 layers of 256, 128 tokens, batch 16, AdamW", networks.transformer, (16, 128), "adamw", 3e-4
    ),
    "llama": Workload("Llama-style, 4 layers of 576, 512 tokens, AdamW", networks.llama, (1, 512), "adamw", 3e-4),
    "resnet50": Workload("ResNet-50 inference, 224x224, batch 1", networks.resnet50, (1, 3, 224, 224)),
    "mobilenet": Workload(
        "Depthwise: 7 MobileNetV2 blocks, 96x96, batch 16", networks.mobilenet, (16, 3, 96, 96), "momentum", 1e-3
    ),
    "resnext": Workload(
        "Grouped: 3 ResNeXt blocks, 56x56, batch 8", networks.resnext, (8, 3, 56, 56), "momentum", 3e-4
    ),
    "unet": Workload(
        "U-Net with 21, 42 and 84 channels, 68x68, batch 4", networks.unet, (4, 3, 68, 68), "momentum", 0.01
    ),
    "conv1d": Workload("Dilated 1d convolutions, 500 steps, batch 16", networks.conv1d, (16, 9, 500), "momentum", 1e-3),
    "conv3d": Workload("3d convolutions, 12x28x28, batch 4", networks.conv3d, (4, 3, 12, 28, 28), "momentum", 1e-3),
    # Each framework draws its own dropout masks, so the losses agree only roughly.
    "gru": Workload("Embedding, dropout and GRU of 200, 50 steps, batch 64", networks.gru, (64, 50), "adam", 1e-4, 0.1),
}
LOOSE_TOLERANCE = 0.03  # of the losses: TF32 and halves round differently in each framework
GPU_WORKLOADS = {
    "gpu-resnet50": Workload(
        "ResNet-50, 224x224, batch 64, Momentum", networks.resnet50, (64, 3, 224, 224), "momentum", 3e-4
    ),
    "gpu-transformer": Workload(
        "Transformer, 6 layers of 512, 256 tokens, batch 32, AdamW",
        lambda: networks.transformer(8192, 512, 6), (32, 256), "adamw", 1e-4,
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Trainer:
    """What a framework makes of a Workload."""

    step: Callable[[int], Any]  # runs on the batch at that position and returns the loss or output, perhaps pending
    wait: Callable[[], Any] = lambda: None  # returns once every update has landed
    fetch: Callable[[Any], np.ndarray] = np.asarray  # a step's result


def time_chain(op: Callable[[Any], Any], x: Any) -> tuple[Any, float]:
    """Apply `op` many times. Returns the last result, and the seconds for one."""
    start = time.perf_counter()
    for _ in range(CHAIN_LENGTH):
        result = op(x)
    return result, (time.perf_counter() - start) / CHAIN_LENGTH


def tiny_ops(ones: Any = None, relu: Any = None) -> dict[str, Callable[[Any], Any]]:
    return {
        "add": lambda x: x + ones,
        "mul": lambda x: x * 0.5,
        "relu": relu,
        "matmul": lambda x: x @ ones,
        "sum": lambda x: x.sum(),
        "reshape": lambda x: x.reshape(9),
        "index": lambda x: x[0],
    }
