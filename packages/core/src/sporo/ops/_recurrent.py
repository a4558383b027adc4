"""One direction of one recurrent layer, over a whole sequence.

`x` is (steps, batch, in) and each state (batch, hidden). `lengths` is None, or the int64 number of real steps in each
sequence: past them the output is zero and the state stands still, so a `reverse` run starts at the last real step.
Each function returns the outputs (steps, batch, hidden), in the order of `x`, and the final states.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import arange
from sporo._core.primitives.shape import reshape, stack
from sporo.ops._joining import chunk, unbind
from sporo.ops._products import dense

if TYPE_CHECKING:
    from sporo.common._tensor import Tensor

    States = tuple[Tensor, ...]


class Weights(NamedTuple):
    """The weights are (gates * hidden, in) and (gates * hidden, hidden). Both biases are given, or neither."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None


def lstm_step(from_input: Tensor, from_hidden: Tensor, h: Tensor, c: Tensor) -> States:
    """The gates come in the order input, forget, candidate, output."""
    i, f, g, o = chunk(from_input + from_hidden, 4, -1)
    c = E.sigmoid(f) * c + E.sigmoid(i) * E.tanh(g)
    return E.sigmoid(o) * E.tanh(c), c


def gru_step(from_input: Tensor, from_hidden: Tensor, h: Tensor) -> States:
    """The gates come in the order reset, update, candidate."""
    (reset_x, update_x, new_x), (reset_h, update_h, new_h) = chunk(from_input, 3, -1), chunk(from_hidden, 3, -1)
    new = E.tanh(new_x + E.sigmoid(reset_x + reset_h) * new_h)
    return (new + E.sigmoid(update_x + update_h) * (h - new),)


def tanh_step(from_input: Tensor, from_hidden: Tensor, h: Tensor) -> States:
    return (E.tanh(from_input + from_hidden),)


def relu_step(from_input: Tensor, from_hidden: Tensor, h: Tensor) -> States:
    return (E.relu(from_input + from_hidden),)


def _unrolled(
    step: Callable[..., States], x: Tensor, states: States, weights: Weights, lengths: Tensor | None, reverse: bool
) -> tuple[Tensor, States]:
    if lengths is not None:
        is_real = reshape(arange(len(x)), (len(x), 1, 1)) < reshape(lengths, (lengths.size, 1))
        x = E.where(is_real, x, 0)  # padding may hold anything, and NaN would reach the weights' gradients
    inputs = unbind(dense(x, weights.input, weights.input_bias))  # one product for all steps
    outputs = []
    for time in range(len(x))[:: -1 if reverse else 1]:
        stepped = step(inputs[time], dense(states[0], weights.hidden, weights.hidden_bias), *states)
        if lengths is not None:
            stepped = tuple([E.where(is_real[time], new, old) for new, old in zip(stepped, states, strict=True)])
        states = stepped
        outputs.append(states[0])
    output = stack(outputs[:: -1 if reverse else 1])
    return output if lengths is None else E.where(is_real, output, 0), states


def lstm(
    x: Tensor, states: States, weights: Weights, lengths: Tensor | None = None, reverse: bool = False
) -> tuple[Tensor, States]:
    """The states are (h, c)."""
    return _unrolled(lstm_step, x, states, weights, lengths, reverse)


def gru(
    x: Tensor, states: States, weights: Weights, lengths: Tensor | None = None, reverse: bool = False
) -> tuple[Tensor, States]:
    """The states are (h,)."""
    return _unrolled(gru_step, x, states, weights, lengths, reverse)


def rnn(
    x: Tensor,
    states: States,
    weights: Weights,
    lengths: Tensor | None = None,
    reverse: bool = False,
    relu: bool = False,
) -> tuple[Tensor, States]:
    """The states are (h,). The nonlinearity is tanh, or ReLU."""
    return _unrolled(relu_step if relu else tanh_step, x, states, weights, lengths, reverse)
