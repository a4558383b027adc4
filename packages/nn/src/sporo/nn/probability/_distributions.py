"""The distributions. Their parameters are given once, to the constructor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import check, require
from sporo.common import Tensor, Type, float32, int32
from sporo.nn._cell import Cell


def _floats(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) and value.dtype.is_floating_point else Tensor(value, float32)


def _gumbel_noise(shape: Sequence[int], seed: int | None) -> Tensor:
    uniform = ops.rand(tuple(shape), seed=seed or None)
    return -ops.log(-ops.log(ops.clamp(uniform, min=2.0**-25)))  # a draw may be 0


class Distribution(Cell):
    """The base of the distributions. Calling one with a method's name, as in `d("prob", x)`, calls that method."""

    def __init__(self, seed: int | None, dtype: Type, name: str) -> None:
        super().__init__()
        self.seed, self.dtype, self.name = check.optional_integer("seed", seed, 0), dtype, name

    def construct(self, name: str, *args: Any) -> Any:
        return getattr(self, name)(*args)

    def log_prob(self, value: Any) -> Tensor:
        """The logarithm of `prob`."""
        raise NotImplementedError(f"{type(self).__name__} does not define log_prob.")

    def prob(self, value: Any) -> Tensor:
        """The probability of each value, or for a continuous distribution the density."""
        return ops.exp(self.log_prob(value))


class Categorical(Distribution):
    """One of the classes along the last axis, given either their `probs`, which add up to 1, or their `logits`.

    >>> coin = nn.probability.distribution.Categorical(probs=[0.25, 0.75])
    >>> round(coin.prob(1).item(), 2), coin.sample((5,)).shape
    (0.75, (5,))
    """

    def __init__(
        self,
        probs: Any = None,
        logits: Any = None,
        seed: int | None = None,
        dtype: Type = int32,
        name: str = "Categorical",
    ) -> None:
        super().__init__(seed, dtype, name)
        if (probs is None) == (logits is None):
            raise check.error(ValueError, "give either probs or logits.")
        if logits is None:
            probs = _floats(probs)
            require((probs >= 0) & (ops.abs(probs.sum(-1, keepdims=True) - 1) < 1e-2), "probs must add up to 1.")
        self._scores: Tensor = probs if logits is None else _floats(logits)
        self._are_probs = logits is None

    def _logarithms(self) -> Tensor:
        return ops.log(self._scores) if self._are_probs else ops.log_softmax(self._scores, -1)

    def log_prob(self, value: Any) -> Tensor:
        """The log-probability of each class in `value`, which is broadcast with the leading axes of the scores."""
        logarithms, classes = self._logarithms(), Tensor(value).astype(int32)
        shape = check.broadcast(logarithms.shape[:-1], classes.shape)
        require(classes >= 0, "a class must not be negative.")
        table = ops.broadcast_to(logarithms, (*shape, logarithms.shape[-1]))
        return ops.gather_elements(table, -1, ops.broadcast_to(classes, shape)[..., None])[..., 0]

    def entropy(self) -> Tensor:
        """The entropy, in nats. A class that cannot occur adds nothing."""
        logarithms = self._logarithms()
        return -(ops.exp(logarithms) * ops.where(logarithms == -math.inf, 0.0, logarithms)).sum(-1)

    def mode(self) -> Tensor:
        """The likeliest class."""
        return ops.argmax(self._scores, -1).astype(self.dtype)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Random classes. Their shape is `shape`, followed by the leading axes of the scores."""
        noise = _gumbel_noise((*shape, *self._scores.shape), self.seed)
        return ops.argmax(self._logarithms() + noise, -1).astype(self.dtype)


class Gumbel(Distribution):
    """The distribution whose cumulative probability is `exp(-exp(-(x - loc) / scale))`.

    >>> round(nn.probability.distribution.Gumbel(0.0, 1.0).cdf(0.0).item(), 3)
    0.368
    """

    def __init__(self, loc: Any, scale: Any, seed: int | None = 0, dtype: Type = float32, name: str = "Gumbel") -> None:
        super().__init__(seed, dtype, name)
        self.loc, self.scale = _floats(loc), _floats(scale)
        self._shape = check.broadcast(self.loc.shape, self.scale.shape)
        require(self.scale > 0, "scale must be positive.")

    def log_prob(self, value: Any) -> Tensor:
        """The logarithm of the density at `value`."""
        standard = (_floats(value) - self.loc) / self.scale
        return -standard - ops.exp(-standard) - ops.log(self.scale)

    def cdf(self, value: Any) -> Tensor:
        """The probability of a draw below `value`."""
        return ops.exp(-ops.exp((self.loc - _floats(value)) / self.scale))

    def mean(self) -> Tensor:
        """The expected value."""
        return self.loc + np.euler_gamma * self.scale

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return ops.broadcast_to(ops.log(self.scale) + np.euler_gamma + 1, self._shape)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Random numbers. Their shape is `shape`, followed by that of the parameters."""
        return (self.loc + self.scale * _gumbel_noise((*shape, *self._shape), self.seed)).astype(self.dtype)
