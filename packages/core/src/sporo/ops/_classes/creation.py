"""The less common operator classes that make tensors. Two seeds of zero mean the global stream."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import arange
from sporo._core.primitives.streams import FixedStream, stream_for
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops import _creation, _diagonals, _random, _rare_creation, _tapers
from sporo.ops._activations import softmax
from sporo.ops._classes.arrays import StandardNormal, combined_seed
from sporo.ops._classes.rare_arrays import UnravelIndex
from sporo.ops._joining import pad
from sporo.ops._primitive import Primitive
from sporo.ops._rare_shape import ravel, with_axes
from sporo.ops._sorting import topk
from sporo.ops._special import erfinv

__all__ = [
    "BartlettWindow", "Bernoulli", "BlackmanWindow", "Cauchy", "FillV2", "HammingWindow", "LogNormalReverse",
    "LogSpace", "Multinomial", "MultinomialWithReplacement", "RandomCategorical", "RandomChoiceWithMask",
    "RandomShuffle", "RandpermV2", "Range", "StandardLaplace", "TrilIndices", "TriuIndices", "TruncatedNormal",
    "UniformInt",
]  # fmt: skip


class FillV2(Primitive):
    """A tensor of a shape, with one value everywhere, in that value's dtype."""

    def __call__(self, shape: Any, value: Tensor) -> Tensor:
        return _creation.fill(as_tensor(value).dtype, shape, value)


class Range(Primitive):
    """Calls `ops.range`."""

    def __init__(self, maxlen: int = 1000000) -> None:
        self.maxlen = maxlen

    def __call__(self, start: Any, end: Any, step: Any) -> Tensor:
        return _rare_creation.range(start, end, step, self.maxlen)


class LogSpace(Primitive):
    """Calls `ops.logspace`."""

    def __init__(self, steps: int = 10, base: float = 10, dtype: Type = dtypes.float32) -> None:
        self.steps, self.base, self.dtype = steps, base, dtype

    def __call__(self, start: Any, end: Any) -> Tensor:
        return _rare_creation.logspace(start, end, self.steps, self.base, dtype=self.dtype)


class TrilIndices(Primitive):
    """Calls `ops.tril_indices`."""

    _function = staticmethod(_diagonals.tril_indices)

    def __init__(self, row: int, col: int, offset: int = 0, dtype: Type = dtypes.int32) -> None:
        self.row, self.col, self.offset, self.dtype = row, col, offset, dtype

    def __call__(self) -> Tensor:
        return self._function(self.row, self.col, self.offset, dtype=self.dtype)


class TriuIndices(TrilIndices):
    """Calls `ops.triu_indices`."""

    _function = staticmethod(_diagonals.triu_indices)


class BartlettWindow(Primitive):
    """Calls `ops.bartlett_window`."""

    _function = staticmethod(_tapers.bartlett_window)

    def __init__(self, periodic: bool = True, dtype: Type = dtypes.float32) -> None:
        self.periodic, self.dtype = periodic, dtype

    def __call__(self, window_length: Any) -> Tensor:
        return self._function(window_length, self.periodic, dtype=self.dtype)


class BlackmanWindow(BartlettWindow):
    """Calls `ops.blackman_window`."""

    _function = staticmethod(_tapers.blackman_window)


class HammingWindow(Primitive):
    """Calls `ops.hamming_window`."""

    def __init__(
        self, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, dtype: Type = dtypes.float32
    ) -> None:
        self.periodic, self.alpha, self.beta, self.dtype = periodic, alpha, beta, dtype

    def __call__(self, length: Any) -> Tensor:
        return _tapers.hamming_window(length, self.periodic, self.alpha, self.beta, dtype=self.dtype)


class StandardLaplace(StandardNormal):
    """Calls `ops.standard_laplace`."""

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return _rare_creation.standard_laplace(shape, combined_seed(self.seed, self.seed2))


class UniformInt(StandardNormal):
    """Uniform int32 numbers in [minval, maxval)."""

    def __call__(self, shape: Sequence[int], minval: Any, maxval: Any) -> Tensor:  # type: ignore[override]
        return _random.uniform(shape, minval, maxval, combined_seed(self.seed, self.seed2), dtypes.int32)


