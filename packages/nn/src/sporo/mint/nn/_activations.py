"""Activations and dropout. With `inplace`, the input is overwritten and returned."""

from __future__ import annotations

from sporo._core.extension import check
from sporo.common import Tensor, Type, float32
from sporo.mint.nn import functional as F
from sporo.nn import Cell
from sporo.nn._layers.weights import new_parameter

__all__ = [
    "ELU",
    "GELU",
    "GLU",
    "Dropout",
    "Dropout2d",
    "Hardtanh",
    "LogSoftmax",
    "PReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Softmax",
    "Threshold",
]  # fmt: skip


class _InPlace(Cell):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = check.flag("inplace", inplace)


class ReLU(_InPlace):
    """A layer that replaces each negative element by zero: max(x, 0).

    With `inplace`, the input is overwritten and returned.

    >>> ms.mint.nn.ReLU()(Tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def construct(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class ReLU6(_InPlace):
    """min(max(x, 0), 6)."""

    def construct(self, input: Tensor) -> Tensor:
        return F.relu6(input, self.inplace)


class SiLU(_InPlace):
    """A layer that computes x * sigmoid(x) for each element, which is also called Swish.

    With `inplace`, the input is overwritten and returned.

    >>> [round(y, 3) for y in ms.mint.nn.SiLU()(Tensor([0.0, 1.0])).tolist()]
    [0.0, 0.731]
    """

    def construct(self, x: Tensor) -> Tensor:
        return F.silu(x, self.inplace)


class ELU(_InPlace):
    """x above zero, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = check.number("alpha", alpha)

    def construct(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class GELU(Cell):
    """A layer that multiplies each element x by the chance that a standard normal number is below x.

    By default it is exact, unlike `nn.GELU`. `approximate="tanh"` selects the usual approximation.

    >>> [round(y, 3) for y in ms.mint.nn.GELU()(Tensor([-1.0, 1.0])).tolist()]
    [-0.159, 0.841]
    """

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = check.choice("approximate", approximate, ("none", "tanh"))

    def construct(self, input: Tensor) -> Tensor:
        return F.gelu(input, approximate=self.approximate)


class PReLU(Cell):
    """ReLU with a learned slope below zero: one for all channels, or one for each."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, dtype: Type | None = None) -> None:
        super().__init__()
        count = check.integer("num_parameters", num_parameters, minimum=1)
        self.weight = new_parameter("weight", check.number("init", init), (count,), dtype or float32)

    def construct(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class GLU(Cell):
    """Split the input in two along an axis, and gate the first half by the sigmoid of the second."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def construct(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


class _AlongDim(Cell):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


class Softmax(_AlongDim):
    """A layer that turns scores into probabilities that add up to 1 along the axis `dim`.

    If `dim` is left out, it is 0 for an input with 0, 1 or 3 axes, and 1 for any other, so it is best to give it.

    >>> ms.mint.nn.Softmax(dim=-1)(Tensor([[3.0, 3.0]])).tolist()
    [[0.5, 0.5]]
    """

    def construct(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


class LogSoftmax(_AlongDim):
    """The logarithm of softmax along `dim`. See `functional.softmax`."""

    def construct(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class _Dropout(_InPlace):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.p = check.number("p", p, 0, 1)

    def extend_repr(self) -> str:
        return f"p={self.p}"


class Dropout(_Dropout):
    """A layer that, in training, zeroes each element with probability `p` and multiplies the rest by 1 / (1 - p).

    A layer starts in evaluation mode, in which this one changes nothing, so call `set_train()`. With `inplace`, the
    input is overwritten and returned.

    >>> layer, x = ms.mint.nn.Dropout(p=0.5), ms.mint.ones(4)
    >>> layer(x).tolist()
    [1.0, 1.0, 1.0, 1.0]
    >>> set(layer.set_train()(x).tolist()) <= {0.0, 2.0}
    True
    """

    def construct(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """`Dropout` of whole channels."""

    def construct(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class Hardtanh(_InPlace):
    """Limit values to a range.

    >>> ms.mint.nn.Hardtanh(0, 2)(Tensor([-1.0, 1.0, 3.0])).tolist()
    [0.0, 1.0, 2.0]
    """

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = check.number("min_val", min_val), check.number("max_val", max_val, low=min_val)

    def construct(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Threshold(_InPlace):
    """The input where it is above `threshold`, and `value` elsewhere.

    >>> ms.mint.nn.Threshold(1, 9)(Tensor([1.0, 3.0])).tolist()
    [9.0, 3.0]
    """

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = check.number("threshold", threshold), check.number("value", value)

    def construct(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)
