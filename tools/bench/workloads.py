"""What is timed, in terms that no framework owns.

To add a workload, add a row to WORKLOADS and a network of the same name to each `on_*.py`.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

BATCH_COUNT = 8
MOMENTUM = 0.9
OPS = ("add", "mul", "relu")
OP_SHAPE = (2, 3)
CHAIN_LENGTH = 200


@dataclass(frozen=True)
class Workload:
    """A float32 training step of a classifier: forward, mean cross-entropy, backward and update."""

    title: str
    input_shape: tuple[int, ...]
    classes: int
    weight_shapes: list[tuple[int, ...]]  # in the network's order, output axis first
    optimizer: str
    learning_rate: float

    # RandomState gives the same stream under every NumPy version, and each framework brings its own.
    def weights(self) -> list[np.ndarray]:
        random = np.random.RandomState(0)
        scales = [math.sqrt(2 / math.prod(shape[1:])) if shape[1:] else 0.01 for shape in self.weight_shapes]
        pairs = zip(scales, self.weight_shapes, strict=True)
        return [random.normal(0, scale, shape).astype(np.float32) for scale, shape in pairs]

    def batches(self) -> list[tuple[np.ndarray, np.ndarray]]:
        random = np.random.RandomState(1)
        inputs = random.standard_normal((BATCH_COUNT, *self.input_shape)).astype(np.float32)
        labels = random.randint(self.classes, size=inputs.shape[:2]).astype(np.int32)
        return list(zip(inputs, labels, strict=True))


def with_biases(*shapes: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [each for shape in shapes for each in (shape, shape[:1])]


WORKLOADS = {
    "lenet": Workload(
        title="LeNet-5, 1x32x32, batch 64, Momentum",
        input_shape=(64, 1, 32, 32),
        classes=10,
        weight_shapes=with_biases((6, 1, 5, 5), (16, 6, 5, 5), (120, 400), (84, 120), (10, 84)),
        optimizer="momentum",
        learning_rate=0.01,
    ),
    "mlp": Workload(
        title="MLP 784-512-512-10, batch 128, Adam",
        input_shape=(128, 784),
        classes=10,
        weight_shapes=with_biases((512, 784), (512, 512), (10, 512)),
        optimizer="adam",
        learning_rate=0.0003,
    ),
}


@dataclass(frozen=True)
class Trainer:
    """What a framework makes of a Workload."""

    step: Callable[[int], Any]  # trains on the batch at that position and returns the loss, which may be pending
    wait: Callable[[], Any] = lambda: None  # returns once every update has landed


def time_chain(op: Callable[[Any], Any], x: Any) -> tuple[Any, float]:
    """Apply `op` to its own result many times. Returns the last result, and the seconds for one."""
    start = time.perf_counter()
    for _ in range(CHAIN_LENGTH):
        x = op(x)
    return x, (time.perf_counter() - start) / CHAIN_LENGTH


def tiny_op(name: str, ones: Any, relu: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return {"add": lambda x: x + ones, "mul": lambda x: x * ones, "relu": relu}[name]
