"""The less common ways to make tensors, random ones too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import Take
from sporo._core.primitives.shape import reshape, stop_gradient
from sporo._core.primitives.streams import default_stream, stream_for
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import check_room
from sporo.ops._activations import softmax
from sporo.ops._creation import arange, linspace
from sporo.ops._gather import one_hot
from sporo.ops._precision import common_type, converted, in_single
from sporo.ops._random import draw_permutation, rand
from sporo.ops._rare_shape import with_axes
from sporo.ops._reductions import argmax, cumprod

__all__ = ["affine_grid", "gumbel_softmax", "laplace", "logspace", "range", "shuffle", "standard_laplace", "vander"]


def range(start: Any, end: Any, step: Any, maxlen: int = 1000000) -> Tensor:
    """`arange`, for at most `maxlen` numbers. Bounds that are tensors give their dtype."""
    dtype = common_type(start, end, step) if any(isinstance(each, Box) for each in (start, end, step)) else None
    numbers = arange(start, end, step, dtype=dtype)
    if numbers.size > check.integer("maxlen", maxlen, minimum=1):
        raise check.error(ValueError, f"the range has {numbers.size} numbers, but maxlen is {maxlen}.")
    return numbers


def logspace(start: Any, end: Any, steps: int, base: float = 10, *, dtype: Type = dtypes.float32) -> Tensor:
    """`base` to the power of `steps` evenly spaced numbers from `start` to `end`."""
    return E.cast(E.power(base, linspace(converted(start, dtypes.float64), end, steps)), dtypes.as_dtype(dtype))


def vander(x: Tensor, N: int | None = None) -> Tensor:
    """For each element of a vector, a row of its powers from N - 1 down to 0. Integers give int64."""
    x = as_tensor(x)
    if x.ndim != 1:
        raise check.error(ValueError, f"needs a vector, not shape {x.shape}.")
    count = len(x) if N is None else check.integer("N", N, minimum=0)
    check_room((len(x), count), x.dtype)
    factors = E.where(arange(count) > 0, reshape(x, (len(x), 1)), True)
    return cumprod(factors, 1).flip([1])


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """The points for `grid_sample` of affine maps (batch, 2, 3) or (batch, 3, 4), for an output of shape `size`."""
    maps, shape = as_tensor(theta), check.integers("size", size, minimum=1)
    rank = len(shape) - 2
    if rank not in (2, 3) or maps.shape != (shape[0], rank, rank + 1):
        raise check.error(ValueError, f"theta of shape {maps.shape} does not suit an output of shape {shape}.")
    check_room((shape[0], *shape[2:], rank + 1), dtypes.float64)
    lines = [(2 * np.arange(n) + 1 - n) / (max(n - 1, 1) if align_corners else n) for n in shape[2:]]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(shape[2:])], -1).reshape(-1, rank + 1)
    grid = in_single(lambda maps: constant(points, maps.dtype) @ maps.swapaxes(1, 2), maps)
    return reshape(grid, (shape[0], *shape[2:], rank))


def standard_laplace(shape: Sequence[int], seed: int | None = None) -> Tensor:
    """float32 numbers with the density exp(-|x|) / 2."""
    sizes = check.shape(shape)
    return E.log((1 - rand(sizes, seed=seed)) / (1 - rand(sizes, seed=seed)))


def laplace(shape: Sequence[int], mean: Any, lambda_param: Any, seed: int | None = None) -> Tensor:
    """Laplace numbers with a mean and a scale, whose shapes broadcast with `shape`."""
    sizes = check.broadcast(check.shape(shape), np.shape(mean), np.shape(lambda_param))
    return E.cast(standard_laplace(sizes, seed) * lambda_param + mean, dtypes.float32)


def shuffle(x: Tensor, seed: int | None = None) -> Tensor:
    """A copy with axis 0 in a random order."""
    x = with_axes(x, 1)
    return Take(0)(x, draw_permutation(stream_for(seed), len(x), dtypes.int64))


def gumbel_noise(shape: tuple[int, ...]) -> Tensor:
    return -E.log(-E.log(E.maximum(default_stream.uniform(shape), 2.0**-25)))


def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, dim: int = -1) -> Tensor:
    """A relaxed draw of a class, at temperature `tau`. With `hard` it is one-hot, with the relaxed gradient."""
    if not tau > 0:
        raise check.error(ValueError, f"tau must be positive, but is {tau}.")

    def formula(x: Tensor) -> Tensor:
        soft = softmax((x + gumbel_noise(x.shape)) / tau, dim)
        return one_hot(argmax(soft, dim), x.shape[dim], axis=dim) + (soft - stop_gradient(soft)) if hard else soft

    return in_single(formula, with_axes(logits, 1))
