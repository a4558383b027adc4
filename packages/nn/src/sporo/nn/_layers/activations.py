"""Activation functions as layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sporo import ops
from sporo._core.base import check
from sporo.common import Parameter, Tensor, float32
from sporo.nn._cell import Cell

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "FastGelu", "HShrink", "HSigmoid", "HSwish", "Hardtanh", "LeakyReLU", "LogSigmoid",
    "LogSoftmax", "Mish", "PReLU", "RReLU", "ReLU", "ReLU6", "SeLU", "SiLU", "Sigmoid", "SoftShrink", "Softmax",
    "Softmax2d", "Softmin", "Softsign", "Swish", "Tanh", "Tanhshrink", "Threshold", "get_activation",
]  # fmt: skip

Activation = str | Callable[[Tensor], Tensor] | None


class ReLU(Cell):
    """max(x, 0)."""

    def construct(self, input: Tensor) -> Tensor:
        return ops.relu(input)


class ReLU6(Cell):
    """min(max(x, 0), 6)."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.relu6(x)


class Sigmoid(Cell):
    """1 / (1 + exp(-x))."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.sigmoid(x)


class LogSigmoid(Cell):
    """log(sigmoid(x))."""

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.logsigmoid(input_x)


class Tanh(Cell):
    """The hyperbolic tangent."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.tanh(x)


class Tanhshrink(Cell):
    """x - tanh(x)."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.tanhshrink(x)


class SiLU(Cell):
    """x * sigmoid(x). `Swish` is another name for it."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.silu(x)


class FastGelu(Cell):
    """x * sigmoid(1.702 * x)."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.fast_gelu(x)


class Mish(Cell):
    """x * tanh(softplus(x))."""

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.mish(input_x)


class SeLU(Cell):
    """ELU with the constants that keep a unit variance."""

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.selu(input_x)


class Softsign(Cell):
    """x / (1 + |x|)."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.softsign(x)


class HSigmoid(Cell):
    """relu6(x + 3) / 6."""

    def construct(self, input: Tensor) -> Tensor:
        return ops.hardsigmoid(input)


class HSwish(Cell):
    """x * relu6(x + 3) / 6."""

    def construct(self, input: Tensor) -> Tensor:
        return ops.hardswish(input)


Swish = SiLU


class LeakyReLU(Cell):
    """x above zero, and `alpha * x` elsewhere."""

    def __init__(self, alpha: float = 0.2) -> None:
        super().__init__()
        self.alpha = check.number("alpha", alpha)

    def construct(self, x: Tensor) -> Tensor:
        return ops.leaky_relu(x, self.alpha)


