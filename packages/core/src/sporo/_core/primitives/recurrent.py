"""One direction of a recurrent layer, over a whole sequence."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from sporo._core.base import check
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.matmul import Product, check_same_dtype, matmul
from sporo._core.primitives.reduce import sum_to_shape
from sporo._core.primitives.shape import Concat, reshape, slice_axis, stack, swap_last_axes
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec

GATE_COUNTS = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
_OPERAND_DIMS = "_b.,.,.,.,.,b,b.,b."


class Operands(NamedTuple):
    """Tensors or Specs. Only an LSTM's c has a width; that of other cells is (batch, 0)."""

    x: Any  # (steps, batch, in)
    input_weight: Any
    input_bias: Any
    hidden_weight: Any
    hidden_bias: Any
    lengths: Any  # int64. Past its length, a sequence's output is zero and its state stands still
    h: Any
    c: Any


class Step(NamedTuple):
    """What a cell computes in one step."""

    h: Tensor
    c: Tensor
    gates: list[Tensor]  # activated
    kept: Tensor  # what else the gradient needs: c before the step, or the hidden product of a GRU's candidate


def _split(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [slice_axis(x, x.ndim - 1, range(index * size, (index + 1) * size)) for index in range(count)]


def cell_step(cell: str, from_input: Tensor, from_hidden: Tensor, h: Tensor, c: Tensor) -> Step:
    """An LSTM's gates are input, forget, candidate and output. A GRU's are reset, update and candidate."""
    if cell == "lstm":
        i, f, g, o = _split(from_input + from_hidden, 4)
        i, f, g, o = E.sigmoid(i), E.sigmoid(f), E.tanh(g), E.sigmoid(o)
        new_c = f * c + i * g
        return Step(o * E.tanh(new_c), new_c, [i, f, g, o], c)
    if cell == "gru":
        (reset_x, update_x, new_x), (reset_h, update_h, new_h) = _split(from_input, 3), _split(from_hidden, 3)
        reset, update = E.sigmoid(reset_x + reset_h), E.sigmoid(update_x + update_h)
        new = E.tanh(new_x + reset * new_h)
        return Step(new + update * (h - new), c, [reset, update, new], new_h)
    h = (E.tanh if cell == "tanh" else E.relu)(from_input + from_hidden)
    return Step(h, c, [h], c)


def _cell_step_grad(cell: str, step: Step, h: Tensor, of_h: Tensor, of_c: Tensor) -> tuple[Tensor, Tensor, Any, Tensor]:
    """The gradients of the two products, of h where it bypasses its product, and of c."""
    if cell == "lstm":
        (i, f, g, o), squashed = step.gates, E.tanh(step.c)
        of_c = of_c + of_h * o * (1 - squashed * squashed)
        of_input, of_forget = of_c * g * i * (1 - i), of_c * step.kept * f * (1 - f)
        of_sums = Concat(1)(of_input, of_forget, of_c * i * (1 - g * g), of_h * squashed * o * (1 - o))
        return of_sums, of_sums, 0, of_c * f
    if cell == "gru":
        reset, update, new = step.gates
        of_new = of_h * (1 - update) * (1 - new * new)
        shared = of_new * step.kept * reset * (1 - reset), of_h * (h - new) * update * (1 - update)
        return Concat(1)(*shared, of_new), Concat(1)(*shared, of_new * reset), of_h * update, of_c
    of_sums = of_h * (1 - step.h * step.h) if cell == "tanh" else E.relu_grad(of_h, step.h)
    return of_sums, of_sums, 0, of_c


def _rows(x: Tensor) -> Tensor:
    return reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))


def _at(x: Tensor, time: int) -> Tensor:
    return _rows(slice_axis(x, 0, range(time, time + 1)))


def _wide(x: Tensor) -> Tensor:
    return E.cast(x, dtypes.widened(x.dtype))


