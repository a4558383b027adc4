"""Plans for recurrent layers, attention and CTC."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import float32_only, rows
from sporo._core.backend.plans import plans, widened
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.alignment import Alignment, AlignmentGrad
from sporo._core.primitives.attention import (
    Attention,
    AttentionGrad,
    PackedAttention,
    PackedAttentionGrad,
    with_adjacent_rows,
)
from sporo._core.primitives.recurrent import Operands, Recurrence, RecurrenceGrad
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


@plans(Recurrence, rows)
@plans(RecurrenceGrad, rows)
@float32_only
def plan_recurrence(primitive: Recurrence | RecurrenceGrad, *specs: Spec) -> Kernel | None:
    given = Operands(*specs[: len(Operands._fields)])
    if not given.x.size or not given.h.size:
        return None
    shape = (*given.x.shape, given.h.shape[1])
    if isinstance(primitive, Recurrence):
        return kernels.recurrence(primitive.cell, shape, primitive.reverse)
    return kernels.recurrence_grad(primitive.forward.cell, shape, primitive.forward.reverse)


def _heads(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    wanted = list(map(with_adjacent_rows, widened(primitive, *specs)))
    if isinstance(primitive, AttentionGrad | PackedAttentionGrad):
        wanted[-2] = wanted[-2].in_c_order()  # the statistics
    return wanted


def _attention_arguments(attention: Attention, query: Spec, key: Spec, value: Spec, mask: Spec, *others: Spec) -> Any:
    shape = query.shape[:-2], query.shape[-2], key.shape[-2], query.shape[-1], value.shape[-1]
    strides = [spec.strides_within(query.ndim)[:-1] for spec in (query, key, value, mask, *others)]
    options = mask.dtype._name if mask.ndim else None, attention.is_causal, attention.scale, attention.dropout
    return shape, strides, options


@plans(Attention, _heads)
@float32_only
def plan_attention(attention: Attention, *specs: Spec) -> Kernel | None:
    if not all(spec.size for spec in specs[:3]):
        return None
    return kernels.attention(*_attention_arguments(attention, *specs[:4], attention.infer(*specs)[0]))


@plans(AttentionGrad, _heads)
@float32_only
def plan_attention_grad(backward: AttentionGrad, *specs: Spec) -> Kernel | None:
    if not all(spec.size for spec in specs[:3]):
        return None
    output, _, grad = specs[-3:]
    return kernels.attention_grad(*_attention_arguments(backward.forward, *specs[:4], output, grad))


@plans(PackedAttention, _heads)
@plans(PackedAttentionGrad, _heads)
@float32_only
def plan_packed_attention(
    primitive: PackedAttention | PackedAttentionGrad, packed: Spec, mask: Spec, state: Spec, *others: Spec
) -> Kernel | None:
    if not packed.size:
        return None
    plan, results = kernels.attention_grad, others[::2]  # the output and its gradient
    if isinstance(primitive, PackedAttention):
        plan, results = kernels.attention, primitive.infer(packed, mask, state)[:1]
    shape, strides, options = _attention_arguments(primitive.attention, packed, packed, packed, mask, *results)
    return plan((shape[0][1:], *shape[1:]), [each[1:] for each in strides], options, packed.strides[0])


@plans(Alignment, rows)
@float32_only
def plan_alignment(_: Alignment, emitted: Spec, *others: Spec) -> Kernel:
    return kernels.alignment(*emitted.shape)


@plans(AlignmentGrad, rows)
@float32_only
def plan_alignment_grad(_: AlignmentGrad, grad: Spec, *others: Spec) -> Kernel:
    return kernels.alignment_grad(*grad.shape)
