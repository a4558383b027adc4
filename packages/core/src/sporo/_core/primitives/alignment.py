"""The recurrence of connectionist temporal classification, over the places (blank, label, blank, ..., label, blank)."""

from __future__ import annotations

from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import arange
from sporo._core.primitives.shape import Concat, reshape, slice_axis, stack, stop_gradient
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec

NEVER = -1e30  # stands for log(0), whose gradient would not be finite


class Alignment(Primitive):
    """emitted, may_skip, lengths -> after each step, the log-probability of being at each place.

    `emitted` (steps, batch, places) holds the log-probability of each place's class. `may_skip` (batch, places) says
    which places can be reached from two before. Past a sequence's length, in a column, its variables stand still.
    """

    reads = "12o"
    is_fragile = True

    def infer(self, emitted: Spec, may_skip: Spec, lengths: Spec) -> Spec:
        return emitted.in_c_order()

    def decompose(self, emitted: Tensor, may_skip: Tensor, lengths: Tensor) -> Tensor:
        batch, places = may_skip.shape
        alpha, alphas = E.full((batch, places), E.where(E.eq(arange(places), 0), 0.0, NEVER), emitted.dtype), []
        for step in range(len(emitted)):
            top, (stay, move, skip) = _ways(alpha, may_skip)
            alpha = E.where(step < lengths, top + E.log(stay + move + skip) + _at(emitted, step), alpha)
            alphas.append(alpha)
        return stack(alphas)

    def vjp(self, grad: Tensor, out: Tensor, emitted: Tensor, may_skip: Tensor, lengths: Tensor) -> Gradients:
        return AlignmentGrad()(grad, out, may_skip, lengths), None, None

    def split_dims(self, *specs: Spec) -> str:
        return "_n_,n_,n_->_n_"


class AlignmentGrad(Primitive):
    """From the gradient of an Alignment's variables, and those variables, to the gradient of what was emitted."""

    def infer(self, grad: Spec, alphas: Spec, may_skip: Spec, lengths: Spec) -> Spec:
        return alphas.in_c_order()

    def decompose(self, grad: Tensor, alphas: Tensor, may_skip: Tensor, lengths: Tensor) -> Tensor:
        carried, results = E.full(may_skip.shape, 0, alphas.dtype), []
        for step in reversed(range(len(alphas))):
            total, runs = _at(grad, step) + carried, step < lengths
            results.append(E.where(runs, total, 0))
            if step:
                _, (stay, move, skip) = _ways(_at(alphas, step - 1), may_skip)
                each = total / (stay + move + skip)
                moved, skipped = _shifted(each * move, -1, 0), _shifted(E.where(may_skip, each * skip, 0), -2, 0)
                carried = E.where(runs, each * stay + moved + skipped, total)
        return stack(results[::-1])

    def split_dims(self, *specs: Spec) -> str:
        return "_n_,_n_,n_,n_->_n_"


def _at(table: Tensor, step: int) -> Tensor:
    return reshape(slice_axis(table, 0, range(step, step + 1)), table.shape[1:])


def _shifted(rows: Tensor, distance: int, fill: float) -> Tensor:
    """Each row moved to the right, or to the left for a negative distance."""
    margin, start = E.full((rows.shape[0], abs(distance)), fill, rows.dtype), max(-distance, 0)
    padded = Concat(1)(margin, rows) if distance > 0 else Concat(1)(rows, margin)
    return slice_axis(padded, 1, range(start, start + rows.shape[1]))


def _ways(alpha: Tensor, may_skip: Tensor) -> tuple[Tensor, list[Tensor]]:
    """To reach a place by staying, moving and skipping: the largest log-probability, and each chance relative to it."""
    stay, move, skip = alpha, _shifted(alpha, 1, NEVER), E.where(may_skip, _shifted(alpha, 2, NEVER), NEVER)
    top = stop_gradient(E.maximum(E.maximum(stay, move), skip))
    return top, [E.exp(way - top) for way in (stay, move, skip)]
