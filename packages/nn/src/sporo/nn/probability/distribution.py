"""Distributions that can be sampled, and whose probabilities have gradients."""

from sporo._core.extension import publish as _publish
from sporo.nn.probability._distributions import Categorical, Distribution, Gumbel

__all__ = ["Categorical", "Distribution", "Gumbel"]

_publish(__name__)
