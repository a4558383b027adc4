"""Plans for softmax, cross-entropy, and layer and batch normalization. Halves are read and written as they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from sporo._core.backend.cuda.device import Launch
from sporo._core.backend.cuda.kernel import Function, Kernel, Site, plans_on_gpu, typed
from sporo._core.backend.cuda.movement import outside
from sporo._core.backend.cuda.reductions import sweep
from sporo._core.backend.layouts import in_c_order
from sporo._core.backend.plans import widened
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import cast, sqrt
from sporo._core.primitives.normalize import BatchNorm, FixedBatchNorm, LayerNorm, NormalizeGrad
from sporo._core.primitives.shape import reshape
from sporo._core.primitives.softmax import CrossEntropy, CrossEntropyGrad, Softmax, SoftmaxGrad
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec

ITEMS_FOR_A_THREAD = 8


def _on_rows(name: str, x: Spec) -> Callable[..., list[Launch]]:
    """Launches of a kernel of `rows.cu`, given its arguments after the width."""
    function, width = Function.of_files(name, "rows.cu", **typed(x.dtype)), x.shape[-1]
    threads = 32 * min(max(-(-width // (32 * ITEMS_FOR_A_THREAD)), 1), 16)
    return lambda *arguments: function.on_blocks(prod(x.shape[:-1]), threads, width, *arguments)


@plans_on_gpu(Softmax, in_c_order)
def plan_softmax(softmax: Softmax, x: Spec) -> Kernel:
    launches = _on_rows("softmax", x)
    return Kernel(lambda site, *given: launches(softmax.log, *given))


@plans_on_gpu(SoftmaxGrad, lambda backward, grad, out: [backward.infer(grad, out).in_c_order()] * 2)
def plan_softmax_grad(backward: SoftmaxGrad, grad: Spec, out: Spec) -> Kernel:
    launches = _on_rows("softmax_grad", out)
    return Kernel(lambda site, *given: launches(backward.log, *given))


def _labels(address: int, ignore_index: int | None) -> tuple[int, int, int]:
    return address, ignore_index is not None, ignore_index or 0


@plans_on_gpu(CrossEntropy, in_c_order)
def plan_cross_entropy(loss: CrossEntropy, logits: Spec, labels: Spec) -> Kernel:
    launches = _on_rows("cross_entropy", logits)

    def bind(site: Site, logits: int, labels: int, out: int) -> list[Launch]:
        return launches(_labels(labels, loss.ignore_index), logits, out, site.failure, site.ticket)

    return Kernel(bind, explain=outside("label", 0, logits.shape[1]))


@plans_on_gpu(CrossEntropyGrad, lambda loss, grad, *others: in_c_order(loss, grad.as_type(others[0].dtype), *others))
def plan_cross_entropy_grad(loss: CrossEntropyGrad, grad: Spec, logits: Spec, labels: Spec) -> Kernel:
    launches = _on_rows("cross_entropy_grad", logits)
    return Kernel(
        lambda site, grad, logits, labels, out: launches(_labels(labels, loss.ignore_index), grad, logits, out)
    )


@plans_on_gpu(LayerNorm, in_c_order)
def plan_layer_norm(norm: LayerNorm, x: Spec, weight: Spec, bias: Spec) -> Kernel | None:
    launches = _on_rows("layer_norm", x)
    return Kernel(lambda site, *given: launches(float(norm.eps), *given)) if x.size else None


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


def _statistic(name: str, x: Spec) -> Function:
    return Function.of_files(name, "reduce.cuh", "statistics.cu", **typed(x.dtype))


@plans_on_gpu(Moments, lambda moments, x: [x.channels_last()])
def plan_moments(moments: Moments, x: Spec) -> Kernel:
    return sweep(_statistic("moments", x), 1, x.size // x.shape[1], x.shape[1], lambda *given: given)


def _parameter_gradients(x: Spec, columns: int, is_by_row: bool, eps: float) -> Kernel:
    function = _statistic("parameter_gradients", x)
    return sweep(function, 1, x.size // columns, columns, lambda *given: (*given, is_by_row, float(eps)))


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
    return in_c_order(backward, x, x, *others) if isinstance(backward.forward, LayerNorm) else (grad, x, *others)


@plans_on_gpu(NormalizeGrad, _backward_operands)
def plan_normalize_grad(backward: NormalizeGrad, grad: Spec, x: Spec, *others: Spec) -> Any:
    norm = backward.forward
    if x.size and isinstance(norm, BatchNorm):
        return lambda *operands: _batch_norm_grad(norm, *operands)
    if not x.size or not isinstance(norm, LayerNorm):
        return None
    launches, sums = _on_rows("layer_norm_grad", x), _parameter_gradients(x, x.shape[-1], True, norm.eps)

    def bind(site: Site, *given: int) -> list[Launch]:
        return [*sums.bind(site, *given[:4], *given[6:]), *launches(float(norm.eps), *given[:6])]

    return Kernel(bind, sums.scratch)


def _batch_norm_grad(
    norm: BatchNorm, grad: Tensor, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor
) -> tuple[Tensor, ...]:
    of_weight, of_bias = ParameterGradients(norm.eps)(grad, x, mean, variance)
    count, inverse = x.size // x.shape[1], 1 / sqrt(variance + norm.eps)
    per_channel = mean, of_weight * inverse / count, of_bias / count, weight * inverse
    mean, slope, offset, scale = (reshape(each, norm.sets(x.shape).parameter_shape) for each in per_channel)
    of_x = (cast(grad, weight.dtype) - offset - (cast(x, weight.dtype) - mean) * slope) * scale
    return of_x, of_weight, of_bias
