"""Plans for batch, group, layer and RMS normalization."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import float32_or_halves, in_pieces_of
from sporo._core.backend.plans import plans, unchanged, widened
from sporo._core.primitives.finished import PLAIN, ActivatedNormalizeGrad, Epilogue
from sporo._core.primitives.normalize import (
    BatchNorm,
    FixedBatchNorm,
    GroupNorm,
    LayerNorm,
    Normalize,
    NormalizeGrad,
    RMSNorm,
    RowNorm,
)
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


def _forward_operands(norm: Normalize | FixedBatchNorm, x: Spec, *others: Spec) -> Sequence[Spec]:
    x = (norm if isinstance(norm, Normalize) else BatchNorm(norm.eps)).laid_out(x)
    return [in_pieces_of(x.shape[-1], x) if isinstance(norm, RowNorm) else x, *widened(norm, *others)]


def _backward_operands(backward: NormalizeGrad, grad: Spec, x: Spec, *others: Spec) -> Sequence[Spec]:
    x = _forward_operands(backward.forward, x.as_type(dtypes.promote(grad.dtype, x.dtype)))[0]
    return [x, x, *[spec.in_c_order() for spec in others]]


def _norm_shape(norm: Normalize | FixedBatchNorm, x: Spec) -> tuple[int, int, int, int, int]:
    (batch, channels), pixels = x.shape[:2], prod(x.shape[2:])
    rows, inner = (pixels, 1) if x is x.channels_last() else (1, pixels)
    if isinstance(norm, GroupNorm):
        return batch, rows, channels, inner, norm.groups
    return 1, batch * rows, channels, inner, channels


@plans(BatchNorm, _forward_operands)
@plans(GroupNorm, _forward_operands)
@plans(FixedBatchNorm, _forward_operands)
@float32_or_halves
def plan_normalize(
    norm: Normalize | FixedBatchNorm, x: Spec, *others: Spec, epilogue: Epilogue = PLAIN
) -> Kernel | None:
    if not x.size:
        return None
    shape, measures = _norm_shape(norm, x), isinstance(norm, Normalize)
    return kernels.normalize(shape, norm.eps, measures, epilogue.residual, epilogue.activation, x.dtype._name)


@plans(LayerNorm, _forward_operands)
@plans(RMSNorm, _forward_operands)
@float32_or_halves
def plan_layer_norm(norm: RowNorm, x: Spec, weight: Spec, bias: Spec) -> Kernel | None:
    return (
        kernels.layer_norm(prod(x.shape[:-1]), x.shape[-1], norm.eps, x.dtype._name, norm.centres) if x.size else None
    )


@plans(NormalizeGrad, _backward_operands)
@float32_or_halves
def plan_normalize_grad(backward: NormalizeGrad, grad: Spec, x: Spec, *others: Spec) -> Kernel | None:
    norm = backward.forward
    if not x.size:
        return None
    if isinstance(norm, RowNorm):
        return kernels.layer_norm_grad(prod(x.shape[:-1]), x.shape[-1], norm.eps, x.dtype._name, norm.centres)
    return kernels.normalize_grad(_norm_shape(norm, x), norm.eps, None, x.dtype._name)


@plans(ActivatedNormalizeGrad, unchanged)
def plan_activated_grad(backward: ActivatedNormalizeGrad, grad: Spec, x: Spec, *others: Spec) -> Kernel:
    return kernels.normalize_grad(
        _norm_shape(backward.forward, x), backward.forward.eps, backward.activation, x.dtype._name
    )
