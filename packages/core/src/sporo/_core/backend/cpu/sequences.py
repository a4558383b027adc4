"""Plans for recurrent layers, attention and CTC."""

from __future__ import annotations

from collections.abc import Sequence

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import float32_only, float32_or_halves, rows
from sporo._core.backend.plans import plans, unchanged, widened
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.alignment import Alignment, AlignmentGrad
from sporo._core.primitives.attention import (
    BLIND_SCORES,
    Attention,
    AttentionGrad,
    AttentionOnParts,
    PackedAttention,
    PackedAttentionGrad,
    group_size,
    hiding_gap,
    with_adjacent_rows,
)
from sporo._core.primitives.fused import Part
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
        return kernels.recurrence(primitive.cell, shape, primitive.reverse, primitive.is_coarse)
    forward = primitive.forward
    return kernels.recurrence_grad(forward.cell, shape, forward.reverse, forward.is_coarse)


def _heads(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    count = 1 if isinstance(primitive, PackedAttention | PackedAttentionGrad) else 3
    wanted = [*specs[:count], *widened(primitive, *specs[count : count + 2])]
    if results := specs[count + 2 :]:
        wanted += [results[0].as_type(specs[0].dtype), results[1].in_c_order(), results[2].as_type(specs[0].dtype)]
    return list(map(with_adjacent_rows, wanted))


def _attention_kernel(
    attention: Attention, heads: Sequence[Part], mask: Spec, results: Sequence[Spec], is_packed: bool = False
) -> Kernel | None:
    """`results` are the output, and for the backward pass its gradient too."""
    query, key, value = specs = [part.spec for part in heads]
    if not all(spec.size for spec in specs):
        return None
    (queries, width), (keys, value_width) = query.shape[-2:], value.shape[-2:]
    shape = query.shape[:-2], group_size(query, key), queries, keys, width, value_width
    strides = [*[part.strides for part in heads], *[spec.strides_within(query.ndim) for spec in (mask, *results)]]
    masking = mask.dtype._name if mask.ndim else None, hiding_gap(query.dtype), BLIND_SCORES[attention.when_blind]
    options = *masking, attention.is_causal, attention.scale, attention.dropout
    storage = query.dtype._name, key.dtype._name, [part.offset for part in heads], is_packed
    factory = kernels.attention if len(results) == 1 else kernels.attention_grad
    return factory(shape, [each[:-1] for each in strides], options, storage)


def _whole(spec: Spec) -> Part:
    return Part(spec, 0, spec.strides)


@plans(Attention, _heads)
@float32_or_halves
def plan_attention(attention: Attention, *specs: Spec) -> Kernel | None:
    return _attention_kernel(attention, list(map(_whole, specs[:3])), specs[3], attention.infer(*specs)[:1])


@plans(AttentionOnParts, unchanged)
def plan_attention_on_parts(reading: AttentionOnParts, *specs: Spec) -> Kernel | None:
    heads = [part or _whole(spec) for part, spec in zip(reading.parts, specs, strict=False)]
    return _attention_kernel(reading.attention, heads, specs[3], reading.infer(*specs)[:1])


@plans(AttentionGrad, _heads)
@float32_or_halves
def plan_attention_grad(backward: AttentionGrad, *specs: Spec) -> Kernel | None:
    return _attention_kernel(backward.forward, list(map(_whole, specs[:3])), specs[3], specs[5::2])


@plans(PackedAttention, _heads)
@plans(PackedAttentionGrad, _heads)
@float32_or_halves
def plan_packed_attention(
    primitive: PackedAttention | PackedAttentionGrad, packed: Spec, mask: Spec, state: Spec, *others: Spec
) -> Kernel | None:
    results = primitive.infer(packed, mask, state)[:1] if isinstance(primitive, PackedAttention) else others[::2]
    heads = [Part(Spec(packed.shape[1:], packed.dtype), at * packed.strides[0], packed.strides[1:]) for at in range(3)]
    return _attention_kernel(primitive.attention, heads, mask, results, is_packed=True)


@plans(Alignment, rows)
@float32_only
def plan_alignment(_: Alignment, emitted: Spec, *others: Spec) -> Kernel:
    return kernels.alignment(*emitted.shape)


@plans(AlignmentGrad, rows)
@float32_only
def plan_alignment_grad(_: AlignmentGrad, grad: Spec, *others: Spec) -> Kernel:
    return kernels.alignment_grad(*grad.shape)
