"""Batch, group, layer and RMS normalization. Parameters and statistics are in the dtype that x widens to."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple

from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives.elementwise import cast, full_like, sqrt
from sporo._core.primitives.reduce import Reduce, sum_to_shape
from sporo._core.primitives.shape import reshape, stop_gradient
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape, Spec

Three = tuple["Tensor", "Tensor", "Tensor"]


class Sets(NamedTuple):
    """The sets of items that share statistics: with x reshaped to `shape`, each set spans `axes`."""

    shape: Shape
    axes: tuple[int, ...]
    parameter_shape: Shape  # broadcasts to `shape`
    centres: bool = True  # otherwise a set's mean is taken for zero

    def statistics_shape(self) -> Shape:
        return tuple([size for axis, size in enumerate(self.shape) if axis not in self.axes])

    def mean(self, x: Tensor) -> Tensor:
        return Reduce("sum", self.axes, True)(x) / math.prod([self.shape[axis] for axis in self.axes])

    def centred(self, x: Tensor) -> Three:
        """x less its mean, the mean, and the biased variance."""
        x = reshape(x, self.shape)
        if not self.centres:
            squares = self.mean(x * x)
            return x, full_like(squares, 0), squares
        mean = self.mean(x)
        spread = x - mean
        return spread, mean, self.mean(spread * spread)


class Normalize(Primitive):
    """x, weight, bias -> y, and the mean and biased variance of each set. No gradient passes through the statistics."""

    eps: float

    reads = "01l"
    gradient_dims: ClassVar[str | None] = None  # the `split_dims` of its NormalizeGrad

    def sets(self, shape: Shape) -> Sets:
        raise NotImplementedError

    def laid_out(self, x: Spec) -> Spec:
        """The layout of y: x's own, if a kernel can work in it."""
        return x if x is x.channels_last() else x.in_c_order()

    def infer(self, x: Spec, weight: Spec, bias: Spec) -> tuple[Spec, Spec, Spec]:
        statistic = Spec(self.sets(x.shape).statistics_shape(), weight.dtype)
        return self.laid_out(x), statistic, statistic

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor) -> Three:
        sets = self.sets(x.shape)
        spread, mean, variance = sets.centred(cast(x, weight.dtype))
        weight, bias = reshape(weight, sets.parameter_shape), reshape(bias, sets.parameter_shape)
        y = spread / sqrt(variance + self.eps) * weight + bias
        mean, variance = (reshape(stop_gradient(each), sets.statistics_shape()) for each in (mean, variance))
        return cast(reshape(y, x.shape), x.dtype), mean, variance

    def vjp(self, grad: tuple[Tensor | None, ...], out: Three, x: Tensor, weight: Tensor, bias: Tensor) -> Gradients:
        if grad[0] is None:
            return None, None, None
        return tuple(NormalizeGrad(self)(grad[0], x, out[1], out[2], weight))


class BatchNorm(Normalize):
    """A set is one channel, which is axis 1."""

    splits_decomposed = True  # its statistics need a sum over the ranks halfway

    def sets(self, shape: Shape) -> Sets:
        return Sets(shape, (0, *range(2, len(shape))), shape[1:2] + (1,) * (len(shape) - 2))


class GroupNorm(Normalize):
    """A set is one group of channels of one example."""

    groups: int

    dims = "n.,.,.->n.,n.,n."
    gradient_dims = "n.,n.,n.,n.,.->n.,.,."

    def sets(self, shape: Shape) -> Sets:
        split = (self.groups, shape[1] // self.groups)
        return Sets((shape[0], *split, *shape[2:]), tuple(range(2, len(shape) + 1)), split + (1,) * (len(shape) - 2))


class RowNorm(Normalize):
    """A set is one row of the last axis."""

    dims = "*.,.,.->*.,*,*"
    gradient_dims = "*.,*.,*,*,.->*.,.,."
    centres: ClassVar[bool]

    def sets(self, shape: Shape) -> Sets:
        return Sets(shape, (len(shape) - 1,), shape[-1:], self.centres)

    def laid_out(self, x: Spec) -> Spec:
        return x.in_c_order()


class LayerNorm(RowNorm):
    centres = True


class RMSNorm(RowNorm):
    """Its "variance" is the mean square, and does pass gradients."""

    centres = False

    def vjp(self, grad: tuple[Tensor | None, ...], out: Three, x: Tensor, weight: Tensor, bias: Tensor) -> Gradients:
        grads: Any = super().vjp(grad, out, x, weight, bias)
        if grad[2] is None:
            return grads
        of_x = reshape(grad[2], (*x.shape[:-1], 1)) * x * 2 / x.shape[-1]
        return (of_x if grads[0] is None else grads[0] + of_x, *grads[1:])


class NormalizeGrad(Primitive):
    """From y's gradient, x, its statistics and the weight to the gradients of x, the weight and the bias."""

    forward: Normalize

    @property
    def name(self) -> str:
        return f"{self.forward.name}Grad"

    def infer(self, grad: Spec, x: Spec, mean: Spec, variance: Spec, weight: Spec) -> tuple[Spec, Spec, Spec]:
        return self.forward.laid_out(x), weight, weight

    def decompose(self, grad: Tensor, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor) -> Three:
        """The statistics are computed again, so that a second derivative sees how they depend on x."""
        sets = self.forward.sets(x.shape)
        spread, _, variance = sets.centred(cast(x, weight.dtype))
        deviation, grad = sqrt(variance + self.forward.eps), reshape(cast(grad, weight.dtype), sets.shape)
        normal, scaled = spread / deviation, grad * reshape(weight, sets.parameter_shape)
        centred = scaled - sets.mean(scaled) if sets.centres else scaled
        of_x = (centred - normal * sets.mean(scaled * normal)) / deviation
        of_weight, of_bias = (
            reshape(sum_to_shape(g, sets.parameter_shape), weight.shape) for g in (grad * normal, grad)
        )
        return cast(reshape(of_x, x.shape), x.dtype), of_weight, of_bias

    @property
    def splits_decomposed(self) -> bool:  # type: ignore[override]
        return self.forward.splits_decomposed

    def split_dims(self, *specs: Spec) -> str | None:
        return self.forward.gradient_dims


class FixedBatchNorm(Primitive):
    """Batch norm by given statistics: x, mean, variance, weight, bias -> y."""

    eps: float

    dims = "nc.,c,c,c,c->nc."
    reads = "23,23,0123,0123,23"

    def infer(self, x: Spec, *per_channel: Spec) -> Spec:
        return BatchNorm(self.eps).laid_out(x)

    def decompose(self, x: Tensor, *per_channel: Tensor) -> Tensor:
        shape = BatchNorm(self.eps).sets(x.shape).parameter_shape
        mean, variance, weight, bias = (reshape(each, shape) for each in per_channel)
        return cast((cast(x, weight.dtype) - mean) * (weight * (1 / sqrt(variance + self.eps))) + bias, x.dtype)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, *per_channel: Tensor) -> Gradients:
        sets, (mean, variance, weight, _) = BatchNorm(self.eps).sets(x.shape), per_channel
        grad, total = cast(grad, weight.dtype), Reduce("sum", sets.axes, False)
        inverse = 1 / sqrt(variance + self.eps)
        scale = weight * inverse

        def of_weight() -> Tensor:
            return total(grad * (cast(x, weight.dtype) - reshape(mean, sets.parameter_shape))) * inverse

        return (
            lambda: grad * reshape(scale, sets.parameter_shape),
            lambda: -total(grad) * scale,
            lambda: -0.5 * of_weight() * scale * inverse,
            of_weight,
            lambda: total(grad),
        )
