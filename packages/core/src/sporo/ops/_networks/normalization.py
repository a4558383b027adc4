"""Normalization and embedding. Statistics are computed in full precision."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import beyond_mixed_precision, fused
from sporo._core.dispatch.layers import active_layers
from sporo._core.dispatch.picking import picking
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import normalize
from sporo._core.primitives.gather import CheckLabels, Put, Take, as_index
from sporo._core.primitives.normalize import FixedBatchNorm, GroupNorm
from sporo._core.primitives.shape import reshape, stop_gradient
from sporo._core.primitives.writes import adopt, update
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.shape import with_axes
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math import reductions
from sporo.ops._math.arithmetic import lerp
from sporo.ops._math.norms import vector_norm
from sporo.ops._math.precision import in_single
from sporo.ops._math.reductions import var, widened
from sporo.ops._networks.pooling import avg_pool
from sporo.ops._networks.windows import channels_first, checked_format, in_format

__all__ = [
    "LRN",
    "BatchNorm",
    "LayerNorm",
    "RmsNorm",
    "add_layer_norm",
    "add_rms_norm",
    "batch_norm",
    "embedding",
    "group_norm",
    "layer_norm",
    "lrn",
    "rms_norm",
]  # fmt: skip


@fused
def standardized(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """x with mean 0 and variance 1 over the axes, and the mean and biased variance that it had. All are widened."""
    x = widened(x)
    centre = reductions.mean(x, axes, True)
    spread = x - centre
    variance = reductions.mean(spread * spread, axes, True)
    return spread * (1 / E.sqrt(variance + eps)), centre, variance


def _floating(data: Tensor) -> Tensor:
    x = as_tensor(data)
    if x.dtype.is_complex:
        raise check.error(TypeError, f"the input must be real, not {x.dtype}.")
    return E.cast(x, dtypes.floating(x.dtype))


def _operand(name: str, values: Tensor, shape: Shape, x: Tensor) -> Tensor:
    """A parameter or a statistic of this shape, flat and in the dtype that x widens to."""
    values = as_tensor(values)
    if values.shape != shape:
        raise check.error(
            ValueError, f"{name} has shape {values.shape}, but the input of shape {x.shape} needs {shape}."
        )
    return E.cast(values if len(shape) == 1 else reshape(values, (values.size,)), dtypes.widened(x.dtype))


def _affine(weight: Tensor | None, bias: Tensor | None, shape: Shape, x: Tensor) -> list[Tensor]:
    return [
        _operand(name, E.full(shape, default, x.dtype) if given is None else given, shape, x)
        for name, given, default in (("the weight", weight, 1), ("the bias", bias, 0))
    ]


def batch_norm(
    input_x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of (batch, channels, ...): `(x - mean) / sqrt(variance + eps) * weight + bias`.

    The other four tensors have shape (channels,). Outside training, the mean and the variance are the running ones. In
    training they are the batch's own, and the running ones are changed in place: each moves by the share `momentum`
    towards the batch's mean and its unbiased variance.

    >>> mean, variance = ops.zeros(1), ops.ones(1)
    >>> y = ops.batch_norm(Tensor([[1.0], [3.0]]), mean, variance, ops.ones(1), ops.zeros(1), True, momentum=0.5, eps=0)
    >>> y.tolist(), mean.tolist(), variance.tolist()
    ([[-1.0], [1.0]], [1.0], [1.5])
    """
    if not training:
        return _evaluated_batch_norm(input_x, running_mean, running_var, weight, bias, eps)
    is_narrowed = any(layer.narrows for layer in active_layers())
    result, *moved = _trained_batch_norm(input_x, running_mean, running_var, weight, bias, momentum, eps, is_narrowed)
    for running, fresh in zip([each for each in (running_mean, running_var) if each is not None], moved, strict=False):
        adopt(running, fresh)
    return result


def _batch_operands(input_x: Tensor, mean: Tensor | None, variance: Tensor | None) -> list[Tensor]:
    """The input, and those of the running statistics that are given."""
    x, given = _floating(input_x), {"running_mean": mean, "running_var": variance}
    if x.ndim < 2:
        raise check.error(ValueError, f"the input has shape {x.shape}, but needs (batch, channels, ...).")
    return [x, *[_operand(name, each, x.shape[1:2], x) for name, each in given.items() if each is not None]]


