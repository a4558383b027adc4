"""Plans for softmax, cross-entropy, and layer, RMS and batch normalization. Halves are read and written as they are."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from sporo._core.backend.cuda.kernel import Function, Kernel, Site, c_type, pack_for, plans_on_gpu, typed
from sporo._core.backend.cuda.launches import Address, Work
from sporo._core.backend.cuda.movement import outside
from sporo._core.backend.cuda.reductions import sweep
from sporo._core.backend.layouts import in_c_order
from sporo._core.backend.plans import widened
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import cast, sqrt
from sporo._core.primitives.normalize import BatchNorm, FixedBatchNorm, LayerNorm, NormalizeGrad, RMSNorm, RowNorm
from sporo._core.primitives.shape import reshape
from sporo._core.primitives.softmax import CrossEntropy, CrossEntropyGrad, Softmax, SoftmaxGrad
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec

PACKS_FOR_A_THREAD = 4
MOST_WARPS = 16  # for one row
ROWS_IN_A_BLOCK = 4  # where one warp takes a row


class WideCrossEntropy(CrossEntropy):
    """Of halves, with the losses of their float32 copy."""

    def infer(self, logits: Spec, labels: Spec) -> Spec:
        return super().infer(logits, labels).as_type(dtypes.float32)


class WideCrossEntropyGrad(CrossEntropyGrad):
    """From the float32 gradient of those losses."""


def _on_rows(name: str, x: Spec, loss: Spec | None = None) -> Callable[..., list[Work]]:
    """Launches of a kernel of `rows.cu`, given its arguments after the rows' sizes."""
    rows, width = prod(x.shape[:-1]), x.shape[-1]
    pack = pack_for(x.dtype, width)
    function = Function.of_files(name, "rows.cu", **typed(x.dtype), Loss=c_type((loss or x).dtype), PACK=pack)
    warps = min(max(-(-width // (32 * pack * PACKS_FOR_A_THREAD)), 1), MOST_WARPS)
    together = min(ROWS_IN_A_BLOCK if warps == 1 else 1, max(rows, 1))
    sizes = rows, width, 32 * warps
    return lambda *arguments: function.on_blocks(-(-rows // together), 32 * warps * together, sizes, *arguments)


@plans_on_gpu(Softmax, in_c_order)
def plan_softmax(softmax: Softmax, x: Spec) -> Kernel:
    launches = _on_rows("softmax", x)
    return Kernel(lambda site, *given: launches(softmax.log, *given))


@plans_on_gpu(SoftmaxGrad, lambda backward, grad, out: [backward.infer(grad, out).in_c_order()] * 2)
def plan_softmax_grad(backward: SoftmaxGrad, grad: Spec, out: Spec) -> Kernel:
    launches = _on_rows("softmax_grad", out)
    return Kernel(lambda site, *given: launches(backward.log, *given))


def _labels(address: Address, ignore_index: int | None) -> tuple[Address, int, int]:
    return address, ignore_index is not None, ignore_index or 0


@plans_on_gpu(CrossEntropy, in_c_order)
@plans_on_gpu(WideCrossEntropy, in_c_order)
def plan_cross_entropy(loss: CrossEntropy, logits: Spec, labels: Spec) -> Kernel:
    launches = _on_rows("cross_entropy", logits, loss.infer(logits, labels))

    def bind(site: Site, logits: Address, labels: Address, out: Address) -> list[Work]:
        return launches(_labels(labels, loss.ignore_index), logits, out, site.failure, site.ticket)

    return Kernel(bind, explain=outside("label", 0, logits.shape[1]))


@plans_on_gpu(CrossEntropyGrad, lambda loss, grad, *others: in_c_order(loss, grad.as_type(others[0].dtype), *others))
@plans_on_gpu(WideCrossEntropyGrad, in_c_order)
def plan_cross_entropy_grad(loss: CrossEntropyGrad, grad: Spec, logits: Spec, labels: Spec) -> Kernel:
    launches = _on_rows("cross_entropy_grad", logits, grad)
    return Kernel(
        lambda site, grad, logits, labels, out: launches(_labels(labels, loss.ignore_index), grad, logits, out)
    )


@plans_on_gpu(LayerNorm, in_c_order)
@plans_on_gpu(RMSNorm, in_c_order)
def plan_layer_norm(norm: RowNorm, x: Spec, weight: Spec, bias: Spec) -> Kernel | None:
    launches = _on_rows("layer_norm", x)
    return Kernel(lambda site, *given: launches(float(norm.eps), norm.centres, *given)) if x.size else None


class Moments(Primitive):
    """Each channel's mean and biased variance."""

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        statistic = Spec(x.shape[1:2], widened(self, x)[0].dtype)
        return statistic, statistic


class ParameterGradients(Primitive):
    """From y's gradient, x and its statistics to the gradients of a batch norm's weight and bias."""

    eps: float

    def infer(self, grad: Spec, x: Spec, mean: Spec, variance: Spec) -> tuple[Spec, Spec]:
        return mean, mean


def _of_columns(name: str, x: Spec, columns: int, is_by_row: bool, *options: float) -> Kernel:
    files, macros = ("reduce.cuh", "statistics.cu"), typed(x.dtype) | {"BY_ROW": str(int(is_by_row))}
    function, rows = functools.partial(Function.of_files, name, *files, **macros), x.size // columns
    return sweep(function, 1, rows, columns, x.dtype, lambda *given: (*given, *options))


@plans_on_gpu(Moments, lambda moments, x: [x.channels_last()])
def plan_moments(moments: Moments, x: Spec) -> Kernel:
    return _of_columns("moments", x, x.shape[1], False)


def _parameter_gradients(x: Spec, columns: int, is_by_row: bool, eps: float) -> Kernel:
    return _of_columns("parameter_gradients", x, columns, is_by_row, float(eps))


@plans_on_gpu(ParameterGradients, lambda primitive, grad, x, *others: [x.channels_last(), x.channels_last(), *others])
def plan_parameter_gradients(primitive: ParameterGradients, grad: Spec, x: Spec, *statistics: Spec) -> Kernel:
    return _parameter_gradients(x, x.shape[1], False, primitive.eps)


@plans_on_gpu(FixedBatchNorm)
def plan_fixed_batch_norm(norm: FixedBatchNorm, *specs: Spec) -> None:
    """Its decomposition is one fused loop, which widens halves by itself."""


@plans_on_gpu(BatchNorm)
def plan_batch_norm(norm: BatchNorm, x: Spec, weight: Spec, bias: Spec) -> Any:
    """Only the statistics have a kernel. The rest is element-wise, and so fuses with a residual and an activation."""

    def expansion(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        mean, variance = Moments()(x)
        return FixedBatchNorm(norm.eps)(x, mean, variance, weight, bias), mean, variance

    return expansion if x.size else None


def _backward_operands(backward: NormalizeGrad, grad: Spec, x: Spec, *others: Spec) -> Sequence[Spec]:
    return in_c_order(backward, x, x, *others) if isinstance(backward.forward, RowNorm) else (grad, x, *others)


@plans_on_gpu(NormalizeGrad, _backward_operands)
def plan_normalize_grad(backward: NormalizeGrad, grad: Spec, x: Spec, *others: Spec) -> Any:
    norm = backward.forward
    if x.size and isinstance(norm, BatchNorm):
        return lambda *operands: _batch_norm_grad(norm, *operands)
    if not x.size or not isinstance(norm, RowNorm):
        return None
    launches, sums = _on_rows("layer_norm_grad", x), _parameter_gradients(x, x.shape[-1], True, norm.eps)

    def bind(site: Site, *given: Address) -> list[Work]:
        return [*sums.bind(site, *given[:4], *given[6:]), *launches(float(norm.eps), norm.centres, *given[:6])]

    return Kernel(bind, sums.scratch)


def _batch_norm_grad(
    norm: BatchNorm, grad: Tensor, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor
) -> tuple[Tensor, ...]:
    of_weight, of_bias = ParameterGradients(norm.eps)(grad, x, mean, variance)
    count, inverse = x.size // x.shape[1], 1 / sqrt(variance + norm.eps)
    per_channel = mean, of_weight * inverse / count, of_bias / count, weight * inverse
    mean, slope, offset, scale = (reshape(each, norm.sets(x.shape).parameter_shape) for each in per_channel)
    # With x - mean, a Program would keep that of the forward pass.
    of_x = (cast(grad, weight.dtype) - offset + (mean - cast(x, weight.dtype)) * slope) * scale
    return of_x, of_weight, of_bias
