"""Probability distributions."""

from sporo._core.extension import publish as _publish
from sporo.nn.probability import distribution as distribution

_publish(__name__)
