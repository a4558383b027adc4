"""Further distributions and shuffles, and the operator classes that draw with seeds of their own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import Take, arange
from sporo._core.primitives.shape import stop_gradient
from sporo._core.primitives.streams import FixedStream, default_stream, stream_for
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.gather import one_hot
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.random import (
    bernoulli,
    combined_seed,
    draw_categories,
    draw_permutation,
    multinomial,
    rand,
    randint,
    randn,
    randn_like,
    randperm,
    uniform,
)
from sporo.ops._arrays.searching import UnravelIndex
from sporo.ops._arrays.shape import ravel, with_axes
from sporo.ops._arrays.sorting import topk
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import in_single
from sporo.ops._math.reductions import argmax
from sporo.ops._math.special import erfinv
from sporo.ops._networks.activations import softmax

__all__ = [
    "Bernoulli", "Cauchy", "LogNormalReverse", "Multinomial", "MultinomialWithReplacement", "RandomCategorical",
    "RandomChoiceWithMask", "RandomShuffle", "Randperm", "RandpermV2", "StandardLaplace", "StandardNormal",
    "TruncatedNormal", "UniformInt", "UniformReal", "choice_with_mask", "gumbel_softmax", "laplace",
    "multinomial_with_replacement", "randint_like", "random_categorical", "shuffle", "standard_laplace",
]  # fmt: skip


@fused
def standard_laplace(shape: Sequence[int], seed: int | None = None) -> Tensor:
    """float32 numbers with the density exp(-|x|) / 2."""
    sizes = check.shape(shape)
    return E.log((1 - rand(sizes, seed=seed)) / (1 - rand(sizes, seed=seed)))


@fused
def laplace(shape: Sequence[int], mean: Any, lambda_param: Any, seed: int | None = None) -> Tensor:
    """Laplace numbers with a mean and a scale, whose shapes broadcast with `shape`."""
    sizes = check.broadcast(check.shape(shape), np.shape(mean), np.shape(lambda_param))
    return E.cast(standard_laplace(sizes, seed) * lambda_param + mean, dtypes.float32)


@fused
def shuffle(x: Tensor, seed: int | None = None) -> Tensor:
    """A copy with axis 0 in a random order."""
    x = with_axes(x, 1)
    return Take(0)(x, draw_permutation(stream_for(seed), len(x), dtypes.int64))


def gumbel_noise(shape: tuple[int, ...]) -> Tensor:
    return -E.log(-E.log(E.maximum(default_stream.uniform(shape), 2.0**-25)))


@fused
def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, dim: int = -1) -> Tensor:
    """A relaxed draw of a class, at temperature `tau`. With `hard` it is one-hot, with the relaxed gradient."""
    if not tau > 0:
        raise check.error(ValueError, f"tau must be positive, but is {tau}.")

    def formula(x: Tensor) -> Tensor:
        soft = softmax((x + gumbel_noise(x.shape)) / tau, dim)
        return one_hot(argmax(soft, dim), x.shape[dim], axis=dim) + (soft - stop_gradient(soft)) if hard else soft

    return in_single(formula, with_axes(logits, 1))


class StandardNormal(Primitive):
    """Normal float32 random numbers with mean 0 and variance 1. A call takes the shape.

    `seed` and `seed2` together act as the `seed` of `ops.rand`. If both are 0, the global stream is used.

    >>> ops.StandardNormal()((2, 3)).shape
    (2, 3)
    """

    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self.seed, self.seed2 = seed, seed2

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return randn(shape, seed=combined_seed(self.seed, self.seed2))


class UniformReal(StandardNormal):
    """Uniform float32 random numbers in [0, 1). A call takes the shape.

    `seed` and `seed2` together act as the `seed` of `ops.rand`. If both are 0, the global stream is used.

    >>> ops.UniformReal()((3,)).floor().tolist()
    [0.0, 0.0, 0.0]
    """

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return rand(shape, seed=combined_seed(self.seed, self.seed2))


class StandardLaplace(StandardNormal, calls=standard_laplace):
    def __call__(self, shape: Sequence[int]) -> Tensor:
        return standard_laplace(shape, combined_seed(self.seed, self.seed2))


class UniformInt(StandardNormal):
    """Uniform int32 numbers in [minval, maxval)."""

    def __call__(self, shape: Sequence[int], minval: Any, maxval: Any) -> Tensor:  # type: ignore[override]
        return uniform(shape, minval, maxval, combined_seed(self.seed, self.seed2), dtypes.int32)


class RandomShuffle(StandardNormal, calls=shuffle):
    def __call__(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return shuffle(x, combined_seed(self.seed, self.seed2))


class TruncatedNormal(Primitive):
    """Standard normal numbers that lie within 2 of zero."""

    def __init__(self, dtype: Type = dtypes.float32, seed: int = 0, seed2: int = 0) -> None:
        self.dtype, self.seed, self.seed2 = dtype, seed, seed2

    def __call__(self, shape: Any) -> Tensor:
        shares = 2 * rand(check.shape(shape), seed=combined_seed(self.seed, self.seed2)) - 1
        return E.cast(math.sqrt(2) * erfinv(shares * math.erf(math.sqrt(2))), self.dtype)


class Cauchy(Primitive):
    """float32 numbers from a Cauchy distribution."""

    def __init__(self, size: Sequence[int], median: float = 0.0, sigma: float = 1.0) -> None:
        self.size, self.median, self.sigma = check.shape(size, "size"), median, sigma

    def __call__(self) -> Tensor:
        return self.median + self.sigma * E.tan(math.pi * (rand(self.size) - 0.5))


class LogNormalReverse(Primitive):
    """Numbers whose logarithm is normal, in the input's shape and dtype."""

    def __init__(self, mean: float = 1.0, std: float = 2.0) -> None:
        self.mean, self.std = mean, std

    def __call__(self, input: Tensor) -> Tensor:
        return E.exp(randn_like(input) * self.std + self.mean)


