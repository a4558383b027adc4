"""Plans for softmax and cross-entropy."""

from __future__ import annotations

from collections.abc import Sequence

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import around_in_memory, float32_only, float32_or_halves, in_pieces_of, rows
from sporo._core.backend.plans import plans
from sporo._core.primitives.softmax import CrossEntropy, CrossEntropyGrad, Softmax, SoftmaxGrad
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel

FEWEST_COLUMNS, STRIP = 8, 128  # lines that lie side by side: fewer are not worth vectors, and so many go together


def _lines(x: Spec) -> Spec:
    """The kernel follows the last axis wherever it is in memory."""
    _, size, inner = around_in_memory(x, x.ndim - 1)
    return (
        in_pieces_of(size * min(inner, STRIP), x) if inner >= FEWEST_COLUMNS or inner == 1 else _lines(x.in_c_order())
    )


@plans(Softmax, lambda softmax, x: [_lines(x)])
@float32_or_halves
def plan_softmax(softmax: Softmax, x: Spec) -> Kernel:
    outer, size, inner = around_in_memory(x, x.ndim - 1)
    return kernels.softmax(outer, size, softmax.log, inner, x.dtype._name)


def _backward_operands(backward: SoftmaxGrad, grad: Spec, out: Spec) -> Sequence[Spec]:
    return [_lines(backward.infer(grad, out))] * 2


@plans(SoftmaxGrad, _backward_operands)
@float32_or_halves
def plan_softmax_grad(backward: SoftmaxGrad, grad: Spec, out: Spec) -> Kernel:
    outer, size, inner = around_in_memory(out, out.ndim - 1)
    return kernels.softmax_grad(outer, size, backward.log, inner, out.dtype._name)


@plans(CrossEntropy, rows)
@float32_only
def plan_cross_entropy(loss: CrossEntropy, logits: Spec, labels: Spec) -> Kernel:
    return kernels.cross_entropy(logits.shape[0], logits.shape[1], loss.ignore_index)


@plans(CrossEntropyGrad, rows)
@float32_only
def plan_cross_entropy_grad(loss: CrossEntropyGrad, grad: Spec, logits: Spec, labels: Spec) -> Kernel:
    return kernels.cross_entropy_grad(logits.shape[0], logits.shape[1], loss.ignore_index)