class ELU(Cell):
    """x above zero, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = check.number("alpha", alpha)

    def construct(self, x: Tensor) -> Tensor:
        return ops.elu(x, self.alpha)


class CELU(Cell):
    """x above zero, and `alpha * (exp(x / alpha) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = check.number("alpha", alpha)

    def construct(self, x: Tensor) -> Tensor:
        return ops.celu(x, self.alpha)


class HShrink(Cell):
    """Zero the values within `lambd` of zero."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = check.number("lambd", lambd)

    def construct(self, input: Tensor) -> Tensor:
        return ops.hardshrink(input, self.lambd)


class SoftShrink(Cell):
    """Move each value towards zero by `lambd`, but not past it."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = check.number("lambd", lambd, low=0)

    def construct(self, input: Tensor) -> Tensor:
        return ops.softshrink(input, self.lambd)


class GELU(Cell):
    """x times the normal distribution function of x. By default it is the tanh approximation, unlike `ops.gelu`."""

    def __init__(self, approximate: bool = True) -> None:
        super().__init__()
        self.approximate = "tanh" if check.flag("approximate", approximate) else "none"

    def construct(self, x: Tensor) -> Tensor:
        return ops.gelu(x, self.approximate)


class PReLU(Cell):
    """ReLU with a learned slope below zero: one for all channels, or one for each."""

    def __init__(self, channel: int = 1, w: float | Sequence[float] | Tensor = 0.25) -> None:
        super().__init__()
        count = check.integer("channel", channel, minimum=1)
        slopes = Tensor([w] * count if isinstance(w, int | float) else w)
        if slopes.shape != (count,):
            raise check.error(
                ValueError, f"w has shape {slopes.shape}, but needs one slope for each of {count} channels."
            )
        self.w = Parameter(slopes if isinstance(w, Tensor) else slopes.astype(float32), name="a")

    def construct(self, x: Tensor) -> Tensor:
        return ops.prelu(x, self.w)


class RReLU(Cell):
    """Leaky ReLU with slopes drawn between `lower` and `upper`. In eval mode it takes their mean."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3) -> None:
        super().__init__()
        self.lower = check.number("lower", lower)
        self.upper = check.number("upper", upper, low=lower)

    def construct(self, x: Tensor) -> Tensor:
        if not self.training:
            return ops.leaky_relu(x, (self.lower + self.upper) / 2)
        return ops.rrelu(x, self.lower, self.upper)


class Hardtanh(Cell):
    """Limit values to a range."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0) -> None:
        super().__init__()
        self.min_val = check.number("min_val", min_val)
        self.max_val = check.number("max_val", max_val, low=min_val)

    def construct(self, x: Tensor) -> Tensor:
        return ops.hardtanh(x, self.min_val, self.max_val)


class Threshold(Cell):
    """Replace what is not above `threshold` by `value`."""

    def __init__(self, threshold: float, value: float) -> None:
        super().__init__()
        self.threshold, self.value = check.number("threshold", threshold), check.number("value", value)

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.threshold(input_x, self.threshold, self.value)


class _AlongAxis(Cell):
    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis


class GLU(_AlongAxis):
    """Split the input in two along an axis, and gate the first half by the sigmoid of the second."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.glu(x, self.axis)


class Softmax(_AlongAxis):
    """exp(x) / sum(exp(x)) along an axis."""

    def construct(self, input: Tensor) -> Tensor:
        return ops.softmax(input, self.axis)


class LogSoftmax(_AlongAxis):
    """The logarithm of softmax, without underflow."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.log_softmax(x, self.axis)


class Softmin(_AlongAxis):
    """The softmax of -x."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.softmin(x, self.axis)


class Softmax2d(Cell):
    """Softmax over the channels of each pixel."""

    def construct(self, x: Tensor) -> Tensor:
        check.rank(x, 3, 4)
        return ops.softmax(x, -3)


_BY_NAME: dict[str, Callable[[], Cell]] = {
    kind.__name__.lower(): kind
    for kind in (
        CELU, ELU, GELU, Hardtanh, HShrink, HSigmoid, HSwish, LeakyReLU, LogSigmoid, LogSoftmax, Mish, PReLU, ReLU,
        ReLU6, RReLU, SeLU, Sigmoid, SiLU, Softmax, Softmax2d, Softmin, SoftShrink, Softsign, Tanh, Tanhshrink,
    )
} | {"fast_gelu": FastGelu}  # fmt: skip


def get_activation(name: str | None, prim_name: str | None = None) -> Cell | None:
    """A new activation layer with its defaults, by its name in lower case. `prim_name` names the caller in an error.

    >>> nn.get_activation("leakyrelu")
    LeakyReLU()
    """
    if name is not None and name not in _BY_NAME:
        raise KeyError(f"{prim_name or 'get_activation'}: the activation {name!r} is none of {sorted(_BY_NAME)}.")
    return None if name is None else _BY_NAME[name]()


def as_activation(owner: Cell, activation: Activation) -> Callable[[Tensor], Tensor] | None:
    """What a layer's `activation` argument stands for."""
    if isinstance(activation, str | None):
        return get_activation(activation, owner.cls_name)
    if not callable(activation) or isinstance(activation, type):
        raise check.error(TypeError, f"activation must be a name, a Cell or a function, not {activation!r}.")
    return activation