class Recurrence(Product):
    """Operands -> outputs, the last h and c, and for the gradient each step's earlier h, `gates` and `kept`."""

    cell: str
    reverse: bool
    is_coarse: bool = False

    stored_as = "Recurrence", "cell", "reverse"
    factor_count = len(Operands._fields)

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        given = Operands(*specs)
        check_same_dtype(*specs[:5], given.h, given.c)
        (steps, batch, width), size = given.x.shape, given.h.shape[-1]
        rows, c_size = GATE_COUNTS[self.cell] * size, size * (self.cell == "lstm")
        wanted = (steps, batch, width), (rows, width), (rows,), (rows, size), (rows,), (batch,), (batch, size)
        for name, spec, shape in zip(Operands._fields, specs, (*wanted, (batch, c_size)), strict=True):
            if spec.shape != shape:
                raise check.error(ValueError, f"{name} has shape {spec.shape}, but the input and state need {shape}.")
        wide = dtypes.widened(given.x.dtype)
        saved = [Spec((steps, batch, each), wide) for each in (size, rows, size * (rows > size))]
        return Spec((steps, batch, size), given.x.dtype), given.h.in_c_order(), given.c.in_c_order(), *saved

    def unrolled(self, given: Operands) -> tuple[dict[int, tuple[Tensor, Tensor, Step]], Tensor, Tensor]:
        """For each time in turn, which sequences reach it, h before the step, and the step. Then the last state."""
        steps, batch, _ = given.x.shape
        sums = matmul(_rows(given.x), swap_last_axes(given.input_weight), given.input_bias)
        sums, h, c, turns = reshape(sums, (steps, batch, sums.shape[1])), given.h, given.c, {}
        for time in range(steps)[:: -1 if self.reverse else 1]:
            from_hidden = matmul(h, swap_last_axes(given.hidden_weight), given.hidden_bias)
            step = cell_step(self.cell, _at(sums, time), from_hidden, h, c)
            is_real = E.lt(time, reshape(given.lengths, (batch, 1)))
            turns[time] = is_real, h, step
            h, c = E.where(is_real, step.h, h), E.where(is_real, step.c, c)
        return turns, h, c

    def decompose(self, *operands: Tensor) -> tuple[Tensor, ...]:
        turns, h, c = self.unrolled(Operands(*operands))
        each = [
            (E.where(is_real, step.h, 0), previous, Concat(1)(*step.gates), step.kept)
            for is_real, previous, step in map(turns.__getitem__, sorted(turns))
        ]
        output, *saved = (stack(list(parts)) for parts in zip(*each, strict=True))
        return output, h, c, *saved

    def vjp(self, grad: tuple[Tensor | None, ...], out: tuple[Tensor, ...], *operands: Tensor) -> Gradients:
        given, backward = Operands(*operands), RecurrenceGrad(self)
        seeds = [E.full_like(y, 0) if seed is None else seed for seed, y in zip(grad[:3], out, strict=False)]
        if grad[3] is None:
            of_input, of_hidden, of_h, of_c = backward(*operands, *out[3:], *seeds)
        else:  # a second derivative, through the hidden weight's gradient below
            wide = Operands(*map(_wide, given))._replace(lengths=given.lengths)
            of_input, of_hidden, of_h, of_c = backward.unrolled(wide, *map(_wide, seeds), of_previous=grad[3])
        of_input = _rows(of_input)
        of_hidden = _rows(of_hidden) if self.cell == "gru" else of_input
        of_bias, product = sum_to_shape(of_input, given.input_bias.shape), self.alike(matmul)
        return (
            lambda: reshape(product(of_input, _wide(given.input_weight)), given.x.shape),
            lambda: product(swap_last_axes(of_input), _rows(_wide(given.x))),
            of_bias,
            lambda: product(swap_last_axes(of_hidden), _rows(out[3])),
            of_bias if of_hidden is of_input else of_hidden,
            None,
            of_h,
            of_c,
        )

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * math.prod(specs[0].shape[:2]) * (specs[1].size + specs[3].size)

    def suits(self, *specs: Spec) -> bool:
        return Operands(*specs).lengths.dtype is dtypes.int64

    def split_dims(self, *specs: Spec) -> str:
        return f"{_OPERAND_DIMS}->_b.,b.,b.,_b."


class RecurrenceGrad(Primitive):
    """Operands, the three saved results and the gradients of the others -> those of the two products, h and c.

    The hidden product's gradient is empty, except for a GRU: in other cells it equals that of the input's product.
    """

    forward: Recurrence

    writes_over = 9  # the gates

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        _, h, c, _, gates, _ = self.forward.infer(*specs[: len(Operands._fields)])
        of_hidden = gates if self.forward.cell == "gru" else Spec((*gates.shape[:2], 0), gates.dtype)
        return gates, of_hidden, h.as_type(gates.dtype), c.as_type(gates.dtype)

    def decompose(self, *operands: Tensor) -> tuple[Tensor, ...]:
        """The steps are computed again, so that a second derivative sees how they depend on the operands."""
        return self.unrolled(Operands(*operands[: len(Operands._fields)]), *operands[-3:])

    def unrolled(self, given: Operands, *seeds: Tensor, of_previous: Tensor | None = None) -> tuple[Tensor, ...]:
        (of_output, of_h, of_c), cell, of_products = seeds, self.forward.cell, {}
        for time, (is_real, h, step) in reversed(self.forward.unrolled(given)[0].items()):
            *products, bypass, of_earlier_c = _cell_step_grad(cell, step, h, of_h + _at(of_output, time), of_c)
            of_products[time] = [E.where(is_real, each, 0) for each in products]
            of_h = E.where(is_real, bypass, of_h) + matmul(of_products[time][1], given.hidden_weight)
            of_h = of_h if of_previous is None else of_h + _at(of_previous, time)
            of_c = E.where(is_real, of_earlier_c, of_c)
        of_input, of_hidden = (stack([of_products[time][index] for time in sorted(of_products)]) for index in (0, 1))
        return of_input, of_hidden if cell == "gru" else slice_axis(of_hidden, 2, range(0)), of_h, of_c

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * math.prod(specs[0].shape[:2]) * specs[3].size

    def split_dims(self, *specs: Spec) -> str:
        return f"{_OPERAND_DIMS},_b.,_b.,_b.,_b.,b.,b.->_b.,_b.,b."