class RandomShuffle(StandardNormal):
    """Calls `ops.shuffle`."""

    def __call__(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return _rare_creation.shuffle(x, combined_seed(self.seed, self.seed2))


class TruncatedNormal(Primitive):
    """Standard normal numbers that lie within 2 of zero."""

    def __init__(self, dtype: Type = dtypes.float32, seed: int = 0, seed2: int = 0) -> None:
        self.dtype, self.seed, self.seed2 = dtype, seed, seed2

    def __call__(self, shape: Any) -> Tensor:
        shares = 2 * _random.rand(check.shape(shape), seed=combined_seed(self.seed, self.seed2)) - 1
        return E.cast(math.sqrt(2) * erfinv(shares * math.erf(math.sqrt(2))), self.dtype)


class Cauchy(Primitive):
    """float32 numbers from a Cauchy distribution."""

    def __init__(self, size: Sequence[int], median: float = 0.0, sigma: float = 1.0) -> None:
        self.size, self.median, self.sigma = check.shape(size, "size"), median, sigma

    def __call__(self) -> Tensor:
        return self.median + self.sigma * E.tan(math.pi * (_random.rand(self.size) - 0.5))


class LogNormalReverse(Primitive):
    """Numbers whose logarithm is normal, in the input's shape and dtype."""

    def __init__(self, mean: float = 1.0, std: float = 2.0) -> None:
        self.mean, self.std = mean, std

    def __call__(self, input: Tensor) -> Tensor:
        return E.exp(_random.randn_like(input) * self.std + self.mean)


class Bernoulli(Primitive):
    """Calls `ops.bernoulli`. A seed and an `offset` pick a stream together."""

    def __init__(self, seed: int = -1, offset: int = 0) -> None:
        self.seed, self.offset = seed, offset

    def __call__(self, x: Tensor, p: Any) -> Tensor:
        return _random.bernoulli(x, p, None if self.seed == -1 else combined_seed(self.offset, self.seed) or 0)


class RandpermV2(Primitive):
    """Calls `ops.randperm`."""

    def __init__(self, seed: int = 0, offset: int = 0, dtype: Type = dtypes.int64) -> None:
        self.seed, self.offset, self.dtype = seed, offset, dtype

    def __call__(self, n: int) -> Tensor:
        return _random.randperm(n, self.seed, self.offset, self.dtype)


class Multinomial(Primitive):
    """`ops.multinomial`, with replacement."""

    def __init__(self, seed: int = 0, seed2: int = 0, dtype: Type = dtypes.int32) -> None:
        self.seed, self.seed2, self.dtype = seed, seed2, dtype

    def __call__(self, x: Tensor, num_samples: int) -> Tensor:
        return E.cast(_random.multinomial(x, num_samples, True, combined_seed(self.seed, self.seed2)), self.dtype)


class MultinomialWithReplacement(Primitive):
    """int64 positions drawn from each row of weights. One seed and offset always give the same ones."""

    def __init__(self, numsamples: int, replacement: bool = False) -> None:
        self.numsamples, self.replacement = numsamples, replacement

    def __call__(self, x: Tensor, seed: Any, offset: Any) -> Tensor:
        seed, offset = check.integer("seed", seed, minimum=-1), check.integer("offset", offset, minimum=0)
        stream = stream_for(None) if seed == -1 else FixedStream(seed, offset)
        return _random.draw_categories(stream, as_tensor(x), self.numsamples, self.replacement)


class RandomCategorical(Primitive):
    """Classes drawn by the softmax of each row of logits."""

    def __init__(self, dtype: Type = dtypes.int64) -> None:
        self.dtype = dtype

    def __call__(self, logits: Tensor, num_sample: int, seed: int = 0) -> Tensor:
        return E.cast(_random.multinomial(softmax(logits), num_sample, True, seed or None), self.dtype)


class RandomChoiceWithMask(Primitive):
    """The int32 coordinates of `count` non-zero elements, drawn without replacement, and which of them are real."""

    def __init__(self, count: int = 256, seed: int = 0, seed2: int = 0) -> None:
        self.count, self.seed, self.seed2 = check.integer("count", count, minimum=1), seed, seed2

    def __call__(self, input_x: Tensor) -> tuple[Tensor, Tensor]:
        x = with_axes(input_x, 1)
        keys = _random.rand(x.size, dtype=dtypes.float64, seed=combined_seed(self.seed, self.seed2))
        keys = pad(E.where(E.ne(ravel(x), 0), keys, -1), (0, max(self.count - x.size, 0)), value=-1)
        is_real = arange(self.count) < (keys >= 0).sum()
        return UnravelIndex()(E.where(is_real, topk(keys, self.count)[1], 0), x.shape).T, is_real
