"""Recurrent layers, and their single steps. Gates are in PyTorch's order, and weights start within 1 / sqrt(hidden)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from sporo import ops
from sporo._core.extension import as_index, check, quoted, require
from sporo.common import Tensor, Type, float32
from sporo.nn._cell import Cell
from sporo.nn._layers.weights import new_weight
from sporo.ops._extension import Weights, gru, lstm, rnn, run_step

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell", "RNNCellBase"]

States = tuple[Tensor, ...]
_KINDS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Recurrent(Cell):
    gate_count: ClassVar[int]
    state_count: ClassVar[int] = 1

    def __init__(self, input_size: int, hidden_size: int, has_bias: bool) -> None:
        super().__init__()
        self.input_size = check.integer("input_size", input_size, minimum=1)
        self.hidden_size = check.integer("hidden_size", hidden_size, minimum=1)
        self.has_bias = check.flag("has_bias", has_bias)

    def _add_weights(self, input_sizes: dict[str, int], dtype: Type, gates: int | None = None) -> None:
        """Four Parameters for each suffix of a name, listed kind by kind as MindSpore does."""
        rows = (gates or self.gate_count) * self.hidden_size
        for kind in _KINDS[: 4 if self.has_bias else 2]:
            for suffix, size in input_sizes.items():
                shape = {"weight_ih": (rows, size), "weight_hh": (rows, self.hidden_size)}.get(kind, (rows,))
                setattr(self, kind + suffix, new_weight(kind + suffix, None, shape, self.hidden_size, dtype))

    def _check_input(self, x: Tensor, *axes: str) -> None:
        if not isinstance(x, Tensor) or not x.dtype.is_floating_point:
            raise check.error(TypeError, f"the input must be a floating Tensor, not {getattr(x, 'dtype', type(x))}.")
        if x.shape[len(axes) :] != (self.input_size,):
            raise check.error(
                ValueError, f"the input has shape {x.shape}, but needs ({', '.join(axes)}, {self.input_size})."
            )

    def _states(self, hx: Any, shape: tuple[int, ...], dtype: Type) -> States:
        if hx is None:
            return (ops.zeros(shape, dtype),) * self.state_count
        states = tuple(hx) if isinstance(hx, tuple | list) else (hx,)
        if [getattr(each, "shape", None) for each in states] != [shape] * self.state_count:
            wanted = "a pair (h, c), each" if self.state_count == 2 else "one Tensor"
            given = ", ".join(str(getattr(each, "shape", type(each).__name__)) for each in states)
            raise check.error(ValueError, f"hx must be {wanted} of shape {shape}, not {given}.")
        return tuple([each.astype(dtype) for each in states])


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        has_bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: Type = float32,
    ) -> None:
        super().__init__(input_size, hidden_size, has_bias)
        self.num_layers = check.integer("num_layers", num_layers, minimum=1)
        self.dropout = check.number("dropout", dropout, 0, 1)
        self.batch_first, self.bidirectional = (
            check.flag("batch_first", batch_first),
            check.flag("bidirectional", bidirectional),
        )
        directions = ("", "_reverse")[: 1 + self.bidirectional]
        sizes = {
            f"_l{layer}{direction}": self.hidden_size * len(directions) if layer else self.input_size
            for layer in range(self.num_layers)
            for direction in directions
        }
        self._add_weights(sizes, dtype)
        self._suffixes = tuple(sizes)

    def _named(self, kind: str) -> tuple[Tensor, ...]:
        return tuple(
            [self._own[kind + suffix][kind + suffix] for suffix in self._suffixes if kind + suffix in self._own]
        )

    w_ih_list = property(lambda self: self._named("weight_ih"), doc="The input weights, by layer and direction.")
    w_hh_list = property(lambda self: self._named("weight_hh"), doc="The hidden weights, by layer and direction.")
    b_ih_list = property(lambda self: self._named("bias_ih"), doc="The input biases, by layer and direction.")
    b_hh_list = property(lambda self: self._named("bias_hh"), doc="The hidden biases, by layer and direction.")

    def construct(
        self, x: Tensor, hx: Any = None, seq_length: Tensor | Sequence[int] | None = None
    ) -> tuple[Tensor, Any]:
        self._check_input(x, *("steps", "batch")[:: -1 if self.batch_first else 1])
        x = x.swapaxes(0, 1) if self.batch_first else x
        if not len(x):
            raise check.error(ValueError, "the input has no steps.")
        first = self._states(hx, (len(self._suffixes), x.shape[1], self.hidden_size), x.dtype)
        lengths = None if seq_length is None else self._lengths(seq_length, *x.shape[:2])
        kinds = [self._named(kind) for kind in _KINDS[: 4 if self.has_bias else 2]]
        last: list[States] = []
        for layer in range(self.num_layers):
            x = ops.dropout(x, self.dropout, self.training) if layer else x
            outputs = []
            for reverse in (False, True)[: 1 + self.bidirectional]:
                weights = Weights(*[each[len(last)].astype(x.dtype) for each in kinds])
                states = tuple([each[len(last)].astype(x.dtype) for each in first])
                output, states = self._sequence(x, states, weights, lengths, reverse)
                outputs.append(output)
                last.append(states)
            x = ops.cat(outputs, -1) if self.bidirectional else outputs[0]
        final = tuple([ops.stack(each) for each in zip(*last, strict=True)])
        return x.swapaxes(0, 1) if self.batch_first else x, final if self.state_count == 2 else final[0]

    def _lengths(self, seq_length: Tensor | Sequence[int], steps: int, batch: int) -> Tensor:
        lengths = as_index(seq_length if isinstance(seq_length, Tensor) else Tensor(seq_length))
        if lengths.shape != (batch,):
            raise check.error(ValueError, f"seq_length has shape {lengths.shape}, but there are {batch} sequences.")
        problem = f"seq_length must be in [0, {quoted(steps, 'the number of steps')}]."
        require((lengths >= 0) & (lengths <= steps), problem)
        return lengths

    def _sequence(self, *arguments: Any) -> tuple[Tensor, States]:
        raise NotImplementedError

    def extend_repr(self) -> str:
        names = ("input_size", "hidden_size", "num_layers", "has_bias", "batch_first", "dropout", "bidirectional")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class LSTM(_Layers):
    """Layers of long short-term memory. A call returns the last layer's outputs, and the final (h, c) of all layers.

    The input is (steps, batch, features), or with `batch_first` (batch, steps, features). Each state is (layers *
    directions, batch, hidden), and starts at zero unless `hx` is given. `seq_length` holds each sequence's number of
    real steps: past them the output is zero, in both directions. `dropout` acts between layers.

    >>> output, (h, c) = nn.LSTM(4, 8, bidirectional=True)(ops.ones((5, 2, 4)), seq_length=Tensor([5, 3]))
    >>> output.shape, h.shape
    ((5, 2, 16), (2, 2, 8))
    """

    gate_count, state_count = 4, 2

    def _sequence(self, *arguments: Any) -> tuple[Tensor, States]:
        return lstm(*arguments)


class GRU(_Layers):
    """Layers of gated recurrent units. A call returns the last layer's outputs, and each layer's final state.

    The input is (steps, batch, input_size), or with `batch_first` (batch, steps, input_size). The output has directions
    * hidden_size features, where `bidirectional` makes two directions. The state is (num_layers * directions, batch,
    hidden_size), and starts at zero unless the call gives `hx`.

    The call's `seq_length` holds each sequence's number of real steps, past which the output is zero. `dropout` acts
    between the layers.

    >>> output, state = nn.GRU(4, 8, num_layers=3, batch_first=True)(ops.ones((2, 5, 4)))
    >>> output.shape, state.shape
    ((2, 5, 8), (3, 2, 8))
    """

    gate_count = 3

    def _sequence(self, *arguments: Any) -> tuple[Tensor, States]:
        return gru(*arguments)


class RNN(_Layers):
    """Plain recurrent layers, in which each step sets h = tanh(weight_ih @ x + bias_ih + weight_hh @ h + bias_hh).

    `nonlinearity` may be "relu" in place of "tanh". The input is (steps, batch, input_size), or with `batch_first`
    (batch, steps, input_size). A call returns the last layer's output at each step, and each layer's final state. `GRU`
    explains the shapes and the other arguments.

    >>> output, state = nn.RNN(4, 8, bidirectional=True)(ops.ones((5, 2, 4)))
    >>> output.shape, state.shape
    ((5, 2, 16), (2, 2, 8))
    """

    gate_count = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        has_bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: Type = float32,
        *,
        nonlinearity: str = "tanh",
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, has_bias, batch_first, dropout, bidirectional, dtype)
        self.nonlinearity = check.choice("nonlinearity", nonlinearity, ("tanh", "relu"))

    def _sequence(self, *arguments: Any) -> tuple[Tensor, States]:
        return rnn(*arguments, relu=self.nonlinearity == "relu")  # type: ignore[misc]


class RNNCellBase(_Recurrent):
    """The weights of one step with `num_chunks` gates, for a cell of your own that defines `construct`.

    `weight_ih` and `weight_hh` have `num_chunks * hidden_size` rows. Without `has_bias`, the biases are None.

    >>> nn.RNNCellBase(2, 3, True, num_chunks=4).weight_ih.shape
    (12, 2)
    """

    def __init__(
        self, input_size: int, hidden_size: int, has_bias: bool, num_chunks: int, dtype: Type = float32
    ) -> None:
        super().__init__(input_size, hidden_size, has_bias)
        self.bias_ih = self.bias_hh = None
        self._add_weights({"": self.input_size}, dtype, check.integer("num_chunks", num_chunks, minimum=1))


class _Step(RNNCellBase):
    def __init__(self, input_size: int, hidden_size: int, has_bias: bool = True, dtype: Type = float32) -> None:
        super().__init__(input_size, hidden_size, has_bias, self.gate_count, dtype)

    def _step(self, cell: str, x: Tensor, hx: Any) -> States:
        self._check_input(x, "batch")
        states = self._states(hx, (len(x), self.hidden_size), x.dtype)
        return run_step(cell, x, states, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)


class LSTMCell(_Step):
    """One step of an `LSTM`, for a loop of your own: from an input and the pair (h, c) to the next pair.

    The input is (batch, input_size), and h and c are each (batch, hidden_size). With no `hx`, both start at zero.

    >>> cell, x = nn.LSTMCell(4, 8), ops.ones((2, 4))
    >>> h, c = cell(x, cell(x))  # two steps
    >>> h.shape, c.shape
    ((2, 8), (2, 8))
    """

    gate_count, state_count = 4, 2

    def construct(self, x: Tensor, hx: Sequence[Tensor] | None = None) -> States:
        return self._step("lstm", x, hx)


class GRUCell(_Step):
    """One step of a `GRU`, for a loop of your own: from an input and a state to the next state.

    The input is (batch, input_size), and the state is (batch, hidden_size). With no `hx`, it starts at zero.

    >>> cell, x = nn.GRUCell(4, 8), ops.ones((2, 4))
    >>> cell(x, cell(x)).shape  # two steps
    (2, 8)
    """

    gate_count = 3

    def construct(self, x: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("gru", x, hx)[0]


class RNNCell(_Step):
    """One step of an `RNN`, for a loop of your own: tanh(weight_ih @ x + bias_ih + weight_hh @ hx + bias_hh).

    The input is (batch, input_size), and the state `hx` is (batch, hidden_size) and zero by default. `nonlinearity` may
    be "relu" in place of "tanh".

    >>> cell, x = nn.RNNCell(4, 8), ops.ones((2, 4))
    >>> cell(x, cell(x)).shape  # two steps
    (2, 8)
    """

    gate_count = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        has_bias: bool = True,
        nonlinearity: str = "tanh",
        dtype: Type = float32,
    ) -> None:
        super().__init__(input_size, hidden_size, has_bias, dtype)
        self.nonlinearity = check.choice("nonlinearity", nonlinearity, ("tanh", "relu"))

    def construct(self, x: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(self.nonlinearity, x, hx)[0]
