"""Networks described in terms that no framework owns. Each `on_*.py` builds them in its own way.

Shapes and weights are laid out as in PyTorch: channels first, a weight's output axis first, sequences batch first.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from sizes.llama import Llama

Shape = tuple[int, ...]


@dataclass
class Layer:
    values: list[np.ndarray] = field(default_factory=list, init=False)  # its starting weights, once they are drawn

    def draw(self, random: np.random.RandomState) -> list[np.ndarray]:
        return []

    def measure(self, shape: Shape) -> tuple[Shape, int]:
        """The output's shape, and the multiply-adds of a direct forward pass."""
        return shape, 0

    def parts(self) -> list["Layer"]:
        return []


def linear(random: np.random.RandomState, shape: Shape, bias: bool = True, gain: float = 2) -> list[np.ndarray]:
    weight = random.normal(0, math.sqrt(gain / math.prod(shape[1:])), shape)
    return [weight, random.normal(0, 0.01, shape[:1])] if bias else [weight]


@dataclass
class Dense(Layer):
    inputs: int
    outputs: int

    def draw(self, random):
        return linear(random, (self.outputs, self.inputs))

    def measure(self, shape):
        return (*shape[:-1], self.outputs), math.prod(shape) * self.outputs


@dataclass
class Conv(Layer):
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    rank: int = 2
    bias: bool = False
    padded: bool = True

    @property
    def padding(self) -> int:
        return self.dilation * (self.kernel // 2) * self.padded

    def draw(self, random):
        return linear(random, (self.outputs, self.inputs // self.groups, *[self.kernel] * self.rank), self.bias)

    def measure(self, shape):
        reach = self.dilation * (self.kernel - 1) + 1
        out = shape[0], self.outputs, *[(n + 2 * self.padding - reach) // self.stride + 1 for n in shape[2:]]
        return out, math.prod(out) * self.inputs // self.groups * self.kernel**self.rank


@dataclass
class ConvTranspose(Layer):
    """Doubles a map's size: kernel 4, stride 2, padding 1."""

    inputs: int
    outputs: int

    def draw(self, random):
        return linear(random, (self.inputs, self.outputs, 4, 4), bias=False)

    def measure(self, shape):
        return (shape[0], self.outputs, 2 * shape[2], 2 * shape[3]), math.prod(shape) * self.outputs * 16


@dataclass
class BatchNorm(Layer):
    channels: int
    scale: float = 1.0

    def draw(self, random):
        return [np.full(self.channels, self.scale), np.zeros(self.channels)]


@dataclass
class Activation(Layer):
    name: str = "ReLU"  # or "ReLU6"


@dataclass
class MaxPool(Layer):
    """With stride 2."""

    kernel: int = 2
    padding: int = 0

    def measure(self, shape):
        return (*shape[:2], *[(n + 2 * self.padding - self.kernel) // 2 + 1 for n in shape[2:]]), 0


class Upsample(Layer):
    """Doubles a map's size by repeating pixels."""

    def measure(self, shape):
        return (*shape[:2], 2 * shape[2], 2 * shape[3]), 0


class GlobalMean(Layer):
    def measure(self, shape):
        return shape[:2], 0


class Flatten(Layer):
    def measure(self, shape):
        return (shape[0], math.prod(shape[1:])), 0


class LastStep(Layer):
    def measure(self, shape):
        return (shape[0], shape[2]), 0


class Square(Layer):
    """A matrix times itself."""

    def measure(self, shape):
        return shape, shape[0] ** 3


@dataclass
class Dropout(Layer):
    rate: float


@dataclass
class Embedding(Layer):
    rows: int
    width: int

    def draw(self, random):
        return [random.normal(0, 1, (self.rows, self.width))]

    def measure(self, shape):
        return (*shape, self.width), 0


@dataclass
class Decoder(Embedding):
    """A whole Llama-style model, from tokens to logits."""

    depth: int
    heads: int
    shared_heads: int
    hidden: int

    @property
    def model(self) -> Llama:
        return Llama(self.rows, self.width, self.depth, self.heads, self.shared_heads, self.hidden)

    def draw(self, random):
        return self.model.weights()

    def measure(self, shape):
        """Of attention, only the causal half counts."""
        shared = self.shared_heads * self.model.head_width
        block = 2 * self.width + 2 * shared + 3 * self.hidden + shape[1]
        return (*shape, self.rows), math.prod(shape) * self.width * (self.depth * block + self.rows)


@dataclass
class Recurrent(Layer):
    """As wide as its input. Each layer has input and hidden weights, and then their biases."""

    kind: str  # "LSTM" or "GRU"
    width: int
    depth: int

    @property
    def gates(self) -> int:
        return self.width * (4 if self.kind == "LSTM" else 3)

    def draw(self, random):
        pairs = [[linear(random, (self.gates, self.width), gain=0.5) for _ in range(2)] for _ in range(self.depth)]
        return [value for pair in pairs for both in zip(*pair, strict=True) for value in both]

    def measure(self, shape):
        return shape, math.prod(shape) * self.gates * 2 * self.depth


@dataclass
class Encoder(Layer):
    """A Transformer encoder layer with exact GELU, norms after the sums, and no dropout."""

    width: int
    heads: int
    hidden: int

    def draw(self, random):
        width, hidden = self.width, self.hidden
        shapes = [(3 * width, width), (width, width), (hidden, width), (width, hidden)]
        return [value for shape in shapes for value in linear(random, shape, gain=0.5)] + [
            np.ones(width),
            np.zeros(width),
        ] * 2

    def measure(self, shape):
        return shape, math.prod(shape) * (4 * self.width + 2 * self.hidden + 2 * shape[1])


@dataclass
class Branches(Layer):
    """Two lists of layers on the same input. Their results are added, or joined as channels."""

    first: list[Layer]
    second: list[Layer]
    joined: bool = False

    def measure(self, shape):
        (a, cost), (b, more) = measure(self.first, shape), measure(self.second, shape)
        return (a[0], a[1] + b[1], *a[2:]) if self.joined else a, cost + more

    def parts(self):
        return self.first + self.second


def measure(layers: list[Layer], shape: Shape) -> tuple[Shape, int]:
    total = 0
    for layer in layers:
        shape, cost = layer.measure(shape)
        total += cost
    return shape, total


def draw_weights(layers: list[Layer], random: np.random.RandomState) -> None:
    for layer in layers:
        layer.values = [value.astype(np.float32) for value in layer.draw(random)]
        draw_weights(layer.parts(), random)
