"""Rules for a tensor's first values."""

from sporo._mindspore import publish as _publish
from sporo.common._initializers import (
    Constant,
    Dirac,
    HeNormal,
    HeUniform,
    Identity,
    Initializer,
    Normal,
    One,
    Orthogonal,
    Sparse,
    TruncatedNormal,
    Uniform,
    VarianceScaling,
    XavierNormal,
    XavierUniform,
    Zero,
    _calculate_fan_in_and_fan_out,
)
from sporo.common._initializing import initializer

__all__ = [
    "Constant", "Dirac", "HeNormal", "HeUniform", "Identity", "Initializer", "Normal", "One", "Orthogonal", "Sparse",
    "TruncatedNormal", "Uniform", "VarianceScaling", "XavierNormal", "XavierUniform", "Zero",
    "_calculate_fan_in_and_fan_out", "initializer",
]  # fmt: skip


_publish(__name__)
