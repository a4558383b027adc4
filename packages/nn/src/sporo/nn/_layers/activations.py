"""Activation functions as layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sporo import ops
from sporo._core.extension import check
from sporo.common import Parameter, Tensor, float32
from sporo.nn._cell import Cell

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "FastGelu", "HShrink", "HSigmoid", "HSwish", "Hardtanh", "LeakyReLU", "LogSigmoid",
    "LogSoftmax", "Mish", "PReLU", "RReLU", "ReLU", "ReLU6", "SeLU", "SiLU", "Sigmoid", "SoftShrink", "Softmax",
    "Softmax2d", "Softmin", "Softsign", "Swish", "Tanh", "Tanhshrink", "Threshold", "get_activation",
]  # fmt: skip

Activation = str | Callable[[Tensor], Tensor] | None


class ReLU(Cell):
    """Replace each negative element by zero: max(x, 0).

    >>> nn.ReLU()(Tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def construct(self, input: Tensor) -> Tensor:
        return ops.relu(input)


class ReLU6(Cell):
    """Limit each element to the range from 0 to 6: min(max(x, 0), 6).

    >>> nn.ReLU6()(Tensor([-1.0, 2.0, 9.0])).tolist()
    [0.0, 2.0, 6.0]
    """

    def construct(self, x: Tensor) -> Tensor:
        return ops.relu6(x)


class Sigmoid(Cell):
    """Squash each element into the range from 0 to 1: 1 / (1 + exp(-x)).

    >>> nn.Sigmoid()(Tensor([-np.inf, 0.0, np.inf])).tolist()
    [0.0, 0.5, 1.0]
    """

    def construct(self, x: Tensor) -> Tensor:
        return ops.sigmoid(x)


class LogSigmoid(Cell):
    """log(sigmoid(x))."""

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.logsigmoid(input_x)


class Tanh(Cell):
    """Squash each element into the range from -1 to 1, by the hyperbolic tangent.

    >>> round(nn.Tanh()(Tensor(1.0)).item(), 4)
    0.7616
    """

    def construct(self, x: Tensor) -> Tensor:
        return ops.tanh(x)


class Tanhshrink(Cell):
    """x - tanh(x)."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.tanhshrink(x)


class SiLU(Cell):
    """Multiply each element by its sigmoid: x / (1 + exp(-x)). `Swish` is the same class.

    >>> round(nn.SiLU()(Tensor(1.0)).item(), 4)
    0.7311
    """

    def construct(self, x: Tensor) -> Tensor:
        return ops.silu(x)


class FastGelu(Cell):
    """x * sigmoid(1.702 * x)."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.fast_gelu(x)


class Mish(Cell):
    """A smooth relative of ReLU, for each element: x * tanh(log(1 + exp(x))).

    >>> round(nn.Mish()(Tensor(1.0)).item(), 4)
    0.8651
    """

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
    """A sigmoid made of straight lines, for each element: 0 up to -3, 1 from 3 on, and (x + 3) / 6 in between.

    >>> nn.HSigmoid()(Tensor([-4.0, 0.0, 4.0])).tolist()
    [0.0, 0.5, 1.0]
    """

    def construct(self, input: Tensor) -> Tensor:
        return ops.hardsigmoid(input)


class HSwish(Cell):
    """A cheap form of `SiLU`, for each element: 0 up to -3, x from 3 on, and x * (x + 3) / 6 in between.

    >>> nn.HSwish()(Tensor([0.0, 1.5, 4.0])).tolist()
    [0.0, 1.125, 4.0]
    """

    def construct(self, input: Tensor) -> Tensor:
        return ops.hardswish(input)


Swish = SiLU


class LeakyReLU(Cell):
    """Keep each positive element, and multiply each negative one by `alpha`: by default 0.2, where PyTorch has 0.01.

    >>> nn.LeakyReLU(alpha=0.25)(Tensor([-2.0, 3.0])).tolist()
    [-0.5, 3.0]
    """

    def __init__(self, alpha: float = 0.2) -> None:
        super().__init__()
        self.alpha = check.number("alpha", alpha)

    def construct(self, x: Tensor) -> Tensor:
        return ops.leaky_relu(x, self.alpha)


class ELU(Cell):
    """Keep each positive element, and map the others to alpha * (exp(x) - 1), which never falls below -alpha.

    >>> [round(each.item(), 4) for each in nn.ELU()(Tensor([-1.0, 2.0]))]
    [-0.6321, 2.0]
    """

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
    """Multiply each element x by the chance that a standard normal value is below x.

    By default that chance is approximated with a tanh, unlike in `ops.gelu` and in PyTorch. `approximate=False` makes
    it exact.

    >>> round(nn.GELU()(Tensor(1.0)).item(), 4), round(nn.GELU(approximate=False)(Tensor(1.0)).item(), 4)
    (0.8412, 0.8413)
    """

    def __init__(self, approximate: bool = True) -> None:
        super().__init__()
        self.approximate = "tanh" if check.flag("approximate", approximate) else "none"

    def construct(self, x: Tensor) -> Tensor:
        return ops.gelu(x, self.approximate)


class PReLU(Cell):
    """Keep each positive element, and multiply each negative one by a slope that is learned.

    `channel` is the number of slopes: 1 for all elements, or the size of axis 1. `w` gives their first values, as one
    number or as one for each.

    >>> nn.PReLU(2, [0.5, 0.25])(Tensor([[-4.0, -4.0], [1.0, 1.0]])).tolist()
    [[-2.0, -1.0], [1.0, 1.0]]
    """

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
    """Turn scores into probabilities that add up to 1 along `axis`: exp(x) / sum(exp(x)).

    >>> nn.Softmax(axis=-1)(Tensor([[3.0, 3.0], [0.0, -np.inf]])).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """

    def construct(self, input: Tensor) -> Tensor:
        return ops.softmax(input, self.axis)


class LogSoftmax(_AlongAxis):
    """Turn scores into log-probabilities along `axis`: x - log(sum(exp(x))).

    It stays finite where the logarithm of `Softmax` would not, and gives the input that `NLLLoss` takes.

    >>> nn.LogSoftmax()(Tensor([0.0, -1000.0])).tolist()
    [0.0, -1000.0]
    """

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
