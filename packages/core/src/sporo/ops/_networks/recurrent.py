"""One direction of one recurrent layer, over a whole sequence.

`x` is (steps, batch, in) and each state (batch, hidden). `lengths` is None, or the int64 number of real steps in each
sequence: past them the output is zero and the state stands still, so a `reverse` run starts at the last real step.
Each function returns the outputs (steps, batch, hidden), in the order of `x`, and the final states.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from sporo._core.base import check
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import arange
from sporo._core.primitives.recurrent import Recurrence, cell_step
from sporo._core.primitives.shape import reshape, stack
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.shape import ravel
from sporo.ops._arrays.splitting import split
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.products import dense, matmul
from sporo.ops._math.trigonometry import tanh
from sporo.ops._networks.activations import sigmoid

__all__ = ["LSTM", "DynamicRNN"]

States = tuple[Tensor, ...]


class Weights(NamedTuple):
    """The weights are (gates * hidden, in) and (gates * hidden, hidden). Both biases are given, or neither."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None


@fused
def run_step(cell: str, x: Tensor, states: States, *weights: Any) -> States:
    """The states after one step of "lstm", "gru", "tanh" or "relu". The weights are the fields of `Weights`."""
    of_input, of_hidden, input_bias, hidden_bias = weights
    from_input, from_hidden = dense(x, of_input, input_bias), dense(states[0], of_hidden, hidden_bias)
    step = cell_step(cell, from_input, from_hidden, states[0], states[-1])
    return (step.h, step.c)[: len(states)]


def run_sequence(
    cell: str, x: Tensor, states: States, weights: Weights, lengths: Tensor | None, reverse: bool
) -> tuple[Tensor, States]:
    steps, batch = x.shape[:2]
    if lengths is None:
        lengths = E.full((batch,), steps, dtypes.int64)
    else:  # padding may hold anything, and NaN would reach the weights' gradients
        x = E.where(reshape(arange(steps), (steps, 1, 1)) < reshape(lengths, (lengths.size, 1)), x, 0)
    input_bias, hidden_bias = (
        E.full(weights.input.shape[:1], 0, x.dtype) if bias is None else bias for bias in weights[2:]
    )
    c = states[1] if cell == "lstm" else E.full((batch, 0), 0, x.dtype)
    x = E.conform(x, spec_of(x).in_c_order())  # once, for both passes
    operands = x, weights.input, input_bias, weights.hidden, hidden_bias, lengths, states[0], c
    output, *last = Recurrence(cell, reverse)(*operands)
    return output, tuple(last[: len(states)])


def lstm(
    x: Tensor, states: States, weights: Weights, lengths: Tensor | None = None, reverse: bool = False
) -> tuple[Tensor, States]:
    """The states are (h, c)."""
    return run_sequence("lstm", x, states, weights, lengths, reverse)


def gru(
    x: Tensor, states: States, weights: Weights, lengths: Tensor | None = None, reverse: bool = False
) -> tuple[Tensor, States]:
    """The states are (h,)."""
    return run_sequence("gru", x, states, weights, lengths, reverse)


def rnn(
    x: Tensor,
    states: States,
    weights: Weights,
    lengths: Tensor | None = None,
    reverse: bool = False,
    relu: bool = False,
) -> tuple[Tensor, States]:
    """The states are (h,). The nonlinearity is tanh, or ReLU."""
    return run_sequence("relu" if relu else "tanh", x, states, weights, lengths, reverse)


