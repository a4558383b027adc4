"""Plans for recurrent layers: for each step, one product and one kernel of `recurrent.cu`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.backend.cuda.kernel import Function, Kernel, Site, aligned, plans_on_gpu, typed
from sporo._core.backend.cuda.launches import Address, Work
from sporo._core.backend.cuda.products import WideMatMul, plan_matmul
from sporo._core.backend.layouts import in_c_order
from sporo._core.primitives.recurrent import GATE_COUNTS, Operands, Recurrence, RecurrenceGrad
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec

COUNT = len(Operands._fields)


def _cell(name: str, recurrence: Recurrence, x: Spec) -> Function:
    kind = {"GATES": GATE_COUNTS[recurrence.cell], "IS_RELU": int(recurrence.cell == "relu")}
    return Function.of_files(name, "operations.cuh", "recurrent.cu", **typed(x.dtype), **kind)


def _product(rows: int, weight: Spec, is_transposed: bool) -> Any:
    matrix = Spec(weight.shape[::-1], weight.dtype, (1, 0)) if is_transposed else weight
    return plan_matmul(WideMatMul(), Spec((rows, matrix.shape[0]), weight.dtype), matrix)


def _has_kernel(given: Operands) -> bool:
    return bool(given.x.size and given.h.size and given.x.dtype.is_floating_point)


@plans_on_gpu(Recurrence, in_c_order)
def plan_recurrence(recurrence: Recurrence, *specs: Spec) -> Kernel | None:
    if not _has_kernel(shapes := Operands(*specs)):
        return None
    (steps, batch, _), size, advance = shapes.x.shape, shapes.h.shape[1], _cell("go_ahead", recurrence, shapes.x)
    of_input, of_hidden = (
        _product(steps * batch, shapes.input_weight, True),
        _product(batch, shapes.hidden_weight, True),
    )
    first = aligned(max(of_input.scratch, of_hidden.scratch))
    state = aligned(batch * size * dtypes.widened(shapes.x.dtype).itemsize)

    def bind(site: Site, *places: Address) -> list[Work]:
        given, results = Operands(*places[:COUNT]), places[COUNT:]
        (_, last_h, _, _, gates, _), (h, c, product) = results, (site.scratch + first + at * state for at in range(3))
        arguments = given.input_bias, given.hidden_bias, given.h, given.c, h, c, *results
        work = [*of_input.bind(site, given.x, given.input_weight, gates)]
        for turn, time in enumerate(range(steps)[:: -1 if recurrence.reverse else 1]):
            work += of_hidden.bind(site, last_h if turn else given.h, given.hidden_weight, product)
            work += advance.on_threads(batch * size, (batch, size, time, not turn, given.lengths, product), *arguments)
        return work

    return Kernel(bind, first + (2 + GATE_COUNTS[recurrence.cell]) * state)


def _backward_operands(backward: RecurrenceGrad, *specs: Spec) -> Sequence[Spec]:
    output, h, c, *saved = backward.forward.infer(*specs[:COUNT])
    return in_c_order(backward, *specs[:COUNT], *saved, output, h, c)


@plans_on_gpu(RecurrenceGrad, _backward_operands)
def plan_recurrence_grad(backward: RecurrenceGrad, *specs: Spec) -> Kernel | None:
    if not _has_kernel(shapes := Operands(*specs[:COUNT])):
        return None
    (steps, batch, _), size, recurrence = shapes.x.shape, shapes.h.shape[1], backward.forward
    retreat, of_state = _cell("go_back", recurrence, shapes.x), _product(batch, shapes.hidden_weight, False)
    first, state = aligned(of_state.scratch), aligned(batch * size * dtypes.widened(shapes.x.dtype).itemsize)

    def bind(site: Site, *places: Address) -> list[Work]:
        given, product, fed = Operands(*places[:COUNT]), site.scratch + first, site.scratch + first + state
        arguments, work = (*places[COUNT:-4], fed, *places[-4:]), list[Work]()
        for turn, time in enumerate([*range(steps)[:: 1 if recurrence.reverse else -1], -1]):
            work += of_state.bind(site, fed, given.hidden_weight, product) if turn else ()
            work += retreat.on_threads(batch * size, (batch, size, time, not turn, given.lengths, product), *arguments)
        return work

    return Kernel(bind, first + (1 + GATE_COUNTS[recurrence.cell]) * state)
