"""From any description of first values to a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type
from sporo.common import _initializers as rules
from sporo.common._tensor.tensor import Tensor

_BY_NAME: dict[str, type[rules.Initializer]] = {
    "zero": rules.Zero,
    "zeros": rules.Zero,
    "one": rules.One,
    "ones": rules.One,
    "uniform": rules.Uniform,
    "normal": rules.Normal,
    "truncated_normal": rules.TruncatedNormal,
    "xavier_uniform": rules.XavierUniform,
    "xavier_normal": rules.XavierNormal,
    "he_uniform": rules.HeUniform,
    "he_normal": rules.HeNormal,
    "variance_scaling": rules.VarianceScaling,
    "orthogonal": rules.Orthogonal,
    "identity": rules.Identity,
    "dirac": rules.Dirac,
}
_BY_NAME |= {name.replace("_", ""): rule for name, rule in _BY_NAME.items()}


def initializer(init: Any, shape: Sequence[int] | int | None = None, dtype: Type = dtypes.float32) -> Tensor:
    """A tensor whose data is made at first use. `init` is an Initializer, the name of one, a number, or a Tensor.

    >>> ms.common.initializer.initializer("ones", (1, 2)).tolist()
    [[1.0, 1.0]]
    """
    if isinstance(init, Tensor):
        if shape is not None and check.shape(shape) != init.shape:
            raise ValueError(f"initializer: the Tensor has shape {init.shape}, but {check.shape(shape)} is needed.")
        return init
    if isinstance(init, str):
        init = _BY_NAME[check.choice("init", init.lower(), _BY_NAME)]()
    elif isinstance(init, int | float):
        init = rules.Constant(init)
    elif not isinstance(init, rules.Initializer):
        raise TypeError(f"initializer: init must be an Initializer, a name, a number or a Tensor, not {init!r}.")
    if shape is None:
        raise ValueError("initializer: a shape is needed unless init is a Tensor.")
    return Tensor(dtype=dtype, shape=check.shape(shape), init=init)