class LSTM(Primitive):
    """One forward layer over (steps, batch, in). Gives the outputs, the last h and c, and two empty tensors.

    `w` holds the input weights, the hidden weights and, with `has_bias`, one bias or two, end to end.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        has_bias: bool,
        bidirectional: bool,
        dropout: float,
        proj_size: int = 0,
    ) -> None:
        if num_layers != 1 or bidirectional or proj_size:
            raise check.error(ValueError, "it runs one forward layer with no projection; nn.LSTM does the rest.")
        self.input_size, self.hidden_size, self.has_bias = input_size, hidden_size, has_bias
        self.dropout = dropout  # only applies between layers

    def __call__(self, input: Tensor, h: Tensor, c: Tensor, w: Tensor) -> tuple[Tensor, ...]:
        gates, state = 4 * self.hidden_size, (1, *input.shape[1:2], self.hidden_size)
        sizes = [gates * self.input_size, gates * self.hidden_size]
        if input.shape[2:] != (self.input_size,) or not h.shape == c.shape == state:
            raise check.error(ValueError, f"an input {input.shape} and states {h.shape}, {c.shape} do not suit it.")
        if w.size - sum(sizes) not in ((gates, 2 * gates) if self.has_bias else (0,)):
            raise check.error(ValueError, f"w has {w.size} elements, but needs {sum(sizes)} and {gates} for a bias.")
        parts = split(pad(ravel(w), (0, sum(sizes) + 2 * gates - w.size)), [*sizes, gates, gates])
        weights = Weights(parts[0].reshape(gates, -1), parts[1].reshape(gates, -1), *parts[2:])
        outputs, (h, c) = lstm(input, (h[0], c[0]), weights)
        return outputs, h[None], c[None], *[E.full((0,), 0, outputs.dtype)] * 2


class DynamicRNN(Primitive):
    """One forward LSTM layer over (steps, batch, in), which also gives its gates. `nn.LSTM` is faster.

    `w` is (in + hidden, 4 * hidden), with the gates in the order input, candidate, forget, output. `forget_bias` is
    added to the forget gate. The states are (1, batch, hidden), and `seq_length` must be None. Each result is (steps,
    batch, hidden): h twice, c, the four gates, and tanh(c). The other options are refused, except `is_training`.

    >>> zero = ops.zeros((1, 1, 3))
    >>> ops.DynamicRNN()(ops.ones((5, 1, 2)), ops.ones((5, 12)), ops.zeros(12), None, zero, zero)[0].shape
    (5, 1, 3)
    """

    def __init__(
        self,
        cell_type: str = "LSTM",
        direction: str = "UNIDIRECTIONAL",
        cell_depth: int = 1,
        use_peephole: bool = False,
        keep_prob: float = 1.0,
        cell_clip: float = -1.0,
        num_proj: int = 0,
        time_major: bool = True,
        activation: str = "tanh",
        forget_bias: float = 0.0,
        is_training: bool = True,
    ) -> None:
        given = cell_type, direction, cell_depth, use_peephole, keep_prob, cell_clip, num_proj, time_major, activation
        if given != ("LSTM", "UNIDIRECTIONAL", 1, False, 1.0, -1.0, 0, True, "tanh"):
            raise check.error(ValueError, "only forget_bias and is_training may differ from their defaults.")
        self.forget_bias = check.finite("forget_bias", forget_bias)

    def __call__(
        self, x: Tensor, w: Tensor, b: Tensor, seq_length: None, init_h: Tensor, init_c: Tensor
    ) -> tuple[Tensor, ...]:
        check.rank(x, 3)
        if seq_length is not None:
            raise check.error(ValueError, "seq_length must be None; nn.LSTM takes lengths.")
        (_, batch, width), hidden = x.shape, b.size // 4
        if w.shape != (width + hidden, 4 * hidden) or not init_h.shape == init_c.shape == (1, batch, hidden):
            shapes = f"x {x.shape}, w {w.shape}, b {b.shape} and the states {init_h.shape}, {init_c.shape}"
            raise check.error(ValueError, f"the shapes of {shapes} do not suit each other.")
        h, c, steps = init_h[0], init_c[0], []
        for from_input in matmul(x, w[:width]) + b:
            i, j, f, o = split(from_input + matmul(h, w[width:]), hidden, 1)
            i, j, f, o = sigmoid(i), tanh(j), sigmoid(f + self.forget_bias), sigmoid(o)
            c = f * c + i * j
            squashed = tanh(c)
            h = o * squashed
            steps.append((h, h, c, i, j, f, o, squashed))
        return tuple(stack(list(each), 0) for each in zip(*steps, strict=True))
