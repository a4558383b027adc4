"""Tensor methods that make a new tensor after the pattern of this one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo import ops
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.dtypes import Type
from sporo.common._tensor.methods.arguments import shares_text
from sporo.common._tensor.methods.storage import placed
from sporo.ops._arrays.random import draw_bernoulli, stream_of


class CreationMethods(Box):
    fills = ops.fills
    multinomial = ops.multinomial
    random_categorical = ops.random_categorical

    def new_zeros(
        self: Tensor, size: int | Sequence[int], dtype: Type | None = None, *, device: str | None = None
    ) -> Tensor:
        """A new tensor of zeros with shape `size`, by default of this tensor's dtype.

        >>> Tensor([7]).new_zeros((1, 2)).tolist()
        [[0, 0]]
        """
        return placed(ops.zeros(size, dtype or self.dtype), device)

    def new_ones(
        self: Tensor, size: int | Sequence[int], dtype: Type | None = None, *, device: str | None = None
    ) -> Tensor:
        """A new tensor of ones with shape `size`, by default of this tensor's dtype.

        >>> Tensor([7]).new_ones((1, 2)).tolist()
        [[1, 1]]
        """
        return placed(ops.ones(size, dtype or self.dtype), device)

    def new_full(
        self: Tensor,
        size: int | Sequence[int],
        fill_value: Any,
        *,
        dtype: Type | None = None,
        device: str | None = None,
    ) -> Tensor:
        """One value everywhere, by default of this tensor's dtype."""
        return placed(ops.full(size, fill_value, dtype=dtype or self.dtype), device)

    def new_empty(
        self: Tensor, size: int | Sequence[int], *, dtype: Type | None = None, device: str | None = None
    ) -> Tensor:
        """A tensor to be filled later, by default of this one's dtype. It holds zeros."""
        return placed(self.new_zeros(size, dtype), device)

    @shares_text(ops.full_like)
    def fill(self: Tensor, value: Any) -> Tensor:
        """A new tensor like this one, with one value everywhere."""
        return ops.full_like(self, value)

    def bernoulli(self: Tensor, *, generator: Any = None) -> Tensor:
        """Ones with the probabilities that this tensor holds, and zeros otherwise."""
        return draw_bernoulli(stream_of(generator), self, self)

    def uniform(self: Tensor, from_: float = 0.0, to: float = 1.0, generator: Any = None) -> Tensor:
        """A new tensor like this one, of uniform numbers in [from_, to).

        >>> ops.zeros(2).uniform(5, 5.5).floor().tolist()
        [5.0, 5.0]
        """
        return ops.zeros_like(self).uniform_(from_, to, generator=generator)

    def cauchy(self: Tensor, median: float = 0.0, sigma: float = 1.0) -> Tensor:
        """A new tensor like this one, of numbers from a Cauchy distribution.

        >>> round(ops.zeros(1000).cauchy(median=7).quantile(0.5).item())
        7
        """
        return ops.Cauchy(self.shape, median, sigma)().astype(self.dtype)

    def log_normal(self: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
        """A new tensor like this one, of numbers whose logarithm is normal with this mean and deviation.

        >>> ops.zeros(2).log_normal(0.0, 0.0).tolist()
        [1.0, 1.0]
        """
        return ops.LogNormalReverse(mean, std)(self)