@fused
def _evaluated_batch_norm(
    input_x: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    x, *statistics = _batch_operands(input_x, mean, variance)
    affine = _affine(weight, bias, x.shape[1:2], x)
    if len(statistics) == 2:
        return FixedBatchNorm(float(eps))(x, *statistics, *affine)
    return normalize.BatchNorm(float(eps))(x, *affine)[0]


@fused
def _trained_batch_norm(
    input_x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    is_narrowed: bool,
) -> list[Tensor]:
    """The result and then, unless the batch is empty, the new value of each running statistic that is given."""
    x = _batch_operands(input_x, running_mean, running_var)[0]
    result, centre, variance = normalize.BatchNorm(float(eps))(x, *_affine(weight, bias, x.shape[1:2], x))
    count, may_overflow = x.shape[0] * math.prod(x.shape[2:]), is_narrowed or x.dtype in dtypes.HALVES
    if not count or (running_mean is None and running_var is None):
        return [result]
    return [result, *_moved_statistics(running_mean, running_var, centre, variance, count, momentum, may_overflow)]


@beyond_mixed_precision
@fused
def _moved_statistics(
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    count: int,
    momentum: float,
    may_overflow: bool,
) -> list[Tensor]:
    # Loss scaling skips a step in which halves overflow, and the statistics must outlive that.
    is_usable, results = variance < math.inf if may_overflow else None, []
    for running, now, factor in ((running_mean, mean, 1), (running_var, variance, count / max(count - 1, 1))):
        if running is not None:
            moved = widened(running) * (1 - momentum) + stop_gradient(now) * (factor * momentum)
            results.append(E.cast(moved if is_usable is None else E.where(is_usable, moved, running), running.dtype))
    return results


class BatchNorm(Primitive):
    """`ops.batch_norm`, and then the mean and the biased variance that it used, twice over."""

    def __init__(
        self, is_training: bool = False, epsilon: float = 1e-5, momentum: float = 0.1, data_format: str = "NCHW"
    ) -> None:
        self.is_training, self.epsilon, self.momentum = is_training, epsilon, momentum
        self.data_format = checked_format(data_format)

    def __call__(
        self, input_x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
    ) -> tuple[Tensor, ...]:
        options = self.is_training, self.momentum, self.epsilon
        result = in_format(self.data_format, input_x, lambda x: batch_norm(x, mean, variance, scale, bias, *options))
        if self.is_training:
            x = widened(channels_first(input_x, self.data_format))
            mean, variance = (function(x, (0, *range(2, x.ndim))) for function in (reductions.mean, var))
        return result, mean, variance, mean, variance


@fused
def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes a mean of 0 and a variance of 1, then multiply by `weight` and add `bias`.

    `normalized_shape` holds the sizes of those axes, and is also the shape of `weight` and `bias`. `eps` is added to
    the variance.

    >>> ops.layer_norm(Tensor([[1.0, 3.0], [8.0, 0.0]]), (2,), eps=0).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """
    return _over_last_axes(normalize.LayerNorm(float(eps)), input, normalized_shape, weight, bias)[0]


def _over_last_axes(
    norm: normalize.RowNorm, input: Tensor, sizes: int | Sequence[int], weight: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The result and the variances."""
    x, shape = _floating(input), check.shape(sizes, "normalized_shape")
    if not shape or x.shape[-len(shape) :] != shape:
        raise check.error(ValueError, f"the input of shape {x.shape} does not end in {shape}.")
    rows = x if len(shape) == 1 else reshape(x, (*x.shape[: -len(shape)], math.prod(shape)))
    result, _, variances = norm(rows, *_affine(weight, bias, shape, x))
    return result if rows is x else reshape(result, x.shape), variances


class LayerNorm(Primitive):
    """Normalise over the axes from `begin_norm_axis` on. Gives the result, the mean and the biased variance."""

    def __init__(self, begin_norm_axis: int = 1, begin_params_axis: int = 1, epsilon: float = 1e-7) -> None:
        self.begin_norm_axis, self.begin_params_axis, self.epsilon = begin_norm_axis, begin_params_axis, epsilon

    def __call__(self, input_x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = with_axes(input_x, 1)
        first, shape = check.axis(self.begin_norm_axis, x.ndim), x.shape[check.axis(self.begin_params_axis, x.ndim) :]
        if not gamma.shape == beta.shape == shape:
            raise check.error(ValueError, f"gamma {gamma.shape} and beta {beta.shape} must have shape {shape}.")
        normal, mean, variance = standardized(x, tuple(range(first, x.ndim)), self.epsilon)
        if shape == x.shape[first:]:  # the fused form; a graph then drops what is not used of the other
            return layer_norm(x, shape, gamma, beta, self.epsilon), mean, variance
        return E.cast(normal * gamma + beta, x.dtype), mean, variance


@fused
def rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Scale `x` so that its last axes have a root mean square of 1, then multiply by `gamma`.

    `gamma`'s shape says which last axes count. Returns the result, shaped like `x`, and the factor
    1 / sqrt(mean(x**2) + epsilon), in which those axes have size 1.

    >>> ops.rms_norm(Tensor([[2.0, -2.0]]), ops.ones(2), epsilon=0.0)[0].tolist()
    [[1.0, -1.0]]
    """
    x, gamma = _floating(x), _floating(gamma)
    if not gamma.ndim or x.shape[-gamma.ndim :] != gamma.shape:
        raise check.error(ValueError, f"the input of shape {x.shape} does not end in gamma's, {gamma.shape}.")
    result, squares = _over_last_axes(normalize.RMSNorm(float(epsilon)), x, gamma.shape, gamma, None)
    return result, reshape(1 / E.sqrt(squares + epsilon), squares.shape + (1,) * gamma.ndim)


class RmsNorm(Primitive, calls=rms_norm):
    def __init__(self, epsilon: float = 1e-6) -> None:
        self.epsilon = epsilon

    def __call__(self, x: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
        return rms_norm(x, gamma, self.epsilon)


@fused
def rms_normalized(x: Tensor, shape: int | Sequence[int], weight: Tensor | None, eps: float) -> Tensor:
    """The first result of `rms_norm`, over last axes of this shape."""
    return _over_last_axes(normalize.RMSNorm(float(eps)), x, shape, weight, None)[0]


@fused
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Split the channels of (batch, channels, ...) into `num_groups`, and normalise each group of each example.

    A group gets a mean of 0 and a variance of 1, with `eps` added to the variance. `weight` and `bias`, of shape
    (channels,), then scale and shift each channel.

    >>> ops.group_norm(Tensor([[1.0, 3.0, 8.0, 0.0]]), 2, eps=0).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    x, groups = _floating(input), check.integer("num_groups", num_groups, minimum=1)
    if x.ndim < 2 or x.shape[1] % groups:
        raise check.error(ValueError, f"axis 1 of shape {x.shape} does not split into {groups} groups.")
    return GroupNorm(float(eps), groups)(x, *_affine(weight, bias, x.shape[1:2], x))[0]


@fused
def instance_norm(
    input: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`group_norm` with a group for each channel, and the moving averages after it. `momentum` weighs the old ones."""
    x = _floating(input)
    result, centres, variances = GroupNorm(float(eps), x.shape[1])(x, *_affine(weight, bias, x.shape[1:2], x))
    count = math.prod(x.shape[2:])

    def moved(average: Tensor, now: Tensor) -> Tensor:
        return E.cast(lerp(stop_gradient(now).mean(0), average, momentum), average.dtype)

    return result, moved(mean, centres), moved(variance, variances * (count / max(count - 1, 1)))


@picking
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """Look up the rows of the table `weight` (rows, width) that the ids in `input` name. Gives (*input.shape, width).

    An id outside the table, a negative one too, is an IndexError. The row `padding_idx` gets no gradient. Rows that are
    used and whose norm of order `norm_type` is above `max_norm` are first shortened, in `weight` itself.
    `scale_grad_by_freq` divides a row's gradient by the number of times that it is used.

    >>> ops.embedding(Tensor([1, 1, 0]), Tensor([[1.0, 2.0], [3.0, 4.0]])).tolist()
    [[3.0, 4.0], [3.0, 4.0], [1.0, 2.0]]
    """
    ids, table = as_index(as_tensor(input)), as_tensor(weight)
    if table.ndim != 2 or (padding_idx is not None and not -len(table) <= padding_idx < len(table)):
        raise check.error(ValueError, f"the weight of shape {table.shape} must be a table with row {padding_idx or 0}.")
    flat, column = CheckLabels(len(table))(reshape(ids, (ids.size,))), (ids.size, 1)
    if max_norm is not None:
        used = Take(0)(stop_gradient(table), flat)
        lengths = vector_norm(used, norm_type, 1, True)
        shortened = used * E.where(lengths > max_norm, max_norm / (lengths + 1e-7), 1)
        update(table, Put(0, False), flat, E.cast(shortened, table.dtype))
    rows = Take(0)(table, flat)
    if scale_grad_by_freq:
        uses = Put(0, True)(E.full(table.shape[:1], 0, dtypes.float32), flat, E.full(flat.shape, 1, dtypes.float32))
        fixed = stop_gradient(rows)
        rows = E.cast(fixed + (rows - fixed) / reshape(Take(0)(uses, flat), column), table.dtype)
    if padding_idx is not None:
        rows = E.where(reshape(E.eq(flat, padding_idx % len(table)), column), stop_gradient(rows), rows)
    return reshape(rows, ids.shape + table.shape[1:])


class LRN(Primitive):
    """x / (bias + alpha * s) ** beta, where s sums the squares of the channels within `depth_radius`."""

    def __init__(
        self,
        depth_radius: int = 5,
        bias: float = 1.0,
        alpha: float = 1.0,
        beta: float = 0.5,
        norm_region: str = "ACROSS_CHANNELS",
    ) -> None:
        self.depth_radius = check.integer("depth_radius", depth_radius, minimum=0)
        self.bias, self.alpha, self.beta = bias, alpha, beta
        self.norm_region = check.choice("norm_region", norm_region, ["ACROSS_CHANNELS"])

    def _normalized(self, x: Tensor) -> Tensor:
        radius = min(self.depth_radius, x.shape[1])  # a larger one reaches no more channels
        squares = (x * x).reshape(len(x), 1, x.shape[1], math.prod(x.shape[2:]))
        sums = avg_pool(2, pad(squares, (0, 0, radius, radius)), (2 * radius + 1, 1), 1, "valid", 0, divisor=1)
        return x * (self.bias + self.alpha * sums.reshape(x.shape)) ** -self.beta

    def __call__(self, x: Tensor) -> Tensor:
        return in_single(self._normalized, with_axes(x, 2))


def lrn(
    x: Tensor,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    norm_region: str = "ACROSS_CHANNELS",
) -> Tensor:
    """Divide by (bias + alpha * s) ** beta, where s is the sum of squares over the channels within `depth_radius`.

    >>> ops.lrn(ops.ones((1, 3, 1, 1)), 1)[0, 1].item()
    0.5
    """
    return LRN(depth_radius, bias, alpha, beta, norm_region)(x)


def add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor, Tensor]:
    """Both results of `rms_norm` for x1 + x2, and then that sum.

    >>> [each.tolist() for each in ops.add_rms_norm(ops.ones(2), ops.ones(2), ops.ones(2), 0.0)]
    [[1.0, 1.0], [0.5], [2.0, 2.0]]
    """
    total = x1 + x2
    return *rms_norm(total, gamma, epsilon), total


def add_layer_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor, epsilon: float = 1e-5, additional_output: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`layer_norm` of x1 + x2 over the last axis, then the mean, 1 / sqrt(variance + epsilon) and the sum itself.

    The sum is there whatever `additional_output` says.

    >>> ops.add_layer_norm(Tensor([1.0, 3.0]), ops.ones(2), ops.ones(2), ops.zeros(2), 0.0)[0].tolist()
    [-1.0, 1.0]
    """
    total = x1 + x2
    result, mean, variance = LayerNorm(-1, -1, epsilon)(total, gamma, beta)
    return result, mean, 1 / E.sqrt(variance + epsilon), total