class Bernoulli(Primitive, calls=bernoulli):
    """A seed and an `offset` pick a stream together."""

    def __init__(self, seed: int = -1, offset: int = 0) -> None:
        self.seed, self.offset = seed, offset

    def __call__(self, x: Tensor, p: Any) -> Tensor:
        return bernoulli(x, p, None if self.seed == -1 else combined_seed(self.offset, self.seed) or 0)


class RandpermV2(Primitive, calls=randperm):
    def __init__(self, seed: int = 0, offset: int = 0, dtype: Type = dtypes.int64) -> None:
        self.seed, self.offset, self.dtype = seed, offset, dtype

    def __call__(self, n: int) -> Tensor:
        return randperm(n, self.seed, self.offset, self.dtype)


class Multinomial(Primitive):
    """`ops.multinomial`, with replacement."""

    def __init__(self, seed: int = 0, seed2: int = 0, dtype: Type = dtypes.int32) -> None:
        self.seed, self.seed2, self.dtype = seed, seed2, dtype

    def __call__(self, x: Tensor, num_samples: int) -> Tensor:
        return E.cast(multinomial(x, num_samples, True, combined_seed(self.seed, self.seed2)), self.dtype)


class MultinomialWithReplacement(Primitive):
    """int64 positions drawn from each row of weights. One seed and offset always give the same ones."""

    def __init__(self, numsamples: int, replacement: bool = False) -> None:
        self.numsamples, self.replacement = numsamples, replacement

    def __call__(self, x: Tensor, seed: Any, offset: Any) -> Tensor:
        seed, offset = check.integer("seed", seed, minimum=-1), check.integer("offset", offset, minimum=0)
        stream = stream_for(None) if seed == -1 else FixedStream(seed, offset)
        return draw_categories(stream, as_tensor(x), self.numsamples, self.replacement)


class RandomCategorical(Primitive):
    """Classes drawn by the softmax of each row of logits."""

    def __init__(self, dtype: Type = dtypes.int64) -> None:
        self.dtype = dtype

    def __call__(self, logits: Tensor, num_sample: int, seed: int = 0) -> Tensor:
        return E.cast(multinomial(softmax(logits), num_sample, True, seed or None), self.dtype)


class RandomChoiceWithMask(Primitive):
    """The int32 coordinates of `count` non-zero elements, drawn without replacement, and which of them are real."""

    def __init__(self, count: int = 256, seed: int = 0, seed2: int = 0) -> None:
        self.count, self.seed, self.seed2 = check.integer("count", count, minimum=1), seed, seed2

    def __call__(self, input_x: Tensor) -> tuple[Tensor, Tensor]:
        x = with_axes(input_x, 1)
        keys = rand(x.size, dtype=dtypes.float64, seed=combined_seed(self.seed, self.seed2))
        keys = pad(E.where(E.ne(ravel(x), 0), keys, -1), (0, max(self.count - x.size, 0)), value=-1)
        is_real = arange(self.count) < (keys >= 0).sum()
        return UnravelIndex()(E.where(is_real, topk(keys, self.count)[1], 0), x.shape).T, is_real


def randint_like(input: Tensor, low: int, high: int, seed: int | None = None, *, dtype: Type | None = None) -> Tensor:
    """Uniform random integers in [low, high), in the input's shape and, by default, its dtype.

    >>> ops.randint_like(Tensor([0, 0]), 3, 4).tolist()
    [3, 3]
    """
    return randint(low, high, input.shape, seed, dtype=dtype or input.dtype)


def random_categorical(logits: Tensor, num_sample: int, seed: int = 0, dtype: Type = dtypes.int64) -> Tensor:
    """Draw classes by the softmax of each row of logits. A `seed` other than 0 picks a stream.

    >>> ops.random_categorical(Tensor([[-100.0, 100.0]]), 2).tolist()
    [[1, 1]]
    """
    return RandomCategorical(dtype)(logits, num_sample, seed)


def multinomial_with_replacement(
    x: Tensor, seed: int, offset: int, numsamples: int, replacement: bool = False
) -> Tensor:
    """int64 positions drawn from each row of weights. One seed and offset always give the same ones.

    >>> ops.multinomial_with_replacement(Tensor([[0.0, 5.0]]), 1, 0, 2, True).tolist()
    [[1, 1]]
    """
    return MultinomialWithReplacement(numsamples, replacement)(x, seed, offset)


def choice_with_mask(input_x: Tensor, count: int = 256, seed: int | None = None) -> tuple[Tensor, Tensor]:
    """The int32 coordinates of `count` non-zero elements, drawn without replacement, and which of them are real.

    >>> [part.tolist() for part in ops.choice_with_mask(Tensor([False, True]), 2)]
    [[[1], [0]], [True, False]]
    """
    return RandomChoiceWithMask(count, seed2=0 if seed is None else seed + 1)(input_x)


class Randperm(Primitive):
    """The numbers below n, shuffled, and then `pad` up to a length of `max_length`.

    >>> ops.Randperm(max_length=3)(Tensor([1])).tolist()
    [0, -1, -1]
    """

    def __init__(self, max_length: int = 1, pad: int = -1, dtype: Type = dtypes.int32) -> None:
        self.max_length, self.pad, self.dtype = check.integer("max_length", max_length, minimum=1), pad, dtype

    def __call__(self, n: Tensor) -> Tensor:
        count = check.integer("n", n, 0, self.max_length)
        return pad(randperm(count, -1, dtype=self.dtype), (0, self.max_length - count), value=self.pad)
