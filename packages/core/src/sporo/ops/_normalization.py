"""Normalization and embedding. Statistics are computed in full precision, in two passes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import CheckLabels, Put, Take, as_index
from sporo._core.primitives.shape import reshape, stop_gradient
from sporo._core.primitives.writes import adopt, update
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Shape
from sporo.ops._norms import vector_norm
from sporo.ops._reductions import mean, widened

if TYPE_CHECKING:
    from sporo.common._tensor import Tensor

__all__ = ["batch_norm", "embedding", "group_norm", "layer_norm"]


def standardized(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """x with mean 0 and variance 1 over the axes, and the mean and biased variance that it had. All are widened."""
    x = widened(x)
    centre = mean(x, axes, True)
    spread = x - centre
    variance = mean(spread * spread, axes, True)
    return spread * (1 / E.sqrt(variance + eps)), centre, variance


def _along(name: str, values: Tensor, shape: Shape, trailing: int, x: Tensor) -> Tensor:
    values = as_tensor(values)
    if values.shape != shape:
        raise check.error(
            ValueError, f"{name} has shape {values.shape}, but the input of shape {x.shape} needs {shape}."
        )
    return reshape(widened(values), shape + (1,) * trailing)


def scaled_and_shifted(
    normal: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Shape, trailing: int, x: Tensor
) -> Tensor:
    """normal * weight + bias, in x's dtype. Both have `shape`, and meet x before its `trailing` axes."""
    normal = normal if weight is None else normal * _along("the weight", weight, shape, trailing, x)
    normal = normal if bias is None else normal + _along("the bias", bias, shape, trailing, x)
    return E.cast(normal, dtypes.floating(x.dtype))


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
    """Normalise each channel, which is axis 1, by the running statistics or, in training, by the batch's own.

    Training also moves the running statistics in place by `momentum`, towards the mean and the unbiased variance.
    """
    x = as_tensor(input_x)
    if x.ndim < 2:
        raise check.error(ValueError, f"the input has shape {x.shape}, but needs (batch, channels, ...).")
    channels, trailing = x.shape[1:2], x.ndim - 2
    given = {"running_mean": running_mean, "running_var": running_var}
    old = [_along(name, each, channels, trailing, x) for name, each in given.items() if each is not None]
    if not training and len(old) == 2:
        normal = (widened(x) - old[0]) * (1 / E.sqrt(old[1] + eps))
        return scaled_and_shifted(normal, weight, bias, channels, trailing, x)
    normal, centre, variance = standardized(x, (0, *range(2, x.ndim)), eps)
    result = scaled_and_shifted(normal, weight, bias, channels, trailing, x)
    count = x.shape[0] * math.prod(x.shape[2:])
    for running, now in ((running_mean, centre), (running_var, variance * (count / max(count - 1, 1)))):
        if training and running is not None and count:
            adopt(running, widened(running) * (1 - momentum) + reshape(stop_gradient(now), channels) * momentum)
    return result


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise over the last axes, whose sizes are `normalized_shape`."""
    x, shape = as_tensor(input), check.shape(normalized_shape, "normalized_shape")
    if not shape or x.shape[-len(shape) :] != shape:
        raise check.error(ValueError, f"the input of shape {x.shape} does not end in {shape}.")
    return scaled_and_shifted(standardized(x, range(-len(shape), 0), eps)[0], weight, bias, shape, 0, x)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each example over each group of channels."""
    x, groups = as_tensor(input), check.integer("num_groups", num_groups, minimum=1)
    if x.ndim < 2 or x.shape[1] % groups:
        raise check.error(ValueError, f"axis 1 of shape {x.shape} does not split into {groups} groups.")
    split = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    normal = reshape(standardized(split, range(2, split.ndim), eps)[0], x.shape)
    return scaled_and_shifted(normal, weight, bias, x.shape[1:2], x.ndim - 2, x)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """The rows of `weight` that the ids name. An id outside the table, a negative one too, is an IndexError.

    The row `padding_idx` gets no gradient. Rows longer than `max_norm` are first shortened, in `weight` itself.
    `scale_grad_by_freq` divides a row's gradient by the number of times that it is used.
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
